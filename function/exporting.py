"""A simplified Body as a graph of its own, fit to be saved."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from ..graph.body import Body
from ..graph.branching import BRANCHES, LOOPS
from ..graph.edits import COLOCATION
from ..graph.export import Outline, envelope
from ..graph.graph import Graph
from ..graph.library import FunctionLibrary
from ..graph.operation import Operation
from ..graph.tolerant_import import load_graph
from ..opdefs.binding import Binding
from ..schemas.attrs import FunctionRef
from .portability import with_portable_functions
from .writing import GraphFunction, PreparedFunction

_STALE_HINTS = (COLOCATION, "_output_shapes")  # They may describe nodes that are gone.


def as_graph(body: Body, source: Graph) -> Graph:
    """Turn a simplified Body into a Graph that can be saved.

    `body` is a private copy of part of `source`, and is changed on the way.
    """
    library = FunctionLibrary()
    outline = Outline(graph_def := envelope(source), {})
    graph_def.ClearField("debug_info")  # It describes the nodes of the source.
    for op in (*[tensor.op for tensor in body.inputs], *made_portable(body, library)):
        outline.add(op)
    library.write_to(graph_def.library)
    graph = load_graph(*outline)
    graph.own_files = source.own_files
    return graph


def replace_functions(op: Operation, change: Callable[[FunctionRef], FunctionRef]) -> None:
    def changed(value: Any) -> Any:
        if type(value) is tuple:
            return tuple(map(changed, value))
        return change(value) if type(value) is FunctionRef else value

    if op.binding.functions and not op.defect:
        declared = {name: changed(op.attrs[name]) for name in op.binding.spec.attrs}
        op.binding = Binding(op.binding.spec, {**op.attrs, **declared})


def made_portable(body: Body, library: FunctionLibrary) -> list[Operation]:
    def stored(function: FunctionRef) -> FunctionRef:
        definition = function.definition
        if isinstance(definition, PreparedFunction):  # Its name is only good in this process.
            made_portable(definition.body, library)
            definition = GraphFunction(function.name.partition("__copy")[0], definition.body)
        return FunctionRef(library.add(definition), function.attrs, definition)

    operations = body.operations()
    for op in operations:
        inner = [function.definition for function in op.binding.functions]
        prepared = [x for x in inner if isinstance(x, PreparedFunction)]
        if op.type in BRANCHES | LOOPS and not op.defect and prepared and prepared == inner:
            for definition in prepared:
                made_portable(definition.body, library)
            op.binding = with_portable_functions(op)
        replace_functions(op, stored)
        library.include_gradient_of(op)
        if any(name in op.attrs for name in _STALE_HINTS):
            attrs = {name: value for name, value in op.attrs.items() if name not in _STALE_HINTS}
            op.binding = Binding(op.binding.spec, attrs)
    return operations
