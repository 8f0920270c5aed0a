"""Gradients of reductions, running totals and segment reductions."""

from __future__ import annotations

from typing import Any

import numpy as np

from ....graph import ops
from ....graph.operation import known_value
from ....graph.ops import conj, raw
from ....graph.tensor import Tensor
from ....schemas import dtypes
from ..registry import Call, Gradients, gradient
from ..tools import as_number, masked, rank_of, reshape_like, shape_of, size_along, static_shape


def _axes(call: Call) -> Any:
    """The reduced axes, counted from the front: an array if they are static."""
    x, axes = call.inputs
    rank, known = rank_of(x), known_value(axes)
    if known is not None and isinstance(rank, int):
        return np.unique(known % max(rank, 1)).astype(np.int32)
    return ops.cast(ops.reshape(axes, [-1]), dtypes.int32) % ops.maximum(rank, 1)


def _with_axes(call: Call, reduced: Tensor) -> Tensor:
    """Reshape a tensor like the reduction's result so that it broadcasts against the input."""
    if call.attrs["keep_dims"] or static_shape(call.outputs[0]).rank == 0:
        return reduced
    x, axes = call.inputs[0], _axes(call)
    if isinstance(axes, np.ndarray):
        for axis in axes.tolist():
            reduced = ops.expand_dims(reduced, axis)
        return reduced
    is_reduced = ops.reduce_any(ops.equal(ops.range(rank_of(x)), axes[:, None]), 0)
    return ops.reshape(reduced, ops.where(is_reduced, 1, shape_of(x)))


@gradient("Sum")
def _sum(call: Call, grad: Tensor) -> Gradients:
    return (ops.broadcast_to(_with_axes(call, grad), shape_of(call.inputs[0])),)


@gradient("Mean")
def _mean(call: Call, grad: Tensor) -> Gradients:
    x, axes = call.inputs[0], _axes(call)
    count: Any = None
    if isinstance(axes, np.ndarray):
        sizes = [static_shape(x)[axis] for axis in axes.tolist()]
        count = None if None in sizes else np.prod(np.array(sizes, float))
    if count is None:
        count = ops.reduce_prod(ops.gather(shape_of(x, dtypes.int64), axes))
    if grad.dtype.numpy.itemsize < 4:  # Half precision cannot count that far.
        wide = ops.cast(grad, dtypes.float32)
        return _sum(call, ops.cast(wide / as_number(count, wide), grad.dtype))
    return _sum(call, grad / as_number(count, grad))


@gradient("Max", "Min")
def _extreme(call: Call, grad: Tensor) -> Gradients:
    """Gradient of Max and Min. Elements that tie share the gradient."""
    x, axes = call.inputs
    chosen = ops.cast(ops.equal(x, _with_axes(call, call.outputs[0])), grad.dtype)
    return (chosen * (_with_axes(call, grad) / ops.reduce_sum(chosen, axes, keepdims=True)),)


@gradient("Prod")
def _prod(call: Call, grad: Tensor) -> Gradients:
    """Gradient of Prod, from cumulative products before and after, so that zeros are handled."""
    x, axes = call.inputs[0], _axes(call)
    kept = raw.ListDiff(ops.range(rank_of(x)), axes).out
    order, sizes = ops.concat([axes, kept], 0), shape_of(x)
    moved = ops.transpose(x, order)
    rows = ops.reshape(moved, [ops.reduce_prod(ops.gather(sizes, part)) for part in (axes, kept)])
    others = ops.cumprod(rows, exclusive=True) * ops.cumprod(rows, exclusive=True, reverse=True)
    others = ops.transpose(reshape_like(others, moved), raw.InvertPermutation(order))
    return (_with_axes(call, grad) * conj(others),)


@gradient("EuclideanNorm")
def _norm(call: Call, grad: Tensor) -> Gradients:
    real_grad = ops.cast(ops.real(grad), grad.dtype)
    return (call.inputs[0] * _with_axes(call, real_grad / call.outputs[0]),)


def _backwards(call: Call, op_type: str, x: Tensor) -> Tensor:
    return call.sibling(op_type, x, call.inputs[1], reverse=not call.attrs["reverse"])


@gradient("Cumsum")
def _cumsum(call: Call, grad: Tensor) -> Gradients:
    return (_backwards(call, "Cumsum", grad),)


@gradient("Cumprod")
def _cumprod(call: Call, grad: Tensor) -> Gradients:
    """Gradient of Cumprod.

    Dividing by x fails at zeros. Only the first has a gradient, found by making it 1.
    """
    x, axis = conj(call.inputs[0]), call.inputs[1]
    is_zero = ops.equal(x, 0)
    zeros_so_far = call.sibling("Cumsum", ops.cast(is_zero, dtypes.int32), axis, exclusive=False)
    is_first = is_zero & ops.equal(zeros_so_far, 1)
    without = call.sibling("Cumprod", ops.where(is_first, 1, x), axis)
    plain, at_zero = (
        _backwards(call, "Cumsum", grad * y) for y in (conj(call.outputs[0]), without)
    )
    return (ops.where(is_first, at_zero, ops.divide_no_nan(plain, x)),)


