"""Ops that only move elements. Most become a different view of the same memory."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Sequence

import numpy as np

from ....graph.operation import Operation
from ..expressions import Apply, Literal, Load, Node, apply
from ..formulas import cast_to
from ..memory import (
    Array,
    MisfitError,
    Recipe,
    UnsupportedError,
    View,
    allocate,
    allocate_in_order,
    counting,
    inverse,
)
from ..sizes import any_open, ceil_div, is_open, lowest
from .scope import Lowered, Scope, holding, rule


@rule("Identity", "Snapshot", "StopGradient", "PreventGradient")
def _identity(scope: Scope, op: Operation) -> Lowered:
    return scope.value(op.inputs[0])


@rule("IdentityN", "NoOp")
def _identities(scope: Scope, op: Operation) -> list[Lowered]:
    return [scope.value(tensor) for tensor in op.inputs]


@rule("EnsureShape")
def _ensure_shape(scope: Scope, op: Operation) -> View:
    return scope.view(op.inputs[0])  # Every result is checked against its inferred shape.


@rule("Reshape", "Squeeze", "ExpandDims")
def _reshape(scope: Scope, op: Operation) -> View:
    for argument in op.inputs[1:]:
        scope.known(argument)  # One that is computed could be wrong, which numpy must report.
    return scope.builder.reshape(scope.view(op.inputs[0]), scope.shape(op.outputs[0]))


@rule("Transpose")
def _transpose(scope: Scope, op: Operation) -> View:
    view = scope.view(op.inputs[0])
    return view.transposed(scope.axes(op.inputs[1], view.rank))


@rule("Shape", "Size", "Rank")
def _measure(scope: Scope, op: Operation) -> View:
    view = scope.view(op.inputs[0])
    sizes = {"Shape": view.shape, "Size": [view.size], "Rank": [view.rank]}[op.type]
    return holding(sizes, [view.rank] if op.type == "Shape" else [], op.outputs[0].dtype.name)


@rule("Range")
def _range(scope: Scope, op: Operation) -> View:
    bounds, dtype = [scope.known(tensor) for tensor in op.inputs], op.outputs[0].dtype.name
    if not any_open(bounds):
        raise UnsupportedError("it is not a short constant")  # One that is has been folded.
    if not all(is_open(x) or (x % 1 == 0 and abs(x) < 1 << 24) for x in bounds):
        raise UnsupportedError("its bounds are not small whole numbers")
    start, limit, delta = (x if is_open(x) else int(x) for x in bounds)
    numbers = counting(ceil_div(limit - start if delta > 0 else start - limit, abs(delta)))
    if (start, delta, dtype) == (0, 1, "int32"):
        return numbers
    steps = apply("Mul", Apply(cast_to("int64"), [Load(numbers)]), Literal("int64", delta))
    values = Apply(cast_to(dtype), [apply("Add", steps, Literal("int64", start))])
    return scope.builder.compute(values, allocate(dtype, numbers.shape))


@rule("BroadcastTo")
def _broadcast(scope: Scope, op: Operation) -> View:
    return scope.view(op.inputs[0]).broadcast(scope.known(op.inputs[1]))


@rule("Fill")
def _fill(scope: Scope, op: Operation) -> View:
    return scope.view(op.inputs[1]).broadcast(scope.known(op.inputs[0]))


@rule("Tile")
def _tile(scope: Scope, op: Operation) -> View:
    view, counts = scope.view(op.inputs[0]), scope.known(op.inputs[1])
    spaced = view.reshaped([size for extent in view.shape for size in (1, extent)])
    repeated = [size for pair in zip(counts, view.shape, strict=True) for size in pair]
    return scope.builder.reshape(spaced.broadcast(repeated), scope.shape(op.outputs[0]))


@rule("ReverseV2")
def _reverse(scope: Scope, op: Operation) -> View:
    view = scope.view(op.inputs[0])
    for axis in scope.axes(op.inputs[1], view.rank):
        view = view.sliced(axis, view.shape[axis] - 1, view.shape[axis], -1)
    return view


@rule("ConcatV2")
def _concat(scope: Scope, op: Operation) -> View:
    parts = [scope.view(tensor) for tensor in op.inputs[:-1]]
    axis = scope.axis(op.inputs[-1], parts[0].rank)
    if all(part.is_constant for part in parts):
        return _joined_constants(parts, axis, scope.shape(op.outputs[0]))
    room = _room_after(scope, op, parts[0], axis)
    result, start = room or scope.result(op.outputs[0], _shared_order(parts)), 0
    place = scope.builder.append if room else scope.builder.copy
    for part in parts:
        place(part, result.sliced(axis, start, part.shape[axis]))
        start += part.shape[axis]
    return result


def _room_after(scope: Scope, op: Operation, first: View, axis: int) -> View | None:
    """The result of a concatenation, if its first part is a loop's variable with room behind it."""
    room = scope.variables.appended.get(op) if scope.variables else None
    if room is None or room.shape != scope.shape(op.outputs[0]):
        return None
    is_apart = all(scope.view(x).buffer is not room.buffer for x in op.inputs[1:-1])
    return room if is_apart and room.sliced(axis, 0, first.shape[axis]) == first else None


