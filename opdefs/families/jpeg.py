"""JPEG decoding that gives TensorFlow's exact pixels.

libjpeg has a fast and an accurate inverse DCT, and smooth and blocky upsampling. TensorFlow's
default is fast with smooth, which simplejpeg offers, for whole and undamaged files of the usual
kinds. Pillow reads all files, but only fast with blocky and accurate with smooth. So for the rest,
and at the edges of a crop, its components are taken at their own resolutions, and upsampled here.
"""

from __future__ import annotations

import contextlib
import functools
import io
from collections.abc import Sequence

import numpy as np

from ...schemas.dtypes import Array
from ...schemas.errors import InvalidArgumentError, UnimplementedError, import_extra
from .pixels import check_size, decoded

# JFIF's weights of Cb and Cr in red, green and blue, as 16-bit fixed-point numbers.
_CHROMA_WEIGHTS = ((0, 91881), (-22554, -46802), (116130, 0))
_GRAY_WEIGHTS = np.array([[19595], [38470], [7471]], np.int32)
_MODES = {1: "L", 3: "RGB", 4: "CMYK"}
_SMOOTHED = {(1, 2), (2, 1), (2, 2)}
_END_OF_IMAGE = b"\xff\xd9"


class Jpeg:
    """A file whose header has been read."""

    def __init__(self, data: bytes) -> None:
        header = import_extra("PIL.JpegImagePlugin", "ops").JpegImageFile(io.BytesIO(data))
        self.height, self.width, self.components = header.height, header.width, header.layers
        self._data, self._is_adobe = data, "adobe" in header.info
        self._sampling = [(down, across) for _, across, down, _ in header.layer]
        if len(self._sampling) != self.components or not np.all(self._sampling):
            raise ValueError("its sampling factors are invalid")
        self._block = max(x for x, _ in self._sampling), max(x for _, x in self._sampling)
        transform = header.info.get("adobe_transform")
        if self.components != 3:
            self._has_chroma = self.components == 4 and bool(transform)
        elif "jfif" in header.info or transform is not None:
            self._has_chroma = "jfif" in header.info or bool(transform)
        else:
            self._has_chroma = bytes(layer[0] for layer in header.layer) != b"RGB"

    def pixels(
        self,
        channels: int,
        window: Sequence[int] | None = None,
        *,
        ratio: int = 1,
        fancy_upscaling: bool = True,
        dct_method: str = "",
        try_recover_truncated: bool = False,
        acceptable_fraction: float = 1.0,
    ) -> Array:
        """[height, width, 1 or 3]. A `window` is the top, left, height and width to keep."""
        check_size(self.height, self.width)
        gray = (channels or self.components) == 1
        if gray and self.components == 4:
            raise InvalidArgumentError("cannot decode a CMYK JPEG to 1 channel")
        size = self._size(ratio)
        top, left, height, width = window or (0, 0, *size)
        if not (0 <= top < top + height <= size[0] and 0 <= left < left + width <= size[1]):
            raise InvalidArgumentError(f"cannot crop {window} from an image of {list(size)} pixels")
        options = gray, ratio, dct_method != "INTEGER_ACCURATE", fancy_upscaling, left, left + width
        try:
            pixels = self._decode(self._data, *options)
        except ValueError as error:
            if "not enough" not in str(error):
                raise
            rows = size[0] if try_recover_truncated else self._rows(gray, ratio, fancy_upscaling)
            if np.float32((rows - top) / height) < min(acceptable_fraction, 1) or rows <= top:
                raise ValueError(f"it is truncated after {rows} of {size[0]} rows") from None
            pixels = self._decode(self._data + _END_OF_IMAGE, *options).copy()
            pixels[rows:] = 0
        return pixels[top : top + height]

    def _size(self, ratio: int) -> tuple[int, int]:
        return -(-self.height // ratio), -(-self.width // ratio)

    def _rows(self, gray: bool, ratio: int, smooth: bool) -> int:
        """How many rows of a truncated file libjpeg gives: those that cover any background."""
        mode, results = "L" if gray else _MODES[self.components], []
        for background in (0, 255):
            image = import_extra("PIL.Image", "ops").new(mode, self._size(ratio)[::-1], background)
            with contextlib.suppress(ValueError):
                image.frombytes(self._data, "jpeg", mode, "", ratio, not smooth)
            results.append(np.atleast_3d(np.asarray(image))[:, 0, 0])
        return int(np.equal(*results).sum())

    def _factors(self, ratio: int) -> list[tuple[int, int]]:
        """How many rows and columns of the result share a sample of each component."""
        factors = []
        for rows, columns in self._sampling:
            down, across, scale = self._block[0] // rows, self._block[1] // columns, ratio
            while scale > 1 and down % 2 == across % 2 == 0:  # A larger DCT does the upsampling.
                down, across, scale = down // 2, across // 2, scale // 2
            factors.append((down, across))
        return factors

    def _decode(
        self, data: bytes, gray: bool, ratio: int, fast: bool, smooth: bool, left: int, right: int
    ) -> Array:
        """All rows of the columns from `left` up to `right`."""
        height, width = self._size(ratio)
        factors = self._factors(ratio)[: 1 if gray and self._has_chroma else None]
        smoothed = [
            ratio < 8 and (down, across) in _SMOOTHED and (across == 1 or width > 4)
            for down, across in factors
        ]
        stored = functools.cache(lambda: self._planes(data, ratio, fast, factors))
        block = 8 // ratio * self._block[1]

        def assembled(first: int, stop: int) -> Array:
            """libjpeg decodes a crop from the start of a block, as if that were the whole image."""
            start, planes = first - first % block, []
            for plane, (down, across), is_so in zip(stored(), factors, smoothed, strict=True):
                plane = plane[:, start // across : -(-stop // across)]
                is_smooth = smooth and is_so and (across == 1 or plane.shape[1] > 1)
                plane = _upsampled(plane, down, across, is_smooth)
                planes.append(plane[:height, first - start : stop - start])
            return self._colors(planes, gray)

        is_wide = any(is_so and x[1] == 2 for is_so, x in zip(smoothed, factors, strict=True))
        has_new_left = smooth and is_wide and left > 0 and left % block == 0
        has_new_right = smooth and is_wide and right < width and right % 2 == 0
        whole = self._whole(data, gray, ratio, fast, smooth, any(smoothed))
        if whole is None or (smooth and is_wide and right - left < min(4, width)):
            pixels = assembled(left, right)
        else:
            pixels = whole[:, left:right]
            if has_new_left or has_new_right:
                pixels = pixels.copy()
            if has_new_left:
                pixels[:, 0] = assembled(left, left + 4)[:, 0]
            if has_new_right:
                pixels[:, -1] = assembled(right - 4, right)[:, -1]
        if self.components < 4:
            return pixels
        light = pixels.astype(np.uint16) if self._is_adobe else 255 - pixels.astype(np.uint16)
        return (light[..., :3] * light[..., 3:] // 255).astype(np.uint8)

    def _whole(
        self, data: bytes, gray: bool, ratio: int, fast: bool, smooth: bool, is_upsampled: bool
    ) -> Array | None:
        """The whole image, if a library can give it."""
        height, width = self._size(ratio)
        # simplejpeg takes a size, which in a small image does not tell one ratio from the next.
        if self.components < 4 and (ratio == 1 or min(self.height, self.width) > 8):
            decode = import_extra("simplejpeg", "ops").decode_jpeg
            least = (height, width) if ratio > 1 else ()
            with contextlib.suppress(ValueError):
                return decode(data, "GRAY" if gray else "RGB", fast, not smooth, *least)
        if is_upsampled and fast == smooth:
            return None
        mode = "L" if gray else "CMYK" if self.components == 4 else "RGB"
        return decoded(mode, height, width, data, "jpeg", mode, "", ratio, fast)

    def _planes(
        self, data: bytes, ratio: int, fast: bool, factors: list[tuple[int, int]]
    ) -> list[Array]:
        """The components, neither upsampled nor converted."""
        mode = _MODES[self.components]

        def at(scale: int) -> Array:
            return decoded(mode, *self._size(scale), data, "jpeg", mode, mode, scale, fast)

        full = at(ratio)
        if fast:
            return [full[::down, ::across, i] for i, (down, across) in enumerate(factors)]
        if ratio > 1 or not set(factors) <= {(1, 1), (2, 2)}:
            raise UnimplementedError(
                "cannot combine INTEGER_ACCURATE with a crop, or with fancy_upscaling=False, "
                f"for a JPEG whose sampling factors are {self._sampling}",
                hint="Leave dct_method at its default, or decode with DecodeJpeg's other defaults.",
            )
        half = at(2)  # At half the size, libjpeg gives 4:2:0 chroma as it is stored.
        return [(full if x == (1, 1) else half)[..., i] for i, x in enumerate(factors)]

    def _colors(self, planes: list[Array], gray: bool) -> Array:
        if self._has_chroma and not gray:
            blue, red = (x.astype(np.int32) - 128 for x in planes[1:3])
            for index, (luma, (a, b)) in enumerate([(planes[0], x) for x in _CHROMA_WEIGHTS]):
                color = (luma + ((a * blue + b * red + (1 << 15)) >> 16)).clip(0, 255)
                planes[index] = 255 - color if self.components == 4 else color
        pixels = np.stack(planes, axis=-1, dtype=np.uint8, casting="unsafe")
        if gray and len(planes) == 3:
            return ((pixels @ _GRAY_WEIGHTS + (1 << 15)) >> 16).astype(np.uint8)
        return pixels


def _upsampled(plane: Array, down: int, across: int, smooth: bool) -> Array:
    if down == across == 1:
        return plane
    if not smooth:
        return plane.repeat(down, 0).repeat(across, 1)
    if down == across:
        return _doubled(_doubled(plane.astype(np.int16), 0, (0, 0)), 1, (8, 7)) >> 4
    return _doubled(plane.astype(np.int16), across - 1, (1, 2)) >> 2


def _doubled(samples: Array, axis: int, roundings: tuple[int, int]) -> Array:
    """Each sample becomes two, weighing itself three times and a neighbour once."""
    places = np.arange(samples.shape[axis])
    halves = [
        3 * samples + samples.take(places + step, axis, mode="clip") + rounding
        for step, rounding in zip((-1, 1), roundings, strict=True)
    ]
    return np.stack(halves, axis + 1).reshape(*samples.shape[:axis], -1, *samples.shape[axis + 1 :])
