"""XLA's slices of a fixed size at a computed place. The start moves so that the slice fits."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from ...schemas.dtypes import Array
from ...schemas.errors import ShapeError
from ...schemas.shapes import UNKNOWN, Dim, Shape, merge_dims
from ..facts import Fact
from ..kernels import kernel
from ..rules import shape_rule
from .parameters import integers


def _rank(value: Fact, starts: Fact) -> Dim:
    count = starts.shape.with_rank(1, "start indices")[0]
    return merge_dims(count, value.shape.rank, "numbers of start indices and of axes")


def _check_fits(part: Sequence[Dim], whole: Shape) -> None:
    for size, extent in zip(part, whole.with_rank(len(part)), strict=True):
        if size is not None and (size < 0 or (extent is not None and size > extent)):
            raise ShapeError(f"cannot fit a slice of sizes {list(part)} in shape {whole}")


def _window(shape: Sequence[int], starts: Array, sizes: Sequence[int]) -> tuple[Any, ...]:
    axes = zip(shape, starts.tolist(), sizes, strict=True)
    firsts = [min(max(start, 0), extent - size) for extent, start, size in axes]
    return (*(slice(first, first + size) for first, size in zip(firsts, sizes, strict=True)), ...)


@shape_rule("XlaDynamicSlice")
def _slice_shape(value: Fact, starts: Fact, sizes: Fact) -> Shape:
    lengths = integers(sizes, "sizes", _rank(value, starts))
    if lengths is None:
        return UNKNOWN
    _check_fits(lengths, value.shape)
    return Shape(lengths)


@kernel("XlaDynamicSlice")
def _slice(value: Array, starts: Array, sizes: Array) -> Array:
    return value[_window(value.shape, starts, sizes.tolist())]


@shape_rule("XlaDynamicUpdateSlice")
def _updated_shape(value: Fact, update: Fact, starts: Fact) -> Shape:
    rank = merge_dims(_rank(value, starts), update.shape.rank, "ranks of the input and the update")
    if rank is None:
        return UNKNOWN
    _check_fits(list(update.shape.with_rank(rank)), value.shape)
    return value.shape.with_rank(rank)


@kernel("XlaDynamicUpdateSlice")
def _update_slice(value: Array, update: Array, starts: Array) -> Array:
    result = value.copy()
    result[_window(value.shape, starts, update.shape)] = update
    return result
