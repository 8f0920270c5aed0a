import numpy as np

from opweave import ops
from support.draw import INDEX_TYPES
from support.index_cases import data, exactly, index, like, misshapen
from support.op_cases import generates, program

_MASKS = {"begin": 0.3, "end": 0.3, "ellipsis": 0.12, "new_axis": 0.15, "shrink_axis": 0.2}


def _strided(draw, value, dtypes=INDEX_TYPES):
    count, dtype = draw.integer(0, value.ndim + draw.chance(0.3)), draw.choice(dtypes)
    begin, end = (draw.array([count], dtype, -reach, reach) for reach in (2, 5))
    strides = index(draw, [draw.choice([1, 1, 1, 2, -1, -2]) for _ in range(count)], dtype)
    masks = {
        f"{name}_mask": sum(draw.chance(chance) << bit for bit in range(count + 1))
        for name, chance in _MASKS.items()
    }
    return (begin, end, strides), masks


@generates("StridedSlice")
def strided_slice(op, draw):
    value = data(draw, 0, 4)
    bounds, masks = _strided(draw, value)
    return exactly(op, value, *bounds, **masks)


@generates("StridedSliceGrad")
def strided_slice_grad(op, draw):
    value = data(draw, 1, 4)
    bounds, masks = _strided(draw, value)

    def put_back(value, shape, *bounds):
        part = ops.raw.StridedSlice(value, *bounds, **masks)
        return ops.raw.StridedSliceGrad(shape, *bounds, part, **masks)

    return program(put_back, value, np.array(value.shape, bounds[0].dtype), *bounds).within(0)


@generates("TensorStridedSliceUpdate")
def strided_slice_update(op, draw):
    value = data(draw, 1, 4)
    bounds, masks = _strided(draw, value)
    if draw.chance():
        return exactly(op, value, *bounds, like(draw, value, draw.shape(max_size=2)), **masks)

    def copy_part(value, source, *bounds):
        part = ops.raw.StridedSlice(source, *bounds, **masks)
        return ops.raw.TensorStridedSliceUpdate(value, *bounds, part, **masks)

    return program(copy_part, value, like(draw, value, value.shape), *bounds).within(0)


@generates("Slice")
def plain_slice(op, draw):
    value, dtype = data(draw), draw.choice(INDEX_TYPES)
    shape = misshapen(draw, value.shape)
    begin = [draw.integer(0, n // 2) for n in shape]
    size = [-1 if draw.chance(0.3) else draw.integer(0, n - n // 2) for n in shape]
    return exactly(op, value, index(draw, begin, dtype), index(draw, size, dtype))


@generates("Split")
def split(op, draw):
    shape, count = draw.shape(1), draw.integer(1, 3)
    axis = draw.axis(len(shape))
    shape[axis] *= count
    value = like(draw, data(draw), misshapen(draw, shape))
    return exactly(op, index(draw, axis, "int32"), value, num_split=count)


@generates("SplitV")
def split_unevenly(op, draw):
    shape, sizes = draw.shape(1), [draw.integer(0, 3) for _ in range(draw.integer(1, 3))]
    axis = draw.axis(len(shape))
    shape[axis] = sum(sizes)
    if len(sizes) > 1 and draw.chance():
        sizes[draw.axis(len(sizes))] = -1
    value = like(draw, data(draw), misshapen(draw, shape))
    sizes = index(draw, sizes, chance=0.15 * (len(sizes) > 1))
    return exactly(op, value, sizes, index(draw, axis, "int32"), num_split=len(sizes))
