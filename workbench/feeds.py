"""Turn files, and dicts of features, into the strings that an input takes."""

from __future__ import annotations

import contextlib
import io
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from ..graph.operation import GraphTensor
from ..models.diagnosis import is_text, kind_of
from ..models.formats import decode_text, parse_text
from ..schemas import dtypes, protos, record_files
from ..schemas.arrays import as_array
from ..schemas.errors import Error, InvalidArgumentError, NotFoundError, did_you_mean
from ..schemas.files import file_errors
from .string_inputs import PARSERS, SEQUENCE_PARSERS, Feature, features_of, readers_of

_LISTS = {dtypes.string: "bytes_list", dtypes.float32: "float_list", dtypes.int64: "int64_list"}


def as_feed(tensor: GraphTensor, value: Any) -> Any:
    """Read a Path, serialize a dict of features, or do so for a list. Leave anything else."""
    items = value if isinstance(value, list) else [value]
    if not items or not all(isinstance(item, Path | Mapping) for item in items):
        return value
    strings = []
    for item in items:
        strings += _file(tensor, item) if isinstance(item, Path) else [_example(tensor, item)]
    rank = tensor.shape.rank
    if rank is None:  # Decoders take one string, and so do the parsers named Single.
        nearest = [op.type for op in tensor.consumers]
        rank = int(len(strings) > 1 or not any("Decode" in x or "Single" in x for x in nearest))
    shape = [len(strings), *[1] * (rank - 1)] if rank or len(strings) != 1 else []
    return np.array(strings, object).reshape(shape)


def _file(tensor: GraphTensor, path: Path) -> list[bytes]:
    with file_errors("read", path):
        data = path.read_bytes()
    try:
        if tensor.dtype.base is not dtypes.string:
            kind = kind_of(data)
            raise InvalidArgumentError(
                f"it is {kind.name if kind else 'of an unknown format'}, "
                f"and {tensor.op.name!r} takes {tensor.dtype.base}",
                hint="Values come from .npy and .npz files, which numpy writes, and from JSON.",
            )
        if (records := records_in(data)) is not None:
            return records
        parser = next((op.type for op in readers_of(tensor) if op.type in PARSERS), None)
        if parser and is_text(data):
            message = protos.SequenceExample() if parser in SEQUENCE_PARSERS else protos.Example()
            return [parse_text(decode_text(data), message).SerializeToString(deterministic=True)]
        return [data]
    except Error as error:
        raise error.within(f"cannot read {str(path)!r}") from None


def records_in(data: bytes) -> list[bytes] | None:
    """The records of a TFRecord file, which may be compressed, or None for any other file."""
    for compression in (b"", b"GZIP", b"ZLIB"):
        is_one = False
        with contextlib.suppress(Error):
            header = record_files.decompressed(io.BytesIO(data), compression).read(12)
            is_one = record_files.is_tf_record_header(header)
        if is_one:
            file = record_files.decompressed(io.BytesIO(data), compression)
            return [record for _, record in record_files.tf_records(file)]
    return None


def _example(tensor: GraphTensor, values: Mapping[Any, Any]) -> bytes:
    """Each feature gets the type that the model parses it as, which JSON could not say."""
    parsers = [op for op in readers_of(tensor) if op.type in PARSERS]
    if not parsers:
        raise InvalidArgumentError(f"{tensor.op.name!r} takes no tf.Example, so not a dict")
    features = {feature.key: feature for parser in parsers for feature in features_of(parser)}
    message = protos.SequenceExample()  # Without its lists, it is an Example.
    for key, value in values.items():
        if (feature := features.get(key)) is None:
            hint = did_you_mean(str(key), features) or f"It parses {', '.join(features):.300}."
            raise NotFoundError(f"the model parses no feature {key!r}", hint=hint)
        if feature.is_sequence:
            steps = value if isinstance(value, list | tuple | np.ndarray) else [value]
            lists = message.feature_lists.feature_list[key]
            lists.feature.extend(_feature(feature, step) for step in steps)
        else:
            message.context.feature[key].CopyFrom(_feature(feature, value))
    return message.SerializeToString(deterministic=True)


def _feature(feature: Feature, value: Any) -> protos.Feature:
    try:
        array = as_array(value, feature.dtype)[0]
    except Error as error:
        raise error.within(f"feature {feature.key!r}") from None
    lists: Any = {_LISTS[feature.dtype]: {"value": array.ravel().tolist()}}
    return protos.Feature(**lists)