@gradient("CumulativeLogsumexp")
def _cumulative_logsumexp(call: Call, grad: Tensor) -> Gradients:
    """Gradient of CumulativeLogsumexp.

    The sum of `grad * exp(x - y)` over later y, taken in logarithms, one sign at a time.
    """
    x, y = call.inputs[0], call.outputs[0]
    lowest = -float(np.finfo(np.float16 if x.dtype == "float16" else np.float32).max) / 2

    def total(part: Tensor) -> Tensor:
        counts = (part > 0) & ops.is_finite(y)
        logs = ops.where(counts, ops.log(ops.where(counts, part, 1)) - y, lowest)
        return ops.exp(x + _backwards(call, "CumulativeLogsumexp", logs))

    return (total(grad) - total(-grad),)


def _per_element(segments: Tensor, ids: Tensor) -> Tensor:
    """For each id, its segment's value. Negative ids, which belong to none, get zeros."""
    zeros = ops.zeros(ops.concat([[1], shape_of(segments)[1:]], 0), segments.dtype)
    return ops.gather(ops.concat([zeros, segments], 0), ops.maximum(ids, -1) + 1)


def _segment_sum(call: Call, values: Tensor, ids: Tensor) -> Tensor:
    return ops.unsorted_segment_sum(values, ids, size_along(call.outputs[0], 0))


@gradient("SegmentSum", "SegmentSumV2", "UnsortedSegmentSum")
def _segment_total(call: Call, grad: Tensor) -> Gradients:
    return (_per_element(grad, call.inputs[1]),)


@gradient("SegmentMean")
def _segment_mean(call: Call, grad: Tensor) -> Gradients:
    x, ids = call.inputs
    return (ops.gather(ops.divide_no_nan(grad, _segment_sum(call, ops.ones_like(x), ids)), ids),)


@gradient("SegmentMax", "SegmentMin", "SegmentMaxV2", "SegmentMinV2")
@gradient("UnsortedSegmentMax", "UnsortedSegmentMin")
def _segment_extreme(call: Call, grad: Tensor) -> Gradients:
    x, ids = call.inputs[:2]
    is_chosen = ops.equal(x, _per_element(call.outputs[0], ids))
    ties = _segment_sum(call, ops.cast(is_chosen, grad.dtype), ids)
    return (masked(_per_element(ops.divide_no_nan(grad, ties), ids), is_chosen),)


@gradient("SegmentProd", "SegmentProdV2", "UnsortedSegmentProd")
def _segment_prod(call: Call, grad: Tensor) -> Gradients:
    """Gradient of a segment product.

    An element has a gradient only if no other in its segment is zero.
    """
    x, ids = conj(call.inputs[0]), call.inputs[1]
    is_zero = ops.equal(x, 0)
    nonzero, count = ops.where(is_zero, 1, x), ops.cast(is_zero, dtypes.int32)
    product = call.sibling(call.type, nonzero, *call.inputs[1:])
    is_alone = ops.equal(_per_element(_segment_sum(call, count, ids), ids), count)
    return (masked(_per_element(grad * product, ids) / nonzero, is_alone),)


@gradient(
    *(
        f"SparseSegment{kind}{ending}"
        for kind in ("Sum", "Mean", "SqrtN")
        for ending in ("", "WithNumSegments")
    )
)
def _sparse_segment(call: Call, grad: Tensor) -> Gradients:
    x, indices, ids = call.inputs[:3]
    rows = ops.gather(grad, ids)
    if "Sum" not in call.type:
        counts = ops.gather(_segment_sum(call, ops.ones_like(rows), ids), ids)
        rows /= counts if "Mean" in call.type else ops.sqrt(counts)
    return (ops.unsorted_segment_sum(rows, indices, size_along(x, 0)),)


@gradient("Bincount", "DenseBincount")
def _bincount(call: Call, grad: Tensor) -> Gradients:
    bins, size, weights = call.inputs
    if call.attrs.get("binary_output"):
        return None, None, None
    count = ops.reduce_prod(shape_of(grad)[:-1])
    rows = ops.pad(ops.reshape(grad, [count, ops.cast(size, dtypes.int32)]), [[0, 0], [0, 1]])
    ids = ops.reshape(ops.minimum(bins, size), [count, -1])  # The padding serves those dropped.
    return None, None, reshape_like(ops.gather(rows, ids, batch_dims=1), weights)
