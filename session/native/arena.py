"""Place a program's temporary buffers in one block of memory, reusing what is no longer live."""

from __future__ import annotations

from collections.abc import Collection, Sequence

import numpy as np

from .launch import Launch
from .memory import Array, Buffer, ceil_div

ALIGNMENT = 128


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
            for buffer, (first, last) in lives.items():
                if first < top <= last:
                    lives[buffer] = first, position
    return lives


def plan_arena(
    launches: Sequence[Launch], external: Collection[Buffer]
) -> tuple[dict[Buffer, int], int]:
    """Return each temporary buffer's byte offset, and the arena's size."""
    offsets: dict[Buffer, int] = {}
    occupied: list[tuple[int, int, int]] = []  # (start, stop, last use), by address
    size = 0
    for buffer, (first, last) in _lifetimes(launches, external).items():
        occupied = sorted(block for block in occupied if block[2] >= first)
        needed, start = aligned_size(buffer.nbytes), 0
        for taken_from, taken_to, _ in occupied:
            if start + needed <= taken_from:
                break
            start = taken_to
        offsets[buffer] = start
        occupied.append((start, start + needed, last))
        size = max(size, start + needed)
    return offsets, size
