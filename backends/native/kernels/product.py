"""The register-tiled kernel behind every matrix product and dense convolution.

Rows are addressed through offset tables, so strides, dilation, groups and transposes need no
copy of the input.
"""

from __future__ import annotations

import dataclasses
import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from ..emit import Pointer, Type, Value, Variable
from ..expressions import PRODUCED, Evaluator, cost_of
from ..launch import Kernel, Launch
from ..memory import View, coalesce, itemsize
from ..sizes import ceil_div, estimate, highest, is_open, minimum, one_if_at_least, scaled
from ..steps import Cut, FusingStep, Step
from ..target import Target
from .dots import Dot, plain, widening
from .sums import Carry
from .tiling import Tile, choose_blocks

_LINE_ELEMENTS = 16
_MAX_UNROLLED_EPILOGUE = 12  # A costlier one loops over the tile, to keep the code small.
_MIN_PREFETCHED_ELEMENTS = 16 * 1024
_MIN_PREFETCHED_RESULT = 512 * 1024
_OPEN_PREFETCH = 3 * _LINE_ELEMENTS
FEW_ROWS = 3
_SHORT_TILES = 1, FEW_ROWS
_INDEPENDENT_SUMS = 8  # With fewer, each multiply-add waits for the one before it.
_MAX_PLAIN_DEPTH = 4096
_TURNS_PER_CARRY = 256


class FewRows(NamedTuple):
    """What a narrow product of an open batch multiplies when it has at most FEW_ROWS rows."""

    applies: int  # An open size: 1 or 0.
    left: View  # In float32.


@dataclass(eq=False)
class Product(FusingStep):
    """produced[batch, row, column] = the sum over depth of left * right.

    The step's shape is (*batch, *rows, columns).
    """

    left: View  # (*batch, *rows, *depth)
    right: View  # (*batch, panels, depth / the dot's group, the tile's width)
    tile: Tile
    label: str
    dot: Dot = plain("float32")  # noqa: RUF009 - It is frozen.
    produces: str = "float32"
    few_rows: FewRows | None = None

    def operands(self) -> Sequence[View]:
        return self.left, self.right, *(self.few_rows[1:] if self.few_rows else ())

    def with_rows(self, change: Callable[[View], View], right: View | None = None) -> Product:
        """Change all the views that have the product's rows."""
        few_rows = self.few_rows and self.few_rows._replace(left=change(self.few_rows.left))
        left, right = change(self.left), right or self.right
        return self.with_views(change, left=left, right=right, few_rows=few_rows)

    def divided(self, cut: Cut) -> Step | None:
        if len(self.shape) == 1:
            return None
        return self.with_rows(cut, cut(self.right, whole=self.right.rank == 3))

    def launches(self, target: Target) -> list[Launch]:
        # An open batch is often far shorter than a tile. Each shape uses one of these launches.
        rows = math.prod(self.shape[self.right.rank - 3 : -1])
        is_batch = is_open(rows) and estimate(rows) < self.tile.rows
        choices = [
            (height, one_if_at_least(height, rows), self.left, self.dot)
            for height in _SHORT_TILES
            if is_batch and height < self.tile.rows
        ]
        if self.few_rows:
            (applies, wide), dot = self.few_rows, widening(self.dot)
            choices = [(1, applies * one_if_at_least(1, rows), wide, dot)]
            choices.append((min(FEW_ROWS, self.tile.rows), applies, wide, dot))
        launches, is_served = [], 0
        for height, fits, left, dot in (*choices, (self.tile.rows, 1, self.left, self.dot)):
            kernel, tile = Kernel(target), self.tile._replace(rows=height)
            with kernel.flushing_subnormals():
                cycles = _ProductWriter(kernel, self, tile, left, dot).emit()
            label = f"{self.label} in {dot.name}" if dot.name else self.label
            launch = kernel.launch(label, cycles * (fits - is_served))
            launches.append(dataclasses.replace(launch, items=launch.items * (fits - is_served)))
            is_served = fits
        return launches


