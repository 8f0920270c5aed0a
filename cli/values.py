"""Arrays and shapes as the command line gives them, and results as it saves them."""

from __future__ import annotations

import io
import json
import os
import re
import tokenize
import zipfile
import zlib
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from ..models.diagnosis import is_text, kind_of
from ..models.formats import decode_text
from ..schemas.dtypes import Array
from ..schemas.errors import (
    DataLossError,
    Error,
    InvalidArgumentError,
    NotFoundError,
    ResourceExhaustedError,
)
from ..schemas.files import as_path, file_errors, replacing
from .printing import as_json

VALUE_FILES = (".npz", ".npy", ".json")
_PYTHON_WORDS = {"True": True, "False": False}
_STRING_OR_COMMENT = r"""("(?:[^"\\\n]|\\.)*+"?)|(?:#|//).*"""
_TEXT_EXAMPLE = rb"(\xef\xbb\xbf)?(\s|#.*\n)*+(features|context|feature_lists)\s*:?\s*[{<]"
_READABLE = "Values come from .npy and .npz files, which numpy writes, and from JSON."
# What numpy and zipfile raise for a damaged, encrypted or oddly compressed file.
_DAMAGE = ValueError, EOFError, RuntimeError, tokenize.TokenError, zipfile.BadZipFile, zlib.error


def parse_values(items: Iterable[str] | None, option: str) -> dict[str, Any]:
    """Parse inputs given as NAME=VALUE, or as a file of values by name.

    Files that the model itself must decode stay paths. Several under one name are a batch.
    """
    values: dict[str, Any] = {}
    files: dict[str, list[Path]] = {}
    for item in items or ():
        name, source = _name_and_source(item)
        if name is not None:
            if isinstance(source, Path) and _is_encoded(source):
                files[name] = values[name] = [*files.get(name, ()), source]
            else:
                values[name] = _chosen(name, source) if isinstance(source, Path) else source
        elif isinstance(source, Path) and isinstance(stored := _read(source), dict):
            values |= stored
        else:
            raise InvalidArgumentError(
                f"{option} needs NAME=VALUE, or a file of values by name, not {item!r}",
                hint=f"For example: {option} x=batch.npy, or {option} 'x=[[1, 2]]'.",
            )
    return values


def files_among(items: Iterable[str] | None) -> list[Path]:
    return [x for _, x in map(_name_and_source, items or ()) if isinstance(x, Path)]


def _name_and_source(item: str) -> tuple[str | None, Any]:
    """Split an item into its name and its source: a literal value or a file's path."""
    name, equals, text = item.partition("=")
    if not equals or os.path.isfile(item):  # noqa: PTH113
        return None, _as_file(item)
    try:
        return name, _PYTHON_WORDS[text] if text in _PYTHON_WORDS else json.loads(text)
    except (ValueError, RecursionError):
        if path := _as_file(text):
            return name, path
        raise InvalidArgumentError(
            f"the value of {name!r} is neither JSON nor a file: {text!r:.60}",
            hint="A string needs double quotes, inside the shell's own: 'x=[\"text\"]'.",
        ) from None


def _as_file(text: str) -> Path | None:
    text = os.path.expanduser(text)  # noqa: PTH111
    is_meant = os.path.exists(text) or text.lower().endswith(VALUE_FILES)  # noqa: PTH110
    return as_path(text) if is_meant else None


def _is_encoded(path: Path) -> bool:
    """Whether a file is an image, a sound, Examples, or binary data of no known kind."""
    from ..workbench.feeds import records_in  # Only now, to keep start-up short.

    with file_errors("read", path):
        data = path.read_bytes()
    try:
        if records_in(data) is not None or re.match(_TEXT_EXAMPLE, data):
            return True
    except Error as error:
        raise error.within(f"cannot read {str(path)!r}") from None
    kind = kind_of(data)
    return kind.name in ("an image", "a WAV file") if kind else not is_text(data)


