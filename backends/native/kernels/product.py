"""The register-tiled kernel behind every matrix product and dense convolution.

Rows are addressed through offset tables, so strides, dilation, groups and transposes need no
copy of the input.
"""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Sequence
from dataclasses import dataclass

from ..emit import Pointer, Type, Value, Variable
from ..expressions import PRODUCED, Evaluator, cost_of
from ..launch import Kernel, Launch
from ..memory import View, coalesce
from ..sizes import ceil_div, estimate, highest, is_open, minimum, one_if_at_least, scaled
from ..steps import Cut, FusingStep, Step
from ..target import Target
from .sums import Carry
from .tiling import Tile, choose_blocks

_LINE_ELEMENTS = 16
_MAX_UNROLLED_EPILOGUE = 12  # A costlier one loops over the tile, to keep the code small.
_MIN_PREFETCHED_ELEMENTS = 16 * 1024
_OPEN_PREFETCH = 3 * _LINE_ELEMENTS
_SHORT_TILES = 1, 3
_INDEPENDENT_SUMS = 8  # With fewer, each multiply-add waits for the one before it.
_MAX_PLAIN_DEPTH = 4096
_TURNS_PER_CARRY = 256


@dataclass(eq=False)
class Product(FusingStep):
    """produced[batch, row, column] = the sum over depth of left * right.

    The step's shape is (*batch, *rows, columns).
    """

    left: View  # (*batch, *rows, *depth)
    right: View  # (*batch, panels, depth, the tile's width)
    tile: Tile
    label: str

    def operands(self) -> Sequence[View]:
        return self.left, self.right

    def divided(self, cut: Cut) -> Step | None:
        if len(self.shape) == 1:
            return None
        right = cut(self.right, whole=self.right.rank == 3)
        return self.with_views(cut, left=cut(self.left), right=right)

    def launches(self, target: Target) -> list[Launch]:
        # An open batch is often far shorter than a tile. Each shape uses one of these launches.
        rows = math.prod(self.shape[self.right.rank - 3 : -1])
        is_batch = is_open(rows) and estimate(rows) < self.tile.rows
        heights = [x for x in _SHORT_TILES if is_batch and x < self.tile.rows]
        launches, is_served = [], 0
        for height in (*heights, self.tile.rows):
            fits = one_if_at_least(height, rows) if height in heights else 1
            kernel = Kernel(target)
            with kernel.flushing_subnormals():
                cycles = _ProductWriter(kernel, self, self.tile._replace(rows=height)).emit()
            launch = kernel.launch(self.label, cycles * (fits - is_served))
            launches.append(dataclasses.replace(launch, items=launch.items * (fits - is_served)))
            is_served = fits
        return launches


