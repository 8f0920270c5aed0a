"""Which files a graph's ops may touch, and which of them come from a loaded model's snapshot."""

from __future__ import annotations

import dataclasses
import glob
import io
import itertools
import os
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import BinaryIO, TypeAlias

from ..schemas.checkpoints.reading import Checkpoint, CheckpointFiles, open_checkpoint
from ..schemas.errors import InvalidArgumentError, NotFoundError, PermissionDeniedError
from ..schemas.files import file_errors
from ..schemas.pinned_files import PinnedFile

PathLike: TypeAlias = "str | bytes | os.PathLike[str]"


@dataclasses.dataclass(frozen=True, eq=False)
class Snapshot:
    """A model's checkpoint and assets as they were at loading. Iterating yields their paths."""

    checkpoint: CheckpointFiles
    assets_folder: Path
    assets: Mapping[Path, PinnedFile]
    homes: tuple[Path, ...]
    """The model's folders. A file that a link places outside them is not the model's own."""

    def __iter__(self) -> Iterator[Path]:
        files = [*self.checkpoint.files.values(), *self.assets.values()]
        yield from (file.path for file in files if self.owns(file.real_path))
        yield self.assets_folder

    def owns(self, real_path: Path) -> bool:
        return any(map(real_path.is_relative_to, self.homes))

    @property
    def prefix(self) -> str:
        """The checkpoint's prefix, spelled so that it names the snapshot and never the disk."""
        folder, name = os.path.split(self.checkpoint.prefix)
        return os.sep.join([folder, os.curdir, name])  # noqa: PTH118 (Path drops the dot.)


class FileAccess:
    """The paths that ops may read or write, besides the snapshot's. None allows every path."""

    def __init__(
        self,
        readable: Iterable[PathLike] | None = None,
        writable: Iterable[PathLike] | None = None,
        own: object = None,
    ) -> None:
        self._writable = None if writable is None else [_resolved(x) for x in writable]
        self._readable = None if readable is None else [_resolved(x) for x in readable]
        self.snapshot = own if isinstance(own, Snapshot) else None

    @property
    def is_confined(self) -> bool:
        return self._readable is not None

    def for_reading(self, name: PathLike) -> Path:
        return _checked(name, self._readable, "read")

    def for_writing(self, name: PathLike) -> Path:
        return _checked(name, self._writable, "write")

    def read_bytes(self, name: PathLike) -> bytes:
        with self.open(name) as file, file_errors("read", _absolute(name)):
            return file.read()

    def open(self, name: PathLike) -> BinaryIO:
        """Open a file to read. An asset comes from the snapshot, unless it is writable."""
        path, snapshot = _resolved(name), self.snapshot
        if snapshot and not _is_within(path, self._writable or []):
            spelled = _absolute(name)
            if file := snapshot.assets.get(spelled) or snapshot.assets.get(path):
                self._permit_pinned(file.real_path)
                return io.BytesIO(file.read_bytes())
            is_asset = spelled.is_relative_to(snapshot.assets_folder) and snapshot.owns(path)
            if is_asset and ".." not in spelled.parts and not self._may_read(path):
                raise NotFoundError(f"{str(spelled)!r} was not there when the model was loaded")
        path = self.for_reading(name)
        with file_errors("read", path):
            if path.is_fifo() and self.is_confined:  # Opening it would never return.
                raise InvalidArgumentError(f"cannot read {str(path)!r}: it is a pipe, not a file")
            return path.open("rb")

    def matching(self, pattern: bytes) -> list[bytes]:
        """The sorted names that a pattern of `*`, `?` and `[...]` matches. Listing is reading."""
        parts = Path(os.fsdecode(pattern)).parts
        fixed = Path(*itertools.takewhile(lambda part: glob.escape(part) == part, parts))
        self._permit_pinned(_resolved(fixed))
        names = sorted(glob.glob(pattern.replace(b"[^", b"[!"), include_hidden=True))  # noqa: PTH207
        try:
            for name in names:
                self._permit_pinned(_resolved(name))
        except PermissionDeniedError as error:  # Its message would give the name away.
            problem = f"a loaded model may not read all that matches {os.fsdecode(pattern)!r}"
            raise PermissionDeniedError(problem, hint=error.hint) from None
        return names

    def checkpoint(self, prefix: str, last: Checkpoint | None = None) -> Checkpoint:
        """Open the checkpoint at a prefix, or reuse `last` if it is still current.

        The model's own prefix means the snapshot, unless the user has allowed reading it afresh.
        """
        if (snapshot := self.snapshot) and self._means_snapshot(prefix, snapshot):
            is_same = last is not None and last.source is snapshot.checkpoint
            return last if last and is_same else snapshot.checkpoint.open(self._permit_pinned)
        if last and last.prefix == prefix and last.source.is_current():
            return last
        return open_checkpoint(prefix, self.for_reading)

    def _means_snapshot(self, prefix: str, snapshot: Snapshot) -> bool:
        if prefix == snapshot.prefix:
            return True
        index = _resolved(f"{prefix}.index")
        return index == _resolved(snapshot.checkpoint.index) and not self._may_read(index)

    def _may_read(self, real_path: Path) -> bool:
        return self._readable is None or _is_within(real_path, self._readable)

    def _permit_pinned(self, real_path: Path) -> None:
        if not (self.snapshot and self.snapshot.owns(real_path)):
            self.for_reading(real_path)


def _absolute(name: PathLike) -> Path:
    return Path(os.fsdecode(name)).absolute()


def _is_within(path: Path, roots: list[Path]) -> bool:
    return any(map(path.is_relative_to, roots))


def _resolved(name: PathLike) -> Path:
    if not isinstance(name, str | bytes | os.PathLike):
        raise InvalidArgumentError(f"expected a path, not {name!r:.60}")
    text = os.fsdecode(name)
    if "\0" in text:
        raise InvalidArgumentError(f"{text!r} is not a file name")
    return Path(os.path.realpath(text))


def _checked(name: PathLike, allowed: list[Path] | None, verb: str) -> Path:
    path = _resolved(name)
    if allowed is not None and not _is_within(path, allowed):
        raise PermissionDeniedError(
            f"a loaded model may not {verb} {os.fsdecode(name)!r}",
            hint=f"If you trust it, name that folder in the Session's allow_{verb}=[...].",
        )
    return path
