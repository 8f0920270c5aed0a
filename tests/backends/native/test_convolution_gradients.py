import numpy as np
import pytest

import opweave as ow
from opweave import ops
from opweave.backends.native.target import LANES_VARIABLE
from support.native_checks import check, graph_of, kernel_labels, noise, run_both, serve

raw = ops.raw


def gradients(layer):
    """Make a function for the gradients of all of a layer's inputs."""

    def build(*inputs):
        with ow.GradientTape() as tape:
            tape.watch(inputs)
            loss = ops.reduce_sum(ops.square(layer(*inputs)))
        return tape.gradient(loss, list(inputs))

    return build


def convolution(op_type="Conv2D", strides=(1, 1, 1, 1), padding="SAME", **attrs):
    return lambda x, w: getattr(raw, op_type)(x, w, strides=list(strides), padding=padding, **attrs)


def depthwise(**attrs):
    return convolution("DepthwiseConv2dNative", **attrs)


def pooled(x, w):
    return ops.max_pool2d(ops.relu(ops.conv2d(x, w, 1, "SAME")), 2, 2, "VALID")


LAYERS = {
    "many pixels": (convolution(), (3, 23, 19, 3), (3, 3, 3, 70)),
    "many rows": (convolution(padding="VALID"), (1, 6, 5, 130), (3, 2, 130, 50)),
    "strided": (convolution(strides=(1, 2, 3, 1)), (2, 9, 10, 5), (3, 2, 5, 7)),
    "dilated groups": (convolution(dilations=[1, 2, 1, 1]), (2, 7, 6, 6), (3, 3, 2, 9)),
    "a group for each channel": (convolution(), (2, 5, 6, 4), (2, 2, 1, 8)),
    "channels first": (
        convolution(
            padding="EXPLICIT", explicit_paddings=[0, 0, 0, 0, 3, 0, 1, 2], data_format="NCHW"
        ),
        (2, 4, 5, 6),
        (2, 3, 4, 1),
    ),
    "volumes": (convolution("Conv3D", (1, 1, 2, 1, 1)), (2, 4, 5, 3, 3), (2, 3, 2, 3, 5)),
    "signals": (lambda x, w: ops.conv1d(x, w, 2, "SAME"), (2, 40, 3), (5, 3, 4)),
    "transposed": (
        lambda x, w: ops.conv2d_transpose(x, w, [2, 8, 7, 3], 2, "SAME"),
        (2, 4, 4, 5),
        (2, 2, 3, 5),
    ),
    "depthwise": (depthwise(), (2, 13, 11, 32), (3, 3, 32, 1)),
    "depthwise, strided": (depthwise(strides=(1, 2, 2, 1)), (2, 9, 12, 19), (5, 3, 19, 2)),
    "depthwise, long": (depthwise(padding="VALID"), (2, 1, 30, 5), (1, 11, 5, 1)),
}


@pytest.mark.parametrize("name", LAYERS)
def test_both_gradients_of_a_convolution_agree_with_numpy(name, monkeypatch):
    monkeypatch.setenv(LANES_VARIABLE, str(16 >> list(LAYERS).index(name) % 3))
    layer, *shapes = LAYERS[name]
    check(gradients(layer), *(noise(*shape) for shape in shapes))


def test_a_filter_gradient_skips_the_zeros_that_max_pooling_leaves():
    x, w = noise(3, 15, 14, 48), noise(3, 3, 48, 20, scale=0.1)
    assert "sparse filter gradient" in kernel_labels(check(gradients(pooled), x, w))
    x[1, 2, 3, 4] = np.inf  # Times zero, it is not zero.
    check(gradients(pooled), x, w, declines=True)


def test_a_deep_filter_gradient_rounds_little_and_alike_on_any_threads():
    x, dy = noise(4, 256, 256, 1) + 3, noise(4, 256, 256, 2) + 3
    graph, fetches, feeds = graph_of(
        lambda x, dy: raw.Conv2DBackpropFilter(
            x, [1, 1, 1, 2], dy, strides=[1] * 4, padding="SAME"
        ),
        x,
        dy,
    )
    configs = [ow.protos.ConfigProto(intra_op_parallelism_threads=n) for n in (1, 2)]
    one, two = (ow.Session(graph, x, backend="native").run(fetches, feeds)[0] for x in configs)
    np.testing.assert_array_equal(one, two)
    np.testing.assert_allclose(one.ravel(), (np.float64(x) * dy).sum((0, 1, 2)), rtol=3e-7)


def test_max_pooling_sends_gradients_where_numpy_does_at_ties_and_nans():
    values = np.float32([0, -0.0, 1, 1, -1, np.nan, np.inf, -np.inf])
    x = np.random.default_rng(0).choice(values, (2, 7, 9, 17))

    def build(x):
        results = []
        for size, stride, padding in (2, 2, "VALID"), (3, 2, "SAME"), (2, 3, "SAME"):
            attrs = {"ksize": [1, size, size, 1], "strides": [1, stride, stride, 1]}
            y = raw.MaxPool(x, padding=padding, **attrs)
            dy = np.rint(noise(*y.shape, scale=3))
            results.append(raw.MaxPoolGrad(x, y, dy, padding=padding, **attrs))
        return results

    actual, expected, seen = run_both(build, x)
    assert (seen.completed, seen.reasons) == ([True], {})
    assert [x.tobytes() for x in actual] == [x.tobytes() for x in expected]


