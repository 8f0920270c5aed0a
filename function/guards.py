"""The attributes of a traced function's object arguments, so that a change makes a new trace."""

from __future__ import annotations

import contextlib
import functools
import sys
import types
from collections.abc import Hashable, Iterable, Iterator, Mapping
from typing import Any

from ..graph.tensor import Operand
from ..schemas.errors import InvalidArgumentError
from . import containers
from .module import Module
from .values import PLAIN, ValueKey, attributes_of, value_key

State = tuple[tuple[Any, Hashable], ...]
"""A key for each value, under its path: an argument's name, or a pair of a path and a step."""

_PACKAGE = __name__.partition(".")[0]
_READS_ANY = frozenset(("getattr", "vars", "__dict__", "asdict", "astuple", "attrgetter"))
_CONSTRUCTORS = frozenset(("__init__", "__new__", "__post_init__", "__setstate__", "__repr__"))


class Guard:
    """Follows only the attributes that the function's code may read.

    Those are the ones that it names, or that a function or method which it names does. So a
    counter or a history that only the training loop touches causes no new trace.
    """

    def __init__(self, function: Any) -> None:
        self._function = function
        self._names: set[str] = set()
        self._classes: set[type] = set()
        self._codes: set[types.CodeType] = set()
        self._settled = 0, 0

    def state(self, roots: Iterable[tuple[str, Any]]) -> State:
        """What these named objects hold now."""
        roots = list(roots)
        if not self._codes:
            self._read(self._function)
        while True:
            known = len(self._codes), len(self._classes)
            state = tuple(self._walk(roots))
            if known == self._settled == (len(self._codes), len(self._classes)):
                return state
            self._read_methods()
            self._settled = len(self._codes), len(self._classes)

    def _walk(self, roots: list[tuple[Any, Any]]) -> Iterator[tuple[Any, Hashable]]:
        names, pending = self._names, list(roots)
        seen: dict[int, int] = {}
        reads_any = not names.isdisjoint(_READS_ANY)
        for position, (path, value) in enumerate(pending):  # It grows as more is found.
            kind: Any = type(value)
            if kind in PLAIN or kind is float or isinstance(value, Operand):
                yield path, value_key(value)
                continue
            if id(value) in seen:
                yield path, seen[id(value)]
                continue
            seen[id(value)], held = position, {}
            if issubclass(kind, dict):
                keys = tuple(map(value_key, value))
                yield path, ValueKey(kind, keys)
                pending += [
                    ((path, (k,)), x) for k, (_, x) in zip(keys, value.items(), strict=True)
                ]
            elif isinstance(value, containers.SEQUENCES):
                yield path, ValueKey(kind, f"{len(value)} items")
                pending += [((path, (index,)), x) for index, x in enumerate(value)]
            elif position >= len(roots):
                yield path, _key(value)
            if kind is types.MethodType:
                self._read(value.__func__)
                pending.append((path, value.__self__))
            elif kind is functools.partial:
                pending.append((path, (value.func, value.args, value.keywords)))
            elif kind is types.FunctionType or hasattr(kind, "get_concrete_function"):
                self._read(value)
            elif _has_state(kind):
                self._classes.add(kind)
                held = attributes_of(value)
            is_whole = reads_any or (held and isinstance(value, Mapping))
            pending += [((path, k), x) for k, x in held.items() if is_whole or k in names]

    def _read_methods(self) -> None:
        count = -1
        while count != len(self._codes) + len(self._classes):
            count = len(self._codes) + len(self._classes)
            bases = {base for kind in list(self._classes) for base in kind.__mro__}
            for name, member in [pair for base in bases for pair in vars(base).items()]:
                is_implicit = name.startswith("__") and name not in _CONSTRUCTORS
                if is_implicit or name in self._names:
                    self._read(member)

    def _read(self, function: Any) -> None:
        """Learn the names in a function, and in the user's functions that it refers to."""
        pending, seen = [function], set()
        for item in pending:
            if id(item) in seen or type(item) in PLAIN:
                continue
            seen.add(id(item))
            if isinstance(item, property):
                pending.append(item.fget)
            elif isinstance(item, functools.partial | functools.cached_property):
                pending.append(item.func)
            elif isinstance(item, types.MethodType | staticmethod | classmethod):
                pending.append(item.__func__)
            elif isinstance(item, types.FunctionType):
                pending += self._referents(item)
            elif hasattr(type(item), "get_concrete_function"):
                pending.append(getattr(item, "python_function", None))
            elif _has_state(kind := item if isinstance(item, type) else type(item)):
                self._classes.add(kind)

    def _referents(self, function: types.FunctionType) -> list[Any]:
        found = [getattr(function, "__wrapped__", None)]
        for cell in function.__closure__ or ():
            with contextlib.suppress(ValueError):  # The cell is empty.
                found.append(cell.cell_contents)
        if function.__code__ in self._codes or not _is_users(function.__globals__.get("__name__")):
            return found
        codes, names = [function.__code__], set[str]()
        for code in codes:
            codes += [x for x in code.co_consts if isinstance(x, types.CodeType)]
            names.update(code.co_names, [x for x in code.co_consts if isinstance(x, str)])
        self._names |= names
        self._codes.add(function.__code__)
        found += [function.__globals__.get(name) for name in names]
        modules = [x for x in found if isinstance(x, types.ModuleType) and _is_users(x.__name__)]
        return found + [vars(module).get(name) for module in modules for name in names]


def _key(value: Any) -> Hashable:
    try:
        return value_key(value)
    except InvalidArgumentError:  # It has no identity to hold weakly, so its contents stand for it.
        return ValueKey(type(value), bytes(value) if isinstance(value, bytearray) else None)


def _is_users(module: str | None) -> bool:
    package = (module or "").partition(".")[0]
    return package not in sys.stdlib_module_names and package not in (_PACKAGE, "numpy")


@functools.lru_cache(maxsize=256)
def _has_state(kind: Any) -> bool:
    is_namespace = kind.__name__ in ("Namespace", "SimpleNamespace", "UserDict")
    is_namespace = is_namespace or issubclass(kind, Module)
    return not issubclass(kind, type) and (is_namespace or _is_users(kind.__module__))


def may_have_state(leaf: Any) -> bool:
    kind: Any = type(leaf)
    return kind is types.MethodType or kind is functools.partial or _has_state(kind)


def path_text(path: Any) -> str:
    steps = []
    while isinstance(path, tuple):
        path, step = path
        steps.append(f".{step}" if isinstance(step, str) else f"[{step[0]!r}]")
    return str(path) + "".join(reversed(steps))
