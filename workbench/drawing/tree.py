"""The tree of an outline's items, as it is being built."""

from __future__ import annotations

import collections
import itertools
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from ...graph.graph import Graph
from ...graph.operation import GraphTensor, Operation
from ...schemas.attrs import FunctionRef
from . import nodes
from .items import CALL, ROOT, Edge, Item, Outline, as_text
from .scopes import MAX_MEMBERS, Group, Member

_MAX_NESTING = 24


class Result(NamedTuple):
    """An output of a signature or a function."""

    name: str
    source: GraphTensor | Operation
    described: str


class Tree:
    def __init__(self, graph: Graph, inlined: dict[str, str]) -> None:
        self.graph = graph
        self.inlined = inlined
        """The names of the nodes that were inlined, by their paths through the calls."""
        self.outline = Outline([Item("scope", -1, "")])
        self.items = self.outline.items
        self.positions: dict[Operation, int] = {}
        self.nodes: dict[str | None, dict[str, int]] = {}
        """Positions again, by the name of the function or None, and then by the node's."""
        self.functions: dict[str, int] = {}
        self.callers: dict[str, list[tuple[Operation, str]]] = collections.defaultdict(list)
        """The nodes that name each function, and the attrs in which they do."""
        self.unfilled: collections.deque[FunctionRef] = collections.deque()
        """The functions whose scopes have no nodes yet."""

    def add_scope(self, parent: int, role: str, label: str, name: str = "") -> int:
        return self.outline.add(Item("scope", parent, as_text(name), as_text(label), role))

    def add_members(self, parent: int, members: Sequence[Member], outer: str = "") -> None:
        """`outer` is the name of the scope that they are in."""
        parts, numbers = (
            sum(isinstance(x, Group) and not x.name for x in members),
            itertools.count(1),
        )
        for member in members:
            name = member.name
            label = name.removeprefix(f"{outer}/") if name != outer else name.rpartition("/")[2]
            if not isinstance(member, Group):
                self.add_node(parent, member, label)
                self._add_callees(parent, member)
            elif name:
                self.add_members(self.add_scope(parent, "scope", label, name), member.members, name)
            else:
                part = self.add_scope(parent, "part", f"part {next(numbers)} of {parts}")
                self.add_members(part, member.members, outer)

    def add_node(self, parent: int, op: Operation, label: str) -> Item:
        item = Item("node", parent, as_text(op.name), as_text(label))
        nodes.describe(op, item)
        self.positions[op] = self.outline.add(item)
        return item

    def add_results(self, parent: int, results: Sequence[Result]) -> dict[int, Result]:
        homes = self.homes(parent, [result.name for result in results])
        items = (
            Item("result", home, as_text(x.name), role="output", outputs=[x.described])
            for home, x in zip(homes, results, strict=True)
        )
        return dict(zip(map(self.outline.add, items), results, strict=True))

    def add_function(self, parent: int, function: FunctionRef) -> int:
        self.unfilled.append(function)
        name = function.name
        self.functions[name] = self.add_scope(parent, "function", name, name)
        return self.functions[name]

    def homes(self, parent: int, names: Sequence[str]) -> Iterator[int]:
        """A scope for each of these to go in: the parent, or if they are many, a part of it."""
        home, size = parent, 2 * math.isqrt(len(names))
        for number, name in enumerate(names):
            if len(names) > MAX_MEMBERS and number % size == 0:
                home = self.add_scope(parent, "part", f"{name} and others")
            yield home

    def _add_callees(self, parent: int, op: Operation) -> None:
        """A function's box hangs from its first caller's."""
        for attr, function in nodes.callees(op):
            if function.name not in self.graph.library:
                continue
            self.callers[function.name].append((op, attr))
            if function.name in self.functions:
                continue
            if len(self.outline.path(parent)) > _MAX_NESTING:
                self.add_function(ROOT, function)
            else:
                scope = self.add_function(parent, function)
                self.items[scope].type = as_text(attr)
                self.outline.edges.append(Edge(self.positions[op], scope, CALL))
