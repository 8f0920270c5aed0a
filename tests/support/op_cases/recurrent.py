import numpy as np

from opweave import ops
from support.op_cases import call, generates, program
from support.window_cases import maybe_wrong


@generates("LSTMBlockCell", "BlockLSTM", "BlockLSTMV2")
def lstm(op, draw):
    steps, batch, inputs, cells = (draw.integer(1, 3) for _ in range(4))
    dtype = draw.in_turn(["float32", "float32", "float16"])
    shapes = [[batch, cells]] * 2 + [[inputs + cells, 4 * cells]] + [[cells]] * 3 + [[4 * cells]]
    x, *others = (draw.array(s, dtype, -1, 1) for s in [[steps, batch, inputs], *shapes])
    others[2] = maybe_wrong(draw, others[2], 0)
    attrs = {"use_peephole": draw.chance(), "cell_clip": draw.choice([-1.0, 0.5, 3.0])}
    if op != "BlockLSTMV2":
        attrs["forget_bias"] = draw.choice([0.0, 1.0])
    if op == "LSTMBlockCell":
        return call(op, x[0], *others, **attrs)
    length = draw.integer(1, steps)

    def run(*inputs):
        outputs = getattr(ops.raw, op)(*inputs, **attrs)
        # Beyond the length, TensorFlow fills only the two states.
        return outputs if length == steps else (outputs[1], outputs[6])

    return program(run, np.int64(length), x, *others)


@generates("GRUBlockCell")
def gru(op, draw):
    batch, inputs, cells = (draw.integer(1, 3) for _ in range(3))
    rows = inputs + cells
    shapes = [batch, inputs], [batch, cells], [rows, 2 * cells], [rows, cells], [2 * cells], [cells]
    *arrays, bias = map(draw.array, shapes)
    return call(op, *arrays, maybe_wrong(draw, bias, 0))


@generates("CTCGreedyDecoder")
def greedy_decoder(op, draw):
    steps, batch, classes = draw.integer(1, 7), draw.integer(1, 3), draw.integer(2, 4)
    logits = draw.array([steps, batch, classes], draw.in_turn(["float32", "float64"])).round()
    lengths = draw.array([batch], "int32", 0, steps + draw.chance(0.2))
    return call(op, logits, lengths, merge_repeated=draw.chance(), blank_index=draw.axis(classes))
