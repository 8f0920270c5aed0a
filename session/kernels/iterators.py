"""Iterators, and the other ops that consume a dataset."""

from __future__ import annotations

import itertools
import os
import weakref
from collections.abc import Sequence
from typing import Any

import numpy as np

from ...opdefs.effects import Effect
from ...opdefs.facts import Fact
from ...opdefs.kernels import Site, kernel
from ...opdefs.rules import shape_rule
from ...opdefs.variants import OptionalValue, held
from ...schemas import dtypes, record_files
from ...schemas.arrays import boxed
from ...schemas.attrs import FunctionRef
from ...schemas.concurrency import Lock
from ...schemas.dtypes import Array, DType
from ...schemas.errors import (
    FailedPreconditionError,
    InvalidArgumentError,
    NotFoundError,
    OutOfRangeError,
)
from ...schemas.files import replacing
from ...schemas.shapes import SCALAR, Shape
from .dataset_transforms import MemoryCache
from .datasets import Closure, Cursor, Dataset, Element, checked, described, take
from .handles import locked, shared
from .hash_tables import StaticTable
from .stacking import stack

Types = tuple[DType, ...]
Shapes = tuple[Shape, ...]
_ITERATES = Effect.WRITES_RESOURCE | Effect.CALLS_FUNCTIONS
_NAMED = ("Iterator", "IteratorV2")
_ANONYMOUS = ("AnonymousIterator", "AnonymousIteratorV3")
_FROM_STRING = ("IteratorFromStringHandle", "IteratorFromStringHandleV2")
_GET_DEVICE = ("IteratorGetDevice", "ExperimentalIteratorGetDevice")
_CARDINALITY = ("DatasetCardinality", "ExperimentalDatasetCardinality")
_TO_FILE = ("DatasetToTFRecord", "ExperimentalDatasetToTFRecord")
_WRAPPERS = ("WrapDatasetVariant", "UnwrapDatasetVariant")
_DELETERS = (
    "DeleteIterator",
    "DeleteMemoryCache",
    "DeleteSeedGenerator",
    "DeleteRandomSeedGenerator",
)
_DUMMIES = (
    *("DummyMemoryCache", "DummySeedGenerator"),
    *("ThreadPoolHandle", "ExperimentalThreadPoolHandle", "StatsAggregatorHandle"),
    *("StatsAggregatorHandleV2", "ExperimentalStatsAggregatorHandle"),
)


class Iterator:
    def __init__(self, types: Types, shapes: Shapes) -> None:
        self.types, self.shapes = types, shapes
        self.cursor: Cursor | None = None
        self.lock = Lock()
        self.token = os.urandom(16).hex().encode()
        """Its string handle."""

    def check_fits(self, types: Types, shapes: Shapes) -> None:
        """Empty types or shapes claim nothing."""
        are_alike = all(map(Shape.is_compatible_with, self.shapes, shapes))
        if (types and types != self.types) or not are_alike:
            ours = described(self.types, self.shapes)
            raise InvalidArgumentError(f"the iterator gives {ours}, not {described(types, shapes)}")

    def restart(self, dataset: Dataset) -> None:
        self.check_fits(dataset.types, dataset.shapes)
        self.cursor = dataset.start()

    def next(self, site: Site) -> Element | None:
        with locked(self.lock, site):
            if (pull := self.cursor) is None:
                raise FailedPreconditionError(
                    "the iterator is not initialized", hint="Run its MakeIterator node first."
                )
            return pull()


@shape_rule(*_NAMED, *_ANONYMOUS, *_FROM_STRING, *_GET_DEVICE, *_CARDINALITY, *_TO_FILE)
@shape_rule(*_WRAPPERS, *_DELETERS, *_DUMMIES, "OneShotIterator", "MakeIterator", "GetOptions")
@shape_rule("IteratorToStringHandle", "IteratorGetNextAsOptional", "InitializeTableFromDataset")
def _scalars(*inputs: Fact) -> Shape:
    for fact in inputs:
        fact.shape.with_rank(0)
    return SCALAR


