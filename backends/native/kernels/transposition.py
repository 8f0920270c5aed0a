"""Transposition in registers, and elementwise work that reads a transposed view."""

from __future__ import annotations

from collections.abc import Sequence

from ..emit import Value
from ..expressions import Evaluator, Load, Node
from ..launch import Kernel, Strip
from ..memory import View
from ..sizes import ceil_div, estimate, least_extent
from ..steps import FusingStep

_MIN_ELEMENTS = 8 * 1024  # With fewer, the longer code takes more time to compile than it saves.
_ITEM_SIDE = 64


def transposed(vectors: Sequence[Value]) -> Sequence[Value]:
    """Transpose a square of vectors, by interleaving its halves once for each bit of a lane."""
    lanes, code = len(vectors), vectors[0].code
    half = lanes // 2
    orders = [
        code.vector("int32", [start + lane // 2 + lane % 2 * lanes for lane in range(lanes)])
        for start in (0, half)
    ]
    for _ in range(lanes.bit_length() - 1):
        vectors = [
            code.value(first.type, f"shufflevector {first}, {second}, {order}")
            for first, second in zip(vectors[:half], vectors[half:], strict=True)
            for order in orders
        ]
    return vectors


def find_transposed(step: FusingStep, lanes: int) -> tuple[View, int] | None:
    """Find the only view that is not dense along the last axis, and an axis along which it is."""
    strided = [view for view in step.views() if view.strides[-1] not in (0, 1)]
    if step.reduces or len(strided) != 1 or estimate(step.size) < _MIN_ELEMENTS:
        return None
    (view,) = strided
    if 1 not in view.strides or any(x.strides[-1] != 1 for x, _ in step.stores):
        return None
    axis = view.strides.index(1)
    return (
        (view, axis)
        if min(map(least_extent, (view.shape[axis], view.shape[-1]))) >= lanes
        else None
    )


def emit_in_squares(kernel: Kernel, step: FusingStep, source: View, axis: int) -> None:
    """Evaluate a step's stores, with `source` loaded a square at a time along `axis`."""
    lanes, last = kernel.target.lanes, source.rank - 1
    order = [*(a for a in range(last) if a != axis), axis, last]
    *outer, rows, columns = source.transposed(order).shape
    loads = [node for node in step.nodes if isinstance(node, Load) and node.view == source]
    others = {view: view.transposed(order) for view in step.views() if view != source}
    blocks = ceil_div(rows, _ITEM_SIDE), ceil_div(columns, _ITEM_SIDE)
    with (
        kernel.grid(*outer, *blocks) as (*plane, row_block, column_block),
        kernel.block(row_block, _ITEM_SIDE, rows, lanes) as top,
        kernel.block(column_block, _ITEM_SIDE, columns, lanes) as left,
    ):
        top, left = (
            top.at_most(kernel.size(rows - lanes)),
            left.at_most(kernel.size(columns - lanes)),
        )
        corner = kernel.locate(source.transposed(order), [*plane, top, left])
        pitch = kernel.size(source.strides[-1])
        square = transposed([(corner + pitch * lane).load(lanes) for lane in range(lanes)])
        for row, (vector,) in kernel.each_row([[x] for x in square], kernel.index(lanes)):
            pointers = {x: kernel.locate(y, [*plane, top + row]) for x, y in others.items()}
            known: dict[Node, Value] = dict.fromkeys(loads, vector)
            Evaluator(kernel, Strip(lanes, lanes), pointers, left, known).store(step.stores)
