"""Serialize a graph piece by piece, so that its weights are never all in one message."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np

from ..schemas import protos
from ..schemas.errors import ResourceExhaustedError
from ..schemas.messages import as_message
from ..schemas.tensors import Literal
from ..schemas.varints import varint
from .diagnosis import MAX_MESSAGE_BYTES

Weights: TypeAlias = Mapping[str, Literal]
"""The values that an outline leaves out, by their nodes' names."""
_Piece: TypeAlias = tuple[int, bytes | Literal]  # With its length.

_LENGTH_DELIMITED = 2


def graph_def_chunks(outline: protos.GraphDef, weights: Weights) -> Iterator[bytes | memoryview]:
    """The bytes of a GraphDef. One that is too large is refused at once."""
    return _chunks(_graph_def(outline, weights))


def saved_model_chunks(model: protos.SavedModel, weights: Weights) -> Iterator[bytes | memoryview]:
    """The bytes of a SavedModel, whose first MetaGraph holds an outline."""
    if not weights:
        return _chunks(_whole(model))
    first, *others = model.meta_graphs
    graph = _field(first, "graph_def", _graph_def(first.graph_def, weights))
    meta_graphs = [_without(first, "graph_def") + graph, *map(_whole, others)]
    listed = [piece for each in meta_graphs for piece in _field(model, "meta_graphs", each)]
    return _chunks(_without(model, "meta_graphs") + listed)


def too_large(subject: str) -> ResourceExhaustedError:
    return ResourceExhaustedError(
        f"{subject} would exceed the 2 GB that one protobuf file can hold",
        hint="Keep the weights in variables and use save_model, which stores them separately.",
    )


def _graph_def(outline: protos.GraphDef, weights: Weights) -> list[_Piece]:
    if not weights:
        return _whole(outline)
    pieces = []
    for node in outline.node:
        value = _value_attr(node, weights[node.name]) if node.name in weights else []
        pieces += _field(outline, "node", _whole(node) + value)
    return pieces + _without(outline, "node")


def _value_attr(node: protos.NodeDef, literal: Literal) -> list[_Piece]:
    tensor: list[_Piece] = [(literal.stored_bytes, literal)]
    if literal.proto is None:
        header = protos.TensorProto(dtype=literal.dtype.enum, tensor_shape=literal.shape.as_proto())
        tensor = _whole(header) + _field(header, "tensor_content", tensor)
    key, value = _framed(1, [(5, b"value")]), _framed(2, _field(protos.AttrValue, "tensor", tensor))
    return _field(node, "attr", key + value)  # A map is a list of such pairs.


def _whole(message: Any) -> list[_Piece]:
    from google.protobuf.message import EncodeError  # See protos.py on start-up.

    try:
        data = message.SerializeToString(deterministic=True)
    except (EncodeError, ValueError):
        raise too_large("the graph") from None
    return [(len(data), data)]


def _without(message: Any, name: str) -> list[_Piece]:
    rest = as_message(type(message), message)
    rest.ClearField(name)
    return _whole(rest)


def _field(message: Any, name: str, pieces: Sequence[_Piece]) -> list[_Piece]:
    return _framed(message.DESCRIPTOR.fields_by_name[name].number, pieces)


def _framed(number: int, pieces: Sequence[_Piece]) -> list[_Piece]:
    header = varint(number << 3 | _LENGTH_DELIMITED) + varint(sum(size for size, _ in pieces))
    return [(len(header), header), *pieces]


def _chunks(pieces: Iterable[_Piece]) -> Iterator[bytes | memoryview]:
    sizes, contents = zip(*pieces, strict=True)
    if sum(sizes) > MAX_MESSAGE_BYTES:
        raise too_large("the graph")
    return (x if isinstance(x, bytes) else _content(x) for x in contents)


def _content(literal: Literal) -> bytes | memoryview:
    if literal.proto is not None:
        return literal.proto.SerializeToString(deterministic=True)
    return np.ascontiguousarray(literal.array).reshape(-1).view(np.uint8).data
