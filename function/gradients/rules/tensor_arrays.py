"""Gradients of TensorArrays.

Each array has a gradient array, which sums what is written to one index. The gradient of a read
writes to it, and that of a write reads from it. The gradient of a `flow` only puts these in order.
"""

from __future__ import annotations

from ....graph import ops
from ....graph.operation import GraphTensor
from ....graph.ops import raw
from ....graph.tensor import Tensor
from ....schemas.errors import UnimplementedError
from ..registry import Call, Gradients, gradient
from ..replay import STACK_POPS, THROUGH_STACK
from ..tools import static_shape
from ..walk import walk_name


def _gradient_array(call: Call, flow: Tensor) -> tuple[Tensor, Tensor]:
    """The handle and the flow of the gradient array."""
    handle, source = call.inputs[0], walk_name()
    if isinstance(handle, GraphTensor) and handle.op.type == "TensorArrayGradV3":
        # TensorFlow gives a gradient array no gradient array, but another of the first will do.
        handle, source = handle.op.inputs[0], f"{handle.op.attrs['source']}>{source}"
    handle, flow = raw.TensorArrayGradV3(handle, flow, source=source)
    return handle, flow


def _after(flow: Tensor, grad: Tensor) -> Tensor:
    """A dynamic array stops growing once it has a gradient array, so make that one late."""
    if not isinstance(grad, GraphTensor):
        return flow
    with grad.graph.control_dependencies([grad]):
        return ops.identity(flow)


@gradient("TensorArrayReadV3", "TensorArrayGatherV3")
def _read(call: Call, grad: Tensor) -> Gradients:
    _, indices, flow = call.inputs
    handle, flow = _gradient_array(call, _after(flow, grad))
    write = raw.TensorArrayWriteV3 if call.type == "TensorArrayReadV3" else raw.TensorArrayScatterV3
    return None, None, write(handle, indices, grad, flow)


@gradient("TensorArrayConcatV3")
def _concat(call: Call, grad: Tensor, _: None) -> Gradients:
    handle, flow = _gradient_array(call, _after(call.inputs[1], grad))
    return None, raw.TensorArraySplitV3(handle, grad, call.outputs[1], flow)


@gradient("TensorArrayWriteV3", "TensorArrayScatterV3", "TensorArraySplitV3")
def _write(call: Call, grad: Tensor) -> Gradients:
    is_split = call.type == "TensorArraySplitV3"
    value = call.inputs[1 if is_split else 2]

    def of_value() -> Tensor:
        handle, dtype = _gradient_array(call, grad)[0], value.dtype.base
        if call.type == "TensorArrayWriteV3":
            return raw.TensorArrayReadV3(handle, call.inputs[1], grad, dtype=dtype)
        row = static_shape(value)[1:]
        if is_split:
            return raw.TensorArrayConcatV3(handle, grad, dtype=dtype, element_shape_except0=row)[0]
        return raw.TensorArrayGatherV3(handle, call.inputs[1], grad, dtype=dtype, element_shape=row)

    return (None, of_value, None, grad) if is_split else (None, None, of_value, grad)


@gradient(*STACK_POPS, fills=False)
def _pop(call: Call, *grads: Tensor | None) -> Gradients:
    raise UnimplementedError(THROUGH_STACK)
