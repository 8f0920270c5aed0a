import numpy as np

from support.draw import COMPLEX, FLOATS, INDEX_TYPES
from support.index_cases import MOVED_TYPES, data, exactly, index, like, misshapen
from support.op_cases import generates

_PLAIN = tuple(dtype for dtype in MOVED_TYPES if dtype != "string")
_ALIGNMENTS = ["LEFT_RIGHT", "RIGHT_LEFT", "LEFT_LEFT", "RIGHT_RIGHT"]


@generates("Diag", "DiagPart")
def diag(op, draw):
    shape = draw.shape(int(draw.chance(0.9)), 2, max_size=3)
    shape = shape if op == "Diag" else misshapen(draw, shape * 2)
    return exactly(op, draw.array(shape, draw.in_turn(FLOATS[:3] + INDEX_TYPES + COMPLEX)))


@generates("MatrixDiag", "MatrixDiagPart")
def main_diagonal(op, draw):
    return exactly(op, data(draw, 1, 3, _PLAIN))


def _band(op, draw, matrices):
    """An input k, the shape of the diagonals that it picks from the matrices, and attrs."""
    rows, columns = matrices.shape[-2:]
    low, high = sorted(draw.integer(min(1 - rows, 0), max(columns - 1, 0)) for _ in range(2))
    if op == "MatrixSetDiag":
        low = high = 0
    k = draw.choice([low, [low], [low, low]]) if low == high else [low, high]
    length = max(min(rows + min(high, 0), columns - max(low, 0)), 0)
    shape = [*matrices.shape[:-2], *([high - low + 1] if high > low else []), length]
    attrs = {"align": draw.in_turn(_ALIGNMENTS)} if op.endswith("V3") else {}
    return index(draw, k, "int32"), misshapen(draw, shape), attrs


@generates("MatrixDiagPartV2", "MatrixDiagPartV3")
def take_band(op, draw):
    matrices = data(draw, 2, 3, _PLAIN)
    k, _, attrs = _band(op, draw, matrices)
    return exactly(op, matrices, k, like(draw, matrices, []), **attrs)


@generates("MatrixSetDiag", "MatrixSetDiagV2", "MatrixSetDiagV3")
def set_band(op, draw):
    matrices = data(draw, 2, 3, _PLAIN)
    k, shape, attrs = _band(op, draw, matrices)
    band = [] if op == "MatrixSetDiag" else [k]
    return exactly(op, matrices, like(draw, matrices, shape), *band, **attrs)


@generates("MatrixDiagV2", "MatrixDiagV3")
def from_band(op, draw):
    matrices = data(draw, 2, 3, _PLAIN)
    k, shape, attrs = _band(op, draw, matrices)
    sizes = [np.int32(-1 if draw.chance(0.4) else n) for n in matrices.shape[-2:]]
    return exactly(op, like(draw, matrices, shape), k, *sizes, like(draw, matrices, []), **attrs)


@generates("MatrixBandPart")
def band_part(op, draw):
    matrices = data(draw, 2, 3, _PLAIN)
    return exactly(op, matrices, *index(draw, [draw.integer(-1, n) for n in matrices.shape[-2:]]))
