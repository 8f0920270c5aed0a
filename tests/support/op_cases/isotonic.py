from support.op_cases import call, generates


@generates("IsotonicRegression")
def regression(op, draw):
    dtype, result = draw.in_turn([["float32"] * 2, ["int32", "float64"], ["int8", "float32"]])
    return call(
        op, draw.array(draw.shape(1, 2, max_size=8, empty=False), dtype), output_dtype=result
    )
