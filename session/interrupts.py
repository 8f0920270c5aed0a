"""Deadlines and cancellation, which a run polls for."""

from __future__ import annotations

from collections.abc import Callable
from contextvars import ContextVar

from ..schemas.concurrency import Condition

POLL_SECONDS = 0.01

current_check: ContextVar[Callable[[], None] | None] = ContextVar("opweave check", default=None)
"""Raises once the run in this context is past its deadline or cancelled."""


def check_interrupt() -> None:
    """Raise if the run has timed out or been cancelled. Long loops call this regularly."""
    if check := current_check.get():
        check()


def wait_until(condition: Condition, is_ready: Callable[[], object]) -> None:
    """`Condition.wait_for`, in a way that a deadline or a cancellation can end."""
    while not condition.wait_for(is_ready, POLL_SECONDS if current_check.get() else None):
        check_interrupt()
