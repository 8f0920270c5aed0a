"""Turn float32 operands into 8-bit codes, without calibration data.

Weights have a symmetric scale for each column. Activations have a scale and a zero point for each
row of the product, which for a convolution is a window. So no value affects a result that does not
depend on it.
"""

from __future__ import annotations

import contextlib
import math
import operator
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ..emit import Pointer, Type, Value, Variable
from ..launch import Kernel, Launch, Strip
from ..memory import Array, Buffer, Recipe, View, allocate, coalesce
from ..sizes import ceil_div
from ..steps import Cut, Step
from ..target import Target

_MAX_CODE = 127
_LEAST_SPAN = 1e-33  # The inverse of a smaller one could overflow.
_BLOCK_ELEMENTS = 1 << 18
_ROWS_PER_ITEM = 8


class Weights(NamedTuple):
    """matrix = codes * scales. The last two have the shape (*batch, 1, columns)."""

    codes: View
    scales: View
    sums: View  # Of each column's codes.

    @staticmethod
    def of(matrix: View) -> Weights:
        """Quantize a constant. A column that is not finite has NaN for its scale."""
        codes = allocate("int8", matrix.shape, Recipe(_codes, (matrix,)))
        scales = allocate("float32", _one_row(matrix), Recipe(_scales, (matrix,)))
        return Weights(codes, scales, column_sums(codes, "float32"))


def column_sums(codes: View, dtype: str) -> View:
    return allocate(dtype, _one_row(codes), Recipe(_sums, (codes, dtype)))


def _one_row(matrix: View) -> list[int]:
    return [*matrix.shape[:-2], 1, matrix.shape[-1]]


def _scales(matrix: View) -> Array:
    return _scales_of(matrix.read())


def _scales_of(array: Array) -> Array:
    peaks = np.maximum(array.max(-2, keepdims=True), -array.min(-2, keepdims=True))
    return np.where(np.isfinite(peaks), peaks.astype(np.float32) / _MAX_CODE, np.float32("nan"))


def _codes(matrix: View) -> Array:
    array = matrix.read()
    codes, scales = np.empty(array.shape, np.int8), _scales_of(array)
    step = ceil_div(_BLOCK_ELEMENTS, array.shape[-2])
    with np.errstate(invalid="ignore", divide="ignore"):  # Their scales make those codes moot.
        for start in range(0, array.shape[-1], step):
            part = ..., slice(start, start + step)
            codes[part] = np.rint(array[part] / scales[part]).clip(-_MAX_CODE, _MAX_CODE)
    return codes


def _sums(codes: View, dtype: str) -> Array:
    sums: Array = codes.read().sum(-2, np.int32, keepdims=True).astype(dtype)
    return sums


