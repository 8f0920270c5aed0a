"""Where each operation stands among a graph's Switch/Merge branches and Enter/Exit loops."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TypeAlias

from ...opdefs.failures import INPUT_FAULTS, as_error
from ...schemas.errors import Error, InvalidArgumentError
from ..graph import Graph
from ..inference import infer_node
from ..liveness import Liveness
from ..operation import GraphTensor, Operation
from ..order import ENTERS, EXITS, NEXT_ITERATIONS, is_back_edge, needed_by, sources_of

Frame: TypeAlias = tuple[str, ...]
"""The names of the enclosing loops, outermost first."""


def in_order(graph: Graph, roots: Iterable[Operation] | None = None) -> list[Operation]:
    """What `roots` need, or every operation, each after its sources."""
    held = graph.nodes.by_name
    return [op for op in needed_by(graph if roots is None else roots) if held.get(op.name) is op]


def downstream_of(starts: Iterable[Operation]) -> set[Operation]:
    """These operations, and all that read their results, however indirectly."""
    found = set(starts)
    pending = list(found)
    while pending:
        fresh = {reader for x in pending.pop().outputs for reader in x.consumers} - found
        found |= fresh
        pending += fresh
    return found


def is_unread(op: Operation) -> bool:
    return not (op.control_outputs or any(tensor.consumers for tensor in op.outputs))


class Regions:
    """The loop frame and branch conditions of each node. Faults are recorded, and not raised."""

    def __init__(self, graph: Graph) -> None:
        self.operations = in_order(graph)
        self.liveness = Liveness()
        self._frames: dict[Operation, Frame] = {}
        self._misplaced: dict[Operation, Error] = {}
        for op in self.operations:
            self.add(op)

    def add(self, op: Operation) -> None:
        self.liveness.add(op)
        if not self._frames and op.type not in ENTERS | EXITS | NEXT_ITERATIONS:
            return
        frames = {self.frame_of(x) for x in sources_of(op) if not is_back_edge(x, op)}
        frame = max(frames, key=len, default=())
        if len(frames) > 1:
            places = sorted(f"the loop {x[-1]!r}" if x else "outside any loop" for x in frames)
            self._misplace(op, f"joins tensors from {' and '.join(places)}")
        elif not frame and op.type in EXITS | NEXT_ITERATIONS:
            self._misplace(op, "is in no loop")
        if op.type in ENTERS:
            frame = (*frame, str(op.attrs.get("frame_name")))
        elif op.type in EXITS:
            frame = frame[:-1]
        if frame:
            self._frames[op] = frame

    def _misplace(self, op: Operation, problem: str) -> None:
        hint = "A value gets into a loop only through Enter, and out of it only through Exit."
        self._misplaced[op] = InvalidArgumentError(problem, hint=hint)

    def frame_of(self, op: Operation) -> Frame:
        """The loops that its results are in."""
        return self._frames.get(op, ())

    def is_in_branch(self, item: Operation | GraphTensor) -> bool:
        """Whether it is between a Switch and its Merge. That a loop must end first does not count.

        A Merge is taken to close its branches, even if they spell their condition differently.
        """
        return any(
            isinstance(cause, GraphTensor) and cause.op.type != "LoopCond"
            for cause, _ in self.liveness.of(item)
        )

    def is_fetchable(self, tensor: GraphTensor) -> bool:
        """Whether it has exactly one value in every run."""
        return not (self.frame_of(tensor.op) or self.is_in_branch(tensor))

    def faults(self) -> dict[Operation, Error]:
        """Why each operation that cannot run cannot: its own defect, its frames or its shapes."""
        found = {}
        for op in self.operations:
            if fault := op.defect or self._misplaced.get(op) or _shape_fault(op):
                found[op] = fault
        return found


def _shape_fault(op: Operation) -> Error | None:
    """Loading passes over a shape rule's refusal. A result with an origin shows there was none."""
    if op.outputs and op.outputs[0].fact.origin is not None:
        return None
    try:
        infer_node(op, op.binding, op.inputs)
    except INPUT_FAULTS as exception:
        return as_error(exception)
    return None
