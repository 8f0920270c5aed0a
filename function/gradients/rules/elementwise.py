"""Gradients of elementwise ops.

As in TensorFlow, a complex gradient is multiplied by the conjugate of the derivative. The tables
are therefore given conjugated inputs and outputs, and read as they would for real numbers.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from math import pi

from ....graph import ops
from ....graph.operation import known_value
from ....graph.ops import conj, raw
from ....graph.tensor import Tensor
from ..registry import Call, Gradients, gradient
from ..tools import masked, static_shape, unbroadcast

_Formula = Callable[..., Tensor]


def _over(bessel: Tensor, x: Tensor) -> Tensor:
    """A Bessel function of order 1 divided by x, which tends to a half at zero."""
    return ops.where(ops.equal(x, 0), 0.5, ops.divide_no_nan(bessel, x))


# The gradient of x, given the gradient g of y = f(x).
_UNARY: dict[str, _Formula] = {
    "Neg": lambda g, x, y: -g,
    "Abs": lambda g, x, y: g * ops.sign(x),
    "Square": lambda g, x, y: g * (x * 2),
    "Exp": lambda g, x, y: g * y,
    "Expm1": lambda g, x, y: g * ops.exp(x),
    "Log": lambda g, x, y: g / x,
    "Log1p": lambda g, x, y: g / (1 + x),
    "Sin": lambda g, x, y: g * ops.cos(x),
    "Cos": lambda g, x, y: -g * ops.sin(x),
    "Tan": lambda g, x, y: g * (1 + y * y),
    "Asin": lambda g, x, y: g / ops.cos(y),
    "Acos": lambda g, x, y: -g / ops.sin(y),
    "Atan": lambda g, x, y: g / (1 + x * x),
    "Sinh": lambda g, x, y: g * raw.Cosh(x),
    "Cosh": lambda g, x, y: g * raw.Sinh(x),
    "Tanh": lambda g, x, y: raw.TanhGrad(y, g),
    "Sigmoid": lambda g, x, y: raw.SigmoidGrad(y, g),
    "Asinh": lambda g, x, y: g / raw.Cosh(y),
    "Acosh": lambda g, x, y: g / raw.Sinh(y),
    "Atanh": lambda g, x, y: g / (1 - x * x),
    "Erf": lambda g, x, y: g * (2 / pi**0.5) * ops.exp(-x * x),
    "Erfc": lambda g, x, y: g * (-2 / pi**0.5) * ops.exp(-x * x),
    "Erfinv": lambda g, x, y: g * (pi**0.5 / 2) * ops.exp(y * y),
    "Ndtri": lambda g, x, y: g * (2 * pi) ** 0.5 * ops.exp(y * y / 2),
    "Lgamma": lambda g, x, y: g * raw.Digamma(x),
    "Digamma": lambda g, x, y: g * raw.Polygamma(1, x),
    "BesselI0": lambda g, x, y: g * raw.BesselI1(x),
    "BesselI0e": lambda g, x, y: g * (raw.BesselI1e(x) - ops.sign(x) * y),
    "BesselI1": lambda g, x, y: g * (raw.BesselI0(x) - _over(y, x)),
    "BesselI1e": lambda g, x, y: g * (raw.BesselI0e(x) - ops.sign(x) * y - _over(y, x)),
    "Relu": lambda g, x, y: raw.ReluGrad(g, y),
    "Relu6": lambda g, x, y: raw.Relu6Grad(g, y),
    "Elu": lambda g, x, y: raw.EluGrad(g, y),
    "Selu": lambda g, x, y: raw.SeluGrad(g, y),
    "Softplus": lambda g, x, y: g * ops.sigmoid(x),
    "Softsign": lambda g, x, y: raw.SoftsignGrad(g, x),
    "L2Loss": lambda g, x, y: g * x,
}

# Ops whose derivative is a function h of their result y. `<Op>Grad(y, dy)` is `dy * conj(h(y))`,
# and this is the derivative of h.
_BY_RESULT: dict[str, _Formula] = {
    "Sqrt": lambda y: -0.5 / (y * y),
    "Rsqrt": lambda y: -1.5 * y * y,
    "Reciprocal": lambda y: -2 * y,
    "Inv": lambda y: -2 * y,
}


def _power_base(g: Tensor, x: Tensor, y: Tensor, z: Tensor) -> Tensor:
    # x ** 0 is flat even at 0, where the formula gives 0 * inf.
    exponent = known_value(y)
    multiply = ops.multiply if exponent is not None and exponent.all() else raw.MulNoNan
    return g * multiply(x ** (y - 1), y)


def _power_exponent(g: Tensor, x: Tensor, y: Tensor, z: Tensor) -> Tensor:
    has_logarithm = ops.not_equal(x, 0) if x.dtype.is_complex else x > 0
    return g * z * ops.log(ops.where(has_logarithm, x, 1))


def _gamma_density(a: Tensor, x: Tensor) -> Tensor:
    return ops.exp(raw.Xlogy(a - 1, x) - x - raw.Lgamma(a))


def _as_flag(x: Tensor) -> Tensor:
    return ops.cast(ops.not_equal(x, 0), x.dtype.base)


# The gradients of x and y before they are summed over broadcast axes, given that of z = f(x, y).
_BINARY: dict[str, tuple[_Formula, _Formula]] = {
    "Add AddV2": (lambda g, x, y, z: g, lambda g, x, y, z: g),
    "Sub": (lambda g, x, y, z: g, lambda g, x, y, z: -g),
    "Mul": (lambda g, x, y, z: g * y, lambda g, x, y, z: g * x),
    "MulNoNan": (lambda g, x, y, z: raw.MulNoNan(g, y), lambda g, x, y, z: raw.MulNoNan(x, g)),
    "Div RealDiv": (lambda g, x, y, z: g / y, lambda g, x, y, z: -g * (z / y)),
    "DivNoNan": (
        lambda g, x, y, z: ops.divide_no_nan(g, y),
        lambda g, x, y, z: -g * ops.divide_no_nan(z, y),
    ),
    "FloorMod Mod TruncateMod": (
        lambda g, x, y, z: g,
        lambda g, x, y, z: g * ops.round((z - x) / y),
    ),
    "Pow": (_power_base, _power_exponent),
    "Maximum": (lambda g, x, y, z: masked(g, x >= y), lambda g, x, y, z: ops.where(x >= y, 0, g)),
    "Minimum": (lambda g, x, y, z: masked(g, x <= y), lambda g, x, y, z: ops.where(x <= y, 0, g)),
    "SquaredDifference": (
        lambda g, x, y, z: (g + conj(g)) * conj(x - y),
        lambda g, x, y, z: (g + conj(g)) * conj(y - x),
    ),
    "Atan2": (
        lambda g, x, y, z: g * y / (x * x + y * y),
        lambda g, x, y, z: -g * x / (x * x + y * y),
    ),
    "Xdivy": (
        lambda g, x, y, z: g * raw.Xdivy(_as_flag(x), y),
        lambda g, x, y, z: -g * raw.Xdivy(x, y * y),
    ),
    "Xlogy": (
        lambda g, x, y, z: g * raw.Xlogy(_as_flag(x), y),
        lambda g, x, y, z: g * raw.Xdivy(x, y),
    ),
    "Xlog1py": (
        lambda g, x, y, z: g * raw.Xlog1py(_as_flag(x), y),
        lambda g, x, y, z: g * raw.Xdivy(x, y + 1),
    ),
    "Igamma": (
        lambda g, a, x, z: g * raw.IgammaGradA(a, x),
        lambda g, a, x, z: g * _gamma_density(a, x),
    ),
    "Igammac": (
        lambda g, a, x, z: -g * raw.IgammaGradA(a, x),
        lambda g, a, x, z: -g * _gamma_density(a, x),
    ),
    "Complex": (lambda g, x, y, z: ops.real(g), lambda g, x, y, z: ops.imag(g)),
    "TanhGrad": (lambda g, y, d, z: -2 * g * d * y, lambda g, y, d, z: raw.TanhGrad(y, g)),
    "SigmoidGrad": (
        lambda g, y, d, z: g * d * (1 - 2 * y),
        lambda g, y, d, z: raw.SigmoidGrad(y, g),
    ),
    "EluGrad": (lambda g, d, y, z: raw.EluGrad(g, y), lambda g, d, y, z: masked(g * d, y < 0)),
    "SeluGrad": (lambda g, d, y, z: raw.SeluGrad(g, y), lambda g, d, y, z: masked(g * d, y < 0)),
    "SoftplusGrad": (
        lambda g, d, x, z: g * ops.sigmoid(x),
        lambda g, d, x, z: g * z * ops.sigmoid(-x),
    ),
    "SoftsignGrad": (
        lambda g, d, x, z: raw.SoftsignGrad(g, x),
        lambda g, d, x, z: -2 * g * z * ops.sign(x) / (1 + abs(x)),
    ),
}


@gradient(*_UNARY)
def _unary(call: Call, grad: Tensor) -> Gradients:
    return (_UNARY[call.type](grad, conj(call.inputs[0]), conj(call.outputs[0])),)


@gradient(*_BY_RESULT)
def _by_result(call: Call, grad: Tensor) -> Gradients:
    op_type = "Reciprocal" if call.type == "Inv" else call.type
    return (call.sibling(f"{op_type}Grad", call.outputs[0], grad),)


@gradient(*(f"{op_type}Grad" for op_type in _BY_RESULT))
def _by_result_grad(call: Call, grad: Tensor) -> Gradients:
    y, dy = call.inputs
    slope = _BY_RESULT[call.type.removesuffix("Grad")]
    return lambda: conj(grad * slope(y)) * dy, lambda: call.sibling(call.type, conj(y), grad)


def _broadcast(call: Call, *formulas: Callable[[], Tensor] | None) -> Gradients:
    """Sum each needed gradient back to its input's shape."""
    shapes = [static_shape(x) for x in call.inputs]
    return [
        unbroadcast(formula(), x, *shapes[:i], *shapes[i + 1 :]) if formula and wanted else None
        for i, (formula, x, wanted) in enumerate(
            zip(formulas, call.inputs, call.wanted, strict=True)
        )
    ]


