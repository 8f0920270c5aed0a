"""What the arms of a branch and the body of a loop have in common while they are traced."""

from __future__ import annotations

import contextlib
from collections.abc import Iterable, Sequence
from types import CellType
from typing import Any, NamedTuple

from ...graph.operation import GraphTensor, Operation
from ...graph.seam import OpType
from ...graph.tensor import Tensor
from ...schemas.attrs import Attrs
from .. import nest
from ..portability import Block
from ..variable import Variable
from .analysis import NO_NAMES, Analysis, Names, Site
from .operands import holds_symbolic
from .scope import ConversionError, Scope
from .state import MISSING, Attribute, Cell, Contents, Global, Item, Slot, Snapshot

Changes = dict[Slot, tuple[Any, Any]]
BROADCASTING = frozenset(("AddV2", "Sub", "Mul", "RealDiv", "Maximum", "Minimum"))
_SAME_TYPED = BROADCASTING | {"Less", "LessEqual", "Greater", "GreaterEqual", "Equal", "NotEqual"}


class Jumps(NamedTuple):
    """The jumps that were met inside regions. Each flag is a bool, or a tensor of one."""

    skip: Any = False
    """Any jump: the following statements do not run."""
    stop: Any = False
    """A break or a return: the innermost loop ends."""
    returned: Any = False
    result: Any = None
    needed: Names = NO_NAMES
    """The variables that are live where the breaks and continues lead."""


class Variables:
    """The state of one call of a converted function."""

    def __init__(
        self,
        scope: Scope,
        cells: dict[str, CellType],
        free: Names,
        module: dict[str, Any],
        analysis: Analysis,
        filename: str,
    ) -> None:
        self.scope, self._cells, self._free, self._module = scope, cells, free, module
        self._arguments = [Cell.read(cell) for name, cell in cells.items() if name not in free]
        self.jumps = Jumps()
        self.filename, self.reads, self.after_return = (
            filename,
            analysis.reads,
            analysis.after_return,
        )

    def refusal(self, site: Site, problem: str, hint: str) -> ConversionError:
        return ConversionError(f"{problem}, at {self.filename}:{site.line}", hint=hint)

    def snapshot(self, names: Iterable[str], values: Any = ()) -> Snapshot:
        return Snapshot(map(self._slot, sorted(names)), self._module, values)

    def _slot(self, name: str) -> Slot:
        cell = self._cells.get(name)
        return Global(self._module, name, name) if cell is None else Cell(cell, None, name)

    def check_copies(self) -> None:
        if self.scope.copies:
            self.scope.copies.check(self.snapshot(self._cells, self._arguments), self.jumps.result)

    def is_local(self, slot: Slot) -> bool:
        return self._cells.get(slot.label) is slot.owner and slot.label not in self._free

    def outlives_trace(self, slot: Slot) -> bool:
        """Whether it is a variable from outside the traced function."""
        is_inside = self.is_local(slot) or id(slot.owner) in self.scope.cells
        return type(slot) is Global or (type(slot) is Cell and not is_inside)

    def outside(self, reached: Snapshot) -> Snapshot:
        """The state that outlives the trace."""
        roots = [slot for slot in reached.variables if self.outlives_trace(slot)]
        return Snapshot(roots, self._module, self.scope.arguments)

    def observable(
        self, changes: Changes, site: Site, reached: Snapshot, live: Names, values: Any = ()
    ) -> tuple[Changes, list[Slot]]:
        """The changes that later code may see, and those that are Python's own side effects.

        The rest are taken back, so that no tensor of the region is left behind.
        """
        found = {x: y for x, y in changes.items() if not self.is_local(x) or x.label in live}
        side_effects = []
        if others := [slot for slot in found if not self.is_local(slot)]:
            names = site.mentioned | self._free | self.reads
            shared = {name for name in names if not self.is_local(self._slot(name))}
            visible = self.snapshot(live | shared, (values, self._arguments))
            outside = self.outside(reached)
            # An object that has just created its Variables has built itself, which happens once.
            built = {id(x.owner) for x in others if _gains_variables(x, *found[x])}
            for slot in others:
                old, new = found.pop(slot)
                if holds_symbolic(new):
                    is_side_effect = False
                else:
                    is_side_effect = id(slot.owner) in built or (
                        outside.reaches(slot) and self._is_side_effect(slot, old, site)
                    )
                if is_side_effect:
                    side_effects.append(slot)
                elif type(slot) in (Cell, Global) or visible.reaches(slot) or outside.reaches(slot):
                    found[slot] = old, new
        for slot in [x for x in changes if x not in found and x not in side_effects]:
            slot.set(changes[slot][0])
        return found, side_effects

    def is_unread(self, slot: Slot) -> bool:
        return slot.label not in self.scope.reads

    def _is_side_effect(self, slot: Slot, old: Any, site: Site) -> bool:
        is_entry = isinstance(slot.owner, dict) or isinstance(slot, Attribute)
        if old is MISSING and is_entry and slot.label not in self.reads:
            return True  # A helper has filled its cache.
        if self.is_unread(slot):
            self.scope.side_effects[slot.label] = self.refusal(
                site,
                f"{slot} is read after a branch or a loop on a tensor has changed it",
                "Python changes it once, during the trace. Keep it in a Variable, or return it.",
            )
        return self.is_unread(slot)

    def give_up(self, slot: Slot, error: ConversionError) -> None:
        """A variable is unbound, so that only a read of it fails. Anything else fails now."""
        if type(slot) is not Cell or self.outlives_trace(slot):
            raise error
        slot.set(MISSING)
        self.scope.unbound[slot.label] = error

    def mutation_refusal(self, site: Site, slot: Slot, place: str) -> ConversionError:
        if type(slot) is Contents:
            hint = "Compute a tensor, and assign it to a variable."
            return self.refusal(site, f"{slot} is changed in {place} on a tensor", hint)
        return self.refusal(
            site,
            f"the {type(slot.owner).__name__} `{slot.label}` changes its length in {place} on a "
            "tensor",
            "Write to an opweave.TensorArray and stack it, or use opweave.map_fn or opweave.scan.",
        )


