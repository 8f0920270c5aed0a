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

from opweave.backends.native import arena, program, region
from opweave.backends.native.running import workspace
from opweave.backends.native.sizes import any_open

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
        """With open sizes, the buffers are where the program would put them."""
        offsets, size = arena.plan_arena(launches, external)
        if any_open(buffer.size for buffer in offsets):
            return offsets, size
        layout = _Layout([arena.aligned_size(buffer.nbytes) for buffer in offsets], at_end)
        size = 2 * len(layouts) + 1  # It only names the layout: no real size is odd.
        layouts[size] = layout
        return dict(zip(offsets, layout.starts, strict=True)), size

    def take(workspaces, size):
        block = layouts[size].allocate() if size in layouts else block_of(size)
        with mock.patch.object(workspace, "aligned_bytes", lambda _: block):
            return workspace.Workspace(size, workspaces._external_count)

    layouts = {}
    numpy = SimpleNamespace(**{**vars(np), "empty": empty, "ascontiguousarray": copy})
    with (
        mock.patch.object(region, "np", numpy),
        mock.patch.object(program, "plan_arena", plan_arena),
        mock.patch.object(workspace.Workspaces, "take", take),
    ):
        yield
