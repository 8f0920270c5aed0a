"""Long sums that keep their digits."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import AbstractContextManager

from ..emit import Variable
from ..launch import Kernel


class Carry:
    """Moves a loop's running sums into float64 totals every `period` turns.

    A float32 sum loses the digits of each term as it grows, so its error depends on its length.
    """

    def __init__(
        self, kernel: Kernel, sums: Sequence[Variable], period: int, is_needed: int = 1
    ) -> None:
        """`is_needed` may be an open size, which is 0 for the shapes whose sums are short."""
        self._kernel, self._sums, self._is_needed = kernel, sums, is_needed
        self._period = period * is_needed  # No count of turns is ever 0.
        self._type = sums[0].get().type
        # In memory, since the loop needs the registers.
        self._totals = [kernel.scratch("float64", self._type.lanes) for _ in sums]
        with self._when_needed():
            for total in self._totals:
                total.store(kernel.literal(self._type.of("float64"), 0))
        self._turns = Variable(kernel.index(0))

    def end_turn(self) -> None:
        self._turns.set(self._turns.get() + 1)
        with self._kernel.when(self._turns.get().equals(self._period)):
            self._turns.set(self._kernel.index(0))
            self._carry()

    def finish(self) -> None:
        """Leave the whole sums in their variables."""
        with self._when_needed():
            self._carry()
            for running, total in zip(self._sums, self._totals, strict=True):
                running.set(total.load(self._type.lanes).convert(self._type.element))

    def _when_needed(self) -> AbstractContextManager[None]:
        return self._kernel.when(self._kernel.index(self._is_needed) > 0)

    def _carry(self) -> None:
        for running, total in zip(self._sums, self._totals, strict=True):
            total.store(total.load(self._type.lanes) + running.get().convert("float64"))
            running.set(self._kernel.literal(self._type, 0))
