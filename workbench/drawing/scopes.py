"""Group a graph's nodes into scopes by their names, and choose the scopes that start open."""

from __future__ import annotations

import collections
import itertools
import math
from collections.abc import Collection, Container, Iterable, Iterator, Sequence
from typing import NamedTuple, TypeAlias

from ...graph.operation import Operation
from .items import ROOT, SIDELINES, Outline

_MAX_DEPTH = 12
_MAX_LIFTED = 24
MAX_MEMBERS = 200
_PART_SIZE, _MAX_PARTS = 50, 20


class Group(NamedTuple):
    """A scope, or if it has no name, one part of a scope that has too many members."""

    name: str
    members: list[Member]


Member: TypeAlias = "Operation | Group"
_Tree: TypeAlias = "dict[str | Operation, _Tree]"


def grouped(operations: Sequence[Operation], unscoped: Container[Operation] = ()) -> list[Member]:
    """The top level of these nodes' scopes, which also holds those that are `unscoped`.

    A node that is named like a scope, as an op is after its own constants, goes inside it.
    """
    paths = {op: _enclosing(op.name) for op in operations if op not in unscoped}
    sizes = collections.Counter(name for path in paths.values() for name in path)
    # One that holds only a helper or two of that node is not worth a box.
    slight = {op.name for op in operations if sizes[op.name] <= 2}
    root: _Tree = {}
    for op, path in paths.items():
        tree = root
        for name in (*path, op.name):
            tree = tree if name in slight else tree.setdefault(name, {})
        tree[op] = {}
    return [*(op for op in operations if op in unscoped), *_members(root)]


def worth_lifting(operations: Collection[Operation]) -> set[Operation]:
    """Inputs and outputs leave their scopes, so that they always show, unless they are many."""
    return set(operations if len(operations) <= _MAX_LIFTED else ())


def _enclosing(name: str) -> list[str]:
    parts = name.split("/")[:-1][:_MAX_DEPTH]
    return list(filter(None, itertools.accumulate(parts, "{}/{}".format)))


def _members(tree: _Tree) -> list[Member]:
    members: list[Member] = []
    for key, inner in tree.items():
        while len(inner) == 1:  # A scope with one member is no help.
            ((key, inner),) = inner.items()
        members.append(Group(key, _members(inner)) if isinstance(key, str) else key)
    return _in_parts(members)


def _in_parts(members: list[Member]) -> list[Member]:
    """Divide a long list into runs of about one size, cut where the fewest tensors are live."""
    if len(members) <= MAX_MEMBERS:
        return members
    live = _live_tensors(members)
    parts = min(math.ceil(len(members) / _PART_SIZE), _MAX_PARTS)
    slack = len(members) // parts // 3
    cuts = [0]
    for even in (len(members) * part // parts for part in range(1, parts)):
        choices = [(live[x], abs(x - even), x) for x in range(even - slack, even + slack + 1)]
        cuts.append(min(choices)[2])
    return [
        Group("", _in_parts(members[a:b])) for a, b in itertools.pairwise([*cuts, len(members)])
    ]


def _live_tensors(members: list[Member]) -> list[int]:
    """For each position, how many tensors pass from the members before it to the others."""
    positions = {op: index for index, member in enumerate(members) for op in nodes_in([member])}
    last_reads = {x: index for op, index in positions.items() for x in op.inputs}
    changes = [0] * (len(members) + 1)
    for tensor, last in last_reads.items():
        if (first := positions.get(tensor.op, last)) < last:
            changes[first + 1] += 1
            changes[last + 1] -= 1
    return list(itertools.accumulate(changes))


def nodes_in(members: Iterable[Member]) -> Iterator[Operation]:
    for member in members:
        yield from nodes_in(member.members) if isinstance(member, Group) else [member]


def open_scopes(outline: Outline, budget: int) -> list[int]:
    """Open the largest scopes while about `budget` boxes show. Those of like size open together."""
    items, children = outline.items, outline.children()
    opened = [ROOT]
    shown = [x for x in children[ROOT] if items[x].role not in SIDELINES] or children[ROOT]
    if sum(items[x].count or 1 for x in shown) <= 2 * budget:
        budget *= 4  # A small model shows whole.
    while closed := [x for x in shown if children[x] and items[x].role != "unread"]:
        largest = max(items[x].count for x in closed)
        batch = {x for x in closed if 2 * items[x].count >= largest}
        wider = [y for x in shown for y in (children[x] if x in batch else [x])]
        hides_most = len(batch) == 1 and 2 * largest > sum(items[x].count or 1 for x in shown)
        if len(wider) > budget and not (hides_most and len(shown) < budget / 2):
            break
        opened, shown = opened + sorted(batch), wider
    return opened
