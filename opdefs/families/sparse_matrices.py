"""CSR sparse matrices: variants that each hold one sparse matrix, or a batch of them."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from ...schemas import dtypes
from ...schemas.arrays import boxed
from ...schemas.dtypes import Array, DType, int64, variant
from ...schemas.errors import (
    InvalidArgumentError,
    ShapeError,
    import_extra,
)
from ...schemas.shapes import SCALAR, UNKNOWN, Shape, add_dims, merge_dims
from ...schemas.tensors import check_expansion
from ..facts import Fact
from ..kernels import kernel
from ..rules import shape_rule
from ..variants import held, is_blank, stated_zeros
from .gather import checked_indices, flat_positions
from .ragged import rows_and_columns, splits_of
from .sparse import (
    Sparse,
    SparseShapes,
    count_and_rank,
    distinct_indices,
    row_major_order,
    sparse_shapes,
    values_at,
)
from .sparse_math import sparse_softmax


class SparseMatrix:
    """Its indices are in row-major order. It shares no memory with the tensors that made it."""

    __slots__ = ("indices", "shape", "values")

    def __init__(self, indices: Array, values: Array, shape: Sequence[int]) -> None:
        order = row_major_order(indices)
        self.indices, self.values, self.shape = indices[order], values[order], tuple(shape)

    def holding(self, values: Array) -> SparseMatrix:
        return SparseMatrix(self.indices, values, self.shape)

    def transposed(self, *, conjugate: bool = False) -> SparseMatrix:
        axes = [*range(len(self.shape) - 2), -1, -2]
        values = self.values.conj() if conjugate else self.values
        return SparseMatrix(self.indices[:, axes], values, [self.shape[axis] for axis in axes])

    def zeros_like(self) -> SparseMatrix:
        """It keeps its entries, since forward mode takes it for a gradient's pattern."""
        return self.holding(np.zeros_like(self.values))

    def added_to(self, other: object) -> SparseMatrix:
        if is_blank(other):
            return self
        if not isinstance(other, SparseMatrix) or repr(other) != repr(self):
            raise InvalidArgumentError(f"cannot add {self} to {other}")
        indices = np.concatenate([self.indices, other.indices])
        return _summed(indices, np.concatenate([self.values, other.values]), self.shape)

    def __repr__(self) -> str:
        return f"<sparse matrix of {self.values.dtype}{list(self.shape)}>"


def _summed(indices: Array, terms: Array, shape: Sequence[int]) -> SparseMatrix:
    distinct, places = distinct_indices(indices)
    values = np.zeros(len(distinct), terms.dtype)
    np.add.at(values, places, terms)
    return SparseMatrix(distinct, values, shape)


def _matrix(
    handle: Array, dtype: DType, transpose: bool = False, adjoint: bool = False
) -> SparseMatrix:
    matrix = held(handle, SparseMatrix)
    if matrix.values.dtype != dtype.numpy:
        raise InvalidArgumentError(f"needs a sparse matrix of {dtype}, but got {matrix}")
    if transpose and adjoint:
        raise InvalidArgumentError("cannot take both the transpose and the adjoint of an operand")
    return matrix.transposed(conjugate=adjoint) if transpose or adjoint else matrix


def _matrix_fact(shape: Shape) -> Fact:
    """Its contents carry the dense shape. With a dtype of numbers, they would describe a list."""
    return Fact(variant, SCALAR, (Fact(variant, _check_matrices(shape)),))


def _dense_shape(matrix: Fact) -> Shape:
    matrix.shape.with_rank(0, "a sparse matrix")
    return matrix.contents[0].shape if matrix.contents else UNKNOWN


def _flipped(shape: Shape, flip: bool) -> Shape:
    return shape[:-2] + Shape([shape[-1], shape[-2]]) if flip else shape


