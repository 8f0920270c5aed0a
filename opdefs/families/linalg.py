"""Factorizations, inverses and solutions of batches of matrices.

The ops whose names start with Batch are older spellings of the same ones.
"""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from ...schemas.dtypes import Array, DType
from ...schemas.errors import InvalidArgumentError
from ...schemas.shapes import Dim, Shape, add_dims, merge_dims
from ..facts import Fact
from ..kernels import kernel
from ..rules import shape_rule
from .matmul import adjoint_of

_SINGULAR = "got a matrix that is not invertible"
_NOT_COMPUTED = Shape([0])


def _matrices(x: Fact, what: str = "matrices") -> tuple[Shape, Dim, Dim]:
    """The batch shape, rows and columns."""
    shape = x.shape.with_rank_at_least(2, what)
    return shape[:-2], shape[-2], shape[-1]


def _square_matrices(x: Fact) -> tuple[Shape, Dim]:
    batch, rows, columns = _matrices(x)
    return batch, merge_dims(rows, columns, "numbers of rows and columns")


def _smaller(a: Dim, b: Dim) -> Dim:
    if a is None or b is None:
        return 0 if 0 in (a, b) else None
    return min(a, b)


@shape_rule("Cholesky", "BatchCholesky", "MatrixInverse", "BatchMatrixInverse")
def square_shape(x: Fact) -> Shape:
    batch, n = _square_matrices(x)
    return batch + Shape([n, n])


@kernel("Cholesky", "BatchCholesky", widen=True)
def _cholesky(x: Array) -> Array:
    """A matrix that is not positive definite gives NaN, and spoils no other in its batch."""
    try:
        return np.linalg.cholesky(x)
    except np.linalg.LinAlgError:
        if x.ndim > 2:
            return np.stack([_cholesky(part) for part in x])
        return np.tril(np.full(x.shape, np.nan, x.dtype))


@kernel("MatrixInverse", "BatchMatrixInverse", widen=True)
def _inverse(x: Array, *, adjoint: bool) -> Array:
    try:
        return np.linalg.inv(adjoint_of(x) if adjoint else x)
    except np.linalg.LinAlgError:
        raise InvalidArgumentError(_SINGULAR) from None


@shape_rule("MatrixDeterminant", "BatchMatrixDeterminant")
def _batch_shape(x: Fact) -> Shape:
    return _square_matrices(x)[0]


def _has_nan(x: Array) -> Array:
    """LAPACK may take such a matrix to be singular."""
    return np.asarray(np.isnan(x).any(axis=(-2, -1)))


@kernel("MatrixDeterminant", "BatchMatrixDeterminant", widen=True)
def _determinant(x: Array) -> Array:
    return np.where(_has_nan(x), np.nan, np.linalg.det(x))


@shape_rule("LogMatrixDeterminant")
def _two_batch_shapes(x: Fact) -> tuple[Shape, Shape]:
    return _batch_shape(x), _batch_shape(x)


@kernel("LogMatrixDeterminant", widen=True)
def _log_determinant(x: Array) -> tuple[Array, Array]:
    sign, logarithm = np.where(_has_nan(x), np.nan, np.linalg.slogdet(x))
    return sign, logarithm


def _solution_shape(rows: Dim, columns: Dim, rhs: Fact, combine: Callable[[Shape], Shape]) -> Shape:
    batch, rhs_rows, solutions = _matrices(rhs, "right-hand sides")
    merge_dims(rows, rhs_rows, "numbers of rows on both sides")
    return combine(batch) + Shape([columns, solutions])


@shape_rule("MatrixSolve", "BatchMatrixSolve")
def _solve_shape(matrix: Fact, rhs: Fact) -> Shape:
    batch, n = _square_matrices(matrix)
    return _solution_shape(n, _matrices(rhs)[1] if n is None else n, rhs, batch.merge_with)


@kernel("MatrixSolve", "BatchMatrixSolve", widen=True)
def _solve(matrix: Array, rhs: Array, *, adjoint: bool) -> Array:
    try:
        return np.linalg.solve(adjoint_of(matrix) if adjoint else matrix, rhs) if rhs.size else rhs
    except np.linalg.LinAlgError:
        raise InvalidArgumentError(_SINGULAR) from None


@shape_rule("MatrixTriangularSolve", "BatchMatrixTriangularSolve")
def _triangular_solve_shape(matrix: Fact, rhs: Fact) -> Shape:
    batch, n = _square_matrices(matrix)
    return _solution_shape(n, _matrices(rhs)[1] if n is None else n, rhs, batch.broadcast)


