"""Gradients of tensor lists. A list's gradient is a list of its length, where unset means zero."""

from __future__ import annotations

from typing import Any

from ....graph import ops
from ....graph.ops import raw
from ....graph.tensor import Tensor
from ..registry import Call, Gradients, gradient
from ..tools import element_shape, shape_of, unset_list, zeros_for


def _read(call: Call, op_type: str, *inputs: Any) -> Tensor:
    return call.sibling(op_type, *inputs, element_dtype=call.attrs["element_dtype"])


def _as_long_as(items: Tensor, like: Tensor) -> Tensor:
    return raw.TensorListResize(items, raw.TensorListLength(like))


@gradient("TensorListFromTensor")
def _from_tensor(call: Call, grad: Tensor) -> Gradients:
    return (_read(call, "TensorListStack", grad, shape_of(call.inputs[0])[1:]),)


@gradient("TensorListStack")
def _stack(call: Call, grad: Tensor) -> Gradients:
    return (raw.TensorListFromTensor(grad, element_shape(call.inputs[0])),)


@gradient("TensorListPushBack")
def _push(call: Call, grad: Tensor) -> Gradients:
    return raw.TensorListPopBack(grad, shape_of(call.inputs[1]), element_dtype=call.inputs[1].dtype)


@gradient("TensorListPopBack")
def _pop(call: Call, of_rest: Tensor, of_item: Tensor) -> Gradients:
    return (raw.TensorListPushBack(of_rest, of_item),)


@gradient("TensorListGetItem")
def _get(call: Call, grad: Tensor) -> Gradients:
    items, index, _ = call.inputs
    return (raw.TensorListSetItem(unset_list(items, grad.dtype), index, grad),)


@gradient("TensorListSetItem")
def _set(call: Call, grad: Tensor) -> Gradients:
    items, index, item = call.inputs

    def of_items() -> Tensor:
        rest = raw.TensorListSetItem(grad, index, zeros_for(item))
        return _as_long_as(rest, items) if call.attrs["resize_if_index_out_of_bounds"] else rest

    return of_items, None, lambda: _read(call, "TensorListGetItem", grad, index, shape_of(item))


@gradient("TensorListResize")
def _resize(call: Call, grad: Tensor) -> Gradients:
    return (_as_long_as(grad, call.inputs[0]),)


@gradient("TensorListGather")
def _gather(call: Call, grad: Tensor) -> Gradients:
    items, indices, _ = call.inputs
    distinct, ids = raw.Unique(indices)
    rows = ops.unsorted_segment_sum(grad, ids, ops.size(distinct))
    return (raw.TensorListScatterIntoExistingList(unset_list(items, grad.dtype), rows, distinct),)


@gradient("TensorListScatter", "TensorListScatterV2")
def _scatter(call: Call, grad: Tensor) -> Gradients:
    rows, indices = call.inputs[:2]
    return (_read(call, "TensorListGather", grad, indices, shape_of(rows)[1:]),)


@gradient("TensorListScatterIntoExistingList")
def _scatter_into(call: Call, grad: Tensor) -> Gradients:
    items, rows, indices = call.inputs
    return (
        lambda: _as_long_as(call.sibling(call.type, grad, zeros_for(rows), indices), items),
        lambda: _read(call, "TensorListGather", grad, indices, shape_of(rows)[1:]),
    )


@gradient("TensorListConcat", "TensorListConcatV2")
def _concat(call: Call, grad: Tensor, _: None) -> Gradients:
    return (raw.TensorListSplit(grad, -1, call.outputs[1]),)


@gradient("TensorListSplit")
def _split(call: Call, grad: Tensor) -> Gradients:
    # Adding zeros sets every element, which the concatenation could not always size.
    x, _, lengths = call.inputs
    whole = ops.add_n([grad, raw.TensorListSplit(zeros_for(x), -1, lengths)])
    sizes = ops.concat([[-1], shape_of(x)[1:]], 0)
    return (_read(call, "TensorListConcatV2", whole, sizes, lengths),)
