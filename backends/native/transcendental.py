"""float32 functions as inline polynomials, with numpy's answers for NaN and infinity.

The coefficients are minimax fits for relative error, by Lawson's iteration.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

from .emit import Value

# (exp(r) - 1 - r) / r^2 for |r| <= ln(2) / 2, giving expm1 within 1.4e-8.
_EXP_TAIL = (0.499999982, 0.166665435, 0.0416672004, 0.00836654141, 0.0013882526)
# Quotients of polynomials in x^2, for tanh(x) / x up to 9 and erf(x) / x up to 3.92, within 2.1e-8.
_TANH = (
    (1.0, 0.133810252, 0.0034955868, 2.06090644e-05, 1.33546392e-08),
    (1.0, 0.467143416, 0.0258769765, 0.000328563299, 7.77654861e-07),
)
_ERF = (
    (1.12837911, 0.19040738, 0.0527488478, 0.00376565778, 0.000284883921, 2.05008359e-06),
    (1.0, 0.502076864, 0.114109494, 0.0149692977, 0.00116254587, 3.80917409e-05),
)
# erfc(x) exp(x^2) / t as a polynomial in t = 2 / (2 + x) for 0 <= x <= 10.2, within 5e-8.
_SCALED_ERFC = (
    0.282086039,
    0.282381927,
    0.243055846,
    0.20287558,
    -0.0270696994,
    0.278709003,
    -0.487758659,
    0.284843771,
    -0.0591238505,
)
MAX_ANGLE = 2.0**20  # Up to here, float64 subtracts multiples of pi exactly enough.
_PI_HIGH = math.ldexp(round(math.ldexp(math.pi, 30)), -30)
_PI_LOW = (math.pi - _PI_HIGH) + math.sin(math.pi)
_LN2_HIGH = 355 / 512  # Short enough that its product with an exponent is exact.
_LN2_LOW = math.log(2) - _LN2_HIGH
_ROUNDER = 1.5 * 2**23  # Adding it leaves the nearest integer in the low bits.
_ROUNDER_BITS = 0x4B400000
_SQRT_HALF_BITS = 0x3F3504F3
_MANTISSA_BITS = 23
_EXPONENT_BIAS = 127


def _polynomial(x: Value, coefficients: Sequence[float]) -> Value:
    result = x.like(coefficients[-1])
    for coefficient in reversed(coefficients[:-1]):
        result = result.times_plus(x, coefficient)
    return result


def _split_exp(x: Value) -> tuple[Value, Value]:
    """Return the integer n and the float p for which exp(x) = 2^n * (1 + p)."""
    shifted = x.times_plus(1 / math.log(2), _ROUNDER)
    whole = shifted - _ROUNDER
    rest = whole.times_plus(-_LN2_LOW, whole.times_plus(-_LN2_HIGH, x))
    exponent = shifted.reinterpret("int32") - _ROUNDER_BITS
    return exponent, (rest * rest).times_plus(_polynomial(rest, _EXP_TAIL), rest)


def _power_of_two(exponent: Value) -> Value:
    return ((exponent + _EXPONENT_BIAS) << _MANTISSA_BITS).reinterpret("float32")


def exp(x: Value) -> Value:
    vanishes = x < -104  # Computing an underflow is slow on some processors.
    exponent, fraction = _split_exp(vanishes.choose(x.like(0), x.at_most(89)))
    # Two factors reach both the subnormal numbers and infinity.
    half = exponent >> 1
    scale = _power_of_two(half)
    result = fraction.times_plus(scale, scale) * _power_of_two(exponent - half)
    return vanishes.choose(x.like(0), result)


def exp_of_negative(x: Value) -> Value:
    """exp(x) for x <= 0, with zero in place of a subnormal result."""
    exponent, fraction = _split_exp(x.at_least(-88))  # There, the exponent's bits are all zero.
    scale = _power_of_two(exponent)
    return fraction.times_plus(scale, scale)


def _small_expm1(x: Value) -> Value:
    """exp(x) - 1 for |x| <= 88."""
    exponent, fraction = _split_exp(x)
    scale = _power_of_two(exponent)
    return fraction.times_plus(scale, scale - 1)


def negative_expm1(x: Value) -> Value:
    """exp(x) - 1 for x <= 0."""
    return _small_expm1(x.at_least(-20).at_most(0))


def expm1(x: Value) -> Value:
    return (x > 20).choose(exp(x), _small_expm1(x.at_least(-20).at_most(20))).call("copysign", x)


def _saturating(x: Value, limit: float, quotient: Sequence[Sequence[float]]) -> Value:
    """An odd function that rises to 1. At the limit, its approximation has passed that."""
    bounded = x.at_least(-limit).at_most(limit)
    square = bounded * bounded
    above, below = (_polynomial(square, coefficients) for coefficients in quotient)
    return (bounded * above / below).at_least(-1).at_most(1)


def tanh(x: Value) -> Value:
    return _saturating(x, 10, _TANH)


def sigmoid(x: Value) -> Value:
    exponent, fraction = _split_exp((-x).at_least(-20).at_most(87))
    scale = _power_of_two(exponent)
    return (x < -87).choose(x.like(0), x.like(1) / fraction.times_plus(scale, scale + 1))


def erf(x: Value) -> Value:
    return _saturating(x, 4.5, _ERF)


def erfc(x: Value) -> Value:
    squeezed = x.like(2) / (x.call("fabs") + 2)
    tail = exp(-(x * x)) * (squeezed * _polynomial(squeezed, _SCALED_ERFC))
    return (x < 0).choose(x.like(2) - tail, tail)


def log(x: Value) -> Value:
    subnormal = x < 2.0**-126
    bits = subnormal.choose(x * 2.0**_MANTISSA_BITS, x).reinterpret("int32")
    exponent = (bits - _SQRT_HALF_BITS) >> _MANTISSA_BITS
    mantissa = (bits - (exponent << _MANTISSA_BITS)).reinterpret("float32")
    whole = subnormal.choose(exponent - _MANTISSA_BITS, exponent).convert("float32")
    # log(m) = 2 atanh((m - 1) / (m + 1)), whose series converges quickly near m = 1.
    ratio = (mantissa - 1) / (mantissa + 1)
    series = ratio * _polynomial(ratio * ratio, [2 / odd for odd in (1, 3, 5, 7, 9)])
    result = whole.times_plus(_LN2_HIGH, whole.times_plus(_LN2_LOW, series))
    special = x.equals(0).choose(x.like(-math.inf), (x < 0).choose(x.like(math.nan), x))
    return ((x > 0) & (x < math.inf)).choose(result, special)


def log1p(x: Value) -> Value:
    rounded = x + 1
    # The quotient undoes the rounding of the sum.
    corrected = log(rounded) * (x / (rounded - 1))
    return (rounded.equals(1) | x.equals(math.inf)).choose(x, corrected)


def sine(x: Value, quarter_turns: int) -> Value:
    """sin(x + quarter_turns * pi / 2), which is the cosine for one turn."""
    wide = x.convert("float64")
    half_turns = wide.times_plus(1 / math.pi, quarter_turns / 2).call("rint")
    multiple = half_turns - quarter_turns / 2
    rest = ((wide - multiple * _PI_HIGH) - multiple * _PI_LOW).convert("float32")
    taylor = [(-1) ** n / math.factorial(2 * n + 1) for n in range(7)]
    result = rest * _polynomial(rest * rest, taylor)
    return (half_turns.convert("int32") & 1).equals(0).choose(result, -result)


def softplus(x: Value) -> Value:
    return x.at_least(0) + log1p(exp(-x.call("fabs")))