@shape_rule("AnonymousIteratorV2", "AnonymousMemoryCache")
def _handle_and_deleter() -> tuple[Shape, Shape]:
    return SCALAR, SCALAR


@shape_rule("IteratorGetNext", "IteratorGetNextSync", "DatasetToSingleElement")
@shape_rule("GetElementAtIndex", "ReduceDataset")
def _element_shapes(*inputs: Any, output_shapes: Shapes) -> list[Shape]:
    _scalars(*(x for x in inputs if isinstance(x, Fact)))
    return list(output_shapes)


@kernel(*_NAMED, effects=Effect.CREATES_RESOURCE)
def _iterator(*, site: Site, output_types: Types, output_shapes: Shapes) -> Array:
    iterator = shared(site, Iterator, lambda: Iterator(output_types, output_shapes))
    iterator.check_fits(output_types, output_shapes)
    return boxed(iterator)


@kernel(*_ANONYMOUS, effects=Effect.CREATES_RESOURCE)
def _anonymous(*, output_types: Types, output_shapes: Shapes) -> Array:
    return boxed(Iterator(output_types, output_shapes))


@kernel("AnonymousIteratorV2", effects=Effect.CREATES_RESOURCE)
def _with_deleter(*, output_types: Types, output_shapes: Shapes) -> list[Array]:
    return [boxed(Iterator(output_types, output_shapes))] * 2


@kernel("AnonymousMemoryCache", effects=Effect.CREATES_RESOURCE)
def _memory_cache() -> list[Array]:
    return [boxed(MemoryCache())] * 2


@kernel(*_DUMMIES, effects=Effect.CREATES_RESOURCE)
def _dummy() -> Array:
    """A handle to nothing. The dataset that takes it makes its own state, or needs none."""
    return boxed(object())


@kernel(*_DELETERS, effects=Effect.WRITES_RESOURCE)
def _delete(handle: Array, deleter: Array) -> None:
    """A resource is freed with its last handle, but an iterator can close its files now."""
    if isinstance(iterator := handle.item(), Iterator):
        iterator.cursor = None


@kernel("OneShotIterator")
def _one_shot(
    *, site: Site, dataset_factory: FunctionRef, output_types: Types, output_shapes: Shapes
) -> Array:
    handle = _iterator(site=site, output_types=output_types, output_shapes=output_shapes)
    if (iterator := handle.item()).cursor is None:
        with locked(iterator.lock, site):
            if iterator.cursor is None:
                iterator.restart(Closure(site, dataset_factory).dataset())
    return handle


@kernel("MakeIterator", effects=Effect.WRITES_RESOURCE)
def _make_iterator(dataset: Array, iterator: Array) -> None:
    held(iterator, Iterator).restart(held(dataset, Dataset))


@kernel("IteratorGetNext", "IteratorGetNextSync", effects=_ITERATES)
def _get_next(handle: Array, *, site: Site, output_types: Types, output_shapes: Shapes) -> Element:
    if (element := held(handle, Iterator).next(site)) is None:
        raise OutOfRangeError("End of sequence")
    return checked(element, output_types, output_shapes)


@kernel("IteratorGetNextAsOptional", effects=_ITERATES)
def _get_optional(
    handle: Array, *, site: Site, output_types: Types, output_shapes: Shapes
) -> Array:
    if (element := held(handle, Iterator).next(site)) is None:
        return boxed(OptionalValue())
    return boxed(OptionalValue(checked(element, output_types, output_shapes), output_types))


def _by_token(site: Site) -> weakref.WeakValueDictionary[bytes, Iterator]:
    return site.runtime.resources.get(_by_token, weakref.WeakValueDictionary)


@kernel("IteratorToStringHandle", effects=Effect.READS_RESOURCE)
def _to_string(handle: Array, *, site: Site) -> Array:
    iterator = held(handle, Iterator)
    _by_token(site)[iterator.token] = iterator
    return boxed(iterator.token)


