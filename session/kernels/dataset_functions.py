"""Datasets that apply functions to elements. Their parallel versions run in order here."""

from __future__ import annotations

import functools
from collections.abc import Callable

import numpy as np

from ...opdefs.kernels import Site
from ...opdefs.rules import checked_kernel
from ...schemas import dtypes, machine
from ...schemas.arrays import boxed
from ...schemas.attrs import FunctionRef, attr_bytes
from ...schemas.dtypes import Array, DType
from ...schemas.errors import InvalidArgumentError, OutOfRangeError
from ...schemas.shapes import Shape
from .dataset_batches import batched
from .datasets import (
    AUTOTUNE,
    UNKNOWN_SIZE,
    Closure,
    Cursor,
    Dataset,
    Element,
    check_types,
    cursor_over,
    dataset_op,
    of_elements,
    positive,
)


def _mapping(dataset: Dataset, function: Callable[..., Element], is_exact: bool) -> Cursor:
    """Unless the count `is_exact`, a function may end the dataset with an OutOfRangeError."""
    source = dataset.start()

    def pull() -> Element | None:
        if (element := source()) is None:
            return None
        try:
            return function(*element)
        except OutOfRangeError as error:
            if is_exact:  # A caller would take it for the end.
                raise InvalidArgumentError(f"its function failed: {error.message}") from None
            return None

    return pull


@dataset_op("MapDataset", "ParallelMapDataset", "ParallelMapDatasetV2")
def _map(
    site: Site,
    input_dataset: Dataset,
    other_arguments: list[Array],
    f: FunctionRef,
    preserve_cardinality: bool,
) -> Dataset:
    function = Closure(site, f, other_arguments)
    return Dataset(
        lambda: _mapping(input_dataset, function, preserve_cardinality),
        input_dataset.cardinality if preserve_cardinality else UNKNOWN_SIZE,
    )


@dataset_op("MapAndBatchDataset", "ExperimentalMapAndBatchDataset")
def _map_and_batch(
    site: Site,
    input_dataset: Dataset,
    other_arguments: list[Array],
    batch_size: int,
    drop_remainder: bool,
    f: FunctionRef,
    preserve_cardinality: bool,
) -> Dataset:
    mapped = _map(site, input_dataset, other_arguments, f, preserve_cardinality)
    return batched(mapped, batch_size, drop_remainder)


@dataset_op("ScanDataset", "ExperimentalScanDataset")
def _scan(
    site: Site,
    input_dataset: Dataset,
    initial_state: list[Array],
    other_arguments: list[Array],
    f: FunctionRef,
    preserve_cardinality: bool,
) -> Dataset:
    function = Closure(site, f, other_arguments)

    def start() -> Cursor:
        state = list(initial_state)

        def step(*element: Array) -> Element:
            results = function(*state, *element)
            state[:] = results[: len(state)]
            return results[len(state) :]

        return _mapping(input_dataset, step, preserve_cardinality)

    return Dataset(start, input_dataset.cardinality if preserve_cardinality else UNKNOWN_SIZE)


@dataset_op("FilterDataset", "ParallelFilterDataset")
def _filter(
    site: Site, input_dataset: Dataset, other_arguments: list[Array], predicate: FunctionRef
) -> Dataset:
    holds = functools.partial(Closure(site, predicate, other_arguments).scalar, dtypes.bool_)

    def start() -> Cursor:
        source = input_dataset.start()

        def pull() -> Element | None:
            while (element := source()) is not None and not holds(*element):
                pass
            return element

        return pull

    return Dataset(start)


@dataset_op("TakeWhileDataset", "ExperimentalTakeWhileDataset")
def _take_while(
    site: Site, input_dataset: Dataset, other_arguments: list[Array], predicate: FunctionRef
) -> Dataset:
    holds = functools.partial(Closure(site, predicate, other_arguments).scalar, dtypes.bool_)

    def start() -> Cursor:
        source = input_dataset.start()

        def pull() -> Element | None:
            nonlocal source
            if (element := source()) is not None and holds(*element):
                return element
            source = cursor_over(())
            return None

        return pull

    return Dataset(start)


