"""Atomic file writes, and the conversion of OSErrors to opweave's errors."""

from __future__ import annotations

import contextlib
import errno
import os
import re
import sys
import time
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any, BinaryIO

from . import errors
from .file_locks import locked, patiently

WORK_PREFIX = ".opweave-save-"
"""How the work folders of transactions.py are named."""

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


def matching_files(prefix: str, suffix_pattern: str) -> list[Path]:
    """The paths that are `prefix` followed by a match of the pattern."""
    folder, name = os.path.split(prefix)
    pattern = re.compile(f"{re.escape(name)}({suffix_pattern})")
    try:
        names = filter(pattern.fullmatch, os.listdir(folder or "."))  # noqa: PTH208
        paths = [Path(folder, name) for name in sorted(names)]
        return [path for path in paths if is_present(path)]
    except (OSError, ValueError):
        return []


def is_pending_link(path: Path) -> bool:
    """Whether it is a link that an unfinished transaction has put in a file's place."""
    try:
        return any(part.startswith(WORK_PREFIX) for part in path.readlink().parts)
    except (OSError, ValueError):
        return False


def is_present(path: Path) -> bool:
    """Whether the name exists. A broken link does, unless it stands for a file's absence."""
    return os.path.exists(path) or (not is_pending_link(path) and os.path.lexists(path))  # noqa: PTH110


def link_or_copy(source: Path, target: Path) -> None:
    try:
        os.link(source, target)
    except OSError:  # Some file systems have no hard links.
        import shutil  # It loads every compression library.

        with source.open("rb") as original, target.open("xb") as file:
            copy_permissions(source, target)
            shutil.copyfileobj(original, file)
            finish(file)


def copy_permissions(source: Path, target: Path) -> None:
    """Give `target` the owner, group and mode of `source`, as far as the system allows."""
    if sys.platform != "win32":  # There a file takes them from its folder.
        with contextlib.suppress(OSError):
            status = source.stat()
            target.chmod(status.st_mode & 0o777)
            os.chown(target, -1, status.st_gid)
            os.chown(target, status.st_uid, -1)


def rename(source: Path, target: Path, *, may_step_aside: bool = True) -> None:
    """Replace `target` by `source`.

    Windows cannot replace a file that a loaded model holds open, but can move it away. That leaves
    the name free for a moment, which `may_step_aside=False` forbids.
    """
    if sys.platform == "win32" and may_step_aside:
        remove(target)
    patiently(source.replace, target)


def remove(path: Path) -> None:
    """Free a name, if it is taken."""
    with contextlib.suppress(FileNotFoundError):
        if sys.platform == "win32":  # An open file may keep its name until it is closed.
            path = patiently(path.rename, _hidden(path, f"{os.urandom(4).hex()}.old"))
            path.chmod(0o600)
        patiently(path.unlink)


def sync_folder(folder: Path) -> None:
    """Put a folder's renames on the disk before later ones, where the system can."""
    with contextlib.suppress(OSError):
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def _hidden(path: Path, suffix: str) -> Path:
    digest = zlib.crc32(os.fsencode(path.name.lower()))  # The whole name may be too long.
    return path.with_name(f".{path.name[:50]}.{digest:08x}.{suffix}")


def draft_name(path: Path) -> Path:
    """A hidden name beside `path`. It is fixed, so a save clears what a killed one left."""
    return _hidden(path, "tmp")


def writing(path: Path) -> contextlib.AbstractContextManager[None]:
    """Wait for other writers of `path`, and keep them waiting. Drafts need this lock."""
    return locked(_hidden(Path(os.path.realpath(path.parent), path.name), "lock"))


@contextlib.contextmanager
def drafting(path: Path, like: Path) -> Iterator[tuple[BinaryIO, Path]]:
    """An open draft with the permissions of `like`, and its name. Rename it to keep it."""
    draft = draft_name(path)
    remove(draft)
    try:
        with draft.open("xb") as file:
            copy_permissions(like, draft)
            yield file, draft
    finally:
        with contextlib.suppress(OSError):
            remove(draft)


def finish(file: BinaryIO) -> None:
    """Close a file once its bytes are on the disk, so that no rename gets there before them."""
    file.flush()
    with contextlib.suppress(OSError):  # The system's own stamp is too coarse to order two saves.
        os.utime(file.name, ns=(now := time.time_ns(), now))
    os.fsync(file.fileno())
    file.close()


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """A new file that takes the place of `path` only once the block has succeeded."""
    target = Path(os.path.realpath(path))
    if os.path.exists(target) and not target.is_file():  # noqa: PTH110
        raise errors.FailedPreconditionError(f"cannot write {str(path)!r}: it is not a file")
    with file_errors("write", target), writing(target), drafting(target, target) as (file, draft):
        yield file
        finish(file)
        rename(draft, target, may_step_aside=False)
