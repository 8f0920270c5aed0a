"""Lay out every scope of an outline.

Each scope is laid out by itself, with its inner scopes as plain boxes. An edge crosses a scope's
border at a port. Outer scopes go first, and tell the inner ones in which order their ports lie.

A scope's `layout` has its `rows` and `alignments`, the numbers of its `boxes` and `ports`, and its
`links`. A link is a kind, a route of slots, and strands. A strand is the edges that leave the
route's first box by one port and enter its last by one: those two ports or -1, and then the edges.
"""

from __future__ import annotations

import collections
import functools
from collections.abc import Callable, Hashable
from typing import NamedTuple, TypeAlias

from .items import CALL, CONTROL, ROOT, Outline
from .layout import Link, lay_out

_MAX_PORTS = 48  # On one border. Beyond it, edges share ports.
_KINDS = {CONTROL: "control", CALL: "call"}

Places: TypeAlias = dict[int, tuple[int, int]]
"""For each edge that crosses a border, a key that sorts it from the left."""


class _Ports(NamedTuple):
    """The slots at which edges cross a scope's borders, and the column of each slot."""

    entries: dict[int, int]
    exits: dict[int, int]
    columns: dict[int, int]


_NO_PORTS = _Ports({}, {}, {})


def add_layouts(outline: Outline) -> None:
    _Router(outline).arrange(ROOT, {}, {})


class _Router:
    def __init__(self, outline: Outline) -> None:
        self._outline, self._children = outline, outline.children()
        self._lay_out = functools.cache(lay_out)  # Models repeat their layers.
        # For each scope and edge, the members that the edge joins. None is the outside.
        self._ends: dict[int, dict[int, tuple[int | None, int | None]]]
        self._ends = collections.defaultdict(dict)
        path = functools.cache(outline.path)
        for number, edge in enumerate(outline.edges):
            start, end, depth = path(edge.source), path(edge.target), 1
            while start[depth] == end[depth]:
                depth += 1
            self._ends[start[depth - 1]][number] = start[depth], end[depth]
            for level in range(depth + 1, len(start)):
                self._ends[start[level - 1]][number] = start[level], None
            for level in range(depth + 1, len(end)):
                self._ends[end[level - 1]][number] = None, end[level]

    def arrange(self, scope: int, entering: Places, leaving: Places) -> _Ports:
        members = self._children[scope]
        entries, entry_places = self._ports(entering, len(members))
        exits, exit_places = self._ports(leaving, len(members) + len(entry_places))
        bundles = self._bundles(scope, entries, exits)
        cargoes: dict[Hashable, int] = {}
        links = []
        for (source, target, kind, closes_loop), edges in bundles.items():
            cargo = frozenset(map(self._tensor, edges)) if source < len(members) else kind
            links.append(Link(source, target, cargoes.setdefault(cargo, len(cargoes)), closes_loop))
        layout = self._lay_out(len(members), entry_places, exit_places, tuple(links))
        columns = {slot: column for row in layout.rows for column, slot in enumerate(row)}

        routed = list(zip(layout.routes, bundles.values(), strict=True))
        inner = self._arrange_members(members, layout.rows, routed, columns)
        drawn = []
        for (_, _, kind, _), (route, edges) in zip(bundles, routed, strict=True):
            start, end = inner.get(route[0], _NO_PORTS), inner.get(route[-1], _NO_PORTS)
            strands = collections.defaultdict(list)
            for edge in edges:
                strands[start.exits.get(edge, -1), end.entries.get(edge, -1)].append(edge)
            drawn.append([kind, route, [[*ports, *edges] for ports, edges in strands.items()]])
        self._outline.items[scope].layout = {
            "rows": layout.rows,
            "alignments": layout.alignments,
            "boxes": len(members),
            "ports": len(entry_places) + len(exit_places),
            "links": drawn,
        }
        return _Ports(entries, exits, columns)

    def _tensor(self, number: int) -> Hashable:
        edge = self._outline.edges[number]
        return (edge.source, edge.output) if edge.output >= 0 else edge.output

    def _ports(self, places: Places, first_slot: int) -> tuple[dict[int, int], tuple[int, ...]]:
        """Each edge's slot on a border, and each of those slots' place from the left."""
        ways: list[Callable[[int], Hashable]] = [self._tensor, places.__getitem__, lambda _: None]
        group_of = next(way for way in ways if len(set(map(way, places))) <= _MAX_PORTS)
        groups = collections.defaultdict(list)
        for edge in sorted(places):
            groups[group_of(edge)].append(edge)
        slots = {x: slot for slot, edges in enumerate(groups.values(), first_slot) for x in edges}
        keys = [min(places[edge] for edge in edges) for edges in groups.values()]
        return slots, tuple(map(sorted(keys).index, keys))

    def _bundles(
        self, scope: int, entries: dict[int, int], exits: dict[int, int]
    ) -> dict[tuple[int, int, str, bool], list[int]]:
        """The edges in a scope, by their two slots, their kind, and whether they close a loop."""
        slots = {member: slot for slot, member in enumerate(self._children[scope])}
        bundles = collections.defaultdict(list)
        for number, (start, end) in self._ends[scope].items():
            edge = self._outline.edges[number]
            source = entries[number] if start is None else slots[start]
            target = exits[number] if end is None else slots[end]
            closes_loop = edge.closes_loop and start is not None and end is not None
            bundles[source, target, _KINDS.get(edge.output, "data"), closes_loop].append(number)
        return bundles

    def _arrange_members(
        self,
        members: list[int],
        rows: list[list[int]],
        routed: list[tuple[list[int], list[int]]],
        columns: dict[int, int],
    ) -> dict[int, _Ports]:
        """Lay out the inner scopes from the top, so that each follows the exits of those above."""
        arriving, departing = collections.defaultdict(list), collections.defaultdict(list)
        for route, edges in routed:
            departing[route[0]].append((route, edges))
            arriving[route[-1]].append((route, edges))
        inner: dict[int, _Ports] = {}
        for slot in (x for row in rows for x in row if x < len(members)):
            if self._outline.items[members[slot]].kind != "scope":
                continue
            entering = {}
            for route, edges in arriving[slot]:
                source = inner.get(route[0], _NO_PORTS)
                for edge in edges:
                    exit_column = source.columns.get(source.exits.get(edge, -1), 0)
                    entering[edge] = columns[route[-2]], exit_column
            leaving = {x: (columns[route[1]], 0) for route, edges in departing[slot] for x in edges}
            inner[slot] = self.arrange(members[slot], entering, leaving)
        return inner
