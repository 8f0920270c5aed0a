import numpy as np

from opweave import ops
from support.math_cases import or_wrong
from support.op_cases import call, generates, program

_QUANTIZED = ("quint8", "qint8", "quint16", "qint16", "qint32")
_MODES = ("MIN_COMBINED", "MIN_FIRST", "SCALED")


def _range(draw, shape, dtype="float32"):
    """Usually around zero."""
    low = draw.array(shape, dtype, -3, 0.5)
    return low, np.asarray(low + draw.array(shape, dtype, 0.5, 5))


def _axis_and_range(draw, shape, dtype="float32", *, per_channel=True):
    # For a lone channel, TensorFlow's kernel and its inference disagree on the ranges' rank.
    axes = [axis for axis, size in enumerate(shape) if size > 1 and per_channel]
    axis = draw.choice(axes) if axes and draw.chance(0.7) else -1
    return axis, *_range(draw, [] if axis == -1 else [shape[axis]], dtype)


@generates("QuantizeV2")
def quantize(op, draw):
    shape, mode = draw.shape(empty=False), draw.in_turn(_MODES)
    axis, low, high = _axis_and_range(draw, shape, per_channel=mode != "MIN_FIRST")
    attrs = {"mode": mode, "axis": axis, "narrow_range": draw.chance()}
    attrs["ensure_minimum_range"] = draw.choice([0.01, 0.0, 1.0])
    if mode == "SCALED" and draw.chance():
        attrs["round_mode"] = "HALF_TO_EVEN"
    return call(op, draw.array(shape), low, high, T=draw.in_turn(_QUANTIZED[:4]), **attrs)


@generates("Dequantize")
def dequantize(op, draw):
    shape, mode, dtype = draw.shape(empty=False), draw.in_turn(_MODES), draw.in_turn(_QUANTIZED)
    axis, low, high = _axis_and_range(draw, shape, per_channel=mode != "MIN_FIRST")
    x = ops.constant(draw.array(shape, dtype, -127, 127, special=dtype != "qint32"), dtype)
    result = "bfloat16" if mode == "MIN_COMBINED" and draw.chance(0.3) else "float32"
    attrs = {"mode": mode, "axis": axis, "narrow_range": draw.chance(), "dtype": result}

    def run(x, low, high):
        # TensorFlow's inference refuses an axis of an input whose rank is unknown.
        return ops.raw.Dequantize(
            ops.raw.EnsureShape(x, shape=[None] * len(shape)), low, high, **attrs
        )

    return program(run, x, low, high)


@generates("QuantizeAndDequantizeV2", "QuantizeAndDequantizeV3", "QuantizeAndDequantizeV4")
def round_trip(op, draw):
    x = draw.array(draw.shape(1, empty=False), draw.in_turn(["float32", "float64"]))
    attrs = {name: draw.chance() for name in ("signed_input", "range_given", "narrow_range")}
    # TensorFlow 2.22 takes given ranges for each channel only in V3, though all document them.
    per_channel = op.endswith("V3") or not attrs["range_given"]
    axis, low, high = _axis_and_range(draw, x.shape, x.dtype, per_channel=per_channel)
    bits = draw.choice([2, 4, 8, 8, 16])
    if op.endswith("V3"):
        return call(op, x, low, high, np.int32(bits), axis=axis, **attrs)
    rounding = draw.choice(["HALF_TO_EVEN", "HALF_UP"])
    return call(op, x, low, high, num_bits=bits, round_mode=rounding, axis=axis, **attrs)


@generates("QuantizeAndDequantizeV4Grad")
def round_trip_gradient(op, draw):
    x = draw.array(draw.shape(empty=False), draw.in_turn(["float32", "float64"]))
    axis, low, high = _axis_and_range(draw, x.shape, x.dtype)
    return call(op, draw.array(or_wrong(draw, x.shape), x.dtype), x, low, high, axis=axis)


@generates("FakeQuantWithMinMaxArgs", "FakeQuantWithMinMaxArgsGradient")
@generates("FakeQuantWithMinMaxVars", "FakeQuantWithMinMaxVarsGradient")
@generates("FakeQuantWithMinMaxVarsPerChannel", "FakeQuantWithMinMaxVarsPerChannelGradient")
def fake_quantization(op, draw):
    shape = draw.shape("PerChannel" in op, empty=False)
    inputs = [draw.array(shape) for _ in range(1 + op.endswith("Gradient"))]
    low, high = _range(draw, or_wrong(draw, shape[-1:]) if "PerChannel" in op else [])
    attrs = {"num_bits": draw.choice([2, 4, 8, 8, 16]), "narrow_range": draw.chance()}
    if "Args" in op:
        return call(op, *inputs, min=float(low), max=float(high), **attrs)
    if draw.chance(0.2):
        low.flat[0] = high.flat[0] = 0
    return call(op, *inputs, low, high, **attrs).within(0 if len(inputs) == 1 else None)
