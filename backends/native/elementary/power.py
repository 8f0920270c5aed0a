"""x to the power y, in float32 and float64.

It is exp(y log x). The exponential magnifies the logarithm's error by up to 700, so the logarithm
and the product are each carried as the sum of two floats.
"""

from __future__ import annotations

import math

from ..emit import Value
from . import coefficients
from .transcendental import (
    exact_product,
    exact_sum,
    exp_of_sum,
    format_of,
    polynomial,
    split_log,
    with_log_limits,
)
from .trigonometric import has_sign_bit


def power(x: Value, y: Value) -> Value:
    size = x.call("fabs")
    high, low = _long_log(size)
    product, error = exact_product(y, with_log_limits(size, high))
    result = exp_of_sum(product, y.times_plus(low, error))
    is_one = y.equals(0) | x.equals(1) | (size.equals(1) & y.equals(y))
    result = is_one.choose(x.like(1), result)
    is_odd = _is_whole(y) & ~_is_whole(y * 0.5)
    result = (is_odd & has_sign_bit(x)).choose(-result, result)
    return ((x < 0) & (size < math.inf) & ~_is_whole(y)).choose(x.like(math.nan), result)


def _is_whole(x: Value) -> Value:
    return x.call("rint").equals(x)


def _long_log(x: Value) -> tuple[Value, Value]:
    """log(x) as a sum of two floats: n log(2) + 2 s + 2 s^3 / 3 + ..., as in `log`."""
    form, element, (whole, mantissa) = format_of(x), x.type.element, split_log(x)
    excess = mantissa - 1
    divisor, divisor_error = exact_sum(x.like(2), excess)
    inverse = x.like(1) / divisor
    ratio = excess * inverse
    ratio_error = (-ratio).times_plus(divisor_error, (-ratio).call("fma", divisor, excess))
    ratio_error *= inverse
    square, square_error = exact_product(ratio, ratio)
    cube, cube_error = exact_product(square, ratio)
    factor, factor_error = coefficients.TWO_THIRDS[element]
    third, third_error = exact_product(cube, factor)
    third_error = square_error.times_plus(ratio, cube_error).times_plus(factor, third_error)
    series = square.times_plus(polynomial(square, coefficients.ATANH[element]), factor_error)
    # The error of s counts with the slope of the series.
    rest = ratio_error.times_plus(polynomial(square, [2, 2, 2]), third_error)
    high, first_error = exact_sum(whole * form.ln2_high, ratio + ratio)
    high, second_error = exact_sum(high, third)
    rest = whole.times_plus(form.ln2_low, rest + (first_error + second_error))
    return exact_sum(high, cube.times_plus(series, rest))
