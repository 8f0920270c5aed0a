import numpy as np

from support.op_cases import call, generates
from support.window_cases import maybe_wrong


@generates("ImageProjectiveTransformV2", "ImageProjectiveTransformV3")
def transform(op, draw):
    dtype = draw.in_turn(["float32", "uint8", "float64", "int32", "float16", "float32"])
    images = draw.array([2, draw.integer(1, 4), draw.integer(1, 4), 2], dtype, 0, 99)
    # Quarters meet the ties of rounding, and the places where the projection divides by zero.
    transforms = np.round(draw.array([draw.integer(1, 2), 8]) * 4) / 4
    transforms[:, 6:] = draw.choice([0, 0, 0.25, -0.5])
    fill = [np.float32(7.5)] * op.endswith("V3")
    return call(
        op,
        images,
        maybe_wrong(draw, transforms),
        draw.array([2], "int32", 1, 5),
        *fill,
        interpolation=draw.choice(["NEAREST", "BILINEAR"]),
        fill_mode=draw.choice(["CONSTANT", "NEAREST", "REFLECT", "WRAP"]),
    )


@generates("ExtractGlimpse", "ExtractGlimpseV2")
def glimpse(op, draw):
    images, normalized = draw.array([2, draw.integer(3, 6), draw.integer(3, 6), 2]), draw.chance()
    offsets = maybe_wrong(draw, draw.array([2, 2]) / (3 if normalized else 1), 0)
    attrs = {"centered": draw.chance(), "uniform_noise": False, "noise": "zero"}
    return call(op, images, draw.array([2], "int32", 1, 3), offsets, normalized=normalized, **attrs)
