"""Ops that pad, reverse and rotate axes."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from ...schemas.dtypes import Array
from ...schemas.errors import ShapeError
from ...schemas.shapes import UNKNOWN, Dim, Shape, add_dims, merge_dims, normalize_axis
from ..facts import Fact
from ..kernels import kernel
from ..rules import shape_rule
from ..variants import zeros
from .gather import checked_indices
from .parameters import integers, margins


@shape_rule("Pad", "PadV2")
def _padded(value: Fact, paddings: Fact, fill: Fact | None = None) -> Shape:
    if fill is not None:
        fill.shape.with_rank(0, "a constant")
    amounts = margins(paddings, "paddings", value.shape.rank)
    if amounts is None:
        return UNKNOWN
    shape = value.shape.with_rank(len(amounts))
    return Shape(add_dims(size, *pair) for size, pair in zip(shape, amounts, strict=True))


def pad(value: Array, amounts: Sequence[Sequence[int]], fill: Array | None = None) -> Array:
    """Add elements before and after each axis; by default, zeros."""
    shape, inside = [], []
    for size, (before, after) in zip(value.shape, amounts, strict=True):
        shape.append(before + size + after)
        inside.append(slice(before, before + size))
    if tuple(shape) == value.shape:
        return value
    result = np.empty(shape, value.dtype)
    result[tuple(inside)] = value
    fill = zeros((), value.dtype) if fill is None else fill
    for axis, part in enumerate(inside):
        if part.start:
            result[(*inside[:axis], slice(part.start))] = fill
        if part.stop < shape[axis]:
            result[(*inside[:axis], slice(part.stop, None))] = fill
    return result


@kernel("Pad", "PadV2")
def _pad(value: Array, paddings: Array, fill: Array | None = None) -> Array:
    return pad(value, paddings.tolist(), fill)


def _check_mirrored(size: Dim, amounts: tuple[Dim, Dim], mode: str) -> None:
    widest = max(amount or 0 for amount in amounts)
    if size is not None and widest > size - (mode == "REFLECT"):
        raise ShapeError(
            f"cannot mirror {widest} elements of an axis of size {size} in mode {mode}"
        )


@shape_rule("MirrorPad")
def _mirror_padded(value: Fact, paddings: Fact, *, mode: str) -> Shape:
    for axis, pair in enumerate(margins(paddings, "paddings", value.shape.rank) or ()):
        _check_mirrored(value.shape[axis], pair, mode)
    return _padded(value, paddings)


def _mirrors(size: int, before: int, after: int, mode: str) -> list[tuple[slice, slice]]:
    """Each margin of a padded axis of this size, and the part whose mirror image it is."""
    gap, end = int(mode == "REFLECT"), size - after
    pairs = [
        (slice(0, before), slice(before + gap, 2 * before + gap)),
        (slice(end, size), slice(end - gap - after, end - gap)),
    ]
    return [(margin, source) for margin, source in pairs if margin.start < margin.stop]


@kernel("MirrorPad")
def _mirror_pad(value: Array, paddings: Array, *, mode: str) -> Array:
    amounts = paddings.tolist()
    result = pad(value, amounts)
    for axis, (before, after) in enumerate(amounts):
        view = result.swapaxes(0, axis)
        for margin, source in _mirrors(len(view), before, after, mode):
            view[margin] = view[source][::-1]
    return result


@shape_rule("MirrorPadGrad")
def _unpadded(grad: Fact, paddings: Fact, *, mode: str) -> Shape:
    amounts = margins(paddings, "paddings", grad.shape.rank)
    if amounts is None:
        return UNKNOWN
    sizes = []
    for size, pair in zip(grad.shape.with_rank(len(amounts)), amounts, strict=True):
        total = add_dims(*pair)
        sizes.append(None if size is None or total is None else size - total)
        _check_mirrored(sizes[-1], pair, mode)
    return Shape(sizes)


@kernel("MirrorPadGrad")
def _mirror_pad_grad(grad: Array, paddings: Array, *, mode: str) -> Array:
    result = grad.copy()
    for axis, (before, after) in enumerate(paddings.tolist()):
        view = result.swapaxes(0, axis)
        for margin, source in _mirrors(len(view), before, after, mode):
            view[source] += view[margin][::-1]
        result = view[before : len(view) - after].swapaxes(0, axis)
    return result


@shape_rule("Reverse")
def _reversed_by_flags(value: Fact, flags: Fact) -> Shape:
    if value.shape.rank != 0:
        count = flags.shape.with_rank(1, "dims")[0]
        merge_dims(count, value.shape.rank, "numbers of dims and of axes")
    return value.shape


@kernel("Reverse")
def _reverse(value: Array, flags: Array) -> Array:
    return _reverse_v2(value, np.flatnonzero(flags))


@shape_rule("ReverseV2")
def _reversed(value: Fact, axes: Fact) -> Shape:
    rank = value.shape.rank
    if rank and value.shape.size != 0:
        named = [normalize_axis(x, rank) for x in integers(axes, "axes") or () if x is not None]
        if len(set(named)) < len(named):
            raise ShapeError(f"needs axes that differ, but got {named}")
    return value.shape


@kernel("ReverseV2")
def _reverse_v2(value: Array, axes: Array) -> Array:
    if value.size <= 1:
        return value
    index = [slice(None)] * value.ndim
    for axis in axes.tolist():
        index[axis] = slice(None, None, -1)
    return value[tuple(index)]


@shape_rule("ReverseSequence")
def _reversed_sequences(value: Fact, lengths: Fact, *, seq_dim: int, batch_dim: int) -> Shape:
    if seq_dim == batch_dim or min(seq_dim, batch_dim) < 0:
        raise ShapeError(f"needs two different axes from 0 up, but got {seq_dim} and {batch_dim}")
    shape = value.shape.with_rank_at_least(max(seq_dim, batch_dim) + 1)
    count = lengths.shape.with_rank(1, "lengths")[0]
    return shape.with_dim(batch_dim, merge_dims(shape[batch_dim], count, "batch sizes"))


@kernel("ReverseSequence")
def _reverse_sequence(value: Array, lengths: Array, *, seq_dim: int, batch_dim: int) -> Array:
    steps = np.arange(value.shape[seq_dim])
    ends = checked_indices(lengths, len(steps) + 1, "seq_lengths")[:, None]
    sources = np.where(steps < ends, ends - 1 - steps, steps)
    sequences = np.moveaxis(value, (batch_dim, seq_dim), (0, 1))
    result = sequences[np.arange(len(ends))[:, None], sources]
    return np.moveaxis(result, (0, 1), (batch_dim, seq_dim))


@shape_rule("Roll")
def _rolled(value: Fact, shifts: Fact, axes: Fact) -> Shape:
    shape = value.shape.with_rank_at_least(1)
    shifts.shape.merge_with(axes.shape, "shapes for shift and axis").with_rank_at_most(1, "a shift")
    for axis in axes.elements() or ():
        if axis is not None and shape.rank is not None:
            normalize_axis(axis, shape.rank)
    return shape


@kernel("Roll")
def _roll(value: Array, shifts: Array, axes: Array) -> Array:
    return np.roll(value, shifts.tolist(), axes.tolist()) if axes.size else value
