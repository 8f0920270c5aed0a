#!/usr/bin/env python3
"""Time remote workers beside bare Ray calls and TensorFlow's remote eager execution, on loopback.

Usage: scripts/on_loopback.sh python benchmarks/remote.py [latency] [bandwidth] [fan_out] [mapping]
Exits 0 when a remote op takes at most 1.5 times as long as a bare call to an actor.
"""

from __future__ import annotations

import collections
import itertools
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import ray
import threadpoolctl

import opweave as ow
from opweave import ops

ROUNDS, CALLS_PER_ROUND, ALLOWED_RATIO = 75, 40, 1.5
LARGE_BYTES, BATCHES, WARMING_BATCHES = 64 << 20, 300, 20
ONE_THREAD = ow.protos.ConfigProto(intra_op_parallelism_threads=1)
TASKS = [f"/job:worker/task:{index}" for index in range(8)]
MATRIX = np.array([[1, 2], [3, 4]], np.float32)
TENSORFLOW_JOBS = {"client": ["127.0.0.1:23450"], "worker": ["127.0.0.1:23451"]}


class Bare:
    def call(self) -> None:
        pass


def medians(
    cases: dict[str, Callable[[], Any]], calls: int = CALLS_PER_ROUND, count: int = ROUNDS
) -> dict[str, list[float]]:
    """Each round's median seconds. The cases take turns, so that drift reaches them alike."""
    rounds: dict[str, list[float]] = {name: [] for name in cases}
    for _, (name, call) in itertools.product(range(count + 1), cases.items()):
        seconds = []
        for _ in range(calls):
            start = time.perf_counter()
            call()
            seconds.append(time.perf_counter() - start)
        rounds[name].append(statistics.median(seconds))
    return {name: values[1:] for name, values in rounds.items()}


@contextmanager
def joined(count: int) -> Iterator[tuple[ow.remote.Cluster, ow.Context]]:
    cluster = ow.remote.start_cluster({"worker": count}, config=ONE_THREAD)
    with cluster, ow.Context() as context, context.as_default():
        context.set_server_def(cluster.server_def)
        yield cluster, context


@contextmanager
def tensorflow_worker() -> Iterator[Any]:
    import tensorflow as tf

    code = f"import tensorflow as tf; tf.distribute.Server({TENSORFLOW_JOBS}, 'worker').join()"
    with subprocess.Popen([sys.executable, "-c", code], stderr=subprocess.DEVNULL) as server:
        try:
            cluster = tf.train.ClusterSpec(TENSORFLOW_JOBS)
            tf.config.experimental_connect_to_cluster(
                cluster, "client", make_master_device_default=False
            )
            yield tf
        finally:
            server.kill()


def remote_cases(library: Any, operations: Any, trace: Any) -> dict[str, Callable[[], Any]]:
    def there(function: Callable[..., Any], *arguments: Any) -> Any:
        with library.device(TASKS[0]):
            return function(*arguments)

    def chain(x: Any) -> Any:
        for _ in range(100):
            x = operations.tanh(x)
        return x

    x, traced = there(operations.identity, MATRIX), trace(chain)
    return {
        "an op": lambda: there(operations.matmul, x, x),
        "an op, read back": lambda: there(operations.matmul, x, x).numpy(),
        "a function of 100 ops, read back": lambda: there(traced, x).numpy(),
    }


def latency() -> bool:
    with joined(1), tensorflow_worker() as tf:
        actor = ray.remote(num_cpus=0)(Bare).remote()
        ours, theirs = remote_cases(ow, ops, ow.trace), remote_cases(tf, tf, tf.function)
        cases = {"bare": lambda: ray.get(actor.call.remote())} | ours
        rounds = medians(cases | {f"tf {name}": call for name, call in theirs.items()})
    ratios = {x: statistics.median(np.divide(rounds[x], rounds["bare"])) for x in ours}
    shown = {name: f"{statistics.median(values) * 1e3:.2f} ms" for name, values in rounds.items()}
    print(f"a bare Ray call: {shown['bare']}")
    for name, ratio in ratios.items():
        print(f"{name}: {shown[name]}, {ratio:.2f} bare calls; TensorFlow {shown[f'tf {name}']}")
    return ratios["an op"] <= ALLOWED_RATIO


