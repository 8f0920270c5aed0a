"""Ops on tensors quantized by a scale and a zero point, for the whole tensor or along one axis."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from ...schemas import dtypes
from ...schemas.dtypes import Array
from ...schemas.errors import InvalidArgumentError, ShapeError
from ...schemas.shapes import SCALAR, Shape
from ..facts import Fact
from ..kernels import kernel
from ..rules import infer, shape_rule
from .composite import Steps
from .quantization import round_half_away

_INT32 = np.iinfo(np.int32)


class _Affine(NamedTuple):
    """Scales and zero points, shaped to broadcast against their tensor."""

    scales: Array
    zeros: Array

    @staticmethod
    def of(rank: int, scales: Array, zeros: Array, axis: int) -> _Affine:
        if not (scales > 0).all():
            raise InvalidArgumentError(f"needs positive scales, but got {scales.min()}")
        shape = () if axis == -1 else (scales.size,) + (1,) * (rank - axis - 1)
        return _Affine(scales.reshape(shape), zeros.reshape(shape).astype(np.int64))


def _check_affine(x: Shape, scales: Fact, zeros: Fact, axis: int) -> Shape:
    if axis < -1:
        raise ShapeError(f"needs a quantization axis of -1 or more, but got {axis}")
    expected = SCALAR if axis == -1 else Shape([x.with_rank_at_least(axis + 1)[axis]])
    what = "shapes for the quantization axis, the scales and the zero points"
    expected.merge_with(scales.shape, what).merge_with(zeros.shape, what)
    return x


def _rescaled(x: Array, factor: Array) -> Array:
    """Multiplies in fixed point, by a 31-bit fraction and a power of two, rounding half up."""
    fraction, exponent = np.frexp(factor)
    multiplier = round_half_away(fraction * 2**31).astype(np.int64)
    carry = multiplier == 2**31
    multiplier, exponent = multiplier >> carry, exponent + carry
    multiplier = np.where(exponent < -31, 0, np.where(exponent > 30, _INT32.max, multiplier))
    shift = 31 - np.clip(exponent, -31, 30).astype(np.int64)
    product = x.astype(np.int32) * multiplier + (1 << (shift - 1))
    return np.clip(product >> shift, _INT32.min, _INT32.max)


def _stored(levels: Array, attrs: dict[str, Any], prefix: str = "output_") -> Array:
    least, most = (attrs[f"{prefix}quantization_{end}_val"] for end in ("min", "max"))
    dtype = attrs.get("Tout") or attrs["T"]
    return np.maximum(np.minimum(levels, most), least).astype(dtype.numpy)


@shape_rule("UniformQuantize", "UniformDequantize")
def _converted_shape(x: Fact, scales: Fact, zeros: Fact, *, quantization_axis: int) -> Shape:
    return _check_affine(x.shape, scales, zeros, quantization_axis)


@kernel("UniformQuantize")
def _quantize(x: Array, scales: Array, zeros: Array, **attrs: Any) -> Array:
    scales, zeros = _Affine.of(x.ndim, scales, zeros, attrs["quantization_axis"])
    return _stored(np.floor(x * (1 / scales) + 0.5) + zeros, attrs, "")


@kernel("UniformDequantize")
def _dequantize(x: Array, scales: Array, zeros: Array, *, quantization_axis: int) -> Array:
    scales, zeros = _Affine.of(x.ndim, scales, zeros, quantization_axis)
    return (x - zeros).astype(np.float32) * scales


@shape_rule("UniformRequantize")
def _requantized_shape(
    x: Fact, *affines: Fact, input_quantization_axis: int, output_quantization_axis: int
) -> Shape:
    if len({input_quantization_axis, output_quantization_axis} - {-1}) > 1:
        raise InvalidArgumentError("needs the same quantization axis for its input and its output")
    _check_affine(x.shape, affines[0], affines[1], input_quantization_axis)
    return _check_affine(x.shape, affines[2], affines[3], output_quantization_axis)


def _in_scale(x: Array, old: _Affine, new: _Affine) -> Array:
    return _rescaled(x - old.zeros, old.scales.astype(np.float64) / new.scales)


@kernel("UniformRequantize")
def _requantize(x: Array, *affines: Array, **attrs: Any) -> Array:
    old = _Affine.of(x.ndim, affines[0], affines[1], attrs["input_quantization_axis"])
    new = _Affine.of(x.ndim, affines[2], affines[3], attrs["output_quantization_axis"])
    return _stored(_in_scale(x, old, new) + new.zeros, attrs)


@shape_rule("UniformQuantizedClipByValue")
def _clipped_shape(
    x: Fact, low: Fact, high: Fact, scales: Fact, zeros: Fact, *, quantization_axis: int
) -> Shape:
    _check_affine(x.shape, low, high, quantization_axis)
    return _check_affine(x.shape, scales, zeros, quantization_axis)


@kernel("UniformQuantizedClipByValue")
def _clip(x: Array, low: Array, high: Array, scales: Array, _: Array, **attrs: Any) -> Array:
    shape = _Affine.of(x.ndim, scales, low, attrs["quantization_axis"]).scales.shape
    return np.minimum(np.maximum(x, low.reshape(shape)), high.reshape(shape))


_ROLES = ("lhs", "rhs", "output")


def _check_roles(shapes: list[Shape], affines: tuple[Fact, ...], attrs: dict[str, Any]) -> Shape:
    for role, shape, scales, zeros in zip(_ROLES, shapes, affines[::2], affines[1::2], strict=True):
        _check_affine(shape, scales, zeros, attrs[f"{role}_quantization_axis"])
    return shapes[-1]


def _roles(ranks: list[int], affines: tuple[Array, ...], attrs: dict[str, Any]) -> list[_Affine]:
    return [
        _Affine.of(rank, scales, zeros, attrs[f"{role}_quantization_axis"])
        for role, rank, scales, zeros in zip(
            _ROLES, ranks, affines[::2], affines[1::2], strict=True
        )
    ]


@shape_rule("UniformQuantizedAdd")
def _sum_shape(x: Fact, y: Fact, *affines: Fact, **attrs: Any) -> Shape:
    return _check_roles([x.shape, y.shape, x.shape.broadcast(y.shape)], affines, attrs)


@kernel("UniformQuantizedAdd")
def _add(x: Array, y: Array, *affines: Array, **attrs: Any) -> Array:
    a, b, total = _roles([x.ndim, y.ndim, max(x.ndim, y.ndim)], affines, attrs)
    return _stored(_in_scale(x, a, total) + _in_scale(y, b, total) + total.zeros, attrs)


def _dot_shape(x: Fact, y: Fact, attrs: dict[str, Any]) -> Shape:
    axes = [attrs.get(f"{role}_quantization_axis", -1) for role in _ROLES]
    if axes[0] != -1 or not set(axes) <= {-1, 1}:
        raise InvalidArgumentError(
            f"can be quantized only along the columns of rhs and the output, not along {axes}"
        )
    product: Fact = Steps(infer, {})("MatMul", x, y, T=dtypes.float32)
    return product.shape


def _dot(x: Array, y: Array) -> Array:
    """float64 is exact for sums of products of eight-bit integers, and has BLAS."""
    return (x.astype(np.float64) @ y.astype(np.float64)).astype(np.int64)


@shape_rule("UniformQuantizedDot")
def _product_shape(x: Fact, y: Fact, *affines: Fact, **attrs: Any) -> Shape:
    return _check_roles([x.shape, y.shape, _dot_shape(x, y, attrs)], affines, attrs)


@kernel("UniformQuantizedDot")
def _product(x: Array, y: Array, *affines: Array, **attrs: Any) -> Array:
    a, b, result = _roles([2, 2, 2], affines, attrs)
    factor = a.scales.astype(np.float64) * b.scales / result.scales
    return _stored(_rescaled(_dot(x - a.zeros, y - b.zeros), factor) + result.zeros, attrs)


@shape_rule("UniformQuantizedDotHybrid")
def _hybrid_shape(x: Fact, y: Fact, scales: Fact, zeros: Fact, **attrs: Any) -> Shape:
    _check_affine(y.shape, scales, zeros, attrs["rhs_quantization_axis"])
    return _dot_shape(x, y, attrs)


@kernel("UniformQuantizedDotHybrid")
def _hybrid(x: Array, y: Array, scales: Array, zeros: Array, **attrs: Any) -> Array:
    """Quantizes each row of `x` to eight bits, over its own range."""
    b = _Affine.of(2, scales, zeros, attrs["rhs_quantization_axis"])
    low, high = (end(x, 1, keepdims=True, initial=0).astype(np.float64) for end in (np.min, np.max))
    width = np.where(low == high, 255, high - low)
    step, inverse = (width / 255).astype(np.float32), (255 / width).astype(np.float32)
    from_low = 128 - low / step < 127 + high / step
    zero = round_half_away(np.where(from_low, -128 - low / step, 127 - high / step)).clip(-128, 127)
    levels = np.clip(np.floor(x * inverse + 0.5), -128 - zero, 127 - zero)
    return _dot(levels, y - b.zeros).astype(np.float32) * step * b.scales
