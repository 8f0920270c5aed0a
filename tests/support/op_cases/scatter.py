import numpy as np

from opweave import ops
from support.draw import INDEX_TYPES
from support.index_cases import data, exactly, index, like, misshapen, positions
from support.op_cases import call, generates, program

_ORDERED = ("float32", "int64", "bfloat16", "uint8", "float64", "float16", "int32")


@generates("ScatterNd", "TensorScatterUpdate", "TensorScatterAdd", "TensorScatterSub")
@generates("TensorScatterMax", "TensorScatterMin", "ScatterNdNonAliasingAdd")
def scatter_nd(op, draw):
    dtypes = _ORDERED if op[-3:] in ("Max", "Min") else (*_ORDERED, "complex64")
    dtype = draw.in_turn(("string", "bool", *dtypes) if op.endswith("Update") else dtypes)
    shape, batch = draw.shape(1), draw.shape(1, 2, max_size=3)
    depth, policy = draw.integer(1, len(shape)), draw.choice(["", "DEFAULT", "IGNORE"])
    indices = positions(draw, batch, shape[:depth])
    indices = index(draw, indices, chance=0.8 if policy == "IGNORE" else 0.15)
    updates = draw.array(misshapen(draw, batch + shape[depth:]), dtype)
    if op == "ScatterNd":
        return call(op, indices, updates, np.array(shape, indices.dtype), bad_indices_policy=policy)
    return call(op, draw.array(shape, dtype), indices, updates, bad_indices_policy=policy)


@generates("InplaceUpdate", "InplaceAdd", "InplaceSub")
def update_rows(op, draw):
    target = draw.array(draw.shape(1), draw.in_turn(_ORDERED))
    rows = draw.array([draw.integer(0, 3)], "int32", -5, 5)
    updates = draw.array(misshapen(draw, rows.shape + target.shape[1:]), target.dtype)

    def update(target, rows, updates):  # TensorFlow would write to the very array that is fed.
        return getattr(ops.raw, op)(ops.raw.DeepCopy(target), rows, updates)

    return program(update, target, rows, updates)


@generates("DynamicPartition")
def partition(op, draw):
    value, count = data(draw), draw.integer(1, 3)
    shape = misshapen(draw, value.shape[: draw.integer(0, value.ndim)])
    labels = index(draw, draw.array(shape, INDEX_TYPES[0], 0, count - 1), "int32")
    return exactly(op, value, labels, num_partitions=count)


@generates("DynamicStitch", "ParallelDynamicStitch")
def stitch(op, draw):
    row = data(draw, 0, 2, ("float32", "int32", "bfloat16", "bool", "complex64"), empty=False)
    shapes = [draw.shape(0, 2, max_size=2) for _ in range(draw.integer(1, 3))]
    counts = [int(np.prod(shape)) for shape in shapes]
    # Every row is written, since TensorFlow leaves the others undefined.
    numbers = draw.random.permutation(sum(counts))
    if op == "DynamicStitch":
        numbers %= draw.integer(1, max(len(numbers), 1))
    parts = np.split(numbers.astype(np.int32) - draw.chance(0.1), np.cumsum(counts)[:-1])
    indices = [part.reshape(shape) for part, shape in zip(parts, shapes, strict=True)]
    values = [like(draw, row, misshapen(draw, x.shape + row.shape, 0.05)) for x in indices]
    return exactly(op, indices, values)
