"""Resize, crop and adjust images, as in `tf.image`. The channels come last."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from math import inf, log
from typing import Any

import numpy as np

from ..function.control_flow import switch_case
from ..graph import ops
from ..graph.operands import as_tensor
from ..graph.seam import call
from ..graph.tensor import Tensor
from ..schemas import dtypes
from ..schemas.dtypes import DTypeLike, as_dtype
from ..schemas.errors import InvalidArgumentError, ShapeError
from ._axes import (
    Size,
    as_size,
    check_choice,
    larger,
    move_axes,
    named,
    rank_of,
    size_of,
    sizes_of,
    smaller,
)

__all__ = [
    "adjust_brightness",
    "adjust_contrast",
    "adjust_hue",
    "adjust_saturation",
    "central_crop",
    "convert_image_dtype",
    "crop_and_resize",
    "crop_to_bounding_box",
    "decode_jpeg",
    "decode_png",
    "extract_patches",
    "flip_left_right",
    "flip_up_down",
    "grayscale_to_rgb",
    "hsv_to_rgb",
    "non_max_suppression",
    "pad_to_bounding_box",
    "per_image_standardization",
    "psnr",
    "random_brightness",
    "random_contrast",
    "random_crop",
    "random_flip_left_right",
    "random_flip_up_down",
    "resize",
    "resize_with_crop_or_pad",
    "rgb_to_grayscale",
    "rgb_to_hsv",
    "rot90",
    "sobel_edges",
    "transpose",
]

_RESIZE_OPS = {
    "bilinear": "ResizeBilinear",
    "nearest": "ResizeNearestNeighbor",
    "bicubic": "ResizeBicubic",
}
_FILTERS = {
    "bilinear": "triangle",
    "bicubic": "keyscubic",
    **{name: name for name in ("lanczos3", "lanczos5", "gaussian", "mitchellcubic")},
}


def _images(value: Any) -> Tensor:
    x = as_tensor(value)
    if rank_of(x) not in (3, 4):
        raise ShapeError(f"needs an image or a batch of images, but got {x.describe()}")
    return x


def decode_png(
    contents: Any, channels: int = 0, dtype: DTypeLike = dtypes.uint8, name: str | None = None
) -> Tensor:
    """The image in the bytes of a PNG file. With 0 channels, it has as many as the file."""
    return call("DecodePng", contents, channels=channels, dtype=dtype, name=name)


def decode_jpeg(
    contents: Any,
    channels: int = 0,
    ratio: int = 1,
    *,
    dct_method: str = "",
    name: str | None = None,
) -> Tensor:
    """The image in the bytes of a JPEG file, made smaller by a `ratio` of 1, 2, 4 or 8."""
    return call(
        "DecodeJpeg", contents, channels=channels, ratio=ratio, dct_method=dct_method, name=name
    )


def resize(
    images: Any,
    size: Any,
    method: str = "bilinear",
    preserve_aspect_ratio: bool = False,
    antialias: bool = False,
    name: str | None = None,
) -> Tensor:
    """Resample to a [height, width]. Every method but 'nearest' gives float32."""
    check_choice("method", method, sorted({*_RESIZE_OPS, "area", *_FILTERS}))
    x, size = _images(images), as_tensor(size)
    batch = x if x.ndim == 4 else x[None]
    if preserve_aspect_ratio:
        present = ops.cast(sizes_of(batch)[1:3], dtypes.float32)
        scale = ops.reduce_min(ops.cast(size, dtypes.float32) / present)
        size = ops.maximum(ops.cast(ops.round(scale * present), dtypes.int32), 1)
    if method == "area":
        result = call("ResizeArea", batch, size)
    elif method == "nearest" or (method in _RESIZE_OPS and not antialias):
        result = call(_RESIZE_OPS[method], batch, size, half_pixel_centers=True)
    else:
        scale = ops.cast(size, dtypes.float32) / ops.cast(sizes_of(batch)[1:3], dtypes.float32)
        options: dict[str, Any] = {"kernel_type": _FILTERS[method], "antialias": antialias}
        result = call("ScaleAndTranslate", batch, size, scale, [0.0, 0.0], **options)
    return named(result, name) if x.ndim == 4 else ops.squeeze(result, 0, name)


def crop_and_resize(
    image: Any,
    boxes: Any,
    box_indices: Any,
    crop_size: Any,
    method: str = "bilinear",
    extrapolation_value: float = 0.0,
    name: str | None = None,
) -> Tensor:
    """Cut boxes [y1, x1, y2, x2], given as fractions, from a batch, and resize them alike."""
    options: dict[str, Any] = {"method": method, "extrapolation_value": extrapolation_value}
    return call("CropAndResize", image, boxes, box_indices, crop_size, name=name, **options)


def extract_patches(
    images: Any,
    sizes: Sequence[int],
    strides: Sequence[int],
    rates: Sequence[int],
    padding: str,
    name: str | None = None,
) -> Tensor:
    """Each window of a batch, flattened into the channels. The lists are [1, rows, columns, 1]."""
    return call(
        "ExtractImagePatches",
        images,
        ksizes=sizes,
        strides=strides,
        rates=rates,
        padding=padding,
        name=name,
    )


def non_max_suppression(
    boxes: Any,
    scores: Any,
    max_output_size: Any,
    iou_threshold: Any = 0.5,
    score_threshold: Any = -inf,
    name: str | None = None,
) -> Tensor:
    """The indices of the best boxes, leaving out those that overlap a better one."""
    return call(
        "NonMaxSuppressionV3",
        boxes,
        scores,
        max_output_size,
        iou_threshold,
        score_threshold,
        name=name,
    )


def flip_left_right(image: Any) -> Tensor:
    """Reverse the width."""
    return ops.reverse(_images(image), [-2])


def flip_up_down(image: Any) -> Tensor:
    """Reverse the height."""
    return ops.reverse(_images(image), [-3])


def transpose(image: Any, name: str | None = None) -> Tensor:
    """Swap the height and the width."""
    return move_axes(_images(image), -3, -2, name)


def rot90(image: Any, k: Any = 1, name: str | None = None) -> Tensor:
    """Turn anticlockwise by k right angles."""
    x = _images(image)
    turns = [
        lambda: x,
        lambda: transpose(flip_left_right(x)),
        lambda: ops.reverse(x, [-3, -2]),
        lambda: flip_left_right(transpose(x)),
    ]
    k = as_size(k) % 4
    return named(turns[k]() if type(k) is int else switch_case(k, turns), name)


def _refuse_negative(what: str, *sizes: Size) -> None:
    """The ops refuse those that only a run can tell."""
    if any(type(size) is int and size < 0 for size in sizes):
        raise ShapeError(what)


def crop_to_bounding_box(
    image: Any, offset_height: Any, offset_width: Any, target_height: Any, target_width: Any
) -> Tensor:
    """The rectangle of a given size, whose top left corner is at the offsets."""
    x = _images(image)
    top, left, height, width = map(
        as_size, (offset_height, offset_width, target_height, target_width)
    )
    _refuse_negative(f"cannot crop to the size {height} by {width}", height - 1, width - 1)
    batch = rank_of(x) - 3
    return ops.slice(x, [*[0] * batch, top, left, 0], [*[-1] * batch, height, width, -1])


def pad_to_bounding_box(
    image: Any, offset_height: Any, offset_width: Any, target_height: Any, target_width: Any
) -> Tensor:
    """Zeros of a given size, with the image's top left corner at the offsets."""
    x = _images(image)
    top, left, height, width = map(
        as_size, (offset_height, offset_width, target_height, target_width)
    )
    below, right = height - top - size_of(x, -3), width - left - size_of(x, -2)
    _refuse_negative(
        f"{x.describe()} does not fit into {height} by {width} at those offsets",
        top,
        left,
        below,
        right,
    )
    padded = ops.pad(x, [*[[0, 0]] * (rank_of(x) - 3), [top, below], [left, right], [0, 0]])
    known = [size if type(size) is int else None for size in (height, width)]
    shape = x.shape[:-3] + known + x.shape[-1:]
    return padded if padded.shape == shape else call("EnsureShape", padded, shape=shape)


