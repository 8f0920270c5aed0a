"""Where each operation stands among a graph's Switch/Merge branches and Enter/Exit loops."""

from __future__ import annotations

from collections.abc import Iterable

from ...opdefs.failures import INPUT_FAULTS, as_error
from ...schemas.errors import Error
from ..frames import Frame, Frames
from ..graph import Graph
from ..inference import infer_node
from ..liveness import Liveness
from ..operation import GraphTensor, Operation
from ..order import needed_by


def in_order(graph: Graph, roots: Iterable[Operation] | None = None) -> list[Operation]:
    """The operations that `roots` need, or all of them, in topological order."""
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
        self.liveness = Liveness(self.operations)
        self._frames = Frames(self.operations)

    def add(self, op: Operation) -> None:
        self.liveness.add(op)
        self._frames.add(op)

    def loop_of(self, op: Operation) -> Frame | None:
        """The innermost loop that its results are in."""
        return frame if (frame := self._frames.of(op)).parent else None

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
        return not (self.loop_of(tensor.op) or self.is_in_branch(tensor))

    def faults(self) -> dict[Operation, Error]:
        """Why each operation that cannot run cannot: its own defect, its frames or its shapes."""
        found = {}
        for op in self.operations:
            if fault := op.defect or self._frames.faults.get(op) or _shape_fault(op):
                found[op] = fault
        return found


def _shape_fault(op: Operation) -> Error | None:
    """The error of an operation's shape rule, if it has one.

    Loading passes over a shape rule's refusal. A result with an origin shows there was none.
    """
    if op.outputs and op.outputs[0].fact.origin is not None:
        return None
    try:
        infer_node(op, op.binding, op.inputs)
    except INPUT_FAULTS as exception:
        return as_error(exception)
    return None
