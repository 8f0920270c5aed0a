from opweave import as_dtype
from support.draw import COMPLEX, FLOATS, INTEGERS, NUMBERS
from support.math_cases import allowed_type, broadcasting_shapes, or_wrong
from support.op_cases import call, generates

_PRECISIONS = [("float32", "complex64"), ("float64", "complex128")]


@generates("Cast")
def cast(op, draw):
    source = allowed_type(op, draw, ["string"], "SrcT")
    target = draw.choice([*NUMBERS, *FLOATS, "bool"])
    if source in FLOATS + COMPLEX and target in INTEGERS:
        # A float that the target cannot hold has no one right answer.
        x = draw.array(draw.shape(), source, 0 if target.startswith("u") else -100, 100)
    else:
        x = draw.array(draw.shape(), source, -100, 100, special=True)
    return call(op, x, DstT=target, Truncate=draw.chance()).within(0)


@generates("Bitcast")
def bitcast(op, draw):
    source, target = as_dtype(allowed_type(op, draw)), as_dtype(draw.choice(INTEGERS))
    ratio = target.numpy.itemsize // source.numpy.itemsize
    shape = or_wrong(draw, draw.shape() + [ratio] * (ratio > 1))
    return call(op, draw.array(shape, source), type=target)


@generates("Complex")
def from_parts(op, draw):
    real, result = draw.in_turn(_PRECISIONS)
    parts = (draw.array(shape, real, special=True) for shape in broadcasting_shapes(draw))
    return call(op, *parts, Tout=result).within(0)


@generates("Real", "Imag", "Angle", "ComplexAbs")
def part(op, draw):
    result, source = draw.in_turn(_PRECISIONS)
    return call(op, draw.array(draw.shape(), source, special=True), Tout=result)


@generates("Conj", "ZerosLike", "OnesLike")
def like(op, draw):
    return call(op, draw.array(draw.shape(), allowed_type(op, draw), special=True)).within(0)
