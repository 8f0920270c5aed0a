from support.draw import UNSIGNED
from support.math_cases import HALVES, allowed_type, broadcasting_shapes, or_wrong
from support.op_cases import call, generates


def _factors(draw, dtypes, flags, batches=([], []), *, empty=True):
    """Two operands, and the attrs that say which of them are transposed."""
    rows, inner, columns = draw.shape(3, 3, empty=empty)
    attrs = {flag: draw.chance() for flag in flags}
    matrices = [or_wrong(draw, [rows, inner]), [inner, columns]]
    operands = [
        draw.array([*batch, *matrix[:: -1 if flip else 1]], dtype, 0 if dtype in HALVES else -3)
        for batch, matrix, flip, dtype in zip(
            batches, matrices, attrs.values(), dtypes, strict=True
        )
    ]
    return operands, attrs, columns


@generates("MatMul", "SparseMatMul")
def matmul(op, draw):
    if op == "MatMul":
        dtypes = [allowed_type(op, draw, UNSIGNED)] * 2
    else:
        dtypes = [draw.choice(["float32", "bfloat16"]) for _ in range(2)]
    operands, attrs, _ = _factors(draw, dtypes, ["transpose_a", "transpose_b"])
    return call(op, *operands, **attrs)


@generates("BatchMatMul", "BatchMatMulV2")
def batch_matmul(op, draw):
    batches = [draw.shape(0, 2)] * 2 if op == "BatchMatMul" else broadcasting_shapes(draw)
    dtypes = [allowed_type(op, draw, UNSIGNED)] * 2
    operands, attrs, _ = _factors(draw, dtypes, ["adj_x", "adj_y"], batches)
    return call(op, *operands, **attrs)


@generates("BatchMatMulV3")
def mixed_batch_matmul(op, draw):
    mixed = [
        ("int8", "uint8", "int32"),
        ("uint8", "int8", "int32"),
        ("int8", "int8", "int32"),
    ]
    same = [(dtype,) * 3 for dtype in ("float32", "complex64", "bfloat16", "int64")]
    *dtypes, result = draw.in_turn(mixed + same)
    operands, attrs, _ = _factors(draw, dtypes, ["adj_x", "adj_y"], broadcasting_shapes(draw))
    return call(op, *operands, Tout=result, **attrs)


@generates("_FusedMatMul")
def fused_matmul(op, draw):
    # TensorFlow forgets the bias when the inner axis is empty.
    flags = ["transpose_a", "transpose_b"]
    operands, attrs, columns = _factors(draw, ["float32"] * 2, flags, empty=False)
    activation = draw.in_turn([[], ["Relu"], ["Relu6"], ["Elu"], ["LeakyRelu"]])
    attrs |= {"fused_ops": ["BiasAdd", *activation], "leakyrelu_alpha": 0.3}
    return call(op, *operands, [draw.array([columns])], **attrs)


@generates("Cross")
def cross(op, draw):
    shape, dtype = or_wrong(draw, [*draw.shape(0, 2), 3]), allowed_type(op, draw)
    return call(op, *(draw.array(shape, "int8").astype(draw.array([], dtype).dtype) for _ in "ab"))
