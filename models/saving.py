"""Write a graph as one file."""

from __future__ import annotations

from typing import Any

from ..graph.graph import Graph
from ..schemas.errors import InvalidArgumentError, ResourceExhaustedError
from ..schemas.files import as_path, replacing
from ..session.access import PathLike
from .diagnosis import MAX_MESSAGE_BYTES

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
    graph_def = graph.as_graph_def()
    if target.suffix.lower() in TEXT_SUFFIXES:
        from google.protobuf import text_format  # Slow to import, and most files are binary.
        from google.protobuf.message import DecodeError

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
    else:
        data = serialized(graph_def)
    with replacing(target) as file:
        file.write(data)


def serialized(message: Any) -> bytes:
    from google.protobuf.message import EncodeError  # See protos.py on start-up.

    try:
        data = message.SerializeToString(deterministic=True)
    except (EncodeError, ValueError):
        data = None
    if data is None or len(data) > MAX_MESSAGE_BYTES:
        raise too_large("the graph")
    return data


def too_large(subject: str) -> ResourceExhaustedError:
    return ResourceExhaustedError(
        f"{subject} would exceed the 2 GB that one protobuf file can hold",
        hint="Keep the weights in variables and use save_model, which stores them separately.",
    )
