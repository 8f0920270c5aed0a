"""Conversions between floats and quantized integers, and rounding that simulates them.

One rounding error can move a value to the next level, so the order of the arithmetic matters.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from ...schemas import dtypes
from ...schemas.dtypes import Array, DType
from ...schemas.errors import InvalidArgumentError, ShapeError, UnimplementedError
from ...schemas.shapes import SCALAR, Shape, merge_dims
from ..facts import Fact
from ..kernels import kernel
from ..rules import shape_rule
from .elementwise import clamped

_PER_TENSOR = -1
LARGEST_INT32_IN_FLOAT32 = 2**31 - 128


def round_half_away(x: Array) -> Array:
    whole = np.trunc(x)
    return whole + np.sign(x) * (np.abs(x - whole) >= 0.5)


def _round_half_up(x: Array) -> Array:
    return np.floor(x + 0.5)


_ROUNDINGS: dict[str, Callable[[Array], Array]] = {
    "HALF_AWAY_FROM_ZERO": round_half_away,
    "HALF_TO_EVEN": np.rint,
    "HALF_UP": _round_half_up,
}


def _range_shape(x: Fact, low: Fact, high: Fact, axis: int) -> Shape:
    """A range is one pair of values, or a pair for each place along `axis`."""
    if axis < _PER_TENSOR:
        raise ShapeError(f"needs an axis of -1 or more, but got {axis}")
    if axis == _PER_TENSOR:
        if {low.shape.size, high.shape.size} - {None, 1}:
            raise ShapeError(f"needs one minimum and one maximum, not {low.shape} and {high.shape}")
        return SCALAR
    count = x.shape.with_rank_at_least(axis + 1)[axis]
    for bound in (low, high):
        count = merge_dims(
            count, bound.shape.with_rank(1, "ranges")[0], "numbers of channels and ranges"
        )
    return Shape([count])


def _aligned(bound: Array, x: Array, axis: int) -> Array:
    return bound.reshape(() if axis == _PER_TENSOR else (len(bound),) + (1,) * (x.ndim - axis - 1))


def _check_order(low: Array, high: Array) -> None:
    if (low > high).any():
        raise InvalidArgumentError(
            f"needs a minimum below the maximum, not {low.ravel()} and {high.ravel()}"
        )


def _scales(low: Array, high: Array, least: Array, most: Array) -> tuple[Array, Array]:
    """The largest factors that keep each end of the range within the integers."""
    largest = np.finfo(low.dtype).max
    from_low = np.where(least * low > 0, least / low, largest)
    from_high = np.where(most * high > 0, most / high, largest)
    return from_low, from_high


class _Levels(NamedTuple):
    """The least and greatest integers of a quantized type, and their distance, as floats."""

    least: Any
    most: Any
    steps: Any

    @staticmethod
    def of(dtype: DType) -> _Levels:
        limits = np.iinfo(dtype.numpy)
        return _Levels(*np.array([limits.min, limits.max, limits.max - limits.min], np.float32))


def _check_mode(mode: str, axis: int) -> None:
    if mode == "MIN_FIRST" and axis != _PER_TENSOR:
        raise UnimplementedError("takes no axis in the mode MIN_FIRST")


@shape_rule("QuantizeV2")
def _quantized_shapes(
    x: Fact, low: Fact, high: Fact, *, mode: str, round_mode: str, axis: int
) -> tuple[Shape, Shape, Shape]:
    _check_mode(mode, axis)
    if round_mode == "HALF_TO_EVEN" and mode != "SCALED":
        raise InvalidArgumentError(f"rounds half to even only in the mode SCALED, not {mode}")
    ranges = _range_shape(x, low, high, axis)
    return x.shape, ranges, ranges


@kernel("QuantizeV2")
def _quantize(
    x: Array,
    low: Array,
    high: Array,
    *,
    T: DType,
    mode: str,
    round_mode: str,
    narrow_range: bool,
    axis: int,
    ensure_minimum_range: float,
) -> tuple[Array, Array, Array]:
    low, high = _aligned(low, x, axis), _aligned(high, x, axis)
    _check_order(low, high)
    least, most, steps = _Levels.of(T)
    margin = np.maximum(1, np.maximum(np.abs(low), np.abs(high))) * ensure_minimum_range
    low = np.minimum(low, 0)
    high = np.maximum(np.maximum(high, low + margin), 0)
    if mode == "SCALED":
        least += narrow_range
        scale = np.minimum(*_scales(low, high, least, most))
        low, high = least / scale, most / scale
        levels = _ROUNDINGS[round_mode](clamped(x, low, high) * scale)
    elif mode == "MIN_FIRST":
        scale = steps / (high - low)
        levels = round_half_away(x * scale) - (round_half_away(low * scale) - least)
    else:
        above_low = (clamped(x, low, high) - low) * (steps / (high - low))
        levels = round_half_away(above_low + least) if least else _round_half_up(above_low)
    levels = clamped(levels, least, np.minimum(most, LARGEST_INT32_IN_FLOAT32))
    shape = () if axis == _PER_TENSOR else x.shape[axis]
    return levels.astype(T.numpy), low.reshape(shape), high.reshape(shape)


@shape_rule("Dequantize")
def _dequantized_shape(
    x: Fact, low: Fact, high: Fact, *, mode: str, axis: int, dtype: DType
) -> Shape:
    _check_mode(mode, axis)
    if dtype is dtypes.bfloat16 and mode != "MIN_COMBINED":
        raise InvalidArgumentError(f"gives bfloat16 only in the mode MIN_COMBINED, not {mode}")
    _range_shape(x, low, high, axis)
    return x.shape


@kernel("Dequantize", widen=True)
def _dequantize(
    x: Array, low: Array, high: Array, *, T: DType, mode: str, narrow_range: bool, axis: int
) -> Array:
    low, high, levels = _aligned(low, x, axis), _aligned(high, x, axis), x.astype(np.float32)
    least, most, steps = _Levels.of(T)
    if mode == "SCALED":
        return levels * (
            np.maximum(low / (least + narrow_range), high / most) if least else high / most
        )
    step = (high - low) / steps
    if mode == "MIN_COMBINED":
        return (levels - least) * step + low
    start = np.where(low == high, low, round_half_away(low / step) * step)
    return (start - least * step) + levels * step


def _check_bits(num_bits: int, signed_input: bool) -> None:
    if not 0 < num_bits < (62 if signed_input else 63):
        raise InvalidArgumentError(f"cannot quantize to {num_bits} bits")


@shape_rule("QuantizeAndDequantize")
def _round_trip_v1_shape(x: Fact, *, num_bits: int, signed_input: bool) -> Shape:
    _check_bits(num_bits, signed_input)
    return x.shape


@shape_rule("QuantizeAndDequantizeV2", "QuantizeAndDequantizeV4")
def _round_trip_shape(
    x: Fact,
    low: Fact,
    high: Fact,
    *,
    num_bits: int,
    signed_input: bool,
    range_given: bool,
    axis: int,
) -> Shape:
    _check_bits(num_bits, signed_input)
    if range_given or axis < _PER_TENSOR:
        _range_shape(x, low, high, axis)
    return x.shape.with_rank_at_least(axis + 1)


@shape_rule("QuantizeAndDequantizeV3")
def _round_trip_v3_shape(
    x: Fact,
    low: Fact,
    high: Fact,
    num_bits: Fact,
    *,
    signed_input: bool,
    range_given: bool,
    axis: int,
) -> Shape:
    bits = num_bits.scalar("a number of bits")
    attrs: dict[str, Any] = {"signed_input": signed_input, "range_given": range_given, "axis": axis}
    return _round_trip_shape(x, low, high, num_bits=1 if bits is None else bits, **attrs)


@kernel("QuantizeAndDequantizeV2", "QuantizeAndDequantizeV4", widen=True)
def _round_trip(
    x: Array,
    low: Array,
    high: Array,
    *,
    num_bits: int,
    signed_input: bool,
    range_given: bool,
    round_mode: str = "HALF_TO_EVEN",
    narrow_range: bool = False,
    axis: int = _PER_TENSOR,
    **_: Any,
) -> Array:
    if range_given:
        low, high = _aligned(low, x, axis), _aligned(high, x, axis)
        _check_order(low, high)
    else:
        others = tuple(other for other in range(x.ndim) if other != axis)
        low = x.min(others, keepdims=True, initial=np.inf)
        high = x.max(others, keepdims=True, initial=-np.inf)
    count = 1 << (num_bits - signed_input)
    least, most = np.array([narrow_range - count if signed_input else 0, count - 1], x.dtype)
    from_low, from_high = _scales(low, high, least, most)
    by_low = from_low < from_high
    step = np.where(by_low, low / least, high / most)
    if range_given:
        x = clamped(x, np.where(by_low, low, least * step), np.where(by_low, most * step, high))
    return _ROUNDINGS[round_mode](x * np.minimum(from_low, from_high)) * step


@kernel("QuantizeAndDequantize", widen=True)
def _round_trip_v1(x: Array, *, input_min: float, input_max: float, **attrs: Any) -> Array:
    return _round_trip(x, np.array(input_min, x.dtype), np.array(input_max, x.dtype), **attrs)


@kernel("QuantizeAndDequantizeV3", widen=True)
def _round_trip_v3(x: Array, low: Array, high: Array, num_bits: Array, **attrs: Any) -> Array:
    return _round_trip(x, low, high, num_bits=int(num_bits), **attrs)


@shape_rule("QuantizeAndDequantizeV4Grad")
def _round_trip_gradient_shapes(
    grad: Fact, x: Fact, low: Fact, high: Fact, *, axis: int
) -> tuple[Shape, Shape, Shape]:
    ranges = _range_shape(x, low, high, axis)
    return grad.shape.merge_with(x.shape), ranges, ranges


@kernel("QuantizeAndDequantizeV4Grad", widen=True)
def _round_trip_gradient(
    grad: Array, x: Array, low: Array, high: Array, *, axis: int
) -> tuple[Array, Array, Array]:
    inside = (x >= _aligned(low, x, axis)) & (x <= _aligned(high, x, axis))
    zeros = np.zeros(() if axis == _PER_TENSOR else len(low), x.dtype)
    return grad * inside, zeros, zeros
