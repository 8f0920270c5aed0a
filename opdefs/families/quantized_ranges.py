"""Quantized tensors that carry their range as two floats, and the ops that change that range.

TensorFlow converts between levels and floats in several ways that round differently. Each is here,
with the same precision at each step, since one rounding error can move a value to the next level.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from ...schemas import dtypes
from ...schemas.dtypes import Array, DType
from ...schemas.errors import InvalidArgumentError, ShapeError, UnimplementedError
from ...schemas.shapes import SCALAR, Shape
from ..facts import Fact
from ..kernels import kernel
from ..rules import shape_rule
from .elementwise import clamped
from .quantization import LARGEST_INT32_IN_FLOAT32, round_half_away

_FRACTION_BITS = 16


def through_float32(levels: Any) -> Array:
    """Levels as int64. TensorFlow reads a qint32 by way of float32, which drops its low bits."""
    return np.asarray(levels).astype(np.float32).astype(np.int64)


class Range(NamedTuple):
    """The float32 values that the least and the greatest level of an integer type stand for."""

    low: Any
    high: Any
    limits: np.iinfo[Any]

    @staticmethod
    def of(low: Any, high: Any, dtype: Any) -> Range:
        low, high = (np.asarray(x, np.float32).flat[0] for x in (low, high))
        return Range(low, high, np.iinfo(dtype))

    @property
    def steps(self) -> int:
        return self.limits.max - self.limits.min

    @property
    def _width(self) -> np.float64:
        return np.float64(self.high - self.low)

    @property
    def _padded_width(self) -> np.float64:
        return self._width * ((self.steps + 1) / self.steps)

    def unclamped_level(self, x: Any) -> Array:
        """The nearest level as an int64, which the type need not hold. Computed in float64."""
        if self.low == self.high:
            return np.full(np.shape(x), self.limits.min, np.int64)
        scale = (self.steps + 1) / self._padded_width
        x = np.asarray(x, np.float64)
        above_low = round_half_away(x * scale) - round_half_away(self.low * scale)
        return above_low.astype(np.int64) + self.limits.min

    def saturated(self, levels: Array) -> Array:
        return np.clip(levels, self.limits.min, self.limits.max).astype(self.limits.dtype)

    def level(self, x: Any) -> Array:
        return self.saturated(self.unclamped_level(x))

    def value(self, levels: Any) -> Array:
        """What levels stand for. Computed in float64."""
        if self.low == self.high:
            return np.full(np.shape(levels), self.low)
        step = self._padded_width / (self.steps + 1)
        start = round_half_away(self.low / np.float32(step)) * np.float32(step)
        above_least = through_float32(levels) - self.limits.min
        return (start + above_least * step).astype(np.float32)

    def level_in_float32(self, x: Array) -> Array:
        scale = np.float32(0 if self.low == self.high else self.steps / self._width)
        ends = self.limits.min, min(self.limits.max, LARGEST_INT32_IN_FLOAT32)
        least, most = np.array(ends, np.float32)
        levels = round_half_away(x * scale) - (round_half_away(self.low * scale) - least)
        return clamped(levels, least, most).astype(self.limits.dtype)

    def value_in_float32(self, levels: Array) -> Array:
        step = np.float32(self._width / self.steps)
        start = self.low if self.low == self.high else round_half_away(self.low / step) * step
        return (start - self.limits.min * step) + levels.astype(np.float32) * step

    def convert_in_float32(self, levels: Array, new: Range) -> Array:
        return new.level_in_float32(self.value_in_float32(levels))


def with_range(shape: Shape, *bounds: Fact) -> tuple[Shape, Shape, Shape]:
    """The shapes of a quantized result and its range, given the inputs' minimums and maximums."""
    for bound in bounds:
        if bound.shape.size not in (None, 1):
            raise ShapeError(f"needs one value for each end of a range, not shape {bound.shape}")
    return shape, SCALAR, SCALAR


def check_type(what: str, dtype: DType, *supported: DType) -> None:
    if dtype not in supported:
        raise UnimplementedError(f"needs {what} of {' or '.join(map(str, supported))}, not {dtype}")


@shape_rule("Requantize", "QuantizeDownAndShrinkRange")
def _narrowed_shapes(x: Fact, *bounds: Fact, Tinput: DType, out_type: DType) -> tuple[Shape, ...]:
    check_type("an input", Tinput, dtypes.qint32)
    check_type("an out_type", out_type, dtypes.quint8)
    return with_range(x.shape, *bounds)


def _to_eight_bits(x: Array, old: Range, new: Range) -> tuple[Array, Any, Any]:
    """From qint32 to quint8, in fixed point."""
    one, width = 1 << _FRACTION_BITS, np.float64(new.high - new.low)
    if width == 0:
        return np.zeros(x.shape, np.uint8), new.low, new.high
    scale = np.int64(255.0 * one * np.float64(old.high - old.low) / width)
    middle = np.int64((old.low + old.high) / 2 * np.float32(255 / width) * one)
    start = round_half_away(one * (np.asarray(new.low, np.float64) * 255) / width).astype(np.int64)
    fixed = ((x.astype(np.int64) * scale) >> 32) + (middle - start + one // 2)
    return new.saturated(fixed >> _FRACTION_BITS), new.low, new.high


@kernel("Requantize")
def _requantize(
    x: Array, low: Array, high: Array, new_low: Array, new_high: Array
) -> tuple[Array, Any, Any]:
    new = Range.of(new_low, new_high, np.uint8)
    if not new.low <= min(new.high, 0):
        raise InvalidArgumentError(
            "needs a requested minimum of at most 0 and at most the maximum, "
            f"not {new.low} and {new.high}"
        )
    return _to_eight_bits(x, Range.of(low, high, x.dtype), new)


@shape_rule("RequantizationRange")
def _used_range_shapes(x: Fact, low: Fact, high: Fact) -> tuple[Shape, ...]:
    return with_range(x.shape, low, high)[1:]


@kernel("RequantizationRange")
def _used_range(x: Array, low: Array, high: Array) -> tuple[Array, Array]:
    given = Range.of(low, high, x.dtype)
    least, most = given.value([x.min(initial=given.limits.max), x.max(initial=given.limits.min)])
    return np.minimum(least, 0), most


@kernel("QuantizeDownAndShrinkRange")
def _shrink(x: Array, low: Array, high: Array) -> tuple[Array, Any, Any]:
    used = Range.of(*_used_range(x, low, high), np.uint8)
    return _to_eight_bits(x, Range.of(low, high, x.dtype), used)
