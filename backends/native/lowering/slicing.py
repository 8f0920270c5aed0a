"""Ops that select elements: slices, splits and gathers."""

from __future__ import annotations

import math

import numpy as np

from ....graph.operation import GraphTensor, Operation
from ..expressions import Apply, Literal, Load, Node, apply
from ..formulas import cast_to
from ..kernels.border import Border
from ..kernels.dynamic import DynamicCopy
from ..memory import MisfitError, UnsupportedError, View, allocate, counting, sizes_in
from ..sizes import MAX_SIZE, ceil_div, is_open, lowest, maximum, minimum, same, same_shape
from ..sparse import filled
from .arithmetic import elementwise
from .scope import Lowered, Scope, rule
from .updates import dynamic_slice


@rule("Slice")
def _slice(scope: Scope, op: Operation) -> View:
    if not scope.is_known(op.inputs[1]):
        return dynamic_slice(scope, op, clamps=False)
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
    axis = op.attrs["axis"] % view.rank
    if not same(view.shape[axis], len(op.outputs)):
        raise MisfitError
    return [view.item(axis, n) for n in range(len(op.outputs))]


@rule("StridedSlice")
def _strided_slice(scope: Scope, op: Operation) -> View:
    return _sliced(scope, op, scope.view(op.inputs[0]))


@rule("StridedSliceGrad")
def _strided_slice_gradient(scope: Scope, op: Operation) -> View:
    gradient = scope.view(op.inputs[4])
    if not scope.is_known(op.inputs[1]):
        result = filled(scope.builder, gradient.dtype, scope.known(op.inputs[0]), 0)
        scope.builder.add(computed_slice(scope, op, result))
        return result
    scope.known(op.inputs[1])
    result = allocate(gradient.dtype, scope.known(op.inputs[0]))
    place = _sliced(scope, op, result)
    if not same_shape(place.shape, gradient.shape):
        raise MisfitError
    for axis, extent in enumerate(place.shape):
        if place.strides[axis] < 0:
            place, gradient = (x.sliced(axis, extent - 1, extent, -1) for x in (place, gradient))
    scope.builder.copy(gradient, place)
    scope.builder.add(Border(result, place, 0))
    return result


def computed_slice(scope: Scope, op: Operation, table: View) -> DynamicCopy:
    """Make the step that writes a StridedSliceGrad's values where computed indices say."""
    indices: dict[int, View] = {}
    place, gradient = _sliced(scope, op, table, indices), scope.view(op.inputs[4])
    place = place.transposed(
        [*indices, *(axis for axis in range(place.rank) if axis not in indices)]
    )
    if not indices or not same_shape(place.shape[len(indices) :], gradient.shape):
        raise UnsupportedError("its bounds are computed")
    corner = allocate(op.inputs[1].dtype.name, [1, len(indices)])
    for number, index in enumerate(indices.values()):
        scope.builder.copy(index, corner.item(0, 0).item(0, number))
    parts = gradient.reshaped([1] * (1 + len(indices)) + list(gradient.shape))
    return DynamicCopy(place, corner, parts, True, False)


def _sliced(
    scope: Scope, op: Operation, view: View, indices: dict[int, View] | None = None
) -> View:
    """Apply the bounds and masks of a StridedSlice, or of its gradient.

    With `indices`, an axis that is indexed stays whole, and its index is put there.
    """
    begin, end, steps = *op.inputs[1:3], scope.known(op.inputs[3])

    def has(mask: str, entry: int) -> bool:
        return bool(op.attrs[f"{mask}_mask"] >> entry & 1)

    def bound(mask: str, bounds: GraphTensor, entry: int) -> int | None:
        return None if has(mask, entry) else scope.known(bounds)[entry]

    entries = range(len(steps))
    named = sum(not has("ellipsis", entry) and not has("new_axis", entry) for entry in entries)
    axis, skipped = 0, view.rank - named
    for entry in entries:
        if has("ellipsis", entry):
            axis += skipped
        elif has("new_axis", entry):
            view, axis = view.reshaped([*view.shape[:axis], 1, *view.shape[axis:]]), axis + 1
        elif has("shrink_axis", entry) and indices is not None:
            indices[axis] = _wrapped(scope, scope.view(begin).item(0, entry), view.shape[axis])
            axis += 1
        elif has("shrink_axis", entry):
            view = _select(scope, view, axis, scope.view(begin).item(0, entry))
        else:
            ends = bound("begin", begin, entry), bound("end", end, entry)
            view = view.sliced(axis, *_positions(view.shape[axis], *ends, int(steps[entry])))
            axis += 1
    return view


