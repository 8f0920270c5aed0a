"""Each everyday op against numpy, and against TensorFlow's function of the same name."""

import inspect
import math

import numpy as np
import pytest

import opweave as ow
from opweave.graph import ops

rng = np.random.default_rng(0)


def floats(*shape):
    return rng.normal(size=shape).astype(np.float32)


X, Y, CUBE, VECTOR = floats(3, 4), floats(3, 4), floats(2, 3, 4), floats(4)
POSITIVE, CHANCES = np.abs(X) + 0.5, rng.dirichlet(np.ones(4), 3).astype(np.float32)
COMPLEX = (X + 1j * Y).astype(np.complex64)
IMAGES, FILTERS = floats(2, 5, 6, 3), floats(2, 3, 3, 4)
INTS, ODD = np.int32([[7, -7, 3]]), np.float32([0, np.nan, np.inf, -2.5])
erf = np.vectorize(math.erf, [np.float32])


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def log_softmax(x, axis=-1):
    return x - np.log(np.exp(x).sum(axis, keepdims=True))


def windows(images, height, width, stride=1):
    view = np.lib.stride_tricks.sliding_window_view(images, (height, width), (1, 2))
    return view[:, ::stride, ::stride]


def convolve(images, stride=1):
    return np.einsum("byxchw,hwco->byxo", windows(images, 2, 3, stride), FILTERS)


def spread(images):
    padded = np.pad(images, [(0, 0), (1, 1), (2, 2), (0, 0)])
    return np.einsum("byxohw,hwco->byxc", windows(padded, 2, 3), FILTERS[::-1, ::-1])


def case(name, expected, *args, **kwargs):
    return pytest.param(name, expected, args, kwargs, id=name)


def same(names, *args):
    """Ops that numpy also has, under their own name or as 'ours=theirs'."""
    pairs = [name.split("=") for name in names.split()]
    return [case(pair[0], getattr(np, pair[-1])(*args), *args) for pair in pairs]


def along_axes(names):
    return [
        case(f"reduce_{name}", reduce(x, axis=axis, keepdims=keep), x, axis, keep)
        for name, reduce, x in names
        for axis, keep in [(None, False), (-1, True), ((0, 2), False)]
    ]


def logsumexp(x, **options):
    return np.log(np.sum(np.exp(x), **options))


