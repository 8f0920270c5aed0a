"""Elementwise ops."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable

import numpy as np

from ....graph.operation import Operation
from ..expressions import Apply, Literal, Load, Node, Store, apply
from ..formulas import COMBINERS, FLOATS, FORMULAS, cast_to
from ..halves import HALVES
from ..kernels.elementwise import Map
from ..memory import (
    Dims,
    MisfitError,
    UnsupportedError,
    View,
    allocate,
    allocate_in_order,
    constant,
)
from ..sizes import estimate, is_open, same, same_shape
from .scope import Lowered, Scope, element_type, operand, rule

MAX_ADDENDS = 32
_MAX_COORDINATES = 4
_MAX_EXPONENT = 8


def elementwise(scope: Scope, op: Operation, views: list[View], build: Callable[..., Node]) -> View:
    """Compute an op's output from broadcast views, laid out in memory like the largest."""
    shape = scope.shape(op.outputs[0])
    largest = max(views, key=lambda view: (estimate(view.size), not view.is_constant))
    order = largest.memory_order() if largest.shape == shape else None
    if planar := _planar_order(scope, views, shape):
        order, views = planar, [_in_order(scope, view.broadcast(shape), planar) for view in views]
    node = build(*(operand(view, shape) for view in views))
    return scope.builder.compute(node, scope.result(op.outputs[0], order))


def _distinct(view: View) -> View:
    """Drop the repeats along axes that are broadcast."""
    return view.restrided(
        [n if step != 0 else 1 for n, step in zip(*view[2:], strict=True)], view.strides
    )


def _planar_order(scope: Scope, views: list[View], shape: Dims) -> list[int] | None:
    """Put a short last axis first, where pairs of points are combined, so that vectors are full."""
    if len(shape) < 3 or is_open(shape[-1]) or not 1 < shape[-1] <= _MAX_COORDINATES:
        return None
    size, order = estimate(math.prod(shape)), [len(shape) - 1, *range(len(shape) - 1)]
    if estimate(shape[-2]) < 2 * shape[-1] or scope.builder.is_unrolled(math.prod(shape)):
        return None
    owns = [_distinct(view.broadcast(shape)) for view in views]
    if whole := [own for own in owns if own.shape == shape]:
        return order if whole[0].memory_order() == order else None
    has_points = any(x.shape[-1] != 1 and shape[-1] < estimate(x.size) < size for x in owns)
    return order if has_points else None


def _in_order(scope: Scope, view: View, order: list[int]) -> View:
    """Transpose an operand that is broadcast once, so that it is not gathered at each use."""
    own = _distinct(view)
    if own.shape == view.shape or own.strides[order[-1]] in (0, 1):
        return own
    copy = allocate_in_order(own.dtype, own.shape, order)
    return scope.builder.once((own, "planar"), lambda: scope.builder.copy(own, copy))


def check_dtype(formula: str, dtype: str) -> None:
    if dtype not in COMBINERS[formula].dtypes:
        raise UnsupportedError(f"there is no native code for it in {dtype}")


@rule(*FORMULAS.keys() - {"Pow"})
def _formula(scope: Scope, op: Operation) -> View:
    views = [scope.view(tensor) for tensor in op.inputs]
    dtype = views[-1].dtype
    check_dtype(op.type, dtype)
    numbers = [Literal(dtype, op.attrs[name]) for name in FORMULAS[op.type].attrs]
    return elementwise(scope, op, views, lambda *inputs: apply(op.type, *inputs, *numbers))


@rule("Cast")
def _cast(scope: Scope, op: Operation) -> View:
    if op.attrs["Truncate"]:
        raise UnsupportedError("it truncates")
    view, dtype = scope.view(op.inputs[0]), element_type(op.outputs[0])
    if view.is_constant and {view.dtype, dtype} <= {"float32", *HALVES}:
        return scope.builder.converted(view, dtype)  # A weight that was too large to fold.
    return elementwise(scope, op, [view], lambda x: Apply(cast_to(dtype), [x]))


@rule("Select")
def _select(scope: Scope, op: Operation) -> View:
    condition, *choices = map(scope.view, op.inputs)
    rows = condition.reshaped(condition.shape + (1,) * (choices[0].rank - condition.rank))
    return elementwise(scope, op, [rows, *choices], functools.partial(apply, "SelectV2"))


@rule("AddN")
def _add_n(scope: Scope, op: Operation) -> View:
    views = [scope.view(tensor) for tensor in op.inputs]

    def total(*terms: Node) -> Node:
        return functools.reduce(functools.partial(apply, "Add"), terms)

    shape = scope.shape(op.outputs[0])
    while len(views) > MAX_ADDENDS:  # Each stage starts from the last one's sum, to keep the order.
        terms = [operand(view, shape) for view in views[:MAX_ADDENDS]]
        partial = scope.builder.compute(total(*terms), allocate(views[0].dtype, shape))
        views[:MAX_ADDENDS] = [partial]
    return elementwise(scope, op, views, total)


@rule("Pow")
def _power(scope: Scope, op: Operation) -> Lowered | list[Lowered]:
    """Small constant powers are products."""
    base, exponent = map(scope.view, op.inputs)
    number = exponent.read().item() if exponent.is_constant and exponent.size == 1 else 0
    if number == 0.5:
        return elementwise(scope, op, [base], functools.partial(apply, "Sqrt"))
    least = -_MAX_EXPONENT if base.dtype in FLOATS else 0
    if number == 0 or number not in range(least, _MAX_EXPONENT + 1):
        return _formula(scope, op)

    def product(x: Node) -> Node:
        factor = apply("Reciprocal", x) if number < 0 else x
        return functools.reduce(functools.partial(apply, "Mul"), [factor] * int(abs(number)))

    return elementwise(scope, op, [base], product)


@rule("Cross")
def _cross(scope: Scope, op: Operation) -> View:
    a, b = map(scope.view, op.inputs)
    check_dtype("Mul", a.dtype)
    if not (a.rank and same_shape(a.shape, b.shape) and same(a.shape[-1], 3)):
        raise MisfitError
    result, stores, last = allocate(a.dtype, a.shape), [], a.rank - 1
    x, y = ([Load(view.item(last, axis)) for axis in range(3)] for view in (a, b))
    for axis in range(3):
        i, j = axis - 2, axis - 1
        node = apply("Sub", apply("Mul", x[i], y[j]), apply("Mul", x[j], y[i]))
        stores.append(Store(result.item(last, axis), node))
    scope.builder.add(Map(stores))
    return result


@rule("ZerosLike", "OnesLike")
def _filled_like(scope: Scope, op: Operation) -> View:
    model = scope.view(op.inputs[0])
    return constant(np.array(op.type == "OnesLike", model.dtype)).broadcast(model.shape)


def per_channel(view: View, rank: int, data_format: str) -> View:
    trailing = rank - 2 if data_format.startswith("NC") else 0
    return view.reshaped((view.size,) + (1,) * trailing)


@rule("BiasAdd", "BiasAddV1")
def _bias_add(scope: Scope, op: Operation) -> View:
    value, bias = map(scope.view, op.inputs)
    bias = per_channel(bias, value.rank, op.attrs.get("data_format", "NHWC"))
    return elementwise(scope, op, [value, bias], functools.partial(apply, "Add"))
