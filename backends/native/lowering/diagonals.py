"""Ops that read or set one diagonal of each matrix."""

from __future__ import annotations

from ....graph.operation import Operation
from ..expressions import Literal, Load, Node, apply
from ..memory import Dims, UnsupportedError, View, allocate, counting
from ..sizes import maximum, minimum, same_shape
from .scope import Scope, operand, rule
from .shapes import require


def diagonal_of(matrices: View, k: int = 0) -> View:
    *batch, rows, columns = matrices.shape
    *strides, down, across = matrices.strides
    length = minimum(rows + min(k, 0), columns - max(k, 0))
    shift = k * across if k > 0 else -k * down
    return matrices.restrided([*batch, length], [*strides, down + across], shift)


def _which_diagonal(scope: Scope, op: Operation, position: int) -> int:
    if len(op.inputs) <= position:
        return 0
    known = scope.known(op.inputs[position])
    ends = known if isinstance(known, list) else [known]
    if ends[0] != ends[-1]:
        raise UnsupportedError("it takes several diagonals")
    return int(ends[0])


def _with_diagonal(scope: Scope, background: Node, shape: Dims, diagonals: View, k: int) -> View:
    *batch, rows, columns = shape
    length = minimum(rows + min(k, 0), columns - max(k, 0))
    require(same_shape(diagonals.shape, [*batch, length]))
    margins = [(0, 0)] * len(batch) + [(max(-k, 0), rows + min(k, 0) - length)]
    by_row = scope.builder.reshape(scope.builder.pad(diagonals, margins, 0), [*batch, rows, 1])
    row, column = counting(rows).reshaped([rows, 1]), counting(columns)
    distance = apply("Sub", Load(column.broadcast(shape)), Load(row.broadcast(shape)))
    is_on = apply("Equal", distance, Literal("int32", k))
    node = apply("SelectV2", is_on, operand(by_row, shape), background)
    return scope.builder.compute(node, allocate(diagonals.dtype, shape))


@rule("MatrixDiagPart", "MatrixDiagPartV2", "MatrixDiagPartV3")
def _matrix_diag_part(scope: Scope, op: Operation) -> View:
    return diagonal_of(scope.view(op.inputs[0]), _which_diagonal(scope, op, 1))


@rule("MatrixSetDiag", "MatrixSetDiagV2", "MatrixSetDiagV3")
def _matrix_set_diag(scope: Scope, op: Operation) -> View:
    matrices, diagonals = map(scope.view, op.inputs[:2])
    k = _which_diagonal(scope, op, 2)
    return _with_diagonal(scope, Load(matrices), matrices.shape, diagonals, k)


@rule("MatrixDiag", "MatrixDiagV2", "MatrixDiagV3")
def _matrix_diag(scope: Scope, op: Operation) -> View:
    diagonals, k = scope.view(op.inputs[0]), _which_diagonal(scope, op, 1)
    *batch, length = diagonals.shape
    rows, columns = map(scope.known, op.inputs[2:4]) if op.inputs[2:] else (-1, -1)
    least = length - min(k, 0), length + max(k, 0)
    if rows == columns == -1:
        rows = columns = maximum(*least)
    shape = (*batch, least[0] if rows == -1 else rows, least[1] if columns == -1 else columns)
    padding: Node = Literal(diagonals.dtype, 0)
    if op.inputs[2:]:
        padding = operand(scope.view(op.inputs[4]).reshaped(()), shape)
    return _with_diagonal(scope, padding, shape, diagonals, k)


@rule("Diag")
def _diag(scope: Scope, op: Operation) -> View:
    view = scope.view(op.inputs[0])
    flat, zero = scope.builder.reshape(view, [view.size]), Literal(view.dtype, 0)
    return _with_diagonal(scope, zero, flat.shape * 2, flat, 0).reshaped(view.shape * 2)


@rule("DiagPart")
def _diag_part(scope: Scope, op: Operation) -> View:
    view = scope.view(op.inputs[0])
    half = view.rank // 2
    require(same_shape(view.shape[:half], view.shape[half:]))
    return view.restrided(view.shape[:half], [sum(view.strides[x::half]) for x in range(half)])
