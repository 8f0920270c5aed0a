"""What a model takes, gives and is made of."""

from __future__ import annotations

import collections
import fnmatch
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from ..graph.editing.roles import FEEDABLE, likely_outputs
from ..graph.graph import Graph
from ..graph.operation import GraphTensor, Operation
from ..graph.order import ASSIGNMENTS, VARIABLES
from ..models.diagnosis import is_text
from ..models.entry_points import named_traces
from ..models.metadata import SAVED_MODEL_CHECKPOINT
from ..models.model import Model
from ..schemas import dtypes
from ..schemas.arguments import explains_arguments
from ..schemas.errors import Error
from ..schemas.files import as_path, file_errors
from ..schemas.shapes import Shape
from .ports import Source, as_model, can_run, flat_keys, function_bodies

_SAVER_INPUTS = ("saver_filename", "save/filename", "save/Const")


class TensorInfo(NamedTuple):
    """The description of a tensor."""

    name: str
    dtype: str
    shape: list[int | None] | None
    """None if even the rank is unknown."""
    has_default: bool = False

    @staticmethod
    def of(tensor: GraphTensor) -> TensorInfo:
        dims = tensor.shape.dims
        has_default = tensor.op.type == "PlaceholderWithDefault"
        shape = None if dims is None else list(dims)
        return TensorInfo(tensor.name, tensor.dtype.base.name, shape, has_default)

    @property
    def described(self) -> str:
        return f"{self.dtype}{Shape(self.shape)}"


class SignatureInfo(NamedTuple):
    """A signature's tensors, by key."""

    inputs: dict[str, TensorInfo]
    outputs: dict[str, TensorInfo]


class Summary(NamedTuple):
    """What `inspect` finds."""

    format: str
    producer: int
    """The GraphDef version of whatever wrote it."""
    tensorflow_version: str
    tags: list[str]
    signatures: dict[str, SignatureInfo]
    inputs: list[TensorInfo]
    outputs: list[TensorInfo]
    """Those of the signatures, or for a model without saved objects, the likely ones."""
    node_count: int
    """In the graph and its functions, as are the op counts."""
    op_counts: dict[str, int]
    parameter_count: int
    """The elements of its variables, and of its floating or quantized constants but scalars."""
    parameter_bytes: int
    functions: dict[str, int]
    """The number of nodes of each."""
    missing_kernels: list[str]
    saved_functions: dict[str, str]
    """The arguments and results of each function under `root`. Several traces get numbers."""


class NodeInfo(NamedTuple):
    """A node that `find` has found."""

    name: str
    op_type: str
    function: str | None
    """The function that it is in."""
    inputs: list[str]
    outputs: list[TensorInfo]


def inspect(source: Source) -> Summary:
    """A model's format, entry points, size and ops. It reads no weights, and runs nothing."""
    model = as_model(source)
    graph, objects = model.graph, model.metadata.proto.object_graph_def
    signatures = {
        name: SignatureInfo(*(_infos(graph, flat_keys(x)) for x in (each.inputs, each.outputs)))
        for name, each in model.signatures.items()
    }
    if signatures or objects.nodes:
        inputs, outputs = (
            list({x.name: x for info in signatures.values() for x in info[side].values()}.values())
            for side in (0, 1)
        )
    else:
        fed = [op for op in graph if op.type in FEEDABLE and op.name not in _SAVER_INPUTS]
        inputs = [TensorInfo.of(op.outputs[0]) for op in fed]
        outputs = [TensorInfo.of(tensor) for tensor in likely_outputs(graph)]
    functions = {name: graph.library.get(name).function_def.node_def for name in graph.library}
    counts = collections.Counter(op.type for op in graph)
    counts.update(node.op for nodes in functions.values() for node in nodes)
    weights = list(_weights(graph, functions))
    return Summary(
        format=_format(model, source),
        producer=graph.versions.producer,
        tensorflow_version=model.metadata.proto.meta_info_def.tensorflow_version,
        tags=model.tags,
        signatures=signatures,
        inputs=inputs,
        outputs=outputs,
        node_count=counts.total(),
        op_counts=dict(counts.most_common()),
        parameter_count=sum(size for size, _ in weights),
        parameter_bytes=sum(size * _width(dtype) for size, dtype in weights),
        functions={name: len(nodes) for name, nodes in functions.items()},
        missing_kernels=sorted(x for x in counts if x not in functions and not can_run(x)),
        saved_functions={name: str(trace) for name, trace in named_traces(objects).items()},
    )


