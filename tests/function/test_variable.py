import copy
import pickle

import numpy as np
import pytest

import opweave as ow
from opweave import ops
from support.graphs import refused


def test_a_variable_is_read_wherever_a_tensor_is_expected():
    variable = ow.Variable([1.0, 2.0])
    assert (2 * variable + variable[0]).numpy().tolist() == [3, 5]
    assert float(ops.reduce_sum(variable)) == 3 and np.asarray(variable).tolist() == [1, 2]


def test_a_value_that_was_read_does_not_change():
    variable = ow.Variable(1)
    before = variable.read_value()
    assert int(variable.assign_add(2).assign_sub(1)) == 2 and int(before) == 1


def test_a_variable_keeps_its_dtype_and_shape():
    variable = ow.Variable([1.0], name="weight")
    for value in ([1.0, 2.0], ops.constant([1])):
        with refused():
            variable.assign(value)
    assert variable.numpy().tolist() == [1]


def test_a_traced_function_sees_each_assignment():
    weight = ow.Variable(0.0)
    apply = ow.trace(lambda x: x * weight)
    for value in range(6):
        weight.assign(value)
        assert [float(apply(np.float32(2))) for _ in range(4)] == [2 * value] * 4


def test_a_graphs_variable_has_a_value_in_each_session(graph):
    count = ow.Variable(1, name="count")
    step = ow.trace(lambda: count.assign_add(2))()
    first, second = ow.Session(graph), ow.Session(graph)
    first.run(count.initializer)
    assert (first.run(step), first.run(count.assign_add(1)), first.run(count)) == (3, None, 4)
    with refused("'count'", code=ow.Code.FAILED_PRECONDITION):
        second.run(count)


def test_an_eager_variable_cannot_enter_a_plain_graph():
    variable = ow.Variable(1.0)
    with ow.Graph().as_default(), refused("freeze"):
        variable + 1


def test_a_fetched_variable_is_not_confused_with_a_node_named_like_its_read(graph):
    variable = ow.Variable(1.0, name="v")
    ow.ops.constant(2.0, name="v/read")
    session = ow.Session(graph)
    session.run(variable.initializer)
    assert session.run(variable) == 1


MATRIX = np.arange(1, 13, dtype=np.float32).reshape(4, 3)
COMBINERS = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "div": np.divide,
    "min": np.minimum,
    "max": np.maximum,
}


@pytest.mark.parametrize("run", [lambda f: f, ow.trace])
@pytest.mark.parametrize("name", COMBINERS)
def test_scatter_updates_combine_repeated_indices(run, name):
    variable, expected = ow.Variable(MATRIX), MATRIX.copy()
    rows, updates = [2, 0, 2], np.full((3, 3), 4, np.float32)
    run(lambda: getattr(variable, f"scatter_{name}")(rows, updates))()
    COMBINERS[name].at(expected, rows, updates)
    if name not in ("mul", "div"):
        run(lambda: getattr(variable, f"scatter_nd_{name}")([[1, 2], [3, 0]], [7, 8]))()
        COMBINERS[name].at(expected, ([1, 3], [2, 0]), [7, 8])
    assert variable.numpy().tolist() == expected.tolist()


def test_a_scatter_out_of_range_changes_nothing():
    variable = ow.Variable([1, 2, 3]).scatter_update([0], [5]).scatter_nd_update([[2]], [6])
    with refused():
        variable.scatter_update([1, 3], [0, 0])
    assert variable.numpy().tolist() == [5, 2, 6]


@pytest.mark.parametrize("run", [lambda f: f, ow.trace])
@pytest.mark.parametrize(
    "index",
    [
        *np.s_[1, -1, 1:3, ::-2],
        np.s_[..., 1],
        np.s_[None, 2, 1:],
        [3, -4],
        np.s_[:, [0, 2]],
        MATRIX > 6,
    ],
)
def test_assignment_to_a_part_is_numpys(run, index):
    variable, expected = ow.Variable(MATRIX), MATRIX.copy()

    def change(target, assign):
        assign(target, -target[index])
        target[index] += 1
        target[0, 0] = 9

    run(lambda: change(variable, lambda v, x: v[index].assign(x)))()
    change(expected, lambda array, x: array.__setitem__(index, x))
    assert variable.numpy().tolist() == expected.tolist()


def test_only_a_variables_slice_can_be_assigned(graph):
    variable = ow.Variable([1, 2, 3])
    assert not hasattr(variable[1:] + 1, "assign") and not hasattr(variable[1:][0], "assign")
    with refused("v[index].assign(x)"):
        variable[0] = 1
    session = ow.Session(graph)
    session.run(variable.initializer)
    session.run(variable[1:].assign(0))
    assert session.run(variable).tolist() == [1, 0, 0]


def test_an_open_shape_lets_assignments_change_the_size():
    seen = ow.Variable(lambda: [0], shape=[None])
    append = ow.trace(lambda x: seen.assign(ops.concat([seen, x], 0)))
    for step in range(1, 6):
        append(np.int32([step]))
    assert seen.numpy().tolist() == [0, 1, 2, 3, 4, 5]
    with refused():
        seen.assign([[1]])


class Tagged(ow.Variable):
    def __init__(self, tags):
        super().__init__(["a", "b"], trainable=False, name="words", shape=[None])
        self.tags = tags


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_a_copy_is_independent_and_keeps_ties(clone):
    tagged, plain = Tagged(["x"]), ow.Variable(1.0)
    first, second, number = clone([tagged, tagged, plain])
    tagged.assign(["c"]), tagged.tags.clear(), plain.assign(2)
    assert first is second and type(first) is Tagged and float(number) == 1
    assert (first.name, first.trainable, first.shape) == ("words", False, tagged.shape)
    assert (first.numpy().tolist(), first.tags) == ([b"a", b"b"], ["x"])


def test_the_repr_shows_the_value_and_adds_no_op():
    variable = ow.Variable([1.0, 2.0], trainable=False, name="w")
    shown = []
    concrete = ow.trace(lambda: shown.append(repr(variable))).get_concrete_function()
    assert shown == ["<Variable 'w' float32[2] trainable=False: [1., 2.]>"]
    assert len(concrete.graph) == 0 and len(repr(ow.Variable(np.zeros((99, 99))))) < 400


def test_a_dtype_is_not_taken_for_trainable():
    with pytest.raises(ow.InvalidArgumentError, match="'trainable', not 'float64'"):
        ow.Variable(1.0, "float64")
