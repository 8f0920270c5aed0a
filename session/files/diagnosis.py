"""Say what a file is, once it has proved not to be a model."""

from __future__ import annotations

import re

from ...schemas.errors import DataLossError, Error, InvalidArgumentError
from ...schemas.sorted_table import MAGIC
from ...schemas.varints import read_varint

MAX_MESSAGE_BYTES = (1 << 31) - 1

_UNPACK = "Unpack it, and load the model inside."
_EXPORT = "Load it in Keras, and write a SavedModel with model.export(folder)."
_SUPPORTED = "opweave loads GraphDefs, MetaGraphs and SavedModels."
_RECODE = "Save it with the UTF-8 encoding."

# A pattern for the first bytes, what such a file is, and what to do about it.
_BINARY_FORMATS = (
    (rb"PK\x03\x04.{26}(metadata|config)\.json", "a Keras archive", _EXPORT),
    (rb"PK\x03\x04.{26}[^/]*/data\.pkl", "a PyTorch zip archive", _SUPPORTED),
    (rb"PK(\x03\x04|\x05\x06)", "a zip archive", _UNPACK),
    (rb"\x1f\x8b", "a gzip archive", _UNPACK),
    (rb"BZh\d", "a bzip2 archive", _UNPACK),
    (rb"\xfd7zXZ", "an xz archive", _UNPACK),
    (rb"\x28\xb5\x2f\xfd", "a zstd archive", _UNPACK),
    (rb"7z\xbc\xaf", "a 7z archive", _UNPACK),
    (rb".{257}ustar", "a tar archive", _UNPACK),
    (rb"\x89HDF", "an HDF5 file, such as Keras writes", _EXPORT),
    (rb".{4}TFL3", "a TensorFlow Lite (TFLite) model", _SUPPORTED),
    (rb"\x80[\x02-\x05]", "a Python pickle, such as PyTorch writes", _SUPPORTED),
    (rb"\x93NUMPY", "a numpy array", _SUPPORTED),
    (rb"GGUF", "a GGUF model", _SUPPORTED),
    (rb'.{4}\0{4}\{"', "a safetensors file", _SUPPORTED),
    (rb"\x89PNG|\xff\xd8\xff|GIF8", "an image", _SUPPORTED),
    (rb".{12}\x09.{8}\x1a.brain\.Event", "a TensorBoard event log", _SUPPORTED),
    (rb"\xff\xfe\0\0|\0\0\xfe\xff|([\t-~]\0{3}){4}|(\0{3}[\t-~]){4}", "UTF-32 text", _RECODE),
    (rb"\xff\xfe|\xfe\xff|([\t-~]\0){4}|(\0[\t-~]){4}", "UTF-16 text", _RECODE),
    (rb"\0{64}", "filled with zeros, as an unfinished download is", "Fetch it again."),
)
_TEXT_FORMATS = (
    (r"\s*\Z", "empty", "Fetch or save it again."),
    (r"version https://\S*git-lfs", "a Git LFS pointer", "Fetch the real file: git lfs pull"),
    (r"(?i)\s*<(!doctype html|html|head|body)", "an HTML page", "Download the raw file instead."),
    (r"\s*<", "XML or HTML", _SUPPORTED),
    (r"\s*[{\[]", "JSON", _SUPPORTED),
    (r"(?s).{0,2000}\blayers?\s*\{", "a Caffe model", _SUPPORTED),
)
_ONNX_GRAPH_FIELD = 7
_VARINT, _LENGTH_PREFIXED = 0, 2


def is_text(data: bytes) -> bool:
    return not re.search(rb"[\0-\x08\x0e-\x1f]", data[:4096])


def text_fault(text: str, first_field: str) -> Error:
    for pattern, kind, hint in _TEXT_FORMATS:
        if re.match(pattern, text):
            return InvalidArgumentError(f"it is {kind}, not a model", hint=hint)
    begins = f"begins with {first_field[:40]!r}" if first_field else "has no first field"
    return InvalidArgumentError(
        f"it is text that {begins}, not a model",
        hint="A text model begins with a field such as node, meta_info_def or meta_graphs.",
    )


def binary_fault(data: bytes) -> Error:
    for pattern, kind, hint in _BINARY_FORMATS:
        if re.match(pattern, data[:512], re.DOTALL):
            return InvalidArgumentError(f"it is {kind}", hint=hint)
    if data.endswith(MAGIC):
        return InvalidArgumentError(
            "it is a checkpoint, which holds values and no graph",
            hint="Load the .meta file or the SavedModel that it belongs to.",
        )
    fields, end = _outer_fields(data)
    if fields[:1] == [(1, _VARINT)] and (_ONNX_GRAPH_FIELD, _LENGTH_PREFIXED) in fields:
        return InvalidArgumentError("it is an ONNX model", hint=_SUPPORTED)
    if len(data) < end <= MAX_MESSAGE_BYTES and all(0 < number <= 7 for number, _ in fields):
        return DataLossError(
            f"it looks truncated: it has {len(data):,} bytes, and needs at least {end:,}",
            hint="Download or copy it again.",
        )
    return DataLossError(
        "it is damaged, or is not a GraphDef, a MetaGraph or a SavedModel",
        hint="A copy in text mode, which changes line ends, damages a binary file."
        if data.startswith(b"\r\n")
        else "",
    )


def _outer_fields(data: bytes) -> tuple[list[tuple[int, int]], int]:
    """The number and wire type of each outermost field, and where the last claims to end."""
    fields: list[tuple[int, int]] = []
    position = 0
    while position < len(data):
        number, wire_type = divmod(data[position], 8)
        if wire_type not in (_VARINT, _LENGTH_PREFIXED) or not 0 < number < 16:
            break
        fields.append((number, wire_type))
        try:
            value, position = read_varint(data, position + 1)
        except DataLossError:
            return fields, position + 11
        position += value if wire_type == _LENGTH_PREFIXED else 0
    return fields, position
