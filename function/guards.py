"""The attributes of a traced function's object arguments, so that a change makes a new trace."""

from __future__ import annotations

import contextlib
import functools
import itertools
import opcode
import operator
import sys
import types
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from typing import Any

from ..graph.tensor import Operand
from ..schemas.errors import InvalidArgumentError
from . import containers
from .module import Module
from .snapshots import Reader, Snapshot
from .values import PLAIN, ObjectKey, ValueKey, attributes_of, slots_of, value_key
from .variable import Variable

_PACKAGE = __name__.partition(".")[0]
_READS_ANY = frozenset(("getattr", "vars", "__dict__", "asdict", "astuple", "attrgetter"))
_READS_MEMBERS = frozenset(
    ("variables", "trainable_variables", "non_trainable_variables", "submodules")
)
_CONSTRUCTORS = frozenset(("__init__", "__new__", "__post_init__", "__setstate__", "__repr__"))
_COLLECTIONS = (dict, *containers.SEQUENCES)
_MAX_SNAPSHOTS = 64
_Steps = list[tuple[Any, bool]]
_partial_parts = operator.attrgetter("func", "args", "keywords")
_IS_OP, _LOAD_CONST = opcode.opmap["IS_OP"], opcode.opmap["LOAD_CONST"]


class State:
    """A key for each value, under its path: an argument's name, or a pair of a path and a step."""

    __slots__ = ("_hash", "entries")

    def __init__(self, entries: Iterable[tuple[Any, Hashable]]) -> None:
        self.entries = tuple(entries)
        self._hash = hash(self.entries)

    def __hash__(self) -> int:
        return self._hash

    def __eq__(self, other: object) -> bool:
        return type(other) is State and self.entries == other.entries


NO_STATE = State(())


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
        self._snapshots: dict[tuple[int, ...], tuple[Snapshot, State]] = {}
        # Equal states are one object, which spares the trace cache comparing them.
        self._states: dict[State, State] = {}
        self.tests_identity = False
        """Whether the code has an `is` or an `id` that could tell two Variables apart."""

    def state(
        self, roots: list[Any], positions: list[int], names: Callable[[], list[str]]
    ) -> State:
        """What these objects, which lie at these positions among the arguments, hold now."""
        identity, snapshots = (*map(id, roots), *positions), self._snapshots
        if (last := snapshots.get(identity)) and last[0].holds(roots):
            return last[1]
        if not self._codes:
            self._read(self._function)
        while True:
            known = len(self._codes), len(self._classes)
            snapshot = Snapshot(lambda _: snapshots.pop(identity, None))
            state = State(self._walk(list(zip(names(), roots, strict=True)), snapshot))
            if known == self._settled == (len(self._codes), len(self._classes)):
                break
            self._read_methods()
            self._settled = len(self._codes), len(self._classes)
            snapshots.clear()  # They follow too few names.
        for table in (snapshots, self._states):
            if len(table) >= _MAX_SNAPSHOTS:
                table.clear()
        state = self._states.setdefault(state, state) if state.entries else NO_STATE
        snapshots[identity] = snapshot, state
        return state

    def _walk(
        self, roots: list[tuple[Any, Any]], snapshot: Snapshot
    ) -> Iterator[tuple[Any, Hashable]]:
        """Of a value that the code does not name, only the Variables and Modules in it count."""
        pending = [(path, value, True) for path, value in roots]
        seen: dict[tuple[int, bool], int] = {}
        for position, (path, value, is_named) in enumerate(pending):  # It grows as more is found.
            kind: Any = type(value)
            snapshot.visit()
            if not is_named and not _may_hold_members(value):
                snapshot.recompute(_may_hold_members, False)
            elif kind in PLAIN or kind is float or isinstance(value, Operand):
                snapshot.pin(value)
                yield path, value_key(value)
                if isinstance(value, Variable):
                    yield (path, "trainable"), value.trainable
            elif (first := seen.setdefault((id(value), is_named), position)) != position:
                snapshot.alias(first)
                yield path, first
            else:
                key = _key(value)
                if not (
                    isinstance(value, _COLLECTIONS)
                    or (type(key) is ObjectKey and snapshot.pin(value))
                ):
                    snapshot.recompute(_key, key)
                if position >= len(roots) or isinstance(value, _COLLECTIONS):
                    yield path, key
                for reader, steps in self._readers(value, is_named):
                    snapshot.expand(kind, reader)
                    for (step, is_read), item in zip(steps, reader(value) or (), strict=True):
                        pending.append((path if step is None else (path, step), item, is_read))

    def _readers(self, value: Any, is_named: bool) -> Iterator[tuple[Reader, _Steps]]:
        """How to get what a value leads to. Each step says whether the code may read its value."""
        kind: Any = type(value)
        if issubclass(kind, dict):
            yield _dict_reader(value), [((value_key(key),), is_named) for key in value]
        elif isinstance(value, containers.SEQUENCES):
            count = len(value)
            steps: _Steps = [((index,), is_named) for index in range(count)]
            yield lambda items: items if len(items) == count else None, steps
        if kind is types.MethodType:
            self._read(value.__func__)
            yield lambda method: [method.__self__], [(None, True)]
        elif kind is functools.partial:
            yield _partial_parts, [("func", True), ("args", True), ("keywords", True)]
        elif kind is types.FunctionType or hasattr(kind, "get_concrete_function"):
            self._read(value)
        elif hasattr(kind, "as_module") and not self._names.isdisjoint(_READS_MEMBERS):
            yield lambda model: [model.as_module()], [("root", False)]
        elif _has_state(kind) or not is_named:
            if is_named:
                self._classes.add(kind)
            names, held = self._names, attributes_of(value)
            is_whole = isinstance(value, Mapping) or not names.isdisjoint(_READS_ANY)
            is_searched = not is_named or (
                isinstance(value, Module) and not names.isdisjoint(_READS_MEMBERS)
            )
            steps = [(name, is_named and (is_whole or name in names)) for name in held]
            steps = [step for step in steps if step[1] or is_searched]
            yield _attribute_reader(value, [*held], [name for name, _ in steps]), steps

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
        self.tests_identity |= any(map(_tests_identity, codes))
        self._codes.add(function.__code__)
        found += [function.__globals__.get(name) for name in names]
        modules = [x for x in found if isinstance(x, types.ModuleType) and _is_users(x.__name__)]
        return found + [vars(module).get(name) for module in modules for name in names]


