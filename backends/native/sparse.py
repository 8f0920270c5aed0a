"""Compute only the rows that a scatter into zeros touches, where all others would stay zero.

That is how the gradient of a gather reaches a variable. It is found from the expressions that were
stored, so it does not matter which ops spelled them. The dense steps that it bypasses are pruned
later, unless something else reads their results.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from typing import NamedTuple

from ...session.sparse_rows import MIN_ELEMENTS, MIN_ROWS_PER_INDEX
from .builder import Builder
from .expressions import Apply, Literal, Load, Node, Store, apply, replace_loads, walk
from .formulas import FORMULAS
from .kernels.check import Check
from .kernels.scatter import FirstOccurrences, Scatter
from .memory import Buffer, View, allocate
from .sizes import estimate, is_open

_MAX_NODES = 64
_BUCKETS_PER_ROW = 3


class Rows(NamedTuple):
    """A table of which these rows are given, and all others are zeros."""

    numbers: View  # (count,), distinct but for those that are negative. Their values are zeros.
    values: View  # (count, width)
    zero: View  # A scalar, which has the sign of those zeros.


def filled(builder: Builder, dtype: str, shape: Sequence[int], number: float) -> View:
    """Make a table that steps will change in place."""
    return builder.compute(Literal(dtype, number), builder.scratch(dtype, shape))


def rows_of(builder: Builder, view: View) -> Rows | None:
    """Compute a large table's few rows that are not zero, if it is such a table.

    The run declines if the others are not zero after all, as with an infinite factor.
    """
    if view.dtype not in ("float32", "float64") or estimate(view.size) < MIN_ELEMENTS:
        return None
    finder = _Finder(builder)
    if (
        not finder.scatters
        or (node := finder.expression(view)) is None
        or not finder.keeps_zero(node)
    ):
        return None
    scatters = list(dict.fromkeys(finder.leaves.values()))
    shape, count = scatters[0].table.shape, sum(x.rows.size for x in scatters)
    if any(x.table.shape != shape for x in scatters):
        return None
    if estimate(shape[0]) < MIN_ROWS_PER_INDEX * estimate(count):
        return None
    numbers, sums = builder.once(tuple(scatters), lambda: _compacted(builder, scatters, count))

    def computed(shape: Sequence[int], leaf: Callable[[Scatter], Node]) -> View:
        def operand(x: View) -> Node:
            return (
                leaf(finder.leaves[x]) if x in finder.leaves else Load(x.axes([]).broadcast(shape))
            )

        (store,) = replace_loads([Store(allocate(view.dtype, shape), node)], operand)
        return builder.compute(store.node, store.view)

    zero = computed([], lambda _: Literal(view.dtype, 0.0))
    require(builder, apply("Equal", Load(zero), Literal(view.dtype, 0.0)))
    return Rows(numbers, computed([count, shape[1]], lambda x: Load(sums[x])), zero)


def without_zero_rows(builder: Builder, view: View, axes: Sequence[int]) -> tuple[View, list[int]]:
    """What a sum along these axes has to visit, and the axes of that."""
    rows = rows_of(builder, view) if len(axes) == view.rank else None
    return (rows.values, [0, 1]) if rows else (view, list(axes))


def require(builder: Builder, condition: Node) -> None:
    builder.add(Check(builder.compute(condition, allocate("bool", []))))


def _compacted(
    builder: Builder, scatters: Sequence[Scatter], count: int
) -> tuple[View, dict[Scatter, View]]:
    """Scatter into tables that have a row for each index, where it first occurs in any of them."""
    rows, firsts, distinct = (allocate("int32", [count]) for _ in range(3))
    starts = [0, *itertools.accumulate(x.rows.size for x in scatters)]
    for scatter, start in zip(scatters, starts, strict=False):
        builder.copy(scatter.rows, rows.sliced(0, start, scatter.rows.size))
    builder.add(
        FirstOccurrences(rows, firsts, distinct, allocate("int32", [_BUCKETS_PER_ROW * count]))
    )
    sums = {}
    for scatter, start in zip(scatters, starts, strict=False):
        sums[scatter] = filled(builder, scatter.table.dtype, [count, scatter.table.shape[1]], 0)
        places = firsts.sliced(0, start, scatter.rows.size)
        builder.add(Scatter(sums[scatter], places, scatter.updates, "Add"))
    return distinct, sums


def is_apply(node: Node | None, *op_types: str) -> bool:
    return isinstance(node, Apply) and any(node.formula is FORMULAS[x] for x in op_types)


class _Finder:
    """Expands a view to an expression of scalars and scatters into zeros."""

    def __init__(self, builder: Builder) -> None:
        self._builder, self._room = builder, _MAX_NODES
        self.leaves: dict[View, Scatter] = {}
        self.scatters: dict[Buffer, Scatter] = {}
        if any(isinstance(step, Scatter) for step in builder.steps):
            overwritten: set[Buffer] = set()
            for step in reversed(builder.steps):
                is_intact = overwritten.isdisjoint(step.reads())
                if isinstance(step, Scatter) and step.starts_from_zeros and is_intact:
                    self.scatters[step.table.buffer] = step
                overwritten |= step.writes()

    def expression(self, view: View) -> Node | None:
        if scatter := self.scatters.get(view.buffer):
            self.leaves[view] = scatter
            return Load(view) if view.try_reshape(scatter.table.shape) == scatter.table else None
        if all(stride == 0 for stride in view.strides):
            return Load(view)
        node = self._builder.expression_of(view)
        nodes = walk([node]) if node else []
        self._room -= len(nodes)
        if (
            not node
            or self._room < 0
            or not all(isinstance(x, Apply | Literal | Load) for x in nodes)
        ):
            return None
        operands = {x.view: self.expression(x.view) for x in nodes if isinstance(x, Load)}
        if None in operands.values():
            return None
        return replace_loads([Store(view, node)], lambda x: operands[x] or Load(x))[0].node

    def keeps_zero(self, node: Node) -> bool:
        """Whether it is zero wherever the scatters' tables are, for all ordinary scalars."""
        if not isinstance(node, Apply):
            return isinstance(node, Load) and node.view in self.leaves
        first, *others = node.operands
        if is_apply(node, "Mul"):
            return any(map(self.keeps_zero, node.operands))
        if is_apply(node, "Add", "AddV2", "Sub", "Neg", "Abs", "Sign", "Square"):
            return all(map(self.keeps_zero, node.operands))
        if is_apply(node, "RealDiv", "Div", "DivNoNan"):
            return self.keeps_zero(first) and not self.keeps_zero(others[0])
        if is_apply(node, "Maximum", "Minimum", "ClipByValue"):
            signs = [1] if is_apply(node, "Minimum") else [-1, 1]
            bounds = zip(others, signs, strict=False)
            return self.keeps_zero(first) and all(
                isinstance(x, Literal) and not is_open(x.number) and x.number * sign >= 0
                for x, sign in bounds
            )
        return False
