"""Ops that place elements by index."""

from __future__ import annotations

import functools
import math

import numpy as np

from ...schemas.dtypes import Array
from ...schemas.errors import InvalidArgumentError, ShapeError
from ...schemas.shapes import UNKNOWN, Shape
from ..facts import Fact
from ..kernels import kernel
from ..rules import shape_rule
from ..variants import zeros
from .gather import checked_indices, flat_positions

_COMBINERS = {
    "TensorScatterUpdate": None,
    "TensorScatterAdd": np.add,
    "TensorScatterSub": np.subtract,
    "TensorScatterMax": np.maximum,
    "TensorScatterMin": np.minimum,
    "ScatterNdNonAliasingAdd": np.add,
}
_ROW_COMBINERS = {"InplaceUpdate": None, "InplaceAdd": np.add, "InplaceSub": np.subtract}


def scatter(
    target: Array, indices: Array, updates: Array, combine: np.ufunc | None = None
) -> Array:
    """A copy of `target` with the indexed rows replaced by, or combined with, the updates.

    The updates are a scalar, or have a row for each index. Those for one row apply in order.
    """
    return scatter_into(target.copy(), indices, updates, combine)


def scatter_into(target: Array, indices: Array, updates: Array, combine: np.ufunc | None) -> Array:
    """As `scatter`, in place. For a bad index it changes nothing."""
    rows = checked_indices(indices, len(target)).ravel()
    updates = np.broadcast_to(updates, indices.shape + target.shape[1:])
    return write_rows(target, 1, rows, updates, combine)


def scatter_nd(
    target: Array,
    indices: Array,
    updates: Array,
    combine: np.ufunc | None = None,
    bad_indices_policy: str = "",
) -> Array:
    """As `scatter`, with an index into several axes along the last axis of `indices`."""
    return scatter_nd_into(target.copy(), indices, updates, combine, bad_indices_policy)


def scatter_nd_into(
    target: Array, indices: Array, updates: Array, combine: np.ufunc | None, policy: str
) -> Array:
    if indices.ndim == 1:
        indices = indices[:, None]
    if not target.size and indices.size:
        raise InvalidArgumentError(f"cannot scatter into the empty shape {list(target.shape)}")
    depth = indices.shape[-1]
    rows = flat_positions(indices, target.shape[:depth], policy)
    if policy == "IGNORE":
        rows, updates = rows[rows >= 0], updates[rows >= 0]
    return write_rows(target, depth, rows.ravel(), updates, combine)


def write_rows(
    target: Array, depth: int, rows: Array, updates: Array, combine: np.ufunc | None
) -> Array:
    """Update a contiguous array in place, taking its first `depth` axes as one."""
    if not updates.size:
        return target
    width = math.prod(target.shape[depth:])
    if combine is None:
        target.reshape(-1, width)[rows] = updates.reshape(-1, width)
    else:
        # `at` is many times as quick on single elements as on rows.
        elements = rows if width == 1 else (rows[:, None] * width + np.arange(width)).ravel()
        combine.at(target.reshape(-1), elements, updates.ravel())
    return target


def check_scatter_nd(target: Shape, indices: Shape, updates: Shape) -> None:
    """Raise unless there is one slice of updates for each index. A vector lists row numbers."""
    target.with_rank_at_least(1, "a target")
    indices.with_rank_at_least(1, "indices")
    updates.with_rank_at_least(1, "updates")
    batch, depth = (indices, 1) if indices.rank == 1 else (indices[:-1], indices[-1])
    if depth is None or target.rank is None:
        return
    if depth > target.rank:
        raise ShapeError(f"indexes {depth} axes, but shape {target} has only {target.rank}")
    if not updates.is_compatible_with(wanted := batch + target[depth:]):
        raise ShapeError(f"needs updates of shape {wanted}, but got {updates}")


