"""Which files a graph's ops may touch."""

from __future__ import annotations

import os
from collections.abc import Iterable
from pathlib import Path
from typing import TypeAlias

from ..schemas.errors import InvalidArgumentError, PermissionDeniedError

PathLike: TypeAlias = "str | bytes | os.PathLike[str]"


class FileAccess:
    """Files and folders that may be read or written. None allows any."""

    def __init__(
        self, readable: Iterable[PathLike] | None = None, writable: Iterable[PathLike] | None = None
    ) -> None:
        self._writable = None if writable is None else [_resolved(x) for x in writable]
        self._readable = None if readable is None else [_resolved(x) for x in readable]

    @property
    def is_confined(self) -> bool:
        return self._readable is not None

    def for_reading(self, name: PathLike) -> Path:
        return _checked(name, self._readable, "read")

    def for_writing(self, name: PathLike) -> Path:
        return _checked(name, self._writable, "write")


def _resolved(name: PathLike) -> Path:
    if not isinstance(name, str | bytes | os.PathLike):
        raise InvalidArgumentError(f"expected a path, not {name!r:.60}")
    text = os.fsdecode(name)
    if "\0" in text:
        raise InvalidArgumentError(f"{text!r} is not a file name")
    return Path(os.path.realpath(text))


def _checked(name: PathLike, allowed: list[Path] | None, verb: str) -> Path:
    path = _resolved(name)
    if allowed is not None and not any(path.is_relative_to(root) for root in allowed):
        raise PermissionDeniedError(
            f"a loaded model may not {verb} {os.fsdecode(name)!r}",
            hint=f"If you trust it, name that folder in the Session's allow_{verb}=[...].",
        )
    return path
