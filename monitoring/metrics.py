"""Counters, gauges and samplers, with a cell for each tuple of label values."""

from __future__ import annotations

import bisect
import itertools
import math
import numbers
import operator
import sys
import weakref
from collections.abc import Iterable, Mapping
from typing import Any, ClassVar, Generic, NamedTuple, TypeVar

from ..schemas import protos
from ..schemas.concurrency import Lock
from ..schemas.errors import AlreadyExistsError, InvalidArgumentError
from ..schemas.public import public

C = TypeVar("C", bound="Cell")

_LARGEST = sys.float_info.max
_metrics: weakref.WeakValueDictionary[str, Metric[Any]] = weakref.WeakValueDictionary()
_lock = Lock()


class Cell:
    def __init__(self) -> None:
        self._lock = Lock()

    @property
    def value(self) -> Any:
        raise NotImplementedError

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {' '.join(repr(self.value).split())}>"


class Snapshot(NamedTuple):
    """One metric at one moment."""

    kind: str
    """'counter', 'gauge' or 'sampler'."""
    description: str
    labels: tuple[str, ...]
    cells: Mapping[tuple[str, ...], Any]
    """The value for each tuple of label values."""


@public("__init__ name description labels cell delete")
class Metric(Generic[C]):
    """The base of all metrics. Its name is reserved until it is deleted or garbage-collected."""

    kind: ClassVar[str]

    def __init__(self, name: str, description: str = "", labels: Iterable[str] = ()) -> None:
        self.name = name
        """Unique in the process, such as '/shop/requests'."""
        self.description = description
        """What it measures."""
        self.labels = (labels,) if isinstance(labels, str) else tuple(labels)
        """The names of the labels that tell its cells apart."""
        if not all(isinstance(text, str) and text for text in (name, *self.labels)):
            raise InvalidArgumentError("a metric's name and labels are strings that are not empty")
        if len(set(self.labels)) < len(self.labels):
            raise InvalidArgumentError(f"the metric {name!r} repeats a label: {self.labels}")
        self._cells: dict[tuple[str, ...], C] = {}
        with _lock:
            if _metrics.setdefault(name, self) is not self:
                raise AlreadyExistsError(f"there is already a metric named {name!r}")

    def cell(self, *values: str) -> C:
        """The cell for these label values, which is made on first use."""
        if len(values) != len(self.labels) or not all(isinstance(x, str) for x in values):
            raise InvalidArgumentError(
                f"the metric {self.name!r} needs a string for each of {list(self.labels)}, "
                f"but got {list(values)!r:.80}"
            )
        return self._cells.get(values) or self._cells.setdefault(values, self._new_cell())

    def delete(self) -> None:
        """Stop reporting it, and free its name."""
        with _lock:
            if _metrics.get(self.name) is self:
                del _metrics[self.name]

    def values(self) -> dict[tuple[str, ...], Any]:
        return {labels: cell.value for labels, cell in self._cells.copy().items()}

    def _new_cell(self) -> C:
        raise NotImplementedError

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.name!r}>"


@public("value increment")
class CounterCell(Cell):
    """The sum for one tuple of label values."""

    _total = 0

    @property
    def value(self) -> int:
        """The sum so far."""
        return self._total

    def increment(self, by: int = 1) -> None:
        """Add an integer that is not negative."""
        if not isinstance(by, numbers.Integral) or by < 0:
            raise InvalidArgumentError(f"a counter rises by integers from 0 up, not by {by!r:.60}")
        with self._lock:
            self._total += operator.index(by)


class Counter(Metric[CounterCell]):
    """Sums that start at 0 and only rise."""

    kind = "counter"

    def _new_cell(self) -> CounterCell:
        return CounterCell()


@public("value set")
class GaugeCell(Cell):
    """The value for one tuple of label values."""

    def __init__(self, holds: type) -> None:
        self._holds, self._value = holds, holds()

    @property
    def value(self) -> Any:
        """The last value that was set."""
        return self._value

    def set(self, value: int | str | bool) -> None:
        """Replace the value by another of the type that the gauge holds."""
        plain = value.item() if hasattr(value, "item") and not getattr(value, "ndim", 1) else value
        if type(plain) is not self._holds:
            raise InvalidArgumentError(
                f"a gauge of {self._holds.__name__} cannot hold {value!r:.60}"
            )
        self._value = plain


class Gauge(Metric[GaugeCell]):
    """The last value that was set. It `holds` int, str or bool, and starts at 0, '' or False."""

    kind = "gauge"

    def __init__(
        self, name: str, description: str = "", labels: Iterable[str] = (), *, holds: type = int
    ) -> None:
        if holds not in (int, str, bool):
            raise InvalidArgumentError(f"a gauge holds int, str or bool, not {holds!r:.60}")
        self.holds = holds
        super().__init__(name, description, labels)

    def _new_cell(self) -> GaugeCell:
        return GaugeCell(self.holds)


@public("value add")
class SamplerCell(Cell):
    """The histogram for one tuple of label values."""

    def __init__(self, limits: tuple[float, ...]) -> None:
        super().__init__()
        self._limits, self._counts = limits, [0] * len(limits)
        self._min, self._max, self._sum, self._sum_squares = _LARGEST, -_LARGEST, 0.0, 0.0

    @property
    def value(self) -> protos.HistogramProto:
        """A snapshot of the histogram."""
        with self._lock:
            return protos.HistogramProto(
                min=self._min,
                max=self._max,
                num=sum(self._counts),
                sum=self._sum,
                sum_squares=self._sum_squares,
                bucket_limit=self._limits,
                bucket=self._counts,
            )

    def add(self, sample: float) -> None:
        """Count a number in its bucket."""
        if not isinstance(sample, numbers.Real) or math.isnan(sample):
            raise InvalidArgumentError(f"a sampler takes numbers, not {sample!r:.60}")
        sample = float(sample)
        index = min(bisect.bisect_right(self._limits, sample), len(self._limits) - 1)
        with self._lock:
            self._counts[index] += 1
            self._min, self._max = min(self._min, sample), max(self._max, sample)
            self._sum += sample
            self._sum_squares += sample * sample


class Sampler(Metric[SamplerCell]):
    """Histograms. `buckets` has their rising upper limits, to which the largest double is added.

    A sample that equals a limit falls in the next bucket.
    """

    kind = "sampler"

    def __init__(
        self,
        name: str,
        description: str = "",
        labels: Iterable[str] = (),
        *,
        buckets: Iterable[float],
    ) -> None:
        limits = [limit for limit in buckets if limit != _LARGEST] + [_LARGEST]
        is_numeric = all(isinstance(limit, numbers.Real) for limit in limits)
        if not (is_numeric and all(a < b for a, b in itertools.pairwise(limits))):
            raise InvalidArgumentError(f"the buckets of {name!r} need finite limits that rise")
        self.limits = tuple(map(float, limits))
        super().__init__(name, description, labels)

    def _new_cell(self) -> SamplerCell:
        return SamplerCell(self.limits)


def exponential_buckets(scale: float, growth: float, count: int) -> list[float]:
    """`count` limits, from `scale` on, each `growth` times the one before."""
    if not (scale > 0 and growth > 1 and count > 0):
        raise InvalidArgumentError("exponential buckets need scale > 0, growth > 1 and count > 0")
    return list(itertools.accumulate([scale] + [growth] * (count - 1), operator.mul))


def collect() -> dict[str, Snapshot]:
    """Every live metric, by name."""
    with _lock:
        metrics = sorted(_metrics.items())
    return {name: Snapshot(x.kind, x.description, x.labels, x.values()) for name, x in metrics}
