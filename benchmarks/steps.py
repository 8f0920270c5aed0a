#!/usr/bin/env python3
"""Race traced functions against tf.function and jax.jit: training steps, gradients, preprocessing.

Usage: python steps.py [WORKLOAD_OR_GROUP...] [--max-ratio R] [--max-mean R] [--memory]

The groups are `core` (the default), `further` (all the others), `all`, and each module of
workloads/. Each library runs a workload in a process of its own, with default settings, and they
take turns. The first results must agree with TensorFlow's. The ratio is opweave's median time over
the faster peer's, so lower is better.
"""

from __future__ import annotations

import argparse
import importlib
import json
import os
import pkgutil
import signal
import statistics
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import workloads
from step_libraries import LIBRARIES
from workloads import CORE, RANDOM, WORKLOADS

CHECKED_STEPS = 3
BURST_SECONDS = 0.3
SLOW_BLAS_SETTINGS = ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE")


def load_groups() -> dict[str, list[str]]:
    """Import the workloads, and return the ones that each name on the command line selects."""
    groups = {}
    for found in pkgutil.iter_modules(workloads.__path__):
        module = importlib.import_module(f"workloads.{found.name}").__name__
        groups[found.name] = [name for name, x in WORKLOADS.items() if x.__module__ == module]
    further = [name for name in WORKLOADS if name not in CORE]
    groups |= {"core": CORE, "further": further, "all": CORE + further}
    return groups | {name: [name] for name in WORKLOADS}


def serve(library: str, name: str) -> None:
    """Report the first results, then time a burst for each duration that is read from stdin."""
    step = WORKLOADS[name](LIBRARIES[library]())
    print(json.dumps([float(np.abs(step()).sum()) for _ in range(CHECKED_STEPS)]), flush=True)
    for line in sys.stdin:
        times: list[float] = []
        end = time.perf_counter() + float(line)
        while len(times) < 3 or time.perf_counter() < end:
            start = time.perf_counter()
            result = np.asarray(step())
            times.append((time.perf_counter() - start) * 1e3)
        assert np.isfinite(result).all()
        print(json.dumps(times), flush=True)


class Contender:
    def __init__(self, library: str, name: str, warm_up: float) -> None:
        self.library = library
        self.times: list[float] = []
        env = {key: value for key, value in os.environ.items() if key not in SLOW_BLAS_SETTINGS}
        self.process = subprocess.Popen(
            [sys.executable, sys.argv[0], name, "--serve", library],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=None if library == "opweave" else subprocess.DEVNULL,
            text=True,
            env=env,
        )
        self.first_results = self.reply()
        if self.first_results:
            self.burst(warm_up)

    def reply(self) -> list[float]:
        assert self.process.stdout
        return json.loads(self.process.stdout.readline() or "[]")

    def burst(self, seconds: float) -> list[float]:
        self.process.send_signal(signal.SIGCONT)
        print(seconds, file=self.process.stdin, flush=True)
        times = self.reply()
        self.process.send_signal(signal.SIGSTOP)
        return times

    def megabytes(self, field: str) -> float:
        """Read a memory figure of the process, on Linux."""
        status = Path(f"/proc/{self.process.pid}/status").read_text()
        return int(status.split(f"{field}:")[1].split()[0]) / 1024


def race(name: str, rounds: int, warm_up: float, memory: bool) -> float:
    started: list[Contender] = []
    try:
        for library in LIBRARIES:
            started.append(Contender(library, name, warm_up))
        field = [x for x in started if x.first_results]  # jax has no strings or image files.
        warm = [x.megabytes("VmRSS") if memory else 0.0 for x in field]
        for _ in range(rounds):
            for contender in field:
                contender.times += contender.burst(BURST_SECONDS)
        for x, before in zip(field, warm, strict=True) if memory else ():
            growth = f"{x.megabytes('VmRSS') - before:+.1f} MB over {len(x.times)} steps"
            print(f"{name:22}   {x.library} peaks at {x.megabytes('VmHWM'):.0f} MB, {growth}")
    finally:
        for contender in started:
            contender.process.kill()
            contender.process.wait()
    medians = {x.library: statistics.median(x.times) for x in field}
    print(f"{name:22}", *(f"{x} {ms:.3f} ms" for x, ms in medians.items()), sep="   ", flush=True)
    for contender in field:
        if contender.library != "jax" or name not in RANDOM:
            np.testing.assert_allclose(contender.first_results, started[1].first_results, rtol=1e-3)
    return medians.pop("opweave", float("inf")) / min(medians.values())


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    groups = load_groups()
    parser.add_argument("workloads", nargs="*", default=["core"], help=", ".join(groups))
    parser.add_argument("--memory", action="store_true", help="also print peak memory and growth")
    parser.add_argument("--warm-up", type=float, default=6, help="seconds for each library")
    parser.add_argument("--rounds", type=int, default=6)
    parser.add_argument("--max-ratio", type=float, default=1e9, help="for every workload")
    parser.add_argument("--max-mean", type=float, default=1e9, help="geometric mean")
    parser.add_argument("--serve", choices=LIBRARIES, help=argparse.SUPPRESS)
    args = parser.parse_args()
    if unknown := [name for name in args.workloads if name not in groups]:
        parser.error(f"there is no workload or group named {unknown[0]}")
    if args.serve:
        serve(args.serve, args.workloads[0])
        return 0

    names = dict.fromkeys(name for group in args.workloads for name in groups[group])
    ratios = {name: race(name, args.rounds, args.warm_up, args.memory) for name in names}
    mean = statistics.geometric_mean(ratios.values())
    print(*(f"{name} {ratio:.2f}" for name, ratio in ratios.items()), f"mean {mean:.2f}", sep=", ")
    return 0 if max(ratios.values()) <= args.max_ratio and mean <= args.max_mean else 1


if __name__ == "__main__":
    sys.exit(main())
