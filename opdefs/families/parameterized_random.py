"""Stateless random ops whose distributions have parameters, and what the stateful ones share."""

from __future__ import annotations

import math
from functools import reduce

import numpy as np

from ...schemas.dtypes import Array, DType
from ...schemas.errors import InvalidArgumentError, ShapeError, import_extra
from ...schemas.shapes import Shape
from .. import distributions
from ..facts import Fact
from ..kernels import kernel
from ..philox import Bits
from ..rules import shape_rule
from .parameters import count_from
from .stateless_random import Distribution, check_key, check_seed, from_key, from_seed

_DISTRIBUTIONS: dict[str, Distribution] = {
    "StatelessRandomGammaV2": distributions.gamma,
    "StatelessRandomPoisson": distributions.poisson,
    "StatelessRandomBinomial": distributions.binomial,
    "StatelessParameterizedTruncatedNormal": distributions.bounded_normal,
}
_MAX_SOBOL_DIMENSIONS = 21200


def shape_ending_with(shape: Fact, *parameters: Fact) -> Shape:
    sizes, batch = shape.as_shape(), reduce(Shape.broadcast, (x.shape for x in parameters))
    if sizes and batch and not sizes[max(len(sizes) - len(batch), 0) :].is_compatible_with(batch):
        raise ShapeError(f"needs a shape that ends with its parameters' {batch}, but got {sizes}")
    return sizes


def sample_each(
    distribution: Distribution, bits: Bits, sizes: list[int], dtype: DType, *parameters: Array
) -> Array:
    """The samples for one element of the parameters are neighbours in the stream."""
    if 0 in sizes:
        return np.empty(sizes, dtype.numpy)
    batch = np.broadcast_arrays(*parameters)
    each = math.prod(sizes) // batch[0].size
    samples = distribution(bits, dtype, *(x.repeat(each) for x in batch))
    return samples.reshape(-1, each).T.astype(dtype.numpy).reshape(sizes)


@shape_rule(*_DISTRIBUTIONS)
def _seeded_shape(shape: Fact, seed: Fact, *parameters: Fact) -> Shape:
    check_seed(seed)
    return shape_ending_with(shape, *parameters)


def _register(name: str, distribution: Distribution) -> None:
    @kernel(name)
    def seeded(shape: Array, seed: Array, *parameters: Array, dtype: DType) -> Array:
        return sample_each(distribution, from_seed(seed), shape.tolist(), dtype, *parameters)


for _row in _DISTRIBUTIONS.items():
    _register(*_row)


@shape_rule("StatelessRandomGammaV3")
def _keyed_shape(shape: Fact, key: Fact, counter: Fact, algorithm: Fact, alpha: Fact) -> Shape:
    check_key(key, counter, algorithm)
    return shape_ending_with(shape, alpha)


@kernel("StatelessRandomGammaV3")
def _keyed_gamma(
    shape: Array, key: Array, counter: Array, algorithm: Array, alpha: Array, *, dtype: DType
) -> Array:
    bits = from_key(key, counter, algorithm)
    return sample_each(distributions.gamma, bits, shape.tolist(), dtype, alpha)


@shape_rule("SobolSample")
def _sobol_shape(dim: Fact, num_results: Fact, skip: Fact) -> Shape:
    count_from(skip, "a skip")
    shape = Shape([count_from(num_results, "num_results"), count_from(dim, "a dim")])
    if 0 in shape or (shape[1] or 0) > _MAX_SOBOL_DIMENSIONS:
        raise ShapeError(f"needs results with 1 to {_MAX_SOBOL_DIMENSIONS} dimensions, not {shape}")
    return shape


@kernel("SobolSample")
def _sobol(dim: Array, num_results: Array, skip: Array, *, dtype: DType) -> Array:
    """The sequence starts after the origin."""
    if int(num_results) + int(skip) >= np.iinfo(np.int32).max:
        raise InvalidArgumentError("needs num_results + skip to be less than 2**31 - 1")
    sequence = import_extra("scipy.stats.qmc", "ops").Sobol(int(dim), scramble=False, bits=32)
    points = sequence.fast_forward(int(skip) + 1).random(int(num_results))
    return np.asarray(points, dtype.numpy)
