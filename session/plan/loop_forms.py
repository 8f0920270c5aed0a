"""The frames of a graph's Enter/Exit loops, and which of them are plain while loops."""

from __future__ import annotations

from collections.abc import Collection, Container, Iterable, Iterator
from typing import NamedTuple, TypeAlias

from ...graph.body import Body
from ...graph.operation import GraphTensor, Operation
from ...graph.order import ENTERS, EXITS, MERGES, NEXT_ITERATIONS, is_back_edge, sources_of
from ...schemas.errors import InvalidArgumentError

Member: TypeAlias = "Operation | Frame"


class Frame:
    def __init__(self, name: str, parent: Frame | None) -> None:
        self.name, self.parent = name, parent
        self.children: dict[str, Frame] = {}
        self.operations: list[Operation] = []
        """Those that run in it, its Enters and Exits among them, each after its sources."""

    def of_kind(self, kinds: Collection[str]) -> list[Operation]:
        return [op for op in self.operations if op.binding.spec.name in kinds]

    def members_for(
        self, roots: Collection[Operation], given: Container[Operation | GraphTensor]
    ) -> list[Member]:
        """What `roots` need, each after its sources. An inner frame counts as one member."""
        owners = {op: child for child in self.children.values() for op in child.of_kind(EXITS)}
        needed = set(_after_sources(roots, owners, given))
        in_order = [op for op in self.operations if op in needed]
        return list(_after_sources([*in_order, *roots], owners, given))


def _after_sources(
    roots: Iterable[Operation],
    owners: dict[Operation, Frame],
    given: Container[Operation | GraphTensor],
) -> Iterator[Member]:
    seen: set[Member] = set()
    pending: list[tuple[Member, bool]] = [(op, False) for op in reversed(list(roots))]
    while pending:
        member, is_ready = pending.pop()
        member = owners.get(member, member) if isinstance(member, Operation) else member
        if is_ready:
            yield member
        elif member not in seen and member not in given:
            seen.add(member)
            readers = _readers(member)
            sources = [x.op for op in readers for x in op.inputs if x not in given]
            sources += [x for op in readers for x in op.control_inputs]
            pending += [(member, True), *((source, False) for source in reversed(sources))]


def _readers(member: Member) -> list[Operation]:
    """The operations through which a member takes values from its frame."""
    return member.of_kind(ENTERS) if isinstance(member, Frame) else [member]


def assign_frames(body: Body) -> Frame:
    """The outermost frame, which is no loop."""
    root = Frame("", None)
    inside: dict[Operation, Frame] = {}  # Where each operation's outputs are.
    given = set(body.inputs)
    for op in body.operations():
        sources = [x.op for x in op.inputs if x not in given and not is_back_edge(x.op, op)]
        frames = {inside[x] for x in (*sources, *op.control_inputs) if x in inside}
        frames |= {root for tensor in op.inputs if tensor in given}
        kind = op.binding.spec.name
        if op.defect and (len(frames) > 1 or kind in ENTERS | EXITS | NEXT_ITERATIONS):
            raise op.failure(op.defect)
        if len(frames) > 1:
            names = " and ".join(sorted(repr(x.name) if x.parent else "outside" for x in frames))
            raise op.failure(InvalidArgumentError(f"joins tensors of different frames: {names}"))
        frame = inside[op] = frames.pop() if frames else root
        if kind in ENTERS:
            name = op.attrs["frame_name"]
            frame = inside[op] = frame.children.setdefault(name, Frame(name, frame))
        elif kind in EXITS or kind in NEXT_ITERATIONS:
            if frame.parent is None:
                raise op.failure(InvalidArgumentError("is in no loop: no Enter leads to it"))
            inside[op] = frame.parent if kind in EXITS else frame
        frame.operations.append(op)
    for merge in (op for op in inside if op.binding.spec.name in MERGES):
        if any(
            inside[x.op] is not inside[merge] for x in merge.inputs if is_back_edge(x.op, merge)
        ):
            raise merge.failure(InvalidArgumentError("has a back edge from another frame"))
    for op in (*[x.op for x in body.outputs if x not in given], *body.targets):
        if inside.get(op, root) is not root:
            raise InvalidArgumentError(
                f"cannot fetch {op.name!r}, inside the loop {inside[op].name!r}"
            )
    return root


