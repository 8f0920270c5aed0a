"""Identify a file that failed to load, for the error message."""

from __future__ import annotations

import contextlib
import mmap
import re
from pathlib import Path
from typing import NamedTuple, TypeAlias

from ..schemas.errors import DataLossError, Error, InvalidArgumentError
from ..schemas.sorted_table import MAGIC
from ..schemas.varints import read_varint

MAX_MESSAGE_BYTES = (1 << 31) - 1
RECODE = "Save it with the UTF-8 encoding."

Content: TypeAlias = "bytes | mmap.mmap"

_UNPACK = "Unpack it, and use what is inside."
_EXPORT = "Load it in Keras, and write a SavedModel with model.export(folder)."
_SUPPORTED = "opweave loads GraphDefs, MetaGraphs and SavedModels."
_REFETCH = "Fetch or save it again."

# A pattern for a file's first bytes followed by its last, what such a file is, and what to do.
# Anything may arrive in one of these forms.
_WRAPPINGS = (
    (rb"PK(\x03\x04|\x05\x06)", "a zip archive", _UNPACK),
    (rb"\x1f\x8b", "a gzip archive", _UNPACK),
    (rb"BZh\d", "a bzip2 archive", _UNPACK),
    (rb"\xfd7zXZ", "an xz archive", _UNPACK),
    (rb"\x28\xb5\x2f\xfd", "a zstd archive", _UNPACK),
    (rb"7z\xbc\xaf", "a 7z archive", _UNPACK),
    (rb"Rar!\x1a\x07", "a RAR archive", _UNPACK),
    (rb".{257}ustar", "a tar archive", _UNPACK),
    (rb"\xff\xfe\0\0|\0\0\xfe\xff|([\t-~]\0{3}){4}|(\0{3}[\t-~]){4}", "UTF-32 text", RECODE),
    (rb"\xff\xfe|\xfe\xff|([\t-~]\0){3}|(\0[\t-~]){3}", "UTF-16 text", RECODE),
    (rb"\0{64}", "filled with zeros, as an unfinished download is", _REFETCH),
    (rb"\s*\Z", "empty", _REFETCH),
    (rb"version https://\S*git-lfs", "a Git LFS pointer", "Fetch the real file: git lfs pull"),
    (rb"(?i)\s*<(!doctype html|html|head|body)", "an HTML page", "Download the raw file instead."),
)
_FORMATS = (
    (rb"PK\x03\x04.*model\.weights\.", "a Keras archive", _EXPORT),
    (rb"PK\x03\x04.{26}(metadata|config)\.json", "a Keras archive", _EXPORT),
    (rb"PK\x03\x04.*/data\.pkl", "a PyTorch model", ""),
    (rb"PK\x03\x04.{26}[ -~]*\.npy", "a numpy .npz file", ""),
    (rb"PK\x03\x04.*xl/workbook", "an Excel workbook", ""),
    (rb"\x89HDF", "an HDF5 file, such as Keras writes", _EXPORT),
    (rb".{4}TFL3", "a TensorFlow Lite (TFLite) model", ""),
    (rb".{4}ORTM", "an ONNX Runtime model", ""),
    (rb".{4}ET\d\d", "a PyTorch (ExecuTorch) model", ""),
    (rb"\x80[\x02-\x05]", "a Python pickle, such as PyTorch writes", ""),
    (rb"\x93NUMPY", "a numpy array", ""),
    (rb"GGUF", "a GGUF model", ""),
    (rb'.{4}\0{4}\{\s*"', "a safetensors file", ""),
    (rb"\x89PNG|\xff\xd8\xff|GIF8|RIFF.{4}WEBP", "an image", ""),
    (rb"RIFF.{4}WAVE", "a WAV file", ""),
    (rb".{12}\x09.{8}\x1a.brain\.Event", "a TensorBoard event log", ""),
    (
        rb".*%b\Z" % re.escape(MAGIC),
        "a checkpoint, which holds values and no graph",
        "Load the .meta file or the SavedModel that it belongs to.",
    ),
    (rb"model_checkpoint_path\s*:", "a list of checkpoints", "Load the folder that it is in."),
    (rb'\s*\{.*"(modelTopology|weightsManifest|graph-model)"', "a TensorFlow.js model", ""),
    (rb'\s*\{.*"(class_name|keras_version)"', "a Keras model's JSON", _EXPORT),
    (rb"\s*(<\?xml[^>]*>\s*)?<net\b", "an OpenVINO model", ""),
    (rb"\s*ir_version\s*:", "an ONNX model", ""),
    (rb"[\t-~]*\blayers?\s*\{", "a Caffe model", ""),
)
_MARKUP = ((r"\s*<", "XML or HTML"), (r"\s*[{\[]", "JSON"))
_SAMPLE_BYTES = 1 << 14
_ONNX_GRAPH_FIELD = 7
_VARINT, _LENGTH_PREFIXED = 0, 2


