"""The standard's linear algebra extension. Axes before the last two are a batch."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from .. import ops
from ..graph.operands import as_tensor
from ..graph.tensor import Tensor
from ..ops import _norms
from ..ops._axes import as_axes, check_choice, move_axes, rank_of, size_of, sizes_of
from ..schemas import dtypes
from ..schemas.dtypes import DType
from ..schemas.shapes import merge_dims
from ._dtypes import inexact, promote, summable
from ._manipulation import broadcast_batches
from ._writable import spread_through

__all__ = [
    "cholesky",
    "cross",
    "det",
    "diagonal",
    "eig",
    "eigh",
    "eigvals",
    "eigvalsh",
    "inv",
    "matmul",
    "matrix_norm",
    "matrix_power",
    "matrix_rank",
    "matrix_transpose",
    "outer",
    "pinv",
    "qr",
    "slogdet",
    "solve",
    "svd",
    "svdvals",
    "tensordot",
    "trace",
    "vecdot",
    "vector_norm",
]


class _Eigen(NamedTuple):
    eigenvalues: Tensor
    eigenvectors: Tensor


class _QR(NamedTuple):
    Q: Tensor
    R: Tensor


class _Slogdet(NamedTuple):
    sign: Tensor
    logabsdet: Tensor


class _SVD(NamedTuple):
    U: Tensor
    S: Tensor
    Vh: Tensor


def _product(multiply: Callable[[Tensor, Tensor], Tensor], x1: Any, x2: Any) -> Tensor:
    """TensorFlow multiplies matrices of int32 and int64, which wrap around as the others would."""
    a, b = promote(x1, x2)
    dtype = a.dtype.base
    wide = (
        dtype
        if not dtype.is_integer
        else dtypes.int64
        if dtype.numpy.itemsize == 8
        else dtypes.int32
    )
    return ops.cast(multiply(ops.cast(a, wide), ops.cast(b, wide)), dtype)


def matmul(x1: Any, x2: Any, /) -> Tensor:
    """The matrix product. A vector is a row on the left, and a column on the right."""

    def multiply(a: Tensor, b: Tensor) -> Tensor:
        product = ops.matmul(a[None] if a.ndim == 1 else a, b[:, None] if b.ndim == 1 else b)
        added = [axis for axis, x in ((-2, a), (-1, b)) if x.ndim == 1]
        return ops.squeeze(product, added) if added else product

    return _product(multiply, x1, x2)


def tensordot(x1: Any, x2: Any, /, *, axes: Any = 2) -> Tensor:
    """Sum products over a pair of lists of axes, or over x1's last and x2's first `axes` axes."""
    return _product(lambda a, b: ops.tensordot(a, b, axes), x1, x2)


def matrix_transpose(x: Any, /) -> Tensor:
    """Swap the last two axes."""
    return ops.linalg.matrix_transpose(x)


def _vectors(x1: Any, x2: Any, axis: int) -> tuple[Tensor, Tensor]:
    """Both with the axis last, whose size does not broadcast."""
    a, b = (move_axes(x, axis, -1) for x in promote(x1, x2))
    merge_dims(a.shape[-1], b.shape[-1], f"sizes along axis {axis}")
    if None in (a.shape[-1], b.shape[-1]):  # This fails in a run where they differ.
        b = ops.reshape(b, [*sizes_of(b)[:-1], size_of(a, -1)])
    return a, b


def vecdot(x1: Any, x2: Any, /, *, axis: int = -1) -> Tensor:
    """The dot product along an axis, with x1 conjugated."""
    a, b = _vectors(x1, x2, axis)
    return ops.reduce_sum(ops.conj(a) * b, -1)


def cross(x1: Any, x2: Any, /, *, axis: int = -1) -> Tensor:
    """The cross product along an axis of size 3."""
    (a, b, c), (d, e, f) = (ops.unstack(x, 3, -1) for x in _vectors(x1, x2, axis))
    return ops.stack([b * f - c * e, c * d - a * f, a * e - b * d], axis)


def outer(x1: Any, x2: Any, /) -> Tensor:
    """The matrix of the products of two vectors' elements."""
    a, b = promote(x1, x2)
    for x in (a, b):
        x.shape.with_rank(1)
    return a[:, None] * b


def diagonal(x: Any, /, *, offset: int = 0) -> Tensor:
    """The diagonal that lies `offset` above the main one."""
    x = as_tensor(x)
    corner = x[..., max(-offset, 0) :, max(offset, 0) :] if offset else x
    return ops.raw.MatrixDiagPart(corner)


