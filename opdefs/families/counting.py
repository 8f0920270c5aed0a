"""Counts of values in bins."""

from __future__ import annotations

import numpy as np

from ...schemas.dtypes import Array, DType
from ...schemas.errors import InvalidArgumentError, ShapeError
from ...schemas.shapes import UNKNOWN, Dim, Shape, add_dims
from ..facts import Fact
from ..kernels import kernel
from ..rules import shape_rule
from .gather import checked_indices
from .parameters import count_from
from .ragged import row_lengths
from .sparse import Sparse, SparseShapes, count_and_rank, distinct_indices, sparse_shapes


def _bins(values: Fact, size: Fact, weights: Fact) -> Dim:
    if weights.shape.size and values.shape.size not in (None, weights.shape.size):
        raise ShapeError(
            f"needs no weights or one for each of {values.shape}, but got {weights.shape}"
        )
    return count_from(size, "a size")


def _count(
    values: Array,
    weights: Array,
    shape: tuple[int, ...],
    rows: Array | None = None,
    binary: bool = False,
) -> Array:
    """`rows` has each value's row in a result of two axes. Values past the last bin are dropped."""
    if values.size and values.min() < 0:
        raise InvalidArgumentError(f"cannot count the negative value {values.min()}")
    values, counts = values.ravel(), np.zeros(shape, weights.dtype)
    kept = values < shape[-1]
    places = values[kept] if rows is None else rows[kept] * shape[-1] + values[kept]
    if binary:
        counts.reshape(-1)[places] = 1
    else:
        amounts = weights.ravel()[kept] if weights.size else weights.dtype.type(1)
        np.add.at(counts.reshape(-1), places, amounts)
    return counts


@shape_rule("Bincount")
def _bincount_shape(values: Fact, size: Fact, weights: Fact) -> Shape:
    return Shape([_bins(values, size, weights)])


@kernel("Bincount")
def _bincount(values: Array, size: Array, weights: Array) -> Array:
    return _count(values, weights, (int(size),))


@shape_rule("DenseBincount")
def _dense_shape(values: Fact, size: Fact, weights: Fact) -> Shape:
    return values.shape.with_rank_at_most(2, "values")[:-1] + Shape([_bins(values, size, weights)])


@kernel("DenseBincount")
def _dense_bincount(values: Array, size: Array, weights: Array, *, binary_output: bool) -> Array:
    rows = np.arange(len(values)).repeat(values.shape[1]) if values.ndim == 2 else None
    return _count(values, weights, (*values.shape[:-1], int(size)), rows, binary_output)


@shape_rule("SparseBincount")
def _sparse_shape(indices: Fact, values: Fact, dense: Fact, size: Fact, weights: Fact) -> Shape:
    rank = count_and_rank(indices, values, dense)[1]
    shape, bins = dense.as_shape("a dense shape"), _bins(values, size, weights)
    if rank is None:
        return UNKNOWN
    if rank not in (1, 2):
        raise ShapeError(f"needs a sparse tensor of rank 1 or 2, but got rank {rank}")
    return Shape([bins] if rank == 1 else [shape[0], bins])


@kernel("SparseBincount")
def _sparse_bincount(
    indices: Array, values: Array, dense: Array, size: Array, weights: Array, *, binary_output: bool
) -> Array:
    if len(dense) == 1:
        return _count(values, weights, (int(size),), None, binary_output)
    rows = checked_indices(indices[:, 0], int(dense[0]), "the row of indices")
    return _count(values, weights, (int(dense[0]), int(size)), rows, binary_output)


@shape_rule("RaggedBincount")
def _ragged_shape(splits: Fact, values: Fact, size: Fact, weights: Fact) -> Shape:
    if splits.shape.size == 0:
        raise ShapeError("needs at least one row split")
    return Shape([add_dims(splits.shape.size, -1), _bins(values, size, weights)])


@kernel("RaggedBincount")
def _ragged_bincount(
    splits: Array, values: Array, size: Array, weights: Array, *, binary_output: bool
) -> Array:
    lengths = row_lengths(splits.ravel(), values.size)
    rows = np.arange(len(lengths)).repeat(lengths)
    return _count(values, weights, (len(lengths), int(size)), rows, binary_output)


def _sparse_count_shapes(values: Fact, weights: Fact, rank: Dim) -> SparseShapes:
    if weights.shape.size:
        values.shape.merge_with(weights.shape, "shapes for the values and the weights")
    return sparse_shapes(None, rank)


