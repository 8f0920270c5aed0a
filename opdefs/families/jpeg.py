"""Decoding JPEG to the very pixels that TensorFlow gives.

TensorFlow's default is libjpeg's fast inverse DCT with smooth upsampling of the chroma. Pillow
offers the fast one only with blocky upsampling, so the smoothing is redone here.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from ...schemas.dtypes import Array

# JFIF's weights of Cb and Cr in red, green and blue, as 16-bit fixed-point numbers.
_CHROMA_WEIGHTS = ((0, 91881), (-22554, -46802), (116130, 0))


def jpeg_pixels(image: Any, *, gray: bool, ratio: int, fast: bool, smooth: bool) -> Array:
    """[height, width, 1 or 3], from a Pillow image that is not yet loaded."""
    width, height = image.size
    factors = _subsampling(image, ratio) if fast and smooth and not gray else (1, 1)
    mode = "L" if gray else "RGB" if factors == (1, 1) else "YCbCr"
    image.draft(mode, (width / ratio, height / ratio))
    image.decoderconfig = (ratio, fast or not smooth)
    pixels = np.atleast_3d(np.asarray(image.convert(mode)))
    return _to_rgb(pixels, *factors) if mode == "YCbCr" else pixels


def _subsampling(image: Any, ratio: int) -> tuple[int, int]:
    """How many rows and columns share a chroma sample, if libjpeg would smooth between them."""
    if image.mode != "RGB" or image.info.get("adobe_transform") == 0 or ratio == 8:
        return 1, 1
    luma, blue, red = (layer[1:3] for layer in image.layer)
    if blue != red or 0 in blue:
        return 1, 1
    across, down = luma[0] // blue[0], luma[1] // blue[1]
    is_narrow = across == 2 and image.size[0] <= 4 * ratio
    if max(across, down) > 2 or is_narrow or (ratio > 1 and across == down):
        return 1, 1
    return down, across


def _to_rgb(pixels: Array, down: int, across: int) -> Array:
    height, width, _ = pixels.shape
    planes = pixels.transpose(2, 0, 1)
    chroma = planes[1:, ::down, ::across].astype(np.int16)
    if down == across:
        chroma = _doubled(_doubled(chroma, 1, (0, 0)), 2, (8, 7)) >> 4
    else:
        chroma = _doubled(chroma, across, (1, 2)) >> 2
    blue, red = chroma[:, :height, :width].astype(np.int32) - 128
    channels = [planes[0] + ((a * blue + b * red + (1 << 15)) >> 16) for a, b in _CHROMA_WEIGHTS]
    return np.stack([channel.clip(0, 255).astype(np.uint8) for channel in channels], axis=-1)


def _doubled(samples: Array, axis: int, roundings: tuple[int, int]) -> Array:
    """Each sample becomes two, weighing itself three times and a neighbour once."""
    places = np.arange(samples.shape[axis])
    halves = [
        3 * samples + samples.take(places + step, axis, mode="clip") + rounding
        for step, rounding in zip((-1, 1), roundings, strict=True)
    ]
    return np.stack(halves, axis + 1).reshape(*samples.shape[:axis], -1, *samples.shape[axis + 1 :])
