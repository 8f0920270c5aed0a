"""The table of elementwise ops. Each row serves fused loops, epilogues and reductions alike."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable
from typing import NamedTuple, cast

import numpy as np

from ...opdefs.families.zeros import SECOND_WINS_TIES
from .elementary import gamma, transcendental, trigonometric
from .elementary.power import power
from .emit import ELEMENT_TYPES, Value
from .halves import HALVES
from .launch import Kernel

FLOATS = frozenset({"float32", "float64"})
BOOL = frozenset({"bool"})
NUMBERS = ELEMENT_TYPES - BOOL - HALVES
INTEGERS = NUMBERS - FLOATS
SIGNED = frozenset(name for name in NUMBERS if not name.startswith("u"))

_SELU_SCALE = 1.0507009873554805
_SELU_ALPHA = 1.6732632423543772


class Formula(NamedTuple):
    """How to compute an op on vectors."""

    dtypes: frozenset[str]  # Those that its last input may have.
    compute: Callable[..., Value]
    cost: int = 1  # Roughly, in instructions.
    attrs: tuple[str, ...] = ()  # Numbers that follow the inputs as operands.


def require(condition: Value) -> None:
    """Leave the run to numpy unless the condition holds in every lane."""
    cast(Kernel, condition.code).require(condition)


def _max(x: Value, y: Value) -> Value:
    """IEEE 754's maximum: NaN wins, and -0.0 is below 0.0. So the order does not matter."""
    return x.call("maximum", y) if x.type.kind == "f" else x.at_least(y)


def _min(x: Value, y: Value) -> Value:
    return x.call("minimum", y) if x.type.kind == "f" else x.at_most(y)


def _maximum(x: Value, y: Value) -> Value:
    return x.differs(x).choose(x, (x > y).choose(x, y)) if SECOND_WINS_TIES else _max(x, y)


def _minimum(x: Value, y: Value) -> Value:
    return x.differs(x).choose(x, (x < y).choose(x, y)) if SECOND_WINS_TIES else _min(x, y)


def _peak(peak: Value, x: Value) -> Value:
    return (x > peak).choose(x, peak)


def _pool_max(peak: Value, x: Value) -> Value:
    integer = f"int{x.type.bits}"
    common_bits = (peak.reinterpret(integer) & x.reinterpret(integer)).reinterpret(x.type.element)
    return x.equals(peak).choose(common_bits, _peak(peak, x))


def _relu(x: Value) -> Value:
    return (x <= 0).choose(x.like(0), x)


def _absolute(x: Value) -> Value:
    return x.call("fabs") if x.type.kind == "f" else (x < 0).choose(-x, x)


def _sign(x: Value) -> Value:
    return (x > 0).choose(x.like(1), (x < 0).choose(x.like(-1), x + 0))


def _is_finite(x: Value) -> Value:
    return x.call("fabs") < np.inf


def _square(x: Value) -> Value:
    return x * x


def _unless_zero(gradient: Value, result: Value) -> Value:
    """Keep a gradient of zero from becoming NaN at a pole."""
    return gradient.differs(0).choose(result, 0)


def _reducible(angle: Value) -> Value:
    limit = trigonometric.MAX_ANGLE[angle.type.element]
    require(~(_is_finite(angle) & (angle.call("fabs") > limit)))
    return angle


def _safe_divisor(x: Value, y: Value) -> Value:
    """Replace the divisors on which the processor traps, and leave such runs to numpy."""
    safe = y.differs(0)
    if y.type.kind == "i":
        safe &= y.differs(-1) | x.differs(np.iinfo(x.type.element).min)
    require(safe)
    return safe.choose(y, 1)


def _divide(x: Value, y: Value) -> Value:
    return x / y if x.type.kind == "f" else x // _safe_divisor(x, y)


