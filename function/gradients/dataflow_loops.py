"""Prepare a graph's Enter/Exit loops for gradients, by replacing each with a While."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence

from ...graph.body import Body
from ...graph.frames import Frame, Frames, checked_frames
from ...graph.graph import Graph
from ...graph.liveness import FRAME
from ...graph.operation import GraphTensor, Operation
from ...graph.order import ENTERS, EXITS, SWITCHES, needed_by
from ...graph.seam import handled_by
from ...graph.tensor import Tensor
from ...opdefs import registry
from ...opdefs.binding import bind_node
from ...schemas.errors import Error, InvalidArgumentError, NotFoundError, UnimplementedError
from ..functionalize.loops import extract_loop, loop_inputs, writes_ref
from ..functionalize.portable import functionalize
from ..writing import GraphFunction
from .registry import Call
from .replay import STACK_POPS, THROUGH_STACK, replay
from .tools import is_differentiable
from .walk import affected_calls, call_of

_STACK_PUSHES = frozenset({"StackPush", "StackPushV2"})


def replace_loops(
    graph: Graph, ys: Sequence[GraphTensor], xs: Sequence[Tensor], stops: Collection[Tensor]
) -> None:
    """Make the Exits between `xs` and `ys` Identity nodes that read a new While.

    The old loop's other nodes stay, since colocation attrs and collections may name them.
    """
    frames = Frames(needed_by(graph))
    for tensor in (*ys, *xs, *stops):
        if isinstance(tensor, GraphTensor) and (frame := frames.of(tensor.op)).parent:
            raise InvalidArgumentError(
                f"{tensor.name!r} is inside the loop {frame.name!r}, so it has no one gradient",
                hint="Use what the loop's Enter nodes read, or its Exit nodes.",
            )
    needed = dict.fromkeys(needed_by(y.op for y in ys))
    affected = affected_calls(list(map(call_of, needed)), xs, stops)
    pop = next((op for op in needed if op.type in STACK_POPS), None)
    if pop and any(call.type in _STACK_PUSHES for call in affected):
        raise pop.failure(UnimplementedError(THROUGH_STACK))
    on_path = _reaching(ys, affected, stops)
    for frame in frames.root.children.values():
        exits = frame.of_kind(EXITS)
        if not on_path.isdisjoint(exits):
            _replace(graph, frame, _sharing_state(frame, frames, [x for x in exits if x in needed]))


def _reaching(
    ys: Sequence[GraphTensor], affected: Sequence[Call], stops: Collection[Tensor]
) -> set[Operation]:
    """The affected operations to which a gradient comes back from `ys`."""
    unvisited = {call.node for call in affected}
    found, pending = set(), list(ys)
    while pending:
        tensor = pending.pop()
        if tensor.op in unvisited and is_differentiable(tensor.dtype) and tensor not in stops:
            unvisited.remove(tensor.op)
            found.add(tensor.op)
            pending += tensor.op.inputs
    return found


def _sharing_state(frame: Frame, frames: Frames, exits: list[Operation]) -> list[Operation]:
    """These Exits, and those that share a stateful operation with them, which must run once.

    The others stay with the old loop, because a While needs the inputs of all its variables.
    """
    inputs = set(loop_inputs(frame))
    state = {
        op: {
            x
            for x in needed_by([op], inputs)
            if (x.binding.spec.is_stateful or writes_ref(x)) and frames.of(x).parent
        }
        for op in frame.of_kind(EXITS)
    }
    while True:
        shared = set().union(*(state[op] for op in exits))
        grown = [op for op in state if op in exits or not shared.isdisjoint(state[op])]
        if len(grown) == len(exits):
            return exits
        exits = grown


def _replace(graph: Graph, whole: Frame, exits: Sequence[Operation]) -> None:
    part = Body(graph, tuple(loop_inputs(whole)), tuple(op.outputs[0] for op in exits))
    frames = checked_frames(part)
    frame = frames.root.children[whole.name]
    for op in part.operations():
        if op.defect and frames.of(op).parent:
            raise op.failure(op.defect)
        if writes_ref(op) and frames.of(op).parent:
            raise _no_gradient(frame, f"{op.type} {op.name!r} takes a ref, which a While cannot")
    inputs = loop_inputs(frame)
    body = functionalize(extract_loop(frame, exits), [x.fact.as_argument() for x in inputs])
    for op in _nested_operations(body):
        if op.defect:
            raise op.failure(op.defect)
        if op.type == FRAME:
            raise _no_gradient(frame, f"{op.name!r} does not have the form of a while loop")
        if op.type in SWITCHES:
            raise _no_gradient(frame, f"the Switch {op.name!r} is no part of a regular conditional")
    controls = [x for op in frame.of_kind(ENTERS) for x in op.control_inputs]
    # A tape or a trace in front of the graph has already seen the loop.
    with handled_by(graph), graph.control_dependencies(controls):
        results, _ = replay(body, inputs, trusts_facts=True)
    for op, result in zip(exits, results, strict=True):
        op.type, op.binding = "Identity", bind_node(registry.get_spec("Identity"), op.binding.attrs)
        graph.nodes.rewire(op, (result,), ())


def _nested_operations(body: Body) -> Iterator[Operation]:
    pending = [body]
    while pending:
        for op in pending.pop().operations():
            yield op
            definitions = (function.definition for function in op.binding.functions)
            pending += [x.body for x in definitions if isinstance(x, GraphFunction)]


def _no_gradient(frame: Frame, reason: str) -> Error:
    return NotFoundError(f"the loop {frame.name!r} has no gradient: {reason}")
