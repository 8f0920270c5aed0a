"""The gradient of a convolution's filters: a product that is as deep as there are pixels.

Its result is too small to divide among threads, so the pixels are cut into slices, each with its
own partial result. The slices are fixed by the shapes, and so is the rounding.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from ..emit import Pointer, Type, Value, Variable
from ..expressions import PRODUCED, Evaluator
from ..launch import Kernel, Launch
from ..memory import Buffer, View, coalesce
from ..sizes import ceil_div, maximum, minimum, scaled
from ..steps import FusingStep, Step
from ..target import Target
from .tiling import Tile

_ITEMS_WANTED = 32
_MIN_SLICE = 512  # Pixels. With fewer, adding up the partial results is a cost of its own.
_CHUNK = 128  # Pixels that are summed in registers.
_MAX_SLICE = 128 * _CHUNK
_BLOCK_ELEMENTS = 20 * 1024  # Of the sums that an item keeps on the stack.
_SPARSE_CHUNK = 64  # A bit of a mask for each pixel.
_MAX_SPARSE_SLICE = 4096


class Slices(NamedTuple):
    number: int
    length: int

    @staticmethod
    def of(pixels: int, blocks: int, chunk: int, longest: int) -> Slices:
        """Cut the pixels, given the number of work items for each slice."""
        wanted = minimum(ceil_div(_ITEMS_WANTED, blocks), ceil_div(pixels, _MIN_SLICE))
        length = ceil_div(pixels, maximum(wanted, ceil_div(pixels, longest)) * chunk) * chunk
        return Slices(ceil_div(pixels, length), length)


def _table(kernel: Kernel, view: View, axes: range) -> Pointer:
    (merged,) = coalesce([view.axes(axes)])
    return kernel.offset_table(merged.shape, merged.strides)


def _clear(kernel: Kernel, memory: Pointer, count: Value | int, lanes: int) -> None:
    with kernel.loop(0, count, lanes) as position:
        (memory + position).store(kernel.literal(Type(memory.element, lanes), 0))


class Blocking(NamedTuple):
    """How a dense filter gradient is cut into work items."""

    tile: Tile
    rows: int  # Of one item.
    slices: Slices

    @staticmethod
    def of(groups: int, pixels: int, rows: int, filters: int, tile: Tile) -> Blocking:
        tiles = ceil_div(rows, tile.rows)
        row_blocks = ceil_div(tiles, _BLOCK_ELEMENTS // (tile.rows * tile.width))
        blocks = groups * row_blocks * ceil_div(filters, tile.width)
        slices = Slices.of(pixels, blocks, _CHUNK, _MAX_SLICE)
        return Blocking(tile, ceil_div(tiles, row_blocks) * tile.rows, slices)


@dataclass(eq=False)
class FilterGradient(FusingStep):
    """produced[slice, group, row, filter] = the sum over a slice's pixels of windows * gradient."""

    windows: View  # (groups, *pixels, *rows)
    gradient: View  # (groups, *pixels, filters)
    blocking: Blocking

    def operands(self) -> Sequence[View]:
        return self.windows, self.gradient

    @property
    def _pixel_axes(self) -> range:
        return range(1, self.gradient.rank - 1)

    def launches(self, target: Target) -> list[Launch]:
        kernel, (tile, block, slices) = Kernel(target), self.blocking
        _, groups, rows, filters = self.shape
        pixels, lanes = math.prod(self.gradient.shape[1:-1]), tile.strip.lanes
        sums = kernel.scratch(self.gradient.dtype, _BLOCK_ELEMENTS)
        grid = slices.number, groups, ceil_div(filters, tile.width), ceil_div(rows, block)
        with kernel.flushing_subnormals(), kernel.grid(*grid) as (number, group, panel, row_block):
            last = kernel.size(filters - tile.strip.count)
            columns = [(panel * tile.width + x).at_most(last) for x in range(0, tile.width, lanes)]
            first_row = row_block * kernel.size(block)
            _clear(kernel, sums, kernel.size(block * tile.width), lanes)
            with kernel.block(number, slices.length, pixels, _CHUNK) as start:
                count = (kernel.size(pixels) - start).at_most(_CHUNK)
                packed = self._pack(kernel, group, columns, start, count)
                with kernel.block(row_block, block, rows, tile.rows) as row:
                    totals = sums + (row - first_row) * tile.width
                    self._add_tile(kernel, totals, packed, group, row, start, count)
            with kernel.block(row_block, block, rows) as row:
                pointers = {x: kernel.locate(x, [number, group, row]) for x in self.views()}
                for index, column in enumerate(columns):
                    total = (sums + (row - first_row) * tile.width + index * lanes).load(lanes)
                    evaluator = Evaluator(kernel, tile.strip, pointers, column, {PRODUCED: total})
                    evaluator.store(self.stores)
        turns = groups * tile.needed(rows, filters) * pixels
        return [kernel.launch("filter gradient", scaled(turns, tile.cycles_per_turn))]

    def _pack(
        self, kernel: Kernel, group: Value, columns: Sequence[Value], start: Value, count: Value
    ) -> Pointer:
        """Copy a chunk of one panel of the gradient to the stack, where it is contiguous."""
        tile, gradient = self.blocking.tile, self.gradient
        packed = kernel.scratch(gradient.dtype, _CHUNK * tile.width)
        table = _table(kernel, gradient, self._pixel_axes) + start
        with kernel.loop(0, count) as pixel:
            source = kernel.locate(gradient, [group]) + table[pixel]
            for index, column in enumerate(columns):
                vector = tile.strip.load(source, column, gradient.strides[-1])
                (packed + pixel * tile.width + index * tile.strip.lanes).store(vector)
        return packed

    def _add_tile(
        self,
        kernel: Kernel,
        totals: Pointer,
        packed: Pointer,
        group: Value,
        first_row: Value,
        start: Value,
        count: Value,
    ) -> None:
        tile, windows, lanes = self.blocking.tile, self.windows, self.blocking.tile.strip.lanes
        row_offsets = _table(kernel, windows, range(self._pixel_axes.stop, windows.rank))
        base, last = kernel.locate(windows, [group]), kernel.size(self.shape[2] - 1)
        lefts = [base + row_offsets[(first_row + row).at_most(last)] for row in range(tile.rows)]
        pixel_offsets = _table(kernel, windows, self._pixel_axes) + start
        zero = kernel.literal(Type(windows.dtype, lanes), 0)
        sums = [[Variable(zero) for _ in range(tile.vectors)] for _ in lefts]
        with kernel.loop(0, count) as pixel:
            offset, right = kernel.index(pixel_offsets[pixel]), packed + pixel * tile.width
            vectors = [(right + lane).load(lanes) for lane in range(0, tile.width, lanes)]
            for left, row in zip(lefts, sums, strict=True):
                factor = left[offset].splat(lanes)
                for total, vector in zip(row, vectors, strict=True):
                    total.set(factor.times_plus(vector, total.get()))
        for index, total in enumerate(total for row in sums for total in row):
            place = totals + index * lanes
            place.store(place.load(lanes) + total.get())


