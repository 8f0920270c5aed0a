from support.index_cases import sparse_tensor
from support.op_cases import call, generates
from support.text_cases import BROKEN, strings, texts


@generates("StringToHashBucket", "StringToHashBucketFast", "StringToHashBucketStrong")
def buckets(op, draw):
    key = {"key": [draw.integer(0, 1 << 30) << 32, -draw.integer(0, 99)]} if "Strong" in op else {}
    values = texts(draw, draw.shape(0, 2), BROKEN, draw.in_turn([3, 10, 60]))
    return call(op, values, num_buckets=draw.choice([7, 1000, (1 << 63) - 1]), **key)


@generates("SparseCross", "SparseCrossV2")
def cross(op, draw):
    batch, dtype = draw.integer(1, 3), draw.in_turn(["string", "int64"])
    types = ["string", "int64" if op == "SparseCrossV2" else dtype]

    def shape():
        return [batch + draw.chance(0.05), draw.integer(1, 4)]

    sparse = [sparse_tensor(draw, shape(), draw.choice(types)) for _ in range(draw.integer(0, 2))]
    dense = [draw.array(shape(), draw.choice(types)) for _ in range(draw.integer(not sparse, 2))]
    inputs = [*([parts[i] for parts in sparse] for i in range(3)), dense]
    if op == "SparseCrossV2":
        return call(op, *inputs, strings(b"+"))
    attrs = {"num_buckets": draw.choice([0, 1000]), "hash_key": draw.choice([0xDECAFCAFFE, -5])}
    return call(
        op, *inputs, hashed_output=dtype == "int64", out_type=dtype, internal_type=dtype, **attrs
    )
