"""Arithmetic, comparisons and logic, element by element.

Every function in `UNARY` and `BINARY` takes `out` as a ufunc does: an array of the result's shape
and dtype, which may be one of the inputs. Half and bfloat16 inputs must be widened first.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

from ...schemas import dtypes
from ...schemas.dtypes import Array
from ...schemas.errors import InvalidArgumentError
from ...schemas.shapes import Shape
from .. import variants
from ..facts import Fact
from ..kernels import kernel
from ..rules import shape_rule
from .parameters import common_shape

Out: TypeAlias = "Array | None"
Table: TypeAlias = dict[str, Callable[..., Any]]


def stored(result: Any, out: Out) -> Array:
    """Copy a result into `out`, where it could not be computed in place."""
    if out is None:
        return result
    out[...] = result
    return out


def buffer_of(result: Any) -> Out:
    """A fresh result as the next step's `out`. Ufuncs unwrap scalars, which cannot serve."""
    return result if result.ndim else None


def conjugate(x: Array) -> Array:
    return x.conj() if x.dtype.kind == "c" else x


def clamped(x: Array, low: Array, high: Array) -> Array:
    """Clamp to a range.

    Unlike np.clip, the lower bound wins where the two cross, as in TensorFlow.
    """
    return np.maximum(low, np.minimum(high, x))


def _reciprocal(x: Array, out: Out = None) -> Array:
    if x.dtype.kind == "i":
        return divide(np.ones_like(x), x, out)
    return np.divide(1, x, out=out)


def _rsqrt(x: Array, out: Out = None) -> Array:
    root = np.sqrt(x, out=out)
    return np.divide(1, root, out=buffer_of(root))


def _round(x: Array, out: Out = None) -> Array:
    return stored(x.copy(), out) if x.dtype.kind == "i" else np.rint(x, out=out)


def sigmoid(x: Array, out: Out = None) -> Array:
    y = np.negative(x, out=out)
    out = buffer_of(y)
    return np.divide(1, np.add(np.exp(y, out=out), 1, out=out), out=out)


def _count_bits(x: Array, out: Out = None) -> Array:
    # numpy would count the bits of the absolute value.
    return np.bitwise_count(x.view(f"u{x.itemsize}"), out=out)


def _check_divisor(x: Array, y: Array) -> None:
    if x.size and not y.all():
        raise InvalidArgumentError("cannot compute an integer division by zero")


def divide(x: Array, y: Array, out: Out = None) -> Array:
    """Divide, rounding a quotient of integers toward zero."""
    if x.dtype.kind not in "iu":
        return np.divide(x, y, out=out)
    return np.floor_divide(np.subtract(x, _truncate_mod(x, y)), y, out=out)


def _truncate_divide(x: Array, y: Array, out: Out = None) -> Array:
    quotient = divide(x, y, out)
    return np.trunc(quotient, out=out) if x.dtype.kind == "f" else quotient


def _floor_divide(x: Array, y: Array, out: Out = None) -> Array:
    if x.dtype.kind == "f":
        # The quotient is rounded first, so 1 // 0.1 is 10 here and 9 in numpy.
        return np.floor(np.divide(x, y, out=out), out=out)
    if x.dtype.kind == "c":
        raise InvalidArgumentError("cannot round a complex quotient down")
    _check_divisor(x, y)
    return np.floor_divide(x, y, out=out)


def _truncate_mod(x: Array, y: Array, out: Out = None) -> Array:
    if x.dtype.kind != "f":
        _check_divisor(x, y)
    return np.fmod(x, y, out=out)


def _floor_mod(x: Array, y: Array, out: Out = None) -> Array:
    if x.dtype.kind != "f":
        _check_divisor(x, y)
        return np.remainder(x, y, out=out)
    # Unlike numpy's, a remainder of zero keeps the sign of x.
    rest = np.fmod(x, y)
    return stored(np.where((rest != 0) & ((rest < 0) != (y < 0)), rest + y, rest), out)


def _power(x: Array, y: Array, out: Out = None) -> Array:
    if x.dtype.kind == "i" and x.size and (y < 0).any():
        raise InvalidArgumentError("cannot raise an integer to a negative integer power")
    if x.dtype.kind == "f" and not np.ndim(y) and y == 3:
        # GELU cubes, and numpy's power of a negative number is a hundred times slower.
        return np.multiply(x * x, x, out=out)
    return np.power(x, y, out=out)


def _squared_difference(x: Array, y: Array, out: Out = None) -> Array:
    difference = np.subtract(x, y, out=out)
    return np.multiply(conjugate(difference), difference, out=buffer_of(difference))


def _shift(direction: np.ufunc) -> Callable[..., Array]:
    def shift(x: Array, y: Array, out: Out = None) -> Array:
        return direction(x, np.clip(y, 0, 8 * x.itemsize - 1), out=out)

    return shift


def _formula(function: Callable[[Array, Array], Array]) -> Callable[..., Array]:
    return lambda x, y, out=None: stored(function(x, y), out)


