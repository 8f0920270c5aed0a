"""Tile a run of steps over parts of their data, so that each part stays in the cache.

The parts are slices of each step's first axis, such as the images of a batch. All parts share
their machine code, and the buffers that only the stretch uses shrink to one part.
"""

from __future__ import annotations

import dataclasses
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from ..kernels.border import Border
from ..kernels.winograd import Winograd
from ..launch import CURSORS, PART, Launch
from ..memory import Buffer, View
from ..repetition import repeated
from ..sizes import estimate, is_open, maximum
from ..steps import Step, launches_of
from ..target import Target

_CACHED_BYTES_PER_THREAD = 320 * 1024
_MAX_PARTS = 64
_DATA_PER_WEIGHT = 3  # With less, reading the weights again costs what the parts save.


@dataclass(eq=False)
class InParts(Step):
    count: int
    steps: list[Step] = dataclasses.field(default_factory=list)  # As they are for the first part.
    shifts: dict[Buffer, int] = dataclasses.field(default_factory=dict)  # From part to part.
    _reach: dict[Buffer, int] = dataclasses.field(default_factory=dict)

    def reads(self) -> set[Buffer]:
        return set[Buffer]().union(*(step.reads() for step in self.steps))

    def writes(self) -> set[Buffer]:
        return set[Buffer]().union(*(step.writes() for step in self.steps))

    def try_append(self, step: Step) -> bool:
        """Add a step, unless one of its parts would need what another part computes."""
        shifts, reach, fits = dict(self.shifts), dict(self._reach), []

        def first_part(view: View, *, whole: bool = False) -> View:
            shift = 0
            if not whole:
                length, rest = divmod(view.shape[0], self.count)
                fits.append(rest == 0)
                length = length if rest == 0 else 1
                view, shift = view.sliced(0, 0, length), length * view.strides[0]
            fits.append(shifts.setdefault(view.buffer, shift) == shift)
            reach[view.buffer] = maximum(reach.get(view.buffer, 0), view.reach)
            return view

        part = step.divided(first_part)
        if part is None or not all(fits) or len(shifts) > CURSORS:
            return False
        passed_on = (self.writes() | part.writes()) & (self.reads() | part.reads())
        if any(reach[buffer] > shifts[buffer] for buffer in passed_on):
            return False
        part.origin = step.origin
        self.steps.append(part)
        self.shifts, self._reach = shifts, reach
        return True

    def shrink(self, private: set[Buffer]) -> None:
        """Let every part use the same memory for these buffers."""
        for buffer in private & self.reads() & self.writes():
            buffer.size, self.shifts[buffer] = self.shifts[buffer], 0

    def launches(self, target: Target) -> list[Launch]:
        return repeated(launches_of(self.steps, target), self.count, PART, target, self.shifts)


class _Traffic(NamedTuple):
    extent: int  # Of the axis that parts would divide.
    divided: int  # The bytes that they would share out.
    repeated: int  # The bytes that each would read again.

    @staticmethod
    def of(step: Step) -> _Traffic:
        extent = divided = repeated = 0

        def count(view: View, *, whole: bool = False) -> View:
            nonlocal extent, divided, repeated
            if whole or view.strides[0] == 0:
                repeated += view.nbytes
            else:
                extent, divided = view.shape[0], divided + view.nbytes
            return view

        step.divided(count)
        return _Traffic(extent, divided, repeated)

    def allows(self, count: int, data_per_weight: int = _DATA_PER_WEIGHT) -> bool:
        rereading = self.repeated * estimate(count) * data_per_weight
        return rereading < self.divided and self.extent % count == 0

    def part_count(self, budget: int) -> int:
        if is_open(self.extent):  # Only single items divide every batch.
            is_large = 2 * self.divided > budget * estimate(self.extent)
            return self.extent if is_large and self.allows(self.extent) else 1
        most = min(_MAX_PARTS, 4 * self.divided // budget)  # Smaller parts only add waiting.
        counts = list(filter(self.allows, range(1, most + 1)))
        return next((n for n in counts if self.divided <= budget * n), max(counts, default=1))


def in_parts(steps: Sequence[Step], outputs: set[Buffer], threads: int) -> list[Step]:
    """Gather the stretches of steps that gain from running in parts."""
    budget = threads * _CACHED_BYTES_PER_THREAD
    users = Counter(buffer for step in steps for buffer in step.reads() | step.writes())
    result: list[Step] = []
    start = 0
    while start < len(steps):
        stretch = InParts(_Traffic.of(steps[start]).part_count(budget))
        for step in steps[start:] if stretch.count != 1 else ():
            traffic = _Traffic.of(step)
            # Winograd's method reads its weights again for each chunk in any case.
            rereading_cost = 1 if isinstance(step, Winograd) else _DATA_PER_WEIGHT
            is_large = traffic.divided * 2 > budget
            if not (
                (is_large or isinstance(step, Border))
                and traffic.allows(stretch.count, rereading_cost)
                and stretch.try_append(step)
            ):
                break
        inside = Counter(
            buffer for step in stretch.steps for buffer in step.reads() | step.writes()
        )
        private = {buffer for buffer in inside if inside[buffer] == users[buffer]} - outputs
        if stretch.reads().isdisjoint(stretch.writes()):
            result.append(steps[start])
            start += 1
        else:
            stretch.shrink(private)
            result.append(stretch)
            start += len(stretch.steps)
    return result
