import numpy as np
import pytest

from opweave import ops
from opweave.backends.native.passes import parts
from support.native_checks import check, kernel_labels, noise, run_both

raw = ops.raw


def spoiled(x):
    x = x.copy()
    x.flat[[3, x.size // 2, x.size - 5]] = np.nan, np.inf, -np.inf
    return x


def test_products_with_awkward_sizes(lanes):
    def build(a, b, row):
        return a @ b, ops.matmul(a, a, transpose_b=True), row @ noise(37, 131), a @ noise(37, 1)

    check(build, noise(2, 13, 37), noise(37, 21), noise(1, 37))


def test_a_convolution_takes_its_bias_residual_and_activation_as_one_kernel(lanes):
    def build(x, residual):
        y = ops.conv2d(x, noise(1, 1, 5, 19), 1, "SAME") + noise(19) + residual
        return y * ops.relu6(y + 3) / 6

    assert kernel_labels(check(build, noise(2, 7, 9, 5), noise(2, 7, 9, 19))) == ["convolution"]


def test_windows_keep_nan_and_infinity_in_place(lanes):
    def build(x):
        return (
            ops.depthwise_conv2d(x, noise(3, 3, 19, 1), 1, "SAME"),
            ops.max_pool2d(x, 3, 2, "SAME"),
            ops.avg_pool2d(x, [2, 9], 1, "SAME"),
            ops.conv2d(x, noise(2, 3, 19, 4), 2, "SAME"),
        )

    check(build, spoiled(noise(1, 9, 11, 19)))


def test_channels_first_with_explicit_padding_and_variable_weights():
    def build(x, weights):
        margins = [[0, 0], [0, 0], [2, 0], [1, 3]]
        return ops.max_pool2d(ops.conv2d(x, weights, [2, 1], margins, "NCHW"), 2, 2, "SAME", "NCHW")

    check(build, noise(2, 6, 9, 8), noise(3, 2, 3, 10))


def test_convolution_in_three_dimensions():
    weights = noise(2, 3, 2, 5, 7)
    check(
        lambda x: raw.Conv3D(x, weights, strides=[1, 1, 2, 1, 1], padding="SAME"),
        noise(1, 4, 5, 6, 5),
    )


@pytest.mark.parametrize("length", [5, 100, 5000])
def test_layer_norm_and_softmax_are_one_pass_over_each_row(length):
    def build(x):
        mean, variance = ops.moments(x, [1], keepdims=True)
        return ops.softmax((x - mean) * ops.rsqrt(variance + 1e-5) * noise(length))

    assert kernel_labels(check(build, noise(3, length))) == ["reduce"]


def test_softmax_of_rows_that_hold_nan_or_infinity(lanes):
    check(lambda x: (ops.softmax(x), ops.log_softmax(x)), spoiled(noise(6, 21)))


def test_reductions_of_every_kind():
    def build(x, n):
        flags = x > 0
        return (
            *(ops.reduce_sum(x), ops.reduce_mean(x, [0, 2]), ops.reduce_max(x, 1)),
            *(ops.reduce_prod(n, 0), ops.reduce_min(n, 1)),
            *(ops.reduce_any(flags, 2), ops.reduce_all(flags, 0)),
        )

    check(build, noise(3, 300, 7), np.arange(-6, 9, dtype=np.int32).reshape(3, 5))


def test_the_first_extreme_is_chosen_and_never_a_nan():
    x = np.round(spoiled(noise(5, 37)))
    check(lambda x: (ops.argmax(x, 1), ops.argmin(x, 0), ops.one_hot(ops.argmax(x, 1), 37)), x)


def test_normalizations():
    def build(x):
        scale, offset, variance = noise(6), noise(6, seed=1), noise(6) ** 2
        return (
            raw.FusedBatchNormV3(x, scale, offset, offset, variance, is_training=False).y,
            raw.FusedBatchNormV3(x, scale, offset, [], [], data_format="NCHW").y,
            raw.LRN(x, depth_radius=2, beta=0.75),
        )

    check(build, noise(2, 6, 5, 6))


def test_rearrangements():
    def build(x):
        batched = raw.SpaceToBatchND(x, [2, 3], [[1, 1], [0, 0]])
        return (
            raw.BatchToSpaceND(batched * 2, [2, 3], [[0, 1], [2, 0]]),
            raw.DepthToSpace(x, block_size=2),
            raw.SpaceToDepth(x, block_size=2),
            ops.tile(x, [1, 2, 1, 3]),
            ops.stack(ops.unstack(x, axis=1)[::-1], axis=3),
            ops.concat(ops.split(x, [3, 5], 3)[::-1], 3),
            ops.pad(x, [[0, 1], [2, 0], [0, 0], [1, 1]], constant_values=7),
        )

    check(build, noise(2, 4, 6, 8))


def test_concatenated_branches_write_in_place():
    def build(x):
        branches = [ops.relu(ops.conv2d(x, noise(1, 1, 8, n), 1, "SAME")) for n in (16, 20)]
        return ops.conv2d(ops.concat(branches, 3), noise(1, 1, 36, 4), 1, "SAME")

    assert set(kernel_labels(check(build, noise(1, 6, 6, 8)))) == {"convolution"}


def test_positions_that_no_reader_takes_are_not_computed(lanes):
    def build(x):
        y = ops.relu(ops.conv2d(x, noise(3, 3, 40, 40), 1, "SAME"))
        y = ops.conv2d(y, noise(1, 1, 40, 40), 1, "SAME") + x
        return [ops.conv2d(y, noise(1, 1, 40, filters), 2, "SAME") for filters in (5, 9)]

    # At a stride of 2, the first convolution has no use for Winograd's method.
    assert not any("winograd" in x for x in kernel_labels(check(build, noise(2, 21, 18, 40))))


def test_a_large_batch_passes_through_the_layers_image_by_image(monkeypatch):
    def build(x):
        y = ops.relu(ops.conv2d(x, noise(1, 1, 4, 24), 1, "SAME"))
        y = ops.depthwise_conv2d(y, noise(3, 3, 24, 1), 1, "SAME")
        return ops.conv2d(y, noise(2, 2, 24, 4), 1, "SAME")

    whole = check(build, noise(6, 17, 19, 4)).programs[0]
    monkeypatch.setattr(parts, "_CACHED_BYTES_PER_THREAD", 500)
    assert check(build, noise(6, 17, 19, 4)).programs[0].arena_size < whole.arena_size / 5


def test_a_product_leaves_the_processor_as_it_found_it():
    check(lambda x: x @ noise(4, 4), noise(4, 4))
    assert np.float32(1e-38) / np.float32(100) > 0


def test_a_very_deep_product_keeps_its_digits(lanes):
    depth = 200_003
    a, b = np.full((2, depth), 100.1, np.float32), np.ones((depth, 3), np.float32)
    (actual,), _, seen = run_both(ops.matmul, a, b)
    assert seen.completed == [True]
    np.testing.assert_allclose(actual, 100.1 * depth, rtol=1e-5)


def test_a_deep_product_is_summed_in_parts():
    def build(a, image):
        return a @ noise(2100, 19), ops.relu(ops.conv2d(image, noise(3, 3, 400, 5), 2, "SAME"))

    labels = kernel_labels(check(build, noise(20, 2100), noise(1, 9, 9, 400)))
    assert (labels.count("matmul"), labels.count("convolution")) == (3, 3)
