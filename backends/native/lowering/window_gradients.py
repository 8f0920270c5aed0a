"""The gradients of convolutions."""

from __future__ import annotations

import math

from ....graph.operation import GraphTensor, Operation
from ....opdefs.families.convolution import GRADIENTS
from ..memory import Dims, View
from ..products import convolution
from ..products.convolution_gradients import (
    depthwise_filter_gradient,
    depthwise_input_gradient,
    filter_gradient,
)
from ..sizes import same_shape
from .scope import Scope, rule, shape_rule
from .shapes import convolved, require
from .windows import Geometry

_TAKES_SIZES = {name.format(x): takes for name, takes in GRADIENTS for x in ("Input", "Filter")}
_OF_INPUT = [name.format("Input") for name, _ in GRADIENTS]
_OF_FILTER = [name.format("Filter") for name, _ in GRADIENTS]
# Each is zero wherever its first input is.
_KEEPING_ZEROS = ("ReluGrad", "Relu6Grad", "LeakyReluGrad", "EluGrad", "SeluGrad", "Identity")


def _stated_shape(scope: Scope, op: Operation, position: int) -> Dims:
    tensor = op.inputs[position]
    return tuple(scope.known(tensor)) if _TAKES_SIZES[op.type] else scope.view(tensor).shape


@shape_rule(*_OF_INPUT)
def _input_shape(scope: Scope, op: Operation) -> Dims:
    image = _stated_shape(scope, op, 0)
    filters, gradient = (scope.view(x).shape for x in op.inputs[1:])
    require(len(image) == len(gradient) and same_shape(convolved(op, image, filters), gradient))
    return image


@shape_rule(*_OF_FILTER)
def _filter_shape(scope: Scope, op: Operation) -> Dims:
    filters = _stated_shape(scope, op, 1)
    image, gradient = (scope.view(x).shape for x in op.inputs[::2])
    require(len(image) == len(filters) and same_shape(convolved(op, image, filters), gradient))
    return filters


@rule(*_OF_INPUT)
def _input_gradient(scope: Scope, op: Operation) -> View:
    _stated_shape(scope, op, 0)
    geometry = Geometry(scope, op)
    gradient, weights, result = geometry.image(2), scope.floats(op.inputs[1]), geometry.result()
    slides = geometry.slides(weights.shape[:-2], result.shape, gradient.shape)
    *window, channels, filters = weights.shape
    is_depthwise = op.type.startswith("Depthwise")
    groups = 1 if is_depthwise else convolution.count_groups(result.shape[-1], weights.shape)
    if groups > 1 and channels == 1 and len(window) == 2:
        weights = scope.builder.reshape(weights, [*window, groups, filters // groups])
        is_depthwise = True
    if is_depthwise:
        depthwise_input_gradient(scope.builder, gradient, weights, slides, result)
    else:
        convolution.convolve_transposed(scope.builder, gradient, weights, slides, result)
    return geometry.restored(result)


@rule(*_OF_FILTER)
def _filter_gradient(scope: Scope, op: Operation) -> View:
    _stated_shape(scope, op, 1)
    geometry, shape, builder = Geometry(scope, op), scope.shape(op.outputs[0]), scope.builder
    image, gradient = geometry.image(0), geometry.image(2)
    slides = geometry.slides(shape[:-2], image.shape, gradient.shape)
    if op.type.startswith("Depthwise"):
        total = depthwise_filter_gradient(builder, image, gradient, slides)
        return total.reshaped(shape)
    is_sparse = _is_mostly_zero(op.inputs[2])
    return filter_gradient(builder, image, gradient, slides, shape, is_sparse)


def _is_mostly_zero(gradient: GraphTensor) -> bool:
    """Whether it comes from max pooling that keeps at most a quarter of its input."""
    op = gradient.op
    while op.type in _KEEPING_ZEROS and not op.defect:
        op = op.inputs[0].op
    return op.type == "MaxPoolGrad" and not op.defect and math.prod(op.attrs["strides"]) >= 4
