"""What TensorFlow cannot answer for the Xla ops, whose other cases are generated."""

import numpy as np
import pytest

import opweave as ow
from opweave.ops import raw
from support.op_cases.xla_ops import ints, numbers, traced


def test_a_reducer_that_is_not_elementwise_sees_one_element_at_a_time():
    larger = traced(lambda a, b: ow.cond(a > b, lambda: a, lambda: b), "int32", "int32")
    x = ints([[1, 7, 3], [9, 2, 4]])
    result = raw.XlaReduce(x, ints(0), dimensions_to_reduce=[1], reducer=larger)
    assert result.numpy().tolist() == [7, 9]


def test_a_reducer_must_return_a_scalar():
    pair = traced(lambda a, b: ow.ops.stack([a, b]), "int32", "int32")
    with pytest.raises(ow.InvalidArgumentError, match=r"XlaReduce.*must return scalars"):
        raw.XlaReduce(ints([1, 2]), ints(0), dimensions_to_reduce=[0], reducer=pair)


def test_sorting_with_no_consistent_order_loses_no_element():
    x = np.array([3, np.nan, 1, 2, np.nan, 0, 5], np.float32)
    less = traced(lambda a, b: a < b, "float32", "float32")
    (result,) = raw.XlaVariadicSort([x], ints(0), comparator=less, is_stable=True)
    np.testing.assert_array_equal(np.sort(result.numpy()), np.sort(x))


@pytest.mark.parametrize(
    ("attr", "cause"),
    [
        (b"\xff", "not a serialized DotDimensionNumbers"),
        (numbers("Dot", lhs_contracting_dimensions=[2]), "distinct and below 2"),
        (
            numbers("Dot", lhs_contracting_dimensions=[0], rhs_contracting_dimensions=[1]),
            "contracting dimensions",
        ),
    ],
)
def test_bad_dimension_numbers_are_refused_by_name(attr, cause):
    x = np.ones((2, 3), np.float32)
    with pytest.raises(ow.Error, match=f"XlaDot.*{cause}"):
        raw.XlaDot(x, x, dimension_numbers=attr, precision_config="")


def test_padding_beyond_the_limits_is_refused():
    huge, none = np.array([1 << 40]), np.array([0])
    with pytest.raises(ow.ResourceExhaustedError):
        raw.XlaPad(ints([1, 2]), ints(0), none, none, huge)


@pytest.mark.tensorflow
def test_the_dimension_numbers_are_xlas(tf):
    from tensorflow.compiler.xla import xla_data_pb2

    from opweave.schemas import protos

    for kind in "Dot", "Convolution", "Gather", "Scatter":
        name = f"{kind}DimensionNumbers"
        classes = protos.message_class(f"opweave.xla.{name}"), getattr(xla_data_pb2, name)
        ours, theirs = ({x.name: x.number for x in cls.DESCRIPTOR.fields} for cls in classes)
        assert ours == theirs
