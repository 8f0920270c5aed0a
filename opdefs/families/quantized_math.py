"""The eight-bit ops of quantized TensorFlow 1 graphs. Each gives its result, then its range."""

from __future__ import annotations

from typing import Any, TypeAlias

import numpy as np

from ...schemas import dtypes
from ...schemas.dtypes import Array, DType
from ...schemas.errors import InvalidArgumentError
from ...schemas.shapes import Shape
from ..facts import Fact
from ..kernels import evaluate, kernel
from ..rules import infer, shape_rule
from .composite import Steps
from .convolution import Convolution
from .pooling import Pooling
from .quantized_ranges import Range, check_type, through_float32, with_range
from .resampling import Axis
from .resize import resize_bilinear, resized_shape

_Result: TypeAlias = tuple[Array, Any, Any]
_Shapes: TypeAlias = tuple[Shape, Shape, Shape]


def _shape_of(op_type: str, attrs: dict[str, Any], *inputs: Any) -> Shape:
    """The shape that the op's counterpart for floats would give."""
    result: Fact = Steps(infer, attrs)(op_type, *inputs, T=dtypes.float32)
    return result.shape


def _check_widening(attrs: dict[str, Any], *operands: Fact) -> None:
    for operand in operands:
        check_type("operands", operand.dtype, dtypes.quint8, dtypes.qint8)
    check_type("a result", attrs.get("Toutput") or attrs["out_type"], dtypes.qint32)


def _ranges(x: Array, y: Array, bounds: tuple[Array, ...]) -> tuple[Range, Range]:
    return Range.of(bounds[0], bounds[1], x.dtype), Range.of(bounds[2], bounds[3], y.dtype)


def _unchanged(y: Array, low: Array, high: Array) -> _Result:
    return y, low.reshape(()), high.reshape(())


def _check_not_empty(*ranges: Range) -> None:
    for low, high, _ in ranges:
        if not low < high:
            raise InvalidArgumentError(f"needs a minimum below the maximum, not {low} and {high}")


def _define_binary_rule(op_type: str, counterpart: str) -> None:
    @shape_rule(op_type)
    def rule(x: Fact, y: Fact, *bounds: Fact, **attrs: Any) -> _Shapes:
        _check_widening(attrs, x, y)
        return with_range(_shape_of(counterpart, attrs, x, y), *bounds)


for _name in ("Add", "BiasAdd", "Conv2D", "MatMul", "Mul"):
    _define_binary_rule(f"Quantized{_name}", _name)


def _product(multiply: Any, x: Array, y: Array, bounds: tuple[Array, ...]) -> _Result:
    """Multiplies the distances from the level of zero. float64 is exact here, and has BLAS."""
    a, b = _ranges(x, y, bounds)
    product = multiply(x - np.float64(a.unclamped_level(0)), y - np.float64(b.unclamped_level(0)))
    step = (a.high - a.low) / a.steps * ((b.high - b.low) / b.steps)
    return product.astype(np.int64).astype(np.int32), step * -(2**31), step * 2**31


@kernel("QuantizedMul")
def _multiply(x: Array, y: Array, *bounds: Array) -> _Result:
    _check_not_empty(*_ranges(x, y, bounds))
    return _product(np.multiply, x, y, bounds)


@kernel("QuantizedMatMul")
def _matmul(a: Array, b: Array, *bounds: Array, transpose_a: bool, transpose_b: bool) -> _Result:
    _check_not_empty(*_ranges(a, b, bounds))
    return _product(np.matmul, a.T if transpose_a else a, b.T if transpose_b else b, bounds)


@kernel("QuantizedConv2D")
def _convolve(x: Array, filters: Array, *bounds: Array, **attrs: Any) -> _Result:
    return _product(Convolution.of("Conv2D", attrs).forward, x, filters, bounds)


def _range_for_sum(a: Range, b: Range, headroom_bits: int) -> Range:
    high = max(a.high, -a.low, b.high, -b.low) * (1 << headroom_bits)
    return Range.of(-high, high, np.int32)


