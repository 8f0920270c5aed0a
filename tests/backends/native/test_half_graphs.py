"""Graphs that are written in bfloat16 or float16."""

import ml_dtypes
import numpy as np
import pytest

import opweave as ow
from opweave import ops
from support.native_checks import graph_of, kernel_labels, noise, run_both, watching

raw = ops.raw


@pytest.fixture(params=["bfloat16", "float16"])
def dtype(request):
    return np.dtype(request.param)


def assert_same_rounding(actual, expected, flips):
    """Where float32 differs in its last bits, a few results fall on the other side of a tie."""
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
    x, y = actual.astype(np.float64), expected.astype(np.float64)
    is_same = (x == y) & (np.signbit(x) == np.signbit(y)) | np.isnan(x) & np.isnan(y)
    assert np.count_nonzero(~is_same) <= np.ceil(flips * x.size)
    if not is_same.all():
        scale = np.abs(y[np.isfinite(y)]).max()
        assert np.abs(x[~is_same] - y[~is_same]).max() <= scale * ml_dtypes.finfo(actual.dtype).eps


def check(build, *arrays, flips=0.01):
    actual, expected, seen = run_both(build, *arrays)
    assert not seen.reasons
    assert seen.completed == [True]
    for ours, theirs in zip(actual, expected, strict=True):
        assert_same_rounding(ours, theirs, flips)
    return seen


def with_special_values(x):
    limits = ml_dtypes.finfo(x.dtype)
    x.flat[:8] = [
        np.nan,
        np.inf,
        -np.inf,
        0,
        -0.0,
        limits.max,
        limits.smallest_subnormal,
        limits.tiny,
    ]
    return x


def test_each_op_of_a_fused_chain_rounds_its_result(dtype):
    def build(x, y):
        chain = ops.sqrt(ops.abs((x * y + x) / 3 - y))
        chosen = raw.SelectV2(raw.Equal(x, y) | (x < y), ops.relu(x), ops.maximum(y, -x))
        return [
            chain,
            chosen,
            raw.AddN([x, y, x]),
            raw.BiasAdd(x, y[0]),
            ops.cast(chain, "float32"),
        ]

    x, y = (with_special_values(noise(9, 37, seed=n).astype(dtype)) for n in range(2))
    seen = check(build, x, y[::-1], flips=0)
    assert set(kernel_labels(seen)) == {"elementwise"}


def test_casts(dtype):
    other = "float16" if dtype == "bfloat16" else "bfloat16"

    def build(x, wide):
        results = [ops.cast(x, name) for name in ("bool", "int8", "int64", "float64", other)]
        return results + [ops.cast(y, dtype) for y in (*results, wide, ops.cast(wide, "int32"))]

    check(build, noise(40, scale=20).astype(dtype), 3e4 * noise(40).astype(np.float64), flips=0)


def test_transcendental_functions(dtype):
    def build(x):
        return [
            getattr(raw, name)(x) for name in ("Exp", "Log", "Tanh", "Sigmoid", "Erf", "Lgamma")
        ]

    check(build, with_special_values(noise(500, scale=3).astype(dtype)))


def test_reductions_and_normalizations_accumulate_in_float32(dtype):
    def build(x):
        image, channels = ops.reshape(x, [2, 6, 50, 20]), [noise(20) ** 2] * 4
        return [
            *(ops.reduce_sum(x, axis) for axis in (0, 1)),
            ops.reduce_mean(x),
            ops.reduce_max(x, 1),
            ops.argmax(x, 0),
            ops.softmax(x),
            raw.FusedBatchNormV3(image, *channels, is_training=False)[0],
            raw.AvgPool(image, ksize=[1, 3, 3, 1], strides=[1, 2, 2, 1], padding="SAME"),
            raw.MaxPool(image, ksize=[1, 2, 2, 1], strides=[1, 2, 2, 1], padding="VALID"),
            raw.ResizeBilinear(image, [6, 50]),
        ]

    check(build, (noise(20, 600) + 1).astype(dtype))


