"""The profiler: times ops, calls and user-defined spans."""

from __future__ import annotations

import collections
import contextlib
import json
import os
from collections.abc import Iterator
from time import perf_counter_ns
from typing import Any

from ..schemas import activity
from ..schemas.activity import Recording, Span
from ..schemas.concurrency import Lock
from ..schemas.errors import AlreadyExistsError, InvalidArgumentError, UnavailableError
from ..schemas.files import as_path, replacing
from ..schemas.public import public
from ..session.access import PathLike

__all__ = ["Profile", "Span", "profile", "span", "start", "stop"]

_MAX_SPANS = 1_000_000
_running: Profile | None = None
_lock = Lock()


@public("spans table save")
class Profile:
    """The spans of all threads. Printing it gives its `table`."""

    def __init__(self, recording: Recording) -> None:
        self._recording, self._start_ns = recording, perf_counter_ns()

    @property
    def spans(self) -> list[Span]:
        """The spans in order of their start, timed from the start of the profile."""
        spans = [x._replace(start_ns=x.start_ns - self._start_ns) for x in self._recording.spans]
        return sorted(spans, key=lambda span: (span.start_ns, -span.duration_ns))

    def table(self, rows: int = 20) -> str:
        """A table of the slowest spans by name. Own time excludes nested spans."""
        totals: dict[tuple[str, str], list[int]] = collections.defaultdict(lambda: [0, 0, 0])
        for span, own in _with_own_time(self.spans):
            entry = totals[span.name, span.category]
            entry[:] = entry[0] + own, entry[1] + span.duration_ns, entry[2] + 1
        ranked = sorted(totals.items(), key=lambda item: -item[1][0])
        whole = sum(own for own, _, _ in totals.values()) or 1
        lines = [f"{'own':>6} {'own ms':>10} {'total ms':>10} {'count':>8}  {'kind':<8} name"]
        for (name, category), (own, total, count) in ranked[:rows]:
            figures = f"{own / whole:6.1%} {own / 1e6:10.3f} {total / 1e6:10.3f} {count:8}"
            lines.append(f"{figures}  {category:<8} {name if name.isprintable() else repr(name)}")
        if len(ranked) > rows:
            lines.append(f"and {len(ranked) - rows} more names")
        if dropped := self._recording.dropped.value:
            lines.append(f"{dropped} later spans were dropped, beyond max_spans")
        return "\n".join(lines)

    def save(self, path: PathLike) -> None:
        """Write a trace in Chrome's JSON format, which Perfetto opens."""
        process = os.getpid()
        events: list[dict[str, Any]] = [
            {
                "ph": "M",
                "pid": process,
                "tid": thread,
                "name": "thread_name",
                "args": {"name": name},
            }
            for thread, name in self._recording.thread_names.items()
        ]
        for span in self.spans:
            event = {"ph": "X", "pid": process, "tid": span.thread, "cat": span.category}
            event |= {"name": span.name, "ts": span.start_ns / 1e3, "dur": span.duration_ns / 1e3}
            events.append({**event, "args": {"detail": span.detail}} if span.detail else event)
        with replacing(as_path(path)) as file:
            file.write(json.dumps({"traceEvents": events, "displayTimeUnit": "ns"}).encode())

    def __repr__(self) -> str:
        return f"<Profile of {len(self._recording.spans)} spans>"

    def __str__(self) -> str:
        return self.table()


def start(level: int = activity.OPS, *, max_spans: int = _MAX_SPANS) -> Profile:
    """Record the spans up to a level: 1 has calls, runs, traces and compiling, and 2 adds ops."""
    global _running
    _check_level(level)
    with _lock:
        if _running is not None:
            raise AlreadyExistsError("a profiler is already running")
        recording = Recording(level, max_spans)
        _running = Profile(recording)
        activity.recording = recording
        return _running


def stop() -> Profile:
    """End the running profile, and return it."""
    global _running
    with _lock:
        if _running is None:
            raise UnavailableError("no profiler is running")
        finished, _running, activity.recording = _running, None, None
    return finished


@contextlib.contextmanager
def profile(level: int = activity.OPS, *, max_spans: int = _MAX_SPANS) -> Iterator[Profile]:
    """Profile a `with` block."""
    started = start(level, max_spans=max_spans)
    try:
        yield started
    finally:
        if _running is started:
            stop()


def span(name: str, *, level: int = activity.CALLS) -> Any:
    """Time a `with` block, or each call of a function that it decorates, while a profiler runs."""
    _check_level(level)
    return activity.span(str(name), "user", level)


def _check_level(level: int) -> None:
    if not isinstance(level, int) or level < 0:
        raise InvalidArgumentError(f"a level is an integer from 0 up, not {level!r:.60}")


def _with_own_time(spans: list[Span]) -> Iterator[tuple[Span, int]]:
    own = [span.duration_ns for span in spans]
    enclosing: dict[int, list[tuple[int, int]]] = collections.defaultdict(list)
    for index, span in enumerate(spans):
        stack, end = enclosing[span.thread], span.start_ns + span.duration_ns
        while stack and stack[-1][1] < end:
            stack.pop()
        if stack:
            own[stack[-1][0]] -= span.duration_ns
        stack.append((index, end))
    return zip(spans, own, strict=True)
