"""Base-128 varints, for the byte formats that use them outside any protobuf message."""

from .errors import DataLossError


def read_varint(data: bytes | memoryview, position: int) -> tuple[int, int]:
    """The value that starts at `position`, and the position after it."""
    value = 0
    for count, byte in enumerate(data[position : position + 10]):
        value |= (byte & 0x7F) << (7 * count)
        if byte < 0x80:
            return value, position + count + 1
    raise DataLossError(f"the varint at byte {position} does not end")


def read_varints(data: bytes, count: int) -> tuple[list[int], int]:
    """The values at the start of `data`, and the position after them."""
    values, position = [], 0
    for _ in range(count):
        value, position = read_varint(data, position)
        values.append(value)
    return values, position


def varint(value: int) -> bytes:
    """The encoding of a value that is not negative."""
    encoded = bytearray()
    while value >= 0x80:
        encoded.append(value & 0x7F | 0x80)
        value >>= 7
    encoded.append(value)
    return bytes(encoded)
