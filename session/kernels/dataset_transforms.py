"""Datasets that select, repeat, join or cache the elements of others."""

from __future__ import annotations

import logging
from typing import Any

from ...opdefs.kernels import Site
from ...schemas import dtypes
from ...schemas.attrs import attr_bytes
from ...schemas.dtypes import Array
from ...schemas.errors import (
    CancelledError,
    DeadlineExceededError,
    Error,
    FailedPreconditionError,
    InvalidArgumentError,
    PermissionDeniedError,
)
from ...schemas.shapes import SCALAR
from .datasets import (
    AUTOTUNE,
    INFINITE,
    UNKNOWN_SIZE,
    Cursor,
    Dataset,
    Element,
    checked,
    cursor_over,
    dataset_op,
    positive,
)
from .handles import kept

_TUNING = (
    *("AssertNextDataset", "BytesProducedStatsDataset", "LatencyStatsDataset", "SleepDataset"),
    *("MaxIntraOpParallelismDataset", "NonSerializableDataset", "PrivateThreadPoolDataset"),
    *("SetStatsAggregatorDataset", "ThreadPoolDataset"),
)


@dataset_op(*_TUNING, *(f"Experimental{name}" for name in _TUNING))
@dataset_op("AssertPrevDataset", "FinalizeDataset", "ModelDataset", "RewriteDataset")
@dataset_op("OptimizeDataset", "OptimizeDatasetV2", "OptionsDataset", "PrefetchDataset")
def _unchanged(
    input_dataset: Dataset, buffer_size: int = 0, serialized_options: str = ""
) -> Dataset:
    """The ops that tune or measure a pipeline, and leave its elements as they are."""
    if buffer_size < AUTOTUNE:
        raise InvalidArgumentError(f"needs a buffer_size of -1 or more, but got {buffer_size}")
    options = attr_bytes(serialized_options)
    return Dataset(input_dataset.start, input_dataset.cardinality, options=options)


@dataset_op("ChooseFastestDataset", "ExperimentalChooseFastestDataset")
def _first(input_datasets: list[Dataset]) -> Dataset:
    return _unchanged(input_datasets[0])


@dataset_op("TakeDataset")
def _take(input_dataset: Dataset, count: int) -> Dataset:
    if count < 0:
        return _unchanged(input_dataset)

    def start() -> Cursor:
        source, left = input_dataset.start(), count

        def pull() -> Element | None:
            nonlocal left
            element = source() if left else None
            left = 0 if element is None else left - 1
            return element

        return pull

    size = input_dataset.cardinality
    return Dataset(start, count if size == INFINITE or not count else min(size, count))


def _strided(dataset: Dataset, first: int, step: int, least: int = 0) -> Cursor:
    """Every `step`th element from `first` on, of a dataset that must have `least` elements."""
    source, skips, seen = dataset.start(), first, 0

    def pull() -> Element | None:
        nonlocal skips, seen
        while (element := source()) is not None:
            seen, skips = seen + 1, skips - 1
            if skips < 0:
                skips = step - 1
                while seen < least and source() is not None:
                    seen, skips = seen + 1, skips - 1
                break
        if seen < least:
            raise InvalidArgumentError(f"cannot make {least} shards from {seen} elements")
        return element

    return pull


@dataset_op("SkipDataset")
def _skip(input_dataset: Dataset, count: int) -> Dataset:
    size = input_dataset.cardinality
    if count < 0:
        return Dataset(lambda: cursor_over(()), size if size < 0 else 0)
    return Dataset(
        lambda: _strided(input_dataset, count, 1), size if size < 0 else max(0, size - count)
    )


@dataset_op("ShardDataset")
def _shard(input_dataset: Dataset, num_shards: int, index: int, require_non_empty: bool) -> Dataset:
    if not 0 <= index < positive(num_shards, "num_shards"):
        raise InvalidArgumentError(f"needs an index in [0, {num_shards}), but got {index}")
    size = input_dataset.cardinality
    return Dataset(
        lambda: _strided(input_dataset, index, num_shards, num_shards * require_non_empty),
        size if size < 0 else len(range(index, size, num_shards)),
    )


@dataset_op("RepeatDataset")
def repeated(input_dataset: Dataset, count: int) -> Dataset:
    def start() -> Cursor:
        source: Cursor | None = None
        left, is_empty = count, True

        def pull() -> Element | None:
            nonlocal source, left, is_empty
            while left:
                if source is None:
                    source, is_empty = input_dataset.start(), True
                if (element := source()) is not None:
                    is_empty = False
                    return element
                source, left = None, 0 if is_empty and count < 0 else left - 1
            return None

        return pull

    size = input_dataset.cardinality
    if not (count and size):
        return Dataset(start, 0)
    return Dataset(start, INFINITE if count < 0 else size if size < 0 else size * count)


