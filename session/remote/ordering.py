"""What each operation must wait for on other devices, and in which order each device works.

A trace chains all its stateful ops, and following each link of that chain would make workers take
turns. But nothing can tell in which order variables were read or random numbers drawn. So those
*quiet* ops wait only for the *loud* ones before them, and a loud op waits for both kinds.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple, TypeAlias

from ...graph.operation import Operation
from ...graph.order import MERGES, SWITCHES
from ...graph.rewrites.simplify import VARIABLE_MAKERS
from ..plan.partition import ONLY_VIEWS
from ..plan.variables import READERS
from .placing import Placement, inner_bodies

_COLLECTIVE = "Collective"
"""Its members must run at the same time, so it is quiet towards other devices."""
_QUIET_PREFIXES = ("Random", "TruncatedNormal", "Multinomial", _COLLECTIVE)
_LIGHT = ONLY_VIEWS | READERS | VARIABLE_MAKERS | SWITCHES | MERGES | {"Const"}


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


_Frontier: TypeAlias = dict[tuple[str, bool], Operation]
"""The latest loud and the latest quiet operation of each device."""


class Waits:
    def __init__(self, operations: Sequence[Operation], placement: Placement) -> None:
        self._placement = placement
        self._positions = {op: position for position, op in enumerate(operations)}
        self._before: dict[Operation, _Frontier] = {}
        self._quiet = {op for op in operations if _is_quiet(op)}
        for op in operations:
            passing = [x.op for x in op.inputs if x.op in placement.weightless]
            self._before[op] = self._joined([*op.control_inputs, *passing])

    def of(self, op: Operation) -> list[Wait]:
        return [
            Wait(source, device)
            for (device, is_loud), source in self._before[op].items()
            if is_loud or op not in self._quiet
        ]

    def _joined(self, sources: Iterable[Operation]) -> _Frontier:
        frontier: _Frontier = {}
        for source in sources:
            for key, op in self._after(source).items():
                frontier[key] = max(op, frontier.get(key, op), key=self._positions.__getitem__)
        return frontier

    def _after(self, op: Operation) -> _Frontier:
        if op in self._placement.weightless or op not in self._before:
            return self._before.get(op, {})
        is_loud = op not in self._quiet
        own = {(device, is_loud): op for device in self._placement.spread.get(op, [op.device])}
        return own if is_loud else self._before[op] | own


class Timetable:
    """Add operations in program order."""

    def __init__(self) -> None:
        self.moments: dict[Operation, Moment] = {}
        self._latest: dict[tuple[str, bool], Moment] = {}
        """On each device, of all ops that keep their order and of those that none may pass."""

    def add(self, op: Operation, sources: Iterable[tuple[Operation, str]]) -> Moment:
        """`sources` are the operations that it needs first, each with its device."""
        is_ordered, is_collective = keeps_its_order(op), op.type.startswith(_COLLECTIVE)
        is_quiet = is_ordered and _is_quiet(op) and not is_collective
        moment = self._latest.get((op.device, is_quiet), START) if is_ordered else START
        for source, device in sources:
            if made := self.moments.get(source):
                moment = max(moment, made.here() if device == op.device else made.elsewhere())
        if op.type not in _LIGHT:
            moment = Moment(moment.wave, math.inf if is_collective else moment.round, math.inf)
        self.moments[op] = moment
        for key in ((op.device, False), (op.device, not is_quiet)) if is_ordered else ():
            self._latest[key] = max(moment.here(), self._latest.get(key, START))
        return moment


def keeps_its_order(op: Operation) -> bool:
    """Whether moving it past another such op of its device could change a result."""
    takes_state = any(x.dtype.is_ref for x in op.inputs)
    return op.binding.spec.is_stateful or takes_state or op.defect is not None


def _is_quiet(op: Operation) -> bool:
    if bodies := inner_bodies(op):
        inside = (x for body in bodies for x in body.operations())
        return all(_is_quiet(x) for x in inside if keeps_its_order(x))
    is_reading = op.type in READERS or op.type in VARIABLE_MAKERS
    return not op.defect and (is_reading or op.type.startswith(_QUIET_PREFIXES))
