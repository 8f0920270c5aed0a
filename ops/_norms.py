"""Norms of vectors and matrices, and clipping by them."""

from __future__ import annotations

import numbers
from collections.abc import Sequence
from math import inf
from typing import Any

import numpy as np

from ..graph import ops
from ..graph.operands import as_tensor
from ..graph.seam import call
from ..graph.tensor import Tensor
from ..schemas.arguments import explains_arguments
from ..schemas.errors import InvalidArgumentError
from ._axes import as_axes, check_choice, larger, move_axes, named, rank_of, size_of


def _squares(x: Tensor) -> Tensor:
    return ops.real(x * ops.conj(x))


def vector_norm(x: Tensor, ord: Any, axis: Any, keepdims: bool) -> Tensor:
    if not isinstance(ord, numbers.Real):
        raise InvalidArgumentError(f"the order of a vector norm is a number, not {ord!r:.60}")
    if ord == 2:
        return ops.sqrt(ops.reduce_sum(_squares(x), axis, keepdims))
    sizes = ops.abs(x)
    if ord == inf:  # The norm of nothing is zero.
        return ops.maximum(ops.reduce_max(sizes, axis, keepdims), 0)
    if ord == -inf:
        return ops.reduce_min(sizes, axis, keepdims)
    if ord == 0:
        return ops.reduce_sum(ops.cast(sizes != 0, sizes.dtype), axis, keepdims)
    if ord == 1:
        return ops.reduce_sum(sizes, axis, keepdims)
    return ops.reduce_sum(sizes ** float(ord), axis, keepdims) ** (1 / float(ord))


def matrix_norm(x: Tensor, ord: Any, axes: Sequence[int], keepdims: bool) -> Tensor:
    check_choice("the order of a matrix norm", ord, ("fro", "nuc", 1, -1, 2, -2, inf, -inf))
    axes = as_axes(axes, rank_of(x, 2))
    if ord == "fro":
        return vector_norm(x, 2, axes, keepdims)
    x = move_axes(x, axes, (-2, -1))
    if ord in ("nuc", 2, -2):
        parts = ops.real(call("Svd", x, compute_uv=False))
    else:
        parts = ops.reduce_sum(ops.abs(x), -2 if ord in (1, -1) else -1)
    result = vector_norm(parts, 1 if ord == "nuc" else inf if ord > 0 else -inf, -1, False)
    for axis in sorted(axes) if keepdims else ():
        result = ops.expand_dims(result, axis)
    return result


def norm(
    tensor: Any,
    ord: Any = "euclidean",
    axis: Any = None,
    keepdims: bool = False,
    name: str | None = None,
) -> Tensor:
    """The norm along some axes, or all. With a pair of axes, `ord` names a matrix norm."""
    x = as_tensor(tensor)
    if ord != "euclidean" and isinstance(axis, Sequence) and len(axis) == 2:
        result = matrix_norm(x, ord, axis, keepdims)
    else:
        result = vector_norm(x, 2 if ord == "euclidean" else ord, axis, keepdims)
    return ops.cast(result, x.dtype.base, name)


def normalize(
    tensor: Any, ord: Any = "euclidean", axis: Any = None, name: str | None = None
) -> tuple[Tensor, Tensor]:
    """A tensor divided by its `norm`, and that norm."""
    x = as_tensor(tensor)
    length = norm(x, ord, axis, keepdims=True)
    return ops.divide(x, length, name), length


@explains_arguments
def global_norm(t_list: Sequence[Any], name: str | None = None) -> Tensor:
    """The Euclidean norm of all the tensors' elements together. None is skipped."""
    sums = [ops.reduce_sum(_squares(as_tensor(x))) for x in t_list if x is not None]
    return ops.sqrt(ops.add_n(sums or [0.0]), name)


def clip_by_norm(t: Any, clip_norm: Any, axes: Any = None, name: str | None = None) -> Tensor:
    """Scale a tensor down, so that its Euclidean norm along some axes is at most `clip_norm`."""
    x = as_tensor(t)
    squares = ops.reduce_sum(x * x, axes, keepdims=True)
    # The square root has no finite gradient at zero.
    length = ops.where(squares > 0, ops.sqrt(ops.where(squares > 0, squares, 1)), squares)
    return ops.divide(x * clip_norm, ops.maximum(length, clip_norm), name)


@explains_arguments
def clip_by_global_norm(
    t_list: Sequence[Any], clip_norm: Any, use_norm: Any = None, name: str | None = None
) -> tuple[list[Any], Tensor]:
    """Tensors scaled alike, so that their global norm is at most `clip_norm`, and the norm before.

    None stays None. If the norm is not finite, every element becomes NaN.
    """
    tensors = list(t_list)
    length = global_norm(tensors) if use_norm is None else as_tensor(use_norm)
    scale = ops.divide(clip_norm, ops.maximum(length, clip_norm)) + (length - length)
    return [None if x is None else named(scale * x, name) for x in tensors], length


def rounding_tolerance(matrix: Tensor) -> Tensor:
    """The share of the largest singular value that rounding alone may give to another."""
    epsilon = np.finfo(matrix.dtype.numpy).eps
    return ops.cast(larger(size_of(matrix, -2), size_of(matrix, -1)), epsilon.dtype) * epsilon


def cutoff(matrix: Tensor, singular_values: Tensor, share: Any) -> Tensor:
    """A share of each matrix's largest singular value: by default, what rounding may give."""
    dtype = singular_values.dtype
    share = (
        rounding_tolerance(matrix) if share is None else ops.cast(as_tensor(share, dtype), dtype)
    )
    return share[..., None] * ops.reduce_max(singular_values, -1, keepdims=True)
