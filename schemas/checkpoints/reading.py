"""Read checkpoints in the current format (V2) and in the one before it."""

from __future__ import annotations

import abc
import functools
import os
import re
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from .. import dtypes, protos
from ..arrays import read_only
from ..attrs import attr_bytes
from ..concurrency import cached_property
from ..dtypes import Array, DType
from ..errors import (
    DataLossError,
    Error,
    InvalidArgumentError,
    MissingKeyError,
    NotFoundError,
    did_you_mean,
)
from ..files import matching_files
from ..messages import check_consumer
from ..shapes import Shape
from ..sorted_table import read_table
from ..tensors import Literal, check_array_shape, check_expansion
from .shards import OpenFile, shard_path
from .slices import Slice

Permit: TypeAlias = Callable[[Path], object]
"""Raises unless the file may be used."""
Piece: TypeAlias = tuple[Slice, Callable[[], Array]]

CHECKPOINT_SUFFIX = r"\.index|\.data-\d{5}-of-\d{5}"
_VERSION = 1  # Of both formats.
_V1_SHARD_SUFFIX = r"-\d{5}-of-\d{5}"


class Stored(NamedTuple):
    dtype: DType
    shape: tuple[int, ...]
    pieces: list[Piece]


class Checkpoint(Mapping[str, Array], abc.ABC):
    """Read-only arrays by name, each read and verified when it is asked for."""

    def __init__(self, prefix: str) -> None:
        self.prefix = prefix
        self._entries: dict[bytes, Any] = {}
        self._files: dict[Path, OpenFile] = {}

    @abc.abstractmethod
    def _stored(self, key: bytes) -> Stored: ...

    def __iter__(self) -> Iterator[str]:
        # The other keys belong to the header and to slices.
        return (key.decode("utf-8", "surrogateescape") for key in self._entries if key >= b"\1")

    def __len__(self) -> int:
        return sum(1 for _ in self)

    def __contains__(self, name: object) -> bool:
        return isinstance(name, str) and name >= "\1" and attr_bytes(name) in self._entries

    def __getitem__(self, name: str) -> Array:
        return self.read(name)

    def __repr__(self) -> str:
        return f"<Checkpoint {self.prefix!r} of {len(self)} tensors>"

    def is_current(self) -> bool:
        """Whether its files are still the ones on disk."""
        return all(file.is_current() for file in list(self._files.values()))

    def read(self, name: str, dtype: DType | None = None, part: Slice | None = None) -> Array:
        """A tensor, which must be of `dtype`, or a part of it, however it was partitioned."""
        if name not in self:
            raise MissingKeyError(
                f"the checkpoint {self.prefix!r} has no tensor named {name!r}",
                hint=lambda: did_you_mean(str(name), self),
            )
        try:
            stored = self._stored(attr_bytes(name))
            if dtype is not None and dtype is not stored.dtype:
                raise InvalidArgumentError(f"it is stored as {stored.dtype}, not {dtype}")
            if part is not None and part.full_shape != stored.shape:
                shapes = list(stored.shape), list(part.full_shape)
                raise InvalidArgumentError("it is stored with shape {}, not {}".format(*shapes))
            wanted = part or Slice.whole(stored.shape)
            if len(stored.pieces) > 1:  # Any number of slices may point at the same bytes.
                check_expansion(stored.dtype, wanted.shape, self._bytes_on_disk)
            return read_only(_assembled(stored, wanted))
        except Error as error:
            raise error.within(f"cannot read {name!r} from {self.prefix!r}") from None

    @cached_property
    def _bytes_on_disk(self) -> int:
        paths = {*self._files, *checkpoint_files(self.prefix)}
        return sum(path.stat().st_size for path in paths if path.is_file())

    def _table(self, path: Path) -> dict[bytes, bytes]:
        file = self._files[path] = OpenFile(path)
        try:
            return read_table(file.read(0, file.size))
        except Error as error:
            raise error.within(f"cannot read {str(path)!r}") from None


class Bundle(Checkpoint):
    """The current format: `prefix.index`, and shards of raw values."""

    def __init__(self, prefix: str, permit: Permit) -> None:
        super().__init__(prefix)
        self._permit = permit
        index = Path(f"{prefix}.index")
        self._entries = self._table(index)
        self.header = _parsed(protos.BundleHeaderProto, self._entries.get(b""), index)
        check_consumer(repr(str(index)), self.header.version, _VERSION)

    def entry(self, key: bytes) -> protos.BundleEntryProto:
        return _parsed(protos.BundleEntryProto, self._entries.get(key), f"{self.prefix}.index")

    def entries(self) -> dict[bytes, protos.BundleEntryProto]:
        return {key: self.entry(key) for key in self._entries if key}

    def _stored(self, key: bytes) -> Stored:
        entry = self.entry(key)
        dtype, shape = _described(entry.dtype, entry.shape)
        parts = [Slice.from_proto(proto, shape) for proto in entry.slices]
        keyed = [(part, part.key(key)) for part in parts] or [(Slice.whole(shape), key)]
        pieces = [(x, functools.partial(self._values, at, dtype, x.shape)) for x, at in keyed]
        return Stored(dtype, shape, list(pieces))

    def _values(self, key: bytes, dtype: DType, shape: tuple[int, ...]) -> Array:
        entry = self.entry(key)
        path = shard_path(self.prefix, entry.shard_id, self.header.num_shards)
        if path not in self._files:
            if path.exists():
                self._permit(path)
            self._files[path] = OpenFile(path)
        swap = self.header.endianness == protos.BundleHeaderProto.BIG
        return self._files[path].tensor(entry, dtype, shape, swap)


