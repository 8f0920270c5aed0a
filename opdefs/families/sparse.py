"""Sparse tensors: a matrix of indices, a vector of values and a dense shape."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence

import numpy as np

from ...schemas.dtypes import Array
from ...schemas.errors import InvalidArgumentError, ShapeError
from ...schemas.shapes import Dim, Shape, merge_dims, normalize_axis
from ..facts import Fact
from ..kernels import kernel
from ..rules import shape_rule
from .gather import checked_indices, flat_positions
from .parameters import count_from, integers
from .ragged import rows_and_columns

Sparse = tuple[Array, Array, Array]
SparseShapes = tuple[Shape, Shape, Shape]


def sparse_shapes(count: Dim, rank: Dim) -> SparseShapes:
    return Shape([count, rank]), Shape([count]), Shape([rank])


def sparse_rows(lengths: Sequence[int]) -> tuple[Array, Array]:
    """The indices and the dense shape of a sparse matrix whose rows have these lengths."""
    shape = np.array([len(lengths), max(lengths, default=0)], np.int64)
    return np.stack(rows_and_columns(np.array(lengths, np.int64)), 1), shape


def count_and_rank(indices: Fact, values: Fact | None, shape: Fact) -> tuple[Dim, Dim]:
    """The number of values and of axes, given that the three parts agree on them."""
    count, rank = indices.shape.with_rank(2, "indices")
    if values is not None:
        count = merge_dims(
            count, values.shape.with_rank(1, "values")[0], "numbers of indices and values"
        )
    return count, merge_dims(
        rank, shape.shape.with_rank(1, "a shape")[0], "ranks for the indices and the shape"
    )


def check_order(indices: Array, positions: Array) -> None:
    """Raise unless the indices' row-major positions rise."""
    if (is_late := positions[1:] <= positions[:-1]).any():
        at = int(is_late.argmax()) + 1
        fault = "is repeated" if positions[at] == positions[at - 1] else "is out of order"
        raise InvalidArgumentError(f"indices[{at}] = {indices[at].tolist()} {fault}")


def row_major_order(indices: Array) -> Array:
    return np.lexsort(indices.T[::-1]) if indices.size else np.arange(len(indices))


def check_sparse(indices: Array, shape: Array) -> None:
    """Raise unless the indices are inside the shape, distinct and in row-major order."""
    if (is_outside := ((indices < 0) | (indices >= shape)).any(1)).any():
        at = int(is_outside.argmax())
        raise InvalidArgumentError(
            f"indices[{at}] = {indices[at].tolist()} is outside shape {shape.tolist()}"
        )
    check_order(indices, distinct_indices(indices)[1])


def distinct_indices(indices: Array) -> tuple[Array, Array]:
    """The distinct indices in row-major order, and the place of each index among them."""
    order = row_major_order(indices)
    ordered, is_first = indices[order], np.ones(len(indices), bool)
    is_first[1:] = (ordered[1:] != ordered[:-1]).any(1)
    places = np.empty(len(indices), np.int64)
    places[order] = is_first.cumsum() - 1
    return ordered[is_first], places


def values_at(wanted: Array, indices: Array, values: Array) -> Array:
    """A sparse tensor's values at the wanted indices, with zeros where it has none."""
    distinct, places = distinct_indices(np.concatenate([indices, wanted]))
    table = np.zeros(len(distinct), values.dtype)
    table[places[: len(indices)]] = values
    return table[places[len(indices) :]]


@shape_rule("SparseToDense")
def _dense_shape(indices: Fact, shape: Fact, values: Fact, default: Fact) -> Shape:
    default.shape.with_rank(0, "a default value")
    values.shape.with_rank_at_most(1, "values")
    dense = shape.as_shape()
    if indices.shape.with_rank_at_most(2, "indices").rank is None:
        return dense
    count, rank = (*indices.shape, 1, 1)[:2]
    if values.shape.rank:
        merge_dims(count, values.shape[0], "numbers of indices and values")
    return dense if rank is None else dense.with_rank(rank, "a result")


@kernel("SparseToDense")
def _sparse_to_dense(
    indices: Array, shape: Array, values: Array, default: Array, *, validate_indices: bool
) -> Array:
    positions = flat_positions(
        indices if indices.ndim == 2 else indices.reshape(-1, 1), shape.tolist()
    )
    if validate_indices:
        check_order(indices, positions)
    result = np.full(shape.tolist(), default, default.dtype)
    result.reshape(-1)[positions] = values
    return result