def _gains_variables(slot: Slot, old: Any, new: Any) -> bool:
    if type(slot) not in (Attribute, Item) or not (old is None or old is MISSING):
        return False
    return any(isinstance(leaf, Variable) for leaf in nest.flatten(new)[0])


class Region(Block):
    """The graph of one arm or body. Statements enter and leave it, so it needs no `with`."""

    def __init__(self, label: str, name: str, scope: Scope, site: Site, reached: Snapshot) -> None:
        super().__init__(label, name)
        self._shared, self._exit = scope, contextlib.ExitStack()
        self.site, self.reached = site, reached

    def open(self) -> None:
        self._exit.enter_context(self.as_default())
        self._shared.regions.append(self)
        self._exit.callback(self._shared.regions.remove, self)

    def close(self) -> None:
        self._exit.close()

    def apply(
        self, op_type: OpType, inputs: Sequence[Any], attrs: Attrs | None, name: str | None
    ) -> Operation:
        unsettled = self._shared.numbers.unsettled
        if unsettled and isinstance(op_type, str) and op_type in _SAME_TYPED and len(inputs) == 2:
            self._shared.numbers.settle(*inputs)
        op = super().apply(op_type, inputs, attrs, name)
        for tensor in op.inputs if unsettled else ():
            unsettled.pop(tensor, None)
        return op

    def adopt(self, tensor: Tensor, name: str) -> GraphTensor:
        numbers = self._shared.numbers
        numbers.unsettled.pop(tensor, None)
        adopted = super().adopt(tensor, name)
        if adopted is not tensor and numbers.tensors:
            numbers.add_if_number(adopted, [tensor])
        return adopted
