import numpy as np

from support.index_cases import data, exactly, index, like, nudged
from support.op_cases import call, generates


@generates("Range")
def count(op, draw):
    dtype = draw.in_turn(["int32", "float32", "int64", "float64"])
    start, delta = draw.integer(-9, 9), draw.choice([1, 1, 2, 3, -1, -3])
    limit = start + delta * draw.integer(0, 7) + draw.choice([0, 0, 1, -1])
    bounds = nudged(draw, [start, limit, delta])
    # With tenths, rounding decides whether the limit itself is reached.
    bounds = (bounds / 10 if dtype.startswith("float") else bounds).astype(dtype)
    return exactly(op, *(bounds[:, None] if draw.chance(0.1) else bounds))


@generates("LinSpace")
def lin_space(op, draw):
    start, stop = draw.array([2], draw.in_turn(["float32", "float64"]))
    return call(op, start, stop, index(draw, draw.integer(1, 6)))


@generates("OneHot")
def one_hot(op, draw):
    indices = draw.array(draw.shape(), draw.choice(["int32", "int64", "uint8", "int8"]), -1, 4)
    on, depth = data(draw, 0, 0), index(draw, draw.integer(0, 4), "int32")
    axis = draw.integer(-1, np.ndim(indices) + draw.chance(0.2))
    return exactly(op, indices, depth, on, like(draw, on, []), axis=axis)
