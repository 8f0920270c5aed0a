"""Convolutions and pooling over one, two or three spatial axes.

They work with the channels last, which is the one layout that every CPU build of TensorFlow runs.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, Protocol

import numpy as np

from ..graph import ops
from ..graph.operands import as_tensor
from ..graph.ops._rows import described
from ..graph.ops.arrays import as_sizes
from ..graph.ops.math import as_pair
from ..graph.seam import call
from ..graph.tensor import Tensor
from ..schemas.errors import InvalidArgumentError, ShapeError
from ._axes import Size, check_choice, move_axes, named, rank_of, size_of

_Sizes = int | Sequence[int]
_Padding = str | Sequence[Sequence[int]]


class _Layout:
    """A batch with its channels moved last, and the way back."""

    def __init__(self, input: Any, data_format: str | None, spatial: int | None = None) -> None:
        x = as_tensor(input)
        self.spatial = rank_of(x) - 2 if spatial is None else spatial
        if not 1 <= self.spatial <= 3:
            raise ShapeError(f"needs a batch with 1, 2 or 3 spatial axes, but got {x.describe()}")
        x.shape.with_rank(self.spatial + 2)
        letters = "DHW"[-self.spatial :]
        check_choice("data_format", data_format, (None, f"N{letters}C", f"NC{letters}"))
        self.channels = 1 if data_format == f"NC{letters}" else -1
        self.x = x if self.channels == -1 else move_axes(x, 1, -1)

    def per_axis(self, sizes: _Sizes | None, what: str) -> list[int]:
        """One size for each spatial axis, from one for all, or one for every axis."""
        given = np.ravel(1 if sizes is None else sizes).tolist()
        if len(given) == self.spatial + 2 and given[0] == given[self.channels] == 1:
            return given[2:] if self.channels == 1 else given[1:-1]
        if len(given) not in (1, self.spatial):
            raise InvalidArgumentError(
                f"{what} should give 1 or {self.spatial} spatial sizes, not {given}"
            )
        return given * (self.spatial // len(given))

    def padding(self, padding: _Padding) -> Any:
        if isinstance(padding, str) or self.channels == -1:
            return padding
        return [padding[0], *padding[2:], padding[1]]

    def restored(self, y: Tensor, name: str | None) -> Tensor:
        return named(y, name) if self.channels == -1 else move_axes(y, -1, 1, name)


def _dilated(
    x: Tensor, rates: list[int], margins: list[Size], operate: Callable[[Tensor], Tensor]
) -> Tensor:
    """Apply a VALID window to each of the grids of points that are `rates` apart."""
    extra = [
        -(size_of(x, axis) + margin) % rate
        for axis, (rate, margin) in enumerate(zip(rates, margins, strict=True), 1)
    ]
    paddings = [[n // 2, n - n // 2 + more] for n, more in zip(margins, extra, strict=True)]
    result = operate(call("SpaceToBatchND", x, rates, paddings))
    return call("BatchToSpaceND", result, rates, [[0, more] for more in extra])


def _spaced(
    x: Tensor,
    filters: Tensor,
    steps: list[int],
    rates: list[int],
    padding: Any,
    convolve: Callable[..., Tensor],
) -> Tensor:
    """Convolve, dilating by rearrangement, since few of TensorFlow's CPU kernels dilate."""
    if set(rates) == {1}:
        return convolve(x, filters, steps, padding)
    if set(steps) != {1}:
        raise InvalidArgumentError(
            f"cannot have both the strides {steps} and the dilations {rates}"
        )
    if not isinstance(padding, str):
        x, padding = ops.pad(x, padding), "VALID"
    check_choice("padding", padding, ("VALID", "SAME"))
    margins = [
        (size_of(filters, axis) - 1) * rate if padding == "SAME" else 0
        for axis, rate in enumerate(rates)
    ]
    return _dilated(x, rates, margins, lambda grids: convolve(grids, filters, steps, "VALID"))


