"""Add the node, its inputs and the user's line to an error."""

from __future__ import annotations

import sys
from collections.abc import Iterable
from typing import TypeAlias

from ..schemas.errors import (
    Error,
    InternalError,
    InvalidArgumentError,
    ResourceExhaustedError,
)

Location: TypeAlias = tuple[str, int]

INPUT_FAULTS = (Error, ValueError, IndexError, ArithmeticError)
"""What a built-in kernel or shape rule raises when its inputs are at fault."""

_LIBRARIES = f"{__name__.partition('.')[0]}.", "numpy."
_MAX_INPUTS_SHOWN = 8
_MAX_FRAMES_SEARCHED = 100  # The gradients of nested calls are built thousands of frames deep.


def user_location() -> Location | None:
    """The innermost line on the call stack that is outside opweave and numpy."""
    frame = sys._getframe(2)
    for _ in range(_MAX_FRAMES_SEARCHED):
        if not frame.f_globals.get("__name__", "").startswith(_LIBRARIES):
            return frame.f_code.co_filename, frame.f_lineno
        if frame.f_back is None:
            break
        frame = frame.f_back
    return None


def as_error(exception: Exception) -> Error:
    """Convert an exception from a built-in kernel or rule to an opweave error."""
    if isinstance(exception, Error):
        return exception
    error: Error
    if isinstance(exception, MemoryError | RecursionError):
        error = ResourceExhaustedError(str(exception) or "ran out of memory")
    elif isinstance(exception, INPUT_FAULTS):
        error = InvalidArgumentError(str(exception))
    else:
        error = InternalError(f"{type(exception).__name__}: {exception}")
    error.__cause__ = exception
    return error


def node_failure(
    exception: Exception,
    op_type: str,
    name: str | None,
    inputs: Iterable[tuple[str, str]] = (),
    location: Location | None = None,
) -> Error:
    """Make the error for a failed node.

    `inputs` pairs each input's label with a description of it.
    """
    details = [f"{label}: {description}" for label, description in inputs]
    if len(details) > _MAX_INPUTS_SHOWN:
        details[_MAX_INPUTS_SHOWN:] = [f"and {len(details) - _MAX_INPUTS_SHOWN} more inputs"]
    if location:
        details.append(f"created at {location[0]}:{location[1]}")
    subject = op_type if op_type.isidentifier() else repr(op_type)
    return as_error(exception).within(f"{subject} {name!r}" if name else subject, details)
