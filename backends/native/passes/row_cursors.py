"""Let a loop work on a table's rows where they lie, in place of copying them in each turn.

The copy's buffer loses its memory. Its base in the frame, a cursor, is pointed at the row instead.
"""

from __future__ import annotations

import dataclasses
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from ..kernels.control import Branch, Loop
from ..kernels.indexed import IndexedCopy
from ..launch import CURSORS, FIRST_CURSOR, Kernel, Launch
from ..memory import Buffer, View, itemsize
from ..sizes import is_open
from ..steps import Step
from ..target import Target
from .unrolling import MAX_VECTORS


class _Row(NamedTuple):
    cursor: int
    table: View  # (1, entries, length)
    place: View  # The index.
    buffer: Buffer


@dataclass(eq=False)
class PointCursors(Step):
    """Point cursors at rows. A bad index leaves the run to numpy."""

    rows: list[_Row]

    def reads(self) -> set[Buffer]:
        return {view.buffer for row in self.rows for view in (row.table, row.place)}

    def writes(self) -> set[Buffer]:
        return {row.buffer for row in self.rows}

    def launches(self, target: Target) -> list[Launch]:
        kernel = Kernel(target)
        for cursor, table, place, _ in self.rows:
            index = kernel.index(kernel.pointer(place).load())
            kernel.require((index >= 0) & (index < kernel.size(table.shape[1])))
            pitch = kernel.size(table.strides[1] * itemsize(table.dtype))
            (kernel.frame + cursor).store(kernel.address(table) + index * pitch)
        return [kernel.launch("rows", 10)]


def with_row_cursors(steps: Sequence[Step], outputs: set[Buffer], target: Target) -> list[Step]:
    """Remove the copies of large rows from all loops."""
    if not any(isinstance(step, Loop | Branch) for step in steps):
        return list(steps)
    users = _users(steps) + Counter(outputs)

    def rewritten(step: Step, cursor: int) -> Step:
        changed = step
        if isinstance(step, Branch):
            arms = [[rewritten(x, cursor) for x in arm] for arm in step.arms]
            changed = dataclasses.replace(step, arms=arms)
        elif isinstance(step, Loop):
            body, cursors = _without_copies(step, users, cursor, target)
            body = [rewritten(x, cursor + len(cursors)) for x in body]
            changed = dataclasses.replace(step, body=body, cursors=cursors)
        changed.origin = step.origin
        return changed

    return [rewritten(step, FIRST_CURSOR) for step in steps]


def _leaves(steps: Sequence[Step]) -> Iterator[Step]:
    for step in steps:
        if isinstance(step, Loop | Branch):
            for run in [step.body] if isinstance(step, Loop) else step.arms:
                yield from _leaves(run)
        else:
            yield step


def _users(steps: Sequence[Step]) -> Counter[Buffer]:
    return Counter(buffer for step in _leaves(steps) for buffer in step.reads() | step.writes())


def _is_large_row(step: IndexedCopy, target: Target) -> bool:
    """Whether it copies a whole buffer to or from one contiguous row. A small one is unrolled."""
    rows, length = step.rows, step.rows.shape[2]
    is_whole = rows.shape == (1, 1, rows.buffer.size) and rows.buffer.contents is None
    is_dense = rows.strides[2] == step.table.strides[2] == 1
    is_large = is_open(length) or length > MAX_VECTORS * target.lanes
    return is_whole and is_dense and is_large and step.marks is None


def _without_copies(
    loop: Loop, users: Counter[Buffer], first_cursor: int, target: Target
) -> tuple[list[Step], dict[Buffer, int]]:
    steps, inside = loop.body, _users(loop.body)
    writers: dict[Buffer, list[int]] = {}
    for position, step in enumerate(steps):
        for buffer in step.writes():
            writers.setdefault(buffer, []).append(position)
    cursors: dict[Buffer, int] = {}
    pointed: dict[int, list[_Row]] = {}  # By the step that they precede.
    removed: set[int] = set()
    for position, step in enumerate(steps):
        if not isinstance(step, IndexedCopy) or not _is_large_row(step, target):
            continue
        row, table, cursor = step.rows.buffer, step.table.buffer, first_cursor + len(cursors)
        is_private = inside[row] == users[row] and row not in loop.state and row not in cursors
        if not is_private or cursor == FIRST_CURSOR + CURSORS:
            continue
        ready = 1 + max(
            (x for x in writers.get(step.indices.buffer, ()) if x < position), default=-1
        )
        if step.into_table:
            made = writers.get(row, [position])
            is_safe = inside[table] == 1 and ready <= made[0] and made[-1] < position
        else:
            is_safe = table not in writers and writers[row] == [position]
        if is_safe:
            cursors[row] = cursor
            pointed.setdefault(ready, []).append(_Row(cursor, step.table, step.indices, row))
            removed.add(position)
    body: list[Step] = []
    for position, step in enumerate(steps):
        if position in pointed:
            body.append(PointCursors(pointed[position]))
            body[-1].origin = step.origin
        if position not in removed:
            body.append(step)
    return body, cursors
