"""GraphTensor lists of fixed length whose elements all have one shape."""

from __future__ import annotations

from ....graph.operation import GraphTensor, Operation
from ..expressions import Literal
from ..memory import Dims, UnsupportedError, View, allocate
from .scope import Handle, Items, Scope, element_type, rule, static_shape


def current_items(scope: Scope, tensor: GraphTensor) -> Items:
    handle = scope.value(tensor)
    if not isinstance(handle, Handle) or handle.version != handle.items.version:
        raise UnsupportedError("it uses a tensor list that was since written")
    return handle.items


def _array_of(scope: Scope, items: Items, dtype: str, element_shape: Dims) -> View:
    """Return a list's array. A new one is zeroed where the list was made."""
    shape = (items.length, *element_shape)
    if items.array is None:
        items.array = allocate(dtype, shape)
        scope.builder.declare_state(items.array)
        items.owner.compute(Literal(dtype, 0), items.array)
    if (items.array.dtype, items.array.shape) != (dtype, shape):
        raise UnsupportedError("its list's elements differ in type or shape")
    return items.array


@rule("TensorListReserve")
def _reserve(scope: Scope, op: Operation) -> Handle:
    return Handle(Items(scope.known(op.inputs[1]), scope.builder), 0)


@rule("TensorListFromTensor")
def _from_tensor(scope: Scope, op: Operation) -> Handle:
    array = scope.view(op.inputs[0])
    rows = scope.builder.reshape(array, [array.shape[0], array.size // array.shape[0]])
    return Handle(Items(array.shape[0], scope.builder, rows.reshaped(array.shape), 0, True), 0)


@rule("TensorListGetItem")
def _get_item(scope: Scope, op: Operation) -> View:
    items, (output,) = current_items(scope, op.inputs[0]), op.outputs
    array = _array_of(scope, items, element_type(output), static_shape(output))
    return scope.take(array, 0, scope.view(op.inputs[1]))


@rule("TensorListSetItem")
def _set_item(scope: Scope, op: Operation) -> Handle:
    items, item = current_items(scope, op.inputs[0]), scope.view(op.inputs[2])
    if items.is_shared:
        raise UnsupportedError("its list shares memory with a tensor")
    scope.builder.put(
        _array_of(scope, items, item.dtype, item.shape), scope.view(op.inputs[1]), item
    )
    items.version += 1
    return Handle(items, items.version)


@rule("TensorListStack")
def _stack(scope: Scope, op: Operation) -> View:
    items, (output,) = current_items(scope, op.inputs[0]), op.outputs
    items.is_shared = True
    if items.array is None:
        raise UnsupportedError("its list was never written")
    return _array_of(scope, items, element_type(output), items.array.shape[1:])
