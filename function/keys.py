"""What tells one call of a traced function from another."""

from __future__ import annotations

import inspect
import weakref
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np

from ..graph.tensor import EagerTensor, Tensor
from ..schemas import dtypes
from ..schemas.errors import InvalidArgumentError
from ..schemas.shapes import Shape
from . import nest
from .specs import TensorSpec
from .variable import Variable

_PLAIN = (int, str, bytes, bool, type(None))


class TensorKey(NamedTuple):
    dtype: dtypes.DType
    dims: tuple[int | None, ...] | None

    def __repr__(self) -> str:
        return f"{self.dtype}{Shape(self.dims)}"


class _ValueKey(NamedTuple):
    kind: type
    value: Hashable

    def __repr__(self) -> str:
        return str(self.value) if self.kind in (float, complex) else f"{self.value!r:.60}"


class _ObjectKey:
    """Stands for one object without keeping it alive."""

    __slots__ = ("_identity", "_kind", "reference")

    def __init__(self, target: Any) -> None:
        self._identity, self._kind = id(target), type(target).__name__
        self.reference = weakref.ref(target)

    def __eq__(self, other: object) -> bool:
        return type(other) is _ObjectKey and self.reference() is other.reference() is not None

    def __hash__(self) -> int:
        return self._identity

    def __repr__(self) -> str:
        return f"<{self._kind} at {self._identity:#x}>"


class CallKey(NamedTuple):
    structure: nest.Structure
    leaves: tuple[Hashable, ...]

    def when_obsolete(self, callback: Callable[[Any], object]) -> list[Any]:
        """Weak references that call back when an object that it stands for dies."""
        found: list[Any] = list(self.leaves)
        for item in found:  # It grows as keys within keys are found.
            found += item if isinstance(item, tuple | frozenset) else ()
        return [weakref.ref(x.reference(), callback) for x in found if type(x) is _ObjectKey]


def key_of(leaf: Any) -> Hashable:
    """Tensors count by type and shape, and Python's values by type and value."""
    kind: Any = type(leaf)
    if kind is EagerTensor:
        return TensorKey(leaf.dtype, leaf.array.shape)
    if kind in _PLAIN:
        return _ValueKey(kind, leaf)
    if isinstance(leaf, np.ndarray | np.generic):
        return TensorKey(dtypes.of_numpy(leaf.dtype), leaf.shape)
    if isinstance(leaf, Tensor | TensorSpec):
        return TensorKey(leaf.dtype.base, leaf.shape.dims)
    if isinstance(leaf, float | complex):
        return _ValueKey(kind, repr(leaf))  # Tells -0.0 from 0.0, and makes NaN equal itself.
    if isinstance(leaf, set | frozenset):
        return _ValueKey(kind, frozenset(map(key_of, leaf)))
    if kind is slice:
        return _ValueKey(kind, tuple(map(key_of, (leaf.start, leaf.stop, leaf.step))))
    if inspect.ismethod(leaf):
        return _ValueKey(kind, (_object_key(leaf.__self__), leaf.__func__))
    is_value = kind.__eq__ is not object.__eq__ and kind.__hash__ and not isinstance(leaf, Variable)
    return _ValueKey(kind, leaf) if is_value else _object_key(leaf)


def _object_key(target: Any) -> Hashable:
    try:
        return _ObjectKey(target)
    except TypeError:
        if isinstance(target, Hashable):
            return _ValueKey(type(target), target)
        raise InvalidArgumentError(
            f"a traced function cannot tell whether a {type(target).__name__} has changed",
            hint="Pass a tensor, an array or an immutable value.",
        ) from None


def path_text(path: Sequence[Any], names: Sequence[str]) -> str:
    """An argument, or a part of one, as the caller would write it."""
    return names[path[0]] + "".join(f"[{key!r}]" for key in path[1:])


def differences(old: CallKey, new: CallKey, names: Sequence[str]) -> list[str]:
    assert old.structure and new.structure
    found = []
    before = dict(zip(nest.paths(old.structure), old.leaves, strict=True))
    for index, (a, b) in enumerate(
        zip(old.structure.children, new.structure.children, strict=True)
    ):
        if a != b:
            found.append(f"{names[index]} changed from {nest.describe(a)} to {nest.describe(b)}")
            before = {path: key for path, key in before.items() if path[0] != index}
    for path, key in zip(nest.paths(new.structure), new.leaves, strict=True):
        if before.get(path, key) != key:
            found.append(f"{path_text(path, names)} changed from {before[path]!r} to {key!r}")
    return found
