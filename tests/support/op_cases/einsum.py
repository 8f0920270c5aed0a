from support.math_cases import HALVES, or_wrong
from support.op_cases import call, generates

_TYPES = ("float32", "int32", "complex64", "float16", "float64", "int64", "bfloat16")


def _with_ellipsis(draw, labels):
    place = draw.integer(0, len(labels))
    return [*labels[:place], "...", *labels[place:]]


@generates("Einsum")
def einsum(op, draw):
    sizes = dict(zip("abcD", draw.shape(4, 4, max_size=3), strict=True))
    batch, dtype = draw.shape(0, 2, max_size=2), draw.in_turn(_TYPES)
    subscripts, operands = [], []
    for _ in range(1 if draw.chance(0.25) else 2):
        labels = [draw.choice("abcD") for _ in range(draw.integer(0, 3))]
        labels = _with_ellipsis(draw, labels) if draw.chance(0.4) else labels
        parts = [draw.broadcastable(batch) if x == "..." else [sizes[x]] for x in labels]
        shape = or_wrong(draw, [size for part in parts for size in part])
        subscripts.append("".join(labels))
        operands.append(draw.array(shape, dtype, 0 if dtype in HALVES else -3))
    used = sorted(set("".join(subscripts)) - {"."})
    result = [draw.choice(used) for _ in range(draw.integer(0, len(used)))]
    result = _with_ellipsis(draw, result) if draw.chance(0.8) else result
    return call(op, operands, equation=f"{','.join(subscripts)}->{''.join(result)}")