def _product_shape(a: Shape, b: Shape, flags: dict[str, Any]) -> Shape:
    rank = merge_dims(_check_matrices(a).rank, _check_matrices(b).rank, "ranks")
    if rank is None:
        return UNKNOWN
    a = _flipped(a.with_rank(rank), flags["transpose_a"] or flags["adjoint_a"])
    b = _flipped(b.with_rank(rank), flags["transpose_b"] or flags["adjoint_b"])
    merge_dims(a[-1], b[-2], "inner dimensions")
    return a[:-2].broadcast(b[:-2]) + Shape([a[-2], b[-1]])


def _check_matrices(shape: Shape) -> Shape:
    return shape.with_rank_at_least(2, "a matrix").with_rank_at_most(3, "a batch of matrices")


@shape_rule("SparseTensorToCSRSparseMatrix")
def _from_sparse_shape(indices: Fact, values: Fact, shape: Fact) -> Fact:
    count_and_rank(indices, values, shape)
    return _matrix_fact(shape.as_shape())


@kernel("SparseTensorToCSRSparseMatrix")
def _from_sparse(indices: Array, values: Array, shape: Array) -> Array:
    flat_positions(indices, shape.tolist())
    return boxed(SparseMatrix(indices, values, shape.tolist()))


@shape_rule("DenseToCSRSparseMatrix")
def _from_dense_shape(dense: Fact, indices: Fact) -> Fact:
    merge_dims(dense.shape.rank, indices.shape.with_rank(2, "indices")[1], "ranks")
    return _matrix_fact(dense.shape)


@kernel("DenseToCSRSparseMatrix")
def _from_dense(dense: Array, indices: Array) -> Array:
    values = dense.ravel()[flat_positions(indices, dense.shape)]
    return boxed(SparseMatrix(indices, values, dense.shape))


@shape_rule("SparseMatrixZeros")
def _zeros_shape(shape: Fact) -> Fact:
    return _matrix_fact(shape.as_shape())


@kernel("SparseMatrixZeros")
def _zeros(shape: Array, *, type: DType) -> Array:
    indices = np.zeros((0, len(shape)), np.int64)
    return boxed(SparseMatrix(indices, np.zeros(0, type.numpy), shape.tolist()))


shape_rule("CSRSparseMatrixToDense")(_dense_shape)


@kernel("CSRSparseMatrixToDense")
def _to_dense(handle: Array, *, type: DType) -> Array:
    matrix = _matrix(handle, type)
    dense = stated_zeros(matrix.shape, type, matrix.values.nbytes)
    dense[tuple(matrix.indices.T)] = matrix.values
    return dense


@shape_rule("SparseMatrixNNZ")
def _batch_shape(matrix: Fact) -> Shape:
    return _dense_shape(matrix)[:-2]


@kernel("SparseMatrixNNZ")
def _count(handle: Array) -> Array:
    matrix = held(handle, SparseMatrix)
    if len(matrix.shape) == 2:
        return np.array(len(matrix.values), np.int32)
    check_expansion(int64, matrix.shape[:1], matrix.indices.nbytes)
    return np.bincount(matrix.indices[:, 0], minlength=matrix.shape[0]).astype(np.int32)


@shape_rule("CSRSparseMatrixToSparseTensor")
def _to_sparse_shapes(matrix: Fact) -> SparseShapes:
    return sparse_shapes(None, _dense_shape(matrix).rank)


@kernel("CSRSparseMatrixToSparseTensor")
def _to_sparse(handle: Array, *, type: DType) -> Sparse:
    matrix = _matrix(handle, type)
    return matrix.indices.view(), matrix.values.view(), np.array(matrix.shape, np.int64)


@shape_rule("CSRSparseMatrixComponents")
def _component_shapes(matrix: Fact, index: Fact) -> tuple[Shape, ...]:
    index.shape.with_rank(0, "an index")
    return Shape([add_dims(_dense_shape(matrix)[-2], 1)]), Shape([None]), Shape([None])


