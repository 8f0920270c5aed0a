"""Batching rules of neural-network and image ops that need more than a row in layouts.py."""

from __future__ import annotations

import math

import numpy as np

from ....graph import ops
from ....graph.ops import raw
from ....graph.tensor import Tensor
from ....schemas import dtypes
from ....schemas.shapes import Shape
from ..axes import (
    NotVectorizedError,
    merge_leading,
    move_axis,
    prepend,
    sizes,
    split_leading,
    with_unit_axes,
)
from ..registry import BatchedOp, Outputs, batching_rule
from .indexing import offset_ids
from .layouts import merged


def _is_channels_first(op: BatchedOp) -> bool:
    return bool(op.attrs.get("data_format", "").startswith("NC"))


@batching_rule("BiasAdd", "BiasAddV1")
def _bias_add(op: BatchedOp) -> Outputs:
    later_axes = op.rank(0) - 2 if _is_channels_first(op) else 0
    return op.define(lambda x, bias: x + with_unit_axes(bias, -1, later_axes))


@batching_rule("BiasAddGrad")
def _bias_add_grad(op: BatchedOp) -> Outputs:
    channel = 1 if _is_channels_first(op) else op.rank(0) - 1
    return ops.reduce_sum(op.inputs[0], [i + 1 for i in range(op.rank(0)) if i != channel])


@batching_rule("L2Loss")
def _l2_loss(op: BatchedOp) -> Outputs:
    return op.define(lambda x: ops.reduce_sum(x * x) / 2)


def _patches(op: BatchedOp, x: Tensor, filter_shape: Shape) -> Tensor:
    """One example's windows, as [images, *positions, window, channels]."""
    if not filter_shape.is_fully_defined or not x.dtype.is_floating:
        raise NotVectorizedError
    *window, channels, _ = filter_shape.sizes
    order = list(range(len(window) + 2))
    if _is_channels_first(op):
        order.append(order.pop(1))
        x = ops.transpose(x, order)
    strides, rates = ([op.attrs[name][i] for i in order] for name in ("strides", "dilations"))
    if x.shape[-1] != channels or (len(window) == 3 and max(rates) > 1):  # Groups, or 3-D holes.
        raise NotVectorizedError
    attrs = {"ksizes": [1, *window, 1], "strides": strides, "padding": op.attrs["padding"]}
    if attrs["padding"] == "EXPLICIT":
        x = ops.pad(x, np.reshape(op.attrs["explicit_paddings"], (4, 2))[order])
        attrs["padding"] = "VALID"
    if len(window) == 2:
        patches = raw.ExtractImagePatches(x, rates=rates, **attrs)
    else:
        patches = raw.ExtractVolumePatches(x, **attrs)
    return ops.reshape(patches, [*sizes(patches)[:-1], math.prod(window), channels])


@batching_rule("Conv2D", "Conv3D", "DepthwiseConv2dNative")
def _convolve_by_example(op: BatchedOp) -> Outputs:
    """With a filter for each example, a convolution is a product with the windows."""

    def convolve(x: Tensor, filters: Tensor) -> Tensor:
        patches = _patches(op, x, filters.shape)
        filters = ops.reshape(filters, [*sizes(patches)[-2:], sizes(filters)[-1]])
        if op.type.startswith("Depthwise"):
            y = ops.einsum("nhwkc,kcm->nhwcm", patches, filters)
            *outer, channels, multiplier = sizes(y)
            y = ops.reshape(y, [*outer, channels * multiplier])
        else:
            y = ops.einsum("...kc,kco->...o", patches, filters)
        return move_axis(y, -1, 1) if _is_channels_first(op) else y

    return op.define(convolve)


