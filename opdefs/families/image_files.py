"""Decoding image files. Each op goes by the content, so DecodeJpeg reads a PNG too."""

from __future__ import annotations

import contextlib
import io
import re
import struct
import zlib
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from ...schemas import dtypes
from ...schemas.dtypes import Array, DType
from ...schemas.errors import Error, InvalidArgumentError, UnimplementedError, import_extra
from ...schemas.shapes import UNKNOWN, Shape
from ..facts import Fact
from ..kernels import kernel
from ..rules import shape_rule
from .gif import gif_frames
from .jpeg import Jpeg
from .pixels import check_size, with_alpha
from .png import Unfilter, png_pixels

_SIGNATURES = {
    "JPEG": rb"\xff\xd8\xff",
    "PNG": rb"\x89PNG\r\n\x1a\n",
    "GIF": rb"GIF8",
    "WebP": rb"(?s)RIFF....WEBP",
    "BMP": rb"BM",
}
_JPEG_XL = (b"\xff\x0a", b"\0\0\0\x0cJXL ")
_CHANNELS = {"JPEG": (1, 3), "PNG": (1, 3, 4), "GIF": (3,), "WebP": (3, 4), "BMP": (3, 4)}
_DAMAGE = (OSError, SyntaxError, ValueError, EOFError, IndexError, struct.error, zlib.error)


@contextlib.contextmanager
def _reading(data: bytes, formats: Sequence[str]) -> Iterator[str]:
    """Gives the file's format, and reports a failure to decode it."""
    found = next((name for name in formats if re.match(_SIGNATURES[name], data)), None)
    if found is None:
        if data.startswith(_JPEG_XL):
            raise UnimplementedError("does not decode JPEG XL files")
        names = " or ".join(formats)
        raise InvalidArgumentError(f"needs a {names} file, but this one starts with {data[:8]!r}")
    try:
        yield found
    except Error:
        raise
    except _DAMAGE as error:
        raise InvalidArgumentError(f"cannot decode the {found} file: {error}") from error


def _bmp_pixels(data: bytes, channels: int) -> Array:
    """Like TensorFlow, this takes the stored bytes, and ignores palettes and bit masks."""
    start, _, width, height, _, depth = struct.unpack_from("<IIiiHH", data, 10)
    if depth not in (8, 24, 32):
        raise ValueError(f"it has {depth} bits for each pixel, and not 8, 24 or 32")
    check_size(abs(height), width)
    stored = depth // 8
    row_bytes = (width * stored + 3) // 4 * 4
    if (size := start + row_bytes * abs(height)) != len(data):
        raise ValueError(f"it has {len(data):,} bytes, and uncompressed it would have {size:,}")
    rows = np.frombuffer(data, np.uint8, offset=start).reshape(-1, row_bytes)[:, : width * stored]
    pixels = rows.reshape(-1, width, stored)[:: -1 if height > 0 else 1]
    order = [0, 0, 0] if stored == 1 else [2, 1, 0, 3][:stored]
    pixels = pixels.take(order[: channels or stored], axis=2)
    return with_alpha(pixels, 255) if channels > pixels.shape[2] else pixels


def _webp_frames(data: bytes, channels: int, dtype: DType, *, only_first: bool) -> Array:
    """[frames, height, width, channels]. An animation always has alpha."""
    if dtype is not dtypes.uint8:
        raise InvalidArgumentError(f"decodes a WebP only to uint8, not to {dtype}")
    is_animation = False
    if data[12:16] == b"VP8X":  # libwebp allocates the canvas when it opens the file.
        is_animation = bool(data[20] & 2)
        check_size(*(1 + int.from_bytes(data[at : at + 3], "little") for at in (27, 24)))
    with import_extra("PIL.WebPImagePlugin", "ops").WebPImageFile(io.BytesIO(data)) as image:
        mode = "RGBA" if is_animation else image.mode
        if channels not in (0, len(mode)):
            raise InvalidArgumentError(f"cannot decode an {mode} WebP to {channels} channels")
        count = 1 if only_first else image.n_frames
        check_size(image.height, image.width, count)
        frames = np.empty((count, image.height, image.width, len(mode)), np.uint8)
        for index in range(count):
            image.seek(index)
            frames[index] = image.convert(mode)
    return frames


