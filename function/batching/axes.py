"""Shape arithmetic for batching, which is static where it can be and uses ops elsewhere."""

from __future__ import annotations

from typing import Any

import numpy as np

from ...graph import ops
from ...graph.tensor import Tensor


class NotVectorizedError(Exception):
    """A batching rule does not apply to these inputs, so the next rule is tried, or else a loop."""


def rank(x: Any) -> int:
    """The static rank of a tensor or a Fact."""
    if x.shape.rank is None:
        raise NotVectorizedError
    return int(x.shape.rank)


def sizes(x: Tensor) -> list[Any]:
    """The size of each axis: an int if it is static, and otherwise an int32 scalar."""
    static = [x.shape[axis] for axis in range(rank(x))]
    dynamic: Any = ops.shape(x) if None in static else None
    return [dynamic[axis] if size is None else size for axis, size in enumerate(static)]


def prepend(first: Any, vector: Any) -> Any:
    """Put one element, or one row, in front of an integer array or tensor."""
    if not isinstance(first, Tensor) and not isinstance(vector, Tensor):
        return np.concatenate([np.array([first], vector.dtype), vector])
    return ops.concat([ops.cast([first], vector.dtype), vector], 0)


def shifted(axis: Any) -> Any:
    """An example's axes as those of a batch. Negative ones stay as they are."""
    return axis + (ops.cast(axis >= 0, axis.dtype) if isinstance(axis, Tensor) else axis >= 0)


def move_axis(x: Tensor, source: Any, target: int) -> Tensor:
    """Move one axis, keeping the order of the others. The rank may be unknown."""
    if isinstance(source, int) and source == target:
        return x
    if x.ndim is None or isinstance(source, Tensor):
        count = ops.rank(x)
        others = ops.range(count - 1)
        others += ops.cast(others >= source % count, "int32")
        cut = target % count
        return ops.transpose(x, ops.concat([others[:cut], [source % count], others[cut:]], 0))
    order = list(range(x.ndim))
    order.insert(target % x.ndim, order.pop(source))
    return x if order == sorted(order) else ops.transpose(x, order)


def with_unit_axes(x: Tensor, position: int, count: int) -> Tensor:
    """Insert `count` axes of size 1."""
    for _ in range(count):
        x = ops.expand_dims(x, position)
    return x


def merge_leading(x: Tensor) -> Tensor:
    """Fold the first two axes into one."""
    first, second, *rest = sizes(x)
    return ops.reshape(x, [first * second, *rest])


def split_leading(x: Tensor, first: Any, second: Any) -> Tensor:
    """Undo `merge_leading`."""
    return ops.reshape(x, [first, second, *sizes(x)[1:]])
