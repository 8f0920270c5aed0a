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
from .sparse import (
    Sparse,
    SparseShapes,
    count_and_rank,
    distinct_indices,
    row_major_order,
    sparse_shapes,
    values_at,
)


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


@shape_rule("SparseReduceSumSparse", "SparseReduceMaxSparse")
def _reduced_sparse_shapes(*parts: Fact, keep_dims: bool) -> SparseShapes:
    return sparse_shapes(None, _reduced_shape(*parts, keep_dims=keep_dims).rank)


def _check_countable(shape: Array) -> None:
    if math.prod(shape.tolist()) >= 2**63:
        raise ShapeError(f"the number of elements in shape {shape.tolist()} overflows int64")


def _reduce_to_sparse(
    combine: np.ufunc, indices: Array, values: Array, shape: Array, axes: Array, *, keep_dims: bool
) -> Sparse:
    _check_countable(shape)
    is_kept = np.ones(len(shape), bool)
    is_kept[axes.ravel()] = False
    groups, places = distinct_indices(indices * is_kept if keep_dims else indices[:, is_kept])
    order = places.argsort(kind="stable")
    starts = places[order].searchsorted(np.arange(len(groups)))
    results = combine.reduceat(values[order], starts, dtype=values.dtype)
    return groups, results, np.where(is_kept, shape, 1) if keep_dims else shape[is_kept]


kernel("SparseReduceSumSparse", widen=True)(functools.partial(_reduce_to_sparse, np.add))
kernel("SparseReduceMaxSparse", widen=True)(functools.partial(_reduce_to_sparse, np.maximum))


@shape_rule("SparseSoftmax")
def _softmax_shape(indices: Fact, values: Fact, shape: Fact) -> Shape:
    count, rank = count_and_rank(indices, values, shape)
    Shape.of_rank(rank).with_rank_at_least(2, "a sparse tensor")
    return Shape([count])


@kernel("SparseSoftmax", widen=True)
def sparse_softmax(indices: Array, values: Array, shape: Array) -> Array:
    """The softmax of each row's stored values. The results are in row-major order."""
    _check_countable(shape)
    order = row_major_order(indices)
    values, (distinct, rows) = values[order], distinct_indices(indices[order, :-1])
    starts = rows.searchsorted(np.arange(len(distinct)))
    weights = np.exp(values - np.maximum.reduceat(values, starts)[rows])
    return weights / np.add.reduceat(weights, starts)[rows]


@shape_rule("SparseSparseMaximum", "SparseSparseMinimum")
def _extreme_shapes(*parts: Fact) -> tuple[Shape, Shape]:
    return _union_shapes(*parts)[:2]


def _extreme(
    combine: np.ufunc, a_indices: Array, a: Array, _: Array, b_indices: Array, b: Array, __: Array
) -> tuple[Array, Array]:
    union, places = distinct_indices(np.concatenate([a_indices, b_indices]))
    operands = np.zeros((2, len(union)), a.dtype)
    operands[0, places[: len(a)]], operands[1, places[len(a) :]] = a, b
    return union, combine(*operands)


kernel("SparseSparseMaximum")(functools.partial(_extreme, np.maximum))
kernel("SparseSparseMinimum")(functools.partial(_extreme, np.minimum))


@shape_rule("SparseAddGrad")
def _term_shapes(grad: Fact, a: Fact, b: Fact, total: Fact) -> tuple[Shape, Shape]:
    shapes = [x.shape.with_rank(2, "indices") for x in (a, b, total)]
    functools.reduce(lambda x, y: merge_dims(x, y, "ranks"), [shape[1] for shape in shapes])
    grad.shape.merge_with(shapes[2][:1], "numbers of gradients and of the sum's indices")
    return shapes[0][:1], shapes[1][:1]


@kernel("SparseAddGrad")
def _sparse_add_grad(grad: Array, a: Array, b: Array, total: Array) -> tuple[Array, Array]:
    both = values_at(np.concatenate([a, b]), total, grad)
    return both[: len(a)], both[len(a) :]


@shape_rule("SparseAdd")
def _union_shapes(*parts: Fact) -> SparseShapes:
    for threshold in parts[6:]:
        threshold.shape.with_rank(0, "a threshold")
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
