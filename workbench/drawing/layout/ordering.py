"""Order the slots of each row so that few links cross.

Sweeps sort each row by the barycentres of its neighbours, and then swap adjacent slots while that
helps (Gansner, Koutsofios, North and Vo, 1993).
"""

from __future__ import annotations

import bisect
import itertools
from collections.abc import Mapping, Sequence

from .ranking import neighbours

_MAX_SWEEPS = 12
_MAX_SWEEPS_IN_VAIN = 4
_SLOTS_TO_SWEEP = 6000  # A large graph gets fewer sweeps.

Rows = list[list[int]]


def ordered_rows(
    ranks: Sequence[int], segments: Sequence[tuple[int, int]], places: Mapping[int, int]
) -> Rows:
    """The slots of each rank, from the left. Those in `places` keep the order that it gives."""
    above, below = neighbours(len(ranks), segments)
    sweeps = max(2, min(_MAX_SWEEPS, _SLOTS_TO_SWEEP // max(1, len(ranks))))
    starts = [(below, 1), (above, -1)] if sweeps > 2 else [(below, 1)]
    best: tuple[int, Rows] | None = None
    for onward, direction in starts:
        order = _Order(_depth_first(ranks, onward, direction, places), above, below, places)
        found = order.improved(sweeps, downwards=direction > 0)
        best = found if best is None or found[0] < best[0] else best
        if not best[0]:
            break
    assert best is not None
    return best[1]


def _depth_first(
    ranks: Sequence[int], onward: Rows, direction: int, places: Mapping[int, int]
) -> Rows:
    """A first order, in which a tree has no crossings."""
    rows: Rows = [[] for _ in range(max(ranks, default=0) + 1)]
    roots = sorted(range(len(ranks)), key=lambda x: (ranks[x] * direction, places.get(x, 0), x))
    pending, seen = roots[::-1], set()
    while pending:
        if (slot := pending.pop()) not in seen:
            seen.add(slot)
            rows[ranks[slot]].append(slot)
            pending += reversed(onward[slot])
    return [sorted(row, key=lambda x: places.get(x, 0)) for row in rows]


class _Order:
    def __init__(self, rows: Rows, above: Rows, below: Rows, places: Mapping[int, int]) -> None:
        self.rows, self.above, self.below, self.places = rows, above, below, places
        self.columns = [0] * len(above)
        for row in rows:
            self._number(row)

    def improved(self, sweeps: int, *, downwards: bool) -> tuple[int, Rows]:
        """The fewest crossings that the sweeps met, and the rows that had them."""
        fewest, best, in_vain = self._crossings(), [row[:] for row in self.rows], 0
        for sweep in range(sweeps):
            if not fewest or in_vain == _MAX_SWEEPS_IN_VAIN:
                break
            is_down = downwards == (sweep % 2 == 1)
            rows = [row for row in self.rows[:: 1 if is_down else -1] if len(row) > 1]
            for row in rows:
                self._sort(row, self.above if is_down else self.below)
            for row in rows:
                self._swap(row, swaps_ties=sweep % 4 > 1)
            in_vain += 1
            if (crossings := self._crossings()) < fewest:
                fewest, best, in_vain = crossings, [row[:] for row in self.rows], 0
        return fewest, best

    def _number(self, row: list[int]) -> None:
        for column, slot in enumerate(row):
            self.columns[slot] = column

    def _sort(self, row: list[int], fixed: Rows) -> None:
        """Slots that have no neighbour on the fixed side stay where they are."""
        column_of = self.columns.__getitem__
        centres = {x: sum(map(column_of, fixed[x])) / len(fixed[x]) for x in row if fixed[x]}
        moved = iter(sorted(centres, key=centres.__getitem__))
        row[:] = [next(moved) if slot in centres else slot for slot in row]
        if row[0] in self.places:
            row.sort(key=self.places.__getitem__)
        self._number(row)

    def _swap(self, row: list[int], *, swaps_ties: bool) -> None:
        columns, place = self.columns, self.places.get
        for column in range(len(row) - 1):
            left, right = row[column], row[column + 1]
            gain = 0
            for side in (self.above, self.below):
                for a in side[left]:
                    for b in side[right]:
                        gain += (columns[a] > columns[b]) - (columns[a] < columns[b])
            if (gain > 0 or (swaps_ties and not gain)) and place(left) == place(right):
                row[column], row[column + 1] = right, left
                columns[right], columns[left] = column, column + 1

    def _crossings(self) -> int:
        total, column_of = 0, self.columns.__getitem__
        for upper, lower in itertools.pairwise(self.rows):
            if len(upper) > 1 and len(lower) > 1:
                ends: list[int] = []
                for slot in upper:
                    for end in sorted(map(column_of, self.below[slot])):
                        at = bisect.bisect_right(ends, end)
                        total += len(ends) - at
                        ends.insert(at, end)
        return total
