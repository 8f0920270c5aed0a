"""Counters and spans that every layer records, for the metrics and the profiler."""

from __future__ import annotations

import collections
import contextlib
import itertools
import threading
from collections.abc import Iterator
from time import perf_counter_ns
from typing import NamedTuple

from .concurrency import Lock

CALLS, OPS = 1, 2
"""The levels of opweave's own spans."""


class Tally:
    """A lock-free counter."""

    def __init__(self) -> None:
        self.tick = itertools.count().__next__
        self._reads = 0
        self._lock = Lock()

    @property
    def value(self) -> int:
        with self._lock:  # The only way to read the count also raises it.
            self._reads += 1
            return self.tick() - self._reads + 1


session_runs, plans, plan_cache_hits, traces, trace_cache_hits = (Tally() for _ in range(5))
compilations: dict[str, Tally] = collections.defaultdict(Tally)
"""By back end."""


class Span(NamedTuple):
    """A timed interval on one thread."""

    name: str
    category: str
    thread: int
    start_ns: int
    duration_ns: int
    detail: str = ""
    """The node or the device, where there is one."""


class Recording:
    def __init__(self, level: int, max_spans: int) -> None:
        self.level, self._max_spans = level, max_spans
        self.spans: list[Span] = []
        self.thread_names: dict[int, str] = {}
        self.dropped = Tally()

    def add(self, name: str, category: str, start_ns: int, detail: str = "") -> None:
        """A span of this thread's that ends now."""
        duration, thread = perf_counter_ns() - start_ns, threading.get_native_id()
        if len(self.spans) >= self._max_spans:
            self.dropped.tick()
            return
        if thread not in self.thread_names:
            self.thread_names[thread] = threading.current_thread().name
        self.spans.append(Span(name, category, thread, start_ns, duration, detail))


recording: Recording | None = None
"""That of the profiler, while it runs. Hot paths test this before they call `span`."""


@contextlib.contextmanager
def span(name: str, category: str, level: int = CALLS, detail: str = "") -> Iterator[None]:
    began_in, start = recording, perf_counter_ns()
    try:
        yield
    finally:
        if began_in is not None and began_in is recording and level <= began_in.level:
            began_in.add(name, category, start, detail)
