"""Ops that read numbers, records and bytes out of strings."""

from __future__ import annotations

import base64
import functools
import re
import sys
import zlib
from collections.abc import Callable
from typing import Any

import numpy as np

from ...schemas import dtypes
from ...schemas.attrs import attr_bytes
from ...schemas.dtypes import Array, DType
from ...schemas.errors import DataLossError, InvalidArgumentError, ShapeError
from ...schemas.limits import limits, over_limit
from ...schemas.shapes import Shape
from ..facts import Fact
from ..kernels import kernel
from ..rules import shape_rule
from .parameters import exact_quotient
from .strings import mapped, one_per_string, quoted

_WINDOW_BITS = {"ZLIB": zlib.MAX_WBITS, "GZIP": zlib.MAX_WBITS + 16}
_BASE64 = re.compile(rb"[\w-]*")
_HEXADECIMAL = re.compile(rb"\s*[+-]?0x", re.IGNORECASE)
_NAN_WITH_PAYLOAD = re.compile(rb"\s*[+-]?nan\(\w*\)\s*", re.IGNORECASE)

shape_rule("StringToNumber", "EncodeBase64", "DecodeBase64", "DecodeCompressed")(one_per_string)


def _read_float(text: bytes) -> float:
    try:
        return float(text)
    except ValueError:
        if _HEXADECIMAL.match(text):
            return float.fromhex(text.decode())
        if _NAN_WITH_PAYLOAD.fullmatch(text):
            return float("nan")
        raise


@functools.cache
def _reader(dtype: DType) -> Callable[[bytes], Any]:
    """What turns text into a value of this type."""
    if dtype is dtypes.string:
        return bytes
    bounds = np.iinfo(dtype.numpy) if dtype.is_integer else None
    allowed = range(bounds.min, bounds.max + 1) if bounds else None
    foreign = re.compile(rb"[_-]" if bounds and not bounds.min else rb"_")

    def read(text: bytes) -> Any:
        try:
            number = int(text) if allowed else _read_float(text)
            if not foreign.search(text) and (not allowed or number in allowed):
                return number
        except (ValueError, OverflowError):
            pass
        raise InvalidArgumentError(f"cannot read {quoted(text)} as {dtype}")

    return read


@kernel("StringToNumber")
def _string_to_number(texts: Array, *, out_type: DType) -> Array:
    return mapped(_reader(out_type), texts, out_type.numpy)


@kernel("EncodeBase64")
def _encode_base64(texts: Array, *, pad: bool) -> Array:
    return mapped(lambda text: base64.urlsafe_b64encode(text).rstrip(b"" if pad else b"="), texts)


@kernel("DecodeBase64")
def _decode_base64(texts: Array) -> Array:
    def decode(text: bytes) -> bytes:
        digits = text if len(text) % 4 else text.removesuffix(b"=").removesuffix(b"=")
        if len(digits) % 4 == 1 or not _BASE64.fullmatch(digits):
            raise InvalidArgumentError(f"cannot read {quoted(text)} as web-safe base64")
        return base64.urlsafe_b64decode(digits + b"==")

    return mapped(decode, texts)


@shape_rule("DecodeRaw")
def _with_unknown_axis(texts: Fact) -> Shape:
    return texts.shape + Shape([None])


@kernel("DecodeRaw")
def _decode_raw(texts: Array, *, out_type: DType, little_endian: bool) -> Array:
    items = texts.ravel().tolist()
    sizes = sorted(set(map(len, items))) or [0]
    if len(sizes) > 1:
        raise InvalidArgumentError(
            f"needs strings of one length, but got {sizes[0]} and {sizes[-1]}"
        )
    count = exact_quotient(sizes[0], out_type.numpy.itemsize, "a length in bytes") or 0
    return _numbers(b"".join(items), out_type, little_endian).reshape(*texts.shape, count)


def _numbers(data: bytes, dtype: DType, little_endian: bool) -> Array:
    if dtype is dtypes.bool_:
        return np.frombuffer(data, np.uint8) != 0
    parts = np.frombuffer(
        data, f"{'<' if little_endian else '>'}u{dtype.numpy.itemsize >> dtype.is_complex}"
    )
    return parts.astype(parts.dtype.newbyteorder("="), copy=False).view(dtype.numpy)


@shape_rule("DecodePaddedRaw")
def _with_fixed_axis(texts: Fact, length: Fact, *, out_type: DType) -> Shape:
    size = length.scalar("a length")
    if size is not None and size <= 0:
        raise ShapeError(f"needs a positive length, but got {size}")
    return texts.shape + Shape([exact_quotient(size, out_type.numpy.itemsize, "a length in bytes")])


