import itertools

import numpy as np
import pytest

import opweave as ow
from opweave import ops
from opweave.backends.native.formulas import FORMULAS
from support.native_checks import check, run_both

SPECIAL = [np.nan, np.inf, -np.inf, 0.0, -0.0, 1.0, -1.0, 0.5, -2.5, 1e-30, 88.0, -100.0, 1e5]
INTEGERS = [1, -2, 3, 7, -100, 127, 5]


def samples(dtype):
    if dtype == "bool":
        return np.array([False, True])
    return np.array(SPECIAL if dtype.startswith("float") else INTEGERS).astype(dtype)


def assert_same(actual, expected, rtol, atol=0.0):
    assert actual.dtype == expected.dtype
    np.testing.assert_allclose(actual.astype(float), expected.astype(float), rtol=rtol, atol=atol)


def takes(op_type, dtype):
    attrs = {attr.name: attr for attr in ow.get_op_def(op_type).attr}
    allowed = attrs["T"].allowed_values.list.type if "T" in attrs else ()
    return dtype in FORMULAS[op_type].dtypes and (not allowed or ow.as_dtype(dtype).enum in allowed)


@pytest.mark.parametrize("dtype", ["float32", "float64", "int32", "int64", "uint8", "bool"])
def test_every_formula_matches_its_kernel_on_special_values(dtype):
    columns = np.array(list(itertools.product(samples(dtype), repeat=2))).T
    names = [name for name in FORMULAS if takes(name, dtype)]

    def build(x, y):
        operands = {"SelectV2": (ops.equal(x, y), x, y), "ClipByValue": (x, y, y[::-1])}
        counts = {name: len(ow.get_op_def(name).input_arg) for name in names}
        return [getattr(ops.raw, n)(*operands.get(n, (x, y)[: counts[n]])) for n in names]

    if dtype.startswith("float"):  # Their quotients are too large for it.
        names.remove("FloorMod")
    actual, expected, seen = run_both(build, *columns)
    assert seen.completed == [True]
    assert not seen.reasons
    for name, ours, theirs in zip(names, actual, expected, strict=True):
        np.testing.assert_allclose(1.0 * ours, 1.0 * theirs, rtol=2e-6, atol=1e-37, err_msg=name)


def test_a_long_sum_keeps_its_order_and_a_long_concatenation_its_places():
    def build(x):
        terms = [x * float(10 ** (index % 9) * (-1) ** index + index) for index in range(100)]
        return ops.add_n(terms), ops.concat([*terms, terms[3]], 1)

    actual, expected, seen = run_both(build, np.float32([[1, 2, -0.5], [4, -8, 0.25]]))
    assert (seen.completed, seen.reasons) == ([True], {})
    for ours, theirs in zip(actual, expected, strict=True):
        np.testing.assert_array_equal(ours, theirs)


def test_constant_powers_match_on_special_values():
    exponents = [2, 3, -1, -2, 1.5, -0.75]
    actual, expected, seen = run_both(lambda x: [x**n for n in exponents], samples("float32"))
    assert not seen.reasons
    for ours, theirs in zip(actual, expected, strict=True):
        assert_same(ours, theirs, rtol=1e-5, atol=1e-37)


def test_casts_match():
    types = ["float32", "float64", "int32", "int64", "uint8", "int8", "bool"]
    arrays = [np.array([0, 1.7, 99.2, 3, 0.4]).astype(dtype) for dtype in types]
    check(lambda *xs: [ops.cast(x, t) for x in xs for t in types if x.dtype.name != t], *arrays)


@pytest.mark.parametrize(
    ("build", "x"),
    [
        (lambda x: ops.cast(x, "int32"), np.float32([1, 3e20])),
        (lambda x: x // -1, np.int32([1, -(2**31)])),
        (ops.sin, np.float32([1, 1e30])),
        (ops.tan, np.float64([1, 1e13])),
        (lambda x: x % 0.3, np.float32([1, 1e10])),
    ],
)
def test_values_beyond_a_formula_are_left_to_numpy(build, x):
    check(build, x, declines=True)


def test_an_integer_division_by_zero_is_reported_by_its_kernel():
    with ow.Graph().as_default() as graph:
        x = ops.placeholder("int32", [2])
        y = ops.floordiv(7, x, name="share")
    with pytest.raises(ow.InvalidArgumentError, match=r"share.*division by zero"):
        ow.Session(graph, backend="native").run(y, {x: [1, 0]})


def test_saturating_functions_reach_one_and_never_pass_it():
    x = np.append(np.linspace(3, 12, 5000, dtype=np.float32), np.float32(np.inf))
    for y in run_both(lambda x: (ops.tanh(x), ops.erf(x), -ops.tanh(-x)), x)[0]:
        assert y.max() == y[-1] == 1
