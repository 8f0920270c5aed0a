"""Find the frames of a graph's Enter/Exit loops, and recognise those that are while loops."""

from __future__ import annotations

from collections.abc import Collection, Container, Iterable, Iterator
from typing import NamedTuple, TypeAlias

from ..opdefs.effects import effects_of
from ..schemas.errors import Error, InvalidArgumentError
from .body import Body
from .operation import GraphTensor, Operation
from .order import ENTERS, EXITS, MERGES, NEXT_ITERATIONS, is_back_edge, sources_of

Member: TypeAlias = "Operation | Frame"

FRAME_OPS = ENTERS | EXITS | NEXT_ITERATIONS
REF_FORWARDERS = frozenset({"RefEnter", "RefSwitch", "RefMerge", "RefIdentity"})
"""The ops that take a ref only to pass it on."""
_HOW_TO_CROSS = "A value gets into a loop only through Enter, and out of it only through Exit."


class Frame:
    """The operations of one loop, or of the top level if it has no parent."""

    def __init__(self, name: str, parent: Frame | None) -> None:
        self.name, self.parent = name, parent
        self.depth: int = parent.depth + 1 if parent else 0
        self.children: dict[str, Frame] = {}
        self.operations: dict[Operation, None] = {}
        """Those that run in it, its Enters and Exits among them, in topological order."""

    def of_kind(self, kinds: Collection[str]) -> list[Operation]:
        return [op for op in self.operations if op.binding.spec.name in kinds]

    def members_for(
        self, roots: Collection[Operation], given: Container[Operation | GraphTensor]
    ) -> list[Member]:
        """What `roots` need, in topological order. An inner frame counts as one member."""
        owners = {op: child for child in self.children.values() for op in child.of_kind(EXITS)}
        needed = set(_postorder(roots, owners, given))
        in_order = [op for op in self.operations if op in needed]
        return list(_postorder([*in_order, *roots], owners, given))


def _postorder(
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


class Frames:
    """Assigns operations to frames. Add them in topological order. Faults are only recorded."""

    def __init__(self, operations: Iterable[Operation], fed: Container[GraphTensor] = ()) -> None:
        self.root = Frame("", None)
        self.faults: dict[Operation, Error] = {}
        self._fed = fed
        self._frames: dict[Operation, Frame] = {}
        for op in operations:
            self.add(op)

    def of(self, op: Operation) -> Frame:
        """The frame that an operation's outputs are in."""
        return self._frames.get(op, self.root)

    def add(self, op: Operation) -> None:
        kind = op.binding.spec.name
        frame = self._input_frame(op) if self.root.children else self.root
        if kind in ENTERS:
            name = str(op.attrs.get("frame_name"))
            frame = frame.children.setdefault(name, Frame(name, frame))
        elif kind in FRAME_OPS and not frame.parent:
            problem = "is in no loop: no Enter leads to it"
            self.faults.setdefault(op, InvalidArgumentError(problem, hint=_HOW_TO_CROSS))
        frame.operations[op] = None
        self._frames[op] = frame.parent if kind in EXITS and frame.parent else frame

    def _input_frame(self, op: Operation) -> Frame:
        sources = [x.op for x in op.inputs if x not in self._fed and not is_back_edge(x.op, op)]
        frames = {self._frames[x] for x in (*sources, *op.control_inputs) if x in self._frames}
        frames |= {self.root for x in op.inputs if x in self._fed}
        if len(frames) > 1:
            places = (f"the loop {x.name!r}" if x.parent else "outside any loop" for x in frames)
            problem = f"joins tensors of different frames: {' and '.join(sorted(places))}"
            self.faults[op] = InvalidArgumentError(problem, hint=_HOW_TO_CROSS)
        return max(frames, key=lambda x: (x.depth, x.name), default=self.root)


def checked_frames(body: Body) -> Frames:
    """The frames of a body. Raises if an edge, a feed or a fetch crosses between them."""
    fed, operations = set(body.inputs), body.operations()
    frames = Frames(operations, fed)
    for op in operations:
        if op in frames.faults or (op.defect and op.binding.spec.name in FRAME_OPS):
            raise op.failure(op.defect or frames.faults[op])
    for op in (x for x in operations if x.binding.spec.name in MERGES):
        if any(frames.of(x.op) is not frames.of(op) for x in op.inputs if is_back_edge(x.op, op)):
            raise op.failure(InvalidArgumentError("has a back edge from another frame"))
    for op in (*[x.op for x in body.outputs if x not in fed], *body.targets):
        if (frame := frames.of(op)).parent:
            raise InvalidArgumentError(f"cannot fetch {op.name!r}, inside the loop {frame.name!r}")
    return frames


class Loop(NamedTuple):
    """A frame in which one condition ends all the loop variables together."""

    variables: list[tuple[Operation, Operation, Operation]]
    """The Enter, Merge and NextIteration of each."""
    constants: list[Operation]
    condition: Operation
    positions: dict[Operation, int]
    """The variable that each Exit returns."""


def recognise_loop(frame: Frame, *, reads_refs: bool = False) -> Loop | None:
    """None unless a While can replace the frame. With `reads_refs`, refs count as values."""
    if any(op.defect for op in frame.operations):
        return None
    enters, conditions = frame.of_kind(ENTERS), frame.of_kind({"LoopCond"})
    if len(conditions) != 1 or any(op.type == "RefEnter" and not reads_refs for op in enters):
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
    return loop if _keeps_effect_counts(frame, loop) else None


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


def _keeps_effect_counts(frame: Frame, loop: Loop) -> bool:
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
    """Whether an operation runs only when the loop's condition holds."""
    for tensor in op.inputs:
        source = tensor.op
        if source.type == "Switch" and source.inputs[1].op is loop.condition:
            return tensor.index == 1
    return not gated.isdisjoint(sources_of(op))


def _has_state(op: Operation) -> bool:
    return bool(effects_of(op.binding.spec)) or any(x.dtype.is_ref for x in op.inputs)
