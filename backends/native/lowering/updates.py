"""Slices, gathers and updates at places that the data decides."""

from __future__ import annotations

import math
from collections.abc import Sequence

from ....graph.operation import Operation
from ..kernels.dynamic import DynamicCopy
from ..memory import MisfitError, UnsupportedError, View, allocate
from ..sizes import estimate, same_shape
from .handles import Handle
from .scatters import row_numbers
from .scope import Scope, rule
from .shapes import require

_MANY_INDICES = 256


def _one_corner(table: View, starts: View, sizes: Sequence[int]) -> View:
    require(same_shape(starts.shape, [table.rank]))
    require(all(size <= extent for size, extent in zip(sizes, table.shape, strict=True)))
    return starts.reshaped([1, table.rank])


def dynamic_slice(scope: Scope, op: Operation, clamps: bool) -> View:
    """Lower an op whose inputs are a tensor, the starts and the sizes."""
    (table, starts), sizes = map(scope.view, op.inputs[:2]), scope.known(op.inputs[2])
    corner, parts = _one_corner(table, starts, sizes), allocate(table.dtype, [1, *sizes])
    scope.builder.add(DynamicCopy(table, corner, parts, False, clamps))
    return parts.item(0, 0)


@rule("XlaDynamicSlice")
def _dynamic_slice(scope: Scope, op: Operation) -> View:
    return dynamic_slice(scope, op, clamps=True)


@rule("XlaDynamicUpdateSlice")
def _dynamic_update_slice(scope: Scope, op: Operation) -> View:
    table, update, starts = map(scope.view, op.inputs)
    corner = _one_corner(table, starts, update.shape)
    return _updated(scope, op, corner, update.reshaped([1, *update.shape]), clamps=True)


def _corners_and_shapes(
    scope: Scope, table: View, indices: View
) -> tuple[View, list[int], list[int]]:
    """Return a list of indices, and the shape of what they index: as windows, and as a tensor."""
    *batch, depth = indices.shape
    if (depth := int(depth)) > table.rank:
        raise MisfitError
    count, rest = math.prod(batch), table.shape[depth:]
    corners = scope.builder.reshape(indices, [count, depth])
    return corners, [count, *[1] * depth, *rest], [*batch, *rest]


@rule("GatherNd")
def _gather_nd(scope: Scope, op: Operation) -> View:
    table, indices = map(scope.view, op.inputs)
    corners, windows, shape = _corners_and_shapes(scope, table, indices)
    count, depth = corners.shape
    entries = table.try_reshape([math.prod(table.shape[:depth]), *table.shape[depth:]])
    if entries and estimate(count) >= _MANY_INDICES:  # Their arithmetic then fills vectors.
        rows = row_numbers(scope.builder, corners, table.shape[:depth])
        return scope.builder.take(entries, 0, rows).reshaped(shape)
    parts = allocate(table.dtype, windows)
    scope.builder.add(DynamicCopy(table, corners, parts, False, False))
    return parts.reshaped(shape)


@rule("TensorScatterUpdate")
def _scatter_update(scope: Scope, op: Operation) -> View:
    table, indices, updates = map(scope.view, op.inputs)
    if indices.rank < 2:
        raise UnsupportedError("its indices are not a matrix")
    corners, windows, shape = _corners_and_shapes(scope, table, indices)
    require(same_shape(updates.shape, shape))
    return _updated(scope, op, corners, scope.builder.reshape(updates, windows), clamps=False)


def _updated(scope: Scope, op: Operation, corners: View, parts: View, clamps: bool) -> View:
    """Write into the op's first input, or into a copy if that must keep its value."""
    builder, table = scope.builder, scope.view(op.inputs[0])
    held = ((x, y.items.array if isinstance(y, Handle) else y) for x, y in scope.values.items())
    views = ((tensor, view) for tensor, view in held if isinstance(view, View))
    if scope.variables and scope.variables.may_overwrite(op, table, views):
        corners, parts = (
            builder.contiguous(x) if x.buffer is table.buffer else x for x in (corners, parts)
        )
    else:
        original, table = table, allocate(table.dtype, table.shape)
        builder.declare_state(table)  # A loop must make the copy again in each turn.
        builder.copy(original, table)
    builder.add(DynamicCopy(table, corners, parts, True, clamps))
    return table
