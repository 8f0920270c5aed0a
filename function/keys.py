"""The cache key of a traced function's call."""

from __future__ import annotations

import functools
import weakref
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from ..graph.tensor import EagerTensor, Operand, Tensor
from ..schemas import dtypes
from ..schemas.shapes import Shape
from . import guards, nest
from .specs import TensorSpec
from .values import PLAIN, ObjectKey, OperandKey, ValueKey, value_key
from .variable import Variable

_MOST_ATTRIBUTES_SHOWN = 3


class TensorKey(NamedTuple):
    dtype: dtypes.DType
    dims: tuple[int | None, ...] | None

    def __repr__(self) -> str:
        return f"{self.dtype}{Shape(self.dims)}"


class CallKey(NamedTuple):
    structure: nest.Structure
    leaves: tuple[Hashable, ...]
    state: guards.State = guards.NO_STATE

    def when_obsolete(self, callback: Callable[[Any], object]) -> list[Any]:
        """Call back when an object that the key refers to dies. Returns the weak references."""
        found: list[Any] = [*self.leaves, *(key for _, key in self.state.entries)]
        for item in found:  # It grows as keys within keys are found.
            found += item if isinstance(item, tuple) else ()
        targets = [x.reference() for x in found if type(x) is ObjectKey]
        targets += [x[1]() for x in found if type(x) is OperandKey]
        return [weakref.ref(target, callback) for target in targets if target is not None]


def key_of(leaf: Any) -> Hashable:
    """Make a cache key: tensors count by dtype and shape, and Python values by type and value."""
    kind: Any = type(leaf)
    if kind is EagerTensor:
        return TensorKey(leaf.dtype, leaf.array.shape)
    if kind in PLAIN:
        return ValueKey(kind, leaf)
    if isinstance(leaf, np.ndarray | np.generic):
        return TensorKey(dtypes.of_numpy(leaf.dtype), leaf.shape)
    if isinstance(leaf, Tensor | TensorSpec):
        return TensorKey(leaf.dtype.base, leaf.shape.dims)
    if isinstance(leaf, Operand) and not isinstance(leaf, Variable):  # A writable array.
        return TensorKey(leaf.dtype, leaf.shape.dims)
    return value_key(leaf)


def relaxed(key: CallKey, known: Iterable[CallKey]) -> CallKey:
    """A known key that covers this one, or else one that covers all that differ only in sizes."""
    similar = [other for other in known if _without_sizes(other) == _without_sizes(key)]
    covering = [other for other in similar if _generalized(other, key) == other]
    return covering[-1] if covering else functools.reduce(_generalized, similar, key)


def _without_sizes(key: CallKey) -> CallKey:
    leaves = (
        TensorKey(x.dtype, (None,) * len(x.dims)) if type(x) is TensorKey and x.dims else x
        for x in key.leaves
    )
    return key._replace(leaves=tuple(leaves))


def _generalized(key: CallKey, other: Any) -> CallKey:
    leaves = (
        TensorKey(x.dtype, Shape(x.dims).generalize(Shape(y.dims)).dims)
        if type(x) is TensorKey
        else x
        for x, y in zip(key.leaves, other.leaves, strict=True)
    )
    return key._replace(leaves=tuple(leaves))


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
    if not found:
        held = dict(old.state.entries)
        found = [
            f"{guards.path_text(path)} changed from {held.get(path, 'nothing')} to {key!r}"
            for path, key in new.state.entries
            if path not in held or held[path] != key
        ][:_MOST_ATTRIBUTES_SHOWN]
    return found
