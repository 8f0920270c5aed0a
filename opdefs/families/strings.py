"""Ops that measure, cut, join and split strings."""

from __future__ import annotations

import itertools
import math
import operator
import re
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from ...schemas.attrs import attr_bytes
from ...schemas.dtypes import Array, DType
from ...schemas.errors import InvalidArgumentError, ShapeError
from ...schemas.limits import limits, over_limit
from ...schemas.shapes import UNKNOWN, Shape, normalize_axis
from ..facts import Fact
from ..kernels import kernel
from ..rules import shape_rule
from .gather import checked_indices
from .parameters import common_shape_or_scalar, count_from, reduced
from .ragged import row_lengths, splits_of
from .sparse import SparseShapes, sparse_rows

_CONTINUATIONS = bytes(range(0x80, 0xC0))
_CHARACTER = re.compile(rb".[\x80-\xbf]*", re.DOTALL)


def strings_from(items: Iterable[bytes], shape: Sequence[int] = (-1,)) -> Array:
    return np.fromiter(items, object).reshape(shape)


def mapped(function: Callable[[Any], Any], values: Array, dtype: Any = object) -> Array:
    """Apply a function to each element, as a Python object."""
    results = map(function, values.ravel().tolist())
    return np.fromiter(results, dtype, values.size).reshape(values.shape)


def quoted(text: bytes) -> str:
    """A user's string, fit for an error message."""
    return repr(text[:60].decode(errors="replace")) + ("..." if len(text) > 60 else "")


@shape_rule("StringStrip", "StringLower", "StringUpper", "StringLength")
def one_per_string(texts: Fact) -> Shape:
    return texts.shape


@kernel("StringStrip")
def _strip(texts: Array) -> Array:
    return mapped(bytes.strip, texts)


def _recased(texts: Array, case: str, encoding: str) -> Array:
    if not encoding:
        return mapped(getattr(bytes, case), texts)
    if encoding != "utf-8":
        raise InvalidArgumentError(f"needs the encoding '' (ASCII) or 'utf-8', not {encoding!r}")
    recase = getattr(str, case)
    # TensorFlow hands the text to ICU as a C string, so it ends at a NUL.
    return mapped(lambda x: recase(x.partition(b"\0")[0].decode(errors="replace")).encode(), texts)


@kernel("StringLower")
def _lower(texts: Array, *, encoding: str) -> Array:
    return _recased(texts, "lower", encoding)


@kernel("StringUpper")
def _upper(texts: Array, *, encoding: str) -> Array:
    return _recased(texts, "upper", encoding)


@kernel("StringLength")
def _length(texts: Array, *, unit: str) -> Array:
    if unit == "BYTE":
        return mapped(len, texts, np.int32)
    return mapped(lambda text: len(text.translate(None, _CONTINUATIONS)), texts, np.int32)


@shape_rule("Substr")
def _substring_shape(texts: Fact, starts: Fact, lengths: Fact) -> Shape:
    return texts.shape.broadcast(starts.shape.merge_with(lengths.shape, "shapes for pos and len"))


@kernel("Substr")
def _substr(texts: Array, starts: Array, lengths: Array, *, unit: str) -> Array:
    arrays = np.broadcast_arrays(texts, starts, lengths)
    cut = _cut_bytes if unit == "BYTE" else _cut_characters
    return strings_from(map(cut, *(x.ravel().tolist() for x in arrays)), arrays[0].shape)


def _position(text: bytes, start: int, size: int) -> int:
    if not -size <= start <= size:
        raise InvalidArgumentError(f"pos {start} is out of range for {quoted(text)}")
    return start + size if start < 0 else start


def _cut_bytes(text: bytes, start: int, length: int) -> bytes:
    start = _position(text, start, len(text))
    return text[start : None if length < 0 else start + length]


def _cut_characters(text: bytes, start: int, length: int) -> bytes:
    if start < 0 and length < 0:
        raise InvalidArgumentError(f"cannot take {length} characters from pos {start}")
    characters = _CHARACTER.findall(text)
    start = _position(text, start, len(characters))
    return b"".join(characters[start : start + max(length, 0)])


shape_rule("StringJoin")(common_shape_or_scalar)


@kernel("StringJoin")
def _join(parts: list[Array], *, separator: str) -> Array | bytes:
    if not parts:
        return b""
    arrays = np.broadcast_arrays(*parts)
    groups = zip(*(x.ravel().tolist() for x in arrays), strict=True)
    return strings_from(map(attr_bytes(separator).join, groups), arrays[0].shape)


@shape_rule("ReduceJoin")
def _reduced_shape(texts: Fact, axes: Fact, *, keep_dims: bool) -> Shape:
    shape, named = texts.shape, axes.value
    if shape.rank is None or named is None:
        return Shape.of_rank(shape.rank if keep_dims else None)
    joined = {normalize_axis(axis, shape.rank) for axis in named.flat}
    if len(joined) < named.size:
        raise ShapeError(f"needs axes that differ, but got {named.tolist()}")
    return reduced(shape, joined, keep_dims)


@kernel("ReduceJoin")
def _reduce_join(texts: Array, axes: Array, *, keep_dims: bool, separator: str) -> Array:
    joined = [axis % texts.ndim for axis in axes.ravel().tolist()]
    kept = [axis for axis in range(texts.ndim) if axis not in joined]
    shape = reduced(Shape(texts.shape), joined, keep_dims).sizes
    # The axis that is named first varies fastest.
    moved = texts.transpose(kept + joined[::-1])
    groups = moved.reshape(math.prod(shape), math.prod(moved.shape[len(kept) :]))
    return strings_from(map(attr_bytes(separator).join, groups.tolist()), shape)


