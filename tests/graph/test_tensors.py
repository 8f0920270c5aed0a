import operator

import numpy as np
import pytest

import opweave as ow
from opweave import ops
from support.graphs import refused

ARRAY = np.arange(24, dtype=np.int32).reshape(2, 3, 4)
BINARY = "add sub mul truediv floordiv mod pow and_ or_ xor lshift rshift lt le gt ge eq ne"


@pytest.mark.parametrize("name", BINARY.split())
def test_operators_match_numpy_with_the_tensor_on_either_side(name):
    function, a, b = getattr(operator, name), np.int32([7, 2, 3]), np.int32([2, 3, 3])
    for left, right in ((ops.constant(a), b), (a, ops.constant(b))):
        np.testing.assert_array_equal(function(left, right), function(a, b), strict=True)


def test_unary_operators_and_matmul():
    x = ops.constant([[-1.0, 2.0]])
    assert np.asarray(abs(-x) @ np.ones((2, 1), np.float32)).tolist() == [[3]]
    assert np.asarray(~(x > 0)).tolist() == [[True, False]]


@pytest.mark.parametrize(
    "index",
    [
        np.s_[1],
        np.s_[-1, ::-2],
        np.s_[..., 1:3],
        np.s_[None, :, None, 0],
        np.s_[5:, -9:2],
        np.s_[:, [2, -1, 0]],
        np.s_[..., [[0], [1]]],
        np.s_[1, np.array([True, False, True])],
        ARRAY % 5 == 0,
    ],
    ids=repr,
)
def test_indexing_matches_numpy_eagerly_and_in_graphs(index):
    np.testing.assert_array_equal(ops.constant(ARRAY)[index], ARRAY[index], strict=True)
    with ow.Graph().as_default() as graph:
        x = ops.placeholder("int32", [None, 3, 4])
        np.testing.assert_array_equal(ow.Session(graph).run(x[index], {x: ARRAY}), ARRAY[index])


def test_an_index_can_be_a_tensor_and_must_be_in_range():
    assert int(ops.constant(ARRAY)[ops.constant(1), 2, ops.constant(-1, "int64")]) == 23
    for index in (2, 1.5, [3]):
        with refused():
            ops.constant(ARRAY)[index]


def test_numpy_functions_take_eager_tensors():
    x = ops.constant([1.0, 4.0])
    assert (np.sum(x), np.sqrt(x).tolist(), np.isfinite(x).all()) == (5, [1, 2], True)
    assert isinstance(np.float32(2) * x, ow.Tensor) and isinstance(
        np.ones((1, 1)) @ x[None], ow.Tensor
    )


def test_dtypes_are_never_promoted():
    with refused("float32", "int32"):
        ops.constant(1.0) + ops.constant(1)
    with refused("1.5"):
        ops.constant(1) + 1.5


def test_an_eager_tensor_is_immutable_and_shares_no_memory_with_its_source():
    source = np.ones(2, np.float32)
    tensor = ops.constant(source)
    source[0] = 5
    tensor.numpy()[1] = 5
    assert np.from_dlpack(tensor).tolist() == [1, 1]
    assert not np.asarray(tensor).flags.writeable


def test_a_symbolic_tensor_explains_why_it_has_no_value(graph):
    x = ops.placeholder("bool", [], "x")
    with refused("'x:0'", "test_tensors.py:", "opweave.cond", "opweave.while_loop"):
        bool(x)
    with refused("Session.run"):
        np.asarray(x)


def test_raw_ops_take_inputs_by_name_and_return_named_outputs():
    result = ops.raw.TopKV2(input=[1.0, 3.0], k=1)
    assert (result.values.numpy().tolist(), result.indices.numpy().tolist()) == ([3], [1])
    with refused("Did you mean 'sorted'"):
        ops.raw.TopKV2([1.0], 1, sort=True)
    assert not hasattr(ops.raw, "NoSuchOp")


def test_operators_on_a_ref_suit_the_dtype_of_its_value(graph):
    flag, text = (ops.raw.VariableV2(shape=[], dtype=dtype) for dtype in ("bool", "string"))
    results = flag & True, True | flag, flag ^ True, text + "a"
    assert [x.op.type for x in results] == ["LogicalAnd", "LogicalOr", "NotEqual", "Add"]
