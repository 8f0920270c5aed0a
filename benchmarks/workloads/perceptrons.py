"""Training steps and gradients of dense networks and linear models."""

from __future__ import annotations

import itertools
from typing import Any

import numpy as np
from step_optimizers import with_momentum

from workloads import (
    Step,
    Weights,
    calling,
    core_workload,
    kernel,
    normal,
    random_workload,
    rng,
    workload,
)


@core_workload
def per_example_gradients(lib: Any) -> Step:
    last = kernel(256, 10)

    def norms(w: Any, examples: Any) -> Any:
        slope = lib.grad(lambda w, x: lib.reduce_sum((lib.tanh(x[None] @ w) @ last) ** 2))
        return lib.vmap(lambda x: lib.reduce_sum(slope(w, x) ** 2))(examples)

    return calling(lib, norms, kernel(128, 256), normal(256, 128))


def layers_of(*widths: int) -> Weights:
    weights = {}
    for i, (before, after) in enumerate(itertools.pairwise(widths)):
        weights |= {f"kernel{i}": kernel(before, after), f"bias{i}": normal(after, scale=0.1)}
    return weights


@random_workload
def small_mlp_step(lib: Any) -> Step:
    """Dropout and momentum at a batch of 32, where fixed costs count."""

    def loss_of(w: Weights, count: Any, x: Any, labels: Any) -> Any:
        for i in range(2):
            x = lib.drop(lib.relu(x @ w[f"kernel{i}"] + w[f"bias{i}"]), 0.2, i + 1, count)
        logits = x @ w["kernel2"] + w["bias2"]
        return lib.reduce_mean(lib.sparse_softmax_cross_entropy_with_logits(labels, logits))

    batch = normal(32, 784), rng.integers(0, 10, 32, np.int32)
    return with_momentum(lib, loss_of, layers_of(784, 128, 64, 10), *batch)


@workload
def autoencoder_step(lib: Any) -> Step:
    def loss_of(w: Weights, x: Any) -> Any:
        y = x
        for i in range(3):
            y = lib.tanh(y @ w[f"kernel{i}"] + w[f"bias{i}"])
        return lib.reduce_mean((y @ w["kernel3"] + w["bias3"] - x) ** 2)

    return lib.trainer(loss_of, layers_of(784, 1024, 256, 1024, 784), normal(256, 784))


@workload
def logistic_regression_step(lib: Any) -> Step:
    """The whole data set in each step, with an L2 penalty."""

    def loss_of(w: Weights, count: Any, x: Any, labels: Any) -> Any:
        logits = x @ w["kernel0"] + w["bias0"]
        penalty = 1e-3 * lib.reduce_sum(w["kernel0"] ** 2)
        return lib.reduce_mean(lib.softplus(logits) - logits * labels) + penalty

    labels = rng.integers(0, 2, (20_000, 1)).astype(np.float32)
    return with_momentum(lib, loss_of, layers_of(100, 1), normal(20_000, 100), labels)


@workload
def factorization_step(lib: Any) -> Step:
    """A matrix of ratings, of which a tenth are known, as a product of rank 32."""

    def loss_of(w: Weights, ratings: Any, is_known: Any) -> Any:
        errors = (lib.einsum("ur,ir->ui", w["users"], w["items"]) - ratings) * is_known
        return lib.reduce_sum(errors * errors) / lib.reduce_sum(is_known)

    weights = {"users": normal(943, 32, scale=0.2), "items": normal(1682, 32, scale=0.2)}
    is_known = (rng.random((943, 1682)) < 0.1).astype(np.float32)
    return lib.trainer(loss_of, weights, normal(943, 1682), is_known)
