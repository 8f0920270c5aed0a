"""Make arrays, and convert them."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from .. import ops
from ..eager.sharing import from_dlpack as share_dlpack
from ..graph.operands import as_tensor
from ..graph.tensor import EagerTensor, Operand, Tensor, operands_in
from ..ops._axes import as_size, rank_of, size_of
from ..schemas import dtypes
from ..schemas.dtypes import DType, as_dtype
from ..schemas.errors import InvalidArgumentError
from ._devices import Device, placed
from ._dtypes import as_bool, result_type
from ._manipulation import as_sizes
from ._writable import WritableArray


class _CopyNeededError(InvalidArgumentError, ValueError):
    """A ValueError too, as the standard asks."""


def _new(value: Any, dtype: DType | None) -> Tensor:
    if dtype is not None and isinstance(value, np.ndarray | np.generic):
        return astype(ops.constant(value), dtype)
    tensor = ops.constant(value, dtype)
    is_python = not (operands_in(value) or hasattr(value, "dtype"))
    return (
        ops.cast(tensor, dtypes.complex64)
        if dtype is None and is_python and tensor.dtype.is_complex
        else tensor
    )


def asarray(
    obj: Any, /, *, dtype: DType | None = None, device: Device = None, copy: bool | None = None
) -> Any:
    """A value as a tensor. A tensor, or anything with `copy=True`, becomes a writable array."""
    is_ours = isinstance(obj, Operand)
    x = obj.as_tensor() if is_ours else _new(obj, dtype)
    result = astype(x, dtype or x.dtype.base, device=device)
    if copy is False and not (is_ours and result is x):
        raise _CopyNeededError(f"cannot make {result.describe()} of {obj!r:.60} without a copy")
    if result is x and (copy is False or (copy is None and isinstance(obj, WritableArray))):
        return obj
    return WritableArray(result) if copy or is_ours else result


def astype(x: Any, dtype: DType, /, *, copy: bool = True, device: Device = None) -> Tensor:
    """The values in another dtype."""
    return placed(as_bool(x) if as_dtype(dtype) is dtypes.bool_ else ops.cast(x, dtype), device)


def from_dlpack(x: Any, /, *, device: Device = None, copy: bool | None = None) -> Tensor:
    """A tensor that shares the memory of another library's array, unless `copy` is true."""
    if isinstance(x, Operand):
        return placed(x.as_tensor(), device)
    shared = share_dlpack(x)
    return placed(EagerTensor(shared.numpy(), shared.dtype) if copy else shared, device)


def full(
    shape: Any, fill_value: Any, *, dtype: DType | None = None, device: Device = None
) -> Tensor:
    """An array with one value everywhere."""
    dtype = as_dtype(dtype or result_type(fill_value))
    return placed(ops.fill(as_sizes(shape), ops.cast(as_tensor(fill_value, dtype), dtype)), device)


def full_like(
    x: Any, /, fill_value: Any, *, dtype: DType | None = None, device: Device = None
) -> Tensor:
    """One value, in the shape of an array."""
    x = as_tensor(x)
    result = full(ops.shape(x), fill_value, dtype=dtype or x.dtype.base, device=device)
    return placed(result, x.device) if not device and isinstance(result, EagerTensor) else result


def zeros(shape: Any, *, dtype: DType | None = None, device: Device = None) -> Tensor:
    """An array of zeros."""
    return full(shape, 0, dtype=dtype or dtypes.float32, device=device)


def ones(shape: Any, *, dtype: DType | None = None, device: Device = None) -> Tensor:
    """An array of ones."""
    return full(shape, 1, dtype=dtype or dtypes.float32, device=device)


def zeros_like(x: Any, /, *, dtype: DType | None = None, device: Device = None) -> Tensor:
    """Zeros in the shape of an array."""
    return full_like(x, 0, dtype=dtype, device=device)


def ones_like(x: Any, /, *, dtype: DType | None = None, device: Device = None) -> Tensor:
    """Ones in the shape of an array."""
    return full_like(x, 1, dtype=dtype, device=device)


