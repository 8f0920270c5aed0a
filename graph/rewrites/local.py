"""Local rewrites: each matches one operation and proposes a tensor to stand for its result."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TypeAlias

from ...opdefs.kernels import is_pure
from ...schemas.public import public
from ..body import Body
from ..operation import GraphTensor, Operation
from ..tensor import Tensor

Propose: TypeAlias = Callable[[Operation], Tensor | None]


@public()
class Rewrite:
    """What the decorator `rewrite` makes, for `apply_rewrites` and `workbench.optimize`."""

    def __init__(self, op_types: Sequence[str], propose: Propose) -> None:
        self.op_types, self.propose = frozenset(op_types), propose
        self.__doc__ = propose.__doc__

    def __repr__(self) -> str:
        return f"<Rewrite of {', '.join(sorted(self.op_types))}>"


def rewrite(*op_types: str) -> Callable[[Propose], Rewrite]:
    """Make a rewrite of a function that takes an operation of one of these types.

    It builds and returns a replacement for the operation's first output, or returns None.
    """
    return lambda propose: Rewrite(op_types, propose)


def has_single_use(tensor: GraphTensor) -> bool:
    """Whether this tensor's producer has exactly one use, and no control edges."""
    op = tensor.op
    readers = [reader for output in op.outputs for reader in output.consumers]
    is_plain = not (op.control_inputs or op.control_outputs or op.defect)
    return is_plain and len(readers) == 1 and sum(x is tensor for x in readers[0].inputs) == 1


def apply_rewrites(body: Body, rewrites: Sequence[Rewrite]) -> tuple[Body, bool]:
    """Rewrite a private graph in place, and say whether anything changed."""
    graph, nodes = body.graph, body.graph.nodes
    wanted = frozenset().union(*(rule.op_types for rule in rewrites))
    if not wanted or wanted.isdisjoint([op.type for op in nodes.by_name.values()]):
        return body, False
    operations = body.operations()
    for op in set(graph) - {*operations, *(tensor.op for tensor in body.inputs)}:
        nodes.remove(op)
    # With the results as its inputs, nothing that the caller needs looks unread.
    sink = graph.create_op("NoOp", control_inputs=body.targets)
    nodes.rewire(sink, body.outputs, sink.control_inputs)
    has_changed = False
    with graph.as_default():
        for op in operations:
            if op.type in wanted and _is_replaceable(op):
                has_changed |= _try_each(op, rewrites, body)
    nodes.remove(sink)
    return body._replace(outputs=sink.inputs), has_changed


def _is_replaceable(op: Operation) -> bool:
    is_plain = is_pure(op.binding) and not (op.defect or op.control_inputs or op.control_outputs)
    is_read_once = not any(tensor.consumers for tensor in op.outputs[1:])
    return is_plain and is_read_once and not any(tensor.dtype.is_ref for tensor in op.inputs)


def _try_each(op: Operation, rewrites: Sequence[Rewrite], body: Body) -> bool:
    nodes, old = op.graph.nodes, op.outputs[0]
    for rule in rewrites:
        mark = nodes.mark()
        with op.graph.scopes.using(prefix=f"{op.name}/", device=op.device):
            new = rule.propose(op) if op.type in rule.op_types else None
        if not isinstance(new, GraphTensor):
            nodes.roll_back(mark)
            continue
        for added in nodes.added_since(mark):
            added.location, added.serial = op.location, op.serial
        for reader in old.consumers:
            inputs = tuple(new if tensor is old else tensor for tensor in reader.inputs)
            nodes.rewire(reader, inputs, reader.control_inputs)
        _remove_unread(op, body)
        return True
    return False


def _remove_unread(start: Operation, body: Body) -> None:
    pending = [start]
    while pending:
        op = pending.pop()
        is_read = op.control_outputs or any(tensor.consumers for tensor in op.outputs)
        if not is_read and is_pure(op.binding) and op.name in body.graph.nodes.by_name:
            body.graph.nodes.remove(op)
            pending += [tensor.op for tensor in op.inputs]
