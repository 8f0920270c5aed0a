"""Elementwise functions, in ops and dtypes for which TensorFlow has CPU kernels."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from .. import ops
from ..graph.operands import as_tensor
from ..graph.ops._rows import described
from ..graph.seam import call
from ..graph.tensor import Tensor
from ..ops._sorting import float_bits
from ..schemas import dtypes
from ._dtypes import as_bool, iinfo, inexact, is_unsigned, promote

_Unary = Callable[[Any], Tensor]
_Binary = Callable[[Any, Any], Tensor]


def _analytic(name: str) -> _Unary:
    same = getattr(ops.math, name)

    def function(x: Any, /) -> Tensor:
        return same(inexact(x))

    return described(function, name, same.__doc__)


def _promoting(name: str, same: _Binary, on_bools: _Binary | None = None) -> _Binary:
    def function(x1: Any, x2: Any, /) -> Tensor:
        x1, x2 = promote(x1, x2)
        return (on_bools if on_bools and x1.dtype.base is dtypes.bool_ else same)(x1, x2)

    return described(function, name, same.__doc__ or "")


def _logical(name: str) -> _Binary:
    same = getattr(ops.math, name)

    def function(x1: Any, x2: Any, /) -> Tensor:
        return same(as_bool(x1), as_bool(x2))

    return described(function, name, same.__doc__)


def _by_parts(function: Callable[[Tensor], Tensor], x: Tensor) -> Tensor:
    if x.dtype.is_complex:
        return ops.complex(function(ops.real(x)), function(ops.imag(x)))
    return function(x)


def _rounding(name: str) -> _Unary:
    same = getattr(ops, name)

    def function(x: Any, /) -> Tensor:
        x = as_tensor(x)
        return x if x.dtype.is_integer else _by_parts(same, x)

    return described(function, name, same.__doc__)


def _test(name: str, same: _Unary, join: _Binary, for_integers: bool) -> _Unary:
    def function(x: Any, /) -> Tensor:
        (x,) = promote(x)
        if x.dtype.is_complex:
            return join(same(ops.real(x)), same(ops.imag(x)))
        return same(x) if x.dtype.is_floating else ops.fill(ops.shape(x), for_integers)

    return described(function, name, same.__doc__ or "")


acos, acosh, asin, asinh, atan, atanh = map(
    _analytic, ("acos", "acosh", "asin", "asinh", "atan", "atanh")
)
cos, cosh, sin, sinh, tan, tanh = map(_analytic, ("cos", "cosh", "sin", "sinh", "tan", "tanh"))
exp, log, log1p, sqrt, reciprocal = map(_analytic, ("exp", "log", "log1p", "sqrt", "reciprocal"))
ceil, floor, round = map(_rounding, ("ceil", "floor", "round"))
logical_and, logical_or, logical_xor = map(_logical, ("logical_and", "logical_or", "logical_xor"))
isfinite = _test("isfinite", ops.is_finite, ops.logical_and, True)
isinf = _test("isinf", ops.math.is_inf, ops.logical_or, False)
isnan = _test("isnan", ops.is_nan, ops.logical_or, False)
add = _promoting("add", ops.add)
subtract = _promoting("subtract", ops.subtract)
multiply = _promoting("multiply", ops.multiply)
divide = _promoting("divide", ops.divide)
floor_divide = _promoting("floor_divide", ops.floordiv)
equal = _promoting("equal", ops.equal)
not_equal = _promoting("not_equal", ops.not_equal)
less = _promoting("less", ops.less)
less_equal = _promoting("less_equal", ops.less_equal)
greater = _promoting("greater", ops.greater)
greater_equal = _promoting("greater_equal", ops.greater_equal)
maximum = _promoting("maximum", ops.maximum, ops.logical_or)
minimum = _promoting("minimum", ops.minimum, ops.logical_and)
nextafter = _promoting("nextafter", ops.math.nextafter)
bitwise_and = _promoting("bitwise_and", ops.bitwise.bitwise_and, ops.logical_and)
bitwise_or = _promoting("bitwise_or", ops.bitwise.bitwise_or, ops.logical_or)
bitwise_xor = _promoting("bitwise_xor", ops.bitwise.bitwise_xor, ops.not_equal)


def abs(x: Any, /) -> Tensor:
    """The absolute value."""
    (x,) = promote(x)
    return x if is_unsigned(x) else ops.abs(x)


def negative(x: Any, /) -> Tensor:
    """`-x`, which wraps around for unsigned integers."""
    (x,) = promote(x)
    return ~x + 1 if is_unsigned(x) else ops.negative(x)


def positive(x: Any, /) -> Tensor:
    """`+x`."""
    return promote(x)[0]


def sign(x: Any, /) -> Tensor:
    """`x / abs(x)`, or zero for zero."""
    (x,) = promote(x)
    return ops.minimum(x, 1) if is_unsigned(x) else ops.sign(x)


def square(x: Any, /) -> Tensor:
    """`x * x`."""
    return ops.square(x)


def real(x: Any, /) -> Tensor:
    """The real part."""
    return ops.real(x)


def imag(x: Any, /) -> Tensor:
    """The imaginary part."""
    return ops.imag(x)


def conj(x: Any, /) -> Tensor:
    """The complex conjugate."""
    return ops.conj(x)


def logical_not(x: Any, /) -> Tensor:
    """`not x`."""
    return ~as_bool(x)


def bitwise_invert(x: Any, /) -> Tensor:
    """`~x`."""
    return ~as_tensor(x)


def bitwise_left_shift(x1: Any, x2: Any, /) -> Tensor:
    """`x1 << x2`. Unlike TensorFlow's op, it can shift every bit out."""
    x1, x2 = promote(x1, x2)
    return ops.where(x2 < 8 * x1.dtype.numpy.itemsize, call("LeftShift", x1, x2), 0)