@dataclass(eq=False)
class SparseFilterGradient(Step):
    """The same sums without the terms whose gradient is zero. The windows must be finite.

    Vectors run along the windows' channels. For each filter, a window's worth of sums stays in
    registers while the pixels with a gradient are visited.
    """

    windows: View  # (blocks, *pixels, *taps, a block's channels), which fill whole vectors
    gradient: View  # (*pixels, filters), with a vector of filters or more
    partials: View  # (slices, blocks, filters, taps * a block's channels)
    slices: Slices

    @staticmethod
    def slices_for(pixels: int, blocks: int, filters: int, target: Target) -> Slices:
        items = blocks * ceil_div(filters, target.lanes)
        return Slices.of(pixels, items, _SPARSE_CHUNK, _MAX_SPARSE_SLICE)

    def reads(self) -> set[Buffer]:
        return {self.windows.buffer, self.gradient.buffer}

    def writes(self) -> set[Buffer]:
        return {self.partials.buffer}

    def launches(self, target: Target) -> list[Launch]:
        kernel, lanes, windows = Kernel(target), target.lanes, self.windows
        _, blocks, filters, width = self.partials.shape
        pixels, rank = math.prod(self.gradient.shape[:-1]), self.gradient.rank
        sums = kernel.scratch("float32", lanes * width)
        grid = self.slices.number, blocks, ceil_div(filters, lanes)
        with kernel.flushing_subnormals(), kernel.grid(*grid) as (number, block, strip):
            first = (strip * lanes).at_most(kernel.size(filters - lanes))
            _clear(kernel, sums, lanes * width, lanes)
            with kernel.block(number, self.slices.length, pixels, _SPARSE_CHUNK) as start:
                count = (kernel.size(pixels) - start).at_most(_SPARSE_CHUNK)
                packed, masks = self._pack(kernel, first, start, count)
                table = _table(kernel, windows, range(1, rank)) + start
                source = kernel.locate(windows, [block])
                with kernel.loop(0, lanes) as lane:
                    totals = sums + lane * width
                    self._add_filter(kernel, totals, packed + lane, masks[lane], source, table)
            result = kernel.locate(self.partials, [number, block, first])
            with kernel.loop(0, lanes * width, lanes) as position:
                (result + position).store((sums + position).load(lanes))
        vectors = pixels * blocks * filters * width // lanes
        return [kernel.launch("sparse filter gradient", vectors // 6)]

    def _pack(
        self, kernel: Kernel, first: Value, start: Value, count: Value
    ) -> tuple[Pointer, Pointer]:
        """Copy a chunk of a vector of filters, and mark each filter's pixels that are not zero."""
        gradient, lanes = self.gradient, kernel.target.lanes
        packed = kernel.scratch("float32", _SPARSE_CHUNK * lanes)
        masks, bits = kernel.scratch("uint64", lanes), Type("uint64", lanes)
        table = _table(kernel, gradient, range(gradient.rank - 1)) + start
        marks, bit = Variable(kernel.literal(bits, 0)), Variable(kernel.literal(bits, 1))
        with kernel.loop(0, count) as pixel:
            vector = (kernel.pointer(gradient) + table[pixel] + first).load(lanes)
            (packed + pixel * lanes).store(vector)
            marks.set(vector.differs(0).choose(marks.get() | bit.get(), marks.get()))
            bit.set(bit.get() + bit.get())
        masks.store(marks.get())
        return packed, masks

    def _add_filter(
        self,
        kernel: Kernel,
        totals: Pointer,
        factors: Pointer,
        mask: Value,
        source: Pointer,
        table: Pointer,
    ) -> None:
        lanes, window = (
            kernel.target.lanes,
            self.windows.axes(range(self.gradient.rank, self.windows.rank)),
        )
        starts = [0]
        for extent, stride in zip(window.shape[:-1], window.strides, strict=False):
            starts = [start + tap * stride for start in starts for tap in range(extent)]
        places = [start + lane for start in starts for lane in range(0, window.shape[-1], lanes)]
        sums = [Variable((totals + index * lanes).load(lanes)) for index in range(len(places))]
        remaining = Variable(mask)
        with kernel.repeat() as leave_if:
            leave_if(remaining.get().equals(0))
            kernel.declare("i64 @llvm.cttz.i64(i64, i1)")
            pixel = kernel.value(Type("int64"), f"call i64 @llvm.cttz.i64({remaining.get()}, i1 1)")
            remaining.set(remaining.get() & (remaining.get() - 1))
            factor, corner = factors[pixel * lanes].splat(lanes), source + table[pixel]
            for total, place in zip(sums, places, strict=True):
                total.set(factor.times_plus((corner + place).load(lanes), total.get()))
        for index, total in enumerate(sums):
            (totals + index * lanes).store(total.get())