# A bare ufunc is the cheapest kernel to call.
UNARY: Table = {
    "Abs": np.absolute,
    "Acos": np.arccos,
    "Acosh": np.arccosh,
    "Asin": np.arcsin,
    "Asinh": np.arcsinh,
    "Atan": np.arctan,
    "Atanh": np.arctanh,
    "Ceil": np.ceil,
    "Cos": np.cos,
    "Cosh": np.cosh,
    "Exp": np.exp,
    "Expm1": np.expm1,
    "Floor": np.floor,
    "Inv": _reciprocal,
    "Invert": np.invert,
    "IsFinite": np.isfinite,
    "IsInf": np.isinf,
    "IsNan": np.isnan,
    "Log": np.log,
    "Log1p": np.log1p,
    "LogicalNot": np.logical_not,
    "Neg": np.negative,
    "PopulationCount": _count_bits,
    "Reciprocal": _reciprocal,
    "Rint": np.rint,
    "Round": _round,
    "Rsqrt": _rsqrt,
    "Sigmoid": sigmoid,
    "Sign": np.sign,
    "Sin": np.sin,
    "Sinh": np.sinh,
    "Sqrt": np.sqrt,
    "Square": np.square,
    "Tan": np.tan,
    "Tanh": np.tanh,
}
BINARY: Table = {
    "Add": np.add,
    "AddV2": np.add,
    "Atan2": np.arctan2,
    "BitwiseAnd": np.bitwise_and,
    "BitwiseOr": np.bitwise_or,
    "BitwiseXor": np.bitwise_xor,
    "Div": divide,
    "DivNoNan": _formula(lambda x, y: np.where(y == 0, 0, x / y)),
    "FloorDiv": _floor_divide,
    "FloorMod": _floor_mod,
    "Greater": np.greater,
    "GreaterEqual": np.greater_equal,
    "LeftShift": _shift(np.left_shift),
    "Less": np.less,
    "LessEqual": np.less_equal,
    "LogicalAnd": np.logical_and,
    "LogicalOr": np.logical_or,
    "Maximum": np.maximum,
    "Minimum": np.minimum,
    "Mod": _truncate_mod,
    "Mul": np.multiply,
    "MulNoNan": _formula(lambda x, y: np.where(y == 0, 0, x * y)),
    "NextAfter": np.nextafter,
    "Pow": _power,
    "RealDiv": divide,
    "RightShift": _shift(np.right_shift),
    "SquaredDifference": _squared_difference,
    "Sub": np.subtract,
    "TruncateDiv": _truncate_divide,
    "TruncateMod": _truncate_mod,
    "Xdivy": _formula(lambda x, y: np.where(x == 0, x, x / y)),
    "Xlog1py": _formula(lambda x, y: np.where(x == 0, x, x * np.log1p(y))),
    "Xlogy": _formula(lambda x, y: np.where(x == 0, x, x * np.log(y))),
}
# Each takes the forward op's result and that result's gradient. Those with a pole keep a
# gradient of zero from becoming NaN there.
_GRADIENTS: Table = {
    "InvGrad": lambda y, dy: np.where(dy == 0, 0, -dy * conjugate(y * y)),
    "ReciprocalGrad": lambda y, dy: np.where(dy == 0, 0, -dy * conjugate(y * y)),
    "RsqrtGrad": lambda y, dy: np.where(dy == 0, 0, -0.5 * dy * conjugate(y) * conjugate(y * y)),
    "SigmoidGrad": lambda y, dy: dy * ((1 - y) * y),
    "SqrtGrad": lambda y, dy: np.where(dy == 0, 0, 0.5 * dy / conjugate(y)),
    "TanhGrad": lambda y, dy: dy * (1 - y * y),
}

for _op_type, _function in (UNARY | BINARY | _GRADIENTS).items():
    kernel(_op_type, widen=True)(_function)


@shape_rule(*UNARY)
def unchanged(x: Fact) -> Shape:
    return x.shape


@shape_rule(*BINARY)
def broadcast(x: Fact, y: Fact) -> Shape:
    return x.shape if x.shape is y.shape else x.shape.broadcast(y.shape)


@shape_rule(*_GRADIENTS)
def same_shapes(x: Fact, y: Fact) -> Shape:
    return x.shape.merge_with(y.shape)


@shape_rule("AddN")
def _sum_shape(terms: list[Fact]) -> Fact:
    contents = functools.reduce(Fact.generalize, terms).contents
    return Fact(terms[0].dtype, common_shape(terms), contents)


@shape_rule("AccumulateNV2")
def _declared_shape(terms: list[Fact], *, shape: Shape) -> Shape:
    return common_shape(terms).merge_with(shape)


@kernel("AddN", "AccumulateNV2", widen=True)
def _add_n(terms: list[Array]) -> Array:
    if len(terms) == 1:
        return terms[0]
    if terms[0].dtype.hasobject:
        return functools.reduce(lambda x, y: variants.add(x, y, dtypes.variant), terms)
    total = np.add(terms[0], terms[1])
    for term in terms[2:]:
        total += term
    return total
