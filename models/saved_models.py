"""Write a SavedModel: a graph with signatures, a saver, a checkpoint and assets.

It has no object graph, which would describe Python objects and bypass any edit to the graph.
Both of TensorFlow's loaders read this form.
"""

from __future__ import annotations

import os
import shutil
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from ..graph.graph import Graph
from ..graph.operation import Operation
from ..graph.order import ASSIGNMENTS, VARIABLES, needed_by
from ..graph.tolerant_import import load_graph
from ..schemas import protos
from ..schemas.checkpoints.writing import write_checkpoint
from ..schemas.errors import AlreadyExistsError, Error
from ..schemas.files import as_path, link_or_copy, replacing, replacing_folder
from ..session.access import FileAccess, PathLike
from ..session.session import Session
from .metadata import (
    ASSETS_COLLECTION,
    INIT_COLLECTIONS,
    SAVED_MODEL_CHECKPOINT,
    SAVED_MODEL_FILES,
    TRAIN_SIGNATURE,
    Metadata,
    tag_list,
)
from .model import Model
from .saver import Saver
from .saving import serialized
from .signatures import flat_names
from .state import holds_state, variable_in
from .traced import model_of

_REWRITTEN_COLLECTIONS = {"savers", ASSETS_COLLECTION, *INIT_COLLECTIONS}
# What describes the old model goes with it. Anything else in its folder is the user's.
_PARTS = {*SAVED_MODEL_FILES, "variables", "assets", "fingerprint.pb", "keras_metadata.pb"}


def save_model(
    model: Model | Mapping[str, Any],
    folder: PathLike,
    *,
    session: Session | None = None,
    tags: str | Iterable[str] | None = None,
) -> None:
    """Write a loaded model, or a dict from signature names to concrete functions, as a SavedModel.

    Values come from `session`, or else are those that a call would see. If saving fails or is
    interrupted, a model that was already in `folder` stays whole.
    """
    target = as_path(folder)
    try:
        source = model if isinstance(model, Model) else model_of(model)
        graph = _without_saver(source)
        local = _local_variables(graph, source.metadata)
        stateful = [op for op in graph if holds_state(op) and op not in local]
        session = source.source_of_values(session)
        _check_initialized(source, session)
        saver = Saver(graph, stateful, session)
        data = serialized(_saved_model(graph, source, saver, tags))
    except Error as error:
        raise error.within(f"cannot save {str(target)!r}") from None
    with replacing_folder(target) as draft:
        _keep_other_files(target, draft)
        if saver.items:
            write_checkpoint(str(draft / SAVED_MODEL_CHECKPOINT), saver.items)
        _copy_assets(source, draft / "assets")
        with replacing(draft / SAVED_MODEL_FILES[0]) as file:
            file.write(data)
    own = source.metadata.checkpoint
    if own and os.path.realpath(own) == os.path.realpath(target / SAVED_MODEL_CHECKPOINT):
        source.metadata.is_stored_by_node = True
        source.graph.own_files = source.metadata.own_files()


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
    graph_def = graph.as_graph_def()
    for index, op in reversed(list(enumerate(graph))):
        if op in unused:
            del graph_def.node[index]
    return load_graph(graph_def)


def _saved_model(
    graph: Graph, model: Model, saver: Saver, tags: str | Iterable[str] | None
) -> protos.SavedModel:
    metadata, saved_model = model.metadata, protos.SavedModel(saved_model_schema_version=1)
    meta_graph = saved_model.meta_graphs.add(saver_def=saver.proto)
    if tags is None:
        tags = model.tags or ["serve"]
    meta_graph.meta_info_def.tags.extend(tag_list(tags))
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
    meta_graph.graph_def.CopyFrom(graph.as_graph_def())
    metadata.copy_unknown_fields(saved_model)
    return saved_model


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


def _copy_assets(model: Model, folder: Path) -> None:
    access = FileAccess(model.graph.own_files)
    for name in sorted(set(model.metadata.assets().values())):
        source, target = access.for_reading(model.metadata.asset_path(name)), folder / name
        target.parent.mkdir(parents=True, exist_ok=True)
        if source.is_dir():
            shutil.copytree(source, target, symlinks=True, dirs_exist_ok=True)
        elif source.is_file():
            shutil.copyfile(source, target)


def _keep_other_files(old: Path, new: Path) -> None:
    present = {path.name for path in old.iterdir()} if old.exists() else set()
    if present.isdisjoint(SAVED_MODEL_FILES) and (taken := present & _PARTS):
        raise AlreadyExistsError(
            f"cannot save {str(old)!r}: it is no SavedModel, and its {min(taken)!r} would be lost"
        )
    for name in present - _PARTS:
        if (old / name).is_symlink():
            (new / name).symlink_to((old / name).readlink())
        elif (old / name).is_dir():
            shutil.copytree(old / name, new / name, symlinks=True, copy_function=link_or_copy)
        else:
            link_or_copy(old / name, new / name)
