"""Sums over a loop's turns, such as the gradients of its weights and inputs.

A sum of products becomes one product after the loop. A term that is mostly zeros is added in place.
"""

from __future__ import annotations

import dataclasses
import functools
import math
from collections.abc import Mapping
from typing import NamedTuple

from ....graph.body import Body
from ....graph.operation import GraphTensor, Operation, known_value
from ..expressions import Load, apply
from ..memory import Dims, UnsupportedError, View, allocate
from ..sizes import estimate, same_shape
from .call_outs import lower_or_call_out
from .counts import as_view, combined
from .handles import Count
from .products import matmul_operands
from .scatters import segment_scatter
from .scope import Scope, operand
from .shapes import require
from .slicing import computed_slice
from .turns import Turns

_ADDITIONS = ("Add", "AddV2", "AddN")
_MAX_DEPTH = 128  # A deeper product has little to gain, and its operands take much room.
_KEPT_PER_SUMMED = 4  # Beyond that, keeping the operands costs more than adding to the sum.
_MAX_ELEMENTS = 1 << 27  # Of the operands, over all turns.


class _Sum(NamedTuple):
    """What each turn adds to a variable that nothing else reads."""

    additions: list[Operation]
    terms: list[GraphTensor]


def _is_private(tensor: GraphTensor, body: Body) -> bool:
    readers = tensor.consumers
    return len(readers) == 1 == readers[0].inputs.count(tensor) and tensor not in body.outputs


def _einsum_axes(op: Operation) -> list[tuple[int, list[int], list[int]]] | None:
    """For each operand of a plain contraction: its position, summed axes and other axes."""
    *terms, output = op.attrs["equation"].replace(" ", "").replace("->", ",").split(",")
    if len(terms) != 2 or any(len(set(x)) < len(x) or "." in x for x in (*terms, output)):
        return None
    summed = [label for label in terms[0] if label in terms[1]]
    kept = [[label for label in output if label in term] for term in terms]
    order = (0, 1) if kept[0] + kept[1] == list(output) else (1, 0)
    is_plain = all(sorted(term) == sorted(summed + x) for term, x in zip(terms, kept, strict=True))
    if not is_plain or kept[order[0]] + kept[order[1]] != list(output):
        return None
    return [(n, [*map(terms[n].index, summed)], [*map(terms[n].index, kept[n])]) for n in order]


def _is_product(op: Operation) -> bool:
    is_alike = all(x.dtype is op.outputs[0].dtype for x in op.inputs)
    return is_alike and (op.type == "MatMul" or (op.type == "Einsum" and bool(_einsum_axes(op))))


