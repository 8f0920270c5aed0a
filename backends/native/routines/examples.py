"""Routines that read tf.Example and SequenceExample records from the wire.

They check a whole record, as protobuf does, and decline one with unknown or missing fields.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from ....opdefs.binding import Binding
from ....opdefs.families.example_records import ABSENT, Column, Steps
from ....opdefs.kernels import Compute
from ....schemas.dtypes import Array
from .calling import SPAN, DeclinedError, Routine
from .language import Bytes, Floats, Ints, Texts, float_of_bits, read32, require
from .lookup import Index, add_keys, slot_of_text, text_hash
from .strings import AnyStrings, Strings, allocated, copy_all, packed, require_utf8, unpacked
from .substitution import kernel_with, substitute_built, with_owner

# The tags of fields 1, 2 and 3 with a length, and of field 1 as a varint and as four bytes.
_FIRST, _SECOND, _THIRD, _VARINT, _FIXED32 = 0x0A, 0x12, 0x1A, 0x08, 0x0D
_BYTES, _FLOATS, _INTEGERS = _FIRST, _SECOND, _THIRD
_NO_FLOATS, _NO_INTEGERS, _NO_TEXTS = (np.empty(0, x) for x in (np.float32, np.int64, SPAN))


def _varint(data: Bytes, at: int) -> tuple[int, int]:
    number, shift = 0, 0
    while data[at] >= 0x80:
        require(shift < 63)
        number, shift, at = number | (data[at] & 0x7F) << shift, shift + 7, at + 1
    return number | data[at] << shift, at + 1


def _field(data: Bytes, at: int, tag: int) -> tuple[Bytes, int]:
    """The contents of the field at a position, and where it ends."""
    require(data[at] == tag)
    size, start = data[at + 1], at + 2
    if size >= 0x80:
        size, start = _varint(data, at + 1)
        require(start - at <= 6)
    return data[start : start + size], start + size


def _read_feature(
    feature: Bytes, count: int, texts: Texts, floats: Floats, integers: Ints, stores: bool
) -> int:
    """Count a Feature's values on from `count`, and store them there if asked."""
    if len(feature) == 0:
        return count
    kind, at = feature[0], 0
    items, end = _field(feature, 0, kind)
    require(end == len(feature) and kind in (_BYTES, _FLOATS, _INTEGERS))
    while at < len(items):
        if kind == _FLOATS and items[at] == _FIXED32:
            run, at = items[at + 1 : at + 5], at + 5
        elif kind == _INTEGERS and items[at] == _VARINT:
            _, end = _varint(items, at + 1)
            run, at = items[at + 1 : end], end
        else:
            run, at = _field(items, at, _FIRST)
        if kind == _BYTES:
            if stores:
                texts[count] = run
            count += 1
        elif kind == _FLOATS:
            require(len(run) & 3 == 0)
            for i in range(len(run) >> 2 if stores else 0):
                floats[count + i] = float_of_bits(read32(run, 4 * i))
            count += len(run) >> 2
        else:
            place = 0
            while place < len(run):
                number, place = _varint(run, place)
                if stores:
                    integers[count] = number
                count += 1
    return count


@Routine
def _locate(
    records: Texts,
    wanted_tag: int,
    last_tag: int,
    slots: Ints,
    known: Texts,
    found: Texts,
    counts: Ints,
    no_floats: Floats,
) -> None:
    """Find the entries of one of the records' maps: the features, or the feature lists.

    `found` and `counts` are [key, record]. Row 0 takes the keys that are not wanted.
    """
    for row in range(len(records)):
        record, at = records[row], 0
        while at < len(record):
            tag, place = record[at], 0
            require(tag in (_FIRST, last_tag))
            entries, at = _field(record, at, tag)
            while tag == wanted_tag and place < len(entries):
                entry, place = _field(entries, place, _FIRST)
                key, end = _field(entry, 0, _FIRST)
                value, end = _field(entry, end, _SECOND)
                require(end == len(entry))
                number = slots[2 * slot_of_text(slots, known, key, text_hash(key)) + 1]
                if number == 0:
                    require_utf8(key)
                count, end = 0, 0
                while end < len(value):
                    if tag == _FIRST:
                        feature, end = value, len(value)
                    else:
                        feature, end = _field(value, end, _FIRST)
                    size = _read_feature(feature, 0, found, no_floats, counts, False)
                    count += size if tag == _FIRST else 1
                index = number * len(records) + row
                found[index] = value
                counts[index] = count if len(value) or tag != _FIRST else ABSENT


@Routine
def _read_all(
    features: Texts,
    kind: int,
    texts: Texts,
    floats: Floats,
    integers: Ints,
    lengths: Ints,
    size: int,
) -> int:
    """Read the values into the vector for their kind. With no room there, only count them.

    With a `size`, each feature has that many places, which one that is absent leaves as they are.
    """
    count, stores = 0, len(texts) + len(floats) + len(integers) > 0
    for i in range(len(features)):
        end = count + size
        if len(features[i]):
            require(features[i][0] == kind)
            end = _read_feature(features[i], count, texts, floats, integers, stores)
            require(size == 0 or end == count + size)
        if len(lengths):
            lengths[i] = end - count
        count = end
    return count


