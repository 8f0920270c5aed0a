"""Encoding images as PNG and JPEG."""

from __future__ import annotations

import io
import struct
import zlib
from typing import Any

import numpy as np

from ...schemas.arrays import boxed
from ...schemas.dtypes import Array
from ...schemas.errors import InvalidArgumentError, ShapeError, import_extra
from ...schemas.shapes import SCALAR, Shape
from ..facts import Fact
from ..kernels import kernel
from ..rules import shape_rule

_PNG_COLOR_TYPES = {1: 0, 2: 4, 3: 2, 4: 6}
_JPEG_CHANNELS = {"": (1, 3), "grayscale": (1,), "rgb": (3,)}
_JPEG_MAX_SIZE = 65500
_XMP_MARKER = b"http://ns.adobe.com/xap/1.0/\0"


def _check_image(shape: Shape, channels: tuple[int, ...]) -> None:
    if shape[-1] not in (*channels, None) or 0 in (shape[-3], shape[-2]):
        raise ShapeError(
            f"needs an image with pixels, and channels among {list(channels)}, but got {shape}"
        )


@shape_rule("EncodePng")
def _png_shape(images: Fact, *, compression: int) -> Shape:
    if not -1 <= compression <= 9:
        raise InvalidArgumentError(f"needs a compression from -1 to 9, but got {compression}")
    shape = images.shape.with_rank_at_least(3, "images")
    _check_image(shape, tuple(_PNG_COLOR_TYPES))
    return shape[:-3]


def _png_file(image: Array, compression: int) -> bytes:
    """Pillow cannot write colors of 16 bits."""
    height, width, channels = image.shape
    rows = image.astype(image.dtype.newbyteorder(">"), "C").reshape(height, -1).view(np.uint8)
    step = channels * image.itemsize
    left, above = np.pad(rows, [(0, 0), (step, 0)])[:, :-step], np.pad(rows, [(1, 0), (0, 0)])[:-1]
    # The filters None, Sub, Up and Average. Each row takes the one with the smallest residuals.
    filtered = rows - np.stack([0 * rows, left, above, (left & above) + ((left ^ above) >> 1)])
    best = np.minimum(filtered, -filtered).sum(axis=2).argmin(axis=0)
    lines = np.column_stack([best.astype(np.uint8), filtered[best, np.arange(height)]])
    header = struct.pack(">IIBB3x", width, height, 8 * image.itemsize, _PNG_COLOR_TYPES[channels])
    chunks = b"IHDR" + header, b"IDAT" + zlib.compress(lines.tobytes(), compression), b"IEND"
    return b"\x89PNG\r\n\x1a\n" + b"".join(
        struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib.crc32(chunk))
        for chunk in chunks
    )


@kernel("EncodePng")
def _encode_png(images: Array, *, compression: int) -> Array:
    files = np.empty(images.shape[:-3], object)
    for index in np.ndindex(files.shape):
        files[index] = _png_file(images[index], compression)
    return files


def _check_quality(quality: int | None) -> None:
    if quality is not None and not 0 <= quality <= 100:
        raise InvalidArgumentError(f"needs a quality from 0 to 100, but got {quality}")


@shape_rule("EncodeJpeg")
def _jpeg_shape(image: Fact, *, format: str, quality: int | None) -> Shape:
    _check_quality(quality)
    shape = image.shape.with_rank(3, "an image")
    _check_image(shape, _JPEG_CHANNELS[format])
    if max(size or 0 for size in shape) > _JPEG_MAX_SIZE:
        raise ShapeError(f"needs at most {_JPEG_MAX_SIZE} rows and columns, but got {shape}")
    return SCALAR


@shape_rule("EncodeJpegVariableQuality")
def _variable_quality_shape(image: Fact, quality: Fact) -> Shape:
    return _jpeg_shape(image, format="", quality=quality.scalar("a quality"))


def _jpeg_file(image: Array, **options: Any) -> bytearray:
    pixels = image[..., 0] if image.shape[2] == 1 else image
    file = io.BytesIO()
    import_extra("PIL.Image", "ops").fromarray(pixels).save(file, "JPEG", **options)
    return bytearray(file.getvalue())


@kernel("EncodeJpeg")
def _encode_jpeg(
    image: Array,
    *,
    quality: int,
    progressive: bool = False,
    optimize_size: bool = False,
    chroma_downsampling: bool = True,
    density_unit: str = "in",
    x_density: int = 300,
    y_density: int = 300,
    xmp_metadata: str = "",
) -> Array:
    subsampling = "4:2:0" if chroma_downsampling and image.shape[2] == 3 else "4:4:4"
    data = _jpeg_file(
        image,
        quality=quality,
        progressive=progressive,
        optimize=optimize_size,
        subsampling=subsampling,
    )
    # The JFIF segment comes first and ends at byte 20. Pillow can state only inches in it.
    unit = 1 if density_unit == "in" else 2
    data[13:18] = struct.pack(">BHH", unit, x_density & 0xFFFF, y_density & 0xFFFF)
    if xmp_metadata:
        segment = _XMP_MARKER + xmp_metadata.encode(errors="surrogateescape")
        if len(segment) + 2 > 0xFFFF:
            raise InvalidArgumentError("has more xmp_metadata than a JPEG segment's 64 KiB")
        data[20:20] = struct.pack(">HH", 0xFFE1, len(segment) + 2) + segment
    return boxed(bytes(data))


@kernel("EncodeJpegVariableQuality")
def _encode_with_quality(image: Array, quality: Array) -> Array:
    return _encode_jpeg(image, quality=int(quality))
