import numpy as np

from opweave import ops
from support.op_cases import call, generates


def _levels(draw, shape, dtype="quint8"):
    limit = 255 if dtype == "quint8" else draw.choice([2**12, 2**22, 2**30])
    return ops.constant(draw.array(shape, dtype, -limit, limit), dtype)


def _range(draw):
    """Zero has a level, as in the ranges that QuantizeV2 gives."""
    return draw.array([], low=-9, high=0) * draw.chance(0.8), draw.array([], low=0.1, high=9)


def _exact(op, *inputs, **attrs):
    return call(op, *inputs, **attrs).within(0)


@generates("Requantize", "RequantizationRange", "QuantizeDownAndShrinkRange")
def requantize(op, draw):
    x, high = _levels(draw, draw.shape(empty=False), "qint32"), draw.array([], low=1, high=4000)
    bounds = draw.choice([(-high, high), _range(draw)])
    if op == "RequantizationRange":
        return _exact(op, x, *bounds)
    requested = _range(draw) if op == "Requantize" else ()
    return _exact(op, x, *bounds, *requested, out_type="quint8")


@generates("QuantizedAdd", "QuantizedMul")
def arithmetic(op, draw):
    shape = draw.shape(1, empty=False)
    shapes = [shape, draw.in_turn([shape, shape[-1:], []])][:: draw.choice([1, -1])]
    return _exact(op, *(_levels(draw, x) for x in shapes), *_range(draw), *_range(draw))


@generates("QuantizedBiasAdd")
def bias_add(op, draw):
    shape = draw.shape(2, 4, empty=False)
    x, bias = _levels(draw, shape), _levels(draw, [shape[-1] + draw.chance(0.1)])
    return _exact(op, x, bias, *_range(draw), *_range(draw), out_type="qint32")


@generates("QuantizedMatMul")
def matmul(op, draw):
    rows, inner, columns = draw.shape(3, 3, empty=False)
    flips = {"transpose_a": draw.chance(), "transpose_b": draw.chance()}
    a = _levels(draw, [inner, rows] if flips["transpose_a"] else [rows, inner])
    b = _levels(draw, [columns, inner] if flips["transpose_b"] else [inner, columns])
    return _exact(op, a, b, *_range(draw), *_range(draw), **flips)


def _sliding(draw):
    stride = draw.integer(1, 2)
    x = _levels(draw, [draw.integer(1, 2), draw.integer(3, 5), draw.integer(3, 5), 2])
    attrs = {"strides": [1, stride, stride, 1], "padding": draw.in_turn(["SAME", "VALID"])}
    return x, [draw.integer(1, 3), draw.integer(1, 3)], attrs


@generates("QuantizedConv2D")
def convolution(op, draw):
    x, taps, attrs = _sliding(draw)
    return _exact(op, x, _levels(draw, [*taps, 2, 3]), *_range(draw), *_range(draw), **attrs)


@generates("QuantizedAvgPool", "QuantizedMaxPool")
def pooling(op, draw):
    x, taps, attrs = _sliding(draw)
    return _exact(op, x, *_range(draw), ksize=[1, *taps, 1], **attrs)


@generates("QuantizedRelu", "QuantizedRelu6")
def relu(op, draw):
    dtype = draw.in_turn(["quint8", "qint32"])
    return _exact(op, _levels(draw, draw.shape(), dtype), *_range(draw), out_type=dtype)


@generates("QuantizedReshape")
def reshape(op, draw):
    x = _levels(draw, [2, 6], draw.in_turn(["quint8", "qint32"]))
    return _exact(op, x, np.int32([draw.integer(1, 5), -1]), *_range(draw))


@generates("QuantizedConcat")
def concat(op, draw):
    shape, dtype = draw.shape(1, empty=False), draw.in_turn(["quint8", "qint32"])
    values = [_levels(draw, shape, dtype) for _ in range(draw.integer(2, 3))]
    lows, highs = zip(*(_range(draw) for _ in values), strict=True)
    return _exact(op, np.int32(draw.integer(0, len(shape) - 1)), values, lows, highs)


