"""A hash index over strings or integers, and table lookups through it."""

from __future__ import annotations

import weakref
from typing import Any

import numpy as np

from ....schemas.dtypes import Array, DType
from ....session.kernels.handles import Handle
from ....session.kernels.hash_tables import Table
from ....session.kernels.tables import table_in
from .calling import SPAN, DeclinedError, Routine
from .language import Bytes, Ints, Texts, prefetch, read32, read64, require
from .strings import are_equal, compacted, copy_all, packed, unpacked
from .substitution import substitute

_GOLDEN_RATIO = 0x9E3779B97F4A7C15
_RESERVED = -1
_AHEAD = 16  # Keys. A lookup mostly waits for memory.
_NO_NUMBERS, _NO_TEXTS = np.empty(0, np.int64), np.empty(0, SPAN)


def _scrambled(word: int) -> int:
    word = (word ^ word >> 32) * _GOLDEN_RATIO
    return word ^ word >> 29


def text_hash(text: Bytes) -> int:
    """Negative for a string of 8 bytes or more. A shorter one's is its length and its bytes."""
    size = state = len(text)
    if size >= 8:
        for at in range(0, size - 8, 8):
            state = _scrambled(state + read64(text, at))
        return _scrambled(_scrambled(state) + read64(text, size - 8)) | 1 << 63
    if size >= 4:
        return size << 56 | read32(text, size - 4) << 8 * (size - 4) | read32(text, 0)
    if size:
        return size << 56 | text[size - 1] << 16 | text[size >> 1] << 8 | text[0]
    return 0


def _probe(slots: Ints, code: int, slot: int) -> int:
    """The next slot that is free or has this code. A slot is a code and a row, or 0 if free."""
    while slots[2 * slot + 1] and slots[2 * slot] != code:
        slot = slot + 1 & len(slots) // 2 - 1
    return slot


def _first_slot(slots: Ints, code: int) -> int:
    return _scrambled(_scrambled(code)) & len(slots) // 2 - 1


def slot_of_integer(slots: Ints, key: int) -> int:
    return _probe(slots, key, _first_slot(slots, key))


def slot_of_text(slots: Ints, known: Texts, text: Bytes, code: int) -> int:
    """The slot that has a string, or the free one where it would go."""
    slot = slot_of_integer(slots, code)
    while code < 0 and slots[2 * slot + 1] and not are_equal(known[slot], text):
        slot = _probe(slots, code, slot + 1 & len(slots) // 2 - 1)
    return slot


@Routine
def add_keys(slots: Ints, known: Texts, numbers: Ints, texts: Texts, rows: Ints) -> None:
    for i in range(len(numbers)):
        slot = slot_of_integer(slots, numbers[i])
        slots[2 * slot], slots[2 * slot + 1] = numbers[i], rows[i]
    for i in range(len(texts)):
        code = text_hash(texts[i])
        slot = slot_of_text(slots, known, texts[i], code)
        slots[2 * slot], slots[2 * slot + 1], known[slot] = code, rows[i], texts[i]


@Routine
def _find_keys(slots: Ints, known: Texts, numbers: Ints, texts: Texts, rows: Ints) -> None:
    for i in range(len(rows)):
        if len(texts):
            rows[i] = text_hash(texts[i])
        else:
            rows[i] = numbers[i]
    for i in range(len(rows)):
        coming = rows[min(i + _AHEAD, len(rows) - 1)]
        prefetch(slots, 2 * _first_slot(slots, coming))
        if len(texts):
            prefetch(known, _first_slot(slots, coming) if coming < 0 else 0)
            slot = slot_of_text(slots, known, texts[i], rows[i])
        else:
            slot = slot_of_integer(slots, rows[i])
        rows[i] = slots[2 * slot + 1]
        require(rows[i] != _RESERVED)


class Index:
    """Maps up to `room` keys to rows that are not 0, by open addressing."""

    def __init__(self, room: int, *, has_texts: bool) -> None:
        count = 1 << (2 * room).bit_length()
        self.room, self.slots = count // 2, np.zeros(2 * count, np.int64)
        self.known = np.zeros(count * has_texts, SPAN)
        self._owners: list[object] = []

    def add(self, keys: Array, rows: Array) -> None:
        if keys.dtype.hasobject:
            self._owners.append((texts := compacted(packed(keys))).owner)
            keys = texts.spans
        add_keys(*self.arguments(keys), rows)
        self.room -= keys.size

    def find(self, keys: Array) -> Array:
        """Each key's row, or 0. Strings come as spans."""
        _find_keys(*self.arguments(keys), rows := np.empty(keys.size, np.int64))
        return rows

    def arguments(self, keys: Array) -> tuple[Array, ...]:
        """What its routines take first: the slots, their strings, and keys of either kind."""
        given = (_NO_NUMBERS, keys) if keys.dtype == SPAN else (keys, _NO_TEXTS)
        return self.slots, self.known, *given


class _Mirror:
    """An index that follows a table's keys."""

    def __init__(self) -> None:
        self._index: Index | None = None
        self._epoch: object = None
        self._count = self._declined = 0

    def find_rows(self, table: Table, keys: Array) -> Array:
        epoch, count = table.version()
        if epoch is not self._epoch:
            # After a removal, building anew waits until lookups without it have cost as much.
            self._declined += keys.size
            if self._epoch is not None and self._declined < count:
                raise DeclinedError
            self._index, self._epoch, self._declined = None, epoch, 0
        index, added = self._index, count - self._count
        if index is None or added:
            self._index = None  # In case of an interrupt.
            if index is None or index.room < added:
                index = Index(count + len(table.reserved_keys), has_texts=keys.dtype == SPAN)
                added = count
                for key in table.reserved_keys:
                    index.add(key, np.array([_RESERVED]))
            index.add(*table.latest(added))
            self._index, self._count = index, count
        return index.find(keys)


_mirrors: weakref.WeakKeyDictionary[Table, _Mirror] = weakref.WeakKeyDictionary()


def _find_rows(table: Table, keys: Array) -> Array:
    return (_mirrors.get(table) or _mirrors.setdefault(table, _Mirror())).find_rows(table, keys)


@substitute(
    "LookupTableFindV2",
    uses=[add_keys, copy_all, _find_keys],
    when=lambda op: op.inputs[1].dtype.name in ("string", "int32", "int64"),
)
def _find(handle: Handle, keys: Any, default: Any, *, Tin: DType, Tout: DType) -> Array:
    table = table_in(handle, Tin, Tout)
    if table.key_shape:
        raise DeclinedError
    texts = None if Tin.is_integer else packed(keys)
    return table.find(texts.spans if texts else keys, unpacked(default), _find_rows)
