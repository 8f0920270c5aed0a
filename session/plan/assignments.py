"""Which of a plan's variables others keep assigning, and which have settled."""

from __future__ import annotations

import weakref
from collections.abc import Collection
from dataclasses import dataclass
from time import monotonic

from ..kernels.variables import VariableResource

_CHANGES_BEFORE_GIVING_UP = 2  # The first is usually a restore.
QUIET_SECONDS = 0.25
_POLLS_PER_QUIET_PERIOD = 4
_QUIET_PER_COST = 4  # So at most about a fifth of the time goes on variants that are soon stale.


@dataclass
class _Record:
    variable: weakref.ref[VariableResource]
    changes: int = 0
    version: int | None = None
    since: float = 0.0

    def quiet_for(self, now: float) -> float:
        """Look at the variable, and return how long it is known to have held its value."""
        variable = self.variable()
        version = None if variable is None or variable.stored is None else variable.version
        if version is None or version != self.version:
            self.version, self.since = version, now
        return now - self.since


class Assignments:
    """The changes that a plan has noticed. Variables are named by their ids."""

    def __init__(self) -> None:
        self._records: dict[int, _Record] = {}
        self._quiet_seconds = QUIET_SECONDS
        self._next_poll, self._pause = 0.0, QUIET_SECONDS

    def note(self, variables: Collection[VariableResource], cost: float, age: float) -> None:
        """Record changes that ended a variant, which took `cost` seconds and lasted `age`."""
        now = monotonic()
        records = {key: x for key, x in self._records.copy().items() if x.variable()}
        for variable in variables:
            record = records.setdefault(id(variable), _Record(weakref.ref(variable)))
            if record.changes >= _CHANGES_BEFORE_GIVING_UP and age < _QUIET_PER_COST * cost:
                self._quiet_seconds = max(self._quiet_seconds, _QUIET_PER_COST * cost)
            record.changes += 1
            record.quiet_for(now)
        self._records, self._next_poll, self._pause = records, 0.0, QUIET_SECONDS

    def changing(self) -> set[int]:
        """The variables that are not worth treating as constants now."""
        now = monotonic()
        return {
            key
            for key, record in self._records.items()
            if record.changes >= _CHANGES_BEFORE_GIVING_UP
            and record.variable()
            and record.quiet_for(now) < self._quiet_seconds
        }

    def have_settled(self, variables: frozenset[int]) -> bool:
        """Whether one of these has stopped changing. It is cheap enough to ask on every run."""
        if (now := monotonic()) < self._next_poll:
            return False
        if variables <= self.changing():
            self._next_poll = now + self._quiet_seconds / _POLLS_PER_QUIET_PERIOD
            return False
        # What the caller then compiles may fail, so it hears of this ever more rarely.
        self._next_poll, self._pause = now + self._pause, 2 * self._pause
        return True
