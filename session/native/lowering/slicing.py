"""Ops that select elements: slices, splits, gathers and image resizing."""

from __future__ import annotations

import numpy as np

from ....graph.operation import Operation
from ..expressions import Literal, Load, apply
from ..memory import Array, UnsupportedError, View, allocate, constant
from .scope import Lowered, Scope, rule, static_shape


@rule("Slice")
def _slice(scope: Scope, op: Operation) -> View:
    view, shape = scope.view(op.inputs[0]), static_shape(op.outputs[0])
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
        parts.append(view.sliced(axis, start, static_shape(output)[axis]))
        start += static_shape(output)[axis]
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
    return view.reshaped(static_shape(op.outputs[0]))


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


def _source_positions(op: Operation, old: int, new: int) -> Array:
    """Find where each resized position lies in the source, counting from a pixel's corner."""
    aligned = op.attrs["align_corners"] and new > 1
    scale = np.float32(old - aligned) / np.float32(new - aligned)
    shift = np.float32(0.5 if op.attrs["half_pixel_centers"] else 0)
    return (np.arange(new, dtype=np.float32) + shift) * scale


def _resized_shape(scope: Scope, op: Operation) -> list[int]:
    if op.attrs["align_corners"] and op.attrs["half_pixel_centers"]:
        raise UnsupportedError("its attrs contradict each other")
    sizes: list[int] = scope.known(op.inputs[1])
    return sizes


@rule("ResizeNearestNeighbor")
def _resize_nearest(scope: Scope, op: Operation) -> View:
    image = scope.view(op.inputs[0])
    for axis, size in reversed(list(enumerate(_resized_shape(scope, op), 1))):
        positions = _source_positions(op, image.shape[axis], size)
        nearest = np.floor(positions + np.float32(0.5 if op.attrs["align_corners"] else 0))
        indices = np.minimum(nearest, image.shape[axis] - 1).astype(np.int32)
        image = scope.builder.take(image, axis, constant(indices))
    return image


@rule("ResizeBilinear")
def _resize_bilinear(scope: Scope, op: Operation) -> View:
    image = scope.floats(op.inputs[0])
    for axis, size in reversed(list(enumerate(_resized_shape(scope, op), 1))):
        shift = np.float32(0.5 if op.attrs["half_pixel_centers"] else 0)
        positions = _source_positions(op, image.shape[axis], size) - shift
        low, high = (
            scope.builder.take(
                image, axis, constant(np.clip(rounded, 0, image.shape[axis] - 1).astype(np.int32))
            )
            for rounded in (np.floor(positions), np.ceil(positions))
        )
        fractions = constant((positions - np.floor(positions)).reshape(-1, *[1] * (3 - axis)))
        start, share = Load(low), Load(fractions.broadcast(low.shape))
        blend = apply("Add", start, apply("Mul", apply("Sub", Load(high), start), share))
        image = scope.builder.compute(blend, allocate("float32", low.shape))
    return image
