"""Ops that pick elements by index."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NoReturn

import numpy as np

from ...schemas.dtypes import Array
from ...schemas.errors import InvalidArgumentError, ShapeError
from ...schemas.shapes import UNKNOWN, Shape, normalize_axis
from ..facts import Fact
from ..kernels import kernel
from ..rules import shape_rule
from ..variants import zeros


def checked_indices(indices: Array, size: int, what: str = "indices") -> Array:
    """The indices as numpy's own index type, given that each is from 0 to `size` - 1."""
    indices = indices.astype(np.intp, copy=False)
    unsigned = indices.view(np.uintp)  # Negative indices become huge, so one pass finds both.
    if indices.size and (unsigned.item() if indices.size == 1 else unsigned.max()) >= size:
        _refuse(indices, unsigned >= size, f"is not in [0, {size})", what)
    return indices


def flat_positions(indices: Array, shape: Sequence[int], policy: str = "") -> Array:
    """The row-major position in `shape` of each index along the last axis of `indices`.

    An index outside the shape is an error, or gives -1 if the policy is to ignore it.
    """
    if policy not in ("", "DEFAULT", "ERROR", "IGNORE"):
        raise InvalidArgumentError(f"{policy!r} is not a policy for bad indices")
    positions = np.zeros(indices.shape[:-1], np.intp)
    is_outside = np.zeros(indices.shape[:-1], bool)
    for axis, size in enumerate(shape):
        column = indices[..., axis].astype(np.intp, copy=False)
        is_outside |= column.view(np.uintp) >= size
        positions *= size
        positions += column
    if is_outside.any():
        if policy != "IGNORE":
            _refuse(indices, is_outside, f"is outside shape {list(shape)}", "indices")
        positions[is_outside] = -1
    return positions


def _refuse(indices: Array, is_bad: Array, complaint: str, what: str) -> NoReturn:
    where = np.argwhere(is_bad)[0].tolist()
    raise InvalidArgumentError(
        f"{what}{where or ''} = {indices[(*where, ...)].tolist()} {complaint}"
    )


def gather_shape(params: Shape, indices: Shape, axis: int | None, batch_dims: int = 0) -> Shape:
    params = params.with_rank_at_least(1, "params")
    if indices.rank is not None and not -indices.rank <= batch_dims <= indices.rank:
        raise ShapeError(f"batch_dims {batch_dims} is out of range for indices of shape {indices}")
    if params.rank is None:
        return UNKNOWN
    axis = None if axis is None else normalize_axis(axis, params.rank)
    if indices.rank is None:
        return UNKNOWN
    batch_dims += indices.rank if batch_dims < 0 else 0
    if batch_dims > (last := params.rank - 1 if axis is None else axis):
        raise ShapeError(f"needs batch_dims of at most the axis, {last}, but got {batch_dims}")
    batch = params[:batch_dims].merge_with(
        indices[:batch_dims], "batch sizes for params and indices"
    )
    if axis is None:
        return batch + Shape.of_rank(params.rank - 1 + indices.rank - 2 * batch_dims)
    return batch + params[batch_dims:axis] + indices[batch_dims:] + params[axis + 1 :]


@kernel("Gather")
def gather(params: Array, indices: Array, axis: int = 0, batch_dims: int = 0) -> Array:
    """A new array of the slices along `axis`, for inputs that `gather_shape` has accepted."""
    axis %= params.ndim
    batch_dims += indices.ndim if batch_dims < 0 else 0
    if not batch_dims and params.size:
        indices = checked_indices(indices, params.shape[axis])
        if params.flags.c_contiguous:  # Otherwise `take` would first copy all of it.
            return params.take(indices, axis)
        index: tuple[Any, ...] = (*[slice(None)] * axis, indices, ...)
        return params[index]
    before, size, after = params.shape[:axis], params.shape[axis], params.shape[axis + 1 :]
    shape = before + indices.shape[batch_dims:] + after
    if 0 in shape:
        return np.empty(shape, params.dtype)
    batch = math.prod(before[:batch_dims])
    indices = checked_indices(indices, size).reshape(batch, 1, -1)
    starts = np.arange(0, math.prod(before) * size, size).reshape(batch, -1, 1)
    return params.reshape(-1, math.prod(after)).take(starts + indices, 0).reshape(shape)


@shape_rule("Gather")
def _rows(params: Fact, indices: Fact) -> Shape:
    return gather_shape(params.shape, indices.shape, 0)


@shape_rule("GatherV2")
def _gathered(params: Fact, indices: Fact, axis: Fact, *, batch_dims: int) -> Shape:
    return gather_shape(params.shape, indices.shape, axis.scalar("an axis"), batch_dims)


@kernel("GatherV2")
def _gather_v2(params: Array, indices: Array, axis: Array, *, batch_dims: int) -> Array:
    return gather(params, indices, axis.item(), batch_dims)


def gather_nd_shape(params: Shape, indices: Shape) -> Shape:
    params = params.with_rank_at_least(1, "params")
    depth = indices.with_rank_at_least(1, "indices")[-1]
    if depth is None or params.rank is None:
        return UNKNOWN
    if depth > params.rank:
        raise ShapeError(f"indexes {depth} axes, but shape {params} has only {params.rank}")
    return indices[:-1] + params[depth:]


@shape_rule("GatherNd")
def _gathered_nd(params: Fact, indices: Fact) -> Shape:
    return gather_nd_shape(params.shape, indices.shape)


@kernel("GatherNd")
def gather_nd(params: Array, indices: Array, *, bad_indices_policy: str = "") -> Array:
    """A new array of the indexed slices, for inputs that `gather_nd_shape` has accepted."""
    depth = indices.shape[-1]
    shape = indices.shape[:-1] + params.shape[depth:]
    positions = flat_positions(indices, params.shape[:depth], bad_indices_policy).ravel()
    if not params.size:
        if positions.size:
            raise InvalidArgumentError(f"cannot gather from the empty shape {list(params.shape)}")
        return np.empty(shape, params.dtype)
    rows = params.reshape(math.prod(params.shape[:depth]), -1).take(positions, 0)
    if bad_indices_policy == "IGNORE":
        rows[positions < 0] = zeros((), params.dtype)
    return rows.reshape(shape)
