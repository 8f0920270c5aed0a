"""Tensor lists whose elements have one shape, and whose length has a known bound."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING, Any

import jax.numpy as jnp
import numpy as np
from jax import lax

from ....schemas import dtypes
from ....schemas.dtypes import DType
from ....schemas.errors import InvalidArgumentError
from ....schemas.shapes import UNKNOWN, Shape
from ..values import ELEMENT_TYPES, Items, UnsupportedError, is_known, sizes_array, static_shape
from .indexing import checked
from .table import lowering

if TYPE_CHECKING:
    from ..tracer import Tracer


def _stated(sizes: Any) -> Shape:
    return static_shape(sizes.tolist()) if sizes.ndim else UNKNOWN


def _new(rows: Any, count: Any, length: Any, dtype: DType, element_shape: Any) -> Items:
    if dtype not in ELEMENT_TYPES:
        raise UnsupportedError(f"there is no XLA code for a list of {dtype}")
    items = Items(rows, count, length, dtype, _stated(element_shape))
    is_settled = element_shape.ndim and -1 not in element_shape.tolist()
    return with_rows(items, element_shape.tolist()) if is_settled else items


def with_rows(items: Items, element_shape: Any) -> Items:
    """The list with room for elements, which must have this shape. Unset ones are zeros."""
    if items.rows is None:
        shape = (items.length if items.count is None else 0, *element_shape)
        return replace(items, rows=jnp.zeros(shape, items.dtype.numpy))
    if items.rows.shape[1:] != tuple(element_shape):
        raise UnsupportedError("the elements of its list differ in shape")
    return items


def _rows(items: Items, stated: Any) -> Any:
    if items.rows is not None:
        return items.rows
    shape = items.element_shape.merge_with(_stated(stated))
    if not shape.is_fully_defined:
        raise UnsupportedError("the shape of its list's elements is not settled")
    return with_rows(items, shape.sizes).rows


def _length(items: Items) -> Any:
    return items.length if items.count is None else items.count


def _row(rows: Any, index: Any) -> Any:
    return lax.dynamic_index_in_dim(rows, index, keepdims=False, allow_negative_indices=False)


def _with_row(items: Items, index: Any, item: Any) -> Items:
    rows = lax.dynamic_update_index_in_dim(items.rows, item, index, 0, allow_negative_indices=False)
    return replace(items, rows=rows)


def zeros_like(items: Items) -> Items:
    return items if items.rows is None else replace(items, rows=jnp.zeros_like(items.rows))


def added(a: Items, b: Items) -> Items:
    if a.count is not None or b.count is not None or (a.length, a.dtype) != (b.length, b.dtype):
        raise UnsupportedError("its lists may differ in length")
    if a.rows is None or b.rows is None:
        return b if a.rows is None else a
    return replace(a, rows=with_rows(a, b.rows.shape[1:]).rows + b.rows)


@lowering("TensorListReserve", any_type=True, sizes=True)
def _reserve(element_shape: Any, count: Any, *, element_dtype: DType) -> Items:
    if count.item() < 0:
        raise InvalidArgumentError("cannot make a list of a negative length")
    return _new(None, None, count.item(), element_dtype, element_shape)


@lowering("EmptyTensorList", any_type=True)
def _empty(element_shape: Any, capacity: Any, *, element_dtype: DType) -> Items:
    return _new(None, np.array(0, np.int32), capacity.item(), element_dtype, element_shape)


@lowering("TensorListFromTensor", any_type=True)
def _from_tensor(tensor: Any, element_shape: Any, *, element_dtype: DType) -> Items:
    return _new(tensor, None, tensor.shape[0], element_dtype, element_shape)


@lowering("TensorListScatter", "TensorListScatterV2", any_type=True)
def _scatter(
    tensor: Any, indices: Any, element_shape: Any, *count: Any, element_dtype: DType, tracer: Tracer
) -> Items:
    if not tensor.shape[0]:
        raise UnsupportedError("the shape of its list's elements is not settled")
    length = count[0].item() if count else -1
    length = max(indices.tolist()) + 1 if length == -1 else length
    items = with_rows(_new(None, None, length, element_dtype, element_shape), tensor.shape[1:])
    return replace(items, rows=items.rows.at[checked(indices, length, tracer)].set(tensor))


@lowering("TensorListLength", any_type=True)
def _length_of(items: Items) -> Any:
    return sizes_array(items.length, dtypes.int32) if items.count is None else items.count


@lowering("TensorListElementShape", any_type=True)
def _element_shape(items: Items) -> Any:
    dims = items.element_shape.dims
    return np.array(-1 if dims is None else [-1 if size is None else size for size in dims])


@lowering("TensorListGetItem", any_type=True)
def _get_item(items: Items, index: Any, element_shape: Any, *, tracer: Tracer) -> Any:
    return _row(_rows(items, element_shape), checked(index.reshape(()), _length(items), tracer))


@lowering("TensorListSetItem", any_type=True)
def _set_item(
    items: Items, index: Any, item: Any, *, resize_if_index_out_of_bounds: bool, tracer: Tracer
) -> Items:
    if resize_if_index_out_of_bounds and not (is_known(index) and index < _length(items)):
        raise UnsupportedError("its list may grow")
    return _with_row(with_rows(items, item.shape), checked(index, _length(items), tracer), item)


@lowering("TensorListPushBack", any_type=True)
def _push(items: Items, item: Any, *, tracer: Tracer) -> Items:
    items = _counted(with_rows(items, item.shape))
    if items.length != -1:
        tracer.require(items.count < items.length)
    if is_known(items.count):
        rows = jnp.concatenate([items.rows[: int(items.count)], item[None]])
        return replace(items, rows=rows, count=np.asarray(items.count + 1))
    items = _with_row(items, checked(items.count, items.rows.shape[0], tracer), item)
    return replace(items, count=items.count + 1)


@lowering("TensorListPopBack", any_type=True)
def _pop(items: Items, element_shape: Any, *, tracer: Tracer) -> tuple[Items, Any]:
    items = _counted(items)
    last = np.asarray(items.count - 1) if is_known(items.count) else items.count - 1
    tracer.require(last >= 0)
    return replace(items, count=last), _row(_rows(items, element_shape), last)


def _counted(items: Items) -> Items:
    if items.count is not None:
        return items
    if items.rows is None:
        raise UnsupportedError("the shape of its list's elements is not settled")
    return replace(items, count=np.array(items.length, np.int32), length=-1)


@lowering("TensorListStack", any_type=True)
def _stack(items: Items, element_shape: Any, *, num_elements: int) -> Any:
    rows = _rows(items, element_shape)
    return rows if items.count is None else rows[: items.count.item()]


@lowering("TensorListGather", any_type=True)
def _gather(items: Items, indices: Any, element_shape: Any, *, tracer: Tracer) -> Any:
    positions = checked(indices.ravel(), _length(items), tracer)
    return jnp.take(_rows(items, element_shape), positions, 0, mode="clip")
