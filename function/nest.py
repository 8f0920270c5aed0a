"""Nested tuples, lists, dicts, named tuples and dataclasses, as a structure and its leaves."""

from __future__ import annotations

import collections
import dataclasses
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from typing import Any, NamedTuple, TypeAlias

from ..schemas.errors import InvalidArgumentError


class _Node(NamedTuple):
    kind: Any
    keys: tuple[Any, ...] | None
    """None for a plain sequence."""
    children: tuple[Structure, ...]


Structure: TypeAlias = _Node | None
"""None stands for a leaf. Structures are hashable, and equal when they nest alike."""


def flatten(value: Any) -> tuple[list[Any], Structure]:
    leaves: list[Any] = []
    return leaves, _flatten(value, leaves)


def _flatten(value: Any, leaves: list[Any]) -> Structure:
    kind: Any = type(value)
    keys = None
    if isinstance(value, tuple | list):
        keys, items = getattr(kind, "_fields", None), value
    elif isinstance(value, Mapping):
        keys = tuple(value if kind is collections.OrderedDict else _in_order(value))
        kind, items = (
            kind if kind is collections.OrderedDict else dict,
            [value[key] for key in keys],
        )
    elif hasattr(kind, "__dataclass_fields__"):
        keys = tuple(field.name for field in dataclasses.fields(value))
        items = [getattr(value, key) for key in keys]
    else:
        leaves.append(value)
        return None
    return _Node(kind, keys, tuple([_flatten(item, leaves) for item in items]))


def _in_order(keys: Iterable[Hashable]) -> list[Any]:
    """Equal dicts nest alike, whatever order they were filled in."""
    return sorted(keys, key=lambda key: (type(key).__name__, key if type(key) is int else str(key)))


def flatten_like(structure: Structure, value: Any) -> list[Any]:
    """The parts of `value` at the structure's leaves, which may be lists of numbers."""
    if structure is None:
        return [value]
    _, keys, children = structure
    if (
        isinstance(value, tuple | list)
        and len(value) == len(children)
        and structure.kind is not dict
    ):
        items = list(value)
    elif isinstance(value, Mapping) and keys is not None and set(value) == set(keys):
        items = [value[key] for key in keys]
    elif type(value) is structure.kind and dataclasses.is_dataclass(value):
        items = [getattr(value, key) for key in keys or ()]
    else:
        raise InvalidArgumentError(
            f"should nest like {describe(structure)}, but is {describe(flatten(value)[1])}"
        )
    return [x for pair in zip(children, items, strict=True) for x in flatten_like(*pair)]


def pack(structure: Structure, leaves: Iterable[Any]) -> Any:
    return _pack(structure, iter(leaves))


def _pack(structure: Structure, leaves: Iterator[Any]) -> Any:
    if structure is None:
        return next(leaves)
    kind, keys, children = structure
    items = [_pack(child, leaves) for child in children]
    if keys is None:
        return kind(items)
    if issubclass(kind, tuple):
        return kind(*items)
    if issubclass(kind, dict):
        return kind(zip(keys, items, strict=True))
    # Its __post_init__ has seen the real values, and might not expect tensors.
    instance = object.__new__(kind)
    for key, item in zip(keys, items, strict=True):
        object.__setattr__(instance, key, item)
    return instance


def map_leaves(function: Callable[[Any], Any], value: Any) -> Any:
    leaves, structure = flatten(value)
    return pack(structure, map(function, leaves))


def paths(structure: Structure, prefix: tuple[Any, ...] = ()) -> list[tuple[Any, ...]]:
    """The keys and positions that lead to each leaf."""
    if structure is None:
        return [prefix]
    keys = structure.keys or range(len(structure.children))
    pairs = zip(keys, structure.children, strict=True)
    return [path for key, child in pairs for path in paths(child, (*prefix, key))]


def loosened(structure: Structure) -> Structure:
    """The same structure with lists counted as tuples."""
    if structure is None:
        return None
    kind = tuple if structure.kind is list else structure.kind
    return _Node(kind, structure.keys, tuple(map(loosened, structure.children)))


class _Dot:
    def __repr__(self) -> str:
        return "*"


def describe(structure: Structure) -> str:
    return repr(pack(structure, [_Dot()] * len(paths(structure))))
