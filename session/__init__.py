"""Running graphs: Sessions, plans, back ends, stateful kernels, eager execution and model files."""

from ..graph import export, inference, seam
from ..graph.graph import Graph
from ..graph.operation import Operation
from ..opdefs.facts import Fact
from ..opdefs.families import add_family_package


def install() -> None:
    """Give the lower layers what they need from this one, without loading it yet."""
    add_family_package(f"{__name__}.kernels")
    seam.set_default_handler(_default_context)
    export.as_html = _as_html
    inference.infer_call = _infer_call


def _default_context() -> seam.Handler:
    from ..eager.context import default_context

    return default_context()


def _infer_call(op: Operation) -> list[Fact]:
    from ..function.call_inference import infer_call

    return infer_call(op)


def _as_html(graph: Graph) -> str:
    from ..workbench.drawing import draw

    return draw(graph)._repr_html_()
