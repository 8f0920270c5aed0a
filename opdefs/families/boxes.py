"""Bounding boxes: non-max suppression, and drawing."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

from ...schemas.dtypes import Array
from ...schemas.errors import InvalidArgumentError, ShapeError
from ...schemas.shapes import SCALAR, Dim, Shape, merge_dims, multiply_dims
from ..facts import Fact
from ..kernels import kernel
from ..rules import shape_rule

Overlap: TypeAlias = Callable[[int, Array], Array]
"""How much one box overlaps each of some others. Boxes are given by their indices."""
Choose: TypeAlias = Callable[[Array, Array, int, int, Any, Any], tuple[Array, Array]]
"""`_choose`, or the native back end's version of it."""

_LOWEST = np.finfo(np.float32).min
_FIRST_ROUND = 256
# Yellow, blue, red, lime, purple, olive, maroon, navy, aqua and fuchsia, in halves.
_PALETTE = ("220", "002", "200", "020", "101", "110", "100", "001", "022", "202")


def _intersection_over_union(boxes: Array) -> Overlap:
    corners = np.stack([boxes[:, :2].T, boxes[:, 2:].T])
    low, high = corners.min(axis=0), corners.max(axis=0)
    areas = (high - low).prod(axis=0)

    def overlap(box: int, others: Array) -> Array:
        starts = np.maximum(low.take(others, 1), low[:, box, None])
        height, width = np.maximum(np.minimum(high.take(others, 1), high[:, box, None]) - starts, 0)
        shared = height * width
        return np.where(shared > 0, shared / (areas[others] + areas[box] - shared), 0)

    return overlap


def _select(overlap: Overlap, scores: Array, limit: int, threshold: Any, least: Any) -> Array:
    """The best boxes in order, without those that overlap a better one too much."""
    ranked = np.flatnonzero(scores > least)
    ranked = ranked[np.argsort(-scores[ranked], kind="stable")]
    chosen: list[int] = []
    # The best few usually fill the list, so the others are looked at in growing rounds.
    start = 0
    while start < len(ranked) and len(chosen) < limit:
        end = 4 * start + _FIRST_ROUND
        rest, start = ranked[start:end], end
        for box in chosen:
            rest = rest[~(overlap(box, rest) > threshold)]
        while len(rest) and len(chosen) < limit:
            chosen.append(rest[0])
            rest = rest[1:][~(overlap(rest[0], rest[1:]) > threshold)]
    return np.array(chosen, np.int32)


def _choose(
    boxes: Array, scores: Array, per_class: int, total: int, threshold: Any, least: Any
) -> tuple[Array, Array]:
    """The rows and classes of the best detections in one image, in order.

    `scores` is [rows, classes], and `boxes` is [rows, 1 or classes, 4].
    """
    overlaps = [_intersection_over_union(x) for x in boxes.swapaxes(0, 1)]
    candidates, wanted = scores[scores > least], _FIRST_ROUND + total
    # A box cannot affect a better one, so the best few of all classes are tried first.
    while True:
        is_last = wanted >= len(candidates) or scores.shape[1] == 1
        cutoff = least if is_last else np.partition(candidates, -wanted)[-wanted]
        chosen = [
            _select(overlaps[label % len(overlaps)], column, per_class, threshold, cutoff)
            for label, column in enumerate(scores.T)
        ]
        if is_last or sum(map(len, chosen)) >= total:
            break
        wanted *= 16
    rows, labels = np.concatenate(chosen), np.arange(len(chosen)).repeat(list(map(len, chosen)))
    order = np.argsort(-scores[rows, labels], kind="stable")[:total]
    return rows[order], labels[order]


def _choose_softly(
    boxes: Array, scores: Array, limit: int, sigma: Array, least: Array
) -> tuple[Array, Array]:
    """Each chosen box lowers the scores of those that it overlaps."""
    overlap, rest = _intersection_over_union(boxes), np.flatnonzero(scores > least)
    scores = ranks = scores[rest]
    chosen: list[int] = []
    final = []
    while len(rest) and len(chosen) < limit:
        best = ranks.argmax()
        chosen.append(rest[best])
        final.append(scores[best])
        scores = scores * np.exp(-0.5 / sigma * overlap(rest[best], rest) ** 2)
        is_left = (scores > least) & (rest != rest[best])
        # A negative score rises as it decays, but its box does not move up.
        rest, scores, ranks = rest[is_left], scores[is_left], np.minimum(ranks, scores)[is_left]
    return np.array(chosen, np.int32), np.array(final, np.float32)