def test_an_empty_maximum_is_the_lowest_of_its_own_type_and_scatters_round_each_sum(dtype):
    def build(x, ids):
        image, window = ops.reshape(x - np.inf, [1, 2, 3, 20]), [1, 2, 2, 1]
        return [
            raw.MaxPool(image, ksize=window, strides=window, padding="SAME"),
            *(op(x, ids, 4) for op in (raw.UnsortedSegmentMax, raw.UnsortedSegmentSum)),
            raw.ScatterNd(ids[:, None], x, [4, 20]),
        ]

    check(build, noise(6, 20).astype(dtype), np.int32([0, 2, 2, 2, 2, 3]), flips=0)


def test_layout_ops_move_the_elements_as_they_are(dtype):
    def build(x, indices):
        joined = ops.concat([ops.transpose(x), ops.zeros_like(x)[:5, :6]], 0)
        return [
            raw.PadV2(joined, [[1, 0], [2, 3]], np.array(0.3, dtype)),
            ops.gather(x, indices),
            ops.gather(noise(6, 9).astype(dtype), indices),
            raw.OneHot(indices, 6, np.array(0.7, dtype), x[0, 1]),
            raw.MatrixBandPart(x, 1, 0),
            raw.CheckNumerics(ops.transpose(x)[:, 1:], message=""),
        ]

    check(build, with_special_values(noise(6, 21).astype(dtype)), np.int32([5, 0, 2]), flips=0)


@pytest.mark.parametrize(
    ("dtype", "lanes"), [("bfloat16", 16), ("bfloat16", 4), ("float16", 8)], indirect=True
)
def test_products_and_convolutions(dtype, lanes):
    def weights(*shape):
        return noise(*shape, scale=0.2).astype(dtype)

    def build(x, image):
        return [
            ops.relu(ops.matmul(x, weights(40, 21)) + weights(21)),
            ops.matmul(x[..., :7], weights(7, 1)),
            ops.matmul(x, x, transpose_b=True),
            raw.Einsum([x, x], equation="abc,abd->cd"),
            ops.conv2d(image[..., :3], weights(3, 3, 3, 8), 2, "SAME"),
            ops.depthwise_conv2d(image, weights(3, 3, 32, 1), 1, "SAME"),
        ]

    check(build, noise(2, 10, 40).astype(dtype), noise(1, 6, 6, 32).astype(dtype))


def test_a_large_float32_weight_is_narrowed_once(dtype):
    def build(x):
        return ops.matmul(x, ops.cast(noise(16, 24), dtype))

    graph, fetches, feeds = graph_of(build, noise(9, 16).astype(dtype))
    with watching() as seen:
        (actual,) = ow.Session(graph, backend="native", optimize=False).run(fetches, feeds)
    assert_same_rounding(actual, ow.Session(graph, backend="numpy").run(fetches, feeds)[0], 0.01)
    assert sum("matmul" in label for label in kernel_labels(seen)) == 1
    assert len(kernel_labels(seen)) <= 2


@pytest.mark.parametrize("dtype", ["bfloat16"], indirect=True)
def test_a_recurrent_loop_and_its_gradient(dtype):
    inward = noise(8, 16, scale=0.3).astype(dtype)

    def build(x, start, recurrent):
        items = raw.TensorListFromTensor(x, np.int32([3, 8]))

        def body(turn, state, before):
            item = raw.TensorListGetItem(items, turn, np.int32([3, 8]), element_dtype=dtype)
            gates = ops.matmul(item, inward) + ops.matmul(state, recurrent)
            return turn + 1, ops.tanh(gates) + before, state

        results = ow.while_loop(lambda turn, *_: turn < 4, body, (0, start, start))[1:]
        return [*results, *ow.gradients(results[0], [x, recurrent])]

    arrays = noise(4, 3, 8), noise(3, 16), noise(16, 16, scale=0.3)
    check(build, *(x.astype(dtype) for x in arrays), flips=0.1)