def _decode(
    contents: Array,
    formats: Sequence[str],
    *,
    channels: int = 0,
    dtype: DType = dtypes.uint8,
    only_first: bool = False,
    unfilter: Unfilter | None = None,
    **jpeg_options: Any,
) -> Array:
    """[height, width, channels], after an axis of frames for a GIF or a WebP."""
    data = contents.item()
    with _reading(data, formats) as found:
        if channels and channels not in _CHANNELS[found]:
            raise InvalidArgumentError(f"cannot decode a {found} to {channels} channels")
        if found == "JPEG":
            pixels = Jpeg(data).pixels(channels, **jpeg_options)
        elif found == "PNG":
            pixels = png_pixels(data, channels, wide=dtype is not dtypes.uint8, unfilter=unfilter)
        elif found == "GIF":
            pixels = gif_frames(data, only_first=only_first)
        elif found == "WebP":
            pixels = _webp_frames(data, channels, dtype, only_first=only_first)
        else:
            pixels = _bmp_pixels(data, channels)
    if dtype is dtypes.float32:
        return pixels * np.float32(1 / np.iinfo(pixels.dtype).max)
    return pixels if pixels.dtype == dtype.numpy else pixels * np.uint16(256)


@shape_rule("DecodeJpeg", "DecodePng", "DecodeBmp")
def _picture_shape(contents: Fact, *, channels: int, ratio: int = 1, dct_method: str = "") -> Shape:
    contents.shape.with_rank(0, "contents")
    for name, value, allowed in (
        ("channels", channels, (0, 1, 3, 4)),
        ("ratio", ratio, (1, 2, 4, 8)),
        ("dct_method", dct_method, ("", "INTEGER_FAST", "INTEGER_ACCURATE")),
    ):
        if value not in allowed:
            raise InvalidArgumentError(f"needs {name} to be one of {list(allowed)}, not {value!r}")
    return Shape([None, None, channels or None])


@kernel("DecodeJpeg", "DecodePng")
def _decode_picture(contents: Array, **attrs: Any) -> Array:
    pixels = _decode(contents, ["JPEG", "PNG", "GIF"], **attrs)
    if pixels.ndim == 4 and len(pixels) > 1:
        raise InvalidArgumentError(f"decodes one picture, but the GIF has {len(pixels)} frames")
    return pixels.reshape(pixels.shape[-3:])


@kernel("DecodeBmp")
def _decode_bmp(contents: Array, *, channels: int) -> Array:
    return _decode(contents, ["BMP"], channels=channels)


@shape_rule("DecodeGif", "DecodeWebP")
def _frames_shape(contents: Fact, *, channels: int = 3) -> Shape:
    return Shape([None]) + _picture_shape(contents, channels=channels)


@kernel("DecodeWebP")
def _decode_webp(contents: Array, *, channels: int) -> Array:
    return _decode(contents, ["WebP"], channels=channels)


@kernel("DecodeGif")
def _decode_frames(contents: Array) -> Array:
    pixels = _decode(contents, ["GIF", "JPEG", "PNG", "WebP"], channels=3)
    return pixels if pixels.ndim == 4 else pixels[None]


@shape_rule("DecodeImage")
def _any_image_shape(contents: Fact, *, channels: int, expand_animations: bool) -> Shape:
    shape = _picture_shape(contents, channels=channels)
    return UNKNOWN if expand_animations else shape


@kernel("DecodeImage")
def _decode_any(
    contents: Array,
    *,
    channels: int,
    dtype: DType,
    expand_animations: bool,
    unfilter: Unfilter | None = None,
) -> Array:
    formats, only_first = list(_SIGNATURES), not expand_animations
    pixels = _decode(
        contents, formats, channels=channels, dtype=dtype, only_first=only_first, unfilter=unfilter
    )
    return pixels[0] if pixels.ndim == 4 and only_first else pixels


@shape_rule("DecodeAndCropJpeg")
def _crop_shape(
    contents: Fact, window: Fact, *, channels: int, ratio: int, dct_method: str
) -> Shape:
    shape = _picture_shape(contents, channels=channels, ratio=ratio, dct_method=dct_method)
    return window.as_shape("a crop_window").with_rank(4, "a window")[2:] + shape[2:]


@kernel("DecodeAndCropJpeg")
def _decode_and_crop(contents: Array, window: Array, **attrs: Any) -> Array:
    return _decode(contents, ["JPEG"], window=window.tolist(), **attrs)


@shape_rule("ExtractJpegShape")
def _three_sizes(contents: Fact) -> Shape:
    contents.shape.with_rank(0, "contents")
    return Shape([3])


@kernel("ExtractJpegShape")
def _jpeg_shape(contents: Array, *, output_type: DType) -> Array:
    with _reading(contents.item(), ["JPEG"]):
        image = Jpeg(contents.item())
    return np.array([image.height, image.width, image.components], output_type.numpy)
