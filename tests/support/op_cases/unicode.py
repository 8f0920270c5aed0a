import numpy as np

from support.draw import INDEX_TYPES
from support.index_cases import index, row_splits
from support.op_cases import call, generates
from support.text_cases import BROKEN, UNICODE, texts

_OUTPUTS = ["UTF-8", "UTF-16-BE", "UTF-32-BE"]


def _error_attrs(draw):
    errors = draw.in_turn(["replace", "ignore", "strict"])
    return {"errors": errors, "replacement_char": draw.choice([0xFFFD, 63, 0x1F600])}


@generates("UnicodeDecode", "UnicodeDecodeWithOffsets", "UnicodeTranscode")
def decode(op, draw):
    encoding = draw.choice(["UTF-8", "utf8", "UTF-8", "UTF-16-BE", "UTF-32-LE", "UTF-16", "latin1"])
    pieces = BROKEN if draw.chance(0.7) else UNICODE
    if encoding.startswith(("UTF-16", "UTF-32")):
        codec = "UTF-16-BE" if encoding == "UTF-16" else encoding
        pieces = [x.decode().encode(codec) for x in UNICODE] + [
            "\udc00".encode(codec, "surrogatepass")
        ]
    attrs = {"input_encoding": encoding, "replace_control_characters": draw.chance(0.3)}
    if op == "UnicodeTranscode":
        attrs["output_encoding"] = draw.choice(_OUTPUTS)
    else:
        attrs["Tsplits"] = draw.choice(INDEX_TYPES)
    return call(op, texts(draw, draw.shape(0, 2), pieces), **attrs, **_error_attrs(draw))


@generates("UnicodeEncode")
def encode(op, draw):
    splits = row_splits(draw, draw.integer(0, 3))
    options = [0, 97, 0xE9, 0x6F22, 0x1F600, 0xFFFE] * 3 + [-1, 0xD800, 0x110000]
    points = np.array([draw.choice(options) for _ in range(splits[-1])], np.int32)
    attrs = {"output_encoding": draw.choice(_OUTPUTS), **_error_attrs(draw)}
    return call(op, points, index(draw, splits), **attrs)
