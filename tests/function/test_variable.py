import numpy as np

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


def test_a_variable_cannot_be_created_in_a_trace():
    with refused("beforehand"):
        ow.trace(lambda: ow.Variable(1.0))()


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