def _floor_divmod(x: Value, y: Value) -> tuple[Value, Value]:
    y = _safe_divisor(x, y)
    quotient, rest = x // y, x % y
    rounded_up = rest.differs(0) & ((rest < 0) ^ (y < 0))
    return rounded_up.choose(quotient - 1, quotient), rounded_up.choose(rest + y, rest)


def _floor_divide(x: Value, y: Value) -> Value:
    return (x / y).call("floor") if x.type.kind == "f" else _floor_divmod(x, y)[0]


def _floor_mod(x: Value, y: Value) -> Value:
    if x.type.kind != "f":
        return _floor_divmod(x, y)[1]
    dividend, divisor = x.call("fabs"), y.call("fabs")
    count = (dividend / divisor).call("floor")
    is_inexact = count >= 2.0 ** transcendental.format_of(x).mantissa_bits
    require(~(is_inexact & _is_finite(x) & y.differs(0)))
    rest = (-count).call("fma", divisor, dividend)
    rest = (rest < 0).choose(rest + divisor, rest)  # The quotient was rounded up.
    rest = (dividend < divisor).choose(x, rest.call("copysign", x))
    return (rest.differs(0) & ((rest < 0) ^ (y < 0))).choose(rest + y, rest)


def _truncate_divide(x: Value, y: Value) -> Value:
    return (x / y).call("trunc") if x.type.kind == "f" else _divide(x, y)


def _truncate_mod(x: Value, y: Value) -> Value:
    return x % _safe_divisor(x, y)


def _shift_count(y: Value) -> Value:
    return y.at_least(0).at_most(y.type.bits - 1)


def _finite(x: Value) -> Value:
    require(_is_finite(x))
    return x


REQUIRE_FINITE = Formula(FLOATS, _finite, 4)


@functools.cache
def cast_to(dtype: str) -> Formula:
    def compute(x: Value) -> Value:
        if x.type.kind in "fh" and dtype in INTEGERS:
            x = x.convert("float32") if x.type.kind == "h" else x
            limits = np.iinfo(dtype)
            if dtype in ("int32", "int64"):
                # Processors agree on these, and relative positions' buckets cast log(0).
                x = x.at_least(limits.min)
            else:
                require(x > limits.min - 1)
            require(x < limits.max + 1)
        return x.convert(dtype)

    return Formula(ELEMENT_TYPES, compute, 4 if dtype in HALVES else 1)


