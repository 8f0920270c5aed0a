"""Datasets that gather elements into batches and windows, or take batches apart."""

from __future__ import annotations

import collections
import itertools
from collections.abc import Callable, Sequence

import numpy as np

from ...opdefs.rules import checked_kernel
from ...schemas import dtypes
from ...schemas.arrays import boxed
from ...schemas.dtypes import Array
from ...schemas.errors import DataLossError, InvalidArgumentError, ShapeError
from ...schemas.shapes import Shape
from .dataset_sources import slices_of
from .datasets import (
    UNKNOWN_SIZE,
    Cursor,
    Dataset,
    Element,
    cursor_over,
    dataset_op,
    of_elements,
    positive,
    take,
)
from .stacking import common_length, stack, stack_padded


def _stack_each(elements: Sequence[Element]) -> Element:
    return list(map(stack, zip(*elements, strict=True)))


def _batches(
    dataset: Dataset, size: int, drops: bool, join: Callable[[Sequence[Element]], Element]
) -> Dataset:
    positive(size, "batch_size")
    least = size if drops else 1

    def start() -> Cursor:
        source = dataset.start()
        return lambda: join(elements) if len(elements := take(source, size)) >= least else None

    count = dataset.cardinality
    return Dataset(start, count if count < 0 else (count + size - least) // size)


@dataset_op("BatchDataset", "BatchDatasetV2", "ParallelBatchDataset")
def batched(input_dataset: Dataset, batch_size: int, drop_remainder: bool = False) -> Dataset:
    return _batches(input_dataset, batch_size, drop_remainder, _stack_each)


def _partial_shape(sizes: Array) -> Shape:
    if sizes.ndim != 1 or (sizes < -1).any():
        raise ShapeError(f"needs a vector of sizes of -1 or more, but got {sizes}")
    return Shape([None if size < 0 else size for size in sizes.tolist()])


@dataset_op("PaddedBatchDataset", "PaddedBatchDatasetV2")
def _padded_batch(
    input_dataset: Dataset,
    batch_size: int,
    padded_shapes: list[Array],
    padding_values: list[Array],
    drop_remainder: bool = False,
) -> Dataset:
    shapes = list(map(_partial_shape, padded_shapes))
    wanted = [(x.numpy, ()) for x in input_dataset.types]
    if len(shapes) != len(wanted) or [(x.dtype, x.shape) for x in padding_values] != wanted:
        raise InvalidArgumentError(
            f"needs a shape and a scalar to pad each component of {input_dataset}"
        )

    def join(elements: Sequence[Element]) -> Element:
        return list(map(stack_padded, zip(*elements, strict=True), shapes, padding_values))

    return _batches(input_dataset, batch_size, drop_remainder, join)


@dataset_op("DenseToSparseBatchDataset", "ExperimentalDenseToSparseBatchDataset")
def _sparse_batch(input_dataset: Dataset, batch_size: int, row_shape: Array) -> Dataset:
    shape = _partial_shape(row_shape)
    if len(input_dataset.types) != 1:
        raise InvalidArgumentError(f"needs elements of one tensor, but got {input_dataset}")
    serialize = checked_kernel("SerializeSparse", T=input_dataset.types[0], out_type=dtypes.variant)

    def join(elements: Sequence[Element]) -> Element:
        values = [element[0] for element in elements]
        if any(value.ndim != shape.rank for value in values):
            raise ShapeError(f"needs elements of the rank of {shape}")
        largest = np.array([value.shape for value in values], np.int64).max(axis=0)
        sizes = np.where(row_shape < 0, largest, row_shape)
        if (largest > sizes).any():
            raise DataLossError(f"an element is larger than the row shape {shape}")
        indices = [np.argwhere(np.ones((1, *value.shape), bool)) for value in values]
        for row, part in enumerate(indices):
            part[:, 0] = row
        flat = np.concatenate([value.ravel() for value in values])
        return serialize(np.concatenate(indices), flat, np.append(len(values), sizes))

    return _batches(input_dataset, batch_size, False, join)


@dataset_op("UnbatchDataset", "ExperimentalUnbatchDataset")
def _unbatch(input_dataset: Dataset) -> Dataset:
    def start() -> Cursor:
        source, rows = input_dataset.start(), cursor_over(())

        def pull() -> Element | None:
            nonlocal rows
            while (row := rows()) is None and (batch := source()) is not None:
                rows = slices_of(batch).start()
            return row

        return pull

    count = input_dataset.cardinality
    size = next((x[0] for x in input_dataset.shapes if x.rank and x[0] is not None), None)
    if count < 0:
        return Dataset(start, count)
    return Dataset(start, count * size if size else UNKNOWN_SIZE)


@dataset_op("RebatchDataset", "ExperimentalRebatchDataset")
def _split_batches(input_dataset: Dataset, num_replicas: int) -> Dataset:
    positive(num_replicas, "num_replicas")

    def start() -> Cursor:
        source, parts = input_dataset.start(), cursor_over(())

        def pull() -> Element | None:
            nonlocal parts
            while (part := parts()) is None and (batch := source()) is not None:
                parts = split(batch)
            return part

        return pull

    def split(batch: Element) -> Cursor:
        size = -(-common_length(batch) // num_replicas)
        return cursor_over([x[i * size :][:size] for x in batch] for i in range(num_replicas))

    return Dataset(start)


@dataset_op("RebatchDatasetV2")
def _rebatch(input_dataset: Dataset, batch_sizes: Array, drop_remainder: bool) -> Dataset:
    if batch_sizes.ndim > 1 or not batch_sizes.any() or batch_sizes.min() < 0:
        raise InvalidArgumentError(f"needs batch sizes that are not negative, not {batch_sizes}")

    def start() -> Cursor:
        source, sizes = input_dataset.start(), itertools.cycle(batch_sizes.ravel().tolist())
        pending: list[Element] = []
        count, size = 0, next(sizes)

        def pull() -> Element | None:
            nonlocal count, size
            while (count < size or not pending) and (batch := source()) is not None:
                count += common_length(batch)
                pending.append(batch)
            if not pending or (count < size and (drop_remainder or not count)):
                return None
            columns = zip(*pending, strict=True)
            joined = [np.concatenate(x) if len(x) > 1 else x[0] for x in columns]
            pending[:], result = [[x[size:] for x in joined]], [x[:size] for x in joined]
            count, size = max(0, count - size), next(sizes)
            return result

        return pull

    return Dataset(start)


def _windows(
    dataset: Dataset,
    size: int,
    shift: int,
    stride: int,
    drops: bool,
    join: Callable[[Sequence[Element]], Element],
) -> Dataset:
    span = (positive(size, "size") - 1) * positive(stride, "stride") + 1
    least = span if drops else 1
    positive(shift, "shift")

    def start() -> Cursor:
        source, skips = dataset.start(), 0
        buffer: collections.deque[Element] = collections.deque()

        def pull() -> Element | None:
            nonlocal skips
            while len(buffer) < span and (element := source()) is not None:
                if skips:
                    skips -= 1
                else:
                    buffer.append(element)
            if len(buffer) < least:
                return None
            window, skips = list(buffer)[::stride], max(0, shift - len(buffer))
            for _ in range(shift - skips):
                buffer.popleft()
            return join(window)

        return pull

    count = dataset.cardinality
    return Dataset(start, count if count < 0 else len(range(0, count - least + 1, shift)))


@dataset_op("WindowDataset")
def _window(
    input_dataset: Dataset, size: int, shift: int, stride: int, drop_remainder: bool
) -> Dataset:
    def join(window: Sequence[Element]) -> Element:
        parts = [of_elements([(x,) for x in column]) for column in zip(*window, strict=True)]
        for part, dtype, shape in zip(
            parts, input_dataset.types, input_dataset.shapes, strict=True
        ):
            part.types, part.shapes = (dtype,), (shape,)
        return list(map(boxed, parts))

    return _windows(input_dataset, size, shift, stride, drop_remainder, join)


@dataset_op("SlidingWindowDataset", "ExperimentalSlidingWindowDataset")
def _sliding_window(
    input_dataset: Dataset,
    window_size: int,
    window_shift: int,
    window_stride: int,
    drop_remainder: bool = True,
) -> Dataset:
    sizes = window_size, window_shift, window_stride
    return _windows(input_dataset, *sizes, drop_remainder, _stack_each)