def _checked_threshold(threshold: Any) -> Any:
    if not 0 <= threshold <= 1:
        raise InvalidArgumentError(f"needs an iou_threshold from 0 to 1, but got {threshold}")
    return threshold


def _limit(fact: Fact, name: str, least: int = 0) -> Dim:
    if (limit := fact.scalar(name)) is not None and limit < least:
        raise InvalidArgumentError(f"needs a {name} of {least} or more, but got {limit}")
    return limit


def _check_scalars(thresholds: tuple[Fact, ...]) -> None:
    for threshold in thresholds:
        threshold.shape.with_rank(0, "thresholds")


@shape_rule("NonMaxSuppression", "NonMaxSuppressionV2", "NonMaxSuppressionV3")
def _selected_shape(
    boxes: Fact, scores: Fact, limit: Fact, *thresholds: Fact, pad_to_max_output_size: bool = False
) -> Shape:
    count = scores.shape.with_rank(1, "scores")[0]
    boxes.shape.merge_with([count, 4], "shapes for boxes and four corners for each score")
    _check_scalars(thresholds)
    size = _limit(limit, "max_output_size")
    return Shape([size if pad_to_max_output_size else None])


@shape_rule("NonMaxSuppressionV4")
def _counted_shapes(*inputs: Fact, pad_to_max_output_size: bool) -> tuple[Shape, ...]:
    return _selected_shape(*inputs, pad_to_max_output_size=pad_to_max_output_size), SCALAR


@shape_rule("NonMaxSuppressionV5")
def _scored_shapes(*inputs: Fact, pad_to_max_output_size: bool) -> tuple[Shape, ...]:
    shape = _selected_shape(*inputs, pad_to_max_output_size=pad_to_max_output_size)
    return shape, shape, SCALAR


@kernel("NonMaxSuppressionV2", "NonMaxSuppressionV3", widen=True)
def _suppress(
    boxes: Array,
    scores: Array,
    limit: Array,
    threshold: Any,
    least: Any = _LOWEST,
    *,
    choose: Choose = _choose,
) -> Array:
    most = int(limit)
    return choose(
        boxes[:, None], scores[:, None], most, most, _checked_threshold(threshold), least
    )[0]


@kernel("NonMaxSuppression")
def _suppress_v1(
    boxes: Array, scores: Array, limit: Array, *, iou_threshold: float, choose: Choose = _choose
) -> Array:
    return _suppress(boxes, scores, limit, iou_threshold, choose=choose)


def _padded(values: Array, limit: Array, pads: bool) -> Array:
    return np.append(values, np.zeros(int(limit) - len(values), values.dtype)) if pads else values


@kernel("NonMaxSuppressionV4", widen=True)
def _suppress_v4(
    *inputs: Array, pad_to_max_output_size: bool, choose: Choose = _choose
) -> tuple[Array, np.int32]:
    chosen = _suppress(*inputs, choose=choose)
    return _padded(chosen, inputs[2], pad_to_max_output_size), np.int32(len(chosen))


@kernel("NonMaxSuppressionV5", widen=True)
def _suppress_v5(
    *inputs: Array,
    pad_to_max_output_size: bool,
    choose: Choose = _choose,
    choose_softly: Callable[..., tuple[Array, Array]] = _choose_softly,
) -> tuple[Any, ...]:
    boxes, scores, limit, threshold, least, sigma = inputs
    if not sigma >= 0:
        raise InvalidArgumentError(f"needs a soft_nms_sigma of 0 or more, but got {sigma}")
    if sigma == 0:
        chosen = _suppress(boxes, scores, limit, threshold, least, choose=choose)
        final = scores[chosen]
    else:
        _checked_threshold(threshold)
        chosen, final = choose_softly(boxes, scores, int(limit), sigma, least)
    padded = [_padded(x, limit, pad_to_max_output_size) for x in (chosen, final)]
    return *padded, np.int32(len(chosen))


@shape_rule("NonMaxSuppressionWithOverlaps")
def _selected_by_overlaps_shape(
    overlaps: Fact, scores: Fact, limit: Fact, *thresholds: Fact
) -> Shape:
    count = scores.shape.with_rank(1, "scores")[0]
    overlaps.shape.merge_with([count, count], "shapes for overlaps and each pair of scores")
    _check_scalars(thresholds)
    _limit(limit, "max_output_size")
    return Shape([None])


