"""A Session's plans, of which it keeps a bounded number."""

from __future__ import annotations

import zlib
from collections.abc import Hashable
from typing import Any

MAX_PLANS = 256
MAX_RECURRING_PLANS = 4096


class PlanCache:
    """When full, it evicts the less recently used of two plans that are picked at random.

    That keeps busy plans, as evicting the least recently used would. But that rule misses every
    time once requests cycle through one plan too many, and this one only now and then.
    It grows by one whenever an evicted plan is needed again, so requests that recur all come to
    fit, up to a larger bound, and requests that are made only once never make it grow.
    Any thread may call `get`. The other methods need the owner's lock.
    """

    def __init__(self) -> None:
        self._entries: dict[Hashable, list[Any]] = {}  # A plan, and the clock at its last use.
        self._clock = 0  # It counts additions.
        self._capacity = MAX_PLANS
        self._evicted: dict[int, None] = {}  # The hashes of their keys, oldest first.

    def get(self, key: Hashable) -> Any:
        if (entry := self._entries.get(key)) is None:
            return None
        entry[1] = self._clock
        return entry[0]

    def add(self, key: Hashable, plan: Any) -> None:
        if hash(key) in self._evicted:
            del self._evicted[hash(key)]
            self._capacity = min(self._capacity + 1, MAX_RECURRING_PLANS)
        if len(self._entries) >= self._capacity:
            keys = list(self._entries)
            # A hash of the clock is random enough, and makes runs repeatable.
            first, step = divmod(zlib.crc32(b"%d" % self._clock), len(keys) - 1)
            pair = keys[first % len(keys)], keys[(first + step + 1) % len(keys)]
            victim = min(pair, key=lambda x: self._entries[x][1])
            del self._entries[victim]
            self._evicted[hash(victim)] = None
            if len(self._evicted) > MAX_RECURRING_PLANS:
                del self._evicted[next(iter(self._evicted))]
        self._entries[key] = [plan, self._clock]
        self._clock += 1

    def clear(self) -> None:
        self._entries.clear()
