"""Place a program's temporary buffers in one block of memory, reusing what is no longer live."""

from __future__ import annotations

import bisect
import heapq
from collections.abc import Collection, Sequence

import numpy as np

from .launch import Launch
from .memory import Array, Buffer, ceil_div

ALIGNMENT = 128
_ENDLESS = 1 << 62


def aligned_size(nbytes: int) -> int:
    return ceil_div(nbytes, ALIGNMENT) * ALIGNMENT


def aligned_bytes(count: int) -> Array:
    block = np.empty(count + ALIGNMENT, np.uint8)
    start = -block.ctypes.data % ALIGNMENT
    return block[start : start + count]


def _lifetimes(
    launches: Sequence[Launch], external: Collection[Buffer]
) -> dict[Buffer, tuple[int, int]]:
    """Find the first and last launch at which each temporary buffer is live."""
    lives: dict[Buffer, tuple[int, int]] = {}
    for position, launch in enumerate(launches):
        for buffer in launch.buffers():
            if buffer.contents is None and buffer not in external:
                lives[buffer] = lives.get(buffer, (position,))[0], position
        if launch.jump < 0:  # What enters a loop from outside must last for all its turns.
            top = position + 1 + launch.jump
            for buffer in {x for inside in launches[top:position] for x in inside.buffers()}:
                if buffer in lives and lives[buffer][0] < top:
                    lives[buffer] = lives[buffer][0], position
    return lives


def plan_arena(
    launches: Sequence[Launch], external: Collection[Buffer]
) -> tuple[dict[Buffer, int], int]:
    """Return each temporary buffer's byte offset, and the arena's size."""
    offsets: dict[Buffer, int] = {}
    gaps = [(0, _ENDLESS)]  # (start, stop), by address
    occupied: list[tuple[int, int, int]] = []  # A heap of (last use, start, stop).
    size = 0
    for buffer, (first, last) in _lifetimes(launches, external).items():
        while occupied and occupied[0][0] < first:
            _free(gaps, *heapq.heappop(occupied)[1:])
        needed = aligned_size(buffer.nbytes)
        index = next(i for i, (start, stop) in enumerate(gaps) if start + needed <= stop)
        start, stop = gaps[index]
        gaps[index : index + 1] = [(start + needed, stop)] if start + needed < stop else []
        offsets[buffer] = start
        heapq.heappush(occupied, (last, start, start + needed))
        size = max(size, start + needed)
    return offsets, size


def _free(gaps: list[tuple[int, int]], start: int, stop: int) -> None:
    """Add a gap, joined with its neighbours."""
    before = after = bisect.bisect(gaps, (start, stop))
    if gaps[after][0] == stop:
        stop, after = gaps[after][1], after + 1
    if before and gaps[before - 1][1] == start:
        start, before = gaps[before - 1][0], before - 1
    gaps[before:after] = [(start, stop)]
