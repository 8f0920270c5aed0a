"""Gradients of matrix inverses, solvers and factorizations, on batches of matrices."""

from __future__ import annotations

from functools import partial
from typing import Any

from ....graph import ops
from ....graph.ops import conj, raw
from ....graph.ops.arrays import swap_with_last
from ....graph.tensor import Tensor
from ....schemas.errors import UnimplementedError
from ..registry import Call, Gradients, gradient
from ..tools import batch_shape, masked, reshape_like, size_along, unbroadcast


def _adjoint(x: Tensor) -> Tensor:
    return conj(swap_with_last(x, -2))


def _lower(x: Tensor) -> Tensor:
    return raw.MatrixBandPart(x, -1, 0)


def _upper(x: Tensor) -> Tensor:
    return raw.MatrixBandPart(x, 0, -1)


def _diagonal(x: Tensor) -> Tensor:
    """The matrix without the elements off its diagonal."""
    return raw.MatrixBandPart(x, 0, 0)


def _eye(size: Any, like: Tensor) -> Tensor:
    return ops.one_hot(ops.range(size), size, dtype=like.dtype.base)


def _divide_by_adjoint(x: Tensor, upper: Tensor) -> Tensor:
    """`x @ inverse(adjoint(upper))`."""
    return _adjoint(raw.MatrixTriangularSolve(upper, _adjoint(x), lower=False))


def _or_zeros(grad: Tensor | None, y: Tensor) -> Tensor:
    return ops.zeros_like(y) if grad is None else grad


@gradient("MatrixInverse")
def _inverse(call: Call, grad: Tensor) -> Gradients:
    y = _adjoint(call.outputs[0])
    result = -(y @ grad @ y)
    return (_adjoint(result) if call.attrs["adjoint"] else result,)


@gradient("MatrixDeterminant")
def _determinant(call: Call, grad: Tensor) -> Gradients:
    scale = grad * conj(call.outputs[0])
    return (scale[..., None, None] * raw.MatrixInverse(call.inputs[0], adjoint=True),)


@gradient("LogMatrixDeterminant")
def _log_determinant(call: Call, of_sign: Tensor, of_log: Tensor) -> Gradients:
    scale = of_log
    if of_log.dtype.is_complex:  # The sign turns with the imaginary part of the logarithm.
        scale = ops.complex(ops.real(of_log), ops.imag(of_sign * conj(call.outputs[0])))
    return (scale[..., None, None] * raw.MatrixInverse(call.inputs[0], adjoint=True),)


@gradient("MatrixSolve", "MatrixTriangularSolve")
def _solve(call: Call, grad: Tensor) -> Gradients:
    (a, b), (x,) = call.inputs, call.outputs
    of_b = call.sibling(call.type, a, grad, adjoint=not call.attrs["adjoint"])

    def of_a() -> Tensor:
        full = -ops.matmul(*((x, of_b) if call.attrs["adjoint"] else (of_b, x)), adjoint_b=True)
        if call.type == "MatrixTriangularSolve":
            full = _lower(full) if call.attrs["lower"] else _upper(full)
        return unbroadcast(full, a, batch_shape(b))

    return of_a, partial(unbroadcast, of_b, b, batch_shape(a))


@gradient("MatrixSolveLs")
def _least_squares(call: Call, grad: Tensor) -> Gradients:
    (a, b, regularizer), (x,) = call.inputs, call.outputs
    # Without `fast`, the op ignores its regularizer.
    ridge = ops.cast(regularizer, a.dtype.base) * float(call.attrs["fast"])
    rows, columns = size_along(a, -2), size_along(a, -1)
    if not (isinstance(rows, int) and isinstance(columns, int)):
        raise UnimplementedError("needs to know the numbers of rows and columns while building")
    if rows >= columns:  # x = inverse(a* a + ridge) a* b
        z = raw.MatrixSolve(_adjoint(a) @ a + ridge * _eye(columns, a), grad)
        of_b = a @ z
        of_a = (b - a @ x) @ _adjoint(z) - of_b @ _adjoint(x)
        of_ridge = conj(z) * x
    else:  # x = a* inverse(a a* + ridge) b
        gram = a @ _adjoint(a) + ridge * _eye(rows, a)
        of_b, w = raw.MatrixSolve(gram, a @ grad), raw.MatrixSolve(gram, b)
        of_a = w @ _adjoint(grad - _adjoint(a) @ of_b) - of_b @ _adjoint(x)
        of_ridge = conj(of_b) * w
    of_ridge = ops.cast(ops.real(-ops.reduce_sum(of_ridge)), regularizer.dtype.base)
    return of_a, of_b, of_ridge if call.attrs["fast"] else None


