"""What generated cases cannot show: edge values, accuracy, messages, and ops with no CPU kernel."""

import math
import struct
import sys

import numpy as np
import pytest

import opweave as ow
from opweave import ops
from opweave.opdefs.families.activations import ACTIVATIONS
from opweave.opdefs.families.elementwise import BINARY, UNARY
from opweave.opdefs.families.error_functions import erf, erfc

raw = ow.ops.raw

NAN, INF = np.nan, np.inf


def floats(*values):
    return np.array(values, np.float32)


def ints(*values):
    return np.array(values, np.int32)


def assert_equal(actual, expected):
    np.testing.assert_array_equal(np.asarray(actual), expected, strict=True)


@pytest.mark.parametrize(
    ("op_type", "inputs", "expected"),
    [
        ("FloorDiv", [floats(1), floats(0.1)], floats(10)),
        ("Div", [ints(-7, 7, -(2**31)), ints(2, -2, -1)], ints(-3, -3, -(2**31))),
        ("RealDiv", [ints(-7), ints(2)], ints(-3)),
        ("Reciprocal", [ints(1, -1, 2)], ints(1, -1, 0)),
        ("Pow", [floats(-2, 0.5, -INF, NAN), np.float32(3)], floats(-8, 0.125, -INF, NAN)),
        ("LeftShift", [ints(1, 1), ints(-1, 40)], ints(1, -(2**31))),
        ("PopulationCount", [ints(-1)], np.uint8([32])),
        ("SqrtGrad", [floats(0, 2), floats(0, 1)], floats(0, 0.25)),
        ("ArgMax", [floats(1, NAN, 2), 0], np.int64(2)),
        ("Mean", [ints(2**31 - 1, 2**31 - 1), 0], np.int32(2**31 - 1)),
        ("Mean", [np.full(5000, 100, np.float16), 0], np.float16(100)),
        ("UnsortedSegmentMax", [floats(-INF), ints(0), 2], np.full(2, np.finfo("f").min)),
        ("Igamma", [floats(-1, -1), floats(0, 1)], floats(0, NAN)),
        ("Digamma", [floats(0, -1)], floats(-INF, NAN)),
        ("Betainc", [floats(0, 2, 0), floats(2, 0, 0), floats(0.5, 0.5, 0.5)], floats(1, 0, NAN)),
        ("Cholesky", [floats([[-1]], [[4]])], floats([[NAN]], [[2]])),
        ("MatrixDeterminant", [floats([NAN, 2], [2, 4])], np.float32(NAN)),
        ("RFFT", [floats(), ints(4)], np.zeros(3, np.complex64)),
        ("SegmentSumV2", [ints(1, 2, 3), ints(0, 0, 2), 4], ints(3, 0, 3, 0)),
        ("SegmentProdV2", [ints(2, 2, 3), ints(0, 0, 2), 4], ints(4, 1, 3, 1)),
        ("SegmentMaxV2", [ints(1, 2), ints(0, 0), 2], ints(2, -(2**31))),
        ("SegmentMinV2", [ints(1, 2), ints(0, 0), 2], ints(1, 2**31 - 1)),
    ],
)
def test_edge_values(op_type, inputs, expected):
    assert_equal(getattr(raw, op_type)(*inputs), expected)


@pytest.mark.parametrize("source", ["float32", "float64", "bfloat16"])
def test_a_float_out_of_an_integer_types_range_wraps_around(source):
    x = np.tile([300, -2], 20).astype(ow.as_dtype(source).numpy)
    assert_equal(raw.Cast(x, DstT="uint8"), np.uint8([44, 254] * 20))


def test_a_lenient_comparison_of_unknown_sizes_may_be_a_scalar():
    with ow.Graph().as_default():
        x, y = (ow.ops.placeholder("int32", [None]) for _ in range(2))
        assert raw.Equal(x, y, incompatible_shape_error=False).shape.rank is None
        assert raw.Equal(x, ints(1), incompatible_shape_error=False).shape == [None]


@pytest.mark.parametrize(("source", "expected"), [("float32", 2 - 2**-7), ("float64", 2)])
def test_only_float32_is_truncated_to_bfloat16(source, expected):
    result = raw.Cast(np.array(1.999, source), DstT="bfloat16", Truncate=True)
    assert float(np.asarray(result)) == expected


@pytest.mark.parametrize("keep_dims", [False, True])
@pytest.mark.parametrize(
    ("shape", "axes"), [((400, 500, 2), (1, 0)), ((200_000, 2), (-2,)), ((2, 3000, 3), (0, 1, 2))]
)
def test_long_sums_along_outer_axes_do_not_drift(shape, axes, keep_dims):
    x = np.full(shape, 0.1, np.float32)
    expected = x.mean(axes, np.float64, keepdims=keep_dims).astype(np.float32)
    result = np.asarray(raw.Mean(x, ints(*axes), keep_dims=keep_dims))
    np.testing.assert_allclose(result, expected, rtol=2e-5, strict=True)


