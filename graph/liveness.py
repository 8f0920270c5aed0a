"""Which operations of a graph with Switch and Merge may be skipped, and under what conditions."""

from __future__ import annotations

from collections.abc import Hashable, Iterable
from typing import TYPE_CHECKING, TypeAlias

from .order import MERGES, SWITCHES

if TYPE_CHECKING:
    from .operation import GraphTensor, Operation

Conditions: TypeAlias = frozenset[tuple[Hashable, int]]
"""All must hold. Each is a Switch's predicate and an output index, or else is opaque."""

ALWAYS: Conditions = frozenset()
FRAME = "_Frame"
"""The op that runs one Enter/Exit loop as a whole. Each of its outputs may be dead."""
MAYBE_DEAD = "_MaybeDead"
"""The op that passes on an input of such a loop's body."""
SOURCES_OF_DEATH = SWITCHES | {FRAME, MAYBE_DEAD}


class Liveness:
    """The conditions under which each operation runs. Add operations in topological order."""

    def __init__(self, operations: Iterable[Operation] = ()) -> None:
        self._conditions: dict[Operation | GraphTensor, Conditions] = {}
        for op in operations:
            if self._conditions or op.binding.spec.name in SOURCES_OF_DEATH:
                self.add(op)

    def __bool__(self) -> bool:
        """Whether anything may be dead."""
        return bool(self._conditions)

    def of(self, source: Operation | GraphTensor) -> Conditions:
        """When an operation runs, or a tensor has a value."""
        return self._conditions.get(source, ALWAYS)

    def of_all(self, sources: Iterable[Operation | GraphTensor]) -> Conditions:
        return ALWAYS.union(*map(self.of, sources)) if self._conditions else ALWAYS

    def add(self, op: Operation) -> None:
        kind = op.binding.spec.name
        if not (self._conditions or kind in SOURCES_OF_DEATH) or kind == "ControlTrigger":
            return
        if kind in MERGES:
            conditions = _either([self.of(tensor) for tensor in op.inputs], op)
        elif kind == MAYBE_DEAD:
            conditions = frozenset({(op, 0)})
        else:
            conditions = self.of_all((*op.inputs, *op.control_inputs))
        if conditions:
            self._conditions.update(dict.fromkeys((op, *op.outputs), conditions))
        if kind in SWITCHES and len(op.inputs) == 2 and not op.defect:
            for tensor in op.outputs:
                self._conditions[tensor] = conditions | {(op.inputs[1], tensor.index)}
        elif kind == FRAME:
            self._conditions.update({x: frozenset({(op, x.index)}) for x in op.outputs})


def _either(alternatives: list[Conditions], merge: Operation) -> Conditions:
    if not alternatives or not all(alternatives):
        return ALWAYS
    common = frozenset.intersection(*alternatives)
    rest = [conditions - common for conditions in alternatives]
    if not all(rest):
        return common
    if len(rest) == 2 and len(rest[0]) == len(rest[1]) == 1:
        ((first, _),), ((second, _),) = rest
        if first is second and hasattr(first, "dtype"):  # The two sides of one predicate.
            return common
    return common | {(merge, 0)}
