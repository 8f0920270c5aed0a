"""Stateful random ops. Seeded ones repeat TensorFlow's sequences."""

from __future__ import annotations

import math
import os

import numpy as np

from ...graph import seeds
from ...opdefs import distributions, philox
from ...opdefs.effects import Effect
from ...opdefs.facts import Fact
from ...opdefs.families.parameterized_random import sample_each
from ...opdefs.families.random_crops import crop_shapes, sample_crop
from ...opdefs.families.stateless_random import (
    Distribution,
    classes_shape,
    sample,
    samples_shape,
    shuffled,
)
from ...opdefs.kernels import Site, kernel
from ...opdefs.philox import BLOCKS_PER_SAMPLE, Bits, Philox
from ...opdefs.rules import shape_rule
from ...schemas.concurrency import Lock, after_fork
from ...schemas.dtypes import Array, DType
from ...schemas.errors import InvalidArgumentError, ShapeError
from ...schemas.shapes import Shape, merge_dims

_DISTRIBUTIONS: dict[str, Distribution] = {
    "RandomUniform": philox.uniform,
    "RandomUniformInt": philox.integers,
    "RandomStandardNormal": philox.normal,
    "TruncatedNormal": philox.truncated_normal,
}


class SeededStream:
    """A seeded op's Philox stream. In an eager context, `set_seed` restarts it."""

    def __init__(self, generator: Philox, is_eager: bool) -> None:
        self._start = self._generator = generator
        self._epoch, self._lock = seeds.eager if is_eager else None, Lock()

    def reserve(self, blocks: int) -> Philox:
        with self._lock:
            if self._epoch and self._epoch is not seeds.eager:
                self._generator, self._epoch = self._start, seeds.eager
            reserved, self._generator = self._generator, self._generator.skipped(blocks)
        return reserved

    def give_back(self, end: Philox, unused: Philox) -> None:
        """Undo the rest of a reservation that ran up to `end`, if it is still the latest."""
        with self._lock:
            if self._generator == end:
                self._generator = unused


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


class RandomKernel:
    def __init__(self, *, site: Site, seed: int, seed2: int) -> None:
        self.stream: SeededStream | _DrawnOnce | _Unseeded
        runtime, start = site.runtime, Philox.of_seeds(seed, seed2)
        if not (seed or seed2):
            self.stream = _Unseeded()
        elif site.binding.attrs.get(seeds.DRAWS_ONCE) and not site.name:
            self.stream = _DrawnOnce(start)
        else:
            self.stream = runtime.state_of(site, lambda: SeededStream(start, runtime.is_eager))
        self._op_type = site.binding.spec.name
        self._dtype = site.binding.output_dtypes[0]


shape_rule(*_DISTRIBUTIONS)(samples_shape)
shape_rule("Multinomial")(classes_shape)


@kernel(*_DISTRIBUTIONS, effects=Effect.RANDOM)
class _Sampler(RandomKernel):
    def __call__(self, shape: Array, *bounds: Array) -> Array:
        bits = self.stream.reserve(math.prod(shape.tolist()) * BLOCKS_PER_SAMPLE)
        return sample(_DISTRIBUTIONS[self._op_type], bits, shape, self._dtype, *bounds)


@kernel("Multinomial", effects=Effect.RANDOM)
class _Multinomial(RandomKernel):
    def __call__(self, logits: Array, num_samples: Array) -> Array:
        count = int(num_samples)
        per_row = 2 * (count + -count % 4)  # Each sample is a double.
        bits = self.stream.reserve(len(logits) * per_row * BLOCKS_PER_SAMPLE)
        return philox.categorical(bits, logits, count).astype(self._dtype.numpy)


@shape_rule("RandomShuffle")
def _shuffle_shape(value: Fact) -> Shape:
    return value.shape


