"""vjp, jacobian and hessian, and a tape's Jacobians."""

import numpy as np
import pytest

import opweave as ow
from opweave import ops

rng = np.random.default_rng(0)
X, W = rng.normal(size=(4, 3)), rng.normal(size=(3, 2))
in_each_mode = pytest.mark.parametrize("mode", [lambda f: f, ow.trace], ids=["eager", "traced"])


def close(actual, expected):
    np.testing.assert_allclose(actual, np.float64(expected), 1e-9, 1e-12, strict=True)


@in_each_mode
def test_a_pullback_can_be_called_many_times(mode):
    def run(x):
        def f(x, w):
            return ({"y": x @ w["w"], "n": 1, "s": ops.reduce_sum(x)}, x + 1)

        _, pullback, aux = ow.vjp(f, x, {"w": W}, has_aux=True)
        return (
            pullback({"y": X[:, :2], "n": 0, "s": None}),
            pullback({"y": None, "n": None, "s": 2}),
            aux,
        )

    first, second, aux = mode(run)(X)
    close(first[0], X[:, :2] @ W.T)
    close(first[1]["w"], X.T @ X[:, :2])
    close(second[0], np.full_like(X, 2))
    close(second[1]["w"], 0 * W)
    close(aux, X + 1)


@in_each_mode
def test_jacobians_nest_as_results_and_then_arguments(mode):
    def f(x, w, *, scale):
        return ([x @ w * scale, ops.reduce_sum(x)], x)

    (of_product, of_sum), aux = mode(ow.jacobian(f, (0, 1), has_aux=True))(X, W, scale=2.0)
    close(of_product[0], 2 * np.einsum("ik,lj->ijkl", np.eye(4), W))
    close(of_product[1], 2 * np.einsum("ik,jl->ijkl", X, np.eye(2)))
    close(of_sum[0], np.ones_like(X))
    close(of_sum[1], 0 * W)
    close(aux, X)


@pytest.mark.parametrize("shape", [[3], [None], None])
def test_a_hessian_of_any_static_shape(shape):
    def f(x):
        return ops.reduce_sum(x**3) + ops.reduce_sum(x) ** 2

    traced = ow.trace(ow.hessian(f), input_signature=[ow.TensorSpec(shape, "float64")])
    close(traced(X[0]), np.diag(6 * X[0]) + 2)
    if shape == [3]:
        assert traced.get_concrete_function().outputs[0].shape == [3, 3]


def test_empty_results_and_arguments():
    assert ow.jacobian(lambda x: x[:0])(X[0]).shape == [0, 3]
    assert ow.jacobian(lambda x: ops.reduce_sum(x) + X[0])(X[0, :0]).shape == [3, 0]


def test_eagerly_python_may_branch_on_values():
    def f(x):
        return ops.reduce_sum(x**3 if x[0] > 0 else x**2)

    close(ow.hessian(f)(np.array([-1.0, 2.0])), 2 * np.eye(2))


@in_each_mode
def test_a_tape_gives_jacobians_for_variables_and_none_for_the_unconnected(mode):
    w, unused = ow.Variable(W), ow.Variable(W)

    def run(x):
        with ow.GradientTape(persistent=True) as tape:
            tape.watch(x)
            y = ops.tanh(x @ w)
        return (
            tape.jacobian(y, {"w": w, "unused": unused}),
            tape.jacobian(y, unused, "zero"),
            tape.batch_jacobian(y, x),
            tape.batch_jacobian(y, x * 1),
        )

    whole, zeros, by_row, unconnected = mode(run)(ops.constant(X))
    slope = 1 - np.tanh(X @ W) ** 2
    close(whole["w"], np.einsum("ij,ik,jl->ijkl", slope, X, np.eye(2)))
    close(zeros, np.zeros((4, 2, 3, 2)))
    close(by_row, slope[:, :, None] * W.T)
    assert (whole["unused"], unconnected) == (None, None)


@pytest.mark.parametrize("shape", [[None, 3], None])
def test_batch_jacobian_of_an_unknown_batch(shape):
    @ow.trace(input_signature=[ow.TensorSpec(shape, "float64")])
    def run(x):
        with ow.GradientTape() as tape:
            tape.watch(x)
            y = x @ W
        return tape.batch_jacobian(y, x)

    close(run(X), np.broadcast_to(W.T, (4, 2, 3)))


def test_a_jacobian_spends_a_tape_unless_it_is_refused():
    x = ops.constant(X)
    with ow.GradientTape() as tape:
        tape.watch(x)
        y = x[:2]
    with pytest.raises(ow.ShapeError, match="same first axis"):
        tape.batch_jacobian(y, x)
    with pytest.raises(ow.InvalidArgumentError, match="one floating tensor"):
        tape.jacobian([y, y], x)
    assert tape.jacobian(y, x).shape == [2, 3, 4, 3]
    with pytest.raises(ow.FailedPreconditionError):
        tape.jacobian(y, x)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: ow.jacobian(ops.argmax)(X), "results of real floats"),
        (lambda: ow.jacobian(ops.exp)(X * 1j), "real and imaginary parts"),
        (lambda: ow.jacobian(ops.exp, 1)(X), "gradient of argument 1"),
        (lambda: ow.hessian(None), "needs a function"),
        (lambda: ow.vjp(ops.exp, X)[1](W), "cannot be the gradient"),
        (lambda: ow.vjp(lambda x: (x, x), X)[1](X), "cotangent: should nest like"),
    ],
)
def test_bad_arguments_are_explained(call, message):
    with pytest.raises(ow.InvalidArgumentError, match=message):
        call()


def test_through_a_loop_in_a_plain_graph():
    with ow.Graph().as_default() as graph:
        x = ops.placeholder("float64", [None])
        hessian = ow.hessian(lambda x: ow.scan(lambda a, b: a * b, x)[-1])(x)
    with ow.Session(graph) as session:
        close(session.run(hessian, {x: [2, 3, 5]}), [[0, 5, 3], [5, 0, 2], [3, 2, 0]])
