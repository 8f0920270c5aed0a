"""Max and average pooling, and their gradient ops."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from ...schemas.attrs import Attrs
from ...schemas.dtypes import Array, DType
from ...schemas.errors import InvalidArgumentError, ShapeError
from ...schemas.shapes import Shape
from ..facts import Fact
from ..kernels import kernel
from ..rules import shape_rule
from .windows import Layout, Sizes, Sliding, Windows, lowest
from .zeros import preferring

# Beyond this many taps, one reduction is cheaper than a pass for each.
_MAX_PASSES = 8
_MAX_PLAIN_SUM = 256  # A longer sum in float32 drifts.


class Pooling(NamedTuple):
    """One pooling op's attrs. Its methods take arrays in the op's own layout."""

    sliding: Sliding
    taps: Sizes
    channel_taps: int
    """How many neighbouring channels make one. Only MaxPool has more than 1."""

    @staticmethod
    def of(op_type: str, attrs: Attrs) -> Pooling:
        rank = 3 if "3D" in op_type else 2
        layout, ksize, channel_taps = Layout.of(attrs, rank), attrs["ksize"], 1
        if op_type in ("MaxPool", "MaxPoolV2") and len(ksize) == 4 and layout.split(ksize)[2] > 1:
            channel_taps = layout.split(ksize)[2]
            if not ksize == attrs["strides"] == layout.join(1, (1, 1), channel_taps).sizes:
                raise InvalidArgumentError(
                    "pools over channels only with equal ksize and strides that are 1 on other "
                    f"axes, but got {list(ksize)} and {list(attrs['strides'])}"
                )
            ksize = (1, 1, 1, 1)
            attrs = {**attrs, "strides": ksize}
        elif len(attrs["strides"]) == rank + 2:  # TensorFlow ignores a stride along the channels.
            batch, spatial, _ = layout.split(attrs["strides"])
            strides = (batch, 1, *spatial) if layout.channels_first else (batch, *spatial, 1)
            attrs = {**attrs, "strides": strides}
        sliding, taps = Sliding.of(attrs, rank), layout.spatial(ksize, "window sizes")
        if any(max(pad) >= size for pad, size in zip(sliding.padding or (), taps, strict=False)):
            raise InvalidArgumentError(
                f"needs less padding than its window of {list(taps)}, but got {sliding.padding}"
            )
        return Pooling(sliding, taps, channel_taps)

    def output_shape(self, x: Shape) -> Shape:
        batch, sizes, channels = self.sliding.layout.split_shape(x, "an input")
        if channels is not None:
            if channels % self.channel_taps:
                raise ShapeError(f"cannot pool {channels} channels in runs of {self.channel_taps}")
            channels //= self.channel_taps
        return self.sliding.layout.join(batch, self.sliding.counts(sizes, self.taps), channels)

    def windows(self, shape: Sizes) -> Windows:
        return self.sliding.over(self.sliding.layout.split(shape)[1], self.taps)

    def maximum(self, x: Array) -> Array:
        """Max pooling.

        As in TensorFlow, NaN is passed over and no result is below the lowest finite value.
        """
        layout, windows, floor = self.sliding.layout, self.windows(x.shape), lowest(x.dtype)

        def pool(x: Array, fill: Any = False) -> Array:
            if self.channel_taps == 1:
                return _reduce(np.fmax, windows, windows.pad(x, fill))
            runs = x.reshape(*x.shape[:-1], x.shape[-1] // self.channel_taps, self.channel_taps)
            return np.fmax.reduce(runs, axis=-1)

        x = layout.to_last(x)
        peaks = preferring(0.0, pool(x, floor), x, pool)
        return layout.from_last(np.fmax(peaks, np.full(peaks.shape[2:], floor, x.dtype)))

    def average(self, x: Array) -> Array:
        layout, windows = self.sliding.layout, self.windows(x.shape)
        total = _reduce(np.add, windows, windows.pad(layout.to_last(x)))
        total = total + 0  # A sum starts from 0.0, so it is never -0.0.
        return layout.from_last(total / windows.coverage().astype(x.dtype))

    def average_gradient(self, shape: Sizes, gradient: Array) -> Array:
        layout, windows = self.sliding.layout, self.windows(shape)
        share = layout.to_last(gradient) / windows.coverage().astype(gradient.dtype)
        return layout.from_last(windows.spread(lambda _: share, share, share.shape[-1]))

    def argmax(self, x: Array) -> Array:
        """Where in the flattened input each window's first maximum is."""
        layout, windows = self.sliding.layout, self.windows(x.shape)
        # Places count from 1, so that 0 is padding, and grow from each tap to the next.
        numbers = np.arange(1, x.size + 1, dtype=np.min_scalar_type(x.size)).reshape(x.shape)
        places = windows.pad(layout.to_last(numbers), 0)
        padded = windows.pad(layout.to_last(x), lowest(x.dtype))
        found = np.zeros((len(x), *windows.counts, padded.shape[-1]), places.dtype)
        peaks = np.zeros(found.shape, x.dtype)
        for _, positions in windows.each_tap() if found.size else ():
            values, here = padded[positions].copy(), places[positions].copy()
            wins = ((values > peaks) | (found == 0)) & (here > 0)
            np.maximum(found, here * wins, out=found)
            peaks = np.where(wins, values, peaks)
        return layout.from_last(found.astype(np.int64) - 1)


