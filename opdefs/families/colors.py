"""Converting and adjusting the colors of images."""

from __future__ import annotations

import numpy as np

from ...schemas.dtypes import Array
from ...schemas.errors import ShapeError
from ...schemas.shapes import Shape
from ..facts import Fact
from ..kernels import kernel
from ..rules import shape_rule


@shape_rule("RGBToHSV", "HSVToRGB")
def _color_shape(images: Fact) -> Shape:
    if images.shape.with_rank_at_least(1, "images")[-1] not in (3, None):
        raise ShapeError(f"needs images with 3 channels, but got shape {images.shape}")
    return images.shape.with_dim(-1, 3)


@shape_rule("AdjustContrastv2")
def _adjusted_shape(images: Fact, amount: Fact) -> Shape:
    amount.shape.with_rank(0, "an amount")
    return images.shape.with_rank_at_least(3, "images")


@shape_rule("AdjustHue", "AdjustSaturation")
def _recolored_shape(images: Fact, amount: Fact) -> Shape:
    _adjusted_shape(images, amount)
    return _color_shape(images)


def _hue_chroma_value(images: Array) -> tuple[Array, Array, Array]:
    """Each keeps a last axis of size 1. The hue is in sixths of a turn."""
    red, green, blue = np.split(images, 3, axis=-1)
    value = np.maximum(np.maximum(red, green), blue)
    chroma = value - np.minimum(np.minimum(red, green), blue)
    hue = np.select(
        [~(chroma > 0), red == value, green == value],
        [0, (green - blue) / chroma, (blue - red) / chroma + 2],
        (red - green) / chroma + 4,
    )
    return np.where(hue < 0, hue + 6, hue), chroma, value


def _saturation(chroma: Array, value: Array) -> Array:
    return np.where(value > 0, chroma / value, 0)


def _rgb(hue: Array, chroma: Array, value: Array) -> Array:
    pure = np.concatenate([abs(hue - 3) - 1, 2 - abs(hue - 2), 2 - abs(hue - 4)], axis=-1)
    return value - chroma * (1 - pure.clip(0, 1))


@kernel("RGBToHSV", widen=True)
def _to_hsv(images: Array) -> Array:
    hue, chroma, value = _hue_chroma_value(images)
    return np.concatenate([hue / 6, _saturation(chroma, value), value], axis=-1)


@kernel("HSVToRGB", widen=True)
def _to_rgb(images: Array) -> Array:
    hue, saturation, value = np.split(images, 3, axis=-1)
    return _rgb(hue * 6, saturation * value, value)


@kernel("AdjustHue", widen=True)
def _adjust_hue(images: Array, delta: Array) -> Array:
    hue, chroma, value = _hue_chroma_value(images)
    return _rgb((hue + delta * 6) % 6, chroma, value)


@kernel("AdjustSaturation", widen=True)
def _adjust_saturation(images: Array, scale: Array) -> Array:
    hue, chroma, value = _hue_chroma_value(images)
    return _rgb(hue, (_saturation(chroma, value) * scale).clip(0, 1) * value, value)


@kernel("AdjustContrastv2", widen=True)
def _adjust_contrast(images: Array, factor: Array) -> Array:
    if not images.size:
        return images
    mean = images.mean(axis=(-3, -2), dtype=np.float64, keepdims=True).astype(images.dtype)
    return (images - mean) * factor + mean


@shape_rule("AdjustContrast")
def _clipped_contrast_shape(images: Fact, factor: Fact, low: Fact, high: Fact) -> Shape:
    for bound in (low, high):
        bound.shape.with_rank(0, "a bound")
    return _adjusted_shape(images, factor)


@kernel("AdjustContrast")
def _adjust_and_clip(images: Array, factor: Array, low: Array, high: Array) -> Array:
    return np.maximum(np.minimum(_adjust_contrast(images.astype(np.float32), factor), high), low)
