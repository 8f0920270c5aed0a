from support.index_cases import (
    misshapen,
    sparse_tensor,
)
from support.op_cases import call, generates


@generates("DenseToDenseSetOperation", "DenseToSparseSetOperation", "SparseToSparseSetOperation")
def set_operation(op, draw):
    batch, dtype = draw.shape(1, 2, max_size=3), draw.choice(["int32", "string", "int64", "uint8"])
    inputs = []
    for kind in op.removesuffix("SetOperation").split("To"):
        shape = [*misshapen(draw, batch, 0.05), draw.integer(1, 6)]
        inputs += (
            [draw.array(shape, dtype)] if kind == "Dense" else sparse_tensor(draw, shape, dtype)
        )
    return call(op, *inputs, set_operation=draw.in_turn(["a-b", "b-a", "intersection", "union"]))


@generates("SetSize")
def set_size(op, draw):
    shape, dtype = draw.shape(1 + draw.chance(0.9)), draw.in_turn(["int32", "string", "int64"])
    return call(op, *sparse_tensor(draw, shape, dtype))
