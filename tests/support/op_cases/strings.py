import numpy as np

from support.draw import INDEX_TYPES
from support.index_cases import (
    index,
    misshapen,
    row_splits,
)
from support.op_cases import call, generates
from support.text_cases import BROKEN, strings, texts


@generates("StringStrip")
def strip(op, draw):
    return call(op, texts(draw, draw.shape(), [*BROKEN, b"\n", b"\x0b", b"\x1c", b"\xc2\xa0"]))


@generates("StringLower", "StringUpper")
def recase(op, draw):
    return call(op, texts(draw, draw.shape(), BROKEN), encoding=draw.in_turn(["", "utf-8"]))


@generates("StringLength")
def length(op, draw):
    return call(op, texts(draw, draw.shape(), BROKEN), unit=draw.in_turn(["BYTE", "UTF8_CHAR"]))


@generates("Substr")
def substr(op, draw):
    shape, dtype = draw.shape(0, 2, max_size=3), draw.choice(INDEX_TYPES)
    values = texts(draw, shape)
    values += b"\xc3\xa9c"
    bounds = draw.broadcastable(shape)
    starts = index(draw, draw.array(bounds, dtype, -2, 2), dtype)
    lengths = index(draw, draw.array(bounds, dtype, 0, 4), dtype, 0.4)
    return call(op, values, starts, lengths, unit=draw.in_turn(["BYTE", "UTF8_CHAR"]))


@generates("StringJoin")
def join(op, draw):
    shape = draw.shape()
    shapes = [[] if draw.chance(0.3) else misshapen(draw, shape) for _ in range(draw.integer(1, 3))]
    return call(op, [texts(draw, x) for x in shapes], separator=draw.choice(["", ", ", "é"]))


@generates("ReduceJoin")
def reduce_join(op, draw):
    values = texts(draw, draw.shape())
    axes = draw.random.permutation(values.ndim)[: draw.integer(0, 3)] - values.ndim * draw.chance()
    axes = index(draw, axes[0] if len(axes) == 1 and draw.chance() else axes, "int32")
    return call(op, values, axes, keep_dims=draw.chance(), separator=draw.choice(["", "-"]))


@generates("StringSplit", "StringSplitV2")
def split(op, draw):
    values = texts(draw, misshapen(draw, [draw.integer(0, 5)]), longest=8)
    separator = strings(draw.in_turn([b"", b" ", b"ab", b"", b", ", b"\xc3\xa9"]))
    if op == "StringSplit":
        return call(op, values, separator, skip_empty=draw.chance())
    return call(op, values, separator, maxsplit=draw.choice([-1, -1, 0, 1, 2]))


@generates("StringNGrams")
def ngrams(op, draw):
    splits = row_splits(draw, draw.integer(0, 3), 4)
    pad_width = draw.integer(-1, 2)
    return call(
        op,
        texts(draw, [splits[-1]], longest=1),
        np.array(splits, draw.choice(INDEX_TYPES)),
        separator=draw.choice([" ", "|"]),
        ngram_widths=[draw.integer(1, 5) for _ in range(draw.integer(1, 2))],
        left_pad=draw.choice(["<", ""]),
        right_pad=">",
        pad_width=pad_width,
        preserve_short_sequences=draw.chance(),
    )


@generates("UnsortedSegmentJoin")
def segment_join(op, draw):
    values = draw.array(draw.shape(1, empty=False), "string")
    ids = draw.array(values.shape[: draw.integer(1, values.ndim)], "int64", 0, 2)
    return call(op, values, index(draw, ids), index(draw, 3), separator=draw.choice(["", "--"]))


@generates("UnicodeScript")
def scripts(op, draw):
    points = [
        -1,
        32,
        0xD800,
        0x378,
        0x110000,
        *draw.array([12], "int32", 0, 0x800),
        0x6F22,
        0x1F600,
    ]
    points += [0x10300, 0x1E900, 0x13A0, 0x30A2, 0xAC00]
    return call(op, np.int32(points).reshape(draw.choice([[-1], [2, -1]])))
