"""Keep an op with effects from running twice, when a region that has run it then declines.

The region records each outcome. While its operations run again on their kernels, each such op gives
its recorded outcomes in order, and only then runs for real.
"""

from __future__ import annotations

import collections
import contextvars
from collections.abc import Callable, Hashable
from typing import Any, TypeVar

from ...graph.operation import Operation
from ...opdefs.effects import Effect, effects_of
from ...opdefs.kernels import Compute

T = TypeVar("T")

_NEVER_RECORDED = (
    Effect.CREATES_VARIABLE
    | Effect.READS_VARIABLE
    | Effect.WRITES_VARIABLE
    | Effect.COLLECTIVE
    | Effect.CALLS_FUNCTIONS
)
_BYTES_PER_OUTCOME = 8
_BYTES_PER_ARRAY = 128
_replayed = contextvars.ContextVar[tuple["Journal", ...]]("opweave journals", default=())


class Journal:
    """The results, or the exception, of each call of an op with effects in one run of a region."""

    def __init__(self) -> None:
        self._outcomes: dict[Hashable, collections.deque[Any]] = {}
        self.nbytes = 0

    def record(self, op: Operation, outcome: Any) -> None:
        self._outcomes.setdefault(_identity(op), collections.deque()).append(outcome)
        self.nbytes += _BYTES_PER_OUTCOME
        for value in outcome if isinstance(outcome, list | tuple) else [outcome]:
            self.nbytes += 0 if value is None else _BYTES_PER_ARRAY + getattr(value, "nbytes", 0)

    def replay(self, function: Callable[..., T], *arguments: Any) -> T:
        token = _replayed.set((self, *_replayed.get()))
        try:
            return function(*arguments)
        finally:
            _replayed.reset(token)


class DeclinedAfterEffects(Exception):  # noqa: N818 - It is no error.
    """What a region raises in place of returning None, once it has run ops with effects."""

    def __init__(self, journal: Journal) -> None:
        self.journal = journal


def is_replayable(op: Operation) -> bool:
    """Whether an op has effects of a kind that a region may run and record."""
    spec = op.binding.spec
    effects = effects_of(spec)
    if effects is Effect.NONE or op.binding.functions or spec.is_function or spec.takes_refs:
        return False
    return effects is Effect.UNKNOWN or not effects & _NEVER_RECORDED


def replaying(compute: Compute, op: Operation) -> Compute:
    identity = _identity(op)

    def replay_or_compute(*inputs: Any) -> Any:
        for journal in _replayed.get():
            if outcomes := journal._outcomes.get(identity):
                if isinstance(outcome := outcomes.popleft(), Exception):
                    raise outcome
                return outcome
        return compute(*inputs)

    return replay_or_compute


def _identity(op: Operation) -> Hashable:
    """What the copies of an op in all plans have in common."""
    return op.lineage or op.name, op.type
