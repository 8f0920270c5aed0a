"""Reductions and running totals along axes."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from ...schemas.dtypes import Array, DType
from ...schemas.errors import ShapeError
from ...schemas.shapes import SCALAR, UNKNOWN, Shape, normalize_axis
from ..facts import Fact
from ..kernels import kernel
from ..rules import shape_rule
from .elementwise import conjugate, divide
from .parameters import reduced
from .zeros import preferring

_COMBINERS: dict[str, np.ufunc] = {
    "All": np.logical_and,
    "Any": np.logical_or,
    "Prod": np.multiply,
}
_ACCUMULATORS: dict[str, np.ufunc] = {
    "Cumprod": np.multiply,
    "Cumsum": np.add,
    "CumulativeLogsumexp": np.logaddexp,
}
_add: Callable[..., Array] = np.add.reduce
_LONGEST_PLAIN_SUM = 2048


def _identity(combine: np.ufunc, dtype: np.dtype[Any]) -> Any:
    """What combining no values gives."""
    if combine.identity is not None:
        return combine.identity
    low, high = (
        (np.iinfo(dtype).min, np.iinfo(dtype).max) if dtype.kind in "iu" else (-np.inf, np.inf)
    )
    return low if combine is np.maximum else high


@shape_rule(*_COMBINERS, "Max", "Min", "Sum", "Mean", "EuclideanNorm")
def reduced_shape(x: Fact, axes: Fact, *, keep_dims: bool) -> Shape:
    dims, listed = x.shape.dims, axes.elements()
    if dims is None:
        return UNKNOWN
    if listed is None:
        return Shape.of_rank(len(dims)) if keep_dims else UNKNOWN
    known = [normalize_axis(axis, len(dims)) for axis in listed if axis is not None]
    if len(set(known)) < len(known) or len(listed) > len(dims):
        raise ShapeError(f"needs distinct axes of shape {x.shape}, but got {listed}")
    if len(known) < len(listed):
        return Shape.of_rank(len(dims) if keep_dims else len(dims) - len(listed))
    return reduced(x.shape, known, keep_dims)


def _listed(axes: Array) -> tuple[int, ...]:
    return tuple(axes.ravel().tolist())


def _reduction(combine: np.ufunc) -> Callable[..., Array]:
    def reduce(x: Array, axes: Array, *, keep_dims: bool) -> Array:
        if x.size:
            return combine.reduce(x, _listed(axes), x.dtype, keepdims=keep_dims)
        initial = _identity(combine, x.dtype)
        return combine.reduce(x, _listed(axes), x.dtype, keepdims=keep_dims, initial=initial)

    return reduce


def _extreme(combine: np.ufunc, zero: float) -> Callable[..., Array]:
    reduce = _reduction(combine)

    def extreme(x: Array, axes: Array, *, keep_dims: bool) -> Array:
        result = reduce(x, axes, keep_dims=keep_dims)
        return preferring(zero, result, x, lambda mask: mask.any(_listed(axes), keepdims=keep_dims))

    return extreme


def _total(x: Array, axes: tuple[int, ...], keep_dims: bool) -> Array:
    """Only along the innermost axis does numpy add in pairs. Long sums along others drift."""
    is_short = x.size <= _LONGEST_PLAIN_SUM or _count(x, axes) <= _LONGEST_PLAIN_SUM
    if is_short or x.dtype.kind not in "fc":
        total = _add(x, axes, x.dtype, keepdims=keep_dims)
        # A sum of one term is that term, even if it is -0.0.
        return x.reshape(total.shape) if total.size == x.size else total
    total, wide = x, np.promote_types(x.dtype, np.float64)
    for axis in sorted(axes, key=lambda axis: -abs(x.strides[axis])):
        drifts = x.shape[axis] > _LONGEST_PLAIN_SUM and total.strides[axis] != total.itemsize
        total = _add(total, axis, wide if drifts else None, keepdims=True)
    return (total if keep_dims else total.squeeze(axes)).astype(x.dtype, copy=False)


def _count(x: Array, axes: tuple[int, ...]) -> int:
    return math.prod([x.shape[axis] for axis in axes])


@kernel("Sum", widen=True)
def _sum(x: Array, axes: Array, *, keep_dims: bool) -> Array:
    return _total(x, _listed(axes), keep_dims) if axes.size else x


@kernel("Mean", widen=True)
def _mean(x: Array, axes: Array, *, keep_dims: bool) -> Array:
    listed = _listed(axes)
    count = _count(x, listed)
    if x.dtype.kind != "f":
        count = max(count, 1)  # Only the floats' mean of nothing is NaN.
    if x.dtype.kind in "fc":
        return _total(x, listed, keep_dims) / count
    total = _add(x, listed, f"{x.dtype.kind}8", keepdims=keep_dims)
    return divide(total, np.array(count, total.dtype)).astype(x.dtype)


@kernel("EuclideanNorm", widen=True)
def _euclidean_norm(x: Array, axes: Array, *, keep_dims: bool) -> Array:
    total = _total(x * conjugate(x), _listed(axes), keep_dims)
    return np.sqrt(total if x.dtype.kind in "fc" else total.astype(float)).astype(x.dtype)


@shape_rule("L2Loss")
def _scalar(x: Fact) -> Shape:
    return SCALAR


@kernel("L2Loss", widen=True)
def _l2_loss(x: Array) -> Array:
    return np.square(x).sum() / 2


@shape_rule("ArgMax", "ArgMin")
def _position_shape(x: Fact, axis: Fact) -> Shape:
    index, shape = axis.scalar("an axis"), x.shape.with_rank_at_least(1)
    if shape.rank is None:
        return UNKNOWN
    if index is None:
        return Shape.of_rank(shape.rank - 1)
    index = normalize_axis(index, shape.rank)
    if shape[index] == 0:
        raise ShapeError(f"needs a value to choose, but axis {index} of shape {shape} is empty")
    return shape[:index] + shape[index + 1 :]


def _position_of_extreme(find: Callable[..., Any], never_chosen: float) -> Callable[..., Array]:
    def position(x: Array, axis: Array, *, output_type: DType) -> Array:
        # numpy would choose the first NaN.
        if x.dtype.kind == "f" and (is_nan := np.isnan(x)).any():
            x = np.where(is_nan, never_chosen, x)
        return find(x, int(axis)).astype(output_type.numpy, copy=False)

    return position


@shape_rule(*_ACCUMULATORS)
def _running_shape(x: Fact, axis: Fact) -> Shape:
    index, shape = axis.scalar("an axis"), x.shape.with_rank_at_least(1)
    if index is not None and shape.rank is not None:
        normalize_axis(index, shape.rank)
    return shape


def _running(combine: np.ufunc) -> Callable[..., Array]:
    def accumulate(x: Array, axis: Array, *, exclusive: bool, reverse: bool) -> Array:
        result = np.empty(x.shape, x.dtype)
        source, target = (a.swapaxes(0, int(axis))[:: -1 if reverse else 1] for a in (x, result))
        if exclusive:
            target[:1] = combine.identity
            source, target = source[:-1], target[1:]
        combine.accumulate(source, 0, x.dtype, target)
        return result

    return accumulate


kernel("Max", widen=True)(_extreme(np.maximum, 0.0))
kernel("Min", widen=True)(_extreme(np.minimum, -0.0))
kernel("ArgMax", widen=True)(_position_of_extreme(np.ndarray.argmax, -np.inf))
kernel("ArgMin", widen=True)(_position_of_extreme(np.ndarray.argmin, np.inf))
for _op_type, _combine in _COMBINERS.items():
    kernel(_op_type, widen=True)(_reduction(_combine))
for _op_type, _combine in _ACCUMULATORS.items():
    kernel(_op_type, widen=True)(_running(_combine))
