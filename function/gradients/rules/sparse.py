"""Gradients of arithmetic on sparse tensors, with respect to their stored values."""

from __future__ import annotations

from typing import Any

from ....graph import ops
from ....graph.ops import raw
from ....graph.tensor import Tensor
from ....schemas.dtypes import int32, int64
from ....schemas.errors import UnimplementedError
from ..composite import defined_as
from ..registry import Call, Gradients, gradient


@gradient("SparseAdd")
def _add(call: Call, _: Any, grad: Tensor, __: Any) -> Gradients:
    of_a, of_b = raw.SparseAddGrad(grad, call.inputs[0], call.inputs[3], call.outputs[0])
    return None, of_a, None, None, of_b, None, None


@gradient("SparseAddGrad")
def _add_grad(call: Call, *grads: Tensor) -> Gradients:
    total = call.inputs[3]
    pairs = zip(grads, call.inputs[1:3], strict=True)
    return (ops.add_n([raw.SparseAddGrad(grad, total, total, at)[0] for grad, at in pairs]),)


@defined_as("SparseReduceSum")
def _reduce_sum(
    call: Call, indices: Tensor, values: Tensor, shape: Tensor, axes: Tensor
) -> list[Tensor]:
    rank = ops.size(shape)
    is_named = ops.equal(ops.range(rank)[:, None], ops.reshape(axes % rank, [1, -1]))
    is_kept = ops.logical_not(ops.reduce_any(is_named, 1))
    sizes = ops.where(is_kept, shape, 1)
    total = ops.scatter_nd(indices * ops.cast(is_kept, int64), values, sizes)
    kept = ops.gather(shape, raw.Where(is_kept)[:, 0])
    return [total if call.attrs["keep_dims"] else ops.reshape(total, kept)]


@defined_as("SparseDenseCwiseAdd", "SparseDenseCwiseMul", "SparseDenseCwiseDiv")
def _with_dense(
    call: Call, indices: Tensor, values: Tensor, shape: Tensor, dense: Tensor
) -> list[Tensor]:
    sizes = ops.shape(dense, int64)
    places = indices[:, ops.size(shape) - ops.size(sizes) :] % sizes
    strides = raw.Cumprod(sizes, 0, exclusive=True, reverse=True)
    others = ops.gather(ops.reshape(dense, [-1]), ops.reduce_sum(places * strides, 1))
    if call.type.endswith("Add"):
        return [values + others]
    return [values * others if call.type.endswith("Mul") else values / others]


@defined_as("SparseSoftmax")
def _softmax(call: Call, indices: Tensor, values: Tensor, shape: Tensor) -> list[Tensor]:
    indices, values = raw.SparseReorder(indices, values, shape)
    distinct, rows = raw.UniqueV2(indices[:, :-1], [0])
    count = ops.shape(distinct)[0]
    peaks = raw.UnsortedSegmentMax(ops.stop_gradient(values), rows, count)
    weights = ops.exp(values - ops.gather(peaks, rows))
    return [weights / ops.gather(ops.unsorted_segment_sum(weights, rows, count), rows)]


@defined_as("SparseSparseMaximum", "SparseSparseMinimum")
def _extreme(call: Call, *parts: Tensor) -> list[Tensor]:
    def on_union(own: int, other: int) -> tuple[Tensor, Tensor]:
        """One operand's values at the indices of both. The number 0 picks a zero."""
        numbers = ops.range(1, ops.shape(parts[own])[0] + 1)
        zeros = ops.zeros(ops.shape(parts[other])[:1], int32)
        indices, picks, _ = raw.SparseAdd(
            parts[own], numbers, parts[2], parts[other], zeros, parts[5], 0
        )
        return indices, ops.gather(ops.pad(parts[own + 1], [[1, 0]]), picks)

    (indices, a), (_, b) = on_union(0, 3), on_union(3, 0)
    return [indices, ops.maximum(a, b) if "Max" in call.type else ops.minimum(a, b)]


@gradient("CTCLoss", fills=False)
def _ctc_loss(call: Call, grad: Tensor | None, of_gradient: Tensor | None) -> Gradients:
    if grad is None or of_gradient is not None:
        raise UnimplementedError(
            "has no second derivative", hint="ops.nn.ctc_loss has derivatives of any order."
        )
    return (grad[:, None] * call.outputs[1],)
