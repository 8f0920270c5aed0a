"""Gradients of ragged tensors, composites and maps in variants. Each is a variant of its kind."""

from __future__ import annotations

from ....graph import ops
from ....graph.ops import raw
from ....graph.tensor import Tensor
from ....schemas.dtypes import int32
from ..registry import Call, Gradients, gradient
from ..tools import is_differentiable, shape_of, static_shape, zeros_for


@gradient("RaggedTensorToVariant")
def _to_variant(call: Call, grad: Tensor) -> Gradients:
    *nested_splits, values = call.inputs
    # Where each outermost row starts among the flat values.
    starts = nested_splits[0] if nested_splits else ops.constant(0, call.attrs["Tsplits"])
    for splits in nested_splits[1:]:
        starts = ops.gather(splits, starts)
    sizes = shape_of(values)
    flat = raw.RaggedTensorToVariantGradient(grad, starts, sizes, Tvalues=values.dtype)
    # TensorFlow's kernel drops the first axis of a lone row.
    return *[None] * len(nested_splits), ops.reshape(flat, sizes)


@gradient("RaggedTensorFromVariant", fills=False)
def _from_variant(call: Call, *grads: Tensor) -> Gradients:
    encoded, nested_splits = call.inputs[0], list(call.outputs[:-1])
    rank, inner = static_shape(encoded).rank, call.attrs["input_ragged_rank"]
    if rank is None:
        rank = len(nested_splits) - inner if inner >= 0 else min(len(nested_splits), 1)
    # All the axes of the variants are taken as one, whose splits are the last of theirs.
    kept = nested_splits[max(rank - 1, 0) :]
    flat = raw.RaggedTensorToVariant(
        kept, grads[-1], batched_input=rank > 0, Tsplits=call.attrs["Tsplits"]
    )
    return (ops.reshape(flat, ops.shape(encoded)) if rank > 1 else flat,)


@gradient("CompositeTensorVariantFromComponents")
def _from_components(call: Call, grad: Tensor) -> Gradients:
    types = [x.dtype.base for x in call.inputs]
    return raw.CompositeTensorVariantToComponents(
        grad, metadata=call.attrs["metadata"], Tcomponents=types
    )


@gradient("CompositeTensorVariantToComponents", fills=False)
def _to_components(call: Call, *grads: Tensor | None) -> Gradients:
    parts = [
        grad if grad is not None else zeros_for(y) if is_differentiable(y.dtype) else y
        for y, grad in zip(call.outputs, grads, strict=True)
    ]
    return (raw.CompositeTensorVariantFromComponents(parts, metadata=call.attrs["metadata"]),)


def _map_of(key: Tensor, value: Tensor) -> Tensor:
    return raw.TensorMapInsert(raw.EmptyTensorMap(), key, value)


def _without(items: Tensor, key: Tensor) -> Tensor:
    """The map less a key that it may not have."""
    return raw.TensorMapErase(raw.TensorMapInsert(items, key, 0), key, value_dtype=int32)


@gradient("TensorMapLookup")
def _lookup(call: Call, grad: Tensor) -> Gradients:
    return _map_of(call.inputs[1], grad), None


@gradient("TensorMapInsert")
def _insert(call: Call, grad: Tensor) -> Gradients:
    _, key, value = call.inputs
    if not is_differentiable(value.dtype):
        return _without(grad, key), None, None
    whole = raw.AddN([grad, _map_of(key, zeros_for(value))])  # It may have lacked the key.
    return _without(grad, key), None, raw.TensorMapLookup(whole, key, value_dtype=value.dtype.base)


@gradient("TensorMapErase")
def _erase(call: Call, grad: Tensor) -> Gradients:
    return _without(grad, call.inputs[1]), None
