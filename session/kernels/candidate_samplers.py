"""Sampling the negative classes of sampled softmax and NCE, with TensorFlow's sequences."""

from __future__ import annotations

import math
import os

import numpy as np

from ...opdefs.distributions import Draws
from ...opdefs.effects import Effect
from ...opdefs.facts import Fact
from ...opdefs.kernels import Site, kernel
from ...opdefs.rules import shape_rule
from ...schemas import dtypes
from ...schemas.arrays import boxed
from ...schemas.concurrency import Lock
from ...schemas.dtypes import Array
from ...schemas.errors import InvalidArgumentError
from ...schemas.shapes import Shape
from ...schemas.tensors import check_expansion
from .io_ops import read_file
from .random import RandomKernel

_BLOCKS_PER_CANDIDATE = 512
_TRIES_PER_CANDIDATE, _SPARE_TRIES = 2048, 100_000
_LEARNED = ("LearnedUnigramCandidateSampler", "ThreadUnsafeUnigramCandidateSampler")


def _check_true_classes(classes: Fact, num_true: int) -> Shape:
    return classes.shape.merge_with([None, num_true], "shapes for true_classes and [?, num_true]")


@shape_rule("AllCandidateSampler", "UniformCandidateSampler", "LogUniformCandidateSampler")
@shape_rule("FixedUnigramCandidateSampler", *_LEARNED)
def _shapes(
    classes: Fact, *, num_true: int, num_sampled: int, unique: bool, range_max: int | None = None
) -> tuple[Shape, ...]:
    if unique and range_max is not None and num_sampled > range_max:
        raise InvalidArgumentError(f"cannot draw {num_sampled} unique classes out of {range_max}")
    return Shape([num_sampled]), _check_true_classes(classes, num_true), Shape([num_sampled])


@kernel("AllCandidateSampler", effects=Effect.NONE)
def _all(classes: Array, *, num_sampled: int) -> tuple[Array, ...]:
    sampled = np.arange(num_sampled, dtype=np.int64)
    return sampled, np.ones(classes.shape, np.float32), np.ones(num_sampled, np.float32)


@kernel("UniformCandidateSampler", effects=Effect.RANDOM)
class _Uniform(RandomKernel):
    """The other samplers replace `draw` and `chances`."""

    def __init__(self, *, site: Site) -> None:
        attrs = site.binding.attrs
        super().__init__(site=site, seed=attrs["seed"], seed2=attrs["seed2"])
        self.count, self.is_unique = attrs["num_sampled"], attrs["unique"]
        self.range: int = attrs["range_max"]

    def draw(self, draws: Draws) -> int:
        return draws.below(self.range, words=2)

    def chances(self, classes: Array) -> Array:
        return np.full(classes.shape, 1 / self.range)

    def __call__(self, classes: Array) -> tuple[Array, ...]:
        if (outside := (classes < 0) | (classes >= self.range)).any():
            raise InvalidArgumentError(
                f"needs true_classes in [0, {self.range}), but got {classes[outside][0]}"
            )
        draws = Draws(self.stream.reserve(self.count * _BLOCKS_PER_CANDIDATE))
        found: dict[int, int] = {}
        tries = 0
        while len(found) < self.count:
            if (tries := tries + 1) > self.count * _TRIES_PER_CANDIDATE + _SPARE_TRIES:
                raise InvalidArgumentError(f"has too few likely classes to draw {self.count}")
            candidate = self.draw(draws)
            found[candidate if self.is_unique else tries] = candidate
        sampled = np.array(list(found.values()), np.int64)

        def expected(classes: Array) -> Array:
            p = self.chances(classes)
            counts = p * tries if tries == self.count else -np.expm1(tries * np.log1p(-p))
            return counts.astype(np.float32)

        return sampled, expected(classes), expected(sampled)


@kernel("LogUniformCandidateSampler", effects=Effect.RANDOM)
class _LogUniform(_Uniform):
    def draw(self, draws: Draws) -> int:
        return (int(math.exp(draws.double() * math.log1p(self.range))) - 1) % self.range

    def chances(self, classes: Array) -> Array:
        return np.log1p(1 / (classes + 1.0)) / math.log1p(self.range)


