"""Gradients through calls, branches and loops, however they nest."""

import numpy as np
import pytest

import opweave as ow
from opweave import ops
from opweave.ops import raw
from support.gradient_checks import (
    GradientGraph,
    assert_all_close,
    check_against_differences,
    noise,
    pulled_back,
    weights_for,
)

X, W = noise(np.zeros((2, 3)), 1), noise(np.zeros((3, 3)), 2) / 2


def layer(x, w):
    return ops.tanh(x @ w)


def nested_calls(x, w):
    inner = ow.trace(layer)
    return ow.trace(lambda x: (inner(inner(x, w), w), x, ops.argmax(x), x * 2))(x)[:3]


def branch(x, w, sign=1):
    return ow.cond(sign * x[0, 0] > 0, lambda: ops.exp(layer(x, w)), lambda: ops.sin(x) * x)


def other_branch(x, w):
    return branch(x, w, -1)


def cases(x, w):
    branches = [lambda: x, lambda: layer(x, w), lambda: ops.zeros_like(x)]
    first = ops.cast(x[0, 0] > 100, "int32")
    return [ow.switch_case(first + index, branches) for index in range(3)]


def loop(x, w, steps=3):
    return ow.while_loop(lambda i, h: i < steps, lambda i, h: (i + 1, layer(h, w) + x), (0, x))[1]


def loop_that_never_runs(x, w):
    return loop(x, w, 0)


def loop_until_large(x, w):
    return ow.while_loop(lambda h: ops.reduce_sum(h * h) < 30, lambda h: h * 1.5 + layer(h, w), [x])


def variables_that_take_turns(x, w):
    def step(i, a, b, c, unused):
        return i + 1, ops.sin(b), layer(c, w), a * x, unused + a

    zeros = ops.zeros_like(x)
    return ow.while_loop(lambda i, *_: i < 4, step, (0, zeros + 1, zeros, zeros, zeros))[1]


def growing_loop(x, w):
    def step(i, rows):
        return i + 1, ops.concat([rows * 0.5, layer(rows[-1:], w)], 0)

    return ow.while_loop(lambda i, _: i < 3, step, (0, x), ([], [None, None]))[1]


def nested_loops(x, w):
    return ow.while_loop(lambda i, h: i < 3, lambda i, h: (i + 1, loop(h, w, i) / 2), (0, x))[1]


def branch_in_loop(x, w):
    def step(i, h):
        return i + 1, ow.cond(i % 2 > 0, lambda: ow.trace(layer)(h, w), lambda: ops.sin(h) * x)

    return ow.while_loop(lambda i, _: i < 3, step, (0, x))[1]


def loop_in_branch(x, w):
    return [ow.cond(s * x[0, 0] > 0, lambda: loop(x, w, 2), lambda: x * x) for s in (1, -1)]


def scanned(x, w):
    return ow.scan(lambda h, row: layer(h[None], w)[0] * row, x, w[0], reverse=True)


PROGRAMS = [
    *(nested_calls, branch, other_branch, cases, loop, loop_that_never_runs, loop_until_large),
    *(variables_that_take_turns, growing_loop, nested_loops, branch_in_loop, loop_in_branch),
    scanned,
]
every_program = pytest.mark.parametrize("program", PROGRAMS)


def second_order(program):
    return pulled_back(program, 2), [X, W, *weights_for(program, [X, W])]


@every_program
def test_a_tape_around_a_traced_function_matches_finite_differences(program):
    check_against_differences(ow.trace(program), [X, W], order=2)


@every_program
@pytest.mark.parametrize("knowledge", ["shapes", "nothing"])
def test_graph_gradients_equal_those_of_plain_python(program, knowledge):
    GradientGraph(program, [X, W], knowledge).check_equals_eager()


@every_program
def test_second_derivatives_in_a_graph_equal_those_of_plain_python(program):
    GradientGraph(*second_order(program)).check_equals_eager()


def test_third_derivative_through_a_traced_loop():
    def fifth_power(x):
        return ow.while_loop(lambda i, y: i < 4, lambda i, y: (i + 1, y * x), (0, x))[1]

    assert float(ow.trace(ow.grad(ow.grad(ow.grad(fifth_power))))(ops.constant(2.0))) == 240


