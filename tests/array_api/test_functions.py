"""Each function of the standard against numpy's, eagerly, in graphs and in TensorFlow."""

import inspect
import operator

import numpy as np
import pytest

import opweave as ow
from opweave import array_api as xp
from opweave import ops
from support.traced_calls import (
    assert_same,
    gradients,
    in_graph,
    is_inexact,
    leaves,
    map_arrays,
    run_in_graph,
    weighted_sum,
)

SIGNED, UNSIGNED = ("int8", "int16", "int32", "int64"), ("uint8", "uint16", "uint32", "uint64")
FLOATS, COMPLEX = ("float32", "float64"), ("complex64", "complex128")
INTEGERS, INEXACT = SIGNED + UNSIGNED, FLOATS + COMPLEX
REAL, NUMERIC = INTEGERS + FLOATS, INTEGERS + INEXACT
BITS, EVERY = ("bool", *INTEGERS), ("bool", *NUMERIC)
CASES = []


def array(dtype, shape, seed):
    rng = np.random.default_rng(seed)
    if dtype in BITS:
        return rng.random(shape) < 0.5 if dtype == "bool" else rng.integers(1, 6, shape, dtype)
    parts = rng.uniform(0.1, 0.9, (2, *shape))
    return np.asarray(parts[0] + 1j * parts[1] if dtype in COMPLEX else parts[0], dtype)


def add(names, dtypes, *shapes, call=lambda f, *arrays: f(*arrays), **kwargs):
    for name in names.split():
        CASES.append(pytest.param(name, dtypes, shapes, call, kwargs, id=name))


def then(*args):
    return lambda f, *arrays: f(*arrays, *args)


def listed(f, *arrays):
    return f(arrays)


def definite(f, x, *others):
    library = x.__array_namespace__()
    return f(x @ library.conj(x.mT) + np.eye(3, dtype=x.dtype), *others)


def magnitudes(f, x):
    """Signs and phases are arbitrary."""
    return [abs(part) for part in definite(f, x)]


