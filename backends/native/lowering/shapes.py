"""The shapes of results where sizes are open.

An op's own shape rule sees only the example. So each function here also demands, by `same` or by a
comparison, whatever that rule checks of sizes: a shape that numpy would refuse must fail a guard.
"""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Mapping, Sequence
from typing import Any

from ....graph.operation import Operation
from ..formulas import FORMULAS
from ..kernels.window import Slide
from ..memory import Dims, MisfitError, stretches
from ..sizes import ceil_div, same, same_shape
from .scope import Scope, shape_rule

_UNBROADCAST = ("AddN", *(name for name in FORMULAS if name.endswith("Grad")))


def require(condition: bool) -> None:
    if not condition:
        raise MisfitError


def broadcast_size(a: int, b: int) -> int:
    if a == b:
        return a
    a, b = (b, a) if b == 1 or (a != 1 and stretches(b, a)) else (a, b)
    require(same(a, 1 if stretches(a, b) else b))
    return b


def broadcast_shape(first: Sequence[int], second: Sequence[int]) -> Dims:
    pairs = itertools.zip_longest(reversed(first), reversed(second), fillvalue=1)
    return tuple(itertools.starmap(broadcast_size, pairs))[::-1]


def _inputs(scope: Scope, op: Operation, count: int | None = None) -> list[Dims]:
    return [scope.view(tensor).shape for tensor in op.inputs[:count]]


@shape_rule(*FORMULAS.keys() - {*_UNBROADCAST, "ClipByValue"}, "Cast")
def _broadcasting(scope: Scope, op: Operation) -> Dims:
    return functools.reduce(broadcast_shape, _inputs(scope, op))


@shape_rule(*_UNBROADCAST, "ClipByValue", "Softmax", "LogSoftmax", "LRN")
def _like_inputs(scope: Scope, op: Operation) -> Dims:
    first, *others = _inputs(scope, op)
    require(all(same_shape(first, other) for other in others if other))
    return first


@shape_rule("Select")
def _select(scope: Scope, op: Operation) -> Dims:
    condition, first, second = _inputs(scope, op)
    require(same_shape(first, second) and same_shape(condition, first[: len(condition)]))
    return first


@shape_rule("BiasAdd", "BiasAddV1", "FusedBatchNorm", "FusedBatchNormV2", "FusedBatchNormV3")
def _with_channels(scope: Scope, op: Operation) -> Dims:
    ignores_moments = op.attrs.get("is_training") and op.attrs["exponential_avg_factor"] == 1
    value, *vectors = _inputs(scope, op, 3 if ignores_moments else None)
    channels = value[1 if op.attrs.get("data_format", "NHWC").startswith("NC") else -1]
    require(all(same_shape(vector, [channels]) for vector in vectors))
    return value


@shape_rule("FusedBatchNormGrad", "FusedBatchNormGradV2", "FusedBatchNormGradV3")
def _batch_norm_gradient(scope: Scope, op: Operation) -> Dims:
    gradient, value, *vectors = _inputs(scope, op, 5)
    require(same_shape(gradient, value))
    require(all(same_shape(vector, [_channels(op, value)]) for vector in vectors))
    return value


@shape_rule("Sum", "Mean", "Prod", "Max", "Min", "All", "Any", "EuclideanNorm")
def _reduction(scope: Scope, op: Operation) -> Dims:
    (shape,) = _inputs(scope, op, 1)
    axes, keeps = scope.axes(op.inputs[1], len(shape)), op.attrs["keep_dims"]
    return tuple(1 if a in axes else n for a, n in enumerate(shape) if keeps or a not in axes)


def _completed(sizes: Sequence[int], rest: int) -> Dims:
    return tuple(rest if size == -1 else size for size in sizes)


