"""Ranges and one-hot codes."""

from __future__ import annotations

import math

import numpy as np

from ...schemas.dtypes import Array
from ...schemas.errors import InvalidArgumentError, ShapeError
from ...schemas.shapes import UNKNOWN, Shape
from ..facts import Fact
from ..kernels import kernel, quiet_context
from ..rules import shape_rule
from .parameters import count_from, inserted


@shape_rule("Range")
def _range_shape(start: Fact, limit: Fact, delta: Fact) -> Shape:
    for bound in (start, limit, delta):
        if bound.shape.with_rank_at_most(1, "bounds").size not in (1, None):
            raise ShapeError(f"needs scalar bounds, but got shape {bound.shape}")
    known = [value for x in (start, limit, delta) if (value := x.value) is not None]
    return Shape([quiet_context().run(_range_length, *known) if len(known) == 3 else None])


def _range_length(start: Array, limit: Array, delta: Array) -> int:
    first, last, step = start.item(), limit.item(), delta.item()
    if not ((step > 0 and first <= last) or (step < 0 and first >= last)):
        raise InvalidArgumentError(f"cannot count from {first} to {last} in steps of {step}")
    # Floats are divided in their own precision, which decides whether the last one is included.
    steps = -((first - last) // step) if type(step) is int else ((limit - start) / delta).item()
    if not steps < 1 << 63:
        raise InvalidArgumentError(f"there are too many steps of {step} from {first} to {last}")
    return math.ceil(steps)


@kernel("Range")
def _range(start: Array, limit: Array, delta: Array) -> Array:
    if start.dtype.kind in "iu":
        first, step = start.item(), delta.item()
        stop = first + step * len(range(first, limit.item(), step))
        return np.arange(first, stop, step, dtype=start.dtype)
    return start + np.arange(_range_length(start, limit, delta)).astype(start.dtype) * delta


@shape_rule("LinSpace")
def _spaced_shape(start: Fact, stop: Fact, count: Fact) -> Shape:
    start.shape.with_rank(0, "a start")
    stop.shape.with_rank(0, "a stop")
    length = count.scalar("a count")
    if length is not None and length <= 0:
        raise ShapeError(f"needs a positive count, but got {length}")
    return Shape([length])


@kernel("LinSpace", widen=True)
def _lin_space(start: Array, stop: Array, count: Array) -> Array:
    last = count.item() - 1
    result = start + (stop - start) / max(last, 1) * np.arange(last + 1, dtype=start.dtype)
    result[last] = stop
    result[0] = start
    return result


@shape_rule("OneHot")
def _one_hot_shape(indices: Fact, depth: Fact, on: Fact, off: Fact, *, axis: int) -> Shape:
    on.shape.with_rank(0, "an on_value")
    off.shape.with_rank(0, "an off_value")
    size, rank = count_from(depth, "a depth"), indices.shape.rank
    if rank is None:
        return UNKNOWN
    if not -1 <= axis <= rank:
        raise ShapeError(f"needs an axis from -1 to {rank}, but got {axis}")
    return inserted(indices.shape, rank if axis == -1 else axis, size)


@kernel("OneHot")
def _one_hot(indices: Array, depth: Array, on: Array, off: Array, *, axis: int) -> Array:
    size, axis = depth.item(), axis % (indices.ndim + 1)
    before, after = indices.shape[:axis], indices.shape[axis:]
    table = indices.reshape(math.prod(before), math.prod(after))
    result = np.full((len(table), size, table.shape[1]), off, off.dtype)
    rows, columns = np.nonzero((table >= 0) & (table < size))
    result[rows, table[rows, columns], columns] = on
    return result.reshape((*before, size, *after))
