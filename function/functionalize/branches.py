"""Turn Switch/Merge conditionals into If nodes, where that keeps their meaning.

The others stay, and run by the rules of dead tensors.
"""

from __future__ import annotations

import collections
from collections.abc import Callable, Mapping, Sequence

from ...graph.body import Body
from ...graph.branching import function_attrs
from ...graph.builder import add_constant
from ...graph.liveness import Liveness
from ...graph.operation import GraphTensor, Operation
from ...graph.order import sources_of
from ...opdefs import registry
from ...opdefs.binding import Binding
from ...schemas.attrs import FunctionRef
from ...schemas.tensors import Literal
from ..writing import GraphFunction

_MAX_DELAYS = 32


class _Conditional:
    """The operations that depend on one predicate, which is itself never dead."""

    def __init__(self, predicate: GraphTensor) -> None:
        self.predicate = predicate
        self.switches: set[Operation] = set()
        self.sides: dict[Operation, int] = {}
        """Which output of the switches each member depends on."""
        self.ends: dict[int, list[Operation]] = collections.defaultdict(list)
        """Its Merges and targets, by how many Merges come before them. Each group is one If."""
        self.is_regular = True

    def shared(self, counts: Callable[[Operation], bool]) -> dict[Operation, int]:
        """The members that count and that several groups need, each with the last one's depth."""
        depths: dict[Operation, list[int]] = collections.defaultdict(list)
        for depth, ends in self.ends.items():
            for op in filter(counts, _members(self, ends)):
                depths[op].append(depth)
        return {op: max(found) for op, found in depths.items() if len(found) > 1}


def functionalize_branches(
    body: Body, extract: Callable[[Body], Body], *, is_required: bool = False
) -> tuple[Body, bool]:
    """Rewrite the outermost conditionals of a private graph in place, and say whether any was.

    `extract` copies part of a graph into one of its own. With `is_required`, pure operations may
    be repeated, and a predicate may be of unknown rank.
    """
    if not any(op.type == "Switch" for op in body.graph.nodes.by_name.values()):
        return body, False
    operations = body.operations()
    liveness = Liveness(operations)
    must_run_once = _is_stateful if is_required else _does_work
    # Ends that share such a member belong in one If, so delay it until the last of them.
    delays: dict[Operation, int] = {}
    for _ in range(_MAX_DELAYS):
        conditionals = _conditionals(body, operations, liveness, delays, is_required)
        shared = {x: x.shared(must_run_once) for x in conditionals if x.is_regular}
        if not (is_required and any(shared.values())):
            break
        delays.update(item for members in shared.values() for item in members.items())
    results: dict[GraphTensor, GraphTensor] = {}
    done: dict[Operation, Operation] = {}
    for conditional in (x for x, members in shared.items() if not members):
        groups = [(ends, _members(conditional, ends)) for ends in conditional.ends.values()]
        waits = [_outside_controls(conditional, *group) for group in groups]
        for (ends, members), controls in zip(groups, waits, strict=True):
            whole = _as_if(conditional, ends, members, controls, liveness, extract)
            merged = [x for op in ends if op not in conditional.sides for x in op.outputs]
            results.update(zip(merged, whole.outputs, strict=True))
            done.update(dict.fromkeys(ends, whole))
    for op in body.graph if done else ():
        inputs = tuple(results.get(tensor, tensor) for tensor in op.inputs)
        controls = tuple(dict.fromkeys(done.get(source, source) for source in op.control_inputs))
        body.graph.nodes.rewire(op, inputs, controls)
    outputs = tuple(results.get(tensor, tensor) for tensor in body.outputs)
    targets = tuple(dict.fromkeys(done.get(op, op) for op in body.targets))
    return body._replace(outputs=outputs, targets=targets), bool(done)


def _is_stateful(op: Operation) -> bool:
    return op.binding.spec.is_stateful


def _does_work(op: Operation) -> bool:
    return op.type not in ("Identity", "Const")


def _conditionals(
    body: Body,
    operations: Sequence[Operation],
    liveness: Liveness,
    delays: Mapping[Operation, int],
    allows_unknown_rank: bool,
) -> list[_Conditional]:
    found: dict[object, _Conditional] = {}
    depth: dict[Operation, int] = {}  # The most Merges on a path to each operation's outputs.
    targets = set(body.targets)
    # An If would accept a predicate of any rank, which a Switch refuses.
    ranks = (0, None) if allows_unknown_rank else (0,)

    def conditionals_of(*sources: Operation | GraphTensor) -> set[_Conditional]:
        return {found[key] for key, _ in liveness.of_all(sources) if key in found}

    for op in operations:
        depth[op] = max([delays.get(op, 0), *(depth.get(x, 0) for x in sources_of(op))])
        conditions, outer = liveness.of(op), conditionals_of(*op.inputs, *op.control_inputs)
        if op.type == "Switch" and not (conditions or op.defect):
            predicate = op.inputs[1]
            if predicate.fact.shape.rank in ranks and not predicate.dtype.is_ref:
                found.setdefault(predicate, _Conditional(predicate)).switches.add(op)
        for conditional in outer:
            sides = {side for key, side in conditions if key is conditional.predicate}
            if len(sides) == 1 and not op.binding.spec.takes_refs:
                conditional.sides[op] = sides.pop()
                conditional.is_regular &= _takes_only_live_values(op, conditional, liveness)
                if op in targets:
                    conditional.ends[depth[op]].append(op)
            elif _joins_both_sides(op, conditional, liveness):
                conditional.ends[depth[op]].append(op)
                depth[op] += 1
            else:
                conditional.is_regular = False
    for conditional in conditionals_of(*body.outputs):
        conditional.is_regular = False
    return list(found.values())


