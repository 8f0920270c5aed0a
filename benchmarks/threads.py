"""Measure the throughput of many threads that call one signature, and how fairly they share it.

Usage: python threads.py [--backends native,numpy] [--callers 2,8] [--min-ratio 0.95]

The ratio is the calls per second of all threads over those of one thread, so higher is better.
Fairness is the calls of the least lucky thread over the mean.
"""

from __future__ import annotations

import argparse
import statistics
import sys
import tempfile
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np

import opweave as ow
from opweave import ops

rng = np.random.default_rng(0)


def weight(*shape: int) -> ow.Variable:
    return ow.Variable(np.float32(rng.standard_normal(shape) / np.prod(shape[:-1]) ** 0.5))


def perceptron(width: int) -> Callable[[Any], Any]:
    first, second, third = (weight(width, width) for _ in range(3))
    return lambda x: ops.relu(ops.relu(x @ first) @ second) @ third


def convolutions() -> Callable[[Any], Any]:
    first, second = weight(3, 3, 32, 64), weight(3, 3, 64, 64)
    return lambda x: ops.conv2d(ops.relu(ops.conv2d(x, first, 1, "SAME")), second, 1, "SAME")


def recurrence() -> Callable[[Any], Any]:
    kernel = weight(256, 256)

    def step(count: Any, state: Any) -> tuple[Any, Any]:
        return count + 1, ops.tanh(state @ kernel)

    return lambda x: ow.while_loop(lambda count, _: count < 50, step, (0, x))[1]


MODELS = {
    "tiny": (lambda: perceptron(64), (1, 64)),
    "dense": (lambda: perceptron(512), (64, 512)),
    "convolutions": (convolutions, (1, 56, 56, 32)),
    "recurrence": (recurrence, (4, 256)),
}


def load(name: str, backend: str) -> Callable[[], object]:
    build, shape = MODELS[name]
    network, spec = build(), ow.TensorSpec([None, *shape[1:]], "float32")
    serve = ow.trace(lambda x: {"y": network(x)}, input_signature=[spec])
    with tempfile.TemporaryDirectory() as folder:
        ow.save_model({"serving_default": serve}, f"{folder}/model")
        signature = ow.load(f"{folder}/model", backend=backend).signatures["serving_default"]
    x = rng.standard_normal(shape, np.float32)
    return lambda: signature(x=x)


def rates(call: Callable[[], object], callers: int, seconds: float) -> list[float]:
    """Return each caller's calls per second."""
    starts: list[float] = []
    ready = threading.Barrier(callers, lambda: starts.append(time.perf_counter()))

    def keep_calling(_: int) -> int:
        ready.wait()
        count = 0
        while time.perf_counter() < starts[0] + seconds:
            call()
            count += 1
        return count

    with ThreadPoolExecutor(callers) as pool:
        counts = list(pool.map(keep_calling, range(callers)))
    elapsed = time.perf_counter() - starts[0]
    return [count / elapsed for count in counts]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--backends", default="native,numpy")
    parser.add_argument("--models", default=",".join(MODELS))
    parser.add_argument("--callers", default="2,8")
    parser.add_argument("--seconds", type=float, default=2.0, help="for each figure")
    parser.add_argument("--min-ratio", type=float, default=0.0)
    args = parser.parse_args()
    ratios = []
    for backend in args.backends.split(","):
        for name in args.models.split(","):
            call = load(name, backend)
            call()
            rates(call, 1, args.seconds * 0.75)  # To warm up.
            (alone,) = rates(call, 1, args.seconds)
            line = f"{backend:7} {name:13} 1 caller {alone:8.0f}/s"
            for callers in map(int, args.callers.split(",")):
                each = rates(call, callers, args.seconds)
                ratios.append(sum(each) / alone)
                fairness = min(each) / statistics.mean(each)
                line += f"   {callers} callers: ratio {ratios[-1]:.2f}, fairness {fairness:.2f}"
            print(line, flush=True)
    return 0 if min(ratios) >= args.min_ratio else 1


if __name__ == "__main__":
    sys.exit(main())
