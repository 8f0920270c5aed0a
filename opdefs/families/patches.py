"""Patch extraction and morphological dilation."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from ...schemas.attrs import Attrs
from ...schemas.dtypes import Array
from ...schemas.shapes import Shape, merge_dims, multiply_dims
from ..facts import Fact
from ..kernels import kernel
from ..rules import shape_rule
from .windows import Sizes, Sliding, Windows, lowest


def _patch_window(attrs: Attrs) -> tuple[Sliding, Sizes]:
    sliding = Sliding.of(attrs, 2 if "rates" in attrs else 3)  # Only images have rates.
    return sliding, sliding.layout.spatial(attrs["ksizes"], "ksizes")


@shape_rule("ExtractImagePatches", "ExtractVolumePatches")
def _patches_shape(x: Fact, **attrs: Any) -> Shape:
    sliding, taps = _patch_window(attrs)
    batch, sizes, channels = sliding.layout.split_shape(x.shape, "an input")
    return sliding.layout.join(batch, sliding.counts(sizes, taps), multiply_dims(channels, *taps))


@kernel("ExtractImagePatches", "ExtractVolumePatches")
def _patches(x: Array, **attrs: Any) -> Array:
    sliding, taps = _patch_window(attrs)
    if x.ndim == 5 and sliding.padding is None:
        # In a volume alone, TensorFlow centres windows that leave part of the input over.
        axes = zip(x.shape[1:-1], taps, sliding.strides, strict=True)
        x = x[:, *(slice(max((size - 1) % s + 1 - k, 0) // 2, None) for size, k, s in axes)]
    windows = sliding.over(x.shape[1:-1], taps)
    return windows.patches(x).reshape(len(x), *windows.counts, math.prod(taps) * x.shape[-1])


@shape_rule("Dilation2D")
def _dilation_shape(x: Fact, filters: Fact, **attrs: Any) -> Shape:
    sliding = Sliding.of(attrs, 2)
    batch, sizes, channels = sliding.layout.split_shape(x.shape, "an input")
    *taps, depth = filters.shape.with_rank(3, "a filter")
    channels = merge_dims(channels, depth, "channel counts in the input and the filter")
    return sliding.layout.join(batch, sliding.counts(sizes, taps), channels)


def _dilate(x: Array, filters: Array, attrs: Attrs) -> tuple[Windows, Array, Array]:
    """Each window's greatest sum of input and filter, and the number of the first tap with it."""
    windows = Sliding.of(attrs, 2).over(x.shape[1:3], filters.shape[:2])
    padded, is_inside = windows.pad(x), windows.pad(np.ones((1, *windows.sizes, 1), bool))
    peaks = np.full((len(x), *windows.counts, x.shape[-1]), lowest(x.dtype), x.dtype)
    winners = np.zeros(peaks.shape, np.intp)
    for number, (tap, positions) in enumerate(windows.each_tap() if peaks.size else ()):
        sums = padded[positions] + filters[tap]
        wins = (sums > peaks) & is_inside[positions]
        np.copyto(peaks, sums, where=wins)
        np.copyto(winners, number, where=wins)
    return windows, peaks, winners


@kernel("Dilation2D")
def _dilation(x: Array, filters: Array, **attrs: Any) -> Array:
    return _dilate(x, filters, attrs)[1]


@shape_rule("Dilation2DBackpropInput")
def _input_gradient_shape(x: Fact, filters: Fact, gradient: Fact, **attrs: Any) -> Shape:
    shape = _dilation_shape(x, filters, **attrs)
    shape.merge_with(gradient.shape, "shapes for the result and its gradient")
    return x.shape.with_rank(4)


@kernel("Dilation2DBackpropInput")
def _input_gradient(x: Array, filters: Array, gradient: Array, **attrs: Any) -> Array:
    windows, _, winners = _dilate(x, filters, attrs)
    zero = np.zeros((), x.dtype)

    def share(tap: Sizes) -> Array:
        return np.where(winners == np.ravel_multi_index(tap, windows.taps), gradient, zero)

    return windows.spread(share, gradient, x.shape[-1])


@shape_rule("Dilation2DBackpropFilter")
def _filter_gradient_shape(x: Fact, filters: Fact, gradient: Fact, **attrs: Any) -> Shape:
    _input_gradient_shape(x, filters, gradient, **attrs)
    return filters.shape.with_rank(3)


@kernel("Dilation2DBackpropFilter")
def _filter_gradient(x: Array, filters: Array, gradient: Array, **attrs: Any) -> Array:
    total = np.zeros(filters.shape, x.dtype)
    if total.size:
        places = _dilate(x, filters, attrs)[2] * x.shape[-1] + np.arange(x.shape[-1])
        np.add.at(total.reshape(-1), places.ravel(), gradient.ravel())
    return total
