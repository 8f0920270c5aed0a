"""Build a graph that calls a traced function, save it, load it and run it.

Usage: python examples/quick_start.py [BACKEND]
"""

import sys
import tempfile
from pathlib import Path

import numpy as np

import opweave as ow
from opweave import ops

backend = sys.argv[1] if sys.argv[1:] else "auto"
random = np.random.default_rng(0)
weights = random.normal(size=(3, 2)).astype(np.float32)
batch = random.normal(size=(4, 3)).astype(np.float32)


@ow.trace
def layer(x):
    return ops.tanh(x @ ops.constant(weights) + 1.0)


with ow.Graph().as_default() as graph:
    x = ops.placeholder("float32", [None, 3], name="x")
    ops.identity(layer(x), name="y")

with tempfile.TemporaryDirectory() as folder:
    ow.save(graph, Path(folder, "model.pb"))  # TensorFlow can load this file too.
    model = ow.load(Path(folder, "model.pb"))

with model.session(backend=backend) as session:
    y = session.run("y:0", {"x:0": batch})
    print(y)
    print(session.explain("y:0", {"x:0": batch}))

np.testing.assert_allclose(y, np.tanh(batch @ weights + 1), rtol=1e-5)
