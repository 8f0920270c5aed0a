"""Ops with which models make masks and count positions."""

from __future__ import annotations

import math

import numpy as np

from ....graph.operation import Operation
from ..expressions import Apply, Literal, Load, Node, apply
from ..formulas import cast_to
from ..kernels.scan import Scan
from ..memory import UnsupportedError, View, allocate, counting, inverse
from ..sizes import same_shape
from .arithmetic import check_dtype
from .scatters import row_numbers
from .scope import Scope, obstacle_rule, operand, rule
from .shapes import require

_DEPENDS_ON_DATA = "its result's shape depends on the data"


def _positions(shape: tuple[int, ...], axis: int) -> Node:
    along = counting(shape[axis]).reshaped([shape[axis], *[1] * len(shape[axis:][1:])])
    return Load(along.broadcast(shape))


@rule("MatrixBandPart")
def _band_part(scope: Scope, op: Operation) -> View:
    view, shape = scope.view(op.inputs[0]), scope.view(op.inputs[0]).shape
    node = operand(view, shape)
    for tensor, (axis, other) in zip(op.inputs[1:], ((-2, -1), (-1, -2)), strict=True):
        if (count := scope.known(tensor)) >= 0:
            require(count <= shape[axis])
            distance = apply("Sub", _positions(shape, axis), _positions(shape, other))
            is_inside = apply("LessEqual", distance, Literal("int32", count))
            node = apply("SelectV2", is_inside, node, Literal(view.dtype, 0))
    return scope.builder.compute(node, allocate(view.dtype, shape))


@rule("Cumsum", "Cumprod")
def _cumulative(scope: Scope, op: Operation) -> View:
    view, combiner = scope.view(op.inputs[0]), "Add" if op.type == "Cumsum" else "Mul"
    check_dtype(combiner, view.dtype)
    axis = scope.axis(op.inputs[1], view.rank)
    distinct = view  # Rows that are broadcast are scanned once.
    for other in range(view.rank):
        if other != axis and view.strides[other] == 0:
            distinct = distinct.sliced(other, 0, 1)
    result, length = allocate(view.dtype, distinct.shape), view.shape[axis]
    shape = [math.prod(result.shape[:axis]), length, math.prod(result.shape[axis + 1 :])]
    ends = [scope.builder.reshape(x, shape) for x in (distinct, result)]
    if op.attrs["reverse"]:
        ends = [x.sliced(1, length - 1, length, -1) for x in ends]
    scope.builder.add(Scan(ends[0], ends[1], combiner, op.attrs["exclusive"]))
    return result.broadcast(view.shape)


@rule("ReverseSequence")
def _reverse_sequence(scope: Scope, op: Operation) -> View:
    builder, (view, lengths) = scope.builder, map(scope.view, op.inputs)
    leading = [op.attrs[name] % view.rank for name in ("batch_dim", "seq_dim")]
    order = [*leading, *(axis for axis in range(view.rank) if axis not in leading)]
    batch, steps, *rest = (sequences := view.transposed(order)).shape
    require(same_shape(lengths.shape, [batch]))
    shape = batch, steps
    ends = row_numbers(builder, lengths, [steps + 1]).reshaped([batch, 1])
    step, end = _positions(shape, 1), Load(ends.broadcast(shape))
    mirrored = apply("Sub", apply("Sub", end, step), Literal("int32", 1))
    source = apply("SelectV2", apply("Less", step, end), mirrored, step)
    row = apply("Add", apply("Mul", _positions(shape, 0), Literal("int32", steps)), source)
    table = builder.reshape(sequences, [batch * steps, *rest])
    rows = builder.take(table, 0, builder.compute(row, allocate("int32", shape)))
    return rows.transposed(inverse(order))


@obstacle_rule("Where")
def _is_read_whole(op: Operation) -> str:
    readers = op.outputs[0].consumers
    return "" if readers and all(x.type == "Max" for x in readers) else _DEPENDS_ON_DATA


@rule("Where")
def _where(scope: Scope, op: Operation) -> View:
    """Serve `max(where(x))`, which finds how much of a cache is filled, and nothing else.

    Every element gets a row. Those of the false ones hold the least integer.
    """
    view, (found,) = scope.view(op.inputs[0]), op.outputs
    if found in scope.outputs or not all(0 in scope.axes(x.inputs[1], 2) for x in found.consumers):
        raise UnsupportedError(_DEPENDS_ON_DATA)
    result = allocate("int64", [*view.shape, view.rank])
    is_true, absent = Apply(cast_to("bool"), [Load(view)]), Literal("int64", np.iinfo(np.int64).min)
    for axis in range(view.rank):
        position = Apply(cast_to("int64"), [_positions(view.shape, axis)])
        scope.builder.compute(
            apply("SelectV2", is_true, position, absent), result.item(view.rank, axis)
        )
    return result.reshaped([view.size, view.rank])
