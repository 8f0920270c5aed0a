"""The rendezvous through which the members of a collective op exchange values."""

from __future__ import annotations

import time
from collections.abc import Callable, Hashable
from typing import Any

from ..schemas.concurrency import Condition, after_fork
from ..schemas.errors import AbortedError, DeadlineExceededError, InvalidArgumentError
from .interrupts import POLL_SECONDS, check_interrupt


class _Meeting:
    def __init__(self, terms: str, size: int) -> None:
        self.terms, self.size = terms, size
        self.offers: list[tuple[Any, Any]] = []
        self.conflict = ""
        self.has_ended = False


class Rendezvous:
    def __init__(self) -> None:
        self.elsewhere: Callable[..., list[Any]] | None = None
        """Takes the place of `exchange` where members may be on other tasks."""
        self._open: dict[Hashable, _Meeting] = {}
        self._changed = Condition()
        after_fork(self._forget_meetings)

    def exchange(
        self, key: Hashable, size: int, terms: str, rank: Any, value: Any, timeout: float
    ) -> list[Any]:
        """Wait until `size` threads have offered a value under this key. Return all, by rank.

        `terms` describes the collective, and must match among them. A `timeout` of 0 is unlimited.
        """
        if self.elsewhere:
            return self.elsewhere(key, size, terms, rank, value, timeout)
        with self._changed:
            meeting = self._open.setdefault(key, _Meeting(terms, size))
            meeting.offers.append((rank, value))
            if (meeting.terms, meeting.size) != (terms, size):
                meeting.conflict = f"{meeting.terms} among {meeting.size}; {terms} among {size}"
            if meeting.conflict or len(meeting.offers) == size:
                self._end(key, meeting)
        deadline = time.monotonic() + timeout if timeout > 0 else float("inf")
        try:
            while not self._wait(meeting):
                check_interrupt()
                if time.monotonic() > deadline:
                    raise DeadlineExceededError(
                        f"only {len(meeting.offers)} of {size} members came within {timeout:g} s"
                    )
        finally:
            with self._changed:
                self._end(key, meeting)
        if meeting.conflict:
            raise InvalidArgumentError(f"its members disagree: {meeting.conflict}")
        if len(meeting.offers) < size:
            check_interrupt()
            raise AbortedError("another of its members gave up")
        return [offer for _, offer in sorted(meeting.offers, key=lambda pair: pair[0])]

    def _end(self, key: Hashable, meeting: _Meeting) -> None:
        if self._open.get(key) is meeting:
            del self._open[key]
        meeting.has_ended = True
        self._changed.notify_all()

    def _wait(self, meeting: _Meeting) -> bool:
        with self._changed:
            return self._changed.wait_for(lambda: meeting.has_ended, POLL_SECONDS)

    def _forget_meetings(self) -> None:
        """Drop open exchanges after a fork, since their members were the parent's threads."""
        self._open.clear()
