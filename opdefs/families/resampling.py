"""Where the pixels of a resized image come from, along one axis.

Positions are computed in float32, as TensorFlow's are: another precision would pick other pixels.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ...schemas.dtypes import Array

_CUBIC_STEPS = 1024
_LEAST_TOTAL = 1000 * np.finfo(np.float32).tiny


class Taps(NamedTuple):
    """Each new pixel is a weighted sum of old ones. Both arrays are [taps, new size]."""

    indices: Array
    weights: Array

    def gather(self, images: Array, axis: int) -> Array:
        images = images.swapaxes(axis, 2)
        pairs = zip(self.indices, self.weights[..., None], strict=True)
        terms = (images[:, :, indices] * weights for indices, weights in pairs)
        return functools.reduce(np.ndarray.__iadd__, terms).swapaxes(axis, 2)

    def scatter(self, gradient: Array, axis: int, size: int) -> Array:
        """The gradient of `gather`."""
        gradient = gradient.swapaxes(0, axis)
        total = np.zeros((size, *gradient.shape[1:]), gradient.dtype)
        for indices, weights in zip(self.indices, self.weights.astype(total.dtype), strict=True):
            np.add.at(total, indices, gradient * weights[:, None, None, None])
        return total.swapaxes(0, axis)


class Axis(NamedTuple):
    """One axis of a Resize op."""

    old: int
    new: int
    align_corners: bool = False
    half_pixel_centers: bool = False

    @property
    def scale(self) -> np.float32:
        aligned = self.align_corners and min(self.old, self.new) > 1
        return np.float32(self.old - aligned) / np.float32(self.new - aligned)

    def _edges(self, offset: float) -> Array:
        return (np.arange(self.new, dtype=np.float32) + offset) * self.scale

    def _positions(self) -> Array:
        return self._edges(0.5) - 0.5 if self.half_pixel_centers else self._edges(0)

    def nearest(self) -> Taps:
        positions = self._edges(0.5 * self.half_pixel_centers)
        indices = round_half_up(positions) if self.align_corners else positions.astype(np.intp)
        return Taps(np.minimum(indices, self.old - 1)[None], np.ones((1, self.new), np.float32))

    def linear(self) -> Taps:
        return linear_taps(self._positions(), self.old)

    def cubic(self) -> Taps:
        positions = self._positions()
        below, offsets = np.floor(positions), np.arange(-1, 3)[:, None]
        fractions = np.rint((positions - below) * _CUBIC_STEPS) / _CUBIC_STEPS
        weights = _cubic(np.abs(fractions - offsets), -0.5 if self.half_pixel_centers else -0.75)
        wanted = below.astype(np.intp) + offsets
        indices, weights = wanted.clip(0, self.old - 1), weights.astype(np.float32)
        if self.half_pixel_centers:
            weights = _normalized(weights * (indices == wanted))
        return Taps(indices, weights)

    def area(self) -> Taps:
        starts, ends = self._edges(0), self._edges(1)
        cells, is_used = _spans(np.floor(starts), np.ceil(ends) - 1)
        overlaps = np.minimum(cells + 1, ends) - np.maximum(cells, starts)
        return Taps(cells.astype(np.intp).clip(0, self.old - 1), overlaps * is_used / self.scale)


def round_half_up(positions: Array) -> Array:
    return np.floor(positions.astype(np.float64) + 0.5).astype(np.intp)


def linear_taps(positions: Array, size: int) -> Taps:
    below = np.floor(positions)
    indices = np.stack([below, np.ceil(positions)]).astype(np.intp).clip(0, size - 1)
    fractions = positions - below
    return Taps(indices, np.stack([1 - fractions, fractions]))


def _spans(first: Array, last: Array) -> tuple[Array, Array]:
    """Runs of pixels, padded to one length with their last, and which entries are not padding."""
    cells = first + np.arange(max((last - first).max() + 1, 1), dtype=np.float32)[:, None]
    return np.minimum(cells, last), cells <= last


def _normalized(weights: Array) -> Array:
    total = weights.sum(axis=0)
    return np.where(np.abs(total) >= _LEAST_TOTAL, weights * (1 / total), np.float32(0))


def _cubic(x: Array, a: float = -0.5) -> Array:
    near, far = ((a + 2) * x - (a + 3)) * x * x + 1, ((a * x - 5 * a) * x + 8 * a) * x - 4 * a
    return np.where(x < 1, near, far) * (x < 2)


def _mitchell(x: Array) -> Array:
    near, far = (7 / 6 * x - 2) * x * x + 8 / 9, ((-7 / 18 * x + 2) * x - 10 / 3) * x + 16 / 9
    return np.where(x < 1, near, far) * (x < 2)


def _lanczos(radius: int, x: Array) -> Array:
    return np.where(x <= 1e-3, 1, np.sinc(x) * np.sinc(x / radius)) * (x <= radius)


# Each filter's radius, and its weight at a distance.
FILTERS: dict[str, tuple[float, Callable[[Array], Array]]] = {
    **{f"lanczos{radius}": (radius, functools.partial(_lanczos, radius)) for radius in (1, 3, 5)},
    "gaussian": (1.5, lambda x: np.exp(-2 * x * x) * (x < 1.5)),
    "box": (1, lambda x: (np.sign(0.5 - x) + 1) / 2),
    "triangle": (1, lambda x: np.maximum(1 - x, 0)),
    "keyscubic": (2, _cubic),
    "mitchellcubic": (2, _mitchell),
}


def filter_taps(
    old: int, new: int, scale: np.float32, translation: np.float32, name: str, antialias: bool
) -> Taps:
    """The pixels that fall outside the old image are zero."""
    radius, weight_at = FILTERS[name]
    step = 1 / scale
    width = max(step, np.float32(1)) if antialias else np.float32(1)
    centres = (np.arange(new, dtype=np.float32) + 0.5) * step - step * translation
    first = np.ceil(centres - radius * width - 0.5).clip(0, old - 1)
    last = np.floor(centres + radius * width - 0.5).clip(0, old - 1)
    cells, is_used = _spans(first, last)
    weights = weight_at(np.abs((cells + 0.5 - centres) * (1 / width)))
    is_used &= (centres >= 0) & (centres <= old)
    return Taps(cells.astype(np.intp), _normalized(weights * is_used))