@kernel(*_FROM_STRING, effects=Effect.CREATES_RESOURCE)
def _from_string(token: Array, *, site: Site, output_types: Types, output_shapes: Shapes) -> Array:
    if (iterator := _by_token(site).get(token.item())) is None:
        raise NotFoundError(f"{token.item()!r:.60} is not the handle of an iterator here")
    iterator.check_fits(output_types, output_shapes)
    return boxed(iterator)


@kernel(*_GET_DEVICE, effects=Effect.READS_RESOURCE)
def _get_device(handle: Array, *, site: Site) -> Array:
    held(handle, Iterator)
    return boxed(str(site.runtime.device).encode())


@kernel(*_CARDINALITY, needs_runtime=True)
def _cardinality(dataset: Array) -> Array:
    return np.array(min(held(dataset, Dataset).cardinality, 2**63 - 1), np.int64)


@kernel("GetOptions", needs_runtime=True)
def _get_options(dataset: Array) -> Array:
    return boxed(held(dataset, Dataset).options)


@kernel(*_WRAPPERS, needs_runtime=True)
def _wrap(dataset: Array) -> Array:
    return boxed(held(dataset, Dataset))


@kernel("DatasetToSingleElement", effects=_ITERATES)
def _single_element(dataset: Array, *, output_types: Types, output_shapes: Shapes) -> Element:
    if len(elements := take(held(dataset, Dataset).start(), 2)) != 1:
        found = "more" if elements else "none"
        raise InvalidArgumentError(f"needs a dataset of one element, but it has {found}")
    return checked(elements[0], output_types, output_shapes)


@kernel("GetElementAtIndex", effects=_ITERATES)
def _element_at(
    handle: Array, index: Array, *, output_types: Types, output_shapes: Shapes
) -> Element:
    dataset, at = held(handle, Dataset), int(index)
    if (count := dataset.cardinality) < 0:
        raise FailedPreconditionError("needs a dataset whose size is known and finite")
    found = list(itertools.islice(dataset, at, at + 1)) if 0 <= at < count else []
    if not found:
        raise OutOfRangeError(f"needs an index in [0, {count}), but got {index}")
    return checked(found[0], output_types, output_shapes)


@kernel("ReduceDataset")
def _reduce(
    dataset: Array,
    initial: list[Array],
    captured: list[Array],
    *,
    site: Site,
    f: FunctionRef,
    output_types: Types,
    output_shapes: Shapes,
) -> Element:
    function = Closure(site, f, captured)
    state: Element = initial
    for element in held(dataset, Dataset):
        state = function(*state, *element)
    return checked(state, output_types, output_shapes)


@kernel("InitializeTableFromDataset", effects=Effect.INITIALIZES_TABLE | _ITERATES)
def _initialize_table(handle: Array, dataset: Array) -> None:
    table = held(handle, StaticTable)
    if not table.is_initialized:
        types: Sequence[DType] = table.key_dtype, table.value_dtype
        pairs = [checked(x, types, [SCALAR] * 2) for x in held(dataset, Dataset)]
        if not pairs:
            raise InvalidArgumentError("cannot initialize a table from an empty dataset")
        table.load(*map(stack, zip(*pairs, strict=True)))


@kernel(*_TO_FILE, effects=Effect.WRITES_FILE | _ITERATES)
def _to_tf_record(dataset: Array, name: Array, compression: Array, *, site: Site) -> None:
    record_files.check_compression(compression.item())
    packer = record_files.compressor(compression.item()) if compression.item() else None
    with replacing(site.runtime.files.for_writing(name.item())) as file:
        for element in held(dataset, Dataset):
            (text,) = checked(element, [dtypes.string], [SCALAR])
            record = record_files.as_tf_record(text.item())
            file.write(packer.compress(record) if packer else record)
        file.write(packer.flush() if packer else b"")
