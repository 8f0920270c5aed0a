"""Assemble steps into a program, lay out its calls for given sizes, and run them."""

from __future__ import annotations

import ctypes
import functools
import itertools
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from ...schemas.limits import limits
from ...schemas.machine import memory_bytes
from ...session.interrupts import check_interrupt
from . import constants, jit, runtime
from .arena import plan_arena
from .kernels.tables import with_tables
from .kernels.tied import tie_tables
from .launch import ABSOLUTE, ARENA_BASE, FIRST_EXTERNAL_BASE, Launch
from .lowering import Lowering
from .memory import Array, Buffer, Recipe, View, check_addressable, itemsize
from .passes.parts import in_parts
from .passes.rematerialization import rematerialized
from .passes.row_cursors import with_row_cursors
from .passes.thinning import thinned
from .passes.unrolling import unrolled
from .running.call_outs import CallOutRun, CallOuts
from .running.streams import Streams
from .running.threads import CORES, NO_POOL, available_threads
from .sizes import MAX_SIZE, example_of, is_open
from .steps import launches_of, prune
from .target import Target

_Driver = ctypes.CFUNCTYPE(ctypes.c_int64, *[ctypes.c_int64] * 4)
_DriverHoldingGil = ctypes.PYFUNCTYPE(ctypes.c_int64, *[ctypes.c_int64] * 4)
_BRIEF_CYCLES = 100_000  # Handing the GIL to another thread and back takes about as long.


class Calls(NamedTuple):
    """A program's table of kernel calls, for one set of sizes."""

    program: Program
    start: int
    shapes: Sequence[Sequence[int]]  # Of the outputs.
    arena_size: int
    is_parallel: bool
    is_brief: bool
    memory: Sequence[Array]  # What its addresses point into.
    commit: Calls | None = None  # Those that then write to variables.
    draws: Sequence[int] = ()  # What each random op reserves of its stream.


def _pace(rows: Array) -> tuple[bool, bool]:
    """Whether these instructions gain from threads, and whether they are brief."""
    cycles = rows[:, runtime.CYCLES]
    is_shared = (cycles >= 2 * runtime.CYCLES_PER_THREAD) & (rows[:, runtime.ITEMS] > 1)
    return bool(is_shared.any()), int(cycles.sum()) < _BRIEF_CYCLES


