"""Training steps of convolutional networks."""

from __future__ import annotations

import itertools
from typing import Any

import numpy as np

from workloads import Step, Weights, core_workload, kernel, normal, rng


@core_workload
def convnet_step(lib: Any) -> Step:
    widths = [3, 32, 64, 128]
    weights = {"head": kernel(4 * 4 * widths[-1], 10)}
    for i, (before, after) in enumerate(itertools.pairwise(widths)):
        weights |= {f"kernel{i}": kernel(3, 3, before, after), f"bias{i}": normal(after, scale=0.1)}

    def loss_of(w: Weights, x: Any, labels: Any) -> Any:
        for i in range(len(widths) - 1):
            x = lib.relu(lib.conv2d(x, w[f"kernel{i}"], 1, "SAME") + w[f"bias{i}"])
            x = lib.max_pool2d(x, 2, 2, "VALID")
        logits = lib.reshape(x, [64, -1]) @ w["head"]
        return lib.reduce_mean(lib.sparse_softmax_cross_entropy_with_logits(labels, logits))

    return lib.trainer(loss_of, weights, normal(64, 32, 32, 3), rng.integers(0, 10, 64, np.int32))
