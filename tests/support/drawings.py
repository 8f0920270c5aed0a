"""Models that give a drawing something to show."""

import numpy as np

import opweave as ow
from opweave import ops

from .workbench import add


def two_signatures(folder):
    """`classify` has two outputs, and `learn` changes the variable `bias`."""
    kernel = ow.Variable(np.ones((3, 2), np.float32), name="kernel")
    bias = ow.Variable(np.zeros(2, np.float32), name="bias")

    @ow.trace
    def classify(features):
        logits = ops.add(ops.matmul(features, kernel, name="product"), bias, name="biased")
        return {"scores": ops.softmax(logits), "best": ops.argmax(logits, 1)}

    @ow.trace
    def learn(step):
        bias.assign_add(step)
        return {"norm": ops.reduce_sum(ops.square(bias, name="squares"))}

    signatures = {
        "serving_default": classify.get_concrete_function(ow.TensorSpec([None, 3], "float32")),
        "learn": learn.get_concrete_function(ow.TensorSpec([2], "float32")),
    }
    ow.save_model(signatures, folder)
    return folder


def recurrent(folder):
    """A While whose body reads the variable `kernel` and the outer tensor `gate`."""
    kernel = ow.Variable(np.eye(3, dtype=np.float32), name="kernel")

    @ow.trace
    def serve(state, steps):
        gate = ops.sigmoid(state, name="gate")

        def step(i, h):
            return i + 1, ops.tanh(ops.matmul(h, kernel, name="recur") * gate, name="squash")

        start = ops.negative(state, name="start")
        return {"last": ow.while_loop(lambda i, h: i < steps, step, (0, start))[1]}

    specs = ow.TensorSpec([1, 3], "float32"), ow.TensorSpec([], "int32")
    ow.save_model({"serving_default": serve.get_concrete_function(*specs)}, folder)
    return folder


def gathering(count):
    """The scope `sum` takes `count` inputs, and gives as many outputs."""
    with ow.Graph().as_default() as graph:
        inputs = [ops.placeholder("float32", [2], name=f"x{i}") for i in range(count)]
        parts = [ops.negative(x, name=f"sum/neg{i}") for i, x in enumerate(inputs)]
        add(graph, "AddN", "total", parts)
    return graph


def layers(count=8):
    """Scopes `layer0`, `layer1` and so on, each of two branches. They start closed."""
    with ow.Graph().as_default() as graph:
        x = ops.placeholder("float32", [None, 4], name="x")
        for scope in (f"layer{i}" for i in range(count)):
            x = ops.multiply(x, ops.constant(0.5, name=f"{scope}/half"), name=f"{scope}/scaled")
            left, right = ops.sin(x, name=f"{scope}/left"), ops.cos(x, name=f"{scope}/right")
            x = ops.add(left, right, name=f"{scope}/joined")
            for i in range(6):
                x = ops.tanh(x, name=f"{scope}/step{i}")
        ops.identity(x, name="y")
    return graph


def tangle(count, reach, seed=0, scopes=0):
    """Each node adds the one before it and another, from at most `reach` nodes earlier."""
    random = np.random.default_rng(seed)
    with ow.Graph().as_default() as graph:
        made = [ops.placeholder("float32", [2], name="x")]
        for i, back in enumerate(random.integers(1, reach + 1, count - 1)):
            scope = f"s{random.integers(scopes)}/" if scopes else ""
            made.append(ops.add(made[-1], made[max(0, len(made) - back)], name=f"{scope}n{i}"))
    return graph
