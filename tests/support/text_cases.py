"""Random text for the generators of string ops."""

import numpy as np

PLAIN = [b"a", b"b", b"ab", b"Z", b"9", b" ", b"  ", b",", b"\t", b"\0"]
UNICODE = PLAIN + [text.encode() for text in ["é", "ß", "Σ", "漢", "😀", "�"]]
BROKEN = [*UNICODE, b"\xff", b"\xe2\x82", b"\x80", b"\xed\xa0\x80"]


def strings(values):
    return np.array(values, object)


def texts(draw, shape, pieces=UNICODE, longest=5):
    def text():
        return b"".join(draw.choice(pieces) for _ in range(draw.integer(0, longest)))

    return strings([text() for _ in range(int(np.prod(shape)))]).reshape(shape)
