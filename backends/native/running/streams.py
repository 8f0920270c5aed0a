"""The streams of a program's stateful random ops.

Before a run, each op reserves a stretch of its stream, as its kernel would, and the program gets
the start in a table. Afterwards the op gives back what was not drawn, unless another run has
reserved more meanwhile. So a run that declines leaves the same numbers for numpy to draw.
"""

from __future__ import annotations

import os
from collections.abc import Hashable, Sequence

import numpy as np

from ....graph.operation import Operation
from ....opdefs.kernels import Site
from ....opdefs.philox import Philox
from ....session.kernels.random import RandomKernel, SeededStream
from ....session.runtime import Runtime
from ..kernels.philox import Position
from ..memory import Array, Buffer, View

_WORDS = len(Position._fields)
_ENDLESS = 1 << 62  # Blocks.


class Draws:
    """The rows of the table, as lowering asks for them."""

    def __init__(self) -> None:
        self.table = Buffer("uint64", 0)
        self.ops: list[Operation] = []
        self.blocks: list[int] = []  # These may be open sizes.
        self._moving: dict[Hashable, int] = {}

    def position(self, op: Operation, blocks: int | None) -> Position:
        """Give an op a row. Without a number of blocks, the program must move the counter."""
        row = len(self.ops)
        if blocks is None:  # A function may be lowered more than once.
            row = self._moving.setdefault((op.lineage or op.name, op.binding.key), row)
        if row == len(self.ops):
            self.ops.append(op)
            self.blocks.append(_ENDLESS if blocks is None else blocks)
            self.table.size += _WORDS
        return Position(*(View(self.table, row * _WORDS + word, (), ()) for word in range(_WORDS)))


class Streams:
    def __init__(self, ops: Sequence[Operation], runtime: Runtime) -> None:
        self._seeded: list[tuple[int, SeededStream]] = []
        self._nbytes = 8 * _WORDS * len(ops)
        for row, op in enumerate(ops):
            site = Site(op.name, op.binding, runtime, op.lineage or op.name)
            stream = RandomKernel(site=site, seed=op.attrs["seed"], seed2=op.attrs["seed2"]).stream
            self._seeded += [(row, stream)] if isinstance(stream, SeededStream) else []
        self._are_all_seeded = len(self._seeded) == len(ops)

    def reserve(self, blocks: Sequence[int]) -> tuple[Array, list[Philox]]:
        """Make a run's table. Also return where the seeded streams start, for `settle`."""
        # An unseeded op starts afresh in each run, and so in each forked child.
        memory = bytearray(self._nbytes if self._are_all_seeded else os.urandom(self._nbytes))
        words, starts = memoryview(memory).cast("Q"), []
        for row, stream in self._seeded:
            starts.append(start := stream.reserve(blocks[row]))
            first = row * _WORDS
            words[first], words[first + 1], words[first + 2] = start.key, *start.counter_words
        return np.frombuffer(memory, np.uint64), starts

    def settle(
        self, blocks: Sequence[int], table: Array, starts: Sequence[Philox], declined: bool
    ) -> None:
        for (row, stream), start in zip(self._seeded[::-1], starts[::-1], strict=True):
            if declined:
                stream.give_back(start.skipped(blocks[row]), start)
            elif blocks[row] == _ENDLESS:
                reached = Philox.of_words(*table[row * _WORDS : (row + 1) * _WORDS].tolist())
                stream.give_back(start.skipped(_ENDLESS), reached)