@generates("QuantizedResizeBilinear")
def resize(op, draw):
    shape, dtype = draw.shape(4, 4, max_size=3, empty=False), draw.in_turn(["quint8", "qint32"])
    attrs = draw.in_turn([{}, {"align_corners": True}, {"half_pixel_centers": True}])
    size = draw.array([2], "int32", 1, 6)
    return _exact(op, _levels(draw, shape, dtype), size, *_range(draw), **attrs)


@generates("QuantizedBatchNormWithGlobalNormalization")
def batch_norm(op, draw):
    shape = [*draw.shape(3, 3, max_size=2, empty=False), 3]  # TensorFlow refuses a lone channel.
    x, mean, beta, gamma = ([_levels(draw, s), *_range(draw)] for s in [shape, *[shape[-1:]] * 3])
    variance = [_levels(draw, shape[-1:]), np.float32(0), np.float32(4)]
    attrs = {"variance_epsilon": 0.01, "scale_after_normalization": draw.chance()}
    return _exact(op, *x, *mean, *variance, *beta, *gamma, out_type="qint32", **attrs)


@generates("QuantizedInstanceNorm")
def instance_norm(op, draw):
    attrs = {"output_range_given": draw.chance(), "given_y_min": -1.0, "given_y_max": 1.5}
    return call(op, _levels(draw, draw.shape(4, 4, empty=False)), *_range(draw), **attrs)


def _affine(draw, role, shape, axis, dtype):
    """The scales and zero points, and the attrs that go with them."""
    size, limits = [] if axis == -1 else [shape[axis]], np.iinfo(dtype[1:])
    attrs = {"axis": axis, "min_val": int(limits.min), "max_val": int(limits.max)}
    inputs = draw.array(size, low=0.01, high=0.5), draw.array(size, "int32", -20, 20)
    return inputs, {f"{role}quantization_{name}": value for name, value in attrs.items()}


def _signed(draw, shape, dtype):
    return ops.constant(draw.array(shape, dtype, -127, 127), dtype)


@generates("UniformQuantize", "UniformDequantize", "UniformRequantize")
def uniform_conversion(op, draw):
    shape, dtype = draw.shape(1, empty=False), draw.in_turn(["qint8", "qint32"])
    axis = draw.integer(-1, len(shape) - 1)
    if op == "UniformRequantize":
        result = "qint8"  # TensorFlow has no kernel for qint32.
        old, attrs = _affine(draw, "input_", shape, draw.choice([axis, -1]), dtype)
        new, more = _affine(draw, "output_", shape, axis, result)
        return _exact(op, _signed(draw, shape, dtype), *old, *new, Tout=result, **attrs, **more)
    affine, attrs = _affine(draw, "", shape, axis, dtype)
    if op == "UniformQuantize":
        return _exact(op, draw.array(shape) * np.float32(9), *affine, Tout=dtype, **attrs)
    return _exact(op, _signed(draw, shape, dtype), *affine, Tout="float32", **attrs)


@generates("UniformQuantizedClipByValue")
def uniform_clip(op, draw):
    shape = draw.shape(1, empty=False)
    affine, attrs = _affine(draw, "", shape, draw.integer(-1, len(shape) - 1), "qint32")
    bounds = (ops.constant(np.asarray(affine[1] + np.int32(x)), "qint32") for x in (-40, 40))
    return _exact(op, _signed(draw, shape, "qint32"), *bounds, *affine, **attrs)


@generates("UniformQuantizedAdd", "UniformQuantizedDot", "UniformQuantizedDotHybrid")
def uniform_arithmetic(op, draw):
    is_sum, axis, shape = op.endswith("Add"), draw.in_turn([-1, 1]), [3, 3]
    dtype = "qint32" if is_sum else "qint8"
    y, (b, attrs) = _signed(draw, shape, dtype), _affine(draw, "rhs_", shape, axis, dtype)
    if op.endswith("Hybrid"):
        return _exact(op, draw.array(shape), y, *b, Tout="float32", **attrs)
    a, left = _affine(draw, "lhs_", shape, axis if is_sum else -1, dtype)
    c, result = _affine(draw, "output_", shape, draw.choice([axis, -1]), "qint32")
    attrs |= left | result | ({} if is_sum else {"Tout": "qint32"})
    return _exact(op, _signed(draw, shape, dtype), y, *a, *b, *c, **attrs)
