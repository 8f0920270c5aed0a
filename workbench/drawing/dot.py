"""An outline as text for Graphviz."""

from __future__ import annotations

from collections.abc import Iterator

from .items import CALL, CONTROL, ROOT, Outline

_FILLS = {
    "role-input": "#dbeafe",
    "role-output": "#dcfce7",
    "role-state": "#fef3c7",
    "role-call": "#ede9fe",
    "role-flow": "#ffe4e6",
    "heat-3": "#fed7aa",
    "heat-4": "#fdba74",
    "heat-5": "#fb923c",
    "broken": "#fecaca",
}
_HEAD = """digraph model {
  graph [fontname="Helvetica", fontsize=11, color="#94a3b8", style=rounded, labeljust=l];
  node [fontname="Helvetica", fontsize=11, shape=box, style="rounded,filled", fillcolor=white];
  edge [fontname="Helvetica", fontsize=9, color="#64748b"];"""


def as_dot(outline: Outline) -> str:
    """Write an outline as DOT text.

    Nodes are numbered, so that a name is never anything but a quoted label.
    """
    items, children = outline.items, outline.children()

    def members(parent: int, indent: str) -> Iterator[str]:
        for position in children[parent]:
            item = items[position]
            if item.kind != "scope":
                fills = [_FILLS[x] for x in item.classes.split() if x in _FILLS]
                fill = f', fillcolor="{fills[-1]}"' if fills else ""
                label, name = _quoted(*item.lines), _quoted(item.name)
                yield f"{indent}n{position} [label={label}, tooltip={name}{fill}];"
            elif item.role in ("scope", "function"):
                yield f"{indent}subgraph cluster_{position} {{"
                yield f"{indent}  label={_quoted(item.label)};"
                yield from members(position, f"{indent}  ")
                yield f"{indent}}}"
            else:
                yield from members(position, indent)

    edges = [
        f"  n{x.source} -> n{x.target} "
        f"[{'style=dashed' if x.output == CONTROL else f'label={_quoted(x.sizes)}'}];"
        for x in outline.edges
        if x.output != CALL
    ]
    return "\n".join([_HEAD, *members(ROOT, "  "), *edges, "}\n"])


def _quoted(*lines: str) -> str:
    escapes = str.maketrans({"\\": "\\\\", '"': '\\"', "&": "&amp;"})
    return '"' + "\\n".join(line.translate(escapes) for line in lines if line) + '"'
