"""Choosing a random crop that covers enough of one of an image's objects."""

from __future__ import annotations

from typing import Any

import numpy as np

from ...schemas.dtypes import Array
from ...schemas.errors import InvalidArgumentError
from ...schemas.shapes import Shape
from ..distributions import Draws
from ..facts import Fact
from ..kernels import kernel
from ..philox import Bits
from ..rules import shape_rule
from .stateless_random import check_seed, from_seed


def crop_shapes(size: Fact, boxes: Fact, *others: Fact, **attrs: Any) -> tuple[Shape, ...]:
    size.shape.merge_with([3], "shapes for image_size and (height, width, channels)")
    boxes.shape.merge_with([None, None, 4], "shapes for bounding_boxes and [batch, boxes, 4]")
    if others:
        others[0].shape.with_rank(0, "min_object_covered")
    for name, most in (("aspect_ratio_range", np.finfo(np.float32).max), ("area_range", 1)):
        if len(attrs[name]) != 2 or not all(0 < x <= most for x in attrs[name]):
            raise InvalidArgumentError(f"needs an {name} of two numbers in (0, {most:g}]")
    if attrs["max_attempts"] < 1:
        raise InvalidArgumentError(f"needs positive max_attempts, but got {attrs['max_attempts']}")
    return Shape([3]), Shape([3]), Shape([1, 1, 4])


def _propose(draws: Draws, rows: int, columns: int, ratio: Any, areas: Array) -> list[int] | None:
    """Corners of a crop with this ratio of width to height. Sizes are rounded in float32."""
    least, most = areas * columns * rows
    if not 0 < least <= most or not np.isfinite(most / ratio):
        return None

    def width_for(height: int) -> float:
        return float(np.rint(height * ratio))

    height, tallest = (round(np.sqrt(area / ratio)) for area in (least, most))
    if width_for(tallest) > columns:
        tallest = int((columns + 0.5 - 1e-7) / float(ratio))
        tallest -= width_for(tallest) > columns
    tallest = min(tallest, rows)
    height = height + draws.below(tallest - height + 1) if height < tallest else tallest
    height += bool(height * width_for(height) < least)
    height -= bool(height * width_for(height) > most)
    width = width_for(height)
    if not (least <= height * width <= most and 0 < width <= columns and 0 < height <= rows):
        return None
    top, left = (draws.below(n) if n else 0 for n in (rows - height, columns - int(width)))
    return [top, left, top + height, left + int(width)]


def sample_crop(
    bits: Bits, size: Array, boxes: Array, coverage: Any, **attrs: Any
) -> tuple[Array, Array, Array]:
    """The whole image, if no attempt succeeds."""
    rows, columns, _ = size.tolist()
    if not 0 <= min(rows, columns) <= max(rows, columns) < np.iinfo(np.int32).max:
        raise InvalidArgumentError(f"cannot crop an image of size {size.tolist()}")
    if not (coverage >= 0 and ((boxes >= 0) & (boxes <= 1)).all()):
        raise InvalidArgumentError("needs min_object_covered >= 0, and corners from 0 to 1")
    if not boxes.size and not attrs["use_image_if_no_bounding_boxes"]:
        hint = "Set use_image_if_no_bounding_boxes=True."
        raise InvalidArgumentError("got no bounding boxes", hint=hint)
    extent = np.array([rows, columns] * 2, np.float32)
    objects = ((boxes.reshape(-1, 4) if boxes.size else [[0, 0, 1, 1]]) * extent).astype(np.int64)
    areas = (objects[:, 2:] - objects[:, :2]).prod(axis=1).astype(np.float32)
    draws, corners = Draws(bits), [0, 0, rows, columns]
    (narrowest, widest), fractions = np.array(
        [attrs["aspect_ratio_range"], attrs["area_range"]], np.float32
    )
    for _ in range(attrs["max_attempts"]):
        ratio = draws.single() * (widest - narrowest) + narrowest
        if crop := _propose(draws, rows, columns, ratio, fractions):
            sides = np.minimum(objects[:, 2:], crop[2:]) - np.maximum(objects[:, :2], crop[:2])
            covered = sides.clip(0).prod(axis=1).astype(np.float32) / areas
            if ((areas >= 1) & (covered >= coverage)).any():
                corners = crop
                break
    top, left, bottom, right = corners
    begin, sizes = np.array([[top, left, 0], [bottom - top, right - left, -1]]).astype(size.dtype)
    return begin, sizes, np.array([[corners]], np.float32) / extent


@shape_rule("StatelessSampleDistortedBoundingBox")
def _stateless_shapes(*inputs: Fact, **attrs: Any) -> tuple[Shape, ...]:
    check_seed(inputs[3])
    return crop_shapes(*inputs, **attrs)


@kernel("StatelessSampleDistortedBoundingBox")
def _stateless(
    size: Array, boxes: Array, coverage: Array, seed: Array, **attrs: Any
) -> tuple[Array, Array, Array]:
    return sample_crop(from_seed(seed), size, boxes, coverage, **attrs)
