"""Custom gradients move both ways between opweave and the installed TensorFlow."""

import importlib

import numpy as np
import pytest

import opweave as ow
from opweave import ops, workbench

pytestmark = pytest.mark.tensorflow

X = np.float32([0.7, 1.6])
KINDS = ["captures", "none", "several", "variable", "branch", "loop", "built_in", "registered"]


@pytest.fixture(scope="module")
def tf():
    return importlib.import_module("tensorflow")


def slope_in_tensorflow(tf, function):
    with tf.GradientTape() as tape:
        tape.watch(x := tf.constant(X))
        y = function(x)
    return tape.gradient(y, x).numpy()


def slope_of(signature):
    return ow.grad(lambda x: ops.reduce_sum(signature(x)["y"]))(X)


def graph_slope(graph, x="x:0", y="y:0"):
    return ow.Session(graph).run(ow.gradients(graph[y], graph[x]), {x: X})[0]


def programs(tf, weights):
    @tf.custom_gradient
    def captures(x):
        e = tf.exp(x)
        return tf.math.log1p(e), lambda g: g * e * x

    @tf.custom_gradient
    def first_only(x, y):
        return x * y, lambda g: (g * y * 10, None)

    @tf.custom_gradient
    def several(x, n, y):
        return (x * y, x + y), lambda g, h: (g * 2 + h, None, 3 * h)

    @tf.custom_gradient
    def variable(x):
        return x * weights, lambda g, variables: (g * weights * 5, [g * x])

    def closing_over(outer, y):
        return tf.custom_gradient(
            lambda y: (y * weights, lambda g, variables: (g * outer * weights, [g]))
        )(y)

    def loop(x):
        outer = x + 1
        step = lambda i, y: (i + 1, captures(y) + closing_over(outer, y) + 0 * outer)  # noqa: E731
        return tf.while_loop(lambda i, y: i < 2, step, (0, outer))[1]

    def overriding(name, x):
        with tf.compat.v1.get_default_graph().gradient_override_map({"Round": name}):
            return tf.round(x) * x

    return {
        "captures": captures,
        "none": lambda x: first_only(x, x + 1),
        "several": lambda x: tf.add_n(several(x, tf.constant(1), x * x)),
        "variable": variable,
        "branch": lambda x: tf.cond(x[0] > 0, lambda: captures(x) * variable(x), lambda: x),
        "loop": loop,
        "built_in": lambda x: overriding("Identity", x),
        "registered": lambda x: overriding("Tripled", x),
    }


@pytest.fixture(scope="module")
def saved(tf, tmp_path_factory):
    """The folder of a model with a signature for each kind, and TensorFlow's gradients."""
    root, folder = tf.Module(), tmp_path_factory.mktemp("model")
    tf.RegisterGradient("Tripled")(lambda op, grad: 3 * grad)
    root.weights = tf.Variable([2.0, 3.0])

    def traced(f):
        return tf.function(lambda x: {"y": f(x)}, [tf.TensorSpec([2])], autograph=False)

    root.functions = {kind: traced(f) for kind, f in programs(tf, root.weights).items()}
    tf.saved_model.save(root, str(folder), dict(root.functions))
    eagerly = programs(tf, root.weights) | {x: root.functions[x] for x in KINDS[-2:]}
    return folder, {kind: slope_in_tensorflow(tf, f) for kind, f in eagerly.items()}


@pytest.mark.parametrize("kind", KINDS)
def test_tensorflows_custom_gradients_are_followed(saved, kind, tmp_path):
    model = ow.load(saved[0])
    signature = model.signatures[kind]
    ow.save_model(model, tmp_path / "again")
    optimized = workbench.optimize(model, signature=kind).model.signatures[kind]
    slopes = [
        slope_of(signature),
        ow.trace(ow.grad(lambda x: ops.reduce_sum(signature(x)["y"])))(X),
        slope_of(ow.load(tmp_path / "again").signatures[kind]),
        slope_of(model.inlined().signatures[kind]),
        slope_of(optimized),
        graph_slope(ow.freeze(signature)),
    ]
    x, y = signature.inputs["x"], signature.outputs["y"]
    slopes += model.session().run(ow.gradients(model.graph[y], model.graph[x]), {x: X})
    np.testing.assert_allclose(slopes, [saved[1][kind]] * len(slopes), rtol=1e-5)


def test_a_gradient_that_tensorflow_left_out_is_refused(tf, tmp_path):
    flipped = tf.custom_gradient(lambda x: (x, lambda g: -g))
    root = tf.Module()
    root.f = tf.function(lambda x: {"y": flipped(x)}, [tf.TensorSpec([2])], autograph=False)
    options = tf.saved_model.SaveOptions(experimental_custom_gradients=False)
    tf.saved_model.save(root, str(tmp_path), root.f, options)
    with pytest.raises(ow.NotFoundError, match=r"CustomGradient-\d+', which its file does not"):
        slope_of(ow.load(tmp_path).signatures["serving_default"])


def saved_here(tf, function, folder):
    traced = ow.trace(lambda x: {"y": function(x) * x}, input_signature=[ow.TensorSpec([2])])
    ow.save_model({"f": traced}, folder)
    return tf.saved_model.load(str(folder)).signatures["f"]


def test_tensorflow_follows_our_custom_gradient(tf, tmp_path):
    clipped = ow.custom_gradient(
        lambda x, n: (ops.sqrt(x - x), lambda g: (ops.minimum(g, 1), None))
    )
    loaded = saved_here(tf, lambda x: clipped(x, 2), tmp_path / "model")
    np.testing.assert_allclose(slope_in_tensorflow(tf, loaded), [0.7, 1])


def test_tensorflow_binds_what_our_gradient_captures(tf, tmp_path):
    scaled = ow.custom_gradient(lambda x: (x, lambda g: g * x))
    loaded = saved_here(tf, scaled, tmp_path / "model")
    np.testing.assert_allclose(tf.nest.flatten(loaded(tf.constant(X)))[0], X * X)
    np.testing.assert_allclose(slope_in_tensorflow(tf, loaded), X * X + X)
    np.testing.assert_allclose(slope_of(ow.load(tmp_path / "model").signatures["f"]), X * X + X)
