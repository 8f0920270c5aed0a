"""Distributions with parameters, and single draws, that use Philox's bits as TensorFlow does.

Each sample has a stretch of the stream to itself, so all of them are drawn at once, in rounds that
repeat for those that were rejected. Parameters come as flat arrays with an entry for each sample.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from ..schemas import dtypes
from ..schemas.dtypes import Array, DType
from ..schemas.errors import InvalidArgumentError, import_extra
from . import philox
from .philox import BLOCKS_PER_SAMPLE, Bits

_SMALL_MEAN = 10  # Below this, counting events is quicker than rejection.
_BLOCKS_PER_SMALL_BINOMIAL = 42
_BLOCKS_AT_A_TIME = 64


class Draws:
    """One number after another from a stream."""

    def __init__(self, bits: Bits) -> None:
        def words() -> Iterator[int]:
            for start in itertools.count(0, _BLOCKS_AT_A_TIME):
                offsets = np.arange(start, start + _BLOCKS_AT_A_TIME, dtype=np.uint64)
                yield from bits.blocks(offsets).ravel().tolist()

        self.word = words().__next__

    def single(self) -> np.float32:
        return np.float32((self.word() & 0x7FFFFF) * 2.0**-23)

    def double(self) -> float:
        return (self.word() & 0xFFFFF) * 2.0**-20 + self.word() * 2.0**-52

    def below(self, bound: int, words: int = 1) -> int:
        """An integer from 0 up to `bound`, without bias."""
        while True:
            value = self.word() if words == 1 else self.word() | self.word() << 32
            if value >= (1 << 32 * words) % bound:
                return value % bound


class _Blocks(NamedTuple):
    """Chosen blocks, as a stream of their own."""

    words: Array

    def blocks(self, offsets: Array) -> Array:
        return self.words[offsets]


class _Stretches:
    """Each sample's place in the stream."""

    def __init__(self, bits: Bits, blocks_each: Any, count: int) -> None:
        self._bits, self._next = bits, (np.arange(count) * blocks_each).astype(np.uint64)

    def doubles(self, standard: Callable[[Bits, int, DType], Array]) -> Callable[[Array], Array]:
        """A function from samples to the next double of each. A block gives two, last first."""
        spare, has_spare = np.empty(len(self._next)), np.zeros(len(self._next), bool)

        def draw(samples: Array) -> Array:
            result, lacks = spare[samples], ~has_spare[samples]
            fresh = samples[lacks]
            bits = _Blocks(self._bits.blocks(self._next[fresh]))
            pairs = standard(bits, 2 * len(fresh), dtypes.float64).reshape(-1, 2)
            spare[fresh], result[lacks] = pairs.T
            self._next[fresh] += 1
            has_spare[samples] = lacks
            return result

        return draw


def _special() -> Any:
    return import_extra("scipy.special", "ops")


def _until_accepted(
    result: Array, chosen: Array, attempt: Callable[[Array], tuple[Array, Array]]
) -> None:
    """Fill in the chosen samples. `attempt` gives values for some, and which of them to keep."""
    pending = np.flatnonzero(chosen)
    while len(pending):
        result[pending], is_accepted = attempt(pending)
        pending = pending[~is_accepted]


def gamma(bits: Bits, dtype: DType, alpha: Array) -> Array:
    """By Marsaglia and Tsang's method (2000)."""
    stretches = _Stretches(bits, BLOCKS_PER_SAMPLE, len(alpha))
    uniform, normal = stretches.doubles(philox.uniform), stretches.doubles(philox.normal)
    alpha, result = alpha.astype(np.float64), np.empty(len(alpha))

    def attempt(samples: Array) -> tuple[Array, Array]:
        d = alpha[samples] + np.where(alpha[samples] < 1, 2 / 3, -1 / 3)
        x, u = normal(samples), np.ones(len(samples))
        v = (1 + x / 3 / np.sqrt(d)) ** 3
        is_possible = ~(v <= 0)
        u[is_possible] = uniform(samples[is_possible])
        is_under = (u < 1 - 0.0331 * x**4) | (np.log(u) < x * x / 2 + d * (1 - v + np.log(v)))
        return d * v, is_possible & is_under

    _until_accepted(result, alpha != 1, attempt)
    ones, small = np.flatnonzero(alpha == 1), np.flatnonzero(alpha < 1)
    result[ones] = -np.log1p(-uniform(ones))
    result[small] *= uniform(small) ** (1 / alpha[small])
    return result


