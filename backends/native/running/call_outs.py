"""Run the numpy kernels that a program calls out for, on the program's own memory."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Sequence
from types import SimpleNamespace
from typing import Any

import numpy as np

from ....graph.liveness import Liveness
from ....opdefs.kernels import Compute, may_call_blas
from ....session.plan.blas import BLAS_THREADS
from ....session.plan.journal import DeclinedAfterEffects, Journal
from ....session.plan.steps import StepMaker
from ....session.runtime import Runtime
from .. import runtime
from ..kernels.call_out import CallOut, Foreign
from ..launch import DECLINED, Launch
from ..memory import Array, View
from ..routines import substitute_for
from .workspace import Workspace

MAX_JOURNAL_BYTES = 32 << 20
# BLAS does less on one thread anyway. More takes so long that fighting our workers matters little.
_ELEMENTS_FOR_ONE_BLAS_THREAD = range(1 << 12, 1 << 20)


class _Site:
    """One call-out of a program."""

    def __init__(self, call_out: CallOut, number: int, maker: StepMaker) -> None:
        self.call_out, self._number = call_out, number
        self.step = maker.of_operation(call_out.op, substitute_for(call_out.op))
        self.has_effects, self._uses_blas = call_out.has_effects, may_call_blas(call_out.op.binding)
        # A kernel may keep an input or return a view of it, and the program will overwrite it.
        has_foreign_results = any(isinstance(x, Foreign) for x in call_out.outputs)
        self.copies_inputs = call_out.has_effects or has_foreign_results
        self.has_fresh_inputs = self.copies_inputs or Foreign in map(type, call_out.inputs)
        self._latest: tuple[Any, list[int], list[int], list[Any], list[Any]] | None = None

    def kernel(self, inputs: Sequence[Any], has_workers: bool) -> Compute:
        """BLAS's threads spin after a call, on the cores that the program's workers then need."""
        if has_workers and self._uses_blas:
            sizes = [x.size for x in inputs if type(x) is not Foreign]
            if max(sizes, default=0) in _ELEMENTS_FOR_ONE_BLAS_THREAD:
                return functools.partial(BLAS_THREADS.run_on_one_thread, self.step.compute)
        return self.step.compute

    def operands(self, words: Array, frame: Any) -> tuple[list[Any], list[Any]]:
        """Return its inputs and outputs, with an array for each view."""
        if (latest := self._latest) and latest[0] is words:
            _, bases, addresses, inputs, outputs = latest
            if [frame[base] for base in bases] == addresses:
                return inputs, outputs
        call_out, bases = self.call_out, []
        address = words.item(self._number * runtime.INSTRUCTION_WORDS + runtime.ARGUMENTS)
        first = (address - words.ctypes.data) // 8 + (2 if call_out.only_if else 0)
        count = sum(2 + 2 * view.rank for view in call_out.views())
        arguments = iter(words[first : first + count].tolist())

        def array(view: View, is_input: bool) -> Array:
            base, offset, *sizes = itertools.islice(arguments, 2 + 2 * view.rank)
            bases.append(base)
            return _array_at(frame[base] + offset, view.dtype, sizes, is_input)

        inputs = [array(x, True) if isinstance(x, View) else x for x in call_out.inputs]
        outputs = [array(x, False) if isinstance(x, View) else x for x in call_out.outputs]
        self._latest = words, bases, [frame[base] for base in bases], inputs, outputs
        return inputs, outputs


def _array_at(address: int, dtype: str, sizes: Sequence[int], is_read_only: bool) -> Array:
    """`sizes` holds the shape and then the strides."""
    rank, itemsize = len(sizes) // 2, np.dtype(dtype).itemsize
    interface = {
        "version": 3,
        "data": (address, is_read_only),
        "typestr": f"|V{itemsize}",
        "shape": tuple(sizes[:rank]),
        "strides": tuple(stride * itemsize for stride in sizes[rank:]),
    }
    return np.asarray(SimpleNamespace(__array_interface__=interface)).view(dtype)


class CallOuts:
    """Those of one program, by the offset of the instruction at which it then resumes."""

    def __init__(self, launches: Sequence[Launch], state: Runtime, writes_variables: bool) -> None:
        maker = StepMaker(state, Liveness([]), set())
        self.sites = {
            (number + 1) * runtime.INSTRUCTION_WORDS * 8: _Site(launch.call_out, number, maker)
            for number, launch in enumerate(launches)
            if launch.call_out
        }
        self.writes_variables = writes_variables
        self.may_decline = writes_variables or any(launch.may_decline for launch in launches)
        self.has_overflowed = False
        """Whether a journal has grown too long, so that runs had better not start."""

    def describe(self) -> list[str]:
        call_outs = (site.call_out for site in self.sites.values())
        lines = (f"calls numpy for {x.op.name!r} ({x.reason})" for x in call_outs if x.reason)
        return list(dict.fromkeys(lines))


class CallOutRun:
    """What Python holds during one run of a program that calls out."""

    __slots__ = ("_call_outs", "_foreign", "_frame", "_inputs", "_journal", "_sites")

    def __init__(self, call_outs: CallOuts, workspace: Workspace, inputs: Sequence[Any]) -> None:
        """`inputs` are the region's, of which it reads those that are foreign."""
        self._call_outs, self._frame, self._inputs = call_outs, workspace.frame, inputs
        self._foreign: dict[Foreign, Any] = {}
        self._sites: dict[int, tuple[_Site, Compute, list[Any], list[Any]]] = {}
        self._journal: Journal | None = None

    def serve(self, words: Array, offset: int, threads: int) -> bool:
        """Run the kernel that the program has stopped for. False if it stopped only to pause."""
        if not self._frame[DECLINED]:
            return False
        if (known := self._sites.get(offset)) is None:
            site = self._call_outs.sites[offset]
            inputs, outputs = site.operands(words, self._frame)
            known = self._sites[offset] = site, site.kernel(inputs, threads > 1), inputs, outputs
        site, compute, inputs, outputs = known
        if site.has_fresh_inputs:
            inputs = [self._value(x, site.copies_inputs) for x in inputs]
        try:
            result = compute(*inputs)
        except Exception as exception:
            self._fail(site, exception, inputs)
            return True
        if site.has_effects:
            self._record(site, result)
        for position, output in enumerate(outputs):
            value = result if len(outputs) == 1 else result[position]
            if type(output) is Foreign:
                self._foreign[output] = value
            elif output.shape == value.shape:
                output[...] = value
            else:
                self._frame[DECLINED] = 1
        return True

    def decline(self) -> None:
        """Hand over the journal, if ops with effects have run."""
        if self._journal is not None:
            raise DeclinedAfterEffects(self._journal)

    def _value(self, operand: Any, copies: bool) -> Any:
        if type(operand) is not Foreign:
            return operand.copy() if copies else operand
        if operand.position is not None:
            return self._inputs[operand.position]
        return self._foreign[operand] if operand.constant is None else operand.constant

    def _fail(self, site: _Site, exception: Exception, inputs: Sequence[Any]) -> None:
        """Raise a kernel's error, or decline where only a run on kernels gives the right outcome.

        A pure op may have been hoisted out of a loop that has no turns. And variables must keep
        what was written to them before the error.
        """
        if site.has_effects:
            if not self._call_outs.writes_variables:
                error = site.step.failure(exception, inputs)
                raise error from error.__cause__
            self._record(site, exception)
        self._frame[DECLINED] = 1

    def _record(self, site: _Site, outcome: Any) -> None:
        if self._call_outs.may_decline:
            self._journal = journal = self._journal or Journal()
            journal.record(site.call_out.op, outcome)
            if journal.nbytes > MAX_JOURNAL_BYTES:
                self._call_outs.has_overflowed = True
                self._frame[DECLINED] = 1