def test_a_double_is_rounded_to_half_by_way_of_float32():
    assert_equal(raw.Cast(np.float64(1 + 2**-11 + 2**-30), DstT="float16"), np.float16(1))


def test_singular_values_of_a_matrix_with_nan_spoil_no_others():
    s, _, _ = raw.Svd(floats([[NAN, 0], [0, 1]], [[2, 0], [0, 1]]))
    assert_equal(s, floats([NAN, NAN], [2, 1]))


def test_least_squares_gives_the_shortest_solution_of_a_singular_system():
    x = raw.MatrixSolveLs(floats([1, 2], [2, 4]), floats([1], [1]), np.float64(0), fast=False)
    np.testing.assert_allclose(x, [[0.12], [0.24]], rtol=1e-5)


def test_factors_multiply_back_to_their_matrix():
    x = np.random.default_rng(0).normal(size=(2, 9, 9, 2)) @ [1, 1j]
    s, u, v = map(np.asarray, raw.Svd(x))
    np.testing.assert_allclose(u * s[:, None] @ v.conj().mT, x)
    x += x.conj().mT
    e, v = map(np.asarray, raw.SelfAdjointEigV2(np.tril(x)))
    np.testing.assert_allclose(v * e[:, None] @ v.conj().mT, x)


def test_float32_error_functions_are_accurate_without_scipy(monkeypatch):
    monkeypatch.setitem(sys.modules, "scipy.special", None)
    x = np.concatenate([np.linspace(-9, 9, 2001), np.logspace(-30, 38, 200), [INF, -INF, NAN]])
    x = x.astype(np.float32)
    np.testing.assert_allclose(raw.Erf(x), [*map(math.erf, x)], rtol=4e-7)
    np.testing.assert_allclose(raw.Erfc(x), [*map(math.erfc, x)], rtol=1e-5, atol=1e-37)
    assert_equal(raw.Erfc(floats(0)), floats(1))
    with pytest.raises(ow.Error, match=r"pip install .*\[ops\]"):
        raw.Lgamma(x)


IN_PLACE = UNARY | BINARY | ACTIVATIONS | {"Erf": erf, "Erfc": erfc}


@pytest.mark.parametrize("op_type", IN_PLACE)
def test_an_elementwise_function_may_write_over_any_input(op_type):
    function, attrs = IN_PLACE[op_type], {"alpha": 0.2} if op_type == "LeakyRelu" else {}
    dtype = (
        np.int32 if any(word in op_type for word in ("Bit", "Shift", "Invert", "Count")) else "f"
    )
    inputs = np.random.default_rng(0).uniform(-4, 4, (1 + (op_type in BINARY), 2, 16)).astype(dtype)
    with np.errstate(all="ignore"):
        expected = function(*inputs, **attrs)
        for index in range(len(inputs)):
            copies = list(inputs.copy())
            out = copies[index] if expected.dtype == dtype else np.empty_like(expected)
            assert function(*copies, out=out, **attrs) is out
            assert_equal(out, expected)


@pytest.mark.parametrize(
    ("fused", "activation"),
    [
        (["Tanh"], math.tanh),
        (["Sigmoid"], lambda x: 1 / (1 + math.exp(-x))),
        (["GeluExact"], lambda x: x * math.erfc(-x / math.sqrt(2)) / 2),
        (["GeluApproximate"], lambda x: x * (1 + math.tanh(0.7978846 * x + 0.0356774 * x**3)) / 2),
        (["Add", "Relu"], lambda x: max(x + 1, 0)),
    ],
)
def test_fusions_that_only_some_builds_of_tensorflow_make(fused, activation):
    args = [floats(0.5, -1)] + [floats([1, 1])] * ("Add" in fused)
    result = raw._FusedMatMul(floats([1]), floats([1, -1]), args, fused_ops=["BiasAdd", *fused])
    np.testing.assert_allclose(result, [[activation(1.5), activation(-2)]], rtol=1e-5)


def test_lists_are_added_and_zeroed_element_by_element():
    items = raw.TensorListFromTensor(floats(1, 2), ints())
    for result, expected in [(raw.AddN([items] * 3), [3, 6]), (raw.ZerosLike(items), [0, 0])]:
        assert_equal(
            raw.TensorListStack(result, ints(), element_dtype="float32"), floats(*expected)
        )


