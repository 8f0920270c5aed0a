"""Elementwise equality tests and selects."""

from __future__ import annotations

import numpy as np

from ...schemas.dtypes import Array
from ...schemas.errors import InvalidArgumentError, ShapeError
from ...schemas.shapes import SCALAR, UNKNOWN, Shape, merge_dims
from ..facts import Fact
from ..kernels import kernel
from ..rules import shape_rule
from .elementwise import clamped, same_shapes


@shape_rule("Equal", "NotEqual")
def _compared_shape(x: Fact, y: Fact, *, incompatible_shape_error: bool) -> Shape:
    if incompatible_shape_error:
        return x.shape.broadcast(y.shape)
    try:
        shape = x.shape.broadcast(y.shape)
    except ShapeError:
        return SCALAR
    # Sizes that are not known yet may still clash, and make the result a scalar.
    pairs = zip(reversed(x.shape.dims or ()), reversed(y.shape.dims or ()), strict=False)
    return UNKNOWN if any(None in pair and 1 not in pair for pair in pairs) else shape


def _can_broadcast(x: Array, y: Array) -> bool:
    pairs = zip(reversed(x.shape), reversed(y.shape), strict=False)
    return all(a == b or 1 in (a, b) for a, b in pairs)


@kernel("Equal")
def _equal(x: Array, y: Array, *, incompatible_shape_error: bool) -> Array:
    return np.equal(x, y) if incompatible_shape_error or _can_broadcast(x, y) else np.array(False)


@kernel("NotEqual")
def _not_equal(x: Array, y: Array, *, incompatible_shape_error: bool) -> Array:
    if incompatible_shape_error or _can_broadcast(x, y):
        return np.not_equal(x, y)
    return np.array(True)


shape_rule("ApproximateEqual")(same_shapes)


@kernel("ApproximateEqual", widen=True)
def _approximately_equal(x: Array, y: Array, *, tolerance: float) -> Array:
    return np.abs(x - y) <= tolerance


def _either(shape: Shape, a: Fact, b: Fact) -> Fact:
    return Fact(a.dtype, shape, a.generalize(b).contents)


@shape_rule("Select")
def _selected_shape(condition: Fact, a: Fact, b: Fact) -> Fact:
    """The condition is a scalar, has an entry for each row, or has one for each element."""
    shape = a.shape.merge_with(b.shape, "shapes for both choices")
    if condition.shape.rank == 1:
        rows = shape.with_rank_at_least(1, "choices")[0]
        shape = shape.with_dim(0, merge_dims(condition.shape[0], rows, "numbers of rows"))
    elif condition.shape.rank:
        shape = shape.merge_with(condition.shape, "shapes for the choices and the condition")
    return _either(shape, a, b)


@kernel("Select")
def _select(condition: Array, a: Array, b: Array) -> Array:
    if not condition.ndim:
        return a if condition else b
    return np.where(condition.reshape(condition.shape + (1,) * (a.ndim - condition.ndim)), a, b)


@shape_rule("SelectV2")
def _broadcast_choice(condition: Fact, a: Fact, b: Fact) -> Fact:
    return _either(condition.shape.broadcast(a.shape.broadcast(b.shape)), a, b)


@kernel("SelectV2")
def _select_v2(condition: Array, a: Array, b: Array) -> Array:
    return np.where(condition, a, b)


@shape_rule("ClipByValue")
def _clipped_shape(x: Fact, low: Fact, high: Fact) -> Shape:
    for bound in (low.shape, high.shape):
        if bound.rank and not bound.is_compatible_with(x.shape):
            raise ShapeError(f"needs bounds that are scalars or of shape {x.shape}, not {bound}")
    return x.shape


@kernel("ClipByValue", widen=True)
def _clip(x: Array, low: Array, high: Array) -> Array:
    if x.dtype.kind != "c":
        return clamped(x, low, high)
    clipped = np.empty(x.shape, x.dtype)
    clipped.real = clamped(x.real, low.real, high.real)
    clipped.imag = clamped(x.imag, low.imag, high.imag)
    return clipped


@shape_rule("Bucketize")
def _bucketized_shape(x: Fact, *, boundaries: tuple[float, ...]) -> Shape:
    if list(boundaries) != sorted(boundaries):
        raise InvalidArgumentError(f"needs sorted boundaries, but got {list(boundaries)}")
    return x.shape


@kernel("Bucketize")
def _bucketize(x: Array, *, boundaries: tuple[float, ...]) -> Array:
    # Integers are compared as the boundaries' own type, which rounds large ones.
    values = x.astype(np.float32) if x.dtype.kind == "i" else x
    return np.searchsorted(np.array(boundaries, np.float32), values, "right").astype(np.int32)
