#!/usr/bin/env python3
"""Time the example's training step beside tf.function's, and watch memory while retracing.

Usage: python training_step.py [speed] [memory]. Exits 0 when the two steps give the same losses
and memory stays flat.
"""

from __future__ import annotations

import gc
import runpy
import statistics
import sys
import time
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

import opweave as ow
from opweave import ops

EXAMPLE = runpy.run_path(str(Path(__file__).parents[1] / "examples" / "train_convnet.py"))
ROUNDS, STEPS_PER_ROUND = 7, 40
CALLS, ALLOWED_GROWTH = 10_000, 1.05


def tensorflow_step(model: Any, momentum: float = 0.9) -> Callable[..., Any]:
    import tensorflow as tf

    variables = [tf.Variable(variable.numpy()) for variable in model.variables]
    velocities = [tf.Variable(tf.zeros_like(variable)) for variable in variables]

    @tf.function
    def step(x: Any, labels: Any, rate: Any) -> Any:
        with tf.GradientTape() as tape:
            for filters, bias in (variables[:2], variables[2:4]):
                x = tf.nn.relu(tf.nn.bias_add(tf.nn.conv2d(x, filters, 1, "SAME"), bias))
                x = tf.nn.max_pool2d(x, 2, 2, "VALID")
            logits = tf.reduce_mean(x, [1, 2]) @ variables[4] + variables[5]
            loss = tf.reduce_mean(tf.nn.sparse_softmax_cross_entropy_with_logits(labels, logits))
        grads = tape.gradient(loss, variables)
        for variable, velocity, grad in zip(variables, velocities, grads, strict=True):
            change = momentum * velocity - rate * grad
            velocity.assign(change)
            variable.assign_add(change)
        return loss

    return step


def speed() -> bool:
    rng = np.random.default_rng(0)
    model = EXAMPLE["ConvNet"](rng)
    steps = {"opweave": EXAMPLE["make_step"](model), "tf.function": tensorflow_step(model)}
    batch = *EXAMPLE["make_batch"](rng, 32), np.array(0.01, np.float32)
    first, losses = {}, {}
    times: dict[str, list[float]] = {name: [] for name in steps}
    for name, step in steps.items():
        first[name] = seconds_each(step, batch, 1)
        losses[name] = [float(step(*batch)) for _ in range(20)]
    for _ in range(ROUNDS):
        for name, step in steps.items():
            times[name].append(seconds_each(step, batch, STEPS_PER_ROUND))
    later = {name: statistics.median(values) for name, values in times.items()}
    for title, seconds in (("first step", first), ("later steps", later)):
        ours, theirs = (1000 * x for x in seconds.values())
        print(f"{title}: {ours:.2f} ms, tf.function {theirs:.2f} ms, speed {theirs / ours:.2f}x")
    difference = np.abs(np.subtract(*losses.values())).max()
    print(f"largest difference in loss over 20 steps: {difference:.1e}")
    return bool(difference < 1e-3)


def seconds_each(step: Callable[..., Any], batch: tuple[Any, ...], count: int) -> float:
    start = time.perf_counter()
    for _ in range(count):
        float(step(*batch))
    return (time.perf_counter() - start) / count


def memory() -> bool:
    """Every call has a new Python rate, and so is traced, differentiated and planned anew."""
    weights, x = ow.Variable(np.ones(256, np.float32)), np.ones(256, np.float32)

    @ow.trace
    def step(x: Any, rate: float) -> None:
        with ow.GradientTape() as tape:
            y = ops.tanh(x * weights)
        weights.assign_sub(rate * tape.gradient(y, weights))

    blocks = []
    with warnings.catch_warnings(action="ignore"):  # It rightly warns of all the retracing.
        for call in range(1, CALLS + 1):
            step(x, 1 / call)
            if call % (CALLS // 5) == 0:
                while gc.collect():  # A plan becomes garbage only once its trace is collected.
                    pass
                blocks.append(sys.getallocatedblocks())
                print(f"{step.trace_count} traces: {blocks[-1]} live blocks{resident_size()}")
    return blocks[-1] <= ALLOWED_GROWTH * blocks[0]


def resident_size() -> str:
    status = Path("/proc/self/status")
    if not status.exists():
        return ""
    return f", {int(status.read_text().split('VmRSS:')[1].split()[0]) / 1024:.1f} MB resident"


if __name__ == "__main__":
    # Memory goes first, so that TensorFlow's own does not hide any growth.
    parts = [part for part in (memory, speed) if part.__name__ in sys.argv or len(sys.argv) == 1]
    results = [part() for part in parts]
    sys.exit(0 if results and all(results) else 1)
