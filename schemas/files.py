"""Writing files so that a failure loses nothing, and telling the system's errors as our own."""

from __future__ import annotations

import contextlib
import errno
import os
import re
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


def matching_files(prefix: str, suffix_pattern: str) -> list[Path]:
    """The paths that are `prefix` followed by a match of the pattern."""
    folder, name = os.path.split(prefix)
    pattern = re.compile(f"{re.escape(name)}({suffix_pattern})")
    try:
        return sorted(path for path in Path(folder).iterdir() if pattern.fullmatch(path.name))
    except (OSError, ValueError):
        return []


def link_or_copy(source: Path | str, target: Path | str) -> None:
    try:
        os.link(source, target)
    except OSError:  # Some file systems have no hard links.
        import shutil  # It loads every compression library.

        shutil.copy2(source, target)


def name_beside(path: Path) -> Path:
    """An unused hidden name on the same file system, from which a rename is atomic."""
    path.parent.mkdir(parents=True, exist_ok=True)
    return path.with_name(f".{path.name[:50]}.{os.urandom(6).hex()}.tmp")


@contextlib.contextmanager
def drafting(path: Path) -> Iterator[tuple[BinaryIO, Path]]:
    """An open file beside `path`, and its name. It is removed unless the block renames it."""
    with file_errors("write", path):
        draft = name_beside(path)
        try:
            with draft.open("xb") as file:
                yield file, draft
        finally:
            draft.unlink(missing_ok=True)


def finish(file: BinaryIO) -> None:
    """Close a file once its bytes are on the disk, so that no rename gets there before them."""
    file.flush()
    os.fsync(file.fileno())
    file.close()


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """A new file that takes the place of `path` only once the block has succeeded."""
    target = Path(os.path.realpath(path))
    if os.path.exists(target) and not target.is_file():  # noqa: PTH110
        raise errors.FailedPreconditionError(f"cannot write {str(path)!r}: it is not a file")
    with drafting(target) as (file, draft):
        yield file
        finish(file)
        with contextlib.suppress(FileNotFoundError):
            draft.chmod(target.stat().st_mode)
        draft.replace(target)


@contextlib.contextmanager
def replacing_folder(path: Path) -> Iterator[Path]:
    """A new folder that takes the place of `path` only once the block has succeeded."""
    import shutil  # It loads every compression library.

    with file_errors("write", path):
        target = Path(os.path.realpath(path))
        if target.exists() and not target.is_dir():
            raise errors.FailedPreconditionError(f"cannot write {str(path)!r}: it is not a folder")
        draft, here = name_beside(target), Path.cwd()
        draft.mkdir()
        try:
            yield draft
            if not target.exists():
                draft.rename(target)
                return
            draft.chmod(target.stat().st_mode)
            _exchange(draft, target)
            if here.is_relative_to(target):
                os.chdir(here if here.is_dir() else target)
        finally:
            shutil.rmtree(draft, ignore_errors=True)


def _exchange(first: Path, second: Path) -> None:
    """Swap two folders: in one step where the system can, and otherwise by three renames."""
    import ctypes

    names, swap, working_folder = (bytes(first), bytes(second)), 2, -100
    libc = ctypes.CDLL(None) if os.name == "posix" else None
    linux, macos = getattr(libc, "renameat2", None), getattr(libc, "renamex_np", None)
    if linux and not linux(working_folder, names[0], working_folder, names[1], swap):
        return
    if macos and not macos(*names, swap):
        return
    aside = second.rename(first.with_suffix(".old"))
    try:
        first.rename(second)
    except BaseException:
        aside.rename(second)
        raise
    aside.rename(first)