class _ProductWriter:
    def __init__(self, kernel: Kernel, step: Product, tile: Tile, left: View, dot: Dot) -> None:
        self._kernel, self._step, self._left, self._dot = kernel, step, left, dot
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
        (taps,) = coalesce([left.axes(range(self._row_rank, left.rank))])
        contiguous = taps.strides[-1:] == (1,)
        self._run = taps.shape[-1] if contiguous else 1
        self._taps = taps.axes(range(taps.rank - contiguous))
        counts = (2, 3, 1) if dot.parts == 1 else (1,)
        self._unroll = next(count for count in counts if self._run % (count * dot.group) == 0)

        covered = ceil_div(left.nbytes // 4, estimate(self._batches) * estimate(self._rows))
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
                lefts = self._row_pointers(self._left, rows)
                with kernel.block(panel_block, blocks.panels, self._panels) as panel:
                    self._prefetch_results(rows, panel)
                    sums = self._multiply(lefts, right, panel * panel_size, ahead)
                    if cost_of(step.nodes) <= _MAX_UNROLLED_EPILOGUE:
                        self._finish(rows, panel, sums)
                    else:
                        count = (last_row - first_row + 1).at_most(tile.rows)
                        for row, values in kernel.each_row(sums, count):
                            self._finish([first_row + row], panel, [values])
        tiles = self._batches * tile.needed(self._rows, self._columns)
        return scaled(tiles * (self._depth * self._dot.parts + 4), tile.cycles_per_turn)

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
        dot, turns = self._dot, list(itertools.product(range(self._unroll), range(self._dot.parts)))
        zero = kernel.literal(Type(dot.total, lanes), 0)
        # A small tile has a set of sums for each unrolled turn.
        sets = len(turns) if tile.rows * tile.vectors < _INDEPENDENT_SUMS else 1
        sums = [[Variable(zero) for _ in range(tile.vectors)] for _ in range(sets * tile.rows)]
        cursor = Variable(start)
        taps, carry = self._taps, None
        if dot.total == "float32" and highest(self._depth) > _MAX_PLAIN_DEPTH:
            is_long = one_if_at_least(self._depth, _MAX_PLAIN_DEPTH + 1)
            carry = Carry(kernel, [x for row in sums for x in row], _TURNS_PER_CARRY, is_long)
        with kernel.block(kernel.index(0), taps.size, taps.size) as tap:
            first = kernel.index(0)
            if taps.size != 1:
                first = kernel.index(kernel.offset_table(taps.shape, taps.strides)[tap])
            stop = first + kernel.size(self._run)
            with kernel.loop(first, stop, self._unroll * dot.group) as position:
                self._prefetch(right, ahead)
                weights = right + cursor.get()
                cursor.set(cursor.get() + self._unroll * tile.width)
                factors = [left + position for left in lefts]
                totals = [[total.get() for total in row] for row in sums]
                for number, (turn, part) in enumerate(turns):
                    if part:  # Loading the weights again is cheaper than keeping them.
                        kernel.do('call void asm sideeffect "", "~{memory}"()')
                    starts = range(turn * tile.width, (turn + 1) * tile.width, lanes)
                    vectors = [dot.weights((weights + lane).load(lanes), part) for lane in starts]
                    for row, factor in zip(totals[number % sets :: sets], factors, strict=True):
                        spread = dot.factor(factor + turn * dot.group, part).splat(lanes)
                        row[:] = map(dot.add, itertools.repeat(spread), vectors, row)
                for variables, values in zip(sums, totals, strict=True):
                    for variable, value in zip(variables, values, strict=True):
                        variable.set(value)
                if carry:
                    carry.end_turn()
        if carry:
            carry.finish()
        totals = [[total.get() for total in row] for row in sums]
        return [
            [
                sum(terms[1:], terms[0]).convert(self._step.produces)
                for terms in zip(*totals[first : first + sets], strict=True)
            ]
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

    def _prefetch_results(self, rows: Sequence[Value], panel: Value) -> None:
        """Fetch the tile's part of large tensors, for which a shallow product would wait."""
        for view in self._step.views():
            if view.strides[-1] == 1 and view.nbytes >= _MIN_PREFETCHED_RESULT:
                per_line = 64 // itemsize(view.dtype)
                for row in self._row_pointers(view, rows):
                    for line in range(0, self._tile.width, per_line):
                        (row + panel * self._tile.width + line).prefetch()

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
