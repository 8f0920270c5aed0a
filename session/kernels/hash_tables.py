"""The tables behind the lookup ops. A dict finds each key's row in an array of values."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Hashable
from typing import Any, TypeAlias

import numpy as np

from ...opdefs.families.hashing import murmur_hashes
from ...opdefs.variants import stated_zeros, zeros
from ...schemas.concurrency import Lock
from ...schemas.dtypes import Array, DType
from ...schemas.errors import (
    AbortedError,
    Error,
    FailedPreconditionError,
    InvalidArgumentError,
    ShapeError,
    UnimplementedError,
)
from ...schemas.shapes import Shape
from ...schemas.tensors import check_expansion

_HASH_SPREAD = np.uint64(0x9E3779B97F4A7800)
_GOLDEN_RATIO = np.uint64(0x9E3779B97F4A7C15)
_SLOTS_PER_KEY = 4
_MIN_INDEXED_KEYS = 64  # For fewer, the dict is quicker.

FindRows: TypeAlias = Callable[["Table", Array], Array]
"""Finds each key's row, or 0, by an index of its own. It is called under the table's lock."""


class Table:
    """A mutable table. Keys are scalars, except in a `DenseTable`."""

    key_shape: tuple[int, ...] = ()
    reserved_keys: tuple[Array, ...] = ()
    failure: Error | None = None
    """Why it lacks the contents that a loaded model should have given it."""

    def __init__(self, key_dtype: DType, value_dtype: DType, value_shape: tuple[int, ...]) -> None:
        self.key_dtype, self.value_dtype, self.value_shape = key_dtype, value_dtype, value_shape
        self._lock = Lock(blocks_fork=True)
        self.clear()

    def clear(self) -> None:
        with self._lock:
            self.failure = None
            self._epoch = object()
            self._rows: dict[Hashable, int] = {}
            self._free_rows: list[int] = []
            # Row 0 belongs to no key, so that absent keys can be looked up with the rest.
            self._values = stated_zeros((1, *self.value_shape), self.value_dtype)

    def _check_failure(self) -> None:
        if self.failure:
            raise self.failure.within("the table could not be filled")

    def size(self) -> int:
        self._check_failure()
        return len(self._rows)

    def find(self, keys: Array, default: Array, find_rows: FindRows | None = None) -> Array:
        self._check_failure()
        shape = self._shape_of_values(keys)
        if default.shape not in (self.value_shape, shape):
            wanted, given = Shape(self.value_shape), Shape(default.shape)
            raise ShapeError(f"needs a default value of shape {wanted}, but got {given}")
        with self._lock:
            rows = find_rows(self, keys) if find_rows else self._find_rows(keys)
            values = self._values.take(rows, 0)
        if np.count_nonzero(rows) < len(rows):
            is_absent = (rows == 0).reshape(-1, *[1] * len(self.value_shape))
            np.copyto(values, default.reshape(-1, *self.value_shape), where=is_absent)
        return values.reshape(shape)

    def insert(self, keys: Array, values: Array) -> None:
        self._check_pairs(keys, values)
        with self._lock:
            new = [key for key in dict.fromkeys(self._listed(keys)) if key not in self._rows]
            if (lacking := len(new) - len(self._free_rows)) > 0:
                used = len(self._values)
                more = zeros((max(lacking, used), *self.value_shape), self.value_dtype)
                self._values = np.concatenate([self._values, more])
                self._free_rows += range(used, len(self._values))
            kept = len(self._free_rows) - len(new)
            self._rows.update(zip(new, self._free_rows[kept:], strict=True))
            del self._free_rows[kept:]
            rows = self._find_rows(keys)
            self._values[rows] = values.reshape(len(rows), *self.value_shape)

    def remove(self, keys: Array) -> None:
        self._shape_of_values(keys)
        with self._lock:
            self._epoch = object()
            self._free_rows += filter(None, [self._rows.pop(key, 0) for key in self._listed(keys)])

    def load(self, keys: Array, values: Array) -> None:
        """Replace the contents by what `export` gave."""
        self._check_pairs(keys, values)
        with self._lock:
            self.clear()
            Table.insert(self, keys, values)

    def export(self) -> tuple[Array, Array]:
        self._check_failure()
        with self._lock:
            keys = np.array(list(self._rows), self.key_dtype.numpy)
            return keys, self._values.take(np.fromiter(self._rows.values(), np.intp), 0)

    def version(self) -> tuple[object, int]:
        """An epoch, within which keys are only added and keep their rows, and their count."""
        return self._epoch, len(self._rows)

    def latest(self, count: int) -> tuple[Array, Array]:
        """The keys that were added last, and their rows."""
        keys = np.array(list(itertools.islice(reversed(self._rows), count)), self.key_dtype.numpy)
        return keys.ravel(), np.fromiter(reversed(self._rows.values()), np.int64, count)

    def _listed(self, keys: Array) -> list[Any]:
        return keys.ravel().tolist()

    def _find_rows(self, keys: Array) -> Array:
        listed = self._listed(keys)
        return np.fromiter(map(self._rows.get, listed, itertools.repeat(0)), np.intp, len(listed))

    def _shape_of_values(self, keys: Array) -> tuple[int, ...]:
        batch = keys.shape[: keys.ndim - len(self.key_shape)]
        if keys.shape != batch + self.key_shape:
            wanted, given = Shape(self.key_shape), Shape(keys.shape)
            raise ShapeError(f"needs keys whose shape ends with {wanted}, but got {given}")
        return batch + self.value_shape

    def _check_pairs(self, keys: Array, values: Array) -> None:
        if values.shape != (shape := self._shape_of_values(keys)):
            raise ShapeError(f"needs values of shape {Shape(shape)}, but got {Shape(values.shape)}")


class StaticTable(Table):
    """An immutable table, which is initialized once."""

    def clear(self) -> None:
        with self._lock:
            super().clear()
            self.is_initialized = False
            self._index: _IntegerIndex | None = None

    def find(self, keys: Array, default: Array, find_rows: FindRows | None = None) -> Array:
        if not self.is_initialized:
            self._check_failure()
            raise FailedPreconditionError(
                "the table is not initialized", hint="Run its initializer first."
            )
        if default.ndim and default.size and default.shape == keys.shape:
            default = default.reshape(-1)[0, ...]  # TensorFlow's takes only the first.
        return super().find(keys, default, find_rows)

    def insert(self, keys: Array, values: Array) -> None:
        raise UnimplementedError("cannot insert into a static table")

    def remove(self, keys: Array) -> None:
        raise UnimplementedError("cannot remove from a static table")

    def load(self, keys: Array, values: Array) -> None:
        self._check_pairs(keys, values)
        if not keys.size:
            raise InvalidArgumentError("cannot initialize a table with no keys")
        with self._lock:
            if self.is_initialized:
                if keys.size != self.size():
                    raise FailedPreconditionError(
                        "the table is already initialized, with other data"
                    )
                return
            super().load(keys, values)
            if self.size() < keys.size:
                self._refuse_conflicts(keys.ravel(), values.ravel())
            if self.key_dtype.is_integer:
                self._index = _IntegerIndex(keys.ravel(), self._find_rows(keys))
            self.is_initialized = True

    def export(self) -> tuple[Array, Array]:
        if not self.is_initialized:
            self._check_failure()
            raise AbortedError("the table is not initialized")
        return super().export()

    def _refuse_conflicts(self, keys: Array, values: Array) -> None:
        kept = self._values[self._find_rows(keys)]
        if (conflicts := np.flatnonzero(kept != values)).size:
            key, first, second = (x.item(conflicts[0]) for x in (keys, values, kept))
            self.clear()
            raise FailedPreconditionError(
                f"the key {key!r} has two values: {first!r} and {second!r}"
            )

    def _find_rows(self, keys: Array) -> Array:
        if self._index is None or keys.size < _MIN_INDEXED_KEYS:
            return super()._find_rows(keys)
        keys = keys.ravel()
        rows = self._index.find(keys)
        unsure = np.flatnonzero(rows < 0)
        rows[unsure] = super()._find_rows(keys[unsure])
        return rows


class _IntegerIndex:
    """A direct-mapped hash index, which finds the rows of most integer keys in one numpy call."""

    def __init__(self, keys: Array, rows: Array) -> None:
        bits = (_SLOTS_PER_KEY * len(keys)).bit_length()
        self._shift = np.uint64(64 - bits)
        self._keys = np.zeros(rows.max() + 1, keys.dtype)
        self._keys[rows] = keys
        slots = self._slots(keys)
        self._rows = np.zeros(1 << bits, np.int32)
        self._rows[slots] = rows
        self._fallbacks = np.zeros(1 << bits, np.int8)
        self._fallbacks[slots[self._rows[slots] != rows]] = -1

    def find(self, keys: Array) -> Array:
        """Each key's row: 0 if it is absent, and -1 if a collision may have evicted it."""
        slots = self._slots(keys)
        rows = self._rows.take(slots)
        return np.where(self._keys.take(rows) == keys, rows, self._fallbacks.take(slots))

    def _slots(self, keys: Array) -> Array:
        return (keys.astype(np.uint64) * _GOLDEN_RATIO >> self._shift).view(np.intp)