@dataset_op("ConcatenateDataset")
def _concatenate(input_dataset: Dataset, another_dataset: Dataset) -> Dataset:
    if input_dataset.types != another_dataset.types:
        raise InvalidArgumentError(f"cannot join {input_dataset} and {another_dataset}")

    def start() -> Cursor:
        source, rest = input_dataset.start(), [another_dataset]

        def pull() -> Element | None:
            nonlocal source
            while (element := source()) is None and rest:
                source = rest.pop().start()
            return element

        return pull

    sizes = input_dataset.cardinality, another_dataset.cardinality
    if min(sizes) >= 0:
        return Dataset(start, sum(sizes))
    return Dataset(start, INFINITE if INFINITE in sizes else UNKNOWN_SIZE)


@dataset_op("ZipDataset")
def _zip(input_datasets: list[Dataset]) -> Dataset:
    def start() -> Cursor:
        sources = [dataset.start() for dataset in input_datasets]

        def pull() -> Element | None:
            joined: list[Array] = []
            errors = []
            for source in sources:
                try:
                    element = source()
                except Error as error:  # The others advance too, to stay in step.
                    errors.append(error)
                    continue
                if element is None:
                    sources.clear()
                joined += element or ()
            if errors:
                raise errors[0]
            return joined if sources else None

        return pull

    sizes = [x.cardinality for x in input_datasets if x.cardinality != INFINITE]
    return Dataset(start, min(sizes, default=INFINITE))


@dataset_op("DirectedInterleaveDataset", "ExperimentalDirectedInterleaveDataset")
def _directed(
    selector_input_dataset: Dataset,
    data_input_datasets: list[Dataset],
    stop_on_empty_dataset: bool = False,
) -> Dataset:
    count = len(data_input_datasets)

    def start() -> Cursor:
        select = selector_input_dataset.start()
        sources = dict(enumerate(dataset.start() for dataset in data_input_datasets))

        def pull() -> Element | None:
            while sources and (choice := select()) is not None:
                index = int(checked(choice, [dtypes.int64], [SCALAR])[0])
                if not 0 <= index < count:
                    raise InvalidArgumentError(f"cannot select dataset {index} of {count}")
                if index in sources and (element := sources[index]()) is not None:
                    return element
                sources.pop(index, None)
                if stop_on_empty_dataset:
                    sources.clear()
            return None

        return pull

    is_endless = any(x.cardinality == INFINITE for x in data_input_datasets)
    return Dataset(start, INFINITE if is_endless else UNKNOWN_SIZE)


class MemoryCache:
    elements: list[Element] | None = None
    """They are set once a pass has reached the end."""


@dataset_op("CacheDataset", "CacheDatasetV2")
def _cache(input_dataset: Dataset, cache: object = None) -> Dataset:
    """A cache that names a file is kept in memory too."""
    store = cache if isinstance(cache, MemoryCache) else MemoryCache()

    def start() -> Cursor:
        if store.elements is not None:
            return cursor_over(store.elements)
        source, seen = input_dataset.start(), list[Element]()

        def pull() -> Element | None:
            if (element := source()) is not None:
                seen.append(list(map(kept, element)))
            if store.elements is None and (element is None or len(seen) == size):
                store.elements = seen
            return element

        return pull

    size = input_dataset.cardinality
    return Dataset(start, size)


@dataset_op("UniqueDataset", "ExperimentalUniqueDataset")
def _unique(input_dataset: Dataset) -> Dataset:
    if input_dataset.types not in ((dtypes.int32,), (dtypes.int64,), (dtypes.string,)):
        raise InvalidArgumentError(f"needs one int32, int64 or string, but got {input_dataset}")

    def start() -> Cursor:
        source, seen = input_dataset.start(), set[Any]()

        def pull() -> Element | None:
            while (element := source()) is not None:
                if (key := (element[0].shape, *element[0].ravel().tolist())) not in seen:
                    seen.add(key)
                    break
            return element

        return pull

    return Dataset(start)


@dataset_op("IgnoreErrorsDataset", "ExperimentalIgnoreErrorsDataset")
def _ignore_errors(site: Site, input_dataset: Dataset, log_warning: bool) -> Dataset:
    def start() -> Cursor:
        source = input_dataset.start()

        def pull() -> Element | None:
            while True:
                try:
                    return source()
                except (CancelledError, DeadlineExceededError, PermissionDeniedError):
                    raise  # These are not the data's fault.
                except Error as error:
                    if log_warning:
                        logging.getLogger("opweave").warning("%r ignores: %s", site.name, error)

        return pull

    return Dataset(start)


@dataset_op("AssertCardinalityDataset")
def _assert_cardinality(input_dataset: Dataset, cardinality: int) -> Dataset:
    def start() -> Cursor:
        source, seen = input_dataset.start(), 0

        def pull() -> Element | None:
            nonlocal seen
            element = source()
            seen += element is not None
            if seen != cardinality if element is None else 0 <= cardinality < seen:
                expected = "endless" if cardinality == INFINITE else cardinality
                found = seen if element is None else f"at least {seen}"
                raise FailedPreconditionError(f"expects {expected} elements, but found {found}")
            return element

        return pull

    return Dataset(start, cardinality)
