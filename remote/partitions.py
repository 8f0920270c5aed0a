"""One task's partition of a function or a graph, and the interpreter that runs it.

A partition is a list of steps over numbered slots. Every task runs its own in order, and sending
never blocks, so the order that the partitioner chooses rules out a deadlock.
"""

from __future__ import annotations

import collections
import functools
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

from ..eager.device_set import DeviceSet
from ..graph.body import Body
from ..graph.branching import case_index, is_true
from ..opdefs.facts import Fact
from ..schemas.dtypes import DType
from ..schemas.shapes import UNKNOWN
from ..schemas.tensors import Literal
from ..session.interrupts import check_interrupt
from ..session.observed import Timing, run_timed
from ..session.plan.executable import Executable
from ..session.plan.functions import Functions, as_live_arrays
from ..session.plan.passes import in_program_order, optimize
from ..session.plan.steps import DEAD
from .connection import Operand, Peer

Slots: TypeAlias = Sequence[int]
PartitionStep: TypeAlias = (
    "Stage | Constant | Send | Receive | Move | Free | Branch | Loop | LivenessGuard"
)


class Stage:
    """Operations that one device runs as one plan."""

    def __init__(self, device: str, body: Body, inputs: Slots, outputs: Slots) -> None:
        self.device, self.body, self.inputs, self.outputs = device, body, inputs, outputs
        self.takes_refs = any(tensor.dtype.is_ref for tensor in body.inputs)
        self._executable: Executable | None = None

    def executable(self, functions: Functions) -> Executable:
        if self._executable is None:
            facts = [Fact(tensor.dtype, UNKNOWN) for tensor in self.body.inputs]
            planned = optimize(in_program_order(self.body), facts, functions.settings.options)
            self._executable = Executable(planned, functions.settings, functions.runtime)
        return self._executable


class Constant(NamedTuple):
    slot: int
    literal: Literal


class Send(NamedTuple):
    """Sends slots to a task. With none, it only signals that the steps before it are done."""

    task: str
    number: int
    slots: list[int]
    handles: set[int]
    """The slots of resources, of which another task may learn only whether they are dead."""


class Receive(NamedTuple):
    number: int
    slots: list[int]


class Move(NamedTuple):
    targets: list[int]
    sources: list[int]


class Free(NamedTuple):
    slots: Slots


class Branch(NamedTuple):
    selector: int
    is_case: bool
    branches: Sequence[Sequence[PartitionStep]]


class Loop(NamedTuple):
    test: Sequence[PartitionStep]
    condition: int
    body: Sequence[PartitionStep]


class LivenessGuard(NamedTuple):
    """Runs a branch or a loop only if its inputs are not dead."""

    inputs: Slots
    steps: Sequence[PartitionStep]
    outputs: Slots
    ran: int


class Port(NamedTuple):
    """An input or a result of the whole computation, and its slot on one task."""

    index: int  # type: ignore[assignment]
    slot: int
    device: str
    dtype: DType
    label: str = ""
    """Its name in error messages."""


class Partition(NamedTuple):
    inputs: Sequence[Port]
    steps: Sequence[PartitionStep]
    results: Sequence[Port]


class Message(NamedTuple):
    task: str
    label: Hashable
    values: Sequence[Any]


class RunRequest(NamedTuple):
    """A client's request to run a partition."""

    call: int
    partition: Operand
    operands: Sequence[Operand]
    messages: Sequence[Message]
    """The messages that the client could send with the request."""
    peers: Mapping[str, Peer]
    """The workers that it sends to. A message for any other task goes to the client."""
    keys: Sequence[int]
    """The keys under which to store its results."""
    waits: bool
    is_traced: bool


class RunReply(NamedTuple):
    shapes: Sequence[Any]
    timings: Sequence[tuple[str, Timing]]


