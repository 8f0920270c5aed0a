from support.draw import FLOATS, INDEX_TYPES
from support.op_cases import call, generates


def _logits(draw, shape):
    dtype = draw.in_turn(FLOATS)
    spread = 300 if dtype == "float64" else 3
    return draw.array(shape, dtype, -spread, spread)


@generates("SoftmaxCrossEntropyWithLogits")
def dense(op, draw):
    # From a size of 1 in one input, TensorFlow wrongly infers that the other's is 1 too.
    logits = _logits(draw, [2 * size for size in draw.shape(2, 2, max_size=2)])
    shape = draw.broadcastable(logits.shape) if draw.chance(0.3) else logits.shape
    return call(op, logits, draw.array(shape, logits.dtype, 0, 1))


@generates("SparseSoftmaxCrossEntropyWithLogits")
def sparse(op, draw):
    logits = _logits(draw, draw.shape(2, 2))
    low, high = -draw.chance(0.15), max(logits.shape[1] - draw.chance(0.85), 0)
    return call(op, logits, draw.array(logits.shape[:1], draw.choice(INDEX_TYPES), low, high))
