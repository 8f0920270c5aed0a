"""WAV files, spectrograms and mel-frequency cepstral coefficients."""

from __future__ import annotations

import functools
import struct
from collections.abc import Iterator

import numpy as np

from ...schemas.arrays import boxed
from ...schemas.dtypes import Array
from ...schemas.errors import InvalidArgumentError, ShapeError
from ...schemas.shapes import SCALAR, Shape
from ...schemas.tensors import check_expansion
from ..facts import Fact
from ..kernels import kernel
from ..rules import shape_rule
from .quantization import round_half_away

_FULL_SCALE = 1 << 15
_PCM = 1
_CHUNK = struct.Struct("<4sI")
_FORMAT = struct.Struct("<HHIIHH")
"""Encoding, channels, frames a second, bytes a second, bytes a frame, bits a sample."""
_QUIETEST_BAND = 1e-12


@shape_rule("DecodeWav")
def _decoded_shapes(
    contents: Fact, *, desired_channels: int, desired_samples: int
) -> tuple[Shape, Shape]:
    contents.shape.with_rank(0, "contents")
    return Shape([desired_samples, desired_channels]), SCALAR


def _chunks(contents: bytes) -> Iterator[tuple[bytes, bytes]]:
    if contents[:4] != b"RIFF" or contents[8:12] != b"WAVE":
        raise InvalidArgumentError(
            f"needs a WAV file, but the contents start with {contents[:12]!r}"
        )
    end = 12
    while end + _CHUNK.size <= len(contents):
        name, size = _CHUNK.unpack_from(contents, end)
        end += _CHUNK.size + size
        if name == b"data" and end > len(contents):
            raise InvalidArgumentError(f"got a WAV file cut short by {end - len(contents)} bytes")
        yield name, contents[end - size : end]
        # Chunks should be padded to an even length, but not every writer does so.
        end += size % 2 and contents[end : end + 1] == b"\0"


@kernel("DecodeWav")
def _decode_wav(
    contents: Array, *, desired_channels: int, desired_samples: int
) -> tuple[Array, Array]:
    chunks = dict(_chunks(contents.item()))
    if len(chunks.get(b"fmt ", b"")) < _FORMAT.size or b"data" not in chunks:
        raise InvalidArgumentError("needs a WAV file with both a format and a data chunk")
    encoding, channels, rate, _, _, bits = _FORMAT.unpack_from(chunks[b"fmt "])
    if (encoding, bits) != (_PCM, 16) or not channels:
        raise InvalidArgumentError(
            f"reads only 16-bit PCM, not {channels} channels of {bits} bits in encoding {encoding}"
        )
    count = len(chunks[b"data"]) // (2 * channels)
    samples = np.frombuffer(chunks[b"data"], "<i2", count * channels).reshape(count, channels)
    wanted = zip((desired_samples, desired_channels), samples.shape, strict=True)
    length, width = (given if size == -1 else size for size, given in wanted)
    check_expansion(np.dtype(np.float32), (max(length, count, 2), width), samples.nbytes)
    if desired_channels != -1:
        samples = samples[:, np.minimum(np.arange(desired_channels), channels - 1)]
    audio = np.zeros((length, width), np.float32)
    audio[:count] = samples[: len(audio)]
    return audio / _FULL_SCALE, np.array(rate).astype(np.int32)


@shape_rule("EncodeWav")
def _encoded_shape(audio: Fact, sample_rate: Fact) -> Shape:
    audio.shape.with_rank(2, "audio")
    sample_rate.shape.with_rank(0, "a sample rate")
    return SCALAR


@kernel("EncodeWav")
def _encode_wav(audio: Array, sample_rate: Array) -> Array:
    channels, rate = audio.shape[1], int(sample_rate)
    if (
        not 0 < channels < 1 << 15
        or not 0 < 2 * channels * rate < 1 << 32
        or audio.size >= (1 << 31) - 22
    ):
        raise InvalidArgumentError(
            f"cannot put audio of shape {Shape(audio.shape)} at {rate} Hz in a WAV file"
        )
    samples = np.clip(round_half_away(audio * _FULL_SCALE), -_FULL_SCALE, _FULL_SCALE - 1)
    layout = _FORMAT.pack(_PCM, channels, rate, 2 * channels * rate, 2 * channels, 16)
    body = _chunk(b"fmt ", layout) + _chunk(b"data", samples.astype("<i2").tobytes())
    return boxed(_chunk(b"RIFF", b"WAVE" + body))


