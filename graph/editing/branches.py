"""Bind placeholders to values, and remove the branches that become dead."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from typing import Any

import numpy as np

from ...schemas.dtypes import Array
from ...schemas.errors import Error, InvalidArgumentError, ShapeError
from ...schemas.tensors import Literal
from ..branching import BRANCHES, call_type, chosen_branch
from ..builder import add_constant
from ..graph import Graph
from ..operation import GraphTensor, Operation, known_value
from ..order import ENTERS, MERGES, SWITCHES, is_back_edge, needed_by
from .editor import Editor
from .regions import is_unread
from .replacing import placeholder_named
from .roles import by_name


def bind(graph: Graph, values: Mapping[Any, Any]) -> Graph:
    """A copy with these values in place of placeholders, and without the branches that die.

    A result that only a dead branch had goes with it.
    """
    editor = Editor(graph)
    for name, value in by_name(values).items():
        old = placeholder_named(editor.graph, name)
        (tensor,) = old.outputs
        try:
            literal = Literal.of(value, tensor.dtype)
            if not tensor.fact.shape.is_compatible_with(literal.shape):
                raise ShapeError(f"needs shape {tensor.fact.shape}, but got {literal.shape}")
        except Error as error:
            raise error.within(f"cannot bind {name!r}") from None
        if not is_unread(old):
            editor.ends.pop(old.name, None)
        constant = add_constant(editor.graph, literal, f"{old.name}/value", old.control_inputs).op
        constant.serial = old.serial
        editor.replace_node(old, constant)
    return without_dead_branches(editor.finish())


def without_dead_branches(graph: Graph, outputs: Collection[str] = ()) -> Graph:
    """Remove the branches that a constant predicate makes dead.

    The nodes in `outputs` must survive.
    """
    while any(_constant_selector(op) is not None for op in graph if op.name not in outputs):
        graph = _BranchFolder(graph, outputs).folded()
    return graph


def _constant_selector(op: Operation) -> Array | None:
    """The constant predicate or index of a branch, followed through other branches and loops."""
    if op.type not in SWITCHES | BRANCHES or op.defect:
        return None
    tensor, seen = op.inputs[1 if op.type in SWITCHES else 0], set()
    while (value := known_value(tensor)) is None:
        source = tensor.op
        is_invariant = source.type in ENTERS and source.attrs.get("is_constant")
        if source.defect or source in seen:
            return None
        if not (is_invariant or source.type in (*SWITCHES, "Identity")):
            return None
        tensor = source.inputs[0]
        seen.add(source)
    return None if value.ndim else value


class _BranchFolder(Editor):
    def __init__(self, graph: Graph, outputs: Collection[str]) -> None:
        super().__init__(graph)
        self._outputs = outputs
        self._dead: set[Operation | GraphTensor] = set()
        self._has_effects: dict[GraphTensor, bool] = {}
        self.ends.update(dict.fromkeys(outputs))

    def folded(self) -> Graph:
        operations = self.regions.operations
        selectors = {
            op: _constant_selector(op) for op in operations if op.name not in self._outputs
        }
        for op in operations:
            if self._is_dead(op):
                self._mark_dead(op)
            elif op.type in MERGES or op.type == "ControlTrigger":
                self._drop_dead_inputs(op)
            elif (selector := selectors.get(op)) is not None and op.type in SWITCHES:
                self._fold_switch(op, bool(selector))
            elif selector is not None:
                self._call_branch(op, selector)
        return self.finish()

    def _is_dead(self, op: Operation) -> bool:
        if op.type in MERGES:
            forward = [x for x in op.inputs if not is_back_edge(x.op, op)]
            return bool(forward) and self._dead.issuperset(forward)
        may_be_dead = op.type != "ControlTrigger"
        return may_be_dead and not self._dead.isdisjoint((*op.inputs, *op.control_inputs))

    def _mark_dead(self, op: Operation) -> None:
        if op.name in self._outputs:
            raise InvalidArgumentError(f"the output {op.name!r} is in a branch that is never taken")
        self._dead.update((op, *op.outputs))
        self.ends.pop(op.name, None)

    def _waits(self, op: Operation, condition: GraphTensor) -> list[Operation]:
        """The control inputs that a removed branch node passes on.

        What it waited for. The condition counts if it may be dead, or has effects behind it.
        """
        if condition not in self._has_effects:
            behind = needed_by([condition.op])
            self._has_effects[condition] = any(
                x.binding.spec.is_stateful or x.type in SWITCHES for x in behind
            )
        pivots = [self.pivot(condition)] if self._has_effects[condition] else []
        return [*op.control_inputs, *pivots]

    def _fold_switch(self, op: Operation, side: bool) -> None:
        data, condition = op.inputs
        live = op.outputs[side]
        if data.dtype == "bool":  # Every TensorFlow cond has pivots, whether or not they are used.
            for pivot in [x for x in live.consumers if x.type == "Identity" and is_unread(x)]:
                if pivot.name not in self._outputs and "switch_" in pivot.name:
                    self.ends.pop(pivot.name, None)
        kind = "RefIdentity" if live.dtype.is_ref else "Identity"
        new = self.add(kind, [data], op, None, self._waits(op, condition))
        self._dead.add(op.outputs[not side])
        self.redirect(live, new.outputs[0])
        self.transfer_name(op, new)

    def _drop_dead_inputs(self, op: Operation) -> None:
        controls = tuple(x for x in op.control_inputs if x not in self._dead)
        self.graph.nodes.rewire(op, op.inputs, controls)
        live = {index: x for index, x in enumerate(op.inputs) if x not in self._dead}
        if len(live) == len(op.inputs):
            return
        tensors, prefix = list(live.values()), "Ref" * op.outputs[0].dtype.is_ref
        if len(live) == 1 and not self.regions.liveness.of_all(controls):
            new = self.add(f"{prefix}Identity", tensors, op, None, controls)
        else:
            new = self.add(f"{prefix}Merge", [tensors], op, None, controls)
        if op.outputs[1].consumers:  # They expect the position that the input had.
            positions = self._constant(list(live), new)
            which = new.outputs[1] if len(new.outputs) > 1 else self._constant(0, new)
            self.redirect(op.outputs[1], self.add("Gather", [positions, which], op).outputs[0])
        self.redirect(op.outputs[0], new.outputs[0])
        self.transfer_name(op, new)

    def _constant(self, value: Any, after: Operation) -> GraphTensor:
        literal = Literal.of(np.int32(value))
        return add_constant(self.graph, literal, f"{after.name}/index", (after,))

    def _call_branch(self, op: Operation, selector: Array) -> None:
        kind = call_type(op.binding.spec.is_stateful)
        attrs = {"f": chosen_branch(op.binding, selector), "Tout": op.attrs["Tout"]}
        waits = self._waits(op, op.inputs[0])
        self.replace_node(op, self.add(kind, [list(op.inputs[1:])], op, attrs, waits))
