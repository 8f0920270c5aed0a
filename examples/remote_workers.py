"""Train with the variables on one task and two workers computing, and compare with a local run.

Usage: python examples/remote_workers.py [RAY_ADDRESS]    (needs the extra `ray`)
With no address it starts a Ray cluster of its own, on this machine's loopback.
"""

import sys

import numpy as np

import opweave as ow
from opweave import ops

STEPS, RATE = 50, 0.2
SERVER, WORKERS = "/job:ps/task:0", ["/job:worker/task:0", "/job:worker/task:1"]


def train(x, y, server, workers):
    draw = np.random.default_rng(0)
    with ow.device(server):
        weights = [ow.Variable(draw.normal(size=shape) / 4) for shape in ([8, 16], [16, 1])]
    shards = []
    for worker, *arrays in zip(workers, np.split(x, 2), np.split(y, 2), strict=True):
        with ow.device(worker):  # Each half of the data goes to its worker once, and stays there.
            shards.append([ops.identity(array) for array in arrays])

    @ow.trace
    def step(shards):
        losses, gradients = [], []
        for worker, (x, y) in zip(workers, shards, strict=True):
            with ow.device(worker):
                with ow.GradientTape() as tape:
                    losses.append(ops.reduce_mean((ops.tanh(x @ weights[0]) @ weights[1] - y) ** 2))
                gradients.append(tape.gradient(losses[-1], weights))
        with ow.device(server):
            for weight, *parts in zip(weights, *gradients, strict=True):
                weight.assign_sub(RATE * ops.add_n(parts) / len(parts))
            return ops.add_n(losses) / len(losses)

    losses = [step(shards) for _ in range(STEPS)]
    print(f"the loss fell from {losses[0]:.6f} to {losses[-1]:.6f}, on {losses[-1].device}")
    assert float(losses[-1]) < float(losses[0]) / 2
    return [weight.numpy() for weight in weights]


def main(address=None):
    x = np.random.default_rng(1).normal(size=(256, 8))
    y = np.sin(x[:, :1]) + x[:, 1:2]
    expected = train(x, y, "CPU:0", ["CPU:0", "CPU:0"])

    with (
        ow.remote.start_cluster({"ps": 1, "worker": 2}, address=address) as cluster,
        ow.Context() as context,
        context.as_default(),
    ):
        context.set_server_def(cluster.server_def)
        weights = train(x, y, SERVER, WORKERS)
        for task, worker in cluster.workers.items():
            print(f"{task} had {worker.status().requests['share']} calls in {STEPS} steps")

    for ours, theirs in zip(weights, expected, strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=0, atol=1e-12)
    print("the cluster's weights are those of the local run")


if __name__ == "__main__":
    main(*sys.argv[1:])
