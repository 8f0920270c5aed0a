"""What the generators of ops that move elements about share."""

import numpy as np

from support.draw import ALL_TYPES, INDEX_TYPES
from support.op_cases import call

# Few seeds are recorded, so the types that numpy treats in the most different ways come first.
MOVED_TYPES = tuple(dict.fromkeys(("float32", "string", "bfloat16", "int64", "bool", *ALL_TYPES)))


def data(draw, min_rank=0, max_rank=3, dtypes=MOVED_TYPES, **options):
    return draw.array(draw.shape(min_rank, max_rank, **options), draw.in_turn(dtypes), special=True)


def like(draw, value, shape):
    return draw.array(shape, value.dtype, special=True)


def nudged(draw, numbers, chance=0.15):
    """Now and then one of the numbers is a little off, which may make it invalid."""
    numbers = np.array(numbers, np.int64)
    if numbers.size and draw.chance(chance):
        numbers.flat[draw.integer(0, numbers.size - 1)] += draw.choice([-4, -2, -1, 1, 2, 4])
    return numbers


def index(draw, numbers, dtype=None, chance=0.15):
    """An input of integers, which are mostly those given."""
    return nudged(draw, numbers, chance).astype(dtype or draw.choice(INDEX_TYPES))


def misshapen(draw, shape, chance=0.1):
    """Mostly this shape, but now and then with an axis that is longer or new."""
    shape = list(shape)
    if not draw.chance(chance):
        return shape
    if shape and draw.chance(0.7):
        shape[draw.axis(len(shape))] += 1
        return shape
    return [*shape, 2]


def positions(draw, count_shape, shape):
    """Random indices into `shape`, along a last axis."""
    highest = np.maximum(np.array(shape, np.int64), 1)
    return draw.random.randint(0, 1000, (*count_shape, len(shape))) % highest


def row_splits(draw, rows, longest=3):
    return np.cumsum([0] + [draw.integer(0, longest) for _ in range(rows)], dtype=np.int64)


def sparse_tensor(draw, shape, dtype, *, ordered=True):
    indices = np.argwhere(draw.random.random_sample(shape) < 0.4).astype(np.int64)
    if not ordered:
        indices = indices[draw.random.permutation(len(indices))]
    return indices, draw.array([len(indices)], dtype), np.array(shape, np.int64)


def exactly(op_type, *arguments, **attrs):
    return call(op_type, *arguments, **attrs).within(0)
