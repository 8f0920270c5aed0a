"""Write a SavedModel: a graph with signatures, an object graph, a checkpoint and assets."""

from __future__ import annotations

import copy
import dataclasses
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from ..function.module import Module
from ..graph.export import outline_of
from ..graph.graph import Graph
from ..graph.operation import Operation
from ..graph.order import ASSIGNMENTS, VARIABLES, needed_by
from ..graph.tolerant_import import load_graph
from ..schemas import protos
from ..schemas.checkpoints.writing import Item
from ..schemas.errors import Error, InvalidArgumentError
from ..schemas.files import as_path
from ..session.access import PathLike
from ..session.session import Session
from .function_export import export_functions
from .metadata import (
    ASSETS_COLLECTION,
    INIT_COLLECTIONS,
    TRAIN_SIGNATURE,
    Metadata,
    tag_list,
)
from .model import Model
from .model_folder import assets_of, descriptions_of, pinned_assets, write_model_folder
from .object_writing import ObjectWriter
from .resaving import InexpressibleError, LoadedObjects, ObjectUpdater
from .saver import Saver
from .signatures import flat_names
from .state import holds_state, items_of, variable_in
from .wire_format import Weights

_REWRITTEN_COLLECTIONS = {"savers", ASSETS_COLLECTION, *INIT_COLLECTIONS}


def save_model(
    model: Model | Module | Mapping[str, Any],
    folder: PathLike,
    *,
    signatures: Any = None,
    session: Session | None = None,
    tags: str | Iterable[str] | None = None,
) -> None:
    """Write a Module, a loaded model, or a dict of signatures by name, as a SavedModel.

    A Module's `signatures` are one function or such a dict, and by default its only function with
    an input signature. A loaded model's values come from `session`, or else are those that a call
    would see. Only the model's own files in `folder` change, and all at once: a save that fails
    or is killed leaves one model, whole.
    """
    target = as_path(folder)
    try:
        if not isinstance(model, Model):
            if session is not None:
                raise InvalidArgumentError("the session must be one of a Model's own")
            _save_objects(ObjectWriter(model, signatures), target, tags)
        elif signatures is not None:
            raise InvalidArgumentError(
                "a Model is saved with the signatures that it has", hint="Use its add_signature."
            )
        else:
            _save_loaded(model, target, model.source_of_values(session), tags)
    except Error as error:
        raise error.within(f"cannot save {str(target)!r}") from None


def _save_objects(writer: ObjectWriter, target: Path, tags: str | Iterable[str] | None) -> None:
    model = writer.builder.finish()
    saver = Saver(model.graph, writer.held, [writer.checkpoint_record()])
    saved_model, weights = _saved_model(model.graph, model, saver, tags)
    meta_graph = saved_model.meta_graphs[0]
    meta_graph.object_graph_def.CopyFrom(writer.objects)
    export_functions(meta_graph.graph_def, model.graph.library, meta_graph.object_graph_def)
    files = pinned_assets(writer.builder.assets)
    write_model_folder(target, saved_model, weights, saver.items, files, model.metadata)


def _save_loaded(
    source: Model, target: Path, session: Session, tags: str | Iterable[str] | None
) -> None:
    _check_initialized(source, session)
    local = _local_variables(source.graph, source.metadata)
    stateful = [op.name for op in source.graph if holds_state(op) and op not in local]
    files = assets_of(source.metadata)
    try:
        objects = LoadedObjects(source, session, stateful)
        saved_model, weights, items = _with_objects(objects, tags)
        held = objects.held
        files |= descriptions_of(source.metadata) if not objects.changes.is_edited else {}
    except InexpressibleError:
        graph = _without_saver(source)
        held = {name: items_of(session, session.graph[name]) for name in stateful}
        saver = Saver(graph, {graph[name]: items for name, items in held.items()})
        (saved_model, weights), items = _saved_model(graph, source, saver, tags), saver.items
    checkpoint = write_model_folder(target, saved_model, weights, items, files, source.metadata)
    if checkpoint and source.metadata.snapshot:
        # Its new Sessions start from what it saved. Models that share the metadata do not.
        snapshot = dataclasses.replace(source.metadata.snapshot, checkpoint=checkpoint)
        metadata = copy.copy(source.metadata)
        metadata.snapshot, metadata.is_stored_by_node = snapshot, True
        metadata.node_keys = {name: [item.name for item in x] for name, x in held.items() if x}
        source.metadata = metadata


def _with_objects(
    objects: LoadedObjects, tags: str | Iterable[str] | None
) -> tuple[protos.SavedModel, Weights, list[Item]]:
    source, metadata = objects.model, objects.model.metadata
    if objects.is_as_loaded:
        saved_model = protos.SavedModel(saved_model_schema_version=1)
        saved_model.MergeFromString(metadata.outer_fields)
        meta_graph = saved_model.meta_graphs.add()
        meta_graph.CopyFrom(metadata.proto)
        meta_graph.graph_def.CopyFrom(objects.graph_def)
        if tags is not None or not source.tags:
            meta_graph.meta_info_def.tags[:] = tag_list(["serve"] if tags is None else tags)
        items = [item for listed in objects.held.values() for item in listed]
        return saved_model, {}, [*items, objects.record_item(), *objects.other_items]
    graph = _without_saver(source)
    updater = ObjectUpdater(objects, graph)
    saver = Saver(graph, {graph[k]: x for k, x in objects.held.items()}, [objects.record_item()])
    saved_model, weights = _saved_model(graph, source, saver, tags)
    updater.write_to(saved_model.meta_graphs[0])
    return saved_model, weights, [*saver.items, *objects.other_items]


