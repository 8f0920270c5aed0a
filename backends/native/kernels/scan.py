"""Running sums and products."""

from __future__ import annotations

from dataclasses import dataclass

from ..emit import Type, Variable
from ..formulas import COMBINERS, identity_of
from ..launch import Kernel, Launch, Strip
from ..memory import Buffer, View
from ..sizes import ceil_div
from ..steps import Step
from ..target import Target


@dataclass(eq=False)
class Scan(Step):
    """Combine along the middle axis, and store the total after each term, or else before it."""

    terms: View  # (outer, length, inner)
    totals: View
    combiner: str = "Add"
    is_exclusive: bool = False

    def reads(self) -> set[Buffer]:
        return {self.terms.buffer}

    def writes(self) -> set[Buffer]:
        return {self.totals.buffer}

    def launches(self, target: Target) -> list[Launch]:
        kernel, terms, totals = Kernel(target), self.terms, self.totals
        outer, length, inner = terms.shape
        strip, combine = Strip.covering(inner, target.lanes), COMBINERS[self.combiner].compute
        strips, identity = ceil_div(inner, target.lanes), identity_of(self.combiner, terms.dtype)
        with kernel.grid(outer, strips) as (plane, number):
            column = (number * target.lanes).at_most(kernel.size(inner - strip.count))
            total = Variable(kernel.literal(Type(terms.dtype, strip.lanes), identity))
            with kernel.loop(0, kernel.size(length)) as row:
                before = total.get()
                term = strip.load(kernel.locate(terms, [plane, row]), column, terms.strides[2])
                total.set(after := row.equals(0).choose(term, combine(before, term)))  # -0.0 stays.
                place = kernel.locate(totals, [plane, row])
                strip.store(
                    before if self.is_exclusive else after, place, column, totals.strides[2]
                )
        return [kernel.launch("scan", 3 * outer * length * strips)]
