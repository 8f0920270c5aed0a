"""Prune calls, branches and loops to the part that TensorFlow would run.

TensorFlow inlines a PartitionedCall, turns a node that is marked for lowering into Switch and
Merge, and then prunes the result like any other nodes. An unmarked branch or loop, and a node whose
type is a function, call their functions, which run every stateful node.
"""

from __future__ import annotations

from collections.abc import Collection, Hashable, Iterable, Sequence
from typing import Any, NamedTuple

from ..graph.body import Body
from ..graph.branching import (
    BRANCHES,
    CALLS,
    LOOP_HEADER,
    LOOPS,
    LOWERED,
    branches_of,
    call_type,
    function_attrs,
)
from ..graph.operation import GraphTensor, Operation
from ..graph.order import ENTERS
from ..opdefs import registry
from ..opdefs.binding import Binding
from ..schemas import dtypes
from ..schemas.attrs import FunctionRef
from ..schemas.concurrency import cached_property
from ..schemas.errors import Error
from .bodies import body_of, definition_of
from .writing import GraphFunction

_MAX_NESTING = 24
_BY_POSITION = ("_num_original_outputs", "_output_shapes", "_read_only_resource_inputs")


class Pruned(NamedTuple):
    """A node's new binding, and the positions of the inputs and outputs that it keeps."""

    binding: Binding
    inputs: Sequence[int]
    outputs: Sequence[int]


class Pruner:
    """Remembers what it has found, so that each function is examined once for each use."""

    def __init__(self, *, drops_counters: bool) -> None:
        """Other tools need a loop's counter and limit, even where nothing reads them."""
        self._drops_counters = drops_counters
        self._uses: dict[Hashable, Uses] = {}
        self._depth = 0

    def pruned(self, op: Operation, uses: Uses) -> Pruned | None:
        """None if the node stays as it is. A faulty one does, and fails when it runs."""
        if op.defect or op.binding.is_template or self._depth > _MAX_NESTING:
            return None
        self._depth += 1
        try:
            if op.type in LOOPS:
                return self._loop(op, uses)
            return self._branch(op, uses) if op.type in BRANCHES else self._call(op, uses)
        except Error:
            return None
        finally:
            self._depth -= 1

    def _call(self, op: Operation, uses: Uses) -> Pruned | None:
        function = _callee(op)
        if function is None or _is_explicit(function, op):
            return None
        libraries = op.graph.library, definition_of(function, op.graph.library).library
        if not self._drops_counters and any(function.name in x.gradients for x in libraries):
            return None  # The copy keeps the call as it is, for the sake of its gradient.
        is_whole = len(op.outputs) > 1 and op in uses.fetched and not uses.read >= {*op.outputs}
        binding = call_as_run(op, computes_all_outputs=is_whole)
        return Pruned(binding, range(len(op.inputs)), range(len(op.outputs))) if binding else None

    def _branch(self, op: Operation, uses: Uses) -> Pruned | None:
        functions, is_lowered = branches_of(op.binding), _is_lowered(op)
        if not is_lowered and all(_is_explicit(x, op) for x in functions):
            return None
        bodies = [_body_as_run(function, op) for function in functions]
        if not all(_fits(x, op.inputs[1:], op.outputs) for x in bodies):
            return None
        arguments: Sequence[int] = range(len(op.inputs) - 1)
        outputs: Sequence[int] = range(len(op.outputs))
        if is_lowered and op not in uses.fetched:
            outputs = [x.index for x in op.outputs if uses.needs(x)]
            bodies = [
                x._replace(outputs=_at(x.outputs, outputs), targets=x.targets * uses.needs(op))
                for x in bodies
            ]
        if is_lowered:
            read = [self._arguments_read(body) for body in bodies]
            arguments = [i for i in arguments if any(i in x for x in read)]
            bodies = [x._replace(inputs=_at(x.inputs, arguments)) for x in bodies]
        changed = [_with_body(x, y, op) for x, y in zip(functions, bodies, strict=True)]
        attrs = function_attrs(op.type, changed)
        attrs |= {"Tin": _at(op.attrs["Tin"], arguments), "Tout": _at(op.attrs["Tout"], outputs)}
        return Pruned(_rebound(op, attrs, outputs), [0, *(i + 1 for i in arguments)], outputs)

    def _loop(self, op: Operation, uses: Uses) -> Pruned | None:
        """Even a lowered loop computes all its variables, so only the header can go."""
        cond, body = (_body_as_run(op.attrs[name], op) for name in ("cond", "body"))
        if not (_fits(cond, op.inputs, cond.outputs) and _fits(body, op.inputs, op.outputs)):
            return None
        idle = self._idle_header(op, cond, body, uses) if self._drops_counters else ()
        if not idle and all(_is_explicit(x, op) for x in op.binding.functions):
            return None
        kept = [i for i in range(len(op.inputs)) if i not in idle]
        cond = cond._replace(inputs=_at(cond.inputs, kept))
        body = body._replace(inputs=_at(body.inputs, kept), outputs=_at(body.outputs, kept))
        attrs = {
            "cond": _with_body(op.attrs["cond"], cond, op),
            "body": _with_body(op.attrs["body"], body, op),
            "T": _at(op.attrs["T"], kept),
        }
        return Pruned(_rebound(op, attrs, kept), kept, kept)

    def _idle_header(self, op: Operation, cond: Body, body: Body, uses: Uses) -> Collection[int]:
        """The positions of the counter and the limit, if they serve nothing but themselves."""
        if len(op.inputs) <= LOOP_HEADER:
            return ()
        idle = [
            i
            for i, start in enumerate(op.inputs[:LOOP_HEADER])
            if start.op.type == "Const"
            and start.dtype is dtypes.int32
            and set(start.op.control_inputs) <= set(op.control_inputs)
            and _only_counts(body.inputs[i], body.outputs[i], body.targets)
        ]
        if not idle:
            return ()
        rest = body._replace(outputs=tuple(y for i, y in enumerate(body.outputs) if i not in idle))
        read = {x for part in (cond, rest) for x in _mentioned(part)}
        return [
            i
            for i in idle
            if read.isdisjoint((cond.inputs[i], body.inputs[i])) and op.outputs[i] not in uses.read
        ]

    def _arguments_read(self, body: Body) -> set[int]:
        key = body.graph, *((x.op, x.index) for x in (*body.inputs, *body.outputs)), *body.targets
        if key not in self._uses:
            self._uses[key] = Uses(body, self)
        uses = self._uses[key]
        return {i for i, x in enumerate(body.inputs) if uses.needs(x) or uses.needs(x.op)}


