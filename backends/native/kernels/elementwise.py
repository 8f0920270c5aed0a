"""Fused elementwise work, with reductions along the last axis. Copies are the simplest case."""

from __future__ import annotations

import math
from collections.abc import Mapping

from ..emit import Pointer, Type, Value, Variable
from ..expressions import (
    Apply,
    Evaluator,
    Load,
    Node,
    Reduce,
    Store,
    cost_of,
    operands_of,
    replace_views,
)
from ..formulas import COMBINERS, FLOATS, identity_of
from ..launch import Kernel, Launch, Strip
from ..memory import View, coalesce
from ..sizes import ceil_div, highest, least_extent, lowest, maximum, scaled
from ..steps import Cut, FusingStep, Step
from ..target import Target
from .across_rows import AcrossRows, is_better_across_rows
from .transposition import emit_in_squares, find_transposed

_ITEM_ELEMENTS = 2048
_PARTIAL_SUM_ELEMENTS = 2048  # Long rows are reduced in two levels, which bounds rounding errors.
_MAX_REMEMBERED_ROW = 4096
_WORTH_REMEMBERING = 10  # A formula's cost above which storing a value beats recomputing it.


class Map(FusingStep):
    """A step that is nothing but its expressions."""

    def divided(self, cut: Cut) -> Step | None:
        return self.with_views(cut) if len(self.shape) > 1 else None

    def cycles(self, target: Target) -> int:
        *rows, length = next(iter(self._row_views().values())).shape
        is_wide = any(view.dtype == "float64" for view in self.views())
        vectors = math.prod(rows) * ceil_div(length, target.lanes // 2 if is_wide else target.lanes)
        return scaled(vectors, cost_of(self.nodes) / 2 + 2 * len(self.views()))

    def emit(self, kernel: Kernel) -> None:
        step = Map(replace_views(self.stores, self._row_views()))
        if found := find_transposed(step, kernel.target.lanes):
            emit_in_squares(kernel, step, *found)
        elif is_better_across_rows(step, kernel.target):
            AcrossRows(kernel, step).emit()
        else:
            _RowWriter(kernel, step).emit()

    def launches(self, target: Target) -> list[Launch]:
        self.emit(kernel := Kernel(target))
        return [kernel.launch("reduce" if self.reduces else "elementwise", self.cycles(target))]

    def _row_views(self) -> dict[View, View]:
        """Give the views few, long axes in the order of memory, and at least two."""
        views = self.views()
        if self.reduces:
            last = views[0].rank - 1
            largest = max(views, key=lambda view: view.nbytes)
            is_strided = largest.strides[last] not in (0, 1)
            order = largest.memory_order() if is_strided else list(range(last))
            order = [*(axis for axis in order if axis != last), last]
            merged = coalesce([view.transposed(order) for view in views], keep_last=1)
        else:
            order = views[0].memory_order()
            merged = coalesce([view.transposed(order) for view in views])
        shape = (1,) * (2 - merged[0].rank) + merged[0].shape
        return {view: new.broadcast(shape) for view, new in zip(views, merged, strict=True)}


def copy(source: View, destination: View) -> Map:
    return Map([Store(destination, Load(source.broadcast(destination.shape)))])


class _RowWriter:
    """Emits a Map: for each row, a pass for each reduction and then one for the stores."""

    def __init__(self, kernel: Kernel, step: Map) -> None:
        self._kernel, self._step = kernel, step
        self._length = step.shape[-1]
        lanes = kernel.target.lanes
        # Two registers at a time keep more of the processor busy.
        is_long = least_extent(self._length) >= 8 * lanes
        self._strip = Strip.covering(self._length, lanes * (2 if is_long else 1))
        self._row_values: dict[Node, Value] = {}  # Those that do not change along the row.
        self._remembered: dict[Node, Pointer] = {}

    def emit(self) -> None:
        kernel, step = self._kernel, self._step
        *outer, rows, length = step.shape
        chunk = length if step.reduces else _ITEM_ELEMENTS
        chunks = 1 if step.reduces else ceil_div(length, chunk)
        block = maximum(1, _ITEM_ELEMENTS // length)
        with kernel.grid(*outer, ceil_div(rows, block), chunks) as position:
            *plane, row_block, chunk_number = position
            with kernel.block(row_block, block, rows) as row_number:
                row = {view: kernel.locate(view, [*plane, row_number]) for view in step.views()}
                self._evaluate_row_values(row)
                once = [store for store in step.stores if store.view.strides[-1] == 0]
                self._evaluator(row, kernel.index(0), remembered=False).store(once)
                if others := [store for store in step.stores if store.view.strides[-1] != 0]:
                    with kernel.block(chunk_number, chunk, length, self._strip.count) as column:
                        self._evaluator(row, self._stepped_back(column)).store(others)

    def _stepped_back(self, column: Value) -> Value:
        if self._length % self._strip.count == 0:
            return column
        return column.at_most(self._kernel.size(self._length - self._strip.count))

    def _evaluator(
        self, row: Mapping[View, Pointer], column: Value, remembered: bool = True
    ) -> Evaluator:
        known = dict(self._row_values)
        if remembered:
            for node, memory in self._remembered.items():
                known[node] = self._recalled(node, memory, row, column, known)
        return Evaluator(self._kernel, self._strip, row, column, known)

    def _slot(self, memory: Pointer, column: Value) -> Pointer:
        """Where a vector is remembered. Those of a row that is too long land anywhere."""
        if highest(self._length) > _MAX_REMEMBERED_ROW:
            column = column.at_most(_MAX_REMEMBERED_ROW - self._strip.lanes)
        return memory + column

    def _recalled(
        self,
        node: Node,
        memory: Pointer,
        row: Mapping[View, Pointer],
        column: Value,
        known: Mapping[Node, Value],
    ) -> Value:
        kernel = self._kernel
        value = Variable(self._slot(memory, column).load(self._strip.lanes))
        if highest(self._length) > _MAX_REMEMBERED_ROW:
            with kernel.when(kernel.size(self._length) > _MAX_REMEMBERED_ROW):
                value.set(Evaluator(kernel, self._strip, row, column, known).value(node))
        return value.get()

    def _evaluate_row_values(self, row: Mapping[View, Pointer]) -> None:
        for node in self._step.nodes:
            if isinstance(node, Reduce):
                self._row_values[node] = self._reduce(node, row).splat(self._strip.lanes)
            elif self._is_same_along_row(node):
                evaluator = self._evaluator(row, self._kernel.index(0), remembered=False)
                self._row_values[node] = evaluator.value(node)

    def _is_same_along_row(self, node: Node) -> bool:
        if isinstance(node, Load):
            return node.view.strides[-1] == 0
        return all(operand in self._row_values for operand in operands_of(node))

    def _reduce(self, node: Reduce, row: Mapping[View, Pointer]) -> Value:
        kernel, strip = self._kernel, self._strip
        combine = COMBINERS[node.combiner].compute
        identity = kernel.literal(
            Type(node.dtype, strip.lanes), identity_of(node.combiner, node.dtype)
        )
        memory = self._memory_for(node)
        parts = ceil_div(self._length, _PARTIAL_SUM_ELEMENTS)
        drifts = parts != 1 and (node.combiner, node.dtype) == ("Add", "float32")
        wide = "float64" if drifts else node.dtype
        total = Variable(identity.convert(wide))
        with kernel.block(kernel.index(0), parts, parts) as part:
            partial = Variable(identity)
            with kernel.block(part, _PARTIAL_SUM_ELEMENTS, self._length, strip.count) as start:
                column = self._stepped_back(start)
                value = self._evaluator(row, column).value(node.operand)
                if memory:
                    self._slot(memory, column).store(value)
                partial.set(combine(partial.get(), self._masked(value, start - column, identity)))
            term = partial.get().convert(wide)
            total.set(combine(total.get(), term) if parts != 1 else term)
        if memory:
            self._remembered[node.operand] = memory
        return total.get().across_lanes(combine).convert(node.dtype)

    def _memory_for(self, node: Reduce) -> Pointer | None:
        """Reserve a row for a costly operand that a later pass may need, such as softmax's."""
        operand = node.operand
        costly = isinstance(operand, Apply) and operand.formula.cost > _WORTH_REMEMBERING
        if costly and node.dtype in FLOATS and lowest(self._length) <= _MAX_REMEMBERED_ROW:
            return self._kernel.scratch(node.dtype, _MAX_REMEMBERED_ROW)
        return None

    def _masked(self, value: Value, repeated: Value, identity: Value) -> Value:
        """Blank the lanes that are beyond the row, or that an earlier vector has covered."""
        strip = self._strip
        lane = self._kernel.vector("int32", range(strip.lanes))
        if strip.count != strip.lanes:
            value = strip.mask(self._kernel).choose(value, identity)
        if self._length % strip.count != 0:
            value = (lane >= repeated.convert("int32").splat(strip.lanes)).choose(value, identity)
        return value
