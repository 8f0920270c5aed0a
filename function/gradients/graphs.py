"""Add gradients to a graph that is already built, or loaded."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import Any, Literal

from ...graph.graph import Graph
from ...graph.nodes import check_name
from ...graph.operation import GraphTensor
from ...graph.order import ENTERS, EXITS, needed_by
from ...graph.seam import current_handler, handled_by
from ...schemas.concurrency import collector_paused
from ...schemas.errors import InvalidArgumentError
from .. import nest
from .dataflow_loops import replace_loops
from .recorder import in_graph, source_tensor
from .seeds import filled, seeds_for
from .walk import backpropagate, call_of


def gradients(
    ys: Any,
    xs: Any,
    grad_ys: Any = None,
    *,
    prefix: str | None = None,
    stop_gradients: Any = (),
    unconnected_gradients: Literal["none", "zero"] = "none",
) -> list[Any]:
    """Add nodes for the gradient of the sum of `ys`, and return one tensor for each of `xs`.

    `grad_ys` weight the elements of `ys`, and `stop_gradients` count as constants. An x on which
    no y depends gets None, or zeros. The nodes go under `prefix`, which must be free, or else
    under 'gradients', made unique. If it fails, the graph is left as it was.
    """
    targets, sources = nest.flatten(ys)[0], nest.flatten(xs)[0]
    graph = _graph_of(targets)
    nodes = needed_by(y.op for y in targets)
    handler = current_handler() if current_handler().destination is graph else graph
    with handled_by(handler), _undone_on_failure(graph), _scope(graph, prefix):
        inside = [in_graph(graph, source_tensor(x)) for x in sources]
        stops = {in_graph(graph, source_tensor(x)) for x in nest.flatten(stop_gradients)[0]}
        seeds = seeds_for(ys, grad_ys)
        if any(op.type in ENTERS for op in nodes):
            replace_loops(graph, targets, inside, stops)
            nodes = needed_by(y.op for y in targets)
        # A trace may be differentiated again from another graph, where any name may be in use.
        name = "" if getattr(graph, "is_tracing", False) else f"{graph.scopes.prefix}{len(graph)}"
        grads = backpropagate(list(map(call_of, nodes)), seeds, inside, stops, name)
        return filled(grads, sources, unconnected_gradients)


def _graph_of(targets: list[Any]) -> Graph:
    graphs = {y.graph if isinstance(y, GraphTensor) else None for y in targets}
    if len(graphs) != 1 or (graph := graphs.pop()) is None:
        raise InvalidArgumentError(
            "gradients needs ys that are tensors of one graph",
            hint="Outside a graph, use opweave.GradientTape or opweave.grad.",
        )
    return graph


@contextlib.contextmanager
def _scope(graph: Graph, prefix: str | None) -> Iterator[None]:
    if prefix is not None:
        check_name(prefix)
    scope = base = graph.scopes.prefix + (prefix or "gradients").rstrip("/")
    names = [name for name in graph.nodes.by_name if name.startswith(base)]
    taken = {base + name[len(base) :].partition("/")[0] for name in names}
    if prefix is not None and scope in taken:
        raise InvalidArgumentError(f"the graph already has a node named, or under, {scope!r}")
    while prefix is None and (scope := graph.nodes.free_name(base)) in taken:
        graph.nodes.reserve(scope)
    graph.nodes.reserve(scope)
    with graph.scopes.using(prefix=f"{scope}/"), collector_paused():
        yield


@contextlib.contextmanager
def _undone_on_failure(graph: Graph) -> Iterator[None]:
    """Besides adding nodes, gradients extend those that have functions, and rewire Exits."""
    before = [
        (op, op.binding, op.inputs, op.outputs, op.is_as_loaded)
        for op in graph
        if op.binding.functions or op.binding.spec.is_function or op.type in EXITS
    ]
    with graph.transaction():
        try:
            yield
        except BaseException:
            for op, binding, inputs, outputs, is_as_loaded in before:
                if op.binding is not binding:
                    graph.nodes.rewire(op, inputs, op.control_inputs)
                    op.type, op.binding, op.outputs = binding.spec.name, binding, outputs
                    op.is_as_loaded = is_as_loaded
            raise
