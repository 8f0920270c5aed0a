"""A saved function as a signature, for all that works on signatures."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from typing import Any

from ..function.specs import TensorSpec
from ..graph import ops
from ..graph.export import outline_of
from ..graph.graph import Graph
from ..graph.tensor import Tensor
from ..graph.tolerant_import import reloaded
from ..schemas import dtypes
from ..schemas.errors import Error, InvalidArgumentError, UnimplementedError
from .metadata import Metadata
from .model import Model
from .object_nodes import asset_name, checkpoint_keys, object_handles
from .signatures import Sparse
from .structures import CompositeSpec, Record, VariableSpec
from .traces import Trace


def with_trace_as_signature(model: Model, name: str, trace: Trace) -> Model:
    """A copy whose only signature calls the trace. The keys are the paths to its tensors."""
    copy = model.with_graph(reloaded(outline_of(model.graph), model.graph))
    copy.signatures.clear()
    graph, scope = copy.graph, _as_name(name)
    try:
        function = graph.library.get(trace.name)
        arguments, specs = (
            function.function_def.signature.input_arg,
            _keyed(trace.arguments, "args"),
        )
        if len(arguments) != len(specs) + len(trace.captured):
            raise InvalidArgumentError("it differs from its description")
        with graph.as_default():
            inputs = {
                key: ops.placeholder(x.type, spec.shape if spec else None, name=f"{scope}_{key}")
                for (key, spec), x in zip(specs.items(), arguments, strict=False)
            }
            given = [*inputs.values(), *_captured(graph, model.metadata, trace)]
            results = graph.apply(function, given, None, scope).outputs
            pairs = zip(_keyed(trace.outputs, "output").items(), results, strict=False)
            outputs = {key: _shaped(tensor, spec) for (key, spec), tensor in pairs}
        copy.add_signature(name, inputs, outputs)
    except Error as error:
        raise error.within(f"the saved function {name!r}") from None
    return copy


def _shaped(tensor: Tensor, spec: TensorSpec | None) -> Tensor:
    if spec is not None and not tensor.dtype.is_handle:
        tensor.fact.shape = spec.shape
    return tensor


def _captured(graph: Graph, metadata: Metadata, trace: Trace) -> Iterator[Tensor]:
    snapshot, nodes = metadata.snapshot, metadata.proto.object_graph_def.nodes
    keys = (
        checkpoint_keys(snapshot.checkpoint.open()) if snapshot and metadata.has_checkpoint else {}
    )
    handles = object_handles(graph, metadata, keys)
    for index in trace.captured:
        kind = nodes[index].WhichOneof("kind") if 0 <= index < len(nodes) else None
        if index in handles:
            yield handles[index]
        elif kind == "constant":
            yield graph[f"{nodes[index].constant.operation.partition(':')[0]}:0"]
        elif kind == "asset":
            path = metadata.asset_path(asset_name(metadata, nodes[index]))
            yield ops.constant(bytes(path), dtypes.string, name="asset_path")
        else:
            raise UnimplementedError(f"it captures object {index}, for which the graph has no node")


def _keyed(structure: Any, unnamed: str) -> dict[str, TensorSpec | None]:
    """A distinct key for each tensor, in order."""
    found: dict[str, TensorSpec | None] = {}
    for path, spec in _leaves(structure, ()):
        is_named = path and isinstance(path[0], str)
        key = _as_name("_".join(map(str, path if is_named else (unnamed, *(path or (0,))))))
        while key in found:
            key += "_"
        found[key] = spec
    return found


def _leaves(structure: Any, path: tuple[Any, ...]) -> Iterator[tuple[tuple[Any, ...], Any]]:
    items: Any = ()
    if isinstance(structure, VariableSpec):
        raise InvalidArgumentError("it takes a Variable, which a signature cannot")
    if isinstance(structure, TensorSpec):
        yield path, structure
    elif isinstance(structure, CompositeSpec):
        names = Sparse._fields if structure.kind == "sparse" else range(len(structure.components))
        yield from zip([(*path, name) for name in names], structure.components, strict=True)
    elif isinstance(structure, Mapping | Record):
        items = (structure._asdict() if isinstance(structure, Record) else structure).items()
    elif isinstance(structure, list | tuple):
        items = enumerate(structure)
    for key, item in items:
        yield from _leaves(item, (*path, key))


def _as_name(text: str) -> str:
    return re.sub(r"[^A-Za-z0-9_]", "_", text).strip("_") or "function"
