"""Products, factorizations and solvers, as in `tf.linalg`. Axes before the last two are a batch."""

from __future__ import annotations

from typing import Any

import numpy as np

from ..graph import ops
from ..graph.operands import as_tensor
from ..graph.ops import einsum, l2_normalize, matmul
from ..graph.ops.arrays import swap_with_last
from ..graph.ops.math import as_pair, complex_dtype
from ..graph.seam import call
from ..graph.tensor import Tensor
from ..schemas import dtypes
from ..schemas.dtypes import DTypeLike
from ..schemas.errors import ShapeError
from ..schemas.shapes import merge_dims
from ._arrays import eye
from ._axes import as_axes, move_axes, product, rank_of, sizes_of
from ._norms import cutoff, global_norm, norm, normalize

__all__ = [
    "adjoint",
    "band_part",
    "cholesky",
    "cholesky_solve",
    "cross",
    "det",
    "diag",
    "diag_part",
    "eig",
    "eigh",
    "eigvals",
    "eigvalsh",
    "einsum",
    "eye",
    "global_norm",
    "inv",
    "l2_normalize",
    "logdet",
    "lstsq",
    "lu",
    "matmul",
    "matrix_rank",
    "matrix_transpose",
    "matvec",
    "norm",
    "normalize",
    "pinv",
    "qr",
    "set_diag",
    "slogdet",
    "solve",
    "svd",
    "tensordot",
    "trace",
    "triangular_solve",
]


def matrix_transpose(a: Any, name: str | None = None, conjugate: bool = False) -> Tensor:
    """Swap the last two axes."""
    x = as_tensor(a)
    x.shape.with_rank_at_least(2, "a matrix")
    return swap_with_last(ops.conj(x) if conjugate else x, -2, name)


def adjoint(matrix: Any, name: str | None = None) -> Tensor:
    """The conjugate transpose."""
    return matrix_transpose(matrix, name, conjugate=True)


def matvec(
    a: Any, b: Any, transpose_a: bool = False, adjoint_a: bool = False, *, name: str | None = None
) -> Tensor:
    """The product of a matrix and a vector."""
    a, b = as_pair(a, b)
    return ops.squeeze(matmul(a, b[..., None], transpose_a, adjoint_a=adjoint_a), -1, name)


def tensordot(a: Any, b: Any, axes: Any, name: str | None = None) -> Tensor:
    """Sum products over a pair of lists of axes, or over a's last and b's first `axes` axes."""
    a, b = as_pair(a, b)
    if isinstance(axes, int | np.integer):
        if not 0 <= axes <= min(rank_of(a), rank_of(b)):
            raise ShapeError(f"cannot sum over {axes} axes of {a.describe()} and {b.describe()}")
        axes = range(-int(axes), 0), range(axes)
    ours, theirs = as_axes(axes[0], rank_of(a)), as_axes(axes[1], rank_of(b))
    if len(ours) != len(theirs):
        raise ShapeError(f"cannot pair the axes {ours} with the axes {theirs}")
    for left, right in zip(ours, theirs, strict=True):
        merge_dims(a.shape[left], b.shape[right], f"sizes for axis {left} of a and {right} of b")
    count = len(ours)
    a, b = move_axes(a, ours, range(-count, 0)), move_axes(b, theirs, range(count))
    sizes_a, sizes_b, kept = sizes_of(a), sizes_of(b), rank_of(a) - count
    a = ops.reshape(a, [product(sizes_a[:kept]), product(sizes_a[kept:])])
    b = ops.reshape(b, [product(sizes_b[:count]), product(sizes_b[count:])])
    return ops.reshape(matmul(a, b), sizes_a[:kept] + sizes_b[count:], name)


def cross(a: Any, b: Any, name: str | None = None) -> Tensor:
    """The cross product of vectors of three elements."""
    return call("Cross", a, b, name=name)


def band_part(input: Any, num_lower: Any, num_upper: Any, name: str | None = None) -> Tensor:
    """Keep some diagonals below and above the main one, or all for -1, and zero the rest."""
    return call("MatrixBandPart", input, num_lower, num_upper, name=name)


def diag(
    diagonal: Any,
    name: str | None = None,
    k: Any = 0,
    num_rows: Any = -1,
    num_cols: Any = -1,
    padding_value: Any = 0,
    align: str = "RIGHT_LEFT",
) -> Tensor:
    """A matrix with the given diagonal `k`, or with the diagonals from `k[0]` to `k[1]`."""
    return call(
        "MatrixDiagV3", diagonal, k, num_rows, num_cols, padding_value, align=align, name=name
    )


def diag_part(
    input: Any,
    name: str | None = None,
    k: Any = 0,
    padding_value: Any = 0,
    align: str = "RIGHT_LEFT",
) -> Tensor:
    """The diagonal `k`, or the diagonals from `k[0]` to `k[1]`."""
    return call("MatrixDiagPartV3", input, k, padding_value, align=align, name=name)


def set_diag(
    input: Any, diagonal: Any, name: str | None = None, k: Any = 0, align: str = "RIGHT_LEFT"
) -> Tensor:
    """A copy of a matrix with other values on the diagonal `k`."""
    return call("MatrixSetDiagV3", input, diagonal, k, align=align, name=name)


