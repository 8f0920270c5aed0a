"""Slices and splits."""

from __future__ import annotations

import enum
import functools
import itertools
import operator
from collections.abc import Mapping, Sequence
from typing import Any

from ...schemas.dtypes import Array
from ...schemas.errors import ShapeError
from ...schemas.shapes import UNKNOWN, Dim, Shape, add_dims, merge_dims, normalize_axis
from ..facts import Fact
from ..kernels import kernel
from ..rules import shape_rule
from ..variants import zeros
from .parameters import exact_quotient, integers, lone_integer

_masks_of = operator.itemgetter(
    "begin_mask", "end_mask", "ellipsis_mask", "new_axis_mask", "shrink_axis_mask"
)


class _Entry(enum.Enum):
    """What one position of a strided slice's begin, end and strides stands for."""

    ELLIPSIS = enum.auto()
    NEW_AXIS = enum.auto()
    ITEM = enum.auto()
    RANGE = enum.auto()


@functools.lru_cache(maxsize=1024)
def _entries(count: int, masks: tuple[int, ...]) -> tuple[tuple[_Entry, bool, bool], ...]:
    """Each entry's kind, and whether its begin and its end are left open."""
    if masks[2] & (masks[2] - 1):
        raise ShapeError("cannot slice with more than one ellipsis")
    entries = []
    for position in range(count):
        open_begin, open_end, *flags = (bool(mask >> position & 1) for mask in masks)
        kind = next(itertools.compress(_Entry, [*flags, True]))
        entries.append((kind, open_begin, open_end))
    return tuple(entries)


def strided_index(
    begin: Array, end: Array, strides: Array, attrs: Mapping[str, Any]
) -> tuple[Any, ...]:
    """The numpy index for a slice that `strided_shape` has accepted. `attrs` holds the masks.

    It always has one Ellipsis, so it selects a view and never a scalar.
    """
    index: list[Any] = []
    entries = _entries(len(strides), _masks_of(attrs))
    for (kind, open_begin, open_end), start, stop, step in zip(
        entries, begin.tolist(), end.tolist(), strides.tolist(), strict=True
    ):
        if kind is _Entry.RANGE:
            index.append(slice(None if open_begin else start, None if open_end else stop, step))
        else:
            index.append(start if kind is _Entry.ITEM else None if kind is _Entry.NEW_AXIS else ...)
    return tuple(index) if ... in index else (*index, ...)


def strided_shape(
    shape: Shape, begin: Fact, end: Fact, strides: Fact, attrs: Mapping[str, Any]
) -> Shape:
    """The shape of a strided slice of a tensor of this shape."""
    count = begin.shape.merge_with(end.shape).merge_with(strides.shape).with_rank(1, "bounds")[0]
    starts, stops, steps = (integers(x, "bounds", count) for x in (begin, end, strides))
    if starts is None or stops is None or steps is None or shape.dims is None:
        return UNKNOWN
    entries = _entries(len(steps), _masks_of(attrs))
    indexed = sum(kind in (_Entry.ITEM, _Entry.RANGE) for kind, _, _ in entries)
    if indexed > len(shape):
        raise ShapeError(f"indexes {indexed} axes, but shape {shape} has only {len(shape)}")
    remaining = iter(shape)
    sizes: list[Dim] = []
    for (kind, *is_open), start, stop, step in zip(entries, starts, stops, steps, strict=True):
        if kind is _Entry.ELLIPSIS:
            sizes += itertools.islice(remaining, len(shape) - indexed)
        elif kind is _Entry.NEW_AXIS:
            sizes.append(1)
        elif kind is _Entry.ITEM:
            _check_item(next(remaining), start, step)
        else:
            sizes.append(_range_length(next(remaining), (start, stop), is_open, step))
    return Shape([*sizes, *remaining])


def _check_item(size: Dim, index: Dim, step: Dim) -> None:
    if step is not None and step <= 0:
        raise ShapeError(f"needs a positive stride where it picks one item, but got {step}")
    if size is not None and index is not None and not -size <= index < size:
        raise ShapeError(f"index {index} is out of range for an axis of size {size}")


def _range_length(size: Dim, bounds: Sequence[Dim], is_open: Sequence[bool], step: Dim) -> Dim:
    if step == 0:
        raise ShapeError("needs strides that are not zero")
    pairs = list(zip(bounds, is_open, strict=True))
    if size is None or step is None or (None, False) in pairs:
        return 0 if size == 0 else None
    start, stop = (None if unbounded else bound for bound, unbounded in pairs)
    return len(range(size)[start:stop:step])


def check_strided_update(target: Shape, value: Shape) -> None:
    """Raise unless the value can be broadcast over the slice. An empty slice takes anything."""
    if not target.size or value.rank is None:
        return
    for size, wanted in itertools.zip_longest(reversed(value), reversed(target), fillvalue=1):
        if size not in (1, None, wanted):
            raise ShapeError(f"cannot assign a value of shape {value} to a slice of shape {target}")


@shape_rule("StridedSlice")
def _strided(value: Fact, begin: Fact, end: Fact, strides: Fact, **masks: Any) -> Shape:
    return strided_shape(value.shape, begin, end, strides, masks)


