"""Shuffled, sampled and random datasets. Seeded ones repeat TensorFlow's order."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator

import numpy as np

from ...opdefs import philox
from ...opdefs.effects import Effect
from ...opdefs.facts import Fact
from ...opdefs.kernels import kernel
from ...opdefs.rules import shape_rule
from ...schemas.arrays import boxed
from ...schemas.concurrency import Lock
from ...schemas.dtypes import Array
from ...schemas.shapes import SCALAR, Shape
from .dataset_transforms import repeated
from .datasets import (
    INFINITE,
    UNKNOWN_SIZE,
    Cursor,
    Dataset,
    Element,
    cursor_over,
    dataset_op,
    positive,
)


class SeedGenerator:
    """Gives each pass over a dataset its random numbers: new ones, or always the same."""

    def __init__(self, seed: int, seed2: int, reshuffles: bool) -> None:
        self._seeds, self._lock = philox.seeds_or_entropy(seed, seed2), Lock()
        self._words = philox.word_stream(*self._seeds) if reshuffles else None

    def next_stream(self) -> Iterator[int]:
        with self._lock:
            seeds = itertools.islice(self._words, 2) if self._words else self._seeds
            return philox.word_stream(*seeds)


def _generator(given: object, seed: int, seed2: int, reshuffles: bool) -> SeedGenerator:
    return given if isinstance(given, SeedGenerator) else SeedGenerator(seed, seed2, reshuffles)


@shape_rule("AnonymousSeedGenerator", "AnonymousRandomSeedGenerator")
def _generator_shapes(*inputs: Fact) -> tuple[Shape, Shape]:
    for fact in inputs:
        fact.shape.with_rank(0)
    return SCALAR, SCALAR


@kernel("AnonymousSeedGenerator", "AnonymousRandomSeedGenerator", effects=Effect.CREATES_RESOURCE)
def _seed_generator(seed: Array, seed2: Array, reshuffle: Array | bool = True) -> list[Array]:
    return [boxed(SeedGenerator(int(seed), int(seed2), bool(reshuffle)))] * 2


@dataset_op("ShuffleDataset", "ShuffleDatasetV2", "ShuffleDatasetV3")
@dataset_op("ShuffleAndRepeatDataset", "ShuffleAndRepeatDatasetV2")
def _shuffle(
    input_dataset: Dataset,
    buffer_size: int,
    seed: int = 0,
    seed2: int = 0,
    count: int = 1,
    seed_generator: object = None,
    reshuffle_each_iteration: bool = True,
) -> Dataset:
    capacity = math.inf if buffer_size == UNKNOWN_SIZE else positive(buffer_size, "buffer_size")
    generator = _generator(seed_generator, seed, seed2, reshuffle_each_iteration)

    def start() -> Cursor:
        source: Cursor | None = input_dataset.start()
        words, first = generator.next_stream(), 0
        buffer: dict[int, Element] = {}  # By position, from `first` on.

        def pull() -> Element | None:
            nonlocal source, first
            while source and len(buffer) < capacity:
                if (element := source()) is None:
                    source = None
                else:
                    buffer[first + len(buffer)] = element
            if not buffer:
                return None
            index = first + next(words) % len(buffer)
            buffer[first], buffer[index] = buffer[index], buffer[first]
            first += 1
            return buffer.pop(first - 1)

        return pull

    shuffled = Dataset(start, input_dataset.cardinality)
    return shuffled if count == 1 else repeated(shuffled, count)


@dataset_op("RandomDataset", "RandomDatasetV2", "ExperimentalRandomDataset")
def _random(
    seed: int, seed2: int, seed_generator: object = None, rerandomize_each_iteration: bool = False
) -> Dataset:
    generator = _generator(seed_generator, seed, seed2, rerandomize_each_iteration)
    return Dataset(
        lambda: cursor_over((np.array(x, np.int64),) for x in generator.next_stream()), INFINITE
    )


@dataset_op("SamplingDataset")
def _sampling(input_dataset: Dataset, rate: float, seed: int, seed2: int) -> Dataset:
    generator = SeedGenerator(seed, seed2, reshuffles=False)

    def start() -> Cursor:
        source, words = input_dataset.start(), generator.next_stream()

        def pull() -> Element | None:
            while (element := source()) is not None and next(words) % 2**23 >= rate * 2**23:
                pass
            return element

        return pull

    return Dataset(start)
