"""Which members of an exported class are promised to users.

The layers share much that users should not rely on, such as a graph's table of nodes. Those members
keep plain names. What `public` lists is what `dir` shows, what docs/api.md describes and what the
tests pin, and the rest may change in any release.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar

from .concurrency import import_module

C = TypeVar("C", bound=type)

_PACKAGE = __name__.partition(".")[0]
declared: dict[type, list[str]] = {}


def public(*members: str) -> Callable[[C], C]:
    """List a class's own promised members, several to a string. `__init__` counts only if listed.

    Its other special methods, and the members that its bases list, are promised with them.
    """

    def declare(cls: Any) -> Any:
        declared[cls] = " ".join(members).split()
        cls.__dir__ = _dir
        return cls

    return declare


def _dir(self: object) -> list[str]:
    names = list(object.__dir__(self))
    if type(self).__module__.partition(".")[0] != _PACKAGE:
        return names  # A user's subclass has members of its own.
    promised = {name for cls in type(self).__mro__ for name in declared.get(cls, ())}
    return [name for name in names if name in promised or name.startswith("__")]


def lazy_attributes(
    namespace: dict[str, Any], modules: Mapping[str, Sequence[str]]
) -> Callable[[str], Any]:
    """A module's `__getattr__`, which imports each name in its `__all__` on first use.

    `namespace` is its `globals()`, and `modules` gives the names that each module defines, by its
    relative path. Any other name in `__all__` is a submodule.
    """
    paths = {name: path for path, names in modules.items() for name in names}

    def find(name: str) -> Any:
        if name not in namespace["__all__"]:
            raise AttributeError(f"module {namespace['__name__']!r} has no attribute {name!r}")
        module = import_module(f".{paths.get(name, name)}", namespace["__package__"])
        namespace[name] = getattr(module, name) if name in paths else module
        return namespace[name]

    return find