def _takes_only_live_values(op: Operation, conditional: _Conditional, liveness: Liveness) -> bool:
    """Whether its inputs from outside the branch are never dead, and are not refs."""
    sources: list[GraphTensor | Operation] = [*op.inputs, *op.control_inputs]
    for source in sources:
        producer = source.op if isinstance(source, GraphTensor) else source
        if producer not in conditional.sides and producer not in conditional.switches:
            is_ref = isinstance(source, GraphTensor) and source.dtype.is_ref
            if is_ref or liveness.of(source):
                return False
    return True


def _joins_both_sides(op: Operation, conditional: _Conditional, liveness: Liveness) -> bool:
    sides = {frozenset({(conditional.predicate, side)}) for side in (0, 1)}
    is_plain = op.type == "Merge" and not (op.defect or liveness.of_all(op.control_inputs))
    return is_plain and len(op.inputs) == 2 and {liveness.of(x) for x in op.inputs} == sides


def _members(conditional: _Conditional, ends: Sequence[Operation]) -> list[Operation]:
    """The operations of the branches that these ends need."""
    found, pending = set(ends), list(ends)
    while pending:
        fresh = {x for x in sources_of(pending.pop()) if x in conditional.sides} - found
        found |= fresh
        pending += fresh
    return sorted(found & conditional.sides.keys(), key=lambda op: op.serial)


def _outside_controls(
    conditional: _Conditional, ends: Sequence[Operation], members: Sequence[Operation]
) -> tuple[Operation, ...]:
    readers = [*members, *ends]
    readers += [x for op in readers for x in sources_of(op) if x in conditional.switches]
    waits = (source for op in readers for source in op.control_inputs)
    return tuple(dict.fromkeys(op for op in waits if op not in conditional.sides))


def _as_if(
    conditional: _Conditional,
    ends: Sequence[Operation],
    members: Sequence[Operation],
    controls: tuple[Operation, ...],
    liveness: Liveness,
    extract: Callable[[Body], Body],
) -> Operation:
    predicate, graph = conditional.predicate, ends[0].graph
    merges = [op for op in ends if op not in conditional.sides]
    read = [x for op in (*members, *merges) for x in op.inputs if x.op not in conditional.sides]
    switches = list(dict.fromkeys(x.op for x in read if x.op in conditional.switches))
    others = list(dict.fromkeys(x for x in read if x.op not in conditional.switches))
    original = {op: op.control_inputs for op in members}
    for op in members:  # The If waits in their place.
        op.control_inputs = tuple(x for x in op.control_inputs if x in conditional.sides)
    branches = []
    for side in (1, 0):
        outputs = []
        for merge in merges:
            index = next(
                i for i, x in enumerate(merge.inputs) if (predicate, side) in liveness.of(x)
            )
            outputs += [
                merge.inputs[index],
                add_constant(graph, Literal.of(index), f"{merge.name}/index"),
            ]
        inputs = (*(switch.outputs[side] for switch in switches), *others)
        targets = tuple(op for op in ends if conditional.sides.get(op) == side)
        part = extract(Body(graph, inputs, tuple(outputs), targets))
        branches.append(FunctionRef("branch", None, GraphFunction("branch", part)))
    for op, waits in original.items():
        op.control_inputs = waits
    given = (*(switch.inputs[0] for switch in switches), *others)
    facts = [tensor.fact.without_value() for merge in merges for tensor in merge.outputs]
    attrs = {
        "Tcond": predicate.dtype,
        "Tin": tuple(tensor.dtype.base for tensor in given),
        "Tout": tuple(fact.dtype for fact in facts),
        **function_attrs("If", branches),
    }
    is_stateful = any(map(_is_stateful, members))
    binding = Binding(registry.get_spec("If" if is_stateful else "StatelessIf"), attrs)
    name = graph.nodes.free_name(f"{ends[0].name}/if")
    whole = Operation(graph, name, binding, (predicate, *given), facts, controls)
    graph.nodes.add(whole)
    return whole
