"""Snapshots of the Python state that a branch or a loop can reach, to find what it changes."""

from __future__ import annotations

import collections
import dis
import functools
import operator
import types
import zlib
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from ...graph.tensor import Operand
from ..guards import may_have_state
from ..values import attributes_of
from .source import is_users_module, nested_codes

MISSING: Any = type("Missing", (), {"__repr__": lambda _: "no value"})()
"""The value of an unbound variable, or of an attribute or an item that is not there."""
_ATOMS = frozenset((int, float, complex, bool, str, bytes, type(None)))
_MOST_CHECKED_BYTES = 1 << 20
_SEQUENCES = (list, collections.deque)


class Slot:
    """A place that holds one value. `label` is the last name on the way to it."""

    def __init__(self, owner: Any, key: Any, label: str) -> None:
        self.owner, self.key, self.label = owner, key, label

    def __hash__(self) -> int:
        return hash((id(self.owner), self.key))

    def __eq__(self, other: Any) -> bool:
        return (
            type(other) is type(self) and self.owner is other.owner and (self.key,) == (other.key,)
        )

    def __str__(self) -> str:
        return f"`{self.label}`"

    def get(self) -> Any:
        return self.read(self.owner).get(self.key, MISSING)

    @staticmethod
    def read(owner: Any) -> dict[Any, Any]:
        """A copy of what the owner holds."""
        raise NotImplementedError

    def set(self, value: Any) -> None:
        raise NotImplementedError


class Cell(Slot):
    """A local or nonlocal variable."""

    @staticmethod
    def read(owner: types.CellType) -> dict[Any, Any]:
        try:
            return {None: owner.cell_contents}
        except ValueError:
            return {}

    def set(self, value: Any) -> None:
        if value is MISSING:
            del self.owner.cell_contents
        else:
            self.owner.cell_contents = value


class Attribute(Slot):
    @staticmethod
    def read(owner: Any) -> dict[Any, Any]:
        return attributes_of(owner)

    def __str__(self) -> str:
        return f"the attribute `{self.key}` of a {type(self.owner).__name__}"

    def set(self, value: Any) -> None:
        if value is not MISSING:
            object.__setattr__(self.owner, self.key, value)
        elif self.get() is not MISSING:
            object.__delattr__(self.owner, self.key)


class StaticAttribute(Attribute):
    """An attribute of a class or a module."""

    def __str__(self) -> str:
        return f"`{self.owner.__name__}.{self.key}`"

    def set(self, value: Any) -> None:
        if value is not MISSING:
            setattr(self.owner, self.key, value)
        elif self.get() is not MISSING:
            delattr(self.owner, self.key)

    @staticmethod
    def read(owner: Any) -> dict[Any, Any]:
        return {k: v for k, v in vars(owner).items() if not k.startswith("__") or k == "__call__"}


class Item(Slot):
    @staticmethod
    def read(owner: Any) -> dict[Any, Any]:
        return dict(dict.items(owner) if isinstance(owner, dict) else enumerate(owner))

    def __str__(self) -> str:
        return f"item {self.key!r} of the {type(self.owner).__name__} `{self.label}`"

    def set(self, value: Any) -> None:
        owner = self.owner
        if isinstance(owner, dict) and value is MISSING:
            owner.pop(self.key, None)
        elif value is MISSING:
            while len(owner) > self.key:
                owner.pop()
        elif isinstance(owner, dict) or self.key < len(owner):
            owner[self.key] = value
        else:
            owner.append(value)


class Global(Item):
    def __str__(self) -> str:
        return f"the global `{self.key}`"


class Contents(Slot):
    """All that a set, an array or an iterator holds. A change can be seen, but not taken back."""

    @staticmethod
    def read(owner: Any) -> dict[Any, Any]:
        if isinstance(owner, Iterator):
            place = getattr(getattr(owner, "gi_frame", None), "f_lasti", None)
            return {None: hash((operator.length_hint(owner), place))}
        if isinstance(owner, set):
            return {None: hash(frozenset(owner))}
        return {None: zlib.crc32(np.asarray(owner).tobytes())}

    def __str__(self) -> str:
        return f"the {type(self.owner).__name__} `{self.label}`"

    def set(self, value: Any) -> None:
        pass


