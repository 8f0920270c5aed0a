"""Top-k, sorted search, unique and related ops."""

from __future__ import annotations

import math

import numpy as np

from ...schemas.dtypes import Array, DType, int32
from ...schemas.errors import InvalidArgumentError, ShapeError
from ...schemas.shapes import UNKNOWN, Shape, merge_dims, normalize_axis
from ..facts import Fact
from ..kernels import kernel
from ..rules import shape_rule
from .gather import checked_indices
from .parameters import integers

_VECTOR = Shape([None])
_SORT_ALL_BELOW = 1024
"""With fewer elements, one sort is quicker than choosing the candidates first."""


@shape_rule("Where")
def _coordinates(condition: Fact) -> Shape:
    return Shape([None, condition.shape.rank])


@kernel("Where")
def _where(condition: Array) -> Array:
    return np.argwhere(condition).astype(np.int64, copy=False)


def _comparable(values: Array) -> Array:
    """Numbers that are equal where the values are, and that numpy sorts quickly."""
    if not values.dtype.hasobject:
        return values
    codes: dict[bytes, int] = {}
    flat = [codes.setdefault(text, len(codes)) for text in values.ravel().tolist()]
    return np.array(flat, np.intp).reshape(values.shape)


def _unique_shapes(value: Fact, axis: Fact | None = None) -> tuple[Shape, Shape]:
    axes = [] if axis is None else integers(axis, "an axis")
    if axes is not None and len(axes) > 1:
        raise ShapeError(f"needs at most one axis, but got {len(axes)}")
    if axes == []:
        return _VECTOR, value.shape.with_rank(1)
    rank = value.shape.with_rank_at_least(1).rank
    if rank is None or axes is None or axes[0] is None:
        return Shape.of_rank(rank), _VECTOR
    position = normalize_axis(axes[0], rank)
    return value.shape.with_dim(position, None), Shape([value.shape[position]])


shape_rule("Unique", "UniqueV2")(_unique_shapes)
shape_rule("UniqueWithCounts", "UniqueWithCountsV2")(lambda *x: (*_unique_shapes(*x), _VECTOR))


@kernel("Unique", "UniqueV2", widen=True)
def _unique(value: Array, axis: Array | None = None, *, out_idx: DType) -> tuple[Array, Array]:
    position = axis.item() if axis is not None and axis.size else 0
    keys = _comparable(value)
    if value.ndim > 1:
        # Codes make each NaN differ from every other, and the two zeros equal, within slices too.
        codes = np.unique(keys.ravel(), return_inverse=True, equal_nan=False)[1]
        slices = np.moveaxis(codes.reshape(value.shape), position, 0)
        rows = slices.reshape(len(slices), math.prod(slices.shape[1:]))
        keys = np.unique(rows, return_inverse=True, axis=0)[1].ravel()
    _, firsts, labels = np.unique(keys, return_index=True, return_inverse=True, equal_nan=False)
    order = firsts.argsort()
    ranks = np.empty(len(order), out_idx.numpy)
    ranks[order] = np.arange(len(order))
    return value.take(firsts[order], position), ranks[labels]


@kernel("UniqueWithCounts", "UniqueWithCountsV2", widen=True)
def _unique_with_counts(
    value: Array, axis: Array | None = None, *, out_idx: DType
) -> tuple[Array, ...]:
    distinct, labels = _unique(value, axis, out_idx=out_idx)
    return distinct, labels, np.bincount(labels).astype(out_idx.numpy)


@shape_rule("ListDiff")
def _two_vectors(x: Fact, y: Fact) -> tuple[Shape, Shape]:
    x.shape.with_rank(1, "x")
    y.shape.with_rank(1, "y")
    return _VECTOR, _VECTOR


@kernel("ListDiff", widen=True)
def _list_diff(x: Array, y: Array, *, out_idx: DType) -> tuple[Array, Array]:
    keys = _comparable(np.concatenate([x, y]))
    kept = np.flatnonzero(np.isin(keys[: len(x)], keys[len(x) :], invert=True))
    return x[kept], kept.astype(out_idx.numpy)


@shape_rule("TopK")
def _top_shapes(value: Fact, *, k: int | None) -> tuple[Shape, Shape]:
    size = value.shape.with_rank_at_least(1)[-1]
    if k is not None and (k < 0 or (size is not None and k > size)):
        raise ShapeError(f"cannot take the top {k} along the last axis of shape {value.shape}")
    shape = value.shape.with_dim(-1, k)
    return shape, shape


shape_rule("TopKV2")(lambda value, k: _top_shapes(value, k=k.scalar("k")))


@kernel("TopK", widen=True)
def _top_k(value: Array, *, k: int, index_type: DType = int32) -> tuple[Array, Array]:
    """Always sorted. Of equal elements, the earlier comes first."""
    if value.shape[-1] - 1 > np.iinfo(index_type.numpy).max:
        raise InvalidArgumentError(f"cannot number {value.shape[-1]} elements in {index_type}")
    keys = -value if value.dtype.kind == "f" else ~value
    if k == 0 or 2 * k > value.shape[-1] or value.size < _SORT_ALL_BELOW:
        indices = keys.argsort(kind="stable")[..., :k]
    else:
        indices = _least(keys.reshape(-1, keys.shape[-1]), k).reshape(*keys.shape[:-1], k)
    return np.take_along_axis(value, indices, -1), indices.astype(index_type.numpy)


