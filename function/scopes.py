"""Name scopes and control dependencies for whichever graph is being built, if any is."""

from __future__ import annotations

import contextlib
from collections.abc import Iterable, Iterator
from typing import Any

from ..graph.graph import Graph
from ..graph.operation import GraphTensor, Operation
from ..graph.seam import current_handler
from ..graph.tensor import EagerTensor
from .tracing import FunctionGraph
from .variable import Variable


@contextlib.contextmanager
def name_scope(name: str) -> Iterator[str]:
    """Put the operations built inside under `name/`, made unique, and give that prefix.

    Eager ops have no names, so for them it does nothing.
    """
    graph = current_handler().destination
    block = graph.name_scope(name) if isinstance(graph, Graph) else contextlib.nullcontext(name)
    with block as scope:
        yield f"{scope}/"


def control_dependencies(
    control_inputs: Iterable[Any] | None,
) -> contextlib.AbstractContextManager[None]:
    """Make the operations built inside run after these. None clears the outer ones.

    Eager ops, and a trace's ops that have effects, run in program order without it.
    """
    graph = current_handler().destination
    if not isinstance(graph, Graph):
        return contextlib.nullcontext()
    if control_inputs is None or not isinstance(graph, FunctionGraph):
        return graph.control_dependencies(control_inputs)
    sources: list[Any] = []
    for source in control_inputs:
        if isinstance(source, GraphTensor):
            sources.append(graph.adopt(source, "dependency"))
        elif isinstance(source, Variable):  # What an assignment returns. A read comes after it.
            sources.append(source.read_value())
        elif isinstance(source, Operation) and source.graph is not graph:
            continue  # It is outside this branch or call, which has its own place in the order.
        elif not isinstance(source, EagerTensor | None):
            sources.append(source)
    return graph.control_dependencies(sources)
