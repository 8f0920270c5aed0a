"""Gamma, beta, zeta and Bessel functions. scipy computes them; the edge cases are TensorFlow's."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from ...schemas.dtypes import Array
from ...schemas.errors import import_extra
from ...schemas.shapes import Shape
from ..facts import Fact
from ..kernels import kernel
from ..rules import shape_rule
from .elementwise import Table, broadcast, unchanged
from .parameters import common_shape_or_scalar


def _scipy() -> Any:
    return import_extra("scipy.special", "ops")


def _named(name: str) -> Callable[..., Array]:
    return lambda *inputs: getattr(_scipy(), name)(*inputs)


def _is_pole(x: Array) -> Array:
    return (x <= 0) & (x == np.floor(x))


def _beyond_pole(name: str, limit: float) -> Callable[[Array], Array]:
    """A function whose limit at zero continues to the left of it."""
    return lambda x: np.where(x < 0, limit, _named(name)(x))


def _digamma(x: Array) -> Array:
    return np.where(_is_pole(x), np.nan, _scipy().psi(x))


def _igamma_slope(a: Array, x: Array) -> Array:
    """By a sixth-order central difference of the smaller tail, which has the more digits."""
    lower, upper = _scipy().gammainc, _scipy().gammaincc
    step = np.minimum(a, np.sqrt(a)) / 256

    def slope(tail: Callable[[Array, Array], Array]) -> Array:
        weights = enumerate((45, -9, 1), 1)
        total = sum(w * (tail(a + k * step, x) - tail(a - k * step, x)) for k, w in weights)
        return total / (60 * step)

    return np.where(x == 0, 0, np.where(lower(a, x) < 0.5, slope(lower), -slope(upper)))


def _gamma_sample_slope(a: Array, x: Array) -> Array:
    """How a sample moves with the shape parameter while its quantile stays the same."""
    density = np.exp((a - 1) * np.log(x) - x - _scipy().gammaln(a))
    return np.where(x == 0, 0, -_igamma_slope(a, x) / density)


def _polygamma(n: Array, x: Array) -> Array:
    factor = np.where(n % 2 == 0, -1, 1) * _scipy().gamma(n + 1)
    result = np.where(n == 0, _digamma(x), factor * _zeta(n + 1, x))
    return np.where((n >= 0) & (n == np.floor(n)), result, np.nan)


def _zeta(x: Array, q: Array) -> Array:
    # At a pole the two sides agree only for an even power.
    return np.where((x > 1) & _is_pole(q) & (x % 2 != 0), np.nan, _scipy().zeta(x, q))


def _betainc(a: Array, b: Array, x: Array) -> Array:
    is_undefined = (a < 0) | (b < 0) | (a + b == 0) | (x < 0) | (x > 1)
    return np.select([is_undefined, a == 0, b == 0], [np.nan, 1, 0], _scipy().betainc(a, b, x))


_UNARY: Table = {
    **{f"Bessel{kind}": _named(kind.lower()) for kind in ("I0", "I0e", "I1", "I1e", "J0", "J1")},
    **{f"Bessel{kind}": _beyond_pole(kind.lower(), np.inf) for kind in ("K0", "K0e", "K1", "K1e")},
    **{f"Bessel{kind}": _beyond_pole(kind.lower(), -np.inf) for kind in ("Y0", "Y1")},
    "Dawsn": _named("dawsn"),
    "Digamma": lambda x: np.where(x == 0, -np.inf, _digamma(x)),
    "Erfinv": _named("erfinv"),
    "Expint": lambda x: np.where(x < 0, np.nan, _scipy().expi(x)),
    "FresnelCos": lambda x: _scipy().fresnel(x)[1],
    "FresnelSin": lambda x: _scipy().fresnel(x)[0],
    "Lgamma": lambda x: np.where(np.isinf(x), np.inf, _scipy().gammaln(x)),
    "Ndtri": _named("ndtri"),
    "Spence": _named("spence"),
}
_BINARY: Table = {
    "Igamma": lambda a, x: np.select([x == 0, a > 0], [0, _scipy().gammainc(a, x)], np.nan),
    "IgammaGradA": _igamma_slope,
    "Igammac": lambda a, x: np.where(a > 0, _scipy().gammaincc(a, x), np.nan),
    "Polygamma": _polygamma,
    "RandomGammaGrad": _gamma_sample_slope,
    "Zeta": _zeta,
}


def _in_float64(function: Callable[..., Array]) -> Callable[..., Array]:
    def compute(*inputs: Array) -> Array:
        return function(*(x.astype(np.float64) for x in inputs)).astype(inputs[0].dtype)

    return compute


shape_rule(*_UNARY)(unchanged)
shape_rule(*_BINARY)(broadcast)
for _op_type, _function in (_UNARY | _BINARY | {"Betainc": _betainc}).items():
    kernel(_op_type)(_in_float64(_function))


@shape_rule("Betainc")
def _equal_or_scalar(a: Fact, b: Fact, x: Fact) -> Shape:
    return common_shape_or_scalar((a, b, x))