@kernel("QuantizedAdd")
def _add(x: Array, y: Array, *bounds: Array) -> _Result:
    a, b = _ranges(x, y, bounds)
    _check_not_empty(a, b)
    total = _range_for_sum(a, b, 14)

    def widened(levels: Array, old: Range, is_scalar: bool) -> Array:
        if is_scalar:
            return total.level(old.value(levels))
        first, second = total.unclamped_level(old.value([0, 1]))
        return total.saturated(first + levels * (second - first))

    terms = widened(x, a, x.size == 1), widened(y, b, y.size == 1 != x.size)
    return np.add(*terms), total.low, total.high


@kernel("QuantizedBiasAdd")
def _bias_add(x: Array, bias: Array, *bounds: Array) -> _Result:
    a, b = _ranges(x, bias, bounds)
    total = _range_for_sum(a, b, 17)
    offset = b.convert_in_float32(bias, total) + total.level(0)
    return a.convert_in_float32(x, total) + offset, total.low, total.high


@shape_rule("QuantizedRelu", "QuantizedRelu6", "QuantizedReluX")
def _rectified_shapes(x: Fact, *bounds: Fact, Tinput: DType, out_type: DType) -> _Shapes:
    check_type("an out_type", out_type, Tinput)
    return with_range(x.shape, *bounds)


@kernel("QuantizedRelu")
def _relu(x: Array, low: Array, high: Array) -> _Result:
    return _unchanged(np.maximum(x, Range.of(low, high, x.dtype).level(0)), low, high)


@kernel("QuantizedReluX")
def _relu_x(x: Array, ceiling: Array, low: Array, high: Array) -> _Result:
    given = Range.of(low, high, x.dtype)
    return _unchanged(np.clip(x, given.level(0), given.level(ceiling.item())), low, high)


@kernel("QuantizedRelu6")
def _relu6(x: Array, low: Array, high: Array) -> _Result:
    return _relu_x(x, np.array(6), low, high)


@shape_rule("QuantizedAvgPool", "QuantizedMaxPool")
def _pooled_shapes(x: Fact, *bounds: Fact, **attrs: Any) -> _Shapes:
    return with_range(Pooling.of("QuantizedPool", attrs).output_shape(x.shape), *bounds)


@kernel("QuantizedMaxPool")
def _max_pool(x: Array, low: Array, high: Array, **attrs: Any) -> _Result:
    return _unchanged(Pooling.of("QuantizedPool", attrs).maximum(x), low, high)


@kernel("QuantizedAvgPool")
def _average_pool(x: Array, low: Array, high: Array, **attrs: Any) -> _Result:
    means = Pooling.of("QuantizedPool", attrs).average(x.astype(np.float64))
    return _unchanged(means.astype(x.dtype), low, high)


@shape_rule("QuantizedReshape")
def _reshaped_shapes(x: Fact, shape: Fact, *bounds: Fact, **attrs: Any) -> _Shapes:
    return with_range(_shape_of("Reshape", attrs, x, shape), *bounds)


@kernel("QuantizedReshape")
def _reshape(x: Array, shape: Array, low: Array, high: Array, **attrs: Any) -> _Result:
    return _unchanged(Steps(evaluate, attrs)("Reshape", x, shape), low, high)


@shape_rule("QuantizedConcat")
def _joined_shapes(
    axis: Fact, values: list[Fact], lows: list[Fact], highs: list[Fact], *, T: DType
) -> _Shapes:
    check_type("values", T, dtypes.quint8, dtypes.qint8, dtypes.qint32)
    return with_range(_shape_of("Concat", {"N": len(values)}, axis, values), *lows, *highs)


@kernel("QuantizedConcat")
def _concat(axis: Array, values: list[Array], lows: list[Array], highs: list[Array]) -> _Result:
    dtype = values[0].dtype
    ranges = [Range.of(low, high, dtype) for low, high in zip(lows, highs, strict=True)]
    low, high = min(0, *(x.low for x in ranges)), max(x.high for x in ranges)
    if dtype.kind == "i":
        high = max(-low, abs(high))
        low = -high
    joint = Range.of(low, high, dtype)
    parts = [
        x if old[:2] == joint[:2] else old.convert_in_float32(x, joint)
        for x, old in zip(values, ranges, strict=True)
    ]
    return np.concatenate(parts, axis.item()), joint.low, joint.high


