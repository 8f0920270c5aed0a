"""The memory of constants, which all programs of the process share."""

from __future__ import annotations

import hashlib
import weakref
from collections.abc import Callable, Iterable, Sequence

import numpy as np

from ...graph.operation import Operation
from ...graph.rewrites.folding import literal_of
from ...schemas import paging
from ...schemas.concurrency import no_fork
from . import cache, jit
from .arena import aligned_bytes, aligned_size
from .memory import Array, Buffer, Recipe, View

_LARGE_BYTES = 32 << 10  # Smaller constants are not worth sharing.
_PAGED_OUT_BYTES = 16 << 20  # Less is not worth a file.
_BYTES_PER_TRIM = 16 << 20

_shared: weakref.WeakValueDictionary[bytes, Array] = weakref.WeakValueDictionary()
"""By the digest of their bytes, so it does not matter which plan or model they came from."""


def gather(buffers: Iterable[Buffer], check: Callable[[], None]) -> dict[Buffer, Array]:
    """Find or compute each constant. `check` is called between them, and may raise.

    New ones lie in one block, in the order given, so a kernel can prefetch those that follow.
    """
    recipes = {buffer: buffer.contents for buffer in buffers if buffer.contents is not None}
    sizes = {contents: aligned_size(buffer.nbytes) for buffer, contents in recipes.items()}
    is_large = sum(sizes.values()) >= _PAGED_OUT_BYTES
    if is_large:
        jit.release_llvm()
    rest, untrimmed = _reserve(sum(sizes.values())), 0
    arrays: dict[Callable[[], Array], Array] = {}
    for contents, size in sizes.items():
        check()
        with no_fork.lock:  # Transforming weights may call BLAS.
            array = np.ascontiguousarray(contents())
        recipe = contents if isinstance(contents, Recipe) and size >= _LARGE_BYTES else None
        if recipe and recipe.function is getattr:
            arrays[contents] = array  # A tensor of the graph, such as a table, is read in place.
            continue
        data = array.reshape(-1).view(np.uint8)
        key = hashlib.sha256(data.data).digest() if size >= _LARGE_BYTES else b""
        if (stored := _shared.get(key)) is None:
            if is_large and recipe and recipe.is_rarely_read and size >= paging.MIN_BYTES:
                stored = np.frombuffer(paging.Pages(data.size), np.uint8)
                stored[...] = data
                _page_out([stored])
            elif (
                (pages := paging.pages_of(array))
                and not pages.is_paged_out
                and size >= _PAGED_OUT_BYTES
            ):
                stored = data
            else:
                stored, rest = rest[: data.size], rest[size:]
                stored[...] = data
            if key:
                _shared[key] = stored
        arrays[contents] = stored
        if (untrimmed := untrimmed + size) >= _BYTES_PER_TRIM:
            paging.trim()
            untrimmed = 0
    return {buffer: arrays[contents] for buffer, contents in recipes.items()}


def release_originals(weights: Sequence[Array], operations: Iterable[Operation]) -> None:
    """Page out weights that are about to be repacked. Tables stay, since gathers read them."""
    gathered = [literal_of(op.inputs[0]) for op in operations if op.type.startswith("Gather")]
    tables = {id(paging.pages_of(x.array)) for x in gathered if x and x.dtype.is_floating}
    weights = [x for x in weights if id(paging.pages_of(x)) not in tables]
    if sum(array.nbytes for array in weights) >= _PAGED_OUT_BYTES:
        _page_out(weights)


def release_tables(tables: Iterable[View]) -> None:
    """Page out tables that have packed copies."""
    large = {x.buffer.contents for x in tables if x.buffer.nbytes >= _PAGED_OUT_BYTES}
    if large:
        _page_out([contents() for contents in large if contents])


def _page_out(arrays: Iterable[Array]) -> None:
    if folder := cache.private_directory():
        paging.page_out(arrays, folder)


def _reserve(size: int) -> Array:
    """Only the pages that are written take memory."""
    if size < _LARGE_BYTES:
        return aligned_bytes(size)
    return np.frombuffer(paging.Pages(size), np.uint8)
