"""Break cycles, and assign each box to a row."""

from __future__ import annotations

import heapq
import math
from collections.abc import Sequence

_MIN_LOOSE_PER_ROW = 4


def backward_links(count: int, links: Sequence[tuple[int, int, bool]]) -> list[bool]:
    """Which links must point upwards. Each is a source, a target, and whether it closes a loop.

    Scopes may depend on each other though their nodes do not. Of the slots that then wait, the one
    with the greatest excess of outgoing links goes first (Eades, Lin and Smyth, 1993).
    """
    spans = [(b, a) if closes_loop else (a, b) for a, b, closes_loop in links]
    above, below = neighbours(count, spans)
    waiting = [len(x) for x in above]
    ready = [slot for slot in range(count) if not waiting[slot]]
    turns: dict[int, int] = {}
    while len(turns) < count:
        if ready:
            slot = heapq.heappop(ready)
        else:
            cycle = _cycle(above, turns)
            slot = min(cycle, key=lambda x: (waiting[x] - len(below[x]), x))
        turns[slot] = len(turns)
        for successor in below[slot]:
            waiting[successor] -= 1
            if not waiting[successor] and successor not in turns:
                heapq.heappush(ready, successor)
    return [turns[source] > turns[target] for source, target, _ in links]


def _cycle(above: list[list[int]], placed: dict[int, int]) -> list[int]:
    """A cycle among the slots that are not placed, all of which have a predecessor among them."""
    slot = next(x for x in range(len(above)) if x not in placed)
    path: dict[int, int] = {}
    while slot not in path:
        path[slot] = len(path)
        slot = next(x for x in above[slot] if x not in placed)
    return list(path)[path[slot] :]


def neighbours(
    count: int, spans: Sequence[tuple[int, int]]
) -> tuple[list[list[int]], list[list[int]]]:
    """For each slot, those that are linked to it from above, and those from below."""
    above: list[list[int]] = [[] for _ in range(count)]
    below: list[list[int]] = [[] for _ in range(count)]
    for upper, lower in dict.fromkeys(spans):
        above[lower].append(upper)
        below[upper].append(lower)
    return above, below


def ranks_of(
    boxes: int, first_exit: int, count: int, spans: Sequence[tuple[int, int]]
) -> list[int]:
    """Each slot's row, such that every span points down and few are long.

    The first and the last row are for ports. Boxes without links fill rows below the others.
    """
    above, below = neighbours(count, spans)
    ranks = [1] * boxes + [0] * (count - boxes)
    waiting = [len(x) for x in above]
    order = [slot for slot in range(count) if not waiting[slot]]
    for slot in order:
        for successor in below[slot]:
            ranks[successor] = max(ranks[successor], ranks[slot] + 1)
            waiting[successor] -= 1
            if not waiting[successor]:
                order.append(successor)
    linked = [slot for slot in order if slot < boxes and (above[slot] or below[slot])]
    depth = max((ranks[slot] for slot in linked), default=0)
    ranks[first_exit:] = [depth + 1] * (count - first_exit)

    # Every box is now as high as it can be. Lower each to its readers, and raise again those
    # that would drag more links down than they shorten.
    for slot in reversed(linked):
        if below[slot]:
            ranks[slot] = min(ranks[x] for x in below[slot]) - 1
    for slot in linked:
        dragged = sum(
            all(ranks[y] < ranks[slot] for y in below[x] if y != slot) for x in above[slot]
        )
        if dragged > 1 or (above[slot] and all(x >= first_exit for x in below[slot])):
            ranks[slot] = max(ranks[x] for x in above[slot]) + 1

    loose = [slot for slot in range(boxes) if not (above[slot] or below[slot])]
    per_row = max(_MIN_LOOSE_PER_ROW, math.isqrt(len(loose) // 2))
    for index, slot in enumerate(loose):
        ranks[slot] = depth + 1 + index // per_row
    ranks[first_exit:] = [max(ranks[:boxes], default=0) + 1] * (count - first_exit)
    return ranks