def _infos(graph: Graph, names: Mapping[str, str]) -> dict[str, TensorInfo]:
    def info(name: str) -> TensorInfo:
        if name not in graph:
            return TensorInfo(name, "missing", None)
        is_tensor = isinstance(graph[name], GraphTensor)
        return TensorInfo.of(graph[name]) if is_tensor else TensorInfo(name, "operation", None)

    return {key: info(name) for key, name in names.items()}


def _format(model: Model, source: Source) -> str:
    file, kind = model.metadata.file, "GraphDef"
    if file:
        is_saved_model = Path(model.metadata.checkpoint) == file.parent / SAVED_MODEL_CHECKPOINT
        kind = "SavedModel" if is_saved_model else "MetaGraph"
    elif isinstance(source, Model | Graph):
        return kind
    path = file or as_path(source)
    with file_errors("read", path), path.open("rb") as stream:
        return f"{kind} ({'text' if is_text(stream.read(4096)) else 'binary'})"


def _weights(graph: Graph, functions: Mapping[str, Any]) -> Iterator[tuple[int, dtypes.DType]]:
    constants = []
    for op in graph:
        if op.type in VARIABLES and not op.defect:
            yield op.attrs["shape"].size or 0, op.attrs["dtype"]
        elif op.type == "Const" and not op.defect and not _is_initial_value(op):
            constants.append((op.attrs["value"].shape, op.attrs["value"].dtype))
    for node in (node for nodes in functions.values() for node in nodes if node.op == "Const"):
        try:
            stored = node.attr["value"].tensor if "value" in node.attr else None
            if stored and stored.tensor_shape.dim:
                constants.append(
                    (Shape.from_proto(stored.tensor_shape), dtypes.as_dtype(stored.dtype))
                )
        except Error:
            continue  # `check` reports it.
    for shape, dtype in constants:
        if shape.rank and (dtype.is_floating or dtype.is_complex or dtype.is_quantized):
            yield shape.size or 0, dtype


def _is_initial_value(op: Operation) -> bool:
    readers = op.outputs[0].consumers
    return bool(readers) and all(reader.type in ASSIGNMENTS for reader in readers)


def _width(dtype: dtypes.DType) -> int:
    try:
        return dtype.numpy.itemsize
    except Error:
        return 0


@explains_arguments
def find(source: Source, name: str = "", *, op_type: str = "") -> list[NodeInfo]:
    """The nodes of the graph and its functions whose name contains `name`, of this op type.

    Case does not matter. With `*` or `?` in it, either is a pattern for the whole text.
    """
    graph = as_model(source).graph
    name_pattern = name if {"*", "?"} & set(name) else f"*{name}*"

    def matches(node_name: str, node_type: str) -> bool:
        pairs = (node_name, name_pattern), (node_type, op_type or "*")
        return all(fnmatch.fnmatchcase(text.lower(), pattern.lower()) for text, pattern in pairs)

    found = [_node_info(op, None) for op in graph if matches(op.name, op.type)]
    for definition, body in function_bodies(graph):
        for node in definition.function_def.node_def:
            if not matches(node.name, node.op):
                continue
            if body is None or isinstance(body, Error):
                found.append(NodeInfo(node.name, node.op, definition.name, [*node.input], []))
            else:
                found.append(_node_info(body.graph[node.name], definition.name))
    return found


def _node_info(op: Operation, function: str | None) -> NodeInfo:
    inputs = [x.name for x in op.inputs] + [f"^{x.name}" for x in op.control_inputs]
    return NodeInfo(op.name, op.type, function, inputs, list(map(TensorInfo.of, op.outputs)))