@Routine
def _list_steps(lists: Texts, features: Texts) -> None:
    count = 0
    for i in range(len(lists)):
        at = 0
        while at < len(lists[i]):
            features[count], at = _field(lists[i], at, _FIRST)
            count += 1


@Routine
def _number_values(counts: Ints, indices: Ints, shape: Ints) -> None:
    at, longest = 0, 0
    for row in range(len(counts)):
        longest = max(longest, counts[row])
        for column in range(counts[row]):
            indices[at], indices[at + 1], at = row, column, at + 2
    shape[0], shape[1] = len(counts), longest


@functools.lru_cache(maxsize=64)
def _indexed(keys: tuple[bytes, ...]) -> tuple[Index, dict[bytes, int]]:
    """Number the keys from 1. One that is not UTF-8 is left out, so records with it decline."""
    numbers = {key: number for number, key in enumerate(dict.fromkeys(keys), 1)}
    valid = [key for key in numbers if key.decode(errors="ignore").encode() == key]
    index = Index(len(valid), has_texts=True)
    index.add(np.array(valid, object), np.array([numbers[key] for key in valid], np.int64))
    return index, numbers


class _Map:
    """Where each record has each wanted entry of one of its maps."""

    def __init__(self, records: Strings, keys: Sequence[bytes], tag: int, last_tag: int) -> None:
        index, self._numbers = _indexed(tuple(keys))
        shape = len(self._numbers) + 1, records.spans.size
        self._found, self._counts = np.zeros(shape, SPAN), np.full(shape, ABSENT, np.int64)
        tables = index.slots, index.known, self._found, self._counts
        _locate(records.spans, tag, last_tag, *tables, _NO_FLOATS)
        self._totals = np.maximum(self._counts, 0).sum(1).tolist()

    def __getitem__(self, key: bytes) -> tuple[Array, Array, int]:
        number = self._numbers[key]
        return self._found[number], self._counts[number], self._totals[number]


def _room(count: int, dtype: np.dtype[Any]) -> Array:
    return allocated(count, SPAN if dtype.hasobject else dtype)


def _read(features: Array, values: Array, lengths: Array = _NO_INTEGERS, size: int = 0) -> int:
    if (kind := values.dtype.kind) == "f":
        return _read_all(features, _FLOATS, _NO_TEXTS, values, _NO_INTEGERS, lengths, size)
    if kind == "i":
        return _read_all(features, _INTEGERS, _NO_TEXTS, _NO_FLOATS, values, lengths, size)
    return _read_all(features, _BYTES, values, _NO_FLOATS, _NO_INTEGERS, lengths, size)


class _WireRecords:
    """The `Records` of the parsing kernels. Strings stay where they are in the records."""

    def __init__(
        self,
        owners: list[Strings],
        records: Strings,
        keys: Sequence[bytes],
        list_keys: Sequence[bytes] | None = None,
    ) -> None:
        self._owners = owners
        self._features = _Map(records, keys, _FIRST, _FIRST if list_keys is None else _SECOND)
        if list_keys is not None:
            self._lists = _Map(records, list_keys, _SECOND, _SECOND)

    def column(self, key: bytes, dtype: np.dtype[Any]) -> Column:
        features, counts, total = self._features[key]
        _read(features, values := _room(total, dtype))
        return Column(counts, values)

    def fixed(self, key: bytes, size: int, default: Array) -> Array:
        features, _, total = self._features[key]
        values = _room(len(features) * size, default.dtype)
        if not size or (total != len(values) and not default.size):
            raise DeclinedError
        if total != len(values):
            values.reshape(-1, size)[:] = self.as_values(default).ravel()
        _read(features, values, size=size)
        return values

    def steps(self, key: bytes, dtype: np.dtype[Any]) -> Steps:
        lists, counts, total = self._lists[key]
        features, lengths = allocated(total, SPAN), allocated(total, np.int64)
        _list_steps(lists, features)
        _read(features, values := _room(_read(features, _room(0, dtype), lengths), dtype))
        return Steps(counts, lengths, unpacked(with_owner(values, None)))

    def sparse_rows(self, column: Column) -> tuple[Array, Array]:
        indices, shape = np.empty((len(column.values), 2), np.int64), np.empty(2, np.int64)
        _number_values(column.counts, indices, shape)
        return indices, shape

    def as_values(self, array: Array) -> Array:
        if not array.dtype.hasobject:
            return array
        self._owners.append(texts := packed(array))
        return texts.spans


@substitute_built(
    *("ParseExample", "ParseExampleV2", "ParseSingleExample"),
    *("ParseSequenceExample", "ParseSequenceExampleV2", "ParseSingleSequenceExample"),
    uses=[add_keys, copy_all, _locate, _read_all, _list_steps, _number_values],
)
def _parser(binding: Binding) -> Compute:
    # The kernel hands its first input to `read`, and takes only its shape itself.
    compute = kernel_with(binding, read=lambda x, *keys: _WireRecords(x.owner, x, *keys))

    def parse(serialized: AnyStrings, *inputs: Any) -> Any:
        owners = [packed(serialized)]
        return with_owner(compute(Strings(owners[0].spans, owners), *map(unpacked, inputs)), owners)

    return parse
