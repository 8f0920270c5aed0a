"""Which tensors of a SavedModel's top-level graph stand for the objects of its object graph.

The file does not say. Names do not tell either, since two variables may have had the same.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping

from ..function.gradients.replay import origin_of
from ..function.inlining import simplify
from ..graph.body import Body
from ..graph.branching import CALLS
from ..graph.graph import Graph
from ..graph.operation import GraphTensor, Operation, known_value
from ..graph.rewrites.draft import Options
from ..schemas import dtypes, protos
from ..schemas.checkpoints.reading import Checkpoint
from ..schemas.errors import DataLossError, Error, NotFoundError
from .metadata import Metadata

_RECORD = "_CHECKPOINTABLE_OBJECT_GRAPH"


def checkpoint_keys(checkpoint: Checkpoint) -> dict[int, list[str]]:
    """The keys under which each object's values lie."""
    from google.protobuf.message import DecodeError  # See protos.py on start-up.

    if _RECORD not in checkpoint:
        return {}
    try:
        record = protos.TrackableObjectGraph.FromString(checkpoint[_RECORD].item())
    except (DecodeError, TypeError, ValueError):
        raise DataLossError("the checkpoint's record of its objects is damaged") from None
    return {
        index: [attribute.checkpoint_key for attribute in node.attributes]
        for index, node in enumerate(record.nodes)
    }


def object_handles(
    graph: Graph, metadata: Metadata, keys: Mapping[int, list[str]]
) -> dict[int, GraphTensor]:
    """The handle of each variable and resource that the graph passes to a trace, or restores."""
    objects, found = metadata.proto.object_graph_def, {}
    for op in graph:
        if not op.defect and (name := _callee(op)) in objects.concrete_functions:
            captured = objects.concrete_functions[name].bound_inputs
            pairs = zip(reversed(captured), reversed(op.inputs), strict=False)
            found.update({index: x for index, x in pairs if x.dtype is dtypes.resource})
    wanted = {
        key + suffix: index
        for index, node in enumerate(objects.nodes)
        if index not in found and node.WhichOneof("kind") in ("variable", "resource")
        for key in keys.get(index, ())
        for suffix in ("", "-keys")
    }
    for key, handle in _restored(graph, metadata.proto.saver_def) if wanted else ():
        if key in wanted:
            found[wanted[key]] = handle
    return found


def asset_name(metadata: Metadata, node: protos.SavedObject) -> str:
    assets, position = metadata.proto.asset_file_def, node.asset.asset_file_def_index
    if not 0 <= position < len(assets):
        raise NotFoundError("the model does not list the file of one of its assets")
    return assets[position].filename


def _callee(op: Operation) -> str:
    return str(op.attrs["f"].name) if op.type in CALLS else op.type


def _restored(graph: Graph, saver: protos.SaverDef) -> Iterator[tuple[str, GraphTensor]]:
    """Each checkpoint key, with the handle of what the saver writes its value to."""
    if (name := saver.restore_op_name.partition(":")[0]) not in graph:
        return
    call = graph[name]
    handles = tuple(dict.fromkeys(x for x in call.inputs if x.dtype is dtypes.resource))
    try:
        body = simplify(Body(graph, handles, (), (call,)), Options(max_folded_bytes=1024))
    except Error:
        return
    outer = dict(zip(body.inputs, handles, strict=True))
    for op in body.operations():
        if len(op.inputs) > 1 and (handle := op.inputs[0]).dtype is dtypes.resource:
            value = origin_of(op.inputs[1])
            names = known_value(value.op.inputs[1]) if value.op.type == "RestoreV2" else None
            if handle not in outer and handle.op.name in graph:  # The saver is no function.
                outer[handle] = graph[handle.op.name].outputs[0]
            if names is not None and value.index < names.size and handle in outer:
                yield names.flat[value.index].decode(errors="replace"), outer[handle]