class Uses:
    """What a body needs of its nodes. It is worked out when it is first asked for."""

    def __init__(self, body: Body, pruner: Pruner, *, is_request: bool = False) -> None:
        """A request's outputs and targets are fetched by name, which keeps their nodes whole."""
        self._body, self._pruner, self._is_request = body, pruner, is_request
        self._needed: set[GraphTensor | Operation] | None = None

    @cached_property
    def fetched(self) -> set[Operation]:
        body = self._body
        return {*(x.op for x in body.outputs), *body.targets} if self._is_request else set()

    @cached_property
    def read(self) -> set[GraphTensor]:
        """The tensors that are read before any pruning."""
        return _mentioned(self._body)

    def needs(self, item: GraphTensor | Operation) -> bool:
        """Whether, after pruning, a tensor is read, or an operation is waited for."""
        if self._needed is None:
            self._needed = {*self._body.outputs, *self._body.targets}
            self._walk_back(self._needed)
        return item in self._needed

    def _walk_back(self, needed: set[GraphTensor | Operation]) -> None:
        """Readers come first, so what is asked about a node on the way is already settled."""
        operations, given = self._body.operations(), set(self._body.inputs)
        if any(op.type in ENTERS for op in operations):  # One pass cannot follow back edges.
            needed.update(self.read, (x for op in operations for x in op.control_inputs))
            return
        for op in reversed(operations):
            if op in needed or any(x in needed and x not in given for x in op.outputs):
                is_lowered = op.type in BRANCHES and _is_lowered(op)
                pruned = self._pruner.pruned(op, self) if is_lowered else None
                needed.update(_at(op.inputs, pruned.inputs) if pruned else op.inputs)
                needed.update(op.control_inputs)


