"""The standard's dtypes, and how operands come to share one."""

from __future__ import annotations

import dataclasses
import functools
from typing import Any

import ml_dtypes
import numpy as np

from ..graph import ops
from ..graph.operands import as_tensor
from ..graph.ops.math import real_dtype
from ..graph.promotion import promoted_dtype
from ..graph.tensor import Tensor
from ..ops._axes import check_choice
from ..schemas import dtypes
from ..schemas.dtypes import DType, as_dtype
from ..schemas.errors import InvalidArgumentError

DEFAULTS = {
    "real floating": dtypes.float32,
    "complex floating": dtypes.complex64,
    "integral": dtypes.int32,
    "indexing": dtypes.int64,
}
_SIGNED = (dtypes.int8, dtypes.int16, dtypes.int32, dtypes.int64)
_UNSIGNED = (dtypes.uint8, dtypes.uint16, dtypes.uint32, dtypes.uint64)
_REAL, _COMPLEX = (dtypes.float32, dtypes.float64), (dtypes.complex64, dtypes.complex128)
STANDARD = (dtypes.bool_, *_SIGNED, *_UNSIGNED, *_REAL, *_COMPLEX)
_KINDS = {
    "bool": (dtypes.bool_,),
    "signed integer": _SIGNED,
    "unsigned integer": _UNSIGNED,
    "integral": _SIGNED + _UNSIGNED,
    "real floating": _REAL + dtypes.HALVES,
    "complex floating": _COMPLEX,
    "numeric": STANDARD[1:] + dtypes.HALVES,
}
_SCALARS = {bool: dtypes.bool_, int: dtypes.int32, float: dtypes.float32, complex: dtypes.complex64}


class PromotionError(InvalidArgumentError, TypeError):
    """A TypeError too, which is what code written for other array libraries catches."""


def dtype_of(value: Any) -> DType:
    """A dtype itself, or that of an array."""
    return as_dtype(
        value if isinstance(value, DType | type) else getattr(value, "dtype", value)
    ).base


def is_unsigned(x: Tensor) -> bool:
    return x.dtype.is_integer and x.dtype.name.startswith("u")


def _promoted(a: DType, b: DType) -> DType:
    if (dtype := promoted_dtype(a, b)) is None:
        raise PromotionError(f"{a} and {b} have no common dtype", hint="Convert one with astype.")
    return dtype


def result_type(*arrays_and_dtypes: Any) -> DType:
    """The dtype that these promote to. A Python number takes on the precision of the others."""
    scalars = {type(x) for x in arrays_and_dtypes if type(x) in _SCALARS}
    typed = [dtype_of(x) for x in arrays_and_dtypes if type(x) not in _SCALARS]
    if not arrays_and_dtypes:
        raise InvalidArgumentError("needs at least one array or dtype")
    if not typed:
        return [dtype for kind, dtype in _SCALARS.items() if kind in scalars][-1]
    dtype = functools.reduce(_promoted, typed)
    if complex in scalars or (float in scalars and not dtype.is_floating):
        return _promoted(dtype, dtypes.complex64 if complex in scalars else dtypes.float32)
    return _promoted(dtype, dtypes.int32) if int in scalars and dtype is dtypes.bool_ else dtype


def promote(*values: Any) -> list[Tensor]:
    """Arrays and Python numbers, as tensors of their common dtype."""
    operands = [x if type(x) in _SCALARS else as_tensor(x) for x in values]
    dtype = result_type(*operands)
    return [ops.cast(as_tensor(x, dtype), dtype) for x in operands]


def inexact(value: Any) -> Tensor:
    """Floats and complex numbers as they are, and others as the floats that `/` gives."""
    (x,) = promote(value)
    if x.dtype.is_floating or x.dtype.is_complex:
        return x
    return ops.cast(x, dtypes.float32 if x.dtype.numpy.itemsize <= 2 else dtypes.float64)


def summable(value: Any, dtype: DType | None) -> Tensor:
    """The values in the dtype of their sum: integers are at least as wide as the default."""
    x = as_tensor(value)
    if (
        dtype is None
        and (x.dtype.is_integer or x.dtype.base is dtypes.bool_)
        and x.dtype.numpy.itemsize < 4
    ):
        dtype = dtypes.uint32 if is_unsigned(x) else dtypes.int32
    return x if dtype is None else ops.cast(x, dtype)


def as_bool(value: Any) -> Tensor:
    x = as_tensor(value)
    return x if x.dtype.base is dtypes.bool_ else ops.not_equal(x, 0)


def can_cast(from_: Any, to: DType, /) -> bool:
    """Whether promotion can turn one dtype into another."""
    return promoted_dtype(dtype_of(from_), dtype_of(to)) is dtype_of(to)


def isdtype(dtype: DType, kind: Any) -> bool:
    """Whether a dtype is another, is of a kind such as 'integral', or fits one in a tuple."""
    if isinstance(kind, tuple):
        return any(isdtype(dtype, x) for x in kind)
    if not isinstance(kind, str):
        return dtype_of(dtype) is dtype_of(kind)
    check_choice("kind", kind, _KINDS)
    return dtype_of(dtype) in _KINDS[kind]


@dataclasses.dataclass(frozen=True)
class FloatInfo:
    bits: int
    eps: float
    max: float
    min: float
    smallest_normal: float
    dtype: DType


@dataclasses.dataclass(frozen=True)
class IntegerInfo:
    bits: int
    max: int
    min: int
    dtype: DType


def finfo(type: Any, /) -> FloatInfo:
    """The limits of a floating-point dtype."""
    dtype = real_dtype(dtype_of(type))
    if not dtype.is_floating:
        raise InvalidArgumentError(f"finfo needs a floating-point dtype, not {dtype}")
    info = ml_dtypes.finfo(dtype.numpy)  # type: ignore[no-untyped-call]
    return FloatInfo(
        info.bits,
        float(info.eps),
        float(info.max),
        float(info.min),
        float(info.smallest_normal),
        dtype,
    )


def iinfo(type: Any, /) -> IntegerInfo:
    """The limits of an integer dtype."""
    dtype = dtype_of(type)
    if not dtype.is_integer:
        raise InvalidArgumentError(f"iinfo needs an integer dtype, not {dtype}")
    info = np.iinfo(dtype.numpy)
    return IntegerInfo(info.bits, int(info.max), int(info.min), dtype)
