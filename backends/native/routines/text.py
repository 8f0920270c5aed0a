"""Routines that measure, cut, compare, join and split strings."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from ....opdefs.families.ragged import row_lengths
from ....schemas.attrs import attr_bytes
from ....schemas.dtypes import Array, DType, string
from .calling import SPAN, DeclinedError, Routine
from .language import Bytes, Ints, Texts, require
from .strings import (
    AnyStrings,
    Strings,
    allocated,
    append,
    are_equal,
    as_vector,
    character_at,
    packed,
    written,
)
from .substitution import substitute

_LOWER, _UPPER = (as_vector(case(bytes(range(256)))) for case in (bytes.lower, bytes.upper))
_LONGEST_NGRAM = 1 << 10


def is_space(byte: int) -> bool:
    return byte == 32 or 9 <= byte <= 13


def stripped(text: Bytes) -> Bytes:
    start, end = 0, len(text)
    while start < end and is_space(text[start]):
        start += 1
    while start < end and is_space(text[end - 1]):
        end -= 1
    return text[start:end]


@Routine
def _strip_all(texts: Texts, results: Texts) -> None:
    for i in range(len(texts)):
        results[i] = stripped(texts[i])


@substitute("StringStrip", uses=[_strip_all])
def _strip(texts: AnyStrings) -> Strings:
    source, spans = packed(texts), np.empty(texts.shape, SPAN)
    _strip_all(source.spans, spans)
    return Strings(spans, source)


@Routine
def _translate(buffer: Bytes, ends: Ints, texts: Texts, table: Bytes, is_unicode: int) -> int:
    at, table = 0, table[:256]
    for i in range(len(texts)):
        text, seen = texts[i], 0
        result = buffer[at : at + len(text)]
        for j in range(len(text)):
            byte = text[j]
            result[j] = table[byte]
            seen |= byte | byte - 1
        require(not is_unicode or 0 <= seen < 0x80)  # Neither a NUL nor more than ASCII.
        ends[i] = at = at + len(text)
    return at


def _recased(texts: AnyStrings, table: Array, encoding: str) -> Strings:
    if encoding not in ("", "utf-8"):
        raise DeclinedError
    source = packed(texts)
    size = source.total_length()
    return written(_translate, texts.shape, size, source.spans, table, bool(encoding))


@substitute("StringLower", uses=[_translate])
def _lower(texts: AnyStrings, *, encoding: str) -> Strings:
    return _recased(texts, _LOWER, encoding)


@substitute("StringUpper", uses=[_translate])
def _upper(texts: AnyStrings, *, encoding: str) -> Strings:
    return _recased(texts, _UPPER, encoding)


def _count_characters(text: Bytes) -> int:
    count = 0
    for i in range(len(text)):
        count += text[i] & 0xC0 != 0x80
    return count


@Routine
def _count_all(texts: Texts, counts: Ints) -> None:
    for i in range(len(texts)):
        counts[i] = _count_characters(texts[i])


@substitute("StringLength", uses=[_count_all])
def _length(texts: AnyStrings, *, unit: str) -> Array:
    source = packed(texts)
    if unit == "BYTE":
        return source.lengths().astype(np.int32).reshape(texts.shape)
    _count_all(source.spans, counts := np.empty(texts.shape, np.int64))
    return counts.astype(np.int32)


def _skip_characters(text: Bytes, at: int, count: int) -> int:
    while count > 0 and at < len(text):
        _, at = character_at(text, at)
        count -= 1
    return at


@Routine
def _cut_all(texts: Texts, starts: Ints, lengths: Ints, results: Texts, in_bytes: int) -> None:
    for i in range(len(texts)):
        text, start, length = texts[i], starts[i], lengths[i]
        size = len(text)
        if not in_bytes:
            require(length >= 0 and (size == 0 or text[0] & 0xC0 != 0x80))
            size = _count_characters(text)
        require(-size <= start <= size)
        start += size if start < 0 else 0
        if in_bytes:
            results[i] = text[start : size if length < 0 else start + min(length, size - start)]
        else:
            start = _skip_characters(text, 0, start)
            end = _skip_characters(text, start, length)
            require(end == len(text) or text[end] & 0xC0 != 0x80)
            results[i] = text[start:end]


@substitute("Substr", uses=[_cut_all])
def _substr(texts: AnyStrings, starts: Array, lengths: Array, *, unit: str) -> Strings:
    source = packed(texts)
    arrays = np.broadcast_arrays(source.spans, starts, lengths)
    _cut_all(*arrays, spans := np.empty(arrays[0].shape, SPAN), unit == "BYTE")
    return Strings(spans, source)


@Routine
def _compare(a: Texts, b: Texts, results: Bytes, wanted: int) -> None:
    for i in range(len(results)):
        results[i] = are_equal(a[i], b[0 if len(b) == 1 else i]) == wanted


def _equal_is(wanted: bool, a: AnyStrings, b: AnyStrings) -> Array:
    if b.shape not in (a.shape, ()):
        raise DeclinedError
    first, second, results = packed(a), packed(b), np.empty(a.shape, bool)
    _compare(first.spans, second.spans, results.view(np.uint8), wanted)
    return results


@substitute("Equal", uses=[_compare], when=lambda op: op.inputs[0].dtype is string)
def _equal(a: AnyStrings, b: AnyStrings) -> Array:
    return _equal_is(True, a, b)


@substitute("NotEqual", uses=[_compare], when=lambda op: op.inputs[0].dtype is string)
def _not_equal(a: AnyStrings, b: AnyStrings) -> Array:
    return _equal_is(False, a, b)


@Routine
def _join_rows(buffer: Bytes, ends: Ints, texts: Texts, width: int, separator: Bytes) -> int:
    at = 0
    for row in range(len(ends)):
        for column in range(width):
            if column:
                at = append(buffer, at, separator)
            at = append(buffer, at, texts[row * width + column])
        ends[row] = at
    return at


def _joined(rows: Strings, shape: Sequence[int], width: int, separator: str) -> Strings:
    mark = as_vector(attr_bytes(separator))
    size = rows.total_length() + rows.spans.size * mark.size
    return written(_join_rows, tuple(shape), size, rows.spans, width, mark)


@substitute("StringJoin", uses=[_join_rows], when=lambda op: op.inputs)
def _join(parts: list[AnyStrings], *, separator: str) -> Strings:
    sources = list(map(packed, parts))
    spans = np.empty((*max((x.shape for x in parts), key=len), len(parts)), SPAN)
    for index, source in enumerate(sources):
        spans[..., index] = source.spans
    return _joined(Strings(spans, sources), spans.shape[:-1], len(parts), separator)


@substitute("ReduceJoin", uses=[_join_rows])
def _reduce_join(texts: AnyStrings, axes: Array, *, keep_dims: bool, separator: str) -> Strings:
    source, sizes = packed(texts), texts.shape
    joined = [axis % len(sizes) for axis in axes.ravel().tolist()]
    kept = [axis for axis in range(len(sizes)) if axis not in joined]
    shape = [1 if i in joined else n for i, n in enumerate(sizes) if keep_dims or i in kept]
    rows = Strings(source.spans.transpose(kept + joined[::-1]).ravel(), source)
    return _joined(rows, shape, math.prod(sizes[axis] for axis in joined), separator)


def _add_token(
    tokens: Texts, indices: Ints, count: int, row: int, column: int, token: Bytes
) -> int:
    if count < len(tokens):
        tokens[count] = token
        indices[2 * count], indices[2 * count + 1] = row, column
    return count + 1


def _find(text: Bytes, at: int, mark: Bytes) -> int:
    """Where a mark, or with none a blank, next starts; or else the length of the text."""
    if len(mark) == 0:
        while at < len(text) and not is_space(text[at]):
            at += 1
        return at
    first = mark[0]
    for i in range(at, len(text) - len(mark) + 1):
        if text[i] == first and (len(mark) == 1 or are_equal(text[i : i + len(mark)], mark)):
            return i
    return len(text)


@Routine
def _split_at_mark(
    tokens: Texts, indices: Ints, shape: Ints, texts: Texts, mark: Bytes, most: int
) -> int:
    count = 0
    for row in range(len(texts)):
        text, at, column = texts[row], 0, 0
        while at <= len(text):
            if len(mark) == 0 and most != 0:
                while at < len(text) and is_space(text[at]):
                    at += 1
                if at == len(text) and column != most:
                    break
            end = len(text)
            if column != most:
                end = _find(text, at, mark)
            count = _add_token(tokens, indices, count, row, column, text[at:end])
            column += 1
            at = end + len(mark)
            if (len(mark) and end == len(text)) or column > most >= 0:
                break
        shape[1] = max(shape[1], column)
    return count


@Routine
def _split_at_any(
    tokens: Texts, indices: Ints, shape: Ints, texts: Texts, marks: Bytes, skips_empty: int
) -> int:
    """`marks` has a flag for each byte. If it is empty, each byte is a token."""
    count = 0
    for row in range(len(texts)):
        text, start, column = texts[row], 0, 0
        for end in range(len(marks) == 0, len(text) + (len(text) > 0)):
            if end == len(text) or len(marks) == 0 or marks[text[end]]:
                if end > start or not skips_empty:
                    count = _add_token(tokens, indices, count, row, column, text[start:end])
                    column += 1
                start = end + (len(marks) > 0)
        shape[1] = max(shape[1], column)
    return count


def _tokens(routine: Routine, texts: AnyStrings, *options: object) -> tuple[Array, Strings, Array]:
    source = packed(texts)
    shape, room = np.array([source.spans.size, 0], np.int64), -1
    count = source.total_length() // 4 + source.spans.size  # Enough, unless tokens are very short.
    while count > room:
        room = count
        tokens, indices = allocated(room, SPAN), allocated(2 * room, np.int64)
        count = routine(tokens, indices, shape, source.spans, *options)
    return indices[: 2 * count].reshape(-1, 2), Strings(tokens[:count], source), shape


@substitute("StringSplitV2", uses=[_split_at_mark])
def _split(texts: AnyStrings, mark: AnyStrings, *, maxsplit: int) -> tuple[Array, Strings, Array]:
    return _tokens(_split_at_mark, texts, as_vector(mark), maxsplit)


@substitute("StringSplit", uses=[_split_at_any])
def _split_v1(
    texts: AnyStrings, delimiters: AnyStrings, *, skip_empty: bool
) -> tuple[Array, Strings, Array]:
    marks = as_vector(delimiters)
    flags = np.zeros(256 if marks.size else 0, np.uint8)
    flags[marks] = 1
    return _tokens(_split_at_any, texts, flags, skip_empty)


@Routine
def _write_ngrams(
    buffer: Bytes,
    ends: Ints,
    tokens: Texts,
    splits: Ints,
    widths: Ints,
    margins: Ints,
    marks: Texts,
) -> int:
    """`marks` are the separator and the left and right pads."""
    at, count = 0, 0
    for row in range(len(splits) - 1):
        words = tokens[splits[row] : splits[row + 1]]
        for kind in range(len(widths)):
            width, margin = widths[kind], margins[kind]
            for first in range(-margin, len(words) + margin - width + 1):
                for i in range(first, first + width):
                    if i > first:
                        at = append(buffer, at, marks[0])
                    word = marks[1 if i < 0 else 2]
                    if 0 <= i < len(words):
                        word = words[i]
                    at = append(buffer, at, word)
                ends[count] = at
                count += 1
    return at


@substitute("StringNGrams", uses=[_write_ngrams])
def _ngrams(
    tokens: AnyStrings,
    splits: Array,
    *,
    separator: str,
    ngram_widths: tuple[int, ...],
    left_pad: str,
    right_pad: str,
    pad_width: int,
    preserve_short_sequences: bool,
    Tsplits: DType,
) -> tuple[Strings, Array]:
    source, widths = packed(tokens), np.array(ngram_widths, np.int64)
    is_usual = ngram_widths and min(ngram_widths) > 0 and max(ngram_widths) < _LONGEST_NGRAM
    if not (is_usual and source.spans.size and splits.size):
        raise DeclinedError
    lengths = row_lengths(splits, source.spans.size)
    margins = widths - 1 if pad_width < 0 else np.minimum(pad_width, widths - 1)
    counts = np.maximum(lengths[:, None] + (2 * margins - widths + 1), 0).sum(1)
    if preserve_short_sequences and lengths[counts == 0].any():
        raise DeclinedError
    new_splits = np.concatenate([[0], counts.cumsum()])
    if (total := int(new_splits[-1])) > np.iinfo(Tsplits.numpy).max:
        raise DeclinedError
    marks = packed(np.array(list(map(attr_bytes, (separator, left_pad, right_pad))), object))
    guess = sum(ngram_widths) * (source.total_length() + source.spans.size * len(separator))
    grams = written(
        _write_ngrams, (total,), guess, source.spans, splits, widths, margins, marks.spans
    )
    return grams, new_splits.astype(Tsplits.numpy)
