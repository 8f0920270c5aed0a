"""Ops that read a context and lists of features out of serialized SequenceExample records."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from ...schemas.attrs import attr_bytes
from ...schemas.dtypes import Array, DType
from ...schemas.errors import (
    InvalidArgumentError,
    ShapeError,
)
from ...schemas.shapes import SCALAR, Dim, Shape, add_dims, merge_dims
from ..facts import Fact
from ..kernels import kernel
from ..rules import shape_rule
from ..variants import stated_zeros
from .example_records import ABSENT, ParsedRecords, Reader, Records, Steps, miscounted
from .examples import FeatureBatch, check_names, sparse_and_dense_shapes
from .ragged import rows_and_columns, splits_of
from .sparse import Sparse, sparse_shapes
from .strings import quoted

Keys = Sequence[bytes]


class _Sequences:
    """A vector of records, or a single one. All versions of the op name their attrs alike."""

    def __init__(self, records: Records, shape: tuple[int, ...], attrs: dict[str, Any]) -> None:
        self._records, self._shape, self._attrs = records, shape, attrs
        self.context = FeatureBatch(records, shape)

    def steps(self, key: bytes, dtype: DType, *, is_required: bool = False) -> Steps:
        counts, lengths, values = self._records.steps(key, dtype.numpy)
        if is_required and (lacking := np.flatnonzero(counts == ABSENT)).size:
            raise InvalidArgumentError(
                f"needs the feature list {quoted(key)}, which record {lacking[0]} lacks",
                hint="Parse it with allow_missing to take it as empty.",
            )
        return Steps(np.maximum(counts, 0), lengths, values)

    def _sparse(self, key: bytes, dtype: DType) -> Sparse:
        counts, lengths, values = self.steps(key, dtype)
        (records, times), (steps, columns) = rows_and_columns(counts), rows_and_columns(lengths)
        indices = np.stack([records[steps], times[steps], columns], 1)
        shape = np.array([len(counts), counts.max(initial=0), lengths.max(initial=0)], np.int64)
        return (indices, values, shape) if self._shape else (indices[:, 1:], values, shape[1:])

    def _dense(self, key: bytes, dtype: DType, item: Shape, may_lack: bool) -> tuple[Array, Array]:
        counts, lengths, values = self.steps(key, dtype, is_required=not may_lack)
        places = rows_and_columns(counts)
        if (is_wrong := lengths != item.size).any():
            at = is_wrong.argmax()
            raise miscounted(key, f"steps of {item.size}", places[0][at], lengths[at])
        sizes = (int(counts.max(initial=0)), *item.sizes)
        result = stated_zeros((len(counts), *sizes), dtype, values.nbytes)
        result[places] = values.reshape(len(lengths), *item.sizes)
        return result.reshape(self._shape + sizes), counts.reshape(self._shape)

    def parse(
        self, keys: Sequence[Keys], defaults: list[Array], may_lack: Iterable[bool]
    ) -> tuple[tuple[list[Array], ...], tuple[list[Array], ...]]:
        """The sparse and dense outputs of the context, and of the lists with their lengths."""
        attrs = self._attrs
        context = self.context.sparse_and_dense(
            keys[0], attrs["context_sparse_types"], keys[1], defaults, attrs["context_dense_shapes"]
        )
        sparse = list(map(self._sparse, keys[2], attrs["feature_list_sparse_types"]))
        types, shapes = attrs["feature_list_dense_types"], attrs["feature_list_dense_shapes"]
        dense = list(map(self._dense, keys[3], types, shapes, may_lack))
        return context, (*_columns(sparse, 3), *_columns(dense, 2))


def _columns(rows: Sequence[Sequence[Array]], count: int) -> list[list[Array]]:
    return [[row[i] for row in rows] for i in range(count)]


_GROUPS = ("context_sparse", "context_dense", "feature_list_sparse", "feature_list_dense")


def _shapes(
    batch: Shape, key_counts: Sequence[Dim], defaults: list[Fact], attrs: dict[str, Any]
) -> tuple[tuple[list[Shape], ...], tuple[list[Shape], ...]]:
    """The shapes of what `_Sequences.parse` returns."""
    for group, count in zip(_GROUPS, key_counts, strict=True):
        described = [attrs[x] for x in (f"{group}_types", f"{group}_shapes") if x in attrs]
        for other in (*map(len, described), attrs.get(f"N{group}")):
            count = merge_dims(count, other, f"numbers of {group} keys, types and shapes")
    items, context_shapes = attrs["feature_list_dense_shapes"], attrs["context_dense_shapes"]
    for shape in (*context_shapes, *items):
        if not shape.is_fully_defined:
            raise ShapeError(f"needs dense shapes that are fully known, but got {shape}")
    context = sparse_and_dense_shapes(batch, attrs["Ncontext_sparse"], defaults, context_shapes)
    parts = sparse_shapes(None, add_dims(batch.rank, 2))
    sparse = ([shape] * attrs["Nfeature_list_sparse"] for shape in parts)
    dense = [batch + Shape([None]) + item for item in items]
    return context, (*sparse, dense, [batch] * len(items))


@shape_rule("ParseSequenceExample")
def _v1_shapes(
    serialized: Fact, names: Fact, defaults: list[Fact], **attrs: Any
) -> tuple[Any, ...]:
    batch = serialized.shape.with_rank(1, "records")
    check_names(names, batch)
    context, lists = _shapes(batch, [len(attrs[f"{x}_keys"]) for x in _GROUPS], defaults, attrs)
    return *context, *lists


@kernel("ParseSequenceExample")
def _parse_v1(
    serialized: Array,
    names: Array,
    defaults: list[Array],
    *,
    read: Reader = ParsedRecords,
    **attrs: Any,
) -> tuple[Any, ...]:
    keys = [list(map(attr_bytes, attrs[f"{group}_keys"])) for group in _GROUPS]
    optional = attrs["feature_list_dense_missing_assumed_empty"]
    may_lack = [key in optional for key in attrs["feature_list_dense_keys"]]
    records = read(serialized, keys[0] + keys[1], keys[2] + keys[3])
    context, lists = _Sequences(records, serialized.shape, attrs).parse(keys, defaults, may_lack)
    return *context, *lists


@shape_rule("ParseSingleSequenceExample")
def _single_shapes(serialized: Fact, optional: Fact, *inputs: Any, **attrs: Any) -> tuple[Any, ...]:
    *keys, defaults, _ = inputs
    serialized.shape.with_rank(0, "a record")
    optional.shape.with_rank(1, "the keys that may be missing")
    for key in itertools.chain.from_iterable(keys):
        key.shape.with_rank(0, "keys")
    context, lists = _shapes(SCALAR, list(map(len, keys)), defaults, attrs)
    return *context, *lists[:-1]


@kernel("ParseSingleSequenceExample")
def _parse_single(
    serialized: Array, optional: Array, *inputs: Any, read: Reader = ParsedRecords, **attrs: Any
) -> tuple[Any, ...]:
    keys = [[key.item() for key in group] for group in inputs[:4]]
    may_lack = [key in optional.tolist() for key in keys[3]]
    records = read(serialized, keys[0] + keys[1], keys[2] + keys[3])
    context, lists = _Sequences(records, serialized.shape, attrs).parse(keys, inputs[4], may_lack)
    return *context, *lists[:-1]


def _ragged_types(group: str, attrs: dict[str, Any]) -> list[tuple[DType, DType]]:
    values, splits = attrs[f"{group}_ragged_value_types"], attrs[f"{group}_ragged_split_types"]
    merge_dims(len(values), len(splits), f"numbers of {group} value types and split types")
    return list(zip(values, splits, strict=True))


@shape_rule("ParseSequenceExampleV2")
def _v2_shapes(serialized: Fact, names: Fact, *inputs: Any, **attrs: Any) -> tuple[Any, ...]:
    batch = serialized.shape.with_rank_at_most(1, "records")
    check_names(names, batch)
    counts = [x.shape.with_rank_at_most(1, "keys").size for x in inputs[:7]]
    merge_dims(counts[6], attrs["Nfeature_list_dense"], "numbers of flags and of dense lists")
    context, lists = _shapes(batch, counts[:2] + counts[3:5], inputs[7], attrs)
    flat, nested = (len(_ragged_types(group, attrs)) for group in ("context", "feature_list"))
    merge_dims(counts[2], flat, "numbers of ragged context keys and of types")
    merge_dims(counts[5], nested, "numbers of ragged list keys and of types")
    vector, splits = Shape([None]), Shape([add_dims(batch[0], 1)]) if batch.rank != 0 else batch
    ragged_lists = ([shape] * nested for shape in (vector, splits, vector))
    return *context, [vector] * flat, [splits] * flat, *lists, *ragged_lists


@kernel("ParseSequenceExampleV2")
def _parse_v2(
    serialized: Array, names: Array, *inputs: Any, read: Reader = ParsedRecords, **attrs: Any
) -> tuple[Any, ...]:
    keys = [x.ravel().tolist() for x in inputs[:7]]
    wanted = keys[0] + keys[1] + keys[2], keys[3] + keys[4] + keys[5]
    records = _Sequences(read(serialized, *wanted), serialized.shape, attrs)
    context, lists = records.parse(keys[:2] + keys[3:5], inputs[7], keys[6])
    flat, nested = [], []
    for key, (dtype, split_type) in zip(keys[2], _ragged_types("context", attrs), strict=True):
        flat.append(records.context.ragged(key, dtype, split_type))
    for key, (dtype, split_type) in zip(keys[5], _ragged_types("feature_list", attrs), strict=True):
        counts, lengths, values = records.steps(key, dtype)
        nested.append((values, splits_of(counts, split_type), splits_of(lengths, split_type)))
    if not serialized.shape:  # A lone record has no rows to split, and TensorFlow gives scalars.
        flat = [(values, np.zeros((), splits.dtype)) for values, splits in flat]
        nested = [(values, outer[0], inner) for values, outer, inner in nested]
    return *context, *_columns(flat, 2), *lists, *_columns(nested, 3)
