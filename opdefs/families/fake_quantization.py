"""Rounding to the levels of a quantized type while staying in float32, as used in training.

One rounding error can move a value to the next level, so the order of the arithmetic matters.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from ...schemas.dtypes import Array
from ...schemas.errors import InvalidArgumentError
from ...schemas.shapes import SCALAR, Shape, merge_dims
from ..facts import Fact
from ..kernels import kernel
from ..rules import shape_rule
from .elementwise import clamped
from .parameters import common_shape
from .quantization import round_half_away


class _Grid(NamedTuple):
    """A range, shifted so that zero falls exactly on a level."""

    low: Array
    high: Array
    step: Array
    inverse_step: Array
    is_unset: Array
    """Both ends are zero, as they are before training has seen any data."""

    @staticmethod
    def of(low: Any, high: Any, num_bits: int, narrow_range: bool) -> _Grid:
        low, high = np.asarray(low, np.float32), np.asarray(high, np.float32)
        least, most = int(narrow_range), (1 << num_bits) - 1
        step = (high - low) / (most - least)
        zero = round_half_away(np.clip(least - low / step, least, most))
        is_unset = (low == 0) & (high == 0)
        return _Grid(
            (least - zero) * step,
            (most - zero) * step,
            step,
            (most - least) / (high - low),
            is_unset,
        )

    def rounded(self, x: Array, *, dividing: bool = False) -> Array:
        above_low = clamped(x, self.low, self.high) - self.low
        levels = above_low / self.step if dividing else above_low * self.inverse_step
        result = np.floor(levels - np.floor(0.5 - self.low * self.inverse_step) + 0.5) * self.step
        return np.where(self.is_unset, 0, result) if self.is_unset.any() else result

    def covers(self, x: Array) -> Array:
        return (x >= self.low) & (x <= self.high) | self.is_unset


def _check_bits(num_bits: int) -> None:
    if not 2 <= num_bits <= 16:
        raise InvalidArgumentError(f"needs from 2 to 16 bits, but got {num_bits}")


@shape_rule("FakeQuantWithMinMaxArgs", "FakeQuantWithMinMaxArgsGradient")
def _fixed_range_shape(*inputs: Fact, min: float, max: float, num_bits: int) -> Shape:
    _check_bits(num_bits)
    if not min < max:
        raise InvalidArgumentError(f"needs a minimum below the maximum, not {min} and {max}")
    return common_shape(inputs)


@kernel("FakeQuantWithMinMaxArgs")
def _fixed_range(x: Array, *, min: float, max: float, num_bits: int, narrow_range: bool) -> Array:
    return _Grid.of(min, max, num_bits, narrow_range).rounded(x)


@kernel("FakeQuantWithMinMaxArgsGradient")
def _fixed_range_gradient(
    grad: Array, x: Array, *, min: float, max: float, num_bits: int, narrow_range: bool
) -> Array:
    return grad * _Grid.of(min, max, num_bits, narrow_range).covers(x)


@shape_rule("FakeQuantWithMinMaxVars")
def _one_range_shape(x: Fact, low: Fact, high: Fact, *, num_bits: int) -> Shape:
    _check_bits(num_bits)
    low.shape.with_rank(0, "a minimum")
    high.shape.with_rank(0, "a maximum")
    return x.shape


@kernel("FakeQuantWithMinMaxVars")
def _one_range(x: Array, low: Array, high: Array, *, num_bits: int, narrow_range: bool) -> Array:
    return _Grid.of(low, high, num_bits, narrow_range).rounded(x, dividing=True)


@shape_rule("FakeQuantWithMinMaxVarsPerChannel")
def _per_channel_shape(x: Fact, low: Fact, high: Fact, *, num_bits: int) -> Shape:
    _check_bits(num_bits)
    ranges = low.shape.with_rank(1, "minima").merge_with(
        high.shape, "shapes for the minima and maxima"
    )
    channels = x.shape.with_rank_at_least(1)[-1]
    return x.shape.with_dim(-1, merge_dims(channels, ranges[0], "numbers of channels and ranges"))


@kernel("FakeQuantWithMinMaxVarsPerChannel")
def _per_channel(x: Array, low: Array, high: Array, *, num_bits: int, narrow_range: bool) -> Array:
    return _Grid.of(low, high, num_bits, narrow_range).rounded(x)


@shape_rule("FakeQuantWithMinMaxVarsGradient")
def _one_range_gradient_shapes(
    grad: Fact, x: Fact, low: Fact, high: Fact, *, num_bits: int
) -> tuple[Shape, Shape, Shape]:
    return _one_range_shape(x, low, high, num_bits=num_bits).merge_with(grad.shape), SCALAR, SCALAR


@shape_rule("FakeQuantWithMinMaxVarsPerChannelGradient")
def _per_channel_gradient_shapes(
    grad: Fact, x: Fact, low: Fact, high: Fact, *, num_bits: int
) -> tuple[Shape, Shape, Shape]:
    shape = _per_channel_shape(x, low, high, num_bits=num_bits).merge_with(grad.shape)
    ranges = Shape([shape[-1]]).merge_with(low.shape).merge_with(high.shape)
    return shape, ranges, ranges


@kernel("FakeQuantWithMinMaxVarsGradient", "FakeQuantWithMinMaxVarsPerChannelGradient")
def _learned_range_gradient(
    grad: Array, x: Array, low: Array, high: Array, *, num_bits: int, narrow_range: bool
) -> tuple[Array, Array, Array]:
    grid, others = _Grid.of(low, high, num_bits, narrow_range), tuple(range(x.ndim - low.ndim))
    below, above = (np.sum(grad * outside, others) for outside in (x < grid.low, x > grid.high))
    return grad * grid.covers(x), below, above
