"""Running sums."""

from __future__ import annotations

from dataclasses import dataclass

from ..emit import Type, Variable
from ..launch import Kernel, Launch
from ..memory import Buffer, View
from ..steps import Step
from ..target import Target


@dataclass(eq=False)
class Scan(Step):
    """Sum along the last axis, and store the total after each term, or else before it."""

    terms: View
    sums: View
    is_exclusive: bool

    def reads(self) -> set[Buffer]:
        return {self.terms.buffer}

    def writes(self) -> set[Buffer]:
        return {self.sums.buffer}

    def launches(self, target: Target) -> list[Launch]:
        kernel = Kernel(target)
        *rows, length = self.terms.shape
        with kernel.grid(*rows) as row:
            total = Variable(kernel.literal(Type(self.terms.dtype), 0))
            with kernel.loop(0, kernel.size(length)) as column:
                before, term = total.get(), kernel.locate(self.terms, [*row, column]).load()
                total.set(after := column.equals(0).choose(term, before + term))  # -0.0 stays.
                kernel.locate(self.sums, [*row, column]).store(
                    before if self.is_exclusive else after
                )
        return [kernel.launch("scan", 2 * self.terms.size)]
