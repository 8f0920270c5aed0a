import numpy as np

from opweave import ops
from support.draw import FLOATS
from support.op_cases import call, generates, program
from support.window_cases import draw_window, maybe_wrong


def _pooling(op, draw, dtypes):
    """An input, a gradient of the result, and attrs."""
    window = draw_window(draw, 3 if "3D" in op else 2, explicit=op in ("MaxPool", "MaxPoolGrad"))
    batch, channels, dtype = draw.integer(1, 2), draw.integer(1, 3), draw.in_turn(dtypes)
    x, gradient = (draw.array([batch, *n, channels], dtype) for n in (window.sizes, window.counts))
    return x, gradient, {**window.attrs, "ksize": [1, *window.taps, 1]}


@generates("MaxPool", "MaxPoolV2")
def max_pool(op, draw):
    x, _, attrs = _pooling(op, draw, (*FLOATS, "int32", "uint8", "int64", "int8"))
    if x.dtype == np.float64 and draw.chance():
        x = np.concatenate([x, -x], axis=-1)
        attrs = {"ksize": [1, 1, 1, 2], "strides": [1, 1, 1, 2], "padding": "SAME"}
    window = [np.int32(attrs.pop(name)) for name in ("ksize", "strides") if op == "MaxPoolV2"]
    return call(op, x, *window, **attrs).within(0)


@generates("AvgPool", "AvgPool3D", "MaxPool3D")
def pool(op, draw):
    x, _, attrs = _pooling(op, draw, ("float32", "bfloat16") if "3D" in op else FLOATS)
    if draw.chance(0.2):
        x = np.concatenate([x, -x / 2, x / 3, x / 4], axis=1).astype(x.dtype)
        attrs["ksize"][1], attrs["padding"] = 9, "SAME"
    return call(op, x[0] if draw.chance(0.1) else x, **attrs)


@generates("AvgPoolGrad", "AvgPool3DGrad")
def average_gradient(op, draw):
    x, gradient, attrs = _pooling(op, draw, ("float32",) if "3D" in op else FLOATS[:3])
    return call(op, np.int32(x.shape), gradient, **attrs)


@generates("MaxPoolGrad", "MaxPoolGradV2", "MaxPool3DGrad")
@generates("MaxPoolGradGrad", "MaxPoolGradGradV2", "MaxPool3DGradGrad")
def max_gradient(op, draw):
    dtypes = ("float32",) if "3D" in op else ("float64", "float32", "int32", "float16")
    x, gradient, attrs = _pooling(op, draw, dtypes)
    if "GradGrad" in op:
        gradient = draw.array(x.shape, x.dtype)
    elif x.dtype != np.float32:
        gradient = maybe_wrong(draw, gradient)

    def run(x, gradient):
        result = (ops.raw.MaxPool3D if "3D" in op else ops.raw.MaxPool)(x, **attrs)
        return getattr(ops.raw, op)(x, result, gradient, **attrs)

    return program(run, x, gradient)


@generates("MaxPoolWithArgmax", "MaxPoolGradWithArgmax")
def with_argmax(op, draw):
    x, gradient, attrs = _pooling(op, draw, ("float32", "int32", "float64", "float16", "uint8"))
    attrs["include_batch_in_index"] = draw.chance()

    def run(x, gradient):
        result, argmax = ops.raw.MaxPoolWithArgmax(x, **attrs)
        if op == "MaxPoolWithArgmax":
            return result, argmax
        return ops.raw.MaxPoolGradWithArgmax(x, gradient, argmax, **attrs)

    return program(run, x, gradient)
