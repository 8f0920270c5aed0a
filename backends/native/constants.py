"""The memory of constants, which all programs of the process share."""

from __future__ import annotations

import hashlib
import mmap
import weakref
from collections.abc import Callable, Iterable

import numpy as np

from ...schemas.concurrency import no_fork
from .arena import aligned_bytes, aligned_size
from .memory import Array, Buffer, Recipe

_LARGE_BYTES = 32 << 10  # Smaller constants are not worth sharing.

_shared: weakref.WeakValueDictionary[bytes, Array] = weakref.WeakValueDictionary()
"""By the digest of their bytes, so it does not matter which plan or model they came from."""


def gather(buffers: Iterable[Buffer], check: Callable[[], None]) -> dict[Buffer, Array]:
    """Find or compute each constant. `check` is called between them, and may raise.

    New ones lie in one block, in the order given, so a kernel can prefetch those that follow.
    """
    recipes = {buffer: buffer.contents for buffer in buffers if buffer.contents is not None}
    sizes = {contents: aligned_size(buffer.nbytes) for buffer, contents in recipes.items()}
    rest = _reserve(sum(sizes.values()))
    arrays: dict[Callable[[], Array], Array] = {}
    for contents, size in sizes.items():
        check()
        with no_fork.lock:  # Transforming weights may call BLAS.
            array = np.ascontiguousarray(contents())
        data, key = array.reshape(-1).view(np.uint8), b""
        if size >= _LARGE_BYTES and isinstance(contents, Recipe) and contents.function is getattr:
            arrays[contents] = array  # A tensor of the graph, such as a table, is read in place.
            continue
        if size >= _LARGE_BYTES:
            key = hashlib.sha256(data.data).digest()
        if (stored := _shared.get(key)) is None:
            stored, rest = rest[: data.size], rest[size:]
            stored[...] = data
            if key:
                _shared[key] = stored
        arrays[contents] = stored
    return {buffer: arrays[contents] for buffer, contents in recipes.items()}


def _reserve(size: int) -> Array:
    """Only the pages that are written take memory."""
    if size < _LARGE_BYTES:
        return aligned_bytes(size)
    block = mmap.mmap(-1, size, access=mmap.ACCESS_COPY)
    if hasattr(mmap, "MADV_HUGEPAGE"):
        block.madvise(mmap.MADV_HUGEPAGE)
    return np.frombuffer(block, np.uint8)
