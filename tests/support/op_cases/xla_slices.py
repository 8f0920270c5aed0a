from support.draw import INDEX_TYPES
from support.index_cases import data, exactly, index, like, misshapen
from support.op_cases import generates

_TYPES = ("float32", "bfloat16", "int64", "bool", "uint8", "complex64")


def _window(draw):
    """A tensor, start indices that often need clamping, and sizes that mostly fit."""
    value = data(draw, dtypes=_TYPES)
    shape = misshapen(draw, value.shape)
    starts = index(draw, [draw.integer(-1, n) for n in shape], draw.choice(INDEX_TYPES))
    return value, starts, [draw.integer(n // 2, n) for n in shape]


@generates("XlaDynamicSlice")
def dynamic_slice(op, draw):
    value, starts, sizes = _window(draw)
    return exactly(op, value, starts, index(draw, sizes, starts.dtype))


@generates("XlaDynamicUpdateSlice")
def dynamic_update_slice(op, draw):
    value, starts, sizes = _window(draw)
    return exactly(op, value, like(draw, value, sizes), starts)
