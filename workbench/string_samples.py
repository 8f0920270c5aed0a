"""Seeded strings that the ops which decode an input will accept."""

from __future__ import annotations

import base64
import io
import math
import wave
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ..graph.operation import GraphTensor, Operation, known_value
from ..schemas import dtypes, protos
from ..schemas.errors import import_extra
from ..schemas.shapes import Shape
from ..schemas.tensors import check_expansion
from .string_inputs import PARSERS, SEQUENCE_PARSERS, Feature, features_of, readers_of

IMAGE_FORMATS = {
    "DecodeAndCropJpeg": "JPEG",
    "ExtractJpegShape": "JPEG",
    "DecodeJpeg": "JPEG",
    "DecodeImage": "PNG",
    "DecodePng": "PNG",
    "DecodeBmp": "BMP",
    "DecodeWebP": "WEBP",
    "DecodeGif": "GIF",
}
_IMAGE_SIDE = 320  # Larger than the usual crops.
_AUDIO_RATE = 16000
_OPEN_LENGTH = 2  # Of a feature whose length may vary.
_MAX_NESTING = 4
_WORDS = [b"the", b"a", b"is", b"not", b"good", b"bad", b"very", b"and", b"it", b"time"]


class Strings:
    """Draws samples from one generator."""

    def __init__(self, generator: np.random.Generator) -> None:
        self._generator, self._depth = generator, 0

    def sample(self, tensor: GraphTensor) -> bytes:
        """One element for a string tensor: a word, unless something decodes it."""
        readers = list(readers_of(tensor)) if self._depth < _MAX_NESTING else []
        self._depth += 1
        try:
            for op in readers:
                if make := _MAKERS.get(op.type):
                    return make(self, op, readers)
            return self._words(6 if any("Split" in op.type for op in readers) else 1)
        finally:
            self._depth -= 1

    def _words(self, count: int) -> bytes:
        return b" ".join(_WORDS[n] for n in self._generator.integers(0, len(_WORDS), count))

    def number(self, *_: object) -> bytes:
        return b"%d" % self._generator.integers(0, 2)

    def example(self, op: Operation, readers: Sequence[Operation]) -> bytes:
        """Several parsers may each take some of the features."""
        parsers = [x for x in readers if x.type in PARSERS]
        message = protos.SequenceExample()  # Without its lists, it is an Example.
        for feature in (x for parser in parsers for x in features_of(parser)):
            if not feature.is_sequence:
                message.context.feature[feature.key].CopyFrom(self._feature(feature))
            elif op.type in SEQUENCE_PARSERS:
                steps = message.feature_lists.feature_list[feature.key].feature
                steps.extend(self._feature(feature) for _ in range(_OPEN_LENGTH - len(steps)))
        return message.SerializeToString(deterministic=True)

    def _feature(self, feature: Feature) -> protos.Feature:
        dims = (None,) if feature.shape.dims is None else feature.shape.dims
        count = math.prod(_OPEN_LENGTH if size is None else size for size in dims)
        check_expansion(dtypes.float64, [count])
        if feature.dtype is dtypes.string:
            strings = [self.sample(feature.values) for _ in range(count)]
            return protos.Feature(bytes_list={"value": strings})
        if feature.dtype.is_floating:
            return protos.Feature(float_list={"value": self._generator.random(count).tolist()})
        return protos.Feature(int64_list={"value": self._generator.integers(0, 2, count).tolist()})

    def image(self, op: Operation, readers: Sequence[Operation]) -> bytes:
        images = import_extra("PIL.Image", "ops")
        kinds = {x.type for x in readers}
        height, width, channels = (*[None] * 3, *(_expected(op.outputs[0]).dims or ()))[-3:]
        channels = op.attrs.get("channels") or channels or 3
        shape = (height or _IMAGE_SIDE, width or _IMAGE_SIDE, channels)
        check_expansion(dtypes.uint8, shape)
        form = next(form for kind, form in IMAGE_FORMATS.items() if kind in kinds)
        # Enlarged noise has the broad features that a network responds to.
        pixels = self._generator.integers(0, 256, (8, 8, 3), np.uint8)
        mode = "L" if channels == 1 else "RGBA" if channels == 4 and form != "JPEG" else "RGB"
        image = images.fromarray(pixels).resize(shape[1::-1]).convert(mode)
        image.save(file := io.BytesIO(), form)
        return file.getvalue()

    def audio(self, *_: object) -> bytes:
        with wave.open(file := io.BytesIO(), "wb") as audio:
            audio.setparams((1, 2, _AUDIO_RATE, 0, "NONE", ""))
            samples = self._generator.integers(-9999, 9999, _AUDIO_RATE, np.int16)
            audio.writeframes(samples.tobytes())
        return file.getvalue()

    def line(self, op: Operation, _: object) -> bytes:
        columns = op.attrs["select_cols"] or range(len(op.outputs))
        check_expansion(dtypes.int64, [max(columns, default=0)])
        fields = [b""] * (max(columns, default=0) + 1)
        for column, field in zip(columns, op.outputs, strict=False):
            fields[column] = self.sample(field) if field.dtype is dtypes.string else self.number()
        return bytes(op.attrs["field_delim"].encode().join(fields))

    def raw(self, op: Operation, _: object) -> bytes:
        values = op.outputs[0]
        count = math.prod(size or 1 for size in _expected(values).dims or ())
        check_expansion(dtypes.float64, [count])
        return self._generator.uniform(0, 2, count).astype(values.dtype.numpy).tobytes()

    def base64(self, op: Operation, _: object) -> bytes:
        return base64.urlsafe_b64encode(self.sample(op.outputs[0]))


def _expected(tensor: GraphTensor) -> Shape:
    """The shape that a decoded tensor is declared to have, or is given next."""
    for op in tensor.consumers:
        if op.type == "EnsureShape" and not op.defect:
            return Shape(op.attrs["shape"].dims)
        if op.type == "Reshape" and (sizes := known_value(op.inputs[1])) is not None:
            return Shape([size if size > 0 else None for size in sizes.ravel().tolist()])
        if op.type in ("Cast", "Identity") and (shape := _expected(op.outputs[0])).is_fully_defined:
            return shape
    return tensor.shape


_MAKERS: dict[str, Callable[[Strings, Operation, Any], bytes]] = {
    **dict.fromkeys(PARSERS, Strings.example),
    **dict.fromkeys(IMAGE_FORMATS, Strings.image),
    "DecodeWav": Strings.audio,
    "DecodeCSV": Strings.line,
    "DecodeRaw": Strings.raw,
    "DecodeBase64": Strings.base64,
    "StringToNumber": Strings.number,
}
