"""Ops that reshape, join and repeat arrays."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from ...schemas.dtypes import Array, DType
from ...schemas.errors import InvalidArgumentError, ShapeError
from ...schemas.shapes import UNKNOWN, Dim, Shape, add_dims, multiply_dims, normalize_axis
from ..effects import Effect
from ..facts import Fact
from ..kernels import kernel
from ..rules import shape_rule
from ..variants import rows
from .elementwise import conjugate
from .parameters import common_shape, exact_quotient, inserted, integers, lone_integer, sizes_from


@shape_rule("Reshape")
def _reshaped(value: Fact, shape: Fact) -> Shape:
    shape.shape.with_rank_at_most(1, "a shape")
    sizes = shape.elements()
    if sizes is None:
        return UNKNOWN
    if sizes.count(-1) > 1 or any(size is not None and size < -1 for size in sizes):
        raise ShapeError(f"needs sizes that are not negative, but for one -1, and got {sizes}")
    result, count = Shape(sizes), value.shape.size
    if (dims := result.as_list()).count(None) == 1:
        if -1 in sizes and value.shape.is_fully_defined:
            missing = _missing_size(value.shape.sizes, [n for n in result if n is not None])
            result = result.with_dim(sizes.index(-1), missing)
        elif count is not None and 0 not in sizes:
            missing = count // math.prod(n for n in result if n is not None)
            result = result.with_dim(dims.index(None), missing)
    if None not in (count, result.size) and count != result.size:
        raise ShapeError(f"cannot arrange the {count} elements of shape {value.shape} as {sizes}")
    return result


def _missing_size(shape: Sequence[int], others: Sequence[int]) -> int:
    """What -1 stands for. If the new shape is empty anyway, empty axes are not counted."""
    if 0 in others:
        return math.prod(filter(None, shape)) // math.prod(filter(None, others))
    return math.prod(shape) // math.prod(others)


@kernel("Reshape")
def _reshape(value: Array, shape: Array) -> Array:
    sizes = shape.tolist()
    if not value.size and shape.ndim and -1 in sizes:
        sizes[sizes.index(-1)] = _missing_size(value.shape, [n for n in sizes if n != -1])
    return value.reshape(sizes)


def _with_new_axis(shape: Shape, axis: int | None, size: Dim) -> Shape:
    if shape.rank is None:
        return UNKNOWN
    if axis is None:
        return Shape.of_rank(shape.rank + 1)
    return inserted(shape, normalize_axis(axis, shape.rank + 1), size)


@shape_rule("ExpandDims")
def _expanded(value: Fact, axis: Fact) -> Shape:
    return _with_new_axis(value.shape, lone_integer(axis, "an axis"), 1)


@kernel("ExpandDims")
def _expand_dims(value: Array, axis: Array) -> Array:
    shape, position = value.shape, axis.item() % (value.ndim + 1)
    return value.reshape((*shape[:position], 1, *shape[position:]))


@shape_rule("Squeeze")
def _squeezed(value: Fact, *, squeeze_dims: tuple[int, ...]) -> Shape:
    shape = value.shape
    if not squeeze_dims:
        return Shape(n for n in shape if n != 1) if shape.is_fully_defined else UNKNOWN
    if shape.rank is None:
        return UNKNOWN
    axes = {normalize_axis(axis, shape.rank) for axis in squeeze_dims}
    for axis in axes:
        if shape[axis] not in (1, None):
            raise ShapeError(f"cannot squeeze axis {axis} of shape {shape}: its size is not 1")
    return Shape(n for axis, n in enumerate(shape) if axis not in axes)


@kernel("Squeeze")
def _squeeze(value: Array, *, squeeze_dims: tuple[int, ...]) -> Array:
    if len(squeeze_dims) > 1:  # An axis may be named twice.
        squeeze_dims = tuple({axis % value.ndim for axis in squeeze_dims})
    return value.squeeze(squeeze_dims or None)


@shape_rule("Transpose", "ConjugateTranspose")
def _transposed(value: Fact, permutation: Fact) -> Shape:
    order = integers(permutation, "a permutation", value.shape.rank)
    if order is None:
        return UNKNOWN
    shape = value.shape.with_rank(len(order))
    if len(order) <= 1 and None in order:
        return shape
    axes = [None if axis is None else normalize_axis(axis, len(order)) for axis in order]
    if any(axis is not None and axes.count(axis) > 1 for axis in axes):
        raise ShapeError(f"needs a permutation that names each axis once, but got {order}")
    return Shape(None if axis is None else shape[axis] for axis in axes)


@kernel("Transpose")
def _transpose(value: Array, permutation: Array) -> Array:
    return value.transpose(permutation.tolist())


@kernel("ConjugateTranspose")
def _conjugate_transpose(value: Array, permutation: Array) -> Array:
    return conjugate(_transpose(value, permutation))


@shape_rule("InvertPermutation")
def _vector(permutation: Fact) -> Shape:
    return permutation.shape.with_rank(1, "a permutation")


@kernel("InvertPermutation")
def _invert_permutation(permutation: Array) -> Array:
    inverse = permutation.argsort()
    if (permutation[inverse] != np.arange(len(inverse))).any():
        raise InvalidArgumentError(f"needs each number from 0 to {len(inverse) - 1} exactly once")
    return inverse.astype(permutation.dtype)


def _joined(shapes: Sequence[Shape], axis: int | None) -> Shape:
    rank = next((shape.rank for shape in shapes if shape.rank is not None), None)
    if rank is None:
        return UNKNOWN
    shapes = [shape.with_rank(rank, "each input") for shape in shapes]
    if rank == 0:
        raise ShapeError("cannot join scalars", hint="Pack makes a vector of them.")
    if axis is None:
        return Shape.of_rank(rank)
    axis = normalize_axis(axis, rank)
    common = shapes[0].with_dim(axis, None)
    for shape in shapes[1:]:
        if not common.is_compatible_with(others := shape.with_dim(axis, None)):
            raise ShapeError(f"needs sizes that differ only on axis {axis}: {common} and {shape}")
        common = common.merge_with(others)
    return common.with_dim(axis, add_dims(*(shape[axis] for shape in shapes)))


@shape_rule("ConcatV2")
def _concatenated(values: list[Fact], axis: Fact) -> Shape:
    axis.shape.with_rank_at_most(1, "an axis")
    return _joined([value.shape for value in values], lone_integer(axis, "an axis"))


@kernel("ConcatV2")
def _concat(values: list[Array], axis: Array) -> Array:
    return np.concatenate(values, axis.item())


shape_rule("Concat")(lambda axis, values: _concatenated(values, axis))
kernel("Concat")(lambda axis, values: _concat(values, axis))


@shape_rule("ConcatOffset")
def _offset_shapes(axis: Fact, shapes: list[Fact]) -> list[Shape]:
    vector = common_shape(shapes).with_rank(1, "shapes")
    _joined([shape.as_shape() for shape in shapes], axis.scalar("an axis"))
    return [vector] * len(shapes)


@kernel("ConcatOffset")
def _concat_offset(axis: Array, shapes: list[Array]) -> list[Array]:
    sizes = np.array(shapes)
    offsets = np.zeros_like(sizes)
    offsets[1:, axis] = sizes[:-1, axis].cumsum()
    return list(offsets)


@shape_rule("ParallelConcat")
def _rows_joined(values: list[Fact], *, shape: Shape) -> Shape:
    row = common_shape(values).with_rank_at_least(1)
    if row[0] not in (1, None):
        raise ShapeError(f"needs inputs of one row each, but got shape {row}")
    return shape.merge_with(row.with_dim(0, len(values)), "declared and actual shapes")


@kernel("ParallelConcat")
def _parallel_concat(values: list[Array]) -> Array:
    return np.concatenate(values)


@shape_rule("Pack")
def _packed(values: list[Fact], *, axis: int) -> Shape:
    return _with_new_axis(common_shape(values), axis, len(values))


@kernel("Pack")
def _pack(values: list[Array], *, axis: int) -> Array:
    first = values[0]
    if len(values) == 1 and first.size > 1:  # TensorFlow writes this for `matmul(x, [weights])`.
        return np.expand_dims(first, axis)
    if axis % (first.ndim + 1) or first.dtype.hasobject:
        return np.stack(values, axis)
    return np.array(values, first.dtype)  # Several times as quick for the sizes of a shape.


@shape_rule("Unpack")
def _unpacked(value: Fact, *, num: int, axis: int) -> list[Shape]:
    shape = value.shape
    if shape.rank is None:
        return [UNKNOWN] * num
    axis = normalize_axis(axis, shape.rank)
    if shape[axis] not in (num, None):
        raise ShapeError(f"makes {num} outputs, but axis {axis} has size {shape[axis]}")
    return [shape[:axis] + shape[axis + 1 :]] * num


@kernel("Unpack")
def _unpack(value: Array, *, axis: int) -> list[Array]:
    return rows(np.moveaxis(value, axis, 0) if axis else value)


@shape_rule("Tile")
def _tiled(value: Fact, multiples: Fact) -> Shape:
    counts = integers(multiples, "multiples", value.shape.rank)
    if counts is None:
        return UNKNOWN
    if any(count is not None and count < 0 for count in counts):
        raise ShapeError(f"needs multiples that are not negative, but got {counts}")
    return Shape(map(multiply_dims, value.shape.with_rank(len(counts)), counts))


@kernel("Tile")
def _tile(value: Array, multiples: Array) -> Array:
    if not (value.size and multiples.all()):
        pairs = zip(value.shape, multiples.tolist(), strict=True)
        return np.empty([size * count for size, count in pairs], value.dtype)
    for axis, count in reversed(list(enumerate(multiples.tolist()))):
        if count != 1:
            before, size, after = value.shape[:axis], value.shape[axis], value.shape[axis + 1 :]
            copies = value.reshape((*before, 1, size, *after)).repeat(count, axis)
            value = copies.reshape((*before, count * size, *after))
    return value


@shape_rule("TileGrad")
def _untiled(value: Fact, multiples: Fact) -> Shape:
    counts = integers(multiples, "multiples", value.shape.rank)
    if counts is None:
        return UNKNOWN
    if any(count is not None and count < 1 for count in counts):
        raise ShapeError(f"needs positive multiples, but got {counts}")
    pairs = zip(value.shape.with_rank(len(counts)), counts, strict=True)
    return Shape(exact_quotient(size, count, "a size") for size, count in pairs)


@kernel("TileGrad", widen=True)
def _sum_tiles(value: Array, multiples: Array) -> Array:
    for axis, count in enumerate(multiples.tolist()):
        before, size, after = value.shape[:axis], value.shape[axis], value.shape[axis + 1 :]
        value = value.reshape(*before, count, size // count, *after).sum(axis, value.dtype)
    return value


@shape_rule("Empty")
def _empty_shape(sizes: Fact) -> Shape:
    return sizes.as_shape()


@kernel("Empty", effects=Effect.NONE)
def _empty(sizes: Array, *, dtype: DType) -> Array:
    """Zeros even without `init`, so that a graph cannot read what memory held before."""
    return np.full(sizes.tolist(), b"" if dtype.numpy.hasobject else 0, dtype.numpy)


@shape_rule("Fill")
def _filled(sizes: Fact, value: Fact) -> Shape:
    if value.shape.with_rank_at_most(1, "a value").size not in (1, None):
        raise ShapeError(f"needs a scalar value, but got shape {value.shape}")
    return sizes_from(sizes)


@kernel("Fill")
def _fill(sizes: Array, value: Array) -> Array:
    result = np.empty(sizes.tolist(), value.dtype)
    result[...] = value.reshape(())
    return result


@shape_rule("BroadcastTo")
def _broadcast_shape(value: Fact, shape: Fact) -> Shape:
    given, target = value.shape, sizes_from(shape)
    if given.rank is None or target.rank is None:
        return target
    sizes = Shape([None] * (target.rank - given.rank) + [None if n == 1 else n for n in given])
    if not target.is_compatible_with(sizes):
        raise ShapeError(f"cannot broadcast shape {given} to {target}")
    return target.merge_with(sizes)


@kernel("BroadcastTo")
def _broadcast_to(value: Array, shape: Array) -> Array:
    return np.broadcast_to(value, shape.tolist())


@shape_rule("BroadcastArgs")
def _broadcast_rank(first: Fact, second: Fact) -> Shape:
    return Shape([first.as_shape().broadcast(second.as_shape()).rank])


@kernel("BroadcastArgs")
def _broadcast_args(first: Array, second: Array) -> Array:
    return np.array(Shape(first.tolist()).broadcast(Shape(second.tolist())).sizes, first.dtype)


@shape_rule("BroadcastGradientArgs")
def _two_lists_of_axes(first: Fact, second: Fact) -> tuple[Shape, Shape]:
    first.as_shape().broadcast(second.as_shape())
    return Shape([None]), Shape([None])


@kernel("BroadcastGradientArgs")
def _broadcast_gradient_args(first: Array, second: Array) -> tuple[Array, ...]:
    shapes = first.tolist(), second.tolist()
    rank = 0 if shapes[0] == shapes[1] else max(map(len, shapes))
    padded = ([1] * (rank - len(shape)) + shape for shape in shapes)
    return tuple(np.array([i for i in range(rank) if x[i] == 1], first.dtype) for x in padded)
