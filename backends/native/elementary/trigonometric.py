"""Trigonometric functions and their inverses as inline polynomials, in float32 and float64."""

from __future__ import annotations

import math

from ..emit import Value
from . import coefficients
from .transcendental import format_of, nearest_integer, polynomial

MAX_ANGLE = {"float32": 2.0**20, "float64": 2.0**40}
"""Up to here, three floats hold enough of pi to reduce an angle."""


def has_sign_bit(x: Value) -> Value:
    return x.reinterpret(format_of(x).integer) < 0


def _reduced(x: Value) -> tuple[Value, Value, Value]:
    """Split x into n quarter turns and a rest. Return n, and the sine and cosine of the rest."""
    element = x.type.element
    whole, quarters = nearest_integer(x, 2 / math.pi)
    rest = x
    for part in coefficients.HALF_PI[element]:
        rest = whole.call("fma", -part, rest)
    square = rest * rest
    sine = (rest * square).times_plus(polynomial(square, coefficients.SINE[element]), rest)
    cosine = square.times_plus(polynomial(square, coefficients.COSINE[element]), 1)
    return quarters, x.equals(0).choose(x, sine), cosine


def sine(x: Value, quarter_turns: int) -> Value:
    """sin(x + quarter_turns * pi / 2), which is the cosine for one turn."""
    quarters, of_sine, of_cosine = _reduced(x)
    quarters += quarter_turns
    size = (quarters & 1).equals(0).choose(of_sine, of_cosine)
    return (quarters & 2).equals(0).choose(size, -size)


def tan(x: Value) -> Value:
    quarters, of_sine, of_cosine = _reduced(x)
    is_even = (quarters & 1).equals(0)
    return is_even.choose(of_sine, -of_cosine) / is_even.choose(of_cosine, of_sine)


def atan2(y: Value, x: Value) -> Value:
    element = x.type.element
    rise, run = y.call("fabs"), x.call("fabs")
    is_steep = rise > run
    slope = is_steep.choose(run, rise) / is_steep.choose(rise, run)
    # Two zeros or two infinities have an angle, though they have no quotient.
    slope = rise.equals(run).choose(rise.equals(0).choose(rise, 1), slope)
    square = slope * slope
    angle = (slope * square).times_plus(polynomial(square, coefficients.ATAN[element]), slope)
    is_left = has_sign_bit(x)
    quarters = is_steep.choose(x.like(1), is_left.choose(x.like(2), 0))
    high, low, _ = coefficients.HALF_PI[element]
    angle = quarters.times_plus(low, (is_steep ^ is_left).choose(-angle, angle))
    return quarters.times_plus(high, angle).call("copysign", y)


def atan(x: Value) -> Value:
    return atan2(x, x.like(1))


def _other_leg(x: Value) -> Value:
    return ((x.like(1) - x) * (x + 1)).call("sqrt")


def asin(x: Value) -> Value:
    return atan2(x, _other_leg(x))


def acos(x: Value) -> Value:
    return atan2(_other_leg(x), x)
