import numpy as np

from support.math_cases import allowed_type, broadcasting_shapes, or_wrong
from support.op_cases import call, generates


@generates("Equal", "NotEqual")
def equality(op, draw):
    dtype, is_strict = allowed_type(op, draw), draw.chance()
    shapes = broadcasting_shapes(draw)
    if not is_strict:
        # TensorFlow's inference takes two unknown sizes to fit, though they may not. With equal
        # ranks, the graphs that the checks build never pair two.
        shapes = [[1] * (3 - len(shape)) + shape for shape in shapes]
    shapes = [[2, 3], [2]] if draw.chance(0.25) else shapes
    x, y = (draw.array(shape, dtype, 0, 1, special=True) for shape in shapes)
    return call(op, x, y, incompatible_shape_error=is_strict)


@generates("ApproximateEqual")
def approximate_equality(op, draw):
    shape, dtype = draw.shape(), draw.in_turn(["float32", "float64"])
    x, y = (draw.array(s, dtype, special=True) for s in (shape, or_wrong(draw, shape)))
    return call(op, x, y, tolerance=draw.choice([1e-5, 1.0, 2.0]))


@generates("Select")
def select(op, draw):
    shape, dtype = draw.shape(), allowed_type(op, draw)
    condition = draw.array(or_wrong(draw, draw.choice([shape, shape[:1], []])), "bool")
    return call(op, condition, draw.array(shape, dtype), draw.array(or_wrong(draw, shape), dtype))


@generates("SelectV2")
def select_broadcasting(op, draw):
    condition, *shapes = broadcasting_shapes(draw, 3)
    choices = (draw.array(shape, allowed_type(op, draw), special=True) for shape in shapes)
    return call(op, draw.array(condition, "bool"), *choices).within(0)


@generates("ClipByValue")
def clip(op, draw):
    shape, dtype = draw.shape(), allowed_type(op, draw, ("uint32", "uint64"))
    low = draw.array(or_wrong(draw, draw.choice([shape, []])), dtype, -2, 0)
    high = draw.array(draw.choice([shape, []]), dtype, 0, 2)
    return call(op, draw.array(shape, dtype, special=True), low, high)


@generates("Bucketize")
def bucketize(op, draw):
    boundaries = np.sort(draw.array([draw.integer(0, 4)], "int32") / 2)
    x = draw.array(draw.shape(), allowed_type(op, draw), special=True)
    return call(op, x, boundaries=boundaries.tolist())
