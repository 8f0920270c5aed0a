"""Work other than dense products: segments, sorts, short rows, stencils and complex numbers."""

from __future__ import annotations

from typing import Any

import numpy as np

from workloads import Step, Weights, calling, kernel, normal, rng, workload


def _segments(lib: Any, kind: str, data: Any, ids: Any, count: int) -> Any:
    if lib.name == "jax":
        return getattr(lib.jax.ops, f"segment_{kind}")(data, ids, count)
    return getattr(lib.math, f"unsorted_segment_{kind}")(data, ids, count)


@workload
def graph_attention_step(lib: Any) -> Step:
    """Eight heads, with a softmax over the edges that enter each node."""
    nodes, edges = 2700, 13_000

    def loss_of(w: Weights, x: Any, sources: Any, targets: Any, labels: Any) -> Any:
        h = lib.reshape(x @ w["hidden"], [nodes, 8, 8])
        scores = lib.gather(lib.reduce_sum(h * w["source"], -1), sources)
        scores = lib.elu(scores + lib.gather(lib.reduce_sum(h * w["target"], -1), targets))
        peaks = lib.stop_gradient(_segments(lib, "max", scores, targets, nodes))
        shares = lib.exp(scores - lib.gather(peaks, targets))
        shares /= lib.gather(_segments(lib, "sum", shares, targets, nodes), targets)
        h = _segments(lib, "sum", lib.gather(h, sources) * shares[..., None], targets, nodes)
        logits = lib.elu(lib.reshape(h, [nodes, 64])) @ w["last"]
        return lib.reduce_mean(lib.sparse_softmax_cross_entropy_with_logits(labels, logits))

    weights = {"hidden": kernel(128, 64), "last": kernel(64, 7)}
    weights |= {"source": kernel(8, 8), "target": kernel(8, 8)}
    ends, labels = rng.integers(0, nodes, (2, edges), np.int32), rng.integers(0, 7, nodes, np.int32)
    return lib.trainer(loss_of, weights, normal(nodes, 128), *ends, labels)


@workload
def particle_filter(lib: Any) -> Step:
    """Systematic resampling of 2,000 particles, and their median, at each of 50 times."""
    count = 2000
    quantiles = (np.arange(count) + 0.5) / count

    def medians(noise: Any, observations: Any) -> Any:
        def advance(state: Any, given: Any) -> Any:
            x = 0.9 * state[0] + given[0]
            totals = lib.cumsum(lib.softmax(-0.5 * (given[1] - x) ** 2))
            x = lib.gather(x, lib.searchsorted(totals, quantiles))
            return x, lib.sort(x)[count // 2]

        return lib.scan(advance, (noise, observations), (noise[0], observations[0]))[1]

    return calling(lib, medians, rng.standard_normal((50, count)), rng.standard_normal(50))


@workload
def sinkhorn_gradient(lib: Any) -> Step:
    """Twenty iterations in the log domain between clouds of 256 points, unrolled by Python."""
    logsumexp = lib.logsumexp if lib.name == "jax" else lib.reduce_logsumexp

    def cost(x: Any, y: Any) -> Any:
        distances = lib.reduce_sum((x[:, None] - y[None]) ** 2, -1)
        v = 0 * distances[0]
        for _ in range(20):
            u = -logsumexp(v[None] - distances, 1)
            v = -logsumexp(u[:, None] - distances, 0)
        return lib.reduce_sum(lib.exp(u[:, None] + v[None] - distances) * distances)

    return calling(lib, lib.grad(cost), normal(256, 2), normal(256, 2))


@workload
def waves_by_convolution(lib: Any) -> Step:
    """The wave equation, with its Laplacian written as a convolution of one channel."""
    laplacian = np.float32([[0.5, 1, 0.5], [1, -6, 1], [0.5, 1, 0.5]]).reshape(3, 3, 1, 1)

    def advance(state: Any) -> Any:
        height, speed = state
        speed = 0.99 * speed + 0.1 * lib.conv2d(height, laplacian, 1, "SAME")
        return height + 0.1 * speed, speed

    return calling(lib, lambda x: lib.repeat(20, advance, (x, 0 * x))[0], normal(1, 256, 256, 1))


@workload
def split_step_schroedinger(lib: Any) -> Step:
    """A nonlinear wave on 1,024 points. Complex numbers have no native code."""
    fourier = lib.fft if lib.name == "jax" else lib.signal
    drift = np.exp(-1j * np.fft.fftfreq(1024) ** 2).astype(np.complex64)

    def advance(wave: Any) -> Any:
        wave = fourier.ifft(fourier.fft(wave) * drift)
        return wave * lib.exp(0.01j * wave * lib.conj(wave))

    start = (normal(1024) + 1j * normal(1024)).astype(np.complex64)
    return calling(lib, lambda wave: lib.abs(lib.repeat(100, advance, wave)), start)
