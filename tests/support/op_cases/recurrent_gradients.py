import numpy as np

from support.op_cases import call, generates
from support.window_cases import maybe_wrong


@generates("LSTMBlockCellGrad", "BlockLSTMGrad", "BlockLSTMGradV2")
def lstm(op, draw):
    steps, batch, inputs, cells = (draw.integer(1, 3) for _ in range(4))
    time = [] if op == "LSTMBlockCellGrad" else [steps]
    shapes = [[*time, batch, inputs], *[[batch, cells]] * 2, [inputs + cells, 4 * cells]]
    shapes += [[cells]] * 3 + [[4 * cells]] + [[*time, batch, cells]] * (9 if time else 8)
    arrays = [draw.array(shape, "float32", -1, 1) for shape in shapes]
    arrays[3] = maybe_wrong(draw, arrays[3], 0)
    length = [np.int64(draw.integer(1, steps))] if time else []
    return call(op, *length, *arrays, use_peephole=draw.chance())


@generates("GRUBlockCellGrad")
def gru(op, draw):
    batch, inputs, cells = (draw.integer(1, 3) for _ in range(3))
    rows, state = inputs + cells, [batch, cells]
    shapes = [[batch, inputs], state, [rows, 2 * cells], [rows, cells], [2 * cells], [cells]]
    *arrays, grad = (draw.array(shape, "float32", -1, 1) for shape in shapes + [state] * 4)
    return call(op, *arrays, maybe_wrong(draw, grad))
