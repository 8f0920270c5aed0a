"""Turn Python and numpy values into the arrays that tensors hold."""

from __future__ import annotations

from typing import Any

import numpy as np

from . import dtypes
from .dtypes import Array, DType
from .errors import InvalidArgumentError


def as_array(value: Any, dtype: DType | None = None) -> tuple[Array, DType]:
    """An array of `value`, which may share its memory, and its dtype.

    With no dtype, arrays keep their own, and Python numbers become float32 or int32 as in
    TensorFlow. Floats may be rounded, but a conversion that would change an integer is refused.
    """
    array = value if type(value) is np.ndarray else _natural(value)
    source = dtypes.of_numpy(array.dtype)
    if dtype is None:
        dtype = source if hasattr(value, "dtype") else _python_default(value, array, source)
    dtype = dtype.base
    if dtype.is_handle:
        if array.dtype != object or any(isinstance(x, bytes | str) for x in array.flat):
            raise InvalidArgumentError(f"cannot convert {_describe(value, source)} to {dtype}")
        return array, dtype
    if dtype is dtypes.string:
        return _strings(value), dtype
    if array.dtype == dtype.numpy:
        return array, dtype
    if array.dtype == object:
        array = _unboxed(array)
        source = dtypes.of_numpy(array.dtype)
    if array.size and (source is dtypes.string or (source.is_complex and not dtype.is_complex)):
        raise InvalidArgumentError(f"cannot convert {_describe(value, source)} to {dtype}")
    with np.errstate(all="ignore"):
        converted = array.astype(dtype.numpy)
        if not (dtype.is_floating or dtype.is_complex) and array.size:
            changed = converted != array
            if changed.any():
                first = array[changed].flat[0]
                raise InvalidArgumentError(f"cannot convert {first} to {dtype} without changing it")
    return converted, dtype


def read_only(array: Array) -> Array:
    array.flags.writeable = False
    return array


def boxed(value: object) -> Array:
    """A scalar tensor that holds one string, resource or variant."""
    array = np.empty((), object)
    array[()] = value
    return array


def _natural(value: Any) -> Array:
    try:
        return np.asarray(value)
    except ValueError:
        raise InvalidArgumentError("cannot convert lists of unequal lengths to a tensor") from None


def _unboxed(array: Array) -> Array:
    """Numbers held as objects, as a data frame or an overlong integer leaves them."""
    return _natural(array.tolist()).reshape(array.shape) if array.size else array


def _python_default(value: Any, array: Array, source: DType) -> DType:
    while isinstance(value, list | tuple) and value:
        value = value[0]
    if hasattr(value, "dtype"):
        return source
    if source is dtypes.int64:
        return dtypes.int32 if (array.astype(np.int32) == array).all() else source
    return dtypes.float32 if source is dtypes.float64 else source


def _strings(value: Any) -> Array:
    # numpy's own string dtypes drop trailing NULs, so start again from the value.
    array = np.asarray(value, dtype=object)
    if all(type(item) is bytes for item in array.flat):
        return array
    result = np.empty(array.size, object)
    result[:] = [_as_bytes(item) for item in array.flat]
    return result.reshape(array.shape)


def _as_bytes(item: Any) -> bytes:
    if isinstance(item, str):
        return item.encode("utf-8", "surrogateescape")
    if isinstance(item, bytes | bytearray):
        return bytes(item)
    if hasattr(item, "__array__") and np.asarray(item).dtype == object and not np.ndim(item):
        return _as_bytes(np.asarray(item)[()])
    raise InvalidArgumentError(f"cannot convert {item!r:.60} to a tensor of strings or numbers")


def _describe(value: Any, source: DType) -> str:
    return f"{source} values" if isinstance(value, np.ndarray) else f"{value!r:.60}"
