"""Random tensors, as in `tf.random`. A stateless function's result depends only on its `seed`,
which is a pair of integers."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from ..graph import ops
from ..graph.operands import as_tensor
from ..graph.ops import random_normal as normal
from ..graph.ops import random_shuffle as shuffle
from ..graph.ops import random_uniform as uniform
from ..graph.ops import truncated_normal
from ..graph.ops.arrays import as_sizes
from ..graph.seam import call
from ..graph.seeds import seed_attrs
from ..graph.tensor import Tensor
from ..schemas import dtypes
from ..schemas.dtypes import DTypeLike, as_dtype
from ..schemas.errors import InvalidArgumentError

__all__ = [
    "categorical",
    "fold_in",
    "gamma",
    "normal",
    "poisson",
    "shuffle",
    "split",
    "stateless_binomial",
    "stateless_categorical",
    "stateless_gamma",
    "stateless_normal",
    "stateless_parameterized_truncated_normal",
    "stateless_poisson",
    "stateless_truncated_normal",
    "stateless_uniform",
    "truncated_normal",
    "uniform",
]

_AUTO_SELECT = 3  # TensorFlow's number for the device's own algorithm.


def categorical(
    logits: Any,
    num_samples: Any,
    dtype: DTypeLike | None = None,
    seed: int | None = None,
    name: str | None = None,
) -> Tensor:
    """For each row of logits, the indices of classes drawn with the chances `softmax(logits)`."""
    return call(
        "Multinomial",
        logits,
        num_samples,
        output_dtype=dtype or dtypes.int64,
        name=name,
        **seed_attrs(seed),
    )


def _scaled_gamma(
    draw: Callable[[Tensor], Tensor], alpha: Any, beta: Any, dtype: DTypeLike, name: str | None
) -> Tensor:
    """No result is zero, so that its logarithm is finite."""
    alpha, beta = (
        as_tensor(alpha, as_dtype(dtype)),
        as_tensor(1 if beta is None else beta, as_dtype(dtype)),
    )
    samples = draw(alpha + ops.zeros_like(beta)) / beta
    return ops.maximum(np.finfo(samples.dtype.numpy).tiny, samples, name)


def gamma(
    shape: Any,
    alpha: Any,
    beta: Any = None,
    dtype: DTypeLike = dtypes.float32,
    seed: int | None = None,
    name: str | None = None,
) -> Tensor:
    """`shape` values from each gamma distribution, of concentration `alpha` and rate `beta`."""

    def draw(alpha: Tensor) -> Tensor:
        return call("RandomGamma", as_sizes(shape), alpha, **seed_attrs(seed))

    return _scaled_gamma(draw, alpha, beta, dtype, name)


def poisson(
    shape: Any,
    lam: Any,
    dtype: DTypeLike = dtypes.float32,
    seed: int | None = None,
    name: str | None = None,
) -> Tensor:
    """`shape` counts from each Poisson distribution, of mean `lam`."""
    return call("RandomPoissonV2", as_sizes(shape), lam, dtype=dtype, name=name, **seed_attrs(seed))


def _draw(op_type: str, shape: Any, seed: Any, *bounds: Any, **attrs: Any) -> Tensor:
    key, counter = ops.raw.StatelessRandomGetKeyCounter(seed)
    return call(op_type, as_sizes(shape), key, counter, _AUTO_SELECT, *bounds, **attrs)


def stateless_uniform(
    shape: Any,
    seed: Any,
    minval: Any = 0,
    maxval: Any = None,
    dtype: DTypeLike = dtypes.float32,
    name: str | None = None,
) -> Tensor:
    """Values from minval up to maxval (1 for floats). Integers with neither take any value."""
    dtype = as_dtype(dtype)
    if not dtype.is_integer:
        low, high = as_tensor(minval, dtype), as_tensor(1 if maxval is None else maxval, dtype)
        unit = _draw("StatelessRandomUniformV2", shape, seed, dtype=dtype)
        return ops.add(unit * (high - low), low, name)
    if minval is None and maxval is None:
        return _draw("StatelessRandomUniformFullIntV2", shape, seed, dtype=dtype, name=name)
    if minval is None or maxval is None:
        raise InvalidArgumentError(
            "to draw integers, give both minval and maxval, or None for both"
        )
    return _draw("StatelessRandomUniformIntV2", shape, seed, minval, maxval, dtype=dtype, name=name)


def stateless_normal(
    shape: Any,
    seed: Any,
    mean: Any = 0.0,
    stddev: Any = 1.0,
    dtype: DTypeLike = dtypes.float32,
    name: str | None = None,
) -> Tensor:
    """Values from a normal distribution."""
    return ops.add(_draw("StatelessRandomNormalV2", shape, seed, dtype=dtype) * stddev, mean, name)


def stateless_truncated_normal(
    shape: Any,
    seed: Any,
    mean: Any = 0.0,
    stddev: Any = 1.0,
    dtype: DTypeLike = dtypes.float32,
    name: str | None = None,
) -> Tensor:
    """Values from a normal distribution, all within two standard deviations of the mean."""
    standard = _draw("StatelessTruncatedNormalV2", shape, seed, dtype=dtype)
    return ops.add(standard * stddev, mean, name)


def stateless_categorical(
    logits: Any,
    num_samples: Any,
    seed: Any,
    dtype: DTypeLike = dtypes.int64,
    name: str | None = None,
) -> Tensor:
    """For each row of logits, the indices of classes drawn with the chances `softmax(logits)`."""
    return call("StatelessMultinomial", logits, num_samples, seed, output_dtype=dtype, name=name)


def stateless_gamma(
    shape: Any,
    seed: Any,
    alpha: Any,
    beta: Any = None,
    dtype: DTypeLike = dtypes.float32,
    name: str | None = None,
) -> Tensor:
    """Values from gamma distributions. `shape` ends with the shape of `alpha` and `beta`."""
    return _scaled_gamma(
        lambda alpha: _draw("StatelessRandomGammaV3", shape, seed, alpha), alpha, beta, dtype, name
    )


def stateless_poisson(
    shape: Any, seed: Any, lam: Any, dtype: DTypeLike = dtypes.int32, name: str | None = None
) -> Tensor:
    """Counts from Poisson distributions. `shape` ends with the shape of their means, `lam`."""
    return call("StatelessRandomPoisson", as_sizes(shape), seed, lam, dtype=dtype, name=name)


def stateless_binomial(
    shape: Any,
    seed: Any,
    counts: Any,
    probs: Any,
    output_dtype: DTypeLike = dtypes.int32,
    name: str | None = None,
) -> Tensor:
    """How many of `counts` trials succeed. `shape` ends with the shape of `counts` and `probs`."""
    probs = as_tensor(probs)
    inputs = as_sizes(shape), seed, as_tensor(counts, probs.dtype.base), probs
    return call("StatelessRandomBinomial", *inputs, dtype=output_dtype, name=name)


def stateless_parameterized_truncated_normal(
    shape: Any,
    seed: Any,
    means: Any = 0.0,
    stddevs: Any = 1.0,
    minvals: Any = -2.0,
    maxvals: Any = 2.0,
    name: str | None = None,
) -> Tensor:
    """Values from normal distributions between bounds. `shape` ends with the parameters' shape."""
    inputs = as_sizes(shape), seed, means, stddevs, minvals, maxvals
    return call("StatelessParameterizedTruncatedNormal", *inputs, name=name)


def split(seed: Any, num: Any = 2) -> Tensor:
    """`num` independent seeds, as the rows of a matrix."""
    seed = as_tensor(seed)
    return stateless_uniform([num, 2], seed, None, None, seed.dtype.base)


def fold_in(seed: Any, data: Any) -> Tensor:
    """A new seed from a seed and an integer, such as the number of a step."""
    data = as_tensor(data)
    return ops.stack([stateless_uniform([], seed, None, None, data.dtype.base), data])


def __dir__() -> list[str]:
    return __all__