def empty(shape: Any, *, dtype: DType | None = None, device: Device = None) -> Any:
    """An array of zeros whose elements can be assigned to."""
    return WritableArray(zeros(shape, dtype=dtype, device=device))


def empty_like(x: Any, /, *, dtype: DType | None = None, device: Device = None) -> Any:
    """`empty`, in the shape of an array."""
    return WritableArray(zeros_like(x, dtype=dtype, device=device))


def arange(
    start: Any,
    /,
    stop: Any = None,
    step: Any = 1,
    *,
    dtype: DType | None = None,
    device: Device = None,
) -> Tensor:
    """The numbers from start up to stop, `step` apart."""
    given = (0, start, step) if stop is None else (start, stop, step)
    common = result_type(*given)
    dtype, wide = as_dtype(dtype or common), dtypes.int64 if common.is_integer else dtypes.float64
    if any(isinstance(x, Operand) for x in given):
        start, stop, step = (ops.cast(as_tensor(x, wide), wide) for x in given)
        return placed(ops.cast(ops.range(start, stop, step), dtype), device)
    start, stop, step = (x.item() if isinstance(x, np.generic) else x for x in given)
    if step == 0:
        raise InvalidArgumentError("arange needs a step that is not zero")
    count = max(
        0, -((start - stop) // step) if common.is_integer else math.ceil((stop - start) / step)
    )
    if common.is_integer and dtype.is_integer:
        # Arithmetic that wraps around is exact for every 64-bit dtype.
        start, step = ((x + 2**63) % 2**64 - 2**63 for x in (start, step))
    else:
        wide = dtypes.float64
    steps = ops.cast(ops.range(count, dtype=dtypes.int64), wide)
    return placed(ops.cast(start + steps * step if count > 1 else start + steps, dtype), device)


def linspace(
    start: Any,
    stop: Any,
    /,
    num: Any,
    *,
    dtype: DType | None = None,
    device: Device = None,
    endpoint: bool = True,
) -> Tensor:
    """`num` evenly spaced values from start to stop."""
    common = result_type(start, stop)
    dtype = as_dtype(
        dtype or (common if common.is_floating or common.is_complex else dtypes.float32)
    )
    wide = dtypes.complex128 if dtype.is_complex else dtypes.float64
    start, stop = (ops.cast(as_tensor(x, wide), wide) for x in (start, stop))
    values = ops.linspace(start, stop, num) if endpoint else ops.linspace(start, stop, num + 1)[:-1]
    return placed(ops.cast(values, dtype), device)


def _diagonal_numbers(rows: Any, columns: Any) -> Tensor:
    """For each element of a matrix, how far above the main diagonal it lies."""
    return ops.cast(ops.range(columns) - ops.range(rows)[:, None], dtypes.int64)


def eye(
    n_rows: Any,
    n_cols: Any = None,
    /,
    *,
    k: int = 0,
    dtype: DType | None = None,
    device: Device = None,
) -> Tensor:
    """A matrix with ones on the diagonal k, and zeros elsewhere."""
    numbers = _diagonal_numbers(as_size(n_rows), as_size(n_rows if n_cols is None else n_cols))
    return astype(ops.equal(numbers, k), dtype or dtypes.float32, device=device)


def tril(x: Any, /, *, k: int = 0) -> Tensor:
    """Zero the elements above the diagonal k."""
    rank_of(x := as_tensor(x), 2)
    return ops.where(_diagonal_numbers(size_of(x, -2), size_of(x, -1)) <= k, x, 0)


def triu(x: Any, /, *, k: int = 0) -> Tensor:
    """Zero the elements below the diagonal k."""
    rank_of(x := as_tensor(x), 2)
    return ops.where(_diagonal_numbers(size_of(x, -2), size_of(x, -1)) >= k, x, 0)


def meshgrid(*arrays: Any, indexing: str = "xy") -> tuple[Tensor, ...]:
    """For each vector, its coordinate at every point of their grid."""
    return tuple(ops.meshgrid(*arrays, indexing=indexing))
