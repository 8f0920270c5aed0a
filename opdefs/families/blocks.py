"""Ops that move blocks of an image to and from its batch or channel axis."""

from __future__ import annotations

import math
from collections.abc import Sequence

from ...schemas.dtypes import Array
from ...schemas.errors import ShapeError
from ...schemas.shapes import Dim, Shape, add_dims, multiply_dims
from ..facts import Fact
from ..kernels import kernel
from ..rules import shape_rule
from .padding import pad
from .parameters import exact_quotient, integers, margins

_LANES = 4
"""NCHW_VECT_C keeps this many channels together, on a last axis of their own."""


def _blocks_and_margins(
    shape: Shape, block: Fact | int, amounts: Fact, what: str
) -> list[tuple[Dim, tuple[Dim, Dim]]] | None:
    """The block size and the margins of each spatial axis. A plain size means square images."""
    blocks: list[Dim] | None
    blocks = [block, block] if isinstance(block, int) else integers(block, "a block shape")
    pairs = margins(amounts, what, None if blocks is None else len(blocks))
    if pairs is None:
        return None
    if any(size is not None and size < 1 for size in blocks or ()):
        raise ShapeError(f"needs positive block sizes, but got {blocks}")
    shape.with_rank_at_least(len(pairs) + 1)
    return list(zip(blocks or [None] * len(pairs), pairs, strict=True))


@shape_rule("SpaceToBatchND")
def _batched(value: Fact, block: Fact | int, paddings: Fact) -> Shape:
    shape = value.shape
    axes = _blocks_and_margins(shape, block, paddings, "paddings")
    if axes is None:
        return Shape.of_rank(shape.rank)
    sizes = [
        exact_quotient(add_dims(shape[axis], *pair), size, f"a padded size on axis {axis}")
        for axis, (size, pair) in enumerate(axes, 1)
    ]
    batch = multiply_dims(shape[0], *(size for size, _ in axes))
    return Shape([batch, *sizes]) + shape[len(axes) + 1 :]


@shape_rule("BatchToSpaceND")
def _unbatched(value: Fact, block: Fact | int, crops: Fact) -> Shape:
    shape = value.shape
    axes = _blocks_and_margins(shape, block, crops, "crops")
    if axes is None:
        return Shape.of_rank(shape.rank)
    sizes = [exact_quotient(shape[0], multiply_dims(*(size for size, _ in axes)), "a batch size")]
    for axis, (size, pair) in enumerate(axes, 1):
        whole, cropped = multiply_dims(shape[axis], size), add_dims(*pair)
        if whole is not None and cropped is not None and cropped > whole:
            raise ShapeError(f"cannot crop {cropped} elements from the {whole} on axis {axis}")
        sizes.append(None if whole is None or cropped is None else whole - cropped)
    return Shape(sizes) + shape[len(axes) + 1 :]


