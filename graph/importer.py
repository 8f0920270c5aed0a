"""The loop that builds operations from records. Each import policy is a subclass."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from ..opdefs.binding import Binding, bind_node
from ..opdefs.facts import Fact
from ..opdefs.failures import INPUT_FAULTS, node_failure
from ..opdefs.rules import infer
from ..opdefs.spec import OpSpec
from ..schemas import dtypes, protos
from ..schemas.attrs import Attrs
from ..schemas.dtypes import DType
from ..schemas.errors import Error, InvalidArgumentError, did_you_mean
from ..schemas.shapes import UNKNOWN
from .inference import assume_types, unknown_facts
from .operation import GraphTensor, Operation
from .records import CONTROL, Record, Reference, in_building_order
from .versions import has_ambiguous_shape

if TYPE_CHECKING:
    from .graph import Graph


MISSING_NODE = "MissingNode"
_MAX_GUESSED_OUTPUTS = 1 << 16


class Importer:
    """Adds a node to a graph for each record."""

    is_strict = False

    def __init__(self, graph: Graph, records: Mapping[str, Record], producer: int) -> None:
        self.graph, self.records, self.producer = graph, records, producer
        self.ops: dict[str, Operation] = {}
        """The nodes that records may refer to, by their names in the records."""
        self.input_map: dict[Reference, Any] = {}
        self._bindings: dict[tuple[str, DType], Binding] = {}
        self._missing: dict[str, Operation] = {}

    def reject(self, record: Record, error: Error) -> None:
        """Refuse the import, or else give the node a defect."""
        if self.is_strict:
            raise error
        record.defect = record.defect or error

    def bind(self, record: Record, inputs: Sequence[GraphTensor | None]) -> Binding:
        raise NotImplementedError

    def finish(self, op: Operation, record: Record) -> None:
        """Complete a new node, before any reader is built."""
        raise NotImplementedError

    def bind_cached(self, spec: OpSpec, record: Record) -> Binding:
        """Bind a record. Most have only the attr T, and later ones like it then skip `bind`."""
        binding = bind_node(spec, record.attrs)
        if len(record.attrs) == 1 and type(record.attrs.get("T")) is DType:
            self._bindings[record.type, record.attrs["T"]] = binding
        return binding

    def run(self) -> None:
        unfinished = []
        try:
            for record in in_building_order(self.records):
                op = self.ops[record.name] = self._build(record)
                if record.defect or len(op.inputs) != len(record.inputs):
                    unfinished.append(record)
            for record in unfinished:
                self._close_cycles(self.ops[record.name], record)
        except Exception as exception:
            raise self._failure(exception, record) from exception.__cause__
        for name in self.records:
            self.graph.nodes.add(self.ops[name])

    def _build(self, record: Record) -> Operation:
        if record.defect:
            self.reject(record, record.defect)
        ops, attrs = self.ops, record.attrs
        inputs: list[Any] = []
        types: list[DType] = []
        for name, index in record.inputs:
            source = ops.get(name)
            if source is None or index >= len(source.outputs) or self.input_map:
                inputs = [self._input(reference, record) for reference in record.inputs]
                types = []  # Leave it to the full check.
                break
            inputs.append(tensor := source.outputs[index])
            types.append(tensor.dtype)
        controls = self._controls(record) if record.controls else ()
        dtype = attrs.get("T") if len(attrs) == 1 else None
        binding = self._bindings.get((record.type, dtype)) if type(dtype) is DType else None
        try:
            binding = binding or self.bind(record, inputs)
            if tuple(types) == binding.input_dtypes and len(types) == len(inputs):
                given = [tensor.fact for tensor in inputs]
            else:
                assume_types(inputs, binding)
                given = _input_facts(binding, inputs)
                inputs = [tensor for tensor in inputs if tensor is not None]
        except Error as error:
            self.reject(record, error)
            inputs = [tensor for tensor in inputs if tensor is not None]
        if binding is None:
            binding, facts = opaque_binding(record.type, attrs), unknown_facts([dtypes.invalid])
        elif record.defect or (not inputs and has_ambiguous_shape(binding, self.producer)):
            facts = unknown_facts(binding.output_dtypes)
        else:
            try:
                facts = infer(binding, given)
            except INPUT_FAULTS:
                if self.is_strict:
                    raise
                facts = unknown_facts(binding.output_dtypes)  # No defect: feeds may yet fix it.
        op = Operation(
            self.graph, record.name, binding, tuple(inputs), facts, controls, record.device
        )
        op.source = record.node
        self.finish(op, record)
        return op

    def _close_cycles(self, op: Operation, record: Record) -> None:
        """Connect the inputs that had not been built yet."""
        inputs: Any = tuple([self._input(reference, record) for reference in record.inputs])
        op.inputs = inputs
        if record.defect:
            op.control_inputs = self._controls(record)
            self.graph.nodes.note_sources(op)  # It may be on an illegal cycle.
        else:
            try:
                _input_facts(op.binding, inputs)
            except Error as error:
                self.reject(record, error)
        op.defect = record.defect

    def _controls(self, record: Record) -> tuple[Operation, ...]:
        sources = [
            self.input_map.get((x, CONTROL)) or self._node(x, record) for x in record.controls
        ]
        return tuple(dict.fromkeys(filter(None, sources)))

    def _node(self, name: str, reader: Record) -> Operation | None:
        """The node of this name, a stub if there is none, or None if it is still to be built."""
        if name in self.ops or name in self.records:
            return self.ops.get(name)
        self.reject(reader, missing_node(name, self.records))
        if name not in self._missing:
            stub = Operation(self.graph, name, opaque_binding(MISSING_NODE, {}), (), ())
            stub.defect = InvalidArgumentError("is read by another node, but is not in the graph")
            self._missing[name] = stub
        return self._missing[name]

    def _input(self, reference: Reference, reader: Record) -> GraphTensor | None:
        if reference in self.input_map:
            return self.input_map[reference]
        name, index = reference
        op = self._node(name, reader)
        if op is None or index < len(op.outputs):
            return None if op is None else op.outputs[index]
        if op.defect and index < _MAX_GUESSED_OUTPUTS:
            # Only its readers can tell how many outputs such a node has.
            fresh = range(len(op.outputs), index + 1)
            op.outputs += tuple(GraphTensor(op, i, Fact(dtypes.invalid, UNKNOWN)) for i in fresh)
            return op.outputs[index]
        self.reject(reader, missing_output(name, index, op))
        return GraphTensor(op, index, Fact(dtypes.invalid, UNKNOWN))

    def holds(self, reference: Reference) -> bool:
        name, index = reference
        return name in self.ops and index < len(self.ops[name].outputs)

    def _failure(self, exception: Exception, record: Record) -> Error:
        known = [x if x in self.input_map or self.holds(x) else None for x in record.inputs]
        tensors = enumerate(self._input(x, record) if x else None for x in known)
        inputs = [(f"input {index}", x.describe()) for index, x in tensors if x is not None]
        return node_failure(exception, record.type or "node", record.name, inputs)


def _input_facts(binding: Binding, inputs: Sequence[GraphTensor | None]) -> list[Fact]:
    """Check the inputs' types, and return their facts. None stands for a back edge."""
    wanted = binding.input_dtypes
    if len(inputs) != len(wanted):
        binding.check_inputs([dtypes.invalid] * len(inputs))
    pairs = zip(inputs, wanted, strict=True)
    facts = [Fact(dtype, UNKNOWN) if tensor is None else tensor.fact for tensor, dtype in pairs]
    binding.check_inputs([fact.dtype for fact in facts])
    return facts


def missing_node(name: str, names: Mapping[str, object]) -> Error:
    return InvalidArgumentError(
        f"refers to the node {name!r}, which is not there", hint=lambda: did_you_mean(name, names)
    )


def missing_output(name: str, index: int, op: Operation) -> Error:
    count = len(op.outputs)
    return InvalidArgumentError(f"{name!r} has {count} outputs, so no output {index}")


def opaque_binding(op_type: str, attrs: Attrs) -> Binding:
    """A binding for a node that fits no signature, and so may have any effect."""
    return bind_node(OpSpec(protos.OpDef(name=op_type, is_stateful=True)), attrs)