class DenseTable(Table):
    """A MutableDenseHashTable. It exports TensorFlow's array of hash buckets, for checkpoints."""

    def __init__(
        self,
        key_dtype: DType,
        value_dtype: DType,
        value_shape: tuple[int, ...],
        reserved_keys: tuple[Array, ...],
        buckets: int,
        max_load: float,
    ) -> None:
        if buckets < 4 or buckets & (buckets - 1) or not 0 < max_load < 1:
            raise InvalidArgumentError(
                "needs a power of two from 4 up as the number of buckets, and a load factor "
                f"between 0 and 1, but got {buckets} and {max_load}"
            )
        super().__init__(key_dtype, value_dtype, value_shape)
        self.key_shape, self._empty_key = reserved_keys[0].shape, reserved_keys[0].copy()
        self.reserved_keys = tuple(key.copy() for key in reserved_keys)
        self._reserved = {key for keys in reserved_keys for key in self._as_tuples(keys)}
        if len(self._reserved) < len(reserved_keys):
            raise InvalidArgumentError("needs an empty key and a deleted key that differ")
        self._buckets, self._max_load = buckets, max_load

    def insert(self, keys: Array, values: Array) -> None:
        with self._lock:
            needed = self.size() + keys.size // self._empty_key.size
            super().insert(keys, values)
            while needed > self._buckets * self._max_load:
                self._buckets *= 2

    def load(self, keys: Array, values: Array) -> None:
        count = len(keys) if keys.ndim else 0
        if count < 4 or count & (count - 1):
            raise ShapeError(
                f"needs a power of two from 4 up as the number of buckets, not {count}"
            )
        keys = keys.reshape(count, *self.key_shape)
        is_used = np.array([key not in self._reserved for key in self._as_tuples(keys)])
        with self._lock:
            super().load(keys[is_used], values.reshape(count, *self.value_shape)[is_used])
            self._buckets = count

    def export(self) -> tuple[Array, Array]:
        with self._lock:
            keys, values = super().export()
            keys = keys.reshape(len(values), self._empty_key.size)
            buckets: dict[int, None] = {}  # Those that the keys take, in order.
            for key_hash in _key_hashes(keys):
                bucket, probes = key_hash % self._buckets, 0
                while bucket in buckets:
                    probes += 1
                    bucket = (bucket + probes) % self._buckets
                buckets[bucket] = None
            check_expansion(self.key_dtype, (self._buckets, self._empty_key.size), keys.nbytes)
            all_keys = np.tile(self._empty_key.ravel(), (self._buckets, 1))
            all_values = stated_zeros(
                (self._buckets, *self.value_shape), self.value_dtype, values.nbytes
            )
            all_keys[list(buckets)], all_values[list(buckets)] = keys, values
            return all_keys, all_values.reshape(len(all_keys), math.prod(self.value_shape))

    def _as_tuples(self, keys: Array) -> list[tuple[Any, ...]]:
        return list(zip(*keys.reshape(-1, self._empty_key.size).T.tolist(), strict=True))

    def _listed(self, keys: Array) -> list[Any]:
        listed = self._as_tuples(keys)
        if not self._reserved.isdisjoint(listed):
            raise InvalidArgumentError("cannot use the empty key or the deleted key as a key")
        return listed


def _key_hashes(keys: Array) -> list[int]:
    """TensorFlow's hash of each key. A row holds the parts of one key."""
    hashes, *others = (murmur_hashes(keys) if keys.dtype.hasobject else keys.astype(np.uint64)).T
    if others:
        hashes = hashes + _HASH_SPREAD
        for part in others:
            hashes ^= part + _HASH_SPREAD + (hashes << 10) + (hashes >> 4)
    return hashes.tolist()