class Loop(NamedTuple):
    """A frame in which one condition ends all the loop variables together."""

    variables: list[tuple[Operation, Operation, Operation]]
    """The Enter, Merge and NextIteration of each."""
    constants: list[Operation]
    condition: Operation
    positions: dict[Operation, int]
    """The variable that each Exit returns."""


def recognise_loop(frame: Frame) -> Loop | None:
    if any(op.defect for op in frame.operations):
        return None
    enters, conditions = frame.of_kind(ENTERS), frame.of_kind({"LoopCond"})
    if len(conditions) != 1 or any(op.outputs[0].dtype.is_ref for op in enters):
        return None
    constants = [op for op in enters if op.attrs["is_constant"]]
    variables = _variables(frame, set(enters) - set(constants))
    if variables is None:
        return None
    heads = {merge.outputs[0]: index for index, (_, merge, _) in enumerate(variables)}
    positions = {}
    for op in frame.of_kind(EXITS):
        switch = op.inputs[0].op
        if (
            switch.type != "Switch"
            or op.inputs[0].index
            or op.control_inputs
            or switch.control_inputs
        ):
            return None
        if switch.inputs[0] not in heads or switch.inputs[1].op is not conditions[0]:
            return None
        positions[op] = heads[switch.inputs[0]]
    loop = Loop(variables, constants, conditions[0], positions)
    return loop if _runs_as_often(frame, loop) else None


def _variables(
    frame: Frame, enters: set[Operation]
) -> list[tuple[Operation, Operation, Operation]] | None:
    variables = []
    for merge in frame.of_kind(MERGES):
        starts = [x.op for x in merge.inputs if x.op in enters]
        back_edges = [x.op for x in merge.inputs if is_back_edge(x.op, merge)]
        if starts or back_edges:
            has_one_of_each = len(starts) == len(back_edges) == 1 and len(merge.inputs) == 2
            if not has_one_of_each or merge.control_inputs:
                return None
            variables.append((starts[0], merge, back_edges[0]))
    merges = {merge for _, merge, _ in variables}
    private = {*enters, *frame.of_kind(NEXT_ITERATIONS)}
    inner_enters = [op for child in frame.children.values() for op in child.of_kind(ENTERS)]
    for op in (*frame.operations, *inner_enters):
        if op not in merges and not private.isdisjoint(sources_of(op)):
            return None
        if any(tensor.index and tensor.op in merges for tensor in op.inputs):
            return None
    return variables


def _runs_as_often(frame: Frame, loop: Loop) -> bool:
    """Whether a While would run each effect as often as the frame does.

    What does not wait for the condition to hold also runs in the frame's last, empty iteration.
    """
    given = {*loop.constants, *(merge for _, merge, _ in loop.variables)}
    nexts = [op for _, _, op in loop.variables]
    in_condition = set(frame.members_for([loop.condition], given))
    gated: set[Operation] = set()
    for member in frame.members_for(nexts, {*given, loop.condition}):
        readers = _readers(member)
        if member not in in_condition and any(_is_gated(op, gated, loop) for op in readers):
            gated.update(member.of_kind(EXITS) if isinstance(member, Frame) else [member])
        elif isinstance(member, Frame) or member in nexts or _has_state(member):
            return False
    return True


def _is_gated(op: Operation, gated: set[Operation], loop: Loop) -> bool:
    for tensor in op.inputs:
        source = tensor.op
        if source.type == "Switch" and source.inputs[1].op is loop.condition:
            return tensor.index == 1
    return not gated.isdisjoint(sources_of(op))


def _has_state(op: Operation) -> bool:
    spec = op.binding.spec
    return spec.is_stateful or spec.takes_refs or any(x.dtype.is_ref for x in op.inputs)
