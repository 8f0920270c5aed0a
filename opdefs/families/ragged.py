"""Ragged tensors: flat values, and for each ragged axis the offsets at which its rows start."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from ...schemas.dtypes import Array, DType
from ...schemas.errors import InvalidArgumentError, ShapeError
from ...schemas.shapes import SCALAR, UNKNOWN, Shape, add_dims, merge_dims
from ...schemas.tensors import check_expansion
from ..facts import Fact
from ..kernels import kernel
from ..rules import shape_rule
from .gather import checked_indices

_VECTOR = Shape([None])


def splits_of(lengths: Array | Sequence[int], dtype: DType | None = None) -> Array:
    """Where rows of these lengths start, and where the last ends."""
    splits = np.zeros(len(lengths) + 1, np.int64)
    np.cumsum(lengths, out=splits[1:], dtype=np.int64)
    if dtype is None:
        return splits
    if splits[-1] > np.iinfo(dtype.numpy).max:
        raise InvalidArgumentError(f"cannot number {splits[-1]} values in {dtype}")
    return splits.astype(dtype.numpy, copy=False)


def rows_and_columns(lengths: Array | Sequence[int]) -> tuple[Array, Array]:
    """The row of each value in rows of these lengths, and its place in that row."""
    rows = np.arange(len(lengths), dtype=np.int64).repeat(lengths)
    return rows, np.arange(len(rows)) - splits_of(lengths)[rows]


def row_lengths(splits: Array, count: int) -> Array:
    """The lengths of the rows that divide `count` values, given that the splits are sound."""
    lengths = np.diff(splits.astype(np.int64, copy=False))
    if not len(splits) or splits[0] != 0 or splits[-1] != count or (lengths < 0).any():
        shown = np.array2string(splits, threshold=8)
        raise InvalidArgumentError(f"needs row splits that rise from 0 to {count}, but got {shown}")
    return lengths


def nested_row_lengths(nested_splits: list[Array], count: int) -> list[Array]:
    counts = [len(splits) - 1 for splits in nested_splits[1:]] + [count]
    return list(map(row_lengths, nested_splits, counts))


def _coordinates(nested_lengths: list[Array]) -> list[Array]:
    """For each axis of a ragged tensor, the index along it of each flat value."""
    coordinates = [np.arange(len(nested_lengths[0]), dtype=np.int64)]
    for lengths in nested_lengths:
        rows, columns = rows_and_columns(lengths)
        coordinates = [*(outer[rows] for outer in coordinates), columns]
    return coordinates


def _bounding_shape(nested_lengths: list[Array]) -> list[int]:
    return [len(nested_lengths[0]), *(int(lengths.max(initial=0)) for lengths in nested_lengths)]


@shape_rule("RaggedRange")
def _range_shapes(starts: Fact, limits: Fact, deltas: Fact) -> tuple[Shape, Shape]:
    shapes = [x.shape.with_rank_at_most(1, "bounds") for x in (starts, limits, deltas)]
    rows = 1 if all(shape == SCALAR for shape in shapes) else None
    for shape in shapes:
        rows = merge_dims(rows, shape[0], "numbers of ranges") if shape.rank else rows
    return Shape([add_dims(rows, 1)]), _VECTOR


@kernel("RaggedRange")
def _ragged_range(
    starts: Array, limits: Array, deltas: Array, *, Tsplits: DType
) -> tuple[Array, Array]:
    starts, limits, deltas = np.broadcast_arrays(*np.atleast_1d(starts, limits, deltas))
    if not deltas.all():
        raise InvalidArgumentError("needs deltas that are not zero")
    if starts.dtype.kind == "i":
        steps = -((starts.astype(np.int64) - limits) // deltas)
    else:
        steps = np.ceil((limits - starts) / deltas).astype(np.float64)
    steps = np.where(np.where(deltas > 0, limits < starts, limits > starts), 0, steps)
    if not ((steps >= 0).all() and steps.sum(dtype=np.float64) <= np.iinfo(Tsplits.numpy).max):
        raise InvalidArgumentError(f"the ranges hold more values than {Tsplits} can number")
    lengths = steps.astype(np.int64)
    check_expansion(lengths.dtype, [lengths.sum()], lengths.nbytes)
    rows, columns = rows_and_columns(lengths)
    return splits_of(lengths, Tsplits), starts[rows] + columns.astype(starts.dtype) * deltas[rows]


def check_components(nested_splits: list[Fact], values: Fact) -> None:
    values.shape.with_rank_at_least(1, "values")
    for splits in nested_splits:
        splits.shape.with_rank(1, "row splits")


@shape_rule("RaggedTensorToSparse")
def _sparse_shapes(nested_splits: list[Fact], values: Fact) -> tuple[Shape, Shape, Shape]:
    check_components(nested_splits, values)
    count, rank = values.shape.size, add_dims(len(nested_splits), values.shape.rank)
    return Shape([count, rank]), Shape([count]), Shape([rank])


@kernel("RaggedTensorToSparse")
def _ragged_to_sparse(nested_splits: list[Array], values: Array) -> tuple[Array, Array, Array]:
    nested_lengths = nested_row_lengths(nested_splits, len(values))
    shape = _bounding_shape(nested_lengths) + list(values.shape[1:])
    for axis in range(1, values.ndim):
        nested_lengths.append(np.full(math.prod(values.shape[:axis]), values.shape[axis]))
    return np.stack(_coordinates(nested_lengths), 1), values.ravel(), np.array(shape, np.int64)


@shape_rule("RaggedGather")
def _gathered_shapes(
    nested_splits: list[Fact], values: Fact, indices: Fact, *, OUTPUT_RAGGED_RANK: int
) -> tuple[list[Shape], Shape]:
    check_components(nested_splits, values)
    indices.shape.with_rank(OUTPUT_RAGGED_RANK - len(nested_splits) + 1, "indices")
    return [_VECTOR] * OUTPUT_RAGGED_RANK, values.shape.with_dim(0, None)


@kernel("RaggedGather")
def _ragged_gather(
    nested_splits: list[Array], values: Array, indices: Array, *, Tsplits: DType
) -> tuple[list[Array], Array]:
    nested_lengths = nested_row_lengths(nested_splits, len(values))
    chosen = checked_indices(indices, len(nested_lengths[0])).ravel()
    kept = [
        np.full(math.prod(indices.shape[:axis]), indices.shape[axis])
        for axis in range(1, indices.ndim)
    ]
    for splits, lengths in zip(nested_splits, nested_lengths, strict=True):
        kept.append(lengths[chosen])
        rows, columns = rows_and_columns(kept[-1])
        chosen = splits[chosen][rows] + columns
    # A scalar index picks one row, whose own extent is no longer a ragged axis.
    return [splits_of(lengths, Tsplits) for lengths in kept[indices.ndim == 0 :]], values[chosen]


@shape_rule("RaggedTensorToTensor")
def _dense_shape(
    shape: Fact,
    values: Fact,
    default: Fact,
    partitions: list[Fact],
    *,
    row_partition_types: tuple[str, ...],
) -> Shape:
    kinds = row_partition_types
    has_size = kinds[:2] == ("FIRST_DIM_SIZE", "VALUE_ROWIDS")
    if len(kinds) != len(partitions) or not (has_size or kinds[0] == "ROW_SPLITS"):
        raise InvalidArgumentError(f"cannot read {len(partitions)} row partitions as {list(kinds)}")
    if not {"ROW_SPLITS", "VALUE_ROWIDS"}.issuperset(kinds[has_size:]):
        raise InvalidArgumentError(f"needs ROW_SPLITS or VALUE_ROWIDS, but got {list(kinds)}")
    for kind, partition in zip(kinds, partitions, strict=True):
        partition.shape.with_rank(int(kind != "FIRST_DIM_SIZE"), kind)
    item = values.shape.with_rank_at_least(1, "values")[1:]
    if not item.is_compatible_with(item.broadcast(default.shape)):
        raise ShapeError(f"cannot broadcast a default of shape {default.shape} to {item}")
    sizes = shape.elements() if shape.shape.with_rank_at_most(1, "a shape").rank else None
    implied = Shape.of_rank(len(kinds) - has_size + 1) + item
    return implied.merge_with(
        UNKNOWN if sizes is None else Shape(sizes), "actual and requested shapes"
    )


@kernel("RaggedTensorToTensor")
def _ragged_to_dense(
    shape: Array,
    values: Array,
    default: Array,
    partitions: list[Array],
    *,
    row_partition_types: tuple[str, ...],
) -> Array:
    nested_lengths = _lengths_from(partitions, row_partition_types, len(values))
    sizes = _bounding_shape(nested_lengths)
    coordinates = _coordinates(nested_lengths)
    if shape.ndim:
        sizes = [
            n if wanted == -1 else wanted for n, wanted in zip(sizes, shape.tolist(), strict=False)
        ]
        is_inside = np.all([x < n for x, n in zip(coordinates, sizes, strict=True)], 0)
        coordinates, values = [x[is_inside] for x in coordinates], values[is_inside]
    check_expansion(values.dtype, (*sizes, *values.shape[1:]), values.nbytes)
    result = np.full((*sizes, *values.shape[1:]), default, values.dtype)
    result[tuple(coordinates)] = values
    return result


def _lengths_from(partitions: list[Array], kinds: tuple[str, ...], value_count: int) -> list[Array]:
    """Each partition divides among its rows the items that are the next partition's rows."""
    nested_lengths = []
    rows = len(partitions[0]) - 1 if kinds[0] == "ROW_SPLITS" else partitions[0].item()
    for kind, partition in zip(kinds, partitions, strict=True):
        if kind == "ROW_SPLITS":
            lengths = row_lengths(partition, int(partition.max(initial=0)))
        elif kind == "VALUE_ROWIDS":
            if (np.diff(partition) < 0).any():
                raise InvalidArgumentError("needs row ids that are sorted")
            check_expansion(np.dtype(np.int64), [rows], partition.nbytes)
            lengths = np.bincount(checked_indices(partition, rows, "row ids"), minlength=rows)
        else:
            continue
        if len(lengths) != rows:
            raise InvalidArgumentError(f"needs a partition into {rows} rows, not {len(lengths)}")
        nested_lengths.append(lengths)
        rows = int(lengths.sum())
    if rows != value_count:
        raise InvalidArgumentError(f"has rows for {rows} values, but got {value_count}")
    return nested_lengths
