"""Pooling and its gradients. A volume is pooled plane by plane, and then along its depth."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ....graph.operation import Operation
from ....opdefs.families.windows import lowest
from ..builder import Builder
from ..emit import Value
from ..expressions import PRODUCED, Apply, Literal, Load, Store, apply
from ..formulas import FLOATS, Formula
from ..formulas import require as require_when_running
from ..kernels.spread import Spread, Winners
from ..kernels.window import Slide, check_slides
from ..memory import Array, Dims, Recipe, View, allocate
from ..products.convolution_gradients import readers
from ..sizes import same_shape
from .scope import Scope, operand, rule, shape_rule
from .shapes import pooled, require
from .windows import MAX_POOL_GRADIENTS, Geometry

_MAX_POOLS = ("MaxPool", "MaxPoolV2", "MaxPool3D")
_AVERAGE_POOLS = ("AvgPool", "AvgPool3D")
_AVERAGE_GRADIENTS = ("AvgPoolGrad", "AvgPool3DGrad")


class _Stage(NamedTuple):
    """A two-dimensional pooling, with the NHWC shapes of its input and its result."""

    slides: Sequence[Slide]
    before: Dims
    after: Dims


def _stages(slides: Sequence[Slide], image: Dims, result: Dims) -> list[_Stage]:
    stages = [_Stage(slides, image, result)]
    if len(slides) == 3:
        (batch, depth), plane = image[:2], (result[2] * result[3], result[4])
        stages = [
            _Stage(slides[1:], (batch * depth, *image[2:]), (batch * depth, *result[2:])),
            _Stage([slides[0], Slide(1)], (batch, depth, *plane), (*result[:2], *plane)),
        ]
    for stage in stages:
        check_slides(stage.slides, stage.before)
    return stages


def _slides(geometry: Geometry, image: Dims, result: Dims) -> list[Slide]:
    return geometry.slides(geometry.spatial(geometry.attrs["ksize"]), image, result)


def _room(result: View, shape: Dims, is_last: bool) -> View:
    """Where a stage writes: the last one into the result, if that can take its shape."""
    return (is_last and result.try_reshape(shape)) or allocate(result.dtype, shape)


def _pool(
    builder: Builder, image: View, stages: Sequence[_Stage], combiner: str, result: View
) -> View:
    for stage in stages:
        source = builder.reshape(image, stage.before)
        image = _room(result, stage.after, stage is stages[-1])
        builder.slide(source, stage.slides, None, combiner, image, "pooling")
    return builder.copy(image.reshaped(result.shape), result)


def _spread(
    builder: Builder,
    gradient: View,
    stages: Sequence[_Stage],
    winners: Sequence[View | None],
    result: View,
) -> View:
    for stage, chosen in zip(stages[::-1], winners[::-1], strict=True):
        source = builder.with_dense_rows(builder.reshape(gradient, stage.after))
        gradient = _room(result, stage.before, stage is stages[0])
        stores = [Store(gradient, PRODUCED)]
        builder.add(Spread(stores, source, *readers(*stage), "pooling gradient", winners=chosen))
    return builder.copy(gradient.reshaped(result.shape), result)


@shape_rule(*_MAX_POOLS, *_AVERAGE_POOLS)
def _pooled_shape(scope: Scope, op: Operation) -> Dims:
    return pooled(scope, op, scope.view(op.inputs[0]).shape)


@rule(*_MAX_POOLS, *_AVERAGE_POOLS)
def _pooling(scope: Scope, op: Operation) -> View:
    geometry, builder = Geometry(scope, op), scope.builder
    image, result = geometry.image(0), geometry.result()
    slides = _slides(geometry, image.shape, result.shape)
    stages = _stages(slides, image.shape, result.shape)
    if op.type in _AVERAGE_POOLS:
        sums = _pool(builder, image, stages, "Add", allocate(result.dtype, result.shape))
        divisors = operand(_coverage(slides, image.shape, sums), sums.shape)
        builder.compute(apply("RealDiv", Load(sums), divisors), result)
        return geometry.restored(result)
    _pool(builder, image, stages, "PoolMax", result)
    if (dtype := op.outputs[0].dtype).name != result.dtype:  # It has been widened.
        floor = Literal(result.dtype, float(lowest(dtype.numpy)))
        result = builder.compute(apply("Maximum", Load(result), floor), geometry.result())
    return geometry.restored(result)


@shape_rule(*MAX_POOL_GRADIENTS)
def _max_pooled_shape(scope: Scope, op: Operation) -> Dims:
    image, *results = (scope.view(x).shape for x in op.inputs[:3])
    require(all(same_shape(pooled(scope, op, image), shape) for shape in results))
    return image


def _not_nan(x: Value) -> Value:
    require_when_running(x.equals(x))
    return x


_NOT_NAN = Formula(FLOATS, _not_nan, 3)


@rule(*MAX_POOL_GRADIENTS)
def _max_pooling_gradient(scope: Scope, op: Operation) -> View:
    geometry, builder = Geometry(scope, op), scope.builder
    image, gradient, result = geometry.image(0), geometry.image(2), geometry.result()
    stages = _stages(_slides(geometry, image.shape, gradient.shape), image.shape, gradient.shape)
    winners = []
    for stage in stages:
        taps = math.prod(slide.size for slide in stage.slides)
        winners.append(allocate("uint8" if taps <= 256 else "int32", stage.after))
        image = builder.with_dense_rows(builder.reshape(image, stage.before))
        builder.add(Winners(image, stage.slides, winners[-1]))
        if stage is not stages[-1]:
            # Whether a NaN wins depends on its place in the whole window, which no stage sees.
            peaks, checked = (allocate(image.dtype, stage.after) for _ in range(2))
            _pool(builder, image, [stage], "Max", peaks)
            image = builder.compute(Apply(_NOT_NAN, [Load(peaks)]), checked)
    return geometry.restored(_spread(builder, gradient, stages, winners, result))


@shape_rule(*_AVERAGE_GRADIENTS)
def _average_pooled_shape(scope: Scope, op: Operation) -> Dims:
    image, gradient = tuple(scope.known(op.inputs[0])), scope.view(op.inputs[1]).shape
    require(len(image) == len(gradient) and same_shape(pooled(scope, op, image), gradient))
    return image


@rule(*_AVERAGE_GRADIENTS)
def _average_pooling_gradient(scope: Scope, op: Operation) -> View:
    scope.known(op.inputs[0])
    geometry, builder = Geometry(scope, op), scope.builder
    gradient, result = geometry.image(1), geometry.result()
    slides = _slides(geometry, result.shape, gradient.shape)
    stages = _stages(slides, result.shape, gradient.shape)
    divisors = operand(_coverage(slides, result.shape, gradient), gradient.shape)
    shares = allocate(gradient.dtype, gradient.shape)
    builder.compute(apply("RealDiv", Load(gradient), divisors), shares)
    return geometry.restored(_spread(builder, shares, stages, [None] * len(stages), result))


def _coverage(slides: Sequence[Slide], image: Dims, result: View) -> View:
    """The divisors of average pooling, with one channel."""
    axes = zip(map(tuple, slides), image[1:-1], result.shape[1:-1], strict=True)
    return allocate(result.dtype, [*result.shape[1:-1], 1], Recipe(_covered, (result.dtype, *axes)))


def _covered(dtype: str, *axes: tuple[Dims, int, int]) -> Array:
    """Count the elements under each position of a window that are not padding.

    Each axis has a slide, the image's extent and the number of positions.
    """
    counts = np.ones((), dtype)
    for (size, stride, _, before), extent, positions in axes:
        starts = np.arange(positions) * stride - before
        along = np.minimum(starts + size, extent) - np.maximum(starts, 0)
        counts = np.multiply.outer(counts, along.astype(dtype))
    return counts
