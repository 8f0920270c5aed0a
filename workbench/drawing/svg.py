"""An outline as an SVG image. page/scene.js builds the same elements."""

from __future__ import annotations

from collections.abc import Container, Iterator
from html import escape

from .geometry import HEADER, PADDING, Frame, path_of, place, rounded
from .items import ROOT, Outline

_LINE_HEIGHT = 13
ARROW = (
    '<marker id="arrow" viewBox="0 0 8 8" refX="7" refY="4" markerWidth="7" markerHeight="7" '
    'markerUnits="userSpaceOnUse" orient="auto"><path d="M0 0L8 4L0 8z"/></marker>'
)


def as_svg(outline: Outline, opened: Container[int], style: str) -> str:
    items, children = outline.items, outline.children()

    def frame_of(position: int) -> Frame:
        item = items[position]
        if item.layout and position in opened:
            return place(item.layout, list(map(frame_of, children[position])), item.width)
        return Frame(item.width, 9 + _LINE_HEIGHT * len(item.lines))

    def box(position: int, frame: Frame) -> Iterator[str]:
        item, is_open = items[position], bool(frame.x)
        size = f'width="{rounded(frame.width)}" height="{rounded(frame.height)}"'
        yield f'<g class="{item.classes}{" open" * is_open}">'
        yield f'<title>{escape(item.name or item.label)}</title><rect {size} rx="6"/>'
        x = rounded(PADDING if is_open else frame.width / 2)
        for row, line in enumerate(item.lines[: 1 if is_open else None]):
            y = HEADER - 9 if is_open else 15 + _LINE_HEIGHT * row
            size = "minor" if row else "major"
            yield f'<text class="{size}" x="{x}" y="{y}">{escape(line)}</text>'
        yield "</g>"

    def contents(position: int, frame: Frame) -> Iterator[str]:
        layout = items[position].layout
        for kind, route, strands in layout["links"] if layout else ():
            ends_here = route[-1] < len(frame.boxes) and not frame.boxes[route[-1]].x
            arrow = ' marker-end="url(#arrow)"' * ends_here
            for path in dict.fromkeys(path_of(frame, route, *x[:2]) for x in strands):
                yield f'<path class="edge {kind}" d="{path}"{arrow}/>\n'
        for slot, (child, inner) in enumerate(zip(children[position], frame.boxes, strict=True)):
            left, top = frame.x[slot] - inner.width / 2, frame.top[slot]
            yield f'<g transform="translate({rounded(left)} {rounded(top)})">'
            yield from box(child, inner)
            if inner.x:
                yield from contents(child, inner)
            elif caption := items[child].caption:
                at = f'x="{rounded(inner.width / 2 + 5)}" y="{rounded(inner.height + 11)}"'
                yield f'<text class="caption" {at}>{escape(caption)}</text>'
            yield "</g>\n"

    root = frame_of(ROOT)
    width, height = rounded(root.width), rounded(root.height)
    colours = "by-time" if items[ROOT].seconds is not None else "by-op"
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" class="graph {colours}" width="{width}" '
        f'height="{height}" viewBox="0 0 {width} {height}"><style>{style}</style>{ARROW}'
        f'<rect class="paper" width="100%" height="100%"/>\n{"".join(contents(ROOT, root))}</svg>\n'
    )
