"""Make native code crash as soon as it reads or writes outside a buffer.

Each input, output and temporary buffer gets pages of its own, between two that cannot be touched.
"""

import contextlib
import ctypes
import math
import mmap
from types import SimpleNamespace
from unittest import mock

import numpy as np

from opweave.backends.native import arena, program

_PAGE = mmap.PAGESIZE
_libc = ctypes.CDLL(None)


class _Layout(int):
    """The size of a block of memory, with the offsets of its buffers and its forbidden pages."""

    def __new__(cls, sizes, at_end):
        starts, guards = [], [0]
        for size in sizes:
            first = guards[-1] + _PAGE
            guards.append(first + -(-size // _PAGE) * _PAGE)
            starts.append(guards[-1] - size if at_end else first)
        layout = super().__new__(cls, guards[-1] + _PAGE)
        layout.starts, layout.guards = starts, guards
        return layout

    def allocate(self):
        try:
            block = np.frombuffer(mmap.mmap(-1, self), np.uint8)
        except OSError:
            raise MemoryError from None
        block.fill(0xFF)  # NaN, which shows in any result that was read before it was written.
        for guard in self.guards:
            address = ctypes.c_void_p(block.ctypes.data + guard)
            assert _libc.mprotect(address, ctypes.c_size_t(_PAGE), 0) == 0
        return block


@contextlib.contextmanager
def guarded(at_end):
    """A buffer can touch only one of its guards: the one after it, or else the one before it."""

    def block_of(size):
        layout = _Layout([size], at_end)
        return layout.allocate()[layout.starts[0] :][:size]

    def empty(shape, dtype):
        return block_of(math.prod(shape) * dtype.itemsize).view(dtype).reshape(shape)

    def copy(array):
        result = empty(array.shape, array.dtype)
        result[...] = array
        return result

    def plan_arena(launches, external):
        buffers = list(arena.plan_arena(launches, external)[0])
        layout = _Layout([arena.aligned_size(buffer.nbytes) for buffer in buffers], at_end)
        return dict(zip(buffers, layout.starts, strict=True)), layout

    def aligned_bytes(count):
        return count.allocate() if isinstance(count, _Layout) else block_of(count)

    numpy = SimpleNamespace(**{**vars(np), "empty": empty, "ascontiguousarray": copy})
    with mock.patch.multiple(program, np=numpy, plan_arena=plan_arena, aligned_bytes=aligned_bytes):
        yield
