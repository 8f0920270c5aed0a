"""opweave's own metrics. Its hot paths only tick a tally, which is read when someone collects."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from ..schemas import activity
from .metrics import Counter


class _Tallied(Counter):
    def __init__(
        self, name: str, description: str, tallies: Mapping[str, activity.Tally], label: str = ""
    ) -> None:
        self._tallies = tallies
        super().__init__(f"/opweave/{name}", description, [label] if label else [])

    def values(self) -> dict[tuple[str, ...], Any]:
        tallies = dict(self._tallies)
        return {(key,) if self.labels else (): tally.value for key, tally in tallies.items()}


METRICS = (
    _Tallied("session_runs", "Runs of Sessions", {"": activity.session_runs}),
    _Tallied("plans", "Plans that Sessions made", {"": activity.plans}),
    _Tallied("plan_cache_hits", "Requests that reused a plan", {"": activity.plan_cache_hits}),
    _Tallied("traces", "Traces of Python functions", {"": activity.traces}),
    _Tallied("trace_cache_hits", "Calls that reused a trace", {"": activity.trace_cache_hits}),
    _Tallied("compilations", "Plans given to a back end", activity.compilations, "backend"),
)
