"""Reductions of the rows that share a segment id."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import TypeAlias

import numpy as np

from ...schemas.dtypes import Array, DType
from ...schemas.errors import InvalidArgumentError, ShapeError
from ...schemas.shapes import UNKNOWN, Shape, merge_dims
from ...schemas.tensors import check_expansion
from ..facts import Fact
from ..kernels import kernel
from ..rules import shape_rule
from .elementwise import divide
from .gather import checked_indices
from .parameters import count_from
from .scatter import write_rows
from .windows import lowest

Scale: TypeAlias = Callable[[Array, Array], Array]
"""Takes rows, and the length of each one's segment."""

_COMBINERS = {"Sum": np.add, "Prod": np.multiply, "Max": np.maximum, "Min": np.minimum}
_COUNT = "a number of segments"


def _by_length(rows: Array, lengths: Array) -> Array:
    if rows.dtype.kind in "fc":
        return rows / lengths.astype(rows.dtype)
    wide = f"{rows.dtype.kind}8"
    return divide(rows.astype(wide), lengths.astype(wide)).astype(rows.dtype)


_SCALES: dict[str, Scale | None] = {
    "Sum": None,
    "Mean": _by_length,
    "SqrtN": lambda rows, lengths: rows / np.sqrt(lengths).astype(rows.dtype),
}


def _along_rows(values: Array, rows: Array) -> Array:
    return values.reshape((-1,) + (1,) * (rows.ndim - 1))


def _count_of_sorted(ids: Array, declared: Array | None = None) -> int:
    """The number of segments, once the ids are found to be in order and in range."""
    if (falls := np.flatnonzero(ids[1:] < ids[:-1])).size:
        before, after = ids[falls[0] : falls[0] + 2]
        raise InvalidArgumentError(f"needs sorted segment ids, but {after} follows {before}")
    count = max(int(ids[-1]) + 1, 0) if ids.size else 0
    count = count if declared is None else declared.item()
    checked_indices(ids, count, "segment ids")
    return count


def _reduce_runs(
    combine: np.ufunc,
    rows: Array,
    ids: Array,
    count: int,
    empty: float = 0,
    scale: Scale | None = None,
) -> Array:
    """Combine each run of rows with equal ids. A segment with no rows is filled with `empty`."""
    check_expansion(rows.dtype, (count, *rows.shape[1:]), rows.nbytes)
    result = np.full((count, *rows.shape[1:]), empty, rows.dtype)
    if ids.size:
        starts = np.flatnonzero(np.concatenate([[True], ids[1:] != ids[:-1]]))
        combined = combine.reduceat(rows, starts, 0, rows.dtype)
        if scale:
            combined = scale(combined, _along_rows(np.diff(starts, append=ids.size), rows))
        result[ids[starts]] = combined
    return result


def _reduce_unsorted(
    combine: np.ufunc, rows: Array, ids: Array, count: int, empty: float = 0
) -> Array:
    """Rows with negative ids are dropped."""
    result = np.full((count, *rows.shape[1:]), empty, rows.dtype)
    if rows.size:
        if ids.min() < 0:
            rows, ids = rows[ids >= 0], ids[ids >= 0]
        write_rows(result, 1, checked_indices(ids, count, "segment ids"), rows, combine)
    return result


def _neutral(combine: np.ufunc, dtype: DType) -> float:
    """For Max and Min this is the extreme finite value, and not an infinity."""
    if combine.identity is not None:
        return combine.identity
    if combine is np.maximum:
        return lowest(dtype.numpy)
    return -lowest(dtype.numpy) if dtype.is_floating else np.iinfo(dtype.numpy).max


def _row_shape(data: Fact) -> Shape:
    return data.shape.with_rank_at_least(1, "data")[1:]


@shape_rule(*(f"Segment{name}" for name in (*_COMBINERS, "Mean")))
@shape_rule(*(f"Segment{name}V2" for name in _COMBINERS))
def _sorted_shape(data: Fact, ids: Fact, count: Fact | None = None) -> Shape:
    row = _row_shape(data)
    merge_dims(data.shape[0], ids.shape.with_rank(1, "segment ids")[0], "numbers of rows and ids")
    return Shape([count_from(count, _COUNT) if count else None]) + row


@kernel("SegmentMean", widen=True)
def _segment_mean(data: Array, ids: Array) -> Array:
    return _reduce_runs(np.add, data, ids, _count_of_sorted(ids), scale=_by_length)


