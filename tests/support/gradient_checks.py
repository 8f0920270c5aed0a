"""Compare gradients with finite differences, between modes, and with TensorFlow's."""

import numpy as np

import opweave as ow
from opweave import ops


def noise(like, seed):
    like, rng = np.asarray(like), np.random.default_rng(seed)
    values = rng.normal(size=like.shape)
    if like.dtype.kind == "c":
        values = values + 1j * rng.normal(size=like.shape)
    return np.asarray(values, like.dtype)


def results_of(function, xs):
    """Those that can have a gradient."""
    results = function(*xs)
    results = results if isinstance(results, list | tuple) else [results]
    return [y for y in results if y.dtype.is_floating or y.dtype.is_complex]


def weights_for(function, xs):
    return [noise(y, 50 + i) for i, y in enumerate(results_of(function, map(ops.constant, xs)))]


def pulled_back(function, count):
    """The function from `count` inputs, and a weight for each result, to their gradients."""

    def gradients(*values):
        xs = [ops.identity(x) for x in values[:count]]
        with ow.GradientTape() as tape:
            tape.watch(xs)
            ys = results_of(function, xs)
        return tape.gradient(ys, xs, list(values[count:]), unconnected_gradients="zero")

    return gradients


def check_against_differences(function, xs, order=1):
    """Each input is moved in a random direction. Ops that only take float32 get looser bounds."""
    weights = weights_for(function, xs)
    is_double = all(np.finfo(x.dtype).bits == 64 for x in (*xs, *weights))
    step, tolerance = (1e-6, 2e-6) if is_double else (2e-3, 5e-3)
    gradients = pulled_back(function, len(xs))

    def total(index, change):
        moved = [ops.constant(x + change if i == index else x, x.dtype) for i, x in enumerate(xs)]
        pairs = zip(weights, results_of(function, moved), strict=True)
        return sum(np.vdot(weight.astype(complex), y).real for weight, y in pairs)

    for index, grad in enumerate(gradients(*xs, *weights)):
        assert (grad.shape, grad.dtype) == (xs[index].shape, xs[index].dtype)
        direction = noise(xs[index], index)
        expected = (total(index, step * direction) - total(index, -step * direction)) / (2 * step)
        actual = np.vdot(np.asarray(grad), direction).real
        bound = tolerance * (1 + np.abs(np.asarray(grad) * direction).sum())
        assert abs(actual - expected) <= bound, f"input {index}: {actual}, not {expected}"
    if order > 1:
        check_against_differences(gradients, [*xs, *weights], order - 1)


class GradientGraph:
    """A function and its gradients, built on placeholders of which only `knowledge` is known."""

    def __init__(self, function, xs, knowledge="shapes", producer=None):
        weights = weights_for(function, xs)
        shapes = {"shapes": np.shape, "ranks": lambda x: [None] * x.ndim, "nothing": lambda x: None}
        with ow.Graph().as_default() as self.graph:
            if producer:
                self.graph.versions = self.graph.versions._replace(producer=producer)
            given = [ops.placeholder(x.dtype, shapes[knowledge](x)) for x in (*xs, *weights)]
            self.xs, self.weights = given[: len(xs)], given[len(xs) :]
            self.ys = results_of(function, self.xs)
        self.forward_only = self.graph.as_graph_def()
        self.feeds = {x.name: value for x, value in zip(given, (*xs, *weights), strict=True)}
        self.grads = ow.gradients(self.ys, self.xs, self.weights, unconnected_gradients="zero")
        self.eager = pulled_back(function, len(xs))(*xs, *weights)

    def check_equals_eager(self):
        with ow.Session(self.graph, backend="numpy") as session:
            assert_all_close(session.run(self.grads, self.feeds), self.eager)

    def check_tensorflow_runs_it(self):
        from support import oracle

        assert_all_close(
            oracle.run(self.graph, [x.name for x in self.grads], self.feeds), self.eager
        )

    def check_equals_tensorflows(self):
        import tensorflow as tf

        with tf.Graph().as_default() as graph:
            data = self.forward_only.SerializeToString()
            tf.import_graph_def(tf.compat.v1.GraphDef.FromString(data), name="")
            ys, xs, weights = (
                [graph.get_tensor_by_name(x.name) for x in tensors]
                for tensors in (self.ys, self.xs, self.weights)
            )
            grads = tf.gradients(ys, xs, weights, unconnected_gradients="zero")
            grads = [tf.convert_to_tensor(grad) for grad in grads]
        with tf.compat.v1.Session(graph=graph) as session:
            assert_all_close(self.eager, session.run(grads, self.feeds))


def assert_all_close(actual, expected):
    for ours, theirs in zip(actual, expected, strict=True):
        ours, theirs = np.asarray(ours), np.asarray(theirs)
        tolerance = 1e-6 if np.finfo(theirs.dtype).bits == 64 else 1e-3
        np.testing.assert_allclose(
            ours, theirs, tolerance, tolerance / 10, equal_nan=False, strict=True
        )
