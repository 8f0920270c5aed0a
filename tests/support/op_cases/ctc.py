import numpy as np

from support.draw import FLOATS
from support.index_cases import (
    index,
)
from support.op_cases import call, generates


def _logits(draw):
    steps, batch, classes = draw.integer(2, 9), draw.integer(1, 3), draw.integer(2, 5)
    logits = draw.array([steps, batch, classes], draw.in_turn(FLOATS[:2]))
    return logits, index(draw, draw.array([batch], "int32", steps // 2, steps), "int32", 0.1)


@generates("CTCLoss")
def loss(op, draw):
    logits, lengths = _logits(draw)
    counts = [draw.integer(draw.chance(0.97), 3) for _ in lengths]
    indices = np.int64([(row, i) for row, n in enumerate(counts) for i in range(n)]).reshape(-1, 2)
    labels = index(draw, draw.array([len(indices)], "int32", 0, logits.shape[2] - 2), "int32")
    flags = (
        "preprocess_collapse_repeated",
        "ctc_merge_repeated",
        "ignore_longer_outputs_than_inputs",
    )
    # TensorFlow takes one exponential in single precision.
    return call(op, logits, indices, labels, lengths, **{x: draw.chance() for x in flags}).within(
        1e-5
    )


@generates("CTCBeamSearchDecoder")
def beam_search(op, draw):
    width = draw.choice([1, 2, 3, 5, 20])
    attrs = {"beam_width": width, "top_paths": draw.integer(1, min(width, 3))}
    return call(op, *_logits(draw), merge_repeated=draw.chance(), **attrs).within(1e-5)
