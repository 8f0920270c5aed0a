"""Optimizers written by hand, for the workloads of steps.py."""

from __future__ import annotations

from typing import Any

import numpy as np
from workloads import Step, Weights


def with_momentum(lib: Any, loss_of: Any, weights: Weights, *batch: Any) -> Step:
    """`loss_of` takes the weights, the number of the step and the batch."""

    def step(state: Weights, *batch: Any) -> Any:
        current = {name: state[name] for name in weights}
        loss, gradients = lib.loss_and_gradients(loss_of, current, state["count"], *batch)
        following = {"count": state["count"] + 1}
        for name, gradient in gradients.items():
            velocity = 0.9 * state[f"{name}/velocity"] - 0.001 * gradient
            following |= {name: state[name] + velocity, f"{name}/velocity": velocity}
        return loss, following

    return lib.stateful(step, _state(weights, "velocity"), *batch)


def with_adamw(lib: Any, loss_of: Any, weights: Weights, *batch: Any) -> Step:
    """AdamW, with clipping by the global norm and a rate that warms up and then decays."""

    def step(state: Weights, *batch: Any) -> Any:
        current, count = {name: state[name] for name in weights}, state["count"] + 1
        loss, gradients = lib.loss_and_gradients(loss_of, current, count, *batch)
        norm = lib.sqrt(sum(lib.reduce_sum(x * x) for x in gradients.values()))
        rate = 1e-4 * lib.minimum(count / 10, 0.55 + 0.45 * lib.cos(count * 1e-4))
        following = {"count": count}
        for name, gradient in gradients.items():
            gradient = gradient * (1 / lib.maximum(norm, 1.0))
            mean = 0.9 * state[f"{name}/mean"] + 0.1 * gradient
            square = 0.999 * state[f"{name}/square"] + 0.001 * gradient * gradient
            change = mean / (1 - 0.9**count) / (lib.sqrt(square / (1 - 0.999**count)) + 1e-6)
            following[name] = state[name] - rate * (change + 0.01 * state[name])
            following |= {f"{name}/mean": mean, f"{name}/square": square}
        return loss, following

    return lib.stateful(step, _state(weights, "mean", "square"), *batch)


def _state(weights: Weights, *slots: str) -> Weights:
    zeros = {f"{name}/{slot}": np.zeros_like(x) for name, x in weights.items() for slot in slots}
    return weights | zeros | {"count": np.zeros((), np.float32)}