@pytest.mark.parametrize(("data_format", "is_training"), [("NHWC", True), ("NCHW", False)])
def test_batch_norm_has_all_its_outputs_and_its_gradient(data_format, is_training):
    attrs = {"data_format": data_format, "is_training": is_training}

    def build(x, scale, offset):
        y, *rest = raw.FusedBatchNormV3(
            x, scale, offset, offset, scale * scale, exponential_avg_factor=0.25, **attrs
        )
        return [y, *rest[:4], *raw.FusedBatchNormGradV3(y * y, x, scale, *rest[2:], **attrs)[:3]]

    check(build, noise(2, 18, 9, 18) + 2, noise(18), noise(18, seed=1))


def test_gradients_serve_open_sizes_with_one_program():
    def layer(x, w, taps):
        y = ops.max_pool2d(convolution(strides=(1, 2, 1, 1))(x, w), [3, 2], 2, "SAME")
        y = ops.avg_pool2d(depthwise(strides=(1, 2, 2, 1))(y, taps), 2, 1, "SAME")
        return raw.ResizeBilinear(y, ops.shape(x)[1:3], half_pixel_centers=True)

    weights = noise(3, 3, 3, 5), noise(3, 3, 5, 1)
    requests = [(noise(*sizes, 3), *weights) for sizes in [(2, 9, 8), (1, 3, 5), (3, 41, 31)]]
    seen = serve(gradients(layer), [[None, None, None, 3], *(x.shape for x in weights)], requests)
    assert (seen.completed, seen.reasons, len(seen.programs)) == ([True] * 3, {}, 1)


def test_the_gradients_of_resizing_padding_and_joining_agree_with_numpy():
    def layer(x):
        y = ops.concat([raw.ResizeNearestNeighbor(x, [9, 4]), raw.ResizeBilinear(x, [9, 4])], 3)
        y = ops.pad(y, [[0, 0], [2, 1], [3, 3], [0, 0]], "REFLECT")[:, 1:-1]
        y = ops.pad(y, [[0, 1], [0, 0], [0, 2], [1, 0]], "SYMMETRIC")
        return ops.avg_pool2d(y, 3, 2, "SAME")

    check(gradients(layer), noise(2, 4, 6, 5))


def test_sums_of_products_down_long_columns_share_a_pass_and_store_no_terms():
    def build(x, y):
        return ops.reduce_sum(x * y, 0), ops.reduce_sum(x, 0), ops.reduce_mean(ops.square(y), 0)

    x, y = noise(3000, 40), noise(3000, 40, seed=1)
    seen = check(build, x, y)
    assert kernel_labels(seen) == ["reduce"] * 4
    assert seen.programs[0].arena_size < x.nbytes / 10


def test_the_shape_arithmetic_of_tensorflows_gradients_stays_symbolic():
    def build(x, y):
        shapes = raw.ShapeN([x, y])
        joined = ops.concat([x, y], 1)
        part = ops.slice(joined, raw.ConcatOffset(1, shapes)[1], shapes[1])
        kept = raw.DynamicStitch([[0, 1], [1]], [shapes[0], [1]])
        total = ops.reduce_sum(part, raw.BroadcastGradientArgs(kept, shapes[1])[0])
        interleaved = ops.reshape(ops.transpose(ops.stack([[1, 1], shapes[0]])), [-1])
        return [ops.reshape(total, kept), ops.reshape(x, interleaved) * 2.0]

    requests = [(noise(a, b), noise(a, c)) for a, b, c in [(2, 3, 4), (1, 5, 1), (6, 1, 9)]]
    seen = serve(build, [[None, None]] * 2, requests)
    assert (seen.completed, seen.reasons, len(seen.programs)) == ([True] * 3, {}, 1)


def test_the_backward_pass_computes_cheap_tensors_again_instead_of_keeping_them():
    def layers(x, *weights):
        for w in weights:
            x = ops.conv2d(x, w, 1, "SAME")
            x = ops.relu(ops.batch_normalization(x, *ops.moments(x, [0, 1, 2]), None, None, 0.1))
        return x

    x, weights = noise(2, 30, 30, 16), [noise(3, 3, 16, 16, seed=n) for n in range(6)]
    seen = check(gradients(layers), x, *weights, tolerance=1e-4)
    # Each layer keeps its result before the norm, and after it with a margin.
    assert seen.programs[0].arena_size < 3 * len(weights) * x.nbytes


def test_large_transposes_are_copied_a_square_at_a_time(lanes):
    def build(x, y):
        turned = ops.transpose(x, [2, 0, 1])
        return [ops.reshape(turned, [-1]), ops.concat([y, turned * y], 2)]

    check(build, noise(3, 70, 83), noise(83, 3, 70), tolerance=0)