def bitwise_right_shift(x1: Any, x2: Any, /) -> Tensor:
    """`x1 >> x2`. Unlike TensorFlow's op, it can shift every bit out."""
    x1, x2 = promote(x1, x2)
    shifted = call("RightShift", x1, x2)
    return ops.where(x2 < 8 * x1.dtype.numpy.itemsize, shifted, 0) if is_unsigned(x1) else shifted


def pow(x1: Any, x2: Any, /) -> Tensor:
    """`x1 ** x2`."""
    x1, x2 = promote(x1, x2)
    if not is_unsigned(x1):
        return ops.pow(x1, x2)
    base, exponent = ops.cast(x1, dtypes.int64), ops.cast(x2, dtypes.int64)
    # Modulo 2**64, large powers repeat with a period that divides 2**62.
    exponent = ops.where(exponent < 0, exponent & (2**63 - 1) | 2**62, exponent)
    return ops.cast(ops.pow(base, exponent), x1.dtype.base)


def remainder(x1: Any, x2: Any, /) -> Tensor:
    """`x1 % x2`, which has the sign of x2 even if it is zero."""
    x1, x2 = promote(x1, x2)
    rest = ops.floormod(x1, x2)
    if not rest.dtype.is_floating:
        return rest
    zero = ops.where(x2 < 0, as_tensor(-0.0, rest.dtype), 0)
    # Taking away +0 keeps the sign of the zero, and gives it the remainder's gradient.
    return ops.where(ops.equal(rest, 0), zero - (ops.stop_gradient(rest) - rest), rest)


def trunc(x: Any, /) -> Tensor:
    """The nearest whole number towards zero."""
    x = as_tensor(x)
    return x if x.dtype.is_integer else ops.where(x < 0, ops.ceil(x), ops.floor(x))


def signbit(x: Any, /) -> Tensor:
    """Whether the sign bit is set, as it is for -0."""
    return float_bits(inexact(x)) < 0


def copysign(x1: Any, x2: Any, /) -> Tensor:
    """The magnitude of x1 with the sign of x2."""
    x1, x2 = map(inexact, promote(x1, x2))
    return ops.where(ops.equal(signbit(x1), signbit(x2)), x1, -x1)


def atan2(x1: Any, x2: Any, /) -> Tensor:
    """The angle of the point (x2, x1)."""
    x1, x2 = map(inexact, promote(x1, x2))
    return ops.atan2(x1, x2)


def hypot(x1: Any, x2: Any, /) -> Tensor:
    """`sqrt(x1**2 + x2**2)`, without overflow."""
    x1, x2 = map(inexact, promote(x1, x2))
    wide = dtypes.float32 if x1.dtype.base in dtypes.HALVES else x1.dtype.base
    length = ops.cast(ops.abs(ops.complex(ops.cast(x1, wide), ops.cast(x2, wide))), x1.dtype.base)
    return ops.where(isinf(x1) | isinf(x2), math.inf, length)


def expm1(x: Any, /) -> Tensor:
    """`exp(x) - 1`, accurate near zero."""
    x = inexact(x)
    return (
        ops.where(isfinite(x), ops.expm1(x), ops.exp(x) - 1) if x.dtype.is_complex else ops.expm1(x)
    )


def logaddexp(x1: Any, x2: Any, /) -> Tensor:
    """`log(exp(x1) + exp(x2))`, without overflow."""
    x1, x2 = map(inexact, promote(x1, x2))
    high, low = ops.where(x1 > x2, x1, x2), ops.where(x1 > x2, x2, x1)
    gap = ops.where(ops.equal(x1, x2) & isinf(x1), 0, low - high)
    return high + ops.log1p(ops.exp(gap))


def _logarithm(x: Tensor, base: int) -> Tensor:
    result = _by_parts(lambda part: part / math.log(base), ops.log(x))
    if x.dtype.is_complex:
        return result
    # The quotient may be just off a whole number for an exact power of the base.
    whole = ops.round(result)
    is_exact = ops.is_finite(result) & ops.equal(base**whole, x)
    return result + ops.stop_gradient(ops.where(is_exact, whole - result, 0))


def log2(x: Any, /) -> Tensor:
    """The logarithm to the base 2."""
    return _logarithm(inexact(x), 2)


def log10(x: Any, /) -> Tensor:
    """The logarithm to the base 10."""
    return _logarithm(inexact(x), 10)


def clip(x: Any, /, min: Any = None, max: Any = None) -> Tensor:
    """The nearest values to x that lie between two bounds, in x's dtype."""
    x = as_tensor(x)
    dtype = x.dtype.base
    for bound, limit in ((min, ops.maximum), (max, ops.minimum)):
        if type(bound) is int and dtype.is_integer:
            bound = sorted([iinfo(dtype).min, bound, iinfo(dtype).max])[1]
        if bound is not None:
            x, bound = promote(x, bound)
            x = ops.cast(limit(x, bound), dtype)
    return x


def where(condition: Any, x1: Any, x2: Any, /) -> Tensor:
    """x1 where the condition holds, and x2 elsewhere."""
    x1, x2 = promote(x1, x2)
    return ops.where(as_bool(condition), x1, x2)
