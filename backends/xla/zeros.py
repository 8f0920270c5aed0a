"""Give zeros the signs that the kernels give them. Derivatives are not affected."""

from __future__ import annotations

from typing import Any

import jax
import jax.numpy as jnp

_replace_zeros = jax.custom_jvp(lambda x, zeros: jnp.where(x == 0, zeros, x))
_replace_zeros.defjvp(lambda values, tangents: (_replace_zeros(*values), tangents[0]))


def as_sum(x: Any) -> Any:
    """x + 0.0, which is never -0.0. XLA would drop that addition, and a sum's initial 0.0 too."""
    return _replace_zeros(x, jnp.zeros((), x.dtype)) if x.dtype.kind == "f" else x


def second_on_ties(extreme: Any, second: Any) -> Any:
    """Make a maximum or minimum of two zeros the second. XLA puts -0.0 below 0.0."""
    if extreme.dtype.kind != "f":
        return extreme
    return _replace_zeros(extreme, jnp.where(second == 0, second, extreme).astype(extreme.dtype))
