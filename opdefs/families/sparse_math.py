"""Arithmetic on sparse tensors."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable

import numpy as np

from ...schemas.dtypes import Array
from ...schemas.errors import ShapeError
from ...schemas.shapes import Shape, merge_dims, normalize_axis
from ..facts import Fact
from ..kernels import kernel
from ..rules import shape_rule
from .elementwise import divide
from .gather import flat_positions
from .parameters import reduced
from .scatter import scatter
from .sparse import Sparse, SparseShapes, count_and_rank, row_major_order, sparse_shapes


@shape_rule("SparseTensorDenseAdd")
def _sum_shape(indices: Fact, values: Fact, shape: Fact, dense: Fact) -> Shape:
    count_and_rank(indices, values, shape)
    return dense.shape.merge_with(shape.as_shape(), "sparse and dense shapes").with_rank_at_least(1)


@kernel("SparseTensorDenseAdd")
def _sparse_dense_add(indices: Array, values: Array, shape: Array, dense: Array) -> Array:
    positions = flat_positions(indices, dense.shape)
    return scatter(dense.ravel(), positions, values, np.add).reshape(dense.shape)


@shape_rule("SparseTensorDenseMatMul")
def _product_shape(
    indices: Fact, values: Fact, shape: Fact, dense: Fact, *, adjoint_a: bool, adjoint_b: bool
) -> Shape:
    merge_dims(count_and_rank(indices, values, shape)[1], 2, "ranks for a and a matrix")
    rows, inner = shape.as_shape().with_rank(2, "a")[:: -1 if adjoint_a else 1]
    depth, columns = dense.shape.with_rank(2, "b")[:: -1 if adjoint_b else 1]
    merge_dims(inner, depth, "inner dimensions")
    return Shape([rows, columns])


@kernel("SparseTensorDenseMatMul", widen=True)
def _sparse_dense_matmul(
    indices: Array, values: Array, shape: Array, dense: Array, *, adjoint_a: bool, adjoint_b: bool
) -> Array:
    if adjoint_b:
        dense = dense.T.conj()
    result = np.zeros((shape[int(adjoint_a)], dense.shape[1]), dense.dtype)
    if not (result.size and dense.size):
        return result
    flat_positions(indices, shape.tolist())
    rows, inner = indices.T[::-1] if adjoint_a else indices.T
    terms = dense[inner] * (values.conj() if adjoint_a else values)[:, None]
    return scatter(result, rows, terms, np.add)


_WITH_DENSE: dict[str, Callable[[Array, Array], Array]] = {
    "SparseDenseCwiseAdd": np.add,
    "SparseDenseCwiseMul": np.multiply,
    "SparseDenseCwiseDiv": divide,
}


@shape_rule(*_WITH_DENSE)
def _one_per_value(indices: Fact, values: Fact, shape: Fact, dense: Fact) -> Shape:
    count, sparse = count_and_rank(indices, values, shape)[0], shape.as_shape()
    if not sparse.is_compatible_with(sparse.broadcast(dense.shape)):
        raise ShapeError(f"cannot broadcast the dense shape {dense.shape} to the sparse {sparse}")
    return Shape([count])


def _with_dense(
    combine: Callable[[Array, Array], Array],
    indices: Array,
    values: Array,
    shape: Array,
    dense: Array,
) -> Array:
    flat_positions(indices, shape.tolist())
    axes = zip(indices.T[len(shape) - dense.ndim :], dense.shape, strict=True)
    return combine(values, dense[tuple(positions * (size > 1) for positions, size in axes)])


for _op_type, _combine in _WITH_DENSE.items():
    kernel(_op_type)(functools.partial(_with_dense, _combine))


@shape_rule("SparseReduceSum", "SparseReduceMax")
def _reduced_shape(
    indices: Fact, values: Fact, shape: Fact, axes: Fact, *, keep_dims: bool
) -> Shape:
    count_and_rank(indices, values, shape)
    dense, named = shape.as_shape(), axes.value
    if dense.rank is None or named is None:
        return Shape.of_rank(dense.rank if keep_dims else None)
    return reduced(dense, {normalize_axis(axis, dense.rank) for axis in named.flat}, keep_dims)


def _reduce(
    combine: np.ufunc, indices: Array, values: Array, shape: Array, axes: Array, *, keep_dims: bool
) -> Array:
    """Only the stored values take part. Where there are none, the result is zero."""
    dense, named = Shape(shape.tolist()), {axis % len(shape) for axis in axes.ravel().tolist()}
    kept = reduced(dense, named, keep_dims=False).sizes
    positions = flat_positions(np.delete(indices, list(named), 1), kept)
    order = positions.argsort(kind="stable")
    filled, starts = np.unique(positions[order], return_index=True)
    result = np.zeros(math.prod(kept), values.dtype)
    result[filled] = combine.reduceat(values[order], starts, dtype=values.dtype)
    return result.reshape(reduced(dense, named, keep_dims).sizes)


kernel("SparseReduceSum", widen=True)(functools.partial(_reduce, np.add))
kernel("SparseReduceMax", widen=True)(functools.partial(_reduce, np.maximum))


@shape_rule("SparseAdd")
def _union_shapes(*parts: Fact) -> SparseShapes:
    parts[6].shape.with_rank(0, "a threshold")
    parts[2].as_shape().merge_with(parts[5].as_shape()).with_rank_at_least(1, "sparse tensors")
    ranks = count_and_rank(*parts[:3])[1], count_and_rank(*parts[3:6])[1]
    return sparse_shapes(None, merge_dims(*ranks, "ranks"))


@kernel("SparseAdd")
def _sparse_add(
    a_indices: Array, a: Array, shape: Array, b_indices: Array, b: Array, _: Array, threshold: Array
) -> Sparse:
    indices = np.concatenate([a_indices, b_indices])
    order = row_major_order(indices)
    indices, values = indices[order], np.concatenate([a, b])[order]
    # Only an index that both have makes a sum, and so only that can fall below the threshold.
    is_shared = (order[:-1] < len(a)) & (order[1:] >= len(a)) & (indices[:-1] == indices[1:]).all(1)
    firsts = np.flatnonzero(is_shared)
    values[firsts] += values[firsts + 1]
    dropped = np.concatenate([firsts + 1, firsts[~(abs(values[firsts]) >= threshold)]])
    return np.delete(indices, dropped, 0), np.delete(values, dropped), shape
