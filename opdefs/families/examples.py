"""Ops that read features out of serialized tf.Example records."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable, Sequence

import numpy as np

from ...schemas.attrs import attr_bytes
from ...schemas.dtypes import Array, DType
from ...schemas.errors import ShapeError
from ...schemas.shapes import SCALAR, Shape, add_dims, merge_dims
from ..facts import Fact
from ..kernels import kernel
from ..rules import shape_rule
from .example_records import ParsedRecords, Reader, Records, miscounted
from .ragged import rows_and_columns, splits_of
from .sparse import Sparse


class FeatureBatch:
    """Makes tensors from the features of a vector of records, or of a single one."""

    def __init__(self, records: Records, shape: tuple[int, ...]) -> None:
        self._records, self._shape = records, shape

    def sparse(self, key: bytes, dtype: DType) -> Sparse:
        column = self._records.column(key, dtype.numpy)
        (indices, shape), values = self._records.sparse_rows(column), column.values
        return (indices, values, shape) if self._shape else (indices[:, 1:], values, shape[1:])

    def ragged(self, key: bytes, dtype: DType, split_type: DType) -> tuple[Array, Array]:
        counts, values = self._records.column(key, dtype.numpy)
        splits = splits_of(np.maximum(counts, 0), split_type)
        return values, splits if self._shape else splits[:0]

    def dense(self, key: bytes, default: Array, shape: Shape) -> Array:
        if not shape.is_fully_defined:
            return self._padded(key, default, shape[1:].sizes)
        sizes = shape.sizes
        return self._records.fixed(key, math.prod(sizes), default).reshape(self._shape + sizes)

    def _padded(self, key: bytes, padding: Array, item: tuple[int, ...]) -> Array:
        counts, values = self._records.column(key, padding.dtype)
        lengths, size = np.maximum(counts, 0), math.prod(item)
        if (wrong := np.flatnonzero(lengths % size if size else lengths)).size:
            raise miscounted(key, f"a multiple of {size}", wrong[0], lengths[wrong[0]])
        longest = int(lengths.max(initial=0))
        result = np.full((len(lengths), longest), self._records.as_values(padding).reshape(()))
        result[rows_and_columns(lengths)] = values
        return result.reshape(*self._shape, longest // max(size, 1), *item)

    def sparse_and_dense(
        self,
        sparse_keys: Iterable[bytes],
        sparse_types: Sequence[DType],
        dense_keys: Iterable[bytes],
        defaults: list[Array],
        dense_shapes: Sequence[Shape],
    ) -> tuple[list[Array], ...]:
        """The outputs that every version of the op has."""
        sparse = list(map(self.sparse, sparse_keys, sparse_types))
        dense = list(map(self.dense, dense_keys, defaults, dense_shapes))
        return *([parts[i] for parts in sparse] for i in range(3)), dense


def sparse_and_dense_shapes(
    batch: Shape, sparse_count: int, defaults: list[Fact], dense_shapes: Sequence[Shape]
) -> tuple[list[Shape], ...]:
    merge_dims(len(defaults), len(dense_shapes), "numbers of defaults and of dense shapes")
    for default, shape in zip(defaults, dense_shapes, strict=True):
        if not shape[1:].is_fully_defined:
            raise ShapeError(
                f"needs dense shapes that are known past their first axis, not {shape}"
            )
        if not shape.is_fully_defined and default.shape.size not in (1, None):
            raise ShapeError(f"needs one value to pad shape {shape} with, but got {default.shape}")
        if shape.is_fully_defined and default.shape.size:
            shape.merge_with(default.shape, "shapes for a feature and its default")
    rank = add_dims(batch.rank, 1)
    sparse = ([Shape(sizes)] * sparse_count for sizes in ([None, rank], [None], [rank]))
    return *sparse, [batch + shape for shape in dense_shapes]


def check_names(names: Fact, batch: Shape) -> None:
    if names.shape.with_rank_at_most(1, "names").size:
        merge_dims(names.shape.size, batch.size, "numbers of names and of records")


@shape_rule("ParseExample")
def _example_shapes(
    serialized: Fact,
    names: Fact,
    sparse_keys: list[Fact],
    dense_keys: list[Fact],
    defaults: list[Fact],
    *,
    sparse_types: tuple[DType, ...],
    dense_shapes: tuple[Shape, ...],
) -> tuple[list[Shape], ...]:
    batch = serialized.shape.with_rank_at_most(1, "records")
    check_names(names, batch)
    for key in sparse_keys + dense_keys:
        key.shape.with_rank(0, "keys")
    merge_dims(len(dense_keys), len(defaults), "numbers of dense keys and of defaults")
    merge_dims(len(sparse_keys), len(sparse_types), "numbers of sparse keys and of types")
    return sparse_and_dense_shapes(
        batch.with_rank(1, "records"), len(sparse_keys), defaults, dense_shapes
    )


@kernel("ParseExample")
def _parse_example(
    serialized: Array,
    names: Array,
    sparse_keys: list[Array],
    dense_keys: list[Array],
    defaults: list[Array],
    *,
    sparse_types: tuple[DType, ...],
    dense_shapes: tuple[Shape, ...],
    read: Reader = ParsedRecords,
) -> tuple[list[Array], ...]:
    sparse, dense = ([key.item() for key in keys] for keys in (sparse_keys, dense_keys))
    batch = FeatureBatch(read(serialized, sparse + dense), serialized.shape)
    return batch.sparse_and_dense(sparse, sparse_types, dense, defaults, dense_shapes)


@shape_rule("ParseExampleV2")
def _example_v2_shapes(
    serialized: Fact,
    names: Fact,
    sparse_keys: Fact,
    dense_keys: Fact,
    ragged_keys: Fact,
    defaults: list[Fact],
    *,
    num_sparse: int,
    sparse_types: tuple[DType, ...],
    dense_shapes: tuple[Shape, ...],
    ragged_value_types: tuple[DType, ...],
    ragged_split_types: tuple[DType, ...],
) -> tuple[list[Shape], ...]:
    batch, ragged_count = serialized.shape.with_rank_at_most(1, "records"), len(ragged_value_types)
    check_names(names, batch)
    for what, counts in {
        "sparse": (sparse_keys.shape.size, num_sparse, len(sparse_types)),
        "dense": (dense_keys.shape.size, len(defaults)),
        "ragged": (ragged_keys.shape.size, ragged_count, len(ragged_split_types)),
    }.items():
        for a, b in itertools.pairwise(counts):
            merge_dims(a, b, f"numbers of {what} keys and of types")
    shapes = sparse_and_dense_shapes(batch, num_sparse, defaults, dense_shapes)
    splits = Shape([add_dims(batch[0], 1) if batch.rank else None])
    return *shapes, [Shape([None])] * ragged_count, [splits] * ragged_count


@kernel("ParseExampleV2")
def _parse_example_v2(
    serialized: Array,
    names: Array,
    sparse_keys: Array,
    dense_keys: Array,
    ragged_keys: Array,
    defaults: list[Array],
    *,
    sparse_types: tuple[DType, ...],
    dense_shapes: tuple[Shape, ...],
    ragged_value_types: tuple[DType, ...],
    ragged_split_types: tuple[DType, ...],
    read: Reader = ParsedRecords,
) -> tuple[list[Array], ...]:
    keys = [*sparse_keys.flat, *dense_keys.flat, *ragged_keys.flat]
    batch = FeatureBatch(read(serialized, keys), serialized.shape)
    outputs = batch.sparse_and_dense(
        sparse_keys.flat, sparse_types, dense_keys.flat, defaults, dense_shapes
    )
    ragged = list(map(batch.ragged, ragged_keys.flat, ragged_value_types, ragged_split_types))
    return *outputs, [values for values, _ in ragged], [splits for _, splits in ragged]


@shape_rule("ParseSingleExample")
def _single_example_shapes(
    serialized: Fact,
    defaults: list[Fact],
    *,
    num_sparse: int,
    sparse_keys: tuple[str, ...],
    dense_keys: tuple[str, ...],
    sparse_types: tuple[DType, ...],
    dense_shapes: tuple[Shape, ...],
) -> tuple[list[Shape], ...]:
    serialized.shape.with_rank(0, "a record")
    merge_dims(len(dense_keys), len(defaults), "numbers of dense keys and of defaults")
    for count in (num_sparse, len(sparse_types)):
        merge_dims(len(sparse_keys), count, "numbers of sparse keys and of types")
    return sparse_and_dense_shapes(SCALAR, num_sparse, defaults, dense_shapes)


@kernel("ParseSingleExample")
def _parse_single_example(
    serialized: Array,
    defaults: list[Array],
    *,
    sparse_keys: tuple[str, ...],
    dense_keys: tuple[str, ...],
    sparse_types: tuple[DType, ...],
    dense_shapes: tuple[Shape, ...],
    read: Reader = ParsedRecords,
) -> tuple[list[Array], ...]:
    sparse, dense = (list(map(attr_bytes, keys)) for keys in (sparse_keys, dense_keys))
    batch = FeatureBatch(read(serialized, sparse + dense), serialized.shape)
    return batch.sparse_and_dense(sparse, sparse_types, dense, defaults, dense_shapes)