def poisson(bits: Bits, dtype: DType, rate: Array) -> Array:
    """By Knuth's product, or by Hörmann's transformed rejection (1993)."""
    uniform = _Stretches(bits, BLOCKS_PER_SAMPLE, len(rate)).doubles(philox.uniform)
    limits: Any = np.iinfo if dtype.is_integer else np.finfo
    rate, highest = (
        rate.astype(np.float64),
        np.nextafter(float(limits(dtype.numpy).max) + 1, 0) // 1,
    )
    result = np.where(rate < _SMALL_MEAN, -1, np.minimum(rate, highest))
    product = np.ones(len(rate))

    def count(samples: Array) -> tuple[Array, Array]:
        product[samples] *= uniform(samples)
        return result[samples] + 1, product[samples] <= np.exp(-rate[samples])

    def attempt(samples: Array) -> tuple[Array, Array]:
        mean, u, v = rate[samples], uniform(samples) - 0.5, uniform(samples)
        b, edge = 0.931 + 2.53 * np.sqrt(mean), 0.5 - np.abs(u)
        a = -0.059 + 0.02483 * b
        k = np.floor((2 * a / edge + b) * u + mean + 0.43)
        is_inside = (edge >= 0.07) & (v <= 0.9277 - 3.6224 / (b - 2))
        is_outside = (k < 0) | ((edge < 0.013) & (v > edge))
        height = np.log(v * (1.1239 + 1.1328 / (b - 3.4)) / (a / edge**2 + b))
        is_under = height <= k * np.log(mean) - mean - _special().gammaln(k + 1)
        return k, (k <= highest) & (is_inside | (~is_outside & is_under))

    _until_accepted(result, rate < _SMALL_MEAN, count)
    _until_accepted(result, (rate >= _SMALL_MEAN) & (rate <= highest), attempt)
    return result


def _stirling_error(k: Array) -> Array:
    """What Stirling's formula in k + 1 lacks of log(k!)."""
    n, whole = k + 1, np.floor(k) + 1
    exact = _special().gammaln(whole) - (whole - 0.5) * np.log(whole) + whole
    series = (1 / 12 - (1 / 360 - 1 / 1260 / n**2) / n**2) / n
    return np.where(k <= 9, exact - math.log(2 * math.pi) / 2, series)


def binomial(bits: Bits, dtype: DType, counts: Array, chances: Array) -> Array:
    """By summing waiting times, or by Hörmann's transformed rejection (1993)."""
    is_flipped = chances > 0.5
    rarer = np.where(is_flipped, 1 - chances, chances)
    is_large, is_random = counts * rarer >= _SMALL_MEAN, (counts > 0) & (rarer > 0)
    blocks_each = np.where(is_large, BLOCKS_PER_SAMPLE, _BLOCKS_PER_SMALL_BINOMIAL)
    uniform = _Stretches(bits, blocks_each, len(counts)).doubles(philox.uniform)
    counts, rarer = np.maximum(counts.astype(np.float64), 0), rarer.astype(np.float64)
    result, waited = np.where(is_random, -1.0, 0.0), np.zeros(len(counts))

    def count(samples: Array) -> tuple[Array, Array]:
        waited[samples] += np.ceil(np.log(uniform(samples)) / np.log1p(-rarer[samples]))
        return result[samples] + 1, waited[samples] > counts[samples]

    def attempt(samples: Array) -> tuple[Array, Array]:
        n, p, u, v = counts[samples], rarer[samples], uniform(samples) - 0.5, uniform(samples)
        deviation, edge, odds = np.sqrt(n * p * (1 - p)), 0.5 - np.abs(u), p / (1 - p)
        b, mode = 1.15 + 2.53 * deviation, np.floor((n + 1) * p)
        a = -0.0873 + 0.0248 * b + 0.01 * p
        k = np.floor((2 * a / edge + b) * u + (n * p + 0.5))
        height = np.log(v * (2.83 + 5.1 / b) * deviation / (a / edge**2 + b))
        bound = (
            (mode + 0.5) * np.log((mode + 1) / (odds * (n - mode + 1)))
            + (n + 1) * np.log((n - mode + 1) / (n - k + 1))
            + (k + 0.5) * np.log(odds * (n - k + 1) / (k + 1))
            + (_stirling_error(mode) + _stirling_error(n - mode))
            - (_stirling_error(k) + _stirling_error(n - k))
        )
        is_inside = (edge >= 0.07) & (v <= 0.92 - 4.2 / b)
        return k, is_inside | ((k >= 0) & (k <= n) & (height <= bound))

    _until_accepted(result, is_random & ~is_large, count)
    _until_accepted(result, is_random & is_large, attempt)
    result = np.where(is_flipped, counts - result, result)
    return np.where(np.isnan(counts + rarer) & (counts != 0), np.nan, result)


def bounded_normal(bits: Bits, dtype: DType, *parameters: Array) -> Array:
    """By inverting the distribution function: TensorFlow's draws vary with its threads."""
    mean, deviation, low, high = (x.astype(np.float64) for x in parameters)
    if not ((deviation > 0) & (low < high) & (np.isfinite(low) | np.isfinite(high))).all():
        raise InvalidArgumentError("needs stddev > 0, and minval < maxval with one of them finite")
    # The lower tail has the more digits, so an interval above the mean is mirrored.
    deviation = np.where(low > mean, -deviation, deviation)
    first, last = _special().log_ndtr(np.sort(([low, high] - mean) / deviation, axis=0))
    u = philox.uniform(bits, len(mean), dtypes.float64) + 2.0**-53
    z = _special().ndtri_exp(np.logaddexp(first + np.log1p(-u), last + np.log(u)))
    return np.asarray(np.clip(z * deviation + mean, low, high))
