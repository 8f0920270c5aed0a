"""Build a graph from a file whatever is wrong with it. Each defect stays with its own node."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from ..opdefs import registry
from ..opdefs.binding import Binding, bind_node
from ..opdefs.facts import Fact
from ..opdefs.failures import INPUT_FAULTS
from ..opdefs.rules import infer
from ..schemas import dtypes, protos
from ..schemas.concurrency import collector_paused
from ..schemas.errors import Error, InvalidArgumentError, NotFoundError
from ..schemas.shapes import UNKNOWN, Shape
from .export import unread_fields
from .graph import Graph
from .inference import assume_types, rebind, update_facts
from .operation import GraphTensor, Operation
from .records import Record, Reference, in_building_order, read_records
from .versions import Versions, has_ambiguous_shape
from .wiring import (
    input_facts,
    missing_node,
    opaque_binding,
    stand_in,
)

_MAX_GUESSED_OUTPUTS = 1 << 16
# Freezing turns variables into constants, and leaves these behind to pass the constants on.
_PLAIN_FORMS = {
    f"Ref{name}": name for name in ("Switch", "Enter", "Exit", "Merge", "NextIteration", "Identity")
}


def load_graph(graph_def: protos.GraphDef) -> Graph:
    """Adopt a message that nobody else holds. Only nodes that share a name are refused."""
    graph = Graph()
    graph.own_files = ()
    graph.versions = Versions.from_proto(graph_def.versions)
    graph.library.add_proto(graph_def.library, tolerant=True)
    graph.unread_fields = unread_fields(graph_def)
    with collector_paused():
        add_records(graph, read_records(graph_def.node))
    for op in graph:
        op.is_as_loaded = True
        if is_of_unknown_type(op):
            registry.when_registered(op.type, op, _fill_in)
            graph.library.expect(op.type)
    return graph


def is_of_unknown_type(op: Operation) -> bool:
    return isinstance(op.defect, NotFoundError) and registry.find_spec(op.type) is None


def _fill_in(op: Operation) -> None:
    """Give a node the op that has been registered since it was loaded."""
    rebind(op)
    update_facts([op])
    op.graph.nodes.edit_count += 1


def _inferred(binding: Binding, given: Sequence[Fact]) -> list[Fact]:
    try:
        return infer(binding, given)
    except INPUT_FAULTS:
        # Feeds may yet mend it, so each plan infers for itself.
        return [Fact(dtype, UNKNOWN) for dtype in binding.output_dtypes]


def add_records(graph: Graph, records: Mapping[str, Record]) -> None:
    """Add a node for each record. Records may also refer to nodes that the graph already has."""
    loader = _Loader(graph, records)
    looped = []
    for record in in_building_order(records):
        op = loader.ops[record.name] = loader.build(record)
        if (len(op.inputs), len(op.control_inputs)) != (len(record.inputs), len(record.controls)):
            looped.append((op, record))
    for op, record in looped:
        op.inputs = tuple(loader.tensor(reference, record) for reference in record.inputs)
        op.control_inputs = tuple(loader.node(name, record) for name in record.controls)
        if not record.defect:
            try:
                input_facts(op.binding, op.inputs)
            except Error as error:
                record.defect = error
        op.defect = record.defect
        if op.defect:  # It may be on a cycle.
            graph.nodes.first_out_of_order = 0
    for name in records:
        graph.nodes.add(loader.ops[name])


class _Loader:
    def __init__(self, graph: Graph, records: Mapping[str, Record]) -> None:
        self.graph, self.records = graph, records
        self.ops = dict(graph.nodes.by_name)
        self._stand_ins: dict[str, Operation] = {}

    def build(self, record: Record) -> Operation:
        inputs = [None if self._is_later(x[0]) else self.tensor(x, record) for x in record.inputs]
        controls = [self.node(x, record) for x in record.controls if not self._is_later(x)]
        binding, facts = self._bind_and_infer(record, inputs)
        tensors = tuple([tensor for tensor in inputs if tensor is not None])
        op = Operation(
            self.graph, record.name, binding, tensors, facts, tuple(controls), record.node.device
        )
        op.type, op.source, op.defect = record.type, record.node, record.defect
        hints = record.attrs.get("_output_shapes")
        for tensor, hint in zip(op.outputs, hints if type(hints) is tuple else (), strict=False):
            tensor.shape_hint = hint if type(hint) is Shape else None
        return op

    def node(self, name: str, reader: Record) -> Operation:
        if name in self.ops:
            return self.ops[name]
        reader.defect = reader.defect or missing_node(name, self.records)
        if name not in self._stand_ins:
            self._stand_ins[name] = stand_in(self.graph, name)
        return self._stand_ins[name]

    def tensor(self, reference: Reference, reader: Record) -> GraphTensor:
        name, index = reference
        op = self.node(name, reader)
        if index < len(op.outputs):
            return op.outputs[index]
        if op.defect and index < _MAX_GUESSED_OUTPUTS:
            # Only its readers can tell how many outputs such a node has.
            fresh = range(len(op.outputs), index + 1)
            op.outputs += tuple(GraphTensor(op, i, Fact(dtypes.invalid, UNKNOWN)) for i in fresh)
            return op.outputs[index]
        problem = f"reads output {index} of {name!r}, which has {len(op.outputs)} outputs"
        reader.defect = reader.defect or InvalidArgumentError(problem)
        return GraphTensor(op, index, Fact(dtypes.invalid, UNKNOWN))

    def _is_later(self, name: str) -> bool:
        return name not in self.ops and name in self.records

    def _bind_and_infer(
        self, record: Record, inputs: Sequence[GraphTensor | None]
    ) -> tuple[Binding, list[Fact]]:
        try:
            binding = self._bind(record, inputs)
        except Error as error:
            record.defect = record.defect or error
            return opaque_binding(record.type, record.attrs), [Fact(dtypes.invalid, UNKNOWN)]
        assume_types(inputs, binding)
        try:
            given = input_facts(binding, inputs)
        except Error as error:
            record.defect = record.defect or error
        if record.defect or has_ambiguous_shape(binding, self.graph.versions.producer):
            return binding, [Fact(dtype, UNKNOWN) for dtype in binding.output_dtypes]
        return binding, _inferred(binding, given)

    def _bind(self, record: Record, inputs: Sequence[GraphTensor | None]) -> Binding:
        op_type = record.type
        if op_type in _PLAIN_FORMS and inputs and inputs[0] is not None:
            op_type = op_type if inputs[0].dtype.is_ref else _PLAIN_FORMS[op_type]
        return bind_node(self.graph.library.get_spec(op_type), record.attrs)