@dataset_op("FlatMapDataset", "InterleaveDataset", "LegacyParallelInterleaveDatasetV2")
@dataset_op("ParallelInterleaveDataset", "ExperimentalParallelInterleaveDataset")
@dataset_op(*(f"ParallelInterleaveDatasetV{version}" for version in (2, 3, 4)))
def _interleave(
    site: Site,
    input_dataset: Dataset,
    other_arguments: list[Array],
    f: FunctionRef,
    cycle_length: int = 1,
    block_length: int = 1,
    num_parallel_calls: int | None = None,
) -> Dataset:
    function = Closure(site, f, other_arguments)
    if cycle_length == AUTOTUNE:
        cycle_length = _automatic_cycle_length(num_parallel_calls)
    positive(cycle_length, "cycle_length")
    positive(block_length, "block_length")

    def start() -> Cursor:
        source: Cursor | None = input_dataset.start()
        cycle: dict[int, Cursor] = {}
        slot = taken = 0

        def pull() -> Element | None:
            nonlocal source, slot, taken
            while source or cycle:
                if taken == block_length:
                    slot, taken = (slot + 1) % cycle_length, 0
                if slot in cycle:
                    taken += 1
                    if (element := cycle[slot]()) is not None:
                        return element
                    del cycle[slot]
                    taken = block_length
                elif source is None:
                    slot = min((x for x in cycle if x > slot), default=min(cycle))
                elif (element := source()) is None:
                    source = None
                else:
                    cycle[slot] = function.dataset(*element).start()
            return None

        return pull

    return Dataset(start)


