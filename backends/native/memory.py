"""Buffers, and strided views of them. Offsets and strides count elements."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import numpy.typing as npt

from .sizes import MAX_SIZE, Size, any_open, estimate, example_of, is_guess, is_open, same

Array: TypeAlias = npt.NDArray[Any]
Dims: TypeAlias = tuple[int, ...]


class UnsupportedError(Exception):
    """Something cannot be compiled and stays on numpy. The message says why."""


class MisfitError(UnsupportedError):
    """It cannot be compiled for these sizes, though it might be for others."""

    def __init__(self, message: str = "its operands' sizes do not fit together") -> None:
        super().__init__(message)


@dataclass(frozen=True)
class Recipe:
    """The contents of a constant. Those with equal recipes are stored once in a program.

    If its arguments, or plain tuples among them, hold open sizes, it is computed for each shape.
    """

    function: Callable[..., Array]
    arguments: tuple[Hashable, ...]
    is_rarely_read: bool = False

    def __call__(self) -> Array:
        return self.function(*self.arguments)

    def open_sizes(self) -> list[int]:
        items: list[Any] = list(self.arguments)
        for item in items:
            items += item if type(item) is tuple else ()
        return list(filter(is_open, items))

    def for_values(self, values: Mapping[Any, int]) -> Array:
        """Compute it, given the value of each open size."""

        def settled(item: Any) -> Any:
            if type(item) is tuple:
                return tuple(map(settled, item))
            return values[item] if is_open(item) else item

        return self.function(*settled(self.arguments))


@dataclass(eq=False)
class Buffer:
    """A flat array. A constant's `contents` are computed only when a program is assembled."""

    dtype: str
    size: int
    contents: Callable[[], Array] | None = None

    def __post_init__(self) -> None:
        check_addressable([self.size], self.dtype)
        is_per_shape = isinstance(self.contents, Recipe) and bool(self.contents.open_sizes())
        self.is_constant = self.contents is not None and not is_per_shape

    @property
    def nbytes(self) -> int:
        return self.size * itemsize(self.dtype)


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
        return self.offset + 1 + sum((extent - 1) * stride for extent, stride in axes if stride > 0)

    @property
    def nbytes(self) -> int:
        """Estimate the memory that it covers. Windows overlap, and slices skip."""
        axes = [(estimate(n), abs(estimate(stride))) for n, stride in zip(*self[2:], strict=True)]
        span = 1 + sum((extent - 1) * stride for extent, stride in axes)
        count = min(span, math.prod(extent for extent, stride in axes if stride))
        return count * itemsize(self.dtype)

    @property
    def is_open(self) -> bool:
        """Whether it differs from one shape of the inputs to another."""
        return any_open((self.offset, *self.shape, *self.strides))

    @property
    def is_constant(self) -> bool:
        return self.buffer.is_constant and not self.is_open

    def restrided(self, shape: Sequence[int], strides: Sequence[int], shift: int = 0) -> View:
        """Make any other view of the buffer. Every view comes from here, so none overruns it."""
        axes = list(zip(shape, strides, strict=True))
        offset = self.offset + shift
        if any(extent < 1 for extent in shape):
            raise MisfitError("a tensor is empty")
        lowest = offset + sum((extent - 1) * stride for extent, stride in axes if stride < 0)
        highest = offset + sum((extent - 1) * stride for extent, stride in axes if stride > 0)
        if lowest < 0 or highest >= self.buffer.size:
            raise MisfitError
        tidy = tuple(stride if extent != 1 else 0 for extent, stride in axes)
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
        if not all(0 <= end < self.shape[axis] for end in (start, start + (count - 1) * step)):
            raise MisfitError("a slice is empty or out of range")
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
        if extra < 0:
            raise MisfitError("its operands' shapes do not broadcast")
        strides = [0] * extra
        for own, stride, wanted in zip(self.shape, self.strides, shape[extra:], strict=True):
            is_repeated = own != wanted and stretches(own, wanted)
            if not same(own, 1 if is_repeated else wanted):
                raise MisfitError("its operands' shapes do not broadcast")
            strides.append(0 if is_repeated else stride)
        return self.restrided(shape, strides)

    def try_reshape(self, shape: Sequence[int]) -> View | None:
        """Give the same elements another shape, if it has as many and no copy is needed."""
        return self._regrouped(shape) if math.prod(shape) == self.size else None

    def reshaped_in_place(self, shape: Sequence[int]) -> View | None:
        """Demand that a shape has as many elements. None if it takes a copy to give it."""
        if not same(math.prod(shape), self.size):
            raise MisfitError
        return self._regrouped(shape)

    def _regrouped(self, shape: Sequence[int]) -> View | None:
        (merged,) = coalesce([self])
        runs = list(zip(merged.shape, merged.strides, strict=True))
        strides: list[int] = []
        left, stride = 1, 0
        for extent in reversed(shape):
            if left == 1 and extent != 1 and runs:
                left, stride = runs.pop()
            if runs:  # The outermost run takes whatever axes remain.
                left, rest = divmod(left, extent)
                if rest != 0:
                    return None
            strides.append(stride)
            stride *= extent
        return self.restrided(shape, strides[::-1])

    def reshaped(self, shape: Sequence[int]) -> View:
        view = self.reshaped_in_place(shape)
        if view is None:
            raise MisfitError
        return view

    def memory_order(self) -> list[int]:
        """List the axes from the longest stride to the shortest, after those that have none."""
        lengths = [abs(estimate(stride)) or math.inf for stride in self.strides]
        return sorted(range(self.rank), key=lambda axis: -lengths[axis])

    def over(self, flat: Array) -> Array:
        """Apply the view to a contiguous array that stands for the buffer."""
        strides = [stride * flat.itemsize for stride in self.strides]
        return np.lib.stride_tricks.as_strided(flat.reshape(-1)[self.offset :], self.shape, strides)

    def read(self) -> Array:
        """Compute a constant's value."""
        if self.buffer.contents is None or not self.is_constant:
            raise UnsupportedError("an operand that must be constant is not")
        return self.over(np.ascontiguousarray(self.buffer.contents()))


