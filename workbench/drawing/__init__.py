"""Drawings of a graph: an HTML page, an SVG image, and DOT text.

All three come from one outline (items.py). The page and the image also share its layout
(routing.py), which is made here in Python, so the page's script only works out coordinates.
"""

from __future__ import annotations

import contextlib
import html
import json
import re
from collections.abc import Sequence
from importlib import resources

from ...models.model import Model
from ...models.signatures import Signatures
from ...schemas.arguments import explains_arguments
from ...schemas.concurrency import cached_property, collector_paused
from ...schemas.errors import Error, InvalidArgumentError
from ...schemas.files import as_path, replacing
from ...schemas.public import public
from ...session.access import PathLike
from ..checking import check
from ..ports import Source, as_model, ports_of, with_function
from ..running import Timing
from .annotations import add_problems, add_timings
from .dot import as_dot
from .items import Outline, as_text
from .labels import add_labels
from .outline import tree_of
from .routing import add_layouts
from .scopes import open_scopes
from .svg import ARROW, as_svg

_PAGE_BOXES, _SVG_BOXES = 30, 200
_SCRIPTS = "model geometry elements scene camera view search details overview keyboard main"


@explains_arguments
def draw(
    source: Source,
    *,
    title: str = "graph",
    signature: str | None = None,
    profile: Sequence[Timing] = (),
) -> Drawing:
    """A drawing, which shows itself in a notebook and can be saved.

    It shows what all the signatures compute, or the one signature or saved function that is named,
    and marks the problems that `check` finds. What `workbench.profile` returned for the same
    model colours the nodes by time and back end.
    """
    if not isinstance(profile, Sequence) or not all(isinstance(x, Timing) for x in profile):
        raise InvalidArgumentError(
            f"profile must be what workbench.profile returns, not {profile!r:.60}"
        )
    model = as_model(source)
    with collector_paused():
        tree = tree_of(_focused(model, signature))
    add_problems(tree, model.graph, check(model))
    if profile and not add_timings(tree, profile):
        raise InvalidArgumentError(
            f"the profile names no node of this drawing, such as {profile[0].node!r}",
            hint="Profile the same model, with the same signature.",
        )
    add_labels(tree.outline)
    return Drawing(tree.outline, title)


def _focused(model: Model, signature: str | None) -> Model:
    """The model with just the signatures to draw."""
    if signature is None:
        with contextlib.suppress(Error):  # A model in any state can be drawn.
            return with_function(model, None)
        return model
    model = ports_of(model, signature).model
    chosen, model = model.signatures[signature], model.with_graph(model.graph)
    model.signatures = Signatures({signature: chosen.of(model)})
    return model


@public("html svg dot save")
class Drawing:
    """A picture of a model. It shows itself in a notebook."""

    def __init__(self, outline: Outline, title: str) -> None:
        self._outline, self._title = outline, title

    @cached_property
    def _laid_out(self) -> Outline:
        with collector_paused():
            add_layouts(self._outline)
        return self._outline

    def html(self) -> str:
        """One page that needs no network, with search, and scopes and functions that open."""
        data = self._laid_out.as_json() | {"open": open_scopes(self._outline, _PAGE_BOXES)}
        parts = {
            "title": html.escape(as_text(self._title)),
            "style": _asset("graph.css") + _asset("page/page.css"),
            "arrow": ARROW,
            "data": json.dumps(data, separators=(",", ":")).replace("<", "\\u003c"),
            "script": "\n".join(_asset(f"page/{name}.js") for name in _SCRIPTS.split()),
        }
        return re.sub(r"\{\{(\w+)\}\}", lambda match: parts[match[1]], _asset("page/page.html"))

    def svg(self) -> str:
        """An image, with as many scopes open as stay readable."""
        opened = set(open_scopes(self._outline, _SVG_BOXES))
        return as_svg(self._laid_out, opened, _asset("graph.css"))

    def dot(self) -> str:
        """Text for Graphviz, with a cluster for each scope and function."""
        return as_dot(self._outline)

    def save(self, path: PathLike) -> None:
        """In the form that the name ends in: .html, .svg or .dot."""
        target = as_path(path)
        forms = {".html": self.html, ".htm": self.html, ".svg": self.svg}
        forms |= {".dot": self.dot, ".gv": self.dot}
        if target.suffix.lower() not in forms:
            raise InvalidArgumentError(f"{target.name!r} must end in .html, .svg or .dot")
        text = forms[target.suffix.lower()]()
        with replacing(target) as file:
            file.write(text.encode())

    def __repr__(self) -> str:
        return f"<Drawing {self._title!r}>"

    def _repr_html_(self) -> str:
        style = "width:100%;height:600px;border:1px solid #8884"
        page = html.escape(self.html())
        return f'<iframe sandbox="allow-scripts" style="{style}" srcdoc="{page}"></iframe>'


def _asset(name: str) -> str:
    return resources.files(__package__).joinpath(name).read_text(encoding="utf-8")
