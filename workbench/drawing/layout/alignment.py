"""Choose the slots that stand in vertical lines, after Brandes and Köpf (2001)."""

from __future__ import annotations

import bisect
import itertools
from collections.abc import Sequence

from .ranking import neighbours

Rows = list[list[int]]


def alignments(rows: Rows, segments: Sequence[tuple[int, int]], first_dummy: int) -> Rows:
    """Four ways to gather the slots into vertical blocks, each as a block number for every slot.

    They lean to the upper left, upper right, lower left and lower right. Blocks are numbered from
    the side that they lean to, so a slot's block comes after that of its neighbour on that side.
    """
    columns = {slot: column for row in rows for column, slot in enumerate(row)}
    usable = _clear_of_long_links(rows, segments, columns, first_dummy)
    above, below = neighbours(len(columns), usable)
    for each in (*above, *below):
        each.sort(key=columns.__getitem__)
    return [
        _blocks([row[::across] for row in rows[::down]], earlier, columns, across)
        for down, earlier in ((1, above), (-1, below))
        for across in (1, -1)
    ]


def _clear_of_long_links(
    rows: Rows, segments: Sequence[tuple[int, int]], columns: dict[int, int], first_dummy: int
) -> list[tuple[int, int]]:
    """Drop the segments that touch or cross one between two dummies, which should be straight."""
    ranks = {slot: rank for rank, row in enumerate(rows) for slot in row}
    inner: list[list[tuple[int, int]]] = [[] for _ in rows]
    for upper, lower in segments:
        if min(upper, lower) >= first_dummy:
            inner[ranks[upper]].append((columns[upper], columns[lower]))
    for each in inner:
        each.sort()

    def is_clear(upper: int, lower: int) -> bool:
        others, start, end = inner[ranks[upper]], columns[upper], columns[lower]
        at = bisect.bisect_left(others, (start, 0))
        is_clear_on_left = at == 0 or others[at - 1][1] < end
        return is_clear_on_left and all(a > start and b > end for a, b in others[at : at + 1])

    return [x for x in segments if min(x) >= first_dummy or is_clear(*x)]


def _blocks(rows: Rows, earlier: Rows, columns: dict[int, int], across: int) -> list[int]:
    """Join each slot to the block of a median neighbour in the row before, crossing no block."""
    heads = list(range(len(earlier)))
    for row in rows:
        reached = -len(heads)
        for slot in row:
            if choices := earlier[slot]:
                medians = choices[(len(choices) - 1) // 2], choices[len(choices) // 2]
                for median in medians[::across]:
                    if columns[median] * across > reached:
                        heads[slot], reached = heads[median], columns[median] * across
                        break

    pairs = [(heads[a], heads[b]) for row in rows for a, b in itertools.pairwise(row)]
    before, after = neighbours(len(heads), pairs)
    waiting = [len(x) for x in before]
    order = [slot for slot, head in enumerate(heads) if slot == head and not waiting[slot]]
    for head in order:
        for successor in after[head]:
            waiting[successor] -= 1
            if not waiting[successor]:
                order.append(successor)
    numbers = {head: number for number, head in enumerate(order)}
    return [numbers[head] for head in heads]
