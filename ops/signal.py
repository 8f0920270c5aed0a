"""Fourier transforms, windows and spectrograms, as in `tf.signal`."""

from __future__ import annotations

from collections.abc import Callable
from math import pi
from typing import Any, Protocol

import numpy as np

from ..graph import ops
from ..graph.operands import as_tensor
from ..graph.ops._rows import described
from ..graph.ops.math import complex_dtype, real_dtype
from ..graph.seam import call
from ..graph.tensor import Tensor
from ..schemas import dtypes
from ..schemas.dtypes import DTypeLike, as_dtype
from ..schemas.errors import InvalidArgumentError, ShapeError
from ..schemas.shapes import normalize_axis
from ._arrays import linspace
from ._axes import (
    Size,
    as_axes,
    as_size,
    larger,
    move_axes,
    named,
    pad_along,
    rank_of,
    resize_along,
    size_of,
    sizes_of,
)

__all__ = [
    "fft",
    "fft2d",
    "fft3d",
    "fftshift",
    "frame",
    "hamming_window",
    "hann_window",
    "ifft",
    "ifft2d",
    "ifft3d",
    "ifftshift",
    "inverse_stft",
    "inverse_stft_window_fn",
    "irfft",
    "irfft2d",
    "irfft3d",
    "kaiser_window",
    "linear_to_mel_weight_matrix",
    "mfccs_from_log_mel_spectrograms",
    "overlap_and_add",
    "rfft",
    "rfft2d",
    "rfft3d",
    "stft",
]

_Window = Callable[..., Tensor]
_AXES = {1: "the last axis", 2: "the last two axes", 3: "the last three axes"}


class _Complex(Protocol):
    def __call__(self, input: Any, name: str | None = None) -> Tensor: ...


class _Real(Protocol):
    def __call__(
        self, input_tensor: Any, fft_length: Any = None, name: str | None = None
    ) -> Tensor: ...


def _complex(op_type: str, rank: int) -> _Complex:
    def function(input: Any, name: str | None = None) -> Tensor:
        return call(op_type, input, name=name)

    kind = "inverse " * op_type.startswith("I")
    return described(function, op_type.lower(), f"The {kind}Fourier transform over {_AXES[rank]}.")


