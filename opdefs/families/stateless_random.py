"""Random ops whose results follow from their inputs, and what the stateful ones share with them."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import TypeAlias

import numpy as np

from ...schemas.dtypes import Array, DType
from ...schemas.errors import InvalidArgumentError, ShapeError, UnimplementedError
from ...schemas.shapes import SCALAR, Shape
from .. import philox
from ..effects import Effect
from ..facts import Fact
from ..kernels import kernel
from ..philox import Bits, Philox
from ..rules import shape_rule
from .parameters import count_from

Distribution: TypeAlias = Callable[..., Array]

_PHILOX, _THREEFRY, _AUTOMATIC = 1, 2, 3
SCRAMBLING_KEY = 0x02461E29_3EC8F720
_DISTRIBUTIONS: dict[str, Distribution] = {
    "StatelessRandomUniform": philox.uniform,
    "StatelessRandomUniformFullInt": philox.uniform,
    "StatelessRandomUniformInt": philox.integers,
    "StatelessRandomNormal": philox.normal,
    "StatelessTruncatedNormal": philox.truncated_normal,
}


def samples_shape(shape: Fact, *bounds: Fact) -> Shape:
    for bound in bounds:
        bound.shape.with_rank(0, "a bound")
    return shape.as_shape()


def sample(
    distribution: Distribution, bits: Bits, shape: Array, dtype: DType, *bounds: Array
) -> Array:
    sizes = shape.tolist()
    if 0 in sizes:
        return np.empty(sizes, dtype.numpy)
    if bounds and bounds[0] >= bounds[1]:
        raise InvalidArgumentError("needs minval < maxval, but got {} and {}".format(*bounds))
    return distribution(bits, math.prod(sizes), dtype, *bounds).reshape(sizes)


def classes_shape(logits: Fact, num_samples: Fact) -> Shape:
    batch, classes = logits.shape.with_rank(2, "logits")
    count = count_from(num_samples, "a number of samples")
    if classes == 0:
        raise ShapeError("needs logits for at least one class")
    return Shape([batch, count])


def shuffled(bits: Bits, value: Array) -> Array:
    return value if value.size <= 1 else value[philox.permutation(bits, len(value))]


def check_algorithm(algorithm: Array) -> None:
    if algorithm == _THREEFRY:
        raise UnimplementedError("has no ThreeFry generator, only Philox")
    if algorithm.item() not in (_PHILOX, _AUTOMATIC):
        raise InvalidArgumentError(f"{algorithm} is not the number of an algorithm")


def check_seed(seed: Fact) -> None:
    if not seed.shape.is_compatible_with([2]):
        raise ShapeError(f"needs a seed of shape [2], but got {seed.shape}")


def check_key(key: Fact, counter: Fact, algorithm: Fact) -> None:
    algorithm.shape.with_rank(0, "an algorithm")
    if not key.shape.is_compatible_with([1]):
        raise ShapeError(f"needs a key of shape [1], but got {key.shape}")
    if counter.shape.with_rank(1, "a counter")[0] in (0, 1):
        raise ShapeError(f"needs a counter of two words, but got shape {counter.shape}")


def from_seed(seed: Array) -> Philox:
    """One block of Philox turns a seed, which may be a small number, into a key and a counter."""
    block = Philox.of_words(SCRAMBLING_KEY, *seed.tolist()).blocks(np.zeros(1, np.uint64))
    return Philox.of_seeds(*block.view(np.uint64)[0].tolist())


def from_key(key: Array, counter: Array, algorithm: Array) -> Philox:
    check_algorithm(algorithm)
    return Philox.of_words(key.item(), counter.item(0), counter.item(1))


@shape_rule(*_DISTRIBUTIONS)
def _seeded_shape(shape: Fact, seed: Fact, *bounds: Fact) -> Shape:
    check_seed(seed)
    return samples_shape(shape, *bounds)


@shape_rule(*(f"{name}V2" for name in _DISTRIBUTIONS))
def _keyed_shape(shape: Fact, key: Fact, counter: Fact, algorithm: Fact, *bounds: Fact) -> Shape:
    check_key(key, counter, algorithm)
    return samples_shape(shape, *bounds)


def _register(name: str, distribution: Distribution) -> None:
    @kernel(name)
    def seeded(shape: Array, seed: Array, *bounds: Array, dtype: DType) -> Array:
        return sample(distribution, from_seed(seed), shape, dtype, *bounds)

    @kernel(f"{name}V2")
    def keyed(
        shape: Array, key: Array, counter: Array, alg: Array, *bounds: Array, dtype: DType
    ) -> Array:
        return sample(distribution, from_key(key, counter, alg), shape, dtype, *bounds)


for _row in _DISTRIBUTIONS.items():
    _register(*_row)


@shape_rule("StatelessMultinomial")
def _multinomial_shape(logits: Fact, num_samples: Fact, seed: Fact) -> Shape:
    check_seed(seed)
    return classes_shape(logits, num_samples)


@kernel("StatelessMultinomial")
def _multinomial(logits: Array, num_samples: Array, seed: Array, *, output_dtype: DType) -> Array:
    return philox.categorical(from_seed(seed), logits, int(num_samples)).astype(output_dtype.numpy)


@shape_rule("StatelessShuffle")
def _shuffle_shape(value: Fact, key: Fact, counter: Fact, algorithm: Fact) -> Shape:
    check_key(key, counter, algorithm)
    return value.shape


@kernel("StatelessShuffle")
def _shuffle(value: Array, key: Array, counter: Array, algorithm: Array) -> Array:
    return shuffled(from_key(key, counter, algorithm), value)


@shape_rule("StatelessRandomGetKeyCounter")
def _key_counter_shapes(seed: Fact) -> tuple[Shape, Shape]:
    check_seed(seed)
    return Shape([1]), Shape([2])


@kernel("StatelessRandomGetKeyCounter")
def _key_counter(seed: Array) -> tuple[Array, Array]:
    generator = from_seed(seed)
    return np.array([generator.key], np.uint64), np.array(generator.counter_words, np.uint64)


@shape_rule("StatelessRandomGetAlg")
def _algorithm_shape() -> Shape:
    return SCALAR


@kernel("StatelessRandomGetAlg", effects=Effect.NONE)
def _algorithm() -> Array:
    return np.array(_PHILOX, np.int32)


@shape_rule("StatelessRandomGetKeyCounterAlg")
def _key_counter_algorithm_shapes(seed: Fact) -> tuple[Shape, ...]:
    return *_key_counter_shapes(seed), SCALAR


@kernel("StatelessRandomGetKeyCounterAlg")
def _key_counter_algorithm(seed: Array) -> tuple[Array, ...]:
    return *_key_counter(seed), _algorithm()
