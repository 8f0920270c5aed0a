"""Partial constant evaluation: the elements of a tensor that constants and shapes determine."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from ..schemas import dtypes
from ..schemas.dtypes import Array
from ..schemas.errors import Error
from ..schemas.tensors import Literal, content_bytes
from .binding import Binding
from .failures import INPUT_FAULTS
from .kernels import evaluate, is_pure

if TYPE_CHECKING:
    from .facts import Fact

_MAX_ELEMENTS = 1 << 20
# Merely loading a file evaluates these, so a long chain of large values must cost little.
_MAX_BYTES = 16 << 20
_MAX_REMEMBERED_BYTES = 32 << 10
_MAX_LARGE_VALUES = 16
_MAX_PARTIAL_ELEMENTS = 512
_SIZE_TYPES = (dtypes.int32, dtypes.int64)

SHAPE_OPS = frozenset({"Shape", "ShapeN", "Size", "Rank"})

# Ops that only move elements about, and which of their inputs hold those elements. Their real
# kernel, run on a mask of the known elements, says which results are known.
_FIRST = slice(0, 1)
_MOVERS = {
    "Pack": slice(None),
    "ConcatV2": slice(0, -1),
    "Concat": slice(1, None),
    "Split": slice(1, None),
    **dict.fromkeys(("Identity", "StopGradient", "Cast", "Reshape", "ExpandDims"), _FIRST),
    **dict.fromkeys(("Squeeze", "StridedSlice", "Slice", "Unpack", "SplitV"), _FIRST),
    **dict.fromkeys(("Gather", "GatherV2", "ReverseV2", "Transpose", "Tile"), _FIRST),
}
_ARITHMETIC = frozenset(
    {"Add", "AddV2", "Sub", "Mul", "FloorDiv", "FloorMod", "Maximum", "Minimum"}
)


class Partial(NamedTuple):
    values: Array | None
    """None if nothing is known."""
    known: Array | None
    """Which of the values mean anything; None if all do."""

    @property
    def whole(self) -> Array | None:
        return self.values if self.known is None else None


_NOTHING = Partial(None, None)


def partial_value(fact: Fact) -> Partial:
    """Evaluate a fact and those it needs, remembering small ones. It does not recurse."""
    pending = [fact]
    large: list[Fact] = []
    while pending and len(large) < _MAX_LARGE_VALUES:
        top = pending[-1]
        if top.partial is None and isinstance(top.origin, tuple):
            binding, inputs, index = top.origin
            if needed := _next_needed(top, binding, inputs):
                pending.append(needed)
                continue
            try:
                top.partial = _evaluate(top, binding, inputs, index)
            except (*INPUT_FAULTS, MemoryError):
                top.partial = _NOTHING  # The failure belongs to the node, if it ever runs.
            size = 0 if top.partial.values is None else content_bytes(top.partial.values)
            if size > _MAX_BYTES:
                top.partial = _NOTHING
            elif size > _MAX_REMEMBERED_BYTES:
                large.append(top)
        pending.pop()
    for top in pending:
        top.partial = _NOTHING
    result = _settled(fact)
    for top in large:
        top.partial, top.value_was_dropped = None, True
    return result


def _settled(fact: Fact) -> Partial:
    if isinstance(fact.origin, Literal):
        try:
            return Partial(fact.origin.array, None)
        except Error:
            return _NOTHING
    return fact.partial or _NOTHING


def _may_be_partial(fact: Fact, binding: Binding) -> bool:
    name = binding.spec.name
    return fact.dtype in _SIZE_TYPES and (name in _MOVERS or name in _ARITHMETIC)


def _is_worth_evaluating(fact: Fact, binding: Binding, inputs: Sequence[Fact]) -> bool:
    return all((x.shape.size or 0) <= _MAX_ELEMENTS for x in (fact, *inputs)) and is_pure(binding)


def _next_needed(fact: Fact, binding: Binding, inputs: Sequence[Fact]) -> Fact | None:
    if binding.spec.name in SHAPE_OPS or not _is_worth_evaluating(fact, binding, inputs):
        return None
    for source in inputs:
        if isinstance(source.origin, Literal):
            continue
        if source.partial is None and source.origin is not None:
            return source
        if _settled(source).whole is None and not _may_be_partial(fact, binding):
            break
    return None


def _evaluate(fact: Fact, binding: Binding, inputs: Sequence[Fact], index: int) -> Partial:
    name = binding.spec.name
    if name in SHAPE_OPS:
        return _from_shape(name, inputs[index], fact)
    if not _is_worth_evaluating(fact, binding, inputs):
        return _NOTHING
    # Look at computed inputs first, so that weights are not decoded in vain.
    computed = (_settled(x).whole for x in inputs if not isinstance(x.origin, Literal))
    if all(value is not None for value in computed):
        arrays = [array for x in inputs if (array := _settled(x).whole) is not None]
        if len(arrays) == len(inputs):
            return Partial(evaluate(binding, arrays)[index], None)
    return _in_part(binding, inputs, index) if _may_be_partial(fact, binding) else _NOTHING


def _from_shape(name: str, source: Fact, result: Fact) -> Partial:
    shape = source.shape
    wanted = {"Size": shape.size, "Rank": shape.rank}.get(name, shape.dims)
    if wanted is None:
        return _NOTHING
    sizes = np.array(wanted, object)
    largest = np.iinfo(result.dtype.numpy).max
    known = np.array([size is not None and size <= largest for size in sizes.flat], bool)
    known = known.reshape(sizes.shape)
    return _masked(np.where(known, sizes, 1).astype(result.dtype.numpy), known)


def _in_part(binding: Binding, inputs: Sequence[Fact], index: int) -> Partial:
    name = binding.spec.name
    carriers = range(len(inputs))[_MOVERS.get(name, slice(None))]
    values, masks = [], []
    for position, source in enumerate(inputs):
        array, known = _settled(source)
        if position in carriers:
            shape = source.shape
            if source.dtype not in _SIZE_TYPES or not shape.is_fully_defined:
                return _NOTHING
            if (shape.size or 0) > _MAX_PARTIAL_ELEMENTS:
                return _NOTHING
            if array is None:
                array, known = np.ones(shape.sizes, source.dtype.numpy), np.zeros(shape.sizes, bool)
            mask = np.ones_like(array) if known is None else known.astype(array.dtype)
        elif array is None or known is not None:
            return _NOTHING
        values.append(array)
        masks.append(mask if position in carriers else array)
    result = evaluate(binding, values)[index]
    moved = np.minimum(*masks) if name in _ARITHMETIC else evaluate(binding, masks)[index]
    return _masked(result, np.asarray(moved != 0))


def _masked(values: Array, known: Array) -> Partial:
    # Unknown elements hold 1, which no later division can trip over.
    return Partial(values, None) if known.all() else Partial(np.where(known, values, 1), known)
