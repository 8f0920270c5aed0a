"""Take one container apart, and build another of its type without running its constructor.

A constructor has seen the real values. It might not expect tensors, or might change them again.
"""

from __future__ import annotations

import collections
import dataclasses
import types
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, NoReturn

from ..graph.tensor import refusal
from .values import attributes_of

_CACHED_HASH = "_attrs_cached_hash"
SEQUENCES = (tuple, list, collections.deque)
_COLLECTIONS = (*SEQUENCES, Mapping, collections.UserList, types.SimpleNamespace)


class Parts(NamedTuple):
    kind: Any
    keys: tuple[Any, ...] | None
    """A mapping's keys or a record's fields. None for a plain sequence."""
    items: Sequence[Any]
    attributes: dict[str, Any]
    """What the instance holds besides its items."""
    detail: Any = None
    """A deque's maxlen, or the name of the attribute that holds the items."""


class UnorderedDict(dict[Any, Any]):
    """A dict that branches, or a loop and its start, fill in different orders."""

    def _refuse(self) -> NoReturn:
        raise refusal(
            "the order of this dict's entries depends on a branch or a loop",
            "Look them up by key, or give the keys the same order everywhere.",
        )

    __iter__ = __reversed__ = keys = values = items = popitem = _refuse

    def copy(self) -> UnorderedDict:
        return UnorderedDict(dict.items(self))

    def __reduce__(self) -> tuple[Any, ...]:
        return UnorderedDict, (list(dict.items(self)),)


def is_container(kind: type) -> bool:
    is_record = hasattr(kind, "__dataclass_fields__") or hasattr(kind, "__attrs_attrs__")
    return is_record or issubclass(kind, _COLLECTIONS)


def take_apart(value: Any) -> Parts:
    kind, attributes = type(value), attributes_of(value)
    for base in SEQUENCES:
        if issubclass(kind, base):
            items, maxlen = list(base.__iter__(value)), getattr(value, "maxlen", None)
            limit = maxlen if base is collections.deque else None
            return Parts(kind, getattr(kind, "_fields", None), items, attributes, limit)
    if isinstance(value, collections.UserList):
        return Parts(kind, None, attributes.pop("data"), attributes, "data")
    if isinstance(value, Mapping):
        return _mapping_parts(value, attributes)
    if isinstance(value, types.SimpleNamespace):
        return Parts(kind, tuple(attributes), list(attributes.values()), {})
    fields = getattr(kind, "__attrs_attrs__", None)
    fields = dataclasses.fields(value) if fields is None else fields
    keys = tuple(field.name for field in fields if hasattr(value, field.name))
    others = {name: item for name, item in attributes.items() if name not in keys}
    if _CACHED_HASH in others:  # It would not suit other values.
        others[_CACHED_HASH] = None
    return Parts(kind, keys, [getattr(value, key) for key in keys], others)


def _mapping_parts(value: Any, attributes: dict[str, Any]) -> Parts:
    kind: Any = type(value)
    if issubclass(kind, dict):
        entries = dict(_dict_base(kind).items(value))
        is_own_dict = getattr(value, "__dict__", None) is value
        if isinstance(value, collections.defaultdict):
            attributes["default_factory"] = value.default_factory
        others, detail = ({}, "__dict__") if is_own_dict else (attributes, None)
        return Parts(kind, tuple(entries), list(entries.values()), others, detail)
    for name, entries in attributes.items():
        if type(entries) is dict and entries.keys() == set(value):
            del attributes[name]
            return Parts(kind, tuple(entries), list(entries.values()), attributes, name)
    # It computes its entries, or keeps them where they cannot be replaced.
    kind = kind if kind is types.MappingProxyType else dict
    return Parts(kind, tuple(value), list(value.values()), {})


def _dict_base(kind: type) -> Any:
    return collections.OrderedDict if issubclass(kind, collections.OrderedDict) else dict


def build(parts: Parts) -> Any:
    kind, keys, items, attributes, detail = parts
    entries = dict(zip(keys, items, strict=True)) if keys else {}
    instance: Any
    if kind is types.MappingProxyType:
        return types.MappingProxyType(entries)
    if issubclass(kind, tuple):
        try:
            instance = tuple.__new__(kind, items)
        except TypeError:  # It is written in C, as time.struct_time is.
            instance = kind(items)
    elif issubclass(kind, list):
        list.extend(instance := list.__new__(kind), items)
    elif issubclass(kind, collections.deque):
        collections.deque.__init__(instance := collections.deque.__new__(kind), items, detail)
    elif issubclass(kind, dict):
        instance, base = dict.__new__(kind), _dict_base(kind)
        for key, item in entries.items():
            base.__setitem__(instance, key, item)
        attributes = {detail: instance} if detail else attributes
    else:
        is_namespace = issubclass(kind, types.SimpleNamespace)
        instance = (types.SimpleNamespace if is_namespace else object).__new__(kind)
        held = {detail: items if keys is None else entries} if detail else entries
        attributes = {**held, **attributes}
    for name, item in attributes.items():
        object.__setattr__(instance, name, item)
    return instance
