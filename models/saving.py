"""Write a graph as one file."""

from __future__ import annotations

from collections.abc import Iterable

from ..graph.export import outline_of
from ..graph.graph import Graph
from ..schemas.errors import InvalidArgumentError, ResourceExhaustedError
from ..schemas.files import as_path, replacing
from ..session.access import PathLike
from .wire_format import graph_def_chunks

TEXT_SUFFIXES = (".pbtxt", ".txtpb", ".textproto")


def save(graph: Graph, path: PathLike) -> None:
    """Write a GraphDef: as text if the name ends in `.pbtxt`, and otherwise as binary.

    If that fails or is interrupted, a file that was already at `path` stays whole.
    """
    if not isinstance(graph, Graph):
        raise InvalidArgumentError(
            f"save needs a Graph, not a {type(graph).__name__}",
            hint="Pass its `graph`, or use save_model to keep variables and signatures.",
        )
    target = as_path(path)
    if target.suffix.lower() in TEXT_SUFFIXES:
        from google.protobuf import text_format  # Slow to import, and most files are binary.
        from google.protobuf.message import DecodeError

        graph_def = graph.as_graph_def()
        size = graph_def.ByteSize()
        graph_def.DiscardUnknownFields()
        if graph_def.ByteSize() != size:
            raise InvalidArgumentError(
                f"cannot save {str(target)!r}: the graph has fields that opweave does not know, "
                "and the text format needs their names",
                hint="Save it as a binary .pb file, which keeps them.",
            )
        try:
            data = text_format.MessageToString(graph_def, as_utf8=False).encode()
        except DecodeError:  # It copies each attr by parsing it.
            raise ResourceExhaustedError("an attr nests too deeply for protobuf to write") from None
        chunks: Iterable[bytes | memoryview] = [data]
    else:
        chunks = graph_def_chunks(*outline_of(graph))
    with replacing(target) as file:
        file.writelines(chunks)
