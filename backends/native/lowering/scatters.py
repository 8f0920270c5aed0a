"""Scatters into tensors and variables, and reductions of segments."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from ....graph.operation import Operation
from ....opdefs.families.windows import lowest
from ..builder import Builder
from ..emit import Value
from ..expressions import Apply, Literal, Load, Node, apply
from ..formulas import BOOL, FLOATS, NUMBERS, Formula, cast_to
from ..halves import HALVES
from ..kernels.check import Check
from ..kernels.scatter import Scatter
from ..launch import Kernel
from ..memory import UnsupportedError, View, allocate, constant
from ..sizes import same_shape
from ..sparse import filled
from .scope import Lowered, Scope, rule
from .shapes import require
from .variables import variable

_COMBINERS = {
    "Update": None,
    "Add": "Add",
    "Sum": "Add",
    "Sub": "Sub",
    "Mul": "Mul",
    "Prod": "Mul",
    "Div": "RealDiv",
    "Min": "Minimum",
    "Max": "Maximum",
}
_ND_UPDATES = ("Update", "Add", "Sub", "Min", "Max")


def _required(holds: Value, value: Value) -> Value:
    assert isinstance(holds.code, Kernel)
    holds.code.require(holds)
    return value


_REQUIRE = Formula(NUMBERS, _required, 2)


def _combiner(name: str, dtype: str) -> str | None:
    allowed = FLOATS if name == "Div" else NUMBERS | BOOL if name == "Update" else NUMBERS
    if dtype not in allowed | HALVES:
        raise UnsupportedError(f"there is no native code for it in {dtype}")
    return _COMBINERS[name]


def row_numbers(builder: Builder, indices: View, extents: Sequence[int], skipped: str = "") -> View:
    """Flatten indices into some leading axes. One that is outside them makes the run decline.

    But it gives -1 if it is 'negative' or 'outside', and `skipped` says so.
    """
    require(len(extents) > 0)
    columns = builder.reshape(indices, [indices.size // len(extents), len(extents)])
    row: Node = Literal("int64", 0)
    is_above: Node = Literal("bool", True)
    is_below: Node = Literal("bool", True)
    for axis, extent in enumerate(extents):
        index = Apply(cast_to("int64"), [Load(columns.item(1, axis))])
        size = Literal("int64", extent)
        row = apply("Add", apply("Mul", row, size), index)
        is_above = apply("LogicalAnd", is_above, apply("GreaterEqual", index, Literal("int64", 0)))
        is_below = apply("LogicalAnd", is_below, apply("Less", index, size))
    is_inside = apply("LogicalAnd", is_above, is_below)
    row = apply("SelectV2", is_inside, row, Literal("int64", -1))
    if skipped != "outside":
        row = Apply(_REQUIRE, [is_below if skipped else is_inside, row])
    return builder.compute(Apply(cast_to("int32"), [row]), allocate("int32", columns.shape[:1]))


def _scatter(
    builder: Builder, table: View, indices: View, updates: View, depth: int, skipped: str = ""
) -> Scatter:
    """Make the step that replaces slices of a row-major table, with `depth` indices for each."""
    require(depth <= table.rank)
    rows = row_numbers(builder, indices, table.shape[:depth], skipped)
    width = math.prod(table.shape[depth:])
    entries = builder.reshape(table, [math.prod(table.shape[:depth]), width])
    return Scatter(entries, rows, builder.reshape(updates, [rows.size, width]), None)


def _scatter_nd(scope: Scope, op: Operation, table: View, first: int, name: str) -> Scatter:
    indices, updates = map(scope.view, op.inputs[first : first + 2])
    policy = op.attrs["bad_indices_policy"]
    if indices.rank < 2 or policy not in ("", "DEFAULT", "ERROR", "IGNORE"):
        raise UnsupportedError("its indices or its policy are unusual")
    depth = int(indices.shape[-1])
    require(same_shape(updates.shape, indices.shape[:-1] + table.shape[depth:]))
    skipped = "outside" if policy == "IGNORE" else ""
    step = _scatter(scope.builder, table, indices, updates, depth, skipped)
    step.combiner = _combiner(name, table.dtype)
    return step


@rule("ScatterNd")
def _into_zeros(scope: Scope, op: Operation) -> View:
    table = filled(scope.builder, scope.view(op.inputs[1]).dtype, scope.known(op.inputs[2]), 0)
    step = _scatter_nd(scope, op, table, 0, "Add")
    step.starts_from_zeros = True
    scope.builder.add(step)
    return table


@rule(*(f"TensorScatter{name}" for name in _ND_UPDATES[1:]))
def _into_a_copy(scope: Scope, op: Operation) -> View:
    original = scope.view(op.inputs[0])
    table = scope.builder.copy(original, scope.builder.scratch(original.dtype, original.shape))
    scope.builder.add(_scatter_nd(scope, op, table, 1, op.type.removeprefix("TensorScatter")))
    return table


@rule(*(f"ResourceScatterNd{name}" for name in _ND_UPDATES))
def _slices_of_a_variable(scope: Scope, op: Operation) -> list[Lowered]:
    cell = variable(scope, op, op.inputs[2].dtype.name)
    name = op.type.removeprefix("ResourceScatterNd")
    cell.scatter(scope.builder, _scatter_nd(scope, op, cell.memory, 1, name))
    return []


@rule(*(f"ResourceScatter{name}" for name in (*_ND_UPDATES, "Mul", "Div")))
def _rows_of_a_variable(scope: Scope, op: Operation) -> list[Lowered]:
    indices, updates = map(scope.view, op.inputs[1:])
    cell = variable(scope, op, updates.dtype)
    shape = indices.shape + cell.memory.shape[1:]
    require(not updates.rank or same_shape(updates.shape, shape))
    step = _scatter(scope.builder, cell.memory, indices, updates.broadcast(shape), 1)
    step.combiner = _combiner(op.type.removeprefix("ResourceScatter"), updates.dtype)
    cell.scatter(scope.builder, step)
    return []


@rule("ResourceGatherNd")
def _gather_nd(scope: Scope, op: Operation) -> View:
    builder, indices = scope.builder, scope.view(op.inputs[1])
    table, depth = variable(scope, op, op.attrs["dtype"].name).read(builder), int(indices.shape[-1])
    require(depth <= table.rank)
    rows = row_numbers(builder, indices, table.shape[:depth]).reshaped(indices.shape[:-1])
    entries = builder.reshape(table, [math.prod(table.shape[:depth]), *table.shape[depth:]])
    return scope.take(entries, 0, rows)


def _segment_count(scope: Scope, op: Operation) -> int:
    count = scope.known(op.inputs[-1])
    require(not isinstance(count, list))
    return count


@rule(*(f"UnsortedSegment{name}" for name in ("Sum", "Prod", "Min", "Max")))
def _unsorted_segments(scope: Scope, op: Operation) -> View:
    (data, ids), name = map(scope.view, op.inputs[:2]), op.type.removeprefix("UnsortedSegment")
    combiner = _combiner(name, data.dtype)
    dtype = op.outputs[0].dtype  # The data may have been widened.
    least = lowest(dtype.numpy)
    most = -least if dtype.is_floating else np.iinfo(dtype.numpy).max
    empty: Any = {"Sum": 0, "Prod": 1, "Min": most, "Max": least}[name]
    shape = [_segment_count(scope, op), *data.shape[ids.rank :]]
    table = filled(scope.builder, data.dtype, shape, empty)
    step = segment_scatter(scope, op, table, combiner)
    step.starts_from_zeros = name == "Sum"
    scope.builder.add(step)
    return table


def segment_scatter(scope: Scope, op: Operation, table: View, combiner: str | None) -> Scatter:
    """Make the step that combines an unsorted segment op's data into a row-major table."""
    data, ids = map(scope.view, op.inputs[:2])
    require(same_shape(data.shape[: ids.rank], ids.shape))
    step = _scatter(scope.builder, table, ids, data, 1, "negative")
    step.combiner = combiner
    return step


