"""Layout conversion from NCHW to NHWC, the only layout that many CPU kernels support."""

from __future__ import annotations

from ..operation import Operation
from ..seam import apply, call
from ..tensor import Tensor
from .local import rewrite

# For each op, the input that is an image, and any that lists the sizes of one.
CHANNELS_LAST_ON_CPU: dict[str, tuple[int, int | None]] = {
    **dict.fromkeys(("Conv2D", "Conv3D", "DepthwiseConv2dNative"), (0, None)),
    **dict.fromkeys(("MaxPool", "AvgPool", "MaxPool3D", "AvgPool3D"), (0, None)),
    **dict.fromkeys(("DepthToSpace", "SpaceToDepth"), (0, None)),
    **dict.fromkeys(("Conv2DBackpropInput", "Conv3DBackpropInputV2"), (2, 0)),
}
_FORMATS = {"NCHW": "NHWC", "NCDHW": "NDHWC"}


def is_channels_first(op: Operation) -> bool:
    return op.type in CHANNELS_LAST_ON_CPU and op.attrs.get("data_format") in _FORMATS


@rewrite(*CHANNELS_LAST_ON_CPU)
def use_channels_last(op: Operation) -> Tensor | None:
    """op(x, NCHW) -> transpose(op(transpose(x), NHWC))"""
    if not is_channels_first(op):
        return None
    attrs = {name: op.attrs[name] for name in op.binding.spec.attrs}
    rank = len(attrs["data_format"])
    order = [0, *range(2, rank), 1]
    attrs["data_format"] = _FORMATS[attrs["data_format"]]
    for name, width in (("strides", 1), ("ksize", 1), ("dilations", 1), ("explicit_paddings", 2)):
        if len(values := attrs.get(name, ())) == rank * width:
            attrs[name] = [values[axis * width + i] for axis in order for i in range(width)]
    inputs: list[Tensor] = list(op.inputs)
    image, sizes = CHANNELS_LAST_ON_CPU[op.type]
    inputs[image] = call("Transpose", inputs[image], order)
    if sizes is not None and inputs[sizes].shape != (2,):  # Two sizes are height and width.
        inputs[sizes] = call("Gather", inputs[sizes], order)
    result = apply(op.type, inputs, attrs).outputs[0]
    return call("Transpose", result, [0, rank - 1, *range(1, rank - 1)])
