"""Exponentials, logarithms and their relatives as inline polynomials, in float32 and float64.

They give numpy's answers for NaN, infinity and signed zeros.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

from ..emit import Operand, Value
from . import coefficients

# The activations of float32 networks get shorter fits: minimax for relative error, by Lawson's
# iteration.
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
_MAX_HORNER_TERMS = 9


class Format(NamedTuple):
    """What the functions need to know of a floating-point type."""

    integer: str  # The type with as many bits.
    mantissa_bits: int
    bias: int
    ln2_high: float  # Short enough that its product with an exponent is exact.
    ln2_low: float
    exp_tail: Sequence[float]
    saturation: int  # Beyond it, adding 1 to exp(x) changes nothing.
    overflow: int  # exp(x) is infinite from here, and a normal number for |x| <= overflow - 2.
    underflow: int  # exp(x) is zero from here.

    @property
    def rounder(self) -> float:
        """Adding this leaves the nearest integer in the low bits."""
        return math.ldexp(1.5, self.mantissa_bits)


def _split_ln2(bits: int) -> tuple[float, float]:
    high = math.ldexp(round(math.ldexp(math.log(2), bits)), -bits)
    return high, math.fsum([*coefficients.LN2["float64"], -high])


_FORMATS = {
    "float32": Format("int32", 23, 127, *_split_ln2(9), _EXP_TAIL, 20, 89, -104),
    "float64": Format(
        "int64", 52, 1023, *_split_ln2(32), coefficients.EXP["float64"], 40, 710, -746
    ),
}


def format_of(x: Value) -> Format:
    return _FORMATS[x.type.element]


def polynomial(x: Value, terms: Sequence[float]) -> Value:
    """Evaluate a polynomial whose lowest power comes first."""
    if len(terms) > _MAX_HORNER_TERMS:  # Two chains halve the wait for a single value.
        square = x * x
        even, odd = (_horner(square, terms[start::2]) for start in (1, 2))
        return odd.times_plus(x, even).times_plus(x, terms[0])
    return _horner(x, terms)


def _horner(x: Value, terms: Sequence[float]) -> Value:
    result = x.like(terms[-1])
    for term in reversed(terms[:-1]):
        result = result.times_plus(x, term)
    return result


def nearest_integer(x: Value, factor: float) -> tuple[Value, Value]:
    """Round x * factor, and return it as a float and as an integer."""
    form = format_of(x)
    shifted = x.times_plus(factor, form.rounder)
    origin = x.like(form.rounder).reinterpret(form.integer)
    return shifted - form.rounder, shifted.reinterpret(form.integer) - origin


def exact_sum(large: Value, small: Value) -> tuple[Value, Value]:
    """Return a rounded sum and its error. The first term is zero or the larger."""
    total = large + small
    return total, (large - total) + small


def exact_product(x: Value, y: Operand) -> tuple[Value, Value]:
    """Return a rounded product and its error."""
    product = x * y
    return product, x.call("fma", y, -product)


def _split_exp(x: Value) -> tuple[Value, Value]:
    """Return the integer n and the float p for which exp(x) = 2^n * (1 + p)."""
    form = format_of(x)
    whole, exponent = nearest_integer(x, 1 / math.log(2))
    rest = whole.times_plus(-form.ln2_low, whole.times_plus(-form.ln2_high, x))
    return exponent, (rest * rest).times_plus(polynomial(rest, form.exp_tail), rest)


def _power_of_two(exponent: Value) -> Value:
    element = f"float{exponent.type.bits}"
    form = _FORMATS[element]
    return ((exponent + form.bias) << form.mantissa_bits).reinterpret(element)


def _two_factors(exponent: Value) -> tuple[Value, Value]:
    """Split a power of two, so that it reaches both the subnormal numbers and infinity."""
    half = exponent >> 1
    return _power_of_two(half), _power_of_two(exponent - half)


def exp(x: Value) -> Value:
    form = format_of(x)
    vanishes = x < form.underflow  # Computing an underflow is slow on some processors.
    exponent, fraction = _split_exp(vanishes.choose(x.like(0), x.at_most(form.overflow)))
    first, second = _two_factors(exponent)
    return vanishes.choose(x.like(0), fraction.times_plus(first, first) * second)


def exp_of_sum(high: Value, low: Value) -> Value:
    """exp(high + low) for a tiny `low`. It is exact if the result is representable."""
    form = format_of(high)
    vanishes, overflows = high < form.underflow, high > form.overflow
    high = vanishes.choose(high.like(0), high.at_most(form.overflow))
    low = (vanishes | overflows).choose(low.like(0), low)
    whole, exponent = nearest_integer(high, 1 / math.log(2))
    rest, rest_error = exact_sum(
        whole.times_plus(-form.ln2_high, high), whole.times_plus(-form.ln2_low, low)
    )
    head, head_error = exact_sum(rest.like(1), rest)
    series = polynomial(rest, coefficients.EXP[high.type.element])
    tail = (rest * rest).times_plus(series, rest_error.times_plus(head, head_error))
    first, second = _two_factors(exponent)
    return vanishes.choose(high.like(0), (head + tail) * first * second)


def exp_of_negative(x: Value) -> Value:
    """exp(x) for x <= 0, with zero in place of a subnormal result."""
    # At the limit, the exponent's bits are all zero.
    exponent, fraction = _split_exp(x.at_least(1 - format_of(x).overflow))
    scale = _power_of_two(exponent)
    return fraction.times_plus(scale, scale)


def _small_expm1(x: Value) -> Value:
    """exp(x) - 1, where exp(x) is a normal number."""
    exponent, fraction = _split_exp(x)
    scale = _power_of_two(exponent)
    return fraction.times_plus(scale, scale - 1)


def negative_expm1(x: Value) -> Value:
    """exp(x) - 1 for x <= 0."""
    return _small_expm1(x.at_least(-format_of(x).saturation).at_most(0))


def expm1(x: Value) -> Value:
    limit = format_of(x).saturation
    small = _small_expm1(x.at_least(-limit).at_most(limit))
    return (x > limit).choose(exp(x), small).call("copysign", x)


def _half_exp(x: Value) -> Value:
    """exp(|x|) / 2, which is finite for some x whose exp is not."""
    exponent, fraction = _split_exp(x.call("fabs").at_most(format_of(x).overflow + 1))
    first, second = _two_factors(exponent - 1)
    return fraction.times_plus(first, first) * second


def cosh(x: Value) -> Value:
    half = _half_exp(x)
    return half + x.like(0.25) / half


def sinh(x: Value) -> Value:
    size, limit = x.call("fabs"), format_of(x).saturation
    grown = _small_expm1(size.at_most(limit))
    small = (grown + grown / (grown + 1)) * 0.5
    return (size > limit).choose(_half_exp(x), small).call("copysign", x)


def _saturating(x: Value, limit: float, quotient: Sequence[Sequence[float]]) -> Value:
    """An odd function that rises to 1. At the limit, its approximation has passed that."""
    bounded = x.at_least(-limit).at_most(limit)
    square = bounded * bounded
    above, below = (polynomial(square, terms) for terms in quotient)
    return (bounded * above / below).at_least(-1).at_most(1)


def tanh(x: Value) -> Value:
    if x.type.element == "float32":
        return _saturating(x, 10, _TANH)
    grown = _small_expm1((x.call("fabs") * 2).at_most(format_of(x).saturation))
    return (grown / (grown + 2)).call("copysign", x)


def sigmoid(x: Value) -> Value:
    form = format_of(x)
    limit = form.overflow - 2
    exponent, fraction = _split_exp((-x).at_least(-form.saturation).at_most(limit))
    scale = _power_of_two(exponent)
    return (x < -limit).choose(x.like(0), x.like(1) / fraction.times_plus(scale, scale + 1))


def erf(x: Value) -> Value:
    if x.type.element == "float32":
        return _saturating(x, 4.5, _ERF)
    size = x.call("fabs")
    small = x.times_plus(polynomial(x * x, coefficients.ERF["float64"]), x)
    large = x.like(1) - exp_of_negative(-(x * x)) * _scaled_erfc(size)
    return (size < 1).choose(small, large.call("copysign", x))


def _scaled_erfc(x: Value) -> Value:
    """exp(x^2) erfc(x) in float64, for x >= 0 and as far as erfc is not zero."""
    x = x.at_most(28)
    return polynomial((x - 4) / (x + 4), coefficients.ERFC["float64"]) / x.times_plus(2, 1)


def erfc(x: Value) -> Value:
    if x.type.element == "float32":
        squeezed = x.like(2) / (x.call("fabs") + 2)
        # exp would magnify the rounding of the square. Beyond 11, the result is zero anyway.
        size = x.call("fabs").at_most(11)
        square, error = exact_product(size, -size)
        scaled = squeezed * polynomial(squeezed, _SCALED_ERFC)
        tail = exp(square) * scaled.times_plus(error, scaled)
    else:
        tail = exp_of_sum(*exact_product(x, -x)) * _scaled_erfc(x.call("fabs"))
    return (x < 0).choose(x.like(2) - tail, tail)


def split_log(x: Value) -> tuple[Value, Value]:
    """Return the floats n and m for which x = 2^n * m, with m between sqrt(1/2) and sqrt(2)."""
    form = format_of(x)
    shift = form.mantissa_bits
    subnormal = x < 2.0 ** (1 - form.bias)
    bits = subnormal.choose(x * 2.0**shift, x).reinterpret(form.integer)
    exponent = (bits - x.like(math.sqrt(0.5)).reinterpret(form.integer)) >> shift
    mantissa = (bits - (exponent << shift)).reinterpret(x.type.element)
    whole = subnormal.choose(exponent - shift, exponent)
    # Only AVX-512 converts vectors of int64.
    return whole.convert("int32").convert(x.type.element), mantissa


def with_log_limits(x: Value, logarithm: Value) -> Value:
    """Put in the logarithms of the numbers that are not both positive and finite."""
    special = x.equals(0).choose(x.like(-math.inf), (x < 0).choose(x.like(math.nan), x))
    return ((x > 0) & (x < math.inf)).choose(logarithm, special)


def log(x: Value) -> Value:
    form, (whole, mantissa) = format_of(x), split_log(x)
    # log(1 + f) = 2 atanh(s) for s = f / (2 + f), and 2 s = f - s f keeps the leading term exact.
    excess = mantissa - 1
    ratio = excess / (mantissa + 1)
    square = ratio * ratio
    series = polynomial(square, [2 / 3, *coefficients.ATANH[x.type.element]])
    small = ratio.times_plus(square.times_plus(series, -excess), excess)
    result = whole.times_plus(form.ln2_high, whole.times_plus(form.ln2_low, small))
    return with_log_limits(x, result)


def log1p(x: Value) -> Value:
    rounded = x + 1
    # The quotient undoes the rounding of the sum.
    corrected = log(rounded) * (x / (rounded - 1))
    return (rounded.equals(1) | x.equals(math.inf)).choose(x, corrected)


def softplus(x: Value) -> Value:
    return x.at_least(0) + log1p(exp(-x.call("fabs")))


def _inverse_hyperbolic(x: Value, excess: Value) -> Value:
    """log1p(excess), or log(2 x) where x is so large that `excess` may have overflowed."""
    is_large = x > 2.0 ** (format_of(x).mantissa_bits + 1)
    return log1p(is_large.choose(x, excess)) + is_large.choose(x.like(math.log(2)), 0)


def asinh(x: Value) -> Value:
    size, square = x.call("fabs"), x * x
    excess = size + square / ((square + 1).call("sqrt") + 1)
    return _inverse_hyperbolic(size, excess).call("copysign", x)


def acosh(x: Value) -> Value:
    above = (x < 1).choose(x.like(math.nan), x - 1)
    return _inverse_hyperbolic(x, above + (above * (x + 1)).call("sqrt"))


def atanh(x: Value) -> Value:
    size = x.call("fabs")
    return (log1p((size + size) / (x.like(1) - size)) * 0.5).call("copysign", x)
