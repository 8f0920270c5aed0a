"""Graphs as GraphDef messages and networkx graphs."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any

from ..schemas import protos
from ..schemas.attrs import encode_attrs
from ..schemas.errors import Error

if TYPE_CHECKING:
    from .graph import Graph
    from .operation import Operation

as_html: Callable[[Graph], str] | None = None
"""How a graph shows itself in a notebook. The layer that can draw one sets it."""


def write_node(op: Operation, node: protos.NodeDef, inputs: Iterable[str] | None = None) -> None:
    """Fill an empty NodeDef. A function's body gives its own spelling of the `inputs`."""
    if op.source is not None:
        node.CopyFrom(op.source)
        if op.is_as_loaded and inputs is None:
            return
        node.ClearField("input")
        # An attr that could not be decoded is not among the operation's, and must survive.
        for name in [name for name in node.attr if name in op.binding.attrs or not op.defect]:
            del node.attr[name]
    node.name, node.op, node.device = op.name, op.type, op.device
    if inputs is None:
        inputs = [x.name if x.index else x.op.name for x in op.inputs]
        inputs += sorted({f"^{source.name}" for source in op.control_inputs})
    node.input.extend(inputs)
    try:
        encode_attrs(op.binding.attrs, node.attr)
    except Error as error:
        raise op.failure(error) from None


def as_graph_def(graph: Graph, add_shapes: bool) -> protos.GraphDef:
    graph_def = protos.GraphDef()
    if graph.unread_fields is not None:
        graph_def.CopyFrom(graph.unread_fields)
    for op in graph:
        node = graph_def.node.add()
        write_node(op, node)
        if add_shapes and op.outputs and not op.defect:
            shapes = node.attr["_output_shapes"].list
            shapes.Clear()
            shapes.shape.extend(tensor.shape.as_proto() for tensor in op.outputs)
    versions = graph_def.versions
    versions.producer, versions.min_consumer = graph.versions.producer, graph.versions.min_consumer
    versions.bad_consumers[:] = graph.versions.bad_consumers
    graph.library.write_to(graph_def.library)
    return graph_def


def to_networkx(graph: Graph) -> Any:
    import networkx  # It takes longer to import than all of opweave.

    result = networkx.MultiDiGraph()
    for op in graph:
        result.add_node(op.name, type=op.type, device=op.device, op=op)
    for op in graph:
        for index, x in enumerate(op.inputs):
            details = {"output": x.index, "input": index, "dtype": x.dtype, "shape": x.shape}
            result.add_edge(x.op.name, op.name, control=False, **details)
        for source in op.control_inputs:
            result.add_edge(source.name, op.name, control=True)
    return result