@kernel("CSRSparseMatrixComponents")
def _components(handle: Array, index: Array, *, type: DType) -> tuple[Array, ...]:
    matrix = _matrix(handle, type)
    checked_indices(index, math.prod(matrix.shape[:-2]), "index")
    check_expansion(int64, matrix.shape[-2:-1], matrix.indices.nbytes)
    is_chosen = (matrix.indices[:, :-2] == index).all(1)
    rows, columns = matrix.indices[is_chosen, -2:].T
    pointers = splits_of(np.bincount(rows, minlength=matrix.shape[-2]), dtypes.int32)
    return pointers, columns.astype(np.int32), matrix.values[is_chosen]


@shape_rule("SparseMatrixAdd", "SparseMatrixSoftmax", "SparseMatrixSoftmaxGrad")
def _same_matrix(*inputs: Fact) -> Fact:
    for factor in inputs[2:]:
        factor.shape.with_rank(0, "factors")
    return _matrix_fact(functools.reduce(Shape.merge_with, map(_dense_shape, inputs[:2])))


@shape_rule("SparseMatrixTranspose")
def _transposed_shape(matrix: Fact) -> Fact:
    return _matrix_fact(_flipped(_dense_shape(matrix), True))


@kernel("SparseMatrixTranspose")
def _transpose(handle: Array, *, conjugate: bool, type: DType) -> Array:
    return boxed(_matrix(handle, type).transposed(conjugate=conjugate))


@kernel("SparseMatrixAdd")
def _add(a: Array, b: Array, alpha: Array, beta: Array, *, T: DType) -> Array:
    x, y = _matrix(a, T), _matrix(b, T)
    return boxed(x.holding(alpha * x.values).added_to(y.holding(beta * y.values)))


@shape_rule("SparseMatrixMul")
def _scaled_shape(matrix: Fact, factor: Fact) -> Fact:
    if factor.shape.rank and not factor.shape.is_compatible_with([None, 1, 1]):
        raise ShapeError(f"needs one factor, or shape [batch, 1, 1], but got {factor.shape}")
    return _same_matrix(matrix)


@kernel("SparseMatrixMul")
def _scale(handle: Array, factor: Array, *, T: DType) -> Array:
    matrix = _matrix(handle, T)
    if factor.ndim:
        if matrix.shape[:-2] != factor.shape[:1]:
            raise ShapeError(f"cannot scale {matrix} by {len(factor)} factors")
        factor = factor[matrix.indices[:, 0], 0, 0]
    return boxed(matrix.holding(matrix.values * factor))


@kernel("SparseMatrixSoftmax")
def _softmax(handle: Array, *, type: DType) -> Array:
    matrix = _matrix(handle, type)
    return boxed(
        matrix.holding(sparse_softmax(matrix.indices, matrix.values, np.array(matrix.shape)))
    )


@kernel("SparseMatrixSoftmaxGrad")
def _softmax_grad(softmax: Array, grad_softmax: Array, *, type: DType) -> Array:
    probs, grads = _matrix(softmax, type), _matrix(grad_softmax, type)
    Shape(probs.shape).merge_with(grads.shape, "shapes for the softmax and its gradient")
    grad = values_at(probs.indices, grads.indices, grads.values)
    rows = distinct_indices(probs.indices[:, :-1])[1]
    means = np.bincount(rows, grad * probs.values).astype(grad.dtype)
    return boxed(probs.holding(probs.values * (grad - means[rows])))


def _product_sizes(a: Sequence[int], b: Sequence[int]) -> tuple[int, ...]:
    """A lone matrix, or a batch of one, multiplies each of the other's."""
    counts = {math.prod(a[:-2]), math.prod(b[:-2])}
    if len(a) != len(b) or a[-1] != b[-2] or len(counts - {1}) > 1:
        raise ShapeError(f"cannot multiply matrices of shapes {list(a)} and {list(b)}")
    return *np.broadcast_shapes(a[:-2], b[:-2]), a[-2], b[-1]


