"""Decode a model file, whichever of the six formats its content turns out to have."""

from __future__ import annotations

import re
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np

from ..schemas import protos
from ..schemas.errors import Error, InvalidArgumentError, ResourceExhaustedError
from ..schemas.files import file_errors
from ..schemas.limits import limits, over_limit
from .diagnosis import MAX_MESSAGE_BYTES, encoding_fault, kind_of_file, model_fault, not_a_model

ModelMessage: TypeAlias = "protos.GraphDef | protos.MetaGraphDef | protos.SavedModel"

_KINDS = ("GraphDef", "SavedModel", "MetaGraphDef")
_FIRST_FIELD = rb"(?:\xef\xbb\xbf)?(?:\s|#[^\r\n]*+)*+(\w++)\s*[:{<\[#]"
_ALL_BUT_BRACKETS = r""""(?:[^"\\\n]++|\\.)*+"?|'(?:[^'\\\n]++|\\.)*+'?|#.*|[^"'#{}<>]++"""


def read_model_file(path: Path) -> ModelMessage:
    with file_errors("read", path):
        size = path.stat().st_size
        data = path.read_bytes() if size <= MAX_MESSAGE_BYTES else None
    try:
        if data is not None:
            return _decode(data)
        if kind := kind_of_file(path):
            raise not_a_model(kind)
        raise ResourceExhaustedError(f"it has {size:,} bytes, and no graph exceeds 2 GB")
    except Error as error:
        raise error.within(f"cannot load {str(path)!r}") from None


def _decode(data: bytes) -> ModelMessage:
    from google.protobuf.message import DecodeError  # See protos.py on start-up.

    for kind in _KINDS:
        try:
            message = getattr(protos, kind).FromString(data)
        except (DecodeError, UnicodeDecodeError):
            continue
        if _holds_a_graph(message):
            return message
    if first_field := re.match(_FIRST_FIELD, data):
        for kind in _KINDS:
            if first_field[1].decode() in getattr(protos, kind).DESCRIPTOR.fields_by_name:
                return parse_text(decode_text(data), getattr(protos, kind)())
    raise model_fault(data)


def _holds_a_graph(message: ModelMessage) -> bool:
    """Whether a parsed message plausibly holds a graph.

    Protobuf's bytes do not say their type, and one type often parses as another.
    """
    if isinstance(message, protos.SavedModel):
        return any(map(_holds_a_graph, message.meta_graphs))
    if isinstance(message, protos.MetaGraphDef):
        return _holds_a_graph(message.graph_def)
    if message.node:
        return any(_is_name(node.op) for node in message.node)
    if message.library.function:
        return any(_is_name(function.signature.name) for function in message.library.function)
    # What is left is an empty graph, which has its versions and nothing else.
    versions = message.versions
    empty = protos.GraphDef(
        versions={"producer": versions.producer, "min_consumer": versions.min_consumer}
    )
    if message.HasField("library"):
        empty.library.SetInParent()
    return message == empty


def _is_name(text: str) -> bool:
    return bool(text) and text.isprintable()


def decode_text(data: bytes) -> str:
    """UTF-8 text, without its byte-order mark and with plain line ends."""
    try:
        text = data.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise encoding_fault(data, error) from None
    return text.replace("\r\n", "\n").replace("\r", "\n")


class _TensorFlowNames:
    """Finds the type of an `Any` that is written out under TensorFlow's package name."""

    def FindMessageTypeByName(self, name: str) -> Any:  # noqa: N802
        pool: Any = protos.POOL
        return pool.FindMessageTypeByName(re.sub(r"^tensorflow\.", "opweave.", name))


def parse_text(text: str, message: Any) -> Any:
    from google.protobuf import text_format  # Slow to import, and most files are binary.

    brackets = np.frombuffer(re.sub(_ALL_BUT_BRACKETS, "", text).encode(), np.uint8)
    depths = np.cumsum(np.where(np.isin(brackets, list(b"{<")), 1, -1))
    too_deep = f"its text nests {depths.max(initial=0)} deep"
    if depths.max(initial=0) > limits.text_nesting:
        raise over_limit("text_nesting", too_deep)
    try:
        pool: Any = _TensorFlowNames()
        return text_format.Parse(text, message, descriptor_pool=pool)
    except RecursionError:
        hint = "If that is intended, raise it with sys.setrecursionlimit."
        raise ResourceExhaustedError(f"{too_deep}, beyond Python's limit", hint=hint) from None
    except (text_format.ParseError, ValueError, TypeError, OverflowError) as error:
        unclosed = int(depths[-1]) if depths.size else 0
        problem = str(error).replace('"opweave.', '"')
        problem = problem if len(problem) < 300 else f"{problem[:140]} ... {problem[-140:]}"
        raise InvalidArgumentError(
            f"it is not a valid text {message.DESCRIPTOR.name}: {problem}",
            hint=f"It opens {unclosed} more brace(s) than it closes: one is missing, or the file "
            "is truncated."
            if unclosed > 0
            else "",
        ) from None
