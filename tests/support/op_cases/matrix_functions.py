import numpy as np

from support.op_cases import call, generates
from support.window_cases import maybe_wrong


@generates("MatrixSquareRoot", "MatrixLogarithm")
def function(op, draw):
    dtypes = ["complex128", "complex64"] + ["float64", "float32"] * (op == "MatrixSquareRoot")
    size, dtype = draw.integer(1, 4), draw.in_turn(dtypes)
    x = draw.array([*draw.shape(0, 2, max_size=2), size, size], dtype)
    if x.dtype.kind == "f":
        x += 6 * np.eye(size, dtype=dtype)
    return call(op, maybe_wrong(draw, x, -1)).within(1e-4 if x.real.itemsize == 4 else None)
