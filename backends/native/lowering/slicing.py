"""Ops that select elements: slices, splits and gathers."""

from __future__ import annotations

import numpy as np

from ....graph.operation import Operation
from ..expressions import Apply, Literal, Load, Node, apply
from ..formulas import cast_to
from ..memory import UnsupportedError, View, allocate, constant
from .arithmetic import elementwise
from .scope import Lowered, Scope, rule


@rule("Slice")
def _slice(scope: Scope, op: Operation) -> View:
    view, shape = scope.view(op.inputs[0]), scope.shape(op.outputs[0])
    scope.known(op.inputs[2])
    for axis, start in enumerate(scope.known(op.inputs[1])):
        view = view.sliced(axis, start, shape[axis])
    return view


@rule("Split", "SplitV")
def _split(scope: Scope, op: Operation) -> list[Lowered]:
    value, axis_input = op.inputs[::-1] if op.type == "Split" else op.inputs[::2]
    view, start = scope.view(value), 0
    axis = scope.axis(axis_input, view.rank)
    parts: list[Lowered] = []
    for output in op.outputs:
        parts.append(view.sliced(axis, start, scope.shape(output)[axis]))
        start += scope.shape(output)[axis]
    return parts


@rule("Unpack")
def _unpack(scope: Scope, op: Operation) -> list[Lowered]:
    view = scope.view(op.inputs[0])
    return [view.item(op.attrs["axis"] % view.rank, n) for n in range(len(op.outputs))]


@rule("StridedSlice")
def _strided_slice(scope: Scope, op: Operation) -> View:
    view, begin, end = map(scope.view, op.inputs[:3])
    steps = scope.known(op.inputs[3])

    def has(mask: str, entry: int) -> bool:
        return bool(op.attrs[f"{mask}_mask"] >> entry & 1)

    def bound(mask: str, bounds: View, entry: int) -> int | None:
        return None if has(mask, entry) else int(bounds.item(0, entry).read())

    entries = range(len(steps))
    named = sum(not has("ellipsis", entry) and not has("new_axis", entry) for entry in entries)
    axis, skipped = 0, view.rank - named
    for entry in entries:
        if has("ellipsis", entry):
            axis += skipped
        elif has("new_axis", entry):
            continue
        elif has("shrink_axis", entry):
            view = _select(scope, view, axis, begin.item(0, entry))
        else:
            part = slice(bound("begin", begin, entry), bound("end", end, entry), steps[entry])
            positions = range(view.shape[axis])[part]
            view = view.sliced(axis, positions.start, len(positions), positions.step)
            axis += 1
    return view.reshaped(scope.shape(op.outputs[0]))


def _select(scope: Scope, view: View, axis: int, index: View) -> View:
    """Index an axis with a scalar, which counts from the end if it is negative."""
    extent = view.shape[axis]
    if index.is_constant:
        position = int(index.read())
        return view.item(axis, position + extent if position < 0 else position)
    given, size, zero = Load(index), Literal(index.dtype, extent), Literal(index.dtype, 0)
    wrapped = apply("SelectV2", apply("Less", given, zero), apply("Add", given, size), given)
    return scope.take(view, axis, scope.builder.compute(wrapped, allocate(index.dtype, ())))


@rule("Gather", "GatherV2")
def _gather(scope: Scope, op: Operation) -> View:
    if op.attrs.get("batch_dims"):
        raise UnsupportedError("it has batch dimensions")
    table = scope.view(op.inputs[0])
    axis = scope.axis(op.inputs[2], table.rank) if op.type == "GatherV2" else 0
    return scope.take(table, axis, scope.view(op.inputs[1]))


@rule("OneHot")
def _one_hot(scope: Scope, op: Operation) -> View:
    indices, on, off = (scope.view(op.inputs[position]) for position in (0, 2, 3))
    depth, axis = scope.known(op.inputs[1]), op.attrs["axis"] % (indices.rank + 1)
    spread = indices.reshaped([*indices.shape[:axis], 1, *indices.shape[axis:]])
    classes = constant(np.arange(depth).reshape(-1, *[1] * (indices.rank - axis)))

    def choose(index: Node, number: Node, on: Node, off: Node) -> Node:
        return apply("SelectV2", apply("Equal", Apply(cast_to("int64"), [index]), number), on, off)

    return elementwise(scope, op, [spread, classes, on, off], choose)
