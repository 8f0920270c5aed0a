import numpy as np

from opweave import ops
from support.draw import INDEX_TYPES, NUMBERS
from support.index_cases import MOVED_TYPES, data, exactly, index, like, misshapen, nudged
from support.op_cases import call, generates, program


@generates("Reshape")
def reshape(op, draw):
    value = data(draw)
    sizes = [*draw.random.permutation(value.shape).tolist(), 1][: value.ndim + draw.chance()]
    if len(sizes) > 1 and draw.chance():
        sizes[:2] = [sizes[0] * sizes[1]]
    if sizes and draw.chance():
        sizes[draw.axis(len(sizes))] = -1
    is_legacy = len(sizes) == 1 and draw.chance(0.3)
    return exactly(op, value, index(draw, sizes[0] if is_legacy else sizes))


@generates("ExpandDims")
def expand_dims(op, draw):
    value = data(draw)
    axis = draw.axis(value.ndim + 1)
    return exactly(op, value, index(draw, [axis] if draw.chance(0.2) else axis))


@generates("Squeeze")
def squeeze(op, draw):
    value = data(draw, 0, 4, max_size=2)
    axes = [axis for axis, n in enumerate(value.shape) if draw.chance(0.6 if n == 1 else 0.1)]
    axes += [axis - value.ndim for axis in axes if draw.chance(0.3)]
    return exactly(op, value, squeeze_dims=axes[draw.integer(0, 1) :])


@generates("Transpose", "ConjugateTranspose")
def transpose(op, draw):
    value = data(draw, 0, 4, MOVED_TYPES if op == "Transpose" else NUMBERS[::-1])
    order = [axis - value.ndim * draw.chance(0.2) for axis in draw.random.permutation(value.ndim)]
    return exactly(op, value, index(draw, order))


@generates("InvertPermutation")
def invert_permutation(op, draw):
    return exactly(op, index(draw, draw.random.permutation(draw.integer(0, 6))))


def _joinable_shapes(draw):
    shape = np.array(draw.shape(0 if draw.chance(0.1) else 1), int)
    axis = draw.axis(max(len(shape), 1))
    is_joined = np.arange(len(shape)) == axis % max(len(shape), 1)
    shapes = [np.where(is_joined, draw.integer(0, 3), shape) for _ in range(draw.integer(2, 3))]
    return [*shapes[:-1], misshapen(draw, shapes[-1])], axis


@generates("Concat", "ConcatV2")
def concat(op, draw):
    sample, (shapes, axis) = data(draw), _joinable_shapes(draw)
    values = [like(draw, sample, shape) for shape in shapes]
    if op == "Concat":
        return exactly(op, index(draw, axis, "int32"), values)
    return exactly(op, values, index(draw, [axis] if draw.chance(0.2) else axis))


@generates("ConcatOffset")
def concat_offset(op, draw):
    (shapes, axis), dtype = _joinable_shapes(draw), draw.choice(INDEX_TYPES)
    return exactly(op, index(draw, axis, "int32"), [np.array(x, dtype) for x in shapes])


@generates("ParallelConcat")
def parallel_concat(op, draw):
    row = data(draw, 0, 2, ("float32", "int64", "float64", "bool"), empty=False)
    rows = [like(draw, row, [1, *row.shape]) for _ in range(draw.integer(1, 3))]

    def join(*rows):  # TensorFlow imports the op only if it knows its inputs' shapes.
        known = [ops.raw.EnsureShape(x, shape=[1, *row.shape]) for x in rows]
        return ops.raw.ParallelConcat(known, shape=[len(rows), *row.shape])

    return program(join, *rows).within(0)


@generates("Pack")
def pack(op, draw):
    first = data(draw)
    rest = [like(draw, first, misshapen(draw, first.shape)) for _ in range(draw.integer(0, 2))]
    return exactly(op, [first, *rest], axis=int(nudged(draw, draw.axis(first.ndim + 1))))


@generates("Unpack")
def unpack(op, draw):
    value = data(draw, 1)
    axis = draw.axis(value.ndim)
    return exactly(op, value, num=value.shape[axis] + draw.chance(0.1) or 1, axis=axis)


@generates("Tile")
def tile(op, draw):
    value = data(draw, dtypes=[x for x in MOVED_TYPES if x != "uint16"], max_size=3)
    multiples = [draw.choice([0, 1, 1, 2, 2, 3]) for _ in misshapen(draw, value.shape)]
    return exactly(op, value, index(draw, multiples))


@generates("Fill")
def fill(op, draw):
    sizes = draw.integer(0, 3) if draw.chance(0.15) else draw.shape()
    return exactly(op, index(draw, sizes), data(draw, 0, int(draw.chance(0.3)), max_size=2))


@generates("BroadcastTo")
def broadcast_to(op, draw):
    shape = draw.shape()
    value = like(draw, data(draw), misshapen(draw, draw.broadcastable(shape)))
    return exactly(op, value, index(draw, shape))


@generates("BroadcastArgs", "BroadcastGradientArgs")
def broadcast_args(op, draw):
    shape, dtype = draw.shape(0, 4), draw.choice(INDEX_TYPES)
    shapes = (misshapen(draw, draw.broadcastable(shape)) for _ in range(2))
    return exactly(op, *(np.array(x, dtype) for x in shapes))


@generates("Empty")
def empty(op, draw):
    dtype = draw.in_turn(["float32", "string", "int64", "bool", "complex64"])
    return call(op, np.int32(draw.shape()), dtype=dtype, init=True)
