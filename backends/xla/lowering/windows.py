"""Convolutions, pooling and resizing, with the geometry that their kernels use."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from ....opdefs.families.convolution import GRADIENTS, Convolution
from ....opdefs.families.pooling import Pooling
from ....opdefs.families.resampling import Axis
from ....opdefs.families.windows import Sliding, Windows, lowest
from ....opdefs.kernels import Site
from ..standin import exact_divisor
from ..values import UnsupportedError, is_known, static_shape
from ..zeros import as_sum
from .table import lowering

if TYPE_CHECKING:
    from ..tracer import Tracer

_MAX_UNROLLED_TAPS = 49


def _padding(sliding: Sliding) -> Any:
    return "SAME" if sliding.padding is None else sliding.padding


def _taps(windows: Windows, x: Any, fill: Any) -> list[tuple[tuple[int, ...], Any]]:
    """The slices of the input that each position in the window reads."""
    margins = [(0, 0, 0), *((*pad, 0) for pad in windows.pads), (0, 0, 0)]
    padded = lax.pad(x, np.array(fill, x.dtype), margins)
    return [(tap, padded[positions]) for tap, positions in windows.each_tap()]


def _convolve(site: Site, x: Any, filters: Any, platform: str | None) -> Any:
    convolution = Convolution.of(site.binding.spec.name, site.binding.attrs)
    sliding, layout = convolution.sliding, convolution.sliding.layout
    if not (x.size and filters.size):
        shape = convolution.output_shape(static_shape(x.shape), static_shape(filters.shape))
        return jnp.zeros(shape.sizes, x.dtype)
    images, filters = layout.to_last(x), convolution.grouped(filters)
    *taps, inputs, outputs = filters.shape
    groups = images.shape[-1] // inputs
    # On a CPU, XLA's own convolutions of these two kinds are several times slower.
    if platform == "cpu" and static_shape(images.shape[1:]).is_fully_defined:
        windows, area = convolution.windows(x.shape, filters.shape), np.prod(taps)
        if area == groups == 1:
            pixels = _taps(windows, images, 0)[0][1]
            product = pixels.reshape(-1, inputs) @ filters.reshape(inputs, outputs)
            product = as_sum(product) if inputs == 1 else product
            return layout.from_last(product.reshape(*pixels.shape[:-1], outputs))
        if inputs == 1 < groups and area <= _MAX_UNROLLED_TAPS:
            repeated = jnp.repeat(images, outputs // groups, -1) if outputs > groups else images
            terms = [part * filters[tap][0] for tap, part in _taps(windows, repeated, 0)]
            return layout.from_last(as_sum(functools.reduce(operator.add, terms)))
    axes = "DHW"[-layout.rank :]
    result = lax.conv_general_dilated(
        images,
        filters,
        sliding.strides,
        _padding(sliding),
        rhs_dilation=sliding.dilations,
        dimension_numbers=(f"N{axes}C", f"{axes}IO", f"N{axes}C"),
        feature_group_count=groups,
    )
    return layout.from_last(result)


@lowering("Conv2D", "Conv3D", "DepthwiseConv2dNative")
def _convolution(x: Any, filters: Any, *, site: Site, tracer: Tracer) -> Any:
    convolution = Convolution.of(site.binding.spec.name, site.binding.attrs)
    shape = convolution.output_shape(static_shape(x.shape), static_shape(filters.shape))
    if shape.is_fully_defined and not shape.size:
        return jnp.zeros(shape.sizes, x.dtype)
    return _convolve(site, x, filters, tracer.platform)


def _pulled_back(function: Callable[[Any], Any], at: Any, gradient: Any) -> Any:
    if at.dtype.kind in "iu":
        raise UnsupportedError("there is no XLA code for a gradient of integers")
    if not (at.size and gradient.size):
        return jnp.zeros_like(at)
    return jax.vjp(function, at)[1](jnp.asarray(gradient))[0]


def _input_gradient(
    takes_sizes: bool, x: Any, filters: Any, gradient: Any, *, site: Site, tracer: Tracer
) -> Any:
    shape = x.tolist() if takes_sizes else x.shape
    if len(shape) == 2:
        convolution = Convolution.of(site.binding.spec.name, site.binding.attrs)
        shapes = map(static_shape, (shape, filters.shape, gradient.shape))
        shape = convolution.input_shape(*shapes).sizes
    # XLA pads the gradient with zeros, which an infinite weight would turn into NaNs.
    tracer.require((np if is_known(filters) else jnp).isfinite(filters).all())
    zeros = jnp.zeros(shape, gradient.dtype)
    return _pulled_back(lambda x: _convolve(site, x, filters, tracer.platform), zeros, gradient)


def _filter_gradient(
    takes_sizes: bool, x: Any, filters: Any, gradient: Any, *, site: Site, tracer: Tracer
) -> Any:
    zeros = jnp.zeros(filters.tolist() if takes_sizes else filters.shape, gradient.dtype)
    return _pulled_back(lambda w: _convolve(site, x, w, tracer.platform), zeros, gradient)


for _name, _takes_sizes in GRADIENTS:
    lowering(_name.format("Input"))(functools.partial(_input_gradient, _takes_sizes))
    lowering(_name.format("Filter"))(functools.partial(_filter_gradient, _takes_sizes))


def _pooling(site: Site, window: tuple[Any, ...] = ()) -> Pooling:
    """The window geometry of a pooling op.

    The V2 ops take their window as inputs.
    """
    given = {name: tuple(x.tolist()) for name, x in zip(("ksize", "strides"), window, strict=False)}
    return Pooling.of(site.binding.spec.name, {**site.binding.attrs, **given})


def _reduced(pooling: Pooling, images: Any, start: Any, combine: Callable[..., Any]) -> Any:
    sliding, channels = pooling.sliding, pooling.channel_taps
    padding = "SAME" if sliding.padding is None else ((0, 0), *sliding.padding, (0, 0))
    window, strides = (1, *pooling.taps, channels), (1, *sliding.strides, channels)
    return lax.reduce_window(
        images, np.array(start, images.dtype), combine, window, strides, padding
    )


def _maximum(pooling: Pooling, x: Any) -> Any:
    """Max pooling.

    As in TensorFlow, NaN is passed over and no result is below the lowest finite value.
    """
    layout, floor = pooling.sliding.layout, lowest(x.dtype)
    images = jnp.where(x >= floor, x, floor)
    start = floor if x.dtype.kind in "iu" else -np.inf
    return layout.from_last(_reduced(pooling, layout.to_last(images), start, lax.max))


def _average(pooling: Pooling, x: Any) -> Any:
    layout = pooling.sliding.layout
    images = layout.to_last(x)
    if static_shape(images.shape[1:-1]).is_fully_defined:
        coverage = pooling.windows(x.shape).coverage().astype(x.dtype)
    else:
        coverage = _reduced(pooling, jnp.ones((1, *images.shape[1:-1], 1), x.dtype), 0, lax.add)
    total = as_sum(_reduced(pooling, images, 0, lax.add))
    return layout.from_last(total / exact_divisor(total, coverage))


@lowering("MaxPool", "MaxPoolV2", "MaxPool3D")
def _max_pool(x: Any, *window: Any, site: Site) -> Any:
    return _maximum(_pooling(site, window), x)


@lowering("AvgPool", "AvgPool3D")
def _average_pool(x: Any, *, site: Site) -> Any:
    return _average(_pooling(site), x)


@lowering("MaxPoolGrad", "MaxPoolGradV2", "MaxPool3DGrad")
def _max_pool_gradient(x: Any, result: Any, gradient: Any, *window: Any, site: Site) -> Any:
    return _pulled_back(functools.partial(_maximum, _pooling(site, window)), x, gradient)


@lowering("AvgPoolGrad", "AvgPool3DGrad")
def _average_pool_gradient(sizes: Any, gradient: Any, *, site: Site) -> Any:
    zeros = jnp.zeros(sizes.tolist(), gradient.dtype)
    return _pulled_back(functools.partial(_average, _pooling(site)), zeros, gradient)


@lowering("LRN")
def _local_response(x: Any, *, depth_radius: int, bias: float, alpha: float, beta: float) -> Any:
    radius = min(depth_radius, x.shape[-1])
    window, padding = (1, 1, 1, 2 * radius + 1), [(0, 0)] * 3 + [(radius, radius)]
    sums = lax.reduce_window(x * x, np.zeros((), x.dtype), lax.add, window, (1,) * 4, padding)
    return x * (bias + alpha * sums) ** -beta


def _resize(method: str, images: Any, size: Any, *, site: Site) -> Any:
    attrs = site.binding.attrs
    alignment = attrs["align_corners"], attrs.get("half_pixel_centers", False)
    images = images if method == "nearest" else images.astype(np.float32)
    for axis, new in reversed(list(enumerate(size.tolist(), 1))):
        indices, weights = getattr(Axis(images.shape[axis], new, *alignment), method)()
        parts = [jnp.take(images, row.astype(np.int32), axis, mode="clip") for row in indices]
        weights = weights.astype(np.float32).reshape(len(parts), new, *(1,) * (3 - axis))
        if method == "nearest":
            images = parts[0]
        elif method == "linear":  # In TensorFlow's order of operations.
            images = parts[0] + (parts[1] - parts[0]) * weights[1]
        else:
            images = functools.reduce(operator.add, map(operator.mul, parts, weights))
    return images


def _resize_gradient(method: str, gradient: Any, images: Any, *, site: Site) -> Any:
    old = images.tolist() if method == "nearest" else images.shape[1:3]
    zeros = jnp.zeros((gradient.shape[0], *old, gradient.shape[3]), gradient.dtype)
    size = np.array(gradient.shape[1:3])
    return _pulled_back(lambda x: _resize(method, x, size, site=site), zeros, gradient)


lowering("ResizeArea")(functools.partial(_resize, "area"))
for _name, _method in {
    "NearestNeighbor": "nearest",
    "Bilinear": "linear",
    "Bicubic": "cubic",
}.items():
    lowering(f"Resize{_name}")(functools.partial(_resize, _method))
    lowering(f"Resize{_name}Grad")(functools.partial(_resize_gradient, _method))
