from support.index_cases import (
    misshapen,
    sparse_tensor,
)
from support.op_cases import call, generates


@generates("EditDistance")
def edit_distance(op, draw):
    batch, dtype = (
        draw.shape(draw.chance(0.9), 2, empty=False),
        draw.in_turn(["int32", "string", "float32"]),
    )
    a, b = (
        sparse_tensor(draw, [*misshapen(draw, batch, 0.2), draw.integer(1, 12)], dtype)
        for _ in range(2)
    )
    return call(op, *a, *b, normalize=draw.chance())
