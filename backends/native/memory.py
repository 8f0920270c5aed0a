"""Buffers, and strided views of them. Offsets and strides count elements."""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import numpy.typing as npt

Array: TypeAlias = npt.NDArray[Any]
Dims: TypeAlias = tuple[int, ...]

MAX_ELEMENTS = 2**31 - 1  # Offset tables hold int32.


class UnsupportedError(Exception):
    """Something cannot be compiled and stays on numpy. The message says why."""


@dataclass(frozen=True)
class Recipe:
    """The contents of a constant. Those with equal recipes are stored once in a program."""

    function: Callable[..., Array]
    arguments: tuple[Hashable, ...]

    def __call__(self) -> Array:
        return self.function(*self.arguments)


@dataclass(eq=False)
class Buffer:
    """A flat array. A constant's `contents` are computed only when a program is assembled."""

    dtype: str
    size: int
    contents: Callable[[], Array] | None = None

    def __post_init__(self) -> None:
        if self.size > MAX_ELEMENTS:
            raise UnsupportedError(f"a tensor has more than {MAX_ELEMENTS} elements")

    @property
    def nbytes(self) -> int:
        return self.size * np.dtype(self.dtype).itemsize


class View(NamedTuple):
    """Part of a buffer as a tensor. An axis of one element has stride 0, so views compare well."""

    buffer: Buffer
    offset: int
    shape: Dims
    strides: Dims

    @property
    def dtype(self) -> str:
        return self.buffer.dtype

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def reach(self) -> int:
        """One more than the highest offset."""
        axes = zip(self.shape, self.strides, strict=True)
        return self.offset + 1 + sum((extent - 1) * max(stride, 0) for extent, stride in axes)

    @property
    def nbytes(self) -> int:
        """Estimate the memory that it covers. Windows overlap, and slices skip."""
        axes = list(zip(self.shape, map(abs, self.strides), strict=True))
        span = 1 + sum((extent - 1) * stride for extent, stride in axes)
        count = min(span, math.prod(extent for extent, stride in axes if stride))
        return count * np.dtype(self.dtype).itemsize

    @property
    def is_constant(self) -> bool:
        return self.buffer.contents is not None

    def restrided(self, shape: Sequence[int], strides: Sequence[int], shift: int = 0) -> View:
        """Make any other view of the buffer. Every view comes from here, so none overruns it."""
        axes = list(zip(shape, strides, strict=True))
        offset = self.offset + shift
        lowest = offset + sum((extent - 1) * stride for extent, stride in axes if stride < 0)
        highest = offset + sum((extent - 1) * stride for extent, stride in axes if stride > 0)
        if min(shape, default=1) < 1:
            raise UnsupportedError("a tensor is empty")
        if lowest < 0 or highest >= self.buffer.size:
            raise UnsupportedError("its operands' sizes do not fit together")
        tidy = tuple(stride if extent > 1 else 0 for extent, stride in axes)
        return View(self.buffer, offset, tuple(shape), tidy)

    def whole(self) -> View:
        """View all of the buffer, flat."""
        return self.restrided([self.buffer.size], [1], -self.offset)

    def transposed(self, order: Sequence[int]) -> View:
        if sorted(order) != list(range(self.rank)):
            raise UnsupportedError("its axes are not a permutation")
        shape, strides = (tuple(part[axis] for axis in order) for part in self[2:])
        return View(self.buffer, self.offset, shape, strides)

    def sliced(self, axis: int, start: int, count: int, step: int = 1) -> View:
        ends = (start, start + (count - 1) * step)
        if min(ends) < 0 or max(ends) >= self.shape[axis]:
            raise UnsupportedError("a slice is empty or out of range")
        shape, strides = list(self.shape), list(self.strides)
        shape[axis], strides[axis] = count, strides[axis] * step
        return self.restrided(shape, strides, start * self.strides[axis])

    def item(self, axis: int, index: int) -> View:
        """Select one position along an axis, and drop the axis."""
        return self.sliced(axis, index, 1).axes([a for a in range(self.rank) if a != axis])

    def axes(self, kept: Sequence[int]) -> View:
        """Keep these axes, in this order, and the first position along the others."""
        return self.restrided([self.shape[a] for a in kept], [self.strides[a] for a in kept])

    def broadcast(self, shape: Sequence[int]) -> View:
        extra = len(shape) - self.rank
        if extra < 0 or any(
            own not in (1, wanted) for own, wanted in zip(self.shape, shape[extra:], strict=True)
        ):
            raise UnsupportedError("its operands' shapes do not broadcast")
        return self.restrided(shape, (0,) * extra + self.strides)

    def try_reshape(self, shape: Sequence[int]) -> View | None:
        """Give the same elements another shape, unless that needs a copy."""
        if math.prod(shape) != self.size:
            return None
        (merged,) = coalesce([self])
        runs = list(zip(merged.shape, merged.strides, strict=True))
        strides: list[int] = []
        left, stride = 1, 0
        for extent in reversed(shape):
            if left == 1 and extent > 1:
                left, stride = runs.pop()
            if left % extent:
                return None
            strides.append(stride)
            left, stride = left // extent, stride * extent
        return self.restrided(shape, strides[::-1])

    def reshaped(self, shape: Sequence[int]) -> View:
        view = self.try_reshape(shape)
        if view is None:
            raise UnsupportedError("its operands' sizes do not fit together")
        return view

    def memory_order(self) -> list[int]:
        """List the axes from the longest stride to the shortest, after those that have none."""
        return sorted(range(self.rank), key=lambda axis: -abs(self.strides[axis]) or -math.inf)

    def over(self, flat: Array) -> Array:
        """Apply the view to a contiguous array that stands for the buffer."""
        strides = [stride * flat.itemsize for stride in self.strides]
        return np.lib.stride_tricks.as_strided(flat.reshape(-1)[self.offset :], self.shape, strides)

    def read(self) -> Array:
        """Compute a constant's value."""
        if self.buffer.contents is None:
            raise UnsupportedError("an operand that must be constant is not")
        return self.over(np.ascontiguousarray(self.buffer.contents()))


