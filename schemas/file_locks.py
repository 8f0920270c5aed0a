"""Taking turns at a file, among threads and processes."""

from __future__ import annotations

import contextlib
import errno
import os
import sys
import threading
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, TypeVar

from .concurrency import after_fork
from .errors import FailedPreconditionError

T = TypeVar("T")

_held: dict[Path, tuple[int, int]] = {}
"""For each lock file, its descriptor and the thread that holds it."""


def patiently(call: Callable[..., T], *arguments: Any) -> T:
    """Retry for a second on Windows, which denies access while a reader or a scanner has a file."""
    for attempt in range(45 if sys.platform == "win32" else 0):
        with contextlib.suppress(PermissionError):
            return call(*arguments)
        time.sleep(attempt / 1000)
    return call(*arguments)


@contextlib.contextmanager
def locked(file: Path) -> Iterator[None]:
    """Hold a lock file, which exists only meanwhile. A killed process releases its locks."""
    if _held.get(file, (0, 0))[1] == threading.get_ident():
        # A signal handler that saves would wait for ever for the save that it interrupted.
        raise FailedPreconditionError(f"this thread is already saving to {str(file.parent)!r}")
    descriptor = None
    while descriptor is None:
        file.parent.mkdir(parents=True, exist_ok=True)
        descriptor = _try_lock(file)
    try:
        _held[file] = descriptor, threading.get_ident()
        yield
    finally:
        if _held.pop(file, None):
            _unlock(file, descriptor)


if sys.platform == "win32":
    # A file that is open cannot be deleted, so one that can be is held by nobody.

    def _try_lock(file: Path) -> int | None:
        with contextlib.suppress(OSError):
            file.unlink()
        try:
            return patiently(os.open, file, os.O_RDWR | os.O_CREAT | os.O_EXCL)
        except FileExistsError:
            time.sleep(0.005)
            return None

    def _unlock(file: Path, descriptor: int) -> None:
        os.close(descriptor)
        with contextlib.suppress(OSError):
            file.unlink()

else:
    import fcntl

    def _try_lock(file: Path) -> int | None:
        descriptor = os.open(file, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o666)
        with contextlib.ExitStack() as undo:
            undo.callback(os.close, descriptor)
            try:
                fcntl.flock(descriptor, fcntl.LOCK_EX)
            except OSError as error:  # Some network file systems have no locks.
                if error.errno not in (errno.ENOLCK, errno.ENOSYS, errno.ENOTSUP):
                    raise
            with contextlib.suppress(FileNotFoundError):
                if os.path.samestat(os.fstat(descriptor), file.stat()):
                    undo.pop_all()
                    return descriptor
            with contextlib.suppress(OSError):  # A forked child may have the descriptor too.
                fcntl.flock(descriptor, fcntl.LOCK_UN)
        return None  # The last holder removed the file while we waited.

    def _unlock(file: Path, descriptor: int) -> None:
        with contextlib.suppress(OSError):
            file.unlink()
        with contextlib.suppress(OSError):
            fcntl.flock(descriptor, fcntl.LOCK_UN)
        os.close(descriptor)

    def _close_inherited() -> None:
        """Otherwise a child would keep the lock of a parent that is killed."""
        while _held:
            os.close(_held.popitem()[1][0])

    after_fork(_close_inherited)
