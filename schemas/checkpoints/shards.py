"""The bytes of tensors in a checkpoint's data files."""

from __future__ import annotations

import math
import mmap
import os
import re
import weakref
from pathlib import Path
from typing import BinaryIO

import numpy as np

from .. import dtypes, protos
from ..concurrency import Lock
from ..dtypes import Array, DType
from ..errors import DataLossError, FailedPreconditionError, UnimplementedError
from ..files import file_errors
from ..sorted_table import extend_crc, masked
from ..tensors import strings_at
from ..varints import read_varints, varint

MAPPED_BYTES = 1 << 20
"""Tensors of this size or more are memory-mapped."""
_CHUNK_BYTES = 256 << 10
_ALIGNMENT = 64
_LFS_POINTER = rb"version https://\S*git-lfs\S*\s+oid \S+\s+size \d+\s*"
_LFS_POINTER_BYTES = 200


def shard_path(prefix: str, shard: int, count: int) -> Path:
    return Path(f"{prefix}.data-{shard:05}-of-{count:05}")


class _Mapping(mmap.mmap):
    """Marks the maps made here, whose files are replaced and never rewritten."""


def is_immutable(array: Array) -> bool:
    """Whether it lies in bytes or in a mapped shard, so that keeping it needs no copy."""
    owner: object = array
    while isinstance(owner, np.ndarray | memoryview):
        owner = owner.obj if isinstance(owner, memoryview) else owner.base
    return isinstance(owner, bytes | _Mapping) and array.flags.c_contiguous


class OpenFile:
    """One file of a checkpoint. Held open, it stays the same file even if another is saved."""

    def __init__(self, path: Path) -> None:
        self.path = path
        with file_errors("read", path):
            if path.exists() and not path.is_file():  # Opening a pipe would never return.
                raise FailedPreconditionError(f"cannot read {str(path)!r}: it is not a file")
            self._file = path.open("rb")
        weakref.finalize(self, self._file.close)
        self._status = os.fstat(self._file.fileno())
        self.size = self._status.st_size
        self._lock = Lock()
        self._mapping: _Mapping | None = None
        if self.size < _LFS_POINTER_BYTES and re.fullmatch(_LFS_POINTER, self.read(0, self.size)):
            raise DataLossError(
                f"cannot read {str(path)!r}: it is a Git LFS pointer",
                hint="Fetch the real file: git lfs pull",
            )

    def is_current(self) -> bool:
        try:
            now, then = self.path.stat(), self._status
        except OSError:
            return False
        return os.path.samestat(now, then) and now.st_mtime_ns == then.st_mtime_ns

    def read(self, offset: int, size: int) -> bytes:
        with self._lock, file_errors("read", self.path):
            self._file.seek(offset)
            return self._file.read(size)

    def tensor(
        self, entry: protos.BundleEntryProto, dtype: DType, shape: tuple[int, ...], swap: bool
    ) -> Array:
        """The verified value of an entry of the index. `swap` is for big-endian files."""
        offset, size, count = entry.offset, entry.size, math.prod(shape)
        if dtype.is_handle:
            raise UnimplementedError(f"{dtype} values cannot be read from a checkpoint")
        if not 0 <= offset <= offset + size <= self.size:
            raise DataLossError(
                f"{str(self.path)!r} is truncated: it has {self.size:,} bytes, "
                f"and needs at least {offset + size:,}"
            )
        if dtype is dtypes.string:
            array, crc = self._strings(self.read(offset, size), count, swap)
        elif size != count * dtype.numpy.itemsize:
            raise DataLossError(f"the index gives {size:,} bytes for {dtype}{list(shape)}")
        else:
            array, crc = self._numbers(offset, size, dtype)
        if masked(crc) != entry.crc32c:
            raise self._damaged()
        if dtype is dtypes.bool_:
            array = array.view(np.uint8) != 0
        return (array.byteswap() if swap and array.dtype != object else array).reshape(shape)

    def _numbers(self, offset: int, size: int, dtype: DType) -> tuple[Array, int]:
        if size < MAPPED_BYTES or offset % dtype.numpy.alignment:
            data = self.read(offset, size)
            if len(data) != size:
                raise self._damaged()
            return np.frombuffer(data, dtype.numpy), extend_crc(0, data)
        # Checked through the file and not the map, so that unused weights take no memory.
        crc, end = 0, offset + size
        for start in range(offset, end, _CHUNK_BYTES):
            crc = extend_crc(crc, self.read(start, min(_CHUNK_BYTES, end - start)))
        with self._lock, file_errors("map", self.path):
            if self._mapping is None:
                self._mapping = _Mapping(self._file.fileno(), 0, access=mmap.ACCESS_READ)
        return np.frombuffer(self._mapping, dtype.numpy, size // dtype.numpy.itemsize, offset), crc

    def _strings(self, data: bytes, count: int, swap: bool) -> tuple[Array, int]:
        try:
            lengths, start = read_varints(data, count)
        except DataLossError:
            raise self._damaged() from None
        position = start + 4  # The lengths' own checksum, which the entry's covers.
        if position + sum(lengths) != len(data):
            raise self._damaged()
        strings = strings_at(data, position, lengths)
        return strings, extend_crc(_lengths_crc(lengths, ">" if swap else "<"), data[start:])

    def _damaged(self) -> DataLossError:
        return DataLossError(f"{str(self.path)!r} is damaged: a checksum does not match")


def _lengths_crc(lengths: list[int], byte_order: str = "<") -> int:
    return extend_crc(0, np.array(lengths, np.uint64).astype(f"{byte_order}u4").tobytes())


def write_tensor(file: BinaryIO, array: Array, dtype: DType) -> protos.BundleEntryProto:
    """Append a tensor, aligned so that it can be mapped, and return its entry for the index."""
    if dtype.is_handle:
        raise UnimplementedError(f"{dtype} values cannot be written to a checkpoint")
    file.write(bytes(-file.tell() % _ALIGNMENT))
    offset, crc = file.tell(), 0
    if dtype is dtypes.string:
        lengths = [len(item) for item in array.flat]
        crc = _lengths_crc(lengths)
        file.write(b"".join(map(varint, lengths)))
        data = memoryview(masked(crc).to_bytes(4, "little") + b"".join(array.flat))
    else:
        data = np.ascontiguousarray(array).reshape(-1).view(np.uint8).data
    for start in range(0, len(data), _CHUNK_BYTES):
        chunk = bytes(data[start : start + _CHUNK_BYTES])
        crc = extend_crc(crc, chunk)
        file.write(chunk)
    return protos.BundleEntryProto(offset=offset, size=file.tell() - offset, crc32c=masked(crc))
