"""The built-in metrics. Hot paths only increment a counter, which is read on collection."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from ..schemas import activity
from .metrics import Counter


class _BuiltInCounter(Counter):
    def __init__(
        self, name: str, description: str, counts: Mapping[str, activity.Tally], label: str = ""
    ) -> None:
        self._counts = counts
        super().__init__(f"/opweave/{name}", description, [label] if label else [])

    def values(self) -> dict[tuple[str, ...], Any]:
        counts = dict(self._counts)
        return {(key,) if self.labels else (): count.value for key, count in counts.items()}


METRICS = (
    _BuiltInCounter("session_runs", "Runs of Sessions", {"": activity.session_runs}),
    _BuiltInCounter("plans", "Plans that Sessions made", {"": activity.plans}),
    _BuiltInCounter(
        "plan_cache_hits", "Requests that reused a plan", {"": activity.plan_cache_hits}
    ),
    _BuiltInCounter("traces", "Traces of Python functions", {"": activity.traces}),
    _BuiltInCounter(
        "trace_cache_hits", "Calls that reused a trace", {"": activity.trace_cache_hits}
    ),
    _BuiltInCounter("compilations", "Plans given to a back end", activity.compilations, "backend"),
)
