"""The first stage of a reduction down long columns, with the elementwise work that feeds it."""

from __future__ import annotations

import dataclasses
import functools
import math
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import dataclass

from ..emit import Pointer, Type, Value, Variable
from ..expressions import Apply, Evaluator, Load, Node, Store, cost_of, replace_loads, walk
from ..formulas import COMBINERS, FLOATS, FORMULAS, identity_of
from ..launch import Kernel, Launch, Strip
from ..memory import Buffer, Dims, View, coalesce
from ..sizes import ceil_div, least_extent, scaled
from ..steps import Cut, Step
from ..target import Target

SLICE_ROWS = 128
MAX_TERMS = 9
_MAX_VECTORS = 4
_ITEM_CHANNELS = 256


@dataclass(eq=False)
class Columns(Step):
    """partials[outer, slice, channel] = the combination of a term over one slice of the rows.

    The slices are fixed by the shape, so the rounding does not depend on the threads.
    """

    terms: list[Store]  # Each is the view of its partials, and an expression over `shape`.
    shape: Dims  # (outer, *rows, channels)
    combiner: str  # A key of COMBINERS.
    label: str = "reduce"
    flushes_subnormals: bool = False

    @staticmethod
    def partial_shape(shape: Dims) -> Dims:
        return shape[0], ceil_div(math.prod(shape[1:-1]), SLICE_ROWS), shape[-1]

    def _nodes(self) -> list[Node]:
        return walk(node for _, node in self.terms)

    def _loads(self) -> list[View]:
        return list(dict.fromkeys(x.view for x in self._nodes() if isinstance(x, Load)))

    def reads(self) -> set[Buffer]:
        return {view.buffer for view in self._loads()}

    def writes(self) -> set[Buffer]:
        return {view.buffer for view, _ in self.terms}

    def keep_only(self, needed: set[Buffer]) -> bool:
        self.terms = [term for term in self.terms if term.view.buffer in needed]
        return bool(self.terms)

    def absorb(self, other: Columns) -> bool:
        """Take over the terms of a step that reads some of the same data, if they fit."""
        ours, theirs = ((x.combiner, x.label, x.terms[0].view.dtype) for x in (self, other))
        if ours != theirs or len(self.terms + other.terms) > MAX_TERMS:
            return False
        if set(self._loads()).isdisjoint(other._loads()):
            return False
        self.terms = self.terms + other.terms
        return True

    def with_rows(self, shape: Dims) -> Columns | None:
        """Give the rows and channels of a single column another shape, if its loads allow."""
        shape = (1, *shape)
        if (self.shape[0], self.shape[-1]) != (1, shape[-1]):
            return None
        moved = {x: y for x in self._loads() if (y := x.try_reshape(shape))}
        if len(moved) < len(self._loads()):
            return None
        terms = replace_loads(self.terms, lambda view: Load(moved[view]))
        return dataclasses.replace(self, terms=terms, shape=shape)

    def divided(self, cut: Cut) -> Step | None:
        parts = {view: cut(view) for view in self._loads()}
        loading = replace_loads(self.terms, lambda view: Load(parts[view]))
        terms = [Store(cut(view), node) for view, node in loading]
        shape = (terms[0].view.shape[0], *self.shape[1:])
        return dataclasses.replace(self, terms=terms, shape=shape)

    def launches(self, target: Target) -> list[Launch]:
        kernel, channels = Kernel(target), self.shape[-1]
        vectors = _MAX_VECTORS
        while vectors > 1 and (
            vectors * len(self.terms) > target.registers * 2 // 3
            or least_extent(channels) % (vectors * target.lanes)
        ):
            vectors //= 2
        with kernel.flushing_subnormals() if self.flushes_subnormals else nullcontext():
            self._emit(kernel, Strip.covering(channels, vectors * target.lanes))
        count = math.prod(self.shape[:-1]) * ceil_div(channels, target.lanes)
        return [kernel.launch(self.label, scaled(count, cost_of(self._nodes()) / 2 + 2))]

    def _emit(self, kernel: Kernel, strip: Strip) -> None:
        outer, slices, channels = self.partial_shape(self.shape)
        loads, dtype = self._loads(), self.terms[0].view.dtype
        identity = kernel.literal(Type(dtype, strip.lanes), identity_of(self.combiner, dtype))
        # Positions along the first axis that share their data, as taps do, run together.
        is_shared = any(view.strides[0] == 0 for view in loads)
        order = (slices, outer) if is_shared else (outer, slices)
        with kernel.grid(*order, ceil_div(channels, _ITEM_CHANNELS)) as (*position, block):
            first, number = position[::-1] if is_shared else position
            with kernel.block(block, _ITEM_CHANNELS, channels, strip.count) as channel:
                if channels % strip.count != 0:
                    channel = channel.at_most(kernel.size(channels - strip.count))
                totals = [Variable(identity) for _ in self.terms]
                with kernel.block(number, SLICE_ROWS, math.prod(self.shape[1:-1])) as row:
                    pointers = _row_pointers(kernel, loads, first, row)
                    evaluator = Evaluator(kernel, strip, pointers, channel, {})
                    for total, (_, node) in zip(totals, self.terms, strict=True):
                        total.set(self._combined(total.get(), node, evaluator))
                for total, (view, _) in zip(totals, self.terms, strict=True):
                    strip.store(total.get(), kernel.locate(view, [first, number]), channel)

    def _combined(self, total: Value, node: Node, evaluator: Evaluator) -> Value:
        is_product = isinstance(node, Apply) and node.formula is FORMULAS["Mul"]
        if is_product and self.combiner == "Add" and total.type.element in FLOATS:
            assert isinstance(node, Apply)
            left, right = map(evaluator.value, node.operands)
            return left.times_plus(right, total)
        return COMBINERS[self.combiner].compute(total, evaluator.value(node))


def _row_pointers(
    kernel: Kernel, views: Sequence[View], outer: Value, row: Value
) -> dict[View, Pointer]:
    @functools.cache
    def offset(shape: Dims, strides: Dims) -> Value | int:
        if len(shape) > 1:
            return kernel.offset_table(shape, strides)[row]
        return row * kernel.size(strides[0]) if strides and strides[0] != 0 else 0

    rows = {view: coalesce([view.axes(range(1, view.rank - 1))])[0] for view in views}
    return {x: kernel.locate(x, [outer]) + offset(y.shape, y.strides) for x, y in rows.items()}