FORMULAS: dict[str, Formula] = {
    "Add": Formula(NUMBERS, operator.add),
    "AddV2": Formula(NUMBERS, operator.add),
    "Sub": Formula(NUMBERS, operator.sub),
    "Mul": Formula(NUMBERS, operator.mul),
    "Div": Formula(NUMBERS, _divide, 6),
    "RealDiv": Formula(FLOATS, operator.truediv, 6),
    "DivNoNan": Formula(FLOATS, lambda x, y: y.differs(0).choose(x / y, 0), 8),
    "MulNoNan": Formula(FLOATS, lambda x, y: y.differs(0).choose(x * y, 0), 3),
    "FloorDiv": Formula(NUMBERS, _floor_divide, 80),
    "FloorMod": Formula(NUMBERS, _floor_mod, 80),
    "TruncateDiv": Formula(NUMBERS, _truncate_divide, 80),
    "TruncateMod": Formula(INTEGERS, _truncate_mod, 80),
    "Mod": Formula(INTEGERS, _truncate_mod, 80),
    "Maximum": Formula(NUMBERS, _maximum, 3),
    "Minimum": Formula(NUMBERS, _minimum, 3),
    "SquaredDifference": Formula(NUMBERS, lambda x, y: _square(x - y), 2),
    "Neg": Formula(SIGNED, operator.neg),
    "Abs": Formula(SIGNED, _absolute),
    "Sign": Formula(SIGNED, _sign, 5),
    "Square": Formula(NUMBERS, _square),
    "Reciprocal": Formula(FLOATS, lambda x: x.like(1) / x, 6),
    "Inv": Formula(FLOATS, lambda x: x.like(1) / x, 6),
    "Sqrt": Formula(FLOATS, lambda x: x.call("sqrt"), 8),
    "Rsqrt": Formula(FLOATS, lambda x: x.like(1) / x.call("sqrt"), 14),
    "Floor": Formula(FLOATS, lambda x: x.call("floor")),
    "Ceil": Formula(FLOATS, lambda x: x.call("ceil")),
    "Rint": Formula(FLOATS, lambda x: x.call("rint")),
    "Round": Formula(FLOATS, lambda x: x.call("rint")),
    "Exp": Formula(FLOATS, transcendental.exp, 20),
    "Expm1": Formula(FLOATS, transcendental.expm1, 40),
    "Log": Formula(FLOATS, transcendental.log, 34),
    "Log1p": Formula(FLOATS, transcendental.log1p, 46),
    "Tanh": Formula(FLOATS, transcendental.tanh, 18),
    "Sigmoid": Formula(FLOATS, transcendental.sigmoid, 24),
    "Erf": Formula(FLOATS, transcendental.erf, 20),
    "Erfc": Formula(FLOATS, transcendental.erfc, 40),
    "Lgamma": Formula(FLOATS, gamma.lgamma, 100),
    "Digamma": Formula(FLOATS, gamma.digamma, 110),
    "Sin": Formula(FLOATS, lambda x: trigonometric.sine(_reducible(x), 0), 30),
    "Cos": Formula(FLOATS, lambda x: trigonometric.sine(_reducible(x), 1), 30),
    "Tan": Formula(FLOATS, lambda x: trigonometric.tan(_reducible(x)), 36),
    "Asin": Formula(FLOATS, trigonometric.asin, 48),
    "Acos": Formula(FLOATS, trigonometric.acos, 48),
    "Atan": Formula(FLOATS, trigonometric.atan, 36),
    "Atan2": Formula(FLOATS, trigonometric.atan2, 38),
    "Sinh": Formula(FLOATS, transcendental.sinh, 46),
    "Cosh": Formula(FLOATS, transcendental.cosh, 28),
    "Asinh": Formula(FLOATS, transcendental.asinh, 70),
    "Acosh": Formula(FLOATS, transcendental.acosh, 64),
    "Atanh": Formula(FLOATS, transcendental.atanh, 56),
    "Pow": Formula(FLOATS, power, 100),
    "Softplus": Formula(FLOATS, transcendental.softplus, 70),
    "Softsign": Formula(FLOATS, lambda x: x / (_absolute(x) + 1), 8),
    "Relu": Formula(NUMBERS, _relu),
    "Relu6": Formula(NUMBERS, lambda x: _relu(x).at_most(6), 2),
    "LeakyRelu": Formula(FLOATS, lambda x, alpha: (x > 0).choose(x, x * alpha), 3, ("alpha",)),
    "Elu": Formula(FLOATS, lambda x: (x < 0).choose(transcendental.negative_expm1(x), x), 18),
    "Selu": Formula(
        FLOATS,
        lambda x: (x < 0).choose(transcendental.negative_expm1(x) * _SELU_ALPHA, x) * _SELU_SCALE,
        20,
    ),
    "ReluGrad": Formula(FLOATS, lambda dy, x: dy * (x > 0).choose(x.like(1), 0), 3),
    "Relu6Grad": Formula(FLOATS, lambda dy, x: dy * ((x > 0) & (x < 6)).choose(x.like(1), 0), 5),
    "LeakyReluGrad": Formula(
        FLOATS, lambda dy, x, alpha: (x > 0).choose(dy, dy * alpha), 3, ("alpha",)
    ),
    "EluGrad": Formula(FLOATS, lambda dy, y: (y < 0).choose((y + 1) * dy, dy), 4),
    "SeluGrad": Formula(
        FLOATS,
        lambda dy, y: dy * (y >= 0).choose(y.like(_SELU_SCALE), y + _SELU_SCALE * _SELU_ALPHA),
        4,
    ),
    "SoftplusGrad": Formula(FLOATS, lambda dy, x: dy / (transcendental.exp(-x) + 1), 28),
    "SoftsignGrad": Formula(FLOATS, lambda dy, x: dy / _square(_absolute(x) + 1), 9),
    "ReciprocalGrad": Formula(FLOATS, lambda y, dy: _unless_zero(dy, -dy * (y * y)), 5),
    "InvGrad": Formula(FLOATS, lambda y, dy: _unless_zero(dy, -dy * (y * y)), 5),
    "SqrtGrad": Formula(FLOATS, lambda y, dy: _unless_zero(dy, dy * 0.5 / y), 9),
    "RsqrtGrad": Formula(FLOATS, lambda y, dy: _unless_zero(dy, dy * -0.5 * y * (y * y)), 6),
    "Xdivy": Formula(FLOATS, lambda x, y: x.equals(0).choose(x, x / y), 8),
    "Xlogy": Formula(FLOATS, lambda x, y: x.equals(0).choose(x, x * transcendental.log(y)), 37),
    "Xlog1py": Formula(FLOATS, lambda x, y: x.equals(0).choose(x, x * transcendental.log1p(y)), 49),
    "SigmoidGrad": Formula(FLOATS, lambda y, dy: dy * ((y.like(1) - y) * y), 3),
    "TanhGrad": Formula(FLOATS, lambda y, dy: dy * (y.like(1) - y * y), 3),
    "ClipByValue": Formula(NUMBERS, lambda x, low, high: _maximum(low, _minimum(high, x)), 6),
    "Less": Formula(NUMBERS, operator.lt),
    "LessEqual": Formula(NUMBERS, operator.le),
    "Greater": Formula(NUMBERS, operator.gt),
    "GreaterEqual": Formula(NUMBERS, operator.ge),
    "Equal": Formula(NUMBERS | BOOL, Value.equals),
    "NotEqual": Formula(NUMBERS | BOOL, Value.differs),
    "IsNan": Formula(FLOATS, lambda x: x.differs(x)),
    "IsInf": Formula(FLOATS, lambda x: _absolute(x).equals(np.inf), 2),
    "IsFinite": Formula(FLOATS, _is_finite, 2),
    "LogicalAnd": Formula(BOOL, operator.and_),
    "LogicalOr": Formula(BOOL, operator.or_),
    "LogicalNot": Formula(BOOL, operator.invert),
    "BitwiseAnd": Formula(INTEGERS, operator.and_),
    "BitwiseOr": Formula(INTEGERS, operator.or_),
    "BitwiseXor": Formula(INTEGERS, operator.xor),
    "LeftShift": Formula(INTEGERS, lambda x, y: x << _shift_count(y), 3),
    "RightShift": Formula(INTEGERS, lambda x, y: x >> _shift_count(y), 3),
    "Invert": Formula(INTEGERS, operator.invert),
    "SelectV2": Formula(ELEMENT_TYPES, Value.choose),
}


COMBINERS = FORMULAS | {
    "Max": Formula(NUMBERS, _max),
    "Min": Formula(NUMBERS, _min),
    "Peak": Formula(FLOATS, _peak),
    "PoolMax": Formula(FLOATS, _pool_max),
}
"""What a reduction may use.

Unlike Max, Peak passes over NaN, is never minus infinity and gives either zero of a tie. PoolMax
is Peak with 0.0 above -0.0.
"""


def identity_of(combiner: str, dtype: str) -> float:
    """Return the value that a reduction starts from."""
    if combiner in ("Peak", "PoolMax"):
        return float(np.finfo(dtype).min)
    if combiner not in ("Max", "Min"):
        return int(combiner in ("Mul", "LogicalAnd"))
    if dtype in FLOATS:
        return -np.inf if combiner == "Max" else np.inf
    return np.iinfo(dtype).min if combiner == "Max" else np.iinfo(dtype).max
