"""Turn each Enter/Exit loop into one operation, so that a plan has no cycle.

A loop of the usual form becomes a While, which back ends can compile. Any other becomes a
`_Frame`, which runs by the rules of liveness alone.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from ...function.writing import GraphFunction
from ...graph.body import Body
from ...graph.builder import add_constant, add_placeholder
from ...graph.graph import Graph
from ...graph.liveness import FRAME, MAYBE_DEAD
from ...graph.operation import GraphTensor, Operation
from ...graph.order import ENTERS, EXITS, NEXT_ITERATIONS
from ...graph.rewrites.simplify import input_name
from ...opdefs import registry
from ...opdefs.binding import Binding, bind_node
from ...opdefs.facts import Fact
from ...opdefs.spec import OpSpec
from ...schemas import protos
from ...schemas.attrs import FunctionRef
from ...schemas.dtypes import DType
from ...schemas.errors import InvalidArgumentError
from ...schemas.shapes import UNKNOWN
from ...schemas.tensors import Literal
from .loop_forms import Frame, Loop, assign_frames, recognise_loop

_FRAME_OPS = ENTERS | EXITS | NEXT_ITERATIONS
_PASS_VALUES_ON = _FRAME_OPS | {"LoopCond"}


def lower_frames(body: Body) -> Body:
    """An equivalent body with no back edge: the same one, if it has no loop."""
    if _FRAME_OPS.isdisjoint([op.type for op in body.graph.nodes.by_name.values()]):
        return body
    copy = _Copy(body.graph, assign_frames(body))
    inputs = [copy.take(tensor) for tensor in body.inputs]
    roots = [tensor.op for tensor in body.outputs if tensor not in copy.tensors]
    copy.add_needed([*roots, *body.targets], ())
    return copy.body(inputs, [copy.tensors[tensor] for tensor in body.outputs], body.targets)


class _Copy:
    """One frame's operations in a graph of their own, with each inner frame as one operation."""

    def __init__(self, source: Graph, frame: Frame) -> None:
        self.frame, self.graph = frame, Graph()
        self.graph.library, self.graph.versions = source.library, source.versions
        self.tensors: dict[GraphTensor, GraphTensor] = {}
        self._done: dict[Operation, Operation] = {}

    def take(self, tensor: GraphTensor) -> GraphTensor:
        """Make a tensor an input."""
        self.tensors[tensor] = add_placeholder(self.graph, tensor.fact, input_name(tensor))
        if tensor.op.type == "Placeholder":
            self._done[tensor.op] = self.tensors[tensor].op
        return self.tensors[tensor]

    def take_mortal(self, op: Operation) -> GraphTensor:
        """Make an Enter or a NextIteration an input that may be dead."""
        dtype = op.outputs[0].dtype
        given = add_placeholder(self.graph, Fact(dtype, UNKNOWN), f"{op.name}/input")
        self._stand_for(op, self._place(op.name, maybe_dead(dtype), [given]))
        return given

    def body(
        self,
        inputs: Iterable[GraphTensor],
        outputs: Iterable[GraphTensor],
        targets: Iterable[Operation] = (),
    ) -> Body:
        return Body(self.graph, tuple(inputs), tuple(outputs), self._controls(targets))

    def add_needed(self, roots: Sequence[Operation], given: Iterable[Operation]) -> None:
        for member in self.frame.members_for(roots, {*given, *self.tensors, *self._done}):
            if isinstance(member, Frame):
                self._add_frame(member)
            elif member.binding.spec.name in _PASS_VALUES_ON and not member.defect:
                self._stand_for(member, self.passed_on(member))
            else:
                self._add(member)

    def passed_on(self, op: Operation, value: GraphTensor | None = None) -> Operation:
        """An Identity in place of a node that only passes a value on."""
        dtype = op.outputs[0].dtype
        binding = bind_node(
            registry.get_spec("RefIdentity" if dtype.is_ref else "Identity"), {"T": dtype.base}
        )
        if value is not None:
            return self._place(op.name, binding, [value])
        return self._place(op.name, binding, self._inputs(op), self._controls(op.control_inputs))

    def _add(self, op: Operation) -> None:
        facts = [tensor.fact.without_value() for tensor in op.outputs]
        controls = self._controls(op.control_inputs)
        copy = self._place(op.name, op.binding, self._inputs(op), controls, facts)
        copy.type, copy.defect = op.type, op.defect
        copy.device, copy.location = op.device, op.location
        self._stand_for(op, copy)

    def _add_frame(self, frame: Frame) -> None:
        loop, exits = recognise_loop(frame), frame.of_kind(EXITS)
        if loop:
            enters = [*(enter for enter, _, _ in loop.variables), *loop.constants]
            binding = _while_binding(frame, loop, self.graph)
        else:
            enters, binding = frame.of_kind(ENTERS), _frame_binding(frame, self.graph)
        inputs = [self.passed_on(op).outputs[0] for op in enters]
        whole = self._place(frame.name.removesuffix("/while_context") or "loop", binding, inputs)
        for position, op in enumerate(exits):
            value = whole.outputs[loop.positions[op] if loop else position]
            self._stand_for(op, self.passed_on(op, value))

    def _stand_for(self, op: Operation, copy: Operation) -> None:
        self._done[op] = copy
        for old, new in zip(op.outputs, copy.outputs, strict=True):
            self.tensors.setdefault(old, new)

    def _inputs(self, op: Operation) -> list[GraphTensor]:
        inputs = [self.tensors[tensor] for tensor in op.inputs if tensor in self.tensors]
        if len(inputs) < len(op.inputs) and not op.defect:
            raise op.failure(
                InvalidArgumentError("is on a cycle that leaves a loop and enters it again")
            )
        return inputs

    def _controls(self, sources: Iterable[Operation]) -> tuple[Operation, ...]:
        return tuple(dict.fromkeys(self._done[op] for op in sources if op in self._done))

    def _place(
        self,
        name: str,
        binding: Binding,
        inputs: Sequence[GraphTensor],
        controls: tuple[Operation, ...] = (),
        facts: Sequence[Fact] | None = None,
    ) -> Operation:
        nodes = self.graph.nodes
        name = nodes.free_name(name) if name in nodes.by_name else name
        facts = (
            [Fact(dtype, UNKNOWN) for dtype in binding.output_dtypes] if facts is None else facts
        )
        op = Operation(self.graph, name, binding, tuple(inputs), facts, controls)
        nodes.add(op)
        return op


