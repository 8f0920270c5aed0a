"""Batching rules of matrix products and solves. None of them repeats a shared matrix."""

from __future__ import annotations

import math
import string

from ....graph import ops
from ....graph.ops import raw
from ....graph.tensor import Tensor
from ..axes import NotVectorizedError, move_axis, sizes
from ..registry import BatchedOp, Outputs, batching_rule

_PRODUCTS = ("MatMul", "BatchMatMul", "BatchMatMulV2", "BatchMatMulV3")


def _factors(op: BatchedOp) -> tuple[Tensor, Tensor, bool, bool]:
    """The operands, and whether to transpose each. They are already conjugated if need be."""
    (a, b), dtype = op.inputs, op.results[0].dtype
    if a.dtype is not dtype or b.dtype is not dtype:
        raise NotVectorizedError
    if op.type == "MatMul":
        return a, b, op.attrs["transpose_a"], op.attrs["transpose_b"]
    flip_a, flip_b = op.attrs["adj_x"], op.attrs["adj_y"]
    return ops.conj(a) if flip_a else a, ops.conj(b) if flip_b else b, flip_a, flip_b


def _rows_times_matrix(rows: Tensor, matrix: Tensor, flip: bool, name: str | None) -> Tensor:
    *outer, inner = sizes(rows)
    flat = ops.reshape(rows, [math.prod(outer), inner])
    product = raw.MatMul(flat, matrix, transpose_b=flip, name=name)
    return ops.reshape(product, [*outer, sizes(product)[1]])


@batching_rule(*_PRODUCTS)
def _by_shared_matrix(op: BatchedOp) -> Outputs:
    """One product, with the rows of all the examples, or else with their single columns."""
    a, b, flip_a, flip_b = _factors(op)
    if not op.is_batched[1] and op.rank(1) == 2:
        return _rows_times_matrix(move_axis(a, -1, -2) if flip_a else a, b, flip_b, op.name)
    if op.is_batched[0] or op.rank(0) != 2 or op.results[0].shape[-1] != 1:
        raise NotVectorizedError
    columns = ops.squeeze(b, -2 if flip_b else -1)
    return ops.expand_dims(_rows_times_matrix(columns, a, not flip_a, op.name), -1)


@batching_rule("MatMul")
def _matmul(op: BatchedOp) -> Outputs:
    a, b, flip_a, flip_b = _factors(op)
    a, b = ops.conj(a) if flip_a else a, ops.conj(b) if flip_b else b
    return raw.BatchMatMulV2(a, b, adj_x=flip_a, adj_y=flip_b, name=op.name)


@batching_rule("MatrixSolve", "MatrixTriangularSolve")
def _solve_with_shared_matrix(op: BatchedOp) -> Outputs:
    """One solve, with the columns of all the examples."""
    matrix, rhs = op.shared(0), move_axis(op.inputs[1], 0, -2)
    *outer, count, columns = sizes(rhs)
    (solution,) = op.apply(matrix, ops.reshape(rhs, [*outer, count * columns]))
    return move_axis(ops.reshape(solution, [*sizes(solution)[:-1], count, columns]), -2, 0)


@batching_rule("TridiagonalSolve")
def _solve_each(op: BatchedOp) -> Outputs:
    return op.apply(op.stacked(0), op.stacked(1))


@batching_rule(*_PRODUCTS[1:], "MatrixTriangularSolve", "BandedTriangularSolve")
def _broadcast_matrices(op: BatchedOp) -> Outputs:
    wanted = max(op.rank(0), op.rank(1))
    a, b = op.aligned(0, wanted), op.aligned(1, wanted)
    if op.type == "BatchMatMul":  # It does not broadcast.
        return raw.BatchMatMulV2(a, b, adj_x=op.attrs["adj_x"], adj_y=op.attrs["adj_y"])
    return op.apply(a, b)


@batching_rule("Einsum")
def _einsum(op: BatchedOp) -> Outputs:
    equation = op.attrs["equation"].replace(" ", "")
    label = next((x for x in string.ascii_letters if x not in equation), None)
    if label is None:
        raise NotVectorizedError
    left, result = equation.split("->")
    pairs = zip(left.split(","), op.is_batched, strict=True)
    terms = ",".join(label * is_batched + term for term, is_batched in pairs)
    return op.apply(*op.inputs, equation=f"{terms}->{label}{result}")


@batching_rule("SparseTensorDenseMatMul")
def _sparse_matmul(op: BatchedOp) -> Outputs:
    flip_a, flip_b = op.attrs["adjoint_a"], op.attrs["adjoint_b"]
    count = op.shared(2)[int(flip_a)]

    def product(indices: Tensor, values: Tensor, _: Tensor, b: Tensor) -> Tensor:
        rows, columns = indices[:, int(flip_a)], indices[:, 1 - flip_a]
        b = ops.transpose(b, [1, 0], conjugate=True) if flip_b else b
        terms = (ops.conj(values) if flip_a else values)[:, None] * ops.gather(b, columns)
        return ops.unsorted_segment_sum(terms, ops.where(rows < 0, count, rows), count)

    return op.define(product)
