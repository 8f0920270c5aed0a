"""Convolutions and pooling, in the forms that TensorFlow's CPU kernels cannot run."""

import numpy as np
import pytest

import opweave as ow
from opweave import ops
from opweave.opdefs.binding import bind_node, coerce_attrs
from opweave.opdefs.facts import Fact
from opweave.opdefs.families import convolution
from opweave.opdefs.kernels import evaluate
from opweave.opdefs.registry import get_spec
from opweave.opdefs.rules import infer
from support.draw import Draw
from support.window_cases import draw_window

raw = ops.raw
ONES = [1, 1, 1, 1]


def _close(actual, expected):
    np.testing.assert_allclose(np.asarray(actual), np.asarray(expected), rtol=1e-5, atol=1e-5)


def _channels_first(attrs, rank):
    def moved(values, width):
        return [*values[:width], *values[-width:], *values[width:-width]]

    lists = {
        k: moved(v, 1 + (k == "explicit_paddings")) for k, v in attrs.items() if type(v) is list
    }
    return {**attrs, **lists, "data_format": "NCHW" if rank == 2 else "NCDHW"}


def _first(x):
    return np.moveaxis(np.asarray(x), -1, 1)


@pytest.mark.parametrize("seed", range(8))
@pytest.mark.parametrize("op", ["Conv2D", "Conv3D", "DepthwiseConv2dNative"])
def test_dilated_grouped_channels_first_convolutions_match_the_definition(op, seed):
    draw, rank = Draw(op, seed), 3 if op == "Conv3D" else 2
    window = draw_window(draw, rank, explicit=rank == 2, dilated=True)
    is_depthwise, groups, outputs = "Depthwise" in op, draw.integer(1, 3), draw.integer(1, 2)
    inputs = 1 if is_depthwise else draw.integer(1, 2)
    x = draw.array([2, *window.sizes, groups * inputs], "float64")
    grouped = draw.array([*window.taps, inputs, groups * outputs], "float64")
    filters = grouped.reshape(*window.taps, groups, outputs) if is_depthwise else grouped

    # The same as one plain convolution whose filter has zeros between its taps and groups.
    steps = window.attrs["dilations"][1:-1]
    extents = [(taps - 1) * step + 1 for taps, step in zip(window.taps, steps, strict=True)]
    dense = np.zeros([*extents, groups, inputs, groups, outputs])
    for group, part in enumerate(np.split(grouped, groups, axis=-1)):
        dense[*(slice(None, None, step) for step in steps), group, :, group] = part
    dense = dense.reshape(*extents, groups * inputs, groups * outputs)
    plain = {**window.attrs, "dilations": [1] * (rank + 2)}
    expected = getattr(raw, f"Conv{rank}D")(x, dense, **plain)

    attrs, x = _channels_first(window.attrs, rank), _first(x)
    y = np.asarray(getattr(raw, op)(x, filters, **attrs))
    _close(y, _first(expected))

    # It is linear in each input, so the gradient ops must be its adjoints.
    gradient, suffix = draw.array(y.shape, "float64"), "V2" * (rank == 3)
    by_input, by_filter = (getattr(raw, f"{op}Backprop{of}{suffix}") for of in ("Input", "Filter"))
    _close(
        np.vdot(by_input(np.int32(x.shape), filters, gradient, **attrs), x), np.vdot(y, gradient)
    )
    by_filter = by_filter(x, np.int32(filters.shape), gradient, **attrs)
    _close(np.vdot(by_filter, filters), np.vdot(y, gradient))


def test_gradient_ops_that_take_the_tensor_agree_with_those_that_take_its_sizes():
    draw, attrs = Draw("versions", 0), {"strides": [1, 2, 1, 1], "padding": "SAME"}
    x, w, gradient = draw.array([1, 4, 3, 2]), draw.array([2, 2, 2, 3]), draw.array([1, 2, 3, 3])
    by_input = raw.Conv2DBackpropInput(np.int32(x.shape), w, gradient, **attrs)
    by_filter = raw.Conv2DBackpropFilter(x, np.int32(w.shape), gradient, **attrs)
    _close(raw.Conv2DBackpropInputV2(x, w, gradient, **attrs), by_input)
    _close(raw.Conv2DBackpropFilterV2(x, w, gradient, **attrs), by_filter)
    volumes = x[:, None], w[None], gradient[:, None]
    attrs["strides"] = [1, 1, 2, 1, 1]
    _close(_run_old("Conv3DBackpropInput", volumes, attrs)[:, 0], by_input)
    _close(_run_old("Conv3DBackpropFilter", volumes, attrs)[0], by_filter)


