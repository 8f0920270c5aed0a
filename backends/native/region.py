"""A group of operations as native code, for whatever shapes it is given."""

from __future__ import annotations

import ctypes
import functools
import weakref
from collections.abc import Hashable, Sequence

import numpy as np

from ...schemas.concurrency import Lock
from ...schemas.errors import Error
from ...session.plan.backend import Planning
from ...session.plan.partition import Group
from .launch import DECLINED, FIRST_EXTERNAL_BASE
from .lowering import Example, Lowering, lower_for
from .memory import Array, UnsupportedError
from .program import Calls, Program
from .running.call_outs import CallOutRun
from .running.transaction import Transaction, Variables
from .running.workspace import Workspaces
from .sizes import is_open
from .target import host_target

_MAX_PROGRAMS = 12
_MAX_FAILURES = 32
_MAX_KNOWN_BYTES = 8 << 20  # Of the calls of all the shapes that a region remembers.
_MAX_OWN_BYTES = 256 << 10  # Of one shape's own constants.
_BYTES_PER_SHAPE = 4096  # Roughly, in Python's objects.
_STAND_IN = np.zeros((), np.uint8)  # For an input that only call-outs read.


def _address(array: Array) -> int:
    if array.flags.writeable:  # Several times quicker, but only for writable arrays.
        try:
            return ctypes.addressof(ctypes.c_char.from_buffer(array.data))
        except ValueError:  # A buffer has no format for bfloat16.
            pass
    return array.ctypes.data


class NativeRegion:
    """One program serves all shapes that pass its guards. A shape that fails them gets another."""

    def __init__(self, group: Group, lowering: Lowering, planning: Planning) -> None:
        self._group, self._threads, self._compiler = group, planning.threads, planning.compiler
        self._planning = planning._replace(inputs=(), runtime=None, weights=())  # Not kept alive.
        self._runtime = planning.runtime and weakref.ref(planning.runtime)
        self._foreign = lowering.foreign
        self._dtypes = [np.dtype(view.dtype) for view in lowering.inputs]
        self._workspaces = Workspaces(len(self._dtypes) + len(group.outputs) + 1)  # For streams.
        self._variables = Variables(lowering.variables, len(group.inputs))
        self._has_variables = bool(lowering.variables.handles)
        self._size_inputs: tuple[int, ...] = ()  # Those whose values are sizes.
        self._known: dict[Hashable, Calls] = {}
        self._known_bytes = 0
        self._refused: set[Hashable] = set()
        self._lock = Lock()
        self.programs: list[Program] = []
        self._add(lowering)
        self._is_open = any(map(is_open, lowering.parameters))

    def describe(self) -> list[str]:
        program = max(self.programs, key=Program.ticks)
        return program.profile() + (program.call_outs.describe() if program.call_outs else [])

    def run(self, *arrays: Array) -> list[Array] | None:
        """Compute fresh outputs, or return None if these inputs are better left to numpy."""
        if self._foreign:
            run = functools.partial(self._run, given=arrays)
            native = [_STAND_IN if n in self._foreign else x for n, x in enumerate(arrays)]
            return self._variables.run(run, native) if self._has_variables else run(native, None)
        if self._has_variables:
            return self._variables.run(self._run, arrays)
        return self._run(arrays, None)

    def _run(
        self, arrays: Sequence[Array], transaction: Transaction | None, given: Sequence[Array] = ()
    ) -> list[Array] | None:
        if [array.dtype for array in arrays] != self._dtypes:
            return None
        key: tuple[Hashable, ...] = tuple([array.shape for array in arrays])
        if size_inputs := self._size_inputs:
            key += tuple([(position, arrays[position].tobytes()) for position in size_inputs])
        try:
            calls = self._known.get(key) or self._calls_for(key, arrays, size_inputs)
            if calls is None or ((outs := calls.program.call_outs) and outs.has_overflowed):
                return None
            held = list(map(np.ascontiguousarray, arrays))
            outputs = list(map(np.empty, calls.shapes, calls.program.result_dtypes))
            workspace = self._workspaces.take(calls.arena_size)
        except MemoryError:
            if self._group.border and self._group.border.may_grow:
                raise  # Less room may do for its lists.
            return None
        frame = workspace.frame
        frame[DECLINED] = 0
        addresses = list(map(_address, held)) if transaction is None else transaction.locate(held)
        addresses += map(_address, outputs)
        if streams := calls.program.streams:
            table, starts = streams.reserve(calls.draws)
            addresses.append(_address(table))
        frame[FIRST_EXTERNAL_BASE : FIRST_EXTERNAL_BASE + len(addresses)] = [*addresses]
        run = CallOutRun(outs, workspace, given) if outs else None
        declined = False
        try:
            calls.program.execute(calls, workspace.address, run)
            declined = frame[DECLINED] != 0
            if transaction is not None and not declined:
                declined = not transaction.finish(calls, workspace, held, outputs)
        finally:
            if streams:
                streams.settle(calls.draws, table, starts, declined)
        self._workspaces.give_back(workspace, calls.arena_size)
        if declined and run:
            run.decline()
        return None if declined else outputs

    def _calls_for(
        self, key: Hashable, arrays: Sequence[Array], size_inputs: tuple[int, ...]
    ) -> Calls | None:
        if key in self._refused or not all(array.size for array in arrays):
            return None
        match = self._match(arrays)
        if match is None and self._may_grow():
            examples = [Example.of(array) for array in arrays]
            self._compiler.submit(self, lambda: self._compile(key, examples))
            match = self._match(arrays)
        calls = match and match[0].calls(match[1])
        if match and not calls:
            raise MemoryError
        # A program that came meanwhile may depend on values that this key lacks.
        if calls and size_inputs == self._size_inputs:
            self._remember(key, calls)
        return calls or None

    def _remember(self, key: Hashable, calls: Calls) -> None:
        size = _BYTES_PER_SHAPE + sum(array.nbytes for array in calls.memory)
        if size - calls.memory[0].nbytes > _MAX_OWN_BYTES:
            return
        if self._known_bytes + size > _MAX_KNOWN_BYTES:
            self._known, self._known_bytes = {}, 0
        self._known[key] = calls
        self._known_bytes += size

    def _match(self, arrays: Sequence[Array]) -> tuple[Program, Sequence[int]] | None:
        for program in self.programs:
            if (sizes := program.sizes_for(arrays)) is not None:
                return program, sizes
        return None

    def _may_grow(self) -> bool:
        has_room = len(self.programs) < _MAX_PROGRAMS and len(self._refused) < _MAX_FAILURES
        return self._is_open and has_room

    def _compile(self, key: Hashable, examples: Sequence[Example]) -> None:
        count = len(self.programs)
        with self._lock:
            if count != len(self.programs):  # That one may do.
                return
            try:
                lowering = lower_for(self._group, examples, self._planning)
                if lowering is not None:
                    with self._compiler.counted("native"):
                        self._add(lowering)
                    return
            except (Error, UnsupportedError, MemoryError, OSError):
                pass
            self._refused.add(key)

    def _add(self, lowering: Lowering) -> None:
        state = self._runtime and self._runtime()
        has_lists = bool(self._group.border and self._group.border.may_grow)
        program = Program(
            lowering, host_target(), self._threads, self._compiler.check, state, has_lists
        )
        self._size_inputs = tuple(sorted({*self._size_inputs, *lowering.size_inputs}))
        self.programs.append(program)
