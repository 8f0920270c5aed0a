"""LevelDB's table format, in which a checkpoint's index is stored.

A table is data blocks, an index block that locates them, and a footer that locates that.
"""

from __future__ import annotations

import itertools
import operator
import struct
import sys
from collections.abc import Iterator, Mapping

from .errors import DataLossError
from .limits import limits, over_limit
from .varints import read_varint, varint

MAGIC = struct.pack("<Q", 0xDB4775248B80FB57)

_FOOTER_BYTES = 48
_PLAIN, _SNAPPY = 0, 1
_BLOCK_BYTES = 256 << 10
_RESTART_INTERVAL = 16


def extend_crc(crc: int, data: bytes) -> int:
    """The CRC-32C of `data` following bytes whose CRC-32C is `crc`."""
    if sys.platform == "win32":
        import platform

        if platform.machine() == "ARM64":  # See the dependencies in pyproject.toml.
            import crc32c

            return crc32c.crc32c(data, crc)
    import google_crc32c  # Only checkpoints need it.

    return google_crc32c.extend(crc, data)


def masked(crc: int) -> int:
    """Mask a checksum as LevelDB does, because the CRC of data that holds CRCs is weak."""
    return ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF


def read_table(data: bytes) -> dict[bytes, bytes]:
    if len(data) < _FOOTER_BYTES or not data.endswith(MAGIC):
        raise DataLossError("it lacks the footer of an index, so it is truncated or no index")
    footer = data[-_FOOTER_BYTES:]
    _, _, position = _read_handle(footer, 0)  # The meta-index, which checkpoints leave empty.
    reader = _Reader(data)
    table: dict[bytes, bytes] = {}
    for _, handle in reader.entries(footer[position:]):
        table.update(reader.entries(handle))
    return table


def _read_handle(data: bytes, position: int) -> tuple[int, int, int]:
    offset, position = read_varint(data, position)
    size, position = read_varint(data, position)
    return offset, size, position


class _Reader:
    def __init__(self, data: bytes) -> None:
        self._data = data
        self._expanded = 0

    def entries(self, handle: bytes) -> Iterator[tuple[bytes, bytes]]:
        offset, size, _ = _read_handle(handle, 0)
        block = self._block(offset, size)
        end = len(block) - 4 * (int.from_bytes(block[-4:], "little") + 1)
        key, position = b"", 0
        while position < end:
            shared, position = read_varint(block, position)
            fresh, size, position = _read_handle(block, position)
            if shared > len(key):
                break
            self._count(shared)
            key = key[:shared] + block[position : position + fresh]
            position += fresh + size
            yield key, block[position - size : position]
        if position != end:
            raise DataLossError(f"the block at byte {offset} is malformed")

    def _block(self, offset: int, size: int) -> bytes:
        end = offset + size
        if end + 5 > len(self._data):
            raise DataLossError(f"the block at byte {offset} runs past the end of the file")
        self._count(size)
        compression, checksum = struct.unpack_from("<BI", self._data, end)
        if masked(extend_crc(0, self._data[offset : end + 1])) != checksum:
            raise DataLossError(f"the block at byte {offset} fails its checksum")
        block = self._data[offset:end]
        if compression == _PLAIN:
            return block
        if compression != _SNAPPY:
            raise DataLossError(f"the block at byte {offset} has an unknown compression")
        import cramjam  # Only old checkpoints are compressed.

        self._count(read_varint(block, 0)[0])
        try:
            return bytes(cramjam.snappy.decompress_raw(block))
        except cramjam.DecompressionError:
            raise DataLossError(f"the block at byte {offset} cannot be decompressed") from None

    def _count(self, size: int) -> None:
        """Count a table's expanded bytes against the limit.

        Compression, shared key prefixes and blocks listed twice all let a table expand.
        """
        self._expanded += size
        if (growth := self._expanded - len(self._data)) > limits.decompressed_bytes:
            raise over_limit("decompressed_bytes", f"it expands by at least {growth:,} bytes")


def write_table(table: Mapping[bytes, bytes]) -> bytes:
    data = bytearray()
    handles: list[tuple[bytes, bytes]] = []
    pending: list[tuple[bytes, bytes]] = []
    size = 0
    for count, (key, value) in enumerate(sorted(table.items()), 1):
        pending.append((key, value))
        size += len(key) + len(value)
        if size >= _BLOCK_BYTES or count == len(table):
            handles.append((key, _append_block(data, pending)))
            pending, size = [], 0
    footer = _append_block(data, []) + _append_block(data, handles)
    return bytes(data) + footer.ljust(_FOOTER_BYTES - len(MAGIC), b"\0") + MAGIC


def _append_block(data: bytearray, entries: list[tuple[bytes, bytes]]) -> bytes:
    """Add a block and its trailer to `data`, and return its handle."""
    block, restarts, previous = bytearray(), [0], b""
    for count, (key, value) in enumerate(entries):
        if count and count % _RESTART_INTERVAL == 0:
            restarts.append(len(block))
            previous = b""
        shared = sum(itertools.takewhile(bool, map(operator.eq, previous, key)))
        block += b"".join(map(varint, (shared, len(key) - shared, len(value))))
        block += key[shared:] + value
        previous = key
    block += struct.pack(f"<{len(restarts) + 1}I", *restarts, len(restarts))
    handle = varint(len(data)) + varint(len(block))
    block.append(_PLAIN)
    data += block + struct.pack("<I", masked(extend_crc(0, bytes(block))))
    return handle
