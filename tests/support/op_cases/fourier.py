import numpy as np

from support.draw import COMPLEX
from support.op_cases import call, generates

_SUFFIXES = ("", "2D", "3D")


def _rank(op):
    return int(op[-2]) if op.endswith("D") else 1


@generates(*(f"{prefix}FFT{suffix}" for prefix in ("", "I") for suffix in _SUFFIXES))
def complex_transform(op, draw):
    rank = _rank(op) + draw.choice([0, 0, 0, 1, 1, 1, -1])
    return call(op, draw.array(draw.shape(rank, rank, max_size=3), draw.in_turn(COMPLEX)))


@generates(*(f"{prefix}RFFT{suffix}" for prefix in ("", "I") for suffix in _SUFFIXES))
def real_transform(op, draw):
    real, complex_ = draw.in_turn([("float32", "complex64"), ("float64", "complex128")])
    lengths = draw.shape(_rank(op), _rank(op), empty=False)
    sizes = [*lengths[:-1], lengths[-1] // 2 + 1] if op.startswith("I") else lengths
    shape = draw.shape(0, 1, max_size=2) + [
        max(1, n + draw.choice([0] * 6 + [1, 1, -1])) for n in sizes
    ]
    if op.startswith("I"):
        return call(op, draw.array(shape, complex_), np.int32(lengths), Treal=real)
    return call(op, draw.array(shape, real), np.int32(lengths), Tcomplex=complex_)