@kernel("DecodePaddedRaw")
def _decode_padded_raw(
    texts: Array, length: Array, *, out_type: DType, little_endian: bool
) -> Array:
    size = length.item()
    data = b"".join(text[:size].ljust(size, b"\0") for text in texts.flat)
    numbers = _numbers(data, out_type, little_endian)
    return numbers.reshape(*texts.shape, size // numbers.itemsize)


@kernel("DecodeCompressed")
def _decode_compressed(texts: Array, *, compression_type: str) -> Array:
    if not compression_type:
        return texts
    if compression_type not in _WINDOW_BITS:
        raise InvalidArgumentError(f"needs '', 'ZLIB' or 'GZIP', but got {compression_type!r}")
    room = limits.tensor_bytes

    def inflate(data: bytes) -> bytes:
        nonlocal room
        pieces = []
        while data:
            stream = zlib.decompressobj(_WINDOW_BITS[compression_type])
            try:
                pieces.append(stream.decompress(data, min(room + 1, sys.maxsize)))
            except zlib.error as error:
                raise DataLossError(f"cannot read {compression_type} data: {error}") from None
            if (room := room - len(pieces[-1])) < 0:
                raise over_limit("tensor_bytes", "the decompressed strings take too many bytes")
            data = stream.unused_data if compression_type == "GZIP" else b""
        return b"".join(pieces)

    return mapped(inflate, texts)


@shape_rule("DecodeCSV")
def _one_per_column(
    records: Fact, defaults: list[Fact], *, field_delim: str, select_cols: tuple[int, ...]
) -> list[Shape]:
    if len(attr_bytes(field_delim)) != 1:
        raise InvalidArgumentError(f"needs a delimiter of one byte, but got {field_delim!r}")
    if select_cols and len(select_cols) != len(defaults):
        raise InvalidArgumentError(
            f"selects {len(select_cols)} columns for {len(defaults)} defaults"
        )
    if list(select_cols) != sorted({abs(column) for column in select_cols}):
        raise InvalidArgumentError(f"needs columns that rise from 0, but got {list(select_cols)}")
    for default in defaults:
        if (default.shape.with_rank_at_most(1, "defaults").size or 0) > 1:
            raise ShapeError(
                f"needs at most one default for a column, but got shape {default.shape}"
            )
    return [records.shape] * len(defaults)


@kernel("DecodeCSV")
class _DecodeCsv:
    def __init__(
        self,
        *,
        OUT_TYPE: tuple[DType, ...],
        field_delim: str,
        use_quote_delim: bool,
        na_value: str,
        select_cols: tuple[int, ...],
    ) -> None:
        self._dtypes, self._selected = OUT_TYPE, select_cols
        self._missing = (b"", attr_bytes(na_value))
        self._delimiter = attr_bytes(field_delim)
        self._quote = b'"' if use_quote_delim else None
        self._special = re.compile(rb'["\r\n]' if use_quote_delim else rb"[\r\n]")
        self._quoted = re.compile(rb'"((?:[^"]|"")*+)"(?=%b|\Z)' % re.escape(self._delimiter))

    def __call__(self, records: Array, defaults: list[Array]) -> list[Array]:
        rows = [self._fields(record) for record in records.flat]
        columns = zip(*rows, strict=True) if rows else [()] * len(defaults)
        return [
            self._column(index, fields, defaults[index]).reshape(records.shape)
            for index, fields in enumerate(columns)
        ]

    def _column(self, index: int, fields: tuple[bytes, ...], default: Array) -> Array:
        if not default.size and any(field in self._missing for field in fields):
            raise InvalidArgumentError(f"needs a value in field {index}, which has no default")
        read, fallback = _reader(self._dtypes[index]), default.item() if default.size else None
        values = (fallback if field in self._missing else read(field) for field in fields)
        return np.fromiter(values, default.dtype, len(fields))

    def _fields(self, record: bytes) -> list[bytes]:
        if self._special.search(record):
            fields = self._split_with_care(record)
        else:
            fields = record.split(self._delimiter) if record else []
        if self._selected:
            fields = [fields[column] for column in self._selected if column < len(fields)]
        if len(fields) != len(self._dtypes):
            raise InvalidArgumentError(
                f"needs {len(self._dtypes)} fields, but found {len(fields)} in {quoted(record)}"
            )
        return fields

    def _split_with_care(self, record: bytes) -> list[bytes]:
        """What follows the last selected column is not looked at."""
        fields: list[bytes] = []
        start, enough = 0, self._selected[-1] + 1 if self._selected else None
        while start < len(record) and len(fields) != enough:
            if record[start] in b"\r\n":
                start += 1
            elif self._quote and (match := self._quoted.match(record, start)):
                fields.append(match[1].replace(b'""', b'"'))
                start = match.end() + 1
            else:
                end = record.find(self._delimiter, start)
                fields.append(record[start : None if end < 0 else end])
                if self._special.search(fields[-1]):
                    raise InvalidArgumentError(
                        f"found a stray quote or line break in {quoted(record)}"
                    )
                start += len(fields[-1]) + 1
        return [*fields, b""] if record.endswith(self._delimiter) else fields
