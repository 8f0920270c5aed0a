"""Fourier transforms over the last one, two or three axes."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence

import numpy as np

from ...schemas.dtypes import Array, DType
from ...schemas.errors import ShapeError
from ...schemas.shapes import Dim, Shape
from ..facts import Fact
from ..kernels import kernel
from ..rules import shape_rule
from .casts import check_precisions_match

_RANKS = {"": 1, "2D": 2, "3D": 3}
_MANY_ELEMENTS = 4096


def _complex_shape(rank: int, x: Fact) -> Shape:
    return x.shape.with_rank_at_least(rank)


def _forward(transform: Callable[..., Array], x: Array, lengths: Sequence[int]) -> Array:
    axes = range(-len(lengths), 0)
    if x.size < _MANY_ELEMENTS or x.real.dtype != np.float32:
        return transform(x, lengths, axes)
    # Unless it has to scale, numpy computes float32 in float64, which takes four times as long.
    spectrum = transform(x, lengths, axes, norm="forward")
    spectrum *= math.prod(lengths)
    return spectrum


def _complex_transform(rank: int, inverse: bool, x: Array) -> Array:
    if not x.size:
        return x
    if inverse:
        return np.fft.ifftn(x, axes=range(-rank, 0))
    return _forward(np.fft.fftn, x, x.shape[-rank:])


def _spectrum_sizes(lengths: list[Dim]) -> list[Dim]:
    """A real signal's spectrum is symmetric, so half of the last axis says all."""
    return [*lengths[:-1], lengths[-1] and lengths[-1] // 2 + 1]


def _real_shape(
    rank: int, inverse: bool, x: Fact, fft_length: Fact, *, Treal: DType, Tcomplex: DType
) -> Shape:
    check_precisions_match(Treal, Tcomplex)
    shape = x.shape.with_rank_at_least(rank)
    if not fft_length.shape.is_compatible_with([rank]):
        raise ShapeError(f"needs an fft_length of shape [{rank}], but got {fft_length.shape}")
    signal = list(fft_length.as_shape("an fft_length").with_rank(rank))
    spectrum = _spectrum_sizes(signal)
    needed, result = (spectrum, signal) if inverse else (signal, spectrum)
    for axis, least in enumerate(needed, -rank):
        if (size := shape[axis]) and least and size < least:
            raise ShapeError(
                f"needs at least {least} values along axis {axis}, but got shape {shape}"
            )
    return shape[:-rank] + result


def _real_transform(
    inverse: bool, x: Array, fft_length: Array, *, Treal: DType, Tcomplex: DType
) -> Array:
    lengths = fft_length.tolist()
    if not x.size or 0 in lengths:
        shape = Shape(x.shape[: -len(lengths)]) + (lengths if inverse else _spectrum_sizes(lengths))
        return np.zeros(shape.sizes, (Treal if inverse else Tcomplex).numpy)
    if inverse:
        return np.fft.irfftn(x, lengths, range(-len(lengths), 0))
    return _forward(np.fft.rfftn, x, lengths)


for _suffix, _rank in _RANKS.items():
    for _prefix, _inverse in (("", False), ("I", True)):
        _complex, _real = f"{_prefix}FFT{_suffix}", f"{_prefix}RFFT{_suffix}"
        shape_rule(_complex, f"Batch{_complex}")(functools.partial(_complex_shape, _rank))
        kernel(_complex, f"Batch{_complex}")(functools.partial(_complex_transform, _rank, _inverse))
        shape_rule(_real)(functools.partial(_real_shape, _rank, _inverse))
        kernel(_real)(functools.partial(_real_transform, _inverse))
