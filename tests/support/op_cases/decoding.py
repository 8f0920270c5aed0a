import base64

import numpy as np

from opweave.schemas import protos
from opweave.schemas.tensors import Literal
from support.draw import NUMBERS
from support.index_cases import data, exactly, index
from support.op_cases import generates
from support.text_cases import BROKEN, strings, texts

_WHOLE = [b"0", b"12", b" 7\n", b"+010", b"2147483647"]
_FRACTIONS = [b"-1.5e-3", b".5", b"-0", b"0x1.8p1", b"-Infinity", b"nan(1)", b"1e999", b"1."]
_DOUBTFUL = [b"", b"1_0", b"-0", b"-3", b"4294967296", b"1f", b"- 1", b"0x", b"1.0", b"1\0"]
_RAW = [x for x in (*NUMBERS, "bool") if x not in ("uint32", "uint64")]


def _number(draw, dtype):
    options = _WHOLE + _FRACTIONS if dtype.startswith("float") else _WHOLE
    return draw.choice(_DOUBTFUL if draw.chance(0.06) else options)


@generates("StringToNumber")
def to_number(op, draw):
    dtype = draw.in_turn(["float32", "int32", "float64", "int64", "uint32", "uint64"])
    values = strings([_number(draw, dtype) for _ in range(draw.integer(0, 6))])
    return exactly(op, values, out_type=dtype)


@generates("EncodeBase64")
def encode_base64(op, draw):
    return exactly(op, texts(draw, draw.shape(), BROKEN), pad=draw.chance())


@generates("DecodeBase64")
def decode_base64(op, draw):
    def encoded(text):
        text = base64.urlsafe_b64encode(text).rstrip(draw.choice([b"", b"="]))
        return text + (draw.choice([b"=", b"+", b"A", b"\n"]) if draw.chance(0.1) else b"")

    return exactly(op, strings([encoded(x) for x in texts(draw, [draw.integer(0, 4)], BROKEN)]))


@generates("DecodeRaw", "DecodePaddedRaw")
def decode_raw(op, draw):
    dtype = draw.in_turn(_RAW if op == "DecodeRaw" else ["float32", "int16", "uint8", "int64"])
    shape, count = draw.shape(0, 2, max_size=2), draw.integer(0, 3)
    rows = [draw.array([count], dtype).tobytes() for _ in range(int(np.prod(shape)))]
    rows = strings([row[draw.chance(0.1) :] for row in rows]).reshape(shape)
    length = [] if op == "DecodeRaw" else [index(draw, 8 * draw.integer(1, 2), "int32")]
    return exactly(op, rows, *length, out_type=dtype, little_endian=draw.chance())


@generates("ParseTensor")
def parse_tensor(op, draw):
    literal, proto = Literal.of(data(draw)), protos.TensorProto()
    literal.write_to(proto)
    text = b"\xff" if draw.chance(0.1) else proto.SerializeToString()
    return exactly(op, strings(text), out_type="float32" if draw.chance(0.1) else literal.dtype)


@generates("DecodeCSV")
def decode_csv(op, draw):
    options = ["string", "float32", "int32", "string", "float64", "int64"]
    dtypes, mark = [draw.choice(options) for _ in range(draw.integer(1, 4))], draw.choice(",;^")
    selected = [i for i in range(len(dtypes)) if draw.chance(0.6)] if draw.chance(0.3) else []

    def field(dtype):
        if draw.chance(0.15):
            return draw.choice([b"", b"NA", b'""'])
        if dtype != "string":
            return _number(draw, dtype).replace(b"\n", b" ")
        odd = [b'a"b', b'"a', b"\na", b"a\n", b'"a"b']
        return draw.choice(
            odd if draw.chance(0.1) else [b"a", b" \xc3\xa9 ", b'"a,;^""\n"', b'"b"']
        )

    records = [mark.encode().join(map(field, dtypes)) for _ in range(draw.integer(0, 2))]
    shapes = [[], [], [1], [0]]
    defaults = [draw.array(draw.choice(shapes), dtypes[i]) for i in selected or range(len(dtypes))]
    attrs = {"field_delim": mark, "use_quote_delim": draw.chance(0.8), "select_cols": selected}
    return exactly(op, strings(records), defaults, na_value="NA", **attrs)
