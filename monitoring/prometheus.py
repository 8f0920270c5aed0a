"""Exports the metrics to prometheus_client."""

from __future__ import annotations

import itertools
import re
from collections.abc import Iterator
from typing import Any

from ..schemas.errors import import_extra
from ..schemas.public import public
from .metrics import Snapshot, collect

# The names that a family claims. A gauge is an info metric once it holds a string.
_SUFFIXES = {
    "counter": ("", "_total", "_created"),
    "sampler": ("", "_bucket", "_count", "_sum", "_created"),
}
_GAUGE_SUFFIXES = ("", "_info")


@public("__init__")
class PrometheusCollector:
    """Pass one to `prometheus_client.REGISTRY.register`, to export every live metric.

    '/opweave/plans' becomes `opweave_plans_total`. A gauge of strings becomes an info metric, with
    the string as its label `value`.
    """

    def __init__(self) -> None:
        self._core = import_extra("prometheus_client.core", "prometheus")

    def describe(self) -> list[Any]:
        """Describe no metric in advance, since the set of metrics changes."""
        return []

    def collect(self) -> Iterator[Any]:
        snapshots = collect()
        taken: set[str] = set()
        for name, snapshot in snapshots.items():
            suffixes = _SUFFIXES.get(snapshot.kind, _GAUGE_SUFFIXES)
            stem = _allowed(name)
            if snapshot.kind == "counter":  # The client would remove it, and add it to samples.
                stem = re.sub(r"(?<=.)(_total)+$", "", stem)
            while not taken.isdisjoint(names := [stem + suffix for suffix in suffixes]):
                stem += "_"
            taken.update(names)
            yield self._family(stem, snapshot)

    def _family(self, name: str, snapshot: Snapshot) -> Any:
        core, cells = self._core, snapshot.cells
        *labels, value_label = _distinct([*snapshot.labels, "value"], taken="le")
        if snapshot.kind == "sampler":
            family = core.HistogramMetricFamily(name, snapshot.description, labels=labels)
            for values, histogram in cells.items():
                limits = [*map(repr, histogram.bucket_limit[:-1]), "+Inf"]
                totals = itertools.accumulate(histogram.bucket)
                family.add_metric(values, list(zip(limits, totals, strict=True)), histogram.sum)
        elif any(isinstance(value, str) for value in cells.values()):
            family = core.InfoMetricFamily(name, snapshot.description, labels=labels)
            for values, text in cells.items():
                family.add_metric(values, {value_label: text})
        else:
            kind = (
                core.CounterMetricFamily if snapshot.kind == "counter" else core.GaugeMetricFamily
            )
            family = kind(name, snapshot.description, labels=labels)
            for values, number in cells.items():
                family.add_metric(values, float(number))
        return family

    def __repr__(self) -> str:
        return "PrometheusCollector()"


def _allowed(name: str) -> str:
    return re.sub(r"^(?=\d|$)", "_", re.sub(r"[^A-Za-z0-9]+", "_", name).strip("_"))


def _distinct(names: list[str], taken: str = "") -> list[str]:
    """Convert names to distinct ones that Prometheus allows."""
    result: list[str] = []
    for name in names:
        fit = _allowed(name)
        while fit in result or fit == taken:
            fit += "_"
        result.append(fit)
    return result