def _least(keys: Array, k: int) -> Array:
    """The first k columns of a stable argsort, sorting only the keys that could be among them."""
    bounds = np.partition(keys, k - 1)[:, k - 1 : k]
    rows, columns = np.divmod(np.flatnonzero(~(keys > bounds)), keys.shape[1])
    ranked = columns[np.lexsort((keys[rows, columns], rows))]
    return ranked[rows.searchsorted(np.arange(len(keys)))[:, None] + np.arange(k)]


@kernel("TopKV2", widen=True)
def _top_k_v2(value: Array, k: Array, *, index_type: DType) -> tuple[Array, Array]:
    return _top_k(value, k=k.item(), index_type=index_type)


@shape_rule("ApproxTopK")
def _approximate_shapes(
    value: Fact, *, k: int, reduction_dimension: int, recall_target: float
) -> tuple[Shape, Shape]:
    if not 0 < recall_target <= 1:
        raise InvalidArgumentError(f"needs a recall_target in (0, 1], but got {recall_target}")
    shape = value.shape.with_rank_at_least(1)
    if shape.rank is not None:
        axis = normalize_axis(reduction_dimension, shape.rank)
        if (size := shape[axis]) is not None and size < k:
            raise ShapeError(f"needs at least k = {k} elements along axis {axis} of {shape}")
        shape = shape.with_dim(axis, k)
    return shape, shape


@kernel("ApproxTopK", widen=True)
def _approximate_top_k(
    value: Array, *, k: int, reduction_dimension: int, is_max_k: bool
) -> tuple[Array, Array]:
    """The exact answer meets every recall target."""
    keys = (value if is_max_k else -value).swapaxes(reduction_dimension, -1)
    indices = _top_k(keys, k=k)[1].swapaxes(reduction_dimension, -1)
    return np.take_along_axis(value, indices, reduction_dimension), indices


@shape_rule("InTopK", "InTopKV2")
def _one_per_target(predictions: Fact, targets: Fact, k: Fact | None = None) -> Shape:
    if k is not None:
        k.shape.with_rank(0, "k")
    rows = predictions.shape.with_rank(2, "predictions")[0]
    return Shape([merge_dims(rows, targets.shape.with_rank(1, "targets")[0], "batch sizes")])


@kernel("InTopK")
def _in_top_k(predictions: Array, targets: Array, *, k: int) -> Array:
    result = (targets >= 0) & (targets < predictions.shape[1]) & np.isfinite(predictions).all(1)
    rows = np.flatnonzero(result)
    result[rows] = (predictions[rows] > predictions[rows, targets[rows], None]).sum(1) < k
    return result


kernel("InTopKV2")(lambda predictions, targets, k: _in_top_k(predictions, targets, k=k.item()))


@shape_rule("NthElement")
def _one_per_row(value: Fact, n: Fact) -> Shape:
    size, index = value.shape.with_rank_at_least(1)[-1], n.scalar("n")
    if index is not None and (index < 0 or (size is not None and index >= size)):
        raise ShapeError(f"n = {index} is out of range for the last axis of shape {value.shape}")
    return value.shape[:-1]


@kernel("NthElement", widen=True)
def _nth_element(value: Array, n: Array, *, reverse: bool) -> Array:
    index = value.shape[-1] - 1 - n.item() if reverse else n.item()
    return np.partition(value, index)[..., index]


@shape_rule("LowerBound", "UpperBound")
def _one_per_value(sequences: Fact, values: Fact) -> Shape:
    rows, count = values.shape.with_rank(2, "values")
    return Shape(
        [merge_dims(sequences.shape.with_rank(2, "sequences")[0], rows, "batch sizes"), count]
    )


def _bisect(sequences: Array, values: Array, is_upper: bool, dtype: DType) -> Array:
    """Search all rows at once, which np.searchsorted cannot."""
    size = sequences.shape[1]
    rows = np.arange(len(sequences))[:, None]
    passed = np.zeros(values.shape, np.intp)
    for bit in reversed(range(size.bit_length())):
        further = np.minimum(passed + (1 << bit), size)
        probes = sequences[rows, further - 1]
        passed = np.where(~(values < probes) if is_upper else probes < values, further, passed)
    return passed.astype(dtype.numpy)


@kernel("LowerBound")
def _lower_bound(sequences: Array, values: Array, *, out_type: DType) -> Array:
    return _bisect(sequences, values, False, out_type)


@kernel("UpperBound")
def _upper_bound(sequences: Array, values: Array, *, out_type: DType) -> Array:
    return _bisect(sequences, values, True, out_type)


@shape_rule("UnravelIndex")
def _unravelled(indices: Fact, sizes: Fact) -> Shape:
    shape, rank = sizes.as_shape("dims"), indices.shape.with_rank_at_most(1, "indices").rank
    if shape.size == 0:
        raise ShapeError(f"needs dims that are positive, but got {shape}")
    return UNKNOWN if rank is None else Shape([shape.rank]) + indices.shape


@kernel("UnravelIndex")
def _unravel_index(indices: Array, sizes: Array) -> Array:
    shape = sizes.tolist()
    coordinates = np.unravel_index(checked_indices(indices, math.prod(shape)), shape)
    return np.array(coordinates, indices.dtype).reshape(len(shape), *indices.shape)
