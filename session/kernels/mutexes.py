"""The mutexes behind `tf.CriticalSection`."""

from __future__ import annotations

import weakref
from contextvars import ContextVar

from ...opdefs.effects import Effect
from ...opdefs.facts import Fact
from ...opdefs.kernels import Site, kernel
from ...opdefs.rules import shape_rule
from ...opdefs.variants import held
from ...schemas.arrays import boxed
from ...schemas.concurrency import Condition
from ...schemas.dtypes import Array
from ...schemas.shapes import SCALAR, Shape
from .handles import shared


class _Holder:
    """Stands for a run. Only that run's context refers to it, so a failed run frees its locks."""


_run: ContextVar[_Holder] = ContextVar("opweave mutex holder")


class Mutex:
    def __init__(self) -> None:
        self.changed = Condition()
        self.locks: weakref.WeakKeyDictionary[_Holder, int] = weakref.WeakKeyDictionary()
        """How often its holder has locked it. A run is sequential, and never waits for itself."""


class MutexLock:
    def __init__(self, mutex: Mutex, holder: _Holder, *, outlasts_run: bool) -> None:
        self.mutex, self.holder = mutex, weakref.ref(holder)
        self._kept = holder if outlasts_run else None


@shape_rule("MutexV2", "MutexLock", "ConsumeMutexLock")
def _scalar(handle: Fact | None = None) -> Shape:
    return handle.shape.with_rank(0, "a handle") if handle else SCALAR


@kernel("MutexV2", effects=Effect.CREATES_RESOURCE)
def _mutex(*, site: Site) -> Array:
    return boxed(shared(site, Mutex, Mutex))


@kernel("MutexLock", effects=Effect.WRITES_RESOURCE)
def _lock(handle: Array, *, site: Site) -> Array:
    mutex, holder = held(handle, Mutex), _run.get(None) or _Holder()
    if site.name:
        _run.set(holder)
    with mutex.changed:
        site.runtime.wait_until(mutex.changed, lambda: holder in mutex.locks or not mutex.locks)
        mutex.locks[holder] = mutex.locks.get(holder, 0) + 1
    return boxed(MutexLock(mutex, holder, outlasts_run=not site.name))


@kernel("ConsumeMutexLock", effects=Effect.WRITES_RESOURCE)
def _unlock(handle: Array) -> None:
    lock = held(handle, MutexLock)
    with lock.mutex.changed:
        if (holder := lock.holder()) and (count := lock.mutex.locks.pop(holder, 0)) > 1:
            lock.mutex.locks[holder] = count - 1
        lock.mutex.changed.notify_all()
