import numpy as np

from support.op_cases import call, generates


def _boxes(draw, *shape):
    """On a coarse grid, so that some are equal, flat or flipped."""
    return draw.array([*shape, 4], "int32", -1, 4).astype(np.float32) / 4


def _thresholds(draw):
    return np.float32(draw.choice([0, 0.25, 0.5, 0.5, 1, 0.1, 1.5])), np.float32(
        draw.choice([-9, 0, 0.5])
    )


@generates("NonMaxSuppression", *(f"NonMaxSuppressionV{version}" for version in (2, 3, 4, 5)))
def suppression(op, draw):
    count = draw.choice([0, 5, 12, 12, 12, 400])
    boxes, scores = _boxes(draw, count), draw.array([count], low=-1, high=2).round(1)
    inputs = boxes, scores, np.int32(draw.integer(0, 10 + count // 2))
    thresholds = _thresholds(draw)
    if op == "NonMaxSuppression":
        return call(op, *inputs, iou_threshold=float(thresholds[0]))
    if op in ("NonMaxSuppressionV2", "NonMaxSuppressionV3"):
        return call(op, *inputs, *thresholds[: int(op[-1]) - 1])
    if op == "NonMaxSuppressionV5":
        inputs = boxes[:12], draw.array([min(count, 12)], low=-1, high=2), inputs[2]
        thresholds = *thresholds, np.float32(draw.in_turn([0.5, 0, 0.1]))
    return call(op, *inputs, *thresholds, pad_to_max_output_size=draw.chance())


@generates("NonMaxSuppressionWithOverlaps")
def with_overlaps(op, draw):
    count = draw.integer(0, 8)
    overlaps, scores = draw.array([count, count], low=0, high=1), draw.array([count])
    return call(op, overlaps, scores, np.int32(draw.integer(0, 6)), *_thresholds(draw))


@generates("CombinedNonMaxSuppression")
def combined(op, draw):
    batch, count, classes = draw.integer(1, 2), draw.integer(1, 8), draw.integer(1, 3)
    boxes = _boxes(draw, batch, count, draw.choice([1, classes]))
    limits = np.int32(draw.integer(1, 4)), np.int32(draw.integer(1, 8))
    attrs = {"pad_per_class": draw.chance(), "clip_boxes": draw.chance()}
    return call(
        op, boxes, draw.array([batch, count, classes], low=-1), *limits, *_thresholds(draw), **attrs
    )


@generates("DrawBoundingBoxes", "DrawBoundingBoxesV2")
def drawing(op, draw):
    shape = [
        draw.integer(1, 2),
        draw.integer(2, 6),
        draw.integer(2, 6),
        draw.in_turn([3, 1, 4, 3, 1, 2]),
    ]
    images = np.full(shape, 0.25, draw.choice(["float32", "float16"]))
    boxes = draw.array([shape[0], draw.integer(0, 12), 4], low=-0.5, high=1)
    boxes[..., 2:] += 0.5
    colors = [draw.array([draw.integer(0, 3), 4])] if op.endswith("V2") else []
    return call(op, images, boxes, *colors).within(0)
