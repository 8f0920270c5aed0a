"""Choose the steps for a product whose right operand changes from run to run."""

from __future__ import annotations

import math

from ..expressions import PRODUCED, Literal, Load, Store, apply
from ..formulas import FLOATS
from ..kernels.streamed import StreamedProduct, slices_for
from ..memory import View, allocate, coalesce
from ..sizes import estimate, highest
from .narrowing import Steps


def _depth_of(left: View, result: View) -> View:
    return coalesce([left.axes(range(result.rank - 1, left.rank))])[0]


def may_stream(left: View, right: View, result: View) -> bool:
    """Whether `multiply_streamed` serves these arguments of `Builder.multiply`."""
    is_plain = left.dtype == right.dtype == result.dtype in FLOATS
    return is_plain and _depth_of(left, result).rank <= 1 and not right.is_constant


def multiply_streamed(builder: Steps, left: View, right: View, result: View, label: str) -> None:
    *batch, depth, columns = right.shape
    batch = list(result.shape[: len(batch)])
    rows = result.shape[len(batch) : -1]
    strides = *left.strides[: result.rank - 1], sum(_depth_of(left, result).strides)
    left = left.restrided([*batch, *rows, depth], strides)
    right = right.broadcast([*batch, depth, columns])
    if depth == 1:  # An outer product is elementwise, and fuses with whatever reads it.
        factors = left, right.reshaped([*batch, *[1] * len(rows), columns])
        term = apply("Mul", *(Load(x.broadcast(result.shape)) for x in factors))
        builder.compute(apply("Add", term, Literal(result.dtype, 0)), result)  # Never -0.0.
        return
    is_narrow = 4 * highest(columns) <= builder.target.lanes <= estimate(math.prod(rows))
    if is_narrow and len(rows) == 1 and left.strides[-2] == 1:  # Vectors run along the rows.
        order = [*range(len(batch)), len(batch) + 1, len(batch)]
        turned = allocate(result.dtype, [*batch, columns, *rows])
        multiply_streamed(builder, right.transposed(order), left.transposed(order), turned, label)
        builder.compute(Load(turned.transposed(order)), result)
        return
    slices = slices_for(math.prod(batch), math.prod(rows), depth, columns)
    rounds = builder.precision != "float32" and result.dtype == "float32"
    if slices == 1:
        builder.add(
            StreamedProduct([Store(result, PRODUCED)], left, right, label, may_round=rounds)
        )
        return
    left, right = (x.broadcast([slices, *x.shape]) for x in (left, right))
    partials = allocate(result.dtype, [slices, *result.shape])
    builder.add(StreamedProduct([Store(partials, PRODUCED)], left, right, label, True, rounds))
    builder.compute(Load(builder.reduce(partials, [0], "Add").item(0, 0)), result)
