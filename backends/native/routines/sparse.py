"""Routines for the sparse and ragged ops that stand between features and their embeddings."""

from __future__ import annotations

import functools
import math
from typing import Any

import numpy as np

from ....graph.operation import Operation
from ....schemas.dtypes import Array, DType, float32, int64
from .calling import DeclinedError, Routine
from .language import Bytes, Floats, Ints, Texts, add_scaled, divide, prefetch, require, square_root
from .lookup import Index, slot_of_integer, slot_of_text, text_hash
from .strings import Strings, allocated, packed
from .substitution import substitute

_SUM, _MEAN, _SQRT_N = range(3)
_AHEAD = 16  # Rows of a table, which is seldom in the cache.
_MOST_PADDING = 1 << 20  # The kernels check larger results against the limit on expansion.


def _holds_strings(values: Any) -> bool:
    return type(values) is Strings or values.dtype.hasobject


def _taken(values: Any, default: Any, sources: Array) -> Any:
    """The values at some positions, where -1 stands for the default."""
    if not _holds_strings(values):
        return np.concatenate([values, default[None]]).take(sources)
    owners = packed(values), packed(default)
    return Strings(_taken(owners[0].spans, owners[1].spans, sources), owners)


@Routine
def _label(
    slots: Ints, known: Texts, numbers: Ints, texts: Texts, firsts: Ints, labels: Ints
) -> int:
    count = 0
    for i in range(len(labels)):
        if len(texts):
            code = text_hash(texts[i])
            slot = slot_of_text(slots, known, texts[i], code)
            known[slot] = texts[i]
        else:
            code, slot = numbers[i], slot_of_integer(slots, numbers[i])
        if slots[2 * slot + 1] == 0:
            firsts[count], count = i, count + 1
            slots[2 * slot], slots[2 * slot + 1] = code, count
        labels[i] = slots[2 * slot + 1] - 1
    return count


@substitute(
    "Unique", uses=[_label], when=lambda op: op.inputs[0].dtype.name in ("string", "int32", "int64")
)
def _unique(values: Any, *, out_idx: DType) -> tuple[Any, Array]:
    texts = packed(values) if _holds_strings(values) else None
    keys = texts.spans if texts else values
    index, (firsts, labels) = (
        Index(keys.size, has_texts=bool(texts)),
        np.empty((2, keys.size), np.int64),
    )
    distinct = keys.take(firsts[: _label(*index.arguments(keys), firsts, labels)])
    return Strings(distinct, texts) if texts else distinct, labels.astype(out_idx.numpy)


@Routine
def _fill_rows(
    indices: Ints,
    ids: Ints,
    default: int,
    filled: Ints,
    filled_ids: Ints,
    is_empty: Bytes,
    places: Ints,
) -> int:
    """It takes a matrix whose rows are in order."""
    size, at = 0, 0
    for row in range(len(is_empty)):
        start = at
        while at < len(places) and indices[2 * at] == row:
            filled[2 * size], filled[2 * size + 1] = row, indices[2 * at + 1]
            filled_ids[size], places[at] = ids[at], size
            size, at = size + 1, at + 1
        is_empty[row] = at == start
        if at == start:
            filled[2 * size], filled[2 * size + 1], filled_ids[size] = row, 0, default
            size += 1
    require(at == len(places))
    return size


@substitute("SparseFillEmptyRows", uses=[_fill_rows])
def _fill_empty_rows(
    indices: Array, values: Any, shape: Array, default: Any, *, T: DType
) -> tuple[Any, ...]:
    if len(shape) != 2:
        raise DeclinedError
    is_empty, places = allocated(shape.item(0), np.uint8), np.empty(len(indices), np.int64)
    room = len(is_empty) + len(places)
    filled, ids = np.empty((room, 2), np.int64), np.empty(room, np.int64)
    given = (values, default.item()) if T is int64 else (np.arange(len(places)), -1)
    size = _fill_rows(indices, *given, filled, ids, is_empty, places)
    filled_values = ids[:size] if T is int64 else _taken(values, default, ids[:size])
    return filled[:size], filled_values, is_empty.view(bool), places