def _chosen(name: str, path: Path) -> Any:
    if not isinstance(stored := _read(path), dict):
        return stored
    if name not in stored and len(stored) != 1:
        raise NotFoundError(f"{str(path)!r} has no value named {name!r}, only {list(stored)}")
    return stored[name] if name in stored else stored.popitem()[1]


def _read(path: Path) -> Any:
    """Read one value, or a dict of them, from a file whose format is told by its content."""
    with file_errors("read", path):
        data = path.read_bytes()
    try:
        return _arrays(data) if data.startswith((b"\x93NUMPY", b"PK")) else _json(data)
    except Error as error:
        cause = error
        if (kind := kind_of(data)) and "numpy" not in kind.name:
            hint = kind.remedy if kind.is_wrapping else _READABLE
            cause = InvalidArgumentError(f"it is {kind.name}", hint=hint)
        raise cause.within(f"cannot read {str(path)!r}") from None


def _arrays(data: bytes) -> Array | dict[str, Array]:
    try:
        stored = np.load(io.BytesIO(data), allow_pickle=False)
        arrays = stored if isinstance(stored, np.ndarray) else dict(stored)
    except MemoryError:
        raise ResourceExhaustedError("it claims more values than fit in memory") from None
    except _DAMAGE as error:
        if "allow_pickle" not in str(error):
            raise DataLossError("it is damaged or truncated") from None
        raise InvalidArgumentError(
            "it holds pickles, which are never read",
            hint="Save strings with numpy's own dtypes, and not as objects.",
        ) from None
    if isinstance(arrays, dict) and not all(isinstance(x, np.ndarray) for x in arrays.values()):
        raise InvalidArgumentError("it holds other files than arrays")
    return arrays


def _json(data: bytes) -> Any:
    try:
        return json.loads(re.sub(_STRING_OR_COMMENT, r"\1", decode_text(data)))
    except (Error, ValueError, RecursionError) as error:
        if not is_text(data):
            raise InvalidArgumentError("it is of an unknown format", hint=_READABLE) from None
        if isinstance(error, Error):
            raise
        raise InvalidArgumentError(f"it is text, but not JSON: {error}", hint=_READABLE) from None


def parse_shapes(items: Iterable[str] | None) -> dict[str, list[int | None]]:
    """Parse shapes like x=1,28,28. A size may be `?`, and a scalar has none."""
    shapes = {}
    for item in items or ():
        name, equals, text = item.partition("=")
        sizes = [size.strip() for size in text.strip("[]() ").split(",") if size.strip()]
        if not equals or not all(size in ("?", "-1") or size.isdecimal() for size in sizes):
            raise InvalidArgumentError(f"--shape needs something like x=1,28,28, not {item!r}")
        shapes[name] = [int(size) if size.isdecimal() else None for size in sizes]
    return shapes


def save_results(results: Mapping[str, Array], path: Path) -> None:
    arrays = {key: _storable(key, array) for key, array in results.items()}
    if path.suffix.lower() == ".npy" and len(arrays) > 1:
        raise InvalidArgumentError(
            f"a .npy file holds one array, and there are {len(arrays)}",
            hint="Use .npz, or choose one with --outputs.",
        )
    with replacing(path) as file:
        if path.suffix.lower() == ".json":
            file.write(f"{as_json(results)}\n".encode())
        elif path.suffix.lower() == ".npy":
            np.save(file, arrays.popitem()[1], allow_pickle=False)
        else:  # np.savez takes names as keywords, and an output may be named `file`.
            with zipfile.ZipFile(file, "w") as archive:
                for key, array in arrays.items():
                    np.save(buffer := io.BytesIO(), array, allow_pickle=False)
                    archive.writestr(f"{key}.npy", buffer.getbuffer())


def _storable(key: str, array: Array) -> Array:
    if not array.dtype.hasobject:
        return array if array.dtype.type.__module__ == "numpy" else array.astype(np.float32)
    if not all(isinstance(item, bytes) for item in array.flat):
        raise InvalidArgumentError(f"cannot save {key!r}, which is a handle")
    return array.astype(np.bytes_)
