"""Elementwise ops and reductions."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable

import numpy as np

from ....graph.operation import Operation
from ..expressions import Apply, Literal, Load, Node, Reduce, apply
from ..formulas import FLOATS, FORMULAS, cast_to
from ..memory import UnsupportedError, View, allocate, constant
from .scope import Scope, element_type, operand, rule, static_shape

_COMBINERS = {
    "Sum": "Add",
    "Mean": "Add",
    "Prod": "Mul",
    "Max": "Maximum",
    "Min": "Minimum",
    "All": "LogicalAnd",
    "Any": "LogicalOr",
}
_MAX_ADDENDS = 32
_MAX_MULTIPLIED_POWER = 4


def elementwise(scope: Scope, op: Operation, views: list[View], build: Callable[..., Node]) -> View:
    """Compute an op's output from broadcast views, laid out in memory like the largest."""
    shape = static_shape(op.outputs[0])
    largest = max(views, key=lambda view: (view.size, not view.is_constant))
    order = largest.memory_order() if largest.shape == shape else None
    node = build(*(operand(view, shape) for view in views))
    return scope.builder.compute(node, scope.result(op.outputs[0], order))


def _check_dtype(formula: str, dtype: str) -> None:
    if dtype not in FORMULAS[formula].dtypes:
        raise UnsupportedError(f"there is no native code for it in {dtype}")


@rule(*FORMULAS)
def _formula(scope: Scope, op: Operation) -> View:
    views = [scope.view(tensor) for tensor in op.inputs]
    dtype = views[-1].dtype
    _check_dtype(op.type, dtype)
    numbers = [Literal(dtype, op.attrs[name]) for name in FORMULAS[op.type].attrs]
    return elementwise(scope, op, views, lambda *inputs: apply(op.type, *inputs, *numbers))


@rule("Cast")
def _cast(scope: Scope, op: Operation) -> View:
    if op.attrs["Truncate"]:
        raise UnsupportedError("it truncates")
    formula = cast_to(element_type(op.outputs[0]))
    return elementwise(scope, op, [scope.view(op.inputs[0])], lambda x: Apply(formula, [x]))


@rule("Select")
def _select(scope: Scope, op: Operation) -> View:
    condition, *choices = map(scope.view, op.inputs)
    rows = condition.reshaped(condition.shape + (1,) * (choices[0].rank - condition.rank))
    return elementwise(scope, op, [rows, *choices], functools.partial(apply, "SelectV2"))


@rule("AddN")
def _add_n(scope: Scope, op: Operation) -> View:
    views = [scope.view(tensor) for tensor in op.inputs]
    if len(views) > _MAX_ADDENDS:
        raise UnsupportedError("it has too many inputs")
    add = functools.partial(apply, "Add")
    return elementwise(scope, op, views, lambda *terms: functools.reduce(add, terms))


@rule("Pow")
def _power(scope: Scope, op: Operation) -> View:
    base, exponent = scope.view(op.inputs[0]), scope.view(op.inputs[1])
    count = exponent.read().item() if exponent.size == 1 else None
    if count not in range(1, _MAX_MULTIPLIED_POWER + 1):
        raise UnsupportedError("its exponent is not a small whole number")
    times = functools.partial(apply, "Mul")
    return elementwise(scope, op, [base], lambda x: functools.reduce(times, [x] * int(count)))


def _per_channel(view: View, rank: int, data_format: str) -> View:
    trailing = rank - 2 if data_format.startswith("NC") else 0
    return view.reshaped((view.size,) + (1,) * trailing)


@rule("BiasAdd", "BiasAddV1")
def _bias_add(scope: Scope, op: Operation) -> View:
    value, bias = map(scope.view, op.inputs)
    bias = _per_channel(bias, value.rank, op.attrs.get("data_format", "NHWC"))
    return elementwise(scope, op, [value, bias], functools.partial(apply, "Add"))


@rule("FusedBatchNorm", "FusedBatchNormV2", "FusedBatchNormV3")
def _batch_norm(scope: Scope, op: Operation) -> View:
    value = scope.floats(op.inputs[0])
    scale, offset = scope.floats(op.inputs[1]), scope.floats(op.inputs[2])
    data_format, epsilon = op.attrs["data_format"], op.attrs["epsilon"]
    if op.attrs["is_training"]:
        mean, variance = _moments(scope, value, data_format)
    else:
        mean, variance = scope.floats(op.inputs[3]), scope.floats(op.inputs[4])
    if scale.is_constant and variance.is_constant:
        with np.errstate(all="ignore"):
            gain = constant(scale.read() / np.sqrt(variance.read() + np.float32(epsilon)))
    else:
        spread = apply("Sqrt", apply("Add", Load(variance), Literal("float32", epsilon)))
        quotient = apply("RealDiv", Load(scale.broadcast(variance.shape)), spread)
        gain = scope.builder.compute(quotient, allocate("float32", variance.shape))

    def normalise(x: Node, mean: Node, gain: Node, offset: Node) -> Node:
        return apply("Add", apply("Mul", apply("Sub", x, mean), gain), offset)

    channels = [_per_channel(view, value.rank, data_format) for view in (mean, gain, offset)]
    return elementwise(scope, op, [value, *channels], normalise)


def _moments(scope: Scope, value: View, data_format: str) -> tuple[View, View]:
    """Return each channel's mean and variance."""
    channel = 1 if data_format.startswith("NC") else value.rank - 1
    others = [axis for axis in range(value.rank) if axis != channel]
    mean = _mean(scope, value, others)
    deviation = apply("SquaredDifference", Load(value), Load(mean.broadcast(value.shape)))
    squares = scope.builder.compute(deviation, allocate("float32", value.shape))
    return mean.axes([channel]), _mean(scope, squares, others).axes([channel])


def _mean(scope: Scope, view: View, axes: list[int]) -> View:
    if view.dtype not in FLOATS:
        raise UnsupportedError(f"there is no native code for it in {view.dtype}")
    total = scope.builder.reduce(view, axes, "Add")
    count = Literal(view.dtype, math.prod(view.shape[axis] for axis in axes))
    return scope.builder.compute(
        apply("RealDiv", Load(total), count), allocate(view.dtype, total.shape)
    )


@rule(*_COMBINERS)
def _reduction(scope: Scope, op: Operation) -> View:
    view, combiner = scope.view(op.inputs[0]), _COMBINERS[op.type]
    _check_dtype(combiner, view.dtype)
    axes = sorted(set(scope.axes(op.inputs[1], view.rank)))
    if op.type == "Mean":
        reduced = _mean(scope, view, axes)
    else:
        reduced = scope.builder.reduce(view, axes, combiner)
    return scope.builder.reshape(reduced, static_shape(op.outputs[0]))


@rule("Softmax", "LogSoftmax")
def _softmax(scope: Scope, op: Operation) -> View:
    logits = Load(scope.floats(op.inputs[0]))
    shifted = apply("Sub", logits, Reduce("Maximum", logits, "float32"))
    weights = apply("Exp", shifted)
    total = Reduce("Add", weights, "float32")
    if op.type == "Softmax":
        node = apply("Mul", weights, apply("Reciprocal", total))
    else:
        node = apply("Sub", shifted, apply("Log", total))
    return scope.builder.compute(node, scope.result(op.outputs[0]))
