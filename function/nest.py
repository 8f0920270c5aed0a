"""Nested containers, as a structure and its leaves.

A mapping's leaves come in the order of its sorted keys, as in TensorFlow, so the leaves of two
mappings with the same keys correspond. The structure remembers the mapping's own order.
"""

from __future__ import annotations

import functools
import types
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, NamedTuple, TypeAlias

from ..graph.tensor import Operand, Tensor, refusal
from ..schemas.errors import InvalidArgumentError
from . import containers
from .values import Fixed


class _Node(NamedTuple):
    kind: Any
    keys: tuple[Any, ...] | None
    """None for a plain sequence. A key that is no string is wrapped in Fixed."""
    children: tuple[Structure, ...]
    """The items, and then the attributes."""
    order: tuple[int, ...] | None = None
    """For a mapping, the positions in `keys` in the order in which it iterates."""
    attributes: tuple[str, ...] = ()
    detail: Any = None
    """As in `containers.Parts`. Where `kind` is Fixed, the value that stands in place of a leaf."""


Structure: TypeAlias = _Node | None
"""None stands for a leaf. Structures are hashable, and equal when they nest and iterate alike."""

_TEXT = frozenset([str])
_LOOSE_KINDS: dict[type, type] = {list: tuple, containers.UnorderedDict: dict}
_is_container = functools.lru_cache(maxsize=256)(containers.is_container)


def flatten(
    value: Any, *, all_attributes: bool = False, opaque: tuple[type, ...] = ()
) -> tuple[list[Any], Structure]:
    """The leaves of a value, and how they nest.

    In the attributes that a container has besides its items or fields, only tensors and arrays
    are leaves, and the structure keeps the rest as it is. With `all_attributes`, all are leaves.
    So are containers of the `opaque` types.
    """
    leaves: list[Any] = []
    try:
        return leaves, _flatten(value, leaves, all_attributes, False, opaque)
    except RecursionError:
        raise InvalidArgumentError(
            f"a {type(value).__name__} holds a container that contains itself, or nests too deeply"
        ) from None


def _flatten(value: Any, leaves: list[Any], is_all: bool, is_fixed: bool, opaque: Any) -> Structure:
    kind: Any = type(value)
    if kind is tuple or kind is list:
        nodes = tuple([_flatten(x, leaves, is_all, is_fixed, opaque) for x in value])
        return tuple.__new__(_Node, (kind, None, nodes, None, (), None))  # Every call comes here.
    if not _is_container(kind) or kind in opaque:
        if is_fixed and not (hasattr(kind, "dtype") and hasattr(kind, "shape")):
            return _Node(Fixed, None, (), detail=Fixed(value))
        leaves.append(value)
        return None
    if kind is dict and _TEXT.issuperset(map(type, value)):
        names = tuple(sorted(value))
        nodes = tuple([_flatten(value[name], leaves, is_all, is_fixed, opaque) for name in names])
        return _Node(dict, names, nodes, _order(tuple(value)))
    kind, keys, items, attributes, detail = containers.take_apart(value)
    order = None
    if keys is not None and issubclass(kind, Mapping | types.SimpleNamespace):
        ranks = [sort_key(key) for key in keys]
        positions = sorted(range(len(keys)), key=ranks.__getitem__)
        order = tuple(sorted(range(len(keys)), key=positions.__getitem__))
        items = [items[i] for i in positions]
        keys = tuple([keys[i] if type(keys[i]) is str else Fixed(keys[i]) for i in positions])
    children = [_flatten(item, leaves, is_all, is_fixed, opaque) for item in items]
    names = tuple(sorted(attributes))
    children += [_flatten(attributes[name], leaves, is_all, not is_all, opaque) for name in names]
    return _Node(kind, keys, tuple(children), order, names, detail)


@functools.lru_cache(maxsize=256)
def _order(names: tuple[str, ...]) -> tuple[int, ...]:
    positions = {name: index for index, name in enumerate(sorted(names))}
    return tuple([positions[name] for name in names])


