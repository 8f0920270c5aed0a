"""DLPack capsules for arrays in host memory.

numpy makes and consumes the capsules, and so manages their lifetime. This adds what it lacks:
bfloat16 and the 8-bit floats, which pass through it as unsigned integers, and checks on imports.
"""

from __future__ import annotations

import ctypes
import math
import sys
from types import SimpleNamespace
from typing import Any

import numpy as np

from . import dtypes
from .arrays import read_only
from .dtypes import Array, DType
from .errors import InvalidArgumentError
from .shapes import MAX_RANK

HOST = (1, 0)
"""DLPack's device type and id for the CPU."""
HOST_TYPES = (1, 3, 11, 13)
"""With the pinned and managed memory of CUDA and ROCm, which the CPU can read."""
_VERSION = (1, 0)
_UNSIGNED = 1
_CODES = {
    dtypes.bfloat16: 4,
    dtypes.float8_e4m3b11fnuz: 9,
    dtypes.float8_e4m3fn: 10,
    dtypes.float8_e4m3fnuz: 11,
    dtypes.float8_e5m2: 12,
    dtypes.float8_e5m2fnuz: 13,
}
# Where the DLTensor lies in what each kind of capsule points to.
_OFFSETS = {b"dltensor": 0, b"dltensor_versioned": 16 + 2 * ctypes.sizeof(ctypes.c_void_p)}

_name_of = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(
    ("PyCapsule_GetName", ctypes.pythonapi)
)
_pointer_of = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


class _DLTensor(ctypes.Structure):
    _fields_ = (
        ("data", ctypes.c_void_p),
        ("device_type", ctypes.c_int32),
        ("device_id", ctypes.c_int32),
        ("rank", ctypes.c_int32),
        ("code", ctypes.c_uint8),
        ("bits", ctypes.c_uint8),
        ("lanes", ctypes.c_uint16),
        ("sizes", ctypes.POINTER(ctypes.c_int64)),
        ("strides", ctypes.POINTER(ctypes.c_int64)),
        ("byte_offset", ctypes.c_uint64),
    )


class _Memory:
    """Bytes that numpy can view. They stay valid while `owner` lives, and each view holds it."""

    def __init__(self, address: int, size: int, owner: object) -> None:
        self.owner = owner
        self.__array_interface__ = {"data": (address, False), "shape": (size,), "typestr": "|u1"}


def bytes_at(address: int, size: int, owner: object) -> Array:
    return np.asarray(_Memory(address, size, owner))


def header_of(capsule: Any) -> _DLTensor:
    name = _name_of(capsule) if type(capsule).__name__ == "PyCapsule" else None
    if name in (b"used_dltensor", b"used_dltensor_versioned"):
        raise InvalidArgumentError("the DLPack capsule has already been consumed")
    if name not in _OFFSETS:
        raise InvalidArgumentError(f"{capsule!r:.60} is no DLPack capsule, and has no __dlpack__")
    address = _pointer_of(capsule, name)
    if _OFFSETS[name] and (major := ctypes.c_uint32.from_address(address).value) > _VERSION[0]:
        raise InvalidArgumentError(f"the capsule is of DLPack {major}, which is too new")
    return _DLTensor.from_address(address + _OFFSETS[name])


def export_array(array: Array, dtype: DType, **options: Any) -> Any:
    """A capsule that shares the memory of a row-major array."""
    if dtype.is_quantized or (array.dtype.type.__module__ != "numpy" and dtype not in _CODES):
        raise _ExportError(f"DLPack cannot carry a tensor of dtype {dtype}")
    # A fresh view has regular strides, and may be writable whatever the array's own flags are.
    view = bytes_at(array.ctypes.data, array.nbytes, array)
    view = view.view(f"u{array.itemsize}" if dtype in _CODES else array.dtype).reshape(array.shape)
    # Older consumers cannot be told that memory is read-only, and numpy would refuse them.
    view.flags.writeable = tuple(options.get("max_version") or ()) < _VERSION
    capsule = view.__dlpack__(**options)
    if dtype in _CODES:
        header_of(capsule).code = _CODES[dtype]
    return capsule


def import_array(source: Any) -> tuple[Array, DType]:
    """A read-only view of a capsule, or of an object that has `__dlpack__`."""
    capsule = _capsule_of(source) if hasattr(source, "__dlpack__") else source
    header = header_of(capsule)
    _check_layout(header)
    code = header.code
    special = next((dtype for dtype, known in _CODES.items() if known == code), None)
    if special and special.numpy.itemsize * 8 == header.bits:
        header.code = _UNSIGNED
    try:
        array = np.from_dlpack(SimpleNamespace(__dlpack__=lambda **options: capsule))
    except (BufferError, RuntimeError, ValueError) as error:
        if _name_of(capsule) in _OFFSETS:  # It is still its producer's.
            header.code = code
        raise InvalidArgumentError(f"cannot import the DLPack tensor: {error}") from None
    array = array.view(special.numpy) if special else array
    return read_only(array), dtypes.of_numpy(array.dtype)


def _capsule_of(source: Any) -> Any:
    try:
        try:
            return source.__dlpack__(max_version=_VERSION)
        except TypeError:  # It is older than that keyword.
            return source.__dlpack__()
    except (BufferError, RuntimeError) as error:
        raise InvalidArgumentError(
            f"the {type(source).__name__} is not exported: {error}"
        ) from error


def _check_layout(header: _DLTensor) -> None:
    if header.device_type not in HOST_TYPES:
        raise InvalidArgumentError(
            f"no device holds the memory of DLPack device type {header.device_type}"
        )
    if not 0 <= header.rank <= MAX_RANK:
        raise InvalidArgumentError(f"a DLPack tensor cannot have rank {header.rank}")
    sizes = header.sizes[: header.rank]
    if min(sizes, default=0) < 0 or math.prod(filter(None, sizes)) * header.bits > sys.maxsize * 8:
        raise InvalidArgumentError(f"a DLPack tensor cannot have the sizes {sizes}")
    strides = header.strides[: header.rank] if header.strides and all(sizes) else []
    if any(sizes[i] > 1 and x != math.prod(sizes[i + 1 :]) for i, x in enumerate(strides)):
        raise InvalidArgumentError(
            f"a DLPack tensor must be compact and row-major, but sizes {sizes} have the strides "
            f"{strides}",
            hint="Make a contiguous copy first.",
        )


class _ExportError(InvalidArgumentError, BufferError):
    """A tensor cannot be exported. It is also a BufferError, as DLPack prescribes."""
