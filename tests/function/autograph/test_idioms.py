"""Each idiom gives the same answer as Python, in a trace, and in TensorFlow."""

import numpy as np
import pytest

import opweave as ow
from opweave import ops
from support.python_idioms import IDIOMS

ROWS = np.float32([[0.5, -1], [-2, 0.25], [1.5, 3]])
ARGUMENTS = [
    (np.float32(x), np.int32(n), ROWS) for x, n in [(-0.7, 0), (0.3, 1), (2.5, 4), (0.6, 3), (4, 2)]
]


def assert_same(actual, expected):
    actual, expected = ow.nest.flatten(actual), ow.nest.flatten(expected)
    assert len(actual) == len(expected)
    for a, b in zip(
        map(np.asarray, actual), (ops.constant(x).numpy() for x in expected), strict=True
    ):
        assert a.shape == b.shape
        if b.dtype == object:
            assert a == b
        else:
            np.testing.assert_allclose(a.astype(float), b.astype(float), rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize("name", IDIOMS)
def test_a_trace_agrees_with_python(name):
    traced = ow.trace(IDIOMS[name])
    for arguments in ARGUMENTS:
        assert_same(traced(*arguments), IDIOMS[name](*map(ops.constant, arguments)))
    assert traced.trace_count == 1


@pytest.mark.tensorflow
@pytest.mark.parametrize("name", IDIOMS)
def test_tensorflow_runs_the_graph(name):
    import tensorflow as tf

    traced = ow.trace(IDIOMS[name])
    with ow.Graph().as_default() as graph:
        inputs = [ops.placeholder(x.dtype, x.shape) for x in ARGUMENTS[0]]
        outputs = [x.name for x in ow.nest.flatten(traced(*inputs))]
    with tf.Graph().as_default(), tf.compat.v1.Session() as session:
        data = graph.as_graph_def().SerializeToString()
        tf.import_graph_def(tf.compat.v1.GraphDef.FromString(data), name="")
        for arguments in ARGUMENTS:
            feeds = {x.name: value for x, value in zip(inputs, arguments, strict=True)}
            assert_same(session.run(outputs, feeds), traced(*arguments))
