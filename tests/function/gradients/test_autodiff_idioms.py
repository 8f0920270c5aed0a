"""What TensorFlow's two guides to autodiff and jax's cookbook teach, one test for each idiom.

A name that ends in `_instead` tests what docs/tensorflow.md says to write in its place.
"""

import numpy as np
import pytest

import opweave as ow
from opweave import ops

rng = np.random.default_rng(0)
X, W, B, V = (rng.normal(size=shape) for shape in [(4, 3), (3, 2), (2,), (3,)])


def close(actual, expected):
    np.testing.assert_allclose(actual, expected, 1e-5, 1e-7)
    assert np.shape(actual) == np.shape(expected)


class Dense(ow.Module):
    def __init__(self):
        self.w, self.b = ow.Variable(W), ow.Variable(B)

    def __call__(self, x):
        return ops.tanh(x @ self.w + self.b)


Y = np.tanh(X @ W + B)
SLOPE = 1 - Y * Y


def taped(function, *watched, **options):
    with ow.GradientTape(**options) as tape:
        tape.watch(watched)
        return tape, function()


class TestAutodiffGuide:
    def test_a_variable_is_watched(self):
        x = ow.Variable(4.0)
        tape, y = taped(lambda: x**3)
        close(tape.gradient(y, x), 48)

    def test_sources_in_a_list(self):
        layer = Dense()
        tape, y = taped(lambda: layer(X))
        of_w, of_b = tape.gradient(y, [layer.w, layer.b])
        close(of_w, X.T @ SLOPE)
        close(of_b, SLOPE.sum(0))

    def test_sources_in_a_dict(self):
        layer = Dense()
        tape, y = taped(lambda: layer(X))
        close(tape.gradient(y, {"bias": layer.b})["bias"], SLOPE.sum(0))

    def test_a_models_trainable_variables(self):
        layer = Dense()
        tape, y = taped(lambda: layer(X))
        grads = tape.gradient(y, layer.trainable_variables)
        assert [x.shape for x in grads] == [x.shape for x in layer.trainable_variables] != []

    def test_what_is_not_watched_gets_none(self):
        frozen, derived = ow.Variable(1.0, trainable=False), ow.Variable(1.0) + 1
        sources = [frozen, derived, ops.constant(1.0)]
        tape, y = taped(lambda: sum(sources))
        assert tape.gradient(y, sources) == [None] * 3

    def test_watched_variables(self):
        x = ow.Variable(1.0, name="x")
        assert [v.name for v in taped(lambda: x * x)[0].watched_variables()] == ["x"]

    def test_watching_a_tensor(self):
        x = ops.constant(4.0)
        tape, y = taped(lambda: x * x, x)
        close(tape.gradient(y, x), 8)

    def test_watching_only_some_variables(self):
        a, b = ow.Variable(2.0), ow.Variable(3.0)
        tape, y = taped(lambda: a * b, b, watch_accessed_variables=False)
        of_a, of_b = tape.gradient(y, [a, b])
        assert (of_a, float(of_b)) == (None, 2)

    def test_an_intermediate_source(self):
        x = ow.Variable(2.0)
        tape, (y, z) = taped(lambda: (y := x + 1, y**3))
        close(tape.gradient(z, y), 27)

    def test_a_persistent_tape(self):
        x = ow.Variable(2.0)
        tape, ys = taped(lambda: (x**2, x**3), persistent=True)
        assert [float(tape.gradient(y, x)) for y in ys] == [4, 12]

    def test_several_targets_are_summed(self):
        x = ow.Variable(2.0)
        tape, ys = taped(lambda: {"square": x**2, "scaled": x * [1.0, 5.0]})
        close(tape.gradient(ys, x), 10)

    def test_an_elementwise_derivative(self):
        x = ops.constant(V)
        tape, y = taped(lambda: ops.sin(x), x)
        close(tape.gradient(y, x), np.cos(V))

    def test_only_the_branch_taken_is_recorded(self):
        a, b = ow.Variable(2.0), ow.Variable(3.0)
        tape, y = taped(lambda: a * a if a > b else b * b)
        of_a, of_b = tape.gradient(y, [a, b])
        assert (of_a, float(of_b)) == (None, 6)

    def test_a_variable_replaced_by_a_tensor(self):
        x = ow.Variable(2.0) + 1
        tape, y = taped(lambda: x * x)
        assert tape.gradient(y, x) is None

    def test_numpy_on_a_recorded_tensor_instead(self):
        x = ow.Variable(V)
        with pytest.raises(ow.FailedPreconditionError):
            taped(lambda: np.mean(x * x))
        tape, y = taped(lambda: ops.constant(np.mean((x * x).numpy())))
        assert tape.gradient(y, x) is None

    def test_an_integer_has_no_gradient(self):
        x = ops.constant(3)
        tape, y = taped(lambda: x * x, x)
        assert tape.gradient(y, x) is None

    def test_an_assignment_stops_the_gradient(self):
        x, total = ow.Variable(2.0), ow.Variable(0.0)
        tape, y = taped(lambda: total.assign_add(x) ** 2)
        assert tape.gradient(y, x) is None

    def test_an_op_with_no_gradient_instead(self):
        x = ow.Variable(V)
        tape, y = taped(lambda: ops.random_shuffle(x))
        with pytest.raises(ow.NotFoundError, match="RandomShuffle has no gradient"):
            tape.gradient(y, x)

    def test_zeros_in_place_of_none_instead(self):
        x, other = ow.Variable(V), ow.Variable(1.0)
        tape, y = taped(lambda: other * 2)
        close(tape.gradient(y, x, unconnected_gradients="zero"), 0 * V)


