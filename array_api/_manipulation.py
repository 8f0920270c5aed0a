"""Reshape, join, split and index arrays."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Iterator, Sequence
from typing import Any

from .. import ops
from ..graph.indexing import from_the_front
from ..graph.operands import as_tensor
from ..graph.tensor import Operand, Tensor
from ..ops import _axes
from ..ops._axes import as_axes, as_size, flatten, move_axes, rank_of, sizes_of
from ..schemas.errors import InvalidArgumentError, ShapeError
from ..schemas.shapes import Dim, Shape, normalize_axis
from ._dtypes import promote


class _AxisError(ShapeError, IndexError, ValueError):
    """Also what the standard asks some functions to raise."""


@contextlib.contextmanager
def _standard_errors() -> Iterator[None]:
    try:
        yield
    except ShapeError as error:
        raise _AxisError(error.message, hint=error.hint) from None


def as_sizes(shape: Any) -> Any:
    """A shape whose sizes are integers or scalar tensors, as the input of an op."""
    if isinstance(shape, Operand) and shape.ndim != 0:
        return shape
    sizes = list(shape) if isinstance(shape, Sequence) else [shape]
    if any(size is None for size in sizes):
        raise ShapeError(
            f"the shape {shape} has a size that is not known while tracing",
            hint="Use ops.shape(x)[axis] for it, or a function such as zeros_like.",
        )
    return [as_size(size) for size in sizes]


def reshape(x: Any, /, shape: Any, *, copy: bool | None = None) -> Tensor:
    """The same elements in another shape, in which one size may be -1 or None."""
    if isinstance(shape, Sequence):
        is_open = [size is None or (type(size) is int and size == -1) for size in shape]
        if sum(is_open) == 1:
            shape = [-1 if size is None else size for size in shape]
    return ops.reshape(x, as_sizes(shape))


def broadcast_to(x: Any, /, shape: Any) -> Tensor:
    """Repeat an array to a shape."""
    return ops.broadcast_to(x, as_sizes(shape))


def broadcast_shapes(*shapes: Sequence[Dim]) -> tuple[Dim, ...]:
    """The shape that several broadcast to."""
    with _standard_errors():
        return tuple(functools.reduce(ops.broadcast_static_shape, shapes, Shape(())))


def broadcast_arrays(*arrays: Any) -> tuple[Tensor, ...]:
    """The arrays, each repeated to the shape that they broadcast to."""
    tensors = [as_tensor(x) for x in arrays]
    static = functools.reduce(Shape.broadcast, [x.shape for x in tensors], Shape(()))
    if static.is_fully_defined:
        return tuple(x if x.shape == static else ops.broadcast_to(x, static) for x in tensors)
    sizes = functools.reduce(ops.broadcast_dynamic_shape, map(ops.shape, tensors))
    return tuple(ops.ensure_shape(ops.broadcast_to(x, sizes), static) for x in tensors)


def broadcast_batches(a: Tensor, b: Tensor, kept: int) -> tuple[Tensor, Tensor]:
    """Broadcast all axes but the last `kept`."""
    static = a.shape[:-kept].broadcast(b.shape[:-kept])
    if static.is_fully_defined and a.shape[:-kept] == b.shape[:-kept]:
        return a, b
    batch = ops.broadcast_dynamic_shape(sizes_of(a)[:-kept], sizes_of(b)[:-kept])

    def broadcast(x: Tensor) -> Tensor:
        sizes = ops.concat([batch, sizes_of(x)[-kept:]], 0)
        return ops.ensure_shape(ops.broadcast_to(x, sizes), static + x.shape[-kept:])

    return broadcast(a), broadcast(b)


def concat(arrays: Sequence[Any], /, *, axis: int | None = 0) -> Tensor:
    """Join arrays along an axis that they have, or flattened if it is None."""
    tensors = promote(*arrays)
    return ops.concat([flatten(x) for x in tensors] if axis is None else tensors, axis or 0)


def stack(arrays: Sequence[Any], /, *, axis: int = 0) -> Tensor:
    """Join arrays of one shape along a new axis."""
    return ops.stack(promote(*arrays), axis)


def unstack(x: Any, /, *, axis: int = 0) -> tuple[Tensor, ...]:
    """The slices along an axis, whose size must be known."""
    return tuple(ops.unstack(x, axis=axis))


def expand_dims(x: Any, /, axis: int | Sequence[int] = 0) -> Tensor:
    """Insert axes of size 1, at the given positions of the result."""
    x = as_tensor(x)
    with _standard_errors():
        axes = as_axes(axis, rank_of(x) + (len(axis) if isinstance(axis, Sequence) else 1))
    return functools.reduce(ops.expand_dims, sorted(axes), x)


def squeeze(x: Any, /, axis: int | Sequence[int]) -> Tensor:
    """Remove the given axes of size 1."""
    x = as_tensor(x)
    axes = as_axes(axis, rank_of(x))
    if any(x.shape[at] not in (1, None) for at in axes):
        raise _AxisError(f"cannot squeeze axis {axis} of {x.describe()}, whose size is not 1")
    return ops.squeeze(x, axes) if axes else x


def flip(x: Any, /, *, axis: int | Sequence[int] | None = None) -> Tensor:
    """Reverse the order along some axes, or all."""
    x = as_tensor(x)
    return ops.reverse(x, as_axes(axis, rank_of(x)))


def moveaxis(x: Any, source: int | Sequence[int], destination: int | Sequence[int], /) -> Tensor:
    """Move some axes to new positions."""
    return move_axes(as_tensor(x), source, destination)


def permute_dims(x: Any, /, axes: Sequence[int]) -> Tensor:
    """Put the axes in another order."""
    return ops.transpose(x, as_axes(axes, len(axes)))


def repeat(x: Any, repeats: Any, /, *, axis: int | None = None) -> Tensor:
    """Repeat each slice along an axis, or each element."""
    return ops.repeat(x, repeats, axis)


def roll(x: Any, /, shift: Any, *, axis: int | Sequence[int] | None = None) -> Tensor:
    """Shift the elements along some axes, or in their flat order, wrapping around."""
    x = as_tensor(x)
    if axis is None:
        return ops.reshape(ops.roll(flatten(x), shift, 0), ops.shape(x))
    axes = list(axis) if isinstance(axis, Sequence) else [axis]
    shifts = shift if isinstance(shift, Sequence) else [shift] * len(axes)
    return ops.roll(x, shifts, axes) if axes else x


def tile(x: Any, repetitions: Sequence[Any], /) -> Tensor:
    """Repeat a whole array a number of times along each axis."""
    x = as_tensor(x)
    missing = len(repetitions) - rank_of(x)
    return _axes.tile(expand_dims(x, range(missing)), [*[1] * -missing, *as_sizes(repetitions)])


def take(x: Any, indices: Any, /, *, axis: int | None = None) -> Tensor:
    """The slices at some indices along an axis, which a vector need not name."""
    x = as_tensor(x)
    if axis is None and x.ndim != 1:
        raise InvalidArgumentError(f"take needs an axis for {x.describe()}")
    return ops.gather(x, from_the_front(as_tensor(indices), x, axis or 0), axis=axis or 0)


def take_along_axis(x: Any, indices: Any, /, *, axis: int = -1) -> Tensor:
    """For each position on the other axes, the elements at its own indices along an axis."""
    x, indices = as_tensor(x), as_tensor(indices)
    indices.shape.with_rank(rank_of(x), "indices")
    last, axis = rank_of(x) - 1, normalize_axis(axis, rank_of(x))
    x, indices = move_axes(x, axis, -1), move_axes(from_the_front(indices, x, axis), axis, -1)
    x, indices = broadcast_batches(x, indices, 1)
    return move_axes(ops.gather(x, indices, axis=last, batch_dims=last), -1, axis)
