"""Erf and Erfc. GELU is made of them, so in float32 they need no scipy."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from ...schemas.dtypes import Array
from ...schemas.errors import import_extra
from ..kernels import kernel
from ..rules import shape_rule
from .elementwise import Out, unchanged

# Minimax fits, highest power first.
# erf(x) = tanh(x * P(x ** 2)), to a relative error of 1e-7.
_ERF = (
    1.41851817e-7,
    -5.66846815e-6,
    8.76372791e-5,
    -6.19784522e-4,
    -1.91830972e-4,
    0.102769056,
    1.12837927,
)
# erfc(x) = t * exp((1 - t) * P(1 - t) - x ** 2) with t = 2 / (2 + x), to 3e-7 for x >= 0.
_ERFC = (
    0.0755752379,
    -0.0643269917,
    -0.221291395,
    0.193971521,
    0.140113471,
    0.171615343,
    -0.304133806,
    -1.25673199,
)

shape_rule("Erf", "Erfc")(unchanged)


def _polynomial(x: Array, coefficients: Sequence[float]) -> Array:
    total = x * coefficients[0]
    for coefficient in coefficients[1:-1]:
        total += coefficient
        total *= x
    total += coefficients[-1]
    return total


@kernel("Erf", widen=True)
def erf(x: Array, out: Out = None) -> Array:
    if x.dtype != np.float32:
        return import_extra("scipy.special", "ops").erf(x, out=out)
    argument = _polynomial(x * x, _ERF)
    argument *= x
    return np.tanh(argument, out=out)


@kernel("Erfc", widen=True)
def erfc(x: Array, out: Out = None) -> Array:
    if x.dtype != np.float32:
        return import_extra("scipy.special", "ops").erfc(x, out=out)
    t = 2 / (2 + np.abs(x))
    rest = 1 - t
    tail = _polynomial(rest, _ERFC)
    tail *= rest
    tail -= x * x
    t *= np.exp(tail)
    # erfc(-x) = 2 - erfc(x), without the cost of choosing element by element.
    return np.absolute((x < 0) * np.float32(2) - t, out=out)
