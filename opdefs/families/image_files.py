"""Decoding image files. Each op goes by the content, so DecodeJpeg reads a PNG too."""

from __future__ import annotations

import contextlib
import io
import struct
import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np

from ...schemas import dtypes
from ...schemas.dtypes import Array, DType
from ...schemas.errors import (
    InvalidArgumentError,
    UnimplementedError,
    import_extra,
)
from ...schemas.limits import limits, over_limit
from ...schemas.shapes import UNKNOWN, Shape
from ..facts import Fact
from ..kernels import kernel
from ..rules import shape_rule
from .jpeg import jpeg_pixels

_SIGNATURES = {"Jpeg": b"\xff\xd8\xff", "Png": b"\x89PNG\r\n\x1a\n", "Gif": b"GIF8", "Bmp": b"BM"}
_CHANNELS = {"Jpeg": (0, 1, 3), "Png": (0, 1, 3, 4), "Gif": (0, 3), "Bmp": (0, 1, 3, 4)}
_PNG_BIT_DEPTH = 24
"""Where in the file it is."""


@contextlib.contextmanager
def _opened(data: bytes, formats: tuple[str, ...]) -> Iterator[tuple[str, Any]]:
    """The file's format, and a Pillow image whose failures to load are reported."""
    found = next((name for name in formats if data.startswith(_SIGNATURES[name])), None)
    if found is None:
        names = " or ".join(map(str.upper, formats))
        raise InvalidArgumentError(f"needs a {names} file, but this one starts with {data[:8]!r}")
    plugin = import_extra(f"PIL.{found}ImagePlugin", "ops")
    pillow = import_extra("PIL.Image", "ops")
    bomb = pillow.DecompressionBombError
    # Pillow warns of a large frame in a GIF, which is for opweave's own limit to judge.
    quiet = warnings.catch_warnings(action="ignore", category=pillow.DecompressionBombWarning)
    try:
        with (
            quiet if found == "Gif" else contextlib.nullcontext(),
            getattr(plugin, f"{found}ImageFile")(io.BytesIO(data)) as image,
        ):
            yield found, image
    except (OSError, SyntaxError, ValueError, EOFError, IndexError, struct.error, bomb) as error:
        raise InvalidArgumentError(f"cannot decode the {found.upper()} file: {error}") from error


def _check_size(image: Any, frames: int = 1) -> None:
    if (needed := 4 * frames * image.width * image.height) > limits.tensor_bytes:
        pixels = f"{frames} x {image.height} x {image.width} pixels"
        raise over_limit("tensor_bytes", f"decoding {pixels} would take {needed:,} bytes")


def _frames(image: Any) -> Array:
    frames = []
    for index in range(image.n_frames):
        image.seek(index)
        _check_size(image, image.n_frames)
        colors = np.asarray(image.convert("RGBA"))
        frames.append(colors[..., :3] * (colors[..., 3:] > 0))
    return np.stack(frames)


def _png_pixels(image: Any, data: bytes, channels: int, dtype: DType) -> Array:
    is_gray = image.mode in ("1", "L", "LA", "I", "I;16")
    channels = channels or (1 if is_gray else 3) + image.has_transparency_data
    if image.mode.startswith("I"):
        gray = np.asarray(image).astype(np.uint16)
        alpha = np.where(gray == image.info.get("transparency", -1), 0, 0xFFFF).astype(np.uint16)
        colors = np.stack([gray, gray, gray, alpha], axis=-1)
    elif data[_PNG_BIT_DEPTH] == 16 and dtype is not dtypes.uint8:
        raise UnimplementedError("decodes a 16-bit PNG with color or alpha only to uint8")
    else:
        colors = np.asarray(image.convert("RGBA"))
    if channels == 1 and not is_gray:  # libpng's 15-bit weights.
        colors = (colors[..., :3] @ np.array([[9797], [19234], [3737]]) // 32768).astype(
            colors.dtype
        )
    pixels = colors[..., ::3] if channels == 2 else colors[..., :channels]
    if dtype is dtypes.uint8:
        return pixels if pixels.itemsize == 1 else (pixels >> 8).astype(np.uint8)
    return pixels * np.uint16(257) if pixels.itemsize == 1 else pixels