@dataclass(eq=False)
class Quantize(Step):
    """values = (codes - zero_points) * scales, where zero has a code of its own.

    A NaN makes its row's scale NaN. What an infinity makes of a product is left to numpy.
    """

    values: View  # (*rows, *depth)
    codes: View  # The same shape, and row-major.
    scales: View  # (*rows, 1)
    zero_points: View  # (*rows, 1)
    is_unused: int
    """An open size. Where it is 1 the product reads `values`, and the scales must do nothing."""

    @staticmethod
    def of(values: View, row_rank: int, dtype: str, is_unused: int) -> Quantize:
        scales, zeros = (allocate("float32", [*values.shape[:row_rank], 1]) for _ in range(2))
        return Quantize(values, allocate(dtype, values.shape), scales, zeros, is_unused)

    def reads(self) -> set[Buffer]:
        return {self.values.buffer}

    def writes(self) -> set[Buffer]:
        return {self.codes.buffer, self.scales.buffer, self.zero_points.buffer}

    def divided(self, cut: Cut) -> Step | None:
        if self.scales.rank == 1:
            return None
        views = self.values, self.codes, self.scales, self.zero_points
        values, codes, scales, zero_points = map(cut, views)
        return Quantize(values, codes, scales, zero_points, self.is_unused)

    def launches(self, target: Target) -> list[Launch]:
        kernel, rank = Kernel(target), self.scales.rank - 1
        rows, depth = self.scales.size, math.prod(self.values.shape[rank:])
        (starts,) = coalesce([self.values.axes(range(rank))])
        table = kernel.offset_table(starts.shape, starts.strides)
        least = -128 if self.codes.dtype == "int8" else 0
        steps = 255
        if self.codes.dtype == "int16":  # As many as a sum has room for.
            steps = min(2**15 - 1, (2**31 - 1) // (_MAX_CODE * depth))
        with (
            kernel.grid(ceil_div(rows, _ROWS_PER_ITEM)) as (block,),
            kernel.block(block, _ROWS_PER_ITEM, rows) as row,
        ):
            scale, zero_point = (kernel.pointer(x) + row for x in (self.scales, self.zero_points))
            scale.store(kernel.literal(Type("float32"), 1))
            zero_point.store(kernel.literal(Type("float32"), 0))
            with kernel.when(kernel.index(self.is_unused).equals(0)):
                first = kernel.pointer(self.values) + table[row]
                low, span = self._range(kernel, first)
                inverse = span.like(steps) / span.at_least(_LEAST_SPAN)
                zero = span.like(least) - (low * inverse).call("rint")
                scale.store(span * (1 / steps))
                zero_point.store(zero)
                codes = kernel.pointer(self.codes) + row * kernel.size(depth)
                with self._each_vector(kernel, first) as (strip, x, position):
                    code = x.times_plus(inverse.splat(strip.lanes), zero.splat(strip.lanes))
                    code = code.at_most(least + steps).call("rint").convert("int32")
                    strip.store(code.convert(self.codes.dtype), codes, position)
        cycles = (1 - self.is_unused) * rows * (40 + depth * 4 // target.lanes)
        return [kernel.launch("quantize", cycles)]

    def _strip(self, target: Target) -> tuple[Strip, View]:
        """How vectors cover the depth's last run, and the depth."""
        (taps,) = coalesce([self.values.axes(range(self.scales.rank - 1, self.values.rank))])
        return Strip.covering(taps.shape[-1], 2 * target.lanes), taps

    @contextlib.contextmanager
    def _each_vector(self, kernel: Kernel, first: Pointer) -> Iterator[tuple[Strip, Value, Value]]:
        """Loop over a row, with each vector and its position."""
        strip, depth = self._strip(kernel.target)
        taps, run = depth.axes(range(depth.rank - 1)), kernel.size(depth.shape[-1])
        with kernel.block(kernel.index(0), taps.size, taps.size) as tap:
            if taps.size != 1:
                first += kernel.offset_table(taps.shape, taps.strides)[tap]
            with kernel.loop(0, run, strip.count) as start:
                column = start.at_most(run - strip.count)
                yield strip, strip.load(first, column, depth.strides[-1]), tap * run + column

    def _range(self, kernel: Kernel, first: Pointer) -> tuple[Value, Value]:
        """Return the lower end and the length of the least range that holds a row and zero."""
        zero = kernel.literal(Type("float32", self._strip(kernel.target)[0].lanes), 0)
        low, high, nans = Variable(zero), Variable(zero), Variable(zero.reinterpret("int32"))

        def least(a: Value, b: Value) -> Value:
            return (b < a).choose(b, a)

        def greatest(a: Value, b: Value) -> Value:
            return (b > a).choose(b, a)

        with self._each_vector(kernel, first) as (_, x, _):
            low.set(least(low.get(), x))
            high.set(greatest(high.get(), x))
            nans.set(nans.get() | (x - x).reinterpret("int32"))
        lowest = low.get().across_lanes(least)
        span = high.get().across_lanes(greatest) - lowest
        kernel.require(span < math.inf)
        return lowest, span + nans.get().across_lanes(operator.or_).reinterpret("float32")
