"""Ops that change a variable's value, each for both resources and refs.

A variable's shape may be known only once it is read, so kernels repeat their shape rule's check.
"""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from ...opdefs.effects import Effect
from ...opdefs.facts import Fact
from ...opdefs.families.gather import checked_indices
from ...opdefs.families.scatter import check_scatter_nd, scatter, scatter_into, scatter_nd_into
from ...opdefs.families.slicing import check_strided_update, strided_index, strided_shape
from ...opdefs.kernels import Site, kernel
from ...opdefs.rules import shape_rule
from ...schemas.dtypes import Array, DType
from ...schemas.errors import InvalidArgumentError, OutOfRangeError, ShapeError
from ...schemas.shapes import SCALAR, Shape
from .variables import Target, VariableResource, existing_variable, value_shape

_COMBINERS: dict[str, Any] = {
    "Update": None,
    "Add": np.add,
    "Sub": np.subtract,
    "Min": np.minimum,
    "Max": np.maximum,
    "Mul": np.multiply,
    "Div": np.divide,
}
_OPERAND_SHAPES = "shapes for the variable and the value"
_WORTH_OVERWRITING = 64 << 10  # In bytes.


def _variable_for(site: Site, target: Target) -> VariableResource:
    """The variable that an op updates with its last input."""
    return existing_variable(target, site.binding.input_dtypes[-1])


def _dense_shape(target: Fact, value: Fact) -> Shape:
    return value_shape(target, value.dtype.base).merge_with(value.shape, _OPERAND_SHAPES)


def _dense(combine: np.ufunc, target: Target, value: Array, *, site: Site) -> VariableResource:
    variable = _variable_for(site, target)
    with variable.lock:
        if (shape := variable.read().shape) != value.shape:
            Shape(shape).merge_with(value.shape, _OPERAND_SHAPES)
        if type(variable) is VariableResource and value.nbytes >= _WORTH_OVERWRITING:
            variable.overwrite(lambda current: combine(current, value, current), only_adds=True)
        else:
            variable.adopt(combine(variable.read(), value))
    return variable


def _check_rows(target: Shape, indices: Shape, updates: Shape) -> None:
    wanted = indices + target.with_rank_at_least(1, "a variable")[1:]
    if updates.rank != 0 and not updates.is_compatible_with(wanted):
        raise ShapeError(f"needs a scalar or updates of shape {wanted}, but got {updates}")


def _rows_shape(target: Fact, indices: Fact, updates: Fact) -> Shape:
    shape = value_shape(target, updates.dtype.base)
    _check_rows(shape, indices.shape, updates.shape)
    return shape


def _rows(
    combine: np.ufunc | None, target: Target, indices: Array, updates: Array, *, site: Site
) -> VariableResource:
    def write(current: Array) -> None:
        _check_rows(Shape(current.shape), Shape(indices.shape), Shape(updates.shape))
        if combine is np.divide and updates.dtype.kind in "iu":
            rows, slots = np.unique(checked_indices(indices, len(current)), return_inverse=True)
            current[rows] = _divided_toward_zero(current[rows], slots, updates)
        else:
            scatter_into(current, indices, updates, combine)

    variable = _variable_for(site, target)
    variable.overwrite(write)
    return variable


def _divided_toward_zero(current: Array, indices: Array, divisors: Array) -> Array:
    if indices.size and not divisors.all():
        raise InvalidArgumentError("cannot divide integers by zero")
    unsigned = f"u{current.itemsize}"  # The most negative integer has no other magnitude.
    dividends, by = (np.asarray(np.abs(x)).view(unsigned) for x in (current, divisors))
    signs = scatter(np.sign(current), indices, np.sign(divisors), np.multiply)
    return scatter(dividends, indices, by, np.floor_divide).view(current.dtype) * signs


def _slices_shape(target: Fact, indices: Fact, updates: Fact) -> Shape:
    shape = value_shape(target, updates.dtype.base)
    check_scatter_nd(shape, indices.shape, updates.shape)
    return shape


def _slices(
    combine: np.ufunc | None,
    target: Target,
    indices: Array,
    updates: Array,
    *,
    site: Site,
    bad_indices_policy: str,
) -> VariableResource:
    def write(current: Array) -> None:
        check_scatter_nd(Shape(current.shape), Shape(indices.shape), Shape(updates.shape))
        scatter_nd_into(current, indices, updates, combine, bad_indices_policy)

    variable = _variable_for(site, target)
    variable.overwrite(write)
    return variable


for _patterns, _names, _rule, _kernel in (
    (("Assign{}", "Assign{}VariableOp"), ("Add", "Sub"), _dense_shape, _dense),
    (("Scatter{}", "ResourceScatter{}"), tuple(_COMBINERS), _rows_shape, _rows),
    (("ScatterNd{}", "ResourceScatterNd{}"), tuple(_COMBINERS)[:5], _slices_shape, _slices),
):
    for _name in _names:
        _op_types = [pattern.format(_name) for pattern in _patterns]
        shape_rule(*_op_types)(_rule)
        kernel(*_op_types, effects=Effect.WRITES_VARIABLE)(
            functools.partial(_kernel, _COMBINERS[_name])
        )


@shape_rule("StridedSliceAssign", "ResourceStridedSliceAssign")
def _slice_assign_shape(
    target: Fact, begin: Fact, end: Fact, strides: Fact, value: Fact, **attrs: Any
) -> Shape:
    shape = value_shape(target, attrs["T"])
    check_strided_update(strided_shape(shape, begin, end, strides, attrs), value.shape)
    return shape


@kernel("StridedSliceAssign", "ResourceStridedSliceAssign", effects=Effect.WRITES_VARIABLE)
def _slice_assign(
    target: Target, begin: Array, end: Array, strides: Array, value: Array, **attrs: Any
) -> VariableResource:
    def write(current: Array) -> None:
        start, stop, step = (Fact.of_array(x, attrs["Index"]) for x in (begin, end, strides))
        selected = strided_shape(Shape(current.shape), start, stop, step, attrs)
        check_strided_update(selected, Shape(value.shape))
        if (part := current[strided_index(begin, end, strides, attrs)]).size:
            part[...] = value

    variable = existing_variable(target, attrs["T"])
    variable.overwrite(write)
    return variable


@shape_rule("CountUpTo", "ResourceCountUpTo")
def _count_shape(target: Fact, *, T: DType) -> Shape:
    value_shape(target, T).with_rank(0, "a counter")
    return SCALAR


@kernel("CountUpTo", "ResourceCountUpTo", effects=Effect.WRITES_VARIABLE)
def _count_up_to(target: Target, *, T: DType, limit: int) -> Array:
    variable = existing_variable(target, T)
    with variable.lock:
        count = variable.read()
        Shape(count.shape).with_rank(0, "a counter")
        if count >= limit:
            raise OutOfRangeError(f"has reached its limit of {limit}")
        variable.adopt(count + 1)
    return count
