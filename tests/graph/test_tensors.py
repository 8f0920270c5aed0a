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
        np.s_[[1, 0], [[2], [-1]]],
        np.s_[:, [1, 0], [2, -1]],
        np.s_[[1, 0], :, [2, -1]],
        np.s_[0, 1:, [2, -1]],
        np.s_[None, [1], ..., None, 2],
        np.s_[:, [1], ..., [2]],
        np.s_[..., ARRAY[0] % 2 == 0],
        np.s_[np.array([True, False]), ::2, [0, 3]],
        np.s_[:, True],
        np.array(False),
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


def test_a_mask_must_fit_the_axes_that_it_covers(graph):
    x, mask = ops.placeholder("int32", [None, 3, 4]), ops.placeholder("bool", [None, None])
    with pytest.raises(IndexError, match="cannot cover"):
        x[:, np.ones(2, bool)]
    with refused():
        ow.Session(graph).run(x[mask], {x: ARRAY, mask: np.ones((2, 2), bool)})


@pytest.mark.parametrize("name", ["isub", "iadd", "imul", "itruediv", "ipow", "imatmul"])
def test_augmented_assignment_changes_a_numpy_array(name):
    function, other = getattr(operator, name), np.float32([[1, 2], [3, 4]])
    for operand in (ops.constant(other), ow.Variable(other)):
        array = other + 1
        assert function(array, operand) is array
        np.testing.assert_array_equal(array, function(other + 1, other), strict=True)


def test_augmented_assignment_to_an_array_is_refused_where_it_would_lose_something():
    array = np.zeros(2, np.float32)
    with refused("no value"):
        ow.trace(lambda x: operator.isub(array, x))(np.ones(2, np.float32))
    with refused("no gradient would pass", code=ow.Code.FAILED_PRECONDITION):
        ow.grad(lambda x: operator.isub(array, x))(1.0)
    with refused("cannot write into a tensor"):
        np.negative(array, out=ops.constant(array))
    assert not array.any()


@pytest.mark.parametrize("name", ["add", "truediv", "pow", "eq", "lt", "matmul"])
def test_operators_promote_within_a_kind(name):
    function = getattr(operator, name)
    for narrow, wide in (("float32", "float64"), ("uint8", "int32")):
        a, b = np.array([1, 2], narrow), np.array([2, 2], wide)
        for pair in ((a, b), (b, a)):
            np.testing.assert_array_equal(
                function(*map(ops.constant, pair)), function(*pair), strict=True
            )


def test_operators_work_in_dtypes_that_tensorflows_ops_lack(graph):
    def compute(x):
        return [-x, abs(x), x**x, 3**x, x @ x, x << 8, x >> x, 1 << x]

    value, x = np.uint8([3, 200]), ops.placeholder("uint8", [None])
    np.testing.assert_equal(ow.Session(graph).run(compute(x), {x: value}), compute(value))
    lacking = ("Neg", "Abs", "Pow", "MatMul")
    assert not [op for op in graph if op.type in lacking and op.get_attr("T") == "uint8"]


def test_dtypes_are_never_promoted_to_another_kind():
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
