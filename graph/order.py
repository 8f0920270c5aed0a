"""Iterative graph traversals, and the sets of op types that they need."""

from __future__ import annotations

from collections.abc import Container, Iterable, Reversible
from operator import attrgetter
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from .operation import GraphTensor, Operation

MERGES = frozenset({"Merge", "RefMerge"})
SWITCHES = frozenset({"Switch", "RefSwitch"})
ENTERS = frozenset({"Enter", "RefEnter"})
EXITS = frozenset({"Exit", "RefExit"})
NEXT_ITERATIONS = frozenset({"NextIteration", "RefNextIteration"})
PLACEHOLDERS = frozenset({"Placeholder", "PlaceholderV2"})
VARIABLES = frozenset({"VarHandleOp", "VariableV2", "Variable"})
VARIABLE_MAKERS = VARIABLES | {"TemporaryVariable"}
ASSIGNMENTS = frozenset({"Assign", "AssignVariableOp"})
_SKIPS_PER_NEEDED = 16


def is_back_edge(source: Operation, reader: Operation) -> bool:
    """Whether this is the one kind of edge that may close a cycle."""
    return reader.type in MERGES and source.type in NEXT_ITERATIONS


def sources_of(op: Operation) -> list[Operation]:
    """The operations that `op` has data or control edges from."""
    return [*[tensor.op for tensor in op.inputs], *op.control_inputs]


def reaches(start: Operation, ancestor: Operation) -> bool:
    """Whether `start` is `ancestor` or depends on it, other than through a loop's back edge."""
    rank = ancestor.graph.nodes.rank
    lowest, pending, seen = rank(ancestor), [start], {start}
    while pending:
        op = pending.pop()
        if op is ancestor:
            return True
        if rank(op) >= lowest:
            fresh = {source for source in sources_of(op) if not is_back_edge(source, op)} - seen
            seen |= fresh
            pending += fresh
    return False


def needed_among(
    operations: Reversible[Operation], roots: Iterable[Operation], given: Container[GraphTensor]
) -> list[Operation] | None:
    """What `needed_by` gives, in one sweep, or None unless the operations are already in order.

    It also gives up if few of them are needed, since many small parts would each sweep them all.
    """
    wanted, found, serial, skipped = set(roots), [], float("inf"), 0
    for op in reversed(operations):
        if op in wanted:
            wanted.remove(op)
            if op.serial >= serial:
                return None
            serial = op.serial
            if not (op.type in PLACEHOLDERS and op.outputs and op.outputs[0] in given):
                found.append(op)
                for tensor in op.inputs:
                    if tensor not in given:
                        wanted.add(tensor.op)
                if op.control_inputs:
                    wanted.update(op.control_inputs)
            if not wanted:
                break
        elif (skipped := skipped + 1) > _SKIPS_PER_NEEDED * (len(found) + 8):
            break
    return None if wanted else found[::-1]


def needed_by(roots: Iterable[Operation], given: Container[GraphTensor] = ()) -> list[Operation]:
    """The operations that `roots` need when some tensors are given, each after its sources.

    Otherwise they stay in the order in which they were made, which is program order.
    """
    sources: dict[Operation, list[Operation]] = {}
    pending = list(roots)
    while pending:
        op = pending.pop()
        if op in sources:
            continue
        if op.type in PLACEHOLDERS and op.outputs and op.outputs[0] in given:
            continue  # A control edge makes a fed node run, unless it is only a placeholder.
        sources[op] = before = [*op.control_inputs]
        for tensor in op.inputs:
            if tensor not in given:
                before.append(tensor.op)
        pending += before

    ordered = []
    unplaced = set(sources)
    for start in sorted(sources, key=attrgetter("serial")):
        if start not in unplaced:
            continue
        unplaced.remove(start)
        if unplaced.isdisjoint(sources[start]):
            ordered.append(start)
            continue
        path = [(start, iter(sources[start]))]
        while path:
            op, rest = path[-1]
            source = next((x for x in rest if x in unplaced and not is_back_edge(x, op)), None)
            if source is None:
                ordered.append(path.pop()[0])
            else:
                unplaced.remove(source)
                path.append((source, iter(sources[source])))
    return ordered