def _reduce(combine: np.ufunc, windows: Windows, x: Array) -> Array:
    """One axis at a time, which takes fewer passes than one tap at a time."""
    if 0 in windows.counts:
        return np.empty((len(x), *windows.counts, x.shape[-1]), x.dtype)
    for axis, (taps, count, stride) in enumerate(
        zip(windows.taps, windows.counts, windows.strides, strict=True), 1
    ):
        before, end = (slice(None),) * axis, (count - 1) * stride + 1
        if taps > _MAX_PASSES:
            runs = np.lib.stride_tricks.sliding_window_view(x, taps, axis)
            wide = np.float64 if combine is np.add and taps > _MAX_PLAIN_SUM else None
            reduced = combine.reduce(runs[(*before, slice(0, end, stride))], -1, wide)
            x = reduced.astype(x.dtype, copy=False)
            continue
        x, *others = (x[(*before, slice(tap, tap + end, stride))] for tap in range(taps))
        for index, other in enumerate(others):
            x = combine(x, other, out=x if index else None)
    return x


def _scatter(places: Array, gradient: Array, shape: Sizes) -> Array:
    total = np.zeros(math.prod(shape), gradient.dtype)
    np.add.at(total, places.ravel(), gradient.ravel())
    return total.reshape(shape)


def _pooled(pooling: Pooling, x: Fact) -> Shape:
    return pooling.output_shape(x.shape)


def _max_gradient_shape(pooling: Pooling, x: Fact, result: Fact, gradient: Fact) -> Shape:
    shape = _pooled(pooling, x).merge_with(
        result.shape, "shapes for the pooled input and orig_output"
    )
    shape.merge_with(gradient.shape, "shapes for the result and its gradient")
    return x.shape.with_rank(len(shape))


def _max_gradient(pooling: Pooling, x: Array, result: Array, gradient: Array) -> Array:
    return _scatter(pooling.argmax(x), gradient, x.shape)


def _second_gradient_shape(pooling: Pooling, x: Fact, result: Fact, gradient: Fact) -> Shape:
    shape = pooling.output_shape(
        x.shape.merge_with(gradient.shape, "shapes for the input and grad")
    )
    return shape.merge_with(result.shape, "shapes for the pooled input and orig_output")


def _second_gradient(pooling: Pooling, x: Array, result: Array, gradient: Array) -> Array:
    return gradient.take(pooling.argmax(x))


def _average_gradient_shape(pooling: Pooling, sizes: Fact, gradient: Fact) -> Shape:
    shape = sizes.as_shape("orig_input_shape")
    pooled = pooling.output_shape(shape).merge_with(
        gradient.shape, "shapes for the result and its gradient"
    )
    return shape.with_rank(len(pooled))


def _average_gradient(pooling: Pooling, sizes: Array, gradient: Array) -> Array:
    return pooling.average_gradient(tuple(sizes.tolist()), gradient)


def _define(op_type: str, shape: Callable[..., Shape], compute: Callable[..., Array]) -> None:
    @shape_rule(op_type)
    def rule(*inputs: Fact, **attrs: Any) -> Shape:
        return shape(Pooling.of(op_type, attrs), *inputs)

    @kernel(op_type, widen=op_type.startswith("Avg"))
    class Kernel:
        def __init__(self, **attrs: Any) -> None:
            self.pooling = Pooling.of(op_type, attrs)

        def __call__(self, *inputs: Array) -> Array:
            return compute(self.pooling, *inputs)


