"""Copies whose position is known only at run time: gathers, and list reads and writes."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

from ..emit import Value, Variable
from ..launch import Kernel, Launch, Strip
from ..memory import Buffer, View
from ..sizes import ceil_div, highest
from ..steps import Step
from ..target import Target

_SHORT_ROWS_PER_ITEM = 256


class Marks(NamedTuple):
    """Bits for each entry of a table, which an access checks and then adds to."""

    bits: View
    forbidden: int
    added: int
    required: int = 0

    def update(self, kernel: Kernel, index: Value) -> None:
        bits = kernel.locate(self.bits, [index])
        kernel.require((bits.load() & (self.forbidden | self.required)).equals(self.required))
        bits.store(bits.load() | self.added)


@dataclass(eq=False)
class IndexedCopy(Step):
    """Copy between rows[:, i] and table[:, indices[i]]. A bad index leaves the run to numpy."""

    table: View  # (outer, entries, length)
    indices: View  # (count,)
    rows: View  # (outer, count, length)
    into_table: bool
    marks: Marks | None

    def reads(self) -> set[Buffer]:
        source = self.rows if self.into_table else self.table
        return {self.indices.buffer, source.buffer, *self._marked()}

    def writes(self) -> set[Buffer]:
        return {(self.table if self.into_table else self.rows).buffer, *self._marked()}

    def _marked(self) -> list[Buffer]:
        return [self.marks.bits.buffer] if self.marks else []

    def keep_only(self, needed: set[Buffer]) -> bool:
        return self.marks is not None or super().keep_only(needed)

    def cycles(self, target: Target) -> int:
        outer, count, length = self.rows.shape
        return outer * count * (10 + 3 * ceil_div(length, target.lanes))

    def launches(self, target: Target) -> list[Launch]:
        self.emit(kernel := Kernel(target))
        return [kernel.launch("scatter" if self.into_table else "gather", self.cycles(target))]

    def emit(self, kernel: Kernel) -> None:
        outer, count, length = self.rows.shape
        if not (self.into_table or self.marks) and highest(length) <= kernel.target.lanes:
            self._gather_short_rows(kernel)
            return
        strip = Strip.covering(length, kernel.target.lanes)
        with kernel.grid(outer, count) as (plane, number):
            index = kernel.index(kernel.locate(self.indices, [number]).load())
            in_range = (index >= 0) & (index < kernel.size(self.table.shape[1]))
            kernel.require(in_range)
            if self.marks:
                with kernel.when(in_range):
                    self.marks.update(kernel, index)
            ends = [
                (kernel.locate(self.table, [plane, index]), self.table.strides[2]),
                (kernel.locate(self.rows, [plane, number]), self.rows.strides[2]),
            ]
            (source, source_stride), (result, stride) = ends[::-1] if self.into_table else ends
            with kernel.when(in_range), kernel.loop(0, kernel.size(length), strip.count) as start:
                column = start.at_most(kernel.size(length - strip.count))
                strip.store(strip.load(source, column, source_stride), result, column, stride)

    def _gather_short_rows(self, kernel: Kernel) -> None:
        """Copy a block of rows without a branch. A bad index reads the first entry."""
        outer, count, length = self.rows.shape
        strip, first = Strip.covering(length, kernel.target.lanes), kernel.index(0)
        entries = kernel.size(self.table.shape[1]).convert("uint64")
        with kernel.grid(outer, ceil_div(count, _SHORT_ROWS_PER_ITEM)) as (plane, block):
            greatest = Variable(entries.like(0))
            with kernel.block(block, _SHORT_ROWS_PER_ITEM, count) as number:
                index = kernel.index(kernel.locate(self.indices, [number]).load()).convert("uint64")
                greatest.set(greatest.get().at_least(index))
                entry = kernel.index((index < entries).choose(index, 0))
                row = strip.load(
                    kernel.locate(self.table, [plane, entry]), first, self.table.strides[2]
                )
                strip.store(
                    row, kernel.locate(self.rows, [plane, number]), first, self.rows.strides[2]
                )
            kernel.require(greatest.get() < entries)
