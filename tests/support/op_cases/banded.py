from support.op_cases import call, generates
from support.window_cases import maybe_wrong

_TYPES = ("float64", "float32", "complex128", "complex64")


@generates("TridiagonalMatMul")
def product(op, draw):
    batch, rows, dtype = draw.shape(0, 2, max_size=2), draw.integer(1, 4), draw.in_turn(_TYPES)
    diagonals = [draw.array([*batch, 1, rows], dtype) for _ in range(3)]
    rhs = draw.array([*batch, rows, draw.integer(1, 3)], dtype)
    return call(op, *diagonals, maybe_wrong(draw, rhs, -2))


@generates("TridiagonalSolve")
def solve(op, draw):
    batch, rows, dtype = draw.shape(0, 2, max_size=2), draw.integer(1, 5), draw.in_turn(_TYPES)
    diagonals = draw.array([*batch, 3, rows], dtype)
    # Only an exchange of rows gets past this. TensorFlow has no NaN for complex numbers.
    if dtype.startswith("float") and draw.chance():
        diagonals[..., 1, 0] = 0
    rhs = maybe_wrong(draw, draw.array([*batch, rows, draw.integer(1, 3)], dtype), -2)
    return call(op, diagonals, rhs, partial_pivoting=draw.chance()).within(1e-3)


@generates("BandedTriangularSolve")
def banded_solve(op, draw):
    batch, rows, dtype = draw.shape(0, 2, max_size=2), draw.integer(1, 5), draw.in_turn(_TYPES)
    bands = draw.array([*draw.broadcastable(batch), draw.integer(1, rows), rows], dtype, 1, 2)
    rhs = draw.array([*draw.broadcastable(batch), rows, draw.integer(1, 3)], dtype)
    return call(op, bands, maybe_wrong(draw, rhs, -2), lower=draw.chance(), adjoint=draw.chance())
