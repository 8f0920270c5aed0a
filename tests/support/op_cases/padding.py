import numpy as np

from support.draw import FLOATS
from support.index_cases import data, exactly, index, like, misshapen, nudged
from support.op_cases import call, generates


def _margins(draw, limits):
    margins = [[draw.integer(0, max(limit, 0)) for _ in range(2)] for limit in limits]
    return np.array(margins, int).reshape(-1, 2)


@generates("Pad", "PadV2")
def pad(op, draw):
    value = data(draw)
    margins = index(draw, _margins(draw, [2] * len(misshapen(draw, value.shape))))
    return exactly(op, value, margins, *([like(draw, value, [])] if op == "PadV2" else []))


@generates("MirrorPad", "MirrorPadGrad")
def mirror_pad(op, draw):
    shape, mode = (
        np.array(draw.shape(empty=op == "MirrorPad"), int),
        draw.choice(["REFLECT", "SYMMETRIC"]),
    )
    margins = _margins(draw, shape - (mode == "REFLECT"))
    if op == "MirrorPad":
        return exactly(op, like(draw, data(draw), shape), index(draw, margins), mode=mode)
    grad = draw.array(shape + margins.sum(1), draw.in_turn([*FLOATS, "int32", "complex64"]))
    return call(op, grad, index(draw, margins), mode=mode)


@generates("Reverse")
def reverse_by_flags(op, draw):
    value = data(draw, empty=False)
    return exactly(op, value, draw.array([len(misshapen(draw, value.shape))], "bool"))


@generates("ReverseV2")
def reverse(op, draw):
    value = data(draw)
    axes = [axis - value.ndim * draw.chance() for axis in range(value.ndim) if draw.chance(0.6)]
    return exactly(op, value, index(draw, axes, chance=0.25))


@generates("ReverseSequence")
def reverse_sequence(op, draw):
    value = data(draw, 2, 4)
    seq_dim, batch_dim = draw.random.permutation(value.ndim)[:2].tolist()
    lengths = draw.array(
        misshapen(draw, [value.shape[batch_dim]]), "int32", 0, value.shape[seq_dim]
    )
    return exactly(op, value, index(draw, lengths), seq_dim=seq_dim, batch_dim=batch_dim)


@generates("Roll")
def roll(op, draw):
    value, shape = data(draw, 1), draw.shape(0, 1)
    axes = nudged(draw, draw.array(shape, "int32", -value.ndim, value.ndim - 1))
    return exactly(op, value, index(draw, draw.array(shape, "int32", -9, 9)), axes)
