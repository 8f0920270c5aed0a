"""Streaming readers of files of records: lines, TFRecords and records of a fixed length."""

from __future__ import annotations

import io
import struct
import zlib
from collections.abc import Iterator
from typing import Any, BinaryIO

from .errors import DataLossError, InvalidArgumentError
from .limits import limits, over_limit
from .sorted_table import extend_crc, masked

_WINDOW_BITS = {b"ZLIB": zlib.MAX_WBITS, b"GZIP": zlib.MAX_WBITS | 16}
_CHUNK = 1 << 16
_HEADER = struct.Struct("<QI")


class _Inflater(io.RawIOBase):
    """Decompresses a file as it is read. The file may be several streams joined together."""

    def __init__(self, file: BinaryIO, window_bits: int) -> None:
        self._file, self._window_bits = file, window_bits
        self._stream: Any = None

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        while True:
            stream = self._stream
            if stream is None or stream.eof:
                if not (data := (stream and stream.unused_data) or self._file.read(_CHUNK)):
                    return 0
                stream = self._stream = zlib.decompressobj(self._window_bits)
            else:
                data = stream.unconsumed_tail or self._file.read(_CHUNK)
            try:
                inflated = stream.decompress(data, len(buffer))
            except zlib.error as error:
                raise DataLossError(f"cannot decompress it: {error}") from None
            if inflated:
                buffer[: len(inflated)] = inflated
                return len(inflated)
            if not data:
                raise DataLossError("it ends in the middle of its compressed data")


def check_compression(compression: bytes) -> None:
    if compression and compression not in _WINDOW_BITS:
        name = compression.decode(errors="replace")
        raise InvalidArgumentError(f"needs the compression '', 'ZLIB' or 'GZIP', not {name!r}")


def decompressed(file: BinaryIO, compression: bytes) -> BinaryIO:
    return io.BufferedReader(_Inflater(file, _WINDOW_BITS[compression])) if compression else file


def compressor(compression: bytes) -> Any:
    return zlib.compressobj(wbits=_WINDOW_BITS[compression])


def check_record_size(size: int) -> None:
    if size > limits.tensor_bytes:
        raise over_limit("tensor_bytes", f"a record has {size:,} bytes or more")


def lines(file: BinaryIO) -> Iterator[bytes]:
    """As in TensorFlow, every carriage return is dropped."""
    while line := file.readline(limits.tensor_bytes + 1):
        check_record_size(len(line))
        if line := line.replace(b"\r", b""):
            yield line.removesuffix(b"\n")


def _skip(file: BinaryIO, count: int) -> None:
    while count and (data := file.read(min(count, _CHUNK))):
        count -= len(data)


def _checksum(data: bytes) -> int:
    return masked(extend_crc(0, data))


def is_tf_record_header(header: bytes) -> bool:
    return len(header) == _HEADER.size and _HEADER.unpack(header)[1] == _checksum(header[:8])


def tf_records(file: BinaryIO, offset: int = 0) -> Iterator[tuple[int, bytes]]:
    """Yield each record's offset and contents."""
    _skip(file, offset)
    while header := file.read(_HEADER.size):
        if len(header) < _HEADER.size:
            raise DataLossError(f"the record at byte {offset} is truncated")
        length = _HEADER.unpack(header)[0]
        if not is_tf_record_header(header):
            hint = "" if offset else "Check that it is a TFRecord file, and its compression_type."
            raise DataLossError(f"the record at byte {offset} is corrupted", hint=hint)
        check_record_size(length)
        data, footer = file.read(length), file.read(4)
        if len(footer) < 4:
            raise DataLossError(f"the record at byte {offset} is truncated")
        if int.from_bytes(footer, "little") != _checksum(data):
            raise DataLossError(f"the record at byte {offset} is corrupted")
        yield offset, data
        offset += _HEADER.size + length + 4


def as_tf_record(data: bytes) -> bytes:
    header = _HEADER.pack(len(data), _checksum(len(data).to_bytes(8, "little")))
    return header + data + _checksum(data).to_bytes(4, "little")


def fixed_records(
    file: BinaryIO, header: int, size: int, footer: int, *, hop: int = 0, is_exact: bool = False
) -> Iterator[bytes]:
    """Records that start `hop` bytes apart. With `is_exact`, a part of a record is an error."""
    check_record_size(size + footer)
    _skip(file, header)
    hop, window = hop or size, b""
    while len(window := window + file.read(size + footer - len(window))) == size + footer:
        yield window[:size]
        _skip(file, max(0, hop - len(window)))
        window = window[hop:]
    if is_exact and len(window) != footer:
        raise InvalidArgumentError(
            f"what lies between its header and footer is not a multiple of {size} bytes"
        )
