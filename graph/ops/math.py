"""Elementwise arithmetic, comparisons and conversions."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from ...schemas import dtypes
from ...schemas.arguments import explains_arguments
from ...schemas.dtypes import DType, DTypeLike, as_dtype
from ..operands import as_tensor
from ..seam import call
from ..tensor import Tensor
from ._rows import binary, unary

negative = unary("negative", "Neg", "`-x`.")
sign = unary("sign", "Sign", "-1, 0 or 1, as x is negative, zero or positive.")
reciprocal = unary("reciprocal", "Reciprocal", "`1 / x`.")
square = unary("square", "Square", "`x * x`.")
sqrt = unary("sqrt", "Sqrt", "The square root.")
rsqrt = unary("rsqrt", "Rsqrt", "`1 / sqrt(x)`.")
exp = unary("exp", "Exp", "e to the power x.")
expm1 = unary("expm1", "Expm1", "`exp(x) - 1`, accurate near zero.")
log = unary("log", "Log", "The natural logarithm.")
log1p = unary("log1p", "Log1p", "`log(1 + x)`, accurate near zero.")
sin = unary("sin", "Sin", "The sine of an angle in radians.")
cos = unary("cos", "Cos", "The cosine of an angle in radians.")
tan = unary("tan", "Tan", "The tangent of an angle in radians.")
tanh = unary("tanh", "Tanh", "The hyperbolic tangent.")
sigmoid = unary("sigmoid", "Sigmoid", "`1 / (1 + exp(-x))`.")
erf = unary("erf", "Erf", "Gauss's error function.")
floor = unary("floor", "Floor", "The largest whole number that is not above x.")
ceil = unary("ceil", "Ceil", "The smallest whole number that is not below x.")
round = unary("round", "Round", "The nearest whole number, with halves going to the even one.")
is_nan = unary("is_nan", "IsNan", "Which elements are NaN.")
is_finite = unary("is_finite", "IsFinite", "Which elements are neither NaN nor infinite.")
logical_not = unary("logical_not", "LogicalNot", "`not x`.")

subtract = binary("subtract", "Sub", "`x - y`.")
multiply = binary("multiply", "Mul", "`x * y`.")
divide_no_nan = binary("divide_no_nan", "DivNoNan", "`x / y`, or zero where y is zero.")
floordiv = binary("floordiv", "FloorDiv", "`x // y`.")
floormod = binary("floormod", "FloorMod", "`x % y`, which has the sign of y.")
pow = binary("pow", "Pow", "`x ** y`.")
maximum = binary("maximum", "Maximum", "The larger of x and y.")
minimum = binary("minimum", "Minimum", "The smaller of x and y.")
squared_difference = binary("squared_difference", "SquaredDifference", "`(x - y) ** 2`.")
equal = binary("equal", "Equal", "`x == y`.")
not_equal = binary("not_equal", "NotEqual", "`x != y`.")
less = binary("less", "Less", "`x < y`.")
less_equal = binary("less_equal", "LessEqual", "`x <= y`.")
greater = binary("greater", "Greater", "`x > y`.")
greater_equal = binary("greater_equal", "GreaterEqual", "`x >= y`.")
logical_and = binary("logical_and", "LogicalAnd", "`x and y`.")
logical_or = binary("logical_or", "LogicalOr", "`x or y`.")


def add(x: Any, y: Any, name: str | None = None) -> Tensor:
    """`x + y`, which joins strings."""
    x, y = as_pair(x, y)
    is_string = x.dtype.base is dtypes.string
    return call("Add" if is_string else "AddV2", x, y, name=name)


def divide(x: Any, y: Any, name: str | None = None) -> Tensor:
    """`x / y`, which gives floats for integers."""
    x, y = as_pair(x, y)
    if x.dtype.is_integer and x.dtype.base is y.dtype.base:
        wide = dtypes.float32 if x.dtype.numpy.itemsize <= 2 else dtypes.float64
        x, y = cast(x, wide), cast(y, wide)
    return call("RealDiv", x, y, name=name)


def abs(x: Any, name: str | None = None) -> Tensor:
    """The absolute value, which is real for a complex number."""
    x = as_tensor(x)
    if x.dtype.is_complex:
        return call("ComplexAbs", x, Tout=real_dtype(x.dtype), name=name)
    return call("Abs", x, name=name)


def atan2(y: Any, x: Any, name: str | None = None) -> Tensor:
    """The angle of the point (x, y), from -pi to pi."""
    return call("Atan2", y, x, name=name)


@explains_arguments
def add_n(inputs: Sequence[Any], name: str | None = None) -> Tensor:
    """The sum of tensors of one shape."""
    return call("AddN", list(inputs), name=name)


def clip_by_value(
    t: Any, clip_value_min: Any, clip_value_max: Any, name: str | None = None
) -> Tensor:
    """The nearest values to t that lie between two bounds."""
    return maximum(minimum(t, clip_value_max), clip_value_min, name)


def cast(x: Any, dtype: DTypeLike, name: str | None = None) -> Tensor:
    """The values in another dtype. Floats become integers by losing their fraction."""
    x, dtype = as_tensor(x), as_dtype(dtype)
    return _unchanged(x, name) if x.dtype.base is dtype else call("Cast", x, DstT=dtype, name=name)


def complex(real: Any, imag: Any, name: str | None = None) -> Tensor:
    """Complex numbers from their two parts."""
    real, imag = as_pair(real, imag)
    return call("Complex", real, imag, Tout=complex_dtype(real.dtype), name=name)


def real(input: Any, name: str | None = None) -> Tensor:
    """The real part."""
    x = as_tensor(input)
    if x.dtype.is_complex:
        return call("Real", x, Tout=real_dtype(x.dtype), name=name)
    return _unchanged(x, name)


def imag(input: Any, name: str | None = None) -> Tensor:
    """The imaginary part."""
    x = as_tensor(input)
    if x.dtype.is_complex:
        return call("Imag", x, Tout=real_dtype(x.dtype), name=name)
    return call("ZerosLike", x, name=name)


def conj(x: Any, name: str | None = None) -> Tensor:
    """The complex conjugate."""
    x = as_tensor(x)
    return call("Conj", x, name=name) if x.dtype.is_complex else _unchanged(x, name)


def _unchanged(x: Tensor, name: str | None) -> Tensor:
    return x if name is None else call("Identity", x, name=name)


def real_dtype(dtype: DType) -> DType:
    """The type of the parts of a complex type; otherwise the type itself."""
    parts = {dtypes.complex64: dtypes.float32, dtypes.complex128: dtypes.float64}
    return parts.get(dtype.base, dtype.base)


def complex_dtype(dtype: DType) -> DType:
    """The complex type of the same precision."""
    return dtypes.complex128 if real_dtype(dtype) is dtypes.float64 else dtypes.complex64


def as_pair(x: Any, y: Any) -> tuple[Tensor, Tensor]:
    """Two operands as tensors. The one with more of a dtype of its own lends it to the other."""
    if _authority(y) > _authority(x):
        y = as_tensor(y)
        return as_tensor(x, y.dtype.base), y
    x = as_tensor(x)
    return x, as_tensor(y, x.dtype.base)


def _authority(value: Any) -> int:
    if hasattr(value, "dtype"):
        return 3 if isinstance(value.dtype, DType) else 2
    return isinstance(value, float)