@ow.custom_gradient
def clipped(x):
    return x, lambda grad: ops.clip_by_value(grad, -0.5, 0.5)


class TestAdvancedAutodiffGuide:
    def test_stop_recording(self):
        x = ow.Variable(3.0)
        with ow.GradientTape() as tape:
            with tape.stop_recording():
                square = x * x
            y = square * x
        close(tape.gradient(y, x), 9)

    def test_reset(self):
        a, b = ow.Variable(2.0), ow.Variable(3.0)
        with ow.GradientTape() as tape:
            forgotten = a * a
            tape.reset()
            y = forgotten * b
        assert [x is b for x in tape.watched_variables()] == [True]
        of_a, of_b = tape.gradient(y, [a, b])
        assert (of_a, float(of_b)) == (None, 4)

    def test_stop_gradient(self):
        close(ow.grad(lambda x: x * ops.stop_gradient(x * x))(3.0), 9)

    def test_a_custom_gradient(self):
        close(ow.grad(lambda x: clipped(x) ** 2)(3.0), 0.5)

    def test_a_custom_gradient_in_a_saved_model(self, tmp_path):
        serve = ow.trace(
            lambda x: {"y": clipped(x) ** 2}, input_signature=[ow.TensorSpec([], "float32")]
        )
        ow.save_model({"serving_default": serve}, tmp_path / "model")
        signature = ow.load(tmp_path / "model").signatures["serving_default"]
        close(ow.grad(lambda x: signature(x=x)["y"])(3.0), 0.5)

    def test_two_tapes_at_once(self):
        a, b = ops.constant(2.0), ops.constant(3.0)
        with ow.GradientTape() as first, ow.GradientTape() as second:
            first.watch(a)
            second.watch(b)
            y = a * b
        assert [float(first.gradient(y, a)), float(second.gradient(y, b))] == [3, 2]

    def test_a_second_derivative(self):
        x = ow.Variable(2.0)
        with ow.GradientTape() as outer:
            inner, y = taped(lambda: x**4)
            slope = inner.gradient(y, x)
        close(outer.gradient(slope, x), 48)

    def test_a_penalty_on_the_inputs_gradient(self):
        layer, x = Dense(), ops.constant(X)
        with ow.GradientTape() as outer:
            inner, y = taped(lambda: layer(x), x, watch_accessed_variables=False)
            penalty = ops.reduce_sum(inner.gradient(y, x) ** 2)
        close(outer.gradient(penalty, layer.b), (2 * SLOPE @ W.T @ W * -2 * Y * SLOPE).sum(0))

    def test_a_jacobian_for_a_scalar(self):
        shift = ow.Variable(np.float64(0))
        tape, y = taped(lambda: ops.sin(V + shift))
        close(tape.jacobian(y, shift), np.cos(V))

    def test_a_jacobian_for_a_tensor(self):
        layer = Dense()
        tape, y = taped(lambda: layer(X), persistent=True)
        jacobian = tape.jacobian(y, layer.w)
        assert jacobian.shape == [4, 2, 3, 2]
        close(ops.reduce_sum(jacobian, [0, 1]), tape.gradient(y, layer.w))

    def test_a_newton_step_from_a_hessian(self):
        w = ow.Variable(W)
        with ow.GradientTape() as outer:
            inner, loss = taped(lambda: (X @ w - Y) ** 2)
            grad = inner.gradient(loss, w)
        hessian = ops.reshape(outer.jacobian(grad, w), [6, 6])
        w.assign_sub(ops.reshape(ops.raw.MatrixSolve(hessian, ops.reshape(grad, [6, 1])), w.shape))
        close(w.numpy(), np.linalg.lstsq(X, Y, rcond=None)[0])

    def test_a_batch_jacobian(self):
        x = ops.constant(X)
        tape, y = taped(lambda: Dense()(x), x, persistent=True)
        close(tape.batch_jacobian(y, x), ops.einsum("bibj->bij", tape.jacobian(y, x)))

    def test_a_batch_jacobian_of_rows_that_mix(self):
        x = ops.constant(X)
        tape, y = taped(lambda: x - ops.reduce_mean(x, 0), x, persistent=True)
        close(tape.batch_jacobian(y, x), ops.einsum("aibj->bij", tape.jacobian(y, x)))


