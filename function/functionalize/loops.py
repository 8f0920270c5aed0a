"""Turn each Enter/Exit loop into one operation, so that a body has no cycle.

A loop of the usual form becomes a While. Any other becomes a `_Frame`, which only plans can run.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from ...graph.body import Body
from ...graph.branching import LOOP_HEADER
from ...graph.builder import add_constant, add_placeholder
from ...graph.frames import FRAME_OPS, REF_FORWARDERS, Frame, Loop, checked_frames, recognise_loop
from ...graph.graph import Graph
from ...graph.liveness import FRAME, MAYBE_DEAD
from ...graph.operation import GraphTensor, Operation
from ...graph.order import ENTERS, EXITS, NEXT_ITERATIONS
from ...graph.rewrites.simplify import input_name
from ...opdefs import registry
from ...opdefs.binding import Binding, bind_node
from ...opdefs.facts import Fact
from ...opdefs.spec import OpSpec
from ...schemas import dtypes, protos
from ...schemas.attrs import FunctionRef
from ...schemas.dtypes import DType
from ...schemas.errors import InvalidArgumentError
from ...schemas.shapes import SCALAR, UNKNOWN
from ...schemas.tensors import Literal
from ..writing import GraphFunction

_FORWARDERS = FRAME_OPS | {"LoopCond"}
_HEADER = {"loop_counter": 0, "maximum_iterations": -1}


def functionalize_loops(body: Body) -> Body:
    """An equivalent body with no back edge: the same one, if it has no loop."""
    if FRAME_OPS.isdisjoint([op.type for op in body.graph.nodes.by_name.values()]):
        return body
    return _Copy(body.graph, checked_frames(body).root).copy_of(body)


def portable_loops(body: Body) -> Body:
    """Like `functionalize_loops`, for a copy that will be saved: see `_PortableCopy`."""
    reads_refs = not any(map(writes_ref, body.operations()))
    return _PortableCopy(body.graph, checked_frames(body).root, reads_refs).copy_of(body)


def extract_loop(frame: Frame, exits: Sequence[Operation]) -> Body:
    """A portable body from the inputs of a frame's Enters to the outputs of these Exits.

    It leaves out the Enters' control inputs. Nothing in the loop may write to a ref.
    """
    assert frame.parent is not None
    copy = _PortableCopy(exits[0].graph, frame.parent, True)
    inputs = [copy.take(x) for x in loop_inputs(frame)]
    copy.add_frame(frame)
    return copy.body(inputs, [copy.tensors[op.outputs[0]] for op in exits])


def loop_inputs(frame: Frame) -> list[GraphTensor]:
    return list(dict.fromkeys(op.inputs[0] for op in frame.of_kind(ENTERS)))


def writes_ref(op: Operation) -> bool:
    """Whether an operation needs a ref itself, and not only its value."""
    return op.binding.spec.takes_refs and op.type not in REF_FORWARDERS


class _Copy:
    """One frame's operations in a graph of their own, with each inner frame as one operation."""

    has_header = False
    """Whether a While starts with TensorFlow's loop counter and maximum_iterations."""

    def __init__(self, source: Graph, frame: Frame, reads_refs: bool = False) -> None:
        """With `reads_refs`, each ref is read where it would be passed on."""
        self.frame, self.graph, self._reads_refs = frame, Graph(), reads_refs
        self.graph.library, self.graph.versions = source.library, source.versions
        self.tensors: dict[GraphTensor, GraphTensor] = {}
        self._done: dict[Operation, Operation] = {}

    def copy_of(self, body: Body) -> Body:
        inputs = [self.take(tensor) for tensor in body.inputs]
        roots = [tensor.op for tensor in body.outputs if tensor not in self.tensors]
        self.add_needed([*roots, *body.targets], ())
        return self.body(inputs, [self.tensors[tensor] for tensor in body.outputs], body.targets)

    def inner(self, frame: Frame) -> _Copy:
        return type(self)(self.graph, frame, self._reads_refs)

    def take(self, tensor: GraphTensor) -> GraphTensor:
        """Make a tensor an input."""
        self.tensors[tensor] = add_placeholder(self.graph, self._fact(tensor), input_name(tensor))
        if tensor.op.type == "Placeholder":
            self._done[tensor.op] = self.tensors[tensor].op
        return self.tensors[tensor]

    def take_maybe_dead(self, op: Operation) -> GraphTensor:
        """Make an Enter or a NextIteration an input that may be dead."""
        dtype = op.outputs[0].dtype
        given = add_placeholder(self.graph, Fact(dtype, UNKNOWN), f"{op.name}/input")
        self._substitute(op, self._place(op.name, maybe_dead(dtype), [given]))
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
                self.add_frame(member)
            elif member.binding.spec.name in _FORWARDERS and not member.defect:
                self._substitute(member, self.identity_for(member))
            else:
                self._add(member)

    def identity_for(self, op: Operation, value: GraphTensor | None = None) -> Operation:
        """An Identity in place of a node that only forwards a value."""
        dtype = self._fact(op.outputs[0]).dtype
        binding = bind_node(
            registry.get_spec("RefIdentity" if dtype.is_ref else "Identity"), {"T": dtype.base}
        )
        if value is not None:
            return self._place(op.name, binding, [value])
        return self._place(op.name, binding, self._inputs(op), self._controls(op.control_inputs))

    def _fact(self, tensor: GraphTensor) -> Fact:
        return tensor.fact.as_argument() if self._reads_refs else tensor.fact.without_value()

    def _add(self, op: Operation) -> Operation:
        facts, controls = list(map(self._fact, op.outputs)), self._controls(op.control_inputs)
        copy = self._place(op.name, op.binding, self._inputs(op), controls, facts)
        copy.type, copy.defect = op.type, op.defect
        copy.device, copy.location = op.device, op.location
        self._substitute(op, copy)
        return copy

    def add_frame(self, frame: Frame) -> None:
        loop, exits = recognise_loop(frame, reads_refs=self._reads_refs), frame.of_kind(EXITS)
        name = frame.name.removesuffix("/while_context") or "loop"
        header = []
        if loop:
            enters = [*(enter for enter, _, _ in loop.variables), *loop.constants]
            binding = _while_binding(frame, loop, self)
            for label, start in _HEADER.items() if self.has_header else ():
                header.append(add_constant(self.graph, _int32(start), f"{name}/{label}"))
        else:
            enters, binding = frame.of_kind(ENTERS), _frame_binding(frame, self)
        inputs = [*header, *(self.identity_for(op).outputs[0] for op in enters)]
        results = self._place(name, binding, inputs).outputs[len(header) :]
        for position, op in enumerate(exits):
            value = results[loop.positions[op] if loop else position]
            self._substitute(op, self.identity_for(op, value))

    def add_header(self) -> list[GraphTensor]:
        """The arguments that a loop's functions take before the loop variables."""
        labels = _HEADER if self.has_header else ()
        return [add_placeholder(self.graph, Fact(dtypes.int32, SCALAR), x) for x in labels]

    def _substitute(self, op: Operation, copy: Operation) -> None:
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


