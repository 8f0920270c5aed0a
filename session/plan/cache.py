"""A Session's plans, of which it keeps a bounded number."""

from __future__ import annotations

import zlib
from collections.abc import Hashable
from typing import Any

MAX_PLANS = 256


class PlanCache:
    """When full, it evicts the less recently used of two plans that are picked at random.

    That keeps busy plans, as evicting the least recently used would. But that rule misses every
    time once requests cycle through one plan too many, and this one only now and then.
    Any thread may call `get`. The other methods need the owner's lock.
    """

    def __init__(self) -> None:
        self._entries: dict[Hashable, list[Any]] = {}  # A plan, and the clock at its last use.
        self._clock = 0  # It counts additions.

    def get(self, key: Hashable) -> Any:
        if (entry := self._entries.get(key)) is None:
            return None
        entry[1] = self._clock
        return entry[0]

    def add(self, key: Hashable, plan: Any) -> None:
        if len(self._entries) >= MAX_PLANS:
            keys = list(self._entries)
            # A hash of the clock is random enough, and makes runs repeatable.
            first, step = divmod(zlib.crc32(b"%d" % self._clock), len(keys) - 1)
            pair = keys[first % len(keys)], keys[(first + step + 1) % len(keys)]
            del self._entries[min(pair, key=lambda x: self._entries[x][1])]
        self._entries[key] = [plan, self._clock]
        self._clock += 1

    def clear(self) -> None:
        self._entries.clear()
