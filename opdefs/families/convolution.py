"""Convolutions and their gradient ops.

All are grouped convolutions with filters of [*taps, inputs per group, outputs]. A depthwise one has
a group for each input channel.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from ...schemas.attrs import Attrs
from ...schemas.dtypes import Array
from ...schemas.errors import InvalidArgumentError, ShapeError
from ...schemas.shapes import Dim, Shape, merge_dims, multiply_dims
from ..facts import Fact
from ..kernels import kernel
from ..narrow_numbers import matrix_product
from ..rules import shape_rule
from .windows import Sizes, Sliding, Windows

_PATCH_BYTES = 4 << 20


class Convolution(NamedTuple):
    """One convolution op's attrs. Its methods take arrays in the op's own layout."""

    sliding: Sliding
    is_depthwise: bool

    @staticmethod
    def of(op_type: str, attrs: Attrs) -> Convolution:
        return Convolution(Sliding.of(attrs, 3 if "3D" in op_type else 2), "Depthwise" in op_type)

    def output_shape(self, x: Shape, filters: Shape) -> Shape:
        layout = self.sliding.layout
        batch, sizes, channels = layout.split_shape(x, "an input")
        *taps, inputs, outputs = filters.with_rank(layout.rank + 2, "a filter")
        if self.is_depthwise:
            inputs = merge_dims(channels, inputs, "channel counts in the input and the filter")
            outputs = multiply_dims(inputs, outputs)
        else:
            _check_groups(channels, inputs, outputs)
        return layout.join(batch, self.sliding.counts(sizes, taps), outputs)

    def check_gradient(self, x: Shape, filters: Shape, gradient: Shape) -> None:
        self.output_shape(x, filters).merge_with(gradient, "shapes for the result and its gradient")

    def input_shape(self, sizes: Shape, filters: Shape, gradient: Shape) -> Shape:
        """The input that `sizes` describes: all its axes or, in 2-D, only the spatial ones."""
        layout = self.sliding.layout
        batch = layout.split_shape(gradient, "a gradient")[0]
        if layout.rank == sizes.rank == 2:
            return layout.join(batch, sizes.as_list(), filters.with_rank(4, "a filter")[2])
        stated_batch, spatial, channels = layout.split_shape(sizes, "an input")
        return layout.join(merge_dims(stated_batch, batch, "batch sizes"), spatial, channels)

    def grouped(self, filters: Array) -> Array:
        if self.is_depthwise:
            return filters.reshape(*filters.shape[:-2], 1, math.prod(filters.shape[-2:]))
        return filters

    def windows(self, x: Sizes, filters: Sizes) -> Windows:
        return self.sliding.over(self.sliding.layout.split(x)[1], filters[:-2])

    def forward(self, x: Array, filters: Array) -> Array:
        layout = self.sliding.layout
        patches = self.windows(x.shape, filters.shape).patches(layout.to_last(x))
        return layout.from_last(_correlate(patches, self.grouped(filters)))

    def input_gradient(self, shape: Sizes, filters: Array, gradient: Array) -> Array:
        layout = self.sliding.layout
        shape = self.input_shape(Shape(shape), Shape(filters.shape), Shape(gradient.shape)).sizes
        if 0 in shape + filters.shape + gradient.shape:
            return np.zeros(shape, gradient.dtype)
        windows, channels = self.windows(shape, filters.shape), layout.split(shape)[2]
        gradient, filters = layout.to_last(gradient), self.grouped(filters)
        groups = channels // filters.shape[-2]
        by_group = _by_group(gradient, groups)

        def share(tap: Sizes) -> Array:
            if groups == gradient.shape[-1] == channels:
                return gradient * filters[tap]
            product = matrix_product(by_group, _by_group(filters[tap], groups).swapaxes(1, 2))
            return product.swapaxes(0, 1).reshape(*gradient.shape[:-1], channels)

        return layout.from_last(windows.spread(share, gradient, channels))

    def filter_gradient(self, x: Array, shape: Sizes, gradient: Array) -> Array:
        total = np.zeros(shape, x.dtype)
        if x.size and gradient.size and total.size:
            layout, windows = self.sliding.layout, self.windows(x.shape, shape)
            x, gradient, filters = layout.to_last(x), layout.to_last(gradient), self.grouped(total)
            groups = x.shape[-1] // filters.shape[-2]
            padded, by_group = windows.pad(x), _by_group(gradient, groups)
            for tap, positions in windows.each_tap():
                product = _by_group(padded[positions], groups).swapaxes(1, 2) @ by_group
                filters[tap] = product.swapaxes(0, 1).reshape(filters.shape[-2:])
        return total


def _check_groups(channels: Dim, inputs: Dim, outputs: Dim) -> None:
    if channels is None or inputs is None or channels == inputs:
        return
    if inputs == 0 or channels % inputs:
        raise ShapeError(
            f"needs the filter's {inputs} channels, or a multiple, but the input has {channels}"
        )
    if channels and outputs is not None and outputs % (channels // inputs):
        raise ShapeError(
            f"cannot share {outputs} output channels among {channels // inputs} groups"
        )


def _check_not_empty(filters: Shape, rank: int | None) -> None:
    """In 2-D, TensorFlow allows a filter without channels."""
    sizes = filters.with_rank(rank or 0).as_list()
    if 0 in (sizes[:2] if rank == 4 else sizes):
        raise ShapeError(f"needs a filter that is not empty, but got shape {filters}")


def _by_group(x: Array, groups: int) -> Array:
    """[..., channels] as [groups, everything else, channels per group]."""
    return x.reshape(-1, groups, x.shape[-1] // groups).swapaxes(0, 1)


def _correlate(patches: Array, filters: Array) -> Array:
    *taps, inputs, outputs = filters.shape
    shape = (*patches.shape[: len(taps) + 1], outputs)
    if not patches.size or not filters.size:
        return np.zeros(shape, filters.dtype)
    groups, area = patches.shape[-1] // inputs, math.prod(taps)
    if inputs == 1 and groups > 1:
        axes = "ijk"[: len(taps)]
        weights = filters.reshape(*taps, groups, -1)
        return np.einsum(f"...{axes}c,{axes}cm->...cm", patches, weights).reshape(shape)
    result, weights = np.empty(shape, filters.dtype), _by_group(filters, groups)
    for block in blocks(patches, _PATCH_BYTES):
        rows = patches[block].reshape(-1, area, groups, inputs).transpose(2, 0, 1, 3)
        left, sums = rows.reshape(groups, -1, area * inputs), _by_group(result[block], groups)
        if filters.dtype.kind in "iu":
            sums[...] = matrix_product(left, weights)
        else:
            np.matmul(left, weights, sums)
    return result


def blocks(x: Array, limit: int) -> Iterator[tuple[slice, ...]]:
    """Cut the first two axes into runs of about `limit` bytes, each contiguous if `x` is."""
    if x[0].nbytes <= limit:
        step = limit // x[0].nbytes
        yield from ((slice(start, start + step),) for start in range(0, len(x), step))
        return
    step = -(-x.shape[1] // -(-x[0].nbytes // limit))
    for item in range(len(x)):
        for start in range(0, x.shape[1], step):
            yield slice(item, item + 1), slice(start, start + step)


def _define_forward(op_type: str) -> None:
    @shape_rule(op_type)
    def rule(x: Fact, filters: Fact, **attrs: Any) -> Shape:
        shape = Convolution.of(op_type, attrs).output_shape(x.shape, filters.shape)
        if op_type != "DepthwiseConv2dNative":
            _check_not_empty(filters.shape, shape.rank)
        return shape

    @kernel(op_type, widen=True)
    class Forward:
        def __init__(self, **attrs: Any) -> None:
            self.convolution = Convolution.of(op_type, attrs)

        def __call__(self, x: Array, filters: Array) -> Array:
            return self.convolution.forward(x, filters)


def _define_input_gradient(op_type: str, takes_sizes: bool) -> None:
    @shape_rule(op_type)
    def rule(x: Fact, filters: Fact, gradient: Fact, **attrs: Any) -> Shape:
        convolution = Convolution.of(op_type, attrs)
        sizes = x.as_shape("input_sizes") if takes_sizes else x.shape
        shape = convolution.input_shape(sizes, filters.shape, gradient.shape)
        convolution.check_gradient(shape, filters.shape, gradient.shape)
        return shape

    @kernel(op_type, widen=True)
    def compute(x: Array, filters: Array, gradient: Array, **attrs: Any) -> Array:
        shape = tuple(x.tolist()) if takes_sizes else x.shape
        return Convolution.of(op_type, attrs).input_gradient(shape, filters, gradient)


def _define_filter_gradient(op_type: str, takes_sizes: bool) -> None:
    @shape_rule(op_type)
    def rule(x: Fact, filters: Fact, gradient: Fact, **attrs: Any) -> Shape:
        convolution = Convolution.of(op_type, attrs)
        shape = filters.as_shape("filter_sizes") if takes_sizes else filters.shape
        convolution.check_gradient(x.shape, shape, gradient.shape)
        return shape.with_rank(convolution.sliding.layout.rank + 2)

    @kernel(op_type, widen=True)
    def compute(x: Array, filters: Array, gradient: Array, **attrs: Any) -> Array:
        shape = tuple(filters.tolist()) if takes_sizes else filters.shape
        return Convolution.of(op_type, attrs).filter_gradient(x, shape, gradient)


for _op_type in ("Conv2D", "Conv3D", "DepthwiseConv2dNative"):
    _define_forward(_op_type)

GRADIENTS = (
    ("Conv2DBackprop{}", True),
    ("Conv2DBackprop{}V2", False),
    ("Conv3DBackprop{}", False),
    ("Conv3DBackprop{}V2", True),
    ("DepthwiseConv2dNativeBackprop{}", True),
)
"""Some versions take the sizes of what they differentiate by, and some the tensor itself."""
for _name, _takes_sizes in GRADIENTS:
    _define_input_gradient(_name.format("Input"), _takes_sizes)
    _define_filter_gradient(_name.format("Filter"), _takes_sizes)


def _general(attrs: Attrs) -> Convolution:
    """Conv's attrs. Its strides tell the number of spatial axes."""
    rank = len(attrs["strides"]) - 2
    if rank not in (2, 3):
        raise InvalidArgumentError(f"needs 4 or 5 strides, but got {list(attrs['strides'])}")
    if attrs["batch_dims"] < 0 or attrs["groups"] < 1:
        raise InvalidArgumentError("needs batch_dims of 0 or more, and groups of 1 or more")
    plain = {
        "data_format": "NCHW" if attrs["data_format"] == "CHANNELS_FIRST" else "NHWC",
        "dilations": attrs["dilations"] or (1,) * (rank + 2),
    }
    return Convolution(Sliding.of({**attrs, **plain}, rank), is_depthwise=False)


@shape_rule("Conv")
def _general_shape(x: Fact, filters: Fact, **attrs: Any) -> Shape:
    convolution, batch_dims = _general(attrs), attrs["batch_dims"]
    layout = convolution.sliding.layout
    shape = x.shape.with_rank(batch_dims + layout.rank + 1)
    example = Shape([None]) + shape[batch_dims:]
    result = convolution.output_shape(example, filters.shape)
    _check_not_empty(filters.shape, result.rank)
    channels = multiply_dims(filters.shape[-2], attrs["groups"])
    merge_dims(layout.split_shape(example, "an input")[2], channels, "numbers of input channels")
    return shape[:batch_dims] + result[1:]


@kernel("Conv", widen=True)
def _general_forward(x: Array, filters: Array, **attrs: Any) -> Array:
    batch, example = x.shape[: attrs["batch_dims"]], x.shape[attrs["batch_dims"] :]
    result = _general(attrs).forward(x.reshape(math.prod(batch), *example), filters)
    return result.reshape(batch + result.shape[1:])
