"""Philox4x32-10 (Salmon et al., 2011), and distributions that use its bits as TensorFlow does."""

from __future__ import annotations

import itertools
import os
import struct
from collections.abc import Iterator
from typing import NamedTuple, Protocol

import numpy as np

from ..schemas import dtypes
from ..schemas.dtypes import Array, DType

BLOCKS_PER_SAMPLE = 256
"""How far a generator moves on for each sample, so that rejection never runs into the next draw."""

ROUNDS, MULTIPLIERS, KEY_STEPS = 10, (0xD2511F53, 0xCD9E8D57), (0x9E3779B9, 0xBB67AE85)

_WORD, _DOUBLE_WORD = (1 << 32) - 1, (1 << 64) - 1
_MULTIPLIERS = np.array(MULTIPLIERS, np.uint64)[:, None]
_KEY_STEPS = np.arange(ROUNDS, dtype=np.uint32)[:, None] * np.array(KEY_STEPS, np.uint32)
_CHUNK = 8192  # Blocks whose working arrays stay in cache.
_STREAM_BLOCKS = 256
_MANTISSA_BITS = {dtypes.float16: 10, dtypes.bfloat16: 7, dtypes.float32: 23}


class Bits(Protocol):
    def blocks(self, offsets: Array) -> Array:
        """Four uint32 words for each of these uint64 positions in the stream."""


class Philox(NamedTuple):
    key: int
    """64 bits."""
    counter: int
    """128 bits."""

    @staticmethod
    def of_seeds(first: int, second: int) -> Philox:
        return Philox(first & _DOUBLE_WORD, (second & _DOUBLE_WORD) << 64)

    @staticmethod
    def of_words(key: int, low: int, high: int) -> Philox:
        return Philox.of_seeds(key, high).skipped(low & _DOUBLE_WORD)

    @property
    def counter_words(self) -> list[int]:
        return [self.counter & _DOUBLE_WORD, self.counter >> 64]

    def skipped(self, blocks: int) -> Philox:
        return Philox(self.key, (self.counter + blocks) % (1 << 128))

    def blocks(self, offsets: Array) -> Array:
        result = np.empty((len(offsets), 4), np.uint32)
        keys = (np.array([self.key & _WORD, self.key >> 32], np.uint32) + _KEY_STEPS)[..., None]
        low, high = map(np.uint64, self.counter_words)
        for start in range(0, len(offsets), _CHUNK):
            lows = offsets[start : start + _CHUNK] + low
            words = np.stack([lows, (lows < low) + high]).view(np.uint32)
            even, odd = words[:, 0::2], words[:, 1::2]
            for key in keys:
                words = (even * _MULTIPLIERS).view(np.uint32)[::-1]
                even, odd = words[:, 1::2] ^ odd, words[:, 0::2]
                even ^= key
            chunk = result[start : start + _CHUNK]
            chunk[:, 0], chunk[:, 2] = even
            chunk[:, 1], chunk[:, 3] = odd
        return result