def maybe_dead(dtype: DType) -> Binding:
    """The op that passes on an input, and tells a plan that it may be dead."""
    return Binding(OpSpec(_signature(MAYBE_DEAD, [dtype], [dtype])), {})


def _function(name: str, body: Body) -> FunctionRef:
    return FunctionRef(name, None, GraphFunction(name, body))


def _while_binding(frame: Frame, loop: Loop, outer: Graph) -> Binding:
    heads = [*(merge for _, merge, _ in loop.variables), *loop.constants]
    test, step = _Copy(outer, frame), _Copy(outer, frame)
    test_inputs, step_inputs = ([copy.take(op.outputs[0]) for op in heads] for copy in (test, step))
    test.add_needed([loop.condition], heads)
    # In the body the condition holds, and simplifying it removes the Switches.
    (condition,) = loop.condition.outputs
    step.tensors[condition] = add_constant(step.graph, Literal.of(True), loop.condition.name)
    tails = [*(tail for _, _, tail in loop.variables), *loop.constants]
    step.add_needed(tails, [*heads, loop.condition])
    results = [step.tensors[op.outputs[0]] for op in tails]
    attrs = {
        "cond": _function("loop_condition", test.body(test_inputs, [test.tensors[condition]])),
        "body": _function("loop_body", step.body(step_inputs, results)),
        "T": tuple(tensor.dtype for tensor in step_inputs),
    }
    return Binding(registry.get_spec("While"), attrs)


def _frame_binding(frame: Frame, outer: Graph) -> Binding:
    enters, exits, carried = (frame.of_kind(kinds) for kinds in (ENTERS, EXITS, NEXT_ITERATIONS))
    copy = _Copy(outer, frame)
    inputs = [copy.take_mortal(op) for op in (*enters, *carried)]
    sources = [x for op in carried for x in (op.inputs[0].op, *op.control_inputs)]
    copy.add_needed([*exits, *sources], ())
    results = [copy.tensors[op.outputs[0]] for op in exits]
    results += [copy.passed_on(op).outputs[0] for op in carried]
    signature = _signature(FRAME, *([op.outputs[0].dtype for op in ops] for ops in (enters, exits)))
    for name, kind in (("body", "func"), ("constant", "list(bool)"), ("carried", "int")):
        signature.attr.add(name=name, type=kind)
    attrs = {
        "body": _function("loop_frame", copy.body(inputs, results)),
        "constant": tuple(op.attrs["is_constant"] for op in enters),
        "carried": len(carried),
    }
    return Binding(OpSpec(signature), attrs)


def _signature(name: str, inputs: Sequence[DType], outputs: Sequence[DType]) -> protos.OpDef:
    """A type list cannot hold refs, so each node of these ops has a signature of its own."""
    signature = protos.OpDef(name=name, is_stateful=name == FRAME)
    for arguments, types in ((signature.input_arg, inputs), (signature.output_arg, outputs)):
        for index, dtype in enumerate(types):
            arguments.add(name=f"value{index}", type=dtype.base.enum, is_ref=dtype.is_ref)
    return signature
