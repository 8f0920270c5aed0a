"""A layered layout, after Sugiyama, Tagawa and Toda (1981).

It settles all that does not depend on the sizes of boxes: their rows, their order within a row,
and which of them stand in a vertical line. So one layout serves a scope whichever of its members
are open. `geometry` turns it into coordinates.

All that takes a place in a row is a *slot*, known by its number: first the boxes, then the ports on
the top border, then those on the bottom border, and then the dummies that carry a link past a row.
"""

from __future__ import annotations

import itertools
from collections.abc import Hashable, Sequence
from typing import NamedTuple

from .alignment import alignments
from .ordering import ordered_rows
from .ranking import backward_links, ranks_of

_MAX_DUMMIES = 3000


class Link(NamedTuple):
    source: int
    target: int
    cargo: int
    """Links with the same source and cargo run as one line until they part."""
    closes_loop: bool = False


class Layout(NamedTuple):
    rows: list[list[int]]
    routes: list[list[int]]
    """For each link, the slots from its source to its target."""
    alignments: list[list[int]]


def lay_out(
    boxes: int, entries: Sequence[int], exits: Sequence[int], links: Sequence[Link]
) -> Layout:
    """`entries` and `exits` give each port's place from the left. Ties are free to be broken."""
    first_exit = boxes + len(entries)
    count = first_exit + len(exits)
    backward = backward_links(count, [(x.source, x.target, x.closes_loop) for x in links])
    spans = [
        (x.target, x.source) if is_backward else (x.source, x.target)
        for x, is_backward in zip(links, backward, strict=True)
    ]
    ranks = ranks_of(boxes, first_exit, count, spans)
    routes = _routes(links, ranks)

    segments: dict[tuple[int, int], None] = {}
    tethers = []  # They keep the lane of a backward link near its ends.
    for route, is_backward in zip(routes, backward, strict=True):
        segments |= dict.fromkeys(itertools.pairwise(route[-2:0:-1] if is_backward else route))
        tethers += [(route[-1], route[-3]), (route[2], route[0])] if is_backward else []
    places = dict(enumerate([*entries, *exits], boxes))
    rows = ordered_rows(ranks, [*segments, *tethers], places)
    return Layout(rows, routes, alignments(rows, list(segments), count))


def _routes(links: Sequence[Link], ranks: list[int]) -> list[list[int]]:
    """Route each link through dummies, whose ranks are appended to `ranks`.

    A backward link leaves the bottom of its source and enters the top of its target, so it also
    passes their own rows.
    """
    lengths: dict[tuple[int, int], int] = {}
    for source, target, cargo, _ in links:
        length = abs(ranks[target] - ranks[source])
        lengths[source, cargo] = max(length, lengths.get((source, cargo), 0))
    is_crowded = sum(lengths.values()) > _MAX_DUMMIES

    dummies: dict[Hashable, int] = {}
    routes = []
    for source, target, cargo, _ in links:
        start, stop = ranks[source], ranks[target]
        line = (source, 0 if is_crowded else cargo, start < stop)
        route = [source]
        for rank in range(start + 1, stop) if start < stop else range(start, stop - 1, -1):
            route.append(dummies.setdefault((line, rank), len(ranks)))
            if route[-1] == len(ranks):
                ranks.append(rank)
        routes.append([*route, target])
    return routes
