"""What the image formats share: the memory limit, and Pillow's codecs without its file readers."""

from __future__ import annotations

from typing import Any

import numpy as np

from ...schemas.dtypes import Array
from ...schemas.errors import import_extra
from ...schemas.limits import limits, over_limit


def check_size(height: int, width: int, frames: int = 1, pixel_bytes: int = 4) -> None:
    if min(height, width) <= 0:
        raise ValueError(f"it has {height} x {width} pixels")
    if (needed := pixel_bytes * frames * height * width) > limits.tensor_bytes:
        pixels = f"{frames} x {height} x {width} pixels"
        raise over_limit("tensor_bytes", f"decoding {pixels} would take {needed:,} bytes")


def decoded(mode: str, height: int, width: int, data: bytes, codec: str, *options: Any) -> Array:
    """[height, width, channels] from a codec, which none of Pillow's global settings affects."""
    image = import_extra("PIL.Image", "ops").frombytes(mode, (width, height), data, codec, *options)
    return np.atleast_3d(np.asarray(image))


def with_alpha(colors: Array, alpha: Any) -> Array:
    pixels = np.empty((*colors.shape[:-1], colors.shape[-1] + 1), colors.dtype)
    pixels[..., :-1], pixels[..., -1] = colors, alpha
    return pixels
