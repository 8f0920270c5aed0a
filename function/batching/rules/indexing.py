"""Batching rules of slices, gathers, scatters and segment reductions."""

from __future__ import annotations

from typing import Any

import numpy as np

from ....graph import ops
from ....graph.ops import raw
from ....graph.tensor import Tensor
from ....schemas import dtypes
from ..axes import (
    NotVectorizedError,
    move_axis,
    prepend,
    rank,
    sizes,
    split_leading,
    with_unit_axes,
)
from ..registry import BatchedOp, Outputs, batching_rule
from ..vmap import vmap

_MASKS = ("begin_mask", "end_mask", "ellipsis_mask", "new_axis_mask", "shrink_axis_mask")
_INDEX_TYPES = (dtypes.int32, dtypes.int64)  # Narrower ones may not count the examples.


def _slice_spec(op: BatchedOp) -> tuple[list[Any], dict[str, int]]:
    """The begin, end, strides and masks of a strided slice, with a `:` in front."""
    vectors = [prepend(first, op.shared(i)) for i, first in ((1, 0), (2, 0), (3, 1))]
    return vectors, {name: op.attrs[name] << 1 | (name in _MASKS[:2]) for name in _MASKS}


@batching_rule("StridedSlice", "StridedSliceGrad")
def _slice_of_everything(op: BatchedOp) -> Outputs:
    """`x[None]`, or `x[0]` on an axis of size 1, and their gradients only reshape."""
    data, shape = 0 if op.type == "StridedSlice" else 4, op.results[0].shape
    is_whole = shape.size is not None and shape.size == op.facts[data].shape.size
    if not is_whole or min(op.constant(3), default=1) < 0:
        raise NotVectorizedError
    op.constant(1)  # An unknown index still has to be checked.
    op.constant(2)
    return ops.reshape(op.inputs[data], [op.size, *shape.sizes], name=op.name)


@batching_rule("StridedSlice")
def _strided_slice(op: BatchedOp) -> Outputs:
    vectors, masks = _slice_spec(op)
    return op.apply(op.inputs[0], *vectors, **masks)


@batching_rule("StridedSlice")
def _index_by_example(op: BatchedOp) -> Outputs:
    """`x[i]` or `x[:, i, j]`, where the integers differ between examples, as gathers."""
    strides = op.constant(3)
    begins, ends, ellipsis, added, shrunk = (
        [bool(op.attrs[name] >> i & 1) for i in range(len(strides))] for name in _MASKS
    )
    shrunk = [x and not (y or z) for x, y, z in zip(shrunk, ellipsis, added, strict=True)]
    for i, stride in enumerate(strides):
        if stride != 1 or not (shrunk[i] or ellipsis[i] or added[i] or (begins[i] and ends[i])):
            raise NotVectorizedError
    # How many more axes than one the ellipsis stands for.
    extra = op.rank(0) + sum(added) - len(strides)

    def index(x: Tensor, begin: Tensor, *_: Tensor) -> Tensor:
        x = x[
            tuple(
                ... if e else None if a else slice(None)
                for e, a in zip(ellipsis, added, strict=True)
            )
        ]
        for i in reversed(np.flatnonzero(shrunk).tolist()):
            axis = i + extra * any(ellipsis[:i])
            size = ops.cast(sizes(x)[axis], begin.dtype)
            x = ops.gather(x, ops.where(begin[i] < 0, begin[i] + size, begin[i]), axis=axis)
        return x

    return op.define(index)


@batching_rule("StridedSliceGrad")
def _strided_slice_grad(op: BatchedOp) -> Outputs:
    vectors, masks = _slice_spec(op)
    return op.apply(prepend(op.size, op.shared(0)), *vectors, op.inputs[4], **masks)


@batching_rule("TensorStridedSliceUpdate")
def _strided_update(op: BatchedOp) -> Outputs:
    vectors, masks = _slice_spec(op)
    x = op.stacked(0)
    part = raw.StridedSlice(x, *vectors, **masks)  # type: ignore[arg-type]
    value = ops.broadcast_to(op.aligned(4, rank(part) - 1), sizes(part))
    return op.apply(x, *vectors, value, **masks)


@batching_rule("Slice")
def _slice(op: BatchedOp) -> Outputs:
    return op.apply(op.inputs[0], prepend(0, op.shared(1)), prepend(-1, op.shared(2)))


@batching_rule("Slice")
def _slice_by_example(op: BatchedOp) -> Outputs:
    """Windows of one size, at an offset for each example."""
    if -1 in (lengths := op.constant(2)):
        raise NotVectorizedError

    def window(x: Tensor, begin: Tensor, _: Tensor) -> Tensor:
        for axis, length in enumerate(lengths):
            x = ops.gather(x, begin[axis] + ops.range(length, dtype=begin.dtype), axis=axis)
        return x

    return op.define(window)