def _check_initialized(model: Model, session: Session) -> None:
    """A variable with no value is left out of the checkpoint, so no signature may rely on one."""
    for signature in model.signatures.values():
        needed = signature.body().operations()
        assigned = _assigned_by(needed)
        for op in needed:
            if op.type in VARIABLES and not op.defect and op not in assigned:
                variable_in(session, op).read()


def _assigned_by(operations: Iterable[Operation]) -> set[Operation]:
    return {op.inputs[0].op for op in operations if op.type in ASSIGNMENTS and op.inputs}


def _operations(graph: Graph, names: Iterable[str | None]) -> list[Operation]:
    return [graph[name.partition(":")[0]] for name in names if name and name in graph]


def _without_saver(model: Model) -> Graph:
    """A copy without the nodes that serve only the old saver, which knows nothing of edits."""
    graph, metadata, old = model.graph, model.metadata, model.metadata.proto.saver_def
    saving = set(needed_by(_operations(graph, [old.save_tensor_name, old.restore_op_name])))
    entry_points = [metadata.init_op(), *metadata.assets()]
    for signature in model.signatures.values():
        entry_points += flat_names(signature.inputs) + flat_names(signature.outputs)
    for variable in metadata.variables() + metadata.variables("local_variables"):
        if saving.isdisjoint(_operations(graph, [variable.initializer_name])):
            assumed = variable.variable_name.partition(":")[0] + "/Read/ReadVariableOp"
            entry_points.append(variable.snapshot_name or assumed)  # TensorFlow looks it up.
    others = [op for op in graph if op not in saving or holds_state(op)]
    unused = saving.difference(needed_by(others + _operations(graph, entry_points)))
    graph_def, weights = outline_of(graph)
    for index, op in reversed(list(enumerate(graph))):
        if op in unused:
            del graph_def.node[index]
    return load_graph(graph_def, weights)


def _saved_model(
    graph: Graph, model: Model, saver: Saver, tags: str | Iterable[str] | None
) -> tuple[protos.SavedModel, Weights]:
    metadata, saved_model = model.metadata, protos.SavedModel(saved_model_schema_version=1)
    meta_graph = saved_model.meta_graphs.add(saver_def=saver.proto)
    if tags is None:
        tags = model.tags or ["serve"]
    meta_graph.meta_info_def.tags.extend(tag_list(tags))
    for function, alias in metadata.proto.meta_info_def.function_aliases.items():
        if function in graph.library:
            meta_graph.meta_info_def.function_aliases[function] = alias
    for name, signature in model.signatures.items():
        meta_graph.signature_def[name].CopyFrom(signature.as_proto())
    if TRAIN_SIGNATURE in (stored := metadata.proto.signature_def):
        meta_graph.signature_def[TRAIN_SIGNATURE].CopyFrom(stored[TRAIN_SIGNATURE])
    for tensor, name in metadata.assets().items():
        meta_graph.asset_file_def.add(tensor_info={"name": tensor}, filename=name)
    collections = meta_graph.collection_def
    for name in set(metadata.proto.collection_def) - _REWRITTEN_COLLECTIONS:
        collections[name].CopyFrom(metadata.collection(name))
    _list_variables(collections, graph, metadata, saver)
    if init_op := metadata.init_op() or _table_initializer(graph, metadata):
        collections[INIT_COLLECTIONS[0]].node_list.value.append(init_op)
    graph_def, weights = outline_of(graph)
    meta_graph.graph_def.CopyFrom(graph_def)
    metadata.copy_unknown_fields(saved_model)
    return saved_model, weights


def _local_variables(graph: Graph, metadata: Metadata) -> set[Operation]:
    """Those that the init op sets, such as an asset's path. A checkpoint has no use for them."""
    assigned = _assigned_by(needed_by(_operations(graph, [metadata.init_op()])))
    return assigned.difference(_operations(graph, [x.variable_name for x in metadata.variables()]))


def _list_variables(collections: Any, graph: Graph, metadata: Metadata, saver: Saver) -> None:
    """TensorFlow's loaders make objects for the variables in these collections."""
    objects = [node.variable for node in metadata.proto.object_graph_def.nodes]
    fixed = {variable.name for variable in objects if not variable.trainable}
    # Those of an earlier saver are described afresh, since its nodes are gone.
    known = {x.variable_name: x for x in metadata.variables() if x.initializer_name in graph}
    former = {x.variable_name for x in metadata.variables()}
    trainable = {x.variable_name for x in metadata.variables("trainable_variables")}
    for variable in saver.variables:
        name = variable.variable_name
        attrs = graph[name].op.attrs
        if name not in former and attrs["dtype"].is_floating and attrs["shared_name"] not in fixed:
            trainable.add(name)
        variable.trainable = name in trainable
        known.setdefault(name, variable)
    for collection, names in (("variables", known), ("trainable_variables", trainable)):
        if values := [x.SerializeToString() for name, x in known.items() if name in names]:
            collections[collection].bytes_list.value[:] = values


def _table_initializer(graph: Graph, metadata: Metadata) -> str | None:
    fillers = [graph[name] for name in metadata.collection("table_initializer").node_list.value]
    name = graph.nodes.free_name("init_all_tables")
    return graph.create_op("NoOp", name=name, control_inputs=fillers).name if fillers else None