class _PortableCopy(_Copy):
    """A copy that other tools can read. Its loops have TensorFlow's header, and take no refs."""

    has_header = True

    def _add(self, op: Operation) -> Operation:
        copy = super()._add(op)
        if op.source is not None:  # A file's device is a hint, which a copy would make a demand.
            copy.device = ""
        if self._reads_refs and op.type in REF_FORWARDERS and not op.defect:
            copy.type = op.type.removeprefix("Ref")
            copy.binding = bind_node(registry.get_spec(copy.type), op.binding.attrs)
        return copy


def _int32(value: int) -> Literal:
    return Literal.of(value, dtypes.int32)


def maybe_dead(dtype: DType) -> Binding:
    """Add the op that forwards an input and marks it as possibly dead."""
    return Binding(OpSpec(_signature(MAYBE_DEAD, [dtype], [dtype])), {})


def _function(name: str, body: Body) -> FunctionRef:
    return FunctionRef(name, None, GraphFunction(name, body))


def _while_binding(frame: Frame, loop: Loop, outer: _Copy) -> Binding:
    heads = [*(merge for _, merge, _ in loop.variables), *loop.constants]
    test, step = outer.inner(frame), outer.inner(frame)
    test_inputs, step_inputs = (
        [*copy.add_header(), *(copy.take(op.outputs[0]) for op in heads)] for copy in (test, step)
    )
    test.add_needed([loop.condition], heads)
    # In the body the condition holds, and simplifying it removes the Switches.
    (condition,) = loop.condition.outputs
    step.tensors[condition] = add_constant(step.graph, Literal.of(True), loop.condition.name)
    tails = [*(tail for _, _, tail in loop.variables), *loop.constants]
    step.add_needed(tails, [*heads, loop.condition])
    results = [step.tensors[op.outputs[0]] for op in tails]
    if outer.has_header:
        counter, limit = step_inputs[:LOOP_HEADER]
        one = add_constant(step.graph, _int32(1), "one")
        results[:0] = step.graph.apply("AddV2", [counter, one], None, None).outputs[0], limit
    attrs = {
        "cond": _function("loop_condition", test.body(test_inputs, [test.tensors[condition]])),
        "body": _function("loop_body", step.body(step_inputs, results)),
        "T": tuple(tensor.dtype for tensor in step_inputs),
        "parallel_iterations": frame.of_kind(ENTERS)[0].attrs["parallel_iterations"],
    }
    return Binding(registry.get_spec("While"), attrs)


def _frame_binding(frame: Frame, outer: _Copy) -> Binding:
    enters, exits, carried = (frame.of_kind(kinds) for kinds in (ENTERS, EXITS, NEXT_ITERATIONS))
    copy = outer.inner(frame)
    inputs = [copy.take_maybe_dead(op) for op in (*enters, *carried)]
    sources = [x for op in carried for x in (op.inputs[0].op, *op.control_inputs)]
    copy.add_needed([*exits, *sources], ())
    results = [copy.tensors[op.outputs[0]] for op in exits]
    results += [copy.identity_for(op).outputs[0] for op in carried]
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
    """Make the OpDef of one node.

    A type list cannot hold refs, so each node of these ops has a signature of its own.
    """
    signature = protos.OpDef(name=name, is_stateful=name == FRAME)
    for arguments, types in ((signature.input_arg, inputs), (signature.output_arg, outputs)):
        for index, dtype in enumerate(types):
            arguments.add(name=f"value{index}", type=dtype.base.enum, is_ref=dtype.is_ref)
    return signature