@kernel("StridedSlice")
def _strided_slice(value: Array, begin: Array, end: Array, strides: Array, **masks: Any) -> Array:
    return value[strided_index(begin, end, strides, masks)]


@shape_rule("StridedSliceGrad")
def _unsliced(
    shape: Fact, begin: Fact, end: Fact, strides: Fact, grad: Fact, **masks: Any
) -> Shape:
    whole = shape.as_shape()
    strided_shape(whole, begin, end, strides, masks).merge_with(
        grad.shape, "slice and gradient shapes"
    )
    return whole


@kernel("StridedSliceGrad")
def _strided_slice_grad(
    shape: Array, begin: Array, end: Array, strides: Array, grad: Array, **masks: Any
) -> Array:
    result = zeros(shape.tolist(), grad.dtype)
    result[strided_index(begin, end, strides, masks)] = grad
    return result


@shape_rule("TensorStridedSliceUpdate")
def _updated(
    target: Fact, begin: Fact, end: Fact, strides: Fact, value: Fact, **masks: Any
) -> Shape:
    check_strided_update(strided_shape(target.shape, begin, end, strides, masks), value.shape)
    return target.shape


@kernel("TensorStridedSliceUpdate")
def strided_update(
    target: Array, begin: Array, end: Array, strides: Array, value: Array, **masks: Any
) -> Array:
    """A copy of `target` with the slice replaced."""
    result = target.copy()
    if (part := result[strided_index(begin, end, strides, masks)]).size:
        part[...] = value
    return result


@shape_rule("Slice")
def _sliced(value: Fact, begin: Fact, size: Fact) -> Shape:
    rank = merge_dims(
        begin.shape.merge_with(size.shape).with_rank(1, "begin and size")[0],
        value.shape.rank,
        "numbers of bounds and of axes",
    )
    starts, lengths = integers(begin, "begin", rank), integers(size, "size", rank)
    if starts is None or lengths is None:
        return UNKNOWN
    sizes = []
    for extent, start, length in zip(
        value.shape.with_rank(len(starts)), starts, lengths, strict=True
    ):
        least_stop = (start or 0) + max(length or 0, 0)
        if (start or 0) < 0 or (length or 0) < -1 or (extent is not None and least_stop > extent):
            raise ShapeError(f"cannot take sizes {lengths} from {starts} on in shape {value.shape}")
        if length == -1:
            length = None if extent is None or start is None else extent - start
        sizes.append(length)
    return Shape(sizes)


@kernel("Slice")
def _slice(value: Array, begin: Array, size: Array) -> Array:
    bounds = zip(begin.tolist(), size.tolist(), strict=True)
    index = [slice(start, None if n == -1 else start + n) for start, n in bounds]
    return value[tuple(index)] if index else value


@shape_rule("Split")
def _equal_parts(axis: Fact, value: Fact, *, num_split: int) -> list[Shape]:
    shape, position = value.shape.with_rank_at_least(1), axis.scalar("an axis")
    if shape.rank is None or position is None:
        return [Shape.of_rank(shape.rank)] * num_split
    position = normalize_axis(position, shape.rank)
    size = exact_quotient(shape[position], num_split, f"a size on axis {position}")
    return [shape.with_dim(position, size)] * num_split


@kernel("Split")
def _split(axis: Array, value: Array, *, num_split: int) -> list[Array]:
    position = axis.item()
    return _parts(value, position, [value.shape[position] // num_split] * num_split)


@shape_rule("SplitV")
def _unequal_parts(value: Fact, sizes: Fact, axis: Fact, *, num_split: int) -> list[Shape]:
    shape, position = value.shape.with_rank_at_least(1), lone_integer(axis, "an axis")
    lengths = integers(sizes, "sizes", num_split) or []
    if lengths.count(-1) > 1 or any(n is not None and n < -1 for n in lengths):
        raise ShapeError(f"needs sizes that are not negative, but for one -1, and got {lengths}")
    if shape.rank is None or position is None:
        return [shape if num_split == 1 else Shape.of_rank(shape.rank)] * num_split
    position = normalize_axis(position, shape.rank)
    extent, total = shape[position], add_dims(*(n for n in lengths if n != -1))
    rest = None if extent is None or total is None else extent - total
    if rest is not None and (rest < 0 or (rest > 0 and -1 not in lengths)):
        raise ShapeError(f"cannot split an axis of size {extent} into {lengths}")
    if num_split == 1 and extent is not None:
        return [shape]
    return [shape.with_dim(position, rest if n == -1 else n) for n in lengths]


@kernel("SplitV")
def _split_v(value: Array, sizes: Array, axis: Array) -> list[Array]:
    position, lengths = axis.item(), sizes.tolist()
    if -1 in lengths:
        lengths[lengths.index(-1)] = value.shape[position] - sum(lengths) - 1
    return _parts(value, position, lengths)


def _parts(value: Array, axis: int, lengths: list[int]) -> list[Array]:
    leading = (slice(None),) * (axis % value.ndim)
    bounds = itertools.pairwise(itertools.accumulate(lengths, initial=0))
    return [value[(*leading, slice(start, stop))] for start, stop in bounds]
