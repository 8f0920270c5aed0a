"""Time large inputs at a tenth of their size and in full, each in a process of its own.

Usage: python benchmarks/scaling.py [WORKLOAD...] [--backends auto,native]

It prints a table in Markdown. Time and memory should grow linearly at most.
"""

from __future__ import annotations

import argparse
import json
import os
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

X = np.float32([0.25, 0.5, 1, 2])
RUNS_TO_SETTLE = 3  # The third run with the same shapes makes a plan for just those.


def saved_loaded_and_run(compute, backend: str) -> None:
    """`compute(x, ops)` builds the graph, and `compute(X, np)` gives what it must return."""
    with tempfile.TemporaryDirectory() as folder:
        with ow.Graph().as_default() as graph:
            ops.identity(compute(ops.placeholder("float32", [4], name="x"), ops), name="y")
        ow.save(graph, Path(folder, "graph.pb"))
        del graph
        session = ow.load(Path(folder, "graph.pb")).session(backend=backend)
    results = [session.run("y:0", {"x:0": X}) for _ in range(RUNS_TO_SETTLE)]
    report_usage()
    np.testing.assert_allclose(results, [compute(X, np)] * RUNS_TO_SETTLE, rtol=1e-4)


def traced(function, library):
    return ow.trace(function) if library is ops else function


def chain(size: int, backend: str) -> None:
    """A chain of {:,} ops"""

    def compute(x, library):
        y = x
        for _ in range(size // 2):
            y = library.tanh(y + x)
        return y

    saved_loaded_and_run(compute, backend)


def wide_sum(size: int, backend: str) -> None:
    """An AddN of {:,} products"""

    def compute(x, library):
        terms = [x * float(index) for index in range(size)]
        return ops.add_n(terms) if library is ops else sum(terms)

    saved_loaded_and_run(compute, backend)


def nested_calls(size: int, backend: str) -> None:
    """Calls nested {:,} deep"""

    def compute(x, library):
        inner = library.tanh
        for _ in range(size):
            inner = traced(lambda y, call=inner: call(y) + y, library)
        return inner(x)

    saved_loaded_and_run(compute, backend)


def functions(size: int, backend: str) -> None:
    """{:,} different functions"""

    def compute(x, library):
        for index in range(size):
            x = traced(lambda y, index=index: library.tanh(y + 1 / (index + 1)), library)(x)
        return x

    saved_loaded_and_run(compute, backend)


def loop(size: int, backend: str) -> None:
    """A loop of {:,} iterations"""

    def compute(x, library):
        if library is np:
            return x + size
        return ow.while_loop(lambda i, _: i < size, lambda i, y: (i + 1, y + 1), (0, x))[1]

    saved_loaded_and_run(compute, backend)


def runs(size: int, backend: str, threads: int = 1) -> None:
    """{:,} runs"""
    with ow.Graph().as_default() as graph:
        x = ops.placeholder("float32", [4])
        y = ops.relu(x * 2 + 1)
    session = ow.Session(graph, backend=backend)

    def run_a_share(thread: int) -> None:
        for index in range(thread, size, threads):  # No two runs have the same answer.
            assert session.run(y, {x: X + index})[2] == 2 * index + 3

    with ThreadPoolExecutor(threads) as pool:
        list(pool.map(run_a_share, range(threads)))
    report_usage()


def threads(size: int, backend: str) -> None:
    """{:,} runs, by eight threads on one Session"""
    runs(size, backend, threads=8)


SIZES = {
    chain: 200_000,
    wide_sum: 10_000,
    nested_calls: 200,
    functions: 5_000,
    loop: 1_000_000,
    runs: 100_000,
    threads: 100_000,
}
WORKLOADS = {workload.__name__: workload for workload in SIZES}


def report_usage() -> None:
    """The processor time of all threads, and the peak of memory, since the process began."""
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    print(json.dumps([time.process_time(), peak >> (20 if sys.platform == "darwin" else 10)]))


def measure(name: str, size: int, backend: str) -> list[float]:
    command = [sys.executable, __file__, name, "--backends", backend, "--size", str(size)]
    # No compiled code is reused, and no idle thread of numpy's spins.
    settings = os.environ | {"OPWEAVE_CACHE_DIR": "", "OPENBLAS_NUM_THREADS": "1"}
    return json.loads(subprocess.check_output(command, env=settings))


def print_table(names: list[str], backends: list[str]) -> None:
    print("| Workload |" + "".join(f" `{x}`: seconds | MB |" for x in backends))
    print("| --- |" + " ---: | ---: |" * len(backends))
    for name in names:
        workload, cells = WORKLOADS[name], []
        for backend in backends:
            small, full = (measure(name, SIZES[workload] // part, backend) for part in (10, 1))
            cells += f"{small[0]:.1f} → {full[0]:.1f}", f"{small[1]} → {full[1]}"
        print(f"| {workload.__doc__.format(SIZES[workload])} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("workloads", nargs="*", help=f"among {', '.join(WORKLOADS)}")
    parser.add_argument("--backends", default="auto,native")
    parser.add_argument("--size", type=int, help="measure one workload, in this process")
    options = parser.parse_args()
    if options.size:
        WORKLOADS[options.workloads[0]](options.size, options.backends)
    else:
        print_table(options.workloads or list(WORKLOADS), options.backends.split(","))