MAPS = floats(2, 4, 4, 4)
CASES = [
    *same("abs negative sign square exp expm1 sin cos tan tanh floor ceil round", X),
    *same("reciprocal sqrt log log1p", POSITIVE),
    *same("abs real imag conj", COMPLEX),
    *same("real imag conj zeros_like ones_like transpose", CUBE),
    *same("is_nan=isnan is_finite=isfinite", ODD),
    *same("logical_not", X > 0),
    *same("logical_and logical_or", X > 0, Y > 0),
    *same("add subtract multiply divide maximum minimum atan2=arctan2 pow=power", POSITIVE, VECTOR),
    *same("equal not_equal less less_equal greater greater_equal", INTS, 3),
    *same("floordiv=floor_divide floormod=mod divide", INTS, 2),
    *same("matmul", CUBE, Y.T),
    *same("tile", X, [2, 1]),
    *same("reshape", X, [-1, 6]),
    *same("expand_dims", X, -1),
    *same("broadcast_to", VECTOR, [2, 4]),
    *same("clip_by_value=clip", X, -0.5, 0.5),
    *same("where", X > 0, X, VECTOR),
    *same("cumsum cumprod argmax argmin", X, 1),
    *same("concat=concatenate stack", [X, Y], 1),
    *same("split", X, 2, 1),
    *same("pad", X, [[1, 0], [0, 2]]),
    *along_axes(
        [(name, getattr(np, name), CUBE) for name in ("sum", "mean", "prod", "max", "min")]
    ),
    *along_axes(
        [("std", np.std, CUBE), ("variance", np.var, CUBE), ("logsumexp", logsumexp, CUBE)]
    ),
    *along_axes([("all", np.all, CUBE > -1), ("any", np.any, CUBE > 1)]),
    case("reduce_logsumexp", np.float32([1000, -np.inf]), [[1000.0, 0.0], [-np.inf] * 2], 1),
    case("add", np.array(b"ab", object), "a", "b"),
    case("rsqrt", POSITIVE**-0.5, POSITIVE),
    case("sigmoid", sigmoid(X), X),
    case("erf", erf(X), X),
    case("divide_no_nan", np.float32([0, 2]), [1.0, 4.0], [0.0, 2.0]),
    case("squared_difference", (X - Y) ** 2, X, Y),
    case("add_n", X + Y + X, [X, Y, X]),
    case("cast", X.astype(np.int64), X, "int64"),
    case("complex", COMPLEX, X, Y),
    case("shape", np.int32([2, 3, 4]), CUBE),
    case("size", np.int32(24), CUBE),
    case("rank", np.int32(3), CUBE),
    case("fill", np.int32([[7, 7]]), [1, 2], 7),
    case("zeros", np.float32(0), []),
    case("zeros", np.array([b"", b""], object), [2], "string"),
    case("ones", np.ones(3, bool), 3, "bool"),
    case("zeros_like", np.zeros((3, 4), np.int8), X, "int8"),
    case("range", np.int32([0, 1, 2]), 3),
    case("range", np.float32([1, 1.5]), 1, 2, 0.5),
    case("range", np.int64([5, 3]), 5, 1, -2, "int64"),
    case("one_hot", np.float32([[0, 1], [0, 0]]), [1, -1], 2),
    case("one_hot", np.int32([[2], [5]]), [1], 2, 5, 2, axis=0),
    case("squeeze", X[None], X[None, :, None], 2),
    case("squeeze", X, X[None, :, None]),
    case("transpose", COMPLEX.conj().T, COMPLEX, [1, 0], conjugate=True),
    case("reverse", X[:, ::-1], X, [1]),
    case("pad", np.pad(X, 1, constant_values=2), X, [[1, 1]] * 2, constant_values=2),
    case("pad", np.pad(X, 2, "reflect"), X, [[2, 2]] * 2, "reflect"),
    case("concat", X, [X], 0),
    case("unstack", list(X.T), X, axis=1),
    case("split", [X[:1], X[1:]], X, [1, -1]),
    case("slice", X[1:, 1:3], X, [1, 1], [-1, 2]),
    case("gather", X[:, [3, 0]], X, [3, 0], axis=1),
    case("gather", X[[0, 1, 2], [3, 0, 1]], X, [3, 0, 1], batch_dims=1),
    case("gather_nd", X[[2, 0], [1, 3]], X, [[2, 1], [0, 3]]),
    case("scatter_nd", np.int32([0, 5, 0]), [[1], [1]], [2, 3], [3]),
    case("tensor_scatter_nd_update", np.int32([1, 9]), [1, 2], [[1]], [9]),
    case("where", np.argwhere(X > 0), X > 0),
    case("stop_gradient", X, X),
    case("top_k", [-np.sort(-X)[:, :2], np.int32(np.argsort(-X)[:, :2])], X, 2),
    case("cumsum", np.int32([[-4, 3, 0]]), INTS, 1, exclusive=True, reverse=True),
    case("argmax", np.int32(X.argmax(0)), X, output_type="int32"),
    case("unsorted_segment_sum", np.stack([X[2], X[0]]), X, [1, -1, 0], 2),
    case("matmul", X.T @ Y, X, Y, transpose_a=True),
    case("matmul", COMPLEX @ COMPLEX.conj().T, COMPLEX, COMPLEX, adjoint_b=True),
    case("matmul", (COMPLEX.T @ COMPLEX)[None], COMPLEX[None], COMPLEX[None], transpose_a=True),
    case("einsum", CUBE @ Y.T, "bij, kj -> bik", CUBE, Y),
    case("einsum", CUBE @ Y.T @ X, "...ij,kj,kl", CUBE, Y, X),
    case("relu", np.maximum(X, 0), X),
    case("relu6", np.clip(X * 9, 0, 6), X * 9),
    case("leaky_relu", np.maximum(X, X * 0.2), X),
    case("elu", np.where(X > 0, X, np.expm1(X)), X),
    case("selu", 1.050701 * np.where(X > 0, X, 1.673263 * np.expm1(X)), X),
    case("softplus", np.log1p(np.exp(X)), X),
    case("gelu", X * (1 + erf(X / 2**0.5)) / 2, X),
    case("gelu", X * sigmoid(1.5957691 * (X + 0.044715 * X**3)), X, approximate=True),
    case("silu", X * sigmoid(X), X),
    case("silu", X * sigmoid(2 * X), X, 2.0),
    case("softmax", np.exp(log_softmax(X)), X),
    case("softmax", np.exp(log_softmax(CUBE, 0)), CUBE, 0),
    case("log_softmax", log_softmax(CUBE, 1), CUBE, -2),
    case("bias_add", X + VECTOR, X, VECTOR),
    case("bias_add", CUBE + VECTOR[:3, None], CUBE, VECTOR[:3], "NCW"),
    case("conv2d", convolve(IMAGES, 2), IMAGES, FILTERS, 2, "VALID"),
    case(
        "conv2d",
        convolve(np.pad(IMAGES, [(0, 0), (1, 0), (2, 1), (0, 0)])),
        *(IMAGES, FILTERS, [1, 1], [[0, 0], [1, 0], [2, 1], [0, 0]]),
    ),
    case(
        "conv1d",
        np.einsum("bxcw,wco->bxo", windows(IMAGES[:, :1], 1, 3, 2)[:, 0, :, :, 0], FILTERS[0]),
        *(IMAGES[:, 0], FILTERS[0], 2, "VALID"),
    ),
    case("conv2d_transpose", spread(MAPS), MAPS, FILTERS, [2, 5, 6, 3], 1, "VALID"),
    case(
        "depthwise_conv2d",
        np.einsum("byxchw,hwcm->byxcm", windows(IMAGES, 2, 3), FILTERS).reshape(2, 4, 4, 12),
        *(IMAGES, FILTERS, [1, 1, 1, 1], "VALID"),
    ),
    case("max_pool2d", windows(IMAGES, 2, 2, 2).max((4, 5)), IMAGES, 2, 2, "VALID"),
    case("avg_pool2d", windows(IMAGES, 2, 3).mean((4, 5)), IMAGES, [2, 3], 1, "VALID"),
    case("moments", [CUBE.mean((0, 1)), CUBE.var((0, 1))], CUBE, [0, 1]),
    case("batch_normalization", (X - Y) / np.sqrt(POSITIVE + 1), X, Y, POSITIVE, None, None, 1.0),
    case("batch_normalization", (X - Y) / POSITIVE**0.5 * Y + X, X, Y, POSITIVE, X, Y, 0.0),
    case("l2_normalize", X / np.linalg.norm(X, axis=0), X, 0),
    case("dropout", X, X, 0.0),
    case("softmax_cross_entropy_with_logits", -(CHANCES * log_softmax(X)).sum(1), CHANCES, X),
    case(
        "softmax_cross_entropy_with_logits",
        -(CHANCES * log_softmax(X)).sum(1),
        *(CHANCES.T, X.T, 0),
    ),
    case("sparse_softmax_cross_entropy_with_logits", -log_softmax(X).diagonal(), [0, 1, 2], X),
    case(
        "sparse_softmax_cross_entropy_with_logits",
        -log_softmax(CUBE)[..., 1],
        *(np.ones((2, 3), np.int64), CUBE),
    ),
    case("sigmoid_cross_entropy_with_logits", np.log1p(np.exp(X)) - X * CHANCES, CHANCES, X),
]
RANDOM = [
    ("random_uniform", ([4000],), 0.5, 12**-0.5),
    ("random_uniform", ([4000], -1, 3, "float64"), 1, 4 * 12**-0.5),
    ("random_uniform", ([4000], 1, 3, "int64"), 1.5, 0.5),
    ("random_normal", ([4000], 2.0, 0.5), 2, 0.5),
    ("truncated_normal", ([4000], 2.0), 2, 0.88),
    ("random_shuffle", (np.arange(4000.0) % 2,), 0.5, 0.5),
    ("dropout", (np.ones(4000, np.float32), 0.2), 1, 0.5),
]
VALUES = {"constant", "identity", "no_op", "placeholder", "placeholder_with_default", "raw"}


