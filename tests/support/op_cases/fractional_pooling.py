import numpy as np

from opweave.ops import raw
from support.op_cases import generates, program
from support.op_cases.random import draw_seeds


@generates(
    "FractionalMaxPool", "FractionalAvgPool", "FractionalMaxPoolGrad", "FractionalAvgPoolGrad"
)
def pool(op, draw):
    dtype, overlapping = draw.in_turn(["float32", "int32", "float64"]), draw.chance()
    x = draw.array([2, draw.integer(3, 9), draw.integer(3, 9), 1], dtype, -9, 9)
    ratios = [1, *(draw.choice([1, 1.4, 2, 2.7]) for _ in range(2)), 1]
    attrs = {"pseudo_random": draw.chance(), "deterministic": True, **draw_seeds(draw)}

    def run(x, shape):
        forward = getattr(raw, op.removesuffix("Grad"))
        y, *edges = forward(x, pooling_ratio=ratios, overlapping=overlapping, **attrs)
        if not op.endswith("Grad"):
            return y, *edges
        given = (x, y) if "Max" in op else (shape,)
        return getattr(raw, op)(*given, y * 3, *edges, overlapping=overlapping)

    return program(run, x, np.int64(x.shape))
