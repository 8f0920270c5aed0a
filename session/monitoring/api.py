"""`opweave.monitoring`: metrics of one's own, and opweave's."""

from . import built_in as built_in
from .metrics import Counter, Gauge, Sampler, collect, exponential_buckets
from .prometheus import PrometheusCollector

__all__ = ["Counter", "Gauge", "PrometheusCollector", "Sampler", "collect", "exponential_buckets"]