def assert_same(actual, expected):
    if isinstance(expected, list | tuple):
        for pair in zip(actual, expected, strict=True):
            assert_same(*pair)
        return
    actual, expected = np.asarray(actual), np.asarray(expected)
    if expected.dtype.kind in "fc":
        np.testing.assert_allclose(actual, expected, rtol=2e-5, atol=2e-5, strict=True)
    else:
        np.testing.assert_array_equal(actual, expected, strict=True)


def counterpart(tf, name):
    if name.startswith("random_") or name == "truncated_normal":
        return getattr(tf.random, name.removeprefix("random_"))
    return next(getattr(module, name) for module in (tf, tf.math, tf.nn) if hasattr(module, name))


@pytest.mark.parametrize(("name", "expected", "args", "kwargs"), CASES)
def test_computes_what_numpy_does(name, expected, args, kwargs):
    assert_same(getattr(ops, name)(*args, **kwargs), expected)


@pytest.mark.parametrize(("name", "expected", "args", "kwargs"), CASES)
def test_builds_into_a_graph_when_no_shape_is_known(name, expected, args, kwargs):
    feeds = {}

    def fed(value):
        if not isinstance(value, np.ndarray) or name == "unstack":
            return value
        feeds[tensor := ops.placeholder(value.dtype)] = value
        return tensor

    with ow.Graph().as_default() as graph:
        result = getattr(ops, name)(*map(fed, args), **kwargs, name="result")
    with ow.Session(graph, backend="numpy") as session:
        assert_same(session.run(result, feeds), expected)
    assert "result" in graph