def _factors(scope: Scope, op: Operation) -> list[View]:
    """Give a product's operands as matrices, with the axis that is summed first."""
    if op.type == "MatMul":
        left, right = matmul_operands(scope, op)
        return [left.transposed([1, 0]), right]
    factors = []
    for position, summed, kept in _einsum_axes(op) or ():
        view = scope.view(op.inputs[position]).transposed(summed + kept)
        depth = math.prod(view.shape[: len(summed)])
        factors.append(scope.builder.reshape(view, [depth, view.size // depth]))
    return factors


def _shape(scope: Scope, op: Operation, operands: list[View]) -> Dims:
    """The shape of a term that is not computed."""
    if op.type == "Einsum":
        axes = _einsum_axes(op) or ()
        return tuple(scope.view(op.inputs[n]).shape[x] for n, _, kept in axes for x in kept)
    return (1,) * op.attrs.get("keep_dims", False) + tuple(view.shape[1] for view in operands)


def _sums_rows(op: Operation) -> bool:
    if op.type == "Sum" and (axes := known_value(op.inputs[1])) is not None:
        return op.inputs[0].fact.shape.rank == 2 and axes.ravel().tolist() in ([0], [-2])
    return op.type == "BiasAddGrad" and op.inputs[0].fact.shape.rank == 2


def _is_sparse(op: Operation) -> bool:
    """Whether it is the gradient of a read at a computed index, and so mostly zeros."""
    if op.type == "StridedSliceGrad":
        return known_value(op.inputs[1]) is None
    return op.type == "UnsortedSegmentSum"


def _add_in_place(scope: Scope, op: Operation, variable: View) -> bool:
    """Add only what a sparse term touches. If that cannot be done, lower the term and say so."""
    scope.enter(op)
    builder = scope.builder
    try:
        if op.type == "UnsortedSegmentSum":
            data, ids = map(scope.view, op.inputs[:2])
            require(
                same_shape([scope.known(op.inputs[2]), *data.shape[ids.rank :]], variable.shape)
            )
            builder.add(segment_scatter(scope, op, variable, "Add"))
            return True
        require(same_shape(scope.known(op.inputs[0]), variable.shape))
        write = computed_slice(scope, op, variable)
    except UnsupportedError:
        lower_or_call_out(scope, op)
        return False
    old = allocate(variable.dtype, write.parts.shape)
    builder.add(dataclasses.replace(write, parts=old, into_table=False))
    builder.add(dataclasses.replace(write, parts=_added(scope, old, [write.parts])))
    return True


def _sum_at(body: Body, position: int) -> _Sum | None:
    variable, result = body.inputs[position], body.outputs[position]
    is_final = not result.consumers and body.outputs.count(result) == 1
    if not (is_final and result.op.type in _ADDITIONS and _is_private(variable, body)):
        return None
    found = _Sum([result.op], [])
    for op in found.additions:
        for tensor in op.inputs:
            if tensor.op.type in _ADDITIONS and _is_private(tensor, body):
                found.additions.append(tensor.op)
            else:
                found.terms.append(tensor)
    if variable not in found.terms or variable.dtype.name not in ("float32", "float64"):
        return None
    found.terms.remove(variable)
    return found


class Accumulators:
    """The variables of a loop that only sum up terms."""

    def __init__(self, test: Body, body: Body, turns: Turns) -> None:
        self._body, self._turns = body, turns
        unread = (n for n, x in enumerate(test.inputs) if not x.consumers and x not in test.outputs)
        sums = {n: found for n in unread if (found := _sum_at(body, n))}
        terms = [x.op for found in sums.values() for x in found.terms if _is_private(x, body)]
        self._trips = turns.planned or 0
        is_deferring = any(map(_is_product, terms)) and self._trips > 1
        self._private = [x for x in terms if is_deferring and (_is_product(x) or _sums_rows(x))]
        self._sparse = list(filter(_is_sparse, terms))
        chosen = {*self._private, *self._sparse}
        self._sums = {n: x for n, x in sums.items() if any(y.op in chosen for y in x.terms)}
        self._tables: dict[View, View] = {}
        self._deferred: dict[Operation, tuple[str, list[View], Dims]] = {}

    @property
    def postponed(self) -> list[Operation]:
        """The operations that `end_turn` stands for."""
        return [
            *self._private,
            *self._sparse,
            *(op for x in self._sums.values() for op in x.additions),
        ]

    def start_turn(self, scope: Scope) -> None:
        if self._private:
            self._row = as_view(combined(scope, "Sub", self._trips - 1, self._turns.number))

    def end_turn(self, scope: Scope, descending: Mapping[View, Count]) -> None:
        """Keep the operands of the products that are deferred, and lower what is left."""
        for op in sorted(self._private, key=_sums_rows):
            scope.enter(op)
            if _is_product(op):
                operands = _factors(scope, op)
                is_deferred = self._is_worth_deferring(scope, *operands)
            else:
                operands = [scope.view(op.inputs[0])]
                is_deferred = operands[0] in self._tables
            if is_deferred:
                tables = [self._rows(scope, view, descending) for view in operands]
                self._deferred[op] = scope.builder.precision, tables, _shape(scope, op, operands)
            else:
                scope.lower(op)
        for position, (additions, terms) in self._sums.items():
            variable = scope.view(self._body.inputs[position])
            dense = [x for x in terms if x.op not in self._deferred]
            dense = [
                x
                for x in dense
                if x.op not in self._sparse or not _add_in_place(scope, x.op, variable)
            ]
            if dense == terms:
                for op in reversed(additions):
                    scope.lower(op)
            else:
                total = _added(scope, variable, list(map(scope.view, dense)))
                scope.values[self._body.outputs[position]] = total

    def _is_worth_deferring(self, scope: Scope, left: View, right: View) -> bool:
        if not same_shape(left.shape[:1], right.shape[:1]):
            return False
        depth, rows, columns = map(estimate, (*left.shape, right.shape[1]))
        kept = depth * (rows + columns)
        pays = depth <= _MAX_DEPTH and kept <= _KEPT_PER_SUMMED * rows * columns
        is_small = scope.builder.is_unrolled(left.size * right.shape[1])
        return pays and not is_small and estimate(self._trips) * kept <= _MAX_ELEMENTS

    def _rows(self, scope: Scope, view: View, descending: Mapping[View, Count]) -> View:
        """A matrix's values from the last turn to the first, as a list that is popped has them."""
        if view in self._tables:
            return self._tables[view]
        trips = self._trips
        for rows, (table, axis, index) in scope.taken.items():
            end = descending.get(index)
            if rows.buffer is view.buffer and axis == 0 and end == trips == table.shape[0]:
                flat = table.try_reshape([trips, rows.size])
                is_dense = flat is not None and flat.strides[1] == 1
                if flat and is_dense and scope.builder.is_invariant(table):
                    strides = flat.strides[0], *view.strides
                    self._tables[view] = flat.restrided([trips, *view.shape], strides, view.offset)
                    return self._tables[view]
        self._tables[view] = table = allocate(view.dtype, [trips, *view.shape])
        scope.builder.put(table, self._row, view, None)
        return table

    def finish(self, scope: Scope, position: int, variable: View) -> View:
        """Add the deferred terms to a variable's last value."""
        builder, views = scope.builder, []
        for tensor in self._sums[position].terms if position in self._sums else ():
            if tensor.op not in self._deferred:
                continue
            builder.precision, tables, shape = self._deferred[tensor.op]
            first, *others = (
                builder.reshape(x, [x.size // x.shape[2], x.shape[2]]) for x in tables
            )
            if others:
                total = allocate(first.dtype, [first.shape[1], others[0].shape[1]])
                builder.matmul(first.transposed([1, 0]), others[0], total)
            else:
                total = builder.reduce(first, [0], "Add")
            views.append(builder.reshape(total, shape))
        return _added(scope, variable, views)


def _added(scope: Scope, variable: View, terms: list[View]) -> View:
    if not terms:
        return variable
    nodes = [Load(variable), *(operand(view, variable.shape) for view in terms)]
    total = functools.reduce(functools.partial(apply, "Add"), nodes)
    return scope.builder.compute(total, allocate(variable.dtype, variable.shape))
