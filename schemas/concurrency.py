"""Locks, threads and lazy initialization that stay correct across `fork`.

A forked child has only the thread that forked. Every lock and thread in opweave comes from here:

- `Lock()` is free in the child. It suits state that changes in one step, such as a cache.
- `Lock(blocks_fork=True)` makes a fork wait. It suits what a child must not see half done.
- `with no_fork.lock:` does the same for work that many threads may do at once, such as BLAS calls.
- `after_fork(method)` lets an object forget its threads, or draw a new seed, in the child.
- A fork also waits for any import that opweave began on another thread.

For background work, call `start_thread`, publish the result in one assignment, and clear the
"in progress" mark in an `after_fork` method, so that the child starts the work again.
"""

from __future__ import annotations

import _imp
import contextlib
import functools
import gc
import importlib
import importlib.util
import os
import sys
import threading
import time
import weakref
from collections.abc import Callable, Iterator
from types import FrameType, MethodType, ModuleType
from typing import TYPE_CHECKING, Any, Generic, TypeVar

if TYPE_CHECKING:
    from concurrent.futures import Future, ThreadPoolExecutor

T = TypeVar("T")

_PACKAGE = __name__.partition(".")[0]
_FORK_TIMEOUT_SECONDS = 30.0

# Keyed by weak reference. Unlike a WeakSet, a dict can be copied while other threads add to it.
_locks: dict[weakref.ref[Any], bool] = {}
_before_fork: dict[weakref.ref[Any], list[Callable[[Any], object]]] = {}
_after_fork: dict[weakref.ref[Any], list[Callable[[Any], object]]] = {}
_collector_pausers: set[int] = set()
_forking = threading.local()

lost_runtimes: set[str] = set()
"""In a forked child, those of 'jax' and 'ray' that the parent had started. Using one would hang."""


def Lock(*, blocks_fork: bool = False) -> threading.RLock:  # noqa: N802
    """Make a reentrant lock. Hold one that `blocks_fork` only for work that ends by itself."""
    lock = threading.RLock()
    if blocks_fork:
        with _registration:  # A fork that has listed the locks must not miss this one.
            _locks[weakref.ref(lock, _locks.pop)] = True
    else:
        _locks[weakref.ref(lock, _locks.pop)] = False
    return lock


_registration = Lock()


class _NoFork(threading.local):
    def __init__(self) -> None:
        self.lock = Lock(blocks_fork=True)


no_fork = _NoFork()
"""`with no_fork.lock:` makes a fork wait, and other threads not: each has a lock of its own.

BLAS needs it. OpenBLAS stops its threads before a fork, and deadlocks if a call is in progress.
"""


class Condition(threading.Condition):
    """A condition variable that a forked child finds unlocked."""

    _waiters: Any

    def __init__(self) -> None:
        super().__init__(Lock())
        after_fork(self._forget_waiters)

    def _forget_waiters(self) -> None:
        self._waiters.clear()


class Alarm:
    """Wakes one sleeping thread, at less cost than a condition. It belongs to that thread."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._lock.acquire()

    def ring(self) -> None:
        """End the current `wait`, or else the next one."""
        if self._lock.locked():
            try:  # noqa: SIM105 - This is on the path of every parallel run.
                self._lock.release()
            except RuntimeError:  # Another thread rang first.
                pass

    def wait(self, timeout: float = -1) -> bool:
        return self._lock.acquire(timeout=timeout)


def start_thread(name: str, target: Callable[[], object]) -> threading.Thread:
    """Start a daemon thread. A forked child lacks it, so its owner needs `after_fork`."""
    thread = threading.Thread(target=target, name=f"opweave-{name}", daemon=True)
    thread.start()
    return thread


class ThreadPool:
    """Threads that start on demand, in a forked child too, and end when the pool is dropped."""

    def __init__(self, name: str, max_threads: int) -> None:
        self._name, self._max_threads, self._lock = f"opweave-{name}", max_threads, Lock()
        self._pool: ThreadPoolExecutor | None = None
        after_fork(self._forget_threads)

    def submit(self, function: Callable[..., T], *arguments: Any) -> Future[T]:
        """Run a function. Only the calling thread may wait for the result."""
        with self._lock:
            if self._pool is None:  # The module is slow to import, and few programs need it.
                module = import_module("concurrent.futures.thread")
                self._pool = module.ThreadPoolExecutor(self._max_threads, self._name)
            return self._pool.submit(function, *arguments)

    def shutdown(self, *, wait: bool) -> None:
        if self._pool:
            self._pool.shutdown(wait)

    def _forget_threads(self) -> None:
        self._pool = None


def before_fork(callback: Callable[[], object]) -> None:
    """Call this in the parent before each fork. A method's object is held weakly."""
    _register(_before_fork, callback)


def after_fork(callback: Callable[[], object]) -> None:
    """Call this in each forked child, once the locks are free. A method's object is held weakly."""
    _register(_after_fork, callback)


