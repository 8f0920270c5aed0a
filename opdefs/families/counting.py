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
from .sparse import count_and_rank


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
