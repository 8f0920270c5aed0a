"""Change several files of a folder as one step, for any reader, and touch no others.

A rename replaces one file, but a SavedModel is several with fixed names. So a hidden work folder
gets the new files in `new/`, hard links to the old ones in `old/`, and a symbolic link `current`:

1. Each name becomes a link to `current/NAME`, while `current` leads to `old/`. No content changes.
   A link that leads nowhere stands for a file that does not exist.
2. One rename turns `current` to `new/`. That is the commit.
3. Each link is replaced by the file that it leads to. Again no content changes.

The *roots* are the files that readers open first. They become links first and files last, so a
reader that finds the roots unchanged after reading has seen one version.

Without symbolic links, or with no old version to show, the roots are removed first and written
last. Readers then find one version or none. `recover` tidies up after a kill at any point.
"""

from __future__ import annotations

import contextlib
import os
import sys
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from .errors import FailedPreconditionError
from .files import (
    WORK_PREFIX,
    copy_permissions,
    draft_name,
    file_errors,
    is_pending_link,
    link_or_copy,
    remove,
    rename,
    replacing,
    sync_folder,
    writing,
)


class Transaction:
    """Write files under `new`, and then call `commit`."""

    def __init__(self, folder: Path, roots: Sequence[str], work: Path) -> None:
        self.folder, self._roots, self._work = folder, [Path(x) for x in roots], work
        self.new, self._old, self._current = work / "new", work / "old", work / "current"
        self._journal = work / "names"

    def commit(self, obsolete: Iterable[Path]) -> None:
        """Put the new files in place, and remove the `obsolete` names that none of them takes."""
        written = [x.relative_to(self.new) for x in self.new.rglob("*") if x.is_file()]
        for name in written:
            self._check_writable(name)
        listed = {*written, *filter(self._is_inside, obsolete)}
        roots = [x for x in reversed(self._roots) if x in listed]  # None may uncover a lesser one.
        names = roots + sorted(listed.difference(roots))
        for name in written:
            like = self.folder / (name if (self.folder / name).exists() else self._roots[0])
            copy_permissions(like, self.new / name)
        for name in names:
            if os.path.lexists(self.folder / name):
                _duplicate(self.folder / name, self._old / name)
        with replacing(self._journal) as file:
            file.write(b"\0".join(map(os.fsencode, names)))
        for path, _, _ in os.walk(self._work):
            sync_folder(Path(path))
        if self._has_root() and self._start_links():
            self._commit_by_link(names)
        else:
            self._commit_by_root(names)

    def _commit_by_link(self, names: list[Path]) -> None:
        for name in names:
            path = self.folder / name
            path.parent.mkdir(parents=True, exist_ok=True)
            _link(draft_name(path), self._current / name)
            rename(draft_name(path), path)
        self._sync(names)
        (self._work / "next").symlink_to(self.new.name)
        rename(self._work / "next", self._current)
        sync_folder(self._work)

    def _commit_by_root(self, names: list[Path]) -> None:
        roots = [x for x in names if x in self._roots]
        for name in roots:
            remove(self.folder / name)
        sync_folder(self.folder)
        for name in names[len(roots) :]:
            self._install(self.new, name, move=True)
        self._sync(names)
        for name in reversed(roots):
            self._install(self.new, name, move=True)

    def settle(self) -> None:
        """Leave plain files, new if the commit happened and otherwise old, and no work folder."""
        import shutil  # It loads every compression library.

        listed = self._journal.read_bytes().split(b"\0") if self._journal.is_file() else []
        names = list(filter(self._is_inside, (Path(os.fsdecode(x)) for x in listed)))
        is_linked, is_whole = self._current.is_symlink(), self._has_root()
        is_new = is_linked and self._current.readlink().name == self.new.name
        for name in reversed(names):
            remove(draft_name(self.folder / name))
            if is_pending_link(self.folder / name) if is_linked else not is_whole:
                self._install(self.new if is_new else self._old, name)
        self._sync(names)
        remove(self._journal)
        shutil.rmtree(self._work, ignore_errors=True)

    def _install(self, side: Path, name: Path, *, move: bool = False) -> None:
        source, path = side / name, self.folder / name
        # A work folder that came with a download must not bring in files from elsewhere.
        is_inside = Path(os.path.realpath(source.parent)).is_relative_to(self._work)
        if not (is_inside and os.path.lexists(source)):
            remove(path)
            with contextlib.suppress(OSError):  # A folder that holds anything else stays.
                for parent in name.parents[:-1]:
                    (self.folder / parent).rmdir()
            return
        path.parent.mkdir(parents=True, exist_ok=True)
        if move:
            with contextlib.suppress(OSError):  # A subfolder may be a volume of its own.
                rename(source, path)
                return
        _duplicate(source, draft_name(path))
        rename(draft_name(path), path)

    def _start_links(self) -> bool:
        if sys.platform == "win32":  # It cannot replace a link to a folder in one step.
            return False
        self._work.chmod(self.folder.stat().st_mode | 0o700)
        try:
            self._current.symlink_to(self._old.name)
        except OSError:
            return False
        sync_folder(self._work)
        return True

    def _has_root(self) -> bool:
        return any((self.folder / name).exists() for name in self._roots)

    def _sync(self, names: Iterable[Path]) -> None:
        for parent in {parent for name in names for parent in name.parents}:
            sync_folder(self.folder / parent)

    def _is_inside(self, name: Path) -> bool:
        path = self.folder / name
        is_below = Path(os.path.realpath(path.parent)).is_relative_to(self.folder)
        return is_below and ".." not in name.parts and (path.is_symlink() or not path.is_dir())

    def _check_writable(self, name: Path) -> None:
        if not self._is_inside(name):
            path = self.folder / name
            cause = "it is not a file" if path.is_dir() else "a link leads out of the folder"
            raise FailedPreconditionError(f"cannot write {str(path)!r}: {cause}")