@shape_rule("UnsortedSegmentJoin")
def _segments_shape(texts: Fact, ids: Fact, count: Fact) -> Shape:
    size, rank = count_from(count, "a number of segments"), ids.shape.rank
    if rank is None:
        return UNKNOWN
    shape = texts.shape.with_rank_at_least(rank, "inputs")
    shape[:rank].merge_with(ids.shape, "leading sizes for the inputs and the segment ids")
    return Shape([size]) + shape[rank:]


@kernel("UnsortedSegmentJoin")
def _segment_join(texts: Array, ids: Array, count: Array, *, separator: str) -> Array:
    item, join = texts.shape[ids.ndim :], attr_bytes(separator).join
    rows = texts.reshape(ids.size, math.prod(item))
    flat_ids = checked_indices(ids, int(count), "segment_ids").ravel()
    order = flat_ids.argsort(kind="stable")
    segments, starts = np.unique(flat_ids[order], return_index=True)
    result = np.full((int(count), rows.shape[1]), b"", object)
    for segment, members in zip(segments, np.split(rows[order], starts)[1:], strict=True):
        # No separator follows the empty strings that a segment starts with.
        columns = (itertools.dropwhile(operator.not_, x) for x in members.T.tolist())
        result[segment] = strings_from(map(join, columns))
    return result.reshape(int(count), *item)


@shape_rule("StringSplit", "StringSplitV2")
def _token_shapes(texts: Fact, separator: Fact) -> SparseShapes:
    texts.shape.with_rank(1)
    separator.shape.with_rank(0, "a separator")
    return Shape([None, 2]), Shape([None]), Shape([2])


def _as_sparse(rows: list[list[bytes]]) -> tuple[Array, Array, Array]:
    indices, shape = sparse_rows([len(row) for row in rows])
    return indices, strings_from(itertools.chain.from_iterable(rows)), shape


@kernel("StringSplit")
def _split_at_any(texts: Array, delimiters: Array, *, skip_empty: bool) -> tuple[Array, ...]:
    marks = delimiters.item()
    if not marks:
        return _as_sparse([[text[i : i + 1] for i in range(len(text))] for text in texts])
    unify = bytes.maketrans(marks, marks[:1] * len(marks))
    items: list[bytes] = texts.tolist()
    rows = [text.translate(unify).split(marks[:1]) if text else [] for text in items]
    return _as_sparse([list(filter(None, row)) for row in rows] if skip_empty else rows)


@kernel("StringSplitV2")
def _split(texts: Array, separator: Array, *, maxsplit: int) -> tuple[Array, ...]:
    mark = separator.item() or None
    rows = [text.split(mark, maxsplit) if maxsplit else [text] for text in texts.flat]
    # Unlike Python, TensorFlow keeps what follows the last split even if it is only blanks.
    return _as_sparse([[*row, b""] if not mark and len(row) == maxsplit else row for row in rows])


@shape_rule("StringNGrams")
def _ngram_shapes(tokens: Fact, splits: Fact) -> tuple[Shape, Shape]:
    tokens.shape.with_rank(1, "tokens")
    return Shape([None]), splits.shape.with_rank(1, "splits")


@kernel("StringNGrams")
def _ngrams(
    tokens: Array,
    splits: Array,
    *,
    separator: str,
    ngram_widths: tuple[int, ...],
    left_pad: str,
    right_pad: str,
    pad_width: int,
    preserve_short_sequences: bool,
    Tsplits: DType,
) -> tuple[Array, Array]:
    if min(ngram_widths, default=1) < 1:
        raise InvalidArgumentError(f"needs positive widths, but got {list(ngram_widths)}")
    join, left, right = attr_bytes(separator).join, attr_bytes(left_pad), attr_bytes(right_pad)

    def of_width(row: list[bytes], width: int) -> list[bytes]:
        margin = width - 1 if pad_width < 0 else min(pad_width, width - 1)
        needed = margin * width * (8 + len(separator + left_pad + right_pad))
        if needed > limits.tensor_bytes:
            raise over_limit(
                "tensor_bytes", f"n-grams of width {width} would take {needed:,} bytes"
            )
        padded = [left] * margin + row + [right] * margin
        return [join(padded[start : start + width]) for start in range(len(padded) - width + 1)]

    def of_row(row: list[bytes]) -> list[bytes]:
        grams = [gram for width in ngram_widths for gram in of_width(row, width)]
        if preserve_short_sequences and row and not grams:
            if pad_width < 0:
                raise InvalidArgumentError(
                    f"needs a pad_width of 0 or more to keep a short sequence, not {pad_width}"
                )
            return of_width(row, len(row) + 2 * pad_width)
        return grams

    if not (len(tokens) and len(splits)):
        return tokens[:0], np.zeros_like(splits)
    rest, lengths = iter(tokens.tolist()), row_lengths(splits, len(tokens))
    rows = [of_row(list(itertools.islice(rest, n))) for n in lengths]
    grams = strings_from(itertools.chain.from_iterable(rows))
    return grams, splits_of([len(row) for row in rows], Tsplits)
