"""Compile on another thread, while the interpreter answers requests."""

from __future__ import annotations

import atexit
import contextlib
import sys
import threading
import weakref
from collections.abc import Callable, Hashable, Iterator

from ...schemas import activity, paging
from ...schemas.concurrency import (
    Condition,
    after_fork,
    collector_paused,
    no_fork,
    start_thread,
)
from .blas import BLAS_THREADS

# numpy lets go of the GIL in most kernels. At Python's usual 5 ms, a request would then wait that
# long for the compiler's thread after each of them.
_SWITCH_SECONDS = 5e-5


class Abandoned(BaseException):
    """Nobody wants this compilation any more."""


class _Queue:
    """The process's compilations. One thread does them in order, and ends when none is left."""

    def __init__(self) -> None:
        self._changed = Condition()
        self._jobs: dict[Hashable, Callable[[], object]] = {}
        self._thread: threading.Thread | None = None
        self._undo = contextlib.ExitStack()
        self.is_exiting = False

    def __contains__(self, key: Hashable) -> bool:
        return key in self._jobs

    def add(self, key: Hashable, job: Callable[[], object]) -> None:
        """Queue a job, unless one under this key is waiting or running."""
        with self._changed:
            if self.is_exiting or key in self._jobs:
                return
            self._jobs[key] = job
            if self._thread is None:
                try:
                    self._thread = start_thread("compiler", self._work)
                except RuntimeError:  # No more threads are allowed.
                    self._jobs.clear()

    def wait(self, key: Hashable = None) -> None:
        """Wait for the job under a key, or for all of them."""
        with self._changed:
            self._changed.wait_for(lambda: key not in self._jobs if key else not self._thread)

    def stop(self) -> None:
        """The interpreter must not be torn down while LLVM is at work."""
        self.is_exiting = True
        self.wait()

    def forget(self) -> None:
        """A forked child lacks the thread. Its plans find nothing queued, and ask again."""
        self._undo.close()
        self._jobs, self._thread = {}, None

    def _work(self) -> None:
        self._make_room()
        while key := self._next():
            try:
                if not self.is_exiting:
                    self._jobs[key]()
                    paging.trim()  # Requests have been reading weights that are now repacked.
            except Abandoned:
                pass
            except Exception:  # A warning that the user has made an error, say.
                sys.excepthook(*sys.exc_info())
            with self._changed:
                del self._jobs[key], key
                self._changed.notify_all()

    def _next(self) -> Hashable:
        with self._changed:
            if not self._jobs:
                with no_fork.lock:
                    self._undo.close()
                self._thread = None
                self._changed.notify_all()
            return next(iter(self._jobs), None)

    def _make_room(self) -> None:
        """Keep requests and this thread from holding each other up, until the queue is empty."""
        with no_fork.lock:
            self._undo.callback(sys.setswitchinterval, sys.getswitchinterval())
            sys.setswitchinterval(_SWITCH_SECONDS)
            self._undo.callback(BLAS_THREADS.reserve, 0)
        BLAS_THREADS.reserve(1)


QUEUE = _Queue()
atexit.register(QUEUE.stop)
after_fork(QUEUE.forget)


class Compiler:
    """Runs the compilations of one plan, and abandons them once that plan is dropped."""

    def __init__(self, plan: object = None, *, in_background: bool = False) -> None:
        self._plan = None if plan is None else weakref.ref(plan)
        self._in_background = in_background

    def submit(self, key: Hashable, job: Callable[[], object]) -> None:
        """Do a job now, or else queue it."""
        if self._in_background:
            QUEUE.add(key, job)
        else:
            job()

    def check(self) -> None:
        """Long work calls this now and then."""
        is_unwanted = QUEUE.is_exiting or (self._plan is not None and self._plan() is None)
        if is_unwanted and threading.current_thread().name == "opweave-compiler":
            raise Abandoned

    @staticmethod
    @contextlib.contextmanager
    def counted(backend: str) -> Iterator[None]:
        """Report a compilation to the metrics and the profiler."""
        activity.compilations[backend].tick()
        with activity.span(backend, "compile"), collector_paused():
            yield