@shape_rule("ScatterNd")
def _scattered(indices: Fact, updates: Fact, shape: Fact) -> Shape:
    target = shape.as_shape()
    check_scatter_nd(target, indices.shape.with_rank_at_least(2, "indices"), updates.shape)
    return target


@kernel("ScatterNd")
def _scatter_nd(indices: Array, updates: Array, shape: Array, *, bad_indices_policy: str) -> Array:
    blank = zeros(shape.tolist(), updates.dtype)
    return scatter_nd_into(blank, indices, updates, np.add, bad_indices_policy)


@shape_rule(*_COMBINERS)
def _updated(target: Fact, indices: Fact, updates: Fact) -> Shape:
    check_scatter_nd(target.shape, indices.shape.with_rank_at_least(2, "indices"), updates.shape)
    return target.shape


def _tensor_scatter(
    combine: np.ufunc | None,
    target: Array,
    indices: Array,
    updates: Array,
    *,
    bad_indices_policy: str,
) -> Array:
    return scatter_nd(target, indices, updates, combine, bad_indices_policy)


for _op_type, _combine in _COMBINERS.items():
    kernel(_op_type)(functools.partial(_tensor_scatter, _combine))


@shape_rule(*_ROW_COMBINERS)
def _rows_updated(target: Fact, rows: Fact, updates: Fact) -> Shape:
    check_scatter_nd(target.shape, rows.shape.with_rank(1, "row numbers"), updates.shape)
    return target.shape


def _update_rows(combine: np.ufunc | None, target: Array, rows: Array, updates: Array) -> Array:
    """These ops do wrap row numbers around. Despite their names, they change no input."""
    return scatter(target, rows % len(target), updates, combine) if target.size else target


for _op_type, _combine in _ROW_COMBINERS.items():
    kernel(_op_type)(functools.partial(_update_rows, _combine))


def _slice_shape(data: Shape, indices: Shape) -> Shape:
    """The shape of the data for one index."""
    if indices.rank is None:
        return UNKNOWN
    if not data[: indices.rank].is_compatible_with(indices):
        raise ShapeError(f"needs data whose shape starts with {indices}, but got {data}")
    return data[indices.rank :]


@shape_rule("DynamicPartition")
def _partitioned(data: Fact, partitions: Fact, *, num_partitions: int) -> list[Shape]:
    return [Shape([None]) + _slice_shape(data.shape, partitions.shape)] * num_partitions


@kernel("DynamicPartition")
def _dynamic_partition(data: Array, partitions: Array, *, num_partitions: int) -> list[Array]:
    labels = checked_indices(partitions, num_partitions, "partitions").ravel()
    rows = data.reshape(labels.size, *data.shape[partitions.ndim :])
    counts = np.bincount(labels, minlength=num_partitions)
    order = labels.astype(np.min_scalar_type(num_partitions)).argsort(kind="stable")
    return np.split(rows.take(order, 0), counts.cumsum()[:-1])


@shape_rule("DynamicStitch", "ParallelDynamicStitch")
def _stitched(indices: list[Fact], data: list[Fact]) -> Shape:
    row = UNKNOWN
    for index, part in zip(indices, data, strict=True):
        row = row.merge_with(_slice_shape(part.shape, index.shape), "shapes for each slice of data")
    # The gradient of a reduction stitches a shape together, so its length is worth knowing.
    known = [value for index in indices if (value := index.value) is not None]
    length = _stitched_length(known) if len(known) == len(indices) else None
    return Shape([length]) + row


def _stitched_length(indices: list[Array]) -> int:
    return max(int(index.max(initial=-1)) for index in indices) + 1


@kernel("DynamicStitch", "ParallelDynamicStitch")
def _dynamic_stitch(indices: list[Array], data: list[Array]) -> Array:
    length = _stitched_length(indices)
    result = zeros((length, *data[0].shape[indices[0].ndim :]), data[0].dtype)
    for index, part in zip(indices, data, strict=True):
        write_rows(result, 1, checked_indices(index, length).ravel(), part, None)
    return result
