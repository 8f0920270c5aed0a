"""A Module with some of everything, for tests of loaded objects that need no TensorFlow."""

import collections
import contextlib

import numpy as np

import opweave as ow
from opweave import ops

Pair = collections.namedtuple("Pair", "low high")
ROWS = ow.TensorSpec([None, 2])
X = np.float32([[1, 2]])


class Scale(ow.Module):
    def __init__(self, factor):
        self.factor = ow.Variable(factor)  # All have one name.

    @ow.trace(input_signature=[ROWS])
    def __call__(self, x):
        return x * self.factor


class Network(ow.Module):
    def __init__(self):
        self.layers = [Scale(2.0), Scale(3.0)]
        self.extras = {"steps": ow.Variable(0, trainable=False), "spare": ow.Variable(7.0)}
        pairs = ow.lookup.KeyValueTensorInitializer(["a", "b"], [1.0, 2.0])
        self.table = ow.lookup.StaticHashTable(pairs, -5.0)

    @ow.trace
    def __call__(self, x, training=False, *, shift=0):
        if training:
            self.extras["steps"].assign_add(1)
        return self.layers[1](self.layers[0](x)) + shift

    @ow.trace
    def bounds(self, batch):
        return {"range": Pair(batch["x"] - batch["by"][0], batch["x"] + 1.0), "nothing": None}

    @ow.trace(input_signature=[ow.TensorSpec([None], "string")])
    def find(self, words):
        return self.table[words]


def save_network(folder, *, has_signature=True):
    network = Network()
    for options in ({}, {"training": True}, {"shift": 1}):
        network.__call__.get_concrete_function(ROWS, **options)
    network.bounds({"x": ops.constant(X), "by": [ops.constant(1.0)]})
    serve = ow.trace(lambda x: {"y": network.layers[0](x)}).get_concrete_function(ROWS)
    ow.save_model(network, folder, signatures={"serving_default": serve} if has_signature else {})
    return folder


@contextlib.contextmanager
def editing(folder):
    """The MetaGraph of a SavedModel, which is then written back."""
    file = folder / "saved_model.pb"
    saved = ow.protos.SavedModel.FromString(file.read_bytes())
    yield saved.meta_graphs[0]
    file.write_bytes(saved.SerializeToString())


def node_at(meta_graph, *path):
    nodes = meta_graph.object_graph_def.nodes
    node = nodes[0]
    for name in path:
        node = nodes[next(x.node_id for x in node.children if x.local_name == name)]
    return node
