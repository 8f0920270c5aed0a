"""Seeded dtypes and operands, for the generators of the mathematical ops."""

import opweave as ow

# The kinds alternate, so that the first few seeds meet them all.
_TYPES = (
    *("float32", "int32", "complex64", "float16", "uint8", "float64", "bfloat16", "int64"),
    *("complex128", "int8", "uint64", "int16", "uint32", "uint16", "bool", "string"),
)
HALVES = ("float16", "bfloat16")


def allowed_type(op, draw, without=(), attr="T"):
    """Each that the OpDef allows in turn. `without` names those that TensorFlow's CPU lacks."""
    (definition,) = (x for x in ow.get_op_def(op).attr if x.name == attr)
    allowed = [ow.as_dtype(x).name for x in definition.allowed_values.list.type] or _TYPES
    return draw.in_turn([x for x in _TYPES if x in allowed and x not in without])


def or_wrong(draw, shape):
    """Now and then, a shape with a longer last axis."""
    return [*shape[:-1], shape[-1] + 2] if shape and draw.chance(0.1) else shape


def broadcasting_shapes(draw, count=2):
    """Now and then they clash."""
    shape = draw.shape()
    shapes = [or_wrong(draw, shape), *(draw.broadcastable(shape) for _ in range(count - 1))]
    return [shapes[index] for index in draw.random.permutation(count)]
