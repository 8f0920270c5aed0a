"""Gradients of ops that make, reshape, join, split and slice tensors."""

from __future__ import annotations

from functools import partial
from typing import Any

from ....graph import ops
from ....graph.ops import raw
from ....graph.tensor import Tensor
from ....schemas import dtypes
from ....schemas.errors import NotFoundError
from ..registry import Call, Gradients, gradient
from ..tools import (
    as_number,
    masked,
    reshape_like,
    shape_of,
    size_along,
    static_shape,
    unbroadcast,
    zeros_for,
)

# Each of these undoes the other, given the same parameters. So each is the other's transpose.
_INVERSES = {
    "SpaceToBatchND": "BatchToSpaceND",
    "SpaceToBatch": "BatchToSpace",
    "SpaceToDepth": "DepthToSpace",
    "Diag": "DiagPart",
    "MirrorPad": "MirrorPadGrad",
    **{name: name for name in ("Reverse", "ReverseV2", "ReverseSequence", "MatrixBandPart")},
}
_INVERSES |= {inverse: name for name, inverse in _INVERSES.items()}


@gradient(
    *("Identity", "IdentityN", "RefIdentity", "Snapshot", "DeepCopy", "EnsureShape"),
    *("GuaranteeConst", "PlaceholderWithDefault", "ReadVariableOp", "XlaSharding"),
    fills=False,
)
def _identity(call: Call, *grads: Tensor | None) -> Gradients:
    return grads


@gradient("CheckNumerics", "CheckNumericsV2")
def _check_numerics(call: Call, grad: Tensor) -> Gradients:
    return (call.sibling(call.type, grad, message=f"in the gradient of: {call.attrs['message']}"),)


@gradient("PreventGradient")
def _prevent(call: Call, grad: Tensor) -> Gradients:
    raise NotFoundError(f"it is forbidden: {call.attrs['message']}")


@gradient(*_INVERSES)
def _inverse(call: Call, grad: Tensor) -> Gradients:
    return (call.sibling(_INVERSES[call.type], grad, *call.inputs[1:]),)


@gradient("Reshape", "ExpandDims", "Squeeze")
def _reshape(call: Call, grad: Tensor) -> Gradients:
    return (reshape_like(grad, call.inputs[0]),)


@gradient("Transpose", "ConjugateTranspose")
def _transpose(call: Call, grad: Tensor) -> Gradients:
    order = call.inputs[1]
    order %= ops.maximum(ops.size(order, order.dtype), 1)
    return (call.sibling(call.type, grad, raw.InvertPermutation(order)),)


@gradient("Roll")
def _roll(call: Call, grad: Tensor) -> Gradients:
    return (raw.Roll(grad, -call.inputs[1], call.inputs[2]),)


@gradient("BroadcastTo")
def _broadcast_to(call: Call, grad: Tensor) -> Gradients:
    return (unbroadcast(grad, call.inputs[0], static_shape(call.outputs[0])),)


@gradient("Tile")
def _tile(call: Call, grad: Tensor) -> Gradients:
    x, multiples = call.inputs
    sizes = ops.reshape(ops.stack([multiples, shape_of(x, multiples.dtype)], 1), [-1])
    return (ops.reduce_sum(ops.reshape(grad, sizes), ops.range(0, ops.size(sizes), 2)),)


@gradient("Fill")
def _fill(call: Call, grad: Tensor) -> Gradients:
    return None, reshape_like(ops.reduce_sum(grad), call.inputs[1])


@gradient("OneHot")
def _one_hot(call: Call, grad: Tensor) -> Gradients:
    is_on = call.sibling("OneHot", *call.inputs[:2], True, False)
    return None, None, ops.reduce_sum(masked(grad, is_on)), ops.reduce_sum(masked(grad, ~is_on))


@gradient("Range", "LinSpace")
def _range(call: Call, grad: Tensor) -> Gradients:
    count = size_along(call.outputs[0], 0)
    total = ops.reduce_sum(grad)
    moment = ops.reduce_sum(grad * ops.cast(ops.range(count), grad.dtype))
    if call.type == "Range":
        return total, None, moment
    of_stop = moment / as_number(ops.maximum(count - 1, 1), grad)
    return total - of_stop, of_stop


@gradient("Pack")
def _pack(call: Call, grad: Tensor) -> Gradients:
    return ops.unstack(grad, len(call.inputs), call.attrs["axis"])


@gradient("Unpack")
def _unpack(call: Call, *grads: Tensor) -> Gradients:
    return (ops.stack(grads, call.attrs["axis"]),)


@gradient("ParallelConcat")
def _parallel_concat(call: Call, grad: Tensor) -> Gradients:
    return ops.split(grad, len(call.inputs))


@gradient("Concat", "ConcatV2")
def _concat(call: Call, grad: Tensor) -> Gradients:
    is_axis_first = call.type == "Concat"
    parts = list(call.inputs)
    axis = ops.cast(parts.pop(0 if is_axis_first else -1), dtypes.int32)
    shapes = ops.stack([shape_of(part) for part in parts], 1)
    pieces = ops.split(grad, shapes[axis], axis, len(parts))
    return [None, *pieces] if is_axis_first else pieces


@gradient("Split")
def _split(call: Call, *grads: Tensor) -> Gradients:
    return None, ops.concat(grads, call.inputs[0])


@gradient("SplitV")
def _split_v(call: Call, *grads: Tensor) -> Gradients:
    return (ops.concat(grads, call.inputs[2]),)


@gradient("Slice")
def _slice(call: Call, grad: Tensor) -> Gradients:
    x, begin, _ = call.inputs
    after = shape_of(x, begin.dtype) - shape_of(call.outputs[0], begin.dtype) - begin
    return (ops.pad(grad, ops.stack([begin, after], 1)),)


@gradient("Pad", "PadV2")
def _pad(call: Call, grad: Tensor) -> Gradients:
    x, paddings = call.inputs[:2]
    sizes = shape_of(x, paddings.dtype)

    def of_constant() -> Tensor:
        return ops.reduce_sum(grad * (1 - ops.pad(ops.ones(sizes, grad.dtype), paddings)))

    inside = partial(ops.slice, grad, paddings[:, 0], sizes)
    return (inside, None, of_constant)[: len(call.inputs)]


@gradient("StridedSlice")
def _strided_slice(call: Call, grad: Tensor) -> Gradients:
    x, *bounds = call.inputs
    return (call.sibling("StridedSliceGrad", shape_of(x, bounds[0].dtype), *bounds, grad),)


@gradient("StridedSliceGrad")
def _strided_slice_grad(call: Call, grad: Tensor) -> Gradients:
    return None, None, None, None, call.sibling("StridedSlice", grad, *call.inputs[1:4])


@gradient("Switch", "RefSwitch", fills=False)
def _switch(call: Call, *grads: Tensor | None) -> Gradients:
    def zeros(side: int) -> Tensor:
        """They must be dead whenever that output is."""
        if call.inputs[0].dtype is not dtypes.resource:
            return ops.zeros_like(call.outputs[side])
        dtype = next(grad.dtype for grad in grads if grad is not None)
        return raw.Switch(zeros_for(call.inputs[0], dtype), call.inputs[1])[side]

    return (raw.Merge([zeros(i) if grad is None else grad for i, grad in enumerate(grads)]).output,)


@gradient("Merge", "RefMerge")
def _merge(call: Call, grad: Tensor, _: Any) -> Gradients:
    def routed(index: int) -> Tensor:
        return raw.Switch(grad, ops.equal(call.outputs[1], index)).output_true

    return [partial(routed, index) for index in range(len(call.inputs))]
