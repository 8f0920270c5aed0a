"""The gradients of loops that TensorFlow wrote are compiled, and give its answers."""

import numpy as np
import pytest

import opweave as ow
from opweave import ops
from support.native_checks import assert_close, noise, watching

pytestmark = pytest.mark.tensorflow


def assert_compiled(seen):
    assert not [kind for kind in seen.reasons if "While" in kind or "List" in kind], seen.reasons
    assert seen.completed[-1]


def test_a_tape_around_a_loaded_recurrent_network(tf, tmp_path):
    keras = pytest.importorskip("tf_keras")
    layers = [keras.layers.Input((None, 6)), keras.layers.Masking()]
    layers += [keras.layers.LSTM(20, return_sequences=True), keras.layers.GRU(9, go_backwards=True)]
    model, x = keras.Sequential(layers), noise(3, 7, 6)
    x[0, 4:] = 0
    module = tf.Module()
    module.weights = model.weights
    spec = tf.TensorSpec([None, None, 6], name="x")
    tf.saved_model.save(
        module, tmp_path, tf.function(lambda x: {"y": model(x)}).get_concrete_function(spec)
    )
    with tf.GradientTape() as tape:
        loss = tf.reduce_sum(model(x) ** 2)
    expected = tape.gradient(loss, model.weights)

    with ow.Context(backend="native") as context, context.as_default():
        loaded = ow.load(tmp_path)

        @ow.trace(input_signature=[ow.TensorSpec([None, None, 6], "float32")])
        def gradients(x):
            with ow.GradientTape() as tape:
                loss = ops.reduce_sum(loaded.signatures["serving_default"](x=x)["y"] ** 2)
            return tape.gradient(loss, list(loaded.root.weights))

        with watching() as seen:
            actual = gradients(x)
    assert_compiled(seen)
    for ours, theirs in zip(actual, expected, strict=True):
        assert_close(np.asarray(ours), theirs.numpy(), 1e-4)


def test_a_gradient_that_tensorflow_wrote(tf):
    def advance(h, row, w):
        h = tf.while_loop(lambda y: tf.reduce_sum(y * y) > 1, lambda y: [0.7 * tf.sin(y)], [h])[0]
        return tf.cond(h[0, 0] > 0, lambda: tf.tanh(h @ w + row), lambda: tf.exp(h) * row)

    @tf.function(autograph=False)
    def gradients(xs, w):
        with tf.GradientTape() as tape:
            tape.watch([xs, w])
            total = tf.reduce_sum(tf.scan(lambda h, row: advance(h, row, w), xs, xs[0]) ** 2)
        return tape.gradient(total, [xs, w])

    arrays = noise(8, 2, 5), noise(5, 5)
    function = gradients.get_concrete_function(*arrays)
    with ow.Graph().as_default() as graph:
        graph.import_graph_def(function.graph.as_graph_def().SerializeToString())
    feeds = {x.name: array for x, array in zip(function.inputs, arrays, strict=True)}
    with watching() as seen:
        actual = ow.Session(graph, backend="native").run([x.name for x in function.outputs], feeds)
    assert_compiled(seen)
    for ours, theirs in zip(actual, gradients(*arrays), strict=True):
        assert_close(ours, theirs.numpy(), 1e-4)
