"""Place a program's temporary buffers in one block of memory, reusing what is no longer live."""

from __future__ import annotations

import bisect
import functools
import heapq
from collections.abc import Collection, Mapping, Sequence

import numpy as np

from .launch import Launch
from .memory import Array, Buffer
from .sizes import any_open, ceil_div, estimate, maximum

ALIGNMENT = 128
_PAGE = 4096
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
    # What enters a loop or leaves it must last for all its turns.
    for end, launch in enumerate(launches):
        top = end + 1 + launch.jump
        for buffer in {x for inside in launches[top : end + 1] for x in inside.buffers()}:
            if buffer in lives and not top <= lives[buffer][0] <= lives[buffer][1] <= end:
                lives[buffer] = min(lives[buffer][0], top), max(lives[buffer][1], end)
    return dict(sorted(lives.items(), key=lambda item: item[1][0]))


def plan_arena(
    launches: Sequence[Launch], external: Collection[Buffer]
) -> tuple[dict[Buffer, int], int]:
    """Return each temporary buffer's byte offset, and the arena's size."""
    lives = _lifetimes(launches, external)
    offsets, size = _first_fit(lives)
    return _stacked(lives, offsets) if any_open(x.size for x in lives) else (offsets, size)


def _stacked(
    lives: Mapping[Buffer, tuple[int, int]], typical: Mapping[Buffer, int]
) -> tuple[dict[Buffer, int], int]:
    """Keep the order of a plan for typical sizes: each buffer rests on those that were below it."""
    offsets: dict[Buffer, int] = {}
    # The top of the stack over time: tops[i] holds from times[i] until the next of the times.
    times, tops = [0], [0]
    for buffer in sorted(lives, key=typical.__getitem__):
        first, last = lives[buffer]
        start, stop = bisect.bisect(times, first) - 1, bisect.bisect(times, last)
        offsets[buffer] = functools.reduce(maximum, dict.fromkeys(tops[start:stop]))
        top = offsets[buffer] + aligned_size(buffer.nbytes)
        pieces = [(times[start], tops[start])] * (times[start] < first) + [(first, top)]
        pieces += [(last + 1, tops[stop - 1])] * (times[stop : stop + 1] != [last + 1])
        times[start:stop], tops[start:stop] = zip(*pieces, strict=True)
    return offsets, functools.reduce(maximum, dict.fromkeys(tops))


def _first_fit(lives: Mapping[Buffer, tuple[int, int]]) -> tuple[dict[Buffer, int], int]:
    offsets: dict[Buffer, int] = {}
    gaps = [(0, _ENDLESS)]  # (start, stop), by address
    occupied: list[tuple[int, int, int]] = []  # A heap of (last use, start, stop).
    size = 0
    for buffer, (first, last) in lives.items():
        while occupied and occupied[0][0] < first:
            _free(gaps, *heapq.heappop(occupied)[1:])
        needed = aligned_size(estimate(buffer.nbytes))
        # Whole pages apart, the buffers of one kernel would compete for a few sets of the cache.
        needed += ALIGNMENT if needed > _PAGE and needed % _PAGE == 0 else 0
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
