"""Decoding PNG to the pixels that TensorFlow gets from libpng 1.6."""

from __future__ import annotations

import struct
import zlib
from collections.abc import Callable, Iterator
from typing import NamedTuple, TypeAlias

import numpy as np

from ...schemas.dtypes import Array
from ...schemas.errors import import_extra
from .pixels import check_size, decoded, with_alpha

Unfilter: TypeAlias = Callable[[bytes, tuple[int, int, int]], Array]
"""Undoes the filters of rows of 8-bit samples, faster than Pillow. The native back end has one."""

_GRAY, _RGB, _PALETTE, _GRAY_ALPHA, _RGBA = 0, 2, 3, 4, 6
_SAMPLES = {_GRAY: 1, _RGB: 3, _PALETTE: 1, _GRAY_ALPHA: 2, _RGBA: 4}
_DEPTHS = {_GRAY: (1, 2, 4, 8, 16), _PALETTE: (1, 2, 4, 8)}
_CRITICAL = (b"IHDR", b"PLTE", b"IDAT", b"IEND")
_COLOR_CHUNKS = (b"gAMA", b"sRGB", b"iCCP", b"sBIT")
# The first row and column of each pass of Adam7, and its steps down and across.
_PASSES = ((0, 0, 8, 8), (0, 4, 8, 8), (4, 0, 8, 4), (0, 2, 4, 4), (2, 0, 4, 2), (0, 1, 2, 2))
_PASSES_OF = {0: ((0, 0, 1, 1),), 1: (*_PASSES, (1, 0, 2, 1))}
_GRAY_WEIGHTS = np.array([9797, 19234, 3737], np.uint32)  # They add up to 2 ** 15.
_UNIT_GAMMA, _SRGB_GAMMA = 100_000, 45_455
# The CRC-32 of each published ICC profile of sRGB. libpng ignores all other profiles.
_SRGB_PROFILES = {
    0x3B8772B9,
    0x427EBB21,
    0x306FD8AE,
    0xBBEF7812,
    0x5D5129CE,
    0x182EA552,
    0xF29E526D,
}
_MAX_PROFILE_BYTES = 1 << 16


class _Header(NamedTuple):
    width: int
    height: int
    depth: int
    color_type: int
    compression: int
    filtering: int
    interlacing: int


