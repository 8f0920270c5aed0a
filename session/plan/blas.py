"""Share BLAS's threads among the runs and compilations that are in progress.

OpenBLAS's threads spin while they wait for each other, so each needs a core to itself. Their
number is a setting of the whole process. It is lowered only while work overlaps, and then put back.
"""

from __future__ import annotations

import functools
import os
from collections.abc import Callable
from threading import get_ident
from typing import Any, TypeVar

from ...schemas.concurrency import Lock, after_fork, import_module
from ...schemas.machine import cpu_count

T = TypeVar("T")

_SET_BY_IMPORT = "KMP_DUPLICATE_LIB_OK"  # threadpoolctl would leave it in the user's environment.


class BlasThreads:
    def __init__(self) -> None:
        self._lock = Lock(blocks_fork=True)
        self._callers: set[int] = set()
        self._single: set[int] = set()  # The callers that want one thread.
        self._reserved = 0
        self._usual: list[int] = []
        self._share_of_each = 0  # With 0, nobody shares.
        self._limit = 0  # With 0, the libraries have their usual numbers.

    def run(self, function: Callable[..., T], *arguments: Any) -> T:
        """Call a function that may use BLAS, with this thread's share of the cores."""
        if (caller := get_ident()) in self._callers:
            return function(*arguments)
        try:
            self._callers.add(caller)
            if len(self._callers) > 1:
                self._share()
            return function(*arguments)
        finally:
            self._callers.discard(caller)
            if self._limit:
                self._share()

    def run_on_one_thread(self, function: Callable[..., T], *arguments: Any) -> T:
        """Call a function without waking BLAS's threads, which would spin long after it."""
        try:
            self._single.add(get_ident())
            self._share()
            return function(*arguments)
        finally:
            self._single.discard(get_ident())
            self._share()

    def reserve(self, cores: int) -> None:
        """Keep this many cores for other work, until the next call."""
        self._reserved = cores
        self._share()

    def forget(self) -> None:
        """A forked child has none of the other threads."""
        self._callers &= {get_ident()}
        self._single &= {get_ident()}
        self.reserve(0)

    def _share(self) -> None:
        with self._lock:
            callers = len(self._callers)
            if not self._reserved and callers <= (0 if self._share_of_each else 1):
                self._share_of_each = 0
            else:
                # A caller that is between two runs will be back, so a share does not grow at once.
                share = max((cpu_count() - self._reserved) // max(callers, 1), 1)
                self._share_of_each = min(share, self._share_of_each or share)
            if (limit := 1 if self._single else self._share_of_each) != self._limit:
                self._set_limit(limit)

    def _set_limit(self, limit: int) -> None:
        libraries = _shared_pools()
        if not self._limit:
            self._usual = [library.num_threads for library in libraries]
        self._limit = limit
        for library, usual in zip(libraries, self._usual, strict=True):
            library.set_num_threads(min(usual, limit or usual))
            library.clear_controlling_thread()  # Else no other thread could put it back.


@functools.cache
def _shared_pools() -> list[Any]:
    """The libraries with one pool for all callers, such as that in numpy's wheels."""
    was_set = _SET_BY_IMPORT in os.environ
    controller = import_module("threadpoolctl").ThreadpoolController()
    if not was_set:
        os.environ.pop(_SET_BY_IMPORT, None)
    libraries = controller.select(internal_api="openblas").lib_controllers
    return [library for library in libraries if library.threading_layer == "pthreads"]


BLAS_THREADS = BlasThreads()
after_fork(BLAS_THREADS.forget)
