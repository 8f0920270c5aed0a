import numpy as np

from support.draw import FLOATS
from support.op_cases import call, generates
from support.window_cases import maybe_wrong


def _images(draw, min_rank, dtype):
    """Coarse values make greys and ties between channels."""
    images = draw.array([*draw.shape(min_rank - 1, 3, max_size=3), 3], dtype, 0, 1)
    images = (images * 2).round() / 2 if draw.chance(0.3) else images
    return maybe_wrong(draw, images.astype(dtype), -1)


@generates("RGBToHSV", "HSVToRGB")
def conversion(op, draw):
    return call(op, _images(draw, 1, draw.in_turn(FLOATS[:3])))


@generates("AdjustHue", "AdjustSaturation", "AdjustContrastv2")
def adjustment(op, draw):
    images = _images(draw, 3, "float32") * np.float32(draw.choice([1, 8]))
    return call(op, images, draw.array([], low=-1 if op == "AdjustHue" else -0.2, high=2))
