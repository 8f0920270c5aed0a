"""The arithmetic on shapes that gradients do when sizes are open."""

from __future__ import annotations

import itertools

import numpy as np

from ....graph.operation import GraphTensor, Operation
from ..memory import UnsupportedError, View, stretches
from ..sizes import same_shape
from .scope import Lowered, Scope, holding, rule
from .shapes import broadcast_shape, require


@rule("BroadcastGradientArgs")
def _broadcast_axes(scope: Scope, op: Operation) -> list[Lowered]:
    """Leave out the axes that have one element on both sides, so that none needs a guard."""
    shapes = [scope.known(tensor) for tensor in op.inputs]
    require(all(size >= 0 for shape in shapes for size in shape))
    whole = broadcast_shape(*shapes)
    for tensor, shape in zip(op.outputs, shapes, strict=True):
        if not _only_unbroadcasts(scope, tensor):
            raise UnsupportedError("its axes are not only summed over")
        pairs = enumerate(zip([1] * (len(whole) - len(shape)) + shape, whole, strict=True))
        scope.hold(tensor, [axis for axis, (own, n) in pairs if own != n and stretches(own, n)])
    return []


def _only_unbroadcasts(scope: Scope, axes: GraphTensor) -> bool:
    """Whether the axes only go into sums that are then reshaped, which hides any of one element."""

    def is_read_only(tensor: GraphTensor, op_type: str, position: int) -> bool:
        return tensor not in scope.outputs and all(
            op.type == op_type and op.inputs[1 - position] is not tensor for op in tensor.consumers
        )

    sums = (op.outputs[0] for op in axes.consumers)
    return is_read_only(axes, "Sum", 1) and all(is_read_only(x, "Reshape", 0) for x in sums)


@rule("ShapeN")
def _shapes(scope: Scope, op: Operation) -> list[Lowered]:
    for tensor, result in zip(op.inputs, op.outputs, strict=True):
        scope.hold(result, scope.view(tensor).shape)
    return []


@rule("ConcatOffset")
def _offsets(scope: Scope, op: Operation) -> list[Lowered]:
    shapes = [scope.known(tensor) for tensor in op.inputs[1:]]
    axis, dtype = scope.axis(op.inputs[0], len(shapes[0])), op.outputs[0].dtype.name
    others = [shape[:axis] + shape[axis + 1 :] for shape in shapes]
    require(all(same_shape(others[0], other) for other in others))
    starts = itertools.accumulate((shape[axis] for shape in shapes[:-1]), initial=0)
    rank = len(shapes[0])
    return [holding([start * (a == axis) for a in range(rank)], [rank], dtype) for start in starts]


@rule("DynamicStitch")
def _stitched_sizes(scope: Scope, op: Operation) -> View:
    """TensorFlow makes the shape of a reduction's result this way."""
    count, dtype = len(op.inputs) // 2, op.outputs[0].dtype.name
    if dtype not in ("int32", "int64") or not all(map(scope.is_known, op.inputs)):
        raise UnsupportedError("it does not stitch sizes")
    sizes: dict[int, int] = {}
    for pair in zip(op.inputs[:count], op.inputs[count:], strict=True):
        indices, values = (np.array(scope.known(tensor), object) for tensor in pair)
        require(indices.shape == values.shape)
        sizes.update(zip(map(int, indices.flat), values.flat, strict=True))
    require(sorted(sizes) == list(range(len(sizes))))
    return holding([sizes[index] for index in sorted(sizes)], [len(sizes)], dtype)
