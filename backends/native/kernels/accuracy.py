"""Where Winograd's method is accurate: for which weights, and for which patches.

Its rounding error is proportional to a patch's largest term and reaches all of the patch's
outputs. That is harmless only if each output has terms of about that size of its own.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from ....graph.rewrites.linear import is_fixed_point
from ..emit import Pointer, Type, Value, Variable
from ..launch import Kernel, Strip
from ..memory import Array, View

NEGLIGIBLE_WEIGHT = 2.0**-10  # Of what is usual for its channel and its filter.
MAX_NEGLIGIBLE_SHARE = 0.25
_MAX_IMBALANCE = 16  # Of a patch's largest term, to the sum over half of a pixel's channels.
_MAX_NARROW_IMBALANCE = 4


def channel_scales(weights: Array) -> Array | None:
    """Return how much each input channel weighs, or None if the weights need a direct product.

    Those do whose sums could be exact, and those in which a filter ignores many of its inputs:
    what is large in a patch then says nothing about that filter's terms.
    """
    if is_fixed_point(weights):
        return None
    sizes = np.abs(weights).reshape(9, *weights.shape[2:])
    kernels = sizes.max(axis=0).astype(np.float64)
    if not np.isfinite(kernels).all():
        return None
    tiny = np.finfo(np.float32).tiny
    scales = (kernels / (kernels.mean(axis=0) + tiny)).mean(axis=1, keepdims=True)
    usual = scales * (kernels / (scales + tiny)).mean(axis=0)
    negligible = (sizes < (usual * NEGLIGIBLE_WEIGHT).astype(np.float32)).sum(0, np.uint8)
    if negligible.sum(axis=0).max() > MAX_NEGLIGIBLE_SHARE * 9 * np.count_nonzero(scales):
        return None
    result: Array = scales.ravel().astype(np.float32)
    return result


def _larger(x: Value, y: Value) -> Value:
    return (x > y).choose(x, y)


def _smaller(x: Value, y: Value) -> Value:
    return (x < y).choose(x, y)


class Balance:
    """Emits the test of one patch. NaN and infinity are not its concern: the outputs show them."""

    def __init__(self, kernel: Kernel, strip: Strip, scales: View) -> None:
        self._kernel, self._strip, self._channels = kernel, strip, scales.size
        self._scales = kernel.pointer(scales)
        self._zero = kernel.literal(Type("float32", strip.lanes), 0)
        self._largest = Variable(self._zero)
        self._least = Variable(kernel.literal(Type("float32", 2), math.inf))

    def add_inputs(self, columns: Sequence[Sequence[Value]], channel: Value) -> None:
        """Take note of all of the patch's pixels, for one vector of channels."""
        peak = self._zero
        for first, *others in columns:
            size = first.call("fabs")
            for value in others:
                size = _larger(value.call("fabs"), size)
            peak = _larger(size, peak)
        weighted = peak * self._strip.load(self._scales, channel)
        self._largest.set(_larger(weighted, self._largest.get()))

    def add_centres(self, pixels: Sequence[Pointer]) -> None:
        """Take note of pixels that lie at the centres of outputs' windows."""
        strip = self._strip
        sums = [Variable(self._zero) for _ in pixels]
        with self._kernel.loop(0, self._channels, strip.count) as start:
            channel = start.at_most(self._channels - strip.count)
            scale = strip.load(self._scales, channel)
            for total, pixel in zip(sums, pixels, strict=True):
                total.set(strip.load(pixel, channel).call("fabs").times_plus(scale, total.get()))
        for total in sums:
            # Even and odd channels stay apart, so that one huge channel cannot hide the others.
            halves = total.get().folded(Value.__add__, 2)
            self._least.set(_smaller(halves, self._least.get()))

    def holds(self, *, is_narrow: bool) -> Value:
        largest = self._largest.get().across_lanes(_larger)
        limit = _MAX_NARROW_IMBALANCE if is_narrow else _MAX_IMBALANCE
        return largest * (1 / limit) <= self._least.get().across_lanes(_smaller)
