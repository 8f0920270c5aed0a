"""Products, factorizations and Fourier transforms."""

import itertools

import numpy as np

from opweave import ops
from opweave.ops import raw

from . import NONE, PARTIAL, REAL_ONLY, case, cplx, op, real

PLACES = np.int64([[0, 1], [2, 0], [2, 2]])
for a, b in itertools.product((False, True), repeat=2):
    op("MatMul", cplx(3, 3), cplx(3, 3), transpose_a=a, transpose_b=b)
    op("BatchMatMulV2", cplx(2, 1, 3, 3), cplx(4, 3, 3), adj_x=a, adj_y=b)
    flips = {"adjoint_a": a, "adjoint_b": b}
    op("SparseTensorDenseMatMul", PLACES, cplx(3), np.int64([3, 3]), cplx(3, 3), **flips)
op("MatMul", real(2, 3), real(3, 4))
op("BatchMatMul", real(2, 2, 3), real(2, 3, 4))
op("BatchMatMulV3", real(2, 2, 3), real(3, 4), Tout="float64", knowledge="ranks")
op("Cross", real(2, 3), real(2, 3))

for equation, *shapes in [
    ("ij,jk->ik", (2, 3), (3, 4)),
    ("bij,bk->kb", (2, 3, 2), (2, 4)),
    ("iij->j", (3, 3, 2)),
    ("ij->ji", (2, 3)),
    ("iji,j->i", (3, 2, 3), (2,)),
    ("...ij,jk->...ik", (2, 2, 3), (3, 4)),
    ("i...j,...j->...i", (2, 1, 3), (2, 4, 3)),
    ("i...j->...", (2, 3, 4)),
    (",i->i", (), (3,)),
]:
    inputs = [cplx(*shape) for shape in shapes]
    case("Einsum", lambda *xs, e=equation: raw.Einsum(list(xs), equation=e), *inputs)


def adjoint(x):
    return ops.transpose(x, [0, 2, 1], conjugate=True)


def without_phase(vectors):
    """What stays the same when a vector's sign or phase changes."""
    return vectors[..., :1, :] * ops.conj(vectors)


def eigen(x):
    values, vectors = raw.SelfAdjointEigV2(x + adjoint(x))
    return values, without_phase(vectors)


def singular(x, full_matrices=False):
    s, u, v = raw.Svd(x, full_matrices=full_matrices)
    return s, without_phase(u), without_phase(v), u[..., :1, :2] * ops.conj(v[..., :2])


for draw in (real, cplx):
    if_complex = REAL_ONLY * (draw is cplx)
    square = draw(2, 3, 3) + 3 * np.eye(3)
    for flag in (False, True):
        op("MatrixInverse", square, adjoint=flag)
        op("MatrixSolve", square, draw(2, 3, 2), adjoint=flag)
        op("MatrixTriangularSolve", square, draw(3, 2), adjoint=flag, lower=flag == (draw is real))
    op("MatrixDeterminant", square, differs=if_complex)
    op("LogMatrixDeterminant", square, differs=if_complex)
    op("Lu", draw(2, 3, 3), differs=NONE)
    case("Cholesky", lambda x: raw.Cholesky(x @ adjoint(x)), square)
    case("SelfAdjointEigV2", eigen, draw(2, 3, 3))
    for shape in ((2, 4, 3), (2, 3, 4)):
        op("Qr", draw(*shape))
        case("Svd", singular, draw(*shape), differs=if_complex)
        rhs = draw(*shape[:2], 2)
        op("MatrixSolveLs", draw(*shape), rhs, np.array(0.3), knowledge="shapes", differs=PARTIAL)
op("MatrixSolveLs", real(4, 3), real(4, 2), 0.3, knowledge="shapes")
op("MatrixSolveLs", real(3, 4), real(3, 2), 0.0, fast=False, knowledge="shapes", differs=NONE)
op("Qr", real(2, 4), full_matrices=True, knowledge="shapes")
case("Svd", lambda x: singular(x, True), real(3, 2), knowledge="shapes")
case("Svd", lambda x: raw.Svd(x, compute_uv=False).s, real(2, 4))
case("Svd", lambda x: raw.Svd(x, full_matrices=True).s, real(2, 5), differs=NONE)
case("SelfAdjointEigV2", lambda x: raw.SelfAdjointEigV2(x, compute_v=False).e, real(3, 3))

DOUBLE = {"Tcomplex": "complex128"}
for rank, ending in enumerate(("", "2D", "3D"), 1):
    op(f"FFT{ending} IFFT{ending}", cplx(2, 2, 3, 4))
    for last in (4, 5):
        lengths = [2, 3, last][-rank:]
        differs = NONE * (rank == 3)
        op(f"RFFT{ending}", real(2, 3, last), lengths, differs=differs, **DOUBLE)
        op(f"IRFFT{ending}", cplx(2, 3, 3), lengths, Treal="float64", differs=differs)
op("RFFT", real(2, 7), [4], differs="it does not allow for cropping", **DOUBLE)
op("IRFFT", cplx(2, 5), [4], Treal="float64", differs="it does not allow for cropping")


def general_eigen(x):
    values, vectors = raw.Eig(x, Tout="complex128")
    # A sum over all the pairs does not depend on their order.
    return (vectors * values[..., None, :]) @ adjoint(vectors)


for draw in (real, cplx):
    case("Eig", general_eigen, draw(2, 3, 3), order=1)
    op("MatrixSquareRoot", draw(2, 3, 3) + 5 * np.eye(3), differs=REAL_ONLY * (draw is cplx))
op("TridiagonalMatMul", cplx(2, 1, 4), cplx(2, 1, 4), cplx(2, 1, 4), cplx(2, 4, 2))
op("TridiagonalSolve", real(2, 3, 4) + np.c_[[0, 4, 0]], real(2, 4, 2))
op("TridiagonalSolve", cplx(3, 4) + np.c_[[0, 4, 0]], cplx(4, 2), differs=REAL_ONLY)
for a, b in itertools.product((False, True), repeat=2):
    op("BandedTriangularSolve", cplx(2, 4) + 4, cplx(2, 4, 2), lower=a, adjoint=b, order=1)