@every_program
def test_a_loaded_graph_has_the_same_gradients(program, tmp_path):
    built = GradientGraph(program, [X, W], "ranks")
    (tmp_path / "forward.pb").write_bytes(built.forward_only.SerializeToString())
    graph = ow.load(tmp_path / "forward.pb").graph
    ys, xs, weights = (
        [graph[x.name] for x in part] for part in (built.ys, built.xs, built.weights)
    )
    names = [x.name for x in ow.gradients(ys, xs, weights, unconnected_gradients="zero")]
    ow.save(graph, tmp_path / "both.pb")
    with ow.load(tmp_path / "both.pb").session() as session:
        assert_all_close(session.run(names, built.feeds), built.eager)


def test_a_loop_variable_that_is_stopped_counts_only_in_the_first_step():
    def total(x):
        step = lambda i, x, y: (i + 1, ops.stop_gradient(x), y + x)  # noqa: E731
        return ow.while_loop(lambda i, *_: i < 3, step, (0, x, 0.0))[2]

    assert float(ow.trace(ow.grad(total))(ops.constant(1.0))) == 1


WRAPPERS = {
    "call": lambda f, x: ow.trace(f)(x),
    "branch": lambda f, x: ow.cond(x[0] > 0, lambda: f(x), lambda: x),
    "loop": lambda f, x: ow.while_loop(lambda i, y: i < 1, lambda i, y: (i + 1, f(y)), (0, x))[1],
}


@pytest.mark.parametrize("wrapper", WRAPPERS)
@pytest.mark.parametrize("mode", [lambda f: f, ow.trace], ids=["eager", "traced"])
def test_effects_and_random_draws_happen_once(wrapper, mode):
    calls, scale = ow.Variable(0), ow.Variable(2.0)

    def noisy(x):
        calls.assign_add(1)
        y = x * ops.random_uniform([8]) * scale
        scale.assign(4.0)
        return y

    def step(x):
        with ow.GradientTape() as tape:
            tape.watch(x)
            y = WRAPPERS[wrapper](noisy, x)
        return y, tape.gradient(y, (x, scale))

    y, (of_x, of_scale) = mode(step)(ops.ones([8]))
    np.testing.assert_allclose(of_x, y)
    assert float(of_scale) == pytest.approx(y.numpy().sum() / 2)
    assert int(calls) == 1


def switch_and_merge():
    with ow.Graph().as_default() as graph:
        x, w = ops.placeholder("float64", name="x"), ops.placeholder("float64", name="w")
        no, yes = raw.Switch(x, x > 0)
        y = raw.Merge([no * 3, yes * yes * raw.Switch(w, x > 0)[1]]).output
    return graph, ow.gradients(y, [x, w])


def test_switch_and_merge_send_the_gradient_down_the_branch_that_ran():
    graph, grads = switch_and_merge()
    with ow.Session(graph) as session:
        assert session.run(grads, {"x:0": 2, "w:0": 5}) == [20, 4]
        assert session.run(grads, {"x:0": -2, "w:0": 5}) == [3, 0]


@pytest.mark.tensorflow
@every_program
def test_tensorflow_runs_first_and_second_derivatives(program):
    GradientGraph(program, [X, W], "ranks").check_tensorflow_runs_it()
    GradientGraph(*second_order(program)).check_tensorflow_runs_it()


@pytest.mark.tensorflow
def test_tensorflow_runs_the_gradient_of_switch_and_merge():
    from support import oracle

    graph, grads = switch_and_merge()
    assert oracle.run(graph, [x.name for x in grads], {"x:0": -2, "w:0": 5}) == [3, 0]


@pytest.mark.tensorflow
def test_two_derivatives_of_a_loop_that_tensorflow_wrote_equal_its_own():
    import tensorflow as tf

    @tf.function
    def recurrent(x, w):
        def step(h, row):
            return tf.cond(row[0] > 0, lambda: tf.atan(h @ w) * row, lambda: tf.sin(h @ w))

        return tf.scan(step, x, w[:1])

    with tf.Graph().as_default() as theirs:
        x = tf.compat.v1.placeholder("float64", [None, 3], "x")
        w = tf.compat.v1.placeholder("float64", [3, 3], "w")
        y = tf.identity(recurrent(x, w), "y")
        ours = ow.Graph()
        ours.import_graph_def(theirs.as_graph_def().SerializeToString())
        first = tf.gradients(y, [x, w])
        expected = first + tf.gradients(first[1] ** 2, [x, w])
    feeds, xs = {"x:0": np.concatenate([X, -X]), "w:0": W}, [ours["x:0"], ours["w:0"]]
    first = ow.gradients(ours["y:0"], xs)
    actual = first + ow.gradients(first[1] ** 2, xs)
    with tf.compat.v1.Session(graph=theirs) as oracle, ow.Session(ours) as session:
        assert_all_close(session.run(actual, feeds), oracle.run(expected, feeds))