def _real(op_type: str, rank: int) -> _Real:
    is_inverse = op_type.startswith("I")

    def function(input_tensor: Any, fft_length: Any = None, name: str | None = None) -> Tensor:
        x = as_tensor(input_tensor)
        if fft_length is None:
            lengths = [size_of(x, axis) for axis in range(-rank, 0)]
            lengths[-1] = larger(2 * (lengths[-1] - 1), 0) if is_inverse else lengths[-1]
        else:
            as_tensor(fft_length).shape.merge_with([rank], "shapes for fft_length")
            lengths = [as_size(fft_length[axis]) for axis in range(rank)]
            needed = [*lengths[:-1], lengths[-1] // 2 + 1] if is_inverse else lengths
            for axis, size in enumerate(needed, -rank):
                x = resize_along(x, axis, size)
        types: dict[str, Any] = {"Treal": real_dtype(x.dtype), "Tcomplex": complex_dtype(x.dtype)}
        return call(op_type, x, lengths, name=name, **types)

    doc = f"The first half of a real signal's Fourier transform over {_AXES[rank]}."
    return described(
        function, op_type.lower(), f"The inverse of `{op_type[1:].lower()}`." if is_inverse else doc
    )


fft, fft2d, fft3d = _complex("FFT", 1), _complex("FFT2D", 2), _complex("FFT3D", 3)
ifft, ifft2d, ifft3d = _complex("IFFT", 1), _complex("IFFT2D", 2), _complex("IFFT3D", 3)
rfft, rfft2d, rfft3d = _real("RFFT", 1), _real("RFFT2D", 2), _real("RFFT3D", 3)
irfft, irfft2d, irfft3d = _real("IRFFT", 1), _real("IRFFT2D", 2), _real("IRFFT3D", 3)


def _shift(x: Tensor, axes: Any, direction: int, name: str | None) -> Tensor:
    axes = as_axes(axes, rank_of(x))
    shifts = [size_of(x, axis) // 2 * direction for axis in axes]
    return call("Roll", x, shifts, axes, name=name) if axes else named(x, name)


def fftshift(x: Any, axes: Any = None, name: str | None = None) -> Tensor:
    """Move the zero frequency to the middle of some axes, or all."""
    return _shift(as_tensor(x), axes, 1, name)


def ifftshift(x: Any, axes: Any = None, name: str | None = None) -> Tensor:
    """The inverse of `fftshift`."""
    return _shift(as_tensor(x), axes, -1, name)


def _raised_cosine(
    length: Size, periodic: bool, dtype: DTypeLike, mean: float, name: str | None
) -> Tensor:
    # As in TensorFlow, a window of odd length is symmetric even if it is periodic.
    period = length - (length % 2 if periodic else 1)
    angles = 2 * pi * ops.cast(ops.range(length), dtype) / ops.cast(larger(period, 1), dtype)
    return ops.where(ops.equal(length, 1), 1, mean - (1 - mean) * ops.cos(angles), name)


def hann_window(
    window_length: Any,
    periodic: bool = True,
    dtype: DTypeLike = dtypes.float32,
    name: str | None = None,
) -> Tensor:
    """A raised cosine that starts at zero."""
    return _raised_cosine(as_size(window_length), periodic, dtype, 0.5, name)


def hamming_window(
    window_length: Any,
    periodic: bool = True,
    dtype: DTypeLike = dtypes.float32,
    name: str | None = None,
) -> Tensor:
    """A raised cosine that starts at 0.08."""
    return _raised_cosine(as_size(window_length), periodic, dtype, 0.54, name)


def kaiser_window(
    window_length: Any, beta: Any = 12.0, dtype: DTypeLike = dtypes.float32, name: str | None = None
) -> Tensor:
    """Kaiser's window, which narrows as beta grows."""
    length, beta = as_size(window_length), as_tensor(beta, as_dtype(dtype))
    places = ops.cast(2 * ops.range(length) - (length - 1), dtype) / ops.cast(
        larger(length - 1, 1), dtype
    )
    x = beta * ops.sqrt(1 - places * places)
    return ops.multiply(ops.exp(x - beta), call("BesselI0e", x) / call("BesselI0e", beta), name)


def _positions(count: Size, length: Size, step: Size) -> Tensor:
    """Where in a signal each sample of each frame lies."""
    if type(step) is int and step < 1:
        raise InvalidArgumentError(f"frame_step should be positive, not {step}")
    return ops.range(count)[:, None] * step + ops.range(length)


def frame(
    signal: Any,
    frame_length: Any,
    frame_step: Any,
    pad_end: bool = False,
    pad_value: Any = 0,
    axis: int = -1,
    name: str | None = None,
) -> Tensor:
    """Replace an axis by two: windows that start `frame_step` apart, and their samples."""
    x, length, step = as_tensor(signal), as_size(frame_length), as_size(frame_step)
    axis = normalize_axis(axis, rank_of(x))
    size, divisor = size_of(x, axis), larger(step, 1)
    if pad_end:
        count = -(-size // divisor)
        x = pad_along(x, axis, 0, larger((count - 1) * step + length - size, 0), pad_value)
    else:
        count = larger(1 + (size - length) // divisor, 0)
    return ops.gather(x, _positions(count, length, step), axis=axis, name=name)


def overlap_and_add(signal: Any, frame_step: Any, name: str | None = None) -> Tensor:
    """Sum frames, on the last two axes, into a signal in which they start `frame_step` apart."""
    x, step = as_tensor(signal), as_size(frame_step)
    rank_of(x, 2)
    *_, count, length = sizes_of(x)
    samples, positions = move_axes(x, (-2, -1), (0, 1)), _positions(count, length, step)
    return move_axes(
        ops.unsorted_segment_sum(samples, positions, (count - 1) * step + length), 0, -1, name
    )


def _fft_length(given: Any, frame_length: Size) -> Size:
    """By default, the smallest power of two that holds a frame."""
    if given is not None:
        return as_size(given)
    if type(frame_length) is int:
        return 1 << (frame_length - 1).bit_length()
    powers = 2 ** np.arange(31, dtype=np.int32)
    return ops.reduce_min(ops.where(frame_length <= powers, powers, powers[-1]))


def stft(
    signals: Any,
    frame_length: Any,
    frame_step: Any,
    fft_length: Any = None,
    window_fn: _Window | None = hann_window,
    pad_end: bool = False,
    name: str | None = None,
) -> Tensor:
    """The short-time Fourier transform: `rfft` of each windowed frame."""
    frames = frame(signals, frame_length, frame_step, pad_end)
    if window_fn is not None:
        frames *= window_fn(frame_length, dtype=frames.dtype)
    return rfft(frames, [_fft_length(fft_length, as_size(frame_length))], name)


def inverse_stft(
    stfts: Any,
    frame_length: Any,
    frame_step: Any,
    fft_length: Any = None,
    window_fn: _Window | None = hann_window,
    name: str | None = None,
) -> Tensor:
    """The signal of a short-time transform. It undoes `stft` with `inverse_stft_window_fn`."""
    length = as_size(frame_length)
    frames = resize_along(irfft(stfts, [_fft_length(fft_length, length)]), -1, length)
    if window_fn is not None:
        frames *= window_fn(length, dtype=frames.dtype)
    return overlap_and_add(frames, frame_step, name)


def inverse_stft_window_fn(
    frame_step: Any, forward_window_fn: _Window = hann_window, name: str | None = None
) -> _Window:
    """The window function with which `inverse_stft` undoes an `stft`."""

    def window_fn(frame_length: Any, dtype: DTypeLike) -> Tensor:
        window = forward_window_fn(frame_length, dtype=dtype)
        phases = ops.range(as_size(frame_length)) % as_size(frame_step)
        energy = ops.unsorted_segment_sum(window * window, phases, frame_step)
        return ops.divide(window, ops.gather(energy, phases), name)

    return window_fn


def linear_to_mel_weight_matrix(
    num_mel_bins: int = 20,
    num_spectrogram_bins: Any = 129,
    sample_rate: Any = 8000,
    lower_edge_hertz: float = 125.0,
    upper_edge_hertz: float = 3800.0,
    dtype: DTypeLike = dtypes.float32,
    name: str | None = None,
) -> Tensor:
    """The matrix of triangular filters that takes a spectrogram's bins to the mel scale."""
    is_aliased = isinstance(sample_rate, int | float) and upper_edge_hertz > sample_rate / 2
    if num_mel_bins < 1 or is_aliased or not 0 <= lower_edge_hertz < upper_edge_hertz:
        raise InvalidArgumentError(
            f"cannot fit {num_mel_bins} mel bins from {lower_edge_hertz} to {upper_edge_hertz} Hz",
            hint="The edges must rise, from zero or more to at most half the sample rate.",
        )
    # The scale's constant factor cancels in the slopes.
    hertz = linspace(0, ops.cast(sample_rate, dtypes.float64) / 2, num_spectrogram_bins)
    mels = ops.log1p(hertz / 700)[:, None]
    low, high = np.log1p(lower_edge_hertz / 700), np.log1p(upper_edge_hertz / 700)
    edges = np.linspace(low, high, num_mel_bins + 2)
    weights = 1 - ops.abs(mels - edges[1:-1]) / (edges[1] - edges[0])
    return ops.cast(ops.maximum(weights, 0), dtype, name)


def mfccs_from_log_mel_spectrograms(log_mel_spectrograms: Any, name: str | None = None) -> Tensor:
    """Mel-frequency cepstral coefficients: the last axis's cosine transform, scaled as in HTK."""
    x = as_tensor(log_mel_spectrograms)
    bins = size_of(x, -1)
    if x.shape[-1] == 0:
        raise ShapeError(f"needs at least one mel bin, but got {x.describe()}")
    steps, count = ops.cast(ops.range(bins), dtypes.float64), ops.cast(bins, dtypes.float64)
    basis = ops.cos((steps[:, None] + 0.5) * steps * (pi / count)) * ops.sqrt(2 / count)
    return ops.einsum("...i,ij->...j", x, ops.cast(basis, x.dtype.base), name=name)


def __dir__() -> list[str]:
    return __all__