class PartitionRunner:
    """Runs a partition once. It yields the messages to send, and calls `receive` for the others."""

    def __init__(
        self,
        devices: DeviceSet,
        receive: Callable[[Hashable], Sequence[Any]],
        is_traced: bool,
    ) -> None:
        self._devices, self._receive, self._is_traced = devices, receive, is_traced
        self._values: dict[int, Any] = {}
        self._counts: collections.Counter[int] = collections.Counter()
        self.timings: list[tuple[str, Timing]] = []

    def run(self, partition: Partition, inputs: Sequence[Any]) -> Iterator[Message]:
        self._values.update(zip([x.slot for x in partition.inputs], inputs, strict=True))
        return self.run_steps(partition.steps)

    def results(self, partition: Partition) -> list[Any]:
        ports = partition.results
        return as_live_arrays([self._values[x.slot] for x in ports], [x.label for x in ports])

    def run_steps(self, steps: Sequence[PartitionStep]) -> Iterator[Message]:
        values = self._values
        for step in steps:
            match step:
                case Stage():
                    values.update(zip(step.outputs, self._compute(step), strict=True))
                case Constant(slot, literal):
                    values[slot] = literal.array
                case Send(task, number, slots, handles):
                    sent = [_alive(values[x]) if x in handles else _read(values[x]) for x in slots]
                    yield Message(task, self._label(number), sent)
                    del sent
                case Receive(number, slots):
                    values.update(zip(slots, self._receive(self._label(number)), strict=True))
                case Move(targets, sources):
                    values.update(zip(targets, [values[x] for x in sources], strict=True))
                case Free(slots):
                    for slot in slots:
                        values.pop(slot, None)
                case Branch(selector, is_case, branches):
                    choose = functools.partial(case_index, len(branches)) if is_case else _if_index
                    yield from self.run_steps(branches[choose(values[selector])])
                case Loop():
                    yield from self._repeat(step)
                case LivenessGuard(inputs, guarded, outputs, ran):
                    if any(values[slot] is DEAD for slot in inputs):
                        values.update(dict.fromkeys((*outputs, ran), DEAD))
                    else:
                        yield from self.run_steps(guarded)
                        values[ran] = _alive(None)

    def _repeat(self, loop: Loop) -> Iterator[Message]:
        while True:
            check_interrupt()
            yield from self.run_steps(loop.test)
            if not is_true(self._values[loop.condition]):
                return
            yield from self.run_steps(loop.body)

    def _compute(self, stage: Stage) -> Sequence[Any]:
        check_interrupt()
        inputs = [self._values[slot] for slot in stage.inputs]
        executable = stage.executable(self._devices.functions_of(stage.device))
        has_shapes = not (stage.takes_refs or any(value is DEAD for value in inputs))
        if not self._is_traced:
            return executable(*inputs) if has_shapes else executable.general.run(*inputs)
        program = executable.program_for(inputs) if has_shapes else executable.general
        results, timings = run_timed(program, inputs)
        self.timings += [(stage.device, timing) for _, timing in timings]
        return results

    def _label(self, number: int) -> Hashable:
        """A message's label. Both ends count its repeats, which tells loop iterations apart."""
        self._counts[number] += 1
        return number, self._counts[number]


def all_steps(steps: Sequence[PartitionStep]) -> Iterator[PartitionStep]:
    """All steps, including those inside branches and loops."""
    for step in steps:
        yield step
        match step:
            case Branch(branches=parts):
                yield from all_steps([x for part in parts for x in part])
            case Loop(test, _, body):
                yield from all_steps([*test, *body])
            case LivenessGuard(steps=guarded):
                yield from all_steps(guarded)


def with_frees(steps: Sequence[PartitionStep], kept: Slots) -> list[PartitionStep]:
    """The steps, with each value freed after the last that uses it."""
    seen, backwards = set(kept), list[PartitionStep]()
    for step in reversed(steps):
        if last := {slot for x in all_steps([step]) for slot in _slots_of(x)} - seen:
            seen |= last
            backwards.append(Free(sorted(last)))
        backwards.append(step)
    return backwards[::-1]


def _slots_of(step: PartitionStep) -> Slots:
    match step:
        case Stage(inputs=inputs, outputs=outputs) | Move(inputs, outputs):
            return (*inputs, *outputs)
        case LivenessGuard(inputs, _, outputs, ran):
            return (*inputs, *outputs, ran)
        case Send(slots=slots) | Receive(slots=slots) | Free(slots):
            return slots
        case Constant(slot) | Branch(slot) | Loop(condition=slot):
            return (slot,)


def _if_index(condition: Any) -> int:
    return 0 if is_true(condition) else 1


def _read(value: Any) -> Any:
    return value.read() if hasattr(value, "read") else value


def _alive(value: Any) -> Any:
    return DEAD if value is DEAD else _TRUE.array


_TRUE = Literal.of(True)
