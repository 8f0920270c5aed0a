"""What each operation must wait for on other devices, and in which order each device works.

A trace chains all its stateful ops, and following each link of that chain would make workers take
turns. But nothing can tell in which order variables were read or random numbers drawn. So those
read-only ops wait only for the writes before them, and a write waits for both kinds.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple, TypeAlias

from ..graph.operation import Operation
from ..graph.order import MERGES, SWITCHES
from ..opdefs.effects import Effect, effects_of, has_only
from ..session.plan.partition import ONLY_VIEWS
from .placing import Placement, inner_bodies

_VARIABLE_ACCESS = Effect.CREATES_VARIABLE | Effect.READS_VARIABLE
_READ_ONLY = _VARIABLE_ACCESS | Effect.RANDOM | Effect.COLLECTIVE
"""A collective's members must run at the same time, so it is read-only towards other devices."""
_LIGHT = ONLY_VIEWS | SWITCHES | MERGES | {"Const"}


class Moment(NamedTuple):
    """When an operation runs. In each round, the light ops of all devices go before the work.

    So a server sends all its variables in one letter, and no worker waits for another's work unless
    it needs the result.
    """

    wave: float
    """How many collectives lie before it. Those wait for each other, so they end a wave."""
    round: float
    hop: float
    """How many devices lie before it in this round, or infinity for the work."""

    def elsewhere(self) -> Moment:
        """The first at which another device can have what is made now."""
        if self.round == math.inf:
            return Moment(self.wave + 1, 0, 0)
        if self.hop == math.inf:
            return Moment(self.wave, self.round + 1, 0)
        return self._replace(hop=self.hop + 1)

    def here(self) -> Moment:
        """The first at which the same device can."""
        return self.elsewhere() if self.round == math.inf else self


EARLIER, START, END = Moment(-1, 0, 0), Moment(0, 0, 0), Moment(math.inf, 0, 0)


class Wait(NamedTuple):
    op: Operation
    device: str


_Frontier: TypeAlias = dict[tuple[str, Operation | None], Operation]
"""Writes, by device. Of those that keep their order, the latest stands for the rest."""


class Waits:
    def __init__(self, operations: Sequence[Operation], placement: Placement) -> None:
        self._placement = placement
        self._positions = {op: position for position, op in enumerate(operations)}
        self._reads = {op for op in operations if _is_read_only(op)}
        self._writes_before: dict[Operation, _Frontier] = {}
        for op in operations:
            self._writes_before[op] = self._joined(self._sources(op))

    def of(self, op: Operation) -> list[Wait]:
        waits = [Wait(source, device) for (device, _), source in self._writes_before[op].items()]
        reads = () if op in self._reads else self._reads_before(op)
        return waits + [Wait(x, device) for x in reads for device in self._devices_of(x)]

    def loud_devices(self) -> list[str]:
        """Those that have effects."""
        writes = [x for x in self._positions if keeps_its_order(x) and x not in self._reads]
        return list(dict.fromkeys(device for op in writes for device in self._devices_of(op)))

    def _sources(self, op: Operation) -> list[Operation]:
        passing = [x.op for x in op.inputs if x.op in self._placement.weightless]
        return [x for x in (*op.control_inputs, *passing) if x in self._writes_before]

    def _devices_of(self, op: Operation) -> list[str]:
        return self._placement.spread.get(op, [op.device])

    def _is_write(self, op: Operation) -> bool:
        return op not in self._reads and op not in self._placement.weightless

    def _joined(self, sources: Iterable[Operation]) -> _Frontier:
        frontier: _Frontier = {}
        for source in sources:
            for key, op in self._writes_after(source).items():
                frontier[key] = max(op, frontier.get(key, op), key=self._positions.__getitem__)
        return frontier

    def _writes_after(self, op: Operation) -> _Frontier:
        if not self._is_write(op):
            return self._writes_before[op]
        return {(x, None if keeps_its_order(op) else op): op for x in self._devices_of(op)}

    def _reads_before(self, op: Operation) -> list[Operation]:
        """A write has waited for those before it, so the search ends there."""
        seen: dict[Operation, None] = {}
        pending = self._sources(op)
        while pending:
            if (source := pending.pop()) not in seen and not self._is_write(source):
                seen[source] = None
                pending += self._sources(source)
        return [x for x in seen if x in self._reads]


class Timetable:
    """Add operations in program order."""

    def __init__(self) -> None:
        self.moments: dict[Operation, Moment] = {}
        self._latest: dict[tuple[str, bool], Moment] = {}
        """On each device, of all ops that keep their order and of those that none may pass."""

    def add(self, op: Operation, sources: Iterable[tuple[Operation, str]]) -> Moment:
        """`sources` are the operations that it needs first, each with its device."""
        is_ordered, is_collective = (
            keeps_its_order(op),
            has_only(op.binding.spec, Effect.COLLECTIVE),
        )
        is_read_only = is_ordered and _is_read_only(op) and not is_collective
        moment = self._latest.get((op.device, is_read_only), START) if is_ordered else START
        for source, device in sources:
            if made := self.moments.get(source):
                moment = max(moment, made.here() if device == op.device else made.elsewhere())
        if not (op.type in _LIGHT or has_only(op.binding.spec, _VARIABLE_ACCESS)):
            moment = Moment(moment.wave, math.inf if is_collective else moment.round, math.inf)
        self.moments[op] = moment
        for key in ((op.device, False), (op.device, not is_read_only)) if is_ordered else ():
            self._latest[key] = max(moment.here(), self._latest.get(key, START))
        return moment


def keeps_its_order(op: Operation) -> bool:
    """Whether moving it past another such op of its device could change a result."""
    takes_state = any(x.dtype.is_ref for x in op.inputs)
    return bool(effects_of(op.binding.spec)) or takes_state or op.defect is not None


def _is_read_only(op: Operation) -> bool:
    if bodies := inner_bodies(op):
        inside = (x for body in bodies for x in body.operations())
        return all(_is_read_only(x) for x in inside if keeps_its_order(x))
    return not op.defect and has_only(op.binding.spec, _READ_ONLY)
