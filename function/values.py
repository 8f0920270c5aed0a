"""Hashable keys that tell Python values apart more strictly than `==` does."""

from __future__ import annotations

import contextlib
import functools
import inspect
import io
import numbers
import weakref
import zlib
from collections.abc import Hashable, Iterator, MappingView
from typing import Any, NamedTuple

import numpy as np

from ..graph.tensor import Operand
from ..schemas.errors import InvalidArgumentError

PLAIN = frozenset((int, str, bytes, bool, type(None)))


class ValueKey(NamedTuple):
    kind: type
    value: Hashable

    def __repr__(self) -> str:
        is_text = self.kind is not str and isinstance(self.value, str)
        return str(self.value) if is_text else f"{self.value!r:.60}"


class ObjectKey:
    """A cache key that compares an object by identity, and holds it weakly."""

    __slots__ = ("_identity", "_kind", "reference")

    def __init__(self, target: Any) -> None:
        self._identity, self._kind = id(target), type(target).__name__
        self.reference = weakref.ref(target)

    def __eq__(self, other: object) -> bool:
        return type(other) is ObjectKey and self.reference() is other.reference() is not None

    def __hash__(self) -> int:
        return self._identity

    def __repr__(self) -> str:
        return f"<{self._kind} at {self._identity:#x}>"


class OperandKey(tuple[int, weakref.ref[Operand]]):
    """An ObjectKey that is quicker to compare. The id comes first, so `==` never meets a tensor."""

    __slots__ = ()

    def __repr__(self) -> str:
        return f"<tensor at {self[0]:#x}>"


def value_key(value: Any) -> Hashable:
    """Values count by type and value, and tensors and other objects by identity."""
    kind: Any = type(value)
    if kind in PLAIN:
        return ValueKey(kind, value)
    if isinstance(value, Operand):
        return OperandKey((id(value), weakref.ref(value)))
    if kind is float or isinstance(value, numbers.Number | np.generic | range):
        return ValueKey(kind, repr(value))  # Tells -0.0 from 0.0, and makes NaN equal itself.
    if isinstance(value, set | frozenset | tuple):  # Equal sets may iterate in different orders.
        return ValueKey(kind, tuple(map(value_key, value)))
    if kind is slice:
        return ValueKey(kind, value_key((value.start, value.stop, value.step)))
    if isinstance(value, np.ndarray) and value.flags.writeable:
        contents = zlib.crc32(value.tobytes())
        return ValueKey(kind, f"{value.dtype}{list(value.shape)} with checksum {contents:08x}")
    if isinstance(value, MappingView):
        return ValueKey(kind, value_key(tuple(value)))  # type: ignore[arg-type]
    if _changes_when_read(value):
        return ValueKey(kind, object())  # No other key equals it.
    if inspect.ismethod(value):
        return ValueKey(kind, (_object_key(value.__self__), value.__func__))
    is_value = kind.__eq__ is not object.__eq__ and _is_hashable(value)
    return ValueKey(kind, value) if is_value else _object_key(value)


def _changes_when_read(value: Any) -> bool:
    """Iterators, and the random generators of Python and numpy."""
    if isinstance(value, Iterator):
        return not isinstance(value, io.IOBase)
    return hasattr(type(value), "shuffle") and hasattr(type(value), "uniform")


def _is_hashable(value: Any) -> bool:
    try:
        hash(value)
    except TypeError:
        return False
    return True


def _object_key(target: Any) -> Hashable:
    try:
        return ObjectKey(target)
    except TypeError:
        if _is_hashable(target):
            return ValueKey(type(target), target)
        raise InvalidArgumentError(
            f"a traced function cannot tell whether a {type(target).__name__} has changed",
            hint="Pass a tensor, an array or an immutable value.",
        ) from None


class Fixed:
    """Holds a value, and equals another that holds one with the same key."""

    __slots__ = ("_key", "value")

    def __init__(self, value: Any) -> None:
        self.value = value
        try:
            self._key = id(value) if _changes_when_read(value) else value_key(value)
        except InvalidArgumentError:
            self._key = id(value)

    def __eq__(self, other: object) -> bool:
        return type(other) is Fixed and self._key == other._key

    def __hash__(self) -> int:
        return hash(self._key)

    def __repr__(self) -> str:
        return f"{self.value!r:.60}"


def attributes_of(value: Any) -> dict[str, Any]:
    """What an instance holds in its `__dict__` and its slots."""
    found = dict(getattr(value, "__dict__", ()))
    for name in slots_of(type(value)):  # type: ignore[arg-type]
        with contextlib.suppress(AttributeError):
            found[name] = object.__getattribute__(value, name)
    return found


@functools.lru_cache(maxsize=256)
def slots_of(kind: type) -> list[str]:
    bases = [vars(base) for base in kind.__mro__ if "__slots__" in vars(base)]
    return [name for base in bases for name, x in base.items() if inspect.ismemberdescriptor(x)]