@shape_rule("Reshape")
def _reshape(scope: Scope, op: Operation) -> Dims:
    sizes = scope.known(op.inputs[1])
    sizes = sizes if isinstance(sizes, list) else [sizes]
    stated = [size for size in sizes if size != -1]
    require(all(size >= 1 for size in stated))
    if len(stated) == len(sizes):
        return tuple(sizes)
    return _completed(sizes, scope.view(op.inputs[0]).size // math.prod(stated))


@shape_rule("ExpandDims")
def _expand_dims(scope: Scope, op: Operation) -> Dims:
    (shape,) = _inputs(scope, op, 1)
    axis = scope.axis(op.inputs[1], len(shape) + 1)
    return (*shape[:axis], 1, *shape[axis:])


@shape_rule("Squeeze")
def _squeeze(scope: Scope, op: Operation) -> Dims:
    (shape,) = _inputs(scope, op)
    axes = [axis % len(shape) for axis in op.attrs["squeeze_dims"]]
    axes = axes or [axis for axis, extent in enumerate(shape) if extent < 2]
    require(all(same(shape[axis], 1) for axis in axes))
    return tuple(extent for axis, extent in enumerate(shape) if axis not in axes)


@shape_rule("Tile")
def _tile(scope: Scope, op: Operation) -> Dims:
    pairs = zip(scope.view(op.inputs[0]).shape, scope.known(op.inputs[1]), strict=True)
    return tuple(extent * count for extent, count in pairs)


@shape_rule("ConcatV2")
def _concat(scope: Scope, op: Operation) -> Dims:
    parts = _inputs(scope, op, -1)
    axis = scope.axis(op.inputs[-1], len(parts[0]))
    before, after = parts[0][:axis], parts[0][axis + 1 :]
    require(all(same_shape(before + after, x[:axis] + x[axis + 1 :]) for x in parts))
    return (*before, sum(part[axis] for part in parts), *after)


@shape_rule("Pack")
def _pack(scope: Scope, op: Operation) -> Dims:
    first, *others = _inputs(scope, op)
    require(all(same_shape(first, other) for other in others))
    axis = op.attrs["axis"] % (len(first) + 1)
    return (*first[:axis], len(op.inputs), *first[axis:])


@shape_rule("MirrorPad")
def _padded(scope: Scope, op: Operation) -> Dims:
    pairs = zip(scope.view(op.inputs[0]).shape, scope.known(op.inputs[1]), strict=True)
    return tuple(extent + sum(margin) for extent, margin in pairs)


def _divided(extent: int, count: int) -> int:
    require(same(extent % count, 0))
    return extent // count


@shape_rule("DepthToSpace", "SpaceToDepth")
def _moved_blocks(scope: Scope, op: Operation) -> Dims:
    ((batch, height, width, channels),), block = _inputs(scope, op), op.attrs["block_size"]
    if op.type == "DepthToSpace":
        return batch, height * block, width * block, _divided(channels, block**2)
    return batch, _divided(height, block), _divided(width, block), channels * block**2


@shape_rule("SpaceToBatchND", "BatchToSpaceND")
def _moved_batches(scope: Scope, op: Operation) -> Dims:
    (batch, *sizes), (blocks, margins) = (
        scope.view(op.inputs[0]).shape,
        map(scope.known, op.inputs[1:]),
    )
    require(all(size >= 0 for margin in margins for size in margin))
    axes, rest = list(zip(sizes, blocks, map(sum, margins), strict=False)), sizes[len(blocks) :]
    if op.type == "SpaceToBatchND":
        spatial = [_divided(extent + margin, block) for extent, block, margin in axes]
        return (batch * math.prod(blocks), *spatial, *rest)
    spatial = [extent * block - margin for extent, block, margin in axes]
    return (_divided(batch, math.prod(blocks)), *spatial, *rest)


@shape_rule("Slice")
def _slice(scope: Scope, op: Operation) -> Dims:
    axes = zip(scope.view(op.inputs[0]).shape, *map(scope.known, op.inputs[1:]), strict=True)
    return tuple(extent - start if size == -1 else size for extent, start, size in axes)


@shape_rule("Split", "SplitV")
def _split(scope: Scope, op: Operation) -> list[Dims]:
    value, axis_input = op.inputs[::-1] if op.type == "Split" else op.inputs[::2]
    shape = scope.view(value).shape
    axis = scope.axis(axis_input, len(shape))
    if op.type == "Split":
        sizes = (_divided(shape[axis], len(op.outputs)),) * len(op.outputs)
    else:
        stated = scope.known(op.inputs[1])
        sizes = _completed(stated, shape[axis] - sum(stated) - 1)
        require(same(sum(sizes), shape[axis]))
    return [(*shape[:axis], size, *shape[axis + 1 :]) for size in sizes]


@shape_rule("OneHot")
def _one_hot(scope: Scope, op: Operation) -> Dims:
    (shape,) = _inputs(scope, op, 1)
    axis = op.attrs["axis"] % (len(shape) + 1)
    return (*shape[:axis], scope.known(op.inputs[1]), *shape[axis:])


@shape_rule("ResizeBilinearGrad")
def _unresized(scope: Scope, op: Operation) -> Dims:
    gradient, image = _inputs(scope, op)
    require(same_shape(gradient[::3], image[::3]))
    return image


@shape_rule("ResizeNearestNeighbor", "ResizeNearestNeighborGrad", "ResizeBilinear")
def _resized(scope: Scope, op: Operation) -> Dims:
    ((batch, _, _, channels),) = _inputs(scope, op, 1)
    return (batch, *scope.known(op.inputs[1]), channels)


@shape_rule("MatMul", "BatchMatMul", "BatchMatMulV2", "BatchMatMulV3")
def _matmul(scope: Scope, op: Operation) -> Dims:
    left, right = _inputs(scope, op)
    flags = ("transpose_a", "transpose_b") if op.type == "MatMul" else ("adj_x", "adj_y")
    (rows, depth), (other_depth, columns) = (
        shape[-2:][:: -1 if op.attrs[flag] else 1]
        for shape, flag in zip((left, right), flags, strict=True)
    )
    require(same(depth, other_depth))
    require(op.type != "BatchMatMul" or same_shape(left[:-2], right[:-2]))
    return (*broadcast_shape(left[:-2], right[:-2]), rows, columns)


def _is_channels_first(op: Operation) -> bool:
    return bool(op.attrs.get("data_format", "NHWC").startswith("NC"))


def _slid(
    op: Operation, attrs: Mapping[str, Any], image: Dims, window: Sequence[int], channels: int
) -> Dims:
    """The shape of a convolution or a pooling."""
    is_first = _is_channels_first(op)
    dilations, sizes = attrs.get("dilations", (1,) * len(image)), []
    for axis, size in enumerate(window, 1 + is_first):
        extent, stride = image[axis], attrs["strides"][axis]
        if attrs["padding"] == "EXPLICIT":
            extent += sum(attrs["explicit_paddings"][2 * axis : 2 * axis + 2])
        if attrs["padding"] != "SAME":
            extent -= Slide(size, stride, dilations[axis]).span(1) - 1
        sizes.append(ceil_div(extent, stride))
    return (image[0], channels, *sizes) if is_first else (image[0], *sizes, channels)


def _channels(op: Operation, image: Dims) -> int:
    return image[1 if _is_channels_first(op) else -1]


def convolved(op: Operation, image: Dims, weights: Dims) -> Dims:
    """The shape of the convolution that an op computes, or is a gradient of."""
    *window, channels, filters = weights
    if op.type.startswith("Depthwise"):
        require(same(_channels(op, image), channels))
        filters *= channels
    return _slid(op, op.attrs, image, window, filters)


@shape_rule("Conv2D", "Conv3D", "DepthwiseConv2dNative")
def _convolution(scope: Scope, op: Operation) -> Dims:
    return convolved(op, *_inputs(scope, op))


def window_attrs(scope: Scope, op: Operation) -> Mapping[str, Any]:
    """An op's attrs, with the window and the strides that MaxPoolV2 takes as inputs."""
    if op.type not in ("MaxPoolV2", "MaxPoolGradV2"):
        return op.attrs
    ksize, strides = (tuple(map(int, scope.known(x))) for x in op.inputs[-2:])
    return {**op.attrs, "ksize": ksize, "strides": strides}


def pooled(scope: Scope, op: Operation, image: Dims) -> Dims:
    """The shape of the pooling that an op computes, or is a gradient of."""
    attrs = window_attrs(scope, op)
    window = attrs["ksize"][2:] if _is_channels_first(op) else attrs["ksize"][1:-1]
    return _slid(op, attrs, image, window, _channels(op, image))
