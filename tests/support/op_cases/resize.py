import numpy as np

from support.op_cases import call, generates

_TYPES = ("float32", "uint8", "float16", "int32", "float64", "int64")
_FILTERS = (
    "lanczos3",
    "gaussian",
    "box",
    "triangle",
    "keyscubic",
    "mitchellcubic",
    "lanczos1",
    "lanczos5",
)


def _images(draw, dtype):
    """Images, a new size, and a gradient for the resized images."""
    batch, channels = draw.integer(1, 2), draw.integer(1, 3)
    old, new = ([draw.integer(1, 7) for _ in "hw"] for _ in range(2))
    images = draw.array([batch, *old, channels], dtype)
    return images, np.int32(new), draw.array([batch, *new, channels])


def _alignment(draw):
    return draw.choice([{}, {"align_corners": True}, {"half_pixel_centers": True}])


@generates("ResizeBilinear", "ResizeNearestNeighbor", "ResizeBicubic", "ResizeArea")
def resize(op, draw):
    images, size, _ = _images(draw, draw.in_turn(_TYPES))
    attrs = {"align_corners": draw.chance()}
    size[0] *= draw.chance(0.9)
    case = call(op, images, size, **(attrs if op == "ResizeArea" else _alignment(draw)))
    return case.within(0) if op == "ResizeNearestNeighbor" else case


@generates("ResizeBilinearGrad", "ResizeBicubicGrad")
def resize_gradient(op, draw):
    dtypes = ("float32", "float16", "float64") if op == "ResizeBilinearGrad" else ("float32",)
    images, _, gradient = _images(draw, draw.in_turn(dtypes))
    return call(op, gradient, images, **_alignment(draw)).within(2e-5)


@generates("ResizeNearestNeighborGrad")
def nearest_gradient(op, draw):
    gradient, size, _ = _images(draw, draw.in_turn(("float32", "int32", "float64", "uint8")))
    return call(op, gradient, size, **_alignment(draw))


@generates("ScaleAndTranslate", "ScaleAndTranslateGrad")
def scale_and_translate(op, draw):
    is_forward = op == "ScaleAndTranslate"
    images, size, gradient = _images(draw, draw.choice(_TYPES) if is_forward else "float32")
    scale, translation = np.float32(size / images.shape[1:3]), np.float32([0, 0])
    if draw.chance():
        scale, translation = draw.array([2], low=-0.2, high=2), draw.array([2], low=-1, high=1)
    first = (images, size) if is_forward else (gradient, images)
    name = _FILTERS[(draw.seed + 4 * is_forward) % len(_FILTERS)]
    return call(op, *first, scale, translation, kernel_type=name, antialias=draw.chance())


@generates("CropAndResize", "CropAndResizeGradImage", "CropAndResizeGradBoxes")
def crop_and_resize(op, draw):
    images, size, _ = _images(draw, draw.in_turn(_TYPES))
    count = draw.integer(op != "CropAndResize", 3)
    boxes = draw.array([count, 4], low=-0.2, high=1.2)
    boxes = (boxes * 4).round() / 4 if draw.chance(0.3) else boxes
    owners = draw.array([count], "int32", 0, len(images) - draw.chance(0.9))
    gradient = draw.array([count, *size, images.shape[3]])
    attrs = {"method": draw.choice(["bilinear", "nearest"])}
    if op == "CropAndResize":
        return call(
            op, images, boxes, owners, size, extrapolation_value=draw.choice([0.0, 7.0]), **attrs
        )
    if op == "CropAndResizeGradImage":
        return call(op, gradient, boxes, owners, np.int32(images.shape), T="float32", **attrs)
    return call(op, gradient, images, boxes, owners).within(1e-4)
