"""Ranks, sizes and axes, static where they are known and computed where they are not."""

from __future__ import annotations

import functools
import operator
from collections.abc import Iterable, Sequence
from typing import Any

from ..graph import ops
from ..graph.tensor import Tensor
from ..schemas.dtypes import DType, uint16
from ..schemas.errors import InvalidArgumentError, ShapeError
from ..schemas.shapes import normalize_axis

Size = Any
"""An int, or an int32 scalar tensor."""


def rank_of(x: Tensor, at_least: int = 0) -> int:
    rank = x.shape.with_rank_at_least(at_least).rank
    if rank is None:
        raise ShapeError(
            f"needs to know the rank of {x.describe()}",
            hint="Give it a shape, with None for each unknown size, as ops.ensure_shape does.",
        )
    return rank


def size_of(x: Tensor, axis: int) -> Size:
    size = x.shape[axis]
    return ops.shape(x)[axis] if size is None else size


def sizes_of(x: Tensor) -> list[Size]:
    return [size_of(x, axis) for axis in range(rank_of(x))]


def as_size(value: Any) -> Size:
    if isinstance(getattr(value, "dtype", None), DType):
        return ops.cast(value, "int32")
    try:
        return operator.index(value)
    except TypeError:
        raise ShapeError(f"a size should be an integer, not {value!r:.60}") from None


def product(sizes: Iterable[Size]) -> Size:
    return functools.reduce(operator.mul, sorted(sizes, key=lambda x: type(x) is not int), 1)


def larger(a: Size, b: Size) -> Size:
    return max(a, b) if type(a) is type(b) is int else ops.maximum(a, b)


def smaller(a: Size, b: Size) -> Size:
    return min(a, b) if type(a) is type(b) is int else ops.minimum(a, b)


def as_axes(axis: Any, rank: int) -> list[int]:
    """Distinct axes counted from the front, given one, several, or None for all."""
    given = range(rank) if axis is None else axis if isinstance(axis, Sequence) else [axis]
    axes = [normalize_axis(x, rank) for x in given]
    if len(set(axes)) < len(axes):
        raise ShapeError(f"the axes {axis} name one axis twice")
    return axes


def move_axes(x: Tensor, source: Any, destination: Any, name: str | None = None) -> Tensor:
    """Move some axes to new positions, and keep the order of the others."""
    rank = rank_of(x)
    source, destination = as_axes(source, rank), as_axes(destination, rank)
    if len(source) != len(destination):
        raise ShapeError(f"cannot move the axes {source} to the positions {destination}")
    order = [axis for axis in range(rank) if axis not in source]
    for position, axis in sorted(zip(destination, source, strict=True)):
        order.insert(position, axis)
    return named(x, name) if order == sorted(order) else ops.transpose(x, order, name=name)


def slice_along(x: Tensor, axis: int, start: Any, stop: Any) -> Tensor:
    return x[(*[slice(None)] * normalize_axis(axis, rank_of(x)), slice(start, stop))]


def pad_along(x: Tensor, axis: int, before: Size, after: Size, value: Any = 0) -> Tensor:
    paddings = [[0, 0]] * rank_of(x)
    paddings[normalize_axis(axis, len(paddings))] = [before, after]
    return ops.pad(x, paddings, constant_values=value)


def resize_along(x: Tensor, axis: int, size: Size) -> Tensor:
    """Cut the end of an axis, or pad it with zeros."""
    present = size_of(x, axis)
    if type(present) is type(size) is int and present >= size:
        return x if present == size else slice_along(x, axis, 0, size)
    padded = pad_along(x, axis, 0, larger(size - present, 0))
    sizes: list[Size] = [-1] * rank_of(x)
    sizes[axis] = size
    return ops.slice(padded, [0] * len(sizes), sizes)


def tile(x: Tensor, multiples: Any) -> Tensor:
    """TensorFlow's Tile takes every numeric dtype but uint16."""
    if x.dtype.base is uint16:
        return ops.cast(ops.tile(ops.cast(x, "int16"), multiples), uint16)
    return ops.tile(x, multiples)


def flatten(x: Tensor) -> Tensor:
    return x if x.ndim == 1 else ops.reshape(x, [-1])


def named(x: Tensor, name: str | None) -> Tensor:
    return x if name is None else ops.identity(x, name)


def check_choice(parameter: str, value: Any, choices: Iterable[Any]) -> None:
    if value not in (choices := list(choices)):
        listed = ", ".join(map(repr, choices))
        raise InvalidArgumentError(f"{parameter} should be one of {listed}, not {value!r:.60}")
