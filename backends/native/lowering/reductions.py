"""Reductions along constant axes."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from ....graph.operation import Operation
from ..expressions import Apply, Literal, Load, Node, Reduce, apply
from ..formulas import FLOATS, cast_to, identity_of
from ..memory import UnsupportedError, View, allocate, allocate_in_order, counting
from ..sparse import without_zero_rows
from .arithmetic import check_dtype
from .scope import Scope, element_type, rule

_COMBINERS = {
    "Sum": "Add",
    "Prod": "Mul",
    "Max": "Max",
    "Min": "Min",
    "All": "LogicalAnd",
    "Any": "LogicalOr",
}


def _mean_of(scope: Scope, view: View, axes: list[int], is_only_reader: bool) -> View:
    if view.dtype not in FLOATS:
        raise UnsupportedError(f"there is no native code for it in {view.dtype}")
    total = scope.builder.reduce(view, axes, "Add", is_only_reader=is_only_reader)
    count = Literal(view.dtype, math.prod(view.shape[axis] for axis in axes))
    quotient = apply("RealDiv", Load(total), count)
    return scope.builder.compute(quotient, allocate(view.dtype, total.shape))


@rule("Mean", *_COMBINERS)
def _reduction(scope: Scope, op: Operation) -> View:
    view = scope.view(op.inputs[0])
    axes = sorted(set(scope.axes(op.inputs[1], view.rank)))
    is_only_reader = op.inputs[0].consumers == [op] and op.inputs[0] not in scope.outputs
    if op.type == "Sum":
        view, axes = without_zero_rows(scope.builder, view, axes)
    if op.type == "Mean":
        reduced = _mean_of(scope, view, axes, is_only_reader)
    else:
        check_dtype(_COMBINERS[op.type], view.dtype)
        combiner = _COMBINERS[op.type]
        reduced = scope.builder.reduce(view, axes, combiner, is_only_reader=is_only_reader)
    return scope.builder.reshape(reduced, scope.shape(op.outputs[0]))


def _sum_of_squares(scope: Scope, view: View, axes: Sequence[int]) -> View:
    if view.dtype not in FLOATS:
        raise UnsupportedError(f"there is no native code for it in {view.dtype}")
    view, axes = without_zero_rows(scope.builder, view, axes)
    squares = allocate_in_order(view.dtype, view.shape, view.memory_order())
    scope.builder.compute(apply("Square", Load(view)), squares)
    return scope.builder.reduce(squares, axes, "Add", is_only_reader=True)


@rule("L2Loss")
def _half_sum_of_squares(scope: Scope, op: Operation) -> View:
    view = scope.view(op.inputs[0])
    total = _sum_of_squares(scope, view, range(view.rank)).reshaped([])
    half = apply("Mul", Load(total), Literal(view.dtype, 0.5))
    return scope.builder.compute(half, allocate(view.dtype, []))


@rule("EuclideanNorm")
def _norm(scope: Scope, op: Operation) -> View:
    view = scope.view(op.inputs[0])
    total = _sum_of_squares(scope, view, sorted(set(scope.axes(op.inputs[1], view.rank))))
    norm = scope.builder.compute(apply("Sqrt", Load(total)), allocate(view.dtype, total.shape))
    return norm.reshaped(scope.shape(op.outputs[0]))


@rule("BiasAddGrad")
def _channel_sums(scope: Scope, op: Operation) -> View:
    view = scope.view(op.inputs[0])
    channel = 1 if op.attrs["data_format"].startswith("NC") else view.rank - 1
    others = [axis for axis in range(view.rank) if axis != channel]
    return scope.builder.reduce(view, others, "Add").axes([channel])


@rule("ArgMax", "ArgMin")
def _position_of_extreme(scope: Scope, op: Operation) -> View:
    view, dtype = scope.view(op.inputs[0]), element_type(op.outputs[0])
    combiner = op.type.removeprefix("Arg")
    check_dtype(combiner, view.dtype)
    axis = scope.axis(op.inputs[1], view.rank)
    rows = view.transposed([*range(axis), *range(axis + 1, view.rank), axis])
    if rows.shape[-1] > np.iinfo(dtype).max:
        raise UnsupportedError("its positions do not fit its output type")
    value: Node = Load(rows)
    if view.dtype in FLOATS:
        worst = Literal(view.dtype, identity_of(combiner, view.dtype))
        value = apply("SelectV2", apply("IsNan", value), worst, value)
    is_best = apply("Equal", value, Reduce(combiner, value, view.dtype))
    positions = Apply(cast_to(dtype), [Load(counting(rows.shape[-1]).broadcast(rows.shape))])
    candidates = apply("SelectV2", is_best, positions, Literal(dtype, rows.shape[-1]))
    result = allocate(dtype, [*rows.shape[:-1], 1])
    scope.builder.compute(Reduce("Min", candidates, dtype), result.broadcast(rows.shape))
    return result.reshaped(rows.shape[:-1])
