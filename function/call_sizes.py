"""Count the nodes that inlining a call would make, which can grow exponentially with depth."""

from __future__ import annotations

import weakref
from collections.abc import Iterator
from typing import NamedTuple

from ..graph.body import Body
from ..graph.branching import BRANCHES, CALLS, LOOPS, branches_of
from ..graph.graph import Graph
from ..graph.operation import Operation
from ..schemas.attrs import FunctionRef
from ..schemas.errors import Error
from ..schemas.limits import limits, over_limit
from .bodies import body_of


class CallSize(NamedTuple):
    """The inlined size of a function and its unconditional calls. Recursion adds nothing."""

    nodes: int = 0
    depth: int = 0


_sizes: weakref.WeakKeyDictionary[Graph, CallSize] = weakref.WeakKeyDictionary()


def check_call_size(name: str, body: Body) -> None:
    """Refuse a call whose inlined size is over the limit, before inlining it."""
    nodes, depth = call_size(body)
    if depth > limits.call_depth:
        raise over_limit("call_depth", f"calls from {name!r} on nest {depth:,} deep")
    if nodes > limits.called_nodes:
        count = f"{nodes:,}" if nodes < 10**15 else f"over {10**15:,}"
        raise over_limit("called_nodes", f"a call to {name!r} runs {count} nodes")


def call_size(body: Body) -> CallSize:
    path = [] if body.graph in _sizes else [_Visit(body.graph)]
    entered = {body.graph}
    while path:
        visit = path[-1]
        callee = next((x for x in visit.rest if x not in _sizes and x not in entered), None)
        if callee is None:
            _sizes[visit.graph] = visit.size()
            path.pop()
        else:
            entered.add(callee)
            path.append(_Visit(callee))
    return _sizes[body.graph]


class _Visit:
    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        calls = [op for op in graph if op.binding.functions or op.binding.spec.is_function]
        self.choices = [choice for op in calls if (choice := _callees(op))]
        """For each call, the functions of which one must run."""
        self.rest: Iterator[Graph] = (x for choice in self.choices for x in choice)

    def size(self) -> CallSize:
        nodes, depth = len(self.graph), 0
        for choice in self.choices:
            sizes = [_sizes.get(graph, CallSize()) for graph in choice]
            nodes += min(size.nodes for size in sizes)
            depth = max(depth, min(size.depth for size in sizes))
        return CallSize(nodes, depth + 1)


def _callees(op: Operation) -> list[Graph]:
    spec, attrs = op.binding.spec, op.binding.attrs
    try:
        if spec.is_function:
            functions = [FunctionRef(spec.name, {name: attrs[name] for name in spec.attrs})]
        elif spec.name in BRANCHES:
            functions = list(branches_of(op.binding))
        else:
            functions = [attrs["cond"]] if spec.name in LOOPS else []
            functions += [attrs["f"]] if spec.name in CALLS else []
        is_bound = not (op.defect or op.binding.is_template)
        return [body_of(x, op.graph.library).graph for x in functions] if is_bound else []
    except Error:
        return []  # The failure belongs to that node, if it ever runs.