@kernel("RandomShuffle", effects=Effect.RANDOM)
class _Shuffle(RandomKernel):
    def __call__(self, value: Array) -> Array:
        swaps = len(value) - 1 if value.size > 1 else 0
        return shuffled(self.stream.reserve(-(-swaps // 4)), value)


@shape_rule("RandomGamma", "RandomPoisson", "RandomPoissonV2")
def _per_parameter_shape(shape: Fact, parameter: Fact) -> Shape:
    return shape.as_shape() + parameter.shape


@kernel("RandomGamma", "RandomPoisson", "RandomPoissonV2", effects=Effect.RANDOM)
class _PerParameter(RandomKernel):
    def __call__(self, shape: Array, parameter: Array) -> Array:
        sizes = [*shape.tolist(), *parameter.shape]
        bits = self.stream.reserve(math.prod(sizes) * BLOCKS_PER_SAMPLE)
        draw = distributions.gamma if self._op_type == "RandomGamma" else distributions.poisson
        return sample_each(draw, bits, sizes, self._dtype, parameter)


@shape_rule("ParameterizedTruncatedNormal")
def _per_row_shape(shape: Fact, *parameters: Fact) -> Shape:
    sizes = shape.as_shape().with_rank_at_least(1, "a result")
    for parameter in parameters:
        if (length := parameter.shape.with_rank_at_most(1, "a parameter").size) != 1:
            merge_dims(length, sizes[0], "numbers of parameters and of rows")
    return sizes


@kernel("ParameterizedTruncatedNormal", effects=Effect.RANDOM)
class _BoundedNormal(RandomKernel):
    def __call__(self, shape: Array, *parameters: Array) -> Array:
        sizes = shape.tolist()
        bits = self.stream.reserve(math.prod(sizes))
        draw = distributions.bounded_normal
        return sample_each(draw, bits, sizes[::-1], self._dtype, *parameters).T


@shape_rule("NonDeterministicInts")
def _entropy_shape(shape: Fact) -> Shape:
    return shape.as_shape()


@kernel("NonDeterministicInts", effects=Effect.RANDOM)
def _entropy(shape: Array, *, dtype: DType) -> Array:
    if not dtype.is_integer:
        raise InvalidArgumentError(f"can draw only integers, not {dtype}")
    data = os.urandom(math.prod(shape.tolist()) * dtype.numpy.itemsize)
    return np.frombuffer(data, dtype.numpy).reshape(shape.tolist())


shape_rule("SampleDistortedBoundingBox", "SampleDistortedBoundingBoxV2")(crop_shapes)


@kernel("SampleDistortedBoundingBox", "SampleDistortedBoundingBoxV2", effects=Effect.RANDOM)
class _DistortedBox(RandomKernel):
    def __init__(self, *, site: Site, seed: int, seed2: int) -> None:
        super().__init__(site=site, seed=seed, seed2=seed2)
        self._attrs = site.binding.attrs

    def __call__(self, size: Array, boxes: Array, *given: Array) -> tuple[Array, ...]:
        coverage = given[0] if given else self._attrs["min_object_covered"]
        bits = self.stream.reserve(self._attrs["max_attempts"])
        return sample_crop(bits, size, boxes, coverage, **self._attrs)


@shape_rule("RandomCrop")
def _cropped_shape(image: Fact, size: Fact) -> Shape:
    shape, crop = image.shape.with_rank(3, "an image"), size.as_shape("size").with_rank(2, "a crop")
    if any(n is not None and n < (wanted or 0) for n, wanted in zip(shape, crop, strict=False)):
        raise ShapeError(f"cannot crop {crop} out of an image of shape {shape}")
    return crop + shape[2:]


@kernel("RandomCrop", effects=Effect.RANDOM)
class _Crop(RandomKernel):
    def __call__(self, image: Array, size: Array) -> Array:
        draws, spare = (
            distributions.Draws(self.stream.reserve(1)),
            (image.shape[:2] - size).tolist(),
        )
        left, top = (draws.word() % (n + 1) if n else 0 for n in reversed(spare))
        return image[top : top + size[0], left : left + size[1]]