def _automatic_cycle_length(parallel_calls: int | None) -> int:
    """TensorFlow's choice, which depends on the machine."""
    cores = machine.cpu_count()
    if parallel_calls == AUTOTUNE:
        return -(-2 * cores // 3)
    return min(parallel_calls or cores, cores)


@dataset_op("GroupByWindowDataset", "ExperimentalGroupByWindowDataset")
def _group_by_window(
    site: Site,
    input_dataset: Dataset,
    key_func: FunctionRef,
    key_func_other_arguments: list[Array],
    reduce_func: FunctionRef,
    reduce_func_other_arguments: list[Array],
    window_size_func: FunctionRef,
    window_size_func_other_arguments: list[Array],
) -> Dataset:
    key_of = Closure(site, key_func, key_func_other_arguments)
    reduce = Closure(site, reduce_func, reduce_func_other_arguments)
    size_of = Closure(site, window_size_func, window_size_func_other_arguments)

    def start() -> Cursor:
        source, reduced = input_dataset.start(), cursor_over(())
        groups: dict[int, list[Element]] = {}
        sizes: dict[int, int] = {}

        def next_group() -> int | None:
            """The key of a full group, or at the end the lowest of those left."""
            while (element := source()) is not None:
                if (key := key_of.scalar(dtypes.int64, *element)) not in sizes:
                    size = size_of.scalar(dtypes.int64, np.array(key, np.int64))
                    sizes[key] = positive(size, "window size")
                groups.setdefault(key, []).append(element)
                if len(groups[key]) == sizes[key]:
                    return key
            return min(groups, default=None)

        def pull() -> Element | None:
            nonlocal reduced
            while (element := reduced()) is None and (key := next_group()) is not None:
                window = boxed(of_elements(groups.pop(key), input_dataset))
                reduced = reduce.dataset(np.array(key, np.int64), window).start()
            return element

        return pull

    return Dataset(start)


@dataset_op("GroupByReducerDataset", "ExperimentalGroupByReducerDataset")
def _group_by_reducer(
    site: Site,
    input_dataset: Dataset,
    key_func: FunctionRef,
    key_func_other_arguments: list[Array],
    init_func: FunctionRef,
    init_func_other_arguments: list[Array],
    reduce_func: FunctionRef,
    reduce_func_other_arguments: list[Array],
    finalize_func: FunctionRef,
    finalize_func_other_arguments: list[Array],
) -> Dataset:
    key_of = Closure(site, key_func, key_func_other_arguments)
    initial = Closure(site, init_func, init_func_other_arguments)
    reduce = Closure(site, reduce_func, reduce_func_other_arguments)
    finalize = Closure(site, finalize_func, finalize_func_other_arguments)

    def start() -> Cursor:
        source, states = input_dataset.start(), dict[int, Element]()
        keys: list[int] | None = None

        def pull() -> Element | None:
            nonlocal keys
            while keys is None and (element := source()) is not None:
                key = key_of.scalar(dtypes.int64, *element)
                state = states[key] if key in states else initial(np.array(key, np.int64))
                states[key] = reduce(*state, *element)
            if keys is None:
                keys = sorted(states, reverse=True)
            return finalize(*states.pop(keys.pop())) if keys else None

        return pull

    return Dataset(start)


@dataset_op("GeneratorDataset")
def _generator(
    site: Site,
    init_func: FunctionRef,
    init_func_other_args: list[Array],
    next_func: FunctionRef,
    next_func_other_args: list[Array],
    finalize_func: FunctionRef,
    finalize_func_other_args: list[Array],
) -> Dataset:
    initial = Closure(site, init_func, init_func_other_args)
    advance = Closure(site, next_func, next_func_other_args)
    finalize = Closure(site, finalize_func, finalize_func_other_args)

    def start() -> Cursor:
        state, has_ended = functools.cache(initial), False

        def pull() -> Element | None:
            nonlocal has_ended
            try:
                return None if has_ended else advance(*state())
            except OutOfRangeError:
                has_ended = True
                finalize(*state())
                return None

        return pull

    return Dataset(start)


@dataset_op("ParseExampleDataset", "ParseExampleDatasetV2", "ExperimentalParseExampleDataset")
def _parse_examples(
    input_dataset: Dataset,
    dense_defaults: list[Array],
    sparse_keys: tuple[str, ...],
    dense_keys: tuple[str, ...],
    sparse_types: tuple[DType, ...],
    Tdense: tuple[DType, ...],
    dense_shapes: tuple[Shape, ...],
    ragged_keys: tuple[str, ...] = (),
    ragged_value_types: tuple[DType, ...] = (),
    ragged_split_types: tuple[DType, ...] = (),
) -> Dataset:
    """Each feature is one component, in the order of the keys. A composite one is a variant."""
    parse = checked_kernel(
        "ParseExampleV2",
        num_sparse=len(sparse_keys),
        sparse_types=sparse_types,
        Tdense=Tdense,
        dense_shapes=dense_shapes,
        ragged_value_types=ragged_value_types,
        ragged_split_types=ragged_split_types,
    )
    pack_sparse = [
        checked_kernel("SerializeSparse", T=x, out_type=dtypes.variant) for x in sparse_types
    ]
    pack_ragged = [
        checked_kernel(
            "RaggedTensorToVariant", RAGGED_RANK=1, Tvalues=x, Tsplits=y, batched_input=False
        )
        for x, y in zip(ragged_value_types, ragged_split_types, strict=True)
    ]
    groups = [list(map(attr_bytes, x)) for x in (sparse_keys, dense_keys, ragged_keys)]
    names = [name for group in groups for name in group]
    if len(set(names)) < len(names):
        raise InvalidArgumentError("needs a different key for each feature")
    constants = [*(np.array(x, object) for x in ([], *groups)), *dense_defaults]
    order = sorted(range(len(names)), key=names.__getitem__)

    def features(*element: Array) -> Element:
        check_types(element, [dtypes.string])
        outputs = iter(parse(element[0].ravel(), *constants))
        counts = [len(sparse_keys)] * 3 + [len(dense_keys)] + [len(ragged_keys)] * 2
        *sparse, dense, values, splits = ([next(outputs) for _ in range(x)] for x in counts)
        packed = [pack(*x)[0] for pack, *x in zip(pack_sparse, *sparse, strict=True)] + dense
        packed += [pack(*x)[0] for pack, *x in zip(pack_ragged, splits, values, strict=True)]
        return [packed[index] for index in order]

    return Dataset(lambda: _mapping(input_dataset, features, True), input_dataset.cardinality)