@shape_rule("SparseReorder")
def _reordered(indices: Fact, values: Fact, shape: Fact) -> tuple[Shape, Shape]:
    return sparse_shapes(*count_and_rank(indices, values, shape))[:2]


@kernel("SparseReorder")
def _sparse_reorder(indices: Array, values: Array, shape: Array) -> tuple[Array, Array]:
    order = row_major_order(indices)
    return indices[order], values[order]


@shape_rule("SparseReshape")
def _reshaped(indices: Fact, shape: Fact, new_shape: Fact) -> tuple[Shape, Shape]:
    vector = new_shape.shape.with_rank(1, "a new shape")
    return Shape([count_and_rank(indices, None, shape)[0]]) + vector, vector


@kernel("SparseReshape")
def _sparse_reshape(indices: Array, shape: Array, new_shape: Array) -> tuple[Array, Array]:
    old, new = shape.tolist(), new_shape.tolist()
    count = math.prod(old)
    if new.count(-1) == 1 and 0 not in new:
        new[new.index(-1)] = count // -math.prod(new)
    if min(old + new, default=0) < 0 or math.prod(new) != count or (len(indices) and not count):
        raise ShapeError(f"cannot arrange a sparse tensor of shape {old} as {new_shape.tolist()}")
    if old == new:
        return indices, shape
    if count >= 1 << 63:
        raise ShapeError(f"cannot number the elements of shape {old}")
    positions = indices @ np.array(
        [math.prod(old[axis + 1 :]) for axis in range(len(old))], np.int64
    )
    result = np.empty((len(indices), len(new)), np.int64)
    for axis in range(len(new)):
        result[:, axis], positions = np.divmod(positions, math.prod(new[axis + 1 :]))
    return result, np.array(new, np.int64)


@shape_rule("SparseFillEmptyRows")
def _filled(indices: Fact, values: Fact, shape: Fact, default: Fact) -> tuple[Shape, ...]:
    count, rank = count_and_rank(indices, values, shape)
    default.shape.with_rank(0, "a default value")
    rows = shape.as_shape().with_rank_at_least(1, "a sparse tensor")[0]
    return Shape([None, rank]), Shape([None]), Shape([rows]), Shape([count])


@kernel("SparseFillEmptyRows")
def _sparse_fill_empty_rows(
    indices: Array, values: Array, shape: Array, default: Array
) -> tuple[Array, ...]:
    is_empty = np.ones(shape[0], bool)
    is_empty[checked_indices(indices[:, 0], len(is_empty), "the row of indices")] = False
    added = np.zeros((np.count_nonzero(is_empty), len(shape)), np.int64)
    added[:, 0] = np.flatnonzero(is_empty)
    all_indices = np.concatenate([indices, added])
    all_values = np.concatenate([values, np.full(len(added), default, values.dtype)])
    order = all_indices[:, 0].argsort(kind="stable")
    places = np.empty(len(order), np.int64)
    places[order] = np.arange(len(order))
    return all_indices[order], all_values[order], is_empty, places[: len(values)]


@shape_rule("RaggedFillEmptyRows")
def _ragged_filled(row_ids: Fact, values: Fact, rows: Fact, default: Fact) -> tuple[Shape, ...]:
    ids = row_ids.shape.with_rank(1, "row ids")
    count = ids.merge_with(values.shape, "shapes for the row ids and the values")
    default.shape.with_rank(0, "a default value")
    return Shape([None]), Shape([None]), Shape([count_from(rows, "a number of rows")]), count


@kernel("RaggedFillEmptyRows")
def _ragged_fill_empty_rows(
    row_ids: Array, values: Array, rows: Array, default: Array
) -> tuple[Array, ...]:
    indices, *rest = _sparse_fill_empty_rows(row_ids[:, None], values, rows[None], default)
    return indices[:, 0], *rest


@shape_rule("SparseFillEmptyRowsGrad", "RaggedFillEmptyRowsGrad")
def _unfilled(places: Fact, grad: Fact) -> tuple[Shape, Shape]:
    grad.shape.with_rank(1, "a gradient")
    return places.shape.with_rank(1, "an index map"), Shape([])