@pytest.mark.parametrize("dtype", ["bfloat16"], indirect=True)
def test_open_sizes(dtype):
    with ow.Graph().as_default() as graph:
        x = ops.placeholder(dtype, [None, None, 16])
        y = ops.softmax(ops.matmul(ops.matmul(x, noise(16, 16).astype(dtype)), x, transpose_b=True))
        y = ops.reduce_sum(y, 1) / ops.cast(ops.shape(x)[1] * 257, dtype)
    plain, native = (ow.Session(graph, backend=name) for name in ("numpy", "native"))
    with watching() as seen:
        for shape in (2, 9, 16), (3, 40, 16), (1, 2, 16):
            feeds = {x: noise(*shape, scale=0.5).astype(dtype)}
            assert_same_rounding(native.run(y, feeds), plain.run(y, feeds), 0.05)
    assert not seen.reasons
    assert seen.completed == [True] * 3


@pytest.mark.parametrize("dtype", ["bfloat16"], indirect=True)
def test_a_large_convolution_and_its_gradients_have_exact_products(dtype):
    fixed = noise(3, 3, 64, 64, scale=0.05).astype(dtype)

    def build(image, weights):
        result = ops.conv2d(image, weights, 1, "SAME")
        gradients = ow.gradients(result, [image, weights], image)
        return [ops.conv2d(image, fixed, 1, "SAME"), result, *gradients]

    check(build, noise(2, 24, 24, 64).astype(dtype), fixed, flips=0.03)


@pytest.mark.parametrize(
    ("dtype", "wide"),
    [("bfloat16", "softmax"), ("bfloat16", "scores"), ("float16", "nothing")],
    indirect=["dtype"],
)
def test_attention_rounds_its_weights_without_storing_them(dtype, wide):
    def build(queries, keys, values):
        if wide == "scores":
            queries, keys = (ops.cast(x, "float32") * 1.001 for x in (queries, keys))
        scores = ops.matmul(queries, keys, transpose_b=True)
        scores = scores if wide == "nothing" else ops.cast(scores, "float32")
        return ops.matmul(ops.cast(ops.softmax(scores * 0.3), dtype), values)

    queries, keys, values = (
        noise(2, n, 16, seed=n + k).astype(dtype) for k, n in enumerate((350, 401, 401))
    )
    queries[0, 0, 0], values[1, 7, 3] = np.nan, np.inf
    seen = check(build, queries, keys, values)
    assert {label.split()[0] for label in kernel_labels(seen)} <= {"attention", "elementwise"}


def test_random_numbers(dtype):
    def build(seed):
        names = "StatelessRandomUniform", "StatelessRandomNormal"
        return [getattr(raw, name)([300], seed, dtype=dtype) for name in names]

    check(build, np.int32([1, 2]))


@pytest.mark.parametrize(
    ("dtype", "held"), [("bfloat16", "float32"), ("float16", "float16")], indirect=["dtype"]
)
def test_a_training_step_is_one_region(dtype, held):
    def train(backend):
        with ow.Context(backend=backend) as context, context.as_default():
            layers = [ow.Variable(noise(16, n, scale=0.3).astype(held)) for n in (16, 8)]

            @ow.trace
            def step(x, labels):
                with ow.GradientTape() as tape:
                    first, second = (ops.cast(layer, dtype) for layer in layers)
                    logits = ops.matmul(ops.relu(ops.matmul(ops.cast(x, dtype), first)), second)
                    loss = ops.reduce_mean(
                        raw.SparseSoftmaxCrossEntropyWithLogits(logits, labels)[0]
                    )
                first, second = tape.gradient(loss, layers)
                layers[0].assign_sub(0.5 * first)
                raw.ResourceApplyGradientDescent(layers[1].handle, np.array(0.5, held), second)
                return loss

            losses = [step(noise(24, 16), np.arange(24) % 8) for _ in range(2)]
            return [np.asarray(x).astype(dtype) for x in (*losses, *layers)]

    with watching() as seen:
        actual = train("native")
    assert not seen.reasons
    assert seen.completed == [True] * 2
    for ours, theirs in zip(actual, train("numpy"), strict=True):
        assert_same_rounding(ours, theirs, 0.05)
    assert actual[1] < actual[0]
