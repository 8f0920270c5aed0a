"""Turns the JSON form of an Example into the binary one, with the bytes that TensorFlow writes."""

from __future__ import annotations

import functools
import json
import struct
from collections.abc import Callable
from typing import Any

from google.protobuf import json_format

from ...schemas import protos
from ...schemas.dtypes import Array
from ...schemas.errors import (
    InvalidArgumentError,
)
from ...schemas.varints import varint
from ..kernels import kernel
from ..rules import shape_rule
from .strings import mapped, one_per_string, quoted


def _field(number: int, content: bytes) -> bytes:
    return bytes([number << 3 | 2]) + varint(len(content)) + content


# TensorFlow does not pack the numbers, as protobuf's own serializer would.
_ELEMENTS: dict[str, Callable[[Any], bytes]] = {
    "bytes_list": functools.partial(_field, 1),
    "float_list": lambda value: b"\x0d" + struct.pack("<f", value),
    "int64_list": lambda value: b"\x08" + varint(value % (1 << 64)),
}


def _feature_bytes(feature: Any) -> bytes:
    return b"".join(
        _field(kind.number, b"".join(map(_ELEMENTS[kind.name], values.value)))
        for kind, values in feature.ListFields()
    )


def _example_bytes(text: bytes) -> bytes:
    try:
        fields = json.loads(text)
        if not isinstance(fields, dict):
            raise ValueError("it is not an object")
        example = json_format.ParseDict(fields, protos.Example())
    except (json_format.ParseError, TypeError, ValueError) as error:
        problem = f"cannot read {quoted(text)} as an Example in JSON: {error!s:.200}"
        raise InvalidArgumentError(problem) from None
    if not example.HasField("features"):
        return b""
    entries = (
        _field(1, key.encode()) + _field(2, _feature_bytes(example.features.feature[key]))
        for key in (fields["features"] or {}).get("feature") or ()
    )
    return _field(1, b"".join(_field(1, entry) for entry in entries))


shape_rule("DecodeJSONExample")(one_per_string)


@kernel("DecodeJSONExample")
def _decode_json(texts: Array) -> Array:
    return mapped(_example_bytes, texts)