def _run_old(op_type, inputs, attrs):
    """An op that can no longer be built, but that old files hold."""
    binding = bind_node(
        get_spec(op_type), coerce_attrs(get_spec(op_type), {"T": "float32", **attrs})
    )
    (fact,) = infer(binding, [Fact.of_array(x, ow.as_dtype(x.dtype)) for x in inputs])
    (result,) = evaluate(binding, inputs)
    assert fact.shape == result.shape
    return result


@pytest.mark.parametrize("limit", [1, 700, 3000])
def test_a_convolution_too_large_for_one_product_gives_the_same_result(monkeypatch, limit):
    draw, attrs = Draw("blocks", 0), {"strides": ONES, "padding": "SAME"}
    x, filters = draw.array([3, 5, 4, 2]), draw.array([3, 3, 2, 3])
    expected = raw.Conv2D(x, filters, **attrs)
    monkeypatch.setattr(convolution, "_PATCH_BYTES", limit)
    _close(raw.Conv2D(x, filters, **attrs), expected)


def test_fused_convolutions_are_their_parts_in_order():
    draw, attrs = Draw("fused", 0), {"strides": ONES, "padding": "SAME", "data_format": "NCHW"}
    x, filters, bias = draw.array([2, 3, 4, 4]), draw.array([2, 2, 3, 1]), draw.array([3])
    expected = raw.BiasAdd(raw.DepthwiseConv2dNative(x, filters, **attrs), bias, data_format="NCHW")
    steps = {"fused_ops": ["BiasAdd", "Add", "Relu6"], "num_args": 2}
    _close(
        raw._FusedDepthwiseConv2dNative(x, filters, [bias, x], **attrs, **steps),
        raw.Relu6(expected + x),
    )
    x, filters, attrs = (
        x[..., None],
        draw.array([2, 2, 1, 1, 3]),
        {"strides": [1] * 5, "padding": "VALID"},
    )
    fused = raw._FusedConv3D(x, filters, [bias], fused_ops=["BiasAdd"], **attrs)
    _close(fused, raw.Conv3D(x, filters, **attrs) + bias)


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("op", ["MaxPool", "MaxPool3D", "AvgPool", "AvgPool3D"])
def test_channels_first_pooling_is_the_transpose_of_channels_last(op, seed):
    draw, rank = Draw(op, seed), 3 if "3D" in op else 2
    window = draw_window(draw, rank, explicit=op == "MaxPool")
    last = {**window.attrs, "ksize": [1, *window.taps, 1]}
    x, gradient = (draw.array([2, *sizes, 3]) for sizes in (window.sizes, window.counts))

    def run(x, gradient, attrs):
        y = getattr(raw, op)(x, **attrs)
        forward = (x, y) if "Max" in op else (np.int32(x.shape),)
        return y, getattr(raw, f"{op}Grad")(*forward, gradient, **attrs)

    results = run(_first(x), _first(gradient), _channels_first(last, rank))
    for actual, expected in zip(results, run(x, gradient, last), strict=True):
        _close(actual, _first(expected))


def test_max_pooling_passes_over_nan_and_stays_finite_as_tensorflow_does():
    x = np.float32([[1, np.nan, 2, 0], [np.nan, 3, 1, 1], [-np.inf] * 4]).reshape(3, 2, 2, 1)
    y = raw.MaxPool(x, ksize=[1, 2, 2, 1], strides=ONES, padding="VALID")
    assert np.asarray(y).ravel().tolist() == [2, 3, np.finfo(np.float32).min]


