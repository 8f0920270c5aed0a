"""Gather the operations that can be compiled into as few groups as their edges allow.

Operations are assigned to phases: even ones for kernels and odd ones for compiled code. Each goes
into the earliest phase that it can, and those for kernels keep their order. Nothing overtakes
an Assert, which may be there to keep it from failing.
"""

from __future__ import annotations

import itertools
from collections.abc import Container, Hashable, Sequence
from typing import Any, NamedTuple

from ...function.writing import PreparedFunction
from ...graph.body import Body
from ...graph.branching import LOOPS
from ...graph.liveness import Liveness
from ...graph.operation import GraphTensor, Operation
from ...opdefs.effects import Effect, is_known_to
from ...opdefs.kernels import is_pure
from .attention import chains

_MAX_ROUNDS = 4
ONLY_VIEWS = frozenset(
    {"Identity", "Snapshot", "StopGradient", "PreventGradient", "IdentityN", "NoOp"}
    | {"Reshape", "Squeeze", "ExpandDims", "Transpose", "Split", "SplitV", "Unpack", "Slice"}
    | {"StridedSlice", "EnsureShape", "Shape", "Size", "Rank"}
)
"""Ops that are not worth a region of their own."""


class Group(NamedTuple):
    operations: tuple[Operation, ...]
    inputs: Sequence[GraphTensor]
    outputs: Sequence[GraphTensor]
    border: Any = None
    """What a back end needs to know of the inputs and outputs that it has replaced."""


def partition(
    body: Body,
    operations: Sequence[Operation],
    reasons: dict[Operation, str],
    effects: Container[Operation] = (),
    trivial: Container[str] = ONLY_VIEWS,
) -> list[Operation | Group]:
    """Order a body's work. Operations in `reasons` stay out of groups, and more may be added.

    `effects` keep their order, in groups or out of them. No group has only `trivial` ops.
    """
    given = set(body.inputs)
    liveness = Liveness(operations)
    for op in operations if liveness else ():
        # A region learns that it is dead only from its inputs.
        if op.type != "Const" and liveness.of(op) != liveness.of_all(_computed_inputs(op, given)):
            reasons.setdefault(op, "only a control edge or a constant says whether it runs")
        for source in op.control_inputs:
            if source.type != "Const" and liveness.of(source):
                reasons.setdefault(source, "a control edge must tell whether it ran")
    native = {op for op in operations if op.type != "Const" and op not in reasons}
    links = _attention_links(body, operations) + _read_links(operations, native, effects)
    phases = _assign_phases(operations, given, native, effects, links)
    members: dict[Hashable, list[Operation]] = {}
    # Within a phase, a group reads only from those that run under fewer conditions.
    for op in sorted(
        operations, key=lambda op: (phases[op], len(liveness.of(op)) * (op in native))
    ):
        members.setdefault((phases[op], liveness.of(op)) if op in native else op, []).append(op)

    group_of = {op: key for key, ops in members.items() for op in ops}
    exported = set(body.outputs).union(
        x for op in operations for x in op.inputs if group_of.get(x.op) != group_of[op]
    )
    # A target is computed though nothing reads it, because it may fail.
    targets = [op for op in body.targets if is_pure(op.binding)]
    exported.update(x for op in targets for x in op.outputs if not x.dtype.is_handle)
    parts: list[Operation | Group] = []
    for key, ops in members.items():
        if ops[0] not in native:
            parts += ops
        elif all(op.type in trivial for op in ops):
            reasons.update(dict.fromkeys(ops, "numpy does it without a copy"))
            parts += ops
        else:
            read = dict.fromkeys(x for op in ops for x in _computed_inputs(op, given))
            inputs = [x for x in read if x in given or group_of[x.op] != key]
            outputs = [x for op in ops for x in op.outputs if x in exported and x not in given]
            parts.append(Group(tuple(ops), inputs, outputs))
    return parts