def _key(value: Any) -> Hashable:
    kind = type(value)
    if isinstance(value, dict):
        return ValueKey(kind, tuple(map(value_key, value)))
    if isinstance(value, containers.SEQUENCES):
        return ValueKey(kind, f"{len(value)} items")
    try:
        return value_key(value)
    except InvalidArgumentError:  # It has no identity to hold weakly, so its contents stand for it.
        return ValueKey(kind, bytes(value) if isinstance(value, bytearray) else None)


def _dict_reader(value: dict[Any, Any]) -> Reader:
    if all(type(key) is str for key in value):
        names = list(value)
        return lambda entries: entries.values() if list(entries) == names else None
    key = _key(value)
    return lambda entries: [x for _, x in entries.items()] if _key(entries) == key else None


def _attribute_reader(value: Any, held: list[str], wanted: list[str]) -> Reader:
    kind: Any = type(value)
    has_only_dict = hasattr(value, "__dict__") and not slots_of(kind)
    pick = operator.itemgetter(*wanted) if len(wanted) > 1 else lambda x: [x[y] for y in wanted]
    if has_only_dict:
        return lambda holder: pick(found) if [*(found := holder.__dict__)] == held else None
    return lambda holder: pick(found) if [*(found := attributes_of(holder))] == held else None


def _may_hold_members(value: Any) -> bool:
    """Whether it is, or may lead to, a Variable or a Module. A long list of numbers is quick."""
    kind: Any = type(value)
    if kind is list or kind is tuple:
        return any(map(_may_be_member, set(map(type, value))))
    return _may_be_member(kind)


@functools.lru_cache(maxsize=256)
def _may_be_member(kind: type) -> bool:
    is_module = issubclass(kind, Module) or hasattr(kind, "as_module")
    return is_module or issubclass(kind, Variable) or containers.is_container(kind)


def _tests_identity(code: types.CodeType) -> bool:
    """A comparison with a constant, as in `x is None`, tells no two objects apart."""
    steps = code.co_code[::2]
    pairs = itertools.pairwise(steps) if _IS_OP in steps else ()
    return "id" in code.co_names or any(b == _IS_OP and a != _LOAD_CONST for a, b in pairs)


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