def _joined_constants(parts: Sequence[View], axis: int, shape: Sequence[int]) -> View:
    """Join weights that were too large to fold, once and not in each run."""
    if len(parts) == 1:
        return parts[0]
    return allocate(parts[0].dtype, shape, Recipe(_concatenate, (tuple(parts), axis)))


def _concatenate(parts: Sequence[View], axis: int) -> Array:
    return np.concatenate([part.read() for part in parts], axis)


def _shared_order(parts: Sequence[View]) -> list[int] | None:
    """Keep the parts' layout if it says where every axis goes."""
    return next((part.memory_order() for part in parts if all(part.strides[1:])), None)


@rule("Pack")
def _pack(scope: Scope, op: Operation) -> View:
    parts, shape = list(map(scope.view, op.inputs)), scope.shape(op.outputs[0])
    axis = op.attrs["axis"] % len(shape)
    if all(part.is_constant for part in parts):
        slab = (*shape[:axis], 1, *shape[axis + 1 :])
        return _joined_constants([part.reshaped(slab) for part in parts], axis, shape)
    if whole := _evenly_spaced(parts, axis):
        return whole
    result = scope.result(op.outputs[0])
    for position, part in enumerate(parts):
        scope.builder.copy(part, result.item(axis, position))
    return result


def _evenly_spaced(parts: Sequence[View], axis: int) -> View | None:
    """View parts as one tensor, if they already lie in a buffer as its items would."""
    first, pitch = parts[0], parts[1].offset - parts[0].offset if parts[1:] else 0
    expected = [first._replace(offset=first.offset + n * pitch) for n in range(len(parts))]
    if lowest(pitch) < 1 or list(parts) != expected:
        return None
    stacked = first.restrided([len(parts), *first.shape], [pitch, *first.strides])
    return stacked.transposed([*range(1, axis + 1), 0, *range(axis + 1, stacked.rank)])


@rule("Pad", "PadV2")
def _pad(scope: Scope, op: Operation) -> View:
    number = scope.known(op.inputs[2]) if op.type == "PadV2" else 0
    view, margins = scope.view(op.inputs[0]), _margins(scope, op, 1)
    order = _padded_order(view, margins)
    padded = scope.builder.pad(view.transposed(order), [margins[axis] for axis in order], number)
    return padded.transposed(inverse(order))


def _padded_order(view: View, margins: Sequence[tuple[int, int]]) -> list[int]:
    """Keep channels innermost where they are, as after a channels-first convolution."""
    order = view.memory_order()
    return order if order and margins[order[-1]] == (0, 0) else list(range(view.rank))


def _margins(scope: Scope, op: Operation, position: int) -> list[tuple[int, int]]:
    return [(before, after) for before, after in scope.known(op.inputs[position])]


@rule("MirrorPad")
def _mirror_pad(scope: Scope, op: Operation) -> View:
    view, skipped = scope.view(op.inputs[0]), int(op.attrs["mode"] == "REFLECT")
    margins = _margins(scope, op, 1)
    result = filled = scope.result(op.outputs[0], _padded_order(view, margins))
    for axis, (before, _) in enumerate(margins):
        filled = filled.sliced(axis, before, view.shape[axis])
    scope.builder.copy(view, filled)
    for axis, (before, after) in enumerate(margins):
        extent = view.shape[axis]
        shape = (*result.shape[: axis + 1], *view.shape[axis + 1 :])
        wider = filled.restrided(shape, result.strides, -before * result.strides[axis])
        if before:
            mirrored = filled.sliced(axis, before - 1 + skipped, before, -1)
            scope.builder.copy(mirrored, wider.sliced(axis, 0, before))
        if after:
            mirrored = filled.sliced(axis, extent - 1 - skipped, after, -1)
            scope.builder.copy(mirrored, wider.sliced(axis, before + extent, after))
        filled = wider
    return result


