"""Stateful random ops. Seeded ones repeat TensorFlow's sequences."""

from __future__ import annotations

import math

import numpy as np

from ...graph import seeds
from ...opdefs import philox
from ...opdefs.effects import Effect
from ...opdefs.facts import Fact
from ...opdefs.families.stateless_random import (
    Distribution,
    check_algorithm,
    classes_shape,
    sample,
    samples_shape,
    shuffled,
)
from ...opdefs.kernels import Site, kernel
from ...opdefs.philox import BLOCKS_PER_SAMPLE, Bits, Philox
from ...opdefs.rules import shape_rule
from ...schemas.concurrency import Lock, after_fork
from ...schemas.dtypes import Array, int64
from ...schemas.errors import ShapeError
from ...schemas.shapes import Shape
from .variables import variable_of

_DISTRIBUTIONS: dict[str, Distribution] = {
    "RandomUniform": philox.uniform,
    "RandomUniformInt": philox.integers,
    "RandomStandardNormal": philox.normal,
    "TruncatedNormal": philox.truncated_normal,
}


class _Seeded:
    """A seeded op's Philox stream. In an eager context, `set_seed` restarts it."""

    def __init__(self, generator: Philox, is_eager: bool) -> None:
        self._start = self._generator = generator
        self._epoch, self._lock = seeds.eager if is_eager else None, Lock()

    def reserve(self, blocks: int) -> Bits:
        with self._lock:
            if self._epoch and self._epoch is not seeds.eager:
                self._generator, self._epoch = self._start, seeds.eager
            reserved, self._generator = self._generator, self._generator.skipped(blocks)
        return reserved


class _DrawnOnce:
    def __init__(self, generator: Philox) -> None:
        self._generator = generator

    def reserve(self, blocks: int) -> Bits:
        return self._generator


class _Unseeded:
    """An unseeded op's stream. It uses numpy's generator, which is faster than Philox here."""

    def __init__(self) -> None:
        self._reseed()
        after_fork(self._reseed)

    def _reseed(self) -> None:
        self._generator = np.random.PCG64()

    def reserve(self, blocks: int) -> Bits:
        return self

    def blocks(self, offsets: Array) -> Array:
        return self._generator.random_raw((len(offsets), 2)).view(np.uint32)


class _RandomKernel:
    def __init__(self, *, site: Site, seed: int, seed2: int) -> None:
        self._stream: _Seeded | _DrawnOnce | _Unseeded
        runtime, start = site.runtime, Philox.of_seeds(seed, seed2)
        if not (seed or seed2):
            self._stream = _Unseeded()
        elif site.binding.attrs.get(seeds.DRAWS_ONCE) and not site.name:
            self._stream = _DrawnOnce(start)
        else:
            self._stream = runtime.state_of(site, lambda: _Seeded(start, runtime.is_eager))
        self._op_type = site.binding.spec.name
        (self._dtype,) = site.binding.output_dtypes


shape_rule(*_DISTRIBUTIONS)(samples_shape)
shape_rule("Multinomial")(classes_shape)


@kernel(*_DISTRIBUTIONS, effects=Effect.RANDOM)
class _Sampler(_RandomKernel):
    def __call__(self, shape: Array, *bounds: Array) -> Array:
        bits = self._stream.reserve(math.prod(shape.tolist()) * BLOCKS_PER_SAMPLE)
        return sample(_DISTRIBUTIONS[self._op_type], bits, shape, self._dtype, *bounds)


@kernel("Multinomial", effects=Effect.RANDOM)
class _Multinomial(_RandomKernel):
    def __call__(self, logits: Array, num_samples: Array) -> Array:
        count = int(num_samples)
        per_row = 2 * (count + -count % 4)  # Each sample is a double.
        bits = self._stream.reserve(len(logits) * per_row * BLOCKS_PER_SAMPLE)
        return philox.categorical(bits, logits, count).astype(self._dtype.numpy)


@shape_rule("RandomShuffle")
def _shuffle_shape(value: Fact) -> Shape:
    return value.shape


@kernel("RandomShuffle", effects=Effect.RANDOM)
class _Shuffle(_RandomKernel):
    def __call__(self, value: Array) -> Array:
        swaps = len(value) - 1 if value.size > 1 else 0
        return shuffled(self._stream.reserve(-(-swaps // 4)), value)


@shape_rule("RngReadAndSkip", "RngSkip")
def _state_shape(handle: Fact, algorithm: Fact, delta: Fact) -> Shape:
    algorithm.shape.with_rank(0, "an algorithm")
    delta.shape.with_rank(0, "a number of samples")
    return Shape([3])


@kernel("RngReadAndSkip", "RngSkip", effects=Effect.WRITES_VARIABLE)
def _read_and_skip(handle: Array, algorithm: Array, delta: Array) -> Array:
    """Advance a generator's variable, which holds a two-word counter and then a key."""
    check_algorithm(algorithm)
    variable = variable_of(handle, int64)
    with variable.lock:
        state = variable.read()
        if state.ndim != 1 or state.size < 3:
            raise ShapeError(f"needs a state of three words, but got shape {Shape(state.shape)}")
        low, high, key = state[:3].tolist()
        moved = Philox.of_words(key, low, high).skipped(int(delta) * BLOCKS_PER_SAMPLE)
        counter = np.array(moved.counter_words, np.uint64).view(np.int64)
        variable.adopt(np.concatenate([counter, state[2:]]))
    return state[:3]
