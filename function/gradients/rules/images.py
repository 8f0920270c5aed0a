"""Gradients of resizing, cropping and colour ops."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from ....graph import ops
from ....graph.ops import raw
from ....graph.tensor import Tensor
from ....schemas.dtypes import float32, float64, int32
from ..composite import defined_as
from ..registry import Call, Gradients, gradient
from ..tools import shape_of, size_along


@gradient("ResizeBilinear", "ResizeBicubic", "ScaleAndTranslate")
def _resize(call: Call, grad: Tensor) -> Gradients:
    x, _, *placement = call.inputs
    like = x if call.type == "ResizeBilinear" else ops.cast(x, float32)
    return (ops.cast(call.sibling(f"{call.type}Grad", grad, like, *placement), x.dtype.base),)


@gradient("ResizeBilinearGrad", "ResizeBicubicGrad", "ScaleAndTranslateGrad")
def _resize_grad(call: Call, grad: Tensor) -> Gradients:
    resized, _, *placement = call.inputs
    sizes = shape_of(resized)[1:3]
    return call.sibling(call.type.removesuffix("Grad"), grad, sizes, *placement), None


@gradient("ResizeNearestNeighbor", "ResizeNearestNeighborGrad")
def _nearest(call: Call, grad: Tensor) -> Gradients:
    other = call.type.removesuffix("Grad") if call.type.endswith("Grad") else f"{call.type}Grad"
    return (call.sibling(other, grad, shape_of(call.inputs[0])[1:3]),)


@gradient("ResizeArea")
def _area(call: Call, grad: Tensor) -> Gradients:
    """Gradient of ResizeArea.

    Each axis is resized by a matrix, which is what resizing an identity matrix gives.
    """
    x, sizes = call.inputs

    def weights(axis: int) -> Tensor:
        size = size_along(x, axis + 1)
        eye = ops.one_hot(ops.range(size), size)[None, :, None]
        return call.sibling("ResizeArea", eye, [sizes[axis], 1])[0, :, 0]

    return (ops.cast(ops.einsum("bijc,iy,jx->byxc", grad, weights(0), weights(1)), x.dtype.base),)


@gradient("CropAndResize")
def _crop(call: Call, grad: Tensor) -> Gradients:
    image, boxes, owners, _ = call.inputs

    def of_image() -> Tensor:
        sizes = shape_of(image)
        total = call.sibling("CropAndResizeGradImage", grad, boxes, owners, sizes, T=float32)
        return ops.cast(total, image.dtype.base)

    def of_boxes() -> Tensor:
        return raw.CropAndResizeGradBoxes(grad, image, boxes, owners)

    return of_image, of_boxes if call.attrs["method"] == "bilinear" else None


@gradient("CropAndResizeGradImage")
def _crop_grad(call: Call, grad: Tensor) -> Gradients:
    crops, boxes, owners, _ = call.inputs
    return (call.sibling("CropAndResize", grad, boxes, owners, shape_of(crops)[1:3]),)


@gradient("ImageProjectiveTransformV2", "ImageProjectiveTransformV3")
def _projective(call: Call, grad: Tensor) -> Gradients:
    """Each result's gradient goes back to the pixels that it read.

    Those are up to four neighbours, which differ in whether their row and column are even. So
    transforming a mask of each kind, alone and times the row and column, gives weights and places.
    """
    images, transforms, size, *fill = call.inputs
    batch, height, width, channels = (size_along(images, axis) for axis in range(4))
    rows, columns = ops.range(height)[:, None, None], ops.range(width)[:, None]
    masks = ops.one_hot((rows % 2 * 2 + columns % 2)[..., 0], 4, dtype=float64)
    probes = ops.concat([masks, *(masks * ops.cast(x, float64) for x in (rows, columns))], -1)
    probes = ops.broadcast_to(probes, [batch, height, width, 12])
    moved = call.sibling("ImageProjectiveTransformV2", probes, transforms, size)
    weights, *sums = ops.split(moved, 3, -1)
    row, column = (ops.cast(ops.round(ops.divide_no_nan(x, weights)), int32) for x in sums)
    places = (ops.range(batch)[:, None, None, None] * height + row) * width + column
    shares = ops.cast(weights, grad.dtype)[..., None] * grad[..., None, :]
    total = ops.unsorted_segment_sum(shares, places, batch * height * width)

    def of_fill() -> Tensor:
        return ops.cast(ops.reduce_sum(grad - ops.reduce_sum(shares, -2)), float32)

    return ops.reshape(total, [batch, height, width, channels]), None, None, *[of_fill] * len(fill)


@defined_as("AdjustContrastv2")
def _contrast(call: Call, images: Tensor, factor: Tensor) -> Sequence[Tensor]:
    mean = ops.reduce_mean(images, [-3, -2], keepdims=True)
    return ((images - mean) * ops.cast(factor, images.dtype.base) + mean,)


def _to_hsv(rgb: Tensor) -> list[Tensor]:
    r, g, b = ops.unstack(rgb, 3, -1)
    value = ops.reduce_max(rgb, -1)
    spread = value - ops.reduce_min(rgb, -1)
    sixths = [ops.divide_no_nan(x, spread) + i for x, i in ((g - b, 0), (b - r, 2), (r - g, 4))]
    hue = ops.where(r >= value, sixths[0], ops.where(g >= value, sixths[1], sixths[2])) / 6 % 1
    return [hue, ops.where(value > 0, ops.divide_no_nan(spread, value), 0), value]


def _to_rgb(hue: Tensor, saturation: Tensor, value: Tensor) -> Tensor:
    """HSVToRGB in simpler ops, for its gradient.

    Each channel is a trapezium over the hue.
    """
    distances = abs(hue[..., None] * 6 - np.array([3, 2, 4]))
    pure = ops.clip_by_value(distances * np.array([1, -1, -1]) + np.array([-1, 2, 2]), 0, 1)
    return (1 + saturation[..., None] * (pure - 1)) * value[..., None]


@defined_as("RGBToHSV")
def _rgb_to_hsv(call: Call, images: Tensor) -> Sequence[Tensor]:
    return (ops.stack(_to_hsv(images), -1),)


@defined_as("HSVToRGB")
def _hsv_to_rgb(call: Call, images: Tensor) -> Sequence[Tensor]:
    return (_to_rgb(*ops.unstack(images, 3, -1)),)


@defined_as("AdjustHue", "AdjustSaturation")
def _adjust(call: Call, images: Tensor, amount: Tensor) -> Sequence[Tensor]:
    hue, saturation, value = _to_hsv(images)
    amount = ops.cast(amount, images.dtype.base)
    if call.type == "AdjustHue":
        return (_to_rgb((hue + amount) % 1, saturation, value),)
    return (_to_rgb(hue, ops.clip_by_value(saturation * amount, 0, 1), value),)