class Snapshot:
    """The slots that can be reached from some variables and values, with what they hold now.

    It follows containers, the user's objects, and the variables of the user's functions.
    """

    def __init__(self, slots: Iterable[Slot], module: dict[str, Any], values: Any = ()) -> None:
        self._module = module
        self.variables: dict[Slot, Any] = {}
        self._holders: list[tuple[type[Slot], Any, str, dict[Any, Any]]] = []
        self.objects: dict[int, Any] = {}
        """All that was reached, by id."""
        self.stored_variables: set[str] = set()
        self.stored_attributes: set[str] = set()
        """What the functions and methods that were reached assign."""
        self._pending: list[tuple[Any, str]] = [(values, "")]
        for slot in slots:
            self._add_variable(slot)
        for value, label in self._pending:  # It grows as more is found.
            if type(value) not in _ATOMS and id(value) not in self.objects:
                self.objects[id(value)] = value
                self._visit(value, label)

    def slots(self) -> Iterator[tuple[Slot, Any]]:
        yield from self.variables.items()
        for kind, owner, label, held in self._holders:
            for key, value in held.items():
                yield kind(owner, key, _label(kind, key, label)), value

    def changes(self) -> dict[Slot, tuple[Any, Any]]:
        """The old and the new value of each slot that has changed."""
        found = {x: (old, _value(x)) for x, old in self.variables.items()}
        for kind, owner, label, before in self._holders:
            after = kind.read(owner)
            for key in before | after:
                old, new = before.get(key, MISSING), after.get(key, MISSING)
                if old is not new and not (kind is Contents and old == new):
                    found[kind(owner, key, _label(kind, key, label))] = old, new
        return {slot: pair for slot, pair in found.items() if pair[0] is not pair[1]}

    def reaches(self, slot: Slot) -> bool:
        return slot in self.variables or id(slot.owner) in self.objects

    def _add_variable(self, slot: Slot) -> None:
        if slot not in self.variables:
            self.variables[slot] = _value(slot)
            self._pending.append((self.variables[slot], slot.label))

    def _add_holder(self, kind: type[Slot], owner: Any, label: str) -> None:
        held = kind.read(owner)
        self._holders.append((kind, owner, label, held))
        if not _ATOMS.issuperset(map(type, held.values())):
            self._pending += [(x, _label(kind, key, label)) for key, x in held.items()]

    def _visit(self, value: Any, label: str) -> None:
        kind: Any = type(value)
        if issubclass(kind, Operand):
            return
        if issubclass(kind, tuple):
            self._pending += [(x, label) for x in value]
        elif issubclass(kind, (dict, *_SEQUENCES)):
            self._add_holder(Item, value, label)
        elif self._has_contents(value):
            self._add_holder(Contents, value, label)
        elif isinstance(value, type) and is_users_module(value.__module__):
            self._add_holder(StaticAttribute, value, label)
        elif kind is types.ModuleType and is_users_module(value.__name__):
            self._holders.append((StaticAttribute, value, label, StaticAttribute.read(value)))
        elif kind is types.FunctionType:
            self._visit_function(value)
        elif kind in (types.MethodType, types.BuiltinMethodType):
            self._pending += [(value.__self__, label), (getattr(value, "__func__", None), label)]
        elif kind is functools.partial:
            self._pending.append(((value.func, value.args, value.keywords), label))
        if may_have_state(value) and kind not in (types.MethodType, functools.partial):
            self._add_holder(Attribute, value, label)
            self._pending += [(base, label) for base in kind.__mro__]

    def _has_contents(self, value: Any) -> bool:
        kind = type(value)
        if kind is not np.ndarray:
            is_iterator = issubclass(kind, Iterator) and kind.__module__ == "builtins"
            return is_iterator or kind in (set, bytearray)
        # Checksums of a model's weights would slow every branch, so a large array needs a name.
        is_named = any(value is x for x in self.variables.values())
        return value.flags.writeable and (value.nbytes <= _MOST_CHECKED_BYTES or is_named)

    def _visit_function(self, function: types.FunctionType) -> None:
        code = function.__code__
        for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
            self._add_variable(Cell(cell, None, name))
        if function.__globals__ is self._module:
            for name in _operands(code, "LOAD_GLOBAL") | _operands(code, "STORE_GLOBAL"):
                self._add_variable(Global(self._module, name, name))
            self.stored_variables |= _operands(code, "STORE_DEREF") & set(code.co_freevars)
            self.stored_variables |= _operands(code, "STORE_GLOBAL")
        if code.co_name != "__init__" and is_users_module(function.__globals__.get("__name__")):
            self.stored_attributes |= _operands(code, "STORE_ATTR")


def _label(kind: type[Slot], key: Any, outer: str) -> str:
    return key if issubclass(kind, Attribute) else outer


def _value(slot: Slot) -> Any:
    return slot.owner.get(slot.key, MISSING) if type(slot) is Global else slot.get()


@functools.lru_cache(maxsize=1024)
def _operands(code: types.CodeType, opname: str) -> frozenset[str]:
    instructions = (x for nested in nested_codes(code) for x in dis.get_instructions(nested))
    return frozenset(x.argval for x in instructions if x.opname == opname)