def sort_key(key: Any) -> tuple[str, Any]:
    """Sorts keys as Python does where they can be compared, and else by type and text."""
    if isinstance(key, str):
        return "str", key
    if isinstance(key, int | float):
        return "number", key
    if isinstance(key, tuple):
        return "tuple", [sort_key(part) for part in key]
    if isinstance(key, Operand) and not isinstance(key, Tensor):
        return "variable", key.name  # type: ignore[attr-defined]  # Its text shows its value.
    return f"{type(key).__name__} object", key if type(key) is bytes else str(key)


def _item_keys(node: _Node) -> list[Any]:
    if node.keys is None:
        return list(range(len(node.children) - len(node.attributes)))
    return [key.value if type(key) is Fixed else key for key in node.keys]


def flatten_like(structure: Structure, value: Any) -> list[Any]:
    """The parts of `value` at the structure's leaves, which may be lists of numbers."""
    if structure is None:
        return [value]
    if (items := _matched(structure, value)) is None:
        given = repr(value) if structure.kind is Fixed else describe(flatten(value)[1])
        raise InvalidArgumentError(f"should nest like {describe(structure)}, but is {given}")
    return [x for pair in zip(structure.children, items, strict=True) for x in flatten_like(*pair)]


def _matched(node: _Node, value: Any) -> list[Any] | None:
    """What `value` has for each of the node's children, if it has the same keys."""
    if node.kind is Fixed:
        return [] if Fixed(value) == node.detail else None
    if not _is_container(type(value)):  # type: ignore[arg-type]
        return None
    parts, keys = containers.take_apart(value), _item_keys(node)
    if len(parts.items) != len(keys):
        return None
    if parts.keys is None or (node.keys is None and isinstance(value, tuple)):
        if node.order is not None:
            return None
        items = list(parts.items)
    elif node.keys is not None and set(parts.keys) == set(keys):
        entries = dict(zip(parts.keys, parts.items, strict=True))
        items = [entries[key] for key in keys]
    else:
        return None
    if parts.attributes.keys() == set(node.attributes):
        return items + [parts.attributes[name] for name in node.attributes]
    # A plain tuple, list or dict may stand for a container whose attributes hold no leaves.
    rest = node.children[len(keys) :]
    if type(value) in (tuple, list, dict) and not any(map(paths, rest)):
        return items + [pack(child, ()) for child in rest]
    return None


def pack(structure: Structure, leaves: Iterable[Any]) -> Any:
    return _pack(structure, iter(leaves))


def _pack(structure: Structure, leaves: Iterator[Any]) -> Any:
    if structure is None:
        return next(leaves)
    kind, _, children, order, names, detail = structure
    items = [_pack(child, leaves) for child in children]
    if kind is tuple or kind is list:
        return kind(items)
    if kind is Fixed:
        return detail.value
    keys = _item_keys(structure)
    if kind is dict:
        return {keys[i]: items[i] for i in order or ()}
    attributes = dict(zip(names, items[len(keys) :], strict=True))
    positions = order or range(len(keys))
    ordered = None if structure.keys is None else tuple([keys[i] for i in positions])
    return containers.build(
        containers.Parts(kind, ordered, [items[i] for i in positions], attributes, detail)
    )


def map_leaves(function: Callable[[Any], Any], value: Any) -> Any:
    leaves, structure = flatten(value)
    return pack(structure, map(function, leaves))


def paths(structure: Structure, prefix: tuple[Any, ...] = ()) -> list[tuple[Any, ...]]:
    """The keys, positions and attribute names that lead to each leaf."""
    if structure is None:
        return [prefix]
    keys = [*_item_keys(structure), *map(_Attribute, structure.attributes)]
    pairs = zip(keys, structure.children, strict=True)
    return [path for key, child in pairs for path in paths(child, (*prefix, key))]