class Program:
    """Compiled steps, which serve every shape that passes the guards of their symbols."""

    def __init__(
        self,
        lowering: Lowering,
        target: Target,
        thread_limit: int,
        check: Callable[[], None],
        state: Any = None,
        has_lists: bool = False,
    ) -> None:
        """`check` is called now and then, and raises to abandon the work.

        `state` is the Runtime for the kernels that it calls out for.
        """
        self._thread_limit, self._has_lists = thread_limit, has_lists
        self._ranks = [view.rank for view in lowering.inputs]
        self._size_inputs = lowering.size_inputs
        self._fixed = [None if is_open(size) else size for size in lowering.parameters]
        self.variables = lowering.variables
        self.result_dtypes = [np.dtype(view.dtype) for view in lowering.outputs]
        self.streams = Streams(lowering.draws.ops, state) if lowering.draws.ops else None

        results = {lowering.draws.table, *(view.buffer for view in lowering.outputs)}
        results.update(view.buffer for view in lowering.inputs)  # The peaks of lists are written.
        results.update(*(step.reads() for step in lowering.commit))
        steps = thinned(prune(lowering.steps, set(results)), results)
        steps = rematerialized(steps, results)
        constants.release_tables(tie_tables(steps))
        steps = unrolled(with_row_cursors(steps, results, target), results, target)
        steps = in_parts(steps, results, self._count_threads())
        launches = with_tables(launches_of(steps, target), target)
        driver, worker = runtime.driver_text(target), runtime.worker_text(target)
        self._end = len(launches)
        self.call_outs: CallOuts | None = None
        if any(launch.call_out for launch in launches):
            self.call_outs = CallOuts(launches, state, bool(lowering.commit))
        if lowering.commit:
            # The first ends the program. The second keeps the driver from pausing in the commit.
            launches += [Launch("", [], 0, 0, "end"), Launch(driver, [], 0, -(1 << 62), "commit")]
            launches += launches_of(lowering.commit, target)
        self.labels = [(launch.label, launch.origin) for launch in launches]
        self._ticks = np.zeros(len(launches), np.int64)
        texts = [driver, worker, *(launch.text for launch in launches if launch.text)]
        addresses = jit.load(texts, target, check) | {"": 0}
        self._driver, self._worker_address = _Driver(addresses[driver]), addresses[worker]
        self._brief_driver = _DriverHoldingGil(addresses[driver])
        self._has_loops = any(launch.jump < 0 for launch in launches)
        buffers = dict.fromkeys(buffer for launch in launches for buffer in launch.buffers())
        stored = constants.gather([buffer for buffer in buffers if buffer.is_constant], check)
        self._constants = list(stored.values())
        self._assemble(lowering, launches, addresses, stored)

    def _assemble(
        self,
        lowering: Lowering,
        launches: Sequence[Launch],
        addresses: dict[str, int],
        stored: dict[Buffer, Array],
    ) -> None:
        """Write the instructions, their arguments and some totals as one list of words."""
        external = [view.buffer for view in (*lowering.inputs, *lowering.outputs)]
        external.append(lowering.draws.table)
        places = {buffer: (base, 0) for base, buffer in enumerate(external, FIRST_EXTERNAL_BASE)}
        temporaries, arena_size = plan_arena(launches, places)
        places |= {buffer: (ARENA_BASE, start) for buffer, start in temporaries.items()}
        places |= {buffer: (ABSOLUTE, array.ctypes.data) for buffer, array in stored.items()}

        words = [0] * runtime.INSTRUCTION_WORDS * (len(launches) + 1)
        self._recipes: dict[Recipe, list[int]] = {}  # Those of each shape, and who points at them.
        for number, launch in enumerate(launches):
            row = [addresses[launch.text], len(words) * 8, launch.items, launch.cycles, launch.jump]
            row += [int(launch.alternates), 0, self._ticks.ctypes.data + 8 * number]
            words[number * len(row) : (number + 1) * len(row)] = row
            for argument in launch.arguments:
                if not isinstance(argument, View):
                    words.append(argument)
                    continue
                base, start = places.get(argument.buffer, (ABSOLUTE, 0))
                words += base, start + argument.offset * itemsize(argument.dtype)
                if argument.buffer not in places:
                    assert isinstance(argument.buffer.contents, Recipe)
                    self._recipes.setdefault(argument.buffer.contents, []).append(len(words) - 1)
        self.arena_size = example_of(arena_size)  # For the example.
        self._output_ranks = [view.rank for view in lowering.outputs]
        self._totals = len(words)
        words += [arena_size, *(size for view in lowering.outputs for size in view.shape)]
        words += lowering.draws.blocks

        for buffer in dict.fromkeys(x for launch in launches for x in launch.buffers()):
            check_addressable([buffer.size], buffer.dtype)
        counts = lowering.symbols.counts
        wanted = [*filter(is_open, words), *(x for y in self._recipes for x in y.open_sizes())]
        self._numbers = {size: n for n, size in enumerate(dict.fromkeys([*counts, *wanted]))}
        # A list is one buffer here, but many tensors on numpy, which the limit does not add up.
        most = max(limits.tensor_bytes, int(min(memory_bytes(), 2**62)) // 2 * self._has_lists)
        self._most = [min(MAX_SIZE, most // each) for each in counts.values()]
        self._evaluate = lowering.symbols.compiled(list(self._numbers))
        self._words = np.array([0 if is_open(word) else word for word in words], np.int64)
        open_words = [(n, self._numbers[word]) for n, word in enumerate(words) if is_open(word)]
        self._positions, self._sources = np.array(open_words, np.intp).reshape(-1, 2).T.copy()

    def sizes_for(self, arrays: Sequence[Array]) -> Sequence[int] | None:
        """Evaluate the open sizes, or return None if the code is not right for these inputs."""
        given = [size for array in arrays for size in array.shape]
        if [array.ndim for array in arrays] != self._ranks:
            return None
        for position in self._size_inputs:
            given += arrays[position].ravel().tolist()
        if len(given) != len(self._fixed):
            return None
        pairs = list(zip(given, self._fixed, strict=True))
        if any(fixed is not None and size != fixed for size, fixed in pairs):
            return None
        return self._evaluate(*[size for size, fixed in pairs if fixed is None])

    def calls(self, sizes: Sequence[int]) -> Calls | None:
        """Lay out the calls, unless a tensor would be too large."""
        if any(map(int.__gt__, sizes, self._most)):
            return None
        words = self._words.copy()
        try:
            words[self._positions] = np.array(sizes, np.int64)[self._sources]
        except OverflowError:
            return None
        arena_size, *extents = words[self._totals :].tolist()
        if arena_size > limits.tensor_bytes and arena_size > memory_bytes() / 2:
            return None
        memory, start = [words], words.ctypes.data
        for recipe, pointers in self._recipes.items():
            values: dict[Any, int] = {x: sizes[self._numbers[x]] for x in recipe.open_sizes()}
            memory.append(np.ascontiguousarray(recipe.for_values(values)))
            words[pointers] += memory[-1].ctypes.data
        rows = words[: len(self.labels) * runtime.INSTRUCTION_WORDS]
        rows = rows.reshape(-1, runtime.INSTRUCTION_WORDS)
        rows[:, runtime.ARGUMENTS] += start
        is_parallel, is_brief = _pace(rows[: self._end])
        is_brief &= not self._has_loops
        commit = None
        if len(rows) > self._end:
            first = start + rows[: self._end + 1].nbytes
            commit = Calls(self, first, (), 0, *_pace(rows[self._end + 2 :]), ())
        rest = iter(extents)
        shapes = [tuple(itertools.islice(rest, rank)) for rank in self._output_ranks]
        return Calls(
            self, start, shapes, arena_size, is_parallel, is_brief, memory, commit, [*rest]
        )

    def summary(self) -> str:
        text = f"{len(self.labels)} kernel calls in {self.arena_size:,} bytes of workspace"
        return text + ", for open sizes" * (None in self._fixed)

    def ticks(self) -> int:
        return int(self._ticks.sum())

    def ticks_by_operation(self) -> Counter[str]:
        totals = Counter[str]()
        for (_, origin), count in zip(self.labels, self._ticks.tolist(), strict=True):
            totals[origin] += count
        return totals

    def profile(self, limit: int = 12) -> list[str]:
        """Say where the runs so far spent their time: by kind of kernel, then by operation."""
        ticks = self._ticks.tolist()
        if not (total := sum(ticks)):
            counts = Counter(label for label, _ in self.labels)
            return [", ".join(f"{count} {label}" for label, count in counts.most_common())]
        kinds, places = Counter[str](), Counter[str]()
        for (label, origin), count in zip(self.labels, ticks, strict=True):
            kinds[label] += count
            places[f"{label} at {origin!r}"] += count
        return [
            ", ".join(f"{label} {n / total:.0%}" for label, n in kinds.most_common() if n),
            *(f"{n / total:6.1%} {place}" for place, n in places.most_common(limit) if n),
        ]

    def _count_threads(self) -> int:
        available = available_threads()
        return min(available, self._thread_limit or available)

    def execute(self, calls: Calls, frame: int, run: CallOutRun | None = None) -> None:
        position = calls.start
        while position and calls.is_brief and not calls.is_parallel:
            if (position := self._brief_driver(position, frame, NO_POOL.address, 1)) and run:
                run.serve(calls.memory[0], position - calls.start, 1)
        threads = self._count_threads() if calls.is_parallel else 1
        driver = self._brief_driver if calls.is_brief else self._driver
        while position:
            drive = functools.partial(driver, position, frame)
            if position := CORES.run(drive, threads, self._worker_address):
                check_interrupt()
            while position and run and run.serve(calls.memory[0], position - calls.start, threads):
                if threads > 1:
                    break
                # There are no workers to dismiss, and a loop may call out every microsecond.
                position = driver(position, frame, NO_POOL.address, 1)
                check_interrupt()
