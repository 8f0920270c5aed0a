import numpy as np

from support.draw import COMPLEX, FLOATS, INDEX_TYPES
from support.index_cases import (
    MOVED_TYPES,
    exactly,
    index,
    like,
    misshapen,
    nudged,
    sparse_tensor,
)
from support.op_cases import call, generates

_SUMMED = ("float32", "int32", "complex64", "float64", "int64", "float16")


def _any_sparse(draw, min_rank=1, **options):
    return sparse_tensor(draw, draw.shape(min_rank), draw.in_turn(MOVED_TYPES), **options)


@generates("SparseToDense")
def to_dense(op, draw):
    dtype, index_type = draw.in_turn(MOVED_TYPES[:5]), draw.choice(INDEX_TYPES)
    indices, values, shape = sparse_tensor(draw, draw.shape(1), dtype, ordered=draw.chance(0.7))
    if len(shape) == 1 and draw.chance():
        indices = indices[0, 0] if len(indices) == 1 else indices[:, 0]
    values = like(draw, values, [] if draw.chance(0.2) else misshapen(draw, values.shape))
    indices, shape, default = (
        index(draw, indices, index_type),
        shape.astype(index_type),
        like(draw, values, []),
    )
    return exactly(op, indices, shape, values, default, validate_indices=draw.chance())


@generates("SparseReorder")
def reorder(op, draw):
    indices, values, shape = _any_sparse(draw, ordered=False)
    return exactly(op, indices, like(draw, values, misshapen(draw, values.shape)), shape)


@generates("SparseReshape")
def reshape(op, draw):
    indices, _, shape = _any_sparse(draw)
    sizes = [*draw.random.permutation(shape).tolist(), 1]
    if draw.chance():
        sizes[:2] = [sizes[0] * sizes[1]]
    if draw.chance():
        sizes[draw.axis(len(sizes))] = -1
    return exactly(op, indices, shape, nudged(draw, sizes))


@generates("SparseFillEmptyRows")
def fill_empty_rows(op, draw):
    indices, values, shape = _any_sparse(draw, ordered=draw.chance())
    return exactly(op, nudged(draw, indices), values, shape, like(draw, values, []))


@generates("SparseFillEmptyRowsGrad", "RaggedFillEmptyRowsGrad")
def fill_empty_rows_grad(op, draw):
    grad = draw.array([draw.integer(0, 6)], draw.in_turn(_SUMMED))
    return call(op, nudged(draw, draw.random.permutation(len(grad))[draw.integer(0, 3) :]), grad)


@generates("SparseSlice")
def sparse_slice(op, draw):
    indices, values, shape = _any_sparse(draw, ordered=draw.chance())
    start, size = (draw.array(misshapen(draw, shape.shape, 0.05), "int64", 0, n) for n in (1, 5))
    return exactly(op, indices, values, shape, start, size)


@generates("SparseConcat")
def concat(op, draw):
    shape, parts = draw.shape(1), []
    axis = draw.axis(len(shape))
    for _ in range(draw.integer(2, 3)):
        shape[axis] = draw.integer(0, 3)
        parts.append(sparse_tensor(draw, misshapen(draw, shape, 0.05), draw.in_turn(MOVED_TYPES)))
    return exactly(op, *zip(*parts, strict=True), concat_dim=axis)


@generates("SparseTensorDenseAdd")
def add_to_dense(op, draw):
    indices, values, shape = sparse_tensor(draw, draw.shape(1), draw.in_turn(_SUMMED))
    dense, dtype = draw.array(misshapen(draw, shape), values.dtype), draw.choice(INDEX_TYPES)
    return call(op, index(draw, indices, dtype), values, shape.astype(dtype), dense)


@generates("SparseTensorDenseMatMul")
def matmul(op, draw):
    dtype, adjoint_a, adjoint_b = draw.in_turn(COMPLEX + FLOATS), draw.chance(), draw.chance()
    indices, values, shape = sparse_tensor(draw, draw.shape(2, 2), dtype, ordered=False)
    sizes = misshapen(draw, [shape[1 - adjoint_a], draw.integer(1, 3)])
    dense = draw.array(sizes[::-1] if adjoint_b else sizes, dtype)
    return call(
        op, index(draw, indices), values, shape, dense, adjoint_a=adjoint_a, adjoint_b=adjoint_b
    )


