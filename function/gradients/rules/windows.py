"""Gradients of convolutions and pooling, and of the ops that compute those gradients."""

from __future__ import annotations

from functools import partial

from ....graph import ops
from ....graph.tensor import Tensor
from ....schemas.dtypes import int64
from ..registry import Call, Gradients, gradient
from ..tools import reshape_like, shape_of

# A convolution is linear in its input, its filter and its result's gradient alike. Each of these
# three ops gives one from the other two.
_CONVOLUTIONS = [
    ("Conv2D", "Conv2DBackpropInput", "Conv2DBackpropFilter"),
    ("Conv3D", "Conv3DBackpropInputV2", "Conv3DBackpropFilterV2"),
    tuple(f"DepthwiseConv2dNative{part}" for part in ("", "BackpropInput", "BackpropFilter")),
]


def _convolution(family: tuple[str, ...], call: Call, grad: Tensor) -> Gradients:
    forward, to_input, to_filter = family
    x = grad if call.type == to_input else call.inputs[0]
    w = grad if call.type == to_filter else call.inputs[1]
    y = grad if call.type == forward else call.inputs[2]
    return [
        None if call.type == to_input else lambda: call.sibling(to_input, shape_of(x), w, y),
        None if call.type == to_filter else lambda: call.sibling(to_filter, x, shape_of(w), y),
        lambda: call.sibling(forward, x, w),
    ][: len(call.inputs)]


for _family in _CONVOLUTIONS:
    gradient(*_family)(partial(_convolution, _family))


@gradient("AvgPool", "AvgPool3D")
def _average(call: Call, grad: Tensor) -> Gradients:
    return (call.sibling(f"{call.type}Grad", shape_of(call.inputs[0]), grad),)


@gradient("AvgPoolGrad", "AvgPool3DGrad")
def _average_grad(call: Call, grad: Tensor) -> Gradients:
    return None, call.sibling(call.type.removesuffix("Grad"), grad)


@gradient("MaxPool", "MaxPool3D")
def _max(call: Call, grad: Tensor) -> Gradients:
    types = {"T": grad.dtype} | ({"TInput": grad.dtype} if call.type == "MaxPool3D" else {})
    return (call.sibling(f"{call.type}Grad", call.inputs[0], call.outputs[0], grad, **types),)


@gradient("MaxPoolV2")
def _max_v2(call: Call, grad: Tensor) -> Gradients:
    x, *window = call.inputs
    return (call.sibling("MaxPoolGradV2", x, call.outputs[0], grad, *window),)


# Given the pooled input, one of each pair spreads values to the maxima and the other reads them.
_TRANSPOSES = {
    "MaxPoolGrad": "MaxPoolGradGrad",
    "MaxPoolGradV2": "MaxPoolGradGradV2",
    "MaxPool3DGrad": "MaxPool3DGradGrad",
}
_TRANSPOSES |= {second: first for first, second in _TRANSPOSES.items()}


@gradient(*_TRANSPOSES)
def _max_grad(call: Call, grad: Tensor) -> Gradients:
    x, y, _, *window = call.inputs
    if call.attrs["padding"] != "EXPLICIT":
        return None, None, lambda: call.sibling(_TRANSPOSES[call.type], x, y, grad, *window)
    pairs = ops.reshape(call.attrs["explicit_paddings"], [4, 2])
    x, grad = ops.pad(x, pairs, constant_values=float("-inf")), ops.pad(grad, pairs)
    return None, None, call.sibling("MaxPoolGradGrad", x, y, grad, padding="VALID")


@gradient("MaxPoolWithArgmax")
def _max_with_argmax(call: Call, grad: Tensor, _: None) -> Gradients:
    x, ids = call.inputs[0], ops.cast(call.outputs[1], int64)
    sizes = shape_of(x, int64)
    if not call.attrs["include_batch_in_index"]:
        ids += ops.reshape(ops.range(sizes[0]) * ops.reduce_prod(sizes[1:]), [-1, 1, 1, 1])
    return (reshape_like(ops.unsorted_segment_sum(grad, ids, ops.reduce_prod(sizes)), x),)


@gradient("Dilation2D")
def _dilation(call: Call, grad: Tensor) -> Gradients:
    parts = ("Input", "Filter")
    return [partial(call.sibling, f"Dilation2DBackprop{x}", *call.inputs, grad) for x in parts]


@gradient("FractionalMaxPool", "FractionalAvgPool")
def _fractional(call: Call, grad: Tensor, *_: None) -> Gradients:
    (x,), (y, *edges) = call.inputs, call.outputs
    given = (x, y) if call.type == "FractionalMaxPool" else (shape_of(x, int64),)
    return (call.sibling(f"{call.type}Grad", *given, grad, *edges),)
