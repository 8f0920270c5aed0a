"""Fast paths for what numpy does an element at a time: integer products and float16 conversions.

Each gives exactly numpy's result. Stand-ins for arrays, which XLA traces, take the plain path.
"""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from ..schemas.dtypes import Array

_MIN_MULTIPLICATIONS = 1 << 15  # With fewer, the conversions cost more than BLAS saves.
_MIN_PART_DEPTH = 64
_EXACT_UP_TO = {np.float32: 1 << 24, np.float64: 1 << 53}

_MIN_CONVERTED = 1 << 13
_BLOCK = 1 << 15  # Its temporaries stay in the cache.
_LEAST_NORMAL = (127 - 14) << 23  # Of float16, as a float32's bits.
_EXTRA_BITS = 13  # float32's mantissa is this much longer than float16's.


def matrix_product(a: Array, b: Array, dtype: np.dtype[Any] | None = None) -> Array:
    """a @ b, with sums of integers in `dtype`, which is a's by default.

    Integers go through BLAS as floats, in parts of the depth that are too short for a sum to round.
    """
    if a.dtype.kind not in "iu":
        return a @ b
    dtype, depth = dtype or a.dtype, a.shape[-1]
    is_large = max(a.size * b.shape[-1], b.size * a.shape[-2]) >= _MIN_MULTIPLICATIONS
    if is_large and isinstance(a, np.ndarray) and isinstance(b, np.ndarray) and a.size and b.size:
        largest_term = max(1, _magnitude(a) * _magnitude(b))
        for floats, limit in _EXACT_UP_TO.items():
            if (step := limit // largest_term) >= min(depth, _MIN_PART_DEPTH):
                return _sum_of_parts(a.astype(floats), b.astype(floats), step).astype(dtype)
    return a.astype(dtype, copy=False) @ b.astype(dtype, copy=False)


def _magnitude(x: Array) -> int:
    return max(int(x.max()), -int(x.min()))


def _sum_of_parts(a: Array, b: Array, step: int) -> Array:
    depth = a.shape[-1]
    integers = np.int32 if a.dtype == np.float32 and depth <= step else np.int64
    parts = (slice(start, start + step) for start in range(0, depth, step))
    return functools.reduce(np.add, ((a[..., x] @ b[..., x, :]).astype(integers) for x in parts))


def converted(x: Array, dtype: np.dtype[Any]) -> Array:
    """x.astype(dtype), which for float16 is up to ten times slower where zeros are scattered."""
    if x.size < _MIN_CONVERTED or not (isinstance(x, np.ndarray) and x.flags.c_contiguous):
        return x.astype(dtype, copy=False)
    convert = {"ef": _widen, "fe": _narrow}.get(x.dtype.char + dtype.char)
    if convert is None or not x.dtype.isnative:
        return x.astype(dtype, copy=False)
    source, result = x.reshape(-1), np.empty(x.size, dtype)
    for start in range(0, x.size, _BLOCK):
        convert(source[start : start + _BLOCK], result[start : start + _BLOCK])
    return result.reshape(x.shape)


@functools.cache
def _every_float16() -> Array:
    return np.arange(1 << 16, dtype=np.uint16).view(np.float16).astype(np.float32)


def _widen(x: Array, result: Array) -> None:
    _every_float16().take(x.view(np.uint16), out=result, mode="wrap")


def _narrow(x: Array, result: Array) -> None:
    size = np.abs(x)
    if not size.max() <= np.finfo(np.float16).max:
        result[...] = x
        return
    # Adding a power of two whose last bit is worth float16's does the rounding.
    power = np.maximum(size, np.float32(2.0**-14)).view(np.int32)
    power &= 0x7F800000
    power += _EXTRA_BITS << 23
    size += power.view(np.float32)
    bits = size.view(np.int32)
    bits -= power
    power -= _LEAST_NORMAL + (_EXTRA_BITS << 23)
    power >>= _EXTRA_BITS
    bits += power
    bits |= (x.view(np.int32) >> 16) & 0x8000
    result.view(np.uint16)[...] = bits
