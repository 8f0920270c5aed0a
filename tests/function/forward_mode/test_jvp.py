"""jvp's arguments, results and memory."""

import weakref

import numpy as np
import pytest

import opweave as ow
from opweave import ops
from opweave.ops import raw

in_each_mode = pytest.mark.parametrize("mode", [lambda f: f, ow.trace], ids=["eager", "traced"])


@in_each_mode
def test_nested_arguments_results_and_aux(mode):
    def f(pair, y):
        return {"product": pair[0] * pair[1] * y, "count": 3, "fixed": 1.0}, (y + 1, None)

    run = mode(lambda y: ow.jvp(f, ((2.0, y), y), ((1.0, None), 10.0), has_aux=True))
    values, tangents, aux = run(ops.constant(3.0))
    assert {k: float(x) for k, x in values.items()} == {"product": 18, "count": 3, "fixed": 1}
    assert {k: float(x) for k, x in tangents.items()} == {"product": 69, "count": 0, "fixed": 0}
    assert (float(aux[0]), aux[1]) == (4, None)


@in_each_mode
def test_a_variable_is_followed_wherever_it_is_read(mode):
    w = ow.Variable([1.0, 2.0])
    cubed = ow.trace(
        lambda: ow.while_loop(
            lambda i, _: i < 3, lambda i, y: (i + 1, y * w), (0, [1.0, 1.0] * w / w)
        )[1]
    )
    assert mode(lambda: ow.jvp(lambda _: cubed(), (w,), ([1.0, 1.0],))[1])().numpy().tolist() == [
        3,
        12,
    ]


@in_each_mode
def test_nested_calls_keep_their_tangents_apart(mode):
    def derivative(f, x):
        return ow.jvp(f, (x,), (1.0,))[1]

    def outer(x):
        return x * derivative(lambda y: x + y, x)

    assert float(mode(lambda x: derivative(outer, x))(ops.constant(5.0))) == 1


@in_each_mode
def test_effects_and_draws_happen_once(mode):
    calls = ow.Variable(0)

    def step(i, y):
        calls.assign_add(1)
        return i + 1, y * ops.random_uniform([], 1, 2)

    def f(x):
        return ow.while_loop(lambda i, _: i < 3, step, (0, x))[1]

    value, tangent = mode(lambda x: ow.jvp(f, (x,), (x,)))(ops.constant(2.0))
    assert (float(tangent), int(calls)) == (pytest.approx(float(value)), 3)


def test_eagerly_python_may_branch_on_values():
    def f(x):
        return x * x if x > 0 else -x

    assert [float(ow.jvp(f, (x,), (1.0,))[1]) for x in (3.0, -3.0)] == [6, -1]


def test_eagerly_it_keeps_no_intermediate_value():
    def f(x):
        first = ops.sin(x)
        gone = weakref.ref(first)
        first = ops.sin(first)
        assert gone() is None
        return first

    ow.jvp(f, (1.0,), (1.0,))


@in_each_mode
def test_an_op_with_no_gradient_is_refused_only_if_it_matters(mode):
    @ow.custom_gradient
    def shuffled_sum(x):
        return ops.reduce_sum(ops.random_shuffle(x)), lambda grad: grad * ops.ones_like(x)

    x = ops.constant([1.0, 2.0])
    assert float(mode(lambda x: ow.jvp(shuffled_sum, (x,), (x,))[1])(x)) == 3

    def in_loop(x):
        return ow.while_loop(
            lambda i, _: i < 2, lambda i, y: (i + 1, ops.random_shuffle(y)), (0, x)
        )[1]

    for f in (ops.random_shuffle, in_loop):
        with pytest.raises(ow.NotFoundError, match="RandomShuffle"):
            mode(lambda x, f=f: ow.jvp(f, (x,), (x,)))(x)


@in_each_mode
def test_a_constant_with_an_infinite_slope_gives_no_nan(mode):
    def f(x):
        return ow.cond(x > 0, lambda: (x, ops.zeros([])), lambda: (-x, ops.ones([])))

    def g(x):
        return (pair := f(x))[0] + ops.sqrt(pair[1]) + raw.StopGradient(x)

    assert float(mode(lambda x: ow.jvp(g, (x,), (1.0,))[1])(ops.constant(1.0))) == 1


def test_a_value_cannot_leave_through_numpy():
    with pytest.raises(ow.FailedPreconditionError, match="no gradient would pass"):
        ow.jvp(lambda x: ops.constant(np.sin(x)), (1.0,), (1.0,))


@pytest.mark.parametrize(
    ("primals", "tangents", "message"),
    [
        (1.0, 1.0, r"jvp\(f, \(x,\), \(dx,\)\)"),
        ((1.0,), (1.0, 2.0), "tangents: should nest like"),
        ((1.0,), ([1.0, 2.0],), r"like its primal, float32\[\]"),
        ((1.0,), (ops.constant(1.0, "float64"),), r"but got float64\[\]"),
        ((1,), (1,), "int32 has no gradient"),
    ],
)
def test_bad_arguments_are_explained(primals, tangents, message):
    with pytest.raises(ow.InvalidArgumentError, match=message):
        ow.jvp(ops.sin, primals, tangents)
