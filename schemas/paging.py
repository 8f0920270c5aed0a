"""Large read-only arrays that can leave memory, and that the system reads back when they are used.

`page_out` writes them to a file that has no name, and maps that over the same addresses. So arrays
and views stay valid, other threads may go on reading them, and no other program can change them.
"""

from __future__ import annotations

import contextlib
import ctypes
import functools
import mmap
import os
import weakref
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np

from .concurrency import Lock, import_module
from .dtypes import Array

MIN_BYTES = 256 << 10
_MAP_FIXED = 0x10  # On Linux, macOS and the BSDs.
_FREE_SPACE_PER_BYTE = 8

_paged_out: dict[weakref.ref[Pages], None] = {}
_lock = Lock()


class Pages(mmap.mmap):
    """Private memory that is handed out by the page, and takes room only once it is written."""

    is_paged_out = False

    def __new__(cls, size: int) -> Pages:
        try:
            pages = super().__new__(cls, -1, size, access=mmap.ACCESS_COPY)
        except OSError:
            raise MemoryError from None
        if hasattr(mmap, "MADV_HUGEPAGE") and size >= 4 << 20:
            with contextlib.suppress(OSError):  # The kernel may lack huge pages.
                pages.madvise(mmap.MADV_HUGEPAGE)
        return pages


def pages_of(array: Array) -> Pages | None:
    owner: object = array
    while isinstance(owner, np.ndarray | memoryview):
        owner = owner.obj if isinstance(owner, memoryview) else owner.base
    return owner if isinstance(owner, Pages) else None


def page_out(arrays: Iterable[Array], folder: Path) -> None:
    """Move those that lie in `Pages` to the folder's disk. If that fails, they stay as they are."""
    if os.name != "posix":
        return
    with _lock, contextlib.suppress(OSError):
        blocks = dict.fromkeys(x for x in map(pages_of, arrays) if x and not x.is_paged_out)
        disk = os.statvfs(folder)
        if not 0 < _FREE_SPACE_PER_BYTE * sum(map(len, blocks)) < disk.f_bavail * disk.f_frsize:
            return
        with import_module("tempfile").TemporaryFile(dir=folder) as file:
            for block in blocks:
                offset = file.seek(-file.tell() % mmap.PAGESIZE, os.SEEK_CUR)
                file.write(block)
                file.flush()
                _map_over(block, file.fileno(), offset)
                block.is_paged_out = True
                _paged_out[weakref.ref(block, _paged_out.pop)] = None


def trim() -> None:
    """Let go of the pages that have been read back since they were paged out.

    Repacking also leaves many large blocks free, which glibc would keep for the thread that did it.
    """
    if _paged_out and (malloc_trim := getattr(ctypes.CDLL(None), "malloc_trim", None)):
        malloc_trim(ctypes.c_size_t(0))
    for reference in _paged_out.copy():
        if (block := reference()) is not None:
            with contextlib.suppress(OSError):  # The process may have locked its memory.
                block.madvise(mmap.MADV_DONTNEED)


def release_code(address: int) -> None:
    """Let go of the machine code of the library that holds an address. Only Linux lists it."""
    with contextlib.suppress(OSError), Path("/proc/self/maps").open("rb") as regions:
        for line in regions:
            span, access, *_ = line.split()
            start, stop = (int(end, 16) for end in span.split(b"-"))
            if start <= address < stop and access == b"r-xp":
                ends = ctypes.c_void_p(start), ctypes.c_size_t(stop - start)
                ctypes.CDLL(None).madvise(*ends, mmap.MADV_DONTNEED)


@functools.cache
def _system_mmap() -> Any:
    """Python's own cannot be given an address."""
    address, number = ctypes.c_void_p, ctypes.c_int
    arguments = address, ctypes.c_size_t, number, number, number, ctypes.c_long
    return ctypes.CFUNCTYPE(address, *arguments, use_errno=True)(("mmap", ctypes.CDLL(None)))


def _map_over(block: Pages, descriptor: int, offset: int) -> None:
    address = np.frombuffer(block, np.uint8).ctypes.data
    access, flags = mmap.PROT_READ | mmap.PROT_WRITE, mmap.MAP_PRIVATE | _MAP_FIXED
    if _system_mmap()(address, len(block), access, flags, descriptor, offset) != address:
        raise OSError(ctypes.get_errno(), "cannot map a file")
