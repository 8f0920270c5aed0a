import numpy as np

from opweave import ops
from support.draw import COMPLEX, INTEGERS, SIGNED
from support.math_cases import HALVES, allowed_type, broadcasting_shapes, or_wrong
from support.op_cases import call, generates, program

_NOT_ON_CPU = {
    **dict.fromkeys(("Inv", "Reciprocal", "RealDiv"), INTEGERS),
    **dict.fromkeys(("FloorDiv", "TruncateDiv"), COMPLEX),
    **dict.fromkeys(("Mod", "TruncateMod", "Rint"), HALVES),
    "Round": (*COMPLEX, "int8", "int16"),
}


def _operands(op, draw, shapes, *, special=True):
    dtype = allowed_type(op, draw, _NOT_ON_CPU.get(op, ()))
    # Complex infinities differ from one C library to the next.
    special = special and dtype not in COMPLEX
    return [draw.array(shape, dtype, -6, 6, special=special) for shape in shapes]


@generates("Acos", "Acosh", "Asin", "Asinh", "Atan", "Atanh", "Cos", "Cosh", "Exp", "Expm1")
@generates("Inv", "Log", "Log1p", "Reciprocal", "Rsqrt", "Sigmoid", "Sin", "Sinh", "Sqrt")
@generates("Square", "Tan", "Tanh", "Sign", "Invert", "PopulationCount")
def unary(op, draw):
    return call(op, *_operands(op, draw, [draw.shape()]))


@generates("Abs", "Neg", "Ceil", "Floor", "Rint", "Round", "IsFinite", "IsInf", "IsNan")
def exact_unary(op, draw):
    (x,) = _operands(op, draw, [draw.shape()])
    ties = (np.rint(x * 2) / 2).astype(x.dtype) if x.dtype.name not in INTEGERS else x
    return call(op, ties if draw.chance() else x).within(0)


@generates("Add", "AddV2", "Sub", "Mul", "Atan2", "Maximum", "Minimum", "SquaredDifference")
@generates("BitwiseAnd", "BitwiseOr", "BitwiseXor", "LeftShift", "RightShift", "NextAfter")
@generates("Greater", "GreaterEqual", "Less", "LessEqual")
@generates("DivNoNan", "MulNoNan", "Xdivy", "Xlog1py", "Xlogy")
def binary(op, draw):
    return call(op, *_operands(op, draw, broadcasting_shapes(draw)))


@generates("Div", "RealDiv", "FloorDiv", "TruncateDiv", "Mod", "FloorMod", "TruncateMod")
def division(op, draw):
    x, y = _operands(op, draw, broadcasting_shapes(draw))
    if y.dtype.name in SIGNED:
        x[x == np.iinfo(x.dtype).min] += 1  # Dividing it by -1 crashes TensorFlow.
    if y.dtype.name in INTEGERS and draw.chance(0.8):
        y[y == 0] = 3
    return call(op, x, y)


@generates("Pow")
def power(op, draw):
    x, y = _operands(op, draw, broadcasting_shapes(draw))
    return call(op, x, y & 7 if y.dtype.name in SIGNED and draw.chance(0.8) else y)


@generates("LogicalNot", "LogicalAnd", "LogicalOr")
def logic(op, draw):
    shapes = broadcasting_shapes(draw, 1 if op == "LogicalNot" else 2)
    return call(op, *(draw.array(shape, "bool") for shape in shapes))


@generates("InvGrad", "ReciprocalGrad", "RsqrtGrad", "SigmoidGrad", "SqrtGrad", "TanhGrad")
def gradient(op, draw):
    shape = draw.shape(empty=False)
    return call(op, *_operands(op, draw, [shape, or_wrong(draw, shape)]))


@generates("AddN")
def add_n(op, draw):
    shape = draw.shape()
    shapes = [or_wrong(draw, shape), *[shape] * draw.integer(0, 3)]
    return call(op, _operands(op, draw, shapes, special=False))


@generates("AccumulateNV2")
def accumulate(op, draw):
    shape, dtype = draw.shape(), draw.in_turn(["float32", "float64"])
    terms = [draw.array(shape, dtype) for _ in range(draw.integer(1, 3))]
    return program(lambda *xs: ops.raw.AccumulateNV2(list(xs), shape=shape), *terms)
