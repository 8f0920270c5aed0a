"""Targets that give bytes to a parser. Each comes with sound examples to start from."""

import functools
import io
import struct
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np
from google.protobuf.message import DecodeError

import opweave as ow
from opweave.graph.records import parse_reference
from opweave.opdefs.spec import OpSpec
from opweave.opdefs.spec_strings import parse_op_def
from opweave.ops import raw
from opweave.schemas import dtypes
from opweave.schemas.checkpoints.slices import Slice
from opweave.schemas.checkpoints.writing import Item, write_checkpoint, write_v1_checkpoint
from opweave.schemas.devices import parse_device
from opweave.schemas.sorted_table import extend_crc, masked, read_table, write_table
from opweave.schemas.tensors import Literal, write_typed_values
from opweave.schemas.varints import varint
from support import saved_models
from support.checkpoint_values import VALUES
from support.graphs import feed, loaded, node

_SEPARATOR = b"\xfe|\xfe"


class Parser(NamedTuple):
    parse: Callable
    examples: Callable


TARGETS = {}


def starting_from(examples):
    """`examples` is a list of bytes, or a function that makes one."""

    def register(parse):
        TARGETS[parse.__name__] = Parser(parse, examples if callable(examples) else examples.copy)
        return parse

    return register


@functools.cache
def _scratch():
    return tempfile.TemporaryDirectory()


def _written(name, data):
    path = Path(_scratch().name, name)
    path.unlink(missing_ok=True)  # Some file systems flush a file that is overwritten.
    path.write_bytes(data)
    return path


def _text(data):
    return data.decode(errors="surrogateescape")


def _scalar(data):
    return np.array(data, object)


_TABLE = write_table({b"": b"header", b"layer/bias": b"1", b"layer/kernel": b"22"})
_BLOCK = b"\0\1\1ab\1\1\1cd" + struct.pack("<II", 0, 1)


@starting_from([_TABLE])
def table(data):
    read_table(data)


@starting_from([_BLOCK + b"\0", bytes([len(_BLOCK), len(_BLOCK) - 1 << 2]) + _BLOCK + b"\1"])
def table_block(data):
    """A block and its compression byte, under a checksum that matches."""

    def sealed(block):
        return block + struct.pack("<I", masked(extend_crc(0, block)))

    handle = b"\0" + varint(max(len(data) - 1, 0))
    index = b"\0\1" + varint(len(handle)) + b"k" + handle + struct.pack("<II", 0, 1)
    footer = b"\0\0" + varint(len(data) + 4) + varint(len(index))
    read_table(sealed(data) + sealed(index + b"\0") + footer.ljust(40, b"\0") + _TABLE[-8:])


def _entries(write, name, suffix):
    """A table's keys and values in a row, so that damage to them is not caught by a checksum."""
    grid = np.arange(24, dtype=np.float32).reshape(4, 6)
    items = [
        Item(key, VALUES[key], dtypes.of_numpy(VALUES[key].dtype)) for key in ("strings", "bool")
    ]
    for part in map(Slice.parse, ("4 6 0,1:-", "4 6 1,3:-")):
        items.append(Item("w", grid[part.within(Slice.whole(grid.shape))], dtypes.float32, part))
    write(f"{_scratch().name}/{name}", items)
    entries = read_table(Path(_scratch().name, name + suffix).read_bytes())
    return _SEPARATOR.join(part for entry in entries.items() for part in entry)


def _as_table(parts):
    return write_table(dict(zip(parts[::2], parts[1::2], strict=False)))


def _bundles():
    entries = _entries(write_checkpoint, "sound", ".index")
    return [Path(_scratch().name, "sound.data-00000-of-00001").read_bytes() + _SEPARATOR + entries]


@starting_from(_bundles)
def checkpoint(data):
    shard, *parts = data.split(_SEPARATOR)
    _written("v2.data-00000-of-00001", shard)
    dict(ow.load_checkpoint(_written("v2.index", _as_table(parts))))


@starting_from(lambda: [_entries(lambda x, items: write_v1_checkpoint(Path(x), items), "old", "")])
def old_checkpoint(data):
    dict(ow.load_checkpoint(_written("v1", _as_table(data.split(_SEPARATOR)))))


def _tensors():
    found = []
    for array in VALUES.values():
        literal, proto = Literal.of(array), ow.protos.TensorProto()
        literal.write_to(proto)
        found.append(proto.SerializeToString())
        proto.ClearField("tensor_content")
        write_typed_values(array.ravel()[:2], literal.dtype, proto)
        found.append(proto.SerializeToString())
    return [*found, b"\x08\x07\x12\x04\x12\x02\x08\x02\x22\x05\x01\x02abc"]  # Packed strings.