def _register(table: dict[Any, list[Any]], callback: Callable[[], object]) -> None:
    if isinstance(callback, MethodType):
        table.setdefault(weakref.ref(callback.__self__, table.pop), []).append(callback.__func__)
    else:
        table[weakref.ref(callback)] = [lambda _: callback()]


def once(function: Callable[[], T]) -> Callable[[], T]:
    """Cache a function of no arguments. Unlike with `functools.cache`, only one thread runs it."""
    lock, results = Lock(), list[T]()

    @functools.wraps(function)
    def cached() -> T:
        if not results:
            with lock:
                if not results:
                    results.append(function())
        return results[0]

    return cached


class cached_property(Generic[T]):  # noqa: N801
    """Like functools', without the class-wide lock that a child may inherit on Python 3.11.

    Threads may compute the value at once, and all get the first result.
    """

    def __init__(self, compute: Callable[[Any], T]) -> None:
        self._compute, self.__doc__ = compute, compute.__doc__

    def __get__(self, instance: Any, owner: type | None = None) -> T:
        if instance is None:
            return self  # type: ignore[return-value]
        return vars(instance).setdefault(self._compute.__name__, self._compute(instance))


def import_module(name: str, package: str | None = None) -> ModuleType:
    """Import a module, its packages first.

    Python locks a submodule before its package. That deadlocks with a thread that is importing
    the package, if the package imports the submodule.
    """
    name = importlib.util.resolve_name(name, package)
    if (parent := name.rpartition(".")[0]) and name not in sys.modules:
        import_module(parent)
    return importlib.import_module(name)


@contextlib.contextmanager
def collector_paused() -> Iterator[None]:
    """Pause the garbage collector, which would take a third of the time of making many nodes.

    Only a block that found it on turns it off, so overlapping blocks cannot keep it off.
    """
    if not gc.isenabled():
        yield
        return
    try:
        _collector_pausers.add(threading.get_ident())
        gc.disable()
        yield
    finally:
        gc.enable()
        _collector_pausers.discard(threading.get_ident())


def _call_all(table: dict[Any, list[Any]]) -> None:
    for reference, functions in table.copy().items():
        if (owner := reference()) is not None:
            for function in functions:
                function(owner)


def _is_importing(frame: FrameType | None) -> bool:
    """Whether this stack imports a module on behalf of opweave."""
    has_import = False
    while frame is not None:
        module = str(frame.f_globals.get("__name__"))
        if module.partition(".")[0] == _PACKAGE:
            if has_import or (frame.f_code.co_name == "<module>" and "__main__" not in module):
                return True
        elif frame.f_code.co_filename == "<frozen importlib._bootstrap>":
            has_import = True
        frame = frame.f_back
    return False


def _try_to_quiesce(held: contextlib.ExitStack, timeout: float) -> bool:
    """Take the locks that block a fork. It gives up on a busy one, so their order is free."""
    held.enter_context(_registration)
    for reference, blocks_fork in _locks.copy().items():
        if blocks_fork and (lock := reference()) is not None:
            if not lock.acquire(timeout=timeout):
                return False
            held.callback(lock.release)
    _imp.acquire_lock()  # No import can begin now. `fork` itself takes this lock next.
    held.callback(_imp.release_lock)
    with collector_paused():  # Python 3.11 may deadlock if it collects while listing frames.
        stacks = sys._current_frames()
        del stacks[threading.get_ident()]
        return not any(map(_is_importing, stacks.values()))


def _prepare_fork() -> None:
    _call_all(_before_fork)
    start = time.monotonic()
    # The timeout is a last resort, for an import that waits for this very thread.
    while (waited := time.monotonic() - start) < _FORK_TIMEOUT_SECONDS:
        with contextlib.ExitStack() as held:
            if _try_to_quiesce(held, timeout=0.05 + waited):
                _forking.held = held.pop_all()
                return
        time.sleep(0.002)


def _resume() -> None:
    if held := vars(_forking).pop("held", None):
        held.close()


def _resume_in_child() -> None:
    _resume()
    for reference in _locks.copy():
        if (lock := reference()) is not None and not lock._is_owned():
            lock._at_fork_reinit()
    if _collector_pausers - {threading.get_ident()}:
        _collector_pausers.intersection_update({threading.get_ident()})
        gc.enable()
    _note_lost_runtimes()
    _call_all(_after_fork)


def _note_lost_runtimes() -> None:
    """The public ways to ask take locks that a vanished thread may hold."""
    bridge = sys.modules.get("jax._src.xla_bridge")
    is_starting = hasattr(bridge, "_backend_lock") and bridge._backend_lock.locked()  # type: ignore[union-attr]
    if is_starting or getattr(bridge, "_backends", None):
        lost_runtimes.add("jax")
    worker = getattr(sys.modules.get("ray._private.worker"), "global_worker", None)
    if getattr(worker, "connected", False):
        lost_runtimes.add("ray")


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_prepare_fork, after_in_parent=_resume, after_in_child=_resume_in_child
    )
