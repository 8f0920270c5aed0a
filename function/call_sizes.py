"""How many nodes a call stands for. Functions that each call the next twice stand for 2**n."""

from __future__ import annotations

import weakref
from collections.abc import Iterator

from ..graph.body import Body
from ..graph.branching import BRANCHES, CALLS, LOOPS, branches_of
from ..graph.graph import Graph
from ..graph.operation import Operation
from ..schemas.attrs import FunctionRef
from ..schemas.errors import Error
from .bodies import body_of

_sizes: weakref.WeakKeyDictionary[Graph, int] = weakref.WeakKeyDictionary()


def call_size(body: Body) -> int:
    """Its nodes and those of the calls that it is sure to make. Recursion adds nothing."""
    path = [] if body.graph in _sizes else [_Visit(body.graph)]
    entered = {body.graph}
    while path:
        visit = path[-1]
        callee = next((x for x in visit.rest if x not in _sizes and x not in entered), None)
        if callee is None:
            least = (min(_sizes.get(x, 0) for x in choice) for choice in visit.choices)
            _sizes[visit.graph] = len(visit.graph) + sum(least)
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
