"""Time large inputs at a tenth of their size and in full, each in a process of its own.

Usage: python benchmarks/scaling.py [WORKLOAD...]. Time and memory should grow linearly at most.
"""

from __future__ import annotations

import json
import resource
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

import opweave as ow
from opweave import ops

X = np.full(4, 0.25, np.float32)


def saved_loaded_and_run(build) -> None:
    with tempfile.TemporaryDirectory() as folder:
        with ow.Graph().as_default() as graph:
            ops.identity(build(ops.placeholder("float32", [4], "x")), name="y")
        ow.save(graph, Path(folder, "graph.pb"))
        del graph
        result = ow.load(Path(folder, "graph.pb")).session().run("y:0", {"x:0": X})
    assert np.isfinite(result).all()


def chain(size: int) -> None:
    def build(x):
        y = x
        for _ in range(size // 2):
            y = ops.tanh(y + x)
        return y

    saved_loaded_and_run(build)


def wide_sum(size: int) -> None:
    saved_loaded_and_run(lambda x: ops.add_n([x * float(index) for index in range(size)]))


def nested_calls(size: int) -> None:
    def build(x):
        inner = ops.tanh
        for _ in range(size):
            outer = ow.trace(lambda y, call=inner: call(y) + y)
            inner = outer.get_concrete_function(ow.TensorSpec([4]))
        return inner(x)

    saved_loaded_and_run(build)


def functions(size: int) -> None:
    def build(x):
        for index in range(size):
            x = ow.trace(lambda y, index=index: ops.tanh(y + float(index)))(x)
        return x

    saved_loaded_and_run(build)


def loop_iterations(size: int) -> None:
    def step(index, x):
        return index + 1, x * 0.5 + 1

    saved_loaded_and_run(lambda x: ow.while_loop(lambda i, _: i < size, step, (0, x))[1])


def runs(size: int, threads: int = 1) -> None:
    with ow.Graph().as_default() as graph:
        x = ops.placeholder("float32", [4])
        run = ow.Session(graph).make_callable(ops.tanh(x * x + x), [x])
    with ThreadPoolExecutor(threads) as pool:
        assert all(
            pool.map(lambda _: all(run(X)[0] > 0 for _ in range(size // threads)), range(threads))
        )


def runs_on_eight_threads(size: int) -> None:
    runs(size, 8)


SIZES = {
    chain: 200_000,
    wide_sum: 10_000,
    nested_calls: 200,
    functions: 5_000,
    loop_iterations: 1_000_000,
    runs: 100_000,
    runs_on_eight_threads: 100_000,
}


def measure(name: str, size: int) -> None:
    start = time.perf_counter()
    globals()[name](size)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024
    print(json.dumps([time.perf_counter() - start, peak]))


def main() -> None:
    if sys.argv[1:2] == ["--one"]:
        measure(sys.argv[2], int(sys.argv[3]))
        return
    for workload, full in SIZES.items():
        name = workload.__name__
        for size in (full // 10, full) if name in (sys.argv[1:] or [name]) else ():
            output = subprocess.check_output([sys.executable, __file__, "--one", name, str(size)])
            seconds, megabytes = json.loads(output)
            print(f"{name:22} {size:9,} {seconds:7.2f} s {megabytes:5} MB", flush=True)


if __name__ == "__main__":
    main()
