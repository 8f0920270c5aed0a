"""XLA's ops that pad, sort, round and pass on arrays."""

from __future__ import annotations

import numpy as np

from ...schemas.concurrency import import_module
from ...schemas.dtypes import Array, DType, of_numpy
from ...schemas.errors import InvalidArgumentError, ShapeError
from ...schemas.shapes import UNKNOWN, Shape
from ..facts import Fact
from ..kernels import kernel
from ..rules import shape_rule
from .elementwise import unchanged
from .parameters import integers
from .xla_geometry import other_axes, pad, padded_size

shape_rule("XlaSharding")(unchanged)
kernel("XlaSharding")(lambda x: x)
shape_rule("XlaOptimizationBarrier")(lambda inputs: inputs)
kernel("XlaOptimizationBarrier")(lambda inputs: inputs)


@shape_rule("XlaPad")
def _padded_shape(x: Fact, fill: Fact, *amounts: Fact) -> Shape:
    fill.shape.with_rank(0, "a padding value")
    ranks = (x.shape.rank, *(fact.shape.with_rank(1, "paddings")[0] for fact in amounts))
    if (rank := next((rank for rank in ranks if rank is not None), None)) is None:
        return UNKNOWN
    lows, highs, gaps = (integers(fact, "paddings", rank) or [] for fact in amounts)
    if any(gap is not None and gap < 0 for gap in gaps):
        raise ShapeError(f"needs interior padding that is not negative, but got {gaps}")
    steps = (None if gap is None else gap + 1 for gap in gaps)
    return Shape(map(padded_size, x.shape.with_rank(rank), lows, highs, steps))


@kernel("XlaPad")
def _pad(x: Array, fill: Array, low: Array, high: Array, interior: Array) -> Array:
    padding = list(zip(low.tolist(), high.tolist(), strict=True))
    return pad(x, fill, padding, [gap + 1 for gap in interior.tolist()])


def _with_unit_axes(shape: Shape, rank: int, axes: list[int]) -> Shape:
    other_axes(rank, axes, "broadcast dimensions")
    if len(axes) != len(shape) or axes != sorted(axes):
        raise ShapeError(f"needs {len(shape)} rising broadcast dimensions, but got {axes}")
    return Shape(shape[axes.index(axis)] if axis in axes else 1 for axis in range(rank))


def _broadcast_shapes(lhs: Shape, rhs: Shape, axes: list[int]) -> tuple[Shape, Shape]:
    if not axes and (len(lhs) == len(rhs) or not min(len(lhs), len(rhs))):
        return lhs, rhs
    if len(lhs) <= len(rhs):
        return _with_unit_axes(lhs, len(rhs), axes), rhs
    return lhs, _with_unit_axes(rhs, len(lhs), axes)


@shape_rule("XlaBroadcastHelper")
def _broadcast_helper_shapes(lhs: Fact, rhs: Fact, axes: Fact) -> tuple[Shape, Shape]:
    axes.shape.with_rank(1, "broadcast dimensions")
    if axes.value is None or None in (lhs.shape.rank, rhs.shape.rank):
        return UNKNOWN, UNKNOWN
    return _broadcast_shapes(lhs.shape, rhs.shape, axes.value.tolist())


@kernel("XlaBroadcastHelper")
def _broadcast_helper(lhs: Array, rhs: Array, axes: Array) -> tuple[Array, Array]:
    left, right = _broadcast_shapes(Shape(lhs.shape), Shape(rhs.shape), axes.tolist())
    return lhs.reshape(left.sizes), rhs.reshape(right.sizes)


def _sorting_order(keys: Array) -> Array:
    """A stable order of the last axis. Floats go from -NaN to NaN, with -0 before 0."""
    if of_numpy(keys.dtype).is_floating:
        bits = keys.view(f"i{keys.itemsize}")
        keys = np.where(bits < 0, bits ^ np.iinfo(bits.dtype).max, bits)
    return np.argsort(keys, axis=-1, kind="stable")


@shape_rule("XlaSort")
def _sorted_shape(keys: Fact) -> Shape:
    return keys.shape.with_rank_at_least(1)


@kernel("XlaSort")
def _sort(keys: Array) -> Array:
    return np.take_along_axis(keys, _sorting_order(keys), -1)


@shape_rule("XlaKeyValueSort")
def _sorted_shapes(keys: Fact, values: Fact) -> tuple[Shape, Shape]:
    shape = _sorted_shape(keys).merge_with(values.shape, "shapes of keys and values")
    return shape, shape


@kernel("XlaKeyValueSort")
def _sort_by_key(keys: Array, values: Array) -> tuple[Array, Array]:
    order = _sorting_order(keys)
    return np.take_along_axis(keys, order, -1), np.take_along_axis(values, order, -1)


@shape_rule("XlaReducePrecision")
def _rounded_shape(x: Fact, *, exponent_bits: int, mantissa_bits: int) -> Shape:
    if exponent_bits < 1 or mantissa_bits < 0:
        problem = f"cannot round to {exponent_bits} exponent and {mantissa_bits} mantissa bits"
        raise InvalidArgumentError(problem)
    return x.shape


@kernel("XlaReducePrecision")
def _reduce_precision(x: Array, *, T: DType, exponent_bits: int, mantissa_bits: int) -> Array:
    """Round to nearest even in a narrower format that has no subnormal numbers."""
    info, rounded = import_module("ml_dtypes").finfo(T.numpy), x
    if (dropped := int(info.nmant) - mantissa_bits) > 0:
        bits = x.view(f"u{x.itemsize}")
        bits = bits + ((1 << dropped - 1) - 1) + (bits >> dropped & 1)
        rounded = np.asarray(bits >> dropped << dropped).view(x.dtype)
    if exponent_bits < info.nexp:
        size, largest = abs(rounded.astype(np.float64)), 2 ** (exponent_bits - 1) - 1
        size = np.where(size < 2.0 ** (1 - largest), 0, size)
        size = np.where(size >= 2.0 ** (largest + 1), np.inf, size)
        rounded = np.copysign(size, x.astype(np.float64)).astype(x.dtype)
    return np.where(np.isnan(x), x, rounded)
