"""The calls that a worker has in hand for one client, each with its letters from other tasks."""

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
from .link import Link
from .shares import Letter

WORK_THREADS = 128
# Calls that wait for other tasks must leave threads over, or two workers could wait for each other.
_waiting_calls = threading.BoundedSemaphore(WORK_THREADS - 16)
_REMEMBERED_CANCELLATIONS = 4096


class Call:
    """Its letters may come before its request does. The request is served in a `with` block."""

    waits = False
    """Whether it may wait for other tasks."""

    def __init__(self, number: int, table: dict[int, Call]) -> None:
        self._number, self._table = number, table
        self.cancellation, self.is_running = Cancellation(), False
        self.deliveries: list[tuple[Link, Any]] = []
        """Ray's references to the receipts of the letters that it has sent."""
        self._arriving: queue.SimpleQueue[Letter] = queue.SimpleQueue()
        self._letters: dict[Hashable, Sequence[Any]] = {}
        self.run = quiet_context().run
        """Calls a function where the cancellation is seen."""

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

    def put(self, letter: Letter) -> None:
        self._arriving.put(letter)

    def take(self, label: Hashable) -> Sequence[Any]:
        while label not in self._letters:
            self.check()
            self._check_deliveries()
            with contextlib.suppress(queue.Empty):
                letter = self._arriving.get(timeout=POLL_SECONDS)
                self._letters[letter.label] = letter.values
        return self._letters.pop(label)

    def _check_deliveries(self) -> None:
        """A letter that was lost would leave its reader waiting, so its sender must raise."""
        with contextlib.suppress(TimeoutError):
            while self.deliveries:
                link, reference = self.deliveries[0]
                link.result(reference, 0)
                del self.deliveries[0]


class CallTable:
    def __init__(self) -> None:
        self._calls: dict[int, Call] = {}
        self._cancelled: dict[int, None] = {}
        """A request or a letter may come after the word to cancel it."""
        self._is_closed = False
        self._lock = Lock()

    def get(self, number: int, *, waits: bool = False) -> Call:
        call = Call(number, self._calls)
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
