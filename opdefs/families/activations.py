"""Activation functions and their gradient ops."""

from __future__ import annotations

import functools
import math

import numpy as np

from ...schemas.arrays import read_only
from ...schemas.dtypes import Array
from ...schemas.shapes import Shape
from ..facts import Fact
from ..kernels import kernel
from ..rules import shape_rule
from .elementwise import UNARY, Out, Table, buffer_of, same_shapes, stored, unchanged
from .error_functions import erf

_SELU_SCALE = 1.0507009873554805
_SELU_FLOOR = 1.7580993408473768


@functools.lru_cache(maxsize=64)
def _row(value: int, shape: tuple[int, ...], dtype: np.dtype[np.generic]) -> Array:
    return read_only(np.full(shape, value, dtype))


def _bound(value: int, x: Array) -> Array | int:
    """numpy's maximum and minimum are vectorized against a row, but not against a scalar."""
    return _row(value, x.shape[-1:], x.dtype) if x.ndim and 16 <= x.shape[-1] <= 8192 else value


def _relu(x: Array, out: Out = None) -> Array:
    return np.maximum(x, _bound(0, x), out=out)


def _relu6(x: Array, out: Out = None) -> Array:
    y = _relu(x, out)
    return np.minimum(y, _bound(6, x), out=buffer_of(y))


def _leaky_relu(x: Array, out: Out = None, *, alpha: float) -> Array:
    if 0 < alpha <= 1:
        return np.maximum(x, x * alpha, out=out)
    return stored(np.where(x > 0, x, x * alpha), out)


def _elu(x: Array, out: Out = None) -> Array:
    return np.maximum(x, np.expm1(np.minimum(_bound(0, x), x)), out=out)


def _selu(x: Array, out: Out = None) -> Array:
    below = _SELU_FLOOR * np.expm1(np.minimum(x, _bound(0, x)))
    return np.copysign(_SELU_SCALE * _relu(x) + below, x, out=out)


def _softplus(x: Array, out: Out = None) -> Array:
    return np.add(_relu(x), np.log1p(np.exp(-np.abs(x))), out=out)


def _softsign(x: Array, out: Out = None) -> Array:
    return np.divide(x, np.abs(x) + 1, out=out)


ACTIVATIONS: Table = {
    "Elu": _elu,
    "LeakyRelu": _leaky_relu,
    "Relu": _relu,
    "Relu6": _relu6,
    "Selu": _selu,
    "Softplus": _softplus,
    "Softsign": _softsign,
}
"""Each takes `out` as those in `elementwise.UNARY` do. LeakyRelu also needs its `alpha`."""

FUSED_ACTIVATIONS: Table = {
    **ACTIVATIONS,
    **{name: UNARY[name] for name in ("Sigmoid", "Tanh")},
    "GeluExact": lambda x: 0.5 * x * (1 + erf(x * math.sqrt(0.5))),
    "GeluApproximate": lambda x: (
        0.5 * x * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x * x * x)))
    ),
    "Mish": lambda x: x * np.tanh(_softplus(x)),
    "_FusedHardSwish": lambda x: x * _relu6(x + 3) / 6,
    "_MklSwish": lambda x: x * UNARY["Sigmoid"](x),
}
"""By their names in the `fused_ops` of a product or a convolution."""


def fused_activation(name: str, x: Array, alpha: float) -> Array:
    return _leaky_relu(x, alpha=alpha) if name == "LeakyRelu" else FUSED_ACTIVATIONS[name](x)


# Each takes the result's gradient, then the forward op's input `x` or result `y`.
_GRADIENTS: Table = {
    "EluGrad": lambda dy, y: np.where(y < 0, (y + 1) * dy, dy),
    "LeakyReluGrad": lambda dy, x, *, alpha: np.where(x > 0, dy, dy * alpha),
    "Relu6Grad": lambda dy, x: dy * ((x > 0) & (x < 6)),
    "ReluGrad": lambda dy, x: dy * (x > 0),
    "SeluGrad": lambda dy, y: dy * np.where(y >= 0, _SELU_SCALE, y + _SELU_FLOOR),
    "SoftplusGrad": lambda dy, x: dy / (np.exp(-x) + 1),
    "SoftsignGrad": lambda dy, x: dy / np.square(np.abs(x) + 1),
}

shape_rule(*ACTIVATIONS)(unchanged)
shape_rule(*_GRADIENTS)(same_shapes)
for _op_type, _function in (ACTIVATIONS | _GRADIENTS).items():
    kernel(_op_type, widen=True)(_function)


@shape_rule("Softmax", "LogSoftmax")
def _along_last_axis(logits: Fact) -> Shape:
    return logits.shape.with_rank_at_least(1, "logits")


def _below_peak(logits: Array) -> Array:
    """Subtracting the peak prevents overflow; `initial` lets an empty axis through."""
    return logits - np.maximum.reduce(logits, axis=-1, keepdims=True, initial=-np.inf)


@kernel("Softmax", widen=True)
def _softmax(logits: Array) -> Array:
    weights = _below_peak(logits)
    np.exp(weights, out=weights)
    weights /= np.add.reduce(weights, axis=-1, keepdims=True)
    return weights


@kernel("LogSoftmax", widen=True)
def _log_softmax(logits: Array) -> Array:
    shifted = _below_peak(logits)
    shifted -= np.log(np.add.reduce(np.exp(shifted), axis=-1, keepdims=True))
    return shifted
