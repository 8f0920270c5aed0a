import math

import numpy as np

from opweave import ops
from support.draw import INDEX_TYPES, REAL
from support.index_cases import data, exactly, index, misshapen
from support.op_cases import generates, program

_COMPARED = ("float32", "string", "int64", "bfloat16", "uint8", "float16", "float64", "int32")


def _with_ties(draw, shape, dtype, special=False):
    values = draw.array(shape, dtype, -1, 2, special=special)
    if dtype in ("string", "bool"):
        return values
    # TensorFlow hashes the two zeros of its 16-bit floats apart, and so tells them apart by luck.
    rounded = np.round(values) + 0.0 if dtype.endswith("float16") else np.round(values)
    return np.asarray(rounded, values.dtype)


@generates("Where")
def where(op, draw):
    dtype = draw.in_turn(["bool", "float32", "int64", "complex64", "bfloat16", "uint8"])
    return exactly(op, _with_ties(draw, draw.shape(1), dtype, special=True))


@generates("Unique", "UniqueWithCounts", "UniqueV2", "UniqueWithCountsV2")
def unique(op, draw):
    has_axis = op.endswith("V2") and draw.chance(0.7)
    shape = draw.shape(1, 3, max_size=2) if has_axis else misshapen(draw, [0], 0.05)
    axis = draw.axis(len(shape))
    shape[axis] = draw.integer(0, 8)
    values = _with_ties(draw, shape, draw.in_turn([*_COMPARED, "bool"]), special=draw.chance())
    axes = [index(draw, [axis] * has_axis)] if op.endswith("V2") else []
    return exactly(op, values, *axes, out_idx=draw.choice(INDEX_TYPES))


@generates("ListDiff")
def list_diff(op, draw):
    dtype = draw.in_turn(_COMPARED)
    x, y = (
        _with_ties(draw, misshapen(draw, [draw.integer(0, n)], 0.05), dtype, True) for n in (7, 3)
    )
    return exactly(op, x, y, out_idx=draw.choice(INDEX_TYPES))


@generates("TopKV2")
def top_k(op, draw):
    shape = [*draw.shape(0, 2), draw.choice([1, 3, 7, 1200])]
    k = index(draw, draw.integer(0, min(shape[-1], 5)), "int32")
    values = draw.array(shape, "int32", -60, 60) // draw.choice([1, 30])
    values = values.astype(data(draw, dtypes=REAL).dtype)
    return exactly(op, values, k, index_type=draw.choice([*INDEX_TYPES, "int16"]))


@generates("InTopK", "InTopKV2")
def in_top_k(op, draw):
    shape, k = draw.shape(2, 2), draw.integer(0, 3)
    predictions = _with_ties(draw, shape, "float32", special=draw.chance(0.3))
    targets = draw.array(misshapen(draw, shape[:1]), draw.choice(INDEX_TYPES), -1, shape[1])
    if op == "InTopK":
        return exactly(op, predictions, targets, k=k)
    return exactly(op, predictions, targets, targets.dtype.type(k))


@generates("NthElement")
def nth_element(op, draw):
    values = draw.array(draw.shape(1), draw.in_turn(REAL))
    n = index(draw, draw.integer(0, max(values.shape[-1] - 1, 0)), "int32")
    return exactly(op, values, n, reverse=draw.chance())


@generates("LowerBound", "UpperBound")
def bound(op, draw):
    dtype, shape = draw.in_turn(REAL), draw.shape(2, 2, max_size=6)
    sequences = np.sort(_with_ties(draw, shape, dtype))
    values = _with_ties(draw, misshapen(draw, [shape[0], 3]), dtype, special=True)
    return exactly(op, sequences, values, out_type=draw.choice(INDEX_TYPES))


@generates("UnravelIndex")
def unravel_index(op, draw):
    shape, dtype = draw.shape(1), draw.choice(INDEX_TYPES)
    indices = draw.array(draw.shape(0, 1, empty=False), dtype, 0, math.prod(shape))
    return exactly(op, indices, np.array(shape, dtype))


@generates("ApproxTopK")
def approximate_top_k(op, draw):
    shape = draw.shape(1, 3, empty=False)
    x, attrs = draw.array(shape), {"k": draw.integer(1, shape[-1])}
    # TensorFlow's inference needs the sizes.
    return program(lambda x: ops.raw.ApproxTopK(ops.raw.EnsureShape(x, shape=shape), **attrs), x)
