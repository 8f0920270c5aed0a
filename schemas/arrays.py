"""Turn Python and numpy values into the arrays that tensors hold."""

from __future__ import annotations

import numbers
import sys
from typing import Any

import numpy as np

from . import dtypes
from .dtypes import Array, DType
from .errors import Error, InvalidArgumentError

_FLOAT64_EXACT_BELOW = 2.0**53
_PLAIN_TYPES: dict[type, DType] = {int: dtypes.int32, float: dtypes.float32}
_RAGGED = "cannot convert lists of unequal lengths to a tensor"


def as_array(value: Any, dtype: DType | None = None) -> tuple[Array, DType]:
    """An array of `value`, which may share its memory, and its dtype.

    With no dtype, arrays keep their own, and Python numbers become float32 or int32 as in
    TensorFlow. Floats may be rounded, but a conversion that would change an integer is refused.
    """
    if type(value) is np.ndarray:
        array, dtype = value, dtype or dtypes.of_numpy(value.dtype)
    elif (
        (plain := _PLAIN_TYPES.get(type(value))) and (dtype or plain) is plain and _is_modest(value)
    ):
        return np.array(value, plain.numpy), plain
    else:
        check_unmasked(value)
        # numpy's own strings drop trailing NULs, and each takes as much room as the longest.
        array = _natural(value, object if isinstance(_first(value), str | bytes) else None)
    dtype = (_own_dtype(value, array) if dtype is None else dtype).base
    if dtype.is_handle:
        if array.dtype != object or any(isinstance(x, bytes | str) for x in array.flat):
            raise _mismatch(value, dtype)
        return array, dtype
    if dtype is dtypes.string:
        return _strings(array if array.dtype == object else _natural(value, object)), dtype
    if array.dtype == dtype.numpy:
        return array, dtype
    if array.dtype == object and array.size and not isinstance(array.flat[0], str | bytes):
        # Numbers, as a data frame may leave them.
        value = array.tolist()
        array = _natural(value)
    is_exact = not (dtype.is_floating or dtype.is_complex)
    if array.dtype == object or (is_exact and _may_have_rounded(value, array)):
        return _one_by_one(value, dtype).reshape(array.shape), dtype
    kind = array.dtype.kind
    if array.size and (kind in "SUTMm" or (kind == "c" and not dtype.is_complex)):
        raise _mismatch(value, dtype)
    if kind == "V":
        dtypes.of_numpy(array.dtype)  # It tells ml_dtypes' numbers from records, which it refuses.
    with np.errstate(all="ignore"):
        converted = array.astype(dtype.numpy)
        if is_exact and array.size and (changed := converted != array).any():
            raise _changed(array[changed].flat[0], dtype)
    return converted, dtype


def read_only(array: Array) -> Array:
    array.flags.writeable = False
    return array


def boxed(value: object) -> Array:
    """A scalar tensor that holds one string, resource or variant."""
    array = np.empty((), object)
    array[()] = value
    return array


def check_unmasked(value: Any) -> None:
    """numpy would hand over the values that lie under the mask."""
    if "numpy.ma" not in sys.modules:  # Then there are no masked arrays.
        return
    if isinstance(value, list | tuple):
        kinds = set(map(type, value))
        if any(issubclass(kind, list | tuple | np.ma.MaskedArray) for kind in kinds):
            for item in value:
                check_unmasked(item)
    elif isinstance(value, np.ma.MaskedArray) and np.ma.is_masked(value):
        raise InvalidArgumentError(
            "cannot convert an array with masked elements to a tensor, which has no mask",
            hint="Pass array.filled(value), and array.mask as a tensor of its own if it is needed.",
        )


def _natural(value: Any, numpy_dtype: Any = None) -> Array:
    try:
        return np.asarray(value, numpy_dtype)
    except ValueError:
        raise InvalidArgumentError(_RAGGED) from None


def _is_modest(number: float) -> bool:
    """Whether a value clearly fits in 32 bits. Most operands do, and the full checks are slow."""
    return not number or 1e-30 < abs(number) < 2**31


def _first(value: Any) -> Any:
    while isinstance(value, list | tuple) and value:
        value = value[0]
    return value


def _own_dtype(value: Any, array: Array) -> DType:
    source, first = dtypes.of_numpy(array.dtype), _first(value)
    if hasattr(first, "dtype"):
        return source
    if source is dtypes.int64:
        return dtypes.int32 if (array.astype(np.int32) == array).all() else source
    is_overlong = array.dtype == object and isinstance(first, int | float)
    if is_overlong or (isinstance(first, int) and _may_have_rounded(value, array)):
        is_whole = all(isinstance(x, numbers.Integral) for x in np.asarray(value, object).flat)
        return dtypes.int64 if is_whole else dtypes.float32
    return dtypes.float32 if source is dtypes.float64 else source


def _may_have_rounded(value: Any, array: Array) -> bool:
    """Whether numpy may have rounded a list's integers.

    numpy takes floats for a list whose numbers share no integer type.
    """
    is_suspect = array.dtype == np.float64 and not hasattr(value, "dtype")
    return is_suspect and bool((abs(array) >= _FLOAT64_EXACT_BELOW).any())


def _one_by_one(value: Any, dtype: DType) -> Array:
    """Convert long integers, fractions and decimals, which no array holds exactly."""
    items = np.asarray(value, object).ravel().tolist()
    items = [x.item() if isinstance(x, np.generic) else x for x in items]
    wide: Any = complex if dtype.is_complex else float if dtype.is_floating else int
    for index, item in enumerate(items):
        if not issubclass(type(item), numbers.Number):
            raise _mismatch(item, dtype)
        try:
            items[index] = wide(item)
            if wide is int and int(np.array(items[index], dtype.numpy)) != item:
                raise ValueError
        except (ArithmeticError, TypeError, ValueError):
            raise _changed(item, dtype) from None
    with np.errstate(all="ignore"):
        return np.array(items, dtype.numpy)


def _strings(array: Array) -> Array:
    if all(type(item) is bytes for item in array.flat):
        return array
    result = np.empty(array.size, object)
    result[:] = [_as_bytes(item) for item in array.flat]
    return result.reshape(array.shape)


def _as_bytes(item: Any) -> bytes:
    if isinstance(item, str):
        try:
            return item.encode("utf-8", "surrogateescape")
        except UnicodeEncodeError:
            raise InvalidArgumentError(f"{item!r:.60} holds half of a character") from None
    if isinstance(item, bytes | bytearray):
        return bytes(item)
    if hasattr(item, "__array__") and np.asarray(item).dtype == object and not np.ndim(item):
        return _as_bytes(np.asarray(item)[()])
    if isinstance(item, list | tuple):
        raise InvalidArgumentError(_RAGGED)
    raise InvalidArgumentError(f"cannot convert {item!r:.60} to a tensor of strings or numbers")


def _mismatch(value: Any, dtype: DType) -> Error:
    is_array = isinstance(value, np.ndarray)
    described = f"{dtypes.of_numpy(value.dtype)} values" if is_array else f"{value!r:.60}"
    return InvalidArgumentError(f"cannot convert {described} to {dtype}")


def _changed(number: Any, dtype: DType) -> Error:
    is_endless = isinstance(number, int) and number.bit_length() > 128  # Python may not print it.
    described = f"an integer of {number.bit_length()} bits" if is_endless else number
    return InvalidArgumentError(f"cannot convert {described} to {dtype} without changing it")
