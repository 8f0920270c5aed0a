"""Updates of a table's rows in place, and the merging of row numbers that repeat."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass

from ..emit import Pointer, Value, Variable
from ..expressions import Load, Store, apply
from ..launch import Kernel, Launch, Strip
from ..memory import Buffer, UnsupportedError, View
from ..sizes import ceil_div, estimate
from ..steps import Step
from ..target import Target
from .in_place import store_once

_ROWS_PER_ITEM = 32
_BUCKETS = 4  # Threads share out the rows by their low bits, and each reads all the numbers.
_WIDTH_WORTH_SHARING, _ELEMENTS_WORTH_SHARING = 32, 1 << 16
_GOLDEN_RATIO = 0x9E3779B1  # Times 2**32. Multiplying by it spreads numbers evenly.


@dataclass(eq=False)
class Scatter(Step):
    """table[rows[i]] = combiner(table[rows[i]], updates[i]), in order for each row."""

    table: View  # (entries, width), row-major.
    rows: View  # (count,). Each is in range, or negative for an update that is skipped.
    updates: View  # (count, width)
    combiner: str | None  # A key of FORMULAS that cannot decline, or None to replace the row.
    are_distinct: bool = False
    starts_from_zeros: bool = False

    def reads(self) -> set[Buffer]:
        return {self.table.buffer, self.rows.buffer, self.updates.buffer}

    def writes(self) -> set[Buffer]:
        return {self.table.buffer}

    def into(self, table: View) -> Scatter:
        return dataclasses.replace(self, table=table.reshaped(self.table.shape))

    def cycles(self, target: Target) -> int:
        count, width = self.updates.shape
        return count * (10 + 4 * ceil_div(width, target.lanes))

    def launches(self, target: Target) -> list[Launch]:
        self.emit(kernel := Kernel(target))
        return [kernel.launch("scatter", self.cycles(target))]

    def emit(self, kernel: Kernel) -> None:
        count, width = self.updates.shape
        strip = Strip.covering(width, kernel.target.lanes)
        stores = self._stores()
        is_large = estimate(self.updates.size) >= _ELEMENTS_WORTH_SHARING
        is_shared = is_large and estimate(width) >= _WIDTH_WORTH_SHARING
        buckets = _BUCKETS if is_shared and not self.are_distinct else 1
        block = _ROWS_PER_ITEM if self.are_distinct else count
        with (
            kernel.grid(buckets, ceil_div(count, block) if self.are_distinct else 1) as item,
            kernel.block(item[1], block, count) as number,
        ):
            row = kernel.index(kernel.locate(self.rows, [number]).load())
            with kernel.when((row >= 0) & (row & (buckets - 1)).equals(item[0])):
                starts = self._starts(kernel, row)
                starts[self.updates.item(0, 0)] = kernel.locate(self.updates, [number])
                with kernel.block(kernel.index(0), width, width, strip.count) as column:
                    store_once(kernel, strip, stores, starts, column, width)

    def _stores(self) -> Sequence[Store]:
        """What to do for one update, in terms of the first rows of the table and the updates."""
        old, update = self.table.item(0, 0), Load(self.updates.item(0, 0))
        return [Store(old, apply(self.combiner, Load(old), update) if self.combiner else update)]

    def _starts(self, kernel: Kernel, row: Value) -> dict[View, Pointer]:
        return {self.table.item(0, 0): kernel.locate(self.table, [row])}


@dataclass(eq=False)
class SparseStep(Scatter):
    """An optimizer's step on the same rows of several tables, with `updates` as the gradient."""

    tables: Sequence[View] = ()
    scalars: Sequence[View] = ()  # Broadcast along a row.
    stores: Sequence[Store] = ()

    def reads(self) -> set[Buffer]:
        return super().reads() | {view.buffer for view in (*self.tables, *self.scalars)}

    def writes(self) -> set[Buffer]:
        return {table.buffer for table in self.tables}

    def into(self, table: View) -> Scatter:
        raise UnsupportedError("it reads a variable after a sparse step of an optimizer")

    def cycles(self, target: Target) -> int:
        return super().cycles(target) * 2 * len(self.tables)

    def _stores(self) -> Sequence[Store]:
        return self.stores

    def _starts(self, kernel: Kernel, row: Value) -> dict[View, Pointer]:
        starts = {table.item(0, 0): kernel.locate(table, [row]) for table in self.tables}
        return starts | {scalar: kernel.pointer(scalar) for scalar in self.scalars}


@dataclass(eq=False)
class FirstOccurrences(Step):
    """For each row number, find where it first occurs. A negative one occurs nowhere."""

    rows: View  # (count,)
    firsts: View  # (count,): a position, or -1.
    distinct: View  # (count,): the row numbers, with -1 for each that has occurred before.
    buckets: View  # A hash table of positions, with at least twice as many entries.

    def reads(self) -> set[Buffer]:
        return {self.rows.buffer}

    def writes(self) -> set[Buffer]:
        return {self.firsts.buffer, self.distinct.buffer, self.buckets.buffer}

    def launches(self, target: Target) -> list[Launch]:
        kernel = Kernel(target)
        rows, buckets = kernel.pointer(self.rows), kernel.pointer(self.buckets)
        size, nowhere = kernel.size(self.buckets.size), kernel.index(-1)
        with kernel.loop(0, size) as bucket:
            (buckets + bucket).store(nowhere)
        with kernel.loop(0, kernel.size(self.rows.size)) as position:
            row, first = kernel.index(rows[position]), Variable(nowhere)
            with kernel.when(row >= 0):
                probe = Variable((((row * _GOLDEN_RATIO) & 0xFFFFFFFF) * size) >> 32)
                with kernel.repeat() as leave_if:
                    entry = kernel.index(buckets[probe.get()])
                    first.set((entry < 0).choose(position, entry))
                    leave_if(kernel.index(rows[first.get()]).equals(row))
                    following = probe.get() + 1
                    probe.set((following < size).choose(following, 0))
                (buckets + probe.get()).store(first.get())
            (kernel.pointer(self.firsts) + position).store(first.get())
            is_first = first.get().equals(position)
            (kernel.pointer(self.distinct) + position).store(is_first.choose(row, nowhere))
        return [kernel.launch("distinct", 16 * self.rows.size)]
