import numpy as np
import pytest

import opweave as ow
from opweave import ops
from support.graphs import refused

X = np.float32([[1, 2, 3], [3, 6, 9]])


class Lazy(ow.Module):
    def __init__(self, initial):
        self.initial, self.w = initial, None

    def plain(self, x):
        if self.w is None:
            self.w = ow.Variable(self.initial(x))
        return x * self.w

    traced = ow.trace(plain)


@pytest.mark.parametrize(
    "initial",
    [
        lambda x: np.full(x.shape[-1], 2, np.float32),
        lambda x: ops.ones(ops.shape(x)[1:]) * 2,
        lambda x: ops.zeros_like(x[0]) + 2,
        lambda x: 1 / ops.reduce_mean(x, axis=0),
        lambda x: lambda: ow.trace(lambda y: y + 1)(x[0]),
    ],
)
@pytest.mark.parametrize(
    "call",
    [
        lambda layer: layer.traced,
        lambda layer: ow.trace(lambda x: layer.traced(x + 0)),
        lambda layer: ow.trace(lambda x: ow.cond(x[0, 0] > 0, lambda: layer.plain(x), lambda: x)),
    ],
)
def test_a_layer_builds_itself_in_its_first_trace_as_it_does_eagerly(initial, call):
    eager, layer = Lazy(initial), Lazy(initial)
    function = call(layer)
    for x in (X, X + 1, X + 2):
        np.testing.assert_allclose(function(x), eager.plain(ops.constant(x)), rtol=1e-6)
    assert len(layer.variables) == 1 and function.trace_count == 2


def test_static_shapes_suffice_under_an_input_signature():
    layer = Lazy(lambda x: ops.ones(ops.shape(x)[1:]) + ops.zeros_like(x[0]))
    function = ow.trace(layer.plain, input_signature=[ow.TensorSpec([None, 3])])
    assert function.get_concrete_function().variables[0] is layer.w
    assert function(X).numpy().tolist() == X.tolist()


def test_the_first_call_runs_what_the_first_trace_did():
    state = []

    @ow.trace
    def count():
        if not state:
            state.append(ow.Variable(0))
            state[0].assign(10)
        return state[0].assign_add(1)

    assert [int(count()) for _ in range(3)] == [11, 12, 13]
    state.clear()
    with refused("only a call"):
        ow.trace(count.python_function).get_concrete_function()


def test_a_random_initial_value_is_drawn_once():
    state, generator, twin = [], ow.Generator.from_seed(1), ow.Generator.from_seed(1)

    @ow.trace
    def build():
        if state:
            return 0.0
        value = ops.random_normal([4]) + generator.normal([4])
        state.extend([ow.Variable(value), ow.Variable(-value)])
        return ops.reduce_sum(abs(state[0] - value) + abs(state[1] + value))

    twin.normal([4])
    assert float(build()) == 0 and np.array_equal(generator.state, twin.state)


def test_a_tape_in_the_trace_follows_the_new_variable():
    layer = Lazy(lambda x: ops.ones([3]))

    @ow.trace
    def step(x):
        with ow.GradientTape() as tape:
            loss = ops.reduce_sum(layer.plain(x))
        return tape.gradient(loss, layer.trainable_variables)[0]

    assert step(X).numpy().tolist() == step(X).numpy().tolist() == [4, 8, 12]


def test_in_a_graph_the_variable_belongs_to_the_graph(graph):
    layer = Lazy(lambda x: ops.fill([3], 2.0))
    y = layer.traced(ops.constant(X))
    session = ow.Session(graph)
    session.run(layer.w.initializer)
    assert session.run(y).tolist() == (2 * X).tolist()


def test_what_cannot_be_created_is_refused():
    with refused("each time", "'again'"):
        ow.trace(lambda: ow.Variable(1.0, name="again"))()
    with refused("has no value yet", __file__):
        Lazy(lambda x: x[0]).traced.get_concrete_function(ow.TensorSpec([2, 3]))
    total = ow.Variable(1.0)
    with refused("changes first"):
        Lazy(lambda x: ow.trace(lambda: total.assign_add(1))() * 0 + total).traced(X)
    assert float(total) == 1
    with ow.Graph().as_default(), refused("beforehand"):
        ow.cond(ops.placeholder("bool", []), lambda: ow.Variable(1.0), lambda: 1.0)