def _segment(combine: np.ufunc, data: Array, ids: Array) -> Array:
    return _reduce_runs(combine, data, ids, _count_of_sorted(ids), combine.identity or 0)


def _segment_v2(combine: np.ufunc, data: Array, ids: Array, count: Array, *, T: DType) -> Array:
    return _reduce_runs(combine, data, ids, _count_of_sorted(ids, count), _neutral(combine, T))


@shape_rule(*(f"UnsortedSegment{name}" for name in _COMBINERS))
def _unsorted_shape(data: Fact, ids: Fact, count: Fact) -> Shape:
    segments, rank = count_from(count, _COUNT), ids.shape.rank
    if rank is None:
        return UNKNOWN
    if not data.shape[:rank].is_compatible_with(ids.shape):
        raise ShapeError(
            f"needs data whose shape starts with the ids' {ids.shape}, but got {data.shape}"
        )
    return Shape([segments]) + data.shape[rank:]


def _unsorted_segment(
    combine: np.ufunc, data: Array, ids: Array, count: Array, *, T: DType
) -> Array:
    rows = data.reshape(ids.size, *data.shape[ids.ndim :])
    return _reduce_unsorted(combine, rows, ids.ravel(), int(count), _neutral(combine, T))


def _check_pairs(indices: Fact, ids: Fact) -> None:
    indices.shape.with_rank(1, "indices").merge_with(
        ids.shape.with_rank(1, "segment ids"), "shapes for the indices and the segment ids"
    )


@shape_rule(*(f"SparseSegment{name}{form}" for name in _SCALES for form in ("", "WithNumSegments")))
def _sparse_shape(data: Fact, indices: Fact, ids: Fact, count: Fact | None = None) -> Shape:
    _check_pairs(indices, ids)
    return Shape([count_from(count, _COUNT) if count else None]) + _row_shape(data)


def _sparse_segment(
    scale: Scale | None, data: Array, indices: Array, ids: Array, count: Array | None = None
) -> Array:
    rows = data[checked_indices(indices, len(data))]
    return _reduce_runs(np.add, rows, ids, _count_of_sorted(ids, count), scale=scale)


@shape_rule(*(f"SparseSegment{name}Grad" for name in _SCALES))
def _dense_gradient_shape(grad: Fact, indices: Fact, ids: Fact, rows: Fact) -> Shape:
    _check_pairs(indices, ids)
    return Shape([count_from(rows, "a number of rows")]) + _row_shape(grad)


@shape_rule(*(f"SparseSegment{name}GradV2" for name in _SCALES))
def _sparse_gradient_shape(grad: Fact, indices: Fact, ids: Fact, rows: Fact) -> tuple[Shape, Shape]:
    return _dense_gradient_shape(grad, indices, ids, rows).with_dim(0, None), Shape([None])


def _shares(scale: Scale | None, grad: Array, indices: Array, ids: Array, rows: Array) -> Array:
    """The gradient of each row that the forward op gathered."""
    checked_indices(indices, int(rows))
    checked_indices(ids, len(grad), "segment ids")
    return scale(grad[ids], _along_rows(np.bincount(ids)[ids], grad)) if scale else grad[ids]


def _dense_gradient(
    scale: Scale | None, grad: Array, indices: Array, ids: Array, rows: Array
) -> Array:
    return _reduce_unsorted(np.add, _shares(scale, grad, indices, ids, rows), indices, int(rows))


def _sparse_gradient(
    scale: Scale | None, grad: Array, indices: Array, ids: Array, rows: Array
) -> tuple[Array, Array]:
    distinct, positions = np.unique(indices, return_inverse=True)
    shares = _shares(scale, grad, indices, ids, rows)
    return _reduce_unsorted(np.add, shares, positions, len(distinct)), distinct


for _name, _combine in _COMBINERS.items():
    kernel(f"Segment{_name}", widen=True)(functools.partial(_segment, _combine))
    kernel(f"Segment{_name}V2", widen=True)(functools.partial(_segment_v2, _combine))
    kernel(f"UnsortedSegment{_name}", widen=True)(functools.partial(_unsorted_segment, _combine))
for _name, _scale in _SCALES.items():
    _op = f"SparseSegment{_name}"
    kernel(_op, f"{_op}WithNumSegments", widen=True)(functools.partial(_sparse_segment, _scale))
    kernel(f"{_op}Grad", widen=True)(functools.partial(_dense_gradient, _scale))
    kernel(f"{_op}GradV2", widen=True)(functools.partial(_sparse_gradient, _scale))
