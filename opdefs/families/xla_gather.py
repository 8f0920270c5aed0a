"""XlaGather, and the index arithmetic that XlaScatter shares with it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ...schemas.dtypes import Array
from ...schemas.errors import ShapeError
from ...schemas.shapes import UNKNOWN, Dim, Shape, merge_dims
from ..facts import Fact
from ..kernels import kernel
from ..rules import shape_rule
from .parameters import integers
from .xla_geometry import other_axes, parse_dimension_numbers


class SliceAxes(NamedTuple):
    """Gather or Scatter dimension numbers: how slices of an operand lie in one array."""

    window: Sequence[int]
    """The axes of that array that run over a slice."""
    collapsed: Sequence[int]
    """The operand's axes along which a slice has one element, and no axis."""
    indexed: Sequence[int]
    """The operand's axis for each component of an index vector."""
    vector_axis: int
    operand_batch: Sequence[int]
    indices_batch: Sequence[int]

    @staticmethod
    def parse(kind: str, attr: str) -> SliceAxes:
        """Parse either message, since both have their fields in this order."""
        numbers = parse_dimension_numbers(kind, attr)
        return SliceAxes(*(getattr(numbers, field.name) for field in numbers.DESCRIPTOR.fields))

    def kept(self, rank: int) -> list[int]:
        """The operand's axes that match `window`."""
        other_axes(rank, [*self.indexed, *self.operand_batch], "indexed dimensions")
        kept = other_axes(rank, [*self.collapsed, *self.operand_batch], "collapsed dimensions")
        if len(kept) != len(self.window) or list(self.window) != sorted(self.window):
            raise ShapeError(f"needs {len(kept)} rising window dimensions, not {list(self.window)}")
        return kept

    def shape(self, operand: Shape, indices: Shape, sizes: Sequence[Dim]) -> Shape:
        """Check slices of these sizes, and give the shape of the array that holds them all."""
        kept = self.kept(len(operand))
        if not 0 <= self.vector_axis <= len(indices):
            raise ShapeError(f"has index_vector_dim {self.vector_axis} for indices of {indices}")
        others = other_axes(
            len(indices) + (self.vector_axis == len(indices)),
            [self.vector_axis, *self.indices_batch],
            "dimensions of the indices",
        )
        length = (*indices, 1)[self.vector_axis]
        merge_dims(length, len(self.indexed), "lengths of an index vector and of its map")
        Shape(indices[i] for i in self.indices_batch).merge_with(
            [operand[i] for i in self.operand_batch], "batch dimensions"
        )
        for size, extent in zip(sizes, operand, strict=True):
            if size is not None and (size < 0 or (extent is not None and size > extent)):
                raise ShapeError(f"cannot fit a slice of sizes {list(sizes)} in shape {operand}")
        counts = [indices[i] for i in sorted([*others, *self.indices_batch])]
        rank = len(counts) + len(self.window)
        by_axis = dict(zip(other_axes(rank, self.window, "window dimensions"), counts, strict=True))
        by_axis |= zip(self.window, (sizes[i] for i in kept), strict=True)
        return Shape(by_axis[axis] for axis in range(rank))

    def starts(self, rank: int, indices: Array) -> list[Array]:
        """Where each slice starts along each of the operand's axes."""
        if self.vector_axis == indices.ndim:
            indices = indices[..., None]
        vectors = np.moveaxis(indices, self.vector_axis, 0).astype(np.int64)
        starts = [np.zeros(vectors.shape[1:], np.int64)] * rank
        for axis, component in zip(self.indexed, vectors, strict=True):
            starts[axis] = component
        grids = np.indices(vectors.shape[1:], sparse=True)
        for axis, source in zip(self.operand_batch, self.indices_batch, strict=True):
            starts[axis] = starts[axis] + grids[source - (source > self.vector_axis)]
        return starts


@shape_rule("XlaGather")
def _gathered_shape(x: Fact, indices: Fact, slice_sizes: Fact, *, dimension_numbers: str) -> Shape:
    axes = SliceAxes.parse("Gather", dimension_numbers)
    sizes = integers(slice_sizes, "slice sizes", x.shape.rank)
    if sizes is None or indices.shape.rank is None:
        return UNKNOWN
    shape = axes.shape(x.shape.with_rank(len(sizes)), indices.shape, sizes)
    dropped = [sizes[axis] for axis in (*axes.collapsed, *axes.operand_batch)]
    if not set(dropped) <= ({1, None} if shape.size else {0, 1, None}):
        raise ShapeError(f"needs size 1 along collapsed dimensions, but got sizes {sizes}")
    return shape


@kernel("XlaGather")
def _gather(x: Array, indices: Array, slice_sizes: Array, *, dimension_numbers: str) -> Array:
    """A start that is out of range moves, so that its slice fits."""
    axes, sizes = SliceAxes.parse("Gather", dimension_numbers), slice_sizes.tolist()
    shape = axes.shape(Shape(x.shape), Shape(indices.shape), sizes)
    if not (shape.size and x.ndim):
        return np.broadcast_to(x if shape.size else np.zeros((), x.dtype), shape.sizes)
    bounds = zip(axes.starts(x.ndim, indices), x.shape, sizes, strict=True)
    starts = tuple(np.clip(start, 0, extent - size) for start, extent, size in bounds)
    slices = np.lib.stride_tricks.sliding_window_view(x, sizes)[starts]
    slices = slices.reshape((*np.shape(starts[0]), *(sizes[i] for i in axes.kept(x.ndim))))
    return np.moveaxis(slices, range(np.ndim(starts[0]), slices.ndim), axes.window)