def bandwidth() -> bool:
    with joined(2) as (_, context):
        here = ops.identity(np.ones(LARGE_BYTES, np.uint8))
        there = context.copy_to(here, TASKS[0])
        cases = {
            "a bare ray.put and ray.get": lambda: ray.get(ray.put(np.asarray(here))),
            "to a worker": lambda: context.copy_to(here, TASKS[0]),
            "between workers": lambda: context.copy_to(there, TASKS[1]),
            "from a worker": lambda: context.copy_to(context.copy_to(there, TASKS[0]), "CPU:0"),
        }
        for name, values in medians(cases, 1, 15).items():
            print(f"64 MiB {name}: {LARGE_BYTES / statistics.median(values) / 1e9:.2f} GB/s")
    return True


def fan_out() -> bool:
    """A step with next to no work: workers read a variable from a server, which sums them up."""

    def step_on(variable: ow.Variable, tasks: list[str]) -> Callable[[], None]:
        @ow.trace
        def step() -> None:
            parts = []
            for task in tasks:
                with ow.device(task):
                    parts.append(ops.tanh(variable))
            with ow.device(TASKS[0]):
                variable.assign(ops.add_n(parts))

        return step

    with joined(len(TASKS)), ow.device(TASKS[0]):
        variable, counts = ow.Variable(1.0), (1, 2, 4, 7)
        rounds = medians({str(x): step_on(variable, TASKS[1 : 1 + x]) for x in counts}, 20, 15)
    seconds = [statistics.median(values) for values in rounds.values()]
    for count, value in zip(counts, seconds, strict=True):
        print(f"a step with a server and {count} workers: {value * 1e3:.2f} ms")
    print(f"each further worker: {np.polyfit(counts, seconds, 1)[0] * 1e3:.2f} ms")
    return True


def convolutional_model(folder: Path) -> ow.Model:
    draw = np.random.default_rng(0)
    widths = itertools.pairwise((3, 32, 64, 128, 256))
    filters = [ow.Variable(draw.normal(0, 0.05, (3, 3, *x)).astype("float32")) for x in widths]

    @ow.trace
    def features(images: Any) -> Any:
        for weights in filters:
            images = ops.relu(ops.conv2d(images, weights, 2, "SAME"))
        return ops.reduce_mean(images, [1, 2])

    spec = ow.TensorSpec([None, 128, 128, 3], "float32")
    ow.save_model({"serving_default": features.get_concrete_function(spec)}, folder / "model")
    return ow.load(folder / "model")


def steady_rate(results: Iterator[Any]) -> float:
    """Batches a second, once the model is loaded and compiled."""
    times = [time.perf_counter() for _ in results][WARMING_BATCHES:]
    return (len(times) - 1) / (times[-1] - times[0])


def mapping() -> bool:
    batches = [np.random.default_rng(1).random((16, 128, 128, 3), np.float32)] * BATCHES
    with tempfile.TemporaryDirectory() as folder, joined(2) as (cluster, _):
        model, workers = convolutional_model(Path(folder)), list(cluster.workers.values())
        signature = model.signatures["serving_default"]
        session = model.session(ONE_THREAD, backend="native")
        run = session.make_callable(signature.outputs, list(signature.inputs.values()))
        options: dict[str, Any] = {"backend": "native", "progress": False}
        rates: dict[str, list[float]] = collections.defaultdict(list)
        for _, count in itertools.product(range(3), (1, 2)):
            with threadpoolctl.threadpool_limits(1), ThreadPoolExecutor(count) as pool:
                rates[f"{count} threads here"].append(steady_rate(pool.map(run, batches)))
            results = ow.remote.map_batches(model, batches, workers[:count], **options)
            rates[f"{count} single-threaded workers"].append(steady_rate(results))
    for name, values in rates.items():
        ratio = statistics.median(np.divide(values, rates["1 threads here"]))
        print(f"on {name}: {statistics.median(values):.1f} batches/s, {ratio:.2f}x")
    return True


if __name__ == "__main__":
    parts = {part.__name__: part for part in (latency, bandwidth, fan_out, mapping)}
    if not set(sys.argv[1:]) <= set(parts):
        sys.exit(__doc__)
    ow.remote.connect()
    verdicts = [parts[name]() for name in sys.argv[1:] or parts]
    sys.exit(not all(verdicts))