def resize_with_crop_or_pad(image: Any, target_height: Any, target_width: Any) -> Tensor:
    """Bring an image to a size by cropping it, or padding it with zeros, evenly on both sides."""
    x, target = _images(image), [as_size(target_height), as_size(target_width)]
    pairs = list(zip(sizes_of(x)[-3:-1], target, strict=True))
    cut = [larger((present - wanted) // 2, 0) for present, wanted in pairs]
    margins = [larger((wanted - present) // 2, 0) for present, wanted in pairs]
    cropped = crop_to_bounding_box(x, *cut, *(smaller(*pair) for pair in pairs))
    return pad_to_bounding_box(cropped, *margins, *target)


def central_crop(image: Any, central_fraction: float) -> Tensor:
    """The middle of an image: a fraction of its height and of its width."""
    if not 0 < central_fraction <= 1:
        raise InvalidArgumentError(f"central_fraction should be in (0, 1], not {central_fraction}")
    x = _images(image)

    def margin(size: Size) -> Size:
        exact = size if type(size) is int else ops.cast(size, dtypes.float64)
        half = (exact - exact * central_fraction) / 2
        return int(half) if type(size) is int else ops.cast(half, dtypes.int32)

    height, width = sizes_of(x)[-3:-1]
    top, left = margin(height), margin(width)
    return crop_to_bounding_box(x, top, left, height - 2 * top, width - 2 * left)


def _saturated(x: Tensor, dtype: dtypes.DType) -> Tensor:
    """The nearest values that an integer dtype can hold."""
    limits = np.iinfo(dtype.numpy)
    if x.dtype.is_integer:
        own = np.iinfo(x.dtype.numpy)
        return ops.clip_by_value(x, max(limits.min, own.min), min(limits.max, own.max))
    high = np.array(limits.max).astype(x.dtype.numpy)
    return ops.clip_by_value(
        x, limits.min, high if float(high) <= limits.max else np.nextafter(high, high * 0)
    )


def convert_image_dtype(
    image: Any, dtype: DTypeLike, saturate: bool = False, name: str | None = None
) -> Tensor:
    """Convert between floats from 0 to 1 and integers from 0 to their largest value."""
    x, dtype = as_tensor(image), as_dtype(dtype)
    if not all(kind.is_floating or kind.is_integer for kind in (x.dtype, dtype)):
        raise InvalidArgumentError(f"cannot convert an image of {x.dtype} to {dtype}")
    source, target = (
        int(np.iinfo(kind.numpy).max) if kind.is_integer else 0 for kind in (x.dtype, dtype)
    )
    if not target:
        return (
            ops.multiply(ops.cast(x, dtype), 1 / source, name)
            if source
            else ops.cast(x, dtype, name)
        )
    if source >= target:
        x = x if source == target else x // ((source + 1) // (target + 1))
    elif not source:
        x = x * (target + 0.5)
    x = _saturated(x, dtype) if saturate else x
    if 0 < source < target:
        return ops.multiply(ops.cast(x, dtype), (target + 1) // (source + 1), name)
    return ops.cast(x, dtype, name)


def _as_floats(image: Any, adjust: Callable[[Tensor], Tensor], name: str | None = None) -> Tensor:
    x = as_tensor(image)
    floats = x if x.dtype.base is dtypes.float16 else convert_image_dtype(x, dtypes.float32)
    return convert_image_dtype(adjust(floats), x.dtype.base, saturate=True, name=name)


def adjust_brightness(image: Any, delta: Any) -> Tensor:
    """Add `delta`, on the scale from 0 to 1."""
    return _as_floats(image, lambda x: x + ops.cast(delta, x.dtype))


def adjust_contrast(images: Any, contrast_factor: Any) -> Tensor:
    """Scale each channel's distances from its mean."""
    return _as_floats(images, lambda x: call("AdjustContrastv2", x, contrast_factor))


def adjust_hue(image: Any, delta: Any, name: str | None = None) -> Tensor:
    """Turn the hue of RGB colors by a fraction of the circle."""
    return _as_floats(image, lambda x: call("AdjustHue", x, delta), name)


def adjust_saturation(image: Any, saturation_factor: Any, name: str | None = None) -> Tensor:
    """Scale the saturation of RGB colors."""
    return _as_floats(image, lambda x: call("AdjustSaturation", x, saturation_factor), name)


def rgb_to_hsv(images: Any, name: str | None = None) -> Tensor:
    """Hue, saturation and value, each from 0 to 1."""
    return call("RGBToHSV", images, name=name)


def hsv_to_rgb(images: Any, name: str | None = None) -> Tensor:
    """The inverse of `rgb_to_hsv`."""
    return call("HSVToRGB", images, name=name)


def rgb_to_grayscale(images: Any, name: str | None = None) -> Tensor:
    """The luminance, as one channel."""
    x = as_tensor(images)
    x.shape[-1:].merge_with([3], "numbers of channels")
    weighted = convert_image_dtype(x, dtypes.float32) * [0.2989, 0.5870, 0.1140]
    return convert_image_dtype(ops.reduce_sum(weighted, -1, keepdims=True), x.dtype.base, name=name)


def grayscale_to_rgb(images: Any, name: str | None = None) -> Tensor:
    """One channel repeated three times."""
    return ops.stack([ops.squeeze(images, -1)] * 3, -1, name)


def per_image_standardization(image: Any) -> Tensor:
    """Shift and scale each image to a mean of 0 and a variance of 1, in float32."""
    x, axes = ops.cast(image, dtypes.float32), [-3, -2, -1]
    least = ops.rsqrt(ops.cast(ops.reduce_prod(ops.shape(x)[-3:]), dtypes.float32))
    return (x - ops.reduce_mean(x, axes, True)) / ops.maximum(ops.reduce_std(x, axes, True), least)


def sobel_edges(image: Any) -> Tensor:
    """For a batch, each channel's vertical and horizontal Sobel derivatives, on a new last axis."""
    x = as_tensor(image)
    vertical = np.outer([-1, 0, 1], [1, 2, 1])
    pair = ops.constant(np.stack([vertical, vertical.T], -1)[:, :, None], x.dtype.base)
    padded = ops.pad(x, [[0, 0], [1, 1], [1, 1], [0, 0]], "REFLECT")
    edges = ops.depthwise_conv2d(padded, ops.tile(pair, [1, 1, size_of(x, 3), 1]), 1, "VALID")
    return ops.reshape(edges, [*sizes_of(x), 2])


def psnr(a: Any, b: Any, max_val: Any, name: str | None = None) -> Tensor:
    """The peak signal-to-noise ratio of each pair of images, in decibels."""
    a = as_tensor(a)
    a, b, peak = (
        convert_image_dtype(x, dtypes.float32) for x in (a, b, ops.cast(max_val, a.dtype.base))
    )
    noise = ops.reduce_mean(ops.squared_difference(a, b), [-3, -2, -1])
    return ops.multiply(2 * ops.log(peak) - ops.log(noise), 10 / log(10), name)


def _random_flip(image: Any, axis: int, seed: int | None) -> Tensor:
    x = _images(image)
    is_flipped = ops.random_uniform([*sizes_of(x)[:-3], 1, 1, 1], seed=seed) < 0.5
    return ops.where(is_flipped, ops.reverse(x, [axis]), x)


def random_flip_left_right(image: Any, seed: int | None = None) -> Tensor:
    """Reverse the width of each image, with a chance of one half."""
    return _random_flip(image, -2, seed)


def random_flip_up_down(image: Any, seed: int | None = None) -> Tensor:
    """Reverse the height of each image, with a chance of one half."""
    return _random_flip(image, -3, seed)


def random_crop(value: Any, size: Any, seed: int | None = None, name: str | None = None) -> Tensor:
    """A block at a random place. `size` gives its size along every axis."""
    x, size = as_tensor(value), ops.cast(size, dtypes.int32)
    draws = ops.random_uniform(ops.shape(size), maxval=2**31 - 1, dtype=dtypes.int32, seed=seed)
    return ops.slice(x, draws % ops.maximum(ops.shape(x) - size + 1, 1), size, name)


def random_brightness(image: Any, max_delta: float, seed: int | None = None) -> Tensor:
    """`adjust_brightness` by a random amount of at most `max_delta` either way."""
    return adjust_brightness(image, ops.random_uniform([], -max_delta, max_delta, seed=seed))


def random_contrast(image: Any, lower: float, upper: float, seed: int | None = None) -> Tensor:
    """`adjust_contrast` by a random factor between two bounds."""
    return adjust_contrast(image, ops.random_uniform([], lower, upper, seed=seed))


def __dir__() -> list[str]:
    return __all__
