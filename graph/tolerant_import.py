"""The tolerant import policy, for `load`: each fault becomes a defect of its own node."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from ..opdefs import registry
from ..opdefs.binding import Binding, bind_node
from ..schemas import protos
from ..schemas.concurrency import collector_paused
from ..schemas.errors import Error, NotFoundError
from ..schemas.shapes import Shape
from .export import unread_fields
from .graph import Graph
from .importer import Importer
from .inference import rebind, update_facts
from .library import SHAPE_HINT
from .operation import GraphTensor, Operation
from .records import Record, read_records
from .versions import Versions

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


def add_records(graph: Graph, records: Mapping[str, Record]) -> None:
    """Add a node for each record. Records may also refer to nodes that the graph already has."""
    importer = _TolerantImporter(graph, records, graph.versions.producer)
    importer.ops.update(graph.nodes.by_name)
    importer.run()


class _TolerantImporter(Importer):
    def reject(self, record: Record, error: Error) -> None:
        record.defect = record.defect or error

    def reject_shapes(self, exception: Exception) -> None:
        """Feeds may yet mend it, so each plan infers for itself."""

    def bind(self, record: Record, inputs: Sequence[GraphTensor | None]) -> Binding:
        get_spec = self.graph.library.get_spec
        if record.type not in _PLAIN_FORMS:
            return self.bind_cached(get_spec(record.type), record)
        is_plain = inputs and inputs[0] is not None and not inputs[0].dtype.is_ref
        spec = get_spec(_PLAIN_FORMS[record.type] if is_plain else record.type)
        return bind_node(spec, record.attrs)

    def finish(self, op: Operation, record: Record) -> None:
        op.type, op.defect = record.type, record.defect
        if type(hints := record.attrs.get(SHAPE_HINT)) is tuple:
            for tensor, hint in zip(op.outputs, hints, strict=False):
                tensor.shape_hint = hint if type(hint) is Shape else None
