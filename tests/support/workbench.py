"""Small graphs with what edits must respect: branches, loops, functions and state."""

import numpy as np

import opweave as ow
from opweave import ops
from opweave.graph.tolerant_import import load_graph

X = np.float32([[1, -2, 3], [-4, 5, 6]])


def results(graph, fetches, feeds=None):
    with ow.Session(graph, backend="numpy", optimize=False) as session:
        return session.run(fetches, feeds)


def types(graph):
    return sorted(op.type for op in graph if op.type != "Const")


def altered(graph, change):
    """As a tool would leave it that edits NodeDefs. `change` gets them by name."""
    graph_def = graph.as_graph_def()
    change({node.name: node for node in graph_def.node})
    return load_graph(graph_def)


def add(graph, op_type, name, *inputs, after=(), **attrs):
    outputs = graph.create_op(op_type, inputs, attrs, name=name, control_inputs=after).outputs
    return outputs[0] if len(outputs) == 1 else outputs


def chain():
    """y = relu(x * 2) + 1"""
    with ow.Graph().as_default() as graph:
        x = ops.placeholder("float32", [None, 3], name="x")
        active = ops.relu(ops.multiply(x, 2.0, name="net/scaled"), name="net/active")
        ops.add(active, 1.0, name="y")
    return graph


def branching():
    """y = x * 10 if training, and -x otherwise, with Switch and Merge."""
    with ow.Graph().as_default() as graph:
        x = ops.placeholder("float32", [None, 3], name="x")
        training = ops.placeholder("bool", [], name="training")
        pivot = add(graph, "Identity", "switch_t", add(graph, "Switch", "s", training, training)[1])
        if_false, if_true = add(graph, "Switch", "gate", x, training)
        with graph.control_dependencies([pivot]):
            ten = ops.constant(10.0, name="ten")
        sides = [ops.negative(if_false, name="infer"), ops.multiply(if_true, ten, name="train")]
        value, index = add(graph, "Merge", "merge", sides)
        ops.identity(value, name="y")
        ops.identity(index, name="side")
    return graph


def looping():
    """y = x, doubled until its sum reaches 100, with Enter and Exit."""
    with ow.Graph().as_default() as graph:
        x = ops.placeholder("float32", [], name="x")
        entered = add(graph, "Enter", "enter", x, frame_name="loop")
        head = add(graph, "Merge", "head", [entered, entered])[0]
        with graph.control_dependencies([head]):
            limit = ops.constant(100.0, name="limit")
        going = add(graph, "LoopCond", "going", add(graph, "Less", "less", head, limit))
        done, again = add(graph, "Switch", "switch", head, going)
        inside = ops.identity(again, name="inside")
        doubled = ops.add(inside, inside, name="doubled")
        head.op.update_input(1, add(graph, "NextIteration", "next", doubled))
        ops.identity(add(graph, "Exit", "exit", done), name="y")
    return graph


def calling():
    """y = tanh(x @ w) + 1, of which tanh(x @ w) is in a function."""
    layer = ow.trace(lambda x: ops.tanh(x @ np.ones((3, 2), np.float32)))
    with ow.Graph().as_default() as graph:
        ops.add(layer(ops.placeholder("float32", [2, 3], name="x")), 1.0, name="y")
    return graph


def stateful():
    """y = x * w and z = x * other, where `init` sets both variables."""
    with ow.Graph().as_default() as graph:
        x, setters = ops.placeholder("float32", [None, 3], name="x"), []
        for name, result, value in (("w", "y", 3.0), ("other", "z", 5.0)):
            variable = add(graph, "VariableV2", name, shape=[], dtype="float32")
            setters.append(add(graph, "Assign", f"{name}/Assign", variable, value))
            ops.multiply(x, add(graph, "Identity", f"{name}/read", variable), name=result)
        add(graph, "NoOp", "init", after=setters)
    return graph


def convolutional(seed=0):
    """A convolution, a bias and a batch norm, with a check and an Identity from training."""
    random = np.random.default_rng(seed)
    weights, bias, *norm = (
        random.uniform(0.5, 1.5, shape).astype(np.float32) for shape in [(3, 3, 2, 4), *[4] * 5]
    )
    with ow.Graph().as_default() as graph:
        image = ops.placeholder("float32", [None, 6, 6, 2], name="image")
        kernel = ops.identity(ops.constant(weights, name="kernel"), name="kernel/read")
        x = add(graph, "Conv2D", "conv", image, kernel, strides=[1] * 4, padding="SAME")
        x = add(graph, "BiasAdd", "biased", x, bias)
        x = add(graph, "FusedBatchNormV3", "norm", x, *norm, is_training=False)[0]
        ops.relu(add(graph, "CheckNumerics", "checked", x, message="bad"), name="features")
    return graph


def saved_model(folder, scale=2.0):
    """score = tanh(x @ w) * 3, with w in a checkpoint."""
    w = ow.Variable(np.full((3, 2), scale, np.float32) / 10, name="w")

    @ow.trace
    def serve(x):
        return {"score": ops.tanh(ops.matmul(x, w, name="product"), name="hidden") * 3.0}

    function = serve.get_concrete_function(ow.TensorSpec([None, 3], "float32"))
    ow.save_model({"serving_default": function}, folder)
    return folder