@kernel("MatrixTriangularSolve", "BatchMatrixTriangularSolve", widen=True)
def _triangular_solve(matrix: Array, rhs: Array, *, lower: bool, adjoint: bool) -> Array:
    batch = np.broadcast_shapes(matrix.shape[:-2], rhs.shape[:-2])
    solution = np.broadcast_to(rhs, batch + rhs.shape[-2:]).copy()
    _substitute(adjoint_of(matrix) if adjoint else matrix, solution, lower != adjoint)
    return solution


def _substitute(triangle: Array, x: Array, lower: bool) -> None:
    """Solve in place, half by half, so that nearly all the work is in matrix products."""
    half = triangle.shape[-1] // 2
    if not half:
        x /= triangle if triangle.size else 1
        return
    first, second = (slice(half), slice(half, None))[:: 1 if lower else -1]
    _substitute(triangle[..., first, first], x[..., first, :], lower)
    x[..., second, :] -= triangle[..., second, first] @ x[..., first, :]
    _substitute(triangle[..., second, second], x[..., second, :], lower)


@shape_rule("MatrixSolveLs", "BatchMatrixSolveLs")
def _least_squares_shape(matrix: Fact, rhs: Fact, regularizer: Fact) -> Shape:
    regularizer.shape.with_rank(0, "a regularizer")
    batch, rows, columns = _matrices(matrix)
    return _solution_shape(rows, columns, rhs, batch.merge_with)


@kernel("MatrixSolveLs", "BatchMatrixSolveLs", widen=True)
def _least_squares(matrix: Array, rhs: Array, regularizer: Array, *, fast: bool) -> Array:
    if not regularizer >= 0:
        raise InvalidArgumentError(f"needs a regularizer that is not negative, not {regularizer}")
    rows, columns = matrix.shape[-2:]
    if not matrix.size or not rhs.size:
        return np.zeros((*rhs.shape[:-2], columns, rhs.shape[-1]), rhs.dtype)
    if not fast:
        u, s, vh = _singular_parts(matrix, full_matrices=False)
        negligible = s <= s[..., :1] * np.finfo(s.dtype).eps * min(rows, columns)
        return adjoint_of(vh) @ (np.where(negligible, 0, 1 / s)[..., None] * (adjoint_of(u) @ rhs))
    adjoint = adjoint_of(matrix)
    gram = adjoint @ matrix if rows >= columns else matrix @ adjoint
    gram += float(regularizer) * np.eye(min(rows, columns), dtype=gram.dtype)
    try:
        factor = np.linalg.cholesky(gram)
    except np.linalg.LinAlgError:
        hint = "Set fast=False, or give a larger regularizer."
        raise InvalidArgumentError("got a matrix that lacks full rank", hint=hint) from None
    x = adjoint @ rhs if rows >= columns else rhs.copy()
    _substitute(factor, x, lower=True)
    _substitute(adjoint_of(factor), x, lower=False)
    return x if rows >= columns else adjoint @ x


@shape_rule("Lu")
def _lu_shapes(x: Fact) -> tuple[Shape, Shape]:
    shape = square_shape(x)
    return shape, shape[:-1]


@kernel("Lu", widen=True)
def _lu(x: Array, *, output_idx_type: DType) -> tuple[Array, Array]:
    """LAPACK would choose other pivots among complex numbers."""
    count, n = math.prod(x.shape[:-2]), x.shape[-1]
    lu, each = x.reshape(count, n, n).copy(), np.arange(count)
    order = np.tile(np.arange(n, dtype=output_idx_type.numpy), (count, 1))
    for k in range(n):
        lu[:, k:, k : k + 1] -= lu[:, k:, :k] @ lu[:, :k, k : k + 1]
        pivot = k + np.abs(lu[:, k:, k]).argmax(axis=1)
        for rows in (lu, order):
            rows[each, k], rows[each, pivot] = rows[each, pivot], rows[each, k]
        if not lu[:, k, k].all():
            raise InvalidArgumentError(_SINGULAR)
        lu[:, k + 1 :, k] /= lu[:, k, k, None]
        lu[:, k : k + 1, k + 1 :] -= lu[:, k : k + 1, :k] @ lu[:, :k, k + 1 :]
    return lu.reshape(x.shape), order.reshape(x.shape[:-1])


@shape_rule("Qr")
def _qr_shapes(x: Fact, *, full_matrices: bool) -> tuple[Shape, Shape]:
    batch, rows, columns = _matrices(x)
    inner = rows if full_matrices else _smaller(rows, columns)
    return batch + Shape([rows, inner]), batch + Shape([inner, columns])


