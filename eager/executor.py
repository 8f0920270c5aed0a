"""Executor: when, and in which thread, eager ops run."""

from __future__ import annotations

import collections
import copy
import threading
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NoReturn, Self

from ..schemas.errors import Error, FailedPreconditionError, InvalidArgumentError, UnknownError
from ..schemas.public import public
from ..session.interrupts import POLL_SECONDS, check_interrupt, current_check, wait_until

if TYPE_CHECKING:
    from concurrent.futures import Future, ThreadPoolExecutor


class Failure:
    """What a future holds in place of results. Each reader gets an error of its own."""

    def __init__(self, exception: BaseException) -> None:
        if isinstance(exception, Error):
            self._error = _fresh(exception)  # A traceback would keep the op's inputs alive.
        else:
            self._error = UnknownError(f"an op raised {exception!r}")
            self._error.__cause__ = exception
        self.was_raised = False

    def throw(self) -> NoReturn:
        self.was_raised = True
        raise _fresh(self._error)


def _fresh(error: Error) -> Error:
    try:
        twin = copy.copy(error)
    except TypeError:  # A user's subclass with a constructor of its own.
        return error
    twin.__cause__ = error.__cause__
    return twin


def result_of(future: Future[Any]) -> Any:
    """Wait for it in a way that a cancellation can end."""
    while True:
        try:
            outcome = future.result(POLL_SECONDS if current_check.get() else None)
        except TimeoutError:
            check_interrupt()
        else:
            return outcome.throw() if isinstance(outcome, Failure) else outcome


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
        self._queue: collections.deque[tuple[Future[Any], Callable[[], Any]]] = collections.deque()
        """The unfinished ops, of which the first is running."""
        self._changed = threading.Condition()
        self._failure: Failure | None = None
        self._is_closed = False
        self._pool: ThreadPoolExecutor | None = None
        self._worker: int | None = None

    @property
    def in_flight(self) -> int:
        """How many of its ops are unfinished."""
        return len(self._queue)

    @property
    def is_settled(self) -> bool:
        """Whether waiting on it would have nothing to tell."""
        with self._changed:
            failure = self._failure
            return not self._queue and (not failure or (self._is_closed and failure.was_raised))

    def defers(self) -> bool:
        """Whether an op of this thread's is queued. One that a running op makes cannot be."""
        self._check_open()
        return self.is_asynchronous and threading.get_ident() != self._worker

    def submit(self, task: Callable[[], Any]) -> Future[Any]:
        from concurrent import futures  # It is slow to import, and most programs never queue an op.

        future: Future[Any] = futures.Future()
        with self._changed:
            if self._limit:
                wait_until(self._changed, lambda: len(self._queue) < self._limit or self._is_closed)
            self._check_open()
            if self._failure:
                self._failure.throw()
            if not self._queue:
                self._pool = self._pool or futures.ThreadPoolExecutor(1, "opweave-executor")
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
        return outcome if isinstance(outcome := last.result(), Failure) else None

    def clear_error(self) -> None:
        """Accept ops again. The tensors that have failed stay so."""
        with self._changed:
            self._failure = None

    def close(self) -> None:
        """Finish its ops and accept no more. It raises an error that nobody has yet been given."""
        with self._changed:
            self._is_closed = True
            self._changed.notify_all()
        failure = self.drain()
        if self._pool:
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

    def _work(self) -> None:
        """Runs until the queue is empty, so that an idle thread holds nothing."""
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
            self._queue.popleft()
            if isinstance(outcome, Failure):
                self._failure = outcome
                while self._queue:
                    self._queue.popleft()[0].set_result(outcome)
            future.set_result(outcome)
            del future, outcome
            self._changed.notify_all()
            return bool(self._queue)
