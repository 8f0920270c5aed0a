"""Train with a share of each batch on each of four devices, and compare with one device."""

import numpy as np

import opweave as ow
from opweave import ops

REPLICAS, STEPS, RATE = 4, 20, 0.1


def initial_weights():
    draw = np.random.default_rng(0)
    return [ow.Variable(draw.normal(size=shape) / 4) for shape in ([8, 16], [16, 1])]


def mean_over(replicas, value, key):
    return ops.raw.CollectiveReduceV2(value, replicas, 1, key, [], merge_op="Add", final_op="Div")


@ow.trace
def step(weights, x, y, replicas):
    with ow.GradientTape() as tape:
        loss = ops.reduce_mean((ops.tanh(x @ weights[0]) @ weights[1] - y) ** 2)
    for key, gradient in enumerate(tape.gradient(loss, weights), 1):
        weights[key - 1].assign_sub(RATE * mean_over(replicas, gradient, key))
    return mean_over(replicas, loss, 0)


def main():
    x = np.random.default_rng(1).normal(size=(64, 8))
    y = np.sin(x[:, :1]) + x[:, 1:2]
    with ow.Context(cpus=REPLICAS) as context, context.as_default():
        alone = initial_weights()
        losses = [float(step(alone, x, y, 1)) for _ in range(STEPS)]

        name = "/job:localhost/replica:0/task:0/device:PARALLEL:0"
        cpus = [f"CPU:{number}" for number in range(REPLICAS)]
        parallel = context.add_device(ow.devices.ParallelDevice(name, cpus))
        shards = [parallel.pack(np.split(array, REPLICAS)) for array in (x, y)]
        with ow.device(parallel):
            mirrored = initial_weights()
            for _ in range(STEPS):
                loss = step(mirrored, *shards, REPLICAS)

        print(f"on one device the loss fell from {losses[0]:.6f} to {losses[-1]:.6f}")
        print(f"on {REPLICAS} it ends at {parallel.unpack(loss)[0]:.6f}")
        assert losses[-1] < losses[0] / 2
        for expected, variable in zip(alone, mirrored, strict=True):
            for replica in parallel.unpack(variable):
                np.testing.assert_allclose(replica, expected.numpy(), rtol=0, atol=1e-14)
        print("every replica has the weights of the single device")


if __name__ == "__main__":
    main()