def check_addressable(shape: Sequence[int]) -> None:
    """Offset tables, and the division of a position into coordinates, have 32 bits."""
    if math.prod(shape) >= 1 << 31:
        raise UnsupportedError("a tensor has 2**31 elements or more")


def allocate(dtype: str, shape: Sequence[int], contents: Callable[[], Array] | None = None) -> View:
    """Make a new buffer and its row-major view."""
    check_addressable(shape)
    strides = [math.prod(shape[axis + 1 :]) for axis in range(len(shape))]
    return View(Buffer(dtype, math.prod(shape), contents), 0, (), ()).restrided(shape, strides)


def allocate_in_order(dtype: str, shape: Sequence[int], order: Sequence[int]) -> View:
    """Make a new buffer whose axes lie in memory in the given order."""
    return allocate(dtype, [shape[axis] for axis in order]).transposed(inverse(order))


def constant(array: Array) -> View:
    return allocate(array.dtype.name, array.shape, lambda: array)


def inverse(order: Sequence[int]) -> list[int]:
    """Return the permutation that undoes `order`."""
    return sorted(range(len(order)), key=order.__getitem__)


def coalesce(views: Sequence[View], keep_last: int = 0) -> list[View]:
    """Merge the neighbouring axes that are contiguous in all views, and drop unit axes."""
    split = views[0].rank - keep_last
    shape: list[int] = []
    strides: list[list[int]] = []  # For each axis, a stride for each view.
    for axis, extent in enumerate(views[0].shape):
        steps = [view.strides[axis] for view in views]
        if axis < split and extent == 1:
            continue
        if axis < split and shape and strides[-1] == [step * extent for step in steps]:
            shape[-1] *= extent
            strides[-1] = steps
        else:
            shape.append(extent)
            strides.append(steps)
    return [
        View(view.buffer, view.offset, tuple(shape), tuple(steps[position] for steps in strides))
        for position, view in enumerate(views)
    ]


def offsets(shape: Dims, strides: Dims) -> Array:
    """List the offset of every position, in row-major order."""
    table = np.zeros(1, np.int32)
    for extent, stride in zip(shape, strides, strict=True):
        table = (table[:, None] + np.arange(extent, dtype=np.int32) * stride).reshape(-1)
    return table


def ceil_div(dividend: int, divisor: int) -> int:
    return -(-dividend // divisor)
