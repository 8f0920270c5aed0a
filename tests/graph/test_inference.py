import pytest

from opweave import ops
from support.graphs import refused

pytestmark = pytest.mark.usefixtures("graph")


def unknown(*dims):
    return ops.placeholder("float32", list(dims))


def test_shapes_that_cannot_fit_are_refused_while_building():
    with refused("[2]", "[3]"):
        unknown(2) + unknown(3)


def test_set_shape_merges_and_affects_only_later_readers():
    x = ops.placeholder("float32")
    earlier = -x
    for shape in ([2, None], [None, 3], None):
        x.set_shape(shape)
    assert (x.shape, (-x).shape, earlier.shape.rank) == ([2, 3], [2, 3], None)
    for shape in ([2], [2, 4]):
        with refused():
            x.set_shape(shape)


def test_inference_keeps_what_it_can():
    anything = ops.placeholder("float32")
    assert ops.raw.MatMul(unknown(3, 2), anything).shape == [3, None]
    assert ops.raw.MatMul(anything, anything).shape == [None, None]
    assert (unknown(None, 1, None) + unknown(5, None, 1)).shape == [5, None, None]
    assert ops.raw.Merge([unknown(2, 3), unknown(2, 4)]).output.shape == [2, None]


def test_a_rule_gets_values_that_follow_from_constants():
    assert ops.fill(ops.constant([1, 2]) + 1, 0.0).shape == [2, 3]
    assert ops.fill(ops.placeholder_with_default([1, 2], [2]), 0.0).shape == [None, None]


@pytest.mark.parametrize(
    ("sizes", "expected"),
    [
        (lambda s: s, [None, 3, 4]),
        (lambda s: s[1:], [3, 4]),
        (lambda s: [s[0], s[1] * 2], [None, 6]),
        (lambda s: ops.concat([s, [7]], 0), [None, 3, 4, 7]),
        (lambda s: ops.cast(s, "int64"), [None, 3, 4]),
        (lambda s: [ops.size(s), ops.rank(unknown(None, None))], [3, 2]),
    ],
)
def test_shape_vectors_are_evaluated_element_by_element(sizes, expected):
    assert ops.fill(sizes(ops.shape(unknown(None, 3, 4))), 0.0).shape == expected


def test_a_long_chain_of_constants_needs_no_recursion():
    size = ops.constant([0])
    for _ in range(3000):
        size += 1
    assert ops.fill(size, 0.0).shape == [3000]


def test_reshape_resolves_one_unknown_size():
    assert ops.reshape(unknown(2, 6), [-1, 4]).shape == [3, 4]
    with refused():
        ops.reshape(unknown(2, 6), [-1, 5])


def test_a_resource_carries_its_variables_shape():
    handle = ops.raw.VarHandleOp(dtype="int32", shape=[2, None])
    assert handle.shape == []
    assert ops.raw.ReadVariableOp(ops.identity(handle), dtype="int32").shape == [2, None]
