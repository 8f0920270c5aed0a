"""The logarithm of the gamma function, and its derivative, in float32 and float64.

A small argument is moved by whole steps into an interval that has a polynomial, a large one has an
asymptotic series, and a negative one is reflected.
"""

from __future__ import annotations

import math
from collections.abc import Callable

from ..emit import Value, Variable
from . import coefficients
from .transcendental import log, polynomial
from .trigonometric import sine, tan

_LARGE = 7


def _with_reflection(x: Value, direct: Value, reflect: Callable[[Value], Value]) -> Value:
    """Give negative lanes reflect(pi * the distance from a whole number), if there are any."""
    result, is_negative = Variable(direct), x < 0
    with x.code.when(~(~is_negative).in_all_lanes() if x.type.lanes else is_negative):
        result.set(is_negative.choose(reflect((x - x.call("rint")) * math.pi), direct))
    return result.get()


def lgamma(x: Value) -> Value:
    element, one = x.type.element, x.like(1)
    z = (x < 0).choose(one - x, x)
    whole = z.call("rint")
    fraction, is_large = z - whole, z >= _LARGE
    # gamma(z) is gamma(2 + fraction) times this product, or over it if z is less than that.
    product = (whole < 1).choose(z * (z + 1), (whole < 2).choose(z, 1))
    for step in range(1, _LARGE - 1):
        product = (whole >= step + 2).choose(product * (z - step), product)
    logarithm = log(is_large.choose(z, product))
    series = polynomial(fraction, coefficients.LGAMMA[element])
    small = fraction.times_plus(series, (whole < 2).choose(x.like(0) - logarithm, logarithm))
    inverse = one / z
    series = polynomial(inverse * inverse, coefficients.STIRLING[element])
    tail = inverse.times_plus(series, (math.log(2 * math.pi) - 1) / 2)
    direct = is_large.choose((z - 0.5).times_plus(logarithm - 1, tail), small)
    result = _with_reflection(
        x, direct, lambda angle: -log(sine(angle, 0).call("fabs") * (1 / math.pi)) - direct
    )
    is_pole = (x <= 0) & x.call("rint").equals(x)
    return is_pole.choose(x.like(math.inf), result)


def digamma(x: Value) -> Value:
    element, one = x.type.element, x.like(1)
    z = (x < 0).choose(one - x, x)
    fraction, is_large = z - z.call("floor"), z >= _LARGE
    # digamma(z) is digamma(1 + fraction) plus a sum of reciprocals, which is kept as one quotient.
    above, below = (z < 1).choose(-one, 0), (z < 1).choose(z, 1)
    for step in range(1, _LARGE - 1):
        is_term = z >= step + 1
        above = is_term.choose(above.times_plus(z - step, below), above)
        below = is_term.choose(below * (z - step), below)
    quotient = is_large.choose(one, above) / is_large.choose(z, below)
    root, root_error = coefficients.DIGAMMA_ROOT[element]
    series = polynomial(fraction - 0.5, coefficients.DIGAMMA[element])
    small = (fraction - (root - 1) - root_error).times_plus(series, quotient)
    series = polynomial(quotient * quotient, coefficients.DIGAMMA_TAIL[element])
    large = quotient.times_plus(quotient.times_plus(series, -0.5), log(z))
    direct = is_large.choose(large, small)
    result = _with_reflection(x, direct, lambda angle: direct - x.like(math.pi) / tan(angle))
    is_pole = (x <= 0) & x.call("rint").equals(x)
    return is_pole.choose(x.equals(0).choose(x.like(-math.inf), math.nan), result)
