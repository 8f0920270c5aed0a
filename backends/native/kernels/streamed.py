"""A product whose right operand changes from run to run, so that packing it ahead gains nothing.

A work item copies a chunk of one panel to its stack, transposing it if need be, and multiplies a
block of rows by it. The left operand is read in place, whatever its strides. These are the products
of a training step: neither a transposed weight nor a transposed activation is ever stored.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from ..emit import Pointer, Type, Value, Variable
from ..expressions import PRODUCED, Evaluator, cost_of
from ..launch import Kernel, Launch, Strip
from ..memory import View, coalesce
from ..running.threads import available_threads
from ..sizes import ceil_div, estimate, highest, is_open, least_extent, maximum, minimum, scaled
from ..steps import Cut, FusingStep, Step
from ..target import Target
from . import rounding
from .dots import bfloat16_dot, multiplies_bfloat16
from .tiling import Tile
from .transposition import transposed

_CHUNK = 128  # Of the depth. It is summed in registers, and its panel fits the first-level cache.
_TURNS_PER_PREFETCH = 32
_MAX_PLAIN_DEPTH = 128 * _CHUNK  # Deeper sums are carried in float64.
_MAX_BLOCK_ROWS = 256
_MIN_BLOCK_ROWS = 32  # With fewer, packing is a large part of the work.
_ITEMS_PER_THREAD = 4
_MIN_SLICE, _ITEMS_WANTED = 512, 16
_MAX_UNROLLED_EPILOGUE = 4
_MAX_TILE = 8
_MAX_PACKED_VECTORS = 4  # A wider panel would not fit the first-level cache.
_MAX_TILES_IN_PLACE = 2
_MIN_ROUNDED_SIDE = 48
_OPEN_ROWS = 840  # Every height of tile divides it.
_LINE_BYTES = 64
_MIN_PREFETCHED_BYTES = 64 * 1024


@functools.lru_cache(maxsize=1024)
def _best_tile(rows: int, columns: int, target: Target) -> Tile:
    strip = Strip.covering(columns, target.lanes)
    widest = _MAX_PACKED_VECTORS if rows > _MAX_TILES_IN_PLACE else _MAX_TILE
    tiles = [
        Tile(height, vectors, strip)
        for height in range(1, min(rows, _MAX_TILE) + 1)
        for vectors in range(1, min(ceil_div(columns, strip.lanes), widest) + 1)
        if (height + (height > 1)) * vectors + 1 <= target.registers
    ]

    def cycles(tile: Tile) -> float:
        sums, loads = tile.rows * tile.vectors, tile.rows + tile.vectors
        return tile.needed(rows, columns) * (max(sums, loads, 9) + loads / 4)

    return min(tiles, key=cycles)


def slices_for(batches: int, rows: int, depth: int, columns: int) -> int:
    """Count the parts into which to cut the depth, where the result is too small to share out.

    It depends on the shapes alone, and so does the rounding.
    """
    if is_open(depth):
        return 1
    items = estimate(batches) * ceil_div(estimate(rows), 64) * ceil_div(estimate(columns), 64)
    count = max(1, min(_ITEMS_WANTED // (2 * items) * 2, depth // _MIN_SLICE))
    return ceil_div(depth, ceil_div(depth, count))


@dataclass(eq=False)
class StreamedProduct(FusingStep):
    """produced[batch, row, column] = the sum over depth of left * right.

    The step's shape is (*batch, *rows, columns). If it is sliced, each position along the first
    axis of the batch sums its own share of the depth.
    """

    left: View  # (*batch, *rows, *depth)
    right: View  # (*batch, depth, columns)
    label: str
    is_sliced: bool = False
    may_round: bool = False
    """Whether the operands may be rounded to bfloat16."""

    def operands(self) -> Sequence[View]:
        return self.left, self.right

    def divided(self, cut: Cut) -> Step | None:
        if len(self.shape) == 1 or self.is_sliced:
            return None
        right = cut(self.right, whole=self.right.rank == 2)
        return self.with_views(cut, left=cut(self.left), right=right)

    def launches(self, target: Target) -> list[Launch]:
        kernel = Kernel(target)
        with kernel.flushing_subnormals():
            cycles = (writer := _Writer(kernel, self)).emit()
        return [kernel.launch(self.label + " in bfloat16" * writer.rounds, cycles)]


class _Chunk(NamedTuple):
    """A stretch of the depth."""

    start: Value
    length: Value
    is_first: Value
    is_last: Value
    following: Pointer  # The corner of the part of the right operand that is likely to come next.


class _Writer:
    def __init__(self, kernel: Kernel, step: StreamedProduct) -> None:
        self._kernel, self._step, self._dtype = kernel, step, step.right.dtype
        *batch, depth, self._columns = step.right.shape
        self._batch, self._row_axes = batch, range(len(batch), len(step.shape) - 1)
        self._rows = math.prod(step.shape[len(batch) : -1])
        self._length = ceil_div(depth, batch[0]) if step.is_sliced else depth
        target = kernel.target.for_elements(self._dtype)
        rows = _OPEN_ROWS if is_open(self._rows) else self._rows
        columns = 2 * target.lanes if is_open(self._columns) else self._columns
        strip = Strip.covering(self._columns, target.lanes)
        self._tile = tile = _best_tile(rows, columns, target)._replace(strip=strip)
        self._panels = ceil_div(self._columns, tile.width)

        tiles = ceil_div(self._rows, tile.rows)
        wanted = ceil_div(_ITEMS_PER_THREAD * available_threads(), math.prod(batch) * self._panels)
        blocks = minimum(wanted, maximum(1, self._rows // _MIN_BLOCK_ROWS))
        blocks = maximum(blocks, ceil_div(tiles, _MAX_BLOCK_ROWS // tile.rows))
        self._block = ceil_div(tiles, blocks) * tile.rows
        self.rounds = step.may_round and self._gains_by_rounding()
        self._most = most = rounding.CHUNK if self.rounds else _CHUNK
        self._has_chunks = highest(self._length) > most
        self._chunk = ceil_div(self._length, ceil_div(self._length, most) * 16) * 16
        self._line = _LINE_BYTES * 8 // Type(self._dtype).bits
        # A panel that few tiles read is not worth copying.
        is_dense = step.right.strides[-1] == 1 and strip.count == strip.lanes
        is_reused = is_open(tiles) or tiles > _MAX_TILES_IN_PLACE
        self._packs = not is_dense or (is_reused and not self.rounds)

    def _gains_by_rounding(self) -> bool:
        """Rounding takes a pass over each operand, which only a large enough product repays."""
        left, depth = self._step.left, self._step.right.shape[-2]
        (rows,) = coalesce([left.axes(self._row_axes)])
        is_transposed = rows.strides == (1,) and least_extent(self._rows) >= rounding.ROW_LANES
        return (
            multiplies_bfloat16(self._kernel.target)
            and (left.strides[-1] == 1 or is_transposed)
            and depth % 2 == 0
            and self._length % 2 == 0
            and least_extent(depth) >= rounding.DEPTH_LANES
            and min(estimate(self._rows), estimate(self._columns)) >= _MIN_ROUNDED_SIDE
        )

    def emit(self) -> int:
        """Write the kernel, and estimate its cycles."""
        kernel, step, tile = self._kernel, self._step, self._tile
        grid = *self._batch, ceil_div(self._rows, self._block), self._panels
        with kernel.grid(*grid) as (*batch, block, panel):
            last_column = kernel.size(self._columns - tile.strip.count)
            starts = range(0, tile.width, tile.strip.lanes)
            columns = [(panel * tile.width + x).at_most(last_column) for x in starts]
            first, stop = kernel.index(0), kernel.size(step.right.shape[-2])
            if step.is_sliced:
                first = batch[0] * kernel.size(self._length)
                stop = stop.at_most(first + kernel.size(self._length))
            length = kernel.size(self._chunk)
            with kernel.loop(first, stop, length) as start:
                is_last = (start + length >= stop) | (not self._has_chunks)
                row = is_last.choose(first, start + length)
                column = is_last.choose(columns[0] + tile.width, columns[0])
                following = kernel.locate(step.right, [*batch, row, column])
                count = (stop - start).at_most(length)
                chunk = _Chunk(start, count, start.equals(first), is_last, following)
                self._multiply_block(batch, block, columns, chunk)
        tiles = math.prod(self._batch) * tile.needed(self._rows, self._columns)
        return scaled(tiles * (self._length // (1 + self.rounds) + 4), tile.cycles_per_turn)

    def _multiply_block(
        self, batch: Sequence[Value], block: Value, columns: Sequence[Value], chunk: _Chunk
    ) -> None:
        kernel, step, tile = self._kernel, self._step, self._tile
        panel = self._panel(batch, columns, chunk.start, chunk.length)
        words = self.rounds and rounding.rounded_panel(
            kernel, *panel, chunk.length, tile.strip.lanes
        )
        last_row, fetched = kernel.size(self._rows - 1), Variable(kernel.index(0))
        with kernel.block(block, self._block, self._rows, tile.rows) as row:
            height = (last_row - row + 1).at_most(tile.rows)
            with kernel.when(chunk.is_last):
                self._prefetch_epilogue(batch, row, height, columns)
            # A tile that hangs over the end repeats the last row.
            rows = [(row + number).at_most(last_row) for number in range(tile.rows)]
            lefts = [self._row(step.left, batch, each) for each in rows]
            if words:
                sums = self._multiply_words(
                    *self._rounded(batch, rows, chunk), words, chunk, fetched
                )
            else:
                sums = self._multiply(lefts, *panel, chunk, fetched)
            if self._has_chunks:
                place = row - block * kernel.size(self._block)
                self._carry([x for line in sums for x in line], place, chunk)
            with kernel.when(chunk.is_last):
                values = [[x.get() for x in line] for line in sums]
                is_cheap = cost_of(step.nodes) <= _MAX_UNROLLED_EPILOGUE
                for number, line in kernel.each_row(values, None if is_cheap else height):
                    self._finish(batch, (row + number).at_most(last_row), columns, line)

    def _offset(self, view: View, axes: range, position: Value) -> Value:
        """Turn a row-major position along some axes into an offset."""
        (merged,) = coalesce([view.axes(axes)])
        if merged.rank > 1:
            table = self._kernel.offset_table(merged.shape, merged.strides)
            return self._kernel.index(table[position])
        stride = sum(merged.strides)
        return position * (stride if stride in (0, 1) else self._kernel.size(stride))

    def _row(self, view: View, batch: Sequence[Value], row: Value) -> Pointer:
        return self._kernel.locate(view, batch) + self._offset(view, self._row_axes, row)

    def _panel(
        self, batch: Sequence[Value], columns: Sequence[Value], start: Value, count: Value
    ) -> tuple[list[Pointer], Value | int]:
        """Address a chunk of a panel: where each vector starts, and the distance between rows."""
        kernel, right, (_, _, strip) = self._kernel, self._step.right, self._tile
        if not self._packs:
            corner = kernel.locate(right, [*batch, start])
            return [corner + column for column in columns], kernel.size(right.strides[-2])
        width = self._tile.width
        packed = (
            kernel.scratch(self._dtype, (strip.lanes + self._most) * width) + strip.lanes * width
        )
        vectors = [packed + lane for lane in range(0, width, strip.lanes)]
        is_transposed = right.strides[-2] == 1 and right.strides[-1] not in (0, 1)
        if is_transposed and least_extent(right.shape[-2]) >= strip.lanes:
            self._transpose(kernel.locate(right, batch), columns[0], start, count, packed)
            return vectors, width
        with kernel.loop(0, count) as position:
            source = kernel.locate(right, [*batch, start + position])
            for column, vector in zip(columns, vectors, strict=True):
                (vector + position * width).store(strip.load(source, column, right.strides[-1]))
        return vectors, width

    def _transpose(
        self, matrix: Pointer, first_column: Value, start: Value, count: Value, packed: Pointer
    ) -> None:
        """Pack square by square. The last one steps back, perhaps to before the chunk."""
        kernel, right, width = self._kernel, self._step.right, self._tile.width
        lanes, used = self._tile.strip.lanes, self._tile.strip.count
        pitch = kernel.size(right.strides[-1])
        with kernel.loop(0, width, lanes) as lane:
            column = (first_column + lane).at_most(kernel.size(self._columns - used))
            with kernel.loop(0, count, lanes) as position:
                position = (start + position).at_most(kernel.size(right.shape[-2] - lanes))
                source, square = matrix + (column * pitch + position), []
                for number in range(lanes):
                    square.append(source.load(lanes))
                    source += pitch * minimum(maximum(used - 1 - number, 0), 1)
                place = packed + ((position - start) * width + lane)
                for number, vector in enumerate(transposed(square)):
                    (place + number * width).store(vector)

    def _multiply(
        self,
        lefts: Sequence[Pointer],
        rights: Sequence[Pointer],
        pitch: Value | int,
        chunk: _Chunk,
        fetched: Variable,
    ) -> list[list[Variable]]:
        kernel, left, lanes = self._kernel, self._step.left, self._tile.strip.lanes
        zero = kernel.literal(Type(self._dtype, lanes), 0)
        sums = [[Variable(zero) for _ in rights] for _ in lefts]
        depth_axes = range(self._row_axes.stop, left.rank)
        row_stride = left.strides[self._row_axes[-1]] if self._row_axes else 0
        with kernel.loop(0, chunk.length, _TURNS_PER_PREFETCH) as first:
            self._prefetch_panel(chunk.following, fetched)
            if row_stride not in (0, 1):  # These rows of the next tile.
                ahead = self._offset(left, depth_axes, chunk.start + first)
                ahead += kernel.size(self._tile.rows * row_stride)
                for pointer in lefts:
                    for line in range(0, _TURNS_PER_PREFETCH, self._line):
                        (pointer + ahead + line).prefetch()
            with kernel.loop(first, (first + _TURNS_PER_PREFETCH).at_most(chunk.length)) as turn:
                offset = self._offset(left, depth_axes, chunk.start + turn)
                if row_stride == 1:
                    (lefts[-1] + offset + self._line).prefetch()
                vectors = [(right + turn * pitch).load(lanes) for right in rights]
                for pointer, totals in zip(lefts, sums, strict=True):
                    factor = pointer[offset].splat(lanes)
                    for total, vector in zip(totals, vectors, strict=True):
                        total.set(factor.times_plus(vector, total.get()))
        return sums

    def _rounded(
        self, batch: Sequence[Value], rows: Sequence[Value], chunk: _Chunk
    ) -> tuple[list[Pointer], int]:
        """Round a tile's rows. Return each one's first word, and the distance between its words."""
        kernel, left = self._kernel, self._step.left
        if left.strides[-1] == 1:
            starts = [self._row(left, batch, row) + chunk.start for row in rows]
            ahead = kernel.size(len(rows) * left.strides[-2])
            return rounding.rounded_rows(kernel, starts, chunk.length, ahead), 1
        first = rows[0].at_most(kernel.size(self._rows - rounding.ROW_LANES))
        pitch = kernel.size(left.strides[-1])
        corner = self._row(left, batch, first) + chunk.start * pitch
        words = rounding.rounded_columns(kernel, corner, pitch, chunk.length)
        return [words + (row - first) for row in rows], rounding.ROW_LANES

    def _multiply_words(
        self, lefts: Sequence[Pointer], pitch: int, panel: Pointer, chunk: _Chunk, fetched: Variable
    ) -> list[list[Variable]]:
        kernel, tile, lanes = self._kernel, self._tile, self._tile.strip.lanes
        dot, zero = bfloat16_dot(kernel.target), kernel.literal(Type("float32", lanes), 0)
        sums = [[Variable(zero) for _ in range(tile.vectors)] for _ in lefts]
        turns, period = chunk.length >> 1, _TURNS_PER_PREFETCH // 2
        with kernel.loop(0, turns, period) as first:
            self._prefetch_panel(chunk.following, fetched)
            with kernel.loop(first, (first + period).at_most(turns)) as turn:
                row = panel + turn * tile.width
                vectors = [(row + lane).load(lanes) for lane in range(0, tile.width, lanes)]
                for pointer, totals in zip(lefts, sums, strict=True):
                    factor = pointer[turn * pitch].splat(lanes)
                    for total, vector in zip(totals, vectors, strict=True):
                        total.set(dot.add(factor, vector, total.get()))
        return sums

    def _prefetch_panel(self, corner: Pointer, fetched: Variable) -> None:
        """Fetch some lines of the next chunk, at a pace that ends with the use of this one."""
        kernel, right, width = self._kernel, self._step.right, self._tile.width
        lines = width * _TURNS_PER_PREFETCH // self._line
        pace = kernel.size(ceil_div(lines, self._block // self._tile.rows))
        with kernel.loop(fetched.get(), fetched.get() + pace) as number:
            number = number.convert("uint32")
            if right.strides[-1] == 1:
                across = ceil_div(width, self._line)
                run, line, pitch = number // across, number % across, right.strides[-2]
            else:
                run, line, pitch = number % width, number // width, right.strides[-1]
            offset = kernel.index(run) * kernel.size(pitch) + kernel.index(line) * self._line
            (corner + offset).prefetch()
        fetched.set(fetched.get() + pace)

    def _prefetch_epilogue(
        self, batch: Sequence[Value], first_row: Value, height: Value, columns: Sequence[Value]
    ) -> None:
        """Fetch what the epilogue will touch, while the tile is multiplied."""
        dense = [x for x in self._step.views() if x.strides[-1] == 1]
        if views := [x for x in dense if x.nbytes >= _MIN_PREFETCHED_BYTES]:
            with self._kernel.loop(first_row, first_row + height) as row:
                for pointer in [self._row(view, batch, row) for view in views]:
                    for column in columns[:: self._line // self._tile.strip.lanes]:
                        (pointer + column).prefetch()

    def _carry(self, sums: Sequence[Variable], row: Value, chunk: _Chunk) -> None:
        """Add a chunk's sums to those of the chunks before it. The last leaves them in `sums`."""
        kernel, tile, lanes = self._kernel, self._tile, self._tile.strip.lanes
        dtype = "float64" if highest(self._length) > _MAX_PLAIN_DEPTH else self._dtype
        rows = tile.rows if self._rows == tile.rows else _MAX_BLOCK_ROWS
        totals = kernel.scratch(dtype, rows * tile.width) + row * tile.width
        places = [totals + number * lanes for number in range(len(sums))]

        def total_of(running: Variable, place: Pointer) -> Value:
            return running.get().convert(dtype) + place.load(lanes)

        with kernel.when(chunk.is_first):
            for place in places:
                place.store(kernel.literal(Type(dtype, lanes), 0))
        with kernel.when(~chunk.is_last):
            for running, place in zip(sums, places, strict=True):
                place.store(total_of(running, place))
        with kernel.when(chunk.is_last):
            for running, place in zip(sums, places, strict=True):
                running.set(total_of(running, place).convert(self._dtype))

    def _finish(
        self, batch: Sequence[Value], row: Value, columns: Sequence[Value], sums: Sequence[Value]
    ) -> None:
        step, strip = self._step, self._tile.strip
        pointers = {view: self._row(view, batch, row) for view in step.views()}
        for column, value in zip(columns, sums, strict=True):
            Evaluator(self._kernel, strip, pointers, column, {PRODUCED: value}).store(step.stores)
