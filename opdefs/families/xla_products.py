"""XLA's general dot product and convolution. They run on numpy, and need no XLA."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from ...schemas.dtypes import HALVES, Array, DType, of_numpy
from ...schemas.errors import InvalidArgumentError, ShapeError
from ...schemas.shapes import UNKNOWN, Shape, merge_dims
from ..facts import Fact
from ..kernels import kernel
from ..narrow_numbers import matrix_product
from ..rules import shape_rule
from .parameters import exact_quotient
from .xla_geometry import (
    WindowAxis,
    other_axes,
    parse_dimension_numbers,
    result_shape,
    taps,
    window_from,
    window_of,
)


def _widened(lhs: Array, rhs: Array, attrs: dict[str, Any]) -> tuple[Array, Array, DType]:
    """The operands in the type that their products are summed in, and the result's type."""
    dtype = attrs.get("preferred_element_type") or attrs["T"]
    kinds = [np.float32 if x in HALVES else x.numpy for x in (of_numpy(lhs.dtype), dtype)]
    kinds.append(np.float32 if of_numpy(rhs.dtype) in HALVES else rhs.dtype)
    wide = dtype.numpy if dtype.is_integer and lhs.dtype.kind in "iu" else np.result_type(*kinds)
    return lhs.astype(wide, copy=False), rhs.astype(wide, copy=False), dtype


def _dot_axes(attr: str, side: str, rank: int) -> tuple[list[int], list[int], list[int]]:
    """One operand's batch, free and contracting axes."""
    numbers = parse_dimension_numbers("Dot", attr)
    batch = list(getattr(numbers, f"{side}_batch_dimensions"))
    summed = list(getattr(numbers, f"{side}_contracting_dimensions"))
    return batch, other_axes(rank, batch + summed, f"{side} dimensions"), summed


@shape_rule("XlaDot", "XlaDotV2")
def _dot_shape(lhs: Fact, rhs: Fact, *, dimension_numbers: str) -> Shape:
    if lhs.shape.rank is None or rhs.shape.rank is None:
        return UNKNOWN
    left, right = (
        [Shape(x[axis] for axis in axes) for axes in _dot_axes(dimension_numbers, side, len(x))]
        for side, x in (("lhs", lhs.shape), ("rhs", rhs.shape))
    )
    left[2].merge_with(right[2], "contracting dimensions")
    return left[0].merge_with(right[0], "batch dimensions") + left[1] + right[1]


@kernel("XlaDot", "XlaDotV2")
def _dot(lhs: Array, rhs: Array, **attrs: Any) -> Array:
    lhs, rhs, dtype = _widened(lhs, rhs, attrs)
    batch, rows, depth = _dot_axes(attrs["dimension_numbers"], "lhs", lhs.ndim)
    right_batch, columns, right_depth = _dot_axes(attrs["dimension_numbers"], "rhs", rhs.ndim)
    product = matrix_product(
        _grouped(lhs, batch, rows, depth), _grouped(rhs, right_batch, right_depth, columns)
    )
    shape = [lhs.shape[axis] for axis in batch + rows] + [rhs.shape[axis] for axis in columns]
    return product.reshape(shape).astype(dtype.numpy, copy=False)


def _grouped(x: Array, *groups: list[int]) -> Array:
    """Merge each group of axes into one."""
    sizes = [math.prod(x.shape[axis] for axis in group) for group in groups]
    return x.transpose([axis for group in groups for axis in group]).reshape(sizes)


def _convolution_axes(attr: str) -> list[list[int]]:
    """The permutations that put the input and the output in NHWC order, and the filter in HWIO."""
    n = parse_dimension_numbers("Convolution", attr)
    features = n.kernel_input_feature_dimension, n.kernel_output_feature_dimension
    orders = [
        [n.input_batch_dimension, *n.input_spatial_dimensions, n.input_feature_dimension],
        [*n.kernel_spatial_dimensions, *features],
        [n.output_batch_dimension, *n.output_spatial_dimensions, n.output_feature_dimension],
    ]
    if any(sorted(order) != list(range(len(orders[0]))) for order in orders):
        raise ShapeError(f"needs dimension numbers that name each axis once, but got {orders}")
    return orders


@shape_rule("XlaConv", "XlaConvV2")
def _convolution_shape(lhs: Fact, rhs: Fact, *parameters: Fact, **attrs: Any) -> Shape:
    of_input, of_filter, of_output = _convolution_axes(attrs["dimension_numbers"])
    batch, *extents, channels = (lhs.shape.with_rank(len(of_input))[i] for i in of_input)
    *sizes, inputs, outputs = (rhs.shape.with_rank(len(of_input), "a filter")[i] for i in of_filter)
    window = window_of(sizes, *parameters[:-1])
    groups = parameters[-1].scalar("a feature group count")
    batch_groups = attrs.get("batch_group_count", 1)
    if min(batch_groups, 1 if groups is None else groups) < 1 or min(batch_groups, groups or 1) > 1:
        problem = f"cannot have {groups} feature groups and {batch_groups} batch groups"
        raise InvalidArgumentError(problem)
    merge_dims(exact_quotient(channels, groups, "an input depth"), inputs, "depths of a group")
    exact_quotient(outputs, groups and groups * batch_groups, "an output depth")
    counts = (axis.positions(extent) for axis, extent in zip(window, extents, strict=True))
    shape = [exact_quotient(batch, batch_groups, "a batch size"), *counts, outputs]
    return Shape(shape[of_output.index(axis)] for axis in range(len(shape)))


@kernel("XlaConv", "XlaConvV2")
def _convolution(lhs: Array, rhs: Array, *parameters: Array, **attrs: Any) -> Array:
    of_input, of_filter, of_output = _convolution_axes(attrs["dimension_numbers"])
    lhs, rhs, dtype = _widened(lhs, rhs, attrs)
    x, filters = lhs.transpose(of_input), rhs.transpose(of_filter)
    *sizes, depth, outputs = filters.shape
    batch_groups = attrs.get("batch_group_count", 1)
    groups = int(parameters[-1]) * batch_groups
    if batch_groups > 1:  # Each part of the batch becomes a group of features.
        x = np.concatenate(np.split(x, batch_groups), axis=-1)
    still = WindowAxis(1, 1, 0, 0)
    window = [still, *window_from(sizes, *parameters[:-1]), still]
    positions = result_shape(x.shape, window)[:-1]
    rows, columns = math.prod(positions), outputs // groups
    weights = filters.reshape(math.prod(sizes), depth, groups, columns).swapaxes(1, 2)
    total = np.zeros((groups, rows, columns), x.dtype)
    for tap, matrices in zip(taps(x, 0, window), weights, strict=False):
        total += matrix_product(tap.reshape(rows, groups, depth).swapaxes(0, 1), matrices)
    result = total.swapaxes(0, 1).reshape(*positions, outputs).astype(dtype.numpy, copy=False)
    return result.transpose(np.argsort(of_output))
