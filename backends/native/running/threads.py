"""Worker threads, and how the runs in progress share the cores."""

from __future__ import annotations

import atexit
import ctypes
import sys
from collections.abc import Callable
from threading import get_ident
from time import monotonic

import numpy as np

from ....schemas.concurrency import Alarm, after_fork, start_thread
from ....schemas.machine import cpu_count
from .. import runtime
from ..arena import aligned_bytes

MAX_THREADS = 64
_SECONDS_BETWEEN_RUNS = 0.005  # A busy caller is back within this time.


def available_threads() -> int:
    """Count the cores that this process may use now."""
    return min(cpu_count(), MAX_THREADS)


def _yield_function() -> int:
    if sys.platform == "win32":
        function = ctypes.windll.kernel32.SwitchToThread
    else:
        function = ctypes.CDLL(None).sched_yield
    return ctypes.cast(function, ctypes.c_void_p).value or 0


class _Worker:
    """A Python thread that spins in native code while there is work, and otherwise sleeps."""

    def __init__(self, serve: Callable[[], None]) -> None:
        self._serve = serve
        self._alarm = Alarm()
        self.wake = self._alarm.ring
        self._stopping = False
        self._thread = start_thread("native", self._run)
        self.wake()

    def stop(self) -> None:
        self._stopping = True
        self.wake()
        self._thread.join()

    def _run(self) -> None:
        while self._alarm.wait() and not self._stopping:
            self._serve()


class Pool:
    """The workers of one run at a time."""

    def __init__(self) -> None:
        words = runtime.RANGES + MAX_THREADS * runtime.LINE_WORDS
        self._words = aligned_bytes(words * 8).view(np.int64)
        self.address: int = self._words.ctypes.data
        self._workers: list[_Worker] = []
        self._words[:] = 0
        self._words[runtime.YIELD_FUNCTION] = _yield_function()

    def engage(self, threads: int, worker_address: int) -> None:
        """Have the workers stand by, so that there are this many threads with the caller."""
        self._words[runtime.RUNNING] = self._words[runtime.LIMIT] = threads
        while len(self._workers) < threads - 1 and self._add_worker(worker_address):
            pass
        for worker in self._workers[: threads - 1]:
            worker.wake()

    def shrink(self, threads: int) -> None:
        """Have the run in progress go on with at most this many threads."""
        self._words[runtime.LIMIT] = threads

    def dismiss(self) -> None:
        self._words[runtime.RUNNING] = 0

    def stop(self) -> None:
        """End the threads before the interpreter frees the memory that they spin on."""
        self.dismiss()
        while self._workers:
            self._workers.pop().stop()

    def _add_worker(self, worker_address: int) -> bool:
        serve = ctypes.CFUNCTYPE(ctypes.c_int64, *[ctypes.c_int64] * 2)(worker_address)
        thread = len(self._workers) + 1
        try:
            self._workers.append(_Worker(lambda: serve(self.address, thread)))
        except RuntimeError:  # No more threads are allowed. The others take over its items.
            return False
        return True


class Cores:
    """Gives each of the runs in progress an equal number of threads, from a pool of its own.

    It needs no lock, since each change to its collections is one step of the interpreter.
    """

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        """Start with no threads, as a forked child must."""
        self._runs: dict[int, Pool | None] = {}  # By the caller's thread.
        self._pools: list[Pool] = []
        self._idle: list[Pool] = []
        self._crowd, self._crowd_until = 1, 0.0

    def run(self, drive: Callable[[int, int], int], wanted: int, worker_address: int) -> int:
        """Call `drive` with a pool's address, and with as many threads as are its due."""
        caller, pool = get_ident(), None
        try:
            self._runs[caller] = None
            threads = wanted if len(self._runs) == self._crowd == 1 else min(wanted, self._share())
            if threads == 1:
                return drive(NO_POOL.address, 1)
            self._runs[caller] = pool = self._take_pool()
            pool.engage(threads, worker_address)
            return drive(pool.address, threads)
        finally:
            if len(self._runs) >= self._crowd > 1:
                self._crowd_until = monotonic() + _SECONDS_BETWEEN_RUNS
            self._runs.pop(caller, None)
            if pool:
                pool.dismiss()
                self._idle.append(pool)

    def stop(self) -> None:
        for pool in self._pools:
            pool.stop()

    def _share(self) -> int:
        """Count the callers, with those that have only paused, and cut down those who have more."""
        pools, now = list(self._runs.values()), monotonic()
        if len(pools) >= self._crowd or now > self._crowd_until:
            self._crowd, self._crowd_until = len(pools), now + _SECONDS_BETWEEN_RUNS
        threads = max(available_threads() // self._crowd, 1)
        for pool in filter(None, pools):
            pool.shrink(threads)
        return threads

    def _take_pool(self) -> Pool:
        try:
            return self._idle.pop()
        except IndexError:
            self._pools.append(pool := Pool())
            return pool


NO_POOL = Pool()
"""For runs on one thread. It never has workers."""
CORES = Cores()
atexit.register(CORES.stop)
after_fork(CORES.reset)
