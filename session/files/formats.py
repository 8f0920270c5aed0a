"""Decode a model file, whichever of the six formats its content turns out to have."""

from __future__ import annotations

import re
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np

from ...schemas import protos
from ...schemas.errors import Error, InvalidArgumentError, ResourceExhaustedError
from ...schemas.files import file_errors
from ...schemas.limits import limits
from .diagnosis import MAX_MESSAGE_BYTES, binary_fault, is_text, text_fault

ModelMessage: TypeAlias = "protos.GraphDef | protos.MetaGraphDef | protos.SavedModel"

_KINDS = ("GraphDef", "SavedModel", "MetaGraphDef")
_FIRST_FIELD = r"(?:\s|#.*+)*+(\w*)(\s*[:{<\[#])?"
_ALL_BUT_BRACKETS = r""""(?:[^"\\\n]++|\\.)*+"?|'(?:[^'\\\n]++|\\.)*+'?|#.*|[^"'#{}<>]++"""


def read_model_file(path: Path) -> ModelMessage:
    with file_errors("read", path):
        size = path.stat().st_size
        if size > MAX_MESSAGE_BYTES:
            raise ResourceExhaustedError(
                f"cannot load {str(path)!r}: it has {size:,} bytes, and no graph exceeds 2 GB"
            )
        data = path.read_bytes()
    try:
        return _decode(data)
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
    if not is_text(data):
        raise binary_fault(data)
    text = decode_text(data)
    first_field, separator = re.match(_FIRST_FIELD, text).groups()  # type: ignore[union-attr]
    for kind in _KINDS:
        if separator and first_field in getattr(protos, kind).DESCRIPTOR.fields_by_name:
            return parse_text(text, getattr(protos, kind)())
    raise text_fault(text, first_field)


def _holds_a_graph(message: ModelMessage) -> bool:
    """Protobuf's bytes do not say their type, and one type often parses as another."""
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
        line = error.object.count(b"\n", 0, error.start) + 1
        raise InvalidArgumentError(
            f"it is text, but line {line} is not UTF-8 (perhaps it is Latin-1)",
            hint="Save it with the UTF-8 encoding.",
        ) from None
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
    too_deep = ResourceExhaustedError(
        f"its text nests {depths.max(initial=0)} deep, and the limit is {limits.text_nesting}",
        hint="If that is intended, raise opweave.limits.text_nesting and Python's recursion limit.",
    )
    if depths.max(initial=0) > limits.text_nesting:
        raise too_deep
    try:
        pool: Any = _TensorFlowNames()
        return text_format.Parse(text, message, descriptor_pool=pool)
    except RecursionError:
        raise too_deep from None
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
