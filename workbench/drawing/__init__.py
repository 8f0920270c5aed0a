"""Drawings of a graph: an HTML page, an SVG image, and DOT text.

The page and the image come from one script, layout.js, which stands on the dagre layout engine.
A browser runs it for the page, and QuickJS for the image.
"""

from __future__ import annotations

import contextlib
import html
import json
import re
from importlib import resources
from typing import Any

from ...models.signatures import Signatures
from ...schemas.arguments import explains_arguments
from ...schemas.errors import Error, FailedPreconditionError, InternalError, InvalidArgumentError
from ...schemas.files import as_path, replacing
from ...schemas.public import public
from ...session.access import PathLike
from ..ports import Source, as_model, ports_of, with_function
from .dot import as_dot
from .outline import outline

_SVG_BOXES = 400
_STACK_BYTES = 4 << 20
_SVG_SCRIPT = """
globalThis.structuredClone = value => JSON.parse(JSON.stringify(value));
function image(text, style, budget) {
  const view = new View(JSON.parse(text));
  view.openUpTo(budget);
  return [view.image(style)]; // The binding cannot convert a long string by itself.
}
"""


@explains_arguments
def draw(source: Source, *, title: str = "graph", signature: str | None = None) -> Drawing:
    """A drawing, which shows itself in a notebook and can be saved.

    It shows what all the signatures compute, or the one signature or saved function that is named.
    """
    model = as_model(source)
    if signature is None:
        with contextlib.suppress(Error):  # A model in any state can be drawn.
            model = with_function(model, None)
    else:
        model = ports_of(model, signature).model
        chosen, model = model.signatures[signature], model.with_graph(model.graph)
        model.signatures = Signatures({signature: chosen.of(model)})
    return Drawing(outline(model), title)


@public("html svg dot save")
class Drawing:
    """A picture of a model. It shows itself in a notebook."""

    def __init__(self, data: dict[str, Any], title: str) -> None:
        self._data, self._title = data, title

    def html(self) -> str:
        """One page that needs no network, with search, and scopes and functions that open."""
        parts = {
            "title": html.escape(self._title.encode(errors="replace").decode()),
            "style": _asset("graph.css") + _asset("page.css"),
            "data": json.dumps(self._data, separators=(",", ":")).replace("<", "\\u003c"),
            "script": "\n".join(map(_asset, ("dagre.min.js", "layout.js", "page.js"))),
        }
        return re.sub(r"\{\{(\w+)\}\}", lambda match: parts[match[1]], _asset("page.html"))

    def svg(self) -> str:
        """An image, with as many scopes open as stay readable."""
        try:
            import quickjs  # It starts a thread.
        except ModuleNotFoundError:
            raise FailedPreconditionError(
                "an SVG drawing needs quickjs-ng, which is not installed on every platform",
                hint="Draw a .html or .dot file, or build it with `pip install quickjs-ng`.",
            ) from None

        script = "\n".join([_asset("dagre.min.js"), _asset("layout.js"), _SVG_SCRIPT])
        image = quickjs.Function("image", script)
        image.set_max_stack_size(_STACK_BYTES)
        try:
            return image(json.dumps(self._data), _asset("graph.css"), _SVG_BOXES)[0]
        except quickjs.JSException as error:
            problem = str(error).partition("\n")[0]
            raise InternalError(
                f"the layout engine failed: {problem}", hint="The DOT form needs no layout."
            ) from None

    def dot(self) -> str:
        """Text for Graphviz, with a cluster for each scope and function."""
        return as_dot(self._data)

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