shape_rule("QuantizedConcatV2")(
    lambda values, axis, *bounds, T: _joined_shapes(axis, values, *bounds, T=T)
)
kernel("QuantizedConcatV2")(lambda values, axis, *bounds: _concat(axis, values, *bounds))


@shape_rule("QuantizedResizeBilinear")
def _resized_shapes(images: Fact, size: Fact, *bounds: Fact, **attrs: Any) -> _Shapes:
    return with_range(resized_shape(images, size, **attrs), *bounds)


def _divide_toward_zero(x: Array, divisor: Any) -> Array:
    return np.sign(x) * (np.abs(x) // divisor)


@kernel("QuantizedResizeBilinear")
def _resize(images: Array, size: Array, low: Array, high: Array, **attrs: Any) -> _Result:
    if images.dtype.kind == "f":
        return _unchanged(resize_bilinear(images, size, **attrs), low, high)
    one = 1 << (7 if images.itemsize == 1 else 30)
    rows, columns = (
        Axis(old, new, attrs["align_corners"], attrs["half_pixel_centers"]).linear()
        for old, new in zip(images.shape[1:3], size.tolist(), strict=True)
    )
    down, across = ((taps.weights[1] * one).astype(np.int64) for taps in (rows, columns))

    def along_rows(indices: Array) -> Array:
        picked = through_float32(images.take(indices, 1))
        left, right = (picked.take(i, 2) for i in columns.indices)
        return left * one + (right - left) * across[:, None]

    top, bottom = map(along_rows, rows.indices)
    fixed = top + _divide_toward_zero(bottom - top, one) * down[:, None, None]
    return _unchanged(_divide_toward_zero(fixed + one // 2, one).astype(images.dtype), low, high)


@shape_rule("QuantizedBatchNormWithGlobalNormalization")
def _batch_norm_shapes(*inputs: Fact, **attrs: Any) -> _Shapes:
    _check_widening(attrs, inputs[0])
    shape = _shape_of("BatchNormWithGlobalNormalization", attrs, *inputs[::3])
    return with_range(shape, *inputs[1::3], *inputs[2::3])


@kernel("QuantizedBatchNormWithGlobalNormalization")
def _batch_norm(
    *inputs: Array, variance_epsilon: float, scale_after_normalization: bool
) -> _Result:
    x, mean, variance, beta, gamma = (
        Range.of(low, high, levels.dtype).value(levels)
        for levels, low, high in zip(inputs[::3], inputs[1::3], inputs[2::3], strict=True)
    )
    scale = 1 / np.sqrt(variance + variance_epsilon) * (gamma if scale_after_normalization else 1)
    wide = Range.of(-(2**20), 2**20, np.int32)
    scaled = _divide_toward_zero(wide.level(x) * wide.level(scale), wide.level(1))
    return scaled + wide.level(beta - mean * scale), wide.low, wide.high


@shape_rule("QuantizedInstanceNorm")
def _instance_norm_shapes(
    x: Fact, *bounds: Fact, output_range_given: bool, given_y_min: float, given_y_max: float
) -> _Shapes:
    check_type("an input", x.dtype, dtypes.quint8)
    if output_range_given:
        _check_not_empty(Range.of(given_y_min, given_y_max, np.uint8))
    return with_range(x.shape.with_rank(4), *bounds)


@kernel("QuantizedInstanceNorm")
def _instance_norm(x: Array, low: Array, high: Array, **attrs: Any) -> _Result:
    given, area = Range.of(low, high, x.dtype), x.shape[1] * x.shape[2]
    _check_not_empty(given)

    def mean(values: Array) -> Array:
        return values.sum((1, 2), np.float64, keepdims=True).astype(np.float32) / area

    centered = (given.high - given.low) / 255 * (x - mean(x))
    y = centered * (1 / np.sqrt(mean(centered * centered) + attrs["variance_epsilon"]))
    if attrs["output_range_given"]:
        least, most = np.float32(attrs["given_y_min"]), np.float32(attrs["given_y_max"])
    else:
        least, most = y.min(initial=0), y.max(initial=0)
    if most - least < attrs["min_separation"]:
        most = least + attrs["min_separation"]
    return Range.of(least, most, x.dtype).level_in_float32(y), least, most
