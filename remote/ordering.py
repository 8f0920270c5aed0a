"""Dependencies between devices, and the order in which each device runs its operations.

A trace chains all its stateful ops with control edges, and honouring each edge would make workers
take turns. But the order of variable reads and random draws is not observable. So those read-only
ops wait only for the writes before them, and a write waits for both kinds.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple, TypeAlias

from ..graph.operation import Operation
from ..graph.order import MERGES, SWITCHES
from ..opdefs.effects import Effect, effects_of, has_only
from ..session.plan.partition import ONLY_VIEWS
from .assignment import DeviceAssignment, inner_bodies

_VARIABLE_ACCESS = Effect.CREATES_VARIABLE | Effect.READS_VARIABLE
_READ_ONLY = _VARIABLE_ACCESS | Effect.RANDOM | Effect.COLLECTIVE
"""A collective's members must run at the same time, so it is read-only towards other devices."""
_CHEAP = ONLY_VIEWS | SWITCHES | MERGES | {"Const"}


class LogicalTime(NamedTuple):
    """When an operation runs. In each round, all devices run their cheap ops before the others.

    So a parameter server sends all its variables in one message, and no worker waits for another's
    computation unless it needs the result.
    """

    wave: float
    """How many collectives lie before it. Those wait for each other, so they end a wave."""
    round: float
    hop: float
    """How many devices precede it in this round, or infinity if it is not a cheap op."""

    def elsewhere(self) -> LogicalTime:
        """The earliest time at which another device can use a value produced now."""
        if self.round == math.inf:
            return LogicalTime(self.wave + 1, 0, 0)
        if self.hop == math.inf:
            return LogicalTime(self.wave, self.round + 1, 0)
        return self._replace(hop=self.hop + 1)

    def here(self) -> LogicalTime:
        """The earliest time at which the same device can use it."""
        return self.elsewhere() if self.round == math.inf else self


EARLIER, START, END = LogicalTime(-1, 0, 0), LogicalTime(0, 0, 0), LogicalTime(math.inf, 0, 0)


class Wait(NamedTuple):
    op: Operation
    device: str


_Frontier: TypeAlias = dict[tuple[str, Operation | None], Operation]
"""The latest writes on each device. Among ordered ones, the last stands for the rest."""


class ControlDependencies:
    def __init__(self, operations: Sequence[Operation], assignment: DeviceAssignment) -> None:
        self._assignment = assignment
        self._positions = {op: position for position, op in enumerate(operations)}
        self._reads = {op for op in operations if _is_read_only(op)}
        self._writes_before: dict[Operation, _Frontier] = {}
        for op in operations:
            self._writes_before[op] = self._joined(self._sources(op))

    def of(self, op: Operation) -> list[Wait]:
        waits = [Wait(source, device) for (device, _), source in self._writes_before[op].items()]
        reads = () if op in self._reads else self._reads_before(op)
        return waits + [Wait(x, device) for x in reads for device in self._devices_of(x)]

    def writing_devices(self) -> list[str]:
        """The devices that write state."""
        writes = [x for x in self._positions if is_ordered_op(x) and x not in self._reads]
        return list(dict.fromkeys(device for op in writes for device in self._devices_of(op)))

    def _sources(self, op: Operation) -> list[Operation]:
        passing = [x.op for x in op.inputs if x.op in self._assignment.deviceless]
        return [x for x in (*op.control_inputs, *passing) if x in self._writes_before]

    def _devices_of(self, op: Operation) -> list[str]:
        return self._assignment.distributed.get(op, [op.device])

    def _is_write(self, op: Operation) -> bool:
        return op not in self._reads and op not in self._assignment.deviceless

    def _joined(self, sources: Iterable[Operation]) -> _Frontier:
        frontier: _Frontier = {}
        for source in sources:
            for key, op in self._writes_after(source).items():
                frontier[key] = max(op, frontier.get(key, op), key=self._positions.__getitem__)
        return frontier

    def _writes_after(self, op: Operation) -> _Frontier:
        if not self._is_write(op):
            return self._writes_before[op]
        return {(x, None if is_ordered_op(op) else op): op for x in self._devices_of(op)}

    def _reads_before(self, op: Operation) -> list[Operation]:
        """The reads since the previous write, which has itself waited for all earlier ones."""
        seen: dict[Operation, None] = {}
        pending = self._sources(op)
        while pending:
            if (source := pending.pop()) not in seen and not self._is_write(source):
                seen[source] = None
                pending += self._sources(source)
        return [x for x in seen if x in self._reads]


class Scheduler:
    """Gives each operation its earliest time. Add them in program order."""

    def __init__(self) -> None:
        self.times: dict[Operation, LogicalTime] = {}
        self._latest: dict[tuple[str, bool], LogicalTime] = {}
        """By device: the time of the last ordered op (False), and of the last write (True)."""

    def add(self, op: Operation, sources: Iterable[tuple[Operation, str]]) -> LogicalTime:
        """Schedule an op after `sources`, its dependencies, each given with its device."""
        is_ordered, is_collective = (
            is_ordered_op(op),
            has_only(op.binding.spec, Effect.COLLECTIVE),
        )
        is_read_only = is_ordered and _is_read_only(op) and not is_collective
        time = self._latest.get((op.device, is_read_only), START) if is_ordered else START
        for source, device in sources:
            if made := self.times.get(source):
                time = max(time, made.here() if device == op.device else made.elsewhere())
        if not (op.type in _CHEAP or has_only(op.binding.spec, _VARIABLE_ACCESS)):
            time = LogicalTime(time.wave, math.inf if is_collective else time.round, math.inf)
        self.times[op] = time
        for key in ((op.device, False), (op.device, not is_read_only)) if is_ordered else ():
            self._latest[key] = max(time.here(), self._latest.get(key, START))
        return time


def is_ordered_op(op: Operation) -> bool:
    """Whether moving it past another such op of its device could change a result."""
    takes_state = any(x.dtype.is_ref for x in op.inputs)
    return bool(effects_of(op.binding.spec)) or takes_state or op.defect is not None


def _is_read_only(op: Operation) -> bool:
    if bodies := inner_bodies(op):
        inside = (x for body in bodies for x in body.operations())
        return all(_is_read_only(x) for x in inside if is_ordered_op(x))
    return not op.defect and has_only(op.binding.spec, _READ_ONLY)
