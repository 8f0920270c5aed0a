"""The ops that TensorFlow's oneDNN passes leave in a graph, for tensors in the ordinary layout."""

from __future__ import annotations

from typing import Any

import numpy as np

from ...schemas.dtypes import Array
from ...schemas.errors import InvalidArgumentError, UnimplementedError
from ...schemas.shapes import UNKNOWN, Shape, merge_dims
from ..facts import Fact
from ..kernels import evaluate, kernel
from ..rules import infer, shape_rule
from .activations import FUSED_ACTIVATIONS, fused_activation
from .composite import Steps, alias, composite
from .elementwise import unchanged

_RENAMED = {
    "_Mkl": "BatchMatMul BatchMatMulV2 ConjugateTranspose Einsum MatMul Softmax Transpose",
    "_MklNative": """
        AvgPool AvgPool3D AvgPool3DGrad AvgPoolGrad Conv2D Conv2DBackpropFilter Conv2DBackpropInput
        Conv3D Conv3DBackpropFilterV2 Conv3DBackpropInputV2 DepthwiseConv2dNative
        DepthwiseConv2dNativeBackpropFilter DepthwiseConv2dNativeBackpropInput FusedBatchNorm
        FusedBatchNormGrad FusedBatchNormGradV2 FusedBatchNormGradV3 FusedBatchNormV2
        FusedBatchNormV3 _FusedConv2D _FusedConv3D _FusedDepthwiseConv2dNative _FusedMatMul
    """,
}
for _prefix, _originals in _RENAMED.items():
    for _original in _originals.split():
        alias(_prefix + _original.lstrip("_"), _original)

for _op_type, _step in (("_MklSwish", "_MklSwish"), ("_MklFusedMish", "Mish")):
    shape_rule(_op_type)(unchanged)
    kernel(_op_type, widen=True)(FUSED_ACTIVATIONS[_step])


def _define_max_pool(original: str) -> None:
    """Only the gradient op reads the workspace, and ours finds the maxima again."""
    name = f"_MklNative{original}"
    shape_rule(name)(lambda x, **attrs: (Steps(infer, attrs)(original, x), UNKNOWN))
    kernel(name)(lambda x, **attrs: (Steps(evaluate, attrs)(original, x), np.zeros(0, np.uint8)))
    composite(f"{name}Grad")(lambda steps, *inputs: steps(f"{original}Grad", *inputs[:-1]))


_define_max_pool("MaxPool")
_define_max_pool("MaxPool3D")


@composite("_MklNativeConv2DWithBias")
def _biased_convolution(steps: Steps, x: Any, filters: Any, bias: Any) -> Any:
    return steps("BiasAdd", steps("Conv2D", x, filters), bias)


@composite("_MklNativeConv2DBackpropFilterWithBias")
def _filter_and_bias_gradients(steps: Steps, x: Any, sizes: Any, gradient: Any) -> Any:
    return steps("Conv2DBackpropFilter", x, sizes, gradient), steps("BiasAddGrad", gradient)


@composite("_MklNativePadWithConv2D")
def _padded_convolution(steps: Steps, x: Any, filters: Any, paddings: Any) -> Any:
    return steps("Conv2D", steps("Pad", x, paddings), filters)


@composite("_MklNativePadWithFusedConv2D")
def _padded_fusion(steps: Steps, x: Any, filters: Any, args: list[Any], paddings: Any) -> Any:
    types = (steps.attrs["T"],) * len(args)
    return steps("_FusedConv2D", steps("Pad", x, paddings), filters, args, TArgs=types)


@composite("_MklFusedBatchMatMulV2")
def _scaled_product(steps: Steps, x: Any, y: Any, args: list[Any]) -> Any:
    fused_ops = steps.attrs["fused_ops"]
    if not set(fused_ops) <= {"Mul", "Add"}:
        raise UnimplementedError(f"cannot fuse the ops {list(fused_ops)}")
    if len(args) != len(fused_ops):
        raise InvalidArgumentError(
            f"needs {len(fused_ops)} more inputs for {list(fused_ops)}, but got {len(args)}"
        )
    result = steps("BatchMatMulV2", x, y)
    for name, arg in zip(fused_ops, args, strict=True):
        result = steps(name, result, arg)
    return result


def _standardized(x: Array, axes: tuple[int, ...], epsilon: float) -> Array:
    def mean(values: Array) -> Array:
        sums = values.sum(axes, np.float64, keepdims=True)
        return (sums * sums.size / values.size).astype(x.dtype)

    centered = x - mean(x)
    return centered / np.sqrt(mean(centered * centered) + epsilon)


def _scaled_shape(x: Shape, axis: int, scale: Fact, offset: Fact) -> Shape:
    for vector in (scale, offset):
        merge_dims(x[axis], vector.shape.size, "sizes for the channels and their scale or offset")
    return x


@shape_rule("_MklLayerNorm")
def _layer_norm_shape(x: Fact, scale: Fact, offset: Fact) -> Shape:
    return _scaled_shape(x.shape.with_rank_at_least(1), -1, scale, offset)


@kernel("_MklLayerNorm", widen=True)
def _layer_norm(x: Array, scale: Array, offset: Array, *, epsilon: float) -> Array:
    return _standardized(x, (-1,), epsilon) * scale.ravel() + offset.ravel()


_CHANNEL_AXES = {(1, 2): 3, (1, 2, 3): 4, (2, 3): 1, (2, 3, 4): 1}


@shape_rule("_MklFusedInstanceNorm")
def _instance_norm_shape(
    x: Fact, scale: Fact, offset: Fact, *, reduction_axes: Any, fused_ops: tuple[str, ...]
) -> Shape:
    if reduction_axes not in _CHANNEL_AXES:
        raise InvalidArgumentError(
            f"needs the spatial axes as its reduction_axes, not {list(reduction_axes)}"
        )
    if not set(fused_ops) <= set(FUSED_ACTIVATIONS):
        raise UnimplementedError(f"cannot fuse the ops {list(fused_ops)}")
    shape = x.shape.with_rank(len(reduction_axes) + 2)
    return _scaled_shape(shape, _CHANNEL_AXES[reduction_axes], scale, offset)


@kernel("_MklFusedInstanceNorm", widen=True)
def _instance_norm(x: Array, scale: Array, offset: Array, **attrs: Any) -> Array:
    axes = attrs["reduction_axes"]
    shape = (scale.size,) + (1,) * (x.ndim - 1 - _CHANNEL_AXES[axes])
    y = _standardized(x, axes, attrs["epsilon"]) * scale.reshape(shape) + offset.reshape(shape)
    for name in attrs["fused_ops"]:
        y = fused_activation(name, y, attrs["leakyrelu_alpha"])
    return y
