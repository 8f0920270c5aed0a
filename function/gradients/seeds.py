"""The initial gradients of the targets, and the handling of unconnected sources."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from ...graph import ops
from ...graph.tensor import Tensor
from ...schemas import dtypes
from ...schemas.errors import InvalidArgumentError
from .. import nest
from .recorder import source_tensor
from .tools import is_differentiable, shape_of, zeros_for
from .walk import checked_gradient


def seeds_for(targets: Any, weights: Any) -> list[tuple[Tensor, Tensor | None]]:
    """Each target with its starting gradient, which is ones unless `weights` gives another."""
    leaves, structure = nest.flatten(targets)
    if weights is None or structure is None:
        given = [weights] * len(leaves)
    elif len(given := nest.flatten(weights)[0]) != len(leaves):
        raise InvalidArgumentError(f"got {len(given)} starting gradients for {len(leaves)} targets")
    return [_seed(leaf, weight) for leaf, weight in zip(leaves, given, strict=True)]


def _seed(target: Any, weight: Any) -> tuple[Tensor, Tensor | None]:
    y = source_tensor(target)
    if weight is not None or not is_differentiable(y.dtype):
        return y, checked_gradient(weight, y)
    if target.dtype.is_handle:
        raise InvalidArgumentError(f"the target {y.describe()} needs a starting gradient")
    return y, ops.ones(shape_of(y), target.dtype.base)


def filled(grads: Sequence[Tensor | None], sources: Sequence[Any], mode: str) -> list[Any]:
    if mode not in ("none", "zero"):
        raise InvalidArgumentError(f"unconnected_gradients is 'none' or 'zero', not {mode!r}")
    return [
        zeros_for(source_tensor(x), None if x.dtype is dtypes.resource else x.dtype)
        if grad is None and mode == "zero"
        else grad
        for x, grad in zip(sources, grads, strict=True)
    ]
