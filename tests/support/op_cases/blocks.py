import numpy as np

from opweave import ops
from support.draw import REAL
from support.index_cases import data, exactly, index, like, misshapen
from support.op_cases import generates, program


@generates("SpaceToBatchND", "BatchToSpaceND", "SpaceToBatch", "BatchToSpace")
def to_or_from_batch(op, draw):
    is_square = not op.endswith("ND")
    blocks = [draw.integer(2, 3)] * 2 if is_square else draw.shape(1, 3, max_size=3, empty=False)
    counts = np.array([draw.integer(1, 2) for _ in blocks])
    rest = draw.shape(1, 1, max_size=2) if is_square else draw.shape(0, 2, max_size=2)
    before = np.array([draw.integer(0, n // 2) for n in counts * blocks])
    margins = np.stack([before, [draw.integer(0, n // 2) for n in counts * blocks]], 1)
    if op.startswith("Space"):
        shape = [draw.integer(1, 2), *(counts * blocks - margins.sum(1)), *rest]
    else:
        shape = [draw.integer(1, 2) * np.prod(blocks), *counts, *rest]
    value = draw.array(misshapen(draw, shape), draw.in_turn(REAL))
    if is_square:
        return exactly(op, value, index(draw, margins, "int32"), block_size=blocks[0])

    def move(value, block_shape, margins):  # TensorFlow must know the number of blocks.
        block_shape = ops.raw.EnsureShape(block_shape, shape=[len(blocks)])
        return getattr(ops.raw, op)(value, block_shape, margins)

    return program(move, value, index(draw, blocks), index(draw, margins)).within(0)


@generates("SpaceToDepth", "DepthToSpace")
def to_or_from_depth(op, draw):
    size, shape = draw.integer(2, 3), np.array(draw.shape(4, 4, max_size=2))
    shape *= [1, size, size, 1] if op == "SpaceToDepth" else [1, 1, 1, size * size]
    return exactly(op, like(draw, data(draw), misshapen(draw, shape)), block_size=size)