class _Attribute(NamedTuple):
    """A step of a path, which differs from a key of the same name."""

    name: str

    def __str__(self) -> str:
        return self.name

    def __repr__(self) -> str:
        return repr(self.name)


def loosened(structure: Structure) -> Structure:
    """The same structure with lists counted as tuples, and plain dicts in no particular order."""
    if structure is None:
        return None
    kind = _LOOSE_KINDS.get(structure.kind, structure.kind)
    order = () if kind in (dict, types.SimpleNamespace) else structure.order
    children = tuple(map(loosened, structure.children))
    return structure._replace(kind=kind, children=children, order=order)


def either(first: Structure, second: Structure) -> Structure:
    """The structure of a value that has one of these two, which differ at most in order."""
    if first is None or second is None:
        return None
    is_alike = first.order == second.order and second.kind is not containers.UnorderedDict
    is_unordered = not is_alike and issubclass(first.kind, Mapping)
    if is_unordered and _LOOSE_KINDS.get(first.kind, first.kind) is not dict:
        raise refusal(
            f"{describe(first)} cannot change its order to that of {describe(second)}",
            "Give the keys the same order.",
        )
    return first._replace(
        kind=containers.UnorderedDict if is_unordered else first.kind,
        children=tuple(map(either, first.children, second.children)),
    )


def is_unchanged(structure: Structure, leaves: list[Any], value: Any) -> bool:
    """Whether a value that was packed from these leaves, with all attributes, still holds them."""
    rest = iter(leaves)

    def holds(node: Structure, part: Any) -> bool:
        if node is None:
            return part is next(rest)
        if type(part) is not node.kind:
            return False
        parts, keys = containers.take_apart(part), _item_keys(node)
        added = parts.attributes.keys() - node.attributes
        if (
            len(parts.items) != len(keys)
            or not parts.attributes.keys() >= set(node.attributes)
            or not all(_is_cache(node.kind, name) for name in added)
        ):
            return False
        order = node.order or range(len(keys))
        if parts.keys is not None and [*map(Fixed, parts.keys)] != [Fixed(keys[i]) for i in order]:
            return False
        by_position = dict(zip(order, parts.items, strict=True))
        items = [by_position[i] for i in range(len(keys))]
        return all(
            map(holds, node.children, items + [parts.attributes[x] for x in node.attributes])
        )

    return holds(structure, value)


def _is_cache(kind: type, name: str) -> bool:
    return isinstance(getattr(kind, name, None), functools.cached_property)


def ordered_like(structure: Structure, value: Any) -> Structure:
    """The structure, with each mapping in the order of the one at its place in `value`."""
    if structure is None or (items := _matched(structure, value)) is None:
        return structure
    order = structure.order
    if order:
        positions = {key: index for index, key in enumerate(_item_keys(structure))}
        order = tuple(positions[key] for key in containers.take_apart(value).keys or ())
    children = tuple(map(ordered_like, structure.children, items))
    return structure._replace(children=children, order=order)


def describe(structure: Structure) -> str:
    """As Python would write it, with * for each leaf."""
    if structure is None:
        return "*"
    kind, keys, children, order, names, detail = structure
    if kind is Fixed:
        return repr(detail)
    texts = [describe(child) for child in children]
    count = len(texts) - len(names)
    if keys is None:
        items = texts[:count]
    elif order is not None and issubclass(kind, Mapping):
        items = [f"{keys[i]!r}: {texts[i]}" for i in order]
    else:
        items = [f"{keys[i]}={texts[i]}" for i in order or range(count)]
    listed = ", ".join(items + [f"{k}={x}" for k, x in zip(names, texts[count:], strict=True)])
    brackets = {tuple: "({},)" if count == 1 else "({})", list: "[{}]", dict: "{{{}}}"}
    return brackets[kind].format(listed) if kind in brackets else f"{kind.__name__}({listed})"