@kernel("NonMaxSuppressionWithOverlaps")
def _suppress_by_overlaps(
    overlaps: Array, scores: Array, limit: Array, threshold: Array, least: Array
) -> Array:
    return _select(lambda box, others: overlaps[others, box], scores, int(limit), threshold, least)


@shape_rule("CombinedNonMaxSuppression")
def _detection_shapes(
    boxes: Fact, scores: Fact, per_class: Fact, total: Fact, *thresholds: Fact, pad_per_class: bool
) -> tuple[Shape, ...]:
    batch, count, classes = scores.shape.with_rank(3, "scores")
    what = "shapes for boxes and the corners that the scores need"
    batch, _, variants, _ = boxes.shape.merge_with([batch, count, None, 4], what)
    if variants != 1:
        merge_dims(variants, classes, "class counts in boxes and scores")
    _check_scalars(thresholds)
    size = _limit(total, "max_total_size", 1)
    most = multiply_dims(_limit(per_class, "max_output_size_per_class", 1), classes)
    if pad_per_class:
        size = None if size is None or most is None else min(size, most)
    return Shape([batch, size, 4]), Shape([batch, size]), Shape([batch, size]), Shape([batch])


@kernel("CombinedNonMaxSuppression")
def _detect(
    *inputs: Array, pad_per_class: bool, clip_boxes: bool, choose: Choose = _choose
) -> tuple[Array, ...]:
    boxes, scores, per_class, total, threshold, least = inputs
    batch, _, classes = scores.shape
    size = min(int(total), int(per_class) * classes) if pad_per_class else int(total)
    _checked_threshold(threshold)
    found_boxes = np.zeros((batch, size, 4), np.float32)
    found_scores, found_classes = np.zeros((2, batch, size), np.float32)
    counts = np.zeros(batch, np.int32)
    for item in range(batch if classes else 0):
        rows, labels = choose(boxes[item], scores[item], int(per_class), size, threshold, least)
        counts[item] = count = len(rows)
        found_boxes[item, :count] = boxes[item, rows, labels % boxes.shape[2]]
        found_scores[item, :count] = scores[item, rows, labels]
        found_classes[item, :count] = labels
    return (
        found_boxes.clip(0, 1) if clip_boxes else found_boxes,
        found_scores,
        found_classes,
        counts,
    )


@shape_rule("DrawBoundingBoxes", "DrawBoundingBoxesV2")
def _drawn_shape(images: Fact, boxes: Fact, colors: Fact | None = None) -> Shape:
    batch, _, _, channels = shape = images.shape.with_rank(4, "images")
    boxes.shape.merge_with(
        [batch, None, 4], "shapes for boxes and a list of corners for each image"
    )
    if channels not in (1, 3, 4, None):
        raise ShapeError(f"needs images with 1, 3 or 4 channels, but got shape {shape}")
    depth = None if colors is None else colors.shape.with_rank(2, "colors")[1]
    if depth is not None and channels is not None and depth < channels:
        raise ShapeError(
            f"needs colors with the images' {channels} channels, but they have {depth}"
        )
    return shape


@kernel("DrawBoundingBoxes", "DrawBoundingBoxesV2")
def _draw(images: Array, boxes: Array, colors: Array | None = None) -> Array:
    _, height, width, channels = images.shape
    if colors is None or not colors.size:
        palette = [[*map(int, color), 2] for color in _PALETTE] if channels > 1 else [[2]]
        colors = np.array(palette) / 2
    canvas = images.copy()
    last = np.array([height - 1, width - 1] * 2, np.float32)
    corners = (boxes * last).astype(np.int64)
    for item, box in np.ndindex(boxes.shape[:2]):
        top, left, bottom, right = corners[item, box].tolist()
        if bottom < max(top, 0) or right < max(left, 0):
            continue
        color = colors[box % len(colors), :channels]
        rows, columns = slice(max(top, 0), bottom + 1), slice(max(left, 0), right + 1)
        canvas[item, [y for y in (top, bottom) if 0 <= y < height], columns] = color
        canvas[item, rows, [x for x in (left, right) if 0 <= x < width]] = color
    return canvas
