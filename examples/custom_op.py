"""A numpy function as an op: with a shape rule and a gradient, eagerly, traced and in a file."""

import tempfile
from pathlib import Path

import numpy as np

import opweave as ow
from opweave import ops


def huber_gradient(op, grad):
    delta = op.attrs["delta"]
    return grad * ops.clip_by_value(op.inputs[0], -delta, delta)


@ow.custom_op(
    "Huber",
    inputs=["error: T"],
    outputs=["loss: T"],
    attrs=["T: {float, double}", "delta: float = 1"],
    shape_fn=lambda error: error.shape,
    gradient=huber_gradient,
)
def huber(error, *, delta):
    size = np.abs(error)
    return np.where(size <= delta, error * error / 2, delta * (size - delta / 2))


def total_loss(error):
    return ops.reduce_sum(huber(error, delta=2.0))


def main():
    errors = np.float32([-3, 0.5, 1])
    print("eagerly:", huber(errors, delta=2.0))

    loss, gradient = ow.trace(ow.value_and_grad(total_loss))(errors)
    print("traced:", loss, gradient)
    np.testing.assert_array_equal(gradient, [-2, 0.5, 1])

    with ow.Graph().as_default() as graph:
        ops.identity(total_loss(ops.placeholder("float32", [None], name="error")), name="loss")
    with tempfile.TemporaryDirectory() as folder:
        ow.save(graph, Path(folder) / "model.pb")
        with ow.load(Path(folder) / "model.pb").session() as session:
            loaded = session.run("loss:0", {"error:0": errors})
    print("from a file:", loaded)
    assert loaded == float(loss) == 4.625


if __name__ == "__main__":
    main()