def png_pixels(data: bytes, channels: int, *, wide: bool, unfilter: Unfilter | None) -> Array:
    """[height, width, channels], of uint16 if `wide` and otherwise of uint8."""
    header, chunks, stream = _parsed(data)
    samples = _samples(header, stream, unfilter)
    opaque = (1 << header.depth) - 1  # TensorFlow does not scale it up from under 8 bits.
    alpha: Array | int = opaque
    if header.color_type == _PALETTE:
        colors, alpha, channels = _from_palette(samples, chunks, channels, opaque)
    elif header.color_type in (_GRAY_ALPHA, _RGBA):
        colors, alpha = samples[..., :-1], samples[..., -1]
    else:
        key = chunks.get(b"tRNS", b"")
        if channels == 4 and len(key) == 2 * samples.shape[2]:
            is_visible = (samples != np.frombuffer(key, ">u2") & opaque).any(axis=2)
            alpha = is_visible * max(opaque, 255)
        colors = samples * np.uint8(255 // opaque) if header.depth < 8 else samples
    channels = channels or samples.shape[2]
    if channels == 1 and colors.shape[2] == 3:
        colors = _to_gray(colors, chunks, wide)[..., None]
    elif channels > 2 and colors.shape[2] == 1:
        colors = colors.repeat(3, axis=2)
    pixels = colors if channels % 2 else with_alpha(colors, alpha)
    if header.depth == 16:
        return pixels if wide else (pixels >> 8).astype(np.uint8)
    return pixels * np.uint16(257) if wide else pixels


def _chunks(data: bytes) -> Iterator[tuple[bytes, bytes]]:
    """The chunks before IEND, less the ancillary ones that are damaged."""
    start = 8
    while True:
        end = start + 8 + int.from_bytes(data[start : start + 4])
        if end + 4 > len(data):
            raise ValueError("it is truncated")
        kind, body = data[start + 4 : start + 8], data[start + 8 : end]
        is_whole = zlib.crc32(body, zlib.crc32(kind)) == int.from_bytes(data[end : end + 4])
        if not kind.isalpha() or (kind[:1].isupper() and not (is_whole and kind in _CRITICAL)):
            raise ValueError(f"its chunk {kind!r} is damaged or unknown")
        if kind == b"IEND":
            return
        if is_whole:
            yield kind, body
        start = end + 4


def _parsed(data: bytes) -> tuple[_Header, dict[bytes, bytes], bytes]:
    """The header, the first chunk of each kind that is in its proper place, and the image data."""
    chunks, parts = dict[bytes, bytes](), []
    for kind, body in _chunks(data):
        if kind == b"IDAT":
            parts.append(body)
        elif not parts and not (kind in _COLOR_CHUNKS and b"PLTE" in chunks):
            chunks.setdefault(kind, body)
    header = _Header(*struct.unpack(">IIBBBBB", chunks.get(b"IHDR", b"")))
    if (
        header.color_type not in _SAMPLES
        or header.depth not in _DEPTHS.get(header.color_type, (8, 16))
        or header.interlacing not in _PASSES_OF
        or header.compression
        or header.filtering
    ):
        raise ValueError(f"its header is invalid: {header._asdict()}")
    check_size(header.height, header.width, pixel_bytes=8 if header.depth == 16 else 4)
    return header, chunks, b"".join(parts)


def _samples(header: _Header, stream: bytes, unfilter: Unfilter | None) -> Array:
    """[height, width, samples], as they are stored."""
    width, height, depth, count = *header[:3], _SAMPLES[header.color_type]
    size = 0
    for top, left, down, across in _PASSES_OF[header.interlacing]:
        if columns := len(range(left, width, across)):
            size += len(range(top, height, down)) * (1 + (columns * count * depth + 7) // 8)
    # Pillow only undoes the filters, since it would not report a stream that ends early.
    if len(rows := _inflated(stream, size)) < size:
        raise ValueError("its image data is truncated")
    if unfilter and depth == 8 and not header.interlacing:
        return unfilter(rows, (height, width, count))
    stored = zlib.compress(rows, 0)

    def unpacked(mode: str, layout: str = "") -> Array:
        return decoded(mode, height, width, stored, "zip", mode + layout, header.interlacing)

    modes = ("L", "LA", "RGB", "RGBA")
    if depth <= 8:
        return unpacked(modes[count - 1]) if depth == 8 else unpacked("P", f";{depth}")
    if count <= 2:
        return unpacked(modes[2 * count - 1]).view(">u2").astype(np.uint16)
    high, low = (unpacked(modes[count - 1], layout) for layout in (";16B", ";16L"))
    return high.astype(np.uint16) << 8 | low


def _inflated(stream: bytes, size: int) -> bytes:
    """Up to `size` bytes. libdeflate is quicker, but refuses the flaws that libpng overlooks."""
    deflate = import_extra("deflate", "ops")
    try:
        return deflate.zlib_decompress(stream, size)
    except deflate.DeflateError:
        return zlib.decompressobj().decompress(stream, size)


def _from_palette(
    indices: Array, chunks: dict[bytes, bytes], channels: int, opaque: int
) -> tuple[Array, Array | int, int]:
    """Colors, alpha and the count of channels."""
    palette, alphas = chunks.get(b"PLTE", b""), chunks.get(b"tRNS", b"")
    if not 0 < len(palette) <= 768 or len(palette) % 3:
        raise ValueError("its palette is missing or invalid")
    colors = np.frombuffer(palette.ljust(768, b"\0"), np.uint8).reshape(256, 3)
    colors = colors.take(indices[..., 0], axis=0)
    fits = 0 < len(alphas) <= min(len(palette) // 3, opaque + 1)
    if not fits or list(chunks).index(b"tRNS") < list(chunks).index(b"PLTE"):
        return colors, opaque, channels or 3
    alpha = np.frombuffer(alphas.ljust(256, b"\xff"), np.uint8).take(indices[..., 0])
    return colors, alpha, channels or 4


def _to_gray(colors: Array, chunks: dict[bytes, bytes], wide: bool) -> Array:
    """The weighted sum of the colors, in linear light if the file gives a gamma."""
    gamma, bits = _file_gamma(chunks), 8 * colors.itemsize
    inverse = _reciprocal(gamma)
    if not (_is_significant(gamma) or _is_significant(inverse)):
        return ((colors @ _GRAY_WEIGHTS + (1 << 14) * (bits == 16)) >> 15).astype(colors.dtype)
    shift = 0  # libpng's tables for 16 bits leave out the low bits that it expects not to matter.
    if bits == 16:
        declared = chunks.get(b"sBIT", b"")
        is_valid = len(declared) >= 3 and all(0 < x <= 16 for x in declared)
        shift = min(max(16 - max(declared[:3]) if is_valid else 0, 0 if wide else 5), 8)

    def table(exponent: int) -> Array:
        power = exponent / _UNIT_GAMMA if _is_significant(exponent) else 1
        levels = np.linspace(0, 1, 1 << (bits - shift)) ** power
        return (levels * ((1 << bits) - 1) + 0.5).astype(colors.dtype)

    linear = (table(inverse)[colors >> shift] @ _GRAY_WEIGHTS + (1 << 14)) >> 15
    gray, red = table(_reciprocal(inverse))[linear >> shift], colors[..., 0] >> shift
    if bits == 16 and not wide:
        bounds = ((np.arange(255) * 257 + 128) * (0xFFFF >> shift) + (1 << 15)) // 0xFFFF
        unchanged = (bounds.searchsorted(red) * 257).astype(np.uint16)
    else:
        unchanged = table(_UNIT_GAMMA)[red]
    return np.where((colors == colors[..., :1]).all(axis=2), unchanged, gray)


def _file_gamma(chunks: dict[bytes, bytes]) -> int:
    gamma, is_srgb = _UNIT_GAMMA, False
    for kind, body in chunks.items():
        if kind == b"gAMA" and len(body) == 4:
            if not 16 <= (value := int.from_bytes(body)) <= 625_000_000:
                break  # libpng then ignores what else the file says of its colors.
            if not is_srgb or not _is_significant(round(gamma * _UNIT_GAMMA / value)):
                gamma = value
        elif (kind == b"sRGB" and len(body) == 1) or (kind == b"iCCP" and _is_srgb_profile(body)):
            if kind == b"sRGB" and body[0] > 3:
                break
            gamma, is_srgb = _SRGB_GAMMA, True
    return gamma


def _is_srgb_profile(chunk: bytes) -> bool:
    try:
        profile = zlib.decompressobj().decompress(chunk.partition(b"\0")[2][1:], _MAX_PROFILE_BYTES)
    except zlib.error:
        return False
    return zlib.crc32(profile) in _SRGB_PROFILES


def _reciprocal(gamma: int) -> int:
    return int(_UNIT_GAMMA**2 / gamma + 0.5)


def _is_significant(gamma: int) -> bool:
    return abs(gamma - _UNIT_GAMMA) > 5000
