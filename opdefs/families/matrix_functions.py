"""The principal square root, logarithm and exponential of matrices, which scipy computes."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from ...schemas.dtypes import Array
from ...schemas.errors import import_extra
from ..kernels import kernel
from ..rules import shape_rule
from .linalg import square_shape

_MAX_ROOTS = 64
_NODES, _WEIGHTS = np.polynomial.legendre.leggauss(8)


def _scipy() -> Any:
    return import_extra("scipy.linalg", "ops")


def _triangular_root(upper: Array) -> Array:
    """The root of [[A, B], [0, C]] is [[a, X], [0, c]], where a X + X c = B."""
    half = len(upper) // 2
    if not half:
        return np.sqrt(upper + 0)  # Adding zero clears the sign of a zero imaginary part.
    root = np.zeros_like(upper)
    a = root[:half, :half] = _triangular_root(upper[:half, :half])
    c = root[half:, half:] = _triangular_root(upper[half:, half:])
    solution, scale, is_singular = _scipy().lapack.ztrsyl(a, c, upper[:half, half:])
    has_none = is_singular and (solution[np.add.outer(a.diagonal(), c.diagonal()) == 0] != 0).any()
    root[:half, half:] = np.nan if has_none else solution / scale
    return root


def _triangular_logarithm(upper: Array) -> Array:
    """Take roots until it is near the identity, then integrate log(I + E) by Gauss's rule."""
    eye = np.eye(len(upper))
    for roots in range(_MAX_ROOTS if upper.diagonal().all() else 0):
        if np.linalg.norm(excess := upper - eye, 1) < 0.25:
            terms = np.linalg.solve(eye + np.multiply.outer((_NODES + 1) / 2, excess), excess)
            return np.tensordot(_WEIGHTS * 2.0 ** (roots - 1), terms, 1)
        upper = _triangular_root(upper)
    return np.full_like(upper, np.nan)


def _by_schur_form(function: Callable[[Array], Array], x: Array) -> Array:
    """scipy's own sqrtm and logm warn or print where TensorFlow gives NaN."""
    if x.dtype.kind == "c":
        upper, basis = _scipy().schur(x, "complex")
        return np.asarray(basis @ function(upper) @ basis.conj().T)
    blocks, basis = _scipy().schur(x)
    upper, basis = _scipy().rsf2csf(blocks, basis)
    below = np.pad(blocks.diagonal(-1) != 0, 1)
    if (blocks.diagonal()[~(below[:-1] | below[1:])] < 0).any():  # The result is not real.
        return np.full_like(x, np.nan)
    return np.asarray((basis @ function(upper) @ basis.conj().T).real)


def _each_matrix(function: Callable[[Array], Array], x: Array) -> Array:
    result = np.full_like(x, np.nan)
    for index in np.ndindex(x.shape[:-2]) if x.size else ():
        if np.isfinite(x[index]).all():
            result[index] = function(x[index].astype(np.promote_types(x.dtype, np.float64)))
    return result


shape_rule("MatrixSquareRoot", "MatrixLogarithm", "MatrixExponential")(square_shape)


@kernel("MatrixSquareRoot", widen=True)
def _square_root(x: Array) -> Array:
    return _each_matrix(partial(_by_schur_form, _triangular_root), x)


@kernel("MatrixLogarithm")
def _logarithm(x: Array) -> Array:
    return _each_matrix(partial(_by_schur_form, _triangular_logarithm), x)


@kernel("MatrixExponential", widen=True)
def _exponential(x: Array) -> Array:
    return _each_matrix(_scipy().expm, x)
