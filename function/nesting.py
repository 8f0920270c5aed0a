"""Raise Python's recursion limit for nested traces and their gradients."""

from __future__ import annotations

import contextlib
import contextvars
import sys
from collections.abc import Iterator

from ..schemas.concurrency import Lock
from ..schemas.limits import limits, over_limit

_ORDINARY_LEVELS = 8
_FRAMES_PER_LEVEL = 32
_MAX_WIDENED_LEVELS = 1024  # Far more would overflow the machine's stack.

_depth = contextvars.ContextVar("opweave nesting depth", default=0)
_lock = Lock()


@contextlib.contextmanager
def one_level_deeper(subject: str) -> Iterator[None]:
    """Past a few levels, Python's recursion limit rises by what one takes, until the block ends.

    A fresh thread would do too, but the user's code must run in the user's thread.
    """
    depth = _depth.get() + 1
    if depth > limits.call_depth + _ORDINARY_LEVELS:
        raise over_limit("call_depth", f"{subject} nest {depth:,} deep")
    frames = _FRAMES_PER_LEVEL if _ORDINARY_LEVELS < depth <= _MAX_WIDENED_LEVELS else 0
    _widen(frames)
    token = _depth.set(depth)
    try:
        yield
    finally:
        _depth.reset(token)
        _widen(-frames)


def _widen(frames: int) -> None:
    if frames:
        with _lock, contextlib.suppress(RecursionError):  # This thread may be using the room.
            sys.setrecursionlimit(sys.getrecursionlimit() + frames)
