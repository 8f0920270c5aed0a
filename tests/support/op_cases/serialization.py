import gzip
import zlib

from opweave import ops
from opweave.ops import raw
from support.index_cases import (
    MOVED_TYPES,
    data,
    misshapen,
    sparse_tensor,
)
from support.op_cases import call, generates, program
from support.text_cases import strings, texts


@generates("SerializeTensor")
def serialize_tensor(op, draw):
    return call(op, data(draw))


@generates("DecodeCompressed")
def decode_compressed(op, draw):
    kind = draw.in_turn(["ZLIB", "GZIP", ""])
    compress = {"ZLIB": zlib.compress, "GZIP": gzip.compress, "": bytes}[kind]
    packed = [compress(text) * draw.integer(1, 2) for text in texts(draw, [2], longest=30)]
    damaged = [b"", b"not compressed"] if draw.chance(0.2) else []
    return call(op, strings(packed + damaged[: draw.integer(1, 2)]), compression_type=kind)


@generates("SerializeSparse", "SerializeManySparse")
def serialize_sparse(op, draw):
    shape = draw.shape(1 + draw.chance(0.8))
    return call(
        op, *sparse_tensor(draw, shape, draw.in_turn(MOVED_TYPES), ordered=draw.chance(0.8))
    )


def _several(draw, min_rank=1):
    """Sparse tensors of one dtype, and mostly of one rank."""
    rank, dtype = draw.integer(min_rank, 2), draw.in_turn(MOVED_TYPES)
    shapes = [misshapen(draw, draw.shape(rank, rank), 0.05) for _ in range(draw.integer(1, 3))]
    return [part for shape in shapes for part in sparse_tensor(draw, shape, dtype)], dtype


@generates("DeserializeSparse", "DeserializeManySparse")
def deserialize(op, draw):
    parts, dtype = _several(draw)
    is_any = op == "DeserializeSparse"
    out_type = draw.choice(["string", "variant"]) if is_any else "string"
    shape = draw.choice([[-1, 3], [-1, 1, 3], [1, -1, 3]]) if is_any else [-1, 3]
    dtype = "float64" if draw.chance(0.1) else dtype

    def round_trip(*xs):
        triples = [
            raw.SerializeSparse(*xs[i : i + 3], out_type=out_type) for i in range(0, len(xs), 3)
        ]
        packed = triples[0] if is_any and len(xs) == 3 else ops.reshape(ops.stack(triples), shape)
        return getattr(raw, op)(packed, dtype=dtype)

    return program(round_trip, *parts)


@generates("AddSparseToTensorsMap", "AddManySparseToTensorsMap", "TakeManySparseFromTensorsMap")
def tensors_map(op, draw):
    parts, dtype = _several(draw, 1 + op.startswith("AddMany"))
    takes_twice = op.startswith("Take") and draw.chance(0.3)

    def round_trip(*xs):
        if op.startswith("AddMany"):
            handles = raw.AddManySparseToTensorsMap(*xs[:3], shared_name="m")
        else:
            add = raw.AddSparseToTensorsMap
            handles = ops.stack(
                [add(*xs[i : i + 3], shared_name="m") for i in range(0, len(xs), 3)]
            )
        take = raw.TakeManySparseFromTensorsMap
        return handles, [
            take(handles[::-1], dtype=dtype, shared_name="m") for _ in range(1 + takes_twice)
        ]

    return program(round_trip, *parts)
