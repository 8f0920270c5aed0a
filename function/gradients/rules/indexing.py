"""Gradients of gathers and scatters. All are dense: rows that were not read get zeros."""

from __future__ import annotations

from functools import partial
from typing import Any

from ....graph import ops
from ....graph.operation import known_value
from ....graph.ops import raw
from ....graph.seam import apply
from ....graph.tensor import Tensor
from ....opdefs import registry
from ....schemas.dtypes import int64
from ..registry import Call, Gradients, gradient
from ..tools import masked, rank_of, reshape_like, shape_of, size_along

# Ops whose every result is a copy of some element, and the inputs that those come from.
_COPIERS = {
    "TensorScatterUpdate": ("tensor", "updates"),
    "TensorStridedSliceUpdate": ("input", "value"),
    "DynamicPartition": ("data",),
    "DynamicStitch": ("data",),
    "ParallelDynamicStitch": ("data",),
    "ExtractImagePatches": ("images",),
    "ExtractVolumePatches": ("input",),
    "SparseToDense": ("sparse_values", "default_value"),
    "SparseReorder": ("input_values",),
    "SparseFillEmptyRows": ("values", "default_value"),
    "SparseConcat": ("values",),
    "SparseSlice": ("values",),
    "RaggedFillEmptyRows": ("values", "default_value"),
    "RaggedGather": ("params_dense_values",),
    "RaggedTensorToSparse": ("rt_dense_values",),
    "RaggedTensorToTensor": ("values", "default_value"),
    **{f"MatrixDiag{v}": ("diagonal", "padding_value") for v in ("", "V2", "V3")},
    **{f"MatrixDiagPart{v}": ("input", "padding_value") for v in ("", "V2", "V3")},
    **{f"MatrixSetDiag{v}": ("input", "diagonal") for v in ("", "V2", "V3")},
}


@gradient(*_COPIERS, fills=False)
def _copier(call: Call, *grads: Tensor | None) -> Gradients:
    """Gradient of an op that only copies elements.

    Run the op on numbered elements, to see where each result came from. 0 stands for padding.
    """
    inputs = list(call.inputs)
    spans: dict[int, tuple[Any, Any]] = {}
    end: Any = ops.constant(1, int64)
    for position, name in enumerate(_argument_names(call)):
        if name in _COPIERS[call.type]:
            x = inputs[position]
            spans[position] = start, end = end, end + ops.size(x, int64)
            inputs[position] = reshape_like(ops.range(start, end), x)
    type_attr = "Tvalues" if "Tvalues" in call.attrs else "T"
    sources = apply(call.type, inputs, {**call.attrs, type_attr: int64}).outputs
    pairs = [(grad, ids) for grad, ids in zip(grads, sources, strict=True) if grad is not None]
    total = ops.add_n([ops.unsorted_segment_sum(grad, ids, end) for grad, ids in pairs])
    return [
        reshape_like(total[slice(*spans[position])], x) if wanted else None
        for position, (x, wanted) in enumerate(zip(call.inputs, call.wanted, strict=True))
    ]


def _argument_names(call: Call) -> list[str]:
    return [
        argument.name
        for argument in registry.get_spec(call.type).inputs
        for _ in range(call.attrs.get(argument.number_attr, 1))
    ]


def _ungather(grad: Tensor, x: Tensor, indices: Tensor, axis: Any, batch_dims: Any) -> Tensor:
    """Gradient of a gather.

    See x as [batch, outer, rows, inner] and the indices as [batch, count], and add by row.
    """
    sizes = ops.identity(shape_of(x, int64))
    batch, outer = ops.reduce_prod(sizes[:batch_dims]), ops.reduce_prod(sizes[batch_dims:axis])
    rows, inner = sizes[axis], ops.reduce_prod(sizes[axis + 1 :])
    count = ops.reduce_prod(ops.shape(indices, int64)[batch_dims:])
    starts = ops.reshape(ops.range(batch * outer) * rows, [batch, outer, 1])
    ids = starts + ops.reshape(ops.cast(indices, int64), [batch, 1, count])
    grad = ops.reshape(grad, [batch, outer, count, inner])
    return ops.reshape(ops.unsorted_segment_sum(grad, ids, batch * outer * rows), sizes)


@gradient("Gather", "GatherV2", "ResourceGather")
def _gather(call: Call, grad: Tensor) -> Gradients:
    x, indices = call.inputs[:2]
    batch_dims = call.attrs.get("batch_dims", 0)
    batch_dims += rank_of(indices) if batch_dims < 0 else 0
    axis = batch_dims
    if call.type == "GatherV2":
        known = known_value(call.inputs[2])
        axis = ops.cast(call.inputs[2], "int32") if known is None else int(known.item())
    if isinstance(axis, int) and axis == 0:
        return (ops.unsorted_segment_sum(grad, indices, size_along(x, 0)),)
    return (_ungather(grad, x, indices, axis % rank_of(x), batch_dims),)


@gradient("TopKV2", "TopK")
def _top_k(call: Call, grad: Tensor, _: Any) -> Gradients:
    last = rank_of(call.inputs[0]) - 1
    return (_ungather(grad, call.inputs[0], call.outputs[1], last, last),)


@gradient("NthElement")
def _nth_element(call: Call, grad: Tensor) -> Gradients:
    chosen = ops.cast(ops.equal(call.inputs[0], call.outputs[0][..., None]), grad.dtype)
    return (chosen * (grad / ops.reduce_sum(chosen, -1))[..., None],)


def _scatter_like(x: Tensor, indices: Tensor, updates: Tensor) -> Tensor:
    # Unlike GatherNd, ScatterNd takes no lone index.
    indices, updates = ops.expand_dims(indices, 0), ops.expand_dims(updates, 0)
    return ops.scatter_nd(indices, updates, shape_of(x, indices.dtype.base))


@gradient("GatherNd", "ResourceGatherNd")
def _gather_nd(call: Call, grad: Tensor) -> Gradients:
    return (_scatter_like(call.inputs[0], call.inputs[1], grad),)


@gradient("ScatterNd")
def _scatter_nd(call: Call, grad: Tensor) -> Gradients:
    return None, ops.gather_nd(grad, call.inputs[0])


@gradient("TensorScatterAdd", "TensorScatterSub")
def _scatter_add(call: Call, grad: Tensor) -> Gradients:
    picked = partial(ops.gather_nd, grad, call.inputs[1])
    return grad, None, picked if call.type == "TensorScatterAdd" else lambda: -picked()


@gradient("TensorScatterMax", "TensorScatterMin")
def _scatter_extreme(call: Call, grad: Tensor) -> Gradients:
    """Gradient of a min or max scatter. Elements that tie share the gradient."""
    (x, indices, updates), (y,) = call.inputs, call.outputs
    was_kept, was_taken = ops.equal(x, y), ops.equal(updates, ops.gather_nd(y, indices))
    ties = raw.TensorScatterAdd(ops.cast(was_kept, y.dtype), indices, ops.cast(was_taken, y.dtype))
    share = grad / ties
    return masked(share, was_kept), None, masked(ops.gather_nd(share, indices), was_taken)


@gradient("SparseTensorDenseAdd")
def _sparse_add(call: Call, grad: Tensor) -> Gradients:
    return None, lambda: ops.gather_nd(grad, call.inputs[0]), None, grad
