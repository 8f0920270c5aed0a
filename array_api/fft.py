"""The standard's Fourier transform extension."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Protocol

from .. import ops
from ..graph.ops._rows import described
from ..graph.ops.math import complex_dtype, real_dtype
from ..graph.tensor import Tensor
from ..ops._axes import (
    Size,
    as_axes,
    as_size,
    check_choice,
    move_axes,
    rank_of,
    resize_along,
    size_of,
)
from ..schemas import dtypes
from ..schemas.dtypes import DType
from ..schemas.errors import ShapeError
from ._devices import Device, placed
from ._dtypes import inexact
from ._writable import spread_through

__all__ = [
    "fft",
    "fftfreq",
    "fftn",
    "fftshift",
    "hfft",
    "ifft",
    "ifftn",
    "ifftshift",
    "ihfft",
    "irfft",
    "irfftn",
    "rfft",
    "rfftfreq",
    "rfftn",
]

_Axes = Sequence[int] | None
_EXPONENTS = {"backward": 0.0, "ortho": 0.5, "forward": 1.0}
"""The power of the length by which each norm divides a forward transform."""


def _transform(kind: str, x: Tensor, n: Any, axis: int, norm: str) -> Tensor:
    check_choice("norm", norm, _EXPONENTS)
    x = move_axes(x if kind in ("rfft", "ihfft") else ops.cast(x, complex_dtype(x.dtype)), axis, -1)
    size = size_of(x, -1)
    length: Size = (
        as_size(n) if n is not None else 2 * (size - 1) if kind in ("irfft", "hfft") else size
    )
    if type(length) is int and length < 1:
        raise ShapeError(f"{kind} needs at least one point, not {length}")
    # The inverse ops divide by the length, and the forward ones do not.
    power = _EXPONENTS[norm] if kind.startswith("i") else -_EXPONENTS[norm]
    if kind in ("fft", "ifft"):
        y = getattr(ops.signal, kind)(x if n is None else resize_along(x, -1, length))
    elif kind == "hfft":
        y, power = ops.signal.irfft(ops.conj(x), [length]), power + 1
    elif kind == "ihfft":
        y, power = ops.conj(ops.signal.rfft(x, [length])), power - 1
    else:
        y = getattr(ops.signal, kind)(x, [length])
    if power:
        y *= ops.cast(ops.cast(length, real_dtype(y.dtype)) ** power, y.dtype)
    return move_axes(y, -1, axis)


class _OneAxis(Protocol):
    def __call__(
        self, x: Any, /, *, n: Any = None, axis: int = -1, norm: str = "backward"
    ) -> Tensor: ...


class _ManyAxes(Protocol):
    def __call__(
        self, x: Any, /, *, s: Any = None, axes: _Axes = None, norm: str = "backward"
    ) -> Tensor: ...


def _one_axis(kind: str, doc: str) -> _OneAxis:
    def function(x: Any, /, *, n: Any = None, axis: int = -1, norm: str = "backward") -> Tensor:
        return _transform(kind, inexact(x), n, axis, norm)

    return described(function, kind, doc)


def _many_axes(kind: str) -> _ManyAxes:
    def function(x: Any, /, *, s: Any = None, axes: _Axes = None, norm: str = "backward") -> Tensor:
        y = inexact(x)
        axes = as_axes(range(-len(s), 0) if axes is None and s is not None else axes, rank_of(y))
        lengths = [None] * len(axes) if s is None else s
        if len(lengths) != len(axes):
            raise ShapeError(f"{kind}n needs a length for each of the axes {axes}, but got {s}")
        # Only the last axis has a real transform, which must meet the real signal.
        kinds = [kind.replace("r", "")] * (len(axes) - 1) + [kind]
        steps = list(zip(kinds, lengths, axes, strict=False))
        for step, n, axis in reversed(steps) if kind == "rfft" else steps:
            y = _transform(
                step, y, size_of(y, axis) if type(n) is int and n == -1 else n, axis, norm
            )
        return y

    return described(function, f"{kind}n", f"`{kind}` over several axes, or all.")


fft = _one_axis("fft", "The Fourier transform along an axis, cut or padded to n points.")
ifft = _one_axis("ifft", "The inverse of `fft`.")
rfft = _one_axis("rfft", "The first half of the Fourier transform of a real signal.")
irfft = _one_axis("irfft", "The inverse of `rfft`, with n points.")
hfft = _one_axis("hfft", "The real transform of a Hermitian signal, given its first half.")
ihfft = _one_axis("ihfft", "The inverse of `hfft`.")
fftn, ifftn, rfftn, irfftn = map(_many_axes, ("fft", "ifft", "rfft", "irfft"))


def _frequencies(cycles: Tensor, n: Size, d: float, dtype: DType | None, device: Device) -> Tensor:
    exact = ops.cast(cycles, dtypes.float64) / (ops.cast(n, dtypes.float64) * d)
    return placed(ops.cast(exact, dtype or dtypes.float32), device)


def fftfreq(
    n: Any, /, *, d: float = 1.0, dtype: DType | None = None, device: Device = None
) -> Tensor:
    """The frequency of each element of an `fft` of n samples that are d apart."""
    n = as_size(n)
    return _frequencies((ops.range(n) + n // 2) % n - n // 2, n, d, dtype, device)


def rfftfreq(
    n: Any, /, *, d: float = 1.0, dtype: DType | None = None, device: Device = None
) -> Tensor:
    """The frequency of each element of an `rfft` of n samples that are d apart."""
    n = as_size(n)
    return _frequencies(ops.range(n // 2 + 1), n, d, dtype, device)


def fftshift(x: Any, /, *, axes: int | _Axes = None) -> Tensor:
    """Move the zero frequency to the middle of some axes, or all."""
    return ops.signal.fftshift(x, axes)


def ifftshift(x: Any, /, *, axes: int | _Axes = None) -> Tensor:
    """The inverse of `fftshift`."""
    return ops.signal.ifftshift(x, axes)


def __dir__() -> list[str]:
    return __all__


spread_through(globals())