def _in_batch(matrix: SparseMatrix, count: int) -> tuple[Array, Array]:
    """Indices with a batch axis of this size, along which a lone matrix is repeated, and values."""
    if len(matrix.shape) == 3 and matrix.shape[0] == count:
        return matrix.indices, matrix.values
    check_expansion(int64, [count, 3 * len(matrix.values) + 1], matrix.indices.nbytes)
    members = np.arange(count).repeat(len(matrix.values))[:, None]
    indices = np.hstack([members, np.tile(matrix.indices[:, -2:], (count, 1))])
    return indices, np.tile(matrix.values, count)


@shape_rule("SparseMatrixMatMul")
def _dense_product_shape(a: Fact, b: Fact, **flags: Any) -> Shape:
    shape = _product_shape(_dense_shape(a), b.shape, flags)
    for operand in _dense_shape(a), b.shape:  # This product does not broadcast.
        if operand.rank is not None:
            shape = shape.merge_with(operand[:-2] + Shape.of_rank(2), "batch sizes")
    return _flipped(shape, flags["transpose_output"])


@kernel("SparseMatrixMatMul")
def _dense_product(handle: Array, b: Array, *, T: DType, **flags: bool) -> Array:
    a = _matrix(handle, T, flags["transpose_a"], flags["adjoint_a"])
    if flags["transpose_b"] and flags["adjoint_b"]:
        raise InvalidArgumentError("cannot take both the transpose and the adjoint of an operand")
    if flags["transpose_b"] or flags["adjoint_b"]:
        b = b.conj().mT if flags["adjoint_b"] else b.mT
    sizes = _product_sizes(a.shape, b.shape)
    Shape(a.shape[:-2]).merge_with(b.shape[:-2], "batch sizes")
    count, (rows, inner) = math.prod(sizes[:-2]), a.shape[-2:]
    check_expansion(T, [*sizes[:-1], max(sizes[-1], 1)], a.values.nbytes + b.nbytes)
    members, row, column = _in_batch(a, count)[0].T
    blocks = import_extra("scipy.sparse", "ops").csr_array(
        (a.values, (members * rows + row, members * inner + column)), (count * rows, count * inner)
    )
    result = (blocks @ b.reshape(count * inner, sizes[-1])).reshape(sizes)
    result = result.conj() if flags["conjugate_output"] else result
    return result.mT if flags["transpose_output"] else result


@shape_rule("SparseMatrixSparseMatMul")
def _sparse_product_shape(a: Fact, b: Fact, **flags: Any) -> Fact:
    return _matrix_fact(_product_shape(_dense_shape(a), _dense_shape(b), flags))


@kernel("SparseMatrixSparseMatMul")
def _sparse_product(a: Array, b: Array, *, type: DType, **flags: bool) -> Array:
    """Joins the entries by their inner index. Unlike scipy, it keeps sums that are zero."""
    x = _matrix(a, type, flags["transpose_a"], flags["adjoint_a"])
    y = _matrix(b, type, flags["transpose_b"], flags["adjoint_b"])
    sizes = _product_sizes(x.shape, y.shape)
    (left, x_values), (right, y_values) = (_in_batch(m, math.prod(sizes[:-2])) for m in (x, y))
    keys = distinct_indices(np.concatenate([left[:, ::2], right[:, :2]]))[1]
    wanted, present = keys[: len(left)], keys[len(left) :]
    starts, ends = present.searchsorted(wanted), present.searchsorted(wanted, "right")
    check_expansion(int64, [(ends - starts).sum(), 3], left.nbytes + right.nbytes)
    firsts, offsets = rows_and_columns(ends - starts)
    seconds = starts[firsts] + offsets
    indices = np.hstack([left[firsts, :2], right[seconds, 2:]])[:, -len(sizes) :]
    return boxed(_summed(indices, x_values[firsts] * y_values[seconds], sizes))
