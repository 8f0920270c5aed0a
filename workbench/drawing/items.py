"""A model as plain data for drawing: a tree of items, and the edges between its leaves.

The page gets these records as JSON, without the fields that are empty. An item is known by its
position in the list of items, which comes after its parent's.
"""

from __future__ import annotations

import dataclasses
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from ...schemas.errors import printable

ROOT = 0
CONTROL, CALL = -1, -2
"""What an edge has for an output's index, if it carries no tensor."""
SIDELINES = ("aside", "unused")
"""The roles of the scopes that hold what the model's outputs do not need."""
_MAX_TEXT = 1000


@dataclass(slots=True, eq=False)
class Item:
    """A scope, a node, or a result: an output key of a signature, or what a function returns."""

    kind: str
    parent: int
    name: str
    label: str = ""
    """Its name within its scope."""
    role: str = ""
    """What kind of scope, or what kind of op. The style sheet has a class for each."""
    type: str = ""
    """A node's op, or for a function, the attr in which its first caller names it."""
    host: int = 0
    """For a node that has no box, such as a constant: the item whose box stands for it."""
    inputs: list[tuple[str, int, int]] = field(default_factory=list)
    """The argument's name, the item that it comes from, and the index of that item's output."""
    outputs: list[str] = field(default_factory=list)
    attrs: list[tuple[str, str]] = field(default_factory=list)
    value: str = ""
    """Of a small constant."""
    constants: list[str] = field(default_factory=list)
    """The values or the shapes of the constants and variables that a node reads."""
    forwards: bool = False
    """Whether its outputs are its inputs, or the value of the variable that is its input."""
    writes: bool = False
    """Whether it changes the variables that it is given."""
    keys: list[tuple[str, str]] = field(default_factory=list)
    """The signatures that it is an input or an output of, each with its key there."""
    calls: list[tuple[str, int]] = field(default_factory=list)
    """The attrs that name functions, each with its function."""
    bindings: list[tuple[int, int]] = field(default_factory=list)
    """For a function's argument or result: each caller, and the index of its input or output."""
    problems: list[int] = field(default_factory=list)
    """Positions in the outline's problems."""
    seconds: float | None = None
    backend: str = ""
    remark: str = ""
    """More on how the node ran."""
    count: int = 0
    """Of the nodes in a scope."""
    parameters: int = 0

    lines: list[str] = field(default_factory=list)
    """The text of its box."""
    caption: str = ""
    """The shapes that leave its box."""
    classes: str = ""
    width: int = 0
    layout: dict[str, Any] | None = None


class Edge(NamedTuple):
    source: int
    target: int
    output: int
    sizes: str = ""
    closes_loop: bool = False


@dataclass
class Outline:
    items: list[Item]
    edges: list[Edge] = field(default_factory=list)
    signatures: list[dict[str, Any]] = field(default_factory=list)
    problems: list[dict[str, Any]] = field(default_factory=list)

    def add(self, item: Item) -> int:
        self.items.append(item)
        return len(self.items) - 1

    def children(self) -> list[list[int]]:
        """For each item, the boxes that lie directly in it."""
        found: list[list[int]] = [[] for _ in self.items]
        for position, item in enumerate(self.items):
            if position != ROOT and not item.host:
                found[item.parent].append(position)
        return found

    def path(self, position: int) -> list[int]:
        """The items from the root down to this one."""
        path = [position]
        while path[-1] != ROOT:
            path.append(self.items[path[-1]].parent)
        return path[::-1]

    def as_json(self) -> dict[str, Any]:
        names = [x.name for x in dataclasses.fields(Item) if x.name not in ("label", "constants")]
        items = [{x: value for x in names if (value := getattr(item, x))} for item in self.items]
        return vars(self) | {"items": items, "edges": [edge[:3] for edge in self.edges]}


def as_text(text: str) -> str:
    """A string from a model, of bounded length and with no control characters."""
    text = text if len(text) <= _MAX_TEXT else f"{text[:_MAX_TEXT]}..."
    return text if text.isprintable() else printable(text)
