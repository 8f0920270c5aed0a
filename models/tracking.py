"""The objects that a root leads to, under the names that TensorFlow gives them."""

from __future__ import annotations

import enum
import numbers
from collections.abc import Mapping
from typing import Any, NamedTuple

from ..function.assets import Asset
from ..function.concrete import ConcreteFunction
from ..function.module import Trackable, children
from ..function.tables import Table
from ..function.values import PLAIN
from ..function.variable import Variable
from ..schemas.errors import InvalidArgumentError
from .saved_functions import SavedFunction
from .saved_objects import TensorSignatures

OBJECT_GRAPH_KEY = "_CHECKPOINTABLE_OBJECT_GRAPH"
VARIABLE_VALUE, TABLE = "VARIABLE_VALUE", "table"
TABLE_PARTS = ("-keys", "-values")

ObjectPath = tuple[str, ...]


class Tracked(NamedTuple):
    value: Any
    path: ObjectPath
    """The shortest way to it from the root."""
    children: dict[str, int]
    """The position in the list of each object that it holds."""


def track(root: Any, *, functions: bool = False) -> list[Tracked]:
    """The root, and then breadth first all that is saved with it.

    A container counts if it leads to such an object, or is an empty list or dict.
    """
    found, positions = [Tracked(root, (), {})], {_identity(root): 0}
    for value, path, edges in found:  # It grows as more is found.
        for name, child in _named_children(value, path, functions):
            if is_function(child) and not functions:
                continue
            position = positions.setdefault(_identity(child), len(found))
            if position == len(found):
                found.append(Tracked(child, (*path, name), {}))
            if edges.setdefault(name, position) != position:
                raise InvalidArgumentError(f"{path_text(path)} has two keys that read {name!r}")
    found = _without_plain_containers(found)
    for _, path, edges in found:
        if any(isinstance(name, _NoName) for name in edges):
            raise InvalidArgumentError(
                f"{path_text(path)} has objects as keys, which a later run could not find again",
                hint="Use strings or numbers as keys, or a list.",
            )
    return found


class _NoName(str):
    __slots__ = ()


def _is_name(key: Any) -> bool:
    if isinstance(key, tuple):
        return all(map(_is_name, key))
    return key is None or isinstance(key, str | bytes | numbers.Number | enum.Enum)


def is_function(value: Any) -> bool:
    is_traced = hasattr(type(value), "get_concrete_function")
    return is_traced or isinstance(value, ConcreteFunction | SavedFunction)


def _is_saved(value: Any) -> bool:
    return isinstance(value, Trackable | Variable | Table | Asset) or is_function(value)


def _identity(value: Any) -> int:
    return id(value.handle if isinstance(value, Variable) else value)


def _named_children(value: Any, path: ObjectPath, functions: bool) -> list[tuple[str, Any]]:
    if isinstance(value, set | frozenset) and any(map(_is_saved, value)):
        raise InvalidArgumentError(
            f"{path_text(path)} is a set, whose members have no names to be saved under",
            hint="Use a list or a dict.",
        )
    items = children(value) or []
    if isinstance(value, tuple) and hasattr(value, "_fields"):
        items += enumerate(value)  # TensorFlow knows them by both.
    if functions and isinstance(value, Trackable):
        names = {
            name for base in type(value).__mro__ for name, x in vars(base).items() if is_function(x)
        }
        methods = [(name, getattr(value, name)) for name in sorted(names - dict(items).keys())]
        items += [(name, method) for name, method in methods if is_function(method)]
    return [
        (str(key) if _is_name(key) else _NoName(id(key)), child)
        for key, child in items
        if type(child) not in PLAIN
        and not isinstance(child, TensorSignatures)
        and (_is_saved(child) or isinstance(child, set | frozenset) or children(child) is not None)
    ]


def _without_plain_containers(found: list[Tracked]) -> list[Tracked]:
    parents: list[list[int]] = [[] for _ in found]
    for position, (_, _, edges) in enumerate(found):
        for child in edges.values():
            parents[child].append(position)
    pending = [
        position
        for position, (value, _, _) in enumerate(found)
        if _is_saved(value) or (isinstance(value, list | Mapping) and not value)
    ]
    kept = {0, *pending}
    for position in pending:
        pending += set(parents[position]) - kept
        kept.update(parents[position])
    moved = {old: new for new, old in enumerate(sorted(kept))}
    return [
        found[old]._replace(
            children={k: moved[x] for k, x in found[old].children.items() if x in kept}
        )
        for old in moved
    ]


def checkpoint_key(path: ObjectPath, attribute: str) -> str:
    escaped = (name.replace(".", "..").replace("/", ".S") for name in path)
    return f"{'/'.join(escaped)}/.ATTRIBUTES/{attribute}"


def path_text(path: ObjectPath) -> str:
    return repr("/".join(path)) if path else "the root"
