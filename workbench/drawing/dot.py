"""An outline as text for Graphviz."""

from __future__ import annotations

import collections
from collections.abc import Iterator
from typing import Any

_FILLS = {
    "input": "#dbeafe",
    "output": "#dcfce7",
    "state": "#fef3c7",
    "call": "#ede9fe",
    "routing": "#ffe4e6",
    "broken": "#fecaca",
}
_HEAD = """digraph model {
  graph [fontname="Helvetica", fontsize=11, color="#94a3b8", style=rounded, labeljust=l];
  node [fontname="Helvetica", fontsize=11, shape=box, style="rounded,filled", fillcolor=white];
  edge [fontname="Helvetica", fontsize=9, color="#64748b"];"""


def as_dot(outline: dict[str, Any]) -> str:
    """Write an outline as DOT text.

    Nodes are numbered, so that a name is never anything but a quoted label.
    """
    items, children = outline["items"], collections.defaultdict(list)
    for position, item in enumerate(items):
        children[item["parent"]].append(position)

    def members(parent: int, indent: str) -> Iterator[str]:
        for position in children[parent]:
            item = items[position]
            if "type" in item:
                label = _quoted(item["type"], item["label"], item["weights"])
                fill = f', fillcolor="{_FILLS[item["role"]]}"' if item["role"] in _FILLS else ""
                yield f"{indent}n{position} [label={label}, tooltip={_quoted(item['name'])}{fill}];"
            elif item["role"] in ("part", "library"):
                yield from members(position, indent)
            else:
                yield f"{indent}subgraph cluster_{position} {{"
                yield f"{indent}  label={_quoted(item['label'])};"
                yield from members(position, f"{indent}  ")
                yield f"{indent}}}"

    edges = [
        f"  n{source} -> n{target} [{'style=dashed' if index < 0 else f'label={_quoted(label)}'}];"
        for source, target, index, label, _ in outline["edges"]
    ]
    return "\n".join([_HEAD, *members(0, "  "), *edges, "}\n"])


def _quoted(*lines: str) -> str:
    escapes = str.maketrans({"\\": "\\\\", '"': '\\"', "&": "&amp;"})
    return '"' + "\\n".join(line.translate(escapes) for line in lines if line) + '"'
