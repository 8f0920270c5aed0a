"""A worker's active calls for one client, each with a mailbox for messages from other tasks."""

from __future__ import annotations

import contextlib
import queue
import threading
from collections.abc import Hashable, Sequence
from typing import Any, Self

from ..eager.cancellation import Cancellation
from ..opdefs.kernels import quiet_context
from ..schemas.concurrency import Lock
from ..schemas.errors import CancelledError, ResourceExhaustedError
from ..session.interrupts import POLL_SECONDS, current_check
from .connection import Connection
from .partitions import Message

WORK_THREADS = 128
# Calls that wait for other tasks must leave threads over, or two workers could wait for each other.
_waiting_calls = threading.BoundedSemaphore(WORK_THREADS - 16)
_REMEMBERED_CANCELLATIONS = 4096


class ActiveCall:
    """One call on a worker, served in a `with` block. Messages may arrive before its request."""

    waits = False
    """Whether it may wait for other tasks."""

    def __init__(self, number: int, table: dict[int, ActiveCall]) -> None:
        self._number, self._table = number, table
        self.cancellation, self.is_running = Cancellation(), False
        self.deliveries: list[tuple[Connection, Any]] = []
        """Ray's references to the acknowledgements of the messages that it has sent."""
        self._arriving: queue.SimpleQueue[Message] = queue.SimpleQueue()
        self._messages: dict[Hashable, Sequence[Any]] = {}
        self.run = quiet_context().run
        """Calls a function in a context that checks for cancellation."""

    def __enter__(self) -> Self:
        self.check()
        if self.waits and not _waiting_calls.acquire(blocking=False):
            self._table.pop(self._number, None)
            raise ResourceExhaustedError("the worker has too many calls that wait for other tasks")
        self.run(current_check.set, self.check)
        self.is_running = True
        return self

    def __exit__(self, *exception: object) -> None:
        self._table.pop(self._number, None)
        del self.run  # The context refers back to this.
        if self.waits:
            _waiting_calls.release()

    def check(self) -> None:
        if self.cancellation.is_cancelled:
            raise CancelledError("the call was cancelled")

    def put(self, message: Message) -> None:
        self._arriving.put(message)

    def take(self, label: Hashable) -> Sequence[Any]:
        while label not in self._messages:
            self.check()
            self._check_deliveries()
            with contextlib.suppress(queue.Empty):
                message = self._arriving.get(timeout=POLL_SECONDS)
                self._messages[message.label] = message.values
        return self._messages.pop(label)

    def _check_deliveries(self) -> None:
        """Raise if a sent message was lost, since its receiver would wait forever."""
        with contextlib.suppress(TimeoutError):
            while self.deliveries:
                connection, reference = self.deliveries[0]
                connection.result(reference, 0)
                del self.deliveries[0]


class CallTable:
    def __init__(self) -> None:
        self._calls: dict[int, ActiveCall] = {}
        self._cancelled: dict[int, None] = {}
        """Recent cancellations, since a request or a message may arrive after one."""
        self._is_closed = False
        self._lock = Lock()

    def get(self, number: int, *, waits: bool = False) -> ActiveCall:
        call = ActiveCall(number, self._calls)
        with self._lock:
            if number in self._cancelled or self._is_closed:
                call.cancellation.cancel()
            else:
                call = self._calls.setdefault(number, call)
            call.waits |= waits
        return call

    def cancel(self, number: int) -> None:
        with self._lock:
            call = self._calls.pop(number, None)
            self._cancelled[number] = None
            if len(self._cancelled) > _REMEMBERED_CANCELLATIONS:
                del self._cancelled[next(iter(self._cancelled))]
        if call:
            call.cancellation.cancel()

    def close(self) -> None:
        with self._lock:
            self._is_closed, calls = True, list(self._calls.values())
        for call in calls:
            call.cancellation.cancel()

    def count_running(self) -> int:
        return sum(call.is_running for call in list(self._calls.values()))