_MATRICES = floats([[4, 1], [1, 3]], [[2, 0], [1, 5]])
_SIGNAL = _MATRICES.astype(np.complex64)
OLD_SPELLINGS = {
    "BatchCholesky": [_MATRICES],
    "BatchMatrixDeterminant": [_MATRICES],
    "BatchMatrixInverse": [_MATRICES],
    "BatchMatrixSolve": [_MATRICES, _MATRICES + 1],
    "BatchMatrixSolveLs": [_MATRICES, _MATRICES + 1, np.float64(0.5)],
    "BatchMatrixTriangularSolve": [_MATRICES, _MATRICES + 1],
    "BatchSelfAdjointEigV2": [_MATRICES],
    "BatchSvd": [_MATRICES],
    "BatchFFT": [_SIGNAL],
    "BatchFFT2D": [_SIGNAL],
    "BatchFFT3D": [_SIGNAL],
    "BatchIFFT": [_SIGNAL],
    "BatchIFFT2D": [_SIGNAL],
    "BatchIFFT3D": [_SIGNAL],
}


@pytest.mark.parametrize(("op_type", "inputs"), OLD_SPELLINGS.items())
def test_an_old_spelling_does_what_the_new_one_does(op_type, inputs):
    old, new = (getattr(raw, name)(*inputs) for name in (op_type, op_type.removeprefix("Batch")))
    for ours, theirs in zip(old, new, strict=True):
        assert_equal(ours, np.asarray(theirs))


def test_the_first_round_trip_op_takes_its_range_from_attrs():
    attrs = {"range_given": True, "input_min": -2.0, "input_max": 1.0, "num_bits": 2}
    assert_equal(raw.QuantizeAndDequantize(floats(-9, -0.6, 0.4, 9), **attrs), floats(-2, -1, 0, 1))


def wav(*chunks):
    return b"RIFF\0\0\0\0WAVE" + b"".join(chunks)


MONO = b"fmt " + struct.pack("<IHHIIHH", 16, 1, 1, 8000, 16000, 2, 16)


@pytest.mark.parametrize("padding", [b"", b"\0"])
def test_a_wav_chunk_of_odd_length_may_be_padded(padding):
    audio, _ = raw.DecodeWav(wav(MONO, b"LIST\1\0\0\0x" + padding, b"data\2\0\0\0\0\x40"))
    assert_equal(audio, floats([0.5]))


_WIDE = np.ones((2, 3), np.float32)


@pytest.mark.parametrize(
    ("op_type", "inputs", "attrs", "message"),
    [
        ("MatMul", [_WIDE, _WIDE], {}, r"(?s)a has 3 columns and b has 2 rows.*transpose_b=True"),
        ("FloorMod", [ints(1), ints(0)], {}, "division by zero"),
        ("Pow", [ints(2), ints(-1)], {}, "negative integer power"),
        ("Sum", [_WIDE, ints(1, -1)], {}, r"distinct axes .* \[1, -1\]"),
        ("ArgMax", [_WIDE[:0], 0], {}, r"axis 0 of shape \[0, 3\] is empty"),
        ("Bucketize", [_WIDE], {"boundaries": [1.0, 0.0]}, "sorted boundaries"),
        ("Cast", [b"1"], {"DstT": "int32"}, "cannot cast string to int32"),
        ("Einsum", [[_WIDE]], {"equation": "ab"}, "one '->'"),
        ("Einsum", [[_WIDE]], {"equation": "ab->c"}, "'c' in no input"),
        ("Einsum", [[_WIDE]], {"equation": "a..b->a"}, "dots only as one ellipsis"),
        ("SegmentSum", [floats(1, 2), ints(1, 0)], {}, "0 follows 1"),
        ("SparseSegmentSum", [_WIDE, ints(-1), ints(0)], {}, r"-1 is not in \[0, 2\)"),
        ("MatrixInverse", [floats([1, 2], [2, 4])], {}, "not invertible"),
        ("Lu", [floats([1, 2], [2, 4])], {}, "not invertible"),
        ("MatrixSolveLs", [_WIDE * 0, _WIDE, np.float64(0)], {}, "fast=False"),
        ("RFFT", [floats(1, 2), ints(4)], {}, "at least 4 values"),
        ("DecodeWav", [b"OggS"], {}, "needs a WAV file"),
        ("DecodeWav", [wav(MONO, b"data\4\0\0\0ab")], {}, "cut short by 2 bytes"),
        ("FakeQuantWithMinMaxArgs", [_WIDE], {"num_bits": 1}, "from 2 to 16 bits"),
    ],
)
def test_a_refusal_names_its_cause(op_type, inputs, attrs, message):
    with pytest.raises(ow.Error, match=message):
        getattr(raw, op_type)(*inputs, **attrs)


def test_long_transforms_of_float32_keep_their_scale():
    x = np.random.default_rng(0).standard_normal((3, 40, 100), np.float32)
    for actual, expected in [
        (ops.signal.rfft(x, [90]), np.fft.rfft(x.astype(float), 90)),
        (ops.signal.fft2d(x.astype(np.complex64)), np.fft.fft2(x.astype(float))),
    ]:
        assert actual.dtype.name == "complex64"
        np.testing.assert_allclose(actual, expected, atol=1e-6 * np.abs(expected).max())
