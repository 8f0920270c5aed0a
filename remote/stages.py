"""Stages: consecutive operations of one device as a body, and the slots that connect them."""

from __future__ import annotations

import collections
import itertools
from collections.abc import Hashable, Sequence
from typing import NamedTuple

from ..function.functionalize.loops import maybe_dead
from ..graph.body import Body
from ..graph.builder import add_placeholder
from ..graph.liveness import Liveness
from ..graph.operation import GraphTensor, Operation
from ..graph.rewrites.draft import UNCHANGED, Draft
from ..opdefs.facts import Fact
from ..schemas import dtypes
from ..schemas.shapes import UNKNOWN
from ..schemas.tensors import Literal
from .assignment import ANYWHERE, PACKED, DeviceAssignment
from .ordering import is_ordered_op
from .partitions import Stage


class Dependency(NamedTuple):
    """A value or a control edge that an operation depends on."""

    key: Hashable
    """A tensor, a component of one, an operation that may not have run, or None for no value."""
    op: Operation
    device: str
    tensor: GraphTensor | None = None
    is_constant: bool = False
    is_for_liveness: bool = False


class Slots:
    """Numbers the values. Each has the same slot on all tasks."""

    def __init__(self, assignment: DeviceAssignment) -> None:
        self.assignment = assignment
        self.fresh = itertools.count().__next__
        self.of = collections.defaultdict[Hashable, int](self.fresh).__getitem__

    def source(self, tensor: GraphTensor, device: str) -> Dependency:
        """The dependency through which a consumer on this device reads a tensor."""
        root, home = self.assignment.root_of(tensor), self.assignment.home_of(tensor)
        if home == PACKED:
            return Dependency((root, device), root.op, device, root)
        is_constant = home == ANYWHERE and root.op.type == "Const"
        return Dependency(root, root.op, home, root, is_constant)


class StageMaker:
    def __init__(
        self, body: Body, operations: Sequence[Operation], liveness: Liveness, slots: Slots
    ) -> None:
        self._liveness, self._slots = liveness, slots
        root_of, deviceless = slots.assignment.root_of, slots.assignment.deviceless
        self._readers: dict[Hashable, list[Operation | None]] = collections.defaultdict(list)
        self._awaited = {*body.targets, *(x for op in operations for x in op.control_inputs)}
        for op in operations:
            for tensor in () if op in deviceless else op.inputs:
                self._readers[root_of(tensor)].append(op)
            for source in filter(liveness.of, op.control_inputs):
                self._readers[source].append(op)
        for tensor in body.outputs:
            self._readers[root_of(tensor)].append(None)

    def make(self, device: str, operations: Sequence[Operation]) -> Stage:
        """Copy operations into a stage. Order replaces control edges, unless these may be dead."""
        draft, members = Draft(UNCHANGED), set(operations)
        inputs: dict[Hashable, GraphTensor] = {}
        outputs: dict[Hashable, GraphTensor] = {}
        tensors: dict[Hashable, GraphTensor] = {}
        copies: dict[Operation, Operation] = {}

        def given(key: Hashable, dtype: dtypes.DType, name: str, may_be_dead: bool) -> GraphTensor:
            if key not in tensors:
                fact = Fact(dtype, UNKNOWN)
                inputs[key] = tensors[key] = add_placeholder(draft.graph, fact, name)
                if may_be_dead:
                    marker = draft.place(maybe_dead(dtype), name, (inputs[key],), [fact], (), None)
                    tensors[key] = marker.outputs[0]
            return tensors[key]

        def operand(tensor: GraphTensor) -> GraphTensor:
            source = self._slots.source(tensor, device)
            if source.is_constant and source.key not in tensors:
                tensors[source.key] = draft.constant(source.op.attrs["value"], source.op.name)
            return given(source.key, tensor.dtype, source.op.name, bool(self._liveness.of(tensor)))

        for op in operations:
            controls = tuple(
                copies.get(x) or given(x, dtypes.bool_, f"{x.name}/ran", True).op
                for x in op.control_inputs
                if self._liveness.of(x)
            )
            facts = [tensor.fact.without_value() for tensor in op.outputs]
            operands = tuple(map(operand, op.inputs))
            copy = copies[op] = draft.place(op.binding, op.name, operands, facts, controls, op)
            copy.type, copy.defect, copy.lineage = op.type, op.defect, op.lineage
            tensors.update(zip(op.outputs, copy.outputs, strict=True))
            for key in (*op.outputs, op):
                if not members.issuperset(self._readers.get(key, ())):
                    ran = Literal.of(True), f"{op.name}/ran", (copy,)
                    outputs[key] = draft.constant(*ran) if key is op else tensors[key]
        targets = [copies[op] for op in operations if op in self._awaited or is_ordered_op(op)]
        body = Body(draft.graph, tuple(inputs.values()), tuple(outputs.values()), tuple(targets))
        return Stage(device, body, *([self._slots.of(x) for x in y] for y in (inputs, outputs)))