def test_the_second_gradient_with_argmax_picks_where_the_maximum_was():
    draw, attrs = Draw("argmax", 0), {"ksize": [1, 2, 2, 1], "strides": ONES, "padding": "SAME"}
    x, gradient = draw.array([2, 3, 3, 2]), draw.array([2, 3, 3, 2])
    y, argmax = raw.MaxPoolWithArgmax(x, **attrs)
    expected = raw.MaxPoolGradGrad(x, y, gradient, **attrs)
    _close(raw.MaxPoolGradGradWithArgmax(x, gradient, argmax, **attrs), expected)
    with pytest.raises(ow.Error, match="argmax holds -1, which is outside"):
        raw.MaxPoolGradWithArgmax(x, gradient, np.full(x.shape, -1), **attrs)


def test_a_window_that_overhangs_a_little_gives_an_empty_result():
    x, attrs = np.ones([1, 2, 4, 1], np.float32), {"strides": ONES, "padding": "VALID"}
    assert raw.Conv2D(x, np.ones([3, 3, 1, 2], np.float32), **attrs).shape == [1, 0, 2, 2]
    for op in (raw.MaxPool, raw.AvgPool):
        assert op(x, ksize=[1, 3, 3, 1], **attrs).shape == [1, 0, 2, 1]


@pytest.mark.parametrize(
    ("filter_shape", "attrs", "message"),
    [
        ([1, 1, 3, 2], {}, "the filter's 3 channels, or a multiple, but the input has 4"),
        ([1, 1, 2, 3], {}, "cannot share 3 output channels among 2 groups"),
        ([5, 1, 4, 1], {}, "spans 5 of 3 positions along spatial axis 0"),
        ([1, 1, 4, 1], {"strides": [1, 0, 1, 1]}, "needs 4 positive strides"),
        (
            [1, 1, 4, 1],
            {"dilations": [1, 1, 1, 2]},
            "dilations of 1 for the batch and the channels",
        ),
        ([1, 1, 4, 1], {"padding": "EXPLICIT"}, "needs 8 explicit_paddings"),
        (
            [1, 1, 4, 1],
            {"padding": "EXPLICIT", "explicit_paddings": [1] * 8},
            "cannot pad the batch",
        ),
        (
            [1, 1, 4, 1],
            {"explicit_paddings": [0] * 8},
            "no explicit_paddings when its padding is VALID",
        ),
    ],
)
def test_a_convolution_that_cannot_work_says_why(filter_shape, attrs, message):
    attrs = {"strides": ONES, "padding": "VALID", **attrs}
    with pytest.raises(ow.InvalidArgumentError, match=message):
        raw.Conv2D(np.ones([1, 3, 3, 4]), np.ones(filter_shape), **attrs)


def test_pooling_ignores_a_stride_along_the_channels_as_tensorflow_does():
    x = Draw("channels", 0).array([1, 3, 3, 4])
    _close(raw.AvgPool(x, ksize=ONES, strides=[1, 1, 1, 2], padding="SAME"), x)


def test_batch_norm_takes_a_volume_under_the_format_for_images():
    draw = Draw("volume", 0)
    inputs = draw.array([2, 2, 2, 2, 3]), *draw.array([4, 3], low=0.5)
    _close(raw.FusedBatchNormV3(*inputs)[0], raw.FusedBatchNormV3(*inputs, data_format="NDHWC")[0])


def test_the_oldest_batch_norm_is_the_fused_one_in_inference():
    draw = Draw("norm", 0)
    x, (mean, variance, beta, gamma) = draw.array([1, 2, 2, 3]), draw.array([4, 3], low=0.5)
    for scale in (gamma, None):
        attrs = {"variance_epsilon": 0.1, "scale_after_normalization": scale is not None}
        actual = _run_old(
            "BatchNormWithGlobalNormalization", [x, mean, variance, beta, gamma], attrs
        )
        vectors = np.ones_like(gamma) if scale is None else scale, beta, mean, variance
        _close(actual, raw.FusedBatchNorm(x, *vectors, epsilon=0.1, is_training=False)[0])
