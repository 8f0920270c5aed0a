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


def test_each_op_of_a_fused_chain_rounds_its_result(dtype, lanes):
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
        return [getattr(raw, name)(x) for name in ("Exp", "Log", "Tanh", "Sigmoid", "Erf", "Elu")]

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


def test_products_and_convolutions(dtype, lanes):
    def weights(*shape):
        return noise(*shape, scale=0.2).astype(dtype)

    def build(x, image):
        return [
            ops.relu(ops.matmul(x, weights(40, 21)) + weights(21)),
            ops.matmul(x[..., :7], weights(7, 1)),
            ops.matmul(x, x, transpose_b=True),
            raw.Einsum([x, x], equation="abc,abd->cd"),
            ops.conv2d(image, weights(3, 3, 32, 32), 1, "SAME"),
            ops.conv2d(image[..., :3], weights(3, 3, 3, 8), 2, "SAME"),
            ops.depthwise_conv2d(image, weights(3, 3, 32, 1), 1, "SAME"),
        ]

    check(build, noise(2, 10, 40).astype(dtype), noise(1, 16, 16, 32).astype(dtype))


def test_a_large_float32_weight_is_narrowed_once(dtype):
    def build(x):
        return ops.matmul(x, ops.cast(noise(16, 24), dtype))

    graph, fetches, feeds = graph_of(build, noise(9, 16).astype(dtype))
    with watching() as seen:
        (actual,) = ow.Session(graph, backend="native", optimize=False).run(fetches, feeds)
    assert_same_rounding(actual, ow.Session(graph, backend="numpy").run(fetches, feeds)[0], 0.01)
    assert sum("matmul" in label for label in kernel_labels(seen)) == 1
    assert len(kernel_labels(seen)) <= 2


def test_a_recurrent_loop(dtype):
    inward, recurrent = (noise(n, 16, scale=0.3).astype(dtype) for n in (8, 16))

    def build(x, start):
        def body(turn, state, before):
            gates = ops.matmul(x[turn], inward) + ops.matmul(state, recurrent)
            return turn + 1, ops.tanh(gates) + before, state

        return ow.while_loop(lambda turn, *_: turn < 4, body, (0, start, start))[1:]

    check(build, noise(4, 3, 8).astype(dtype), noise(3, 16).astype(dtype), flips=0.1)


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
