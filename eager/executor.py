"""Executor: when, and in which thread, eager ops run."""

from __future__ import annotations

import collections
import copy
import threading
import weakref
from collections.abc import Callable
from typing import Any, NoReturn, Self

from ..schemas.concurrency import Condition, ThreadPool, after_fork, before_fork
from ..schemas.errors import (
    AbortedError,
    Error,
    FailedPreconditionError,
    InvalidArgumentError,
    UnknownError,
)
from ..schemas.public import public
from ..session.interrupts import wait_until

_SECONDS_BEFORE_FORK = 2.0
_PENDING = object()


class Failure:
    """The error of a queued op. Each reader raises its own copy."""

    def __init__(self, exception: BaseException) -> None:
        if isinstance(exception, Error):
            self._error = _copy_of(exception)  # A traceback would keep the op's inputs alive.
        else:
            self._error = UnknownError(f"an op raised {exception!r}")
            self._error.__cause__ = exception
        self.was_raised = False

    def throw(self) -> NoReturn:
        self.was_raised = True
        raise _copy_of(self._error)


def _copy_of(error: Error) -> Error:
    try:
        duplicate = copy.copy(error)
    except TypeError:  # A user's subclass with a constructor of its own.
        return error
    duplicate.__cause__ = error.__cause__
    return duplicate


class Future:
    """The outcome of a queued op. It uses its executor's condition, not a lock of its own."""

    __slots__ = ("__weakref__", "_changed", "outcome")

    def __init__(self, changed: Condition) -> None:
        self._changed = changed
        self.outcome: Any = _PENDING

    def done(self) -> bool:
        return self.outcome is not _PENDING

    def result(self) -> Any:
        """Wait, interruptibly, and return the results or raise the op's error."""
        if not self.done():
            with self._changed:
                wait_until(self._changed, self.done)
        return self.outcome.throw() if isinstance(self.outcome, Failure) else self.outcome


@public("__init__ in_flight wait clear_error close")
class Executor:
    """Runs ops one after another: in a thread of its own if `asynchronous`, or else in the call.

    After an asynchronous op fails, those queued behind it, new ones and every `wait` fail with its
    error, until `clear_error`. With `max_in_flight`, a call blocks while so many are unfinished.
    """

    def __init__(self, *, asynchronous: bool = True, max_in_flight: int = 0) -> None:
        if not isinstance(max_in_flight, int) or max_in_flight < 0:
            raise InvalidArgumentError(f"max_in_flight cannot be {max_in_flight!r:.60}")
        self.is_asynchronous, self._limit = asynchronous, max_in_flight
        self._queue: collections.deque[tuple[Future, Callable[[], Any]]] = collections.deque()
        """The unfinished ops, of which the first is running."""
        self._changed = Condition()
        self._failure: Failure | None = None
        self._is_closed = False
        self._pool = ThreadPool("executor", 1)
        self._worker: int | None = None
        self._last_before_fork: weakref.ref[Future] | None = None
        if asynchronous:
            before_fork(self._finish_before_fork)
            after_fork(self._abort_unfinished)

    @property
    def in_flight(self) -> int:
        """How many of its ops are unfinished."""
        return len(self._queue)

    @property
    def is_settled(self) -> bool:
        """Whether it has no unfinished op and no error to report."""
        with self._changed:
            failure = self._failure
            return not self._queue and (not failure or (self._is_closed and failure.was_raised))

    def defers(self) -> bool:
        """Whether this thread's ops are queued. Ops that a running op applies are not."""
        self._check_open()
        return self.is_asynchronous and threading.get_ident() != self._worker

    def submit(self, task: Callable[[], Any]) -> Future:
        future = Future(self._changed)
        with self._changed:
            if self._limit:
                wait_until(self._changed, lambda: len(self._queue) < self._limit or self._is_closed)
            self._check_open()
            if self._failure:
                self._failure.throw()
            if not self._queue:
                self._pool.submit(self._work)
            self._queue.append((future, task))
        return future

    def wait(self) -> None:
        """Finish the ops submitted so far, and raise the error if one has failed."""
        if failure := self.drain():
            failure.throw()

    def drain(self) -> Failure | None:
        with self._changed:
            if self._failure or not self._queue or threading.get_ident() == self._worker:
                return self._failure
            last = self._queue[-1][0]
            wait_until(self._changed, last.done)
        # Another thread may have cleared the error meanwhile, but the op still holds it.
        return last.outcome if isinstance(last.outcome, Failure) else None

    def clear_error(self) -> None:
        """Accept ops again. Tensors whose ops failed keep their error."""
        with self._changed:
            self._failure = None

    def close(self) -> None:
        """Finish its ops and accept no more. Raises any error not yet reported."""
        with self._changed:
            self._is_closed = True
            self._changed.notify_all()
        failure = self.drain()
        self._pool.shutdown(wait=threading.get_ident() != self._worker)
        if failure and not failure.was_raised:
            failure.throw()

    def __repr__(self) -> str:
        state = f"{self.in_flight} in flight" if self.is_asynchronous else "synchronous"
        return f"<Executor {'closed' if self._is_closed else state}>"

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _check_open(self) -> None:
        if self._is_closed:
            raise FailedPreconditionError("the executor is closed")

    def _finish_before_fork(self) -> None:
        """Wait for queued ops before a fork, but briefly, since one may need this thread."""
        with self._changed:
            if self._queue and threading.get_ident() != self._worker:
                last = self._queue[-1][0]
                self._last_before_fork = weakref.ref(last)
                self._changed.wait_for(last.done, _SECONDS_BEFORE_FORK)

    def _abort_unfinished(self) -> None:
        """In a forked child, fail the parent's queued ops. Only pre-fork ones block new ops."""
        if threading.get_ident() == self._worker:
            return
        failure = Failure(AbortedError("the op was unfinished when this process was forked"))
        if (last := self._last_before_fork and self._last_before_fork()) and not last.done():
            self._failure = self._failure or failure
        self._worker = None
        self._fail_queued(failure)

    def _fail_queued(self, failure: Failure) -> None:
        for future, _ in self._queue:
            if not future.done():
                future.outcome = failure
        self._queue.clear()

    def _work(self) -> None:
        """Run ops until the queue is empty, so that an idle thread holds no reference."""
        while self._run_first():
            pass

    def _run_first(self) -> bool:
        with self._changed:
            future, task = self._queue[0]
            self._worker = threading.get_ident()
        try:
            outcome = task()
        except BaseException as exception:
            outcome = Failure(exception)
        del task
        with self._changed:
            self._worker = None
            if isinstance(outcome, Failure):
                self._failure = outcome
                self._fail_queued(outcome)
            else:
                future.outcome = outcome  # First, so that a fork finds it finished or queued.
                self._queue.popleft()
            del future, outcome
            self._changed.notify_all()
            return bool(self._queue)
