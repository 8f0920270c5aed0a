import numpy as np

from support.draw import FLOATS, INDEX_TYPES
from support.math_cases import HALVES, allowed_type, or_wrong
from support.op_cases import call, generates

_SPARSE = ("SparseSegmentSum", "SparseSegmentMean", "SparseSegmentSqrtN")


def _data(draw, leading, dtype):
    return draw.array(
        [*leading, *draw.shape(0, 2, empty=False)], dtype, 0 if dtype in HALVES else -3
    )


def _indices(draw, shape, limit):
    """Now and then, out of range."""
    low, high = (-1, limit) if draw.chance(0.1) else (0, limit - 1)
    return draw.array(shape, draw.choice(INDEX_TYPES), low, high)


def _sorted_ids(draw, count):
    ids = np.sort(_indices(draw, [count], 4))
    return ids[::-1] if draw.chance(0.08) else ids


@generates("SegmentSum", "SegmentMean", "SegmentProd", "SegmentMax", "SegmentMin")
def sorted_segments(op, draw):
    count = draw.integer(0, 6)
    return call(
        op, _data(draw, or_wrong(draw, [count]), allowed_type(op, draw)), _sorted_ids(draw, count)
    )


@generates("UnsortedSegmentSum", "UnsortedSegmentProd", "UnsortedSegmentMax", "UnsortedSegmentMin")
def unsorted_segments(op, draw):
    ids = draw.array(draw.shape(0, 2, max_size=3), draw.choice(INDEX_TYPES), -1, 2)
    data = _data(draw, or_wrong(draw, list(ids.shape)), allowed_type(op, draw))
    return call(op, data, ids, np.array(draw.integer(2, 5), draw.choice(INDEX_TYPES)))


@generates(*_SPARSE, *(f"{op}WithNumSegments" for op in _SPARSE))
def sparse_segments(op, draw):
    rows, count = draw.integer(1, 4), draw.integer(0, 6)
    inputs = [_indices(draw, or_wrong(draw, [count]), rows), _sorted_ids(draw, count)]
    if op.endswith("WithNumSegments"):
        inputs.append(np.int32(draw.choice([2, 4, 4, 5, 6, 7])))
    return call(op, _data(draw, [rows], allowed_type(op, draw)), *inputs)


@generates(*(f"{op}Grad{version}" for op in _SPARSE for version in ("", "V2")))
def sparse_segment_gradient(op, draw):
    # With no indices, TensorFlow leaves the result unset.
    rows, count = draw.integer(1, 4), draw.integer(1, 6)
    indices, ids = (
        _indices(draw, or_wrong(draw, [count]), rows),
        np.sort(_indices(draw, [count], 3)),
    )
    return call(op, _data(draw, [3], draw.in_turn(FLOATS)), indices, ids, np.int32(rows))
