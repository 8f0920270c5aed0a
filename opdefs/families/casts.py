"""Conversions between element types, complex parts, and tensors filled like another."""

from __future__ import annotations

import numpy as np

from ...schemas import dtypes
from ...schemas.arrays import boxed
from ...schemas.dtypes import HALVES, Array, DType
from ...schemas.errors import InvalidArgumentError, ShapeError, UnimplementedError
from ...schemas.shapes import UNKNOWN, Shape
from .. import variants
from ..facts import Fact
from ..kernels import kernel
from ..narrow_numbers import converted
from ..rules import shape_rule
from .elementwise import broadcast, unchanged

_MANTISSA_BITS = {"float64": 52, "float32": 23, "float16": 10, "bfloat16": 7}
_MANTISSA_BITS |= {"float8_e4m3fn": 3, "float8_e5m2": 2}

shape_rule("Cast", "Conj", "OnesLike")(unchanged)


@kernel("Cast")
def _cast(x: Array, *, SrcT: DType, DstT: DType, Truncate: bool) -> Array:
    if SrcT is DstT:
        return x
    if x.dtype.hasobject or DstT.numpy.hasobject:
        raise UnimplementedError(f"cannot cast {SrcT} to {DstT}")
    if SrcT.is_complex and not DstT.is_complex:
        x = x.real
    if Truncate and _heeds_truncate(SrcT, DstT):
        x = _truncated(x, DstT.numpy)
    if x.itemsize >= 4 and DstT in HALVES:
        x = x.astype(np.float32, copy=False)  # TensorFlow rounds twice.
    if x.dtype.kind not in "biu" and DstT.numpy.kind in "iu":
        return _as_integers(x, DstT.numpy)
    return converted(x, DstT.numpy)


def _as_integers(x: Array, target: np.dtype[np.generic]) -> Array:
    """Out of range, TensorFlow's result depends on a value's place in its tensor.

    This gives what it gives for a lone value: the processor's conversion, wrapped around.
    """
    x = x.astype(np.float32) if x.itemsize < 4 else x
    return (x.astype(np.int64) if target == np.uint32 else x).astype(target)


def _heeds_truncate(source: DType, target: DType) -> bool:
    """TensorFlow rounds all the same between some pairs of types."""
    if target is dtypes.bfloat16:
        return source is dtypes.float32
    return source.is_complex or not target.is_complex


def _truncated(x: Array, target: np.dtype[np.generic]) -> Array:
    """Without the bits of the mantissa that the target has no room for."""
    if x.dtype.kind == "c":
        parts = _truncated(np.stack([x.real, x.imag], axis=-1), target)
        return parts.view(x.dtype)[..., 0]
    kept = _MANTISSA_BITS.get(np.empty(0, target).real.dtype.name, 64)
    dropped = _MANTISSA_BITS.get(x.dtype.name, 0) - kept
    if dropped <= 0:
        return x
    bits = x.view(f"u{x.itemsize}") >> dropped << dropped
    return np.where(np.isnan(x), x, bits.view(x.dtype))


@shape_rule("Bitcast")
def _reinterpreted_shape(x: Fact, *, T: DType, type: DType) -> Shape:
    source, target = T.numpy.itemsize, type.numpy.itemsize
    if source == target:
        return x.shape
    if source > target:
        return x.shape + Shape([source // target])
    if x.shape.rank is None:
        return UNKNOWN
    if x.shape.rank == 0 or x.shape[-1] not in (None, target // source):
        raise ShapeError(
            f"needs a last axis of size {target // source} to make {type} of {T}, "
            f"but got shape {x.shape}"
        )
    return x.shape[:-1]


@kernel("Bitcast")
def _bitcast(x: Array, *, type: DType) -> Array:
    source, target = x.itemsize, type.numpy.itemsize
    if source == target:
        return x.view(type.numpy)
    shape = (*x.shape, source // target) if source > target else x.shape[:-1]
    return np.ascontiguousarray(x).reshape(-1).view(type.numpy).reshape(shape)


def check_precisions_match(real: DType, complex_: DType) -> None:
    if (real is dtypes.float32) != (complex_ is dtypes.complex64):
        raise InvalidArgumentError(f"needs types of one precision, but got {real} and {complex_}")


@shape_rule("Complex")
def _complex_shape(real: Fact, imag: Fact, *, T: DType, Tout: DType) -> Shape:
    check_precisions_match(T, Tout)
    return broadcast(real, imag)


@kernel("Complex")
def _complex(real: Array, imag: Array, *, Tout: DType) -> Array:
    # Multiplying by 1j would turn an infinity into NaN.
    result = np.empty(np.broadcast_shapes(real.shape, imag.shape), Tout.numpy)
    result.real, result.imag = real, imag
    return result


@shape_rule("Real", "Imag", "Angle", "ComplexAbs")
def _part_shape(x: Fact, *, T: DType, Tout: DType) -> Shape:
    check_precisions_match(Tout, T)
    return x.shape


kernel("Real")(lambda x: x.real)
kernel("Imag")(lambda x: x.imag)
kernel("Angle")(lambda x: np.arctan2(x.imag, x.real))
kernel("ComplexAbs")(np.absolute)


@kernel("Conj")
def _conjugate(x: Array) -> Array:
    if x.dtype.hasobject:
        raise UnimplementedError("cannot conjugate a variant")
    return x.conj()


@shape_rule("ZerosLike")
def _same_contents(x: Fact) -> Fact:
    return x.without_value()


@kernel("ZerosLike")
def _zeros_like(x: Array, *, T: DType) -> Array:
    if T is dtypes.variant and not x.ndim:
        return boxed(x.item().zeros_like())
    if T.is_handle:
        raise InvalidArgumentError(f"cannot make zeros of {T}{Shape(x.shape)}")
    return variants.zeros(x.shape, T)


@kernel("OnesLike")
def _ones_like(x: Array) -> Array:
    return np.ones(x.shape, x.dtype)