M, V, BATCH = (3, 4), (4,), (2, 3, 3)
add("acos asin asinh atan atanh cos cosh sin sinh tan tanh reciprocal", INEXACT, M)
add("exp expm1 log log1p log2 log10 sqrt", INEXACT, M)
add("acosh", INEXACT, M, call=lambda f, x: f(x + 1))
add(
    "abs negative positive sign square conj real round isfinite isinf isnan",
    NUMERIC,
    M,
    call=lambda f, x: f(x * 4 - 2),
)
add("imag", COMPLEX, M)
add("ceil floor trunc", REAL, M, call=lambda f, x: f(x * 4 - 2))
add("signbit", FLOATS, M, call=lambda f, x: f(x - 0.5))
add("add subtract multiply pow", NUMERIC, M, V)
add("divide", INEXACT, M, V)
add("equal not_equal isin", EVERY, M, V)
add("floor_divide remainder less less_equal greater greater_equal maximum minimum", REAL, M, V)
add("atan2 copysign hypot logaddexp", FLOATS, M, V, call=lambda f, x, y: f(x - 0.5, y - 0.5))
add("nextafter", FLOATS, M, V)
add("bitwise_and bitwise_or bitwise_xor", BITS, M, V)
add(
    "bitwise_left_shift bitwise_right_shift",
    INTEGERS,
    M,
    V,
    call=lambda f, x, y: f(~x, y * 16 - 15),
)
add("bitwise_invert", BITS, M)
add("logical_and logical_or logical_xor", ["bool"], M, V)
add("logical_not", ["bool"], M)
add("clip", REAL, M, V, call=lambda f, x, y: f(x, y, 4))
add("where", EVERY, M, V, call=lambda f, x, y: f(np.arange(4) < 2, x, y))
add("sum prod", NUMERIC, M, axis=-1, keepdims=True)
add("max min argmax argmin", REAL, M, axis=0)
add("max argmin", REAL, M, keepdims=True)
add("all any count_nonzero", EVERY, M, axis=(0, 1))
add("mean", INEXACT, M, axis=1)
add("std var", FLOATS, BATCH, axis=(0, 2), correction=1)
add("cumulative_sum cumulative_prod", NUMERIC, M, axis=0, include_initial=True)
add("diff", NUMERIC, M, M, call=lambda f, x, y: f(x, append=y), n=2)
add("sort argsort", REAL, M, axis=0, stable=True)
add(
    "searchsorted",
    REAL,
    V,
    M,
    call=lambda f, x, y: f(x.__array_namespace__().sort(x), y),
    side="right",
)
add("nonzero", EVERY, M)
add("unique_all unique_counts unique_inverse", ("bool", *REAL), M)
add("unique_values", COMPLEX, (1,))
add("broadcast_arrays meshgrid", NUMERIC, V, (1,))
add("broadcast_to", EVERY, V, call=then((2, 4)))
add("concat stack", EVERY, M, M, call=listed, axis=1)
add("concat", FLOATS, M, V, call=listed, axis=None)
add("expand_dims", EVERY, M, axis=(0, -1))
add("squeeze", EVERY, (3, 1), axis=1)
add("flip matrix_transpose zeros_like ones_like", EVERY, M)
add("full_like", NUMERIC, M, call=then(3))
add("tril triu", EVERY, M, k=1)
add("moveaxis", EVERY, BATCH, call=then(0, -1))
add("permute_dims", EVERY, BATCH, call=then((-1, 0, 1)))
add("reshape", EVERY, M, call=then((2, -1)))
add("repeat", EVERY, M, call=then(np.int64([1, 0, 2])), axis=0)
add("roll repeat", EVERY, M, call=then(2))
add("roll", FLOATS, M, call=then(1), axis=(0, 1))
add("tile", EVERY, M, call=then((2, 1, 2)))
add("unstack", FLOATS, (), (), call=lambda f, x, y: f(x.__array_namespace__().stack([x, y])))
add("take", EVERY, M, call=then(np.int8([-1, 0])), axis=1)
add("take_along_axis", EVERY, M, call=then(np.int32([[-1], [0]])), axis=0)
add("astype", REAL, M, call=then("float64"))
add("matmul vecdot", NUMERIC, M, V)
add("matmul", NUMERIC, (3,), BATCH)
add("tensordot", NUMERIC, BATCH, M, axes=1)
add("linalg.cross", NUMERIC, BATCH, (3,))
add("linalg.outer", NUMERIC, V, (2,))
add("linalg.diagonal linalg.trace", NUMERIC, BATCH, offset=-1)
add(
    "linalg.det linalg.slogdet linalg.inv linalg.eigvalsh linalg.svdvals",
    INEXACT,
    BATCH,
    call=definite,
)
add("linalg.cholesky", INEXACT, BATCH, call=definite, upper=True)
add("linalg.eigh linalg.qr linalg.svd", INEXACT, BATCH, call=magnitudes)
add("linalg.eig linalg.eigvals", COMPLEX, (2, 1, 1))
add("linalg.solve", INEXACT, BATCH, (3,), call=definite)
add(
    "linalg.matrix_power", INEXACT, BATCH, call=lambda f, x: [definite(f, x, n) for n in (0, 5, -2)]
)
add("linalg.pinv linalg.matrix_rank", INEXACT, M)
for order in ("fro", "nuc", 1, -2, -np.inf):
    add("linalg.matrix_norm", INEXACT, BATCH, ord=order, keepdims=True)
for order in (2, 0, -1.5, np.inf):
    add("linalg.vector_norm", INEXACT, BATCH, ord=order, axis=(0, 2))
add("fft.fft fft.ifft fft.irfft fft.hfft", COMPLEX, M, axis=0, n=5, norm="ortho")
add("fft.fft fft.irfft fft.hfft fft.fftn fft.ifftn fft.irfftn", COMPLEX, M)
add("fft.rfft fft.ihfft", FLOATS, M, n=3, norm="forward")
add("fft.rfftn", FLOATS, BATCH, s=(4, 2), axes=(2, 0))
add("fft.fftshift fft.ifftshift", FLOATS, M)
NO_GRADIENT = ("nextafter",)
each_case = pytest.mark.parametrize(("name", "dtypes", "shapes", "call", "kwargs"), CASES)


def prepared(library, name, call, kwargs):
    function = operator.attrgetter(name)(library)
    return lambda *arrays: call(lambda *args, **more: function(*args, **more, **kwargs), *arrays)


def arrays(dtype, shapes):
    return [array(dtype, shape, seed) for seed, shape in enumerate(shapes)]


@each_case
def test_results_are_numpys_eagerly_and_with_unknown_sizes(name, dtypes, shapes, call, kwargs):
    ours = prepared(xp, name, call, kwargs)
    for dtype in dtypes:
        args = arrays(dtype, shapes)
        eager = [np.asarray(x) for x in leaves(ours(*map(ops.constant, args)))]
        expected = leaves(prepared(np, name, call, kwargs)(*args))
        for x, y in zip(eager, expected, strict=True):
            # numpy's default integers have 64 bits.
            is_default = x.dtype.kind == y.dtype.kind and x.dtype.name in ("int32", "uint32")
            assert_same(x, y.astype(x.dtype) if is_default and y.dtype.itemsize == 8 else y)
    assert_same(run_in_graph(ours, args), eager)


