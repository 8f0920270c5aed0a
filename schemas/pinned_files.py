"""Files that keep the content they had when they were opened, or else say that they changed."""

from __future__ import annotations

import contextlib
import os
import stat
import sys
import time
import weakref
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, Literal, TypeAlias, TypeVar

from .concurrency import Lock
from .errors import (
    AbortedError,
    DataLossError,
    Error,
    FailedPreconditionError,
    InvalidArgumentError,
)
from .file_locks import patiently
from .files import file_errors
from .sorted_table import extend_crc

T = TypeVar("T")
Keep: TypeAlias = Literal["bytes", "open", "name"]

SMALL_BYTES = 1 << 20
"""A file of up to this size is kept in memory, and takes no descriptor."""
CHUNK_BYTES = 256 << 10
_CHECKSUMMED_BYTES = 64 << 20
_ATTEMPTS = 200


class PinnedFile:
    """A file as it is now. An error in opening it is raised only when it is used.

    `keep` says what is kept of it: its bytes, an open descriptor, which outlives deletion and
    replacement, or only its name. A change in place is found by size and modification time, and
    with `checksum` by content. Reads share no offset, so threads and forked children may overlap.
    """

    def __init__(self, path: Path, keep: Keep = "open", *, checksum: bool = False) -> None:
        self.path, self.real_path = path, Path(os.path.realpath(path))
        self._stamp = stamp(path)
        self._data: bytes | None = None
        self._descriptor: int | None = None
        self._crc: int | None = None
        self._error: Error | None = None
        self._size = self._modified = 0
        try:
            with file_errors("read", path):
                self._pin(keep, checksum)
        except Error as error:
            self._error = error.with_traceback(None)

    def _pin(self, keep: Keep, checksum: bool) -> None:
        with contextlib.ExitStack() as stack:
            descriptor = self._open(stack)
            status = os.fstat(descriptor)
            self._size, self._modified = status.st_size, status.st_mtime_ns
            if keep == "bytes" or (keep == "open" and self._size <= SMALL_BYTES):
                self._data = _read(descriptor, 0, self._size)
                self._size = len(self._data)
            elif keep == "open":
                self._descriptor = descriptor
                weakref.finalize(self, stack.pop_all().close).atexit = False
                if checksum and self._size <= _CHECKSUMMED_BYTES:  # Loading must stay quick.
                    crc = 0
                    for chunk in self.chunks(0, self._size):
                        crc = extend_crc(crc, chunk)
                    self._crc = crc

    def _open(self, stack: contextlib.ExitStack) -> int:
        mode = self.path.stat().st_mode
        if stat.S_ISFIFO(mode):  # Opening it would never return.
            raise InvalidArgumentError(f"cannot read {str(self.path)!r}: it is a pipe, not a file")
        if not stat.S_ISREG(mode):
            raise FailedPreconditionError(f"cannot read {str(self.path)!r}: it is not a file")
        descriptor = patiently(_open_shared, self.path)
        stack.callback(os.close, descriptor)
        return descriptor

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_descriptor": None}  # Another process opens it by name.

    def __deepcopy__(self, memo: Any) -> PinnedFile:
        return self

    @property
    def size(self) -> int:
        if self._error:
            raise type(self._error)(self._error.message)
        return self._size

    def is_current(self) -> bool:
        """Whether its path still leads to the same, unchanged file."""
        return stamp(self.path) == self._stamp

    def chunks(self, offset: int, size: int) -> Iterator[bytes]:
        """A range of the file. It may be short or changed, so the caller must verify it."""
        end = min(offset + size, self.size)
        if self._data is not None:
            yield self._data[offset:end]
            return
        with self._opened() as descriptor:
            for start in range(offset, end, CHUNK_BYTES):
                yield _read(descriptor, start, min(CHUNK_BYTES, end - start))

    def content(self) -> Iterator[bytes]:
        """The whole file in chunks. It ends in an error if they are not what was pinned."""
        crc = 0
        for chunk in self.chunks(0, self.size):
            crc = crc if self._crc is None else extend_crc(crc, chunk)
            yield chunk
        if self.was_modified() if self._crc is None else crc != self._crc:
            raise self.changed()

    def read_bytes(self) -> bytes:
        return b"".join(self.content())

    def was_modified(self) -> bool:
        if self._data is not None:
            return False
        with self._opened() as descriptor:
            status = os.fstat(descriptor)
        return (status.st_size, status.st_mtime_ns) != (self._size, self._modified)

    def changed(self) -> DataLossError:
        return DataLossError(
            f"{str(self.path)!r} was overwritten after it was loaded",
            hint="Load it again. To update files that are in use, rename new ones over them.",
        )

    @contextlib.contextmanager
    def _opened(self) -> Iterator[int]:
        with file_errors("read", self.path), contextlib.ExitStack() as stack:
            yield self._open(stack) if self._descriptor is None else self._descriptor


def stamp(path: Path) -> tuple[int, ...]:
    """What changes whenever a file, or the link to it, is replaced or written."""
    marks: list[int] = []
    with contextlib.suppress(OSError, ValueError):
        for look in os.lstat, os.stat:
            status = look(path)
            marks += status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns
    return tuple(marks)


def between_saves(read: Callable[[], T], version: Callable[[], object], path: object) -> T:
    """Call `read` until `version` is the same before and after, so that it saw only one save."""
    for attempt in range(_ATTEMPTS):
        before = version()
        try:
            result = read()
        except (Error, OSError):  # A save may replace a link while it is being resolved.
            if version() == before:
                raise
        else:
            if version() == before:
                return result
        time.sleep(attempt / 10_000)
    raise AbortedError(f"cannot read {str(path)!r}: it keeps changing")


def _read(descriptor: int, offset: int, size: int) -> bytes:
    parts = []
    while size and (part := _read_at(descriptor, size, offset)):
        parts.append(part)
        offset, size = offset + len(part), size - len(part)
    return b"".join(parts)


if sys.platform == "win32":
    import ctypes
    import msvcrt

    _GENERIC_READ, _SHARE_READ_WRITE_DELETE, _OPEN_EXISTING = 1 << 31, 7, 3
    _create_file = ctypes.WinDLL("kernel32", use_last_error=True).CreateFileW
    _create_file.restype = ctypes.c_ssize_t
    _seeking = Lock()

    def _open_shared(path: Path) -> int:
        """Python's own `open` would keep others from renaming or deleting the file."""
        access, sharing = ctypes.c_uint32(_GENERIC_READ), _SHARE_READ_WRITE_DELETE
        handle = _create_file(str(path), access, sharing, None, _OPEN_EXISTING, 0, None)
        if handle == -1:
            raise ctypes.WinError(ctypes.get_last_error())
        return msvcrt.open_osfhandle(handle, os.O_RDONLY | os.O_NOINHERIT)

    def _read_at(descriptor: int, size: int, offset: int) -> bytes:
        with _seeking:
            os.lseek(descriptor, offset, os.SEEK_SET)
            return os.read(descriptor, size)

else:
    _read_at = os.pread

    def _open_shared(path: Path) -> int:
        return os.open(path, os.O_RDONLY)
