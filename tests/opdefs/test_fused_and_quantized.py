"""Fused and quantized ops for which TensorFlow's CPU gives no answer to compare with."""

import numpy as np
import pytest

import opweave as ow
from opweave import ops
from opweave.ops import raw


def normal(*shape):
    return np.random.RandomState(sum(shape)).normal(size=shape).astype(np.float32)


def levels(values, dtype="quint8"):
    return ops.constant(np.array(values, ow.as_dtype(dtype).numpy), dtype)


def test_batch_norm_adds_its_side_input_before_the_activation():
    x, scale, offset = normal(2, 3, 3, 4), normal(4), normal(5)[:4]
    side, gradient, nothing = x[::-1] * 2, x[:, ::-1], np.zeros(0, np.float32)
    y, *statistics = raw._FusedBatchNormEx(
        x, scale, offset, nothing, nothing, [side], activation_mode="Relu"
    )
    plain = (x - x.mean((0, 1, 2))) / np.sqrt(x.var((0, 1, 2)) + 1e-4) * scale + offset
    np.testing.assert_allclose(y, np.maximum(plain + side, 0), atol=1e-5)

    *by_operands, (by_side,) = raw._FusedBatchNormGradEx(
        gradient, x, scale, *statistics[2:], offset, y, num_side_inputs=1, activation_mode="Relu"
    )
    np.testing.assert_array_equal(by_side, gradient * (plain + side > 0))
    expected = raw.FusedBatchNormGradV3(by_side, x, scale, *statistics[2:])
    for actual, wanted in zip(by_operands, expected, strict=True):
        np.testing.assert_array_equal(actual, wanted)


def test_attention_scores_are_scaled_and_masked():
    q, k, mask = normal(2, 2, 3, 4), normal(2, 2, 5, 4), normal(2, 1, 3, 5)
    scores = raw._MklFusedBatchMatMulV2(
        q, k, [np.float32(0.5), mask], adj_y=True, fused_ops=["Mul", "Add"]
    )
    np.testing.assert_allclose(scores, q @ k.swapaxes(2, 3) * 0.5 + mask, atol=1e-5)


def test_relu_x_clips_to_the_levels_of_zero_and_its_ceiling():
    y, low, high = raw.QuantizedReluX(levels([0, 60, 255]), 10.0, -55.0, 200.0)
    assert (np.asarray(y).tolist(), float(low), float(high)) == ([55, 60, 65], -55, 200)


def test_concat_v2_moves_its_inputs_into_one_range():
    y, low, high = raw.QuantizedConcatV2([levels([10]), levels([10])], 0, [0.0, 0.0], [51.0, 255.0])
    assert (np.asarray(y).tolist(), float(low), float(high)) == ([2, 10], 0, 255)


@pytest.mark.parametrize("mode", ["MIN_COMBINED", "MIN_FIRST", "SCALED"])
def test_quantizing_to_32_bits_saturates(mode):
    y, _, _ = raw.QuantizeV2(np.float32([-2, 1, 2]), -1.0, 1.0, T="qint32", mode=mode)
    assert np.asarray(y).tolist() == [-(2**31), 2**31 - 128, 2**31 - 128]


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: raw._UnaryOpsComposition(normal(2), op_names=["MatMul"]), "unary elementwise"),
        (lambda: raw._ListToArray([normal(2), np.int32(1)], T="float32", N=2), "a list of 2"),
        (lambda: raw.QuantizedRelu(levels([1]), normal(2), 1.0), "one value for each end"),
        (lambda: raw.QuantizedAdd(levels([1]), levels([1]), 1.0, 1.0, 0.0, 1.0), "minimum below"),
        (
            lambda: raw.Requantize(levels([1], "qint32"), 0.0, 1.0, 1.0, 2.0, out_type="quint8"),
            "at most 0",
        ),
    ],
)
def test_bad_calls_are_refused(make, cause):
    with pytest.raises(ow.Error, match=cause):
        make()