class SliceTables(Checkpoint):
    """The older format: each file is a table that holds the values themselves, as messages."""

    def __init__(self, prefix: str, paths: list[Path]) -> None:
        super().__init__(prefix)
        for path in paths:
            table = self._table(path)
            meta = _parsed(protos.SavedTensorSlices, table.get(b""), path).meta
            check_consumer(repr(str(path)), meta.versions, _VERSION)
            for tensor in meta.tensor:
                key = tensor.name.encode()
                dtype, shape = _described(tensor.type, tensor.shape)
                stored = self._entries.setdefault(key, Stored(dtype, shape, []))
                if (stored.dtype, stored.shape) != (dtype, shape):
                    raise DataLossError(
                        f"{str(path)!r} contradicts another shard on {tensor.name!r}"
                    )
                for part in (Slice.from_proto(proto, shape) for proto in tensor.slice):
                    data = table.get(part.key(key))
                    stored.pieces.append(
                        (part, functools.partial(_decoded, data, dtype, part, path))
                    )

    def _stored(self, key: bytes) -> Stored:
        return self._entries[key]


def open_checkpoint(prefix: str, permit: Permit = lambda path: None) -> Checkpoint:
    index = Path(f"{prefix}.index")
    paths = [index] if os.path.lexists(index) else _v1_files(prefix)
    for path in paths or [index]:
        permit(path)  # Before saying what is missing, which also tells about the disk.
    if not paths:
        raise NotFoundError(f"there is no checkpoint at {prefix!r}: {index.name!r} is missing")
    return Bundle(prefix, permit) if paths == [index] else SliceTables(prefix, paths)


def checkpoint_files(prefix: str) -> list[Path]:
    """The files that exist of the checkpoint at `prefix`, in either format."""
    found = matching_files(prefix, f"{CHECKPOINT_SUFFIX}|{_V1_SHARD_SUFFIX}|")
    return [path for path in found if path.is_file() or path.is_symlink()]


def _v1_files(prefix: str) -> list[Path]:
    if os.path.isfile(prefix):  # noqa: PTH113 (Path's method raises for an overlong name.)
        return [Path(prefix)]
    # A sharded saver names its files by a pattern.
    return matching_files(re.sub(r"-\?{5}-of-\d{5}$", "", prefix), _V1_SHARD_SUFFIX)


def _parsed(message_class: Any, data: bytes | None, path: object) -> Any:
    from google.protobuf.message import DecodeError  # See protos.py on start-up.

    if data is None:
        raise DataLossError(f"{str(path)!r} is damaged: an entry is missing")
    try:
        return message_class.FromString(data)
    except DecodeError:
        raise DataLossError(f"{str(path)!r} is damaged: an entry cannot be decoded") from None


def _described(enum: int, proto: protos.TensorShapeProto) -> tuple[DType, tuple[int, ...]]:
    dtype, shape = dtypes.as_dtype(enum).base, Shape.from_proto(proto).sizes
    check_array_shape(dtype, shape)
    return dtype, shape


def _decoded(data: bytes | None, dtype: DType, part: Slice, path: Path) -> Array:
    values = _parsed(protos.SavedTensorSlices, data, path).data.data
    return Literal(dtype, Shape(part.shape), values).array


def _assembled(stored: Stored, wanted: Slice) -> Array:
    for part, read in stored.pieces:
        if part.bounds == wanted.bounds:
            return read()
    touching = [(part, read) for part, read in stored.pieces if part.overlap(wanted).size]
    if sum(part.overlap(wanted).size for part, _ in touching) != wanted.size:
        raise NotFoundError(f"its stored slices do not make up the range {wanted.bounds}")
    # Reading first proves that the file is as large as the index says.
    arrays = [(part, read()) for part, read in touching]
    result = np.full(wanted.shape, b"" if stored.dtype is dtypes.string else 0, stored.dtype.numpy)
    is_filled = np.zeros(wanted.shape, bool)
    for part, array in arrays:
        common = part.overlap(wanted)
        result[common.within(wanted)] = array[common.within(part)]
        is_filled[common.within(wanted)] = True
    if not is_filled.all():
        raise DataLossError("its stored slices overlap")
    return result
