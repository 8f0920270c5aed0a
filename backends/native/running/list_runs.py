"""Run a region that takes or gives lists, or whose lists may outgrow their room."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence

import numpy as np

from ....graph.branching import LOOPS
from ....opdefs.variants import Rows, TensorList, held
from ....schemas.arrays import boxed
from ....schemas.errors import Error, ResourceExhaustedError
from ....session.plan.journal import DeclinedAfterEffects, Journal
from ..lowering.borders import CAPACITIES, MIN_ROWS, ListBorder
from ..memory import Array
from ..sizes import MAX_SIZE

_Run = Callable[..., list[Array] | None]

_GROWTH = 4
_MIN_GROWTH = 1.1  # Near the limits on memory, smaller steps are tried.
_MAX_SLACK = 16
_RUNS_BEFORE_SHRINKING = 16


class ListRuns:
    """A run whose list is full declines, and starts again with more room, which later runs keep."""

    def __init__(self, border: ListBorder, run: _Run) -> None:
        """`run` raises MemoryError if it has no room to start in."""
        self._border, self._run = border, run
        self._capacities = np.zeros(CAPACITIES, np.int32)
        self._has_grown = False
        self._roomy_runs = 0

    def run(self, *given: Array) -> list[Array] | None:
        border = self._border
        arrays = [given[position] for position in border.positions]
        for position in border.inputs:
            try:
                items = held(arrays[position], TensorList)
                if items.capacity != -1 or not items.length:
                    return None
                arrays[position] = items.as_array()
            except Error:  # Its elements differ in shape, say.
                return None
        outputs = self._with_room(arrays) if border.may_grow else self._run(*arrays)
        if outputs is not None and border.outputs:
            lengths = outputs.pop().tolist()
            for (position, tensor), length in zip(border.outputs.items(), lengths, strict=True):
                (element,), rows = tensor.fact.contents, outputs[position][:length]
                rows = rows.copy() if 2 * length < len(outputs[position]) else rows
                outputs[position] = boxed(
                    TensorList(element.dtype, element.shape, Rows(rows), length)
                )
        return outputs

    def _with_room(self, arrays: Sequence[Array]) -> list[Array] | None:
        capacities, journal, growth = self._capacities, None, float(_GROWTH)
        full: tuple[Array, Array] | None = None  # The last capacities that ran, and their peaks.
        while True:
            peaks = np.zeros(CAPACITIES, np.int32)
            attempt = functools.partial(self._run, *arrays, capacities, peaks)
            try:
                # Ops with effects that have already run give their results again.
                outputs = Journal.replay(journal, attempt) if journal else attempt()
            except DeclinedAfterEffects as declined:
                outputs, journal = None, declined.journal
            except MemoryError:
                if full is None and not capacities.any():
                    return None
                self._capacities = capacities = np.zeros_like(capacities)
                if full:
                    if (growth := growth**0.5) < _MIN_GROWTH:
                        raise self._exhausted(*full) from None
                    capacities = _grown(*full, growth)
                continue
            if outputs is not None:
                if full or self._has_grown:
                    self._capacities, self._has_grown = self._shrunk(capacities, peaks), True
                return outputs
            if not (peaks > capacities + MIN_ROWS).any():
                if journal:
                    raise DeclinedAfterEffects(journal)
                return None
            full = capacities, peaks
            capacities = _grown(*full, growth)

    def _exhausted(self, capacities: Array, peaks: Array) -> Error:
        length = capacities[peaks > capacities + MIN_ROWS].max() + MIN_ROWS
        loops = [op.name for op in self._border.group.operations if op.type in LOOPS]
        return ResourceExhaustedError(
            f"there is no room for a list of more than {length:,} elements"
            + (f" in {' or '.join(map(repr, loops[:3]))}" if loops else ""),
            hint="A loop keeps values of each iteration for its gradient. Compiled code allows a "
            "list 2**31 elements and half of the memory, and backend='numpy' sets no bound.",
        )

    def _shrunk(self, capacities: Array, peaks: Array) -> Array:
        """Give up the room that a rare long run has needed."""
        is_roomy = capacities // _MAX_SLACK > np.maximum(peaks, MIN_ROWS)
        self._roomy_runs = self._roomy_runs + 1 if is_roomy.any() else 0
        if self._roomy_runs <= _RUNS_BEFORE_SHRINKING:
            return capacities
        self._roomy_runs = 0
        return np.where(is_roomy, capacities // _MAX_SLACK, capacities)


def _grown(capacities: Array, peaks: Array, growth: float) -> Array:
    rows = capacities + float(MIN_ROWS)
    wanted = np.where(peaks > rows, np.maximum(rows * growth, peaks), rows)
    return (np.minimum(wanted, MAX_SIZE) - MIN_ROWS).astype(np.int32)