@batching_rule("Gather", "GatherV2")
def _gather(op: BatchedOp) -> Outputs:
    params, indices = op.inputs[:2]
    axis = int(np.ravel(op.constant(2))[0]) if op.type == "GatherV2" else 0
    axis += op.rank(0) if axis < 0 else 0
    batch_dims = op.attrs.get("batch_dims", 0)
    batch_dims += op.rank(1) if batch_dims < 0 else 0
    if not op.is_batched[0]:
        indices = move_axis(indices, 0, batch_dims)
        found = ops.gather(params, indices, axis=axis, batch_dims=batch_dims, name=op.name)
        return move_axis(found, axis, 0)
    if op.is_batched[1] or batch_dims:
        indices, batch_dims = op.stacked(1), batch_dims + 1
    return ops.gather(params, indices, axis=axis + 1, batch_dims=batch_dims, name=op.name)


@batching_rule("ResourceGather")
def _gather_from_variable(op: BatchedOp) -> Outputs:
    if (batch_dims := op.attrs["batch_dims"]) < 0:
        raise NotVectorizedError
    (found,) = op.apply(op.inputs[0], move_axis(op.inputs[1], 0, batch_dims))
    return move_axis(found, batch_dims, 0)


@batching_rule("GatherNd", "ResourceGatherNd")
def _gather_nd(op: BatchedOp) -> Outputs:
    return op.apply(op.inputs[0], _coordinates(op, 1) if op.is_batched[0] else op.inputs[1])


@batching_rule("ScatterNd")
def _scatter_nd(op: BatchedOp) -> Outputs:
    shape = prepend(op.size, op.shared(2))
    return op.apply(_coordinates(op, 0, least_rank=2), op.stacked(1), shape)


@batching_rule(*(f"TensorScatter{name}" for name in ("Add", "Max", "Min", "Sub", "Update")))
def _tensor_scatter(op: BatchedOp) -> Outputs:
    indices = _coordinates(op, 1, least_rank=2)
    return op.apply(op.stacked(0), indices, op.stacked(2))


def _example_numbers(op: BatchedOp, like: Tensor) -> Tensor:
    """0, 1, ... along the batch axis, broadcastable against a stacked tensor."""
    return with_unit_axes(ops.cast(ops.range(op.size), like.dtype), 1, rank(like) - 1)


def _coordinates(op: BatchedOp, position: int, least_rank: int = 1) -> Tensor:
    """Indices with the example's number as their first coordinate."""
    if op.rank(position) < least_rank or op.inputs[position].dtype not in _INDEX_TYPES:
        raise NotVectorizedError
    indices = op.stacked(position)
    numbers = ops.broadcast_to(_example_numbers(op, indices), [*sizes(indices)[:-1], 1])
    return ops.concat([numbers, indices], -1)


def offset_ids(op: BatchedOp, position: int, count: Any, dtype: Any = dtypes.int64) -> Tensor:
    """Ids among `count` rows, as ids among all examples' rows. Those out of range stay so."""
    ids, count = ops.cast(op.stacked(position), dtype), ops.cast(count, dtype)
    example = ops.where(ids < count, _example_numbers(op, ids), ops.cast(op.size, dtype))
    return ops.where(ids < 0, ids, ids + example * count)


@batching_rule(*(f"UnsortedSegment{name}" for name in ("Max", "Min", "Prod", "Sum")))
def _unsorted_segments(op: BatchedOp) -> Outputs:
    count = op.shared(2)
    count = ops.cast(ops.reshape(count, []), "int32") if isinstance(count, Tensor) else count.item()
    (rows,) = op.apply(op.stacked(0), offset_ids(op, 1, count), op.size * count)
    return split_leading(rows, op.size, count)


@batching_rule("Bincount", "DenseBincount")
def _bincount(op: BatchedOp) -> Outputs:
    count, weighted = op.shared(1), op.facts[2].shape.size
    if weighted is None or op.attrs.get("binary_output"):
        raise NotVectorizedError
    has_rows = op.type == "DenseBincount" and op.rank(0) == 2

    def total(ids: Tensor, weights: Tensor) -> Tensor:
        # An id that is too large is dropped, and a negative one is an error.
        ids = ops.where(ids < 0, count, ops.where(ids < count, ids, -1))
        weights = weights if weighted else ops.ones_like(ids, weights.dtype)
        return ops.unsorted_segment_sum(weights, ids, count)

    if has_rows:
        by_row = vmap(total, (0, 0 if weighted else None))
        return op.define(lambda ids, _, weights: by_row(ids, weights))
    return op.define(lambda ids, _, weights: total(ids, weights))


@batching_rule("SparseTensorDenseAdd")
def _sparse_add(op: BatchedOp) -> Outputs:
    return op.define(lambda indices, values, _, x: raw.TensorScatterAdd(x, indices, values))
