"""Matrix and vector products."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from ...schemas.dtypes import Array, DType
from ...schemas.errors import ShapeError, UnimplementedError
from ...schemas.shapes import Dim, Shape, merge_dims
from ..facts import Fact
from ..kernels import kernel
from ..narrow_numbers import matrix_product
from ..rules import shape_rule
from .activations import FUSED_ACTIVATIONS, fused_activation
from .elementwise import conjugate


def _product_shape(a: Shape, b: Shape, flips: dict[str, bool]) -> Shape:
    """Of the last two axes. `flips` has the attrs that transpose a and b."""
    (flag_a, flip_a), (flag_b, flip_b) = flips.items()
    rows, columns_a = (a[-1], a[-2]) if flip_a else (a[-2], a[-1])
    rows_b, columns = (b[-1], b[-2]) if flip_b else (b[-2], b[-1])
    if _differ(columns_a, rows_b):
        fixes = [(flag_b, flip_b, columns_a == columns), (flag_a, flip_a, rows == rows_b)]
        hints = (
            f"The shapes would fit with {flag}={not flip}." for flag, flip, fits in fixes if fits
        )
        raise ShapeError(
            f"needs equal inner dimensions, but a has {columns_a} columns and b has {rows_b} rows",
            hint=next(hints, ""),
        )
    return Shape((rows, columns))


def _differ(a: Dim, b: Dim) -> bool:
    return a != b and a is not None and b is not None


@shape_rule("MatMul", "SparseMatMul")
def _matmul_shape(a: Fact, b: Fact, *, transpose_a: bool, transpose_b: bool) -> Shape:
    flips = {"transpose_a": transpose_a, "transpose_b": transpose_b}
    return _product_shape(a.shape.with_rank(2, "a"), b.shape.with_rank(2, "b"), flips)


@kernel("MatMul", "SparseMatMul", widen=True)
def _matmul(a: Array, b: Array, *, transpose_a: bool, transpose_b: bool) -> Array:
    return matrix_product(a.T if transpose_a else a, b.T if transpose_b else b)


def _batched_shape(x: Fact, y: Fact, adj_x: bool, adj_y: bool) -> Shape:
    a, b = x.shape.with_rank_at_least(2, "a"), y.shape.with_rank_at_least(2, "b")
    return _product_shape(a, b, {"adj_x": adj_x, "adj_y": adj_y})


@shape_rule("BatchMatMul")
def _equal_batches(x: Fact, y: Fact, *, adj_x: bool, adj_y: bool) -> Shape:
    matrix = _batched_shape(x, y, adj_x, adj_y)
    return x.shape[:-2].merge_with(y.shape[:-2], "batch shapes") + matrix


@shape_rule("BatchMatMulV2", "BatchMatMulV3")
def _broadcast_batches(x: Fact, y: Fact, *, adj_x: bool, adj_y: bool) -> Shape:
    matrix = _batched_shape(x, y, adj_x, adj_y)
    return x.shape[:-2].broadcast(y.shape[:-2]) + matrix


def adjoint_of(x: Array) -> Array:
    return conjugate(x).mT


@kernel("BatchMatMul", "BatchMatMulV2", widen=True)
def _batch_matmul(x: Array, y: Array, *, adj_x: bool, adj_y: bool) -> Array:
    return _batch_product(x, y, adj_x, adj_y, x.dtype)


def _batch_product(x: Array, y: Array, adj_x: bool, adj_y: bool, dtype: np.dtype[Any]) -> Array:
    x, y = adjoint_of(x) if adj_x else x, adjoint_of(y) if adj_y else y
    if y.ndim == 2 and x.ndim > 2:
        # One large product is faster than many small ones.
        rows = x.reshape(math.prod(x.shape[:-1]), x.shape[-1])
        return matrix_product(rows, y, dtype).reshape(*x.shape[:-1], y.shape[-1])
    return matrix_product(x, y, dtype)


@kernel("BatchMatMulV3", widen=True)
def _mixed_batch_matmul(x: Array, y: Array, *, adj_x: bool, adj_y: bool, Tout: DType) -> Array:
    dtype = np.promote_types(Tout.numpy, np.float32) if Tout.is_floating else Tout.numpy
    if not all(kind in "iu" for kind in (x.dtype.kind, y.dtype.kind, dtype.kind)):
        x, y = ((a if Tout.is_complex else a.real).astype(dtype, copy=False) for a in (x, y))
    return _batch_product(x, y, adj_x, adj_y, dtype)


@shape_rule("_FusedMatMul")
def _fused_shape(
    a: Fact,
    b: Fact,
    args: list[Fact],
    *,
    transpose_a: bool,
    transpose_b: bool,
    fused_ops: tuple[str, ...],
) -> Shape:
    shape = _matmul_shape(a, b, transpose_a=transpose_a, transpose_b=transpose_b)
    additions = 2 if fused_ops[1:2] == ("Add",) else 1
    rest = fused_ops[additions:]
    if fused_ops[:1] != ("BiasAdd",) or not set(rest) <= set(FUSED_ACTIVATIONS):
        raise UnimplementedError(f"cannot fuse the ops {list(fused_ops)}")
    if len(args) != additions:
        raise ShapeError(
            f"needs {additions} more inputs for {list(fused_ops)}, but got {len(args)}"
        )
    columns = merge_dims(shape[1], args[0].shape.size, "numbers of columns and biases")
    if additions == 2:
        shape.merge_with(shape.broadcast(args[1].shape), "shapes before and after the addition")
    return shape.with_dim(1, columns)


@kernel("_FusedMatMul", widen=True)
def _fused_matmul(
    a: Array,
    b: Array,
    args: list[Array],
    *,
    transpose_a: bool,
    transpose_b: bool,
    fused_ops: tuple[str, ...],
    leakyrelu_alpha: float,
) -> Array:
    result = _matmul(a, b, transpose_a=transpose_a, transpose_b=transpose_b)
    result += args[0].reshape(-1)
    for name in fused_ops[1:]:
        if name == "Add":
            result += args[1]
        else:
            result = fused_activation(name, result, leakyrelu_alpha)
    return result


@shape_rule("Cross")
def _cross_shape(a: Fact, b: Fact) -> Shape:
    shape = a.shape.merge_with(b.shape).with_rank_at_least(1, "vectors")
    if _differ(shape[-1], 3):
        raise ShapeError(f"needs vectors of 3 elements, but got shape {shape}")
    return shape.with_dim(-1, 3)


@kernel("Cross", widen=True)
def _cross(a: Array, b: Array) -> Array:
    return np.cross(a, b)
