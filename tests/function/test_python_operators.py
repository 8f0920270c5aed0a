"""Operators and protocols give what numpy gives, eagerly and traced, or are refused."""

import collections
import copy
import fractions
import math
import operator

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import opweave as ow
from opweave import ops
from support.graphs import refused

BITWISE = ["and_", "or_", "xor", "lshift", "rshift"]
ARITHMETIC = ["add", "sub", "mul", "truediv", "floordiv", "mod", "pow", *BITWISE]
COMPARISONS = ["lt", "le", "gt", "ge", "eq", "ne"]
AUGMENTED = [f"i{name.rstrip('_')}" for name in [*ARITHMETIC, "matmul"]]
OPERANDS = {
    "number": lambda a: a[0].item(),
    "numpy scalar": lambda a: a[0],
    "array": np.array,
    "list": np.ndarray.tolist,
    "tuple": lambda a: tuple(a.tolist()),
    "deque": lambda a: collections.deque(a.tolist()),
    "range": lambda a: range(1, 4),
    "shape": lambda a: ow.TensorShape(a.astype(int)),
    "tensor": ops.constant,
    "variable": ow.Variable,
}
small = st.lists(st.integers(1, 4), min_size=3, max_size=3)


def under_a_tape(function):
    def taped(*args):
        with ow.GradientTape():
            return function(*args)

    return taped


def ways_to_run(function):
    return function, ow.trace(function), ow.trace(under_a_tape(function))


@pytest.mark.parametrize("kind", OPERANDS)
@settings(max_examples=25, derandomize=True, deadline=None, database=None)
@given(
    name=st.sampled_from([*ARITHMETIC, *COMPARISONS, "eq", "ne", "divmod"]),
    holder=st.sampled_from([ops.constant, ow.Variable]),
    dtype=st.sampled_from(["int32", "int64", "float32", "float64"]),
    values=st.tuples(small, small),
    is_reflected=st.booleans(),
)
def test_binary_operators(kind, name, holder, dtype, values, is_reflected):
    ours, theirs = np.array(values, "int32" if name in BITWISE else dtype)
    other, binary = OPERANDS[kind](theirs), getattr(operator, name, divmod)
    if kind == "shape" and name == "add" and is_reflected:
        return  # That joins shapes.
    function = (lambda x, y: binary(y, x)) if is_reflected else binary
    expected = function(ours, np.asarray(other).astype(ours.dtype))
    for run in ways_to_run(function):
        result = np.asarray(run(holder(ours), other))
        np.testing.assert_allclose(result, expected, rtol=1e-6)
        assert result.shape == np.shape(expected)


@pytest.mark.parametrize("holder", [ops.constant, ow.Variable])
@pytest.mark.parametrize(
    "function",
    [
        operator.neg,
        operator.pos,
        abs,
        len,
        list,
        copy.copy,
        copy.deepcopy,
        sum,
        lambda x: list(reversed(x)),
        lambda x: [round(item) for item in x],
        lambda x: x == None,  # noqa: E711
        lambda x: x != "text",
        lambda x: x == fractions.Fraction(5, 2),
        lambda x: {id(x): 1}[id(x)],
        lambda x: x[range(2)],
        lambda x: x + collections.deque(reversed(x)),
        lambda x: x[(2, 0),],
        lambda x: x[x > 0],
        lambda x: x[None] @ x[:, None],
    ],
)
def test_protocols_that_need_no_value(function, holder):
    array = np.float32([2.5, -1.5, 0.25])
    for run in ways_to_run(function):
        if holder is ow.Variable and function in (copy.copy, copy.deepcopy) and run is not function:
            with refused("beforehand"):
                run(holder(array))
        else:
            np.testing.assert_array_equal(run(holder(array)), function(array))


@pytest.mark.parametrize("holder", [ops.constant, ow.Variable])
@pytest.mark.parametrize(
    "function",
    [
        *(bool, int, float, complex, operator.index, np.sqrt, np.sum),
        *(math.floor, math.ceil),
        lambda x: f"{x:03d}",
        lambda x: "abcd"[x],
        lambda x: list(range(x)),
    ],
)
def test_protocols_that_need_a_value_name_the_line_in_a_trace(function, holder):
    assert function(holder(2)) == function(np.array(2))
    with refused("test_python_operators.py:"):
        ow.trace(lambda x: function(x))(holder(2))