@generates("SparseDenseCwiseAdd", "SparseDenseCwiseMul")
def with_dense(op, draw):
    dtype = draw.in_turn(FLOATS + INDEX_TYPES)
    indices, values, shape = sparse_tensor(draw, draw.shape(1, empty=False), dtype)
    dense = draw.array(misshapen(draw, draw.broadcastable(shape)), values.dtype)
    return call(op, nudged(draw, indices), values, shape, dense)


@generates("SparseDenseCwiseDiv")
def divide_by_dense(op, draw):
    dtype = draw.in_turn(FLOATS + INDEX_TYPES)
    indices, values, shape = sparse_tensor(draw, draw.shape(1, empty=False), dtype)
    divisors = draw.random.choice([-2, 1, 2, 3], draw.broadcastable(shape))
    return call(op, indices, values, shape, np.asarray(divisors, values.dtype))


@generates("SparseAdd")
def add(op, draw):
    shape, dtype = draw.shape(1), draw.in_turn(_SUMMED[:5])
    a, b = (sparse_tensor(draw, misshapen(draw, shape, 0.05), dtype) for _ in range(2))
    return call(op, *a, *b, np.array(draw.choice([0, 2]), a[1].real.dtype))


@generates("SparseReduceSum", "SparseReduceMax", "SparseReduceSumSparse", "SparseReduceMaxSparse")
def reduce(op, draw):
    shape = draw.shape(1, empty=False)
    dtype = draw.in_turn(_SUMMED if "Sum" in op else FLOATS + INDEX_TYPES)
    parts = sparse_tensor(draw, shape, dtype, ordered=False)
    axes = np.array([draw.axis(len(shape)) for _ in range(draw.integer(0, 2))], np.int32)
    return call(op, *parts, index(draw, axes, "int32"), keep_dims=draw.chance())


@generates("RaggedFillEmptyRows")
def fill_ragged_rows(op, draw):
    shape, dtype = draw.shape(1, empty=False), draw.in_turn(MOVED_TYPES)
    indices, values, shape = sparse_tensor(draw, shape, dtype, ordered=draw.chance())
    return exactly(op, nudged(draw, indices[:, 0]), values, shape[0], like(draw, values, []))


@generates("SparseSliceGrad")
def slice_grad(op, draw):
    indices, values, shape = sparse_tensor(
        draw, draw.shape(1, 2, max_size=6), draw.in_turn(_SUMMED)
    )
    start = draw.array(shape.shape, "int64", 0, 1)
    is_inside = (indices >= start).all(1)
    return call(op, values[is_inside], indices, start, indices[is_inside] - start)


@generates("SparseSplit")
def split(op, draw):
    parts = sparse_tensor(
        draw, draw.shape(1, max_size=7), draw.in_turn(MOVED_TYPES), ordered=draw.chance()
    )
    axis = index(draw, draw.axis(len(parts[2])), "int64")
    return exactly(op, axis, *parts, num_split=draw.integer(1, 3))


@generates("SparseSoftmax")
def softmax(op, draw):
    shape = draw.shape(1 + draw.chance(0.9), empty=False)
    return call(op, *sparse_tensor(draw, shape, draw.in_turn(FLOATS[:3]), ordered=draw.chance()))


@generates("SparseSparseMaximum", "SparseSparseMinimum")
def extremes(op, draw):
    shape, dtype = draw.shape(1), draw.in_turn(FLOATS + INDEX_TYPES)
    a, b = (sparse_tensor(draw, misshapen(draw, shape, 0.05), dtype) for _ in range(2))
    return call(op, *a, *b)


@generates("SparseAddGrad")
def add_grad(op, draw):
    shape = draw.shape(1)
    a, b = (sparse_tensor(draw, shape, "int32")[0] for _ in range(2))
    total = np.unique(np.concatenate([a, b]), axis=0)[draw.integer(0, 1) :]
    return call(
        op, draw.array(misshapen(draw, [len(total)]), draw.in_turn(_SUMMED[:5])), a, b, total
    )
