"""Module: an object that holds Variables and other Modules."""

from __future__ import annotations

import contextlib
import functools
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, TypeVar

from ..graph.nodes import is_valid_name
from ..schemas.errors import InvalidArgumentError
from ..schemas.public import public
from . import containers, nest
from .scopes import name_scope
from .values import PLAIN, attributes_of
from .variable import Variable

T = TypeVar("T")
_WORD_BREAK = re.compile(r"(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])")


class Trackable:
    """An object whose attributes a checkpoint or a SavedModel follows."""


@public(
    "__init__ name variables trainable_variables non_trainable_variables submodules",
    "name_scope with_name_scope",
)
class Module(Trackable):
    """A base class for layers and models. It finds the Variables and Modules that it holds.

    They may be attributes, or lie at any depth in the lists, tuples, dicts and dataclasses that
    are. Those containers stay the plain Python objects that were assigned.
    """

    def __init__(self, name: str | None = None) -> None:
        if name is not None:
            if not (isinstance(name, str) and name.isidentifier()):
                raise InvalidArgumentError(f"a Module's name must be an identifier, not {name!r}")
            self.name = name

    @property
    def name(self) -> str:
        """As given, or else the name of its class in snake case."""
        return getattr(self, "_name", None) or _WORD_BREAK.sub("_", type(self).__name__).lower()

    @name.setter
    def name(self, name: str) -> None:
        self._name = name

    @property
    def variables(self) -> tuple[Variable, ...]:
        """Each Variable once: its own by attribute name, and then those of each submodule."""
        return tuple([x for x in members(self) if isinstance(x, Variable)])

    @property
    def trainable_variables(self) -> tuple[Variable, ...]:
        """The trainable ones among `variables`."""
        return tuple([x for x in members(self) if isinstance(x, Variable) and x.trainable])

    @property
    def non_trainable_variables(self) -> tuple[Variable, ...]:
        """The others among `variables`."""
        return tuple([x for x in members(self) if isinstance(x, Variable) and not x.trainable])

    @property
    def submodules(self) -> tuple[Module, ...]:
        """Each Module that it holds, directly or not, once."""
        return tuple([x for x in members(self) if isinstance(x, Module)])

    @property
    def name_scope(self) -> contextlib.AbstractContextManager[str]:
        """A block whose operations are named under the Module's name."""
        return name_scope(self.name if is_valid_name(self.name) else "module")

    @staticmethod
    def with_name_scope(method: Callable[..., T]) -> Callable[..., T]:
        """Decorate a method so that it runs in `name_scope`."""

        @functools.wraps(method)
        def scoped(self: Module, /, *args: Any, **kwargs: Any) -> T:
            with self.name_scope:
                return method(self, *args, **kwargs)

        return scoped

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.name!r}>"


def children(value: Any) -> list[tuple[Any, Any]] | None:
    """A Module's attributes, or a container's items, each with its name, key or index.

    None for any other value.
    """
    kind: Any = type(value)
    if kind is list or kind is tuple:
        return _opened(enumerate(value))
    if isinstance(value, Trackable):
        return _opened(sorted(attributes_of(value).items()))
    if not _is_container(kind):
        return None
    parts = containers.take_apart(value)
    items = list(zip(parts.keys or range(len(parts.items)), parts.items, strict=True))
    if isinstance(value, Mapping):
        items.sort(key=lambda item: nest.sort_key(item[0]))
    return _opened(items + sorted(parts.attributes.items()))


def _opened(items: Iterable[tuple[Any, Any]]) -> list[tuple[Any, Any]]:
    """A loaded model counts as its root."""
    return [(key, x.as_module() if hasattr(type(x), "as_module") else x) for key, x in items]


_is_container = functools.lru_cache(maxsize=256)(containers.is_container)


def members(root: Module) -> Iterator[Any]:
    """What a Module and its submodules hold, out of its containers, in the order of tf.Module."""
    seen, modules = {id(root): root}, [root]
    while modules:
        found, pending = [], [x for _, x in reversed(children(modules.pop()) or ())]
        while pending:
            value = pending.pop()
            if type(value) in PLAIN or id(value) in seen:
                continue
            seen[id(value)] = value
            if isinstance(value, Module):
                found.append(value)
            elif (
                not isinstance(value, Variable | Trackable)
                and (items := children(value)) is not None
            ):
                pending += [x for _, x in reversed(items)]
                continue
            yield value
        modules += reversed(found)