@rule("SegmentSumV2", *(f"SparseSegment{x}WithNumSegments" for x in ("Sum", "Mean", "SqrtN")))
def _sorted_segments(scope: Scope, op: Operation) -> View:
    builder, data, ids = scope.builder, scope.view(op.inputs[0]), scope.view(op.inputs[-2])
    if data.dtype not in FLOATS:
        raise UnsupportedError(f"there is no native code for it in {data.dtype}")
    if op.type != "SegmentSumV2":
        data = scope.take(data, 0, indices := scope.view(op.inputs[1]))
        require(indices.rank == 1)
    require(ids.rank == 1 and same_shape(data.shape[:1], ids.shape))
    # Unlike 0.0, this start leaves a sum of negative zeros negative.
    sums = filled(builder, data.dtype, [_segment_count(scope, op), *data.shape[1:]], -0.0)
    step = _scatter(builder, sums, ids, data, 1)
    step.combiner, rows = "Add", step.rows
    builder.add(step)
    _require_sorted(builder, rows)
    counts, one = filled(builder, "int32", [sums.shape[0], 1], 0), constant(np.ones((), "int32"))
    builder.add(Scatter(counts, rows, one.broadcast([rows.size, 1]), "Add"))
    count, total = Load(counts.broadcast(step.table.shape)), Load(step.table)
    length: Node = Apply(cast_to(data.dtype), [count])
    length = apply("Sqrt", length) if "SqrtN" in op.type else length
    scaled = total if "Sum" in op.type else apply("RealDiv", total, length)
    is_used = apply("Greater", count, Literal("int32", 0))
    result = apply("SelectV2", is_used, scaled, Literal(data.dtype, 0))
    return builder.compute(result, allocate(data.dtype, step.table.shape)).reshaped(sums.shape)


def _require_sorted(builder: Builder, rows: View) -> None:
    before = builder.pad(rows, [(1, 0)], 0).sliced(0, 0, rows.size)
    rises = builder.compute(
        apply("LessEqual", Load(before), Load(rows)), allocate("bool", rows.shape)
    )
    builder.add(Check(builder.reduce(rises, [0], "LogicalAnd").reshaped(())))
