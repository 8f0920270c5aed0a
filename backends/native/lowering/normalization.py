"""Softmax, batch norm and local response normalization."""

from __future__ import annotations

import functools

import numpy as np

from ....graph.operation import Operation
from ..expressions import Literal, Load, Node, Reduce, apply
from ..memory import UnsupportedError, View, allocate, constant
from .arithmetic import MAX_ADDENDS, elementwise, per_channel
from .reductions import mean_of
from .scope import Scope, rule


@rule("Softmax", "LogSoftmax")
def _softmax(scope: Scope, op: Operation) -> View:
    logits = Load(scope.floats(op.inputs[0]))
    shifted = apply("Sub", logits, Reduce("Peak", logits, logits.view.dtype))
    weights = apply("Exp", shifted)
    total = Reduce("Add", weights, logits.view.dtype)
    if op.type == "Softmax":
        node = apply("Mul", weights, apply("Reciprocal", total))
    else:
        node = apply("Sub", shifted, apply("Log", total))
    return scope.builder.compute(node, scope.result(op.outputs[0]))


@rule("FusedBatchNorm", "FusedBatchNormV2", "FusedBatchNormV3")
def _batch_norm(scope: Scope, op: Operation) -> View:
    value, scale, offset = map(scope.floats, op.inputs[:3])
    data_format, epsilon = op.attrs["data_format"], op.attrs["epsilon"]
    if op.attrs["is_training"]:
        mean, variance = _moments(scope, value, data_format)
    else:
        mean, variance = map(scope.floats, op.inputs[3:])
    if scale.is_constant and variance.is_constant:
        with np.errstate(all="ignore"):
            gain = constant(scale.read() / np.sqrt(variance.read() + np.float32(epsilon)))
    else:
        spread = apply("Sqrt", apply("Add", Load(variance), Literal("float32", epsilon)))
        quotient = apply("RealDiv", Load(scale.broadcast(variance.shape)), spread)
        gain = scope.builder.compute(quotient, allocate("float32", variance.shape))

    def normalise(x: Node, mean: Node, gain: Node, offset: Node) -> Node:
        return apply("Add", apply("Mul", apply("Sub", x, mean), gain), offset)

    channels = [per_channel(view, value.rank, data_format) for view in (mean, gain, offset)]
    return elementwise(scope, op, [value, *channels], normalise)


def _moments(scope: Scope, value: View, data_format: str) -> tuple[View, View]:
    """Return each channel's mean and variance."""
    channel = 1 if data_format.startswith("NC") else value.rank - 1
    others = [axis for axis in range(value.rank) if axis != channel]
    mean = mean_of(scope, value, others)
    deviation = apply("SquaredDifference", Load(value), Load(mean.broadcast(value.shape)))
    squares = scope.builder.compute(deviation, allocate("float32", value.shape))
    return mean.axes([channel]), mean_of(scope, squares, others).axes([channel])


@rule("LRN")
def _local_response(scope: Scope, op: Operation) -> View:
    value, radius = scope.floats(op.inputs[0]), op.attrs["depth_radius"]
    if 2 * radius >= MAX_ADDENDS:
        raise UnsupportedError("its window is too wide")
    squares = scope.builder.compute(apply("Square", Load(value)), allocate("float32", value.shape))
    padded = scope.builder.pad(squares, [(0, 0)] * 3 + [(radius, radius)], 0)
    shifted = [padded.sliced(3, start, value.shape[3]) for start in range(2 * radius + 1)]
    alpha, bias = (Literal("float32", op.attrs[name]) for name in ("alpha", "bias"))

    def normalise(x: Node, *terms: Node) -> Node:
        total = functools.reduce(functools.partial(apply, "Add"), terms)
        norm = apply("Add", bias, apply("Mul", alpha, total))
        return apply("Mul", x, _inverse_power(norm, op.attrs["beta"]))

    return elementwise(scope, op, [value, *shifted], normalise)


def _inverse_power(x: Node, exponent: float) -> Node:
    """x to the power -exponent. The usual exponents take only square roots."""
    if exponent == 0.5:
        return apply("Rsqrt", x)
    if exponent == 0.75:
        return apply("Mul", root := apply("Rsqrt", x), apply("Sqrt", root))
    return apply("Pow", x, Literal("float32", -exponent))
