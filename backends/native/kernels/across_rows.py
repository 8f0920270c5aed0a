"""Elementwise work with a row in each lane, for rows that are short or far from contiguous."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from ..emit import Pointer, Type, Value, Variable
from ..expressions import Apply, Evaluator, Load, Node, Reduce, Store, cost_of, operands_of, walk
from ..formulas import COMBINERS, identity_of
from ..launch import Kernel, Strip, is_short_stride
from ..memory import View
from ..sizes import ceil_div, estimate, highest, maximum
from ..steps import FusingStep
from ..target import Target

_ITEM_ELEMENTS = 2048
_MIN_ELEMENTS = 2048
_MAX_PLAIN_SUM = 256  # A longer one in float32 drifts.
_MAX_REMEMBERED_ROW = 64
_WORTH_REMEMBERING = 10
# Rough costs, in cycles.
_STARTING_A_ROW, _FOLDING_A_VECTOR = 4, 8
_LEAST_GAIN = 1.5


def is_better_across_rows(step: FusingStep, target: Target) -> bool:
    """Compare the cost of a row with vectors along it, and with vectors across the rows."""
    (rows, length), lanes = map(estimate, step.shape[-2:]), target.lanes
    if rows < lanes or estimate(step.size) < _MIN_ELEMENTS:
        return False
    reductions = sum(isinstance(node, Reduce) for node in step.nodes)
    varying = [view for view in step.views() if view.strides[-1] != 0]

    def moving(views: Iterable[View], axis: int, count: int) -> float:
        total = 0.0
        for view in views:
            stride, is_loaded = view.strides[axis], view in step.loads
            if stride in (0, 1):
                cost = 1
            elif is_short_stride(stride, count) and (is_loaded or target.has_masks):
                cost = abs(stride)
            else:
                cost = count
            total += cost * (1 + reductions if is_loaded else 1)
        return total

    work = cost_of(step.nodes) / 2
    along = ceil_div(length, lanes) * (work + moving(varying, -1, min(length, lanes)))
    across = length * (work + moving(varying, -2, lanes)) / lanes
    return across * _LEAST_GAIN < along + _STARTING_A_ROW + reductions * _FOLDING_A_VECTOR


class AcrossRows:
    """Emits a Map: for each strip of rows, a pass for each reduction and one for the stores."""

    def __init__(self, kernel: Kernel, step: FusingStep) -> None:
        self._kernel, self._step = kernel, step
        self._strip = Strip.covering(step.shape[-2], kernel.target.lanes)
        self._row_values: dict[Node, Value] = {}  # Those that do not change along a row.
        self._remembered: dict[Node, Pointer] = {}

    def emit(self) -> None:
        kernel, step, strip = self._kernel, self._step, self._strip
        *outer, rows, length = step.shape
        block = maximum(1, _ITEM_ELEMENTS // (length * strip.lanes)) * strip.lanes
        with (
            kernel.grid(*outer, ceil_div(rows, block)) as (*plane, number),
            kernel.block(number, block, rows, strip.lanes) as start,
        ):
            self._plane, self._first = plane, start.at_most(kernel.size(rows - strip.count))
            for node in step.nodes:
                if isinstance(node, Reduce):
                    self._row_values[node] = self._reduce(node)
                elif self._is_same_along_row(node):
                    self._row_values[node] = self._values([node], kernel.index(0))[0]
            self._store([x for x in step.stores if x.view.strides[-1] == 0], kernel.index(0))
            if others := [x for x in step.stores if x.view.strides[-1] != 0]:
                with kernel.loop(0, kernel.size(length)) as column:
                    self._store(others, column)

    def _is_same_along_row(self, node: Node) -> bool:
        if isinstance(node, Load):
            return node.view.strides[-1] == 0
        return all(operand in self._row_values for operand in operands_of(node))

    def _column(self, view: View, column: Value) -> Pointer:
        return self._kernel.locate(view, [*self._plane, self._kernel.index(0), column])

    def _values(self, nodes: Sequence[Node], column: Value) -> list[Value]:
        strip, known = self._strip, dict(self._row_values)
        for node, memory in self._remembered.items():
            known[node] = (memory + column * strip.lanes).load(strip.lanes)
        for node in walk(nodes, known):
            if isinstance(node, Load):
                top = self._column(node.view, column)
                known[node] = strip.load(top, self._first, node.view.strides[-2])
        return list(map(Evaluator(self._kernel, strip, {}, column, known).value, nodes))

    def _store(self, stores: Sequence[Store], column: Value) -> None:
        values = self._values([node for _, node in stores], column)
        for (view, _), value in zip(stores, values, strict=True):
            self._strip.store(value, self._column(view, column), self._first, view.strides[-2])

    def _reduce(self, node: Reduce) -> Value:
        kernel, lanes, length = self._kernel, self._strip.lanes, self._step.shape[-1]
        operand, combine = node.operand, COMBINERS[node.combiner].compute
        is_long = highest(length) > _MAX_PLAIN_SUM
        drifts = is_long and (node.combiner, node.dtype) == ("Add", "float32")
        wide = "float64" if drifts else node.dtype
        total = Variable(kernel.literal(Type(wide, lanes), identity_of(node.combiner, wide)))
        is_costly = isinstance(operand, Apply) and operand.formula.cost > _WORTH_REMEMBERING
        with kernel.loop(0, kernel.size(length)) as column:
            (value,) = self._values([operand], column)
            if is_costly and highest(length) <= _MAX_REMEMBERED_ROW:
                memory = kernel.scratch(node.dtype, _MAX_REMEMBERED_ROW * lanes)
                (memory + column * lanes).store(value)
                self._remembered[operand] = memory
            total.set(combine(total.get(), value.convert(wide)))
        return total.get().convert(node.dtype)