class Kind(NamedTuple):
    name: str
    remedy: str
    is_wrapping: bool = False


def is_text(data: bytes) -> bool:
    return not re.search(rb"[\0-\x08\x0e-\x19\x1c-\x1f]", data[:4096])


def kind_of(data: Content) -> Kind | None:
    """Identify well-known file formats from their bytes."""
    tail = data[max(_SAMPLE_BYTES, len(data) - _SAMPLE_BYTES) :]
    sample = data[:_SAMPLE_BYTES].removeprefix(b"\xef\xbb\xbf") + tail
    for table in _FORMATS, _WRAPPINGS:
        for pattern, name, remedy in table:
            if re.match(pattern, sample, re.DOTALL):
                return Kind(name, remedy, table is _WRAPPINGS)
    fields = _outer_fields(data)[0]
    is_onnx = fields[:1] == [(1, _VARINT)] and (_ONNX_GRAPH_FIELD, _LENGTH_PREFIXED) in fields
    return Kind("an ONNX model", "") if is_onnx else None


def kind_of_file(path: Path) -> Kind | None:
    """Identify a file's format from a small part of it."""
    with (
        contextlib.suppress(OSError, ValueError),
        path.open("rb") as file,
        mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data,
    ):
        return kind_of(data)
    return None


def not_a_model(kind: Kind) -> Error:
    return InvalidArgumentError(f"it is {kind.name}", hint=kind.remedy or _SUPPORTED)


def encoding_fault(data: bytes, error: UnicodeDecodeError) -> Error:
    if (kind := kind_of(data)) and kind.is_wrapping:
        return not_a_model(kind)
    line = error.object.count(b"\n", 0, error.start) + 1
    return InvalidArgumentError(
        f"line {line} is not UTF-8 text (perhaps it is Latin-1 or Windows-1252)", hint=RECODE
    )


def model_fault(data: bytes) -> Error:
    if kind := kind_of(data):
        return not_a_model(kind)
    return _text_fault(data) if is_text(data) else _binary_fault(data)


def _text_fault(data: bytes) -> Error:
    text = data[:_SAMPLE_BYTES].decode("utf-8-sig", "replace")
    for pattern, name in _MARKUP:
        if re.match(pattern, text):
            return InvalidArgumentError(f"it is {name}, not a model", hint=_SUPPORTED)
    words = re.sub(r"#.*", "", text).split()
    content = f"begins with {words[0][:40]!r}" if words else "has only comments"
    return InvalidArgumentError(
        f"it is text that {content}, not a model",
        hint="A text model begins with a field such as node, meta_info_def or meta_graphs.",
    )


def _binary_fault(data: bytes) -> Error:
    fields, end = _outer_fields(data)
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


def _outer_fields(data: Content) -> tuple[list[tuple[int, int]], int]:
    """The number and wire type of each outermost field, and where the last claims to end."""
    fields: list[tuple[int, int]] = []
    position = 0
    while position < len(data):
        number, wire_type = divmod(data[position], 8)
        if wire_type not in (_VARINT, _LENGTH_PREFIXED) or not 0 < number < 16:
            break
        fields.append((number, wire_type))
        try:
            value, length = read_varint(data[position + 1 : position + 11], 0)
        except DataLossError:
            return fields, position + 11
        position += 1 + length + (value if wire_type == _LENGTH_PREFIXED else 0)
    return fields, position