@kernel("SparseFillEmptyRowsGrad", "RaggedFillEmptyRowsGrad", widen=True)
def _sparse_fill_empty_rows_grad(places: Array, grad: Array) -> tuple[Array, Array]:
    places = checked_indices(places, len(grad), "reverse_index_map")
    return grad[places], np.delete(grad, places).sum(dtype=grad.dtype)


@shape_rule("SparseSlice")
def _sliced(indices: Fact, values: Fact, shape: Fact, start: Fact, size: Fact) -> SparseShapes:
    rank = count_and_rank(indices, values, shape)[1]
    for what, bounds in ("a start", start), ("a size", size):
        rank = merge_dims(
            rank, bounds.shape.with_rank(1, what)[0], f"lengths for the shape and {what}"
        )
    if any(n is not None and n < 0 for n in size.elements() or ()):
        raise ShapeError(f"needs a size that is not negative, but got {size.elements()}")
    return sparse_shapes(None, rank)


@kernel("SparseSlice")
def _sparse_slice(indices: Array, values: Array, shape: Array, start: Array, size: Array) -> Sparse:
    moved = indices - start
    is_inside = ((moved >= 0) & (moved < size)).all(1)
    return moved[is_inside], values[is_inside], np.minimum(size, shape - start).clip(0)


@shape_rule("SparseSliceGrad")
def _unsliced(grad: Fact, indices: Fact, start: Fact, sliced: Fact) -> Shape:
    count_and_rank(sliced, grad, start)
    return Shape([count_and_rank(indices, None, start)[0]])


@kernel("SparseSliceGrad")
def _sparse_slice_grad(grad: Array, indices: Array, start: Array, sliced: Array) -> Array:
    if len(distinct_indices(np.concatenate([indices, sliced + start]))[0]) > len(indices):
        raise InvalidArgumentError("has output indices that are not among the input's")
    return values_at(indices, sliced + start, grad)


@shape_rule("SparseSplit")
def _split_shapes(
    axis: Fact, indices: Fact, values: Fact, shape: Fact, *, num_split: int
) -> tuple[list[Shape], ...]:
    axis.shape.with_rank(0, "an axis")
    rank = count_and_rank(indices, values, shape)[1]
    return tuple([part] * num_split for part in sparse_shapes(None, rank))


@kernel("SparseSplit")
def _sparse_split(
    split_dim: Array, indices: Array, values: Array, shape: Array, *, num_split: int
) -> tuple[list[Array], ...]:
    axis = normalize_axis(int(split_dim), len(shape))
    if num_split > (length := int(shape[axis])):
        raise ShapeError(f"cannot split an axis of size {length} into {num_split} parts")
    sizes = length // num_split + (np.arange(num_split) < length % num_split)
    starts = sizes.cumsum() - sizes
    parts = starts.searchsorted(checked_indices(indices[:, axis], length), "right") - 1
    moved, shapes = indices.copy(), np.tile(shape, (num_split, 1))
    moved[:, axis] -= starts[parts]
    shapes[:, axis] = sizes
    order = parts.argsort(kind="stable")
    cuts = parts[order].searchsorted(np.arange(1, num_split))
    return np.split(moved[order], cuts), np.split(values[order], cuts), list(shapes)


@shape_rule("SparseConcat")
def _joined(
    indices: list[Fact], values: list[Fact], shapes: list[Fact], *, concat_dim: int
) -> SparseShapes:
    counts, ranks = zip(*map(count_and_rank, indices, values, shapes), strict=True)
    rank = functools.reduce(lambda a, b: merge_dims(a, b, "ranks"), ranks)
    if rank is not None:
        axis = normalize_axis(concat_dim, rank)
        others = (Shape(integers(x, "a shape", rank)).with_dim(axis, None) for x in shapes)
        functools.reduce(lambda a, b: a.merge_with(b, f"shapes but for axis {axis}"), others)
    return sparse_shapes(None if None in counts else sum(counts), rank)


@kernel("SparseConcat")
def _sparse_concat(
    indices: list[Array], values: list[Array], shapes: list[Array], *, concat_dim: int
) -> Sparse:
    sizes = np.array(shapes)[:, concat_dim]
    joined = np.concatenate(indices)
    joined[:, concat_dim] += (sizes.cumsum() - sizes).repeat([len(part) for part in indices])
    shape = shapes[0].copy()
    shape[concat_dim] = sizes.sum()
    order = row_major_order(joined)
    return joined[order], np.concatenate(values)[order], shape