@contextlib.contextmanager
def transaction(path: Path, roots: Sequence[str]) -> Iterator[Transaction]:
    """Lock a folder, which is made if need be. Unless the block commits, nothing in it changes."""
    with file_errors("write", path):
        folder = Path(os.path.realpath(path))
        is_new = not folder.exists()
        if not is_new and not folder.is_dir():
            raise FailedPreconditionError(f"cannot write {str(path)!r}: it is not a folder")
        try:
            with writing(folder / roots[0]):
                _settle_all(folder, roots)
                work = folder / f"{WORK_PREFIX}{os.urandom(4).hex()}"
                change = Transaction(folder, roots, work)
                try:
                    work.mkdir(0o777 if sys.platform == "win32" else 0o700)
                    yield change
                finally:
                    with contextlib.suppress(OSError):  # The outcome stands; the next save tidies.
                        change.settle()
        except BaseException:
            with contextlib.suppress(OSError):
                if is_new:
                    folder.rmdir()
            raise


def recover(folder: Path, roots: Sequence[str]) -> None:
    """If a transaction has taken the roots away, wait for it, or undo it if it was killed."""
    if not any((folder / name).exists() for name in roots) and _work_folders(folder):
        with writing(folder / roots[0]):
            _settle_all(Path(os.path.realpath(folder)), roots)


def _settle_all(folder: Path, roots: Sequence[str]) -> None:
    for work in _work_folders(folder):
        Transaction(folder, roots, work).settle()


def _work_folders(folder: Path) -> list[Path]:
    return [x for x in folder.glob(f"{WORK_PREFIX}*") if x.is_dir() and not x.is_symlink()]


def _duplicate(source: Path, target: Path) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    if source.is_symlink():
        _link(target, Path(os.path.normpath(source.parent.resolve() / source.readlink())))
    else:
        link_or_copy(source, target)


def _link(path: Path, target: Path) -> None:
    """Make a relative link, so that the folder can be moved or mounted elsewhere."""
    path.symlink_to(os.path.relpath(target, os.path.realpath(path.parent)))
