"""How a run learns that it should stop."""

from __future__ import annotations

from collections.abc import Callable
from contextvars import ContextVar

current_check: ContextVar[Callable[[], None] | None] = ContextVar("opweave check", default=None)
"""Raises once the run in this context is past its deadline or cancelled."""


def check_interrupt() -> None:
    """Call this now and then in anything that may go on for long."""
    if check := current_check.get():
        check()
