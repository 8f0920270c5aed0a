"""Feature crosses: for each row, every way to take one value from each feature."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from ...schemas.dtypes import Array, DType, int64, string
from ...schemas.errors import (
    InvalidArgumentError,
)
from ...schemas.shapes import Dim, Shape, add_dims, merge_dims
from ...schemas.tensors import check_expansion
from ..facts import Fact
from ..kernels import kernel
from ..rules import shape_rule
from .farmhash import fingerprints
from .gather import checked_indices
from .hashing import bucketed, chained_hashes, strong_hashes
from .ragged import row_lengths, rows_and_columns, splits_of
from .sparse import Sparse, SparseShapes, count_and_rank, sparse_rows, sparse_shapes
from .strings import mapped, strings_from

Feature = tuple[Array, Array]
"""Flat values, and how many of them each row has."""


def _batch_size(
    indices: list[Fact], values: list[Fact], shapes: list[Fact], dense: list[Fact]
) -> Dim:
    if len(values) != len(indices):
        raise InvalidArgumentError(f"cannot cross {len(indices)} indices and {len(values)} values")
    for parts in zip(indices, values, shapes, strict=True):
        merge_dims(count_and_rank(*parts)[1], 2, "ranks for each feature and a matrix")
    batch: Dim = None
    for shape in [x.as_shape() for x in shapes] + [x.shape for x in dense]:
        batch = merge_dims(batch, shape.with_rank(2, "features")[0], "batch sizes")
    return batch


def _features(
    indices: list[Array], values: list[Array], shapes: list[Array], dense: list[Array]
) -> list[Feature]:
    """The sparse features, and then the dense ones."""
    batch = shapes[0].item(0) if shapes else len(dense[0]) if dense else 0
    check_expansion(int64, [batch], sum(x.nbytes for x in values + dense))
    counts = [np.bincount(checked_indices(x[:, 0], batch), minlength=batch) for x in indices]
    counts += [np.full(batch, x.shape[1]) for x in dense]
    return [(x.ravel(), count) for x, count in zip(values + dense, counts, strict=True)]


class _Crosses:
    """The number of crosses in each row, and for each feature the value that each cross takes."""

    def __init__(self, features: list[Feature]) -> None:
        counts = [count for _, count in features] or [np.zeros(0, np.int64)]
        total = np.prod(counts, 0, np.float64).sum().clip(0, 2.0**63)
        check_expansion(int64, [total, 2], sum(values.nbytes for values, _ in features))
        self.lengths = np.prod(counts, 0)
        rows, rest = rows_and_columns(self.lengths)
        self._count = len(rows)
        self._choices: list[tuple[Array, Array]] = []
        for values, count in reversed(features):
            rest, column = np.divmod(rest, count[rows])
            self._choices.insert(0, (values, splits_of(count)[rows] + column))

    def joined(self, separator: bytes) -> Array:
        texts = (
            (x if x.dtype.hasobject else mapped(b"%d".__mod__, x))[chosen]
            for x, chosen in self._choices
        )
        return strings_from(map(separator.join, zip(*texts, strict=True)))

    def hashed(self, num_buckets: int, hash_key: int | None = None) -> Array:
        """Integers stand for their own hashes. With no key, the first feature starts the chain."""
        if num_buckets < 0:
            raise InvalidArgumentError(f"cannot hash into {num_buckets} buckets")
        words = [
            (fingerprints(x) if x.dtype.hasobject else x.astype(np.uint64))[chosen]
            for x, chosen in self._choices
        ]
        if hash_key is not None or not words:
            words.insert(0, np.full(self._count, hash_key or 0, np.int64).view(np.uint64))
        return bucketed(functools.reduce(chained_hashes, words), num_buckets or (1 << 63) - 1)

    def as_sparse(self, values: Array) -> Sparse:
        indices, shape = sparse_rows(self.lengths.tolist())
        return indices, values, shape


@shape_rule("SparseCross", "SparseCrossV2", "SparseCrossHashed")
def _cross_shapes(
    indices: list[Fact], values: list[Fact], shapes: list[Fact], dense: list[Fact], *options: Fact
) -> SparseShapes:
    for option in options[:2]:
        option.shape.with_rank(0, "a separator, a number of buckets or a flag")
    for salt in options[2:]:
        salt.shape.merge_with([2], "shapes for the salt and a pair")
    _batch_size(indices, values, shapes, dense)
    return sparse_shapes(None, 2)


@kernel("SparseCross")
def _sparse_cross(*parts: list[Array], num_buckets: int, hash_key: int, out_type: DType) -> Sparse:
    crosses = _Crosses(_features(*parts))
    is_text = out_type is string
    return crosses.as_sparse(
        crosses.joined(b"_X_") if is_text else crosses.hashed(num_buckets, hash_key)
    )


@kernel("SparseCrossV2")
def _sparse_cross_v2(*parts: Any) -> Sparse:
    crosses = _Crosses(_features(*parts[:4]))
    return crosses.as_sparse(crosses.joined(parts[4].item()))


@kernel("SparseCrossHashed")
def _sparse_cross_hashed(*parts: Any) -> Sparse:
    num_buckets, is_strong, salt = parts[4:]
    features = _features(*parts[:4])
    for index, (values, counts) in enumerate(features):
        if not values.dtype.hasobject:
            if index >= len(parts[0]) and not is_strong:
                continue
            # TensorFlow hashes only an integer's low four bytes.
            values = strings_from(values.astype("<u4").view("V4").tolist())
        hashes = strong_hashes(values, tuple(salt.tolist())) if is_strong else fingerprints(values)
        features[index] = hashes, counts
    crosses = _Crosses(features)
    return crosses.as_sparse(crosses.hashed(int(num_buckets)))


@shape_rule("RaggedCross")
def _ragged_cross_shapes(
    values: list[Fact], splits: list[Fact], *others: list[Fact], input_order: str
) -> tuple[Shape, Shape]:
    merge_dims(len(values), len(splits), "numbers of ragged values and of row splits")
    if sorted(input_order) != ["D"] * len(others[3]) + ["R"] * len(values) + ["S"] * len(others[0]):
        raise InvalidArgumentError(
            f"cannot take {len(values)} ragged, {len(others[0])} sparse and {len(others[3])} "
            f"dense features in the order {input_order!r}"
        )
    count = add_dims(_batch_size(*others), 1)
    for flat, offsets in zip(values, splits, strict=True):
        flat.shape.with_rank(1, "ragged values")
        count = merge_dims(count, offsets.shape.with_rank(1, "row splits")[0], "numbers of splits")
    return Shape([None]), Shape([count])


@kernel("RaggedCross")
def _ragged_cross(
    values: list[Array],
    splits: list[Array],
    *others: list[Array],
    input_order: str,
    num_buckets: int,
    hash_key: int,
    out_values_type: DType,
    out_row_splits_type: DType,
) -> tuple[Array, Array]:
    rest, sparse_count = _features(*others), len(others[0])
    ragged = ((x, row_lengths(offsets, len(x))) for x, offsets in zip(values, splits, strict=True))
    kinds = {"R": ragged, "S": iter(rest[:sparse_count]), "D": iter(rest[sparse_count:])}
    crosses = _Crosses([next(kinds[kind]) for kind in input_order])
    is_text = out_values_type is string
    crossed = crosses.joined(b"_X_") if is_text else crosses.hashed(num_buckets, hash_key)
    return crossed, splits_of(crosses.lengths, out_row_splits_type)
