"""Statistics, running totals and differences along axes."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from .. import ops
from ..graph.operands import as_tensor
from ..graph.tensor import Tensor
from ..ops._axes import as_axes, flatten, pad_along, product, rank_of, size_of, slice_along
from ..schemas import dtypes
from ..schemas.dtypes import DType
from ..schemas.errors import InvalidArgumentError, ShapeError
from ._dtypes import as_bool, inexact, summable
from ._manipulation import concat

_Axes = int | Sequence[int] | None


def _reduce(reduction: Callable[..., Tensor], x: Tensor, axis: _Axes, keepdims: bool) -> Tensor:
    return reduction(x, axis if x.ndim is None else as_axes(axis, x.ndim), keepdims)


class _EmptyError(ShapeError, ValueError):
    """A ValueError too, as in numpy."""


def _check_not_empty(x: Tensor, axis: _Axes) -> None:
    if x.ndim is not None and 0 in [x.shape[at] for at in as_axes(axis, x.ndim)]:
        raise _EmptyError(f"an empty axis of {x.describe()} has no largest or smallest element")


def sum(
    x: Any, /, *, axis: _Axes = None, dtype: DType | None = None, keepdims: bool = False
) -> Tensor:
    """The sum along some axes, or all."""
    return _reduce(ops.reduce_sum, summable(x, dtype), axis, keepdims)


def prod(
    x: Any, /, *, axis: _Axes = None, dtype: DType | None = None, keepdims: bool = False
) -> Tensor:
    """The product along some axes, or all."""
    return _reduce(ops.reduce_prod, summable(x, dtype), axis, keepdims)


def mean(x: Any, /, *, axis: _Axes = None, keepdims: bool = False) -> Tensor:
    """The mean along some axes, or all."""
    return _reduce(ops.reduce_mean, inexact(x), axis, keepdims)


def max(x: Any, /, *, axis: _Axes = None, keepdims: bool = False) -> Tensor:
    """The largest element along some axes, or all."""
    _check_not_empty(x := as_tensor(x), axis)
    return _reduce(
        ops.reduce_any if x.dtype.base is dtypes.bool_ else ops.reduce_max, x, axis, keepdims
    )


def min(x: Any, /, *, axis: _Axes = None, keepdims: bool = False) -> Tensor:
    """The smallest element along some axes, or all."""
    _check_not_empty(x := as_tensor(x), axis)
    return _reduce(
        ops.reduce_all if x.dtype.base is dtypes.bool_ else ops.reduce_min, x, axis, keepdims
    )


def all(x: Any, /, *, axis: _Axes = None, keepdims: bool = False) -> Tensor:
    """Whether every element is true, along some axes or all."""
    return _reduce(ops.reduce_all, as_bool(x), axis, keepdims)


def any(x: Any, /, *, axis: _Axes = None, keepdims: bool = False) -> Tensor:
    """Whether some element is true, along some axes or all."""
    return _reduce(ops.reduce_any, as_bool(x), axis, keepdims)


def count_nonzero(x: Any, /, *, axis: _Axes = None, keepdims: bool = False) -> Tensor:
    """How many elements are not zero, along some axes or all."""
    return _reduce(ops.math.count_nonzero, as_tensor(x), axis, keepdims)


def var(
    x: Any, /, *, axis: _Axes = None, correction: float = 0.0, keepdims: bool = False
) -> Tensor:
    """The variance: the sum of squared deviations, divided by their number less `correction`."""
    x = inexact(x)
    axes = as_axes(axis, rank_of(x))
    variance = ops.reduce_variance(x, axes, keepdims)
    if not correction:
        return variance
    count = ops.cast(product(size_of(x, at) for at in axes), dtypes.float64)
    factor = ops.where(count > correction, count / (count - correction), float("nan"))
    return variance * ops.cast(factor, variance.dtype)


def std(
    x: Any, /, *, axis: _Axes = None, correction: float = 0.0, keepdims: bool = False
) -> Tensor:
    """The square root of `var`."""
    return ops.sqrt(var(x, axis=axis, correction=correction, keepdims=keepdims))


def _position(find: Callable[..., Tensor], x: Tensor, axis: int | None, keepdims: bool) -> Tensor:
    _check_not_empty(x, axis)
    values, along = (flatten(x), 0) if axis is None else (x, axis)
    found = find(values, along)
    if x.dtype.is_floating:  # The first NaN wins, as it does in `max`. TensorFlow's ops skip it.
        is_nan = ops.is_nan(values)
        found = ops.where(
            ops.reduce_any(is_nan, along), ops.argmax(ops.cast(is_nan, dtypes.int32), along), found
        )
    if not keepdims:
        return found
    return ops.reshape(found, [1] * rank_of(x)) if axis is None else ops.expand_dims(found, axis)


def argmax(x: Any, /, *, axis: int | None = None, keepdims: bool = False) -> Tensor:
    """The index of the first largest element along an axis, or in the flat order."""
    return _position(ops.argmax, as_tensor(x), axis, keepdims)


def argmin(x: Any, /, *, axis: int | None = None, keepdims: bool = False) -> Tensor:
    """The index of the first smallest element along an axis, or in the flat order."""
    return _position(ops.argmin, as_tensor(x), axis, keepdims)


def _accumulate(
    total: Callable[..., Tensor], x: Tensor, axis: int | None, initial: int | None
) -> Tensor:
    if axis is None and x.ndim != 1:
        raise InvalidArgumentError(f"a running total of {x.describe()} needs an axis")
    result = total(x, axis or 0)
    return result if initial is None else pad_along(result, axis or 0, 1, 0, initial)


def cumulative_sum(
    x: Any, /, *, axis: int | None = None, dtype: DType | None = None, include_initial: bool = False
) -> Tensor:
    """The running sum along an axis."""
    return _accumulate(ops.cumsum, summable(x, dtype), axis, 0 if include_initial else None)


def cumulative_prod(
    x: Any, /, *, axis: int | None = None, dtype: DType | None = None, include_initial: bool = False
) -> Tensor:
    """The running product along an axis."""
    return _accumulate(ops.cumprod, summable(x, dtype), axis, 1 if include_initial else None)


def diff(
    x: Any, /, *, axis: int = -1, n: int = 1, prepend: Any = None, append: Any = None
) -> Tensor:
    """The differences of order n between neighbors along an axis."""
    if n < 0:
        raise InvalidArgumentError(f"the order of a difference cannot be {n}")
    parts = [part for part in (prepend, x, append) if part is not None]
    result = concat(parts, axis=axis) if len(parts) > 1 else as_tensor(x)
    subtract = ops.not_equal if result.dtype.base is dtypes.bool_ else ops.subtract
    for _ in range(n):
        result = subtract(slice_along(result, axis, 1, None), slice_along(result, axis, None, -1))
    return result