@functools.cache
def itemsize(dtype: str) -> int:
    """numpy knows bfloat16 only from ml_dtypes, whose import holds the GIL for half a second."""
    return 2 if dtype == "bfloat16" else np.dtype(dtype).itemsize


def stretches(extent: int, other: int) -> bool:
    """Whether an axis is broadcast against another. Open sizes are judged by their examples."""
    return extent == 1 or (example_of(extent) == 1 != example_of(other) and not is_guess(other))


def check_addressable(shape: Sequence[int], dtype: str) -> None:
    """Offset tables, and the division of a position into coordinates, have 32 bits."""
    size = math.prod(shape)
    if type(size) is Size:
        size.owner.counts[size] = max(size.owner.counts.get(size, 0), itemsize(dtype))
    elif size > MAX_SIZE:
        raise UnsupportedError("a tensor has 2**31 elements or more")


def excuse_from_limits(buffer: Buffer) -> None:
    """Say that a buffer will likely be pruned. A program checks those that it keeps once more."""
    if type(buffer.size) is Size:
        buffer.size.owner.counts.pop(buffer.size, None)


def allocate(dtype: str, shape: Sequence[int], contents: Callable[[], Array] | None = None) -> View:
    """Make a new buffer and its row-major view."""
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


def counting(count: int) -> View:
    """The int32 numbers from 0 up to `count`."""
    return allocate("int32", [count], Recipe(offsets, ((count,), (1,))))


def of_sizes(sizes: Sequence[int], shape: Sequence[int], dtype: str) -> View:
    """A small tensor whose elements may be open sizes."""
    return allocate(dtype, shape, Recipe(np.array, (tuple(sizes), dtype)))


def sizes_in(view: View) -> Array | None:
    """The elements of a view of `of_sizes`, as an array of objects."""
    contents = view.buffer.contents
    if not isinstance(contents, Recipe) or contents.function is not np.array or view.is_open:
        return None
    positions = view.offset + offsets(view.shape, view.strides)
    return np.array(contents.arguments[0], object)[positions].reshape(view.shape)
