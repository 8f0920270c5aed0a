"""Set algebra along the last axis, with which losses and metrics check and compare labels."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import TypeVar

import numpy as np

from ...schemas.dtypes import Array
from ...schemas.errors import InvalidArgumentError
from ...schemas.shapes import Shape, add_dims
from ..facts import Fact
from ..kernels import kernel
from ..rules import shape_rule
from .gather import flat_positions
from .ragged import rows_and_columns
from .sparse import Sparse, SparseShapes, check_order, count_and_rank, sparse_shapes

T = TypeVar("T")

_OP_TYPES = ("DenseToDenseSetOperation", "DenseToSparseSetOperation", "SparseToSparseSetOperation")
_OPERATIONS: dict[str, Callable[[Array, Array], Array]] = {
    "a-b": np.setdiff1d,
    "b-a": lambda a, b: np.setdiff1d(b, a),
    "intersection": np.intersect1d,
    "union": np.union1d,
}


def _operands(parts: tuple[T, ...]) -> tuple[tuple[T, ...], tuple[T, ...]]:
    """Each operand is one dense tensor, or the three parts of a sparse one."""
    middle = 3 if len(parts) == 6 else 1
    return parts[:middle], parts[middle:]


def _operand_shape(first: Fact, *rest: Fact) -> Shape:
    if not rest:
        return first.shape
    rank = count_and_rank(first, *rest)[1]
    return rest[-1].as_shape().merge_with(Shape.of_rank(rank))


@shape_rule(*_OP_TYPES)
def _result_shapes(*parts: Fact, set_operation: str) -> SparseShapes:
    if set_operation.lower() not in _OPERATIONS:
        raise InvalidArgumentError(f"needs one of {list(_OPERATIONS)}, but got {set_operation!r}")
    a, b = (_operand_shape(*x).with_rank_at_least(2, "sets") for x in _operands(parts))
    return sparse_shapes(None, add_dims(a[:-1].merge_with(b[:-1], "batches of sets").rank, 1))


def _members(parts: tuple[Array, ...], validate: bool) -> tuple[list[int], Array, Array]:
    """The shape of the batch of sets, the number of the set that each member is in, the members."""
    if len(parts) == 1:
        *batch, size = parts[0].shape
        return batch, np.arange(math.prod(batch)).repeat(size), parts[0].ravel()
    indices, values, shape = parts
    *batch, size = shape.tolist()
    positions = flat_positions(indices, [*batch, size])
    if validate:
        check_order(indices, positions)
    return batch, positions // size, values


@kernel(*_OP_TYPES)
def _set_operation(*parts: Array, set_operation: str, validate_indices: bool) -> Sparse:
    (batch, a_sets, a), (_, b_sets, b) = (_members(x, validate_indices) for x in _operands(parts))
    members, codes = np.unique(np.concatenate([a, b]), return_inverse=True)
    keys = np.concatenate([a_sets, b_sets]) * len(members) + codes
    kept = _OPERATIONS[set_operation.lower()](keys[: len(a)], keys[len(a) :])
    sets, codes = np.divmod(kept, len(members))
    sizes = np.unique(sets, return_counts=True)[1]
    indices = np.stack([*np.unravel_index(sets, batch), rows_and_columns(sizes)[1]], 1)
    return indices, members[codes], np.array([*batch, sizes.max(initial=0)], np.int64)


@shape_rule("SetSize")
def _size_shape(*parts: Fact) -> Shape:
    return _operand_shape(*parts).with_rank_at_least(2, "sets")[:-1]


@kernel("SetSize")
def _set_size(*parts: Array, validate_indices: bool) -> Array:
    batch, sets, values = _members(parts, validate_indices)
    members, codes = np.unique(values, return_inverse=True)
    distinct = np.unique(sets * len(members) + codes) // len(members)
    return np.bincount(distinct, minlength=math.prod(batch)).astype(np.int32).reshape(batch)
