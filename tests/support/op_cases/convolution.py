import numpy as np

from opweave import ops
from support.draw import FLOATS
from support.op_cases import call, generates, program
from support.window_cases import draw_window, maybe_wrong


def _convolution(op, draw):
    """An input, a filter, a gradient of the result, and attrs."""
    rank, is_depthwise = 3 if "3D" in op else 2, "Depthwise" in op
    # TensorFlow's CPU kernels dilate and group only some of these.
    is_forward = op in ("Conv2D", "Conv3D")
    window = draw_window(
        draw, rank, explicit=rank == 2, dilated=op == "Conv2D", equal_strides=is_depthwise
    )
    dtype = draw.in_turn(FLOATS[:2] if "3DBackprop" in op else FLOATS)
    groups = draw.choice([1, 1, 2, 3]) if op == "Conv2D" else 1
    batch = 0 if is_forward and draw.chance(0.05) else draw.integer(1, 2)
    inputs, outputs = draw.integer(1, 3), groups * draw.integer(1, 2)
    shapes = (
        [batch, *window.sizes, groups * inputs],
        [*window.taps, inputs, outputs],
        [batch, *window.counts, outputs * (inputs if is_depthwise else 1)],
    )
    return *(draw.array(shape, dtype, -1, 1) for shape in shapes), window.attrs


@generates("Conv2D", "Conv3D", "DepthwiseConv2dNative")
def forward(op, draw):
    x, filters, _, attrs = _convolution(op, draw)
    if draw.chance(0.1):
        filters = np.concatenate([filters] * 5, axis=-2)
    return call(op, x, filters, **attrs)


@generates("Conv2DBackpropInput", "Conv3DBackpropInputV2", "DepthwiseConv2dNativeBackpropInput")
def input_gradient(op, draw):
    x, filters, gradient, attrs = _convolution(op, draw)
    sizes = x.shape[1:3] if op == "Conv2DBackpropInput" and draw.chance(0.3) else x.shape
    return call(op, np.int32(sizes), filters, maybe_wrong(draw, gradient), **attrs)


@generates("Conv2DBackpropFilter", "Conv3DBackpropFilterV2", "DepthwiseConv2dNativeBackpropFilter")
def filter_gradient(op, draw):
    x, filters, gradient, attrs = _convolution(op, draw)
    return call(op, x, np.int32(filters.shape), maybe_wrong(draw, gradient), **attrs)


@generates("_FusedConv2D")
def fused(op, draw):
    window = draw_window(draw, explicit=True)
    x, filters = draw.array([2, *window.sizes, 2]), draw.array([*window.taps, 2, 3])
    first = draw.in_turn(["BiasAdd", "FusedBatchNorm"])
    args = [draw.array([3], low=0.5) for _ in range(1 if first == "BiasAdd" else 4)]
    steps = [first, *draw.choice([[], ["Relu"], ["Relu6"], ["Elu"], ["LeakyRelu"]])]
    attrs = {"num_args": len(args), "fused_ops": steps, "leakyrelu_alpha": 0.3}
    return call(op, x, filters, args, [], **window.attrs, **attrs)


@generates("FusedPadConv2D", "FusedResizeAndPadConv2D")
def fused_with_padding(op, draw):
    window, dtype = draw_window(draw), draw.in_turn(["float32", "float64"])
    paddings = np.int32(
        [[0, 0], *([draw.integer(0, n - 1) for _ in "ab"] for n in window.sizes), [0, 0]]
    )
    filters = draw.array([*window.taps, 2, 3], dtype)
    attrs = {**window.attrs, "mode": draw.choice(["REFLECT", "SYMMETRIC"])}
    sizes = window.sizes if op == "FusedPadConv2D" else [draw.integer(2, 4), draw.integer(2, 4)]
    align_corners = draw.chance()

    def run(x, filters):
        x = ops.raw.EnsureShape(x, shape=[None] * 4)  # TensorFlow's inference needs the rank.
        if op == "FusedPadConv2D":
            return ops.raw.FusedPadConv2D(x, paddings, filters, **attrs)
        inputs = x, np.int32(window.sizes), paddings, filters
        return getattr(ops.raw, op)(*inputs, resize_align_corners=align_corners, **attrs)

    # TensorFlow gives the first image's result for every image of a batch.
    return program(run, draw.array([1, *sizes, 2], dtype), filters).within(2e-5)


@generates("Conv")
def general(op, draw):
    window, dtype = draw_window(draw, draw.integer(2, 3)), draw.in_turn(FLOATS[:3])
    batch = draw.shape(0, 2, max_size=2, empty=False)
    x = maybe_wrong(draw, draw.array([*batch, *window.sizes, 2], dtype, -1, 1), -1)
    filters = draw.array([*window.taps, 2, 3], dtype, -1, 1)
    return call(op, x, filters, batch_dims=len(batch), **window.attrs)
