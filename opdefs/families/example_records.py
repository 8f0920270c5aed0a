"""Serialized tf.Example and SequenceExample records, read a feature at a time."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np
from google.protobuf.message import DecodeError

from ...schemas import protos
from ...schemas.dtypes import Array
from ...schemas.errors import InvalidArgumentError
from .sparse import sparse_rows
from .strings import quoted

ABSENT = -1


class Column(NamedTuple):
    """One feature of all the records."""

    counts: Array
    """The number of values in each record, or ABSENT."""
    values: Array


class Steps(NamedTuple):
    """One feature list of all the records."""

    counts: Array
    """The number of steps in each record, or ABSENT."""
    lengths: Array
    """The number of values in each step."""
    values: Array


class Records(Protocol):
    """What the parsing kernels read from. The native back end has its own."""

    def column(self, key: bytes, dtype: np.dtype[Any]) -> Column: ...

    def fixed(self, key: bytes, size: int, default: Array) -> Array:
        """A feature's values, `size` from each record. An empty default makes it required."""

    def steps(self, key: bytes, dtype: np.dtype[Any]) -> Steps: ...

    def sparse_rows(self, column: Column) -> tuple[Array, Array]:
        """The indices and the dense shape for a column's values."""

    def as_values(self, array: Array) -> Array:
        """An array in the form that a column's values have."""


class Reader(Protocol):
    def __call__(
        self, serialized: Any, keys: Sequence[bytes], list_keys: Sequence[bytes] | None = None, /
    ) -> Records:
        """Read Examples, or with `list_keys` SequenceExamples, from which these keys are wanted."""


class ParsedRecords:
    """Records that protobuf has parsed whole."""

    def __init__(
        self, serialized: Array, _: Sequence[bytes], list_keys: Sequence[bytes] | None = None
    ) -> None:
        if list_keys is None:
            self._features = [x.features.feature for x in _parsed(serialized, protos.Example)]
        else:
            records = _parsed(serialized, protos.SequenceExample)
            self._features = [x.context.feature for x in records]
            self._lists = [x.feature_lists.feature_list for x in records]

    def column(self, key: bytes, dtype: np.dtype[Any]) -> Column:
        name = key.decode(errors="replace")
        rows = _rows(enumerate([x.get(name) for x in self._features]), key, dtype)
        return Column(_counts(rows), _flat(rows, dtype))

    def fixed(self, key: bytes, size: int, default: Array) -> Array:
        counts, given = self.column(key, default.dtype)
        is_odd = counts != size
        if (wrong := np.flatnonzero(is_odd & (counts != ABSENT) if default.size else is_odd)).size:
            if counts[index := wrong[0]] != ABSENT:
                raise miscounted(key, f"{size}", index, counts[index])
            raise InvalidArgumentError(
                f"has no default for feature {quoted(key)}, which record {index} lacks"
            )
        if not is_odd.any():
            return given
        values = np.tile(default.ravel(), (len(counts), 1))
        values[~is_odd] = given.reshape(-1, size)
        return values

    def steps(self, key: bytes, dtype: np.dtype[Any]) -> Steps:
        name = key.decode(errors="replace")
        lists = [x[name].feature if name in x else None for x in self._lists]
        rows = _rows(((i, x) for i, steps in enumerate(lists) for x in steps or ()), key, dtype)
        return Steps(_counts(lists), np.maximum(_counts(rows), 0), _flat(rows, dtype))

    def sparse_rows(self, column: Column) -> tuple[Array, Array]:
        return sparse_rows(np.maximum(column.counts, 0).tolist())

    def as_values(self, array: Array) -> Array:
        return array


def miscounted(key: bytes, wanted: str, index: int, count: int) -> InvalidArgumentError:
    return InvalidArgumentError(
        f"needs {wanted} values for feature {quoted(key)}, but record {index} has {count}"
    )


def _parsed(serialized: Array, message: Any) -> list[Any]:
    records = []
    for index, data in enumerate(serialized.flat):
        try:
            records.append(message.FromString(data))
        except DecodeError:
            raise InvalidArgumentError(
                f"cannot read record {index}, {quoted(data)}, as a tf.train.{message.__name__}"
            ) from None
    return records


def _rows(
    features: Iterable[tuple[int, Any]], key: bytes, dtype: np.dtype[Any]
) -> list[Sequence[Any] | None]:
    """The values of each feature, which comes with its record's index. None if it has no kind."""
    wanted = {"f": "float_list", "i": "int64_list", "O": "bytes_list"}[dtype.kind]
    rows = []
    for index, feature in features:
        kind = None if feature is None else feature.WhichOneof("kind")
        if kind and kind != wanted:
            raise InvalidArgumentError(
                f"needs a {wanted} for feature {quoted(key)}, but record {index} has a {kind}"
            )
        rows.append(kind and getattr(feature, wanted).value[:])
    return rows


def _counts(rows: Sequence[Sequence[Any] | None]) -> Array:
    return np.array([ABSENT if row is None else len(row) for row in rows], np.int64)


def _flat(rows: Iterable[Sequence[Any] | None], dtype: np.dtype[Any]) -> Array:
    return np.fromiter(itertools.chain.from_iterable(filter(None, rows)), dtype)