@kernel("SpaceToBatchND")
def _space_to_batch(value: Array, block: Array | Sequence[int], paddings: Array) -> Array:
    blocks, end = list(map(int, block)), len(block) + 1
    rest = value.shape[end:]
    padded = pad(value, [(0, 0), *paddings.tolist(), *[(0, 0)] * len(rest)])
    counts = [size // n for size, n in zip(padded.shape[1:end], blocks, strict=True)]
    split = [n for pair in zip(counts, blocks, strict=True) for n in pair]
    order = [*range(2, len(split) + 1, 2), 0, *range(1, len(split), 2), len(split) + 1]
    moved = padded.reshape(len(value), *split, math.prod(rest)).transpose(order)
    return moved.reshape(len(value) * math.prod(blocks), *counts, *rest)


@kernel("BatchToSpaceND")
def _batch_to_space(value: Array, block: Array | Sequence[int], crops: Array) -> Array:
    blocks, end = list(map(int, block)), len(block) + 1
    batch, counts, rest = len(value) // math.prod(blocks), value.shape[1:end], value.shape[end:]
    order = [end - 1, *(n for axis in range(end - 1) for n in (end + axis, axis)), 2 * end - 1]
    moved = value.reshape(*blocks, batch, *counts, math.prod(rest)).transpose(order)
    sizes = [count * n for count, n in zip(counts, blocks, strict=True)]
    kept = [slice(a, size - b) for size, (a, b) in zip(sizes, crops.tolist(), strict=True)]
    return moved.reshape(batch, *sizes, *rest)[(slice(None), *kept)]


@shape_rule("SpaceToBatch")
def _square_batched(value: Fact, paddings: Fact, *, block_size: int) -> Shape:
    return _batched(Fact(value.dtype, value.shape.with_rank(4)), block_size, paddings)


@shape_rule("BatchToSpace")
def _square_unbatched(value: Fact, crops: Fact, *, block_size: int) -> Shape:
    return _unbatched(Fact(value.dtype, value.shape.with_rank(4)), block_size, crops)


@kernel("SpaceToBatch")
def _square_space_to_batch(value: Array, paddings: Array, *, block_size: int) -> Array:
    return _space_to_batch(value, (block_size, block_size), paddings)


@kernel("BatchToSpace")
def _square_batch_to_space(value: Array, crops: Array, *, block_size: int) -> Array:
    return _batch_to_space(value, (block_size, block_size), crops)


def _nhwc_sizes(shape: Shape, data_format: str) -> list[Dim]:
    if data_format == "NHWC":
        return list(shape.with_rank(4))
    if data_format == "NCHW":
        batch, channels, height, width = shape.with_rank(4)
        return [batch, height, width, channels]
    batch, groups, height, width, _ = shape.with_rank(5).merge_with([None] * 4 + [_LANES])
    return [batch, height, width, multiply_dims(groups, _LANES)]


def _shape_in(data_format: str, batch: Dim, height: Dim, width: Dim, channels: Dim) -> Shape:
    if data_format == "NHWC":
        return Shape([batch, height, width, channels])
    if data_format == "NCHW":
        return Shape([batch, channels, height, width])
    return Shape([batch, exact_quotient(channels, _LANES, "a depth"), height, width, _LANES])


def _to_nhwc(value: Array, data_format: str) -> Array:
    if data_format == "NCHW_VECT_C":
        batch, groups, height, width, _ = value.shape
        return value.transpose(0, 2, 3, 1, 4).reshape(batch, height, width, groups * _LANES)
    return value if data_format == "NHWC" else value.transpose(0, 2, 3, 1)


def _from_nhwc(value: Array, data_format: str) -> Array:
    if data_format == "NCHW_VECT_C":
        grouped = value.reshape(*value.shape[:3], value.shape[3] // _LANES, _LANES)
        return grouped.transpose(0, 3, 1, 2, 4)
    return value if data_format == "NHWC" else value.transpose(0, 3, 1, 2)


@shape_rule("SpaceToDepth")
def _deeper(value: Fact, *, block_size: int, data_format: str) -> Shape:
    batch, height, width, channels = _nhwc_sizes(value.shape, data_format)
    height = exact_quotient(height, block_size, "a height")
    width = exact_quotient(width, block_size, "a width")
    return _shape_in(data_format, batch, height, width, multiply_dims(channels, block_size**2))


@shape_rule("DepthToSpace")
def _shallower(value: Fact, *, block_size: int, data_format: str) -> Shape:
    batch, height, width, channels = _nhwc_sizes(value.shape, data_format)
    height, width = multiply_dims(height, block_size), multiply_dims(width, block_size)
    channels = exact_quotient(channels, block_size**2, "a depth")
    return _shape_in(data_format, batch, height, width, channels)


@kernel("SpaceToDepth")
def _space_to_depth(value: Array, *, block_size: int, data_format: str) -> Array:
    images = _to_nhwc(value, data_format)
    batch, height, width, channels = images.shape
    rows, columns, run = height // block_size, width // block_size, block_size * channels
    moved = images.reshape(batch, rows, block_size, columns, run).swapaxes(2, 3)
    return _from_nhwc(moved.reshape(batch, rows, columns, block_size * run), data_format)


@kernel("DepthToSpace")
def _depth_to_space(value: Array, *, block_size: int, data_format: str) -> Array:
    images = _to_nhwc(value, data_format)
    batch, rows, columns, depth = images.shape
    moved = images.reshape(batch, rows, columns, block_size, depth // block_size).swapaxes(2, 3)
    shape = batch, rows * block_size, columns * block_size, depth // block_size**2
    return _from_nhwc(moved.reshape(shape), data_format)