@starting_from(_tensors)
def tensor(data):
    try:
        literal = Literal.from_proto(ow.protos.TensorProto.FromString(data))
    except DecodeError:
        return
    assert (literal.array.dtype, literal.array.shape) == (literal.dtype.numpy, literal.shape)


@starting_from(
    [
        b"T: {float, numbertype} = DT_FLOAT;N: int >= 2 = 3|xs: N * T;r: Ref(T)|y: int32",
        b"mode: {'a', \"b\"} = 'a';L: list(type) >= 0 = [DT_INT32];f: func|x: L|",
        b"s: shape = { dim { size: 2 } };t: tensor = { dtype: DT_FLOAT float_val: 1 }||",
        b"x: list(float) = [1.5, 2];b: bool = true;g: func = { name: 'f' }||y: resource",
    ]
)
def op_spec(data):
    parts = [*_text(data).split("|"), "", ""][:3]
    attrs, inputs, outputs = (filter(None, part.split(";")) for part in parts)
    OpSpec(parse_op_def("Fuzzed", inputs, outputs, attrs))


@starting_from([b"/job:worker/replica:0/task:1/device:GPU:2", b"/cpu:0", b"/job:*/device:*:*"])
def device_name(data):
    name = parse_device(_text(data))
    assert parse_device(str(name)) == name


@functools.cache
def _session():
    return ow.Session(loaded(feed("x"), node("scope/y", "Neg", "x")))


@starting_from([b"scope/y:0", b"scope/y", b"x:0"])
def tensor_name(data):
    parse_reference(_text(data))
    _session().run(_text(data), {"x:0": 1})


@starting_from([b"4 6 0,2:-", b"10 3,4"])
def slice_spec(data):
    if part := Slice.parse(_text(data)):
        part.key(b"name")


@starting_from(lambda: [np.asarray(raw.EncodeWav(np.eye(3, 2, dtype="f"), 8000)).item()])
def wav(data):
    raw.DecodeWav(_scalar(data))
    raw.DecodeWav(_scalar(data), desired_channels=3, desired_samples=5)


def _records():
    features = {
        "f": ow.protos.Feature(float_list={"value": [1, 2]}),
        "i": ow.protos.Feature(int64_list={"value": [3, 4]}),
        "s": ow.protos.Feature(bytes_list={"value": [b"a", b""]}),
    }
    return [ow.protos.Example(features={"feature": features}).SerializeToString(deterministic=True)]


@starting_from(_records)
def example(data):
    raw.ParseExampleV2(
        np.array([data, *_records()], object),
        np.array([], object),
        [b"s"],
        [b"f", b"i"],
        [b"i"],
        [np.float32([0, 0]), np.int64(0)],
        num_sparse=1,
        sparse_types=["string"],
        ragged_value_types=["int64"],
        ragged_split_types=["int32"],
        dense_shapes=[[2], [None, 2]],
    )


@starting_from([b'1,0x1p3,"a""b"', b",nan,", b"-5,1e9,text"])
def csv(data):
    raw.DecodeCSV(_scalar(data), [np.int32([0]), np.float32([0]), np.array([b""], object)])


@starting_from([b"ab,bc->ac", b"...a,...a->...", b"aa,ab->b"])
def einsum(data):
    raw.Einsum([np.eye(2, dtype="f")] * 2, equation=data)


def _images():
    from PIL import Image

    image, found = Image.fromarray(np.arange(60, dtype=np.uint8).reshape(4, 5, 3)), []
    for kind, mode in [("PNG", "RGB"), ("PNG", "P"), ("JPEG", "RGB"), ("GIF", "P"), ("BMP", "RGB")]:
        image.convert(mode).save(file := io.BytesIO(), kind)
        found.append(file.getvalue())
    return found


@starting_from(_images)
def image(data):
    raw.DecodeImage(_scalar(data))


def _model_files():
    meta_graph = saved_models.old_meta_graph()
    small = loaded(feed("x"), node("y", "Neg", "x")).as_graph_def()
    binary = [x.SerializeToString(deterministic=True) for x in (meta_graph, small)]
    return [*binary, str(small).encode(), str(meta_graph).encode()]


@starting_from(_model_files)
def model_file(data):
    ow.load(_written("model.pb", data)).graph.as_graph_def()
