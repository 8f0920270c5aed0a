"""Projective transforms of images, and glimpses of them.

Positions are computed in float32, as TensorFlow's are: another precision would pick other pixels.
"""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from ...schemas.dtypes import Array
from ...schemas.errors import InvalidArgumentError, ShapeError, did_you_mean
from ...schemas.shapes import Shape, merge_dims
from ..facts import Fact
from ..kernels import Site, kernel
from ..rules import shape_rule
from .resampling import round_half_up


def _reflected(x: Array, size: int) -> Array:
    within = np.fmod(x, 2 * size)
    before = np.where(within < -size, within + 2 * size, -within - 1)
    return np.where(x < 0, before, np.where(within >= size, 2 * size - within - 1, within))


def _wrapped(x: Array, size: int) -> Array:
    turns = np.trunc(x / max(size - 1, 1))
    return x - size * np.where(x < 0, turns - 1, turns * (x > size - 1))


# Where each fill mode reads a position beyond the image. All but the first then clip it.
_FILL_MODES: dict[str, Callable[[Array, int], Array]] = {
    "CONSTANT": lambda x, size: x,
    "NEAREST": lambda x, size: x,
    "REFLECT": _reflected,
    "WRAP": _wrapped,
}


def _check_choice(name: str, value: str, *choices: str) -> None:
    if value not in choices:
        raise InvalidArgumentError(
            f"needs a {name} among {list(choices)}, but got {value!r}",
            hint=did_you_mean(value, choices),
        )


@shape_rule("ImageProjectiveTransformV2", "ImageProjectiveTransformV3")
def _transformed_shape(
    images: Fact, transforms: Fact, size: Fact, *fill: Fact, interpolation: str, fill_mode: str
) -> Shape:
    _check_choice("interpolation", interpolation, "NEAREST", "BILINEAR")
    _check_choice("fill_mode", fill_mode, *_FILL_MODES)
    batch, _, _, channels = images.shape.with_rank(4, "images")
    count, numbers = transforms.shape.with_rank(2, "transforms")
    if numbers not in (8, None) or (batch is not None and count not in (1, batch, None)):
        raise ShapeError(f"needs transforms of shape [1 or batch, 8], but got {transforms.shape}")
    for value in fill:
        value.shape.with_rank(0, "a fill_value")
    sizes = size.as_shape("output_shape").with_rank(2, "an output_shape")
    if 0 in sizes:
        raise ShapeError(f"needs a positive output_shape, but got {sizes}")
    return Shape([batch, *sizes, channels])


@kernel("ImageProjectiveTransformV2", "ImageProjectiveTransformV3")
def _transform(
    images: Array, transforms: Array, size: Array, *fill: Array, interpolation: str, fill_mode: str
) -> Array:
    batch, height, width, channels = images.shape
    rows, columns = np.arange(size[0], dtype="f")[:, None], np.arange(size[1], dtype="f")
    t = transforms.T[..., None, None]
    depth = t[6] * columns + t[7] * rows + 1

    def positions(coefficients: Array, length: int) -> Array:
        x = (coefficients[0] * columns + coefficients[1] * rows + coefficients[2]) / depth
        if fill_mode != "CONSTANT":
            x = _FILL_MODES[fill_mode](x, length).clip(0, length - 1)
        return np.where((depth == 0) | np.isnan(x), -2, x.clip(-2, length + 1))

    x, y = positions(t[:3], width), positions(t[3:6], height)
    # Whatever lies outside reads a border of the fill value.
    border = (fill[0] if fill else np.zeros(())).astype(images.dtype)
    framed = np.full((batch, height + 2, width + 2, channels), border)
    framed[:, 1:-1, 1:-1] = images
    pixels = framed.reshape(batch * (height + 2) * (width + 2), channels)
    first_rows = np.arange(batch)[:, None, None] * (height + 2)

    def read(y: Array, x: Array) -> Array:
        row, column = y.astype(np.intp).clip(-1, height) + 1, x.astype(np.intp).clip(-1, width) + 1
        return pixels.take((first_rows + row) * (width + 2) + column, axis=0)

    if interpolation == "NEAREST":
        return read(*(np.sign(p) * round_half_up(np.abs(p)) for p in (y, x)))

    def between(p: Array, at: Callable[[Array], Array]) -> Array:
        low = np.floor(p)
        first, second = (at(q).astype(np.float32, copy=False) for q in (low, low + 1))
        return (low + 1 - p)[..., None] * first + (p - low)[..., None] * second

    blended = between(y, lambda row: between(x, lambda column: read(row, column)))
    return blended.astype(images.dtype, copy=False)


@shape_rule("ExtractGlimpse", "ExtractGlimpseV2")
def _glimpse_shape(
    images: Fact, size: Fact, offsets: Fact, *, uniform_noise: bool, noise: str
) -> Shape:
    _check_choice("noise", noise, "uniform", "gaussian", "zero", "")
    if uniform_noise and noise not in ("uniform", ""):
        raise InvalidArgumentError(f"cannot have both uniform_noise and the noise {noise!r}")
    batch, _, _, channels = images.shape.with_rank(4, "images")
    count, _ = offsets.shape.merge_with([None, 2], "shapes for the offsets and rows of (y, x)")
    sizes = size.as_shape("size").with_rank(2, "a glimpse")
    return Shape([merge_dims(batch, count, "numbers of images and offsets"), *sizes, channels])


def _noise(kind: str, image: Array, shape: tuple[int, ...]) -> Array:
    """Noise like the image. The op is stateless, so the same inputs get the same noise."""
    random = np.random.default_rng(0)
    if kind == "uniform":
        return image.min() + random.random(shape) * np.ptp(image)
    values = image.mean((0, 1)) + random.standard_normal(shape) * image.std((0, 1))
    return np.asarray(values.clip(image.min((0, 1)), image.max((0, 1))))


@kernel("ExtractGlimpse", "ExtractGlimpseV2")
def _glimpse(
    images: Array,
    size: Array,
    offsets: Array,
    *,
    centered: bool,
    normalized: bool,
    uniform_noise: bool,
    noise: str,
    site: Site,
) -> Array:
    is_first_version = site.binding.spec.name == "ExtractGlimpse"
    extent = np.array(images.shape[1:3])
    starts = offsets * extent.astype("f") if normalized else offsets
    if centered:
        starts = starts / (2 if normalized or is_first_version else 1) + extent.astype("f") / 2
    if is_first_version or (normalized and centered):
        starts = starts - size.astype("f") / 2
    starts = np.nan_to_num(starts, nan=-np.inf).clip(-size, extent).astype(np.intp)
    noise = noise or ("uniform" if uniform_noise else "gaussian")
    result = np.zeros((len(images), *size, images.shape[3]), images.dtype)
    for image, glimpse, (y, x) in zip(images, result, starts, strict=True):
        part = image[max(y, 0) : y + size[0], max(x, 0) : x + size[1]]
        if part.shape != glimpse.shape and noise != "zero" and image.size:
            glimpse[:] = _noise(noise, image, glimpse.shape)
        glimpse[max(-y, 0) :, max(-x, 0) :][: part.shape[0], : part.shape[1]] = part
    return result
