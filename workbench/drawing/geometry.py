"""Coordinates for a scope's layout, given the sizes of its boxes.

The page repeats this arithmetic in page/geometry.js whenever a scope opens or closes. A browser
test checks that the two agree.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

PADDING, HEADER = 12, 26
_BOX_MARGIN, _LINE_MARGIN = 10, 6
_MIN_ROW_GAP, _MAX_ROW_GAP = 30, 110


class Frame(NamedTuple):
    """A box. That of an open scope also has, for each slot, its centre and its row's extent."""

    width: float
    height: float
    boxes: Sequence[Frame] = ()
    x: Sequence[float] = ()
    top: Sequence[float] = ()
    bottom: Sequence[float] = ()


def place(layout: dict[str, Any], boxes: Sequence[Frame], least_width: float) -> Frame:
    rows, count = layout["rows"], len(layout["alignments"][0])
    reach = [x.width / 2 + _BOX_MARGIN for x in boxes] + [_LINE_MARGIN] * (count - len(boxes))
    x = _balanced(layout, reach)
    left, right = _extent(x, reach)
    width = max(right - left + PADDING, least_width)
    x = [each + (width - left - right) / 2 for each in x]

    # Links that run far sideways get more height to do it in.
    ranks = {slot: rank for rank, row in enumerate(rows) for slot in row}
    runs = [0.0] * len(rows)
    for _, route, _ in layout["links"]:
        for a, b in itertools.pairwise(route):
            runs[ranks[a]] = max(runs[ranks[a]], abs(x[a] - x[b]))
    top, bottom, y = [0.0] * count, [0.0] * count, 0.0
    for rank, row in enumerate(rows):
        end = y + max((boxes[slot].height for slot in row if slot < len(boxes)), default=0)
        for slot in row:
            top[slot], bottom[slot] = y, end
        gap = min(_MIN_ROW_GAP + runs[rank] / 12, _MAX_ROW_GAP)
        y = end + gap + (0 if rank else PADDING)
    has_exits = any(slot >= len(boxes) for slot in rows[-1])
    return Frame(
        width, max(bottom, default=0) + (0 if has_exits else 2 * PADDING), boxes, x, top, bottom
    )


def _extent(x: Sequence[float], reach: Sequence[float]) -> tuple[float, float]:
    pairs = list(zip(x, reach, strict=True))
    return min((a - b for a, b in pairs), default=0), max((a + b for a, b in pairs), default=0)


def _balanced(layout: dict[str, Any], reach: Sequence[float]) -> list[float]:
    """Pack each of the four alignments, and give each slot the median of its four places."""
    packings = [
        _packed(layout["rows"], blocks, reach, -1 if index % 2 else 1)
        for index, blocks in enumerate(layout["alignments"])
    ]
    extents = [_extent(x, reach) for x in packings]
    narrowest = min(extents, key=lambda extent: extent[1] - extent[0])
    shifts = [narrowest[index % 2] - extent[index % 2] for index, extent in enumerate(extents)]
    return [
        sum(sorted(x[slot] + shift for x, shift in zip(packings, shifts, strict=True))[1:3]) / 2
        for slot in range(len(reach))
    ]


def _packed(
    rows: list[list[int]], blocks: list[int], reach: Sequence[float], across: int
) -> list[float]:
    """Push the blocks to one side, and then close the gaps that this leaves."""
    following: list[list[tuple[int, float]]] = [[] for _ in blocks]
    for row in rows:
        for a, b in itertools.pairwise(row[::across]):
            following[blocks[a]].append((blocks[b], reach[a] + reach[b]))
    x = [0.0] * len(blocks)
    for block, others in enumerate(following):
        for other, distance in others:
            x[other] = max(x[other], x[block] + distance)
    for block, others in reversed(list(enumerate(following))):
        x[block] = min((x[other] - distance for other, distance in others), default=x[block])
    return [x[block] * across for block in blocks]


def path_of(frame: Frame, route: Sequence[int], start_port: int, end_port: int) -> str:
    """The SVG path of a strand. It is upright within rows, and curves between them."""
    first, *dummies, last = route
    x, y = _attachment(frame, first, start_port), frame.top[first]
    y += frame.boxes[first].height if first < len(frame.boxes) else 0
    parts = [f"M{rounded(x)} {rounded(y)}V{rounded(frame.bottom[first])}"]
    y = frame.bottom[first]

    def curve_to(next_x: float, next_y: float, turn: float) -> None:
        ys = (y + turn,) * 2 if next_y == y else ((y + next_y) / 2,) * 2
        parts.append("C" + " ".join(map(rounded, (x, ys[0], next_x, ys[1], next_x, next_y))))

    is_backward = frame.top[last] <= frame.top[first]
    near, far = (frame.bottom, frame.top) if is_backward else (frame.top, frame.bottom)
    for slot in dummies:
        curve_to(frame.x[slot], near[slot], _MIN_ROW_GAP)
        x, y = frame.x[slot], far[slot]
        parts.append(f"V{rounded(y)}")
    end = _attachment(frame, last, end_port)
    if last < len(frame.boxes) and not frame.boxes[last].x:
        room = frame.boxes[last].width / 2 - PADDING
        end += max(-room, min(room, (x - end) / 4))
    curve_to(end, frame.top[last], -_MIN_ROW_GAP)
    return "".join(parts)


def _attachment(frame: Frame, slot: int, port: int) -> float:
    if slot < len(frame.boxes) and (box := frame.boxes[slot]).x:
        return frame.x[slot] + (box.x[port] - box.width / 2 if port >= 0 else 0)
    return frame.x[slot]


def rounded(number: float) -> str:
    return str(math.floor(number + 0.5))
