"""Gradients of Fourier transforms over the last one, two or three axes."""

from __future__ import annotations

from typing import Any

from ....graph import ops
from ....graph.seam import call as call_op
from ....graph.tensor import Tensor
from ..registry import Call, Gradients, gradient
from ..tools import shape_of

_ENDINGS = ("", "2D", "3D")


def _variants(name: str) -> list[str]:
    return [name + ending for ending in _ENDINGS]


def _ending(call: Call) -> str:
    return call.type.partition("FFT")[2]


def _count(lengths: Any, like: Tensor) -> Tensor:
    return ops.cast(ops.reduce_prod(lengths), like.dtype)


def _resized(x: Tensor, sizes: Any) -> Tensor:
    """Cut, or padded with zeros, at the end of each axis."""
    missing = ops.maximum(sizes - shape_of(x), 0)
    start = ops.zeros_like(missing)
    return ops.slice(ops.pad(x, ops.stack([start, missing], 1)), start, sizes)


@gradient(*_variants("FFT"), *_variants("IFFT"))
def _complex(call: Call, grad: Tensor) -> Gradients:
    count = _count(shape_of(grad)[-1 - _ENDINGS.index(_ending(call)) :], grad)
    if call.type.startswith("I"):
        return (call_op(call.type[1:], grad) / count,)
    return (call_op(f"I{call.type}", grad) * count,)


@gradient(*_variants("RFFT"))
def _real(call: Call, grad: Tensor) -> Gradients:
    """Gradient of a real FFT, seen as a complex transform cut to its first half."""
    x, lengths = call.inputs
    whole = _resized(grad, ops.concat([shape_of(grad)[:-1], lengths[-1:]], 0))
    signal = ops.real(call_op(f"IFFT{_ending(call)}", whole))
    return (_resized(signal * _count(lengths, signal), shape_of(x)),)


@gradient(*_variants("IRFFT"))
def _inverse_real(call: Call, grad: Tensor) -> Gradients:
    """Gradient of an inverse real FFT.

    Each frequency but the lowest and the Nyquist one also stands for its mirror image.
    """
    x, lengths = call.inputs
    spectrum = call_op(call.type[1:], grad, lengths, Tcomplex=x.dtype.base)
    is_mirrored = 2 * ops.range(lengths[-1] // 2 + 1) % lengths[-1] > 0
    weights = ops.cast(ops.where(is_mirrored, 2, 1), spectrum.dtype) / _count(lengths, spectrum)
    return (_resized(spectrum * weights, shape_of(x)),)
