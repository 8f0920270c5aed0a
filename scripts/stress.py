"""Load, call, save, fork and drop models from eight threads.

It exits with 1 on a wrong answer, an error, a hang or growing memory. It needs Linux.
"""

from __future__ import annotations

import argparse
import collections
import faulthandler
import os
import random
import signal
import statistics
import sys
import tempfile
import threading
import time
import traceback
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

import opweave as ow
from opweave import ops

THREADS, FOLDERS, VERSIONS, WIDTH = 8, 3, 4, 512
HANG_SECONDS = 60
MAX_GROWTH_MIB = 48
X = np.ones((16, WIDTH), np.float32)


def save_version(version: int, folder: Path) -> None:
    """The graph and the weights each tell the version, so that a mix of two shows."""
    weights = ow.Variable(np.full((WIDTH, WIDTH), version, np.float32))

    def serve(x: Any) -> dict[str, Any]:
        return {"weights": ops.relu(x @ weights) / WIDTH, "graph": x * float(version)}

    ow.save_model({"serving_default": ow.trace(serve).get_concrete_function(X)}, folder)


def version_in(answer: dict[str, Any]) -> int:
    found = np.unique([answer["weights"], answer["graph"]]).tolist()
    if len(found) != 1 or found[0] not in range(1, VERSIONS + 1):
        raise AssertionError(f"wrong answer: expected one version, but got {found[:8]}")
    return int(found[0])


class Served:
    """A loaded model, which must keep to its first answer whatever happens to its folder."""

    def __init__(self, folder: Path) -> None:
        self.model = ow.load(folder)
        self._versions: set[int] = set()

    def call(self) -> None:
        self._check(self.model.signatures["serving_default"](x=X))

    def call_compiled(self) -> None:
        signature = self.model.signatures["serving_default"]
        with self.model.session(backend="native") as session:
            self._check(session.run(signature.outputs, {signature.inputs["x"]: X}))

    def _check(self, answer: dict[str, Any]) -> None:
        self._versions.add(version_in(answer))
        if len(self._versions) > 1:
            raise AssertionError(f"wrong answer: one model gave the versions {self._versions}")


class Stress:
    def __init__(self, root: Path) -> None:
        self.folders = [root / str(index) for index in range(FOLDERS)]
        for folder in self.folders:
            save_version(1, folder)
        self.served = [Served(folder) for folder in self.folders]
        self.counts: collections.Counter[str] = collections.Counter()
        self.failures: list[str] = []
        self.progress = [time.monotonic()] * THREADS
        self.stop = threading.Event()

    def load(self, rng: random.Random) -> None:
        """It drops the model that it replaces."""
        self.served[rng.randrange(FOLDERS)] = Served(rng.choice(self.folders))

    def call(self, rng: random.Random) -> None:
        served = rng.choice(self.served)
        for _ in range(rng.choice([1, 5, 40])):
            served.call()

    def compile(self, rng: random.Random) -> None:
        rng.choice(self.served).call_compiled()

    def save(self, rng: random.Random) -> None:
        if rng.random() < 0.5:
            save_version(rng.randint(1, VERSIONS), rng.choice(self.folders))
        else:
            ow.save_model(rng.choice(self.served).model, rng.choice(self.folders))

    def fork(self, rng: random.Random) -> None:
        if not (child := os.fork()):
            status = 1
            try:
                signal.alarm(HANG_SECONDS // 2)
                faulthandler.register(signal.SIGALRM, chain=True)
                for action in (self.call, self.load, self.compile, self.save):
                    action(rng)
                status = 0
            except BaseException:
                traceback.print_exc()
            finally:
                os._exit(status)
        if code := os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]):
            raise AssertionError("a child hung" if code == -signal.SIGALRM else f"a child: {code}")

    def work(self, index: int) -> None:
        rng = random.Random(index)
        actions: list[Callable[[random.Random], None]]
        actions = [self.load, self.load, self.call, self.call, self.compile, self.save, self.fork]
        while not self.stop.is_set():
            action = rng.choice(actions)
            try:
                action(rng)
            except Exception:
                self.failures.append(traceback.format_exc())
                self.stop.set()
            self.counts[action.__name__] += 1
            self.progress[index] = time.monotonic()


def resident_mib() -> float:
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE") / 2**20


def run(stress: Stress, seconds: float) -> list[float]:
    """Return samples of the resident memory. A hang ends the process, with each thread's stack."""
    threads = {i: threading.Thread(target=stress.work, args=[i]) for i in range(THREADS)}
    for thread in threads.values():
        thread.start()
    samples, end = [], time.monotonic() + seconds
    while running := [index for index, thread in threads.items() if thread.is_alive()]:
        # faulthandler's own thread needs no GIL, so it also sees a hang that holds it.
        silence = time.monotonic() - min(stress.progress[index] for index in running)
        faulthandler.dump_traceback_later(max(HANG_SECONDS - silence, 0.01), exit=True)
        time.sleep(0.1)
        if time.monotonic() > end:
            stress.stop.set()
        else:
            samples.append(resident_mib())
    faulthandler.cancel_dump_traceback_later()
    return samples


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=300)
    warnings.filterwarnings("ignore", ".*multi-threaded.*fork", DeprecationWarning)
    seconds = parser.parse_args().seconds
    with tempfile.TemporaryDirectory() as root:
        stress = Stress(Path(root))
        samples = run(stress, seconds)
    print(", ".join(f"{count} x {name}" for name, count in sorted(stress.counts.items())))
    if not stress.failures:
        # The first quarter warms up caches and the allocator.
        quarters = np.array_split(samples * (1 if len(samples) >= 4 else 4), 4)
        levels = [statistics.median(quarter) for quarter in quarters]
        print("resident MiB by quarter:", *(f"{level:.0f}" for level in levels))
        if levels[3] - levels[1] > MAX_GROWTH_MIB:
            stress.failures.append(f"memory grew by {levels[3] - levels[1]:.0f} MiB")
    print(*stress.failures or ["ok"], sep="\n")
    return 1 if stress.failures else 0


if __name__ == "__main__":
    sys.exit(main())
