import numpy as np

from support.draw import INDEX_TYPES
from support.index_cases import (
    index,
    row_splits,
    sparse_tensor,
)
from support.math_cases import allowed_type, or_wrong
from support.op_cases import call, generates


def _values_size_weights(op, draw, shape):
    dtype = "int32" if op == "Bincount" else draw.choice(INDEX_TYPES)
    # TensorFlow's sparse kernel does not check for negative values.
    values = draw.array(shape, dtype, -(op != "SparseBincount" and draw.chance(0.1)), 4)
    weights = draw.array(shape if draw.chance() else [0], allowed_type(op, draw))
    return values, np.array(draw.integer(0, 5), dtype), weights


@generates("Bincount")
def bincount(op, draw):
    return call(op, *_values_size_weights(op, draw, draw.shape()))


@generates("DenseBincount")
def dense_bincount(op, draw):
    shape = draw.shape(0, 3 if draw.chance(0.2) else 2)
    return call(op, *_values_size_weights(op, draw, shape), binary_output=draw.chance(0.3))


@generates("SparseBincount")
def sparse_bincount(op, draw):
    dense_shape = np.array(draw.shape(1, 2, empty=False), np.int64)
    indices = np.argwhere(draw.array(dense_shape, "bool"))
    values, size, weights = _values_size_weights(op, draw, [len(indices)])
    return call(op, indices, values, dense_shape, size, weights, binary_output=draw.chance(0.3))


@generates("RaggedBincount")
def ragged_bincount(op, draw):
    splits = np.cumsum([0, *draw.array([draw.integer(1, 3)], "int64", 0, 3)])
    inputs = _values_size_weights(op, draw, or_wrong(draw, [splits[-1]]))
    return call(op, splits, *inputs, binary_output=draw.chance(0.3))


@generates("HistogramFixedWidth")
def histogram(op, draw):
    values = draw.array(draw.shape(), allowed_type(op, draw), -9, 9, special=draw.chance(0.2))
    value_range = np.array([draw.integer(-7, 1), draw.integer(0, 7)], values.dtype)
    return call(
        op, values, value_range, np.int32(draw.integer(0, 7)), dtype=draw.choice(INDEX_TYPES)
    )


@generates("DenseCountSparseOutput", "SparseCountSparseOutput", "RaggedCountSparseOutput")
def sparse_counts(op, draw):
    indices, _, shape = sparse_tensor(draw, draw.shape(1, 2, max_size=6, empty=False), "int32")
    splits = row_splits(draw, draw.integer(1, 3), 5)
    sizes = {"D": shape, "S": [len(indices)], "R": [splits[-1]]}[op[0]]
    values = index(draw, draw.array(sizes, "int64", 0, 5))
    inputs = {"D": [values], "S": [indices, values, shape], "R": [splits, values]}[op[0]]
    dtype = draw.in_turn(["float32", "int64", "float64", "int32"])
    weights = draw.array(sizes if draw.chance() else [0], dtype)
    attrs = {"minlength": draw.choice([-1, 2, 9]), "maxlength": draw.choice([-1, -1, 0, 3, 8])}
    return call(op, *inputs, weights, binary_output=draw.chance(0.3), **attrs)
