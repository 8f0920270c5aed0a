import numpy as np
import pytest

import opweave as ow
from opweave.schemas import dtypes, protos
from opweave.schemas.arrays import as_array
from opweave.schemas.tensors import Literal
from support.draw import ALL_TYPES, Draw
from support.graphs import parsed, refused

NARROW = ["float8_e5m2", "float8_e4m3fn", "float8_e4m3fnuz", "int4", "uint4", "int2", "uint2"]
QUANTIZED = ["qint8", "quint8", "qint16", "quint16", "qint32"]


def decoded(text, *sizes):
    dims = " ".join(f"dim {{ size: {size} }}" for size in sizes)
    return Literal.from_proto(parsed(f"{text} tensor_shape {{ {dims} }}", "TensorProto")).array


def encoded(literal):
    proto = protos.TensorProto()
    literal.write_to(proto)
    return proto


@pytest.mark.parametrize("dtype", [*ALL_TYPES, *NARROW, *QUANTIZED])
@pytest.mark.parametrize("shape", [[], [0, 2], [2, 3]])
def test_every_dtype_round_trips(dtype, shape):
    array = Draw(dtype, 0).array(shape, "int8" if dtype in NARROW else dtype, 0, 1)
    array = array.astype(ow.as_dtype(dtype).numpy)
    copy = Literal.from_proto(encoded(Literal.of(array, ow.as_dtype(dtype))))
    assert copy.dtype == dtype
    np.testing.assert_array_equal(copy.array, array, strict=True)


def test_content_overrides_the_typed_field_and_must_fit():
    assert decoded(r"dtype: DT_INT16 int_val: 9 tensor_content: '\001\002'").item() == 0x201
    with refused("4 bytes", "has 2"):
        decoded(r"dtype: DT_INT16 tensor_content: '\001\002'", 2)


def test_string_content_holds_lengths_and_then_bytes():
    strings = decoded(r"dtype: DT_STRING tensor_content: '\001\002abc'", 2)
    assert strings.tolist() == [b"a", b"bc"]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("dtype: DT_INT32 int_val: [1, 2]", [1, 2, 2]),
        ("dtype: DT_INT32 int_val: [1, 2, 3, 4]", [1, 2, 3]),
        ("dtype: DT_FLOAT", [0, 0, 0]),
        ("dtype: DT_STRING", [b"", b"", b""]),
        ("dtype: DT_HALF half_val: 15360", [1, 1, 1]),
        ("dtype: DT_BFLOAT16 half_val: 16256", [1, 1, 1]),
        ("dtype: DT_COMPLEX64 scomplex_val: [1, 2, 3, 4]", [1 + 2j, 3 + 4j, 3 + 4j]),
        ("dtype: DT_UINT64 uint64_val: 18446744073709551615", [2**64 - 1] * 3),
    ],
)
def test_a_short_typed_field_repeats_its_last_value(text, expected):
    assert decoded(text, 3).tolist() == expected


def test_strings_keep_trailing_nuls_and_bytes_that_are_not_text():
    values = [b"a\0\0", b"\xff"]
    assert Literal.from_proto(encoded(Literal.of(values))).array.tolist() == values


@pytest.mark.parametrize("size", [-1, -2])
def test_a_tensor_needs_known_sizes(size):
    with refused():
        decoded("dtype: DT_FLOAT", size)


def test_a_huge_claim_is_refused_before_allocating():
    with refused("limits.tensor_bytes", code=ow.Code.RESOURCE_EXHAUSTED):
        decoded("dtype: DT_FLOAT float_val: 1", 1 << 20, 1 << 20)


def test_dtypes_have_tensorflows_numbers_and_refs_add_100():
    names = "float32 float64 int32 uint8 int16 int8 string complex64 int64 bool qint8 quint8"
    assert [ow.as_dtype(name).enum for name in names.split()] == list(range(1, 13))
    assert ow.as_dtype(101).base is dtypes.float32 is ow.as_dtype(np.float32)
    with refused("is not a dtype"):
        ow.as_dtype("float31")


def test_python_numbers_become_32_bits_unless_they_need_more():
    found = [as_array(value)[1] for value in (1, 1.0, [1, 2.5], 2**40, True, "a", np.float64(1))]
    assert found == ["int32", "float32", "float32", "int64", "bool", "string", "float64"]


@pytest.mark.parametrize(("value", "dtype"), [(1.5, "int32"), (300, "uint8"), ("1", "float32")])
def test_a_conversion_that_would_change_a_value_is_refused(value, dtype):
    with refused("cannot convert"):
        as_array(value, ow.as_dtype(dtype))


@pytest.mark.tensorflow
@pytest.mark.parametrize("dtype", ALL_TYPES)
def test_tensorflow_reads_and_writes_the_same_tensors(tf, dtype):
    from tensorflow.core.framework.tensor_pb2 import TensorProto

    for shape in ([], [1], [2, 3]):
        array = Draw(dtype, 1).array(shape, dtype)
        ours = encoded(Literal.of(array)).SerializeToString()
        np.testing.assert_array_equal(tf.io.parse_tensor(ours, dtype).numpy(), array)
        theirs = TensorProto.SerializeToString(tf.make_tensor_proto(array, dtype))
        np.testing.assert_array_equal(
            Literal.from_proto(protos.TensorProto.FromString(theirs)).array, array
        )
