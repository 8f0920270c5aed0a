"""The kernels that differ from TensorFlow's on purpose, as docs/tensorflow.md lists them."""

import inspect
from pathlib import Path

import numpy as np
import pytest

from opweave import ops

f32, i32, NAN = np.float32, np.int32, np.nan
VOLUME = f32([1, 2, 3, 4, 5, 6]).reshape(1, 6, 1, 1, 1)
SKIPPING = {"strides": [1, 3, 1, 1, 1], "padding": "SAME"}
BOXES = f32([[[[0, 0, 0.1, 0.1]], [[0.5, 0.5, 0.6, 0.6]], [[0.7, 0.7, 0.8, 0.8]]]])
ONE = np.ones((1, 1, 1, 1), f32)
# Each has the op, its inputs and attrs, which output to look at, and that output's elements.
CASES = [
    ("Conv3D", [VOLUME, ONE[None]], SKIPPING, None, [1, 4]),
    ("MaxPool3D", [VOLUME], SKIPPING | {"ksize": [1] * 5}, None, [1, 4]),
    (
        "FusedPadConv2D",
        [f32([1, 2]).reshape(2, 1, 1, 1), np.zeros((4, 2), i32), ONE],
        {"mode": "REFLECT", "strides": [1] * 4, "padding": "VALID"},
        None,
        [1, 2],
    ),
    (
        "CombinedNonMaxSuppression",
        [BOXES, f32([[[-2], [-0.5], [-1.5]]]), 5, 2, f32(0.5), f32(-1.8)],
        {},
        1,
        [-0.5, -1.5],
    ),
    ("Cast", [np.full(70, 300, f32)], {"DstT": np.uint8}, None, [44] * 70),
    ("Unique", [np.float16([0, -0.0])], {}, 1, [0, 0]),
    ("Sum", [np.ones((5000, 3), np.float16), 0], {}, None, [5000] * 3),
    ("TopKV2", [f32([1, 5, 3, 4, 2, 9, 0]), 4], {"sorted": False}, 0, [9, 5, 4, 3]),
    ("TopKV2", [f32([1, NAN, 2, 0]), 3], {}, 1, [2, 0, 3]),
    ("CumulativeLogsumexp", [f32([0, NAN]), 0], {}, None, [0, NAN]),
    ("TensorScatterMax", [f32([0]), i32([[0]]), f32([NAN])], {}, None, [NAN]),
    ("MatrixInverse", [f32([[NAN]])], {}, None, [NAN]),
    ("Erf", [np.float64([np.inf, -np.inf])], {}, None, [1, -1]),
    ("Tile", [np.uint16([7]), i32([2])], {}, None, [7, 7]),
]
each_case = pytest.mark.parametrize(
    ("op_type", "inputs", "attrs", "output", "expected"), CASES, ids=[x[0] for x in CASES]
)


def elements(result, output):
    return np.ravel(result if output is None else result[output])


@each_case
def test_opweave_gives_what_the_manual_says(op_type, inputs, attrs, output, expected):
    assert f"`{op_type}`" in (Path(__file__).parents[1] / "docs/tensorflow.md").read_text("utf-8")
    result = getattr(ops.raw, op_type)(*inputs, **attrs)
    np.testing.assert_array_equal(elements(result, output), expected)


@pytest.mark.tensorflow
@each_case
def test_tensorflow_does_not(op_type, inputs, attrs, output, expected):
    import tensorflow as tf

    function = getattr(tf.raw_ops, op_type)
    named = dict(zip(inspect.signature(function).parameters, inputs, strict=False))
    try:
        result = function(**named, **attrs)
    except tf.errors.OpError:
        assert op_type in ("MatrixInverse", "Tile")
    else:
        assert not np.array_equal(elements(result, output), expected, equal_nan=True)
