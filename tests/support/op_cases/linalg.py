import numpy as np

from opweave import ops
from support.math_cases import broadcasting_shapes, or_wrong
from support.op_cases import call, generates, program

_TYPES = ("float32", "float64", "complex64", "complex128")


def _matrices(draw, batch, rows, columns):
    """Well conditioned, with the large entries off the diagonal so that pivoting has work to do."""
    x = draw.array([*batch, rows, columns], draw.in_turn(_TYPES), -1, 1)
    return x + 4 * np.eye(rows, columns, dtype=x.dtype)[draw.random.permutation(rows)]


def _square(draw, batch=None):
    (n,) = draw.shape(1, 1)
    return _matrices(
        draw, draw.shape(0, 2, max_size=2) if batch is None else batch, *or_wrong(draw, [n, n])
    )


def _rectangular(draw, *, empty=True):
    return _matrices(draw, draw.shape(0, 2, max_size=2), *draw.shape(2, 2, empty=empty))


def _right_hand_sides(draw, matrix, batch):
    return draw.array(
        [*batch, *or_wrong(draw, [matrix.shape[-2]]), *draw.shape(1, 1)], matrix.dtype
    )


@generates("MatrixDeterminant", "LogMatrixDeterminant")
def determinant(op, draw):
    return call(op, _square(draw))


@generates("Lu")
def lu(op, draw):
    return call(op, _square(draw), output_idx_type=draw.choice(["int32", "int64"]))


@generates("MatrixInverse")
def inverse(op, draw):
    return call(op, _square(draw) * draw.chance(0.9), adjoint=draw.chance())


@generates("Cholesky")
def cholesky(op, draw):
    x = _square(draw)
    x = np.tril(x @ x.conj().mT) + np.triu(x[..., :1], 1) * np.tri(x.shape[-2], k=-1, dtype=bool).T
    return call(op, x.round(3))


@generates("MatrixSolve")
def solve(op, draw):
    x = _square(draw)
    return call(op, x, _right_hand_sides(draw, x, x.shape[:-2]), adjoint=draw.chance())


@generates("MatrixTriangularSolve")
def triangular_solve(op, draw):
    ours, theirs = broadcasting_shapes(draw)
    x = _square(draw, ours)
    x += 8 * np.eye(*x.shape[-2:])
    return call(
        op, x, _right_hand_sides(draw, x, theirs), lower=draw.chance(), adjoint=draw.chance()
    )


@generates("MatrixSolveLs")
def least_squares(op, draw):
    # With no rows, TensorFlow leaves the result unset.
    x, regularizer = _rectangular(draw, empty=False), np.float64(draw.choice([0, 0.5]))
    return call(op, x, _right_hand_sides(draw, x, x.shape[:-2]), regularizer, fast=draw.chance())


@generates("Qr")
def qr(op, draw):
    return call(op, _rectangular(draw), full_matrices=draw.chance())


@generates("Svd")
def svd(op, draw):
    attrs = {"compute_uv": draw.chance(0.7), "full_matrices": draw.chance()}
    x = _rectangular(draw)
    if attrs["full_matrices"]:  # Two or more spare vectors could be rotated at will.
        x = x[..., : x.shape[-1] + 1, : x.shape[-2] + 1]
    return program(lambda x: _up_to_phase(ops.raw.Svd(x, **attrs), attrs["compute_uv"]), x)


@generates("SelfAdjointEigV2")
def eigen(op, draw):
    compute_v, x = draw.chance(0.7), _square(draw)
    x[..., *np.diag_indices(min(x.shape[-2:]))] = 3 * np.arange(min(x.shape[-2:]))
    return program(
        lambda x: _up_to_phase(ops.raw.SelfAdjointEigV2(x, compute_v=compute_v), compute_v), x
    )


@generates("Eig")
def general_eigen(op, draw):
    compute_v, size = draw.chance(0.7), draw.integer(1, 4)
    dtype = draw.in_turn(("float32", "float64", "complex64", "complex128"))
    # The op promises no order, so the eigenvalues lie far enough apart to be sorted.
    batch_shape = draw.shape(0, 1)
    x = draw.random.uniform(-0.3, 0.3, (*batch_shape, size, size))
    x = (x + np.diag(3.0 + 3 * draw.random.permutation(size))).astype(dtype)
    attrs = {"compute_v": compute_v, "Tout": np.promote_types(dtype, "complex64")}

    def in_order(x):
        values, *vectors = _up_to_phase(ops.raw.Eig(x, **attrs), compute_v)
        order, batch = ops.top_k(ops.abs(values), size)[1], len(batch_shape)
        return [ops.gather(y, order, axis=-1, batch_dims=batch) for y in (values, *vectors)]

    return program(in_order, x)


def _up_to_phase(results, has_vectors):
    """A vector's sign or phase is arbitrary, and those not asked for are left unset."""
    values, *vectors = results
    return [
        values,
        *(ops.raw.SquaredDifference(v, ops.raw.ZerosLike(v)) for v in vectors if has_vectors),
    ]


@generates("CholeskyGrad")
def cholesky_gradient(op, draw):
    shape, dtype = (
        [draw.integer(1, 2), *[draw.integer(1, 4)] * 2],
        draw.in_turn(["float64", "float32"]),
    )
    return call(op, draw.array(shape, dtype, 1, 2), draw.array(shape, dtype))
