"""Find the steps of a restore op or an init op that can run, when the whole cannot."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from ..function.gradients.replay import origin_of
from ..function.inlining import simplify
from ..function.writing import GraphFunction
from ..graph.body import Body
from ..graph.builder import add_constant
from ..graph.operation import GraphTensor, Operation, known_value
from ..graph.order import VARIABLES
from ..graph.rewrites.draft import Options
from ..opdefs.binding import bind_node
from ..opdefs.effects import Effect, effects_of
from ..schemas import dtypes
from ..schemas.errors import Error
from ..schemas.tensors import Literal
from ..session.plan.request import Request
from ..session.session import Session
from .restoring import FATAL
from .state import TABLE_OPS, block

_GROUPING = frozenset({"NoOp", "Identity", "IdentityN"})
_WRITES = Effect.WRITES_VARIABLE | Effect.WRITES_TABLE | Effect.INITIALIZES_TABLE


def runnable_part(
    trial: Session, name: str, feeds: Mapping[str, Any]
) -> Callable[[Session], object]:
    """A function that runs those steps in a Session, and blocks what the others would have set.

    It tries the steps out in `trial`, some of them several times.
    """
    request = Request(trial.graph, name, feeds)
    inputs, body = request.arrays(feeds.values()), simplify(request.body, Options(fold=False))
    _split_restores(body)

    def run(session: Session, steps: Sequence[Operation]) -> None:
        part = body._replace(outputs=(), targets=tuple(steps))
        session.run_function(GraphFunction("initialize", part), inputs)

    runnable: list[Operation] = []
    blocked: dict[str, Error] = {}
    pending = [_steps(body)]
    while pending:
        steps = pending.pop()
        try:
            run(trial, steps)
            runnable += steps
        except FATAL:
            raise
        except Error as error:
            if len(steps) > 1:
                pending += steps[len(steps) // 2 :], steps[: len(steps) // 2]
            else:
                blocked |= {op.name: error for step in steps for op in _written_by(step)}

    def block_the_rest(session: Session) -> None:
        for node, error in blocked.items():
            if node in session.graph:
                block(session, session.graph[node], error)

    def stage(session: Session) -> None:
        run(session, runnable)
        block_the_rest(session)

    block_the_rest(trial)
    return stage


def _steps(body: Body) -> list[Operation]:
    """The nodes that the op groups, and those that they wait for."""
    found, seen = [*body.targets, *(x.op for x in body.outputs)], set[Operation]()
    for op in found:  # It grows as more is found.
        if op not in seen:
            seen.add(op)
            found += op.control_inputs
            found += [x.op for x in op.inputs if op.type in _GROUPING]
    return [op for op in body.operations() if op in seen and op.type not in _GROUPING]


def _split_restores(body: Body) -> None:
    """Give each tensor a RestoreV2 of its own, and free the assignments from each other."""
    operations = body.operations()
    for op in operations:
        sources = [origin_of(x) for x in op.inputs]
        if any(x.op.type == "RestoreV2" for x in sources) and op.type not in _GROUPING:
            pairs = zip(sources, op.inputs, strict=True)
            op.inputs = tuple(_alone(x) if x.op.type == "RestoreV2" else y for x, y in pairs)
            op.control_inputs = ()


def _alone(tensor: GraphTensor) -> GraphTensor:
    whole, graph, index = tensor.op, tensor.graph, tensor.index
    lists = [known_value(x) for x in whole.inputs[1:]]
    items = [x.ravel()[index : index + 1] for x in lists if x is not None]
    if whole.defect or len(items) != 2:
        return tensor
    names = [add_constant(graph, Literal.adopt(x, dtypes.string), "key") for x in items]
    binding = bind_node(whole.binding.spec, {"dtypes": (tensor.dtype,)})
    name = graph.nodes.free_name(whole.name)
    return Operation(graph, name, binding, (whole.inputs[0], *names), [tensor.fact]).outputs[0]


def _written_by(step: Operation) -> list[Operation]:
    """The variables and tables that a step, or a node that only it waits for, may set."""
    found, pending, seen = list[Operation](), [step], {step}
    for op in pending:  # It grows as more is found.
        if op.defect or effects_of(op.binding.spec) & _WRITES:
            handles = [x for x in op.inputs if x.dtype is dtypes.resource or x.dtype.is_ref]
            found += map(_holder, handles if op.binding.functions else handles[:1])
        if op is step or not effects_of(op.binding.spec) & _WRITES:
            pending += (fresh := {x.op for x in op.inputs} - seen)
            seen |= fresh
    return [op for op in found if not op.defect and (op.type in VARIABLES or op.type in TABLE_OPS)]


def _holder(handle: GraphTensor) -> Operation:
    """The node from which a handle or a ref has been passed on."""
    op, seen = handle.op, set()
    while op.inputs and op.type not in TABLE_OPS and op not in seen:
        seen.add(op)
        op = op.inputs[0].op
    return op
