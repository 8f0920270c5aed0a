"""The process's one pool of worker threads."""

from __future__ import annotations

import atexit
import ctypes
import sys
from collections.abc import Callable

import numpy as np

from ...schemas.concurrency import Alarm, Lock, after_fork, start_thread
from ...schemas.machine import cpu_count
from . import runtime
from .arena import aligned_bytes

MAX_THREADS = 64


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
    """Serves one run at a time, the one that holds `lock`. Other runs use their own thread."""

    def __init__(self) -> None:
        words = runtime.RANGES + MAX_THREADS * runtime.LINE_WORDS
        self._words = aligned_bytes(words * 8).view(np.int64)
        self.address: int = self._words.ctypes.data
        self.reset()

    def reset(self) -> None:
        """Start with no threads, as a forked child must."""
        self.lock = Lock()
        self._workers: list[_Worker] = []
        self._words[:] = 0
        self._words[runtime.YIELD_FUNCTION] = _yield_function()

    def engage(self, threads: int, worker_address: int) -> None:
        """Have the workers stand by, so that there are this many threads with the caller."""
        self._words[runtime.RUNNING] = threads
        while len(self._workers) < threads - 1 and self._add_worker(worker_address):
            pass
        for worker in self._workers[: threads - 1]:
            worker.wake()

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


POOL = Pool()
atexit.register(POOL.stop)
after_fork(POOL.reset)
