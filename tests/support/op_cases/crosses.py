import numpy as np

from support.draw import INDEX_TYPES
from support.index_cases import (
    row_splits,
    sparse_tensor,
)
from support.op_cases import call, generates
from support.text_cases import strings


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


def _features(draw, batch, dense_types):
    def shape():
        return [batch + draw.chance(0.03), draw.integer(1, 4)]

    sparse = [
        sparse_tensor(draw, shape(), draw.choice(["string", "int64"]))
        for _ in range(draw.integer(0, 2))
    ]
    dense = [draw.array(shape(), draw.choice(dense_types)) for _ in range(draw.integer(0, 2))]
    return *([parts[i] for parts in sparse] for i in range(3)), dense


@generates("SparseCrossHashed")
def cross_hashed(op, draw):
    is_strong = draw.in_turn([True, False])
    # TensorFlow's strong hash of a dense integer crashes.
    inputs = _features(draw, draw.integer(1, 3), ["string"] if is_strong else ["string", "int64"])
    salt = draw.array([2], "int64", -99, 99)
    return call(op, *inputs, np.int64(draw.choice([0, 1000])), np.bool_(is_strong), salt)


@generates("RaggedCross")
def ragged_cross(op, draw):
    batch, out = draw.integer(1, 3), draw.in_turn(["string", "int64"])
    split_type = draw.choice(INDEX_TYPES)  # TensorFlow crashes if they differ.
    others = _features(draw, batch, ["string", "int64"])
    splits = [row_splits(draw, batch).astype(split_type) for _ in range(draw.integer(0, 2))]
    values = [draw.array([x[-1]], draw.choice(["string", "int64"])) for x in splits]
    order = ["R"] * len(splits) + ["S"] * len(others[0]) + ["D"] * len(others[3])
    attrs = {"num_buckets": draw.choice([0, 1000]), "hash_key": draw.choice([0xDECAFCAFFE, -5])}
    attrs |= {"out_values_type": out, "out_row_splits_type": split_type}
    attrs["input_order"] = "".join(draw.random.permutation(order))
    return call(op, values, splits, *others, hashed_output=out == "int64", **attrs)
