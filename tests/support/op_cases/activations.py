from support.draw import FLOATS
from support.math_cases import allowed_type, or_wrong
from support.op_cases import call, generates


def _attrs(op, draw):
    return {"alpha": draw.choice([0.2, 0.0, 1.0, 1.5, -0.5])} if op.startswith("Leaky") else {}


@generates("Softmax", "LogSoftmax")
def softmax(op, draw):
    return call(op, draw.array(draw.shape(), draw.in_turn(FLOATS)))


@generates("Elu", "LeakyRelu", "Relu", "Relu6", "Selu", "Softplus", "Softsign")
def activation(op, draw):
    shape = [2, 16] if draw.chance(0.2) else draw.shape()
    x = draw.array(shape, allowed_type(op, draw), -8, 8, special=True)
    return call(op, x, **_attrs(op, draw))


@generates("EluGrad", "LeakyReluGrad", "ReluGrad", "Relu6Grad", "SeluGrad")
@generates("SoftplusGrad", "SoftsignGrad")
def gradient(op, draw):
    shape, dtype = draw.shape(), allowed_type(op, draw)
    dy, x = (draw.array(s, dtype, -8, 8, special=True) for s in (or_wrong(draw, shape), shape))
    return call(op, dy, x, **_attrs(op, draw))