def _bmp_pixels(image: Any, channels: int) -> Array:
    is_gray = image.mode in ("L", "P")
    if channels == 1 and not is_gray:
        raise InvalidArgumentError("cannot decode a color BMP file to one channel")
    if not channels and is_gray:
        channels = 1
    mode = {0: image.mode, 1: "L", 3: "RGB", 4: "RGBA"}[channels]
    return np.atleast_3d(np.asarray(image.convert(mode)))


def _decode(
    contents: Array,
    formats: tuple[str, ...],
    *,
    channels: int = 0,
    dtype: DType = dtypes.uint8,
    ratio: int = 1,
    fancy_upscaling: bool = True,
    dct_method: str = "",
    **_: Any,
) -> Array:
    """[height, width, channels], after an axis of frames for a GIF."""
    data = contents.item()
    with _opened(data, formats) as (found, image):
        _check_size(image)
        if channels not in _CHANNELS[found]:
            raise InvalidArgumentError(f"cannot decode a {found.upper()} to {channels} channels")
        if found == "Png":
            pixels = _png_pixels(image, data, channels, dtype)
        elif found == "Jpeg":
            gray = channels == 1 or (not channels and image.mode == "L")
            fast = dct_method != "INTEGER_ACCURATE"
            pixels = jpeg_pixels(image, gray=gray, ratio=ratio, fast=fast, smooth=fancy_upscaling)
        else:
            pixels = _frames(image) if found == "Gif" else _bmp_pixels(image, channels)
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
    pixels = _decode(contents, ("Jpeg", "Png", "Gif"), **attrs)
    if pixels.ndim == 4 and len(pixels) > 1:
        raise InvalidArgumentError(f"decodes one picture, but the GIF has {len(pixels)} frames")
    return pixels.reshape(pixels.shape[-3:])


@kernel("DecodeBmp")
def _decode_bmp(contents: Array, *, channels: int) -> Array:
    return _decode(contents, ("Bmp",), channels=channels)


@shape_rule("DecodeGif")
def _frames_shape(contents: Fact) -> Shape:
    return Shape([None]) + _picture_shape(contents, channels=3)


@kernel("DecodeGif")
def _decode_frames(contents: Array) -> Array:
    pixels = _decode(contents, ("Gif", "Jpeg", "Png"), channels=3)
    return pixels if pixels.ndim == 4 else pixels[None]


@shape_rule("DecodeImage")
def _any_image_shape(contents: Fact, *, channels: int, expand_animations: bool) -> Shape:
    shape = _picture_shape(contents, channels=channels)
    return UNKNOWN if expand_animations else shape


@kernel("DecodeImage")
def _decode_any(contents: Array, *, channels: int, dtype: DType, expand_animations: bool) -> Array:
    pixels = _decode(contents, tuple(_SIGNATURES), channels=channels, dtype=dtype)
    return pixels[0] if pixels.ndim == 4 and not expand_animations else pixels


@shape_rule("DecodeAndCropJpeg")
def _crop_shape(
    contents: Fact, window: Fact, *, channels: int, ratio: int, dct_method: str
) -> Shape:
    shape = _picture_shape(contents, channels=channels, ratio=ratio, dct_method=dct_method)
    return window.as_shape("a crop_window").with_rank(4, "a window")[2:] + shape[2:]


@kernel("DecodeAndCropJpeg")
def _decode_and_crop(contents: Array, window: Array, **attrs: Any) -> Array:
    top, left, height, width = window.tolist()
    pixels = _decode(contents, ("Jpeg",), **attrs)
    crop = pixels[top : top + height, left : left + width]
    if crop.shape[:2] != (height, width) or not crop.size:
        raise InvalidArgumentError(
            f"cannot crop {window.tolist()} from an image of shape {list(pixels.shape)}"
        )
    return crop


@shape_rule("ExtractJpegShape")
def _three_sizes(contents: Fact) -> Shape:
    contents.shape.with_rank(0, "contents")
    return Shape([3])


@kernel("ExtractJpegShape")
def _jpeg_shape(contents: Array, *, output_type: DType) -> Array:
    with _opened(contents.item(), ("Jpeg",)) as (_, image):
        return np.array([image.height, image.width, image.layers], output_type.numpy)
