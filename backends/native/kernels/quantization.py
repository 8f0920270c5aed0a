"""Turn float32 operands into 8-bit codes, without calibration data.

Weights have a symmetric scale for each column. Activations have a scale and a zero point for each
row of the product, which for a convolution is a window. So no value affects a result that does not
depend on it.

Trained networks have a few channels that are far larger than the rest, and would take up a row's
whole range. So both operands of a matrix product are first multiplied along the depth by the same
orthogonal matrix, which spreads each channel over a block of them and leaves the product as it was:
fixed random signs, and then a Hadamard transform.
"""

from __future__ import annotations

import contextlib
import functools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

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
_SIGNS = 0x9E3779B97F4A7C15  # The golden ratio's bits: one for each channel of a block.
_MAX_BLOCK = 64
_MAX_MIXED = 1e36  # A block of larger values could overflow.


def mixing_block(depth: int) -> int:
    """How many neighbouring channels are mixed."""
    return math.gcd(depth, _MAX_BLOCK)


def _signs(block: int) -> list[int]:
    return [1 - 2 * (_SIGNS >> channel & 1) for channel in range(block)]


class Weights(NamedTuple):
    """matrix = codes * scales. The last two have the shape (*batch, 1, columns)."""

    codes: View
    scales: View
    sums: View  # Of each column's codes.

    @staticmethod
    def of(matrix: View, block: int) -> Weights:
        """Mix and quantize a constant. A column that is not finite has NaN for its scale."""
        source = _Quantizer(matrix, block)
        codes = allocate("int8", matrix.shape, Recipe(_codes, (matrix, source)))
        scales, sums = (
            allocate("float32", _one_row(matrix), Recipe(_Quantizer.per_column, (source, number)))
            for number in range(2)
        )
        return Weights(codes, scales, sums)


@dataclass(frozen=True)
class _Quantizer:
    """Remembers the scales and sums, so that one pass over the weights makes all three."""

    matrix: View
    block: int
    _columns: list[Array] = field(default_factory=list, compare=False)

    def per_column(self, number: int) -> Array:
        if not self._columns:
            self.codes()
        return self._columns[number]

    def codes(self) -> Array:
        array = self.matrix.read()
        codes = np.empty(array.shape, np.int8)
        scales, sums = np.empty((2, *_one_row(self.matrix)), np.float32)
        step = ceil_div(_BLOCK_ELEMENTS, array.shape[-2])
        with np.errstate(all="ignore"):  # A scale of zero or NaN makes its codes moot.
            for start in range(0, array.shape[-1], step):
                part = ..., slice(start, start + step)
                mixed = self._mixed(np.array(array[part], np.float32, order="C"))
                peaks = np.abs(mixed).max(-2, keepdims=True)
                scales[part] = np.where(np.isfinite(peaks), peaks / _MAX_CODE, np.nan)
                codes[part] = np.rint(mixed / scales[part]).clip(-_MAX_CODE, _MAX_CODE)
                sums[part] = codes[part].sum(-2, np.int32, keepdims=True)
        self._columns[:] = scales, sums
        return codes

    def _mixed(self, array: Array) -> Array:
        if self.block == 1:
            return array
        doublings = [[[1, 1], [1, -1]]] * (self.block.bit_length() - 1)
        hadamard = functools.reduce(np.kron, map(np.array, doublings))
        mixing = (hadamard * _signs(self.block) / self.block).astype(np.float32)
        mixed: Array = mixing @ array.reshape(-1, self.block, array.shape[-1])
        return mixed.reshape(array.shape)


def _codes(matrix: View, quantizer: _Quantizer) -> Array:
    """The matrix is an argument so that the recipe shows what it is made from."""
    return quantizer.codes()


def column_sums(codes: View) -> View:
    return allocate("int32", _one_row(codes), Recipe(_sums, (codes,)))


def _one_row(matrix: View) -> list[int]:
    return [*matrix.shape[:-2], 1, matrix.shape[-1]]