def _positions(extent: int, start: int | None, stop: int | None, step: int) -> tuple[int, int, int]:
    """Return the start, count and step of a Python slice. An empty one comes out invalid."""

    def placed(bound: int | None, end: int, is_upper: bool) -> int:
        if bound is None or (is_upper and lowest(bound) >= MAX_SIZE):
            return end
        clamped = bound + extent if bound < 0 else bound
        if is_open(bound):  # It was computed to fit, and a guard keeps it recognizable.
            return min(clamped, end) if is_upper else max(clamped, end)
        return minimum(clamped, end) if is_upper else maximum(clamped, end)

    if step > 0:
        start, stop = placed(start, 0, False), placed(stop, extent, True)
        return start, ceil_div(stop - start, step), step
    start, stop = placed(start, extent - 1, True), placed(stop, -1, False)
    return start, ceil_div(start - stop, -step), step


def _select(scope: Scope, view: View, axis: int, index: View) -> View:
    """Index an axis with a scalar, which counts from the end if it is negative."""
    extent = view.shape[axis]
    if (known := index.read() if index.is_constant else sizes_in(index)) is not None:
        position = known.item()
        return view.item(axis, position + extent if position < 0 else position)
    return scope.take(view, axis, _wrapped(scope, index, extent))


def _wrapped(scope: Scope, index: View, extent: int) -> View:
    given, size, zero = Load(index), Literal(index.dtype, extent), Literal(index.dtype, 0)
    wrapped = apply("SelectV2", apply("Less", given, zero), apply("Add", given, size), given)
    return scope.builder.compute(wrapped, allocate(index.dtype, ()))


@rule("Gather", "GatherV2")
def _gather(scope: Scope, op: Operation) -> View:
    table = scope.view(op.inputs[0])
    axis = scope.axis(op.inputs[2], table.rank) if op.type == "GatherV2" else 0
    indices = scope.view(op.inputs[1])
    if not (batch_rank := op.attrs.get("batch_dims")):
        return _as_windows(table, axis, indices) or scope.take(table, axis, indices)
    if axis != batch_rank:
        raise UnsupportedError("its axis does not follow its batch dimensions")
    if not same_shape(table.shape[:axis], indices.shape[:axis]):
        raise MisfitError
    # The batch's tables become one. An index outside its own must not land in a neighbour's.
    count, extent = math.prod(table.shape[:axis]), table.shape[axis]
    flat = scope.builder.reshape(indices, [count, indices.size // count])
    given, numbers = (
        Apply(cast_to("int64"), [Load(view.broadcast(flat.shape))])
        for view in (flat, counting(count).reshaped([count, 1]))
    )
    size, zero, invalid = (Literal("int64", number) for number in (extent, 0, -1))
    is_valid = apply("LogicalAnd", apply("GreaterEqual", given, zero), apply("Less", given, size))
    shifted = apply("SelectV2", is_valid, apply("Add", given, apply("Mul", numbers, size)), invalid)
    places = scope.builder.compute(shifted, allocate("int64", flat.shape))
    joined = scope.builder.reshape(table, [count * extent, *table.shape[axis + 1 :]])
    return scope.take(joined, 0, places.reshaped(indices.shape))


def _as_windows(table: View, axis: int, indices: View) -> View | None:
    """View what a gather takes, if its indices are evenly spaced windows, such as frames."""
    if not indices.is_constant or table.is_constant or indices.rank != 2 or 1 in indices.shape:
        return None
    given = indices.read().astype(np.int64)
    first, last = int(given[0, 0]), int(given[-1, -1])
    steps = int(given[1, 0]) - first, int(given[0, 1]) - first
    rows, columns = (np.arange(n) * step for n, step in zip(given.shape, steps, strict=True))
    is_regular = min(steps) > 0 and np.array_equal(given, first + rows[:, None] + columns)
    if not is_regular or first < 0 or last >= table.shape[axis]:
        return None
    shape, strides, stride = list(table.shape), list(table.strides), table.strides[axis]
    shape[axis : axis + 1], strides[axis : axis + 1] = given.shape, [x * stride for x in steps]
    return table.restrided(shape, strides, first * stride)


@rule("OneHot")
def _one_hot(scope: Scope, op: Operation) -> View:
    indices, on, off = (scope.view(op.inputs[position]) for position in (0, 2, 3))
    depth, axis = scope.known(op.inputs[1]), op.attrs["axis"] % (indices.rank + 1)
    spread = indices.reshaped([*indices.shape[:axis], 1, *indices.shape[axis:]])
    classes = counting(depth).reshaped([depth, *[1] * (indices.rank - axis)])

    def choose(index: Node, number: Node, on: Node, off: Node) -> Node:
        wide = (Apply(cast_to("int64"), [node]) for node in (index, number))
        return apply("SelectV2", apply("Equal", *wide), on, off)

    return elementwise(scope, op, [spread, classes, on, off], choose)
