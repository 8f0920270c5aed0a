"""Routines that convert between strings and numbers or code points."""

from __future__ import annotations

import numpy as np

from ....graph.operation import Operation
from ....schemas.dtypes import Array, DType
from .calling import DeclinedError, Routine
from .language import Bytes, Doubles, Ints, Texts, require
from .strings import AnyStrings, Strings, allocated, character_at, packed, written
from .substitution import substitute
from .text import stripped

_PLUS, _MINUS, _POINT, _ZERO, _LETTER_E = b"+-.0e"
# These and all integers up to 2 ** 53 are exact, so a product or quotient is rounded only once.
_POWERS_OF_TEN = np.array([float(10**n) for n in range(23)])
_EXACT = 1 << 53
_BEFORE_OVERFLOW = (1 << 63) // 10 - 1
_LONGEST_INTEGER = 20


def _sign(text: Bytes, at: int) -> tuple[bool, int]:
    """Whether there is a minus sign at a position, and where the digits start."""
    return text[at] == _MINUS, at + (text[at] == _MINUS or text[at] == _PLUS)


def _digits(text: Bytes, at: int, number: int) -> tuple[int, int]:
    """Append the digits at a position to a number, and return it and where they end."""
    while at < len(text) and 0 <= text[at] - _ZERO <= 9:
        require(number <= _BEFORE_OVERFLOW)
        number = 10 * number + text[at] - _ZERO
        at += 1
    return number, at


@Routine
def _read_integers(texts: Texts, numbers: Ints, least: int, most: int) -> None:
    for i in range(len(texts)):
        text = stripped(texts[i])
        is_negative, start = _sign(text, 0)
        number, end = _digits(text, start, 0)
        numbers[i] = number = -number if is_negative else number
        require(start < end == len(text) and least <= number <= most)
        require(least < 0 or not is_negative)


@Routine
def _read_floats(texts: Texts, numbers: Doubles, powers: Doubles) -> None:
    for i in range(len(texts)):
        text = stripped(texts[i])
        is_negative, start = _sign(text, 0)
        digits, at = _digits(text, start, 0)
        count, exponent = at - start, 0
        if at < len(text) and text[at] == _POINT:
            start = at + 1
            digits, at = _digits(text, start, digits)
            count, exponent = count + at - start, start - at
        if at < len(text) and text[at] | 32 == _LETTER_E:
            is_small, start = _sign(text, at + 1)
            stated, at = _digits(text, start, 0)
            require(at > start and stated < _EXACT)
            exponent += -stated if is_small else stated
        require(count > 0 and at == len(text) and digits <= _EXACT)
        power = powers[abs(exponent)]
        number = digits / power if exponent < 0 else digits * power
        numbers[i] = -number if is_negative else number


@substitute("StringToNumber", uses=[_read_integers, _read_floats])
def _to_number(texts: AnyStrings, *, out_type: DType) -> Array:
    source = packed(texts)
    numbers = np.empty(texts.shape, np.int64 if out_type.is_integer else np.float64)
    if out_type.is_integer:
        bounds = np.iinfo(out_type.numpy)
        _read_integers(source.spans, numbers, bounds.min, min(bounds.max, (1 << 63) - 1))
    else:
        _read_floats(source.spans, numbers, _POWERS_OF_TEN)
    return numbers.astype(out_type.numpy, copy=False)


@Routine
def write_integers(buffer: Bytes, ends: Ints, numbers: Ints) -> int:
    at = 0
    for i in range(len(numbers)):
        if numbers[i] < 0:
            buffer[at] = _MINUS
            at += 1
        rest = magnitude = abs(numbers[i])
        at += 1
        while rest // 10:
            rest, at = rest // 10, at + 1
        ends[i] = place = at
        buffer[place - 1] = _ZERO
        while magnitude:
            place -= 1
            buffer[place] = _ZERO + magnitude % 10
            magnitude //= 10
    return at


def _is_plain_integer(op: Operation) -> bool:
    dtype, attrs = op.inputs[0].dtype, op.attrs
    has_format = attrs["fill"] or attrs["scientific"] or attrs["shortest"] or attrs["width"] > 0
    return dtype.is_integer and dtype.name != "uint64" and not has_format and attrs["precision"] < 0


@substitute("AsString", uses=[write_integers], when=_is_plain_integer)
def _as_string(numbers: Array) -> Strings:
    return written(write_integers, numbers.shape, _LONGEST_INTEGER * numbers.size, numbers)


@Routine
def _decode_all(texts: Texts, splits: Ints, points: Ints, offsets: Ints) -> int:
    splits[0] = count = 0
    for i in range(len(texts)):
        text, at = texts[i], 0
        while at < len(text):
            if len(offsets):
                offsets[count] = at
            points[count], at = character_at(text, at)
            count += 1
        splits[i + 1] = count
    return count


def _is_plain_utf8(op: Operation) -> bool:
    is_utf8 = op.attrs["input_encoding"].upper() in ("UTF-8", "UTF8")
    is_usual = 0 <= op.attrs["replacement_char"] < 0xD800 or op.attrs["replacement_char"] == 0xFFFD
    return is_utf8 and is_usual and not op.attrs["replace_control_characters"]


def _decoded(texts: AnyStrings, split_type: DType, with_offsets: bool) -> tuple[Array, ...]:
    source = packed(texts)
    if (size := source.total_length()) > np.iinfo(split_type.numpy).max:
        raise DeclinedError
    splits, points = np.empty(source.spans.size + 1, np.int64), allocated(size, np.int64)
    offsets = allocated(size * with_offsets, np.int64)
    count = _decode_all(source.spans, splits, points, offsets)
    return splits.astype(split_type.numpy), points[:count].astype(np.int32), offsets[:count]


@substitute("UnicodeDecode", uses=[_decode_all], when=_is_plain_utf8)
def _decode(texts: AnyStrings, *, Tsplits: DType) -> tuple[Array, ...]:
    return _decoded(texts, Tsplits, False)[:2]


@substitute("UnicodeDecodeWithOffsets", uses=[_decode_all], when=_is_plain_utf8)
def _decode_with_offsets(texts: AnyStrings, *, Tsplits: DType) -> tuple[Array, ...]:
    return _decoded(texts, Tsplits, True)


@Routine
def _encode_all(buffer: Bytes, ends: Ints, points: Ints, splits: Ints) -> int:
    require(splits[0] == 0 and splits[len(ends)] == len(points))
    at = 0
    for row in range(len(ends)):
        members = points[splits[row] : splits[row + 1]]
        for i in range(len(members)):
            point = members[i]
            require(0 <= point <= 0x10FFFF and not 0xD800 <= point < 0xE000)
            more = 0 if point < 0x80 else 1 if point < 0x800 else 2 if point < 0x10000 else 3
            buffer[at] = (0xFF80 >> more if more else 0) | point >> 6 * more
            for j in range(1, more + 1):
                buffer[at + j] = 0x80 | point >> 6 * (more - j) & 0x3F
            at += more + 1
        ends[row] = at
    return at


@substitute(
    "UnicodeEncode",
    uses=[_encode_all],
    when=lambda op: (
        op.attrs["output_encoding"] == "UTF-8" and op.attrs["replacement_char"] == 0xFFFD
    ),
)
def _encode(points: Array, splits: Array) -> Strings:
    return written(_encode_all, (splits.size - 1,), 4 * points.size, points, splits)