@gradient("Cholesky")
def _cholesky(call: Call, grad: Tensor) -> Gradients:
    """Gradient of Cholesky.

    As in TensorFlow, the input is taken to stay Hermitian, and so is its gradient.
    """
    (factor,) = call.outputs
    inner = _adjoint(factor) @ grad
    half = _lower(inner) - _diagonal(inner) / 2
    solved = raw.MatrixTriangularSolve(factor, half, adjoint=True)
    full = raw.MatrixTriangularSolve(factor, _adjoint(solved), adjoint=True)
    return ((full + _adjoint(full)) / 2,)


@gradient("Lu")
def _lu(call: Call, grad: Tensor, _: Any) -> Gradients:
    packed, order = call.outputs
    size = size_along(packed, -1)
    is_upper = ops.range(size)[:, None] <= ops.range(size)
    lower, upper = masked(packed, ~is_upper) + _eye(size, packed), _upper(packed)
    of_lower, of_upper = masked(grad, ~is_upper), _upper(grad)
    inner = ops.where(is_upper, of_upper @ _adjoint(upper), _adjoint(lower) @ of_lower)
    permuted = raw.MatrixTriangularSolve(lower, _divide_by_adjoint(inner, upper), adjoint=True)
    return (ops.matmul(ops.one_hot(order, size, dtype=grad.dtype), permuted, transpose_a=True),)


@gradient("Qr")
def _qr(call: Call, of_q: Tensor, of_r: Tensor) -> Gradients:
    """Gradient of Qr.

    For a wide matrix, the columns past the square only add to r.
    """
    (a,), (q, r) = call.inputs, call.outputs
    rows, columns = size_along(a, -2), size_along(a, -1)
    if call.attrs["full_matrices"] and not (isinstance(rows - columns, int) and rows <= columns):
        raise UnimplementedError("needs full_matrices=False: the further columns are arbitrary")
    size = size_along(r, -2)
    square, of_square, of_rest = r[..., :size], of_r[..., :size], of_r[..., size:]
    of_q += a[..., size:] @ _adjoint(of_rest)
    inner = square @ _adjoint(of_square) - _adjoint(of_q) @ q
    below = _lower(inner) - _diagonal(inner)
    hermitian = below + _adjoint(below) + ops.cast(ops.real(_diagonal(inner)), a.dtype.base)
    return (ops.concat([_divide_by_adjoint(of_q + q @ hermitian, square), q @ of_rest], -1),)


def _reciprocal_gaps(values: Tensor) -> Tensor:
    """`1 / (values[j] - values[i])` at [i, j], and zero where they are equal."""
    return ops.divide_no_nan(
        ops.ones_like(values)[..., None], values[..., None, :] - values[..., None]
    )


@gradient("SelfAdjointEigV2", fills=False)
def _eigh(call: Call, of_values: Tensor | None, of_vectors: Tensor | None) -> Gradients:
    """Gradient of SelfAdjointEigV2, which reads only the lower triangle."""
    has_vectors = call.attrs["compute_v"]
    values, vectors = call.outputs if has_vectors else raw.SelfAdjointEigV2(call.inputs[0])
    inner = raw.MatrixDiag(_or_zeros(of_values, values))
    if has_vectors and of_vectors is not None:
        inner += _reciprocal_gaps(values) * (_adjoint(vectors) @ of_vectors)
    full = vectors @ inner @ _adjoint(vectors)
    both = full + _adjoint(full)
    return (_lower(both) - _diagonal(both) / 2,)


