"""Routines for PNG's filters, for resizing with filters of any width, and for crops."""

from __future__ import annotations

import numpy as np

from ....opdefs.families.resampling import Taps
from ....schemas.dtypes import Array, float32, uint8
from .calling import Routine
from .language import Bytes, Floats, Ints, add_scaled, blend, require
from .substitution import substitute_part

_NONE, _SUB, _UP, _AVERAGE, _PAETH = range(5)
_BAND = 32  # Rows that are resized together, while they are in the cache.


def _paeth(left: int, above: int, corner: int) -> int:
    """The one that is nearest to left + above - corner, as comparisons with a short latency."""
    pivot, low, high = 3 * corner - above - left, min(left, above), max(left, above)
    return high if pivot <= low else low if high <= pivot else corner


@Routine
def _undo_filters(data: Bytes, pixels: Bytes, size: int, channels: int) -> None:
    """`pixels` starts with a row of zeros. Each row has `size` bytes."""
    for y in range(len(pixels) // size - 1):
        kind, source = data[y * (size + 1)], data[y * (size + 1) + 1 :][:size]
        above, row = pixels[y * size :][:size], pixels[(y + 1) * size :][:size]
        require(kind <= _PAETH)
        for i in range(size if kind in (_NONE, _UP) else channels):
            guess = above[i] >> (kind == _AVERAGE) if kind >= _UP else 0
            row[i] = source[i] + guess
        if kind == _SUB:
            for i in range(channels, size):
                row[i] = source[i] + row[i - channels]
        elif kind == _AVERAGE:
            for i in range(channels, size):
                row[i] = source[i] + (row[i - channels] + above[i] >> 1)
        elif kind == _PAETH:
            for i in range(channels, size):
                row[i] = source[i] + _paeth(row[i - channels], above[i], above[i - channels])


def _unfilter(data: bytes, shape: tuple[int, int, int]) -> Array:
    height, width, channels = shape
    pixels = np.empty((height + 1, width, channels), np.uint8)
    pixels[0] = 0
    _undo_filters(np.frombuffer(data, np.uint8), pixels, width * channels, channels)
    return pixels[1:]


substitute_part("DecodePng", "DecodeJpeg", "DecodeImage", uses=[_undo_filters], unfilter=_unfilter)


def _sum_rows(source: Floats, result: Floats, size: int, indices: Ints, weights: Floats) -> None:
    """Each row of the result, which has `size` elements, is a weighted sum of the source's."""
    count = len(result) // size
    for y in range(count):
        row = result[y * size :][:size]
        for tap in range(y, len(indices), count):
            add_scaled(row, source[indices[tap] * size :][:size], weights[tap], tap == y)


@Routine
def _sum_floats(source: Floats, result: Floats, size: int, indices: Ints, weights: Floats) -> None:
    _sum_rows(source, result, size, indices, weights)


@Routine
def _sum_bytes(source: Bytes, result: Floats, size: int, indices: Ints, weights: Floats) -> None:
    _sum_rows(source, result, size, indices, weights)  # type: ignore[arg-type]


@Routine
def _transpose(source: Floats, result: Floats, height: int, channels: int) -> None:
    width = len(source) // (height * channels)
    for top in range(0, height, 8):
        for x in range(width):
            for y in range(top, min(top + 8, height)):
                pixel = source[(y * width + x) * channels :][:channels]
                moved = result[(x * height + y) * channels :][:channels]
                add_scaled(moved, pixel, 1.0, True)


def _gather(images: Array, rows: Taps, columns: Taps) -> Array:
    """Rows are summed as whole vectors, so columns are turned into rows for their pass."""
    _, _, width, channels = images.shape
    new_height, new_width = rows.indices.shape[1], columns.indices.shape[1]
    results = np.empty((len(images), new_height, new_width, channels), np.float32)
    first = _sum_bytes if images.dtype == np.uint8 else _sum_floats
    spare = np.empty((2, _BAND * max(width, new_width) * channels), np.float32)
    for image, result in zip(images, results, strict=True):
        image = np.ascontiguousarray(image, np.uint8 if first is _sum_bytes else np.float32)
        for top in range(0, new_height, _BAND):
            band = result[top : top + _BAND]
            short, turned = spare[:, : len(band) * width * channels]
            narrow = spare[0, : band.size]
            first(image, short, width * channels, *(x[:, top : top + _BAND] for x in rows))
            _transpose(short, turned, len(band), channels)
            _sum_floats(turned, narrow, len(band) * channels, *columns)
            _transpose(narrow, band, new_width, channels)
    return results


substitute_part(
    *("ScaleAndTranslate", "ResizeArea", "ResizeBicubic"),
    uses=[_sum_floats, _sum_bytes, _transpose],
    gather=_gather,
)


def _blend_columns(line: Floats, row: Floats, lefts: Ints, rights: Ints, fractions: Floats) -> None:
    size = len(line) // len(lefts)
    for x in range(len(lefts)):
        left, right = row[lefts[x] * size :][:size], row[rights[x] * size :][:size]
        blend(line[x * size :][:size], left, right, fractions[x])


@Routine
def _crop_all(
    images: Floats,
    result: Floats,
    spare: Floats,
    stride: int,
    width: int,
    rows: Ints,
    downs: Floats,
    columns: Ints,
    acrosses: Floats,
) -> None:
    """`rows` are [2, box, y], as rows of all the images, and `columns` are [2, box, x]."""
    size, height = len(spare), len(downs) // (len(acrosses) // width)
    for y in range(len(downs)):
        line, first = result[y * size :][:size], y // height * width
        lefts, rights = columns[first:][:width], columns[len(acrosses) + first :][:width]
        upper, lower = images[rows[y] * stride :], images[rows[len(downs) + y] * stride :]
        _blend_columns(line, upper, lefts, rights, acrosses[first:])
        _blend_columns(spare, lower, lefts, rights, acrosses[first:])
        blend(line, line, spare, downs[y])


def _interpolate(images: Array, owners: Array, rows: Taps, columns: Taps) -> Array:
    _, old_height, old_width, channels = images.shape
    height, width = rows.indices.shape[2], columns.indices.shape[3]
    result = np.empty((len(owners), height, width, channels), np.float32)
    spare, lines = (
        np.empty(width * channels, np.float32),
        rows.indices + owners * np.int64(old_height),
    )
    taps = lines, rows.weights[1], columns.indices, columns.weights[1]
    _crop_all(images, result, spare, old_width * channels, width, *taps)
    return result


substitute_part(
    "CropAndResize",
    uses=[_crop_all],
    when=lambda op: op.inputs[0].dtype in (float32, uint8),
    interpolate=_interpolate,
)