def trace(x: Any, /, *, offset: int = 0, dtype: DType | None = None) -> Tensor:
    """The sum of a `diagonal`."""
    return ops.reduce_sum(summable(diagonal(x, offset=offset), dtype), -1)


def cholesky(x: Any, /, *, upper: bool = False) -> Tensor:
    """The lower Cholesky factor, or its adjoint."""
    lower = ops.linalg.cholesky(inexact(x))
    return ops.linalg.adjoint(lower) if upper else lower


def det(x: Any, /) -> Tensor:
    """The determinant."""
    return ops.linalg.det(inexact(x))


def slogdet(x: Any, /) -> _Slogdet:
    """The determinant's sign, and the logarithm of its absolute value."""
    sign, logarithm = ops.linalg.slogdet(inexact(x))
    return _Slogdet(sign, ops.real(logarithm))


def inv(x: Any, /) -> Tensor:
    """The inverse."""
    return ops.linalg.inv(inexact(x))


def solve(x1: Any, x2: Any, /) -> Tensor:
    """The y with `x1 @ y == x2`. The batches broadcast, and x2 may be one vector."""
    a, given = map(inexact, promote(x1, x2))
    b = given[:, None] if rank_of(given) == 1 else given
    solution = ops.linalg.solve(*broadcast_batches(a, b, 2))
    return ops.squeeze(solution, -1) if given.ndim == 1 else solution


def eigh(x: Any, /) -> _Eigen:
    """A Hermitian matrix's eigenvalues, smallest first, and its eigenvectors as columns."""
    values, vectors = ops.linalg.eigh(inexact(x))
    return _Eigen(ops.real(values), vectors)


def eigvalsh(x: Any, /) -> Tensor:
    """A Hermitian matrix's eigenvalues, smallest first."""
    return ops.real(ops.linalg.eigvalsh(inexact(x)))


def eig(x: Any, /) -> _Eigen:
    """The complex eigenvalues, and the eigenvectors as columns."""
    return _Eigen(*ops.linalg.eig(inexact(x)))


def eigvals(x: Any, /) -> Tensor:
    """The complex eigenvalues."""
    return ops.linalg.eigvals(inexact(x))


def qr(x: Any, /, *, mode: str = "reduced") -> _QR:
    """An orthonormal and an upper triangular factor."""
    check_choice("mode", mode, ("reduced", "complete"))
    return _QR(*ops.linalg.qr(inexact(x), mode == "complete"))


def svd(x: Any, /, *, full_matrices: bool = True) -> _SVD:
    """The singular value decomposition."""
    s, u, v = ops.linalg.svd(inexact(x), full_matrices)
    return _SVD(u, s, ops.linalg.adjoint(v))


def svdvals(x: Any, /) -> Tensor:
    """The singular values, largest first."""
    return ops.linalg.svd(inexact(x), compute_uv=False)


def matrix_rank(x: Any, /, *, rtol: Any = None) -> Tensor:
    """How many singular values exceed `rtol` times the largest."""
    x = inexact(x)
    s = svdvals(x)
    return ops.reduce_sum(ops.cast(s > _norms.cutoff(x, s, rtol), dtypes.int32), -1)


def pinv(x: Any, /, *, rtol: Any = None) -> Tensor:
    """The pseudo-inverse. Singular values up to `rtol` times the largest count as zero."""
    x = inexact(x)
    return ops.linalg.pinv(x, _norms.rounding_tolerance(x) if rtol is None else rtol)


def matrix_power(x: Any, n: int, /) -> Tensor:
    """A square matrix to an integer power."""
    x = as_tensor(x)
    merge_dims(x.shape[-2], x.shape[-1], "numbers of rows and columns")
    if n == 0:
        return ops.linalg.band_part(ops.ones_like(x), 0, 0)
    result = factor = inv(x) if n < 0 else x
    for bit in f"{abs(n):b}"[1:]:
        result = matmul(result, result)
        result = matmul(result, factor) if bit == "1" else result
    return result


def matrix_norm(x: Any, /, *, keepdims: bool = False, ord: Any = "fro") -> Tensor:
    """The norm 'fro' or 'nuc', or the one of order 1, 2 or infinity, or their negatives."""
    return _norms.matrix_norm(inexact(x), ord, (-2, -1), keepdims)


def vector_norm(
    x: Any, /, *, axis: int | Sequence[int] | None = None, keepdims: bool = False, ord: float = 2
) -> Tensor:
    """The norm of any order along some axes, or all."""
    x = inexact(x)
    return _norms.vector_norm(x, ord, as_axes(axis, rank_of(x)), keepdims)


def __dir__() -> list[str]:
    return __all__


spread_through(globals())
