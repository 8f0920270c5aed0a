"""Cancellation: a way to stop ops from another thread."""

from __future__ import annotations

from collections.abc import Callable

from ..schemas.concurrency import Lock
from ..schemas.public import public


@public("__init__ cancel is_cancelled add_callback remove_callback")
class Cancellation:
    """A token that stops the ops tied to it once `cancel` is called.

    `opweave.eager.options(cancellation=...)` ties ops and calls to it.
    """

    def __init__(self) -> None:
        self._is_cancelled = False
        self._callbacks: list[Callable[[], object]] = []
        self._lock = Lock()

    @property
    def is_cancelled(self) -> bool:
        """Whether `cancel` has been called."""
        return self._is_cancelled

    def cancel(self) -> None:
        """Call each callback, even if one raises. Cancelling again does nothing."""
        with self._lock:
            self._is_cancelled = True
            callbacks, self._callbacks = self._callbacks, []
        failures = []
        for callback in callbacks:
            try:
                callback()
            except Exception as exception:
                failures.append(exception)
        if failures:
            raise failures[0]

    def add_callback(self, callback: Callable[[], object]) -> bool:
        """Register a callback for cancellation. If already cancelled, return False and drop it."""
        with self._lock:
            if not self._is_cancelled:
                self._callbacks.append(callback)
            return not self._is_cancelled

    def remove_callback(self, callback: Callable[[], object]) -> bool:
        """Unregister a callback. False if it was never added, or is being or has been called."""
        with self._lock:
            if is_waiting := callback in self._callbacks:
                self._callbacks.remove(callback)
            return is_waiting

    def __repr__(self) -> str:
        return f"<Cancellation {'cancelled' if self._is_cancelled else 'live'}>"
