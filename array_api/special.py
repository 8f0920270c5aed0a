"""Special functions under scipy's names. The standard has none, but scipy looks for them here."""

from __future__ import annotations

from collections.abc import Callable
from math import inf
from typing import Any

from .. import ops
from ..graph.ops._rows import described
from ..graph.tensor import Tensor
from ._dtypes import inexact, promote
from ._manipulation import broadcast_arrays
from ._writable import spread_through

__all__ = [
    "betainc",
    "digamma",
    "entr",
    "erf",
    "erfc",
    "erfinv",
    "expit",
    "gammainc",
    "gammaincc",
    "gammaln",
    "i0",
    "i0e",
    "i1",
    "i1e",
    "log_expit",
    "logit",
    "ndtr",
    "ndtri",
    "psi",
    "xlog1py",
    "xlogy",
]


def _on_floats(name: str, same: Callable[..., Tensor]) -> Callable[..., Tensor]:
    def function(*arrays: Any) -> Tensor:
        return same(*map(inexact, promote(*arrays)))

    return described(function, name, same.__doc__ or "")


def _betainc(*arrays: Tensor) -> Tensor:
    """The regularized incomplete beta function."""
    a, b, x = broadcast_arrays(*arrays)
    return ops.math.betainc(a, b, x)


def _entr(x: Tensor) -> Tensor:
    """`-x * log(x)`, which is zero at zero and minus infinity below."""
    return ops.where(x < 0, -inf, -ops.math.xlogy(x, x))


def _logit(x: Tensor) -> Tensor:
    """The inverse of `expit`."""
    # Each form loses precision where the other keeps it.
    is_middle = (x > 0.25) & (x < 0.75)
    return ops.where(
        is_middle, 2 * ops.atanh(ops.where(is_middle, 2 * x - 1, 0)), ops.log(x / (1 - x))
    )


def _ndtr(x: Tensor) -> Tensor:
    """The standard normal distribution function."""
    return 0.5 * ops.math.erfc(x * -(0.5**0.5))


betainc = _on_floats("betainc", _betainc)
digamma = _on_floats("digamma", ops.math.digamma)
entr = _on_floats("entr", _entr)
erf = _on_floats("erf", ops.math.erf)
erfc = _on_floats("erfc", ops.math.erfc)
erfinv = _on_floats("erfinv", ops.math.erfinv)
expit = _on_floats("expit", ops.math.sigmoid)
gammainc = _on_floats("gammainc", ops.math.igamma)
gammaincc = _on_floats("gammaincc", ops.math.igammac)
gammaln = _on_floats("gammaln", ops.math.lgamma)
i0 = _on_floats("i0", ops.math.bessel_i0)
i0e = _on_floats("i0e", ops.math.bessel_i0e)
i1 = _on_floats("i1", ops.math.bessel_i1)
i1e = _on_floats("i1e", ops.math.bessel_i1e)
log_expit = _on_floats("log_expit", ops.math.log_sigmoid)
logit = _on_floats("logit", _logit)
ndtr = _on_floats("ndtr", _ndtr)
ndtri = _on_floats("ndtri", ops.math.ndtri)
psi = _on_floats("psi", ops.math.digamma)
xlog1py = _on_floats("xlog1py", ops.math.xlog1py)
xlogy = _on_floats("xlogy", ops.math.xlogy)


def __dir__() -> list[str]:
    return __all__


spread_through(globals())
