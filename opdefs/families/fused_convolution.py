"""Convolutions that TensorFlow's optimizers have fused with their neighbours."""

from __future__ import annotations

from typing import Any

import numpy as np

from ...schemas import dtypes
from ...schemas.attrs import Attrs
from ...schemas.dtypes import Array
from ...schemas.errors import InvalidArgumentError, UnimplementedError
from ...schemas.shapes import Shape, merge_dims
from ..binding import Binding, bind_node
from ..facts import Fact
from ..kernels import instantiate, kernel
from ..registry import get_spec
from ..rules import infer, shape_rule
from .activations import FUSED_ACTIVATIONS, fused_activation
from .convolution import Convolution
from .resize import resize_bilinear, resized_shape

# How many further inputs each step takes.
_STEPS = {"BiasAdd": 1, "FusedBatchNorm": 4, "Add": 1, **dict.fromkeys(FUSED_ACTIVATIONS, 0)}


def _convolution(op_type: str, attrs: Attrs) -> Convolution:
    if amounts := attrs.get("padding_list"):  # A Pad that was fused in.
        attrs = {**attrs, "padding": "EXPLICIT", "explicit_paddings": amounts}
    return Convolution.of(op_type, attrs)


def _define(op_type: str) -> None:
    @shape_rule(op_type)
    def rule(x: Fact, filters: Fact, args: list[Fact], *_: list[Fact], **attrs: Any) -> Shape:
        steps = attrs["fused_ops"]
        if not attrs["T"].is_floating or attrs.get("filter_format", "HWIO") != "HWIO":
            raise UnimplementedError("supports only floating-point filters in the format HWIO")
        if not steps or not set(steps) <= set(_STEPS):
            raise UnimplementedError(f"cannot fuse the ops {list(steps)}")
        roles = [step for step in steps for _ in range(_STEPS[step])]
        if len(roles) != len(args):
            raise InvalidArgumentError(
                f"needs {len(roles)} more inputs for {list(steps)}, but got {len(args)}"
            )
        convolution = _convolution(op_type, attrs)
        shape = convolution.output_shape(x.shape, filters.shape)
        channels = convolution.sliding.layout.split(shape.as_list())[2]
        for role, arg in zip(roles, args, strict=True):
            if role == "Add":
                shape.merge_with(arg.shape, "shapes for the terms of Add")
            else:
                merge_dims(channels, arg.shape.size, f"sizes for the channels and inputs of {role}")
        return shape

    @kernel(op_type, widen=True)
    def compute(
        x: Array, filters: Array, args: list[Array], *_: list[Array], **attrs: Any
    ) -> Array:
        convolution, rest = _convolution(op_type, attrs), iter(args)
        layout = convolution.sliding.layout
        y = layout.to_last(convolution.forward(x, filters))
        for step in attrs["fused_ops"]:
            if step == "Add":
                y += layout.to_last(next(rest))
            elif step == "BiasAdd":
                y += next(rest).ravel()
            elif step == "FusedBatchNorm":
                scale, offset, mean, variance = (next(rest).ravel() for _ in range(4))
                y -= mean
                y *= scale / np.sqrt(variance + attrs["epsilon"])
                y += offset
            else:
                y = fused_activation(step, y, attrs["leakyrelu_alpha"])
        return layout.from_last(y)


for _op_type in ("_FusedConv2D", "_FusedConv3D", "_FusedDepthwiseConv2dNative"):
    _define(_op_type)


def _mirror_pad(attrs: Attrs) -> Binding:
    return bind_node(get_spec("MirrorPad"), {"T": dtypes.float64, "mode": attrs["mode"]})


@shape_rule("FusedPadConv2D")
def _padded_shape(x: Fact, paddings: Fact, filters: Fact, **attrs: Any) -> Shape:
    (padded,) = infer(_mirror_pad(attrs), [Fact(x.dtype, x.shape.with_rank(4)), paddings])
    return Convolution.of("Conv2D", attrs).output_shape(padded.shape, filters.shape)


@kernel("FusedPadConv2D", widen=True)
def _padded(x: Array, paddings: Array, filters: Array, **attrs: Any) -> Array:
    padded = instantiate(_mirror_pad(attrs))(x, paddings)
    return Convolution.of("Conv2D", attrs).forward(padded, filters)


@shape_rule("FusedResizeAndPadConv2D")
def _resized_shape(x: Fact, size: Fact, paddings: Fact, filters: Fact, **attrs: Any) -> Shape:
    return _padded_shape(Fact(x.dtype, resized_shape(x, size)), paddings, filters, **attrs)


@kernel("FusedResizeAndPadConv2D", widen=True)
def _resized(x: Array, size: Array, paddings: Array, filters: Array, **attrs: Any) -> Array:
    resized = resize_bilinear(x, size, align_corners=attrs["resize_align_corners"])
    return _padded(resized.astype(x.dtype, copy=False), paddings, filters, **attrs)