@batching_rule(
    "Conv2DBackpropFilter", "Conv3DBackpropFilterV2", "DepthwiseConv2dNativeBackpropFilter"
)
def _filter_gradient(op: BatchedOp) -> Outputs:
    shape = Shape(op.constant(1))

    def gradient(x: Tensor, _: Tensor, grad: Tensor) -> Tensor:
        patches = _patches(op, x, shape)
        *outer, window, channels = sizes(patches)
        count, grad = math.prod(outer), move_axis(grad, 1, -1) if _is_channels_first(op) else grad
        if op.type.startswith("Depthwise"):
            patches = ops.reshape(patches, [count, window, channels])
            total = ops.einsum(
                "pkc,pcm->kcm", patches, ops.reshape(grad, [count, *shape.sizes[-2:]])
            )
        else:
            patches = ops.reshape(patches, [count, window * channels])
            total = raw.MatMul(patches, ops.reshape(grad, [count, shape[-1]]), transpose_a=True)
        return ops.reshape(total, shape)

    return op.define(gradient)


@batching_rule("MaxPoolWithArgmax")
def _max_pool_with_argmax(op: BatchedOp) -> Outputs:
    maxima, positions = merged(["input"], op)
    if op.attrs["include_batch_in_index"]:
        positions %= ops.cast(math.prod(sizes(op.inputs[0])[1:]), positions.dtype)
    return maxima, positions


@batching_rule("IsotonicRegression")
def _isotonic(op: BatchedOp) -> Outputs:
    return op.apply(op.inputs[0])


@batching_rule("ImageProjectiveTransformV2", "ImageProjectiveTransformV3")
def _projective(op: BatchedOp) -> Outputs:
    others, images = [op.shared(i) for i in range(2, len(op.inputs))], op.stacked(0)
    count = sizes(images)[1]
    transforms = ops.broadcast_to(op.stacked(1), [op.size, count, 8])
    (result,) = op.apply(merge_leading(images), merge_leading(transforms), *others)
    return split_leading(result, op.size, count)


@batching_rule("CropAndResize")
def _crop(op: BatchedOp) -> Outputs:
    image, crop_size, boxes = op.inputs[0], op.shared(3), op.stacked(1)
    if op.is_batched[0]:
        image, owners = merge_leading(image), offset_ids(op, 2, sizes(image)[1], dtypes.int32)
    else:
        owners = op.stacked(2)
    (crops,) = op.apply(image, merge_leading(boxes), merge_leading(owners), crop_size)
    return split_leading(crops, op.size, sizes(boxes)[1])


@batching_rule("CropAndResizeGradImage")
def _crop_grad(op: BatchedOp) -> Outputs:
    shape = op.shared(3)
    count = shape[0] if isinstance(shape, Tensor) else int(shape[0])
    inputs = op.stacked(0), op.stacked(1), offset_ids(op, 2, count, dtypes.int32)
    (images,) = op.apply(*map(merge_leading, inputs), prepend(op.size * count, shape[1:]))
    return split_leading(images, op.size, count)


@batching_rule("FakeQuantWithMinMaxVarsGradient", "FakeQuantWithMinMaxVarsPerChannelGradient")
def _fake_quant_grad(op: BatchedOp) -> Outputs:
    bounds, grad, x = (op.shared(2), op.shared(3)), op.stacked(0), op.stacked(1)
    is_inside = op.apply(ops.ones_like(x), x, *bounds)[0] > 0
    axes = list(range(1, op.rank(1) + 1 - op.rank(2)))
    # The range is always moved so as to hold zero.
    outside = [ops.where(~is_inside & side, grad, 0) for side in (x < 0, x > 0)]
    return ops.where(is_inside, grad, 0), *(ops.reduce_sum(part, axes) for part in outside)


@batching_rule(*(f"QuantizeAndDequantize{version}" for version in ("", "V2", "V3", "V4")))
def _quantize_to_given_range(op: BatchedOp) -> Outputs:
    if not op.attrs["range_given"]:  # Each example then has a range of its own.
        raise NotVectorizedError
    attrs = {"axis": op.attrs["axis"] + 1} if op.attrs.get("axis", -1) >= 0 else {}
    return op.apply(op.inputs[0], *map(op.shared, range(1, len(op.inputs))), **attrs)