@pytest.mark.parametrize(("name", "args", "mean", "deviation"), RANDOM)
def test_random_ops_have_their_distribution(name, args, mean, deviation):
    values = np.asarray(getattr(ops, name)(*args, seed=1))
    assert (values.mean(), values.std()) == pytest.approx((mean, deviation), abs=0.05)


def test_every_op_is_documented_and_has_a_case():
    assert {x.id for x in CASES} | {x[0] for x in RANDOM} == set(ops.__all__) - VALUES
    for name in set(ops.__all__) - {"raw"}:
        assert getattr(ops, name).__name__ == name
        assert getattr(ops, name).__doc__


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: ops.where(X > 0, X), "both x and y"),
        (lambda: ops.einsum("ij,jk", X), "2 terms, but was given 1"),
        (lambda: ops.matmul(X, X, transpose_a=True, adjoint_a=True), "not both"),
        (lambda: ops.conv2d(IMAGES, FILTERS, [1, 1, 1], "SAME"), "needs 1, 2 or 4 sizes"),
        (lambda: ops.dropout(X, 1.0), "rate from 0 up to 1"),
        (lambda: ops.random_uniform([2], dtype="int32"), "needs a maxval"),
        (lambda: ops.sigmoid_cross_entropy_with_logits(VECTOR, X), "logits and labels"),
        (lambda: ops.unstack(ops.placeholder("float32", [None])), "needs `num`"),
    ],
)
def test_bad_arguments_are_named(build, message):
    with ow.Graph().as_default(), pytest.raises(ow.Error, match=message):
        build()


@pytest.mark.tensorflow
@pytest.mark.parametrize(("name", "expected", "args", "kwargs"), CASES)
def test_computes_what_tensorflow_does(tf, name, expected, args, kwargs):
    assert_same(getattr(ops, name)(*args, **kwargs), counterpart(tf, name)(*args, **kwargs))


@pytest.mark.tensorflow
@pytest.mark.parametrize("name", sorted(set(ops.__all__) - VALUES))
def test_parameters_have_tensorflows_names_order_and_defaults(tf, name):
    theirs = inspect.signature(counterpart(tf, name)).parameters
    for position, ours in enumerate(inspect.signature(getattr(ops, name)).parameters.values()):
        if ours.kind is not ours.KEYWORD_ONLY and position < len(theirs):
            assert list(theirs)[position] == ours.name
        if ours.name != "name":
            # TensorFlow writes None for some arguments that are required, or that default to False.
            default = theirs[ours.name].default
            assert ours.default in ((None, False, ours.empty) if default is None else (default,))
