"""`opweave.monitoring`: user-defined and built-in metrics."""

from . import built_in as built_in
from .metrics import (
    Counter,
    CounterCell,
    Gauge,
    GaugeCell,
    Sampler,
    SamplerCell,
    Snapshot,
    collect,
    exponential_buckets,
)
from .prometheus import PrometheusCollector

__all__ = [
    "Counter",
    "CounterCell",
    "Gauge",
    "GaugeCell",
    "PrometheusCollector",
    "Sampler",
    "SamplerCell",
    "Snapshot",
    "collect",
    "exponential_buckets",
]


def __dir__() -> list[str]:
    return __all__
