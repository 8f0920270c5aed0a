"""What the Xla ops share: dimension numbers, padding with dilation, and windows."""

from __future__ import annotations

import functools
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from ...schemas import protos
from ...schemas.attrs import attr_bytes
from ...schemas.concurrency import import_module
from ...schemas.dtypes import Array
from ...schemas.errors import InvalidArgumentError, ShapeError
from ...schemas.shapes import Dim
from ...schemas.tensors import check_expansion
from ..facts import Fact
from .parameters import integers


@functools.lru_cache(maxsize=256)
def parse_dimension_numbers(kind: str, attr: str) -> Any:
    """Parse the attr as the Dot, Convolution, Gather or Scatter message of proto/xla.proto."""
    message = protos.message_class(f"opweave.xla.{kind}DimensionNumbers")
    try:
        return message.FromString(attr_bytes(attr))
    except import_module("google.protobuf.message").DecodeError:
        problem = f"attr 'dimension_numbers' is not a serialized {kind}DimensionNumbers"
        raise InvalidArgumentError(problem) from None


def other_axes(rank: int, axes: Sequence[int], what: str) -> list[int]:
    """Check that `axes` are distinct axes of this rank, and list the rest."""
    if len(set(axes)) < len(axes) or not all(0 <= axis < rank for axis in axes):
        raise ShapeError(f"needs {what} that are distinct and below {rank}, but got {list(axes)}")
    return [axis for axis in range(rank) if axis not in axes]


def padded_size(size: Dim, low: Dim, high: Dim, step: Dim) -> Dim:
    """The size of an axis whose elements are `step` apart. Negative padding crops."""
    if size is None or low is None or high is None or step is None:
        return None
    if (result := max((size - 1) * step + 1, 0) + low + high) < 0:
        raise ShapeError(f"cannot pad an axis of size {size} by {low} and {high}")
    return result


def pad(x: Array, fill: Any, padding: Sequence[Sequence[int]], steps: Sequence[int]) -> Array:
    """Spread each axis's elements `step` apart, and pad or crop it by (low, high)."""
    if all(step == 1 for step in steps) and not any(map(any, padding)):
        return x
    shape, taken, placed = [], [], []
    for size, (low, high), step in zip(x.shape, padding, steps, strict=True):
        shape.append(padded_size(size, low, high, step) or 0)
        first = max(-(low // step), 0)
        stop = max(min(-((low - shape[-1]) // step), size), first)
        taken.append(slice(first, stop))
        placed.append(slice(low + first * step, low + stop * step, step if stop > first + 1 else 1))
        if stop <= first + 1:  # The step may then be too large for a slice.
            placed[-1] = slice(placed[-1].start, placed[-1].start + stop - first)
    check_expansion(x.dtype, shape, x.nbytes)
    result = np.full(shape, fill, x.dtype)
    if (part := x[tuple(taken)]).size:
        result[tuple(placed)] = part
    return result


class WindowAxis(NamedTuple):
    """How a window moves along one axis."""

    size: Any
    stride: Any
    low: Any
    high: Any
    base_dilation: Any = 1
    dilation: Any = 1

    def positions(self, extent: Dim) -> Dim:
        """The number of positions on an axis of this extent, if all of them are known."""
        positive = self.size, self.stride, self.base_dilation, self.dilation
        if any(x is not None and x < 1 for x in positive):
            raise ShapeError(f"needs positive window sizes, strides and dilations, not {positive}")
        padded = padded_size(extent, self.low, self.high, self.base_dilation)
        if padded is None or None in self:
            return None
        return max((padded - (self.size - 1) * self.dilation - 1) // self.stride + 1, 0)


def window_of(
    sizes: Sequence[Dim], strides: Fact, padding: Fact, *dilations: Fact
) -> list[WindowAxis]:
    """Read a window from an op's inputs, with None for what is not known yet."""
    rank = len(sizes)
    padding.shape.merge_with([rank, 2], "shapes of the padding and of a pair for each axis")
    pairs = padding.elements() or [None] * (2 * rank)
    columns = [integers(x, "strides or dilations", rank) or [] for x in (strides, *dilations)]
    return list(map(WindowAxis, sizes, columns[0], pairs[::2], pairs[1::2], *columns[1:]))


def window_from(
    sizes: Sequence[int], strides: Array, padding: Array, *dilations: Array
) -> list[WindowAxis]:
    """Read a window from inputs that `window_of` has accepted."""
    columns = (x.tolist() for x in (strides, padding[:, 0], padding[:, 1], *dilations))
    return list(map(WindowAxis, sizes, *columns))


def result_shape(shape: Sequence[int], window: Sequence[WindowAxis]) -> list[int]:
    return [axis.positions(extent) or 0 for axis, extent in zip(window, shape, strict=True)]


def taps(x: Array, fill: Any, window: Sequence[WindowAxis]) -> Iterator[Array]:
    """For each element of the window in row-major order, what it reads at every position."""
    counts = result_shape(x.shape, window)
    if not all(counts):
        return
    x = pad(x, fill, [(a.low, a.high) for a in window], [a.base_dilation for a in window])
    for tap in np.ndindex(*(axis.size for axis in window)):
        starts = (offset * axis.dilation for offset, axis in zip(tap, window, strict=True))
        steps = zip(starts, counts, window, strict=True)
        index: Any = *(slice(i, i + (n - 1) * a.stride + 1, a.stride) for i, n, a in steps), ...
        yield x[index]
