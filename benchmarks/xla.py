"""Race the XLA back end against the same network written by hand in jax, on jax's first device.

Usage: python benchmarks/xla.py. Both take and give numpy arrays. A ratio below 1 favours opweave.
"""

import statistics
import time

import jax
import numpy as np

import opweave as ow

WIDTH, DEPTH, CALLS = 512, 8, 200


def by_hand(layers):
    @jax.jit
    def network(layers, x):
        for weights, bias in layers:
            x = jax.nn.relu(jax.numpy.matmul(x, weights, precision="highest") + bias)
        return jax.nn.softmax(x)

    resident = jax.device_put(layers)
    return lambda x: np.asarray(network(resident, x))


def by_opweave(layers):
    with ow.Graph().as_default() as graph:
        y = x = ow.ops.placeholder("float32", [None, WIDTH])
        for weights, bias in layers:
            y = ow.ops.relu(y @ weights + bias)
        y = ow.ops.softmax(y)
    return ow.Session(graph, backend="xla").make_callable(y, [x])


def main():
    random = np.random.default_rng(0)

    def draw(*shape):
        return random.normal(0, WIDTH**-0.5, shape).astype(np.float32)

    layers = [(draw(WIDTH, WIDTH), draw(WIDTH)) for _ in range(DEPTH)]
    contenders = by_opweave(layers), by_hand(layers)
    for batch in (1, 64):
        x, times = draw(batch, WIDTH), ([], [])
        np.testing.assert_allclose(*(run(x) for run in contenders), rtol=1e-4)
        for _ in range(CALLS):
            for run, taken in zip(contenders, times, strict=True):
                start = time.perf_counter()
                run(x)
                taken.append(time.perf_counter() - start)
        ours, theirs = (statistics.median(taken) * 1e3 for taken in times)
        print(
            f"{jax.default_backend()}, batch {batch}: opweave {ours:.3f} ms, "
            f"jax {theirs:.3f} ms, ratio {ours / theirs:.2f}"
        )


if __name__ == "__main__":
    main()