def predict(w, b):
    return ops.tanh(X @ w + b)[:, 0]


def loss(w, b):
    return ops.reduce_sum(predict(w, b))


def cubic(x):
    return ops.reduce_sum(x**3) + x[0] * x[1]


FIRST = np.array([1.0, 0.0])
OF_W, OF_B = np.outer(X.T @ SLOPE[:, 0], FIRST), SLOPE[:, 0].sum() * FIRST
JACOBIAN = np.einsum("i,ij,k->ijk", SLOPE[:, 0], X, FIRST)
HESSIAN = np.diag(6 * V) + np.array([[0, 1, 0], [1, 0, 0], [0, 0, 0]])
Z, DZ = np.complex128(0.3 + 0.7j), np.complex128(-1.1 + 0.4j)


class TestJaxCookbook:
    def test_grad(self):
        close(ow.grad(ops.sin)(1.0), np.cos(1))

    def test_grad_of_grad(self):
        close(ow.grad(ow.grad(ow.grad(ops.sin)))(1.0), -np.cos(1))

    def test_argnums(self):
        close(ow.grad(loss, 1)(W, B), OF_B)
        close(ow.grad(loss, (0, 1))(W, B)[0], OF_W)

    def test_parameters_in_a_dict(self):
        close(ow.grad(lambda p: loss(**p))({"w": W, "b": B})["b"], OF_B)

    def test_value_and_grad(self):
        value, grad = ow.value_and_grad(loss)(W, B)
        close(value, Y[:, 0].sum())
        close(grad, OF_W)

    def test_check_grads_instead(self):
        difference = (
            cubic(ops.constant(V + 1e-6 * X[0])) - cubic(ops.constant(V - 1e-6 * X[0]))
        ) / 2e-6
        close(ow.jvp(cubic, (V,), (X[0],))[1], difference)

    def test_a_hessian_vector_product_by_grad_of_grad(self):
        close(ow.grad(lambda x: ops.reduce_sum(ow.grad(cubic)(x) * X[0]))(V), HESSIAN @ X[0])

    def test_jacrev_instead(self):
        close(ow.jacobian(predict)(W, B), JACOBIAN)

    def test_jacfwd_instead(self):
        columns = ow.vmap(lambda t: ow.jvp(ops.sin, (V,), (t,))[1], out_axes=1)(np.eye(3))
        close(columns, np.diag(np.cos(V)))

    def test_a_jacobian_for_a_dict(self):
        close(ow.jacobian(lambda p: predict(**p))({"w": W, "b": B})["w"], JACOBIAN)

    def test_a_hessian_of_a_vector_function(self):
        hessian = ow.hessian(lambda x: ops.stack([cubic(x), 2 * cubic(x)]))(V)
        close(hessian, [HESSIAN, 2 * HESSIAN])

    def test_jvp(self):
        close(ow.jvp(lambda w: predict(w, B), (W,), (W,))[1], np.einsum("ijk,jk", JACOBIAN, W))

    def test_vjp(self):
        close(ow.vjp(predict, W, B)[1](X[:, 0])[0], np.einsum("i,ijk", X[:, 0], JACOBIAN))

    def test_an_elementwise_gradient_by_vjp(self):
        y, pullback = ow.vjp(ops.square, X)
        close(pullback(ops.ones_like(y))[0], 2 * X)

    def test_forward_over_reverse(self):
        close(ow.jvp(ow.grad(cubic), (V,), (X[0],))[1], HESSIAN @ X[0])

    def test_reverse_over_forward(self):
        close(ow.grad(lambda x: ow.jvp(cubic, (x,), (X[0],))[1])(V), HESSIAN @ X[0])

    def test_a_matrix_jacobian_product(self):
        pullback = ow.vjp(lambda w: predict(w, B), W)[1]
        close(ow.vmap(pullback)(X.T)[0], np.einsum("im,ijk->mjk", X, JACOBIAN))

    def test_a_jacobian_matrix_product(self):
        close(ow.vmap(lambda t: ow.jvp(ow.grad(cubic), (V,), (t,))[1])(X), X @ HESSIAN)

    def test_tracing_a_pullback_of_python_control_flow(self):
        def f(x):
            try:
                if x > 1:
                    raise OverflowError
                return x * x
            except OverflowError:
                return x**3

        close(ow.trace(ow.vjp(f, 2.0)[1])(ops.constant(1.0))[0], 12)

    def test_a_complex_jvp(self):
        close(
            ow.jvp(lambda z: z * ops.conj(z) + z * z, (Z,), (DZ,))[1],
            DZ * Z.conj() + Z * DZ.conj() + 2 * Z * DZ,
        )

    def test_a_complex_vjp_instead(self):
        close(ops.conj(ow.vjp(ops.sin, Z)[1](DZ.conj())[0]), DZ * np.cos(Z))

    def test_grad_of_a_real_function_of_a_complex_number_instead(self):
        close(ops.conj(ow.grad(lambda z: abs(z) ** 2)(Z)), 2 * Z.conj())

    def test_a_holomorphic_gradient_instead(self):
        close(ops.conj(ow.grad(ops.sin)(Z)), np.cos(Z))

    def test_a_gradient_through_a_complex_factorization(self):
        def f(z):
            matrix = ops.stack([[Z * 0 + 3, z], [ops.conj(z), Z * 0 + 2]])
            return ops.reduce_sum(abs(ops.raw.Cholesky(matrix)))

        difference = (f(ops.constant(Z + 1e-6 * DZ)) - f(ops.constant(Z - 1e-6 * DZ))) / 2e-6
        close(np.vdot(ow.grad(f)(Z), DZ).real, difference)
