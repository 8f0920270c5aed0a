"""Read checkpoints in the current format (V2) and in the one before it."""

from __future__ import annotations

import abc
import contextlib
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
from ..files import is_present, matching_files
from ..messages import check_consumer
from ..pinned_files import PinnedFile, between_saves, stamp
from ..shapes import Shape
from ..sorted_table import read_table
from ..tensors import Literal, check_array_shape, check_expansion
from .shards import check_not_a_pointer, read_tensor, shard_path
from .slices import Slice

Permit: TypeAlias = Callable[[Path], object]
"""Raises unless the file may be used."""
Piece: TypeAlias = tuple[Slice, Callable[[], Array]]

_SHARD_SUFFIX = r"\.data-\d{5}-of-\d{5}"
CHECKPOINT_SUFFIX = rf"\.index|{_SHARD_SUFFIX}"
_VERSION = 1  # Of both formats.
_V1_SHARD_SUFFIX = r"-\d{5}-of-\d{5}"


class Stored(NamedTuple):
    dtype: DType
    shape: tuple[int, ...]
    pieces: list[Piece]


class CheckpointFiles:
    """The files of one save to a prefix, pinned. None is decoded until `open`."""

    def __init__(self, prefix: str) -> None:
        self.prefix, self.index = prefix, Path(f"{prefix}.index")
        self.files = between_saves(self._pinned, lambda: stamp(self.index), prefix)

    def _pinned(self) -> dict[Path, PinnedFile]:
        if not is_present(self.index) and (tables := _v1_files(self.prefix)):
            return {path: PinnedFile(path, checksum=True) for path in tables}
        files = {path: PinnedFile(path) for path in matching_files(self.prefix, _SHARD_SUFFIX)}
        if is_present(self.index):
            files[self.index] = PinnedFile(self.index, "bytes")
        return files

    def is_current(self) -> bool:
        """Whether these are still the files on disk."""
        return bool(self.files) and all(file.is_current() for file in self.files.values())

    def open(self, permit: Permit = lambda path: None) -> Checkpoint:
        """Decode the index. `permit` is asked about each file's real path before it is used."""
        if self.index in self.files:
            return Bundle(self, permit)
        if tables := [x for x in self.files if not re.search(f"{_SHARD_SUFFIX}$", x.name)]:
            return SliceTables(self, permit, tables)
        raise NotFoundError(
            f"there is no checkpoint at {self.prefix!r}: {self.index.name!r} is missing"
        )


class Checkpoint(Mapping[str, Array], abc.ABC):
    """Read-only arrays by name, each read and verified when it is asked for."""

    def __init__(self, source: CheckpointFiles, permit: Permit) -> None:
        self.source, self.prefix, self._permit = source, source.prefix, permit
        self._entries: dict[bytes, Any] = {}
        self._permitted: set[Path] = set()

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

    def check_files(self) -> None:
        """Raise if one of its files is missing, or may not be read."""
        for path in self.source.files:
            self._file(path)

    @cached_property
    def _bytes_on_disk(self) -> int:
        total = 0
        for file in self.source.files.values():
            with contextlib.suppress(Error):
                total += file.size
        return total

    def _file(self, path: Path) -> PinnedFile:
        if (file := self.source.files.get(path)) is None:
            raise NotFoundError(f"cannot read {str(path)!r}: No such file or directory")
        if path not in self._permitted:
            self._permit(file.real_path)
            self._permitted.add(path)
        return file

    def _table(self, path: Path) -> dict[bytes, bytes]:
        check_not_a_pointer(file := self._file(path))
        data = file.read_bytes()
        try:
            return read_table(data)
        except Error as error:
            raise error.within(f"cannot read {str(path)!r}") from None


class Bundle(Checkpoint):
    """The current format: `prefix.index`, and shards of raw values."""

    def __init__(self, source: CheckpointFiles, permit: Permit) -> None:
        super().__init__(source, permit)
        self._entries = self._table(source.index)
        self.header = _parsed(protos.BundleHeaderProto, self._entries.get(b""), source.index)
        check_consumer(repr(str(source.index)), self.header.version, _VERSION)

    def check_files(self) -> None:
        for index in range(count := self.header.num_shards):
            self._file(shard_path(self.prefix, index, count))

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
        swap = self.header.endianness == protos.BundleHeaderProto.BIG
        return read_tensor(self._file(path), entry, dtype, shape, swap)


class SliceTables(Checkpoint):
    """The older format: each file is a table that holds the values themselves, as messages."""

    def __init__(self, source: CheckpointFiles, permit: Permit, paths: list[Path]) -> None:
        super().__init__(source, permit)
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
    for path in [index] if is_present(index) else _v1_files(prefix) or [index]:
        permit(path)  # Before saying what is missing, which also tells about the disk.
    return CheckpointFiles(prefix).open(permit)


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