def trace(x: Any, name: str | None = None) -> Tensor:
    """The sum of the main diagonal."""
    return ops.reduce_sum(diag_part(x), -1, name=name)


def det(input: Any, name: str | None = None) -> Tensor:
    """The determinant."""
    return call("MatrixDeterminant", input, name=name)


def slogdet(input: Any, name: str | None = None) -> tuple[Tensor, Tensor]:
    """The determinant's `sign` and `log_abs_determinant`."""
    return ops.raw.LogMatrixDeterminant(input, name=name)


def logdet(matrix: Any, name: str | None = None) -> Tensor:
    """The logarithm of the determinant of a Hermitian positive definite matrix."""
    return ops.multiply(ops.reduce_sum(ops.log(ops.real(diag_part(cholesky(matrix)))), -1), 2, name)


def inv(input: Any, adjoint: bool = False, name: str | None = None) -> Tensor:
    """The inverse."""
    return call("MatrixInverse", input, adjoint=adjoint, name=name)


def solve(matrix: Any, rhs: Any, adjoint: bool = False, name: str | None = None) -> Tensor:
    """The x with `matrix @ x == rhs`."""
    return call("MatrixSolve", matrix, rhs, adjoint=adjoint, name=name)


def triangular_solve(
    matrix: Any, rhs: Any, lower: bool = True, adjoint: bool = False, name: str | None = None
) -> Tensor:
    """`solve`, reading only the lower or the upper triangle of the matrix."""
    return call("MatrixTriangularSolve", matrix, rhs, lower=lower, adjoint=adjoint, name=name)


def lstsq(
    matrix: Any, rhs: Any, l2_regularizer: Any = 0.0, fast: bool = True, name: str | None = None
) -> Tensor:
    """The least-squares solution. `fast` uses the normal equations, and needs full rank."""
    return call("MatrixSolveLs", matrix, rhs, l2_regularizer, fast=fast, name=name)


def cholesky(input: Any, name: str | None = None) -> Tensor:
    """The lower triangular L with `L @ adjoint(L) == input`."""
    return call("Cholesky", input, name=name)


def cholesky_solve(chol: Any, rhs: Any, name: str | None = None) -> Tensor:
    """`solve`, given the `cholesky` factor of the matrix."""
    return triangular_solve(chol, triangular_solve(chol, rhs), adjoint=True, name=name)


def lu(
    input: Any, output_idx_type: DTypeLike = dtypes.int32, name: str | None = None
) -> tuple[Tensor, Tensor]:
    """Both triangular factors in one matrix `lu`, and the permutation `p` of the rows."""
    return ops.raw.Lu(input, output_idx_type=output_idx_type, name=name)


def qr(input: Any, full_matrices: bool = False, name: str | None = None) -> tuple[Tensor, Tensor]:
    """An orthonormal `q` and an upper triangular `r` whose product is the input."""
    return ops.raw.Qr(input, full_matrices=full_matrices, name=name)


def svd(
    tensor: Any, full_matrices: bool = False, compute_uv: bool = True, name: str | None = None
) -> Any:
    """The singular values s, largest first, or s, u and v with `u @ diag(s) @ adjoint(v)`."""
    s, u, v = ops.raw.Svd(tensor, full_matrices=full_matrices, compute_uv=compute_uv, name=name)
    return (ops.real(s), u, v) if compute_uv else ops.real(s)


def eigh(tensor: Any, name: str | None = None) -> tuple[Tensor, Tensor]:
    """A Hermitian matrix's eigenvalues, smallest first, and its eigenvectors as columns."""
    return ops.raw.SelfAdjointEigV2(tensor, name=name)


def eigvalsh(tensor: Any, name: str | None = None) -> Tensor:
    """A Hermitian matrix's eigenvalues, smallest first."""
    return call("SelfAdjointEigV2", tensor, compute_v=False, name=name)


def eig(tensor: Any, name: str | None = None) -> tuple[Tensor, Tensor]:
    """The complex eigenvalues, in no set order, and the eigenvectors as columns."""
    x = as_tensor(tensor)
    return ops.raw.Eig(x, Tout=complex_dtype(x.dtype), name=name)


def eigvals(tensor: Any, name: str | None = None) -> Tensor:
    """The complex eigenvalues."""
    x = as_tensor(tensor)
    return call("Eig", x, Tout=complex_dtype(x.dtype), compute_v=False, name=name)


def matrix_rank(a: Any, tol: Any = None, *, name: str | None = None) -> Tensor:
    """How many singular values exceed `tol`, which by default allows for rounding."""
    x = as_tensor(a)
    s = svd(x, compute_uv=False)
    tol = cutoff(x, s, None) if tol is None else tol
    return ops.reduce_sum(ops.cast(s > tol, dtypes.int32), -1, name=name)


def pinv(a: Any, rcond: Any = None, *, name: str | None = None) -> Tensor:
    """The pseudo-inverse. Singular values up to `rcond` times the largest count as zero."""
    x = as_tensor(a)
    s, u, v = svd(x)
    is_kept = s > (10 * cutoff(x, s, None) if rcond is None else cutoff(x, s, rcond))
    inverses = ops.cast(ops.where(is_kept, 1 / ops.where(is_kept, s, 1), 0), x.dtype.base)
    return matmul(v * inverses[..., None, :], u, adjoint_b=True, name=name)


def __dir__() -> list[str]:
    return __all__
