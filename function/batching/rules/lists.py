"""Batching rules of TensorLists. A batched list has one length, and stacked elements."""

from __future__ import annotations

from typing import Any

from ....graph import ops
from ....graph.ops import raw
from ....graph.tensor import Tensor
from ....opdefs.facts import Fact
from ....schemas import dtypes
from ....schemas.shapes import SCALAR, UNKNOWN, Shape
from ..axes import NotVectorizedError, move_axis, rank
from ..registry import BatchedOp, Outputs, Shared, batching_rule
from ..values import Layout, map_list

# Ops that take or give several elements as one tensor, whose second axis is then the batch axis.
_BY_ROWS = (
    *("TensorListFromTensor", "TensorListGather", "TensorListScatter", "TensorListScatterV2"),
    *("TensorListScatterIntoExistingList", "TensorListStack"),
)
_BY_ELEMENT = (
    *("TensorListGetItem", "TensorListPopBack", "TensorListPushBack", "TensorListResize"),
    "TensorListSetItem",
)


def _input(op: BatchedOp, position: int, argument: str) -> Any:
    x = op.operands[position]
    if argument == "input_handle":
        fact = op.facts[position]
        if not fact.contents and "element_dtype" in op.attrs:
            fact = Fact(fact.dtype, SCALAR, (Fact(op.attrs["element_dtype"], UNKNOWN),))
        return op.batch.convert(x, Layout.STACKED, fact)
    if argument == "element_shape":
        op.rank(position)
        return op.batch.element_shape(op.shared(position), op.attrs["element_dtype"])
    if argument in ("item", "tensor"):
        return move_axis(op.stacked(position), 0, int(op.type in _BY_ROWS))
    return op.shared(position)


@batching_rule(*_BY_ROWS, *_BY_ELEMENT)
def _on_stacked_elements(op: BatchedOp) -> Outputs:
    if op.type in _BY_ROWS and op.attrs["element_dtype"] is dtypes.variant:
        raise NotVectorizedError
    positions = list(enumerate(op.arguments))
    # Indices come last, and should decline before a list is converted for nothing.
    inputs = [_input(op, *position) for position in reversed(positions)][::-1]
    outputs = op.apply(*inputs)
    if op.attrs.get("element_dtype") is dtypes.variant:
        _keep_nested_contents(op)
    is_rows = op.type in ("TensorListGather", "TensorListStack")
    return move_axis(outputs[0], 1, 0) if is_rows else outputs


def _keep_nested_contents(op: BatchedOp) -> None:
    """Shape inference loses what the lists within a list hold, but conversions need it."""
    if op.type == "TensorListGetItem" and op.facts[0].contents:
        op.results[0].contents = op.facts[0].contents[0].contents
    elif op.type in ("TensorListPushBack", "TensorListSetItem") and op.facts[-1].contents:
        op.results[0].contents = (op.facts[-1].without_value(),)


@batching_rule("TensorListGetItem")
def _get_by_example(op: BatchedOp) -> Outputs:
    dtype, shape = op.attrs["element_dtype"], op.results[0].shape
    if dtype.is_handle or not shape.is_fully_defined or op.rank(1):
        raise NotVectorizedError
    sizes = op.shared(2)
    if not op.is_batched[0]:
        return raw.TensorListGather(op.inputs[0], op.inputs[1], sizes, element_dtype=dtype)
    return op.define(
        lambda items, i, _: ops.gather(raw.TensorListStack(items, sizes, element_dtype=dtype), i)
    )


@batching_rule("TensorListLength")
def _length(op: BatchedOp) -> Outputs:
    return [Shared(op.apply(op.inputs[0])[0])]


@batching_rule("TensorListElementShape")
def _element_shape(op: BatchedOp) -> Outputs:
    if not rank(op.results[0]):
        raise NotVectorizedError
    return [Shared(op.apply(op.inputs[0])[0][1:])]


def _swap_leading_axes(items: Tensor, dtype: dtypes.DType, shape: Shape) -> Tensor:
    """Exchange the first two axes of each element, whose shape is `shape`."""
    swapped = shape[1:2] + shape[:1] + shape[2:] if shape.rank else UNKNOWN
    return map_list(items, Fact(dtype, shape), lambda x: move_axis(x, 0, 1), Fact(dtype, swapped))


@batching_rule("TensorListConcat", "TensorListConcatV2")
def _concat(op: BatchedOp) -> Outputs:
    for position in range(1, len(op.inputs)):
        op.shared(position)
    dtype, count = op.attrs["element_dtype"], Shape([op.batch.static_size])
    example = op.facts[0].contents[0].shape if op.facts[0].contents else UNKNOWN
    items = _swap_leading_axes(op.inputs[0], dtype, count + example)
    row = op.results[0].shape
    joined, lengths = raw.TensorListConcat(
        items, element_dtype=dtype, element_shape=row[:1] + count + row[1:] if row.rank else None
    )
    return move_axis(joined, 1, 0), Shared(lengths)


@batching_rule("TensorListSplit")
def _split(op: BatchedOp) -> Outputs:
    op.shared(1)
    rows = move_axis(op.inputs[0], 0, 1)
    items = raw.TensorListSplit(rows, -1, op.shared(2))
    return _swap_leading_axes(items, rows.dtype, Shape([None]) + rows.shape[1:])