def _words(bits: Bits, count: int) -> Array:
    return bits.blocks(np.arange(-(-count // 4), dtype=np.uint64)).ravel()[:count]


def seeds_or_entropy(first: int, second: int) -> tuple[int, int]:
    """Two zeros ask for seeds that differ each time."""
    return (first, second) if first or second else struct.unpack("2Q", os.urandom(16))


def word_stream(first: int, second: int) -> Iterator[int]:
    """The 32-bit words of the generator with these seeds, one at a time."""
    bits = Philox.of_seeds(first, second)
    starts = itertools.count(0, _STREAM_BLOCKS)
    return itertools.chain.from_iterable(
        _words(bits.skipped(start), 4 * _STREAM_BLOCKS).tolist() for start in starts
    )


def _width(dtype: DType) -> int:
    """The words that one sample takes."""
    return 2 if dtype.numpy.itemsize == 8 else 1


def _unit_interval(words: Array, dtype: DType) -> Array:
    """Fractions in [0, 1) with as many random bits as the type's mantissa has."""
    if dtype is dtypes.float64:
        return (words[0::2] & 0xFFFFF) * 2.0**-20 + words[1::2] * 2.0**-52
    precision = _MANTISSA_BITS[dtype]
    fractions = (words & (1 << precision) - 1).view(np.int32).astype(np.float32)
    fractions *= 2.0**-precision
    return fractions.astype(dtype.numpy, copy=False)


def _box_muller(words: Array, dtype: DType) -> Array:
    units = _unit_interval(words, dtype if dtype is dtypes.float64 else dtypes.float32)
    radii, angles = np.sqrt(-2 * np.log(np.maximum(units[0::2], 1e-7))), 2 * np.pi * units[1::2]
    np.multiply(np.sin(angles), radii, out=units[0::2])
    np.multiply(np.cos(angles), radii, out=units[1::2])
    return units


def uniform(bits: Bits, count: int, dtype: DType) -> Array:
    """Floats in [0, 1), or integers over their type's whole range."""
    words = _words(bits, count * _width(dtype))
    return words.view(dtype.numpy) if dtype.is_integer else _unit_interval(words, dtype)


def integers(bits: Bits, count: int, dtype: DType, low: Array, high: Array) -> Array:
    unsigned = dtypes.as_dtype(f"uint{32 * _width(dtype)}")
    remainders = uniform(bits, count, unsigned) % unsigned.numpy.type(int(high) - int(low))
    return remainders.view(dtype.numpy) + low


def normal(bits: Bits, count: int, dtype: DType) -> Array:
    words = _words(bits, (count + count % 2) * _width(dtype))
    return _box_muller(words, dtype)[:count].astype(dtype.numpy, copy=False)


def truncated_normal(bits: Bits, count: int, dtype: DType) -> Array:
    """Each group of samples draws from its own stretch of the stream until it has enough."""
    size = 4 // _width(dtype)
    pending = np.arange(-(-count // size))
    result = np.empty(len(pending) * size, dtype.numpy)
    filled = np.zeros(len(pending), np.int8)
    attempt = 0
    while len(pending):
        offsets = (pending * (size * BLOCKS_PER_SAMPLE // 4) + attempt).view(np.uint64)
        for samples in _box_muller(bits.blocks(offsets).ravel(), dtype).reshape(-1, size).T:
            is_kept = (np.abs(samples) < 2) & (filled < size)
            result[(pending * size + filled)[is_kept]] = samples[is_kept]
            filled += is_kept
        pending, filled, attempt = pending[filled < size], filled[filled < size], attempt + 1
    return result[:count]


def categorical(bits: Bits, logits: Array, count: int) -> Array:
    """`count` classes for each row of logits. One that is not finite is never drawn."""
    batch, classes = logits.shape
    scores = logits.astype(np.float64)
    is_finite = np.isfinite(scores)
    peaks = scores.max(axis=1, keepdims=True, where=is_finite, initial=-np.inf)
    totals = np.where(is_finite, np.exp(scores - peaks), 0).cumsum(axis=1)
    targets = uniform(bits, batch * count, dtypes.float64).reshape(batch, count) * totals[:, -1:]
    found = np.zeros((batch, count), np.intp)
    for power in reversed(range(classes.bit_length())):  # Bisect all the rows at once.
        trial = np.minimum(found + (1 << power), classes)
        found = np.where(np.take_along_axis(totals, trial - 1, 1) <= targets, trial, found)
    return found


def permutation(bits: Bits, count: int) -> Array:
    """What a Fisher-Yates shuffle gives, where step i swaps places i and `targets[i]`."""
    steps = np.arange(count)
    targets = steps + _words(bits, count) % (count - steps)
    order = np.argsort(targets, kind="stable")
    is_repeat = targets[order[1:]] == targets[order[:-1]]
    # A step sends away what the last step that aimed at its place sent there, and so on back.
    sent = steps.copy()
    last = order[np.append(~is_repeat, True)]
    sent[targets[last]] = last
    while not np.array_equal(sent, earlier := sent[sent]):
        sent = earlier
    # A step takes its target's first content, or what the previous step with that target sent.
    targets[order[1:][is_repeat]] = sent[order[:-1][is_repeat]]
    return targets
