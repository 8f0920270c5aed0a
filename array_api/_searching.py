"""Sort, search and find distinct elements."""

from __future__ import annotations

from typing import Any, NamedTuple

from .. import ops
from ..graph.operands import as_tensor
from ..graph.tensor import Tensor
from ..ops._axes import flatten, rank_of
from ..schemas.dtypes import int64
from ._dtypes import as_bool, promote
from ._manipulation import take


def sort(x: Any, /, *, axis: int = -1, descending: bool = False, stable: bool = True) -> Tensor:
    """The values in order along an axis."""
    return ops.sort(x, axis, "DESCENDING" if descending else "ASCENDING")


def argsort(x: Any, /, *, axis: int = -1, descending: bool = False, stable: bool = True) -> Tensor:
    """The indices that sort an axis. Equal elements keep their order."""
    return ops.cast(ops.argsort(x, axis, "DESCENDING" if descending else "ASCENDING"), int64)


def searchsorted(x1: Any, x2: Any, /, *, side: str = "left", sorter: Any = None) -> Tensor:
    """Where in the sorted vector x1 each element of x2 would go."""
    x1, x2 = promote(x1 if sorter is None else take(x1, sorter), x2)
    return ops.reshape(ops.searchsorted(x1, flatten(x2), side, int64), ops.shape(x2))


def nonzero(x: Any, /) -> tuple[Tensor, ...]:
    """For each axis, the coordinates of the elements that are not zero."""
    mask = as_bool(x)
    return tuple(ops.unstack(ops.where(mask), rank_of(mask, 1), axis=1))


def _classes(vector: Tensor) -> Tensor:
    """Numbers the distinct elements as they first occur. Each NaN is distinct."""
    if vector.dtype.is_complex:
        vector = _classes(ops.real(vector)) * ops.size(vector, int64) + _classes(ops.imag(vector))
    return ops.unique(ops.stop_gradient(vector), int64)[1]


def isin(x1: Any, x2: Any, /, *, invert: bool = False) -> Tensor:
    """Whether each element of x1 occurs in x2."""
    x1, x2 = promote(x1, x2)
    classes, known = _classes(ops.concat([flatten(x2), flatten(x1)], 0)), ops.size(x2)
    is_found = ops.reshape(classes[known:] <= ops.reduce_max(classes[:known]), ops.shape(x1))
    return ~is_found if invert else is_found


class UniqueAll(NamedTuple):
    values: Tensor
    indices: Tensor
    inverse_indices: Tensor
    counts: Tensor


class UniqueCounts(NamedTuple):
    values: Tensor
    counts: Tensor


class UniqueInverse(NamedTuple):
    values: Tensor
    inverse_indices: Tensor


def unique_all(x: Any, /) -> UniqueAll:
    """The distinct values, where each first occurs, which one each element is, and their counts.

    Real values are sorted, and complex ones come as they first occur.
    """
    x = as_tensor(x)
    vector = flatten(x)
    classes, positions = _classes(vector), ops.range(ops.size(x, int64))
    count = ops.maximum(ops.reduce_max(classes), -1) + 1
    first = ops.math.unsorted_segment_min(positions, classes, count)
    if not x.dtype.is_complex:
        order = argsort(ops.gather(vector, first))
        first, classes = (
            ops.gather(first, order),
            ops.gather(ops.math.invert_permutation(order), classes),
        )
    counts = ops.unsorted_segment_sum(ops.ones_like(classes), classes, count)
    return UniqueAll(ops.gather(vector, first), first, ops.reshape(classes, ops.shape(x)), counts)


def unique_counts(x: Any, /) -> UniqueCounts:
    """The distinct values, and how often each occurs."""
    found = unique_all(x)
    return UniqueCounts(found.values, found.counts)


def unique_inverse(x: Any, /) -> UniqueInverse:
    """The distinct values, and which one each element is."""
    found = unique_all(x)
    return UniqueInverse(found.values, found.inverse_indices)


def unique_values(x: Any, /) -> Tensor:
    """The distinct values."""
    return unique_all(x).values
