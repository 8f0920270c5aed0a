"""Assemble steps into a program, and run it."""

from __future__ import annotations

import ctypes
from collections import Counter
from collections.abc import Callable, Sequence

import numpy as np

from ...schemas.concurrency import no_fork
from ...session.interrupts import check_interrupt
from . import jit, runtime
from .arena import aligned_bytes, aligned_size, plan_arena
from .launch import ARENA_BASE, CONSTANTS_BASE, DECLINED, FIRST_EXTERNAL_BASE, Launch
from .memory import Array, Buffer, View
from .parts import in_parts
from .steps import Step, launches_of, prune
from .target import Target
from .thinning import thinned
from .threads import POOL, available_threads

_Driver = ctypes.CFUNCTYPE(ctypes.c_int64, *[ctypes.c_int64] * 4)


def _address(array: Array) -> int:
    if array.flags.writeable:  # Several times quicker, but only for writable arrays.
        return ctypes.addressof(ctypes.c_char.from_buffer(array.data))
    return array.ctypes.data


def _gather_constants(launches: Sequence[Launch]) -> tuple[dict[Buffer, int], Array]:
    """Compute the constants into one block. Return each one's byte offset, and the block."""
    buffers = [buffer for launch in launches for buffer in launch.buffers()]
    places: dict[Callable[[], Array], int] = {}
    offsets: dict[Buffer, int] = {}
    size = 0
    for buffer in buffers:
        if buffer.contents is not None:
            if buffer.contents not in places:
                places[buffer.contents] = size
                size += aligned_size(buffer.nbytes)
            offsets[buffer] = places[buffer.contents]
    block = aligned_bytes(size)
    for contents, start in places.items():
        with no_fork.lock:  # Transforming weights may call BLAS.
            array = contents()
        block[start : start + array.nbytes].view(array.dtype).reshape(array.shape)[...] = array
    return offsets, block


class _Workspace:
    """The memory of one run at a time."""

    def __init__(self, arena_size: int, constants: Array, external_count: int) -> None:
        self._arena = aligned_bytes(arena_size)
        self.frame = (ctypes.c_int64 * (FIRST_EXTERNAL_BASE + external_count))()
        self.frame[CONSTANTS_BASE] = constants.ctypes.data
        self.frame[ARENA_BASE] = self._arena.ctypes.data
        self.address = ctypes.addressof(self.frame)


class Program:
    """Compiled steps. `inputs` and `outputs` are row-major views of whole buffers."""

    def __init__(
        self,
        steps: Sequence[Step],
        inputs: Sequence[View],
        outputs: Sequence[View],
        target: Target,
        thread_limit: int = 0,
    ) -> None:
        self._inputs = [(view.shape, np.dtype(view.dtype)) for view in inputs]
        self._outputs = [(view.shape, np.dtype(view.dtype)) for view in outputs]
        self._thread_limit = thread_limit
        self._idle: list[_Workspace] = []

        results = {view.buffer for view in outputs}
        steps = thinned(prune(steps, set(results)), results)
        steps = in_parts(steps, results, self._count_threads())
        launches = launches_of(steps, target)
        self.labels = [(launch.label, launch.origin) for launch in launches]
        self._is_parallel = any(
            launch.cycles >= 2 * runtime.CYCLES_PER_THREAD and len(launch.items) > 1
            for launch in launches
        )
        driver, worker = runtime.driver_text(target), runtime.worker_text(target)
        addresses = jit.load([driver, worker, *(launch.text for launch in launches)], target)
        self._driver, self._worker_address = _Driver(addresses[driver]), addresses[worker]
        self._assemble(launches, addresses, [view.buffer for view in (*inputs, *outputs)])

    def _assemble(
        self, launches: Sequence[Launch], addresses: dict[str, int], external: Sequence[Buffer]
    ) -> None:
        places = {buffer: (base, 0) for base, buffer in enumerate(external, FIRST_EXTERNAL_BASE)}
        temporaries, self.arena_size = plan_arena(launches, places)
        constants, self._constants = _gather_constants(launches)
        places |= {buffer: (ARENA_BASE, start) for buffer, start in temporaries.items()}
        places |= {buffer: (CONSTANTS_BASE, start) for buffer, start in constants.items()}

        words: list[int] = []
        rows = []
        for launch in launches:
            items = launch.items
            kernel, cycles = addresses[launch.text], int(launch.cycles)
            row = [kernel, len(words) * 8, items.start, items.stop, cycles, launch.jump]
            rows.append([*row, launch.alternates, 0, 0])
            for argument in launch.arguments:
                if isinstance(argument, View):
                    base, start = places[argument.buffer]
                    words += base, start + argument.offset * np.dtype(argument.dtype).itemsize
                else:
                    words.append(argument)
        self._arguments = np.array(words, np.int64)
        self._instructions = np.array([*rows, [0] * runtime.INSTRUCTION_WORDS], np.int64)
        self._instructions[:, runtime.ARGUMENTS] += self._arguments.ctypes.data
        self._start: int = self._instructions.ctypes.data

    def summary(self) -> str:
        return f"{len(self.labels)} kernel calls in {self.arena_size:,} bytes of workspace"

    def profile(self, limit: int = 12) -> list[str]:
        """Say where the runs so far spent their time: by kind of kernel, then by operation."""
        ticks = self._instructions[:-1, runtime.TICKS].tolist()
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

    def run(self, *arrays: Array) -> list[Array] | None:
        """Compute fresh outputs, or return None if these inputs are better left to numpy."""
        held = []
        for array, (shape, dtype) in zip(arrays, self._inputs, strict=True):
            if array.shape != shape or array.dtype != dtype:
                return None
            held.append(np.ascontiguousarray(array))
        try:
            outputs = [np.empty(shape, dtype) for shape, dtype in self._outputs]
            workspace = self._take_workspace()
        except MemoryError:
            return None
        frame = workspace.frame
        frame[DECLINED] = 0
        frame[FIRST_EXTERNAL_BASE:] = [_address(array) for array in held + outputs]
        self._execute(workspace.address)
        declined = frame[DECLINED]
        self._idle.append(workspace)
        return None if declined else outputs

    def _take_workspace(self) -> _Workspace:
        try:
            return self._idle.pop()
        except IndexError:
            count = len(self._inputs) + len(self._outputs)
            return _Workspace(self.arena_size, self._constants, count)

    def _count_threads(self) -> int:
        available = available_threads()
        return min(available, self._thread_limit or available)

    def _execute(self, frame: int) -> None:
        threads = self._count_threads() if self._is_parallel else 1
        position = self._start
        while position := self._run_slice(position, frame, threads):
            check_interrupt()

    def _run_slice(self, position: int, frame: int, threads: int) -> int:
        if threads == 1 or not POOL.lock.acquire(blocking=False):
            return self._driver(position, frame, POOL.address, 1)
        try:
            POOL.engage(threads, self._worker_address)
            return self._driver(position, frame, POOL.address, threads)
        finally:
            POOL.dismiss()
            POOL.lock.release()
