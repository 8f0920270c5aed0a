from support.draw import FLOATS
from support.op_cases import call, generates


@generates("Softmax", "LogSoftmax")
def softmax(op, draw):
    return call(op, draw.array(draw.shape(), draw.in_turn(FLOATS)))