@rule("MirrorPadGrad")
def _mirror_pad_gradient(scope: Scope, op: Operation) -> View:
    view, skipped = scope.view(op.inputs[0]), int(op.attrs["mode"] == "REFLECT")
    for axis, (before, after) in enumerate(_margins(scope, op, 1)):
        if (before, after) != (0, 0):
            view = _margins_folded(scope, view, axis, before, after, skipped)
    return view


def _margins_folded(
    scope: Scope, view: View, axis: int, before: int, after: int, skipped: int
) -> View:
    """Add both margins of an axis to the parts of the interior that they mirror."""
    extent = view.shape[axis] - before - after
    if min(before, after) < 0 or max(before, after) + skipped > extent:
        raise MisfitError
    shape = (*view.shape[:axis], extent, *view.shape[axis + 1 :])
    result = allocate_in_order(view.dtype, shape, view.memory_order())
    # Each term's first position in the result, its length, its first in the view, and its step.
    terms = [
        (0, extent, before, 1),
        (skipped, before, before - 1, -1),
        (extent - skipped - after, after, view.shape[axis] - 1, -1),
    ]
    edges = [edge for start, count, _, _ in terms for edge in (start, start + count)]
    for low, high in itertools.pairwise(sorted(edges)):
        if high > low:
            parts: list[Node] = [
                Load(view.sliced(axis, first + (low - start) * step, high - low, step))
                for start, count, first, step in terms
                if start <= low < start + count
            ]
            total = functools.reduce(functools.partial(apply, "Add"), parts)
            scope.builder.compute(total, result.sliced(axis, low, high - low))
    return result


@rule("DepthToSpace", "SpaceToDepth")
def _move_blocks(scope: Scope, op: Operation) -> View:
    if op.attrs["data_format"] != "NHWC":
        raise UnsupportedError("its channels are not last")
    view, block = scope.view(op.inputs[0]), op.attrs["block_size"]
    batch, height, width, channels = view.shape
    if op.type == "DepthToSpace":
        split = [batch, height, width, block, block, channels // block**2]
    else:
        split = [batch, height // block, block, width // block, block, channels]
    moved = scope.builder.reshape(view, split).transposed([0, 1, 3, 2, 4, 5])
    return scope.builder.reshape(moved, scope.shape(op.outputs[0]))


@rule("SpaceToBatchND")
def _space_to_batch(scope: Scope, op: Operation) -> View:
    view, blocks = scope.view(op.inputs[0]), scope.known(op.inputs[1])
    end = len(blocks) + 1
    margins = [(0, 0), *_margins(scope, op, 2), *[(0, 0)] * (view.rank - end)]
    padded = scope.builder.pad(view, margins, 0)
    pairs = zip(padded.shape[1:end], blocks, strict=True)
    spatial = [size for extent, block in pairs for size in (extent // block, block)]
    split = scope.builder.reshape(padded, [view.shape[0], *spatial, *view.shape[end:]])
    stop = 2 * end - 1
    order = [*range(2, stop, 2), 0, *range(1, stop, 2), *range(stop, split.rank)]
    return scope.builder.reshape(split.transposed(order), scope.shape(op.outputs[0]))


@rule("BatchToSpaceND")
def _batch_to_space(scope: Scope, op: Operation) -> View:
    view, blocks = scope.view(op.inputs[0]), scope.known(op.inputs[1])
    shape, count = scope.shape(op.outputs[0]), len(blocks)
    split = scope.builder.reshape(view, [*blocks, shape[0], *view.shape[1:]])
    spatial = [axis for block in range(count) for axis in (count + 1 + block, block)]
    moved = split.transposed([count, *spatial, *range(2 * count + 1, split.rank)])
    grown = [extent * block for extent, block in zip(view.shape[1:], blocks, strict=False)]
    result = scope.builder.reshape(moved, [shape[0], *grown, *shape[count + 1 :]])
    for axis, (before, _) in enumerate(_margins(scope, op, 2), 1):
        result = result.sliced(axis, before, shape[axis])
    return result
