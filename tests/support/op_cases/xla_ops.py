import numpy as np

import opweave as ow
from opweave import ops
from opweave.schemas import protos
from support.index_cases import exactly
from support.op_cases import call, generates


def numbers(kind, **fields):
    return protos.message_class(f"opweave.xla.{kind}DimensionNumbers")(**fields).SerializeToString()


def ints(values):
    return np.array(values, np.int32)


def shuffled(draw, count):
    return draw.random.permutation(count).tolist()


def laid_out(draw, sizes, dtype):
    """An array with these sizes in a random order, and the axis that each went to."""
    axes = shuffled(draw, len(sizes))
    return draw.array([sizes[axes.index(i)] for i in range(len(sizes))], dtype), axes


def traced(function, *dtypes):
    return ow.trace(function).get_concrete_function(*(ow.TensorSpec([], x) for x in dtypes))


def operand_types(op, draw):
    pairs = [("float32", "float32"), ("int8", "int32"), ("bfloat16", "float32"), ("int32", "int32")]
    pairs += [("complex64", "complex64")] * ("Dot" in op)  # XLA's complex convolution crashes.
    narrow, wide = draw.in_turn([*pairs, ("float64", "float64")])
    return (narrow, {"preferred_element_type": wide}) if op.endswith("V2") else (wide, {})


@generates("XlaDot", "XlaDotV2")
def dot(op, draw):
    dtype, attrs = operand_types(op, draw)
    batch, depth = draw.shape(0, 2), draw.shape(0, 2)
    fields, operands = {}, []
    for side in "lhs", "rhs":
        x, axes = laid_out(draw, batch + depth + draw.shape(0, 2), dtype)
        fields[f"{side}_batch_dimensions"] = axes[: len(batch)]
        fields[f"{side}_contracting_dimensions"] = axes[len(batch) : len(batch + depth)]
        operands.append(x)
    return call(
        op, *operands, dimension_numbers=numbers("Dot", **fields), precision_config="", **attrs
    )


def strides(draw, rank):
    return ints([draw.choice([1, 1, 2, 3]) for _ in range(rank)])


def padding(draw, rank, least=-1):
    return ints([[draw.integer(least, 2), draw.integer(0, 2)] for _ in range(rank)]).reshape(-1, 2)


@generates("XlaConv", "XlaConvV2")
def convolution(op, draw):
    dtype, attrs = operand_types(op, draw)
    rank, depth, groups = draw.integer(1, 3), draw.integer(1, 2), draw.integer(1, 3)
    by_batch = op == "XlaConvV2" and draw.chance(0.3)
    batch, channels = (2 * groups, depth) if by_batch else (2, depth * groups)
    x, of_x = laid_out(draw, [batch, channels, *(draw.integer(3, 5) for _ in range(rank))], dtype)
    w, of_w = laid_out(
        draw, [depth, 2 * groups, *draw.shape(rank, rank, max_size=2, empty=False)], dtype
    )
    of_y = shuffled(draw, rank + 2)
    attrs["dimension_numbers"] = numbers(
        "Convolution",
        input_batch_dimension=of_x[0],
        input_feature_dimension=of_x[1],
        input_spatial_dimensions=of_x[2:],
        kernel_input_feature_dimension=of_w[0],
        kernel_output_feature_dimension=of_w[1],
        kernel_spatial_dimensions=of_w[2:],
        output_batch_dimension=of_y[0],
        output_feature_dimension=of_y[1],
        output_spatial_dimensions=of_y[2:],
    )
    attrs |= {"batch_group_count": groups} if by_batch else {}
    window = strides(draw, rank), padding(draw, rank), strides(draw, rank), strides(draw, rank)
    return call(op, x, w, *window, ints(1 if by_batch else groups), precision_config="", **attrs)


@generates("XlaEinsum")
def einsum(op, draw):
    equation = draw.in_turn(["abc,acd->abd", "abc,dce->abde", "abc,acd->dba"])
    return call(op, draw.array([2, 3, 4]), draw.array([2, 4, 5]), equation=equation)


@generates("XlaPad")
def pad(op, draw):
    x = draw.array(draw.shape(), draw.in_turn(["float32", "int64", "bool"]))
    low, high = (ints([draw.integer(-min(n, 2), 2) for n in x.shape]) for _ in range(2))
    return exactly(op, x, draw.array([], x.dtype), low, high, strides(draw, x.ndim) - 1)


@generates("XlaSharding", "XlaOptimizationBarrier")
def identity(op, draw):
    x = draw.array(draw.shape())
    return exactly(op, x if op == "XlaSharding" else [x, draw.array([2], "int32")])


@generates("XlaBroadcastHelper")
def broadcast_helper(op, draw):
    x = draw.array(draw.shape(1, 4, empty=False))
    axes = [axis for axis in range(x.ndim) if draw.chance()]
    y = draw.array([x.shape[axis] for axis in axes])
    return exactly(op, *((x, y) if draw.chance() else (y, x)), ints(axes))


@generates("XlaSort", "XlaKeyValueSort")
def sort(op, draw):
    dtype = draw.in_turn(["float32", "int32", "bfloat16", "uint8", "float64"])
    if op == "XlaSort":
        return exactly(op, draw.array(draw.shape(1, max_size=7), dtype, special=True))
    keys = np.array([shuffled(draw, 7) for _ in range(3)]).astype(dtype)
    return exactly(op, keys, draw.array(keys.shape))