@kernel("Qr", widen=True)
def _qr(x: Array, *, full_matrices: bool) -> tuple[Array, Array]:
    q, r = np.linalg.qr(x, "complete" if full_matrices else "reduced")
    return q, r


def _where_finite(factorize: Callable[[Array], tuple[Array, ...]], x: Array) -> tuple[Array, ...]:
    """LAPACK's iterations fail or hang on a matrix that is not finite. Its factors are NaN."""
    finite = np.asarray(np.isfinite(x).all(axis=(-2, -1)))
    try:
        factors = factorize(np.where(finite[..., None, None], x, 0))
    except np.linalg.LinAlgError:
        raise InvalidArgumentError("could not factorize a matrix: it did not converge") from None
    for factor in factors:
        factor[~finite] = np.nan
    return factors


def _singular_parts(x: Array, full_matrices: bool) -> tuple[Array, ...]:
    return _where_finite(lambda x: np.linalg.svd(x, full_matrices), x)


@shape_rule("Svd", "BatchSvd")
def _svd_shapes(x: Fact, *, compute_uv: bool, full_matrices: bool) -> tuple[Shape, ...]:
    batch, rows, columns = _matrices(x)
    rank = _smaller(rows, columns)
    u, v = (batch + Shape([n, n if full_matrices else rank]) for n in (rows, columns))
    return batch + Shape([rank]), *((u, v) if compute_uv else (_NOT_COMPUTED, _NOT_COMPUTED))


@kernel("Svd", "BatchSvd", widen=True)
def _svd(x: Array, *, compute_uv: bool, full_matrices: bool) -> tuple[Array, Array, Array]:
    if not compute_uv:
        (s,) = _where_finite(lambda x: (np.linalg.svdvals(x),), x)
        return s.astype(x.dtype), np.zeros(0, x.dtype), np.zeros(0, x.dtype)
    u, s, vh = _singular_parts(x, full_matrices)
    return s.astype(x.dtype), u, adjoint_of(vh)


@shape_rule("SelfAdjointEigV2", "BatchSelfAdjointEigV2")
def _eigen_shapes(x: Fact, *, compute_v: bool) -> tuple[Shape, Shape]:
    shape = square_shape(x)
    return shape[:-1], shape if compute_v else _NOT_COMPUTED


@kernel("SelfAdjointEigV2", "BatchSelfAdjointEigV2", widen=True)
def _self_adjoint_eigen(x: Array, *, compute_v: bool) -> tuple[Array, Array]:
    if not compute_v:
        (values,) = _where_finite(lambda x: (np.linalg.eigvalsh(x),), np.tril(x))
        return values.astype(x.dtype), np.zeros(0, x.dtype)
    values, vectors = _where_finite(np.linalg.eigh, np.tril(x))
    return values.astype(x.dtype), vectors


shape_rule("Eig")(_eigen_shapes)


@kernel("Eig")
def _eigen(x: Array, *, compute_v: bool, Tout: DType) -> tuple[Array, Array]:
    values, vectors = _where_finite(np.linalg.eig, x)
    return values.astype(Tout.numpy), (vectors if compute_v else np.zeros(0)).astype(Tout.numpy)


@shape_rule("SelfAdjointEig", "BatchSelfAdjointEig")
def _stacked_eigen_shape(x: Fact) -> Shape:
    batch, n = _square_matrices(x)
    return batch + Shape([add_dims(n, 1), n])


@kernel("SelfAdjointEig", "BatchSelfAdjointEig", widen=True)
def _stacked_eigen(x: Array) -> Array:
    """The eigenvalues make the first row, above the eigenvectors."""
    values, vectors = _self_adjoint_eigen(x, compute_v=True)
    return np.concatenate([values[..., None, :], vectors], axis=-2)


@shape_rule("CholeskyGrad", "BatchCholeskyGrad")
def _cholesky_gradient_shape(factor: Fact, gradient: Fact) -> Shape:
    return square_shape(factor).merge_with(square_shape(gradient), "shapes for l and grad")


@kernel("CholeskyGrad", "BatchCholeskyGrad", widen=True)
def _cholesky_gradient(factor: Array, gradient: Array) -> Array:
    upper = np.tril(factor).mT
    inner = upper @ np.tril(gradient)
    result = np.tril(inner) + np.tril(inner, -1).mT
    _substitute(upper, result, lower=False)
    _substitute(upper, result.mT, lower=False)
    return result / 2
