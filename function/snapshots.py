"""A quick test that objects hold just what a Guard last found in them."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Hashable, Iterable, Sequence
from itertools import compress
from typing import Any

from .values import PLAIN
from .variable import Variable

Reader = Callable[[Any], Iterable[Any] | None]
"""Gives the values that a holder leads to, or None if it no longer has the same layout."""


class Snapshot:
    """Records one walk, which visits the roots and then what each reader gives, in order.

    It compares by `id`. So it holds the plain values, lest their ids be reused, and expires when
    one of the other objects dies. It keeps no object alive, since any could lead to the roots.
    """

    def __init__(self, on_expiry: Callable[[Any], object]) -> None:
        self._on_expiry = on_expiry
        self._readers: list[tuple[int, type, Reader]] = []
        self._recomputed: list[tuple[int, Callable[[Any], Hashable], Hashable]] = []
        self._is_pinned: list[bool] = []
        self._ids: list[int] = []
        self._aliases: list[tuple[int, int]] = []
        self._kept: list[Any] = []
        self._is_variable: list[bool] = []
        self._trainable: list[bool] = []

    def visit(self) -> None:
        """Go on to the next value, of which nothing is required as yet."""
        self._is_pinned.append(False)
        self._is_variable.append(False)

    def pin(self, value: Any) -> bool:
        """Require the value to be this very object. False if that cannot be checked."""
        try:
            is_plain = type(value) in PLAIN or type(value) is float
            self._kept.append(value if is_plain else weakref.ref(value, self._on_expiry))
        except TypeError:
            return False
        self._is_pinned[-1] = True
        self._ids.append(id(value))
        if isinstance(value, Variable):
            self._is_variable[-1] = True
            self._trainable.append(value.trainable)
        return True

    def alias(self, first: int) -> None:
        """Require the value to be the one that was visited at this position."""
        self._aliases.append((len(self._is_pinned) - 1, first))

    def recompute(self, function: Callable[[Any], Hashable], result: Hashable) -> None:
        """Require a function of the value to give the same result."""
        self._recomputed.append((len(self._is_pinned) - 1, function, result))

    def expand(self, kind: type, reader: Reader) -> None:
        """Require the value to be of this type, and visit what it leads to."""
        self._readers.append((len(self._is_pinned) - 1, kind, reader))

    def holds(self, roots: Sequence[Any]) -> bool:
        values = list(roots)
        for position, kind, reader in self._readers:
            holder = values[position]
            if type(holder) is not kind or (found := reader(holder)) is None:
                return False
            values += found
        if list(map(id, compress(values, self._is_pinned))) != self._ids:
            return False
        for position, first in self._aliases:
            if values[position] is not values[first]:
                return False
        for position, function, result in self._recomputed:
            if function(values[position]) != result:
                return False
        return [x.trainable for x in compress(values, self._is_variable)] == self._trainable
