"""Sorting, selection of the least keys, and binary search."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from ..emit import Pointer, Type, Value, Variable
from ..launch import Kernel, Launch
from ..memory import Buffer, View, allocate
from ..sizes import ceil_div, estimate, highest, maximum
from ..steps import Step
from ..target import Target

_MOST_ON_THE_STACK = 1024  # A power of two.
_MOST_LANES = 8
_LAST = (1 << 63) - 1
_SEARCHES_PER_ITEM = 256


@dataclass(eq=False)
class Selection(Step):
    """Find the least keys of each row in order, the earlier of equal ones first.

    Keys that could be among the least are collected until they fill a block. That is sorted by a
    bitonic network and merged with the best so far. A whole sort is a single block.
    """

    keys: View  # (rows, length), int32 or int64, with dense rows.
    source: View  # (rows, length)
    indices: View  # (rows, count)
    values: View  # (rows, count): the source at those indices.

    def __post_init__(self) -> None:
        rows, count = self.indices.shape
        self._room = None
        if highest(count) > _MOST_ON_THE_STACK:
            blocks = 2 * _words_per_entry(self.keys)
            self._room = allocate("int64", [rows, blocks, maximum(2 * count, _MOST_LANES)])

    def reads(self) -> set[Buffer]:
        return {self.keys.buffer, self.source.buffer}

    def writes(self) -> set[Buffer]:
        return {view.buffer for view in (self.indices, self.values, self._room) if view}

    def launches(self, target: Target) -> list[Launch]:
        kernel, (rows, count) = Kernel(target), self.indices.shape
        words = _words_per_entry(self.keys)
        with kernel.grid(rows) as (row,):
            memory = [
                kernel.locate(self._room.item(1, number), [row])
                if self._room
                else kernel.scratch("int64", _MOST_ON_THE_STACK)
                for number in range(2 * words)
            ]
            best, pending = memory[:words], memory[words:]
            self._select(kernel, kernel.locate(self.keys, [row]), best, pending)
            with kernel.loop(0, kernel.size(count)) as rank:
                index = best[-1][rank] & 0xFFFFFFFF
                kernel.locate(self.indices, [row, rank]).store(index)
                value = kernel.locate(self.source, [row, index]).load()
                kernel.locate(self.values, [row, rank]).store(value)
        stages = estimate(count).bit_length() ** 2
        return [kernel.launch("sort", self.keys.size + rows * (100 + count * stages))]

    def _select(
        self, kernel: Kernel, keys: Pointer, best: Sequence[Pointer], pending: Sequence[Pointer]
    ) -> None:
        length, count = kernel.size(self.keys.shape[1]), kernel.size(self.indices.shape[1])
        network = _Network(kernel, count)
        network.pad(best, kernel.index(0))
        position, bound = Variable(kernel.index(0)), Variable(kernel.index(0))
        with kernel.repeat() as leave_if:
            filled = self._collect(kernel, keys, pending, network.size, position, bound.get())
            network.pad(pending, filled)
            network.sort_descending(pending)
            network.merge(best, pending)
            last = best[0][count - 1]
            bound.set(last >> 32 if len(best) == 1 else last)
            leave_if(position.get() >= length)

    def _collect(
        self,
        kernel: Kernel,
        keys: Pointer,
        block: Sequence[Pointer],
        room: Value,
        position: Variable,
        bound: Value,
    ) -> Value:
        """Append keys below the bound, or at first any, until the block is full or the row ends."""
        length, lanes = kernel.size(self.keys.shape[1]), kernel.target.lanes
        filled, is_first = Variable(kernel.index(0)), position.get().equals(0)
        with kernel.repeat() as leave_if:
            with kernel.when(~is_first), kernel.repeat() as stop_skipping_if:
                stop_skipping_if(position.get() + lanes >= length)
                ahead = (keys + position.get()).load(lanes)
                are_worse = ahead >= bound.convert(keys.element).splat(lanes)
                stop_skipping_if(~are_worse.in_all_lanes())
                position.set(position.get() + lanes)
            end = (position.get() + (room - filled.get()).at_most(lanes)).at_most(length)
            with kernel.loop(position.get(), end) as index:
                key = kernel.index(keys[index])
                entry = [key << 32 | index] if len(block) == 1 else [key, index]
                for words, word in zip(block, entry, strict=True):
                    (words + filled.get()).store(word)
                filled.set(filled.get() + kernel.index(is_first | (key < bound)))
            position.set(end)
            leave_if((end >= length) | (filled.get() >= room))
        return filled.get()


def _words_per_entry(keys: View) -> int:
    """A key of 32 bits shares a word with its index."""
    return 1 if keys.dtype == "int32" else 2


def _is_before(first: Sequence[Value], second: Sequence[Value]) -> Value:
    if len(first) == 1:
        return first[0] < second[0]
    return (first[0] < second[0]) | (first[0].equals(second[0]) & (first[1] < second[1]))


class _Network:
    """Bitonic networks on blocks of `size` entries. A block has an array for each word."""

    def __init__(self, kernel: Kernel, least_size: Value) -> None:
        self._kernel, self._lanes = kernel, min(kernel.target.lanes // 2, _MOST_LANES)
        size = Variable(kernel.index(self._lanes))
        with kernel.repeat() as leave_if:
            leave_if(size.get() >= least_size)
            size.set(size.get() * 2)
        self.size = size.get()

    def pad(self, block: Sequence[Pointer], filled: Value) -> None:
        """Fill the rest of a block with entries that come after all others."""
        kernel = self._kernel
        last = kernel.literal(Type("int64"), _LAST)
        with kernel.when(filled < self.size), kernel.loop(filled, self.size) as place:
            self._store(block, place, [last] * len(block))

    def sort_descending(self, block: Sequence[Pointer]) -> None:
        run = Variable(self._kernel.index(2))
        with self._kernel.repeat() as leave_if:
            self._sort_bitonic_runs(block, run.get(), run.get())
            run.set(run.get() * 2)
            leave_if(run.get() > self.size)

    def merge(self, ascending: Sequence[Pointer], descending: Sequence[Pointer]) -> None:
        """Leave the lesser half of both blocks in the first, in order."""
        with self._kernel.loop(0, self.size, self._lanes) as start:
            first, second = self._load(ascending, start), self._load(descending, start)
            stays = _is_before(first, second)
            self._store(ascending, start, list(map(stays.choose, first, second)))
        self._sort_bitonic_runs(ascending, self.size, self._kernel.index(0))

    def _sort_bitonic_runs(self, block: Sequence[Pointer], run: Value, rising: Value) -> None:
        """Sort each run of this length: upwards where `position & run` is `rising`."""
        kernel, lanes = self._kernel, self._lanes
        gap = Variable(run >> 1)
        with kernel.repeat() as leave_if:
            leave_if(gap.get() < lanes)
            with kernel.loop(0, self.size >> 1, lanes) as pair:
                low = pair + (pair & -gap.get())
                high = low + gap.get()
                first, second = self._load(block, low), self._load(block, high)
                stays, rises = _is_before(first, second), (low & run).equals(rising)
                self._store(block, rises.choose(low, high), list(map(stays.choose, first, second)))
                self._store(block, rises.choose(high, low), list(map(stays.choose, second, first)))
            gap.set(gap.get() >> 1)
        lane = kernel.vector("int64", range(lanes))
        with kernel.loop(0, self.size, lanes) as start:
            rises = ((start.splat(lanes) + lane) & run.splat(lanes)).equals(rising.splat(lanes))
            entries = list(map(Variable, self._load(block, start)))
            for bit in reversed(range(lanes.bit_length() - 1)):
                with kernel.when(run > 1 << bit):
                    own = [entry.get() for entry in entries]
                    other = [x.shuffle([n ^ 1 << bit for n in range(lanes)]) for x in own]
                    stays = _is_before(own, other) ^ rises ^ (lane & 1 << bit).equals(0)
                    for entry, value in zip(entries, map(stays.choose, own, other), strict=True):
                        entry.set(value)
            self._store(block, start, [entry.get() for entry in entries])

    def _load(self, block: Sequence[Pointer], start: Value) -> list[Value]:
        return [(words + start).load(self._lanes) for words in block]

    @staticmethod
    def _store(block: Sequence[Pointer], start: Value, values: Sequence[Value]) -> None:
        for words, value in zip(block, values, strict=True):
            (words + start).store(value)


@dataclass(eq=False)
class Search(Step):
    """Count the elements of a sorted row that are below each value, or else not above it.

    It probes where the numpy kernel does, so the two agree on rows that are not sorted too.
    """

    sequences: View  # (rows, length)
    values: View  # (rows, count)
    places: View  # (rows, count)
    passes_equals: bool

    def reads(self) -> set[Buffer]:
        return {self.sequences.buffer, self.values.buffer}

    def writes(self) -> set[Buffer]:
        return {self.places.buffer}

    def launches(self, target: Target) -> list[Launch]:
        kernel, (rows, count) = Kernel(target), self.values.shape
        length, widest = kernel.size(self.sequences.shape[1]), Variable(kernel.index(1))
        with kernel.repeat() as leave_if:
            leave_if(widest.get() * 2 > length)
            widest.set(widest.get() * 2)
        together = 1 if estimate(count) < 8 else 8  # Each probe waits for the one before.
        with (
            kernel.grid(rows, ceil_div(count, _SEARCHES_PER_ITEM)) as (row, block),
            kernel.block(block, _SEARCHES_PER_ITEM, count, together) as first,
        ):
            columns = [(first + n).at_most(kernel.size(count - 1)) for n in range(together)]
            values = [kernel.locate(self.values, [row, x]).load() for x in columns]
            counts, step = [Variable(kernel.index(0)) for _ in columns], Variable(widest.get())
            with kernel.repeat() as leave_if:
                for value, passed in zip(values, counts, strict=True):
                    further = (passed.get() + step.get()).at_most(length)
                    probe = kernel.locate(self.sequences, [row, further - 1]).load()
                    passes = ~(value < probe) if self.passes_equals else probe < value
                    # A branch on this would be mispredicted half of the time.
                    passed.set(passed.get() + ((further - passed.get()) & -kernel.index(passes)))
                step.set(step.get() >> 1)
                leave_if(step.get().equals(0))
            for column, passed in zip(columns, counts, strict=True):
                kernel.locate(self.places, [row, column]).store(passed.get())
        probes = estimate(self.sequences.shape[1]).bit_length()
        return [kernel.launch("search", self.values.size * 3 * probes)]