def _sums(codes: View) -> Array:
    sums: Array = codes.read().sum(-2, np.int32, keepdims=True)
    return sums


@dataclass(eq=False)
class Quantize(Step):
    """floats = (codes - zero_points) * scales, where zero has a code of its own.

    A NaN makes its row's scale NaN. What an infinity makes of a product is left to numpy.
    """

    values: View  # (*rows, *depth)
    floats: View  # The values, mixed unless `block` is 1.
    codes: View  # The same shape, and row-major.
    scales: View  # (*rows, 1)
    zero_points: View  # (*rows, 1)
    block: int
    only_floats: int
    """1 where the product reads `floats`, so that the scales must do nothing. It may be open."""

    @staticmethod
    def of(values: View, row_rank: int, dtype: str, block: int, only_floats: int) -> Quantize:
        floats = values if block == 1 else allocate("float32", values.shape)
        scales, zeros = (allocate("float32", [*values.shape[:row_rank], 1]) for _ in range(2))
        codes = allocate(dtype, values.shape)
        return Quantize(values, floats, codes, scales, zeros, block, only_floats)

    def reads(self) -> set[Buffer]:
        return {self.values.buffer}

    def writes(self) -> set[Buffer]:
        views = self.floats, self.codes, self.scales, self.zero_points
        return {view.buffer for view in views} - self.reads()

    def divided(self, cut: Cut) -> Step | None:
        if self.scales.rank == 1:
            return None
        names = "values", "floats", "codes", "scales", "zero_points"
        changes: dict[str, Any] = {name: cut(getattr(self, name)) for name in names}
        return replace(self, **changes)

    def launches(self, target: Target) -> list[Launch]:
        kernel, rank = Kernel(target), self.scales.rank - 1
        rows, depth = self.scales.size, math.prod(self.values.shape[rank:])
        (starts,) = coalesce([self.values.axes(range(rank))])
        table = kernel.offset_table(starts.shape, starts.strides)
        with (
            kernel.grid(ceil_div(rows, _ROWS_PER_ITEM)) as (item,),
            kernel.block(item, _ROWS_PER_ITEM, rows) as row,
        ):
            first, start = kernel.pointer(self.values) + table[row], row * kernel.size(depth)
            if self.block > 1:
                # Where nothing else reads them, each item's rows share memory that stays cached.
                is_kept = kernel.index(self.only_floats) > 0
                place = is_kept.choose(start, item * _ROWS_PER_ITEM * kernel.size(depth))
                source, first = first, kernel.pointer(self.floats) + place
                bounds = self._mix(kernel, source, first)
            else:
                bounds = _Bounds(kernel, self._strip(target)[0].lanes)
                with self._each_vector(kernel, first) as (_, x, _):
                    bounds.add(x)
            self._encode(kernel, first, bounds, row, depth)
        return [kernel.launch("quantize", rows * (40 + depth * 6 // target.lanes))]

    def _mix(self, kernel: Kernel, source: Pointer, result: Pointer) -> _Bounds:
        lanes, stride = min(self.block, kernel.target.lanes), self.values.strides[-1]
        strip, bounds, signs = Strip(lanes, lanes), _Bounds(kernel, lanes), _signs(self.block)

        def constant(numbers: Sequence[int]) -> Value:
            return kernel.vector("int32", numbers).convert("float32")

        with kernel.loop(0, kernel.size(self.values.shape[-1]), self.block) as first:
            starts = range(0, self.block, lanes)
            vectors = [
                strip.load(source, first + n, stride) * constant(signs[n : n + lanes])
                for n in starts
            ]
            for bit in (1 << power for power in range(self.block.bit_length() - 1)):
                if bit < lanes:
                    sign = constant([-1 if lane & bit else 1 for lane in range(lanes)])
                    order = [lane ^ bit for lane in range(lanes)]
                    vectors = [x.times_plus(sign, x.shuffle(order)) for x in vectors]
                else:
                    others = [vectors[(n ^ bit) // lanes] for n in starts]
                    pairs = zip(starts, vectors, others, strict=True)
                    vectors = [y - x if n & bit else x + y for n, x, y in pairs]
            for n, x in zip(starts, vectors, strict=True):
                (result + first + n).store(x)
                bounds.add(x)
        # Infinities may have met and made NaNs.
        with kernel.when(bounds.has_nan()), self._each_vector(kernel, source, stride) as (_, x, _):
            kernel.require(~(x.call("fabs") > _MAX_MIXED))
        return bounds

    def _encode(
        self, kernel: Kernel, first: Pointer, bounds: _Bounds, row: Value, depth: int
    ) -> None:
        least, steps = -128 if self.codes.dtype == "int8" else 0, 255
        if self.codes.dtype == "int16":  # As many as a sum has room for.
            steps = min(2**15 - 1, (2**31 - 1) // (_MAX_CODE * depth))
        low, span = bounds.range()
        scale, zero_point = (kernel.pointer(x) + row for x in (self.scales, self.zero_points))
        scale.store(span.like(1))
        zero_point.store(span.like(0))
        with kernel.when(kernel.index(self.only_floats).equals(0)):
            inverse = span.like(steps) / span.at_least(_LEAST_SPAN)
            zero = span.like(least) - (low * inverse).call("rint")
            scale.store(span * (1 / steps))
            zero_point.store(zero)
            codes = kernel.pointer(self.codes) + row * kernel.size(depth)
            with self._each_vector(kernel, first) as (strip, x, position):
                code = x.times_plus(inverse.splat(strip.lanes), zero.splat(strip.lanes))
                # The addition rounds to an integer, and leaves it in the low bits.
                bits = (code.at_most(least + steps) + 1.5 * 2**23).reinterpret("int32")
                strip.store(bits.convert(self.codes.dtype), codes, position)

    def _strip(self, target: Target) -> tuple[Strip, View]:
        """How vectors cover the last run of the floats' depth, and that depth."""
        (depth,) = coalesce([self.floats.axes(range(self.scales.rank - 1, self.floats.rank))])
        return Strip.covering(depth.shape[-1], 2 * target.lanes), depth

    @contextlib.contextmanager
    def _each_vector(
        self, kernel: Kernel, first: Pointer, stride: int | None = None
    ) -> Iterator[tuple[Strip, Value, Value]]:
        """Loop over a row, with each vector and its position."""
        strip, depth = self._strip(kernel.target)
        taps, run = depth.axes(range(depth.rank - 1)), kernel.size(depth.shape[-1])
        stride = depth.strides[-1] if stride is None else stride
        with kernel.block(kernel.index(0), taps.size, taps.size) as tap:
            if taps.size != 1:
                first += kernel.offset_table(taps.shape, taps.strides)[tap]
            with kernel.loop(0, run, strip.count) as start:
                column = start.at_most(run - strip.count)
                yield strip, strip.load(first, column, stride), tap * run + column


def _lesser(a: Value, b: Value) -> Value:
    return (b < a).choose(b, a)


def _greater(a: Value, b: Value) -> Value:
    return (b > a).choose(b, a)


class _Bounds:
    """Emits the search for the least range that holds a row and zero."""

    def __init__(self, kernel: Kernel, lanes: int) -> None:
        self._kernel, zero = kernel, kernel.literal(Type("float32", lanes), 0)
        self._low, self._high = Variable(zero), Variable(zero)
        self._nans = Variable(zero.reinterpret("int32"))

    def add(self, x: Value) -> None:
        self._low.set(_lesser(self._low.get(), x))
        self._high.set(_greater(self._high.get(), x))
        self._nans.set(self._nans.get() | (x - x).reinterpret("int32"))

    def has_nan(self) -> Value:
        return ~self._nans.get().equals(0).in_all_lanes()

    def range(self) -> tuple[Value, Value]:
        """Return its lower end and its length, which is NaN if the row holds one."""
        low = self._low.get().across_lanes(_lesser)
        span = self._high.get().across_lanes(_greater) - low
        self._kernel.require(span < math.inf)
        return low, self.has_nan().choose(span.like(math.nan), span)