@gradient("Svd", fills=False)
def _svd(call: Call, of_s: Tensor | None, of_u: Tensor | None, of_v: Tensor | None) -> Gradients:
    (a,) = call.inputs
    has_vectors, is_full = call.attrs["compute_uv"], call.attrs["full_matrices"]
    uses_vectors = has_vectors and not (of_u is None and of_v is None)
    s, u, v = call.outputs if uses_vectors or (has_vectors and not is_full) else raw.Svd(a)
    if uses_vectors and is_full:
        excess = size_along(a, -2) - size_along(a, -1)
        if not isinstance(excess, int) or abs(excess) > 1:
            raise UnimplementedError("needs full_matrices=False: the further vectors are arbitrary")
        u, of_u = _thin(u, _or_zeros(of_u, u), size_along(s, -1))
        v, of_v = _thin(v, _or_zeros(of_v, v), size_along(s, -1))
    of_s = ops.cast(ops.real(_or_zeros(of_s, s)), s.dtype)
    result = (u * of_s[..., None, :]) @ _adjoint(v)
    if not uses_vectors:
        return (result,)
    of_u, of_v = _or_zeros(of_u, u), _or_zeros(of_v, v)
    column, row = s[..., None], s[..., None, :]
    turn_u, turn_v = _adjoint(u) @ of_u, _adjoint(v) @ of_v
    skew_u, skew_v = turn_u - _adjoint(turn_u), turn_v - _adjoint(turn_v)
    inner = _reciprocal_gaps(s * s) * (skew_u * row + column * skew_v)
    if a.dtype.is_complex:
        inner += ops.divide_no_nan(_diagonal(skew_u), 2 * row)
    beyond_u = ops.divide_no_nan(of_u - u @ turn_u, row)
    beyond_v = ops.divide_no_nan(of_v - v @ turn_v, row)
    return (result + (u @ inner + beyond_u) @ _adjoint(v) + u @ _adjoint(beyond_v),)


def _thin(vectors: Tensor, grad: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """The first vectors and their gradient. A further one turns so as to stay orthogonal."""
    first, further = vectors[..., :count], vectors[..., count:]
    return first, grad[..., :count] - further @ _adjoint(grad[..., count:]) @ first


@gradient("Eig", fills=False)
def _eig(call: Call, of_values: Tensor | None, of_vectors: Tensor | None) -> Gradients:
    """The vectors keep their length of 1. What is computed from them must not vary with phase."""
    (a,), has_vectors = call.inputs, call.attrs["compute_v"]
    values, vectors = call.outputs if has_vectors else raw.Eig(a, Tout=call.attrs["Tout"])
    inner, adjoint = raw.MatrixDiag(_or_zeros(of_values, values)), _adjoint(vectors)
    if has_vectors and of_vectors is not None:
        turn = adjoint @ of_vectors
        stretch = ops.cast(ops.real(_diagonal(turn)), turn.dtype)
        inner += conj(_reciprocal_gaps(values)) * (turn - adjoint @ vectors @ stretch)
    result = raw.MatrixSolve(adjoint, inner @ adjoint)
    return (ops.cast(result if a.dtype.is_complex else ops.real(result), a.dtype.base),)


@gradient("MatrixSquareRoot")
def _square_root(call: Call, grad: Tensor) -> Gradients:
    """Solves `root* x + x root* = grad` as one system with an unknown for each element of x."""
    root, size = _adjoint(call.outputs[0]), size_along(grad, -1)
    eye, flipped = _eye(size, grad), swap_with_last(root, -2)
    system = (
        root[..., None, :, None] * eye[:, None]
        + eye[:, None, :, None] * flipped[..., None, :, None, :]
    )
    system = ops.reshape(system, [-1, size * size, size * size])
    return (reshape_like(raw.MatrixSolve(system, ops.reshape(grad, [-1, size * size, 1])), grad),)
