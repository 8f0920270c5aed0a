"""Products and solves with tridiagonal and banded matrices. scipy's LAPACK and BLAS solve."""

from __future__ import annotations

import numpy as np

from ...schemas.dtypes import Array
from ...schemas.errors import InvalidArgumentError, ShapeError, import_extra
from ...schemas.shapes import Shape, merge_dims
from ..facts import Fact
from ..kernels import kernel
from ..rules import shape_rule


def _tridiagonal_shape(rhs: Shape, diagonals: Fact, count: int, what: str) -> Shape:
    """The shape of `rhs`, given `count` diagonals of each matrix as [..., count, rows]."""
    shape = diagonals.shape.with_rank_at_least(2, what)
    rhs = rhs.with_rank_at_least(2, "rhs")
    if shape[-2] not in (count, None):
        raise ShapeError(f"needs {what} of shape [..., {count}, rows], but got {shape}")
    batch = rhs[:-2].merge_with(shape[:-2], f"batch shapes for rhs and {what}")
    return batch + Shape([merge_dims(rhs[-2], shape[-1], "numbers of rows"), rhs[-1]])


@shape_rule("TridiagonalMatMul")
def _product_shape(above: Fact, main: Fact, below: Fact, rhs: Fact) -> Shape:
    shape = rhs.shape
    for what, diagonal in (("superdiag", above), ("maindiag", main), ("subdiag", below)):
        shape = _tridiagonal_shape(shape, diagonal, 1, what)
    return shape


@kernel("TridiagonalMatMul")
def _product(above: Array, main: Array, below: Array, rhs: Array) -> Array:
    result = main.mT * rhs
    result[..., :-1, :] += above.mT[..., :-1, :] * rhs[..., 1:, :]
    result[..., 1:, :] += below.mT[..., 1:, :] * rhs[..., :-1, :]
    return result


@shape_rule("TridiagonalSolve")
def _solve_shape(
    diagonals: Fact, rhs: Fact, *, partial_pivoting: bool, perturb_singular: bool
) -> Shape:
    if perturb_singular and not partial_pivoting:
        raise InvalidArgumentError("needs partial_pivoting in order to perturb_singular")
    return _tridiagonal_shape(rhs.shape, diagonals, 3, "diagonals")


@kernel("TridiagonalSolve")
def _solve(
    diagonals: Array, rhs: Array, *, partial_pivoting: bool, perturb_singular: bool
) -> Array:
    """A system whose elimination meets a zero pivot gives NaN."""
    if not rhs.size:
        return rhs
    lapack = import_extra("scipy.linalg.lapack", "ops")
    factorize, substitute = lapack.get_lapack_funcs(("gttrf", "gttrs"), dtype=rhs.dtype)
    # scipy takes no fewer than three rows, so each system gets two more that stand apart.
    batch = [(0, 0)] * (rhs.ndim - 2)
    above, main, below = np.moveaxis(np.pad(diagonals, [*batch, (0, 0), (0, 2)]), -2, 0)
    above[..., -3], main[..., -2:] = 0, 1
    result = np.pad(rhs, [*batch, (0, 2), (0, 0)])
    for index in np.ndindex(rhs.shape[:-2]):
        *factors, is_singular = factorize(below[index][1:], main[index], above[index][:-1])
        if is_singular and perturb_singular:
            pivots = factors[1]
            scale = max(np.abs(x).max() for x in (pivots[:-2], *factors[2:4])) or 1
            pivots[pivots == 0], is_singular = np.finfo(rhs.dtype).eps * scale, False
        result[index] = np.nan if is_singular else substitute(*factors, result[index])[0]
    if not partial_pivoting:
        result[_needs_pivoting(diagonals)] = np.nan
    return result[..., :-2, :]


def _needs_pivoting(diagonals: Array) -> Array:
    """Whether elimination without row exchanges meets a zero pivot, for each matrix."""
    above, main, below = np.moveaxis(diagonals, (-2, -1), (0, 1))
    pivots = main.copy()
    for row in range(1, len(pivots)):
        pivots[row] -= below[row] * (above[row - 1] / pivots[row - 1])
    return np.asarray((pivots == 0).any(axis=0))


@shape_rule("BandedTriangularSolve")
def _banded_shape(bands: Fact, rhs: Fact) -> Shape:
    left, right = bands.shape.with_rank_at_least(2, "bands"), rhs.shape.with_rank_at_least(2, "rhs")
    count, rows = left[-2], merge_dims(left[-1], right[-2], "numbers of rows on both sides")
    if 0 in (left.size, right.size, count):
        raise ShapeError(f"needs inputs that are not empty, but got shapes {left} and {right}")
    return left[:-2].broadcast(right[:-2]) + Shape([rows, right[-1]])


@kernel("BandedTriangularSolve", widen=True)
def _banded_solve(bands: Array, rhs: Array, *, lower: bool, adjoint: bool) -> Array:
    if not bands[..., 0 if lower else -1, :].all():
        raise InvalidArgumentError("got a matrix that is not invertible")
    substitute = import_extra("scipy.linalg.blas", "ops").get_blas_funcs("tbsv", dtype=rhs.dtype)
    batch = np.broadcast_shapes(bands.shape[:-2], rhs.shape[:-2])
    # Upside down, the bands are how BLAS stores the transposed matrix.
    stored = (bands.conj() if adjoint else bands)[..., ::-1, :].mT.copy().mT
    stored = np.broadcast_to(stored, batch + bands.shape[-2:])
    columns = np.broadcast_to(rhs, batch + rhs.shape[-2:]).mT.copy()
    for index in np.ndindex(columns.shape[:-1]):
        columns[index] = substitute(
            bands.shape[-2] - 1,
            stored[index[:-1]],
            columns[index],
            lower=not lower,
            trans=not adjoint,
        )
    return columns.mT