def call_as_run(op: Operation, *, computes_all_outputs: bool = False) -> Binding | None:
    """An indirect call whose function has as targets just what this call node runs.

    None if the node's own function will do.
    """
    function = _callee(op)
    assert function is not None
    given, body = body_of(function, op.graph.library), _body_as_run(function, op)
    if computes_all_outputs:
        stateful = [x for x in body.operations() if x.binding.spec.is_stateful]
        body = body._replace(targets=tuple(dict.fromkeys((*body.targets, *stateful))))
    # Later passes make a direct call indirect, so its function must list its targets.
    is_implied = op.binding.spec.is_function and body.targets and not _is_explicit(function, op)
    if not is_implied and (
        body.targets == given.targets or _needed_targets(body) == _needed_targets(given)
    ):
        return None
    binding, changed = op.binding, _with_body(function, body, op)
    attrs = {name: x for name, x in op.attrs.items() if name not in binding.spec.attrs}
    attrs |= {"f": changed, "Tin": binding.input_dtypes, "Tout": binding.output_dtypes}
    return Binding(registry.get_spec(call_type(is_stateful=True)), attrs)


def _callee(op: Operation) -> FunctionRef | None:
    spec = op.binding.spec
    if spec.is_function:
        return FunctionRef(spec.name, {name: op.attrs[name] for name in spec.attrs})
    return op.attrs["f"] if op.type in CALLS else None


def _needed_targets(body: Body) -> set[Operation]:
    return set(body._replace(outputs=()).operations())


def _is_lowered(op: Operation) -> bool:
    return op.type in CALLS or op.attrs.get(LOWERED) is True


def _is_explicit(function: FunctionRef, op: Operation) -> bool:
    """Whether its targets are exactly what must run, as in a trace or a plan."""
    return isinstance(definition_of(function, op.graph.library), GraphFunction)


def _body_as_run(function: FunctionRef, op: Operation) -> Body:
    body = body_of(function, op.graph.library)
    if _is_explicit(function, op):
        return body
    if _is_lowered(op):
        signature = definition_of(function, op.graph.library).function_def.signature
        return body if signature.control_output else body._replace(targets=())
    stateful = [x for x in body.graph if x.binding.spec.is_stateful and not x.defect]
    return body._replace(targets=tuple(dict.fromkeys((*body.targets, *stateful))))


def _fits(body: Body, inputs: Sequence[GraphTensor], outputs: Sequence[GraphTensor]) -> bool:
    ours, theirs = (body.inputs, body.outputs), (inputs, outputs)
    return [[x.dtype.base for x in y] for y in ours] == [[x.dtype.base for x in y] for y in theirs]


def _only_counts(given: GraphTensor, result: GraphTensor, targets: Collection[Operation]) -> bool:
    """Whether the result is the argument plus a scalar constant, and hides no effect."""
    while result is not given:
        op = result.op
        if op.defect or op.type not in ("Identity", "AddV2", "Add"):
            return False
        constants = op.inputs[1:]
        if any(x.op.type != "Const" or x.shape.rank != 0 for x in constants):
            return False
        waits = [x for node in (op, *(y.op for y in constants)) for x in node.control_inputs]
        if not all(_is_covered(x, targets) for x in waits):
            return False
        result = op.inputs[0]
    return True


def _is_covered(op: Operation, targets: Collection[Operation]) -> bool:
    """TensorFlow has every result wait for a NoOp that gathers the control outputs."""
    return op in targets or (op.type == "NoOp" and all(x in targets for x in op.control_inputs))


def _mentioned(body: Body) -> set[GraphTensor]:
    found = set(body.outputs)
    for op in body.operations():
        found.update(op.inputs)
        found.update(x for y in op.control_inputs if y.type == "Placeholder" for x in y.outputs)
    return found


def _at(items: Sequence[Any], positions: Iterable[int]) -> tuple[Any, ...]:
    return tuple(items[i] for i in positions)


def _with_body(function: FunctionRef, body: Body, op: Operation) -> FunctionRef:
    """It keeps its name, on which the state of its random ops depends."""
    definition = definition_of(function, op.graph.library)
    label = getattr(definition, "label", function.name)
    return FunctionRef(function.name, None, GraphFunction(label, body, None, definition.attrs))


def _rebound(op: Operation, changes: dict[str, Any], outputs: Sequence[int]) -> Binding:
    attrs = {name: value for name, value in op.attrs.items() if name not in _BY_POSITION}
    shapes = attrs["output_shapes"]
    attrs["output_shapes"] = _at(shapes, outputs) if len(shapes) == len(op.outputs) else ()
    return Binding(op.binding.spec, attrs | changes)
