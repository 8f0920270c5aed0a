"""Exceptions, each with one of TensorFlow's canonical codes."""

from __future__ import annotations

import enum
import itertools
from collections.abc import Callable, Iterable, Sequence
from typing import Any, ClassVar, Self

from .concurrency import import_module, lost_runtimes
from .public import public


class Code(enum.IntEnum):
    """TensorFlow's canonical error codes."""

    CANCELLED = 1
    UNKNOWN = 2
    INVALID_ARGUMENT = 3
    DEADLINE_EXCEEDED = 4
    NOT_FOUND = 5
    ALREADY_EXISTS = 6
    PERMISSION_DENIED = 7
    RESOURCE_EXHAUSTED = 8
    FAILED_PRECONDITION = 9
    ABORTED = 10
    OUT_OF_RANGE = 11
    UNIMPLEMENTED = 12
    INTERNAL = 13
    UNAVAILABLE = 14
    DATA_LOSS = 15
    UNAUTHENTICATED = 16


@public("__init__ code message hint")
class Error(Exception):
    """The base of every failure caused by a user's input. `code` is its canonical code."""

    code: ClassVar[Code] = Code.UNKNOWN
    """The same for every error of one class."""
    is_from_a_node = False
    """Whether it already names the node that failed, so that the nodes around it need not."""

    def __init__(self, message: str, *, hint: str | Callable[[], str] = "") -> None:
        self.message = _printable_lines(message)
        """What went wrong and where, without the hint."""
        self._hint = hint
        super().__init__(self.message)

    @property
    def hint(self) -> str:
        """What to do about it. One that takes a search is worked out only if it is read."""
        return _printable_lines(self._hint if isinstance(self._hint, str) else self._hint())

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.message,), {"_hint": self.hint}

    def __str__(self) -> str:
        return f"{self.message}\n  {hint}" if (hint := self.hint) else self.message

    def within(self, subject: str, details: Iterable[str] = ()) -> Self:
        """The same error with `subject` as its context, followed by lines of detail."""
        error = type(self)("\n  ".join([f"{subject}: {self.message}", *details]), hint=self._hint)
        error.__cause__ = self.__cause__
        return error


class CancelledError(Error):
    """The work was cancelled, or its Session is closed."""

    code = Code.CANCELLED


class UnknownError(Error):
    """A user's kernel or device raised an exception that has no code."""

    code = Code.UNKNOWN


class InvalidArgumentError(Error):
    """An argument, a node or a file is malformed, whatever the state of the program."""

    code = Code.INVALID_ARGUMENT


class ShapeError(InvalidArgumentError):
    """Shapes that provably cannot fit."""


class DeadlineExceededError(Error):
    """A timeout passed before the work was done."""

    code = Code.DEADLINE_EXCEEDED


class NotFoundError(Error):
    """A name, a file, an op or a kernel does not exist."""

    code = Code.NOT_FOUND


class MissingKeyError(NotFoundError, KeyError):
    """A key does not exist. It is also a KeyError, as Python expects of a mapping."""


class AlreadyExistsError(Error):
    """A name or a file is already taken."""

    code = Code.ALREADY_EXISTS


class PermissionDeniedError(Error):
    """A file may not be read or written."""

    code = Code.PERMISSION_DENIED


class ResourceExhaustedError(Error):
    """One of the `limits`, the memory or the disk ran out."""

    code = Code.RESOURCE_EXHAUSTED


class FailedPreconditionError(Error):
    """Something is not in the state that the call needs, such as a variable with no value."""

    code = Code.FAILED_PRECONDITION


class AbortedError(Error):
    """The work was abandoned, and may succeed if it is tried again."""

    code = Code.ABORTED


class OutOfRangeError(Error):
    """An index or a position lies past the end."""

    code = Code.OUT_OF_RANGE


class UnimplementedError(Error):
    """opweave cannot do this, or an extra that does is not installed."""

    code = Code.UNIMPLEMENTED


class InternalError(Error):
    """A kernel, a device or opweave itself broke its contract."""

    code = Code.INTERNAL


class UnavailableError(Error):
    """Something that the call needs is not running."""

    code = Code.UNAVAILABLE


class DataLossError(Error):
    """A file is damaged or truncated."""

    code = Code.DATA_LOSS


class UnauthenticatedError(Error):
    """The caller could not be identified."""

    code = Code.UNAUTHENTICATED


_MOST_COMPARED = 2000
_LONGEST_COMPARED = 500


def did_you_mean(name: str, candidates: Iterable[str]) -> str:
    """A hint naming the candidates that `name` resembles, or nothing."""
    import difflib  # Only failures need it.

    name, candidates = str(name)[:_LONGEST_COMPARED], list(candidates)
    unscoped = "/" + name.lower()
    close = [
        other
        for other in candidates
        if f"/{other.lower()}".endswith(unscoped) or unscoped.endswith(f"/{other.lower()}")
    ]
    if not close and len(candidates) > _MOST_COMPARED:  # Comparing them all would take seconds.
        pairs = set(itertools.pairwise(name))
        candidates.sort(
            key=lambda other: len(pairs.symmetric_difference(itertools.pairwise(other)))
        )
        del candidates[_MOST_COMPARED:]
    close = close[:3] or difflib.get_close_matches(name, candidates, cutoff=0.7)
    return f"Did you mean {' or '.join(map(repr, close))}?" if close else ""


def first_few(items: Sequence[str], most: int = 8) -> str:
    """For a message: 'a, b and 3 more'."""
    more = len(items) - most
    return ", ".join(items[:most]) + (f" and {more} more" if more > 0 else "")


def printable(text: object) -> str:
    """Escape control characters, so that no name can drive a terminal or break XML."""
    return "".join(x if x.isprintable() else ascii(x)[1:-1] for x in str(text))


def check_not_forked(runtime: str) -> None:
    """Refuse to use 'jax' or 'ray' in the child of a process in which it was running."""
    if runtime in lost_runtimes:
        raise FailedPreconditionError(
            f"cannot use {runtime} in this process, which was forked after {runtime} had started",
            hint="Fork before its first use, or start processes with the 'spawn' method.",
        )


def _printable_lines(text: str) -> str:
    """Messages quote models. Later lines are indented, so that none passes for a new message."""
    if not isinstance(text, str) or text.isprintable():
        return text
    first, *rest = [x if x.isprintable() else printable(x) for x in text.split("\n")]
    return "\n  ".join([first, *(line.removeprefix("  ") for line in rest)])


def import_extra(module: str, extra: str) -> Any:
    """Import an optional dependency, or say how to install the extra that brings it."""
    check_not_forked(module)
    try:
        return import_module(module)
    except ModuleNotFoundError as error:
        raise UnimplementedError(
            f"needs the package {error.name!r}, which is not installed",
            hint=f'Install it with: pip install ".[{extra}]" in a checkout of opweave',
        ) from None
