"""Softmax, batch norm and local response normalization."""

from __future__ import annotations

import functools
import math

import numpy as np

from ....graph.operation import Operation
from ..expressions import Literal, Load, Node, Reduce, apply
from ..memory import UnsupportedError, View, allocate, allocate_in_order, constant
from ..sizes import maximum
from .arithmetic import MAX_ADDENDS, elementwise, per_channel
from .scope import Lowered, Scope, operand, rule

_READ_ONLY_SHAPES = ("Shape", "ShapeN", "Size", "Rank", "ZerosLike", "OnesLike")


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
    is_transposed = logits.view.strides[-1] not in (0, 1)  # As for a softmax along another axis.
    order = logits.view.memory_order() if is_transposed else None
    result = scope.builder.compute(node, scope.result(op.outputs[0], order))
    readers = [x for x in op.outputs[0].consumers if x.type not in _READ_ONLY_SHAPES]
    if len(readers) + (op.outputs[0] in scope.outputs) > 1:  # As when it has a gradient.
        scope.builder.keep(result)
    return result


@rule("FusedBatchNorm", "FusedBatchNormV2", "FusedBatchNormV3")
def _batch_norm(scope: Scope, op: Operation) -> list[Lowered]:
    value, scale, offset = map(scope.floats, op.inputs[:3])
    channels, epsilon = _Channels(scope, op, value), op.attrs["epsilon"]
    if op.attrs["is_training"]:
        mean = channels.mean_of(value)
        squares = channels.terms(apply("SquaredDifference", Load(value), channels.load(mean)))
        variance = channels.mean_of(squares, is_only_reader=True)
        running = _running_moments(channels, mean, variance)
    else:
        running = mean, variance = scope.floats(op.inputs[3]), scope.floats(op.inputs[4])
    if scale.is_constant and variance.is_constant:
        with np.errstate(all="ignore"):
            gain = constant(scale.read() / np.sqrt(variance.read() + np.float32(epsilon)))
    else:
        gain = channels.vector(apply("RealDiv", Load(scale), _deviation(variance, epsilon)))
    centred = apply("Sub", Load(value), channels.load(mean))
    normal = apply("Add", apply("Mul", centred, channels.load(gain)), channels.load(offset))
    reserved = constant(np.zeros((), np.float32))
    return [channels.result(normal), *running, mean, variance, reserved]


@rule("FusedBatchNormGrad", "FusedBatchNormGradV2", "FusedBatchNormGradV3")
def _batch_norm_gradient(scope: Scope, op: Operation) -> list[Lowered]:
    gradient, value, scale, mean, variance = map(scope.floats, op.inputs[:5])
    channels = _Channels(scope, op, value)
    precision = channels.vector(apply("Reciprocal", _deviation(variance, op.attrs["epsilon"])))
    normal = apply("Mul", apply("Sub", Load(value), channels.load(mean)), channels.load(precision))
    products = channels.terms(apply("Mul", Load(gradient), normal))
    of_scale, of_offset = channels.sum_of(products, is_only_reader=True), channels.sum_of(gradient)
    rest: Node = Load(gradient)
    if op.attrs["is_training"]:  # The moments depend on the input too.
        shift, slope = (
            channels.load(channels.vector(apply("RealDiv", Load(x), _number(channels.count))))
            for x in (of_offset, of_scale)
        )
        rest = apply("Sub", apply("Sub", rest, shift), apply("Mul", normal, slope))
    gain = channels.vector(apply("Mul", Load(scale), Load(precision)))
    return [channels.result(apply("Mul", rest, channels.load(gain))), of_scale, of_offset]


def _number(value: float) -> Literal:
    return Literal("float32", value)


def _deviation(variance: View, epsilon: float) -> Node:
    return apply("Sqrt", apply("Add", Load(variance), _number(epsilon)))


class _Channels:
    """Moves between a batch norm's input and vectors with an element for each of its channels."""

    def __init__(self, scope: Scope, op: Operation, value: View) -> None:
        self.scope, self.op, self._value = scope, op, value
        scope.shape(op.outputs[0])  # It checks the vectors' lengths.
        self._axis = 1 if op.attrs["data_format"].startswith("NC") else value.rank - 1
        self._others = [axis for axis in range(value.rank) if axis != self._axis]
        self.count = math.prod(value.shape[axis] for axis in self._others)

    def load(self, vector: View) -> Node:
        spread = per_channel(vector, self._value.rank, self.op.attrs["data_format"])
        return operand(spread, self._value.shape)

    def vector(self, node: Node) -> View:
        result = allocate("float32", [self._value.shape[self._axis]])
        return self.scope.builder.compute(node, result)

    def terms(self, node: Node) -> View:
        terms = allocate_in_order("float32", self._value.shape, self._value.memory_order())
        return self.scope.builder.compute(node, terms)

    def result(self, node: Node) -> View:
        result = self.scope.result(self.op.outputs[0], self._value.memory_order())
        return self.scope.builder.compute(node, result)

    def sum_of(self, view: View, is_only_reader: bool = False) -> View:
        total = self.scope.builder.reduce(view, self._others, "Add", is_only_reader=is_only_reader)
        return total.axes([self._axis])

    def mean_of(self, view: View, is_only_reader: bool = False) -> View:
        total = self.sum_of(view, is_only_reader)
        return self.vector(apply("RealDiv", Load(total), _number(self.count)))


def _running_moments(channels: _Channels, mean: View, variance: View) -> tuple[View, View]:
    """Blend a batch's moments, with Bessel's correction, into those that the op is given."""
    count, weight = channels.count, channels.op.attrs["exponential_avg_factor"]
    correction = apply("RealDiv", _number(count), _number(maximum(count - 1, 1)))
    latest: list[Node] = [Load(mean), apply("Mul", Load(variance), correction)]
    if weight != 1:
        given = (Load(channels.scope.floats(x)) for x in channels.op.inputs[3:])
        latest = [
            apply("Add", apply("Mul", old, _number(1 - weight)), apply("Mul", new, _number(weight)))
            for old, new in zip(given, latest, strict=True)
        ]
    return channels.vector(latest[0]), channels.vector(latest[1])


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
