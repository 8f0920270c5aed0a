"""Round the operands of a streamed product to bfloat16, on the stack, as it goes."""

from __future__ import annotations

from collections.abc import Sequence

from ..emit import Pointer, Value
from ..launch import Kernel
from .dots import paired, rounded_operand

CHUNK = 256
"""The most of the depth that is rounded at once. It must be even."""
ROW_LANES = 8
"""A transposed left operand needs this many rows. No tile is taller."""
DEPTH_LANES = 32
"""Any other needs this depth."""


def _words(source: Pointer, pitch: Value | int, lanes: int) -> Value:
    return paired(
        rounded_operand(source.load(lanes)), rounded_operand((source + pitch).load(lanes))
    )


def rounded_panel(
    kernel: Kernel, vectors: Sequence[Pointer], pitch: Value | int, count: Value, lanes: int
) -> Pointer:
    """Copy `count` rows of a panel to half as many rows of words."""
    width = len(vectors) * lanes
    panel = kernel.scratch("int32", CHUNK // 2 * width)
    with kernel.loop(0, count >> 1) as pair:
        for number, vector in enumerate(vectors):
            words = _words(vector + pair * 2 * pitch, pitch, lanes)
            (panel + pair * width + number * lanes).store(words)
    return panel


def rounded_rows(
    kernel: Kernel, rows: Sequence[Pointer], count: Value, ahead: Value
) -> list[Pointer]:
    """Copy rows that run along the depth, and fetch those that lie `ahead` of them.

    The last vector steps back, perhaps to before the chunk.
    """
    pitch = DEPTH_LANES + CHUNK
    copies = kernel.scratch("bfloat16", len(rows) * pitch) + DEPTH_LANES
    with kernel.loop(0, count, DEPTH_LANES) as start:
        position = start.at_most(count - DEPTH_LANES)
        for number, row in enumerate(rows):
            for line in range(0, DEPTH_LANES, 16):
                (row + position + ahead + line).prefetch()
            vector = rounded_operand((row + position).load(DEPTH_LANES))
            (copies + number * pitch + position).store(vector)
    return [Pointer(kernel, "int32", (copies + n * pitch).name) for n in range(len(rows))]


def rounded_columns(kernel: Kernel, first: Pointer, pitch: Value, count: Value) -> Pointer:
    """Copy ROW_LANES rows of a transposed operand. Their words lie side by side."""
    copies = kernel.scratch("int32", CHUNK // 2 * ROW_LANES)
    with kernel.loop(0, count >> 1) as pair:
        source = first + pair * 2 * pitch
        for each in (source, source + pitch):
            (each + 2 * ROW_LANES).prefetch()
        (copies + pair * ROW_LANES).store(_words(source, pitch, ROW_LANES))
    return copies
