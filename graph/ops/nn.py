"""Activations, convolutions, pooling, normalization and losses."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from math import pi
from typing import Any, Protocol

import numpy as np

from ...schemas.arguments import explains_arguments
from ...schemas.errors import InvalidArgumentError
from ..operands import as_tensor
from ..seam import call
from ..tensor import Tensor
from . import arrays, math
from ._rows import described
from .random import random_uniform
from .reductions import reduce_mean, reduce_sum

_Sizes = int | Sequence[int]
_Padding = str | Sequence[Sequence[int]]


class _Activation(Protocol):
    def __call__(self, features: Any, name: str | None = None) -> Tensor: ...


def _activation(op_type: str, doc: str) -> _Activation:
    def function(features: Any, name: str | None = None) -> Tensor:
        return call(op_type, features, name=name)

    return described(function, op_type.lower(), doc)


relu = _activation("Relu", "`max(x, 0)`.")
relu6 = _activation("Relu6", "`min(max(x, 0), 6)`.")
elu = _activation("Elu", "x where it is positive, and `exp(x) - 1` elsewhere.")
selu = _activation("Selu", "An `elu` scaled so as to keep the mean at 0 and the variance at 1.")
softplus = _activation("Softplus", "`log(1 + exp(x))`.")


def leaky_relu(features: Any, alpha: float = 0.2, name: str | None = None) -> Tensor:
    """x where it is positive, and `alpha * x` elsewhere."""
    return call("LeakyRelu", features, alpha=alpha, name=name)


def gelu(features: Any, approximate: bool = False, name: str | None = None) -> Tensor:
    """x times the chance that a standard normal value is below it."""
    x = as_tensor(features)
    if approximate:
        doubled = 1.0 + math.tanh((2 / pi) ** 0.5 * (x + 0.044715 * x * x * x))
    else:
        doubled = call("Erfc", x * -(0.5**0.5))
    return math.multiply(0.5 * x, doubled, name)


def silu(features: Any, beta: Any = 1.0, name: str | None = None) -> Tensor:
    """`x * sigmoid(beta * x)`, also called swish."""
    x = as_tensor(features)
    is_plain = isinstance(beta, float) and beta == 1.0
    return math.multiply(x, math.sigmoid(x if is_plain else x * beta), name)


def softmax(logits: Any, axis: int | None = None, name: str | None = None) -> Tensor:
    """`exp(x) / reduce_sum(exp(x))` along an axis, which is the last by default."""
    return _along_axis("Softmax", as_tensor(logits), axis, name)


def log_softmax(logits: Any, axis: int | None = None, name: str | None = None) -> Tensor:
    """`log(softmax(x))`, without underflow."""
    return _along_axis("LogSoftmax", as_tensor(logits), axis, name)


def _along_axis(op_type: str, x: Tensor, axis: int | None, name: str | None) -> Tensor:
    if axis is None or axis in (-1, (x.ndim or 0) - 1):
        return call(op_type, x, name=name)
    return arrays.swap_with_last(call(op_type, arrays.swap_with_last(x, axis)), axis, name)


@explains_arguments
def bias_add(
    value: Any, bias: Any, data_format: str | None = None, name: str | None = None
) -> Tensor:
    """Add a vector along the channel axis: the last, or the second in a format like 'NCHW'."""
    layout = "NCHW" if data_format and data_format.startswith("NC") else "NHWC"
    return call("BiasAdd", value, bias, data_format=layout, name=name)


@explains_arguments
def conv1d(
    input: Any,
    filters: Any,
    stride: _Sizes,
    padding: str,
    data_format: str = "NWC",
    dilations: _Sizes | None = None,
    name: str | None = None,
) -> Tensor:
    """Slide filters of shape [width, in, out] over a batch of sequences."""
    height = data_format.find("W")
    stride, dilation = (_per_axis(x, data_format)[height] for x in (stride, dilations))
    images, filters = arrays.expand_dims(input, height), arrays.expand_dims(filters, 0)
    layout = data_format.replace("W", "HW")
    result = conv2d(images, filters, [1, stride], padding, layout, [1, dilation])
    return arrays.squeeze(result, height, name)


@explains_arguments
def conv2d(
    input: Any,
    filters: Any,
    strides: _Sizes,
    padding: _Padding,
    data_format: str = "NHWC",
    dilations: _Sizes | None = None,
    name: str | None = None,
) -> Tensor:
    """Slide filters of shape [height, width, in, out] over a batch of images."""
    attrs = _window(padding, data_format, strides=strides, dilations=dilations)
    return call("Conv2D", input, filters, name=name, **attrs)


@explains_arguments
def conv2d_transpose(
    input: Any,
    filters: Any,
    output_shape: Any,
    strides: _Sizes,
    padding: _Padding = "SAME",
    data_format: str = "NHWC",
    dilations: _Sizes | None = None,
    name: str | None = None,
) -> Tensor:
    """The transpose of `conv2d`, for filters of shape [height, width, out, in]."""
    attrs = _window(padding, data_format, strides=strides, dilations=dilations)
    sizes = arrays.as_sizes(output_shape)
    return call("Conv2DBackpropInput", sizes, filters, input, name=name, **attrs)


@explains_arguments
def depthwise_conv2d(
    input: Any,
    filter: Any,
    strides: _Sizes,
    padding: _Padding,
    data_format: str | None = None,
    dilations: _Sizes | None = None,
    name: str | None = None,
) -> Tensor:
    """Convolve each channel alone, with a filter of shape [height, width, in, multiplier]."""
    attrs = _window(padding, data_format or "NHWC", strides=strides, dilations=dilations)
    return call("DepthwiseConv2dNative", input, filter, name=name, **attrs)


@explains_arguments
def max_pool2d(
    input: Any,
    ksize: _Sizes,
    strides: _Sizes,
    padding: _Padding,
    data_format: str = "NHWC",
    name: str | None = None,
) -> Tensor:
    """The largest value in each window of a batch of images."""
    attrs = _window(padding, data_format, ksize=ksize, strides=strides)
    return call("MaxPool", input, name=name, **attrs)


@explains_arguments
def avg_pool2d(
    input: Any,
    ksize: _Sizes,
    strides: _Sizes,
    padding: str,
    data_format: str = "NHWC",
    name: str | None = None,
) -> Tensor:
    """The mean of each window of a batch of images, not counting padding."""
    attrs = _window(padding, data_format, ksize=ksize, strides=strides)
    return call("AvgPool", input, name=name, **attrs)


def _window(padding: _Padding, data_format: str, **sizes: _Sizes | None) -> dict[str, Any]:
    attrs: dict[str, Any] = {key: _per_axis(value, data_format) for key, value in sizes.items()}
    if not isinstance(padding, str):
        attrs["explicit_paddings"], padding = np.ravel(padding).tolist(), "EXPLICIT"
    return {**attrs, "padding": padding, "data_format": data_format}


def _per_axis(sizes: _Sizes | None, data_format: str) -> list[int]:
    """One size for every axis, from one for all spatial axes, or one for each."""
    given, spatial = np.ravel(1 if sizes is None else sizes).tolist(), len(data_format) - 2
    given *= spatial if len(given) == 1 else 1
    if len(given) == spatial:
        return [1, 1, *given] if data_format.startswith("NC") else [1, *given, 1]
    if len(given) != len(data_format):
        raise InvalidArgumentError(
            f"format {data_format} needs 1, {spatial} or {spatial + 2} sizes, but got {given}"
        )
    return given


def moments(
    x: Any, axes: Any, *, keepdims: bool = False, name: str | None = None
) -> tuple[Tensor, Tensor]:
    """The mean and the variance along some axes."""
    x = as_tensor(x)
    mean = reduce_mean(x, axes, keepdims=True)
    variance = reduce_mean(math.squared_difference(x, mean), axes, keepdims, name)
    return mean if keepdims else reduce_sum(mean, axes), variance


def batch_normalization(
    x: Any,
    mean: Any,
    variance: Any,
    offset: Any,
    scale: Any,
    variance_epsilon: Any,
    name: str | None = None,
) -> Tensor:
    """`(x - mean) / sqrt(variance + epsilon) * scale + offset`. Those two may be None."""
    factor = math.rsqrt(math.add(variance, variance_epsilon))
    factor = factor if scale is None else factor * scale
    shift = -(factor * mean) if offset is None else math.subtract(offset, factor * mean)
    return math.add(math.multiply(x, factor), shift, name)


def l2_normalize(
    x: Any, axis: Any = None, epsilon: float = 1e-12, name: str | None = None
) -> Tensor:
    """Scale to a Euclidean norm of 1 along some axes, or all."""
    x = as_tensor(x)
    squares = reduce_sum(math.square(x), axis, keepdims=True)
    return math.multiply(x, math.rsqrt(math.maximum(squares, epsilon)), name)


def dropout(
    x: Any, rate: Any, noise_shape: Any = None, seed: int | None = None, name: str | None = None
) -> Tensor:
    """Zero each element with the chance `rate`, and scale up the rest to keep the expected sum."""
    return drop(x, rate, noise_shape, functools.partial(random_uniform, seed=seed), name)


def drop(
    x: Any, rate: Any, noise_shape: Any, uniform: Callable[..., Tensor], name: str | None
) -> Tensor:
    """Dropout, with the noise that `uniform(sizes, dtype=dtype)` draws."""
    if isinstance(rate, int | float) and not 0 <= rate < 1:
        raise InvalidArgumentError(f"dropout needs a rate from 0 up to 1, but got {rate}")
    x = as_tensor(x)
    sizes = arrays.shape(x) if noise_shape is None else noise_shape
    is_kept = uniform(sizes, dtype=x.dtype.base) >= rate
    return arrays.where(is_kept, x / (1 - rate), 0, name)


def softmax_cross_entropy_with_logits(
    labels: Any, logits: Any, axis: int = -1, name: str | None = None
) -> Tensor:
    """The cross-entropy between the probabilities in `labels` and `softmax(logits)`."""
    logits = as_tensor(logits)
    labels = math.cast(as_tensor(labels, logits.dtype.base), logits.dtype.base)
    if logits.ndim == labels.ndim == 2 and axis in (1, -1):
        return call("SoftmaxCrossEntropyWithLogits", logits, labels, name=name)
    return reduce_sum(labels * -log_softmax(logits, axis), axis, name=name)


def sparse_softmax_cross_entropy_with_logits(
    labels: Any, logits: Any, name: str | None = None
) -> Tensor:
    """`-log_softmax(logits)` at the class whose index is in `labels`."""
    op_type = "SparseSoftmaxCrossEntropyWithLogits"
    logits, labels = as_tensor(logits), as_tensor(labels)
    if logits.ndim == 2:
        return call(op_type, logits, labels, name=name)
    logits.shape[:-1].merge_with(
        labels.shape, "shapes for labels and for logits less their last axis"
    )
    rows = arrays.reshape(logits, [-1, arrays.shape(logits)[-1]])
    losses = call(op_type, rows, arrays.reshape(labels, [-1]))
    return arrays.reshape(losses, arrays.shape(labels), name)


def sigmoid_cross_entropy_with_logits(labels: Any, logits: Any, name: str | None = None) -> Tensor:
    """The cross-entropy between each probability in `labels` and `sigmoid(logits)`."""
    x, labels = math.as_pair(logits, labels)
    x.shape.merge_with(labels.shape, "shapes for logits and labels")
    # Unlike relu and abs, selections have the right gradient at zero.
    is_positive = x >= 0
    tail = math.log1p(math.exp(arrays.where(is_positive, -x, x)))
    return math.add(arrays.where(is_positive, x, 0) - x * labels, tail, name)