def _define_v2(op_type: str, shape: Callable[..., Shape], compute: Callable[..., Array]) -> None:
    """These take `ksize` and `strides` as their last inputs."""

    @shape_rule(op_type)
    def rule(*inputs: Fact, **attrs: Any) -> Shape:
        *tensors, ksize, strides = inputs
        for fact in (ksize, strides):
            fact.shape.merge_with([4], "shapes for ksize or strides and a list of four")
        if ksize.value is None or strides.value is None:
            x = tensors[0].shape.with_rank(4)
            return x if shape is _max_gradient_shape else Shape.of_rank(4)
        return shape(pooling(attrs, ksize.value, strides.value), *tensors)

    @kernel(op_type)
    def run(*inputs: Array, **attrs: Any) -> Array:
        return compute(pooling(attrs, *inputs[-2:]), *inputs[:-2])

    def pooling(attrs: Attrs, ksize: Array, strides: Array) -> Pooling:
        window = {"ksize": tuple(ksize.tolist()), "strides": tuple(strides.tolist())}
        return Pooling.of(op_type, {**attrs, **window})


for _name, _shape, _compute in (
    ("MaxPool{}", _pooled, Pooling.maximum),
    ("MaxPool{}Grad", _max_gradient_shape, _max_gradient),
    ("MaxPool{}GradGrad", _second_gradient_shape, _second_gradient),
    ("AvgPool{}", _pooled, Pooling.average),
    ("AvgPool{}Grad", _average_gradient_shape, _average_gradient),
):
    _define(_name.format(""), _shape, _compute)
    _define(_name.format("3D"), _shape, _compute)
    if _name.startswith("Max"):
        _define_v2(_name.format("") + "V2", _shape, _compute)


@shape_rule("MaxPoolWithArgmax")
def _with_argmax_shapes(x: Fact, **attrs: Any) -> tuple[Shape, Shape]:
    shape = _pooled(Pooling.of("MaxPoolWithArgmax", attrs), x)
    return shape, shape


@kernel("MaxPoolWithArgmax", widen=True)
def _with_argmax(
    x: Array, *, Targmax: DType, include_batch_in_index: bool, **attrs: Any
) -> tuple[Array, Array]:
    places = Pooling.of("MaxPoolWithArgmax", attrs).argmax(x)
    indices = places if include_batch_in_index else places % math.prod(x.shape[1:])
    return x.take(places), indices.astype(Targmax.numpy)


def _checked_places(x: Array, argmax: Array, includes_batch: bool) -> Array:
    image = math.prod(x.shape[1:])
    starts = np.arange(len(x)).reshape(-1, 1, 1, 1) * image
    within = argmax - starts if includes_batch else argmax
    if (outside := (within < 0) | (within >= image)).any():
        raise InvalidArgumentError(f"argmax holds {argmax[outside][0]}, which is outside its image")
    return within + starts


@shape_rule("MaxPoolGradWithArgmax")
def _argmax_gradient_shape(x: Fact, gradient: Fact, argmax: Fact, **attrs: Any) -> Shape:
    return _max_gradient_shape(Pooling.of("MaxPoolGradWithArgmax", attrs), x, argmax, gradient)


@kernel("MaxPoolGradWithArgmax", widen=True)
def _argmax_gradient(
    x: Array, gradient: Array, argmax: Array, *, include_batch_in_index: bool
) -> Array:
    return _scatter(_checked_places(x, argmax, include_batch_in_index), gradient, x.shape)


@shape_rule("MaxPoolGradGradWithArgmax")
def _argmax_second_gradient_shape(x: Fact, gradient: Fact, argmax: Fact, **attrs: Any) -> Shape:
    return _second_gradient_shape(
        Pooling.of("MaxPoolGradGradWithArgmax", attrs), x, argmax, gradient
    )


@kernel("MaxPoolGradGradWithArgmax")
def _argmax_second_gradient(
    x: Array, gradient: Array, argmax: Array, *, include_batch_in_index: bool
) -> Array:
    return gradient.take(_checked_places(x, argmax, include_batch_in_index))
