"""Resizing and cropping images, and the gradient ops."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np

from ...schemas.attrs import Attrs
from ...schemas.dtypes import Array, DType
from ...schemas.errors import InvalidArgumentError, OutOfRangeError, ShapeError
from ...schemas.shapes import Dim, Shape, merge_dims
from ...schemas.tensors import check_expansion
from ..facts import Fact
from ..kernels import kernel
from ..rules import shape_rule
from .resampling import FILTERS, Axis, Taps, filter_taps, linear_taps, round_half_up

Gather: TypeAlias = Callable[[Array, Taps, Taps], Array]
"""`_gather`, or the native back end's version of it."""


def _image_shape(images: Shape, what: str = "images") -> Shape:
    if 0 in images.with_rank(4, what)[1:3]:
        raise ShapeError(f"needs {what} with a height and a width, but got shape {images}")
    return images.with_rank(4)


def _new_size(size: Fact) -> list[Dim]:
    sizes = size.as_shape("a size").with_rank(2, "a size for an image")
    if 0 in sizes:
        raise ShapeError(f"needs a positive height and width, but got {sizes}")
    return sizes.as_list()


def _check_alignment(attrs: Attrs) -> None:
    if attrs.get("align_corners") and attrs.get("half_pixel_centers"):
        raise InvalidArgumentError("cannot have both align_corners and half_pixel_centers")


@shape_rule("ResizeArea", "ResizeBicubic", "ResizeBilinear", "ResizeNearestNeighbor")
@shape_rule("ResizeNearestNeighborGrad")
def resized_shape(images: Fact, size: Fact, **attrs: Any) -> Shape:
    _check_alignment(attrs)
    shape = _image_shape(images.shape)
    return Shape([shape[0], *_new_size(size), shape[3]])


@shape_rule("ResizeBilinearGrad", "ResizeBicubicGrad")
def _original_shape(gradient: Fact, images: Fact, **attrs: Any) -> Shape:
    _check_alignment(attrs)
    batch, _, _, channels = _image_shape(gradient.shape, "grads")
    what = "batch sizes and channel counts for the image and grads"
    return _image_shape(images.shape).merge_with([batch, None, None, channels], what)


def _taps(
    method: Callable[[Axis], Taps], old: Sequence[int], new: Sequence[int], attrs: Attrs
) -> list[Taps]:
    alignment = attrs["align_corners"], attrs.get("half_pixel_centers", False)
    return [method(Axis(*sizes, *alignment)) for sizes in zip(old, new, strict=True)]


def _gather(images: Array, rows: Taps, columns: Taps) -> Array:
    return columns.gather(rows.gather(images.astype(np.float32, copy=False), 1), 2)


def _scatter(gradient: Array, sizes: Sequence[int], rows: Taps, columns: Taps) -> Array:
    return rows.scatter(columns.scatter(gradient, 2, sizes[1]), 1, sizes[0])


def _between(low: Array, high: Array, fraction: Array) -> Array:
    """In TensorFlow's order of operations, since results are often truncated to integers."""
    result = np.subtract(high, low, dtype=np.float32, casting="unsafe")
    result *= fraction
    return np.add(result, low, out=result, dtype=np.float32, casting="unsafe")


@kernel("ResizeBilinear")
def resize_bilinear(images: Array, size: Array, **attrs: Any) -> Array:
    if images.shape[1:3] == tuple(size):
        return images.astype(np.float32, copy=False)
    rows, columns = _taps(Axis.linear, images.shape[1:3], size.tolist(), attrs)
    used, places = np.unique(rows.indices, return_inverse=True)
    left, right = (images.take(used, 1).take(indices, 2) for indices in columns.indices)
    wide = _between(left, right, columns.weights[1].repeat(images.shape[3]).reshape(left.shape[2:]))
    top, bottom = (wide.take(indices, 1) for indices in places.reshape(2, -1))
    return _between(top, bottom, rows.weights[1][:, None, None])


@kernel("ResizeNearestNeighbor")
def _resize_nearest(images: Array, size: Array, **attrs: Any) -> Array:
    rows, columns = _taps(Axis.nearest, images.shape[1:3], size.tolist(), attrs)
    return images.take(rows.indices[0], 1).take(columns.indices[0], 2)


@kernel("ResizeNearestNeighborGrad", widen=True)
def _nearest_gradient(gradient: Array, size: Array, **attrs: Any) -> Array:
    sizes = size.tolist()
    return _scatter(gradient, sizes, *_taps(Axis.nearest, sizes, gradient.shape[1:3], attrs))


