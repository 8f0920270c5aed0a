#!/usr/bin/env python3
"""Time opweave's fixed costs beside TensorFlow's, taking turns in one run.

Usage: python overheads.py [WORKLOAD...]. Prints how many times faster opweave is, and
exits 0 when every workload reaches its target.
"""

from __future__ import annotations

import gc
import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf

import opweave as ow

Pair = tuple[Callable[[], Any], Callable[[], Any]]  # opweave's job, then TensorFlow's
X = np.full((4, 4), 0.25, np.float32)
v1 = tf.compat.v1
OURS = ow.Graph, ow.ops
THEIRS = tf.Graph, v1


def chain(x: Any, ops: Any, length: int) -> Any:
    y = x
    for _ in range(length // 4):
        y = ops.tanh((y + x) * x - x)
    return y if length > 1 else x + x


def built(graph_type: Any, ops: Any, length: int) -> Any:
    with graph_type().as_default() as graph:
        x = ops.placeholder("float32", [4, 4], name="x")
        y = ops.identity(chain(x, ops, length), name="y")
    assert list(y.shape) == [4, 4]
    return graph


def import_library() -> Pair:
    env = {key: value for key, value in os.environ.items() if key != "PYTHONDONTWRITEBYTECODE"}

    def job(code: str) -> Callable[[], Any]:
        command = [sys.executable, "-c", code]
        return lambda: subprocess.run(command, check=True, capture_output=True, env=env)

    return job("import opweave; opweave.Graph()"), job("import tensorflow; tensorflow.Graph()")


def build() -> Pair:
    return lambda: built(*OURS, 4000), lambda: built(*THEIRS, 4000)


def trace() -> Pair:
    def ours() -> Any:
        traced = ow.trace(lambda x: chain(x, ow.ops, 200))
        return traced.get_concrete_function(ow.TensorSpec([4, 4], "float32")).function_def

    def theirs() -> Any:
        traced = tf.function(lambda x: chain(x, tf, 200), autograph=False)
        return traced.get_concrete_function(tf.TensorSpec([4, 4], "float32")).function_def

    return ours, theirs


def load_and_run() -> Pair:
    data = built(*THEIRS, 10_000).as_graph_def().SerializeToString()

    def ours() -> Any:
        graph = ow.Graph()
        graph.import_graph_def(data)
        with ow.Session(graph) as session:
            return session.run("y:0", {"x:0": X})

    def theirs() -> Any:
        with tf.Graph().as_default(), v1.Session() as session:
            tf.import_graph_def(v1.GraphDef.FromString(data), name="")
            return session.run("y:0", {"x:0": X})

    np.testing.assert_allclose(ours(), theirs(), rtol=1e-4)
    return ours, theirs


def session_run(length: int) -> Pair:
    ours, theirs = ow.Session(built(*OURS, length)), v1.Session(graph=built(*THEIRS, length))
    np.testing.assert_allclose(ours.run("y:0", {"x:0": X}), theirs.run("y:0", {"x:0": X}), 1e-4)
    return lambda: ours.run("y:0", {"x:0": X}), lambda: theirs.run("y:0", {"x:0": X})


def traced_call() -> Pair:
    ours, theirs = ow.trace(lambda x: x + x), tf.function(lambda x: x + x, autograph=False)
    a, b = ow.ops.constant(X), tf.constant(X)
    return lambda: ours(a), lambda: theirs(b)


def eager_op() -> Pair:
    a, b = ow.ops.constant(X), tf.constant(X)
    return lambda: a + a, lambda: b + b


def while_loop() -> Pair:
    def loop(library: Any, count: Any, start: Any) -> Any:
        return library.while_loop(
            lambda i, x: i < count, lambda i, x: (i + 1, x * 0.999 + 1.0), (0, start)
        )[1]

    ours = ow.trace(lambda count, start: loop(ow, count, start))
    theirs = tf.function(lambda count, start: loop(tf, count, start), autograph=False)
    args = np.array(10_000, np.int32), np.array(0, np.float32)
    np.testing.assert_allclose(np.asarray(ours(*args)), theirs(*args), rtol=1e-3)
    return lambda: ours(*args), lambda: theirs(*args)


WORKLOADS: dict[str, tuple[Callable[[], Pair], float]] = {  # name: (jobs, least speed-up)
    "import": (import_library, 20),
    "build": (build, 15),
    "trace": (trace, 10),
    "load_and_run": (load_and_run, 15),
    "run_1_op": (lambda: session_run(1), 15),
    "run_100_ops": (lambda: session_run(100), 10),
    "traced_call": (traced_call, 15),
    "eager_op": (eager_op, 4),
    "while_loop": (while_loop, 100),
}


def seconds_per_call(job: Callable[[], Any]) -> float:
    gc.collect()
    calls, start = 0, time.perf_counter()
    while (elapsed := time.perf_counter() - start) < 0.2 or not calls:
        job()
        calls += 1
    return elapsed / calls


def main() -> int:
    gc.freeze()  # TensorFlow's many modules would slow every collection, for both sides.
    short = []
    for name in sys.argv[1:] or WORKLOADS:
        make_jobs, target = WORKLOADS[name]
        ours, theirs = make_jobs()
        rounds = [(seconds_per_call(ours), seconds_per_call(theirs)) for _ in range(7)][2:]
        speed_up = statistics.median(their / our for our, their in rounds)
        our, their = (statistics.median(column) * 1e6 for column in zip(*rounds, strict=True))
        print(f"{name:14} {our:12.1f} us {their:12.1f} us {speed_up:7.1f}x (target {target}x)")
        if speed_up < target:
            short.append(f"{name} {speed_up:.1f}x/{target}x")
    print("short: " + ", ".join(short) if short else "every target reached")
    return 1 if short else 0


if __name__ == "__main__":
    sys.exit(main())
