"""Freeze a model, and write it in another format."""

from __future__ import annotations

from typing import Any

from ..backends.xla import stablehlo_function as xla
from ..graph.editing.cutting import cut
from ..graph.editing.roles import NameList, listed
from ..graph.graph import Graph
from ..graph.operation import GraphTensor
from ..graph.order import VARIABLES
from ..models import freezing
from ..models.metadata import SAVED_MODEL_FILES
from ..models.model import Model
from ..models.saved_models import save_model
from ..models.saving import TEXT_SUFFIXES, save
from ..models.signatures import DEFAULT_SIGNATURE, Signature
from ..models.state import TABLE_OPS
from ..schemas.arguments import explains_arguments
from ..schemas.errors import FailedPreconditionError, InvalidArgumentError
from ..schemas.files import as_path, replacing
from ..session.access import PathLike
from .ports import Ports, Source, as_model, ports_of
from .running import session_for

_GRAPH_SUFFIXES = (".pb", ".binpb", ".graphdef", *TEXT_SUFFIXES)
_FOREIGN_SUFFIXES = (".meta", ".ckpt", ".onnx", ".tflite", ".h5", ".keras", ".json", ".txt")


@explains_arguments
def freeze(
    source: Source, inputs: NameList = (), outputs: NameList = (), *, signature: str | None = None
) -> Graph:
    """`opweave.freeze` for any model: of its signature, or of the likely or the named tensors."""
    ports = ports_of(source, signature, inputs, outputs)
    named = {ports.input_key(name) for name in listed(inputs)}
    return frozen(ports._replace(inputs=required_inputs(ports, named)))


def required_inputs(ports: Ports, named: set[str]) -> dict[str, GraphTensor]:
    """An input with a default stays one only if it is named, by the user or by a signature."""
    return {
        key: tensor
        for key, tensor in ports.inputs.items()
        if ports.signature or key in named or tensor.op.type != "PlaceholderWithDefault"
    }


def frozen(ports: Ports) -> Graph:
    model = ports.model.with_graph(ports.model.graph)
    signature = model.add_signature(ports.signature or "model", ports.inputs, ports.outputs)
    with session_for(ports._replace(model=model)) as session:
        return freezing.freeze(signature, session=session)


@explains_arguments
def convert(
    source: Source,
    path: PathLike,
    inputs: NameList = (),
    outputs: NameList = (),
    *,
    signature: str | None = None,
) -> None:
    """Write a model as a binary GraphDef (.pb), a text one (.pbtxt), or else a SavedModel's folder.

    A GraphDef holds no checkpoint, so a model that has one is frozen. A SavedModel needs a
    signature, so a model that has none gets one, of its likely or its named inputs and outputs.
    A name that ends in .mlir gives StableHLO text, and .mlirbc a portable artifact.
    """
    model, target = as_model(source), as_path(path)
    is_chosen = bool(listed(inputs) or listed(outputs) or signature)
    objects = model.metadata.proto.object_graph_def.nodes
    if target.name in SAVED_MODEL_FILES:
        raise FailedPreconditionError(
            f"cannot write {str(target)!r}: readers would take that GraphDef for a SavedModel",
            hint="Give the folder to write a SavedModel, or another name to write a GraphDef.",
        )
    if target.suffix.lower() in _FOREIGN_SUFFIXES:
        raise InvalidArgumentError(
            f"cannot write a {target.suffix} file",
            hint="Give a name that ends in .pb or .pbtxt, or a folder's for a SavedModel.",
        )
    if (suffix := target.suffix.lower()) in (".mlir", ".mlirbc"):
        entry = exportable(ports_of(model, signature, inputs, outputs))
        module = xla.Module(xla.jax_export().exported(entry, {}))
        with replacing(target) as file:
            file.write(module.text.encode() if suffix == ".mlir" else module.artifact)
    elif suffix in _GRAPH_SUFFIXES:
        if needs_other_files(model):
            save(freeze(model, inputs, outputs, signature=signature), target)
        elif is_chosen:
            ports = ports_of(model, signature, inputs, outputs)
            names = ([x.name for x in side.values()] for side in (ports.inputs, ports.outputs))
            save(cut(ports.model.graph, *names), target)
        else:
            save(model.graph, target)
    elif (model.signatures or objects) and not is_chosen and model.metadata.file:
        save_model(model, target)
    else:
        _save_with_signature(ports_of(model, signature, inputs, outputs), listed(inputs), target)


def _save_with_signature(ports: Ports, named: list[str], folder: PathLike) -> None:
    model = ports.model.with_graph(ports.model.graph)
    inputs = required_inputs(ports, set(map(ports.input_key, named)))
    if model.metadata.file is None and any(op.type in TABLE_OPS for op in model.graph):
        model = Model(frozen(ports._replace(inputs=inputs)))  # It has no init op to fill them.
    model.signatures.clear()
    names = ({key: x.name for key, x in side.items()} for side in (inputs, ports.outputs))
    model.add_signature(ports.signature or DEFAULT_SIGNATURE, *names)
    with session_for(ports_of(model)) as session:
        save_model(model, folder, session=session)


def needs_other_files(model: Model) -> bool:
    """Whether its graph alone would lack values: those of variables, tables or assets."""
    has_state = any(op.type in VARIABLES or op.type in TABLE_OPS for op in model.graph)
    return bool(model.metadata.file and (has_state or model.metadata.assets()))


def exportable(source: Any) -> Any:
    """A model, a signature or Ports in the form that XLA exports. Anything else stays as it is."""
    if isinstance(source, Signature):
        source = ports_of(source.model, source.name)
    elif isinstance(source, Model):
        source = ports_of(source)
    elif not isinstance(source, Ports):
        return source
    runtime = source.model.shared_session().runtime
    return xla.EntryPoint(source.model.graph, source.inputs, source.outputs, runtime)