@kernel(*_LEARNED, effects=Effect.RANDOM)
class _Learned(_Uniform):
    """Each class weighs one more than the number of times that it has been a true class."""

    def __init__(self, *, site: Site) -> None:
        super().__init__(site=site)
        if self.range >= np.iinfo(np.int32).max:
            raise InvalidArgumentError(f"needs a range_max below 2**31 - 1, but got {self.range}")
        check_expansion(dtypes.int64, [self.range])
        self._lock, self._totals = site.runtime.state_of(
            site._replace(lineage=f"{site.lineage}:weights"),
            lambda: (Lock(), np.arange(self.range + 1)),
        )

    def draw(self, draws: Draws) -> int:
        total = int(self._totals[-1])
        return (
            int(self._totals.searchsorted(draws.below(total, 1 + (total >> 32 > 0)), "right")) - 1
        )

    def chances(self, classes: Array) -> Array:
        return (self._totals[classes + 1] - self._totals[classes]) / self._totals[-1]

    def __call__(self, classes: Array) -> tuple[Array, ...]:
        with self._lock:
            results = super().__call__(classes)
            self._totals[1:] += np.bincount(classes.ravel(), minlength=self.range).cumsum()
        return results


def _listed_weights(site: Site, vocab_file: str, unigrams: tuple[float, ...]) -> list[float]:
    if bool(vocab_file) == bool(unigrams):
        raise InvalidArgumentError("needs either a vocab_file or unigrams")
    if unigrams:
        return list(unigrams)
    lines = read_file(boxed(os.fsencode(vocab_file)), site=site).item().splitlines()
    try:
        return [float(line.rpartition(b",")[2]) for line in lines if line]
    except ValueError:
        raise InvalidArgumentError(f"needs each line of {vocab_file} to end in a weight") from None


@kernel("FixedUnigramCandidateSampler", effects=Effect.RANDOM | Effect.READS_FILE)
class _Fixed(_Uniform):
    """By Walker's method: a class that is picked uniformly may pass the turn to its alias."""

    def __init__(self, *, site: Site) -> None:
        super().__init__(site=site)
        attrs = site.binding.attrs
        listed = np.array(_listed_weights(site, attrs["vocab_file"], attrs["unigrams"]), np.float32)
        check_expansion(dtypes.float64, [attrs["num_reserved_ids"]])
        weights = np.pad(listed ** attrs["distortion"], (max(attrs["num_reserved_ids"], 0), 0))
        weights = weights[attrs["shard"] :: attrs["num_shards"]].astype(np.float64)
        if len(weights) != self.range:
            raise InvalidArgumentError(f"has {len(weights)} weights, but range_max {self.range}")
        if not (weights.min() >= 0 and 0 < weights.sum() < np.inf):
            raise InvalidArgumentError("needs finite weights, none negative and not all zero")
        self._chances = weights / weights.sum()
        self._shares = shares = (weights * self.range / weights.sum()).tolist()
        self._aliases = list(range(self.range))
        low, high = ([i for i, x in enumerate(shares) if (x < 1) is side] for side in (True, False))
        while low and high:
            small, large = low.pop(), high.pop()
            self._aliases[small] = large
            shares[large] -= 1 - shares[small]
            (low if shares[large] < 1 else high).append(large)

    def draw(self, draws: Draws) -> int:
        u, picked = draws.single(), draws.below(self.range)
        return picked if u < self._shares[picked] else self._aliases[picked]

    def chances(self, classes: Array) -> Array:
        return self._chances[classes]


@shape_rule("ComputeAccidentalHits")
def _hit_shapes(classes: Fact, sampled: Fact, *, num_true: int) -> tuple[Shape, ...]:
    _check_true_classes(classes, num_true)
    sampled.shape.with_rank(1, "sampled_candidates")
    return (Shape([None]),) * 3


@kernel("ComputeAccidentalHits")
def _accidental_hits(classes: Array, sampled: Array) -> tuple[Array, ...]:
    """A class that was sampled twice is found at its last position."""
    rows, columns = np.nonzero(np.isin(classes, sampled))
    order = sampled.argsort(kind="stable")
    positions = order[sampled[order].searchsorted(classes[rows, columns], "right") - 1]
    weights = np.full(len(rows), np.finfo(np.float32).min)
    return rows.astype(np.int32), positions.astype(np.int64), weights