def _conv3d(x: Tensor, filters: Tensor, steps: list[int], padding: str) -> Tensor:
    return call("Conv3D", x, filters, strides=[1, *steps, 1], padding=padding)


def _convolve(
    layout: _Layout, filters: Any, strides: Any, padding: _Padding, dilations: Any, name: str | None
) -> Tensor:
    x, filters = as_pair(layout.x, filters)
    steps, rates = layout.per_axis(strides, "strides"), layout.per_axis(dilations, "dilations")
    convolve: Any = (ops.conv1d, ops.conv2d, _conv3d)[layout.spatial - 1]
    return layout.restored(
        _spaced(x, filters, steps, rates, layout.padding(padding), convolve), name
    )


def convolution(
    input: Any,
    filters: Any,
    strides: _Sizes | None = None,
    padding: _Padding = "VALID",
    data_format: str | None = None,
    dilations: _Sizes | None = None,
    name: str | None = None,
) -> Tensor:
    """Slide filters of shape [*window, in, out] over a batch with 1, 2 or 3 spatial axes."""
    return _convolve(_Layout(input, data_format), filters, strides, padding, dilations, name)


def conv3d(
    input: Any,
    filters: Any,
    strides: _Sizes,
    padding: str,
    data_format: str = "NDHWC",
    dilations: _Sizes | None = None,
    name: str | None = None,
) -> Tensor:
    """Slide filters of shape [depth, height, width, in, out] over a batch of volumes."""
    return _convolve(_Layout(input, data_format, 3), filters, strides, padding, dilations, name)


def separable_conv2d(
    input: Any,
    depthwise_filter: Any,
    pointwise_filter: Any,
    strides: _Sizes,
    padding: _Padding,
    data_format: str | None = None,
    dilations: _Sizes | None = None,
    name: str | None = None,
) -> Tensor:
    """A `depthwise_conv2d`, and then a 1x1 convolution that mixes the channels."""
    layout = _Layout(input, data_format, 2)
    x, filters = as_pair(layout.x, depthwise_filter)
    steps, rates = layout.per_axis(strides, "strides"), layout.per_axis(dilations, "dilations")
    y = _spaced(x, filters, steps, rates, layout.padding(padding), ops.depthwise_conv2d)
    return layout.restored(ops.conv2d(y, pointwise_filter, 1, "VALID"), name)


def _transpose(
    layout: _Layout,
    filters: Any,
    output_shape: Any,
    strides: Any,
    padding: _Padding,
    dilations: Any,
    name: str | None,
) -> Tensor:
    x, filters = as_pair(layout.x, filters)
    steps, rates = layout.per_axis(strides, "strides"), layout.per_axis(dilations, "dilations")
    sizes: list[Size] = ops.unstack(as_sizes(output_shape), layout.spatial + 2)
    sizes.append(sizes.pop(layout.channels))
    if layout.spatial == 1:
        sizes, steps, rates = [sizes[0], 1, *sizes[1:]], [1, *steps], [1, *rates]
        y = ops.conv2d_transpose(x[:, None], filters[None], sizes, steps, padding, dilations=rates)
        y = ops.squeeze(y, 1)
    elif layout.spatial == 2:
        y = ops.conv2d_transpose(x, filters, sizes, steps, layout.padding(padding), dilations=rates)
    else:
        attrs: dict[str, Any] = {"strides": [1, *steps, 1], "dilations": [1, *rates, 1]}
        y = call("Conv3DBackpropInputV2", sizes, filters, x, padding=padding, **attrs)
    return layout.restored(y, name)


def conv_transpose(
    input: Any,
    filters: Any,
    output_shape: Any,
    strides: _Sizes,
    padding: _Padding = "SAME",
    data_format: str | None = None,
    dilations: _Sizes | None = None,
    name: str | None = None,
) -> Tensor:
    """The transpose of `convolution`, for filters of shape [*window, out, in]."""
    return _transpose(
        _Layout(input, data_format), filters, output_shape, strides, padding, dilations, name
    )


