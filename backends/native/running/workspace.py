"""The memory that runs work in: kept from run to run, and given back after a rare large one."""

from __future__ import annotations

import collections
import ctypes

from ..arena import aligned_bytes
from ..launch import ARENA_BASE, FIRST_EXTERNAL_BASE
from .threads import available_threads

_ALWAYS_KEPT_BYTES = 16 << 20
_REMEMBERED_RUNS = 8
_MAX_SLACK = 4


class Workspace:
    """The memory of one run at a time."""

    def __init__(self, size: int, external_count: int) -> None:
        self.size, self._arena = size, aligned_bytes(size)
        self.frame = (ctypes.c_int64 * (FIRST_EXTERNAL_BASE + external_count))()
        self.frame[ARENA_BASE] = self._arena.ctypes.data
        self.address = ctypes.addressof(self.frame)


class Workspaces:
    """Those of one region, for all of its shapes."""

    def __init__(self, external_count: int) -> None:
        self._external_count = external_count
        self._idle: list[Workspace] = []
        self._needs: collections.deque[int] = collections.deque(maxlen=_REMEMBERED_RUNS)

    def take(self, size: int) -> Workspace:
        try:
            if (workspace := self._idle.pop()).size >= size:
                return workspace
            del workspace  # Before its successor is made.
        except IndexError:
            pass
        return Workspace(size, self._external_count)

    def give_back(self, workspace: Workspace, used: int) -> None:
        """Keep it, unless it is far larger than the runs before this one have needed."""
        is_kept = not self._idle or len(self._idle) < available_threads()
        if workspace.size > _ALWAYS_KEPT_BYTES:
            is_kept &= workspace.size <= _MAX_SLACK * max(self._needs.copy(), default=used)
        self._needs.append(used)
        if is_kept:
            self._idle.append(workspace)
