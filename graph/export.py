"""Graphs as GraphDef messages and networkx graphs."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, NamedTuple

from ..schemas import protos
from ..schemas.attrs import attr_key, decode_attr, encode_attrs
from ..schemas.errors import Error
from ..schemas.messages import as_message, unknown_fields
from ..schemas.tensors import Literal

if TYPE_CHECKING:
    from .graph import Graph
    from .operation import Operation


class Outline(NamedTuple):
    """A GraphDef whose large Const nodes have no value, so that it is cheap to make and to edit."""

    graph_def: protos.GraphDef
    weights: dict[str, Literal]
    """Those values, by their nodes' names."""

    def add(self, op: Operation) -> None:
        value = op.attrs.get("value") if op.type == "Const" and not op.defect else None
        if is_bulky := type(value) is Literal and value.is_bulky:
            self.weights[op.name] = op.attrs["value"]
        write_node(op, self.graph_def.node.add(), omitted="value" if is_bulky else "")


def outline_of(graph: Graph) -> Outline:
    outline = Outline(envelope(graph), {})
    for op in graph:
        outline.add(op)
    graph.library.write_to(outline.graph_def.library)
    return outline


def write_node(
    op: Operation, node: protos.NodeDef, inputs: Iterable[str] | None = None, omitted: str = ""
) -> None:
    """Fill an empty NodeDef, but for one attr. A function's body spells its own `inputs`."""
    attrs, source = op.binding.attrs, op.source
    if omitted:
        attrs = {name: value for name, value in attrs.items() if name != omitted}
        if source is not None and omitted in source.attr:
            source = as_message(protos.NodeDef, source)  # A message never frees what it has held.
            del source.attr[omitted]
    if source is not None:
        node.CopyFrom(source)
        if op.is_as_loaded and inputs is None:
            return
        node.ClearField("input")
        # Attrs that have not changed stay as they were stored, with any unknown fields.
        attrs = dict(attrs)
        for name in list(node.attr):
            if name not in attrs:
                if not op.defect:  # Otherwise it may be one that could not be decoded.
                    del node.attr[name]
            elif _holds(node.attr[name], attrs[name]):
                del attrs[name]
            elif type(attrs[name]) is not Literal:  # A tensor overwrites just its own field.
                del node.attr[name]
            else:
                node.attr[name].ClearField("tensor")
        if op.graph.own_files is not None:
            # The file's other readers may be too old to know the defaults that it left out.
            for name, attr in op.binding.spec.attrs.items():
                is_unstated = name in attrs and name not in source.attr
                if is_unstated and attr_key(attrs[name]) == attr_key(attr.default):
                    del attrs[name]
    node.name, node.op, node.device = op.name, op.type, op.device
    if inputs is None:
        inputs = [x.name if x.index else x.op.name for x in op.inputs]
        inputs += sorted({f"^{source.name}" for source in op.control_inputs})
    node.input.extend(inputs)
    try:
        encode_attrs(attrs, node.attr)
    except Error as error:
        raise op.failure(error) from None


def _holds(stored: protos.AttrValue, value: Any) -> bool:
    try:
        return attr_key(decode_attr(stored)) == attr_key(value)
    except Error:
        return False


def unread_fields(graph_def: protos.GraphDef) -> protos.GraphDef:
    """All that a GraphDef holds besides its nodes, functions and version numbers."""
    rest = protos.GraphDef.FromString(unknown_fields(graph_def))
    rest.version = graph_def.version
    if graph_def.HasField("debug_info"):
        rest.debug_info.CopyFrom(graph_def.debug_info)
    for ours, theirs in ((rest.versions, graph_def.versions), (rest.library, graph_def.library)):
        if data := unknown_fields(theirs):
            ours.MergeFromString(data)
    return rest


def envelope(graph: Graph) -> protos.GraphDef:
    """The graph's GraphDef without its nodes and functions."""
    graph_def = protos.GraphDef()
    if graph.unread_fields is not None:
        graph_def.CopyFrom(graph.unread_fields)
    versions = graph_def.versions
    versions.producer, versions.min_consumer = graph.versions.producer, graph.versions.min_consumer
    versions.bad_consumers[:] = graph.versions.bad_consumers
    return graph_def


def as_graph_def(graph: Graph, add_shapes: bool) -> protos.GraphDef:
    graph_def = envelope(graph)
    for op in graph:
        node = graph_def.node.add()
        write_node(op, node)
        if add_shapes and op.outputs and not op.defect:
            shapes = node.attr["_output_shapes"].list
            shapes.Clear()
            shapes.shape.extend(tensor.shape.as_proto() for tensor in op.outputs)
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
