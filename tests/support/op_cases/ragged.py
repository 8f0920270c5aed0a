import numpy as np

from support.draw import INDEX_TYPES
from support.index_cases import data, exactly, index, like, misshapen, row_splits
from support.op_cases import call, generates


def _ragged(draw):
    """Nested row splits, and values."""
    nested, rows, dtype = [], draw.integer(0, 4), draw.choice(INDEX_TYPES)
    for _ in range(draw.integer(1, 2)):
        nested.append(row_splits(draw, rows).astype(dtype))
        rows = nested[-1][-1]
    return nested, like(draw, data(draw), [rows, *draw.shape(0, 2, max_size=2, empty=False)])


@generates("RaggedRange")
def ragged_range(op, draw):
    dtype, rows = draw.in_turn(["int32", "float32", "int64", "float64"]), draw.integer(0, 4)
    shapes = [misshapen(draw, [rows], 0.05) if draw.chance(0.7) else [] for _ in range(3)]
    starts, limits = (draw.array(shape, dtype, -5, 5) for shape in shapes[:2])
    deltas = index(draw, draw.random.choice([1, 2, -1, -3], shapes[2]), dtype)
    return call(op, starts, limits, deltas, Tsplits=draw.choice(INDEX_TYPES))


@generates("RaggedTensorToSparse")
def to_sparse(op, draw):
    nested, values = _ragged(draw)
    nested[0] = nested[0] + draw.chance(0.1)
    return exactly(op, nested, values)


@generates("RaggedGather")
def ragged_gather(op, draw):
    nested, values = _ragged(draw)
    indices = draw.array(draw.shape(1, 2), "int32", 0, max(len(nested[0]) - 2, 0))
    rank = len(nested) + indices.ndim - 1
    return exactly(op, nested, values, index(draw, indices), OUTPUT_RAGGED_RANK=rank)


@generates("RaggedTensorToTensor")
def to_dense(op, draw):
    nested, values = _ragged(draw)
    shape = [draw.choice([-1, -1, 0, 1, 2, 4]) for _ in range(len(nested) + 1)]
    shape += [-1 if draw.chance() else n for n in values.shape[1:]]
    shape = np.array(-1 if draw.chance(0.3) else shape, draw.choice(INDEX_TYPES))
    default = like(draw, values, draw.choice([[], [draw.choice([n, 1]) for n in values.shape[1:]]]))
    kinds, partitions = ["ROW_SPLITS"] * len(nested), nested
    if draw.chance(0.4):
        kinds = ["FIRST_DIM_SIZE"] + ["VALUE_ROWIDS"] * len(nested)
        partitions = [np.arange(len(x) - 1, dtype=x.dtype).repeat(np.diff(x)) for x in nested]
        partitions.insert(0, np.array(len(nested[0]) - 1, nested[0].dtype))
    return exactly(op, shape, values, default, partitions, row_partition_types=kinds)
