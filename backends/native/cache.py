"""Object code on disk. The cache is an optimisation: any failure in it is ignored."""

from __future__ import annotations

import contextlib
import hashlib
import os
import stat
import tempfile
from pathlib import Path

DIRECTORY_VARIABLE = "OPWEAVE_CACHE_DIR"
MAX_FILES = 8192

_DIGEST_BYTES = hashlib.sha256().digest_size


def private_directory() -> Path | None:
    """Find or make the cache's folder. One that other users can write to is not used."""
    chosen = os.environ.get(DIRECTORY_VARIABLE)
    if chosen == "":
        return None
    try:
        home = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
        directory = (Path(chosen) if chosen else home / "opweave") / "native"
        directory.mkdir(mode=0o700, parents=True, exist_ok=True)
        status = directory.stat()
    except (OSError, RuntimeError):  # Path.home raises RuntimeError for an unknown user.
        return None
    if hasattr(os, "getuid"):
        shared = status.st_mode & (stat.S_IWGRP | stat.S_IWOTH)
        if shared or status.st_uid != os.getuid():
            return None
    return directory


def _seal(key: str, code: bytes) -> bytes:
    return hashlib.sha256(key.encode() + code).digest()


def read(directory: Path, key: str) -> bytes | None:
    """Return the code stored under a key, unless it is missing or damaged."""
    try:
        data = (directory / f"{key}.o").read_bytes()
    except OSError:
        return None
    seal, code = data[:_DIGEST_BYTES], data[_DIGEST_BYTES:]
    return code if seal == _seal(key, code) else None


def write(directory: Path, key: str, code: bytes) -> None:
    """Store code so that another process sees all of it or none."""
    with contextlib.suppress(OSError):
        descriptor, temporary = tempfile.mkstemp(suffix=".o", dir=directory)
        with os.fdopen(descriptor, "wb") as file:
            file.write(_seal(key, code) + code)
        Path(temporary).replace(directory / f"{key}.o")


def trim(directory: Path) -> None:
    """Delete the older half of a cache that has grown too large."""
    with contextlib.suppress(OSError):
        files = [entry for entry in os.scandir(directory) if entry.name.endswith(".o")]
        if len(files) > MAX_FILES:
            files.sort(key=lambda entry: entry.stat().st_mtime)
            for entry in files[: len(files) // 2]:
                Path(entry).unlink()
