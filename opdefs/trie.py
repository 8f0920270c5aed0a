"""A persistent trie: an immutable map from indices to values, with structural sharing.

It is a tree of lists that are never changed once built. An absent value or subtree is None.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any, Generic, TypeVar

T = TypeVar("T")

_BITS = 5
_WIDTH = 1 << _BITS
_MASK = _WIDTH - 1
_BLANK: list[Any] = [None] * _WIDTH


class Trie(Generic[T]):
    __slots__ = ("_root", "_shift")

    def __init__(self, root: list[Any] = _BLANK, shift: int = 0) -> None:
        self._root, self._shift = root, shift

    @staticmethod
    def of(values: Sequence[T]) -> Trie[T]:
        nodes: list[Any] = list(values)
        shift = 0
        while len(nodes) > _WIDTH:
            nodes += _BLANK[: -len(nodes) % _WIDTH]
            nodes = [nodes[start : start + _WIDTH] for start in range(0, len(nodes), _WIDTH)]
            shift += _BITS
        return Trie(nodes + _BLANK[len(nodes) :], shift)

    def get(self, index: int) -> T | None:
        node, shift = self._root, self._shift
        if index >> shift >= _WIDTH:
            return None
        while shift:
            node = node[index >> shift & _MASK] or _BLANK
            shift -= _BITS
        return node[index & _MASK]

    def with_item(self, index: int, value: T | None) -> Trie[T]:
        root, height = self._root, self._shift
        while index >> height >= _WIDTH:
            root, height = [root, *_BLANK[1:]], height + _BITS
        root = node = root.copy()
        shift = height
        while shift:
            slot = index >> shift & _MASK
            node[slot] = child = (node[slot] or _BLANK).copy()
            node, shift = child, shift - _BITS
        node[index & _MASK] = value
        return Trie(root, height)

    def items(self) -> list[tuple[int, T]]:
        """The values that are present, with their indices, in order."""
        level: list[tuple[int, Any]] = [(0, self._root)]
        for _ in range(self._shift // _BITS + 1):
            level = [
                (index, child)
                for prefix, node in level
                for index, child in enumerate(node, prefix << _BITS)
                if child is not None
            ]
        return level

    def __iter__(self) -> Iterator[T]:
        return (value for _, value in self.items())
