import decimal
import fractions

import numpy as np
import pytest

import opweave as ow
from opweave import ops

X = (np.arange(8 * 48).reshape(8, 48) % 17 - 8).astype(np.float32)
WEIGHTS = np.ones((48, 32), np.float32)
SPEC = ow.TensorSpec([None, 48])
EXPECTED = [(X @ WEIGHTS + 1).clip(0), X.view(np.uint8).reshape(8, 48, 4), X]


def unaligned(array):
    records = np.zeros(array.shape, [("padding", "u1"), ("value", array.dtype)])
    records["value"] = array
    return records["value"]


FORMS = {
    "lists": X.tolist(),
    "rows": list(X),
    "float64": X.astype(np.float64),
    "long double": X.astype(np.longdouble),
    "integers": X.astype(np.int64),
    "objects": X.astype(object),
    "strided": X.repeat(2, 1)[:, ::2],
    "reversed": X[::-1].copy()[::-1],
    "by columns": np.asfortranarray(X),
    "read-only": np.frombuffer(X.tobytes(), X.dtype).reshape(X.shape),
    "unaligned": np.frombuffer(b"\0" + X.tobytes(), X.dtype, offset=1).reshape(X.shape),
    "a field": unaligned(X),
    "byte-swapped": X.astype(X.dtype.newbyteorder()),
    "a memoryview": memoryview(X),
}


def model(x):
    return [ops.relu(x @ WEIGHTS + 1), ops.raw.Bitcast(x, type="uint8"), ops.identity(x)]


def callable_on(backend):
    with ow.Graph().as_default() as graph:
        x = ops.placeholder(SPEC.dtype, SPEC.shape)
        return ow.Session(graph, backend=backend).make_callable(model(x), [x])


def signature(folder):
    ow.save_model({"f": ow.trace(model).get_concrete_function(SPEC)}, folder)
    loaded = ow.load(folder).signatures["f"]
    return lambda x: loaded(x=x).values()


@pytest.mark.parametrize(
    "entry",
    [
        pytest.param(lambda _: callable_on("numpy"), id="numpy"),
        pytest.param(lambda _: callable_on("native"), id="native"),
        pytest.param(lambda _: callable_on("xla"), id="xla", marks=pytest.mark.xla),
        pytest.param(lambda _: ow.trace(model, input_signature=[SPEC]), id="traced"),
        pytest.param(signature, id="signature"),
    ],
)
def test_every_form_of_a_feed_gives_the_same(entry, tmp_path):
    run = entry(tmp_path / "model")
    for _ in range(3):  # A plan changes as it gets hot.
        for form, value in FORMS.items():
            for result, expected in zip(run(value), EXPECTED, strict=True):
                np.testing.assert_array_equal(np.asarray(result), expected, form, strict=True)


def fed(dtype, value):
    with ow.Graph().as_default() as graph:
        x = ops.placeholder(dtype, name="x")
    return ow.Session(graph).run(x, {x: value}).tolist()


@pytest.mark.parametrize(
    ("dtype", "value", "expected"),
    [
        ("float64", 10**30, 1e30),
        ("float64", [10**30, 1.5], [1e30, 1.5]),
        ("float32", 10**40, np.inf),
        ("float32", 2**24 + 1, 2**24),
        ("complex128", 10**30, 1e30 + 0j),
        ("float32", [decimal.Decimal("1.5"), fractions.Fraction(1, 4)], [1.5, 0.25]),
        ("int32", [1.0, True], [1, 1]),
        ("int64", [2**53 + 1, 1.0], [2**53 + 1, 1]),
        ("int64", [np.int64(2**60 + 1), np.uint64(2)], [2**60 + 1, 2]),
        ("uint64", [2**64 - 1, 2**63 + 1, 0], [2**64 - 1, 2**63 + 1, 0]),
        ("uint64", np.array([2**63 + 1, 0], object), [2**63 + 1, 0]),
        ("string", "é", "é".encode()),
        ("string", ["a\0", b"\xff"], [b"a\0", b"\xff"]),
        ("string", np.array(["é"], ">U1"), ["é".encode()]),
    ],
)
def test_integers_stay_exact_and_floats_are_rounded(dtype, value, expected):
    assert fed(dtype, value) == expected


@pytest.mark.parametrize(
    ("dtype", "value", "message"),
    [
        ("int32", 1.5, "1.5 to int32 without changing"),
        ("int32", np.nan, "nan to int32"),
        ("int32", np.int64(2**31), "2147483648 to int32"),
        ("uint8", [1, -1], "-1 to uint8"),
        ("int64", [2**63 + 1, -1], "9223372036854775809 to int64"),
        ("int64", [2**53 + 1, 0.5], "0.5 to int64"),
        ("int64", 10**30, f"{10**30} to int64"),
        ("float64", [10**5000], "an integer of 16610 bits"),
        ("bool", 2, "2 to bool"),
        ("float32", [1, None], "None to float32"),
        ("float32", "1.5", "'1.5' to float32"),
        ("float32", 1j, "1j to float32"),
        ("float32", np.zeros(2, "M8[s]"), "datetime64"),
        ("float32", np.zeros(2, "f4,f4"), "no counterpart"),
        ("float32", [[1], [2, 3]], "unequal lengths"),
        ("string", [["a"], ["b", "c"]], "unequal lengths"),
        ("string", "\ud800", "half of a character"),
    ],
)
def test_a_feed_that_would_change_is_refused(dtype, value, message):
    with pytest.raises(ow.InvalidArgumentError, match=f"cannot feed 'x:0'.*{message}"):
        fed(dtype, value)


@pytest.mark.parametrize("value", [10**30, [2**63 + 1, -1]])
def test_long_integers_do_not_become_floats_unasked(value):
    with pytest.raises(ow.InvalidArgumentError, match="int64 without changing it"):
        ops.constant(value)
