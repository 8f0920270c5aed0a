"""The devices that the nodes inside functions ask for."""

from __future__ import annotations

import contextlib
import weakref
from collections.abc import Iterable
from typing import NamedTuple

from ..function.bodies import body_of
from ..graph.graph import Graph
from ..graph.library import FunctionLibrary
from ..graph.operation import Operation
from ..schemas.attrs import FunctionRef
from ..schemas.errors import Error


class Request(NamedTuple):
    node: str
    device: str
    is_hint: bool

    @staticmethod
    def of(node: Operation) -> Request:
        """What a node from a file asks for is only a hint."""
        return Request(node.name, node.device, node.source is not None)


_known: weakref.WeakKeyDictionary[Graph, list[Request]] = weakref.WeakKeyDictionary()


def requests_of(functions: Iterable[FunctionRef], library: FunctionLibrary) -> list[Request]:
    """One for each device that a function asks for, or any that it calls does."""
    requests = []
    for graph in _graphs_of(functions, library):
        if graph not in _known:
            _known[graph] = _requests_in(graph)
        requests += _known[graph]
    return requests


def functions_of(node: Operation) -> Iterable[FunctionRef]:
    is_call = node.binding.spec.is_function
    return [FunctionRef(node.type, node.attrs)] if is_call else node.binding.functions


def _requests_in(outermost: Graph) -> list[Request]:
    graphs, seen, requests = [outermost], {outermost}, {}
    for graph in graphs:  # It grows as callees are found.
        for node in graph:
            if node.device:
                requests[node.device, node.source is None] = Request.of(node)
            fresh = [x for x in _graphs_of(functions_of(node), graph.library) if x not in seen]
            seen.update(fresh)
            graphs += fresh
    return list(requests.values())


def _graphs_of(functions: Iterable[FunctionRef], library: FunctionLibrary) -> list[Graph]:
    graphs = []
    for function in functions:
        with contextlib.suppress(Error):  # It fails if it ever runs.
            graphs.append(body_of(function, library).graph)
    return graphs