@pytest.mark.parametrize(
    ("name", "dtypes", "shapes", "call", "kwargs"),
    [x for x in CASES if x.id not in NO_GRADIENT and x.values[1][-1] in INEXACT],
)
def test_gradients_agree_with_differences(name, dtypes, shapes, call, kwargs):
    ours = prepared(xp, name, call, kwargs)
    args = arrays(dtypes[-1], shapes)
    steps = [array(x.dtype.name, x.shape, 9) * 1e-6 for x in args]
    if not any(map(is_inexact, leaves(ours(*map(ops.constant, args))))):
        assert gradients(ops, ow.GradientTape, ours, args) == []
        return
    before, after = (
        float(
            weighted_sum(
                ops, ours(*(ops.constant(x + sign * dx) for x, dx in zip(args, steps, strict=True)))
            )
        )
        for sign in (-1, 1)
    )
    found = gradients(ops, ow.GradientTape, ours, args)
    slope = sum(np.vdot(g, dx).real for g, dx in zip(found, steps, strict=True))
    assert slope == pytest.approx((after - before) / 2, rel=1e-4, abs=1e-12)


@pytest.mark.tensorflow
@each_case
def test_tensorflow_runs_the_graph_in_every_dtype(name, dtypes, shapes, call, kwargs):
    from support import oracle

    ours, args = prepared(xp, name, call, kwargs), [arrays(x, shapes) for x in dtypes]

    def every(*groups):
        return [ours(*group) for group in groups]

    assert_same(oracle.run(*in_graph(every, args)), every(*map_arrays(ops.constant, args)))


SPECIAL = np.float32([np.nan, -np.inf, -2, -0.0, 0.0, -np.nan, 2, np.inf])
ON_SPECIAL_VALUES = [
    *[
        (name, [SPECIAL])
        for name in ("sort", "max", "min", "argmax", "argmin", "trunc", "log2", "signbit")
    ],
    *[
        (name, [SPECIAL[:, None], SPECIAL])
        for name in ("remainder", "copysign", "hypot", "logaddexp", "isin")
    ],
]


def assert_same_signs(actual, expected):
    assert_same(actual, expected)
    actual, is_number = np.asarray(leaves(actual)[0]), ~np.isnan(expected)
    assert (np.signbit(actual) == np.signbit(expected))[is_number].all()


def numpys(name, args):
    with np.errstate(all="ignore"):
        return np.sort(*args, stable=True) if name == "sort" else getattr(np, name)(*args)


@pytest.mark.parametrize(("name", "args"), ON_SPECIAL_VALUES)
def test_special_values(name, args):
    assert_same_signs(run_in_graph(getattr(xp, name), args), numpys(name, args))


@pytest.mark.tensorflow
@pytest.mark.parametrize(("name", "args"), ON_SPECIAL_VALUES)
def test_special_values_in_tensorflow(name, args):
    from support import oracle

    assert_same_signs(oracle.run(*in_graph(getattr(xp, name), args)), numpys(name, args))


CREATED = [
    ("arange", (5, 1, -2), {}, "int32"),
    ("arange", (2**63, 2**63 + 2), {"dtype": "uint64"}, "uint64"),
    ("arange", (1, 0.0), {}, "float32"),
    ("linspace", (0, 1j, 4), {"endpoint": False}, "complex64"),
    ("eye", (2, 3), {"k": 1}, "float32"),
    ("full", ((2,), True), {}, "bool"),
    ("zeros", ((),), {}, "float32"),
    ("ones", (2,), {"dtype": "uint16"}, "uint16"),
    ("asarray", ([1j],), {}, "complex64"),
    ("from_dlpack", (np.arange(2.0),), {}, "float64"),
    ("fft.fftfreq", (5,), {"d": 0.5}, "float32"),
    ("fft.rfftfreq", (4,), {}, "float32"),
]


@pytest.mark.parametrize(("name", "args", "kwargs", "dtype"), CREATED)
def test_new_arrays(name, args, kwargs, dtype):
    ours, theirs = (operator.attrgetter(name)(x)(*args, **kwargs) for x in (xp, np))
    assert_same(ours, theirs.astype(dtype))


def test_every_function_has_a_case():
    names = [*xp.__all__, *(f"{x}.{y}" for x in ("linalg", "fft") for y in getattr(xp, x).__all__)]
    elsewhere = """__array_namespace_info__ broadcast_shapes can_cast empty empty_like finfo iinfo
        isdtype result_type"""
    tested = [*(x.id for x in CASES), *(x[0] for x in CREATED), *elsewhere.split()]
    covered = set(operator.attrgetter(*tested)(xp))
    functions = {x: operator.attrgetter(x)(xp) for x in names}
    assert [x for x, f in functions.items() if inspect.isfunction(f) and f not in covered] == []
