"""Inline the calls behind signatures, so that the tensors inside can be named."""

from __future__ import annotations

import re
from collections.abc import Iterable
from typing import Any

from ..function.exporting import made_portable
from ..function.inlining import simplify
from ..graph.body import Body
from ..graph.branching import CALLS
from ..graph.export import outline_of, write_node
from ..graph.graph import Graph
from ..graph.library import FunctionLibrary
from ..graph.liveness import Liveness
from ..graph.nodes import NodeTable, is_valid_name
from ..graph.operation import Operation
from ..graph.rewrites.draft import Options
from ..graph.tolerant_import import load_graph
from ..schemas import protos
from ..schemas.attrs import encode_attrs
from .signatures import DEFAULT_SIGNATURE, Signature

_CALL_SCOPE = r"(?<![^/])(Stateful)?PartitionedCall(_\d+)?/"


def with_calls_opened(
    graph: Graph, signatures: Iterable[Signature], renamed: dict[str, str] | None = None
) -> Graph:
    """A copy in which each call that a signature makes only passes on its inlined results.

    `renamed` receives each inlined node's name, under the name that a plan gives it.
    """
    signatures = sorted(signatures, key=lambda signature: signature.name != DEFAULT_SIGNATURE)
    graph_def, weights = outline_of(graph)
    unopened = {node.name: node for node in graph_def.node}
    names, library = NodeTable(), FunctionLibrary()
    for name in unopened:
        names.reserve(name)
    for index, signature in enumerate(signatures):
        operations = signature.body().operations()
        liveness = Liveness(operations)
        for op in operations:
            is_call = op.type in CALLS or op.binding.spec.is_function
            is_plain = not (op.defect or op.control_inputs or liveness.of(op))
            if is_call and is_plain and op.name in unopened:
                body = _inlined(op)
                paths = {inner.name: inner for inner in body.operations()}
                name_readably(body, names, f"{signature.name}/" if index else "")
                if renamed is not None:
                    renamed.update((path, inner.name) for path, inner in paths.items())
                made_portable(body, library)
                _splice(body, op, unopened.pop(op.name), graph_def)
    for name in library:
        if name not in graph.library:
            graph_def.library.function.append(library.get(name).function_def)
    copy = load_graph(graph_def, weights)
    copy.own_files = graph.own_files
    return copy


def _inlined(call: Operation) -> Body:
    body = Body(call.graph, tuple(dict.fromkeys(call.inputs)), call.outputs, (call,))
    return simplify(body, Options(fold=False, eliminate=False))


def _splice(body: Body, call: Operation, node: protos.NodeDef, graph_def: protos.GraphDef) -> None:
    """Add the nodes of `body`, and make the call's own `node` forward their results."""
    given = dict(zip(body.inputs, dict.fromkeys(call.inputs), strict=True))
    arguments = {tensor.op for tensor in body.inputs}

    def inputs(tensors: Iterable[Any], controls: Iterable[Operation]) -> list[str]:
        waits = [f"^{op.name}" for op in controls if op not in arguments]
        return [given.get(tensor, tensor).name for tensor in tensors] + waits

    for op in body.operations():
        write_node(op, graph_def.node.add(), inputs(op.inputs, op.control_inputs))
    node.op = "IdentityN" if call.outputs else "NoOp"
    node.input[:] = inputs(body.outputs, body.targets)
    node.attr.clear()
    if call.outputs:
        encode_attrs({"T": tuple(tensor.dtype for tensor in call.outputs)}, node.attr)


def name_readably(body: Body, names: NodeTable, scope: str = "") -> None:
    """Drop the scopes of the calls from an inlined copy, which leaves the author's own names."""
    for op in body.operations():
        name = re.sub(_CALL_SCOPE, "", f"{op.name}/")[:-1] or "result"
        op.name = names.free_name(scope + name if is_valid_name(scope + name) else op.name)
        names.reserve(op.name)
