"""Sort, search and find distinct elements."""

from __future__ import annotations

from typing import Any

import numpy as np

from ..graph import ops
from ..graph.operands import as_tensor
from ..graph.ops.math import as_pair
from ..graph.seam import call
from ..graph.tensor import Tensor
from ..schemas import dtypes
from ..schemas.dtypes import DTypeLike
from ..schemas.errors import InvalidArgumentError
from ._axes import check_choice, move_axes, product, rank_of, size_of, sizes_of


def float_bits(x: Tensor) -> Tensor:
    """The bits of floats, as signed integers of the same size."""
    return call("Bitcast", x, type=f"int{8 * x.dtype.numpy.itemsize}")


def _keys(x: Tensor) -> Tensor:
    """Integers in the order of the values, with NaN last. TensorFlow's ops leave NaN anywhere."""
    if x.dtype.base is dtypes.bool_:
        return ops.cast(x, dtypes.int32)
    if x.dtype.is_integer:
        return x
    if not x.dtype.is_floating:
        raise InvalidArgumentError(f"only real numbers have an order, and not {x.describe()}")
    bits = float_bits(x)
    largest = int(np.iinfo(bits.dtype.numpy).max)
    return ops.where(ops.is_nan(x), largest, ops.where(bits < 0, -(bits & largest), bits))


def _order(x: Tensor, direction: str) -> Tensor:
    check_choice("direction", direction, ("ASCENDING", "DESCENDING"))
    keys = ~_keys(x) if direction == "ASCENDING" else _keys(x)
    return ops.top_k(keys, size_of(x, -1))[1]


def argsort(
    values: Any,
    axis: int = -1,
    direction: str = "ASCENDING",
    stable: bool = False,
    name: str | None = None,
) -> Tensor:
    """The indices that sort an axis. Equal elements always keep their order, and NaN is largest."""
    return move_axes(_order(move_axes(as_tensor(values), axis, -1), direction), -1, axis, name)


def sort(
    values: Any, axis: int = -1, direction: str = "ASCENDING", name: str | None = None
) -> Tensor:
    """The values in order along an axis. NaN counts as the largest."""
    x = move_axes(as_tensor(values), axis, -1)
    last = rank_of(x) - 1
    return move_axes(
        ops.gather(x, _order(x, direction), axis=last, batch_dims=last), -1, axis, name
    )


def searchsorted(
    sorted_sequence: Any,
    values: Any,
    side: str = "left",
    out_type: DTypeLike = dtypes.int32,
    name: str | None = None,
) -> Tensor:
    """Where along the last axis each value would go, to the left or the right of its equals."""
    check_choice("side", side, ("left", "right"))
    sequence, values = as_pair(sorted_sequence, values)
    if sequence.dtype.base is not values.dtype.base:
        raise InvalidArgumentError(f"cannot search {sequence.describe()} for {values.describe()}")
    sequence.shape[:-1].merge_with(values.shape[:-1], "sizes before the last axis")
    rows = [
        ops.reshape(_keys(x), [product(sizes_of(x)[:-1]), size_of(x, -1)])
        for x in (sequence, values)
    ]
    found = call("LowerBound" if side == "left" else "UpperBound", *rows, out_type=out_type)
    return ops.reshape(found, sizes_of(values), name)


def unique(
    x: Any, out_idx: DTypeLike = dtypes.int32, name: str | None = None
) -> tuple[Tensor, Tensor]:
    """A vector's distinct elements `y`, as they first occur, and the index `idx` of each in `y`."""
    return ops.raw.Unique(x, out_idx=out_idx, name=name)


def unique_with_counts(
    x: Any, out_idx: DTypeLike = dtypes.int32, name: str | None = None
) -> tuple[Tensor, Tensor, Tensor]:
    """What `unique` gives, and the `count` of each distinct element."""
    return ops.raw.UniqueWithCounts(x, out_idx=out_idx, name=name)