@Routine
def _reduce_runs(
    data: Floats, indices: Ints, ids: Ints, result: Floats, size: int, mode: int
) -> None:
    start, segments, rows = 0, len(result) // size, len(data) // size
    for i in range(len(ids)):
        require(0 <= ids[i] < segments and 0 <= indices[i] < rows)
        prefetch(data, indices[min(i + _AHEAD, len(ids) - 1)] * size)
        row = result[ids[i] * size :][:size]
        add_scaled(row, data[indices[i] * size :][:size], 1.0, i == start)
        if i + 1 < len(ids):
            require(ids[i] <= ids[i + 1])
            if ids[i] == ids[i + 1]:
                continue
        length, start = (i + 1 - start) * 1.0, i + 1
        if mode != _SUM and length > 1:
            divide(row, length if mode == _MEAN else square_root(length))


def _segments(
    mode: int, data: Array, indices: Array, ids: Array, declared: Array | None = None
) -> Array:
    size = math.prod(data.shape[1:])
    if not (size and ids.size and data.flags.c_contiguous):
        raise DeclinedError
    count = ids.item(-1) + 1 if declared is None else declared.item()
    if not 0 < count * size <= ids.size * size + _MOST_PADDING:
        raise DeclinedError
    result = np.zeros((count, *data.shape[1:]), np.float32)
    _reduce_runs(data, indices, ids, result, size, mode)
    return result


for _mode, _name in (_SUM, "Sum"), (_MEAN, "Mean"), (_SQRT_N, "SqrtN"):
    substitute(
        f"SparseSegment{_name}",
        f"SparseSegment{_name}WithNumSegments",
        uses=[_reduce_runs],
        when=lambda op: op.inputs[0].dtype is float32,
    )(functools.partial(_segments, _mode))


def _sorted_segments(mode: int, data: Array, ids: Array) -> Array:
    return _segments(mode, np.ascontiguousarray(data), np.arange(len(ids)), ids)


for _mode, _name in (_SUM, "SegmentSum"), (_MEAN, "SegmentMean"):
    substitute(_name, uses=[_reduce_runs], when=lambda op: op.inputs[0].dtype is float32)(
        functools.partial(_sorted_segments, _mode)
    )


@Routine
def _split_row_ids(ids: Ints, splits: Ints) -> None:
    at = 0
    for row in range(len(splits)):
        splits[row] = at
        while at < len(ids) and ids[at] == row:
            at += 1
    require(splits[len(splits) - 1] == len(ids))


@Routine
def _pad_rows(splits: Ints, count: int, sources: Ints, width: int) -> None:
    require(splits[0] == 0 and splits[len(splits) - 1] == count)
    for row in range(len(splits) - 1):
        start, end = splits[row], splits[row + 1]
        require(start <= end)
        for column in range(width):
            sources[row * width + column] = start + column if start + column < end else -1


def _is_matrix(op: Operation) -> bool:
    kinds = op.attrs["row_partition_types"]
    may_be_flat = op.inputs[1].fact.shape.rank in (1, None)
    return may_be_flat and kinds in (("ROW_SPLITS",), ("FIRST_DIM_SIZE", "VALUE_ROWIDS"))


@substitute("RaggedTensorToTensor", uses=[_split_row_ids, _pad_rows], when=_is_matrix)
def _to_dense(shape: Array, values: Any, default: Any, partitions: list[Array]) -> Any:
    if len(values.shape) != 1 or default.shape:
        raise DeclinedError
    splits = partitions[0]
    if len(partitions) == 2:
        _split_row_ids(partitions[1], splits := allocated(splits.item() + 1, np.int64))
    (count,), rows = values.shape, len(splits) - 1
    height, width = shape.tolist() if shape.ndim else (-1, -1)
    width = int(np.diff(splits).max(initial=0)) if width == -1 else width
    if height not in (-1, rows) or min(rows, width) < 0 or rows * width > count + _MOST_PADDING:
        raise DeclinedError
    _pad_rows(splits, count, sources := np.empty((rows, width), np.int64), width)
    return _taken(values, default, sources)
