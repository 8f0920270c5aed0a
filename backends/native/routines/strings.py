"""String tensors as addresses and lengths, so that no Python object is made for each element."""

from __future__ import annotations

import ctypes
import math
from typing import Any, TypeAlias

import numpy as np

from ....schemas.dtypes import Array
from ....schemas.limits import limits
from .calling import SPAN, DeclinedError, Routine
from .language import (
    Bytes,
    Ints,
    Objects,
    Texts,
    call_with,
    contents_of,
    read32,
    read64,
    require,
    write32,
    write64,
)

_NEW_BYTES = ctypes.cast(ctypes.pythonapi.PyBytes_FromStringAndSize, ctypes.c_void_p).value


class Strings:
    """A string tensor that passes between routines. `owner` keeps the spans' memory alive."""

    __slots__ = ("owner", "spans")

    def __init__(self, spans: Array, owner: object) -> None:
        self.spans, self.owner = spans, owner

    @property
    def shape(self) -> tuple[int, ...]:
        return self.spans.shape

    def lengths(self) -> Array:
        """A flat view of the lengths in bytes."""
        return self.spans.ravel().view(np.int64)[1::2]

    def total_length(self) -> int:
        return int(self.lengths().sum())


AnyStrings: TypeAlias = Array | Strings


@Routine
def find_spans(objects: Objects, spans: Texts, bytes_type: int) -> None:
    for i in range(len(objects)):
        require(objects[i])
        spans[i] = contents_of(objects[i], bytes_type)


@Routine
def make_objects(spans: Texts, objects: Objects, new_bytes: int) -> None:
    for i in range(len(spans)):
        made = call_with(new_bytes, spans[i])
        require(made)  # If not, ctypes raises the MemoryError.
        objects[i] = made


def packed(texts: AnyStrings) -> Strings:
    if isinstance(texts, Strings):
        return texts
    owner, spans = texts.copy(), np.empty(texts.shape, SPAN)  # The caller may change its array.
    find_spans(owner, spans, id(bytes))
    return Strings(spans, owner)


def unpacked(value: Any) -> Any:
    """Turn `Strings` into an array of `bytes`, and pass any other value on."""
    if type(value) is not Strings:
        return value
    objects = np.empty(value.shape, object)
    make_objects(value.spans, objects, _NEW_BYTES)
    return objects


def as_vector(text: AnyStrings | bytes) -> Array:
    """The bytes of one string."""
    return np.frombuffer(text if isinstance(text, bytes) else unpacked(text).item(), np.uint8)


def allocated(count: int, dtype: Any) -> Array:
    """An array whose size comes from data. The numpy kernel judges one that is near the limit."""
    if not 0 <= count * SPAN.itemsize <= limits.tensor_bytes:
        raise DeclinedError
    return np.empty(count, dtype)


def written(routine: Routine, shape: tuple[int, ...], guess: int, *arguments: Any) -> Strings:
    """Run a routine that appends strings to a buffer, notes their ends, and returns the last."""
    spans = allocated(math.prod(shape), SPAN).reshape(shape)
    buffer, ends = allocated(guess, np.uint8), np.empty(spans.size, np.int64)
    if (needed := routine(buffer, ends, *arguments)) > guess:
        routine(buffer := allocated(needed, np.uint8), ends, *arguments)
    cut(buffer, ends, spans)
    return Strings(spans, buffer)


@Routine
def cut(buffer: Bytes, ends: Ints, spans: Texts) -> None:
    start = 0
    for i in range(len(ends)):
        spans[i] = buffer[start : ends[i]]
        start = ends[i]


@Routine
def copy_all(buffer: Bytes, ends: Ints, texts: Texts) -> int:
    at = 0
    for i in range(len(texts)):
        ends[i] = at = append(buffer, at, texts[i])
    return at


def compacted(texts: Strings) -> Strings:
    """A copy whose strings lie side by side in memory."""
    return written(copy_all, texts.shape, texts.total_length(), texts.spans)


def append(buffer: Bytes, at: int, piece: Bytes) -> int:
    """Copy a piece to a position if it fits, and return where it ends."""
    size = len(piece)
    if at + size <= len(buffer):
        if size >= 8:
            for i in range(0, size - 8, 8):
                write64(buffer, at + i, read64(piece, i))
            write64(buffer, at + size - 8, read64(piece, size - 8))
        elif size >= 4:
            write32(buffer, at, read32(piece, 0))
            write32(buffer, at + size - 4, read32(piece, size - 4))
        elif size:
            buffer[at], buffer[at + size - 1] = piece[0], piece[size - 1]
            buffer[at + (size >> 1)] = piece[size >> 1]
    return at + size


def are_equal(a: Bytes, b: Bytes) -> bool:
    size = len(a)
    if size != len(b):
        return False
    difference = 0
    if size < 8:
        for i in range(size):
            difference |= a[i] ^ b[i]
    else:
        difference = read64(a, size - 8) ^ read64(b, size - 8)
        at = 0
        while at < size - 8 and not difference:
            difference = read64(a, at) ^ read64(b, at)
            at += 8
    return difference == 0


def character_at(text: Bytes, at: int) -> tuple[int, int]:
    """The code point at a position, and where it ends. It declines invalid UTF-8."""
    point = text[at]
    if point < 0x80:
        return point, at + 1
    require(0xC2 <= point <= 0xF4)
    size = 2 if point < 0xE0 else 3 if point < 0xF0 else 4
    point &= 0x7F >> size
    for i in range(at + 1, at + size):
        require(text[i] & 0xC0 == 0x80)
        point = point << 6 | text[i] & 0x3F
    require((0x80 if size == 2 else 0x800 if size == 3 else 0x10000) <= point <= 0x10FFFF)
    require(not 0xD800 <= point < 0xE000)
    return point, at + size


def require_utf8(text: Bytes) -> None:
    at = 0
    while at < len(text):
        if at + 8 <= len(text) and not read64(text, at) & 0x8080808080808080:
            at += 8
        else:
            _, at = character_at(text, at)