def _sparse_counts(
    values: Array,
    weights: Array,
    rows: tuple[Array, int] | None,
    minlength: int,
    maxlength: int,
    binary_output: bool,
) -> Sparse:
    """`rows` has each value's row and the number of rows, for a result of two axes."""
    if values.size and values.min() < 0:
        raise InvalidArgumentError(f"cannot count the negative value {values.min()}")
    values = values.ravel().astype(np.int64)
    kept = (values < maxlength) | (maxlength < 0)
    indices = np.stack([*(rows or ())[:1], values], 1)
    distinct, places = distinct_indices(indices[kept])
    counts = np.full(len(distinct), binary_output, weights.dtype)
    if not binary_output:
        np.add.at(counts, places, weights.ravel()[kept] if weights.size else weights.dtype.type(1))
    bins = maxlength if maxlength >= 0 else max(int(values.max(initial=0)) + 1, minlength)
    return distinct, counts, np.array([*(rows or ())[1:], bins], np.int64)


@shape_rule("DenseCountSparseOutput")
def _dense_count_shapes(values: Fact, weights: Fact) -> SparseShapes:
    shape = values.shape.with_rank_at_least(1, "values").with_rank_at_most(2, "values")
    return _sparse_count_shapes(values, weights, shape.rank)


@kernel("DenseCountSparseOutput")
def _dense_count(
    values: Array, weights: Array, *, minlength: int, maxlength: int, binary_output: bool
) -> Sparse:
    rows = (np.indices(values.shape)[0].ravel(), len(values)) if values.ndim == 2 else None
    return _sparse_counts(values, weights, rows, minlength, maxlength, binary_output)


@shape_rule("SparseCountSparseOutput")
def _count_shapes(indices: Fact, values: Fact, shape: Fact, weights: Fact) -> SparseShapes:
    rank = count_and_rank(indices, values, shape)[1]
    shape.as_shape().with_rank_at_least(1, "a sparse tensor")
    return _sparse_count_shapes(values, weights, rank and min(rank, 2))


@kernel("SparseCountSparseOutput")
def _sparse_count(
    indices: Array,
    values: Array,
    shape: Array,
    weights: Array,
    *,
    minlength: int,
    maxlength: int,
    binary_output: bool,
) -> Sparse:
    for column, size in zip(indices.T, shape.tolist(), strict=True):
        checked_indices(column, size)
    rows = (indices[:, 0], int(shape[0])) if len(shape) > 1 else None
    return _sparse_counts(values, weights, rows, minlength, maxlength, binary_output)


@shape_rule("RaggedCountSparseOutput")
def _ragged_count_shapes(splits: Fact, values: Fact, weights: Fact) -> SparseShapes:
    if splits.shape.size in (0, 1):
        raise ShapeError("needs at least two row splits")
    return _sparse_count_shapes(values, weights, 2)


@kernel("RaggedCountSparseOutput")
def _ragged_count(
    splits: Array,
    values: Array,
    weights: Array,
    *,
    minlength: int,
    maxlength: int,
    binary_output: bool,
) -> Sparse:
    lengths = row_lengths(splits.ravel(), values.size)
    rows = np.arange(len(lengths)).repeat(lengths), len(lengths)
    return _sparse_counts(values, weights, rows, minlength, maxlength, binary_output)


@shape_rule("HistogramFixedWidth")
def _histogram_shape(values: Fact, value_range: Fact, nbins: Fact) -> Shape:
    if not value_range.shape.is_compatible_with([2]):
        raise ShapeError(f"needs a range of two values, but got shape {value_range.shape}")
    if (bins := nbins.scalar("a number of bins")) is not None and bins <= 0:
        raise ShapeError(f"needs at least one bin, but got {bins}")
    return Shape([bins])


@kernel("HistogramFixedWidth")
def _histogram(values: Array, value_range: Array, nbins: Array, *, dtype: DType) -> Array:
    (low, high), bins = value_range, int(nbins)
    if not -np.inf < low < high < np.inf:
        raise InvalidArgumentError(
            f"needs a finite range that rises, but got {value_range.tolist()}"
        )
    if np.isnan(values).any():
        raise InvalidArgumentError("has no bin for NaN")
    step = float(high) / bins - float(low) / bins
    places = np.fmin((np.maximum(values, low).astype(np.float64) - float(low)) / step, bins - 1)
    return np.bincount(places.ravel().astype(np.intp), minlength=bins).astype(dtype.numpy)
