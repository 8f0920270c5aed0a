"""Which dtype two others promote to, by the rules of the array API standard."""

from __future__ import annotations

import functools

import numpy as np

from ..schemas import dtypes
from ..schemas.dtypes import DType

_KINDS = (
    {f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)},
    {"float32", "float64", "complex64", "complex128"},
)


@functools.cache
def promoted_dtype(a: DType, b: DType) -> DType | None:
    """The smallest dtype of their own kind that holds every value of both, if there is one."""
    a, b = a.base, b.base
    if a is b:
        return a
    for kind in _KINDS:
        if a.name in kind and b.name in kind:
            common = np.promote_types(a.numpy, b.numpy)
            return dtypes.of_numpy(common) if common.name in kind else None
    return None
