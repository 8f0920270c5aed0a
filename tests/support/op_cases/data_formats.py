from support.draw import INDEX_TYPES
from support.op_cases import call, generates


@generates("DataFormatDimMap", "DataFormatVecPermute")
def translate(op, draw):
    axes, dtype = list(draw.choice(["NHWC", "NDHWC"])), draw.in_turn(INDEX_TYPES)
    source, target = ("".join(draw.random.permutation(axes)) for _ in range(2))
    rank = len(axes)
    if op == "DataFormatDimMap":
        x = draw.array(draw.shape(), dtype, -rank, rank - 1)
    else:
        x = draw.array([rank - draw.choice([0, 0, 2, 2, 1]), *[2] * draw.chance()], dtype, 0, 99)
    return call(op, x, src_format=source, dst_format=target)
