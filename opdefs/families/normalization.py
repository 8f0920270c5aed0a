"""Ops that shift and scale channels: biases, batch norm and local response normalization."""

from __future__ import annotations

from typing import Any

import numpy as np

from ...schemas.dtypes import Array
from ...schemas.errors import InvalidArgumentError
from ...schemas.shapes import UNKNOWN, Dim, Shape, merge_dims
from ..facts import Fact
from ..kernels import kernel
from ..rules import shape_rule
from .parameters import common_shape


def _channel_axis(data_format: str) -> int:
    return 1 if data_format.startswith("NC") else -1


def _per_channel(vector: Array, x: Array, data_format: str) -> Array:
    """The vector, shaped to broadcast against `x`."""
    return vector if data_format[1] != "C" else vector.reshape(len(vector), *(1,) * (x.ndim - 2))


def _channel_sums(x: Array, data_format: str) -> Array:
    channel = _channel_axis(data_format) % x.ndim
    # numpy adds outer axes in order, which loses too much of a long sum in float32.
    wide = np.float64 if x.dtype == np.float32 else x.dtype
    return x.sum(tuple(axis for axis in range(x.ndim) if axis != channel), wide).astype(x.dtype)


def _channels(x: Shape, axis: int, **vectors: Fact) -> Dim:
    channels = x[axis]
    for name, vector in vectors.items():
        length = vector.shape.with_rank(1, name)[0]
        channels = merge_dims(channels, length, f"sizes for the input's channels and {name}")
    return channels


@shape_rule("BiasAdd", "BiasAddV1")
def _biased_shape(x: Fact, bias: Fact, *, data_format: str = "NHWC") -> Shape:
    shape, axis = x.shape.with_rank_at_least(2), _channel_axis(data_format)
    return shape.with_dim(axis, _channels(shape, axis, bias=bias))


@kernel("BiasAdd", "BiasAddV1")
def _bias_add(x: Array, bias: Array, *, data_format: str = "NHWC") -> Array:
    return x + _per_channel(bias, x, data_format)


@shape_rule("BiasAddGrad")
def _bias_gradient_shape(gradient: Fact, *, data_format: str) -> Shape:
    return Shape([gradient.shape.with_rank_at_least(2, "a gradient")[_channel_axis(data_format)]])


@kernel("BiasAddGrad", widen=True)
def _bias_gradient(gradient: Array, *, data_format: str) -> Array:
    return _channel_sums(gradient, data_format)


def _batch_shape(x: Fact, data_format: str) -> Shape:
    """TensorFlow's kernels take images or volumes, whichever the format names."""
    return x.shape if x.shape.rank in (4, 5) else x.shape.with_rank(len(data_format), "x")


def _batch_norm_shapes(
    x: Fact,
    scale: Fact,
    offset: Fact,
    mean: Fact,
    variance: Fact,
    *,
    data_format: str,
    is_training: bool,
    exponential_avg_factor: float,
    **_: Any,
) -> tuple[Shape, ...]:
    shape, axis = _batch_shape(x, data_format), _channel_axis(data_format)
    moments = (
        {} if is_training and exponential_avg_factor == 1 else {"mean": mean, "variance": variance}
    )
    channels = _channels(shape, axis, scale=scale, offset=offset, **moments)
    return shape.with_dim(axis, channels), *[Shape([channels])] * 4


def _batch_norm(
    x: Array,
    scale: Array,
    offset: Array,
    mean: Array,
    variance: Array,
    *,
    epsilon: float,
    data_format: str,
    is_training: bool,
    exponential_avg_factor: float,
    **_: Any,
) -> tuple[Array, ...]:
    """Gives the result, the running moments, and the moments that it used."""
    running = mean, variance
    if is_training:
        count = x.size // max(len(scale), 1)
        mean = _channel_sums(x, data_format) / count
    y = x - _per_channel(mean, x, data_format)
    if is_training:
        variance = _channel_sums(y * y, data_format) / count
        latest, weight = (mean, variance * (count / max(count - 1, 1))), exponential_avg_factor
        if weight != 1:
            latest = (
                (1 - weight) * running[0] + weight * latest[0],
                (1 - weight) * running[1] + weight * latest[1],
            )
        running = latest
    y *= _per_channel(scale / np.sqrt(variance + epsilon), x, data_format)
    y += _per_channel(offset, x, data_format)
    return y, *running, mean, variance


shape_rule("FusedBatchNorm", "FusedBatchNormV2")(_batch_norm_shapes)
kernel("FusedBatchNorm", "FusedBatchNormV2", widen=True)(_batch_norm)


@shape_rule("FusedBatchNormV3")
def _batch_norm_v3_shapes(*inputs: Fact, **attrs: Any) -> tuple[Shape, ...]:
    return *_batch_norm_shapes(*inputs, **attrs), UNKNOWN


@kernel("FusedBatchNormV3", widen=True)
def _batch_norm_v3(*inputs: Array, **attrs: Any) -> tuple[Array, ...]:
    """The last output is scratch space for a GPU."""
    return *_batch_norm(*inputs, **attrs), np.zeros((), np.float32)


_BATCH_NORM_GRADIENTS = ("FusedBatchNormGrad", "FusedBatchNormGradV2", "FusedBatchNormGradV3")


