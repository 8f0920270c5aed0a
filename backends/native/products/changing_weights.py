"""Prepare weights for Winograd's method as steps of the program, where they are not constant."""

from __future__ import annotations

import functools

import numpy as np

from ..builder import Builder
from ..expressions import Apply, Literal, Load, Node, Reduce, apply
from ..formulas import cast_to
from ..kernels.accuracy import MAX_NEGLIGIBLE_SHARE, NEGLIGIBLE_WEIGHT
from ..kernels.tiling import choose_tile, packed_shape
from ..kernels.weight_transform import WeightTransform
from ..kernels.winograd import SKEW, Prepared, Scheme
from ..memory import View, allocate

_TINY = float(np.finfo(np.float32).tiny)


def prepare(builder: Builder, weights: View, scheme: Scheme) -> tuple[View, Prepared]:
    """Return the channels' scales and the rest of what `Winograd` needs, for row-major weights."""
    tile = choose_tile(1, weights.shape[-1], builder.target)
    shape = packed_shape(weights.axes([2, 3]), tile)
    size = shape[0] * shape[1] * shape[2]
    rows = allocate("float32", [scheme.patch**2, size + SKEW]).sliced(1, 0, size)
    packed = rows.reshaped([scheme.patch**2, *shape])
    builder.add(WeightTransform(weights, packed, scheme, tile))
    scales, is_suitable = _channel_scales(builder, weights)
    return scales, Prepared(packed, is_suitable)


def _number(value: float) -> Node:
    return Literal("float32", value)


def _channel_scales(builder: Builder, weights: View) -> tuple[View, View]:
    """Do as `accuracy.channel_scales` does. The second result says whether it gives any."""
    channels, filters = shape = weights.shape[2:]
    taps = [weights.item(0, i).item(0, j) for i in range(3) for j in range(3)]

    def fold(op_type: str, nodes: list[Node]) -> Node:
        return functools.reduce(functools.partial(apply, op_type), nodes)

    def stored(node: Node) -> View:
        return builder.compute(node, allocate("float32", shape))

    def of_rows(combiner: str, node: Node) -> View:
        result = allocate("float32", [channels, 1])
        builder.compute(Reduce(combiner, node, "float32"), result.broadcast(shape))
        return result

    def mean(total: View, count: int) -> Node:
        return apply("Mul", Load(total.broadcast(shape)), _number(1 / count))

    def relative_to(usual: Node) -> Node:
        return apply("RealDiv", Load(kernels), apply("Add", usual, _number(_TINY)))

    def sizes() -> list[Node]:
        return [apply("Abs", Load(tap)) for tap in taps]

    def count(condition: Node) -> Node:
        return Apply(cast_to("float32"), [condition])

    # A NaN or an infinity makes the scales NaN.
    kernels = stored(fold("Maximum", sizes()))
    by_filter = mean(builder.reduce(kernels, [0], "Add"), channels)
    scales = of_rows("Add", apply("Mul", relative_to(by_filter), _number(1 / filters)))
    scale = Load(scales.broadcast(shape))
    usual = apply(
        "Mul", scale, mean(builder.reduce(stored(relative_to(scale)), [0], "Add"), channels)
    )
    bound = apply("Mul", usual, _number(NEGLIGIBLE_WEIGHT))
    negligible = fold("Add", [count(apply("Less", size, bound)) for size in sizes()])
    allowed = apply(
        "SelectV2", apply("Equal", scale, _number(0)), _number(0), _number(9 * MAX_NEGLIGIBLE_SHARE)
    )
    excess = apply("Add", apply("Sub", negligible, allowed), apply("Sub", scale, scale))
    worst = builder.reduce(builder.reduce(stored(excess), [0], "Add"), [1], "Max")

    # Simple fractions are judged by the central taps alone, which errs on the safe side.
    whole = apply("Mul", Load(taps[4]), _number(256))
    fractions = of_rows("Add", apply("Abs", apply("Sub", whole, apply("Rint", whole))))
    is_fraction = apply(
        "Greater", Load(builder.reduce(fractions, [0], "Add").reshaped([])), _number(0)
    )
    is_dense = apply("LessEqual", Load(worst.reshaped([])), _number(0))
    is_suitable = apply("LogicalAnd", is_dense, is_fraction)
    return scales.reshaped([channels]), builder.compute(is_suitable, allocate("bool", []))
