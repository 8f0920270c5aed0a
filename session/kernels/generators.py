"""Random ops that keep their state in a variable: a two-word counter, and then a key."""

from __future__ import annotations

import math

import numpy as np

from ...opdefs import distributions, philox
from ...opdefs.effects import Effect
from ...opdefs.facts import Fact
from ...opdefs.families.parameterized_random import sample_each, shape_ending_with
from ...opdefs.families.stateless_random import Distribution, check_algorithm, sample, samples_shape
from ...opdefs.kernels import Site, kernel
from ...opdefs.philox import BLOCKS_PER_SAMPLE, Philox
from ...opdefs.rules import shape_rule
from ...schemas.dtypes import Array, DType, int64
from ...schemas.errors import InvalidArgumentError, ShapeError
from ...schemas.shapes import Shape
from .variables import variable_of

_DISTRIBUTIONS: dict[str, Distribution] = {
    "StatefulUniform": philox.uniform,
    "StatefulUniformFullInt": philox.uniform,
    "StatefulUniformInt": philox.integers,
    "StatefulStandardNormalV2": philox.normal,
    "StatefulTruncatedNormal": philox.truncated_normal,
}


@shape_rule("RngReadAndSkip", "RngSkip")
def _state_shape(handle: Fact, algorithm: Fact, delta: Fact) -> Shape:
    algorithm.shape.with_rank(0, "an algorithm")
    delta.shape.with_rank(0, "a number of samples")
    return Shape([3])


@kernel("RngReadAndSkip", "RngSkip", effects=Effect.WRITES_VARIABLE)
def _read_and_skip(handle: Array, algorithm: Array, delta: Array | int) -> Array:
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


def _reserve(handle: Array, algorithm: Array, samples: int) -> Philox:
    low, high, key = _read_and_skip(handle, algorithm, samples).tolist()
    return Philox.of_words(key, low, high)


@shape_rule(*_DISTRIBUTIONS)
def _samples_shape(handle: Fact, algorithm: Fact, shape: Fact, *bounds: Fact) -> Shape:
    algorithm.shape.with_rank(0, "an algorithm")
    return samples_shape(shape, *bounds)


@kernel(*_DISTRIBUTIONS, effects=Effect.WRITES_VARIABLE)
def _sample(
    handle: Array, algorithm: Array, shape: Array, *bounds: Array, dtype: DType, site: Site
) -> Array:
    op_type = site.binding.spec.name
    _check_dtype(dtype, op_type.endswith("Int"))
    bits = _reserve(handle, algorithm, math.prod(shape.tolist()))
    return sample(_DISTRIBUTIONS[op_type], bits, shape, dtype, *bounds)


def _check_dtype(dtype: DType, wants_integers: bool) -> None:
    if not (
        dtype.is_integer and dtype.numpy.itemsize >= 4 if wants_integers else dtype.is_floating
    ):
        raise InvalidArgumentError(f"cannot draw numbers of type {dtype}")


@shape_rule("StatefulRandomBinomial")
def _binomial_shape(handle: Fact, algorithm: Fact, shape: Fact, *parameters: Fact) -> Shape:
    algorithm.shape.with_rank(0, "an algorithm")
    return shape_ending_with(shape, *parameters)


@kernel("StatefulRandomBinomial", effects=Effect.WRITES_VARIABLE)
def _binomial(
    handle: Array, algorithm: Array, shape: Array, *parameters: Array, dtype: DType
) -> Array:
    sizes, batch = shape.tolist(), np.broadcast(*parameters)
    each = math.prod(sizes[: len(sizes) - batch.ndim])
    bits = _reserve(handle, algorithm, 50 * batch.size * (each + 3))  # As far as TensorFlow skips.
    return sample_each(distributions.binomial, bits, sizes, dtype, *parameters)
