"""The geometry of sliding windows: strides, dilations, padding and layout.

Arrays here are channels-last: [batch, *spatial, channels].
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple, TypeAlias, TypeVar

import numpy as np
from numpy.lib.stride_tricks import as_strided

from ...schemas.attrs import Attrs
from ...schemas.dtypes import Array
from ...schemas.errors import InvalidArgumentError, ShapeError, UnimplementedError
from ...schemas.shapes import Dim, Shape
from ...schemas.tensors import check_expansion

T = TypeVar("T")
Sizes: TypeAlias = tuple[int, ...]
Pads: TypeAlias = tuple[tuple[int, int], ...]


class Layout(NamedTuple):
    """Where an op keeps its channels."""

    rank: int
    """The number of spatial axes."""
    channels_first: bool

    @staticmethod
    def of(attrs: Attrs, rank: int) -> Layout:
        data_format = attrs.get("data_format", "NHWC")
        if data_format == "NCHW_VECT_C":
            raise UnimplementedError("does not support the data format NCHW_VECT_C")
        return Layout(rank, data_format.startswith("NC"))

    def split(self, items: Sequence[T]) -> tuple[T, tuple[T, ...], T]:
        """The entries for the batch, the spatial axes and the channels."""
        if self.channels_first:
            return items[0], tuple(items[2:]), items[1]
        return items[0], tuple(items[1:-1]), items[-1]

    def split_shape(self, shape: Shape, what: str) -> tuple[Dim, tuple[Dim, ...], Dim]:
        return self.split(shape.with_rank(self.rank + 2, what).as_list())

    def join(self, batch: Dim, spatial: Sequence[Dim], channels: Dim) -> Shape:
        return Shape(
            [batch, channels, *spatial] if self.channels_first else [batch, *spatial, channels]
        )

    def spatial(self, values: Sequence[int], what: str) -> Sizes:
        """The spatial entries of an attr that has a positive one for every axis."""
        if len(values) != self.rank + 2 or min(values) < 1:
            raise InvalidArgumentError(
                f"needs {self.rank + 2} positive {what}, but got {list(values)}"
            )
        batch, spatial, channels = self.split(values)
        if batch != 1 or channels != 1:
            raise InvalidArgumentError(
                f"needs {what} of 1 for the batch and the channels, but got {list(values)}"
            )
        return spatial

    def to_last(self, x: Array) -> Array:
        return x.transpose(0, *range(2, x.ndim), 1) if self.channels_first else x

    def from_last(self, x: Array) -> Array:
        return x.transpose(0, -1, *range(1, x.ndim - 1)) if self.channels_first else x


class Sliding(NamedTuple):
    """How a window moves, as an op's attrs describe it."""

    layout: Layout
    strides: Sizes
    dilations: Sizes
    padding: Pads | None
    """None for SAME, whose amounts depend on the input."""

    @staticmethod
    def of(attrs: Attrs, rank: int) -> Sliding:
        layout = Layout.of(attrs, rank)
        dilations = attrs.get("dilations", attrs.get("rates", (1,) * (rank + 2)))
        return Sliding(
            layout,
            layout.spatial(attrs["strides"], "strides"),
            layout.spatial(dilations, "dilations"),
            _padding(layout, attrs["padding"], attrs.get("explicit_paddings", ())),
        )

    def counts(self, sizes: Sequence[Dim], taps: Sequence[Dim]) -> tuple[Dim, ...]:
        """How many windows fit along each spatial axis."""
        return tuple(
            self._count(axis, *pair) for axis, pair in enumerate(zip(sizes, taps, strict=True))
        )

    def over(self, sizes: Sizes, taps: Sizes) -> Windows:
        """The windows of these sizes on an input with these spatial sizes."""
        counts = Shape(self.counts(sizes, taps)).sizes
        pads = self.padding
        if pads is None:
            axes = zip(sizes, taps, counts, self.strides, self.dilations, strict=True)
            totals = [max((n - 1) * s + (k - 1) * d + 1 - size, 0) for size, k, n, s, d in axes]
            pads = tuple((total // 2, total - total // 2) for total in totals)
        return Windows(sizes, taps, counts, self.strides, self.dilations, pads)

    def _count(self, axis: int, size: Dim, taps: Dim) -> Dim:
        stride = self.strides[axis]
        if self.padding is None:
            return None if size is None else -(-size // stride)
        if size is None or taps is None:
            return None
        size += sum(self.padding[axis])
        extent = (taps - 1) * self.dilations[axis] + 1
        # TensorFlow's count rounds toward zero, so a window that overhangs a little gives none.
        if extent - size >= 2 * stride:
            raise ShapeError(
                f"needs a window that fits its input, but it spans {extent} of {size} positions "
                f"along spatial axis {axis}"
            )
        return max((size - extent) // stride + 1, 0)


def _padding(layout: Layout, padding: str, amounts: Sizes) -> Pads | None:
    if padding != "EXPLICIT":
        if amounts:
            raise InvalidArgumentError(f"takes no explicit_paddings when its padding is {padding}")
        return None if padding == "SAME" else ((0, 0),) * layout.rank
    if len(amounts) != 2 * (layout.rank + 2) or min(amounts) < 0:
        raise InvalidArgumentError(
            f"needs {2 * (layout.rank + 2)} explicit_paddings of 0 or more, not {list(amounts)}"
        )
    batch, spatial, channels = layout.split(list(zip(amounts[::2], amounts[1::2], strict=True)))
    if any(batch + channels):
        raise InvalidArgumentError(
            f"cannot pad the batch or the channels, as {list(amounts)} would"
        )
    return spatial


class Windows(NamedTuple):
    """The windows on one input. Each field has an entry for each spatial axis."""

    sizes: Sizes
    taps: Sizes
    counts: Sizes
    strides: Sizes
    dilations: Sizes
    pads: Pads

    @property
    def padded_sizes(self) -> Sizes:
        return tuple(size + sum(pad) for size, pad in zip(self.sizes, self.pads, strict=True))

    @property
    def interior(self) -> tuple[slice, ...]:
        """Picks the input out of a padded array."""
        pairs = zip(self.sizes, self.pads, strict=True)
        return slice(None), *(slice(before, before + size) for size, (before, _) in pairs)

    def _padded_shape(self, like: Array, channels: int) -> Sizes:
        shape = len(like), *self.padded_sizes, channels
        check_expansion(like.dtype, shape, like.nbytes)
        return shape

    def pad(self, x: Array, fill: Any = 0) -> Array:
        if not any(map(any, self.pads)):
            return x
        padded = np.full(self._padded_shape(x, x.shape[-1]), fill, x.dtype)
        padded[self.interior] = x
        return padded

    def view(self, padded: Array) -> Array:
        """Every window of a padded array, without a copy: [batch, *counts, *taps, channels]."""
        batch, *steps, channel = padded.strides
        between = [step * stride for step, stride in zip(steps, self.strides, strict=True)]
        within = [step * dilation for step, dilation in zip(steps, self.dilations, strict=True)]
        shape = (len(padded), *self.counts, *self.taps, padded.shape[-1])
        return as_strided(padded, shape, (batch, *between, *within, channel), writeable=False)

    def patches(self, x: Array, fill: Any = 0) -> Array:
        return self.view(self.pad(x, fill))

    def each_tap(self) -> Iterator[tuple[Sizes, tuple[slice, ...]]]:
        """Each position in the window, with what it reads of a padded array."""
        for tap in itertools.product(*map(range, self.taps)):
            axes = zip(tap, self.counts, self.strides, self.dilations, strict=True)
            yield tap, (slice(None), *(slice(i * d, i * d + n * s, s) for i, n, s, d in axes))

    def spread(self, share: Callable[[Sizes], Array], like: Array, channels: int) -> Array:
        """Add each tap's values, [batch, *counts, channels], to the positions that it read."""
        total = np.zeros(self._padded_shape(like, channels), like.dtype)
        for tap, positions in self.each_tap() if like.size else ():
            total[positions] += share(tap)
        return total[self.interior]

    def coverage(self) -> Array:
        """How many taps of each window fall on the input and not on padding: [*counts, 1]."""
        total = np.ones((), np.int64)
        for size, taps, count, stride, dilation, (before, _) in zip(*self, strict=True):
            starts = np.arange(count) * stride - before
            first = np.maximum(-(starts // dilation), 0)
            end = np.minimum(-((starts - size) // dilation), taps)
            total = np.multiply.outer(total, end - first)
        return total[..., None]


def lowest(dtype: np.dtype[Any]) -> Any:
    """The lowest finite value, which is where TensorFlow starts to look for a maximum."""
    if dtype.kind in "iu":
        return np.iinfo(dtype).min
    return np.nextafter(np.array(-np.inf, dtype), np.zeros((), dtype))