def _chunk(name: bytes, data: bytes) -> bytes:
    return _CHUNK.pack(name, len(data)) + data


def _fft_length(window_size: int) -> int:
    return 1 << (window_size - 1).bit_length()


@shape_rule("AudioSpectrogram")
def _spectrogram_shape(audio: Fact, *, window_size: int, stride: int) -> Shape:
    if window_size < 2 or stride < 1:
        raise InvalidArgumentError(
            f"needs a window of 2 or more and a stride of 1 or more, not {window_size} and {stride}"
        )
    samples, channels = audio.shape.with_rank(2, "audio")
    frames = samples and max(0, (samples - window_size) // stride + 1)
    return Shape([channels, frames, _fft_length(window_size) // 2 + 1])


@kernel("AudioSpectrogram")
def _spectrogram(audio: Array, *, window_size: int, stride: int, magnitude_squared: bool) -> Array:
    length = _fft_length(window_size)
    if len(audio) < window_size:
        return np.zeros((audio.shape[1], 0, length // 2 + 1), np.float32)
    frames = np.lib.stride_tricks.sliding_window_view(audio.T, window_size, axis=1)[:, ::stride]
    spectrum = np.fft.rfft(frames * np.hanning(window_size + 1)[:-1], length)
    power = (np.square(spectrum.real) + np.square(spectrum.imag)).astype(np.float32)
    return power if magnitude_squared else np.sqrt(power)


@shape_rule("Mfcc")
def _cepstrum_shape(
    spectrogram: Fact,
    sample_rate: Fact,
    *,
    filterbank_channel_count: int,
    dct_coefficient_count: int,
) -> Shape:
    if not 0 < dct_coefficient_count <= filterbank_channel_count:
        raise InvalidArgumentError(
            f"cannot make {dct_coefficient_count} coefficients of {filterbank_channel_count} bands"
        )
    sample_rate.shape.with_rank(0, "a sample rate")
    shape = spectrogram.shape.with_rank(3, "a spectrogram")
    if shape[2] in (0, 1):
        raise ShapeError(f"needs a spectrogram of 2 or more frequencies, but got shape {shape}")
    return shape.with_dim(2, dct_coefficient_count)


@functools.lru_cache(maxsize=8)
def _mel_filters(bins: int, rate: int, low: float, high: float, bands: int) -> Array | None:
    """Each frequency's weight in each band, or None if the bands reach past the frequencies.

    The bands are triangles, evenly spaced in mels.
    """
    if rate <= 0 or not 0 <= low < high < np.inf:
        raise InvalidArgumentError(f"cannot filter from {low} to {high} Hz at a rate of {rate} Hz")
    bin_width, index = 0.5 * rate / (bins - 1), np.arange(bins)
    first, last = int(1.5 + low / bin_width), int(high / bin_width)
    if last >= bins:
        return None
    start, stop = np.log1p(np.array([low, high]) / 700)
    place = (np.log1p(index * bin_width / 700) - start) / (stop - start) * (bands + 1)
    weights = np.maximum(0, 1 - np.abs(place[:, None] - np.arange(1, bands + 1)))
    return weights * ((index >= first) & (index <= last))[:, None]


@kernel("Mfcc")
def _mfcc(
    spectrogram: Array,
    sample_rate: Array,
    *,
    lower_frequency_limit: float,
    upper_frequency_limit: float,
    filterbank_channel_count: int,
    dct_coefficient_count: int,
) -> Array:
    bands, limits = filterbank_channel_count, (lower_frequency_limit, upper_frequency_limit)
    longest = max(spectrogram.shape[2], dct_coefficient_count, spectrogram[..., 0].size)
    check_expansion(np.dtype(np.float64), (longest, bands), spectrogram.nbytes)
    filters = _mel_filters(spectrogram.shape[2], int(sample_rate), *limits, bands)
    if filters is None:
        return np.zeros((*spectrogram.shape[:2], dct_coefficient_count), np.float32)
    levels = np.log(np.maximum(np.sqrt(spectrogram, dtype=np.float64) @ filters, _QUIETEST_BAND))
    angles = np.outer(np.arange(bands) + 0.5, np.arange(dct_coefficient_count)) * np.pi / bands
    return (levels @ np.cos(angles) * np.sqrt(2 / bands)).astype(np.float32)
