"""Put the problems that `check` finds, and the times of a profile, on an outline's nodes."""

from __future__ import annotations

import collections
import itertools
from collections.abc import Iterable, Iterator, Sequence

from ...function.bodies import body_of
from ...graph.graph import Graph
from ...schemas.errors import Error
from ..problems import Problem
from ..running import Timing
from . import nodes
from .items import ROOT, as_text
from .tree import Tree


def add_problems(tree: Tree, graph: Graph, problems: Sequence[Problem]) -> None:
    """`graph` is the one that was checked. A node's problem also shows on its inlined copies."""
    calls = collections.defaultdict(list)
    for callee, path in _inlined_calls(graph, tree) if problems else ():
        calls[callee].append(path)
    for number, problem in enumerate(problems):
        function, node = problem.function, problem.node or ""
        copies = (tree.inlined.get(f"{path}/{node}", "") for path in calls[function or ""])
        found = [tree.nodes[None].get(name) for name in copies]
        found.append(tree.nodes.get(function, {}).get(node, tree.functions.get(function or "")))
        positions = [position for position in found if position is not None]
        for position in positions:
            tree.items[position].problems.append(number)
        texts = {name: as_text(getattr(problem, name)) for name in ("kind", "message", "remedy")}
        where = {"item": positions[0] if positions else ROOT, "isFixable": problem.is_fixable}
        tree.outline.problems.append(texts | where)


def _inlined_calls(graph: Graph, tree: Tree) -> Iterator[tuple[str, str]]:
    """Each function that was inlined, with the path of the calls that led to it."""
    scopes = {scope for path in tree.inlined for scope in _prefixes(path)[1:]}
    pending = [(graph, "")]
    for holder, prefix in pending:
        for op in (x for x in holder if prefix + x.name in scopes):
            for _, function in nodes.callees(op):
                try:
                    pending.append((body_of(function, graph.library).graph, f"{prefix}{op.name}/"))
                except Error:
                    continue
                yield function.name, prefix + op.name


def add_timings(tree: Tree, timings: Iterable[Timing]) -> int:
    """Return how many of the timings belong to a node."""
    functions = {position: name for name, position in tree.functions.items()}
    top = tree.nodes[None] | {
        path: tree.nodes[None][name]
        for path, name in tree.inlined.items()
        if name in tree.nodes[None]
    }

    def position_of(path: str) -> int | None:
        """A plan names a node after the calls that it lay in, or the node that it replaces."""
        names, found = top, None
        while name := next((x for x in _prefixes(path) if x in names), None):
            found, path = names[name], path[len(name) + 1 :]
            calls = tree.items[found].calls
            names = tree.nodes.get(functions[calls[0][1]], {}) if len(calls) == 1 else {}
        return found

    matched = 0
    for timing in (part for step in timings for part in step.parts or [step]):
        if (position := position_of(timing.node)) is None:
            continue
        matched += 1
        item = tree.items[position]
        box = tree.items[item.host or position]
        box.seconds = (box.seconds or 0) + timing.seconds
        for each in (item,) if box.backend else (item, box):
            each.backend, each.remark = as_text(timing.backend), as_text(timing.remark)
    return matched


def _prefixes(path: str) -> list[str]:
    """'a/b' and then 'a'."""
    return list(itertools.accumulate(path.split("/"), "{}/{}".format))[::-1]
