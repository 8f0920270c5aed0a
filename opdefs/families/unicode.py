"""Conversions between encoded strings and code points."""

from __future__ import annotations

import codecs
import itertools

import numpy as np

from ...schemas.dtypes import Array, DType
from ...schemas.errors import InvalidArgumentError
from ...schemas.shapes import Shape, add_dims
from ..facts import Fact
from ..kernels import kernel
from ..rules import shape_rule
from .ragged import row_lengths, splits_of
from .strings import one_per_string, quoted, strings_from

_SURROGATES = range(0xD800, 0xE000)
_LAST_CODE_POINT = 0x10FFFF
_LAST_CONTROL = 0x1F
_MARK_FAULTS = "opweave.mark"


def _mark_fault(error: UnicodeError) -> tuple[str, int]:
    """Replace bad bytes by a surrogate, which no sound text holds, that tells their number."""
    assert isinstance(error, UnicodeDecodeError)
    return chr(_SURROGATES[error.end - error.start]), error.end


codecs.register_error(_MARK_FAULTS, _mark_fault)


def _is_surrogate(points: Array) -> Array:
    return (points >= _SURROGATES.start) & (points < _SURROGATES.stop)


def _check_replacement(point: int) -> None:
    if not 0 <= point <= _LAST_CODE_POINT or point in _SURROGATES:
        raise InvalidArgumentError(f"needs a replacement_char that is a character, not {point}")


def _encoded(points: Array, splits: Array, encoding: str) -> Array:
    text = points.astype("<u4").tobytes().decode("utf-32-le")
    return strings_from(text[a:b].encode(encoding) for a, b in itertools.pairwise(splits.tolist()))


@kernel("UnicodeDecode")
class _Decode:
    def __init__(
        self,
        *,
        input_encoding: str,
        errors: str,
        replacement_char: int,
        replace_control_characters: bool,
        Tsplits: DType | None = None,
        output_encoding: str = "",
    ) -> None:
        _check_replacement(replacement_char)
        try:
            self._encoding = codecs.lookup(input_encoding).name
            b"\0\0\0\0".decode(self._encoding, _MARK_FAULTS)
        except (LookupError, ValueError):
            raise InvalidArgumentError(f"{input_encoding!r} is not a known encoding") from None
        self._errors, self._replacement = errors, replacement_char
        self._last_replaced = _LAST_CONTROL if replace_control_characters else -1
        self._split_type, self._output_encoding = Tsplits, output_encoding

    def __call__(self, texts: Array) -> tuple[Array, ...] | Array:
        return self._mended(*self._read(texts))[:2]

    def _codec(self, data: bytes) -> tuple[str, int]:
        """The encoding with its byte order settled, and the length of the mark that settles it."""
        if self._encoding not in ("utf-16", "utf-32"):
            return self._encoding, 0
        for codec in (f"{self._encoding}-le", f"{self._encoding}-be"):
            if data.startswith(mark := "\ufeff".encode(codec)):
                return codec, len(mark)
        return codec, 0

    def _text(self, data: bytes) -> str:
        codec, skipped = self._codec(data)
        try:
            return data[skipped:].decode(
                codec, "strict" if self._errors == "strict" else _MARK_FAULTS
            )
        except UnicodeDecodeError as error:
            raise InvalidArgumentError(
                f"cannot read {quoted(data)} as {self._encoding}: {error.reason}"
            ) from None

    def _read(self, texts: Array) -> tuple[Array, Array]:
        decoded = [self._text(data) for data in texts.flat]
        points = np.frombuffer("".join(decoded).encode("utf-32-le", "surrogatepass"), "<i4")
        return splits_of([len(text) for text in decoded], self._split_type), points

    def _mended(self, splits: Array, points: Array) -> tuple[Array, Array, Array | slice]:
        """The splits and points with faults replaced or dropped, and which points remain."""
        is_bad = _is_surrogate(points) | (points <= self._last_replaced)
        if self._errors == "ignore":
            return splits_of(~is_bad, self._split_type)[splits], points[~is_bad], ~is_bad
        return splits, np.where(is_bad, np.int32(self._replacement), points), slice(None)


@kernel("UnicodeDecodeWithOffsets")
class _DecodeWithOffsets(_Decode):
    def __call__(self, texts: Array) -> tuple[Array, ...]:
        splits, points, kept = self._mended(*self._read(texts))
        offsets = itertools.chain.from_iterable(map(self._offsets, texts.flat))
        return splits, points, np.fromiter(offsets, np.int64)[kept]

    def _offsets(self, data: bytes) -> list[int]:
        codec, skipped = self._codec(data)
        widths = (
            ord(x) - _SURROGATES.start if ord(x) in _SURROGATES else len(x.encode(codec, "replace"))
            for x in self._text(data)
        )
        # A byte-order mark counts as part of the first character.
        offsets = list(itertools.accumulate(widths, initial=skipped))
        return [0, *offsets[1:]][:-1]


@kernel("UnicodeTranscode")
class _Transcode(_Decode):
    def __call__(self, texts: Array) -> Array:
        splits, points = self._read(texts)
        if self._errors == "strict" and (points <= self._last_replaced).any():
            raise InvalidArgumentError("found a control character")
        splits, points, _ = self._mended(splits, points)
        return _encoded(points, splits, self._output_encoding).reshape(texts.shape)


shape_rule("UnicodeTranscode")(one_per_string)


@shape_rule("UnicodeDecode")
def _ragged_shapes(texts: Fact) -> tuple[Shape, Shape]:
    return Shape([add_dims(texts.shape.size, 1)]), Shape([None])


shape_rule("UnicodeDecodeWithOffsets")(lambda texts: (*_ragged_shapes(texts), Shape([None])))


@shape_rule("UnicodeEncode")
def _one_per_row(points: Fact, splits: Fact) -> Shape:
    points.shape.with_rank(1, "code points")
    count = splits.shape.with_rank(1, "splits")[0]
    return Shape([count - 1 if count else None])


@kernel("UnicodeEncode")
def _encode(
    points: Array, splits: Array, *, errors: str, output_encoding: str, replacement_char: int
) -> Array:
    _check_replacement(replacement_char)
    row_lengths(splits, len(points))
    is_bad = _is_surrogate(points) | (points < 0) | (points > _LAST_CODE_POINT)
    if errors == "strict" and is_bad.any():
        raise InvalidArgumentError(f"cannot encode {points[is_bad][0]}, which is not a character")
    if errors == "ignore":
        return _encoded(points[~is_bad], splits_of(~is_bad)[splits], output_encoding)
    return _encoded(np.where(is_bad, replacement_char, points), splits, output_encoding)