def _computed_inputs(op: Operation, given: Container[GraphTensor]) -> list[GraphTensor]:
    return [x for x in op.inputs if x in given or x.op.type != "Const"]


def _attention_links(
    body: Body, operations: Sequence[Operation]
) -> list[tuple[Operation, Operation]]:
    """Keep each attention in one group, even if its mask or its values come from a kernel."""
    found = chains(operations, body.outputs) if any(x.type == "Softmax" for x in operations) else ()
    return [link for chain, shapes in found if not shapes for link in itertools.pairwise(chain)]


def _read_links(
    operations: Sequence[Operation], native: Container[Operation], effects: Container[Operation]
) -> list[tuple[Operation, Operation]]:
    """Read a variable in the region that first uses it. One that is handed the value copies it."""
    links, unused = [], set[Operation]()
    for op in operations if effects else ():
        for read in unused.intersection([x.op for x in op.inputs]):
            links.append((read, op))
            unused.remove(read)
        if op.type == "ReadVariableOp":
            unused.add(op)
        elif op in effects or not (op in native or op.type == "Const"):
            unused.clear()
    return links


def _may_assert(op: Operation) -> bool:
    """Whether it is an assertion, or a branch or loop that may hold one."""
    inner = [function.definition for function in op.binding.functions]
    return is_known_to(op.binding.spec, Effect.ASSERTS) or any(
        not isinstance(x, PreparedFunction) or any(map(_may_assert, x.body.operations()))
        for x in inner
    )


def _assign_phases(
    operations: Sequence[Operation],
    given: Container[GraphTensor],
    native: Container[Operation],
    effects: Container[Operation],
    links: Sequence[tuple[Operation, Operation]],
) -> dict[Operation, int]:
    """Assign each operation to a phase. The first of each link waits for the second's phase."""
    # A list is best kept within one region, so all that use it wait for the last.
    lists = [
        (x.op, op)
        for op in operations
        for x in op.inputs
        if x.dtype.is_handle and op in native and x.op in native
    ]
    others = [link for link in links if all(op in native for op in link)]
    phases, is_settled = _phases_with(operations, given, native, effects, lists + others)
    if is_settled or not lists:
        return phases
    # A kernel lies between two users. Then a loop's lists leave its region.
    first_users = {maker: user for maker, user in reversed(lists) if maker.type not in LOOPS}
    lists = [link for link in lists if first_users.get(link[0]) is link[1]]
    return _phases_with(operations, given, native, effects, lists + others)[0]


def _phases_with(
    operations: Sequence[Operation],
    given: Container[GraphTensor],
    native: Container[Operation],
    effects: Container[Operation],
    links: Sequence[tuple[Operation, Operation]],
) -> tuple[dict[Operation, int], bool]:
    """Assign the phases, and say whether every link holds."""
    phases: dict[Operation, int] = {}
    for _ in range(_MAX_ROUNDS):
        latest_kernel = latest_guard = latest_effect = 0
        for op in operations:
            sources = [op, *(x.op for x in op.inputs if x not in given), *op.control_inputs]
            earliest = max(phases.get(source, 0) for source in sources)
            earliest = max(earliest, latest_effect) if op in effects else earliest
            if op in native and _may_assert(op):
                phases[op] = latest_guard = latest_kernel = max(earliest, latest_kernel) | 1
            elif op in native:
                phases[op] = max(earliest, latest_guard) | 1
            elif op.type in ("Const", "VarHandleOp") and not op.control_inputs:
                phases[op] = 0
            else:
                earliest = max(earliest, latest_kernel)
                phases[op] = latest_kernel = earliest + earliest % 2
                latest_guard = latest_kernel if op.type == "Assert" else latest_guard
            latest_effect = phases[op] if op in effects else latest_effect
        settled = dict(phases)
        for maker, user in reversed(links):
            phases[maker] = max(phases[maker], phases[user])
        if phases == settled:
            break
    return settled, phases == settled