def _resize(
    method: Callable[[Axis], Taps],
    images: Array,
    size: Array,
    *,
    gather: Gather = _gather,
    **attrs: Any,
) -> Array:
    return gather(images, *_taps(method, images.shape[1:3], size.tolist(), attrs))


def _gradient(
    method: Callable[[Axis], Taps], gradient: Array, images: Array, **attrs: Any
) -> Array:
    taps = _taps(method, images.shape[1:3], gradient.shape[1:3], attrs)
    return _scatter(gradient, images.shape[1:3], *taps).astype(images.dtype, copy=False)


kernel("ResizeArea")(functools.partial(_resize, Axis.area))
kernel("ResizeBicubic")(functools.partial(_resize, Axis.cubic))
kernel("ResizeBicubicGrad")(functools.partial(_gradient, Axis.cubic))
kernel("ResizeBilinearGrad")(functools.partial(_gradient, Axis.linear))


def _check_transform(scale: Fact, translation: Fact, kernel_type: str) -> None:
    if kernel_type.lower() not in FILTERS:
        raise InvalidArgumentError(
            f"needs a kernel_type among {list(FILTERS)}, not {kernel_type!r}"
        )
    scale.shape.merge_with([2], "shapes for the scale and a pair")
    translation.shape.merge_with([2], "shapes for the translation and a pair")


def _transform_taps(
    old: Sequence[int], new: Sequence[int], scale: Array, translation: Array, attrs: Attrs
) -> list[Taps]:
    if not (scale > 0).all() or not np.isfinite([1 / scale, translation]).all():
        raise InvalidArgumentError(
            f"needs a positive scale and a finite translation, but got {scale} and {translation}"
        )
    name, antialias = attrs["kernel_type"].lower(), attrs["antialias"]
    return [
        filter_taps(*x, name, antialias) for x in zip(old, new, scale, translation, strict=True)
    ]


@shape_rule("ScaleAndTranslate")
def _transformed_shape(
    images: Fact, size: Fact, scale: Fact, by: Fact, *, kernel_type: str
) -> Shape:
    _check_transform(scale, by, kernel_type)
    return resized_shape(images, size)


@kernel("ScaleAndTranslate")
def _transform(
    images: Array, size: Array, scale: Array, by: Array, *, gather: Gather = _gather, **attrs: Any
) -> Array:
    return gather(images, *_transform_taps(images.shape[1:3], size.tolist(), scale, by, attrs))


@shape_rule("ScaleAndTranslateGrad")
def _untransformed_shape(
    gradient: Fact, images: Fact, scale: Fact, by: Fact, *, kernel_type: str
) -> Shape:
    _check_transform(scale, by, kernel_type)
    return _original_shape(gradient, images)


@kernel("ScaleAndTranslateGrad")
def _transform_gradient(
    gradient: Array, images: Array, scale: Array, by: Array, **attrs: Any
) -> Array:
    sizes = images.shape[1:3]
    return _scatter(gradient, sizes, *_transform_taps(sizes, gradient.shape[1:3], scale, by, attrs))


def _box_count(boxes: Fact, owners: Fact) -> Dim:
    if boxes.shape.with_rank(2, "boxes").size == owners.shape.with_rank(1, "box_ind").size == 0:
        return 0
    count = boxes.shape.merge_with([None, 4], "shapes for boxes and a list of corners")[0]
    return merge_dims(count, owners.shape.with_rank(1, "box_ind")[0], "counts of boxes and box_ind")


class _Crops:
    """Where boxes sample their images. Its arrays broadcast to [box, row, column]."""

    def __init__(
        self, shape: Sequence[int], boxes: Array, owners: Array, size: Sequence[int]
    ) -> None:
        if (outside := (owners < 0) | (owners >= shape[0])).any():
            raise OutOfRangeError(f"has {shape[0]} images, but a box_ind of {owners[outside][0]}")
        if not np.isfinite(boxes).all():
            raise InvalidArgumentError("needs boxes with finite corners")
        top, left, bottom, right = boxes.reshape(-1, 4).T[..., None]
        self.owners, self.height, self.width = owners.reshape(-1, 1, 1), shape[1], shape[2]
        y = self._positions(top, bottom, self.height, size[0])[:, :, None]
        x = self._positions(left, right, self.width, size[1])[:, None, :]
        self.is_inside = (y >= 0) & (y <= self.height - 1) & (x >= 0) & (x <= self.width - 1)
        self.y, self.x = (
            np.fmax(y, 0).clip(0, self.height - 1),
            np.fmax(x, 0).clip(0, self.width - 1),
        )

    @staticmethod
    def _positions(start: Array, end: Array, size: int, count: int) -> Array:
        if count == 1:
            return 0.5 * (start + end) * (size - 1)
        check_expansion(start.dtype, [count])  # The result may be empty all the same.
        step = (end - start) * (size - 1) / (count - 1)
        return start * (size - 1) + np.arange(count, dtype=np.float32) * step

    def taps(self, method: str) -> list[Taps]:
        if method == "nearest":
            return [Taps(round_half_up(p)[None], np.ones_like(p)[None]) for p in (self.y, self.x)]
        return [linear_taps(self.y, self.height), linear_taps(self.x, self.width)]


