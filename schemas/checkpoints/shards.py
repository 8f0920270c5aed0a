"""The bytes of tensors in a checkpoint's data files."""

from __future__ import annotations

import math
import re
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from .. import dtypes, paging, protos
from ..dtypes import Array, DType
from ..errors import DataLossError, UnimplementedError
from ..pinned_files import CHUNK_BYTES, PinnedFile
from ..sorted_table import extend_crc, masked
from ..tensors import strings_at
from ..varints import read_varints, varint

_ALIGNMENT = 64
_LFS_POINTER = rb"version https://\S*git-lfs\S*\s+oid \S+\s+size \d+\s*"
_LFS_POINTER_BYTES = 200


def shard_path(prefix: str, shard: int, count: int) -> Path:
    return Path(f"{prefix}.data-{shard:05}-of-{count:05}")


class _Restored(np.ndarray[Any, Any]):
    """Marks the memory that a tensor was read into, which nobody writes afterwards."""


def is_immutable(array: Array) -> bool:
    """Whether it lies in bytes or came from a checkpoint, so that keeping it needs no copy."""
    owner: object = array
    while isinstance(owner, np.ndarray | memoryview) and not isinstance(owner, _Restored):
        owner = owner.obj if isinstance(owner, memoryview) else owner.base
    return isinstance(owner, bytes | _Restored) and array.flags.c_contiguous


def check_not_a_pointer(file: PinnedFile) -> None:
    if file.size < _LFS_POINTER_BYTES and re.fullmatch(_LFS_POINTER, file.read_bytes()):
        raise DataLossError(
            f"cannot read {str(file.path)!r}: it is a Git LFS pointer",
            hint="Fetch the real file: git lfs pull",
        )


def read_tensor(
    file: PinnedFile,
    entry: protos.BundleEntryProto,
    dtype: DType,
    shape: tuple[int, ...],
    swap: bool,
) -> Array:
    """The verified value of an entry of the index. `swap` is for big-endian files.

    It is read and not mapped: a mapping follows later writes, and a truncation kills its reader.
    """
    offset, size, count = entry.offset, entry.size, math.prod(shape)
    check_not_a_pointer(file)
    if dtype.is_handle:
        raise UnimplementedError(f"{dtype} values cannot be read from a checkpoint")
    if not 0 <= offset <= offset + size <= file.size:
        raise DataLossError(
            f"{str(file.path)!r} is truncated: it has {file.size:,} bytes, "
            f"and needs at least {offset + size:,}"
        )
    if dtype is dtypes.string:
        array, crc = _strings(file, b"".join(file.chunks(offset, size)), count, swap)
    elif size != count * dtype.numpy.itemsize:
        raise DataLossError(f"the index gives {size:,} bytes for {dtype}{list(shape)}")
    else:
        array, crc = _numbers(file, offset, size, dtype)
    if masked(crc) != entry.crc32c:
        raise _damaged(file)
    if dtype is dtypes.bool_:
        array = array.view(np.uint8) != 0
    return (array.byteswap() if swap and array.dtype != object else array).reshape(shape)


def _numbers(file: PinnedFile, offset: int, size: int, dtype: DType) -> tuple[Array, int]:
    # Weights that a compiler has repacked can then be paged out.
    pages = paging.Pages(size) if size >= paging.MIN_BYTES else None
    memory, crc, filled = _Restored(size, np.uint8, pages), 0, 0
    for chunk in file.chunks(offset, size):
        memory.data[filled : filled + len(chunk)] = chunk
        crc, filled = extend_crc(crc, chunk), filled + len(chunk)
    if filled != size:
        raise _damaged(file)
    memory.flags.writeable = False
    return memory.view(np.ndarray).view(dtype.numpy), crc


def _strings(file: PinnedFile, data: bytes, count: int, swap: bool) -> tuple[Array, int]:
    try:
        lengths, start = read_varints(data, count)
    except DataLossError:
        raise _damaged(file) from None
    position = start + 4  # The lengths' own checksum, which the entry's covers.
    if position + sum(lengths) != len(data):
        raise _damaged(file)
    strings = strings_at(data, position, lengths)
    return strings, extend_crc(_lengths_crc(lengths, ">" if swap else "<"), data[start:])


def _damaged(file: PinnedFile) -> DataLossError:
    if file.was_modified():
        return file.changed()
    return DataLossError(f"{str(file.path)!r} is damaged: a checksum does not match")


def _lengths_crc(lengths: list[int], byte_order: str = "<") -> int:
    return extend_crc(0, np.array(lengths, np.uint64).astype(f"{byte_order}u4").tobytes())


def write_tensor(file: BinaryIO, array: Array, dtype: DType) -> protos.BundleEntryProto:
    """Append a tensor, aligned, and return its entry for the index."""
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
    for start in range(0, len(data), CHUNK_BYTES):
        chunk = bytes(data[start : start + CHUNK_BYTES])
        crc = extend_crc(crc, chunk)
        file.write(chunk)
    return protos.BundleEntryProto(offset=offset, size=file.tell() - offset, crc32c=masked(crc))