@pytest.mark.parametrize("holder", [ops.constant, ow.Variable])
def test_membership_and_extremes_are_converted(holder):
    def function(x):
        return [x in [1, 2], x in (1, 3), 2 in x, 3 in x, max(x, 1) + 0]

    for run in (function, ow.trace(function)):
        assert [int(y) for y in run(holder(2))] == [1, 0, 1, 0, 2]


@pytest.mark.parametrize("name", AUGMENTED)
def test_augmented_assignment_to_a_variable_is_refused(name):
    variable = ow.Variable([[2]])
    for run in ways_to_run(lambda v: getattr(operator, name)(v, [[3]])):
        with refused("would not update", "assign", "test_python_operators.py:"):
            run(variable)
        tensor = ops.constant([[2]])
        expected = getattr(operator, name.removeprefix("i"), None) or getattr(
            operator, f"{name[1:]}_"
        )
        assert float(run(tensor)) == expected(np.array([[2]]), [[3]]).item()
        assert int(tensor) == int(variable) == 2


@pytest.mark.parametrize(
    "function",
    [lambda x: operator.setitem(+x, 0, 1), lambda x: pow(x, 2, 3), lambda x: round(x, 1)],
)
def test_what_has_no_op_is_refused(function):
    for run in ways_to_run(function):
        for x in (ops.constant([1]), ow.Variable([1])):
            with refused("test_python_operators.py:"):
                run(x)


def test_an_index_of_floats_or_a_short_mask_is_refused():
    with refused("integers or bools"):
        ops.constant([1, 2])[[0.5]]
    specs = [ow.TensorSpec([None]), ow.TensorSpec([None], "bool")]
    select = ow.trace(lambda x, mask: x[mask], input_signature=specs)
    assert select([1, 2], [False, True]).numpy().tolist() == [2]
    with refused():
        select([1, 2, 3], [False, True])


def test_a_long_integer_is_not_rounded_through_a_float():
    for function in (math.floor, math.ceil, math.trunc, round):
        assert int(function(ops.constant(2**53 + 1))) == 2**53 + 1


def test_an_unknown_size_is_not_compared_as_unequal():
    with refused("None"):
        ow.trace(lambda x: ops.shape(x) == x.shape).get_concrete_function(ow.TensorSpec([None]))


def test_equality_defers_to_an_object_that_knows_better():
    assert ops.constant(1.0) == pytest.approx(1.0)


def test_tensors_and_variables_are_keys_by_identity():
    a, b, c = ow.Variable(1.0), ow.Variable(1.0), ops.constant(1.0)
    assert [{a: 1, b: 2, c: 3}[key] for key in (a, b, c)] == [1, 2, 3] and b not in {a, c}


def test_a_graphs_variables_compare_as_objects_outside_a_trace(graph):
    a, b = ow.Variable(1.0), ow.Variable(1.0)
    assert [a, b].index(b) == 1
    session = ow.Session(graph)
    session.run([a.initializer, b.initializer])
    assert session.run(ow.trace(lambda: a == b)())


@pytest.mark.parametrize("duplicate", [copy.copy, copy.deepcopy])
def test_a_copy_of_a_variable_is_its_own_and_one_of_a_tensor_keeps_its_gradient(duplicate):
    original = ow.Variable(1.0, trainable=False)
    other = duplicate(original).assign_add(1.0)
    assert (float(original), float(other), other.trainable) == (1, 2, False)
    assert float(ow.grad(lambda x: duplicate(x) * x)(3.0)) == 6


@pytest.mark.parametrize("dtype", ["float16", "float64"])
@pytest.mark.parametrize("rest", [(), (None, None, None)])
def test_a_custom_gradient_function_sees_pythons_values_as_they_are(dtype, rest):
    @ow.custom_gradient
    def scaled(factor, power, mode, x):
        assert (factor, power, mode) == (0.1, 2, None)
        return x**power * factor, lambda grad: (*rest, grad * factor)

    expected = np.array(0.1, dtype)
    for run in ways_to_run(ow.value_and_grad(lambda x: scaled(0.1, 2, None, x))):
        for result in run(np.ones((), dtype)):
            np.testing.assert_array_equal(result, expected, strict=True)
    double = ow.custom_gradient(lambda x: (x * 2, lambda grad: grad))
    assert [float(run(1.5)) for run in ways_to_run(double)] == [3, 3, 3]
