"""Writing files so that a failure loses nothing, and telling the system's errors as our own."""

from __future__ import annotations

import contextlib
import errno
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any, BinaryIO

from . import errors

_ERRORS: dict[int | None, type[errors.Error]] = {
    errno.ENOENT: errors.NotFoundError,
    errno.ENOTDIR: errors.NotFoundError,
    errno.EACCES: errors.PermissionDeniedError,
    errno.EPERM: errors.PermissionDeniedError,
    errno.EROFS: errors.PermissionDeniedError,
    errno.EEXIST: errors.AlreadyExistsError,
    errno.ENOSPC: errors.ResourceExhaustedError,
    errno.EFBIG: errors.ResourceExhaustedError,
    errno.ENOMEM: errors.ResourceExhaustedError,
    errno.EMFILE: errors.ResourceExhaustedError,
    errno.ENAMETOOLONG: errors.InvalidArgumentError,
}


def as_path(name: Any) -> Path:
    if not isinstance(name, str | bytes | os.PathLike):
        raise errors.InvalidArgumentError(f"expected a path, not {type(name).__name__}")
    text = os.fsdecode(name)
    if "\0" in text or not text:
        raise errors.InvalidArgumentError(f"{text!r:.60} is not a file name")
    return Path(text)


@contextlib.contextmanager
def file_errors(verb: str, path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        kind = _ERRORS.get(error.errno, errors.FailedPreconditionError)
        raise kind(f"cannot {verb} {str(path)!r}: {error.strerror or error}") from None


def draft_beside(path: Path) -> Path:
    """An unused hidden name on the same file system, from which a rename is atomic."""
    return path.with_name(f".{path.name[:50]}.{os.urandom(6).hex()}.tmp")


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """A new file that takes the place of `path` only once the block has succeeded."""
    with file_errors("write", path):
        target = Path(os.path.realpath(path))
        if target.exists() and not target.is_file():
            raise errors.FailedPreconditionError(f"cannot write {str(path)!r}: it is not a file")
        target.parent.mkdir(parents=True, exist_ok=True)
        draft = draft_beside(target)
        try:
            with draft.open("xb") as file:
                yield file
                file.flush()
                os.fsync(file.fileno())
            with contextlib.suppress(FileNotFoundError):
                draft.chmod(target.stat().st_mode)
            draft.replace(target)
        finally:
            draft.unlink(missing_ok=True)
