"""Zero-copy tensors over DLPack and buffer memory, which opweave only reads."""

from __future__ import annotations

import weakref
from collections.abc import Callable
from typing import Any

import numpy as np

from ..graph.seam import current_handler
from ..graph.tensor import EagerTensor
from ..schemas import dlpack
from ..schemas.arrays import read_only
from ..schemas.dtypes import DTypeLike, as_dtype
from ..schemas.errors import InvalidArgumentError
from ..schemas.shapes import ShapeLike, as_shape
from .devices.protocol import call_hook


def from_dlpack(source: Any) -> EagerTensor:
    """A tensor that shares the memory of a DLPack capsule, or of an object with `__dlpack__`.

    The memory must be compact and row-major, and must not change while the tensor is in use.
    """
    place = source.__dlpack_device__() if hasattr(source, "__dlpack_device__") else dlpack.HOST
    if place[0] not in dlpack.HOST_TYPES:
        for device in getattr(current_handler().destination, "devices", ()):
            if device.dlpack_device == tuple(place):
                return call_hook(device, "from_dlpack", source)
        raise InvalidArgumentError(f"no device holds the memory of DLPack device {tuple(place)}")
    return EagerTensor(*dlpack.import_array(source))


class _BufferOwner:
    """Kept alive by every array that views the buffer."""


def _release_buffer(views: list[Any], release: Callable[[], object] | None) -> None:
    views.clear()  # The callback may close the buffer, which it cannot while an array views it.
    if release is not None:
        release()


def from_buffer(
    buffer: Any, dtype: DTypeLike, shape: ShapeLike, *, release: Callable[[], object] | None = None
) -> EagerTensor:
    """A tensor that shares a contiguous buffer: bytes, a memory map or a ctypes array, say.

    `release` is called once, when no tensor or array uses the memory any more.
    """
    dtype, shape = as_dtype(dtype), as_shape(shape)
    if dtype.numpy.hasobject or dtype.is_ref or shape.size is None:
        raise InvalidArgumentError(f"a buffer cannot hold {dtype}{shape}")
    try:
        given = np.frombuffer(buffer, np.uint8)
    except (TypeError, ValueError, BufferError) as error:
        raise InvalidArgumentError(f"needs a contiguous buffer: {error}") from None
    if (size := shape.size * dtype.numpy.itemsize) != given.size:
        raise InvalidArgumentError(f"{dtype}{shape} takes {size} bytes, but got {given.size}")
    owner = _BufferOwner()
    array = dlpack.bytes_at(given.ctypes.data, size, owner).view(dtype.numpy).reshape(shape.sizes)
    # At exit the memory may still be in use.
    weakref.finalize(owner, _release_buffer, [given], release).atexit = False
    return EagerTensor(read_only(array), dtype)
