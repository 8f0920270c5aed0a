"""A loaded model."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from ...graph.graph import Graph
from ...schemas import protos


class Model:
    """What `load` returns: a graph, with the values and entry points that came with it."""

    def __init__(
        self,
        graph: Graph,
        meta_graph: protos.MetaGraphDef | None = None,
        checkpoint: Path | None = None,
        assets: Path | None = None,
    ) -> None:
        self.graph = graph
        self.signatures: dict[str, Any] = {}
        graph.own_files = ()

    def session(self, **options: Any) -> Any:
        """A new Session, with variables restored and tables filled."""
        from ..session import Session

        return Session(self.graph, **options)
