"""Solves, inverses, determinants and factorizations.

LAPACK gets the large matrices, and those that may be singular. So it alone decides which are.
"""

from __future__ import annotations

import functools
from collections.abc import Callable

import numpy as np

from ....graph.operation import Operation
from ..builder import Builder
from ..expressions import Apply, Load, Node, Reduce, apply
from ..formulas import cast_to
from ..kernels.linalg import Cholesky, Lu, TriangularSolve
from ..memory import Dims, Recipe, UnsupportedError, View, allocate, allocate_in_order
from ..sizes import same, same_shape
from .call_outs import add_call_out
from .diagonals import diagonal_of
from .scope import Lowered, Scope, rule, shape_rule
from .shapes import broadcast_shape, require

MAX_FACTORIZED = 512
_MAX_TRIANGLE = 1024

_Results = tuple[list[View], View | None]
"""An op's results, and for each matrix whether LAPACK must compute them again."""
_Lower = Callable[[Scope, Operation, View], _Results]


def _matrix_rule(*op_types: str) -> Callable[[_Lower], object]:
    def lower(function: _Lower, scope: Scope, op: Operation) -> list[Lowered]:
        matrix, builder = scope.floats(op.inputs[0]), scope.builder
        shapes = list(map(scope.shape, op.outputs))
        if matrix.shape[-1] <= (_MAX_TRIANGLE if "Triangular" in op.type else MAX_FACTORIZED):
            results, doubts = function(scope, op, _swapped(matrix, op.attrs.get("adjoint")))
            if doubts:
                any_doubt = builder.reduce(doubts.reshaped([doubts.size]), [0], "LogicalOr")
                add_call_out(scope, op, results, only_if=any_doubt)
        elif scope.is_open(op):  # The region's other shapes are compiled, so these must be too.
            results = [allocate(x.dtype.name, y) for x, y in zip(op.outputs, shapes, strict=True)]
            add_call_out(scope, op, results, reason="its matrices are large")
        else:
            raise UnsupportedError("its matrices are large")
        return list(results)

    return lambda function: rule(*op_types)(functools.partial(lower, function))


@shape_rule("MatrixSolve", "MatrixTriangularSolve", "MatrixInverse", "Cholesky", "Lu")
@shape_rule("MatrixDeterminant", "LogMatrixDeterminant")
def _shapes(scope: Scope, op: Operation) -> list[Dims]:
    matrix, *others = (scope.view(tensor).shape for tensor in op.inputs)
    require(same(matrix[-2], matrix[-1]))
    for rhs in others:
        require(same(rhs[-2], matrix[-1]))
        require(op.type != "MatrixSolve" or same_shape(matrix[:-2], rhs[:-2]))
        return [broadcast_shape(matrix[:-2], rhs[:-2]) + rhs[-2:]]
    return [matrix[:-2]] * 2 if op.type.endswith("Determinant") else [matrix, matrix[:-1]]


def _swapped(view: View, is_wanted: bool | None = True) -> View:
    rank = view.rank
    return view.transposed([*range(rank - 2), rank - 1, rank - 2]) if is_wanted else view


def _reversed(view: View, *axes: int) -> View:
    for axis in axes:
        view = view.sliced(view.rank + axis, view.shape[axis] - 1, view.shape[axis], -1)
    return view


def _as_type(builder: Builder, view: View, dtype: str) -> View:
    if view.dtype == dtype:
        return view
    result = allocate_in_order(dtype, view.shape, view.memory_order())
    return builder.compute(Apply(cast_to(dtype), [Load(view)]), result)


def _solve_upper(builder: Builder, triangle: View, rhs: View) -> View:
    solution = allocate(triangle.dtype, rhs.shape)
    sides = _reversed(rhs, -2), _reversed(solution, -2)
    builder.add(TriangularSolve(_reversed(triangle, -2, -1), *sides))
    return solution


@_matrix_rule("MatrixTriangularSolve")
def _triangular_solve(scope: Scope, op: Operation, matrix: View) -> _Results:
    shape = scope.shape(op.outputs[0])
    triangle = matrix.broadcast(shape[:-2] + matrix.shape[-2:])
    rhs = scope.view(op.inputs[1]).broadcast(shape)
    if op.attrs["lower"] == op.attrs["adjoint"]:
        return [_solve_upper(scope.builder, triangle, rhs)], None
    scope.builder.add(TriangularSolve(triangle, rhs, solution := allocate(rhs.dtype, shape)))
    return [solution], None


@_matrix_rule("MatrixSolve", "MatrixInverse")
def _solve(scope: Scope, op: Operation, matrix: View) -> _Results:
    builder = scope.builder
    if op.type == "MatrixSolve":
        rhs = scope.view(op.inputs[1])
    else:
        identity = Recipe(np.identity, matrix.shape[-1:])
        rhs = allocate("float64", matrix.shape[-2:], identity).broadcast(matrix.shape)
    builder.add(lu := Lu(matrix, builder.target))
    halfway = allocate("float64", rhs.shape)
    builder.add(TriangularSolve(lu.factors, rhs, halfway, is_unit=True, order=lu.order))
    solution = _solve_upper(builder, lu.factors, halfway)
    return [_as_type(builder, solution, matrix.dtype)], lu.is_doubtful


@_matrix_rule("Cholesky")
def _cholesky(scope: Scope, op: Operation, matrix: View) -> _Results:
    scope.builder.add(upper := Cholesky(_swapped(matrix), scope.builder.target))
    return [_as_type(scope.builder, _swapped(upper.factors), matrix.dtype)], upper.is_doubtful


@_matrix_rule("Lu")
def _lu(scope: Scope, op: Operation, matrix: View) -> _Results:
    scope.builder.add(lu := Lu(matrix, scope.builder.target))
    pairs = zip((lu.factors, lu.order), op.outputs, strict=True)
    return [_as_type(scope.builder, x, y.dtype.name) for x, y in pairs], lu.is_doubtful


@_matrix_rule("MatrixDeterminant", "LogMatrixDeterminant")
def _determinant(scope: Scope, op: Operation, matrix: View) -> _Results:
    builder, batch = scope.builder, matrix.shape[:-2]
    builder.add(lu := Lu(matrix, builder.target))
    pivots = Load(diagonal_of(lu.factors))

    def along_diagonal(view: View) -> View:
        return view.reshaped([*batch, 1]).broadcast(pivots.view.shape)

    def stored(node: Node) -> View:
        result = allocate(matrix.dtype, batch)
        builder.compute(Apply(cast_to(matrix.dtype), [node]), along_diagonal(result))
        return result

    signs = Reduce("Mul", apply("Sign", pivots), "float64")
    sign = apply("Mul", signs, Load(along_diagonal(lu.sign)))
    # A plain product could overflow on the way.
    logarithm = Reduce("Add", apply("Log", apply("Abs", pivots)), "float64")
    if op.type == "MatrixDeterminant":
        return [stored(apply("Mul", sign, apply("Exp", logarithm)))], lu.is_doubtful
    return [stored(sign), stored(logarithm)], lu.is_doubtful