def _binary(formulas: tuple[_Formula, _Formula], call: Call, grad: Tensor) -> Gradients:
    values = [conj(x) for x in (*call.inputs, *call.outputs)]
    return _broadcast(call, *(partial(formula, grad, *values) for formula in formulas))


for _op_types, _formulas in _BINARY.items():
    gradient(*_op_types.split())(partial(_binary, _formulas))


@gradient("Polygamma")
def _polygamma(call: Call, grad: Tensor) -> Gradients:
    order, x = call.inputs  # The order is a whole number.
    return _broadcast(call, None, lambda: grad * raw.Polygamma(order + 1, x))


@gradient("Zeta")
def _zeta(call: Call, grad: Tensor) -> Gradients:
    x, q = call.inputs
    return () if call.wanted[0] else _broadcast(call, None, lambda: -grad * x * raw.Zeta(x + 1, q))


@gradient("Betainc")
def _betainc(call: Call, grad: Tensor) -> Gradients:
    if any(call.wanted[:2]):
        return (None,) * call.wanted.index(True)
    a, b, x = call.inputs
    log_beta = raw.Lgamma(a) + raw.Lgamma(b) - raw.Lgamma(a + b)
    density = ops.exp(raw.Xlogy(a - 1, x) + raw.Xlog1py(b - 1, -x) - log_beta)
    return _broadcast(call, None, None, lambda: grad * density)