class _ProductWriter:
    def __init__(self, kernel: Kernel, step: Product, tile: Tile) -> None:
        self._kernel, self._step = kernel, step
        *batch, self._panels, self._depth, _ = step.right.shape
        self._batch_rank, self._row_rank = len(batch), len(step.shape) - 1
        self._batches = math.prod(batch)
        self._rows = math.prod(step.shape[len(batch) : -1])
        self._columns = step.shape[-1]
        self._tile = tile
        if not is_open(self._rows):  # The step may have lost rows since its tile was chosen.
            height = ceil_div(self._rows, ceil_div(self._rows, tile.rows))
            self._tile = tile._replace(rows=height)

        # The depth is a list of taps, each the start of a contiguous run.
        (taps,) = coalesce([step.left.axes(range(self._row_rank, step.left.rank))])
        contiguous = taps.strides[-1:] == (1,)
        self._run = taps.shape[-1] if contiguous else 1
        self._taps = taps.axes(range(taps.rank - contiguous))
        self._unroll = next(count for count in (2, 3, 1) if self._run % count == 0)

        covered = ceil_div(step.left.nbytes // 4, estimate(self._batches) * estimate(self._rows))
        self._blocks = choose_blocks(
            self._batches,
            self._rows,
            self._panels,
            self._tile,
            self._depth,
            self._depth if is_open(self._depth) else min(covered, self._depth),
        )

    def emit(self) -> int:
        """Write the kernel, and estimate its cycles."""
        kernel, step, tile, blocks = self._kernel, self._step, self._tile, self._blocks
        panel_size = kernel.size(self._depth * tile.width)
        grid = ceil_div(self._rows, blocks.rows), ceil_div(self._panels, blocks.panels)
        with kernel.grid(self._batches, *grid) as (batch, row_block, panel_block):
            right = kernel.locate(step.right, kernel.unravel(batch, step.shape[: self._batch_rank]))
            ahead = Variable((panel_block + 1) * kernel.size(blocks.panels) * panel_size)
            # With one block of panels, the next layer's weights follow. Each item fetches a share.
            share = self._panels * self._depth * tile.width // grid[0] * one_if_at_least(1, grid[1])
            ahead.set(ahead.get() + row_block * kernel.size(share))
            first_of_batch = batch * kernel.size(self._rows)
            last_row = first_of_batch + kernel.size(self._rows - 1)
            with kernel.block(row_block, blocks.rows, self._rows, tile.rows) as row_in_batch:
                first_row = first_of_batch + row_in_batch
                # A tile that hangs over the end repeats the last row.
                rows = [(first_row + row).at_most(last_row) for row in range(tile.rows)]
                lefts = self._row_pointers(step.left, rows)
                with kernel.block(panel_block, blocks.panels, self._panels) as panel:
                    sums = self._multiply(lefts, right, panel * panel_size, ahead)
                    if cost_of(step.nodes) <= _MAX_UNROLLED_EPILOGUE:
                        self._finish(rows, panel, sums)
                    else:
                        count = (last_row - first_row + 1).at_most(tile.rows)
                        for row, values in kernel.each_row(sums, count):
                            self._finish([first_row + row], panel, [values])
        tiles = self._batches * tile.needed(self._rows, self._columns)
        return scaled(tiles * (self._depth + 4), tile.cycles_per_turn)

    def _row_pointers(self, view: View, rows: Sequence[Value]) -> list[Pointer]:
        kernel = self._kernel
        base = kernel.pointer(view)
        (merged,) = coalesce([view.axes(range(self._row_rank))])
        if all(stride == 0 for stride in merged.strides):
            return [base] * len(rows)
        table = kernel.offset_table(merged.shape, merged.strides)
        return [base + table[row] for row in rows]

    def _multiply(
        self, lefts: Sequence[Pointer], right: Pointer, start: Value, ahead: Variable
    ) -> list[list[Value]]:
        kernel, tile, lanes = self._kernel, self._tile, self._tile.strip.lanes
        zero = kernel.literal(Type("float32", lanes), 0)
        # A small tile has a set of sums for each unrolled turn.
        sets = self._unroll if tile.rows * tile.vectors < _INDEPENDENT_SUMS else 1
        sums = [[Variable(zero) for _ in range(tile.vectors)] for _ in range(sets * tile.rows)]
        cursor = Variable(start)
        taps, carry = self._taps, None
        if highest(self._depth) > _MAX_PLAIN_DEPTH:
            is_long = one_if_at_least(self._depth, _MAX_PLAIN_DEPTH + 1)
            carry = Carry(kernel, [x for row in sums for x in row], _TURNS_PER_CARRY, is_long)
        with kernel.block(kernel.index(0), taps.size, taps.size) as tap:
            first = kernel.index(0)
            if taps.size != 1:
                first = kernel.index(kernel.offset_table(taps.shape, taps.strides)[tap])
            with kernel.loop(first, first + kernel.size(self._run), self._unroll) as position:
                self._prefetch(right, ahead)
                weights = right + cursor.get()
                cursor.set(cursor.get() + self._unroll * tile.width)
                factors = [left + position for left in lefts]
                totals = [[total.get() for total in row] for row in sums]
                for turn in range(self._unroll):
                    starts = range(turn * tile.width, (turn + 1) * tile.width, lanes)
                    vectors = [(weights + lane).load(lanes) for lane in starts]
                    for row, factor in zip(totals[turn % sets :: sets], factors, strict=True):
                        spread = factor[turn].splat(lanes)
                        row[:] = map(spread.times_plus, vectors, row)
                for variables, values in zip(sums, totals, strict=True):
                    for variable, value in zip(variables, values, strict=True):
                        variable.set(value)
                if carry:
                    carry.end_turn()
        if carry:
            carry.finish()
        totals = [[total.get() for total in row] for row in sums]
        return [
            [sum(terms[1:], terms[0]) for terms in zip(*totals[first : first + sets], strict=True)]
            for first in range(0, len(totals), sets)
        ]

    def _prefetch(self, right: Pointer, ahead: Variable) -> None:
        """Fetch the panels that come next, at a pace that ends with the use of these."""
        row_tiles = ceil_div(minimum(self._rows, self._blocks.rows), self._tile.rows)
        row_tiles += one_if_at_least(self._blocks.panels, self._panels) * (
            ceil_div(self._rows, self._tile.rows) - row_tiles
        )
        if row_tiles == 1 or estimate(self._step.right.buffer.size) < _MIN_PREFETCHED_ELEMENTS:
            return
        pace = ceil_div(self._unroll * self._tile.width, row_tiles)
        for line in range(0, _OPEN_PREFETCH if is_open(pace) else pace, _LINE_ELEMENTS):
            (right + ahead.get() + line).prefetch()
        ahead.set(ahead.get() + self._kernel.size(pace))

    def _finish(self, rows: Sequence[Value], panel: Value, sums: Sequence[Sequence[Value]]) -> None:
        kernel, step, tile = self._kernel, self._step, self._tile
        first = panel * tile.width
        columns = [first + lane for lane in range(0, tile.width, tile.strip.lanes)]
        if self._columns % tile.width != 0:
            last = kernel.size(self._columns - tile.strip.count)
            columns = [column.at_most(last) for column in columns]
        pointers = {view: self._row_pointers(view, rows) for view in step.views()}
        for number, values in enumerate(sums):
            row = {view: each[number] for view, each in pointers.items()}
            for column, value in zip(columns, values, strict=True):
                Evaluator(kernel, tile.strip, row, column, {PRODUCED: value}).store(step.stores)
