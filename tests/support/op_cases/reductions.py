import numpy as np

from support.draw import COMPLEX, INDEX_TYPES
from support.math_cases import HALVES, allowed_type
from support.op_cases import call, generates


def _summands(draw, shape, dtype):
    """TensorFlow rounds each partial sum of halves, so these are kept from cancelling."""
    low, high = (0.5, 1.5) if dtype in HALVES else (-3, 3)
    return draw.array(shape, dtype, low, high, special=dtype not in COMPLEX and draw.chance(0.3))


def _axis(draw, rank):
    return rank if not rank or draw.chance(0.08) else draw.axis(rank)


@generates("Sum", "Mean", "Prod", "Max", "Min", "EuclideanNorm", "All", "Any")
def reduction(op, draw):
    shape = draw.shape(0, 4, max_size=3)
    x = _summands(draw, shape, "bool" if op in ("All", "Any") else allowed_type(op, draw))
    axes = [a - len(shape) * draw.chance() for a in draw.random.permutation(len(shape))]
    axes = axes[: draw.integer(0, 3)] + [_axis(draw, len(shape))] * draw.chance(0.1)
    axes = np.array(axes[0] if axes and draw.chance(0.3) else axes, draw.choice(INDEX_TYPES))
    return call(op, x, axes, keep_dims=draw.chance())


@generates("ArgMax", "ArgMin")
def position(op, draw):
    x = draw.array(draw.shape(1), allowed_type(op, draw), special=True)
    axis = np.array(_axis(draw, x.ndim), draw.choice(INDEX_TYPES))
    return call(op, x, axis, output_type=draw.choice(INDEX_TYPES))


@generates("Cumsum", "Cumprod", "CumulativeLogsumexp")
def running(op, draw):
    x = _summands(draw, draw.shape(1), allowed_type(op, draw))
    if op == "CumulativeLogsumexp":
        x[np.isnan(x)] = 0  # TensorFlow takes a NaN for a copy of the total so far.
    axis = np.array(_axis(draw, x.ndim), draw.choice(INDEX_TYPES))
    return call(op, x, axis, exclusive=draw.chance(), reverse=draw.chance())


@generates("L2Loss")
def l2_loss(op, draw):
    return call(op, _summands(draw, draw.shape(), allowed_type(op, draw)))