@shape_rule(*_BATCH_NORM_GRADIENTS)
def _batch_norm_gradient_shapes(
    gradient: Fact, x: Fact, scale: Fact, mean: Fact, variance: Fact, *_: Fact, data_format: str
) -> tuple[Shape, ...]:
    shape = _batch_shape(x, data_format).merge_with(gradient.shape, "shapes for x and y_backprop")
    axis = _channel_axis(data_format)
    channels = _channels(shape, axis, scale=scale, reserve_space_1=mean, reserve_space_2=variance)
    return shape.with_dim(axis, channels), *[Shape([channels])] * 2, *[Shape([0])] * 2


@kernel(*_BATCH_NORM_GRADIENTS, widen=True)
def _batch_norm_gradient(
    gradient: Array,
    x: Array,
    scale: Array,
    mean: Array,
    variance: Array,
    *_: Array,
    epsilon: float,
    data_format: str,
    is_training: bool,
) -> tuple[Array, ...]:
    def spread(vector: Array) -> Array:
        return _per_channel(vector, x, data_format)

    precision = 1 / np.sqrt(variance + epsilon)
    normal = (x - spread(mean)) * spread(precision)
    by_scale = _channel_sums(gradient * normal, data_format)
    by_offset = _channel_sums(gradient, data_format)
    if is_training:  # The moments depend on x too.
        count = x.size // max(len(scale), 1)
        gradient = gradient - spread(by_offset / count) - normal * spread(by_scale / count)
    nothing = np.zeros(0, np.float32)
    return gradient * spread(scale * precision), by_scale, by_offset, nothing, nothing


@shape_rule("BatchNormWithGlobalNormalization")
def _global_norm_shape(x: Fact, mean: Fact, variance: Fact, beta: Fact, gamma: Fact) -> Shape:
    shape = x.shape.with_rank(4)
    return shape.with_dim(-1, _channels(shape, -1, m=mean, v=variance, beta=beta, gamma=gamma))


@kernel("BatchNormWithGlobalNormalization", widen=True)
def _global_norm(
    x: Array,
    mean: Array,
    variance: Array,
    beta: Array,
    gamma: Array,
    *,
    variance_epsilon: float,
    scale_after_normalization: bool,
) -> Array:
    scale = (gamma if scale_after_normalization else 1) / np.sqrt(variance + variance_epsilon)
    return ((x - mean) * scale + beta).astype(x.dtype, copy=False)


@shape_rule("BatchNormWithGlobalNormalizationGrad")
def _global_norm_gradient_shapes(
    x: Fact, mean: Fact, variance: Fact, gamma: Fact, gradient: Fact
) -> tuple[Shape, ...]:
    shape = x.shape.with_rank(4).merge_with(gradient.shape, "shapes for the input and backprop")
    channels = _channels(shape, -1, m=mean, v=variance, gamma=gamma)
    return shape.with_dim(-1, channels), *[Shape([channels])] * 4


@kernel("BatchNormWithGlobalNormalizationGrad", widen=True)
def _global_norm_gradient(
    x: Array,
    mean: Array,
    variance: Array,
    gamma: Array,
    gradient: Array,
    *,
    variance_epsilon: float,
    scale_after_normalization: bool,
) -> tuple[Array, ...]:
    inverse = 1 / np.sqrt(variance + variance_epsilon)
    scale = gamma * inverse if scale_after_normalization else inverse
    of_beta, of_scale = gradient.sum((0, 1, 2)), (gradient * (x - mean)).sum((0, 1, 2))
    of_gamma = of_scale * inverse if scale_after_normalization else np.zeros_like(gamma)
    of_variance = of_scale * scale * inverse**2 / -2
    results = gradient * scale, -of_beta * scale, of_variance, of_beta, of_gamma
    return tuple(result.astype(x.dtype, copy=False) for result in results)


@shape_rule("LRN", "LRNGrad")
def _local_response_shape(*inputs: Fact, depth_radius: int) -> Shape:
    if depth_radius < 0:
        raise InvalidArgumentError(f"needs a depth_radius of 0 or more, but got {depth_radius}")
    return common_shape(inputs, "shapes for its inputs").with_rank(4)


def _neighbour_sums(x: Array, radius: int) -> Array:
    total = x.copy()
    for shift in range(1, min(radius + 1, x.shape[-1])):
        total[..., shift:] += x[..., :-shift]
        total[..., :-shift] += x[..., shift:]
    return total


@kernel("LRN", widen=True)
def _local_response(
    x: Array, *, depth_radius: int, bias: float, alpha: float, beta: float
) -> Array:
    return x * (bias + alpha * _neighbour_sums(x * x, depth_radius)) ** -beta


@kernel("LRNGrad", widen=True)
def _local_response_gradient(
    gradient: Array,
    x: Array,
    y: Array,
    *,
    depth_radius: int,
    bias: float,
    alpha: float,
    beta: float,
) -> Array:
    norm = bias + alpha * _neighbour_sums(x * x, depth_radius)
    through_norm = _neighbour_sums(gradient * y / norm, depth_radius)
    return gradient * norm**-beta - 2 * alpha * beta * x * through_norm
