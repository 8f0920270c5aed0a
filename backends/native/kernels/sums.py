"""Long sums that keep their digits."""

from __future__ import annotations

from collections.abc import Sequence

from ..emit import Variable
from ..launch import Kernel


class Carry:
    """Moves a loop's running sums into float64 totals every `period` turns.

    A float32 sum loses the digits of each term as it grows, so its error depends on its length.
    """

    def __init__(self, kernel: Kernel, sums: Sequence[Variable], period: int) -> None:
        self._kernel, self._sums, self._period = kernel, sums, period
        self._type = sums[0].get().type
        # In memory, since the loop needs the registers.
        self._totals = [kernel.scratch("float64", self._type.lanes) for _ in sums]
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
        self._carry()
        for running, total in zip(self._sums, self._totals, strict=True):
            running.set(total.load(self._type.lanes).convert(self._type.element))

    def _carry(self) -> None:
        for running, total in zip(self._sums, self._totals, strict=True):
            total.store(total.load(self._type.lanes) + running.get().convert("float64"))
            running.set(self._kernel.literal(self._type, 0))
