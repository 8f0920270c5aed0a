"""Copies to or from windows of a tensor, whose corners are known only at run time."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

from ..emit import Value
from ..launch import Kernel, Launch, Strip
from ..memory import Buffer, View, coalesce
from ..sizes import ceil_div
from ..steps import Step
from ..target import Target


@dataclass(eq=False)
class DynamicCopy(Step):
    """Copy between parts[i] and the window of the table that starts at corners[i], in order."""

    table: View
    corners: View  # (count, some of the table's leading axes)
    parts: View  # (count, *a window's shape), which is nowhere larger than the table's.
    into_table: bool
    clamps: bool  # Whether a window that sticks out is moved inside. If not, the run declines.

    def reads(self) -> set[Buffer]:
        return {self.corners.buffer, self.table.buffer, *[self.parts.buffer] * self.into_table}

    def writes(self) -> set[Buffer]:
        return {(self.table if self.into_table else self.parts).buffer}

    def cycles(self, target: Target) -> int:
        *rows, length = self._rows()[0].shape
        return self.parts.shape[0] * math.prod(rows) * (20 + 3 * ceil_div(length, target.lanes))

    def launches(self, target: Target) -> list[Launch]:
        self.emit(kernel := Kernel(target))
        return [kernel.launch("update" if self.into_table else "slice", self.cycles(target))]

    def emit(self, kernel: Kernel) -> None:
        window, part = self._rows()
        count, (*rows, length) = self.parts.shape[0], window.shape
        strip = Strip.covering(length, kernel.target.lanes)
        # Windows may coincide, and then the last must win. So one item writes a row of them all.
        groups, group_size = (1, count) if self.into_table else (count, 1)
        with (
            kernel.grid(groups, *rows) as (group, *row),
            kernel.block(group, group_size, count) as within,
        ):
            number = group if group_size == 1 else within
            inside = kernel.locate(window, row) + self._offset(kernel, number)
            outside = kernel.locate(part, row) + number * kernel.size(self.parts.strides[0])
            ends = [(inside, window.strides[-1]), (outside, part.strides[-1])]
            (source, source_stride), (result, stride) = ends[::-1] if self.into_table else ends
            with kernel.loop(0, kernel.size(length), strip.count) as start:
                column = start.at_most(kernel.size(length - strip.count))
                strip.store(strip.load(source, column, source_stride), result, column, stride)

    def _rows(self) -> Sequence[View]:
        """The first part and a window at the origin, with few axes but at least one."""
        part = self.parts.item(0, 0)
        views = coalesce([self.table.restrided(part.shape, self.table.strides), part])
        return [view if view.rank else view.reshaped([1]) for view in views]

    def _offset(self, kernel: Kernel, number: Value) -> Value:
        corner, axes = kernel.locate(self.corners, [number]), range(self.corners.shape[1])
        return self.offset_of(kernel, [corner[axis * self.corners.strides[1]] for axis in axes])

    def offset_of(self, kernel: Kernel, corner: Sequence[Value]) -> Value:
        """Find a window in the table, and keep it inside."""
        offset = kernel.index(0)
        for axis, given in enumerate(map(kernel.index, corner)):
            room = self.table.shape[axis] - self.parts.shape[axis + 1]
            start = given.at_least(0).at_most(kernel.size(room))
            if not self.clamps:
                kernel.require(start.equals(given))
            offset += start * kernel.size(self.table.strides[axis])
        return offset