def conv1d_transpose(
    input: Any,
    filters: Any,
    output_shape: Any,
    strides: _Sizes,
    padding: str = "SAME",
    data_format: str = "NWC",
    dilations: _Sizes | None = None,
    name: str | None = None,
) -> Tensor:
    """The transpose of `conv1d`, for filters of shape [width, out, in]."""
    return _transpose(
        _Layout(input, data_format, 1), filters, output_shape, strides, padding, dilations, name
    )


def conv3d_transpose(
    input: Any,
    filters: Any,
    output_shape: Any,
    strides: _Sizes,
    padding: str = "SAME",
    data_format: str = "NDHWC",
    dilations: _Sizes | None = None,
    name: str | None = None,
) -> Tensor:
    """The transpose of `conv3d`, for filters of shape [depth, height, width, out, in]."""
    return _transpose(
        _Layout(input, data_format, 3), filters, output_shape, strides, padding, dilations, name
    )


def _pool(
    kind: str,
    layout: _Layout,
    window: _Sizes,
    strides: Any,
    padding: _Padding,
    dilations: Any,
    name: str | None,
) -> Tensor:
    sizes, steps = layout.per_axis(window, "the window"), layout.per_axis(strides, "strides")
    rates, planar = (
        layout.per_axis(dilations, "dilations"),
        ops.max_pool2d if kind == "Max" else ops.avg_pool2d,
    )

    def plain(x: Tensor) -> Tensor:
        if layout.spatial == 3:
            return call(
                f"{kind}Pool3D", x, ksize=[1, *sizes, 1], strides=[1, *steps, 1], padding=padding
            )
        if layout.spatial == 2:
            return planar(x, sizes, steps, layout.padding(padding))
        return ops.squeeze(planar(x[:, None], [1, *sizes], [1, *steps], layout.padding(padding)), 1)

    if set(rates) == {1}:
        return layout.restored(plain(layout.x), name)
    if padding != "VALID" or set(steps) != {1}:
        raise InvalidArgumentError("dilated pooling needs VALID padding and strides of 1")
    return layout.restored(_dilated(layout.x, rates, [0] * len(rates), plain), name)


def pool(
    input: Any,
    window_shape: _Sizes,
    pooling_type: str,
    strides: _Sizes | None = None,
    padding: str = "VALID",
    data_format: str | None = None,
    dilations: _Sizes | None = None,
    name: str | None = None,
) -> Tensor:
    """The 'MAX' or the 'AVG' of each window of a batch with 1, 2 or 3 spatial axes."""
    check_choice("pooling_type", pooling_type, ("MAX", "AVG"))
    return _pool(
        pooling_type.title(),
        _Layout(input, data_format),
        window_shape,
        strides,
        padding,
        dilations,
        name,
    )


class _Pooling(Protocol):
    def __call__(
        self,
        input: Any,
        ksize: _Sizes,
        strides: _Sizes,
        padding: _Padding,
        data_format: str | None = ...,
        name: str | None = None,
    ) -> Tensor: ...


def _pooling(kind: str, spatial: int | None) -> _Pooling:
    default = f"N{'DHW'[-spatial:]}C" if spatial else None

    def function(
        input: Any,
        ksize: _Sizes,
        strides: _Sizes,
        padding: _Padding,
        data_format: str | None = default,
        name: str | None = None,
    ) -> Tensor:
        return _pool(
            kind, _Layout(input, data_format, spatial), ksize, strides, padding, None, name
        )

    what = "largest value in" if kind == "Max" else "mean of"
    batch = {None: "with 1, 2 or 3 spatial axes", 1: "of sequences", 3: "of volumes"}[spatial]
    ending = f"{spatial}d" if spatial else ""
    return described(
        function, f"{kind.lower()}_pool{ending}", f"The {what} each window of a batch {batch}."
    )


max_pool, max_pool1d, max_pool3d = _pooling("Max", None), _pooling("Max", 1), _pooling("Max", 3)
avg_pool, avg_pool1d, avg_pool3d = _pooling("Avg", None), _pooling("Avg", 1), _pooling("Avg", 3)