@generates("XlaReducePrecision")
def reduce_precision(op, draw):
    dtype = draw.in_turn(["float32", "float64", "bfloat16", "float16"])
    x = draw.array([40], "float64", special=True) * 4.0 ** draw.array([40], "int32", -6, 6)
    bits = {"exponent_bits": draw.integer(2, 9), "mantissa_bits": draw.integer(1, 12)}
    return exactly(op, x.astype(ow.as_dtype(dtype).numpy), **bits)


def slices(draw):
    """An operand, indices that are often out of range, the slices' sizes and dimension numbers."""
    x = draw.array(draw.shape(1, 3, empty=False), draw.in_turn(["float32", "int32"]))
    counts, axes = draw.shape(0, 2), shuffled(draw, x.ndim)
    batch = [axes.pop()] if counts and x.ndim > 1 and draw.chance(0.3) else []
    counts[: len(batch)] = [x.shape[axis] for axis in batch]
    indexed = axes[: draw.integer(1, len(axes))]
    collapsed = sorted(axis for axis in axes if draw.chance(0.4))
    sizes = [1 if i in collapsed + batch else draw.integer(1, n) for i, n in enumerate(x.shape)]
    kept = [size for i, size in enumerate(sizes) if i not in collapsed + batch]
    window = sorted(shuffled(draw, len(counts + kept))[: len(kept)])
    vector_axis = draw.integer(0, len(counts))
    indices = np.moveaxis(draw.array([len(indexed), *counts], "int32", -1, 3), 0, vector_axis)
    if len(indexed) == 1 and vector_axis == len(counts) and draw.chance():
        indices = indices[..., 0]
    shape = [(kept if i in window else counts).pop(0) for i in range(len(counts + kept))]
    fields = window, collapsed, indexed, vector_axis, batch, [int(not vector_axis)] * len(batch)
    return x, indices, sizes, shape, fields


def slice_attrs(kind, fields):
    names = protos.message_class(f"opweave.xla.{kind}DimensionNumbers").DESCRIPTOR.fields_by_name
    return {
        "dimension_numbers": numbers(kind, **dict(zip(names, fields, strict=True))),
        "indices_are_sorted": False,
    }


@generates("XlaGather")
def gather(op, draw):
    x, indices, sizes, _, fields = slices(draw)
    return exactly(op, x, indices, ints(sizes), **slice_attrs("Gather", fields))


def combiner(draw, dtype):
    """A function, and the value that it leaves others unchanged with."""
    choices = [(ops.add, 0), (ops.maximum, -9), (ops.multiply, 1)]
    function, unit = draw.choice(choices)
    return traced(lambda a, b: function(a, b), dtype, dtype), np.array(unit, dtype)


@generates("XlaScatter")
def scatter(op, draw):
    x, indices, _, shape, fields = slices(draw)
    attrs = slice_attrs("Scatter", fields) | {"update_computation": combiner(draw, x.dtype)[0]}
    return call(op, x, indices, draw.array(shape, x.dtype), **attrs)


@generates("XlaReduce", "XlaVariadicReduce", "XlaVariadicReduceV2")
def reduce(op, draw):
    x = draw.array(draw.shape(), draw.in_turn(["float32", "int32"]))
    axes = shuffled(draw, x.ndim)[: draw.integer(0, x.ndim)]
    if op == "XlaReduce":
        reducer, unit = combiner(draw, x.dtype)
        return call(op, x, unit, dimensions_to_reduce=axes, reducer=reducer)
    places = np.arange(x.size, dtype="int32" if op.endswith("V2") else x.dtype).reshape(x.shape)

    def argmax(a, i, b, j):
        is_first = (a > b) | ((a == b) & (i < j))
        return ops.where(is_first, a, b), ops.where(is_first, i, j)

    reducer = traced(argmax, *[x.dtype, places.dtype] * 2)
    initial = [np.array(-9, x.dtype), np.array(0, places.dtype)]
    return call(op, [x, places], initial, dimensions_to_reduce=axes, reducer=reducer)


@generates("XlaReduceWindow")
def reduce_window(op, draw):
    x = draw.array(draw.shape(1, 3, max_size=6), draw.in_turn(["float32", "int32"]))
    function, unit = combiner(draw, x.dtype)
    window = [strides(draw, x.ndim) for _ in range(4)]
    return call(op, x, unit, *window, padding(draw, x.ndim, 0), computation=function)


@generates("XlaSelectAndScatter")
def select_and_scatter(op, draw):
    x = draw.array(draw.shape(1, 3, max_size=6, empty=False), "int32").astype(np.float32)
    sizes, steps = strides(draw, x.ndim), strides(draw, x.ndim)
    margins = np.minimum(padding(draw, x.ndim, 0), sizes[:, None] - 1)
    source = draw.array(np.maximum((x.shape + margins.sum(1) - sizes) // steps + 1, 0))
    select = traced(lambda a, b: a >= b, x.dtype, x.dtype)
    add = traced(lambda a, b: a + b, x.dtype, x.dtype)
    return call(op, x, sizes, steps, margins, source, np.float32(0), select=select, scatter=add)


@generates("XlaVariadicSort")
def variadic_sort(op, draw):
    keys = draw.array(draw.shape(1, 2, max_size=13), "int32")
    order = draw.choice([ops.less, ops.greater])
    comparator = traced(lambda a, b, x, y: order(a, b), "int32", "int32", "float32", "float32")
    axis = ints(draw.integer(0, keys.ndim - 1))
    return exactly(op, [keys, draw.array(keys.shape)], axis, comparator=comparator, is_stable=True)
