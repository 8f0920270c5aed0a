"""A tape around a traced call runs whole functions, and gives what it gives op by op."""

import gc
import weakref
from itertools import product

import numpy as np
import pytest

import opweave as ow
from opweave import ops
from opweave.eager.handler import EagerHandler
from support.native_checks import noise


@pytest.fixture
def applied(monkeypatch):
    """The ops that run eagerly, with 'call' for a function."""
    seen, apply = [], EagerHandler.apply

    def record(self, op_type, *rest):
        seen.append(op_type if isinstance(op_type, str) else "call")
        return apply(self, op_type, *rest)

    monkeypatch.setattr(EagerHandler, "apply", record)
    return seen


def layers(w, x):
    hidden = ow.trace(lambda x: ops.tanh(x @ w))(x)
    return hidden, ops.reduce_sum(ops.sin(hidden @ w)), ops.sqrt(0 * x)


def recurrent(w, x):
    states = ow.scan(lambda h, row: ops.tanh(h @ w + row), x, ops.zeros([1, 3]))
    return ops.reduce_sum(states), ops.reduce_sum(states * states)


def first_order(call, w, x):
    with ow.GradientTape() as tape:
        tape.watch(x)
        results = call(x)
    return tape.gradient(results[1], [w, x])


def both_results(call, w, x):
    with ow.GradientTape() as tape:
        results = call(x)
    return [tape.gradient(results[:2], w)]


def between_results(call, w, x):
    with ow.GradientTape() as tape:
        results = call(x)
    return tape.gradient(results[:2], [results[0], w])


def two_tapes(call, w, x):
    with ow.GradientTape() as outer:
        with ow.GradientTape() as inner:
            y = call(x)[1]
        penalty = ops.reduce_sum(inner.gradient(y, w) ** 2) + y
    return [outer.gradient(penalty, w)]


def one_tape_thrice(call, w, x):
    with ow.GradientTape(persistent=True) as tape:
        slope = tape.gradient(call(x)[1], w)
        curvature = tape.gradient(slope, w)
    return [slope, curvature, tape.gradient(curvature, w)]


def jacobian(call, w, x):
    with ow.GradientTape() as tape:
        y = call(x)[0] * ops.ones(3)
    return [tape.jacobian(y, w)]


QUESTIONS = [first_order, both_results, between_results, jacobian, two_tapes, one_tape_thrice]


@pytest.mark.parametrize(
    ("network", "question"), [*product([layers], QUESTIONS), *product([recurrent], QUESTIONS[:-1])]
)
def test_answers_are_those_of_the_untraced_function(network, question):
    w, x = ow.Variable(noise(3, 3, scale=0.5)), ops.constant(noise(4, 3))
    expected = question(lambda x: network(w, x), w, x)
    actual = question(ow.trace(lambda x: network(w, x)), w, x)
    for ours, theirs in zip(actual, expected, strict=True):
        np.testing.assert_allclose(ours, theirs, 1e-4, 1e-5, equal_nan=False)


@pytest.mark.parametrize("network", [layers, recurrent])
def test_a_step_is_two_calls(applied, network):
    w, x = ow.Variable(noise(3, 3)), ops.constant(noise(4, 3))
    call = ow.trace(lambda x: network(w, x))
    first_order(call, w, x)
    applied.clear()
    first_order(call, w, x)
    assert applied.count("call") == 2
    assert len(applied) <= 4  # The others make the seed.


def test_effects_happen_once_and_gradients_use_the_values_that_were_read():
    w, calls = ow.Variable([1.0, 2.0]), ow.Variable(0)

    @ow.trace
    def noisy():
        calls.assign_add(1)
        return w * w * ops.random_uniform([2])

    with ow.GradientTape() as tape:
        y = noisy()
    w.assign([5.0, 5.0])
    np.testing.assert_allclose(tape.gradient(y, w), 2 * y.numpy() / [1, 2], 1e-6)
    assert int(calls) == 1


def test_an_op_without_a_gradient_matters_only_on_the_path_asked_for():
    w = ow.Variable([1.0, 2.0])
    call = ow.trace(lambda: (w * 3, ops.raw.PreventGradient(w)))
    with ow.GradientTape(persistent=True) as tape:
        plain, blocked = call()
    assert tape.gradient(plain, w).numpy().tolist() == [3, 3]
    with pytest.raises(ow.Error, match="PreventGradient"):
        tape.gradient(blocked, w)


def test_the_split_does_not_keep_its_function_alive():
    w = ow.Variable(2.0)
    call = ow.trace(lambda: w * w).get_concrete_function()
    with ow.GradientTape() as tape:
        y = call()
    assert float(tape.gradient(y, w)) == 4
    graph = weakref.ref(call.graph)
    del call
    gc.collect()
    assert graph() is None
