"""Image resizing, one axis at a time."""

from __future__ import annotations

import numpy as np

from ....graph.operation import Operation
from ....opdefs.families.resampling import Axis
from ..expressions import Load, apply
from ..memory import View, allocate, constant
from .scope import Scope, rule


def _axes(scope: Scope, op: Operation, image: View) -> list[tuple[int, Axis]]:
    """Describe the width, then the height."""
    alignment = op.attrs["align_corners"], op.attrs["half_pixel_centers"]
    sizes = scope.known(op.inputs[1])
    return [(axis, Axis(image.shape[axis], sizes[axis - 1], *alignment)) for axis in (2, 1)]


@rule("ResizeNearestNeighbor")
def _nearest(scope: Scope, op: Operation) -> View:
    image = scope.view(op.inputs[0])
    repeats = {}
    for axis, sizes in _axes(scope, op, image):
        indices, count = sizes.nearest().indices[0], sizes.new // sizes.old
        if np.array_equal(indices, np.arange(sizes.old).repeat(count)):
            repeats[axis] = count
        else:
            image = scope.builder.take(image, axis, constant(indices))
    batch, height, width, channels = image.shape
    split = [batch, height, repeats.get(1, 1), width, repeats.get(2, 1), channels]
    result = scope.result(op.outputs[0])
    scope.builder.copy(
        image.reshaped([batch, height, 1, width, 1, channels]), result.reshaped(split)
    )
    return result


@rule("ResizeBilinear")
def _bilinear(scope: Scope, op: Operation) -> View:
    image = scope.floats(op.inputs[0])
    axes = _axes(scope, op, image)
    if all(sizes.old == sizes.new for _, sizes in axes):
        return image
    for axis, sizes in axes:
        indices, weights = sizes.linear()
        low, high = (scope.builder.take(image, axis, constant(row)) for row in indices)
        fractions = constant(weights[1].reshape(-1, *[1] * (3 - axis)))
        start, share = Load(low), Load(fractions.broadcast(low.shape))
        blend = apply("Add", apply("Mul", apply("Sub", Load(high), start), share), start)
        image = scope.builder.compute(blend, allocate("float32", low.shape))
    return image
