"""Random tensors. Ops with the same seed give the same sequence of results."""

from __future__ import annotations

from typing import Any

from ...schemas import dtypes
from ...schemas.dtypes import DTypeLike, as_dtype
from ...schemas.errors import InvalidArgumentError
from ..seam import call
from ..seeds import seed_attrs
from ..tensor import Tensor
from . import math
from .arrays import as_sizes


def random_uniform(
    shape: Any,
    minval: Any = 0,
    maxval: Any = None,
    dtype: DTypeLike = dtypes.float32,
    seed: int | None = None,
    name: str | None = None,
) -> Tensor:
    """Values spread evenly from minval up to, but not including, maxval (1 for floats)."""
    sizes, seeds = as_sizes(shape), seed_attrs(seed)
    if as_dtype(dtype).is_integer:
        if maxval is None:
            raise InvalidArgumentError("random_uniform needs a maxval to draw integers")
        return call("RandomUniformInt", sizes, minval, maxval, Tout=dtype, name=name, **seeds)
    if maxval is None and type(minval) is int and minval == 0:
        return call("RandomUniform", sizes, dtype=dtype, name=name, **seeds)
    try:
        width = (1 if maxval is None else maxval) - minval
    except TypeError:  # Lists, or what no op accepts.
        width = math.subtract(call("Identity", 1.0 if maxval is None else maxval, T=dtype), minval)
    return math.add(call("RandomUniform", sizes, dtype=dtype, **seeds) * width, minval, name)


def random_normal(
    shape: Any,
    mean: Any = 0.0,
    stddev: Any = 1.0,
    dtype: DTypeLike = dtypes.float32,
    seed: int | None = None,
    name: str | None = None,
) -> Tensor:
    """Values from a normal distribution."""
    standard = call("RandomStandardNormal", as_sizes(shape), dtype=dtype, **seed_attrs(seed))
    return math.add(standard * stddev, mean, name)


def truncated_normal(
    shape: Any,
    mean: Any = 0.0,
    stddev: Any = 1.0,
    dtype: DTypeLike = dtypes.float32,
    seed: int | None = None,
    name: str | None = None,
) -> Tensor:
    """Values from a normal distribution, all within two standard deviations of the mean."""
    standard = call("TruncatedNormal", as_sizes(shape), dtype=dtype, **seed_attrs(seed))
    return math.add(standard * stddev, mean, name)


def random_shuffle(value: Any, seed: int | None = None, name: str | None = None) -> Tensor:
    """The slices along the first axis, in a random order."""
    return call("RandomShuffle", value, name=name, **seed_attrs(seed))
