"""Arrays and shapes as the command line gives them, and results as it saves them."""

from __future__ import annotations

import io
import json
import zipfile
import zlib
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from ..schemas.dtypes import Array
from ..schemas.errors import DataLossError, InvalidArgumentError, NotFoundError
from ..schemas.files import file_errors, replacing
from .printing import as_json

_ARRAY_FILES = (".npy", ".npz")
_PYTHON_WORDS = {"True": True, "False": False}
RESULT_FILES = (".npz", ".npy", ".json")


def parse_values(items: Iterable[str] | None, option: str) -> dict[str, Any]:
    """Each item is NAME=VALUE, or a .npz file of values by name."""
    values: dict[str, Any] = {}
    for item in items or ():
        name, equals, text = item.partition("=")
        if equals:
            values[name] = _value(name, text)
        elif item.endswith(".npz"):
            values |= _read(Path(item))
        else:
            raise InvalidArgumentError(
                f"{option} needs NAME=VALUE or a .npz file, not {item!r}",
                hint=f"For example: {option} x=batch.npy, or {option} 'x=[[1, 2]]'.",
            )
    return values


def files_among(items: Iterable[str] | None) -> list[Path]:
    return [Path(item.split("=", 1)[-1]) for item in items or () if item.endswith(_ARRAY_FILES)]


def _value(name: str, text: str) -> Any:
    if text.endswith(_ARRAY_FILES):
        arrays = _read(Path(text))
        if name not in arrays and len(arrays) != 1:
            raise NotFoundError(f"{text!r} has no array named {name!r}, only {list(arrays)}")
        return arrays[name] if name in arrays else arrays.popitem()[1]
    try:
        return _PYTHON_WORDS[text] if text in _PYTHON_WORDS else json.loads(text)
    except (ValueError, RecursionError):
        raise InvalidArgumentError(
            f"the value of {name!r} is neither JSON nor a .npy or .npz file: {text!r:.60}",
            hint="A string needs double quotes, inside the shell's own: 'x=[\"text\"]'.",
        ) from None


def _read(path: Path) -> dict[str, Array]:
    try:
        with file_errors("read", path), path.open("rb") as file:
            stored = np.load(file, allow_pickle=False)
            return {"": stored} if isinstance(stored, np.ndarray) else dict(stored)
    except (ValueError, EOFError, zipfile.BadZipFile, zlib.error):
        raise DataLossError(
            f"cannot read {str(path)!r}: it is not a numpy file, is damaged, or holds pickles",
            hint="Save strings with numpy's own dtypes, and not as objects.",
        ) from None


def parse_shapes(items: Iterable[str] | None) -> dict[str, list[int | None]]:
    """Each item is like x=1,28,28. A size may be `?`, and a scalar has none."""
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
    if path.suffix == ".npy" and len(arrays) > 1:
        raise InvalidArgumentError(
            f"a .npy file holds one array, and there are {len(arrays)}",
            hint="Use .npz, or choose one with --outputs.",
        )
    with replacing(path) as file:
        if path.suffix == ".json":
            file.write(f"{as_json(results)}\n".encode())
        elif path.suffix == ".npy":
            np.save(file, arrays.popitem()[1], allow_pickle=False)
        else:  # np.savez takes names as keywords, and an output may be named `file`.
            with zipfile.ZipFile(file, "w") as archive:
                for key, array in arrays.items():
                    np.save(buffer := io.BytesIO(), array, allow_pickle=False)
                    archive.writestr(f"{key}.npy", buffer.getbuffer())


def _storable(key: str, array: Array) -> Array:
    if not array.dtype.hasobject:
        return array if array.dtype.isbuiltin == 1 else array.astype(np.float32)
    if not all(isinstance(item, bytes) for item in array.flat):
        raise InvalidArgumentError(f"cannot save {key!r}, which is a handle")
    return array.astype(np.bytes_)