@gradient("LeakyRelu")
def _leaky_relu(call: Call, grad: Tensor) -> Gradients:
    return (call.sibling("LeakyReluGrad", grad, call.inputs[0]),)


@gradient("ReluGrad", "Relu6Grad", "LeakyReluGrad", "FakeQuantWithMinMaxArgsGradient")
def _mask(call: Call, grad: Tensor) -> Gradients:
    return lambda: call.sibling(call.type, grad, call.inputs[1]), None


@gradient("AddN", "AccumulateNV2")
def _add_n(call: Call, grad: Tensor) -> Gradients:
    return [grad] * len(call.inputs)


@gradient("Select")
def _select(call: Call, grad: Tensor) -> Gradients:
    condition, zeros = call.inputs[0], ops.zeros_like(grad)
    return (
        None,
        lambda: raw.Select(condition, grad, zeros),
        lambda: raw.Select(condition, zeros, grad),
    )


@gradient("SelectV2")
def _where(call: Call, grad: Tensor) -> Gradients:
    chosen = call.inputs[0]
    return _broadcast(call, None, lambda: masked(grad, chosen), lambda: ops.where(chosen, 0, grad))


@gradient("ClipByValue")
def _clip(call: Call, grad: Tensor) -> Gradients:
    x, low, high = call.inputs
    masks = ~((x < low) | (x > high)), x < low, x > high
    return _broadcast(call, *(partial(masked, grad, mask) for mask in masks))


@gradient("Cast")
def _cast(call: Call, grad: Tensor) -> Gradients:
    dtype = call.inputs[0].dtype.base
    return (ops.cast(grad if dtype.is_complex else ops.real(grad), dtype),)


@gradient("Conj")
def _conj(call: Call, grad: Tensor) -> Gradients:
    return (conj(grad),)


@gradient("Real", "Imag", "ComplexAbs", "Angle")
def _part_of_complex(call: Call, grad: Tensor) -> Gradients:
    (x,) = call.inputs
    grad = ops.cast(grad, x.dtype.base)
    if call.type == "ComplexAbs":
        return (grad * ops.sign(x),)
    if call.type == "Angle":
        return (grad * 1j / conj(x),)
    return (grad if call.type == "Real" else grad * 1j,)


@gradient("Sign")
def _sign(call: Call, grad: Tensor) -> Gradients:
    (x,), (y,) = call.inputs, call.outputs
    if not x.dtype.is_complex:
        return (None,)
    return (ops.divide_no_nan(grad - y * y * conj(grad), 2 * x * conj(y)),)