def _corners(images: Array, owners: Array, rows: Taps, columns: Taps) -> list[Array]:
    return [images[owners, y, x] for y in rows.indices for x in columns.indices]


def _interpolate(images: Array, owners: Array, rows: Taps, columns: Taps) -> Array:
    a, b, c, d = _corners(images, owners, rows, columns)
    across, down = columns.weights[1, ..., None], rows.weights[1, ..., None]
    return _between(_between(a, b, across), _between(c, d, across), down)


@shape_rule("CropAndResize")
def _crops_shape(images: Fact, boxes: Fact, owners: Fact, size: Fact) -> Shape:
    return Shape([_box_count(boxes, owners), *_new_size(size), _image_shape(images.shape)[3]])


@kernel("CropAndResize")
def _crop_and_resize(
    images: Array,
    boxes: Array,
    owners: Array,
    size: Array,
    *,
    method: str,
    extrapolation_value: float,
    interpolate: Callable[[Array, Array, Taps, Taps], Array] = _interpolate,
) -> Array:
    crops = _Crops(images.shape, boxes, owners, size.tolist())
    rows, columns = crops.taps(method)
    if method == "nearest":
        result = _corners(images, crops.owners, rows, columns)[0].astype(np.float32, copy=False)
    else:
        result = interpolate(images, crops.owners, rows, columns)
    result[~crops.is_inside] = extrapolation_value
    return result


def _check_crop_gradient(gradient: Fact, images: Shape, boxes: Fact, owners: Fact) -> Dim:
    crops = Shape([_box_count(boxes, owners), None, None, _image_shape(images)[3]])
    return crops.merge_with(
        _image_shape(gradient.shape, "grads"), "shapes for the crops and grads"
    )[0]


@shape_rule("CropAndResizeGradImage")
def _image_gradient_shape(gradient: Fact, boxes: Fact, owners: Fact, size: Fact) -> Shape:
    shape = size.as_shape("image_size").with_rank(4, "images")
    _check_crop_gradient(gradient, shape, boxes, owners)
    return shape


@kernel("CropAndResizeGradImage")
def _image_gradient(
    gradient: Array, boxes: Array, owners: Array, size: Array, *, method: str, T: DType
) -> Array:
    crops = _Crops(size.tolist(), boxes, owners, gradient.shape[1:3])
    rows, columns = crops.taps(method)
    gradient = np.where(crops.is_inside[..., None], gradient, 0)
    total = np.zeros(size, np.float32)
    for y, y_weights in zip(*rows, strict=True):
        for x, x_weights in zip(*columns, strict=True):
            np.add.at(total, (crops.owners, y, x), gradient * (y_weights * x_weights)[..., None])
    return total.astype(T.numpy, copy=False)


@shape_rule("CropAndResizeGradBoxes")
def _box_gradient_shape(gradient: Fact, images: Fact, boxes: Fact, owners: Fact) -> Shape:
    return Shape([_check_crop_gradient(gradient, images.shape, boxes, owners), 4])


@kernel("CropAndResizeGradBoxes")
def _box_gradient(gradient: Array, images: Array, boxes: Array, owners: Array) -> Array:
    crops = _Crops(images.shape, boxes, owners, gradient.shape[1:3])
    rows, columns = crops.taps("bilinear")
    a, b, c, d = (x.astype(np.float32) for x in _corners(images, crops.owners, rows, columns))
    result = np.empty((len(gradient), 4), np.float32)
    for axis, slopes in enumerate(
        [
            _between(c - a, d - b, columns.weights[1, ..., None]),
            _between(b - a, d - c, rows.weights[1, ..., None]),
        ]
    ):
        by_position = (gradient * slopes).sum(axis=3).sum(axis=2 - axis, where=crops.is_inside)
        count = by_position.shape[1]
        toward_end = np.linspace(0, 1, count) if count > 1 else np.full(1, 0.5)
        shares = np.stack([1 - toward_end, toward_end], axis=1) * (images.shape[1 + axis] - 1)
        result[:, axis::2] = by_position @ shares
    return result
