"""The tolerant import policy, for `load`: each fault becomes a defect of its own node."""

from __future__ import annotations

from collections.abc import Container, Iterable, Mapping, Sequence

from ..opdefs import registry
from ..opdefs.binding import Binding, bind_node
from ..schemas import protos
from ..schemas.concurrency import collector_paused
from ..schemas.errors import NotFoundError
from ..schemas.shapes import Shape
from ..schemas.tensors import Literal
from .export import Outline, unread_fields
from .graph import Graph
from .importer import Importer
from .inference import rebind, update_facts
from .library import SHAPE_HINT
from .operation import GraphTensor, Operation
from .order import sources_of
from .records import Record, by_name
from .versions import Versions

# Freezing turns variables into constants, and leaves these behind to pass the constants on.
_PLAIN_FORMS = {
    f"Ref{name}": name for name in ("Switch", "Enter", "Exit", "Merge", "NextIteration", "Identity")
}


def load_graph(graph_def: protos.GraphDef, weights: Mapping[str, Literal] | None = None) -> Graph:
    """Build a graph from a GraphDef without copying the message.

    Adopt a message that nobody else holds. Only nodes that share a name are refused. `weights`
    are those of an Outline.
    """
    graph = Graph()
    graph.own_files = ()
    graph.versions = Versions.from_proto(graph_def.versions)
    graph.library.add_proto(graph_def.library, tolerant=True)
    graph.unread_fields = unread_fields(graph_def)
    records, weights = map(Record, graph_def.node), weights or {}
    _fill(graph, (_with_value(x, weights) for x in records) if weights else records)
    for op in graph:
        op.is_as_loaded = op.name not in weights
    return graph


def _with_value(record: Record, weights: Mapping[str, Literal]) -> Record:
    if record.name in weights:
        record.attrs["value"] = weights[record.name]
    return record


def reloaded(outline: Outline, like: Graph) -> Graph:
    """Load an outline, with the file rights and source lines of the graph that it was made from."""
    graph = load_graph(*outline)
    graph.own_files = like.own_files
    for op in like:
        if op.location and op.name in graph.nodes.by_name:
            graph.nodes.by_name[op.name].location = op.location
    return graph


def copy_graph(source: Graph, operations: Sequence[Operation], functions: Container[str]) -> Graph:
    """A new graph of these nodes and functions, inferred afresh. It shares their constants."""
    graph = Graph()
    graph.own_files, graph.versions = source.own_files, source.versions
    graph.unread_fields = source.unread_fields
    graph.library.copy_from(source.library, functions)
    _fill(graph, map(Record.of, operations))
    for old, new in zip(operations, graph, strict=True):
        new.location = old.location
        new.is_as_loaded = old.is_as_loaded and all(
            x.source is None or x.source.name == x.name for x in (old, *sources_of(old))
        )
    return graph


def _fill(graph: Graph, records: Iterable[Record]) -> None:
    with collector_paused():
        add_records(graph, by_name(records))
    for op in graph:
        if op.defect and is_of_unknown_type(op):
            registry.when_registered(op.type, op, _fill_in)
            graph.library.expect(op.type)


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
