"""Tensor lists and TensorArrays of fixed length, whose elements all have one shape."""

from __future__ import annotations

import numpy as np

from ....graph.operation import GraphTensor, Operation
from ....schemas.shapes import Shape
from ....schemas.tensors import check_expansion
from ..expressions import Literal
from ..kernels.indexed import Marks
from ..memory import Dims, UnsupportedError, View, allocate, constant
from .scope import Handle, Items, Lowered, Scope, element_type, rule

_WRITTEN, _READ = 1, 2


def _items(scope: Scope, tensor: GraphTensor) -> Items:
    handle = scope.value(tensor)
    if not isinstance(handle, Handle) or handle.version != handle.items.version:
        raise UnsupportedError("it uses a tensor list that was since written")
    return handle.items


def _new_items(scope: Scope, length: int, dtype: str, element_shape: Shape) -> Items:
    if length < 1:
        raise UnsupportedError("its list is empty")
    return Items(length, dtype, element_shape, scope.builder)


def _stated_shape(scope: Scope, tensor: GraphTensor) -> Shape:
    sizes = scope.known(tensor)
    return Shape(None if sizes == -1 else sizes)


def _zeros(scope: Scope, items: Items, dtype: str, shape: Dims) -> View:
    """Make an array that is zeroed where the list was made, and updated in place."""
    check_expansion(np.dtype(dtype), (items.length, *shape))  # On numpy, unset ones cost nothing.
    array = allocate(dtype, (items.length, *shape))
    scope.builder.declare_state(array)
    items.owner.declare_state(array)
    return items.owner.compute(Literal(dtype, 0), array)


def _array(scope: Scope, items: Items, dtype: str, element_shape: Shape) -> View:
    items.element_shape = items.element_shape.merge_with(element_shape)
    if dtype != items.dtype or not items.element_shape.is_fully_defined:
        raise UnsupportedError("the type or shape of its list's elements is not settled")
    items.array = items.array or _zeros(scope, items, dtype, items.element_shape.sizes)
    return items.array


def _share(scope: Scope, items: Items, tensor: View) -> None:
    """Let a tensor's rows be the elements."""
    if items.array or (tensor.dtype, tensor.shape[0]) != (items.dtype, items.length):
        raise UnsupportedError("it does not fill a new list")
    items.element_shape = items.element_shape.merge_with(tensor.shape[1:])
    rows = scope.builder.reshape(tensor, [items.length, tensor.size // items.length])
    items.array, items.is_shared = rows.reshaped(tensor.shape), True


def writable(scope: Scope, tensor: GraphTensor) -> Handle:
    """A tensor list that may be updated in place: a copy, if others may read the original."""
    items = _items(scope, tensor)
    if items.is_shared:
        original, items = (
            items.array,
            _new_items(scope, items.length, items.dtype, items.element_shape),
        )
        if original:
            items.array = allocate(original.dtype, original.shape)
            scope.builder.declare_state(items.array)
            scope.builder.copy(original, items.array)
    return Handle(items, items.version)


def _write(scope: Scope, op: Operation, items: Items, marks: Marks | None = None) -> None:
    index, item = map(scope.view, op.inputs[1:3])
    if items.is_shared:
        raise UnsupportedError("its array is already full")
    scope.builder.put(_array(scope, items, item.dtype, Shape(item.shape)), index, item, marks)


@rule("TensorListReserve")
def _reserve(scope: Scope, op: Operation) -> Handle:
    dtype, shape = op.attrs["element_dtype"].name, _stated_shape(scope, op.inputs[0])
    items = _new_items(scope, scope.known(op.inputs[1]), dtype, shape)
    items.is_shared = True  # Equal ops are merged, so several loops may start from this one.
    return Handle(items, 0)


@rule("TensorListFromTensor")
def _from_tensor(scope: Scope, op: Operation) -> Handle:
    tensor = scope.view(op.inputs[0])
    items = _new_items(scope, tensor.shape[0], tensor.dtype, _stated_shape(scope, op.inputs[1]))
    _share(scope, items, tensor)
    return Handle(items, 0)


@rule("TensorListGetItem")
def _get_item(scope: Scope, op: Operation) -> View:
    items, shape = _items(scope, op.inputs[0]), _stated_shape(scope, op.inputs[2])
    array = _array(scope, items, element_type(op.outputs[0]), shape)
    return scope.take(array, 0, scope.view(op.inputs[1]))


@rule("TensorListSetItem")
def _set_item(scope: Scope, op: Operation) -> Handle:
    items = writable(scope, op.inputs[0]).items
    _write(scope, op, items)
    items.version += 1
    return Handle(items, items.version)


@rule("TensorListStack")
def _stack(scope: Scope, op: Operation) -> View:
    items, shape = _items(scope, op.inputs[0]), _stated_shape(scope, op.inputs[1])
    items.is_shared = True
    return _array(scope, items, element_type(op.outputs[0]), shape)


@rule("TensorListLength", "TensorArraySizeV3")
def _length(scope: Scope, op: Operation) -> View:
    return constant(np.array(_items(scope, op.inputs[0]).length, np.int32))


def _flow() -> View:
    return constant(np.zeros((), np.float32))


def _marks(scope: Scope, items: Items, forbidden: int, added: int) -> Marks:
    """A TensorArray's element may be written only once, before any read, and perhaps read once."""
    items.marks = items.marks or _zeros(scope, items, "int32", ())
    return Marks(items.marks, forbidden, added)


def _require_every_index(scope: Scope, items: Items, indices: GraphTensor) -> None:
    if scope.view(indices).size != items.length or scope.known(indices) != [*range(items.length)]:
        raise UnsupportedError("it does not cover its array in order")


@rule("TensorArrayV3")
def _tensor_array(scope: Scope, op: Operation) -> list[Lowered]:
    if op.attrs["dynamic_size"]:
        raise UnsupportedError("its array may grow")
    dtype, shape = op.attrs["dtype"].name, op.attrs["element_shape"]
    items = _new_items(scope, scope.known(op.inputs[0]), dtype, shape)
    items.is_read_once = op.attrs["clear_after_read"]
    items.has_stated_shape = shape.is_fully_defined
    return [Handle(items, 0), _flow()]


@rule("TensorArrayScatterV3")
def _scatter(scope: Scope, op: Operation) -> View:
    items = _items(scope, op.inputs[0])
    _require_every_index(scope, items, op.inputs[1])
    if scope.builder is not items.owner:
        raise UnsupportedError("it may fill its array more than once")
    _share(scope, items, scope.view(op.inputs[2]))
    return _flow()


@rule("TensorArrayWriteV3")
def _write_once(scope: Scope, op: Operation) -> View:
    items = _items(scope, op.inputs[0])
    _write(scope, op, items, _marks(scope, items, _WRITTEN | _READ, _WRITTEN))
    return _flow()


@rule("TensorArrayReadV3", "TensorArrayGatherV3")
def _read(scope: Scope, op: Operation) -> View:
    items = _items(scope, op.inputs[0])
    if op.type == "TensorArrayGatherV3":
        _require_every_index(scope, items, op.inputs[1])
    shape = op.attrs.get("element_shape", Shape(None))
    array = _array(scope, items, element_type(op.outputs[0]), shape)
    marks = _marks(scope, items, _READ * items.is_read_once, _READ)
    if not (items.is_shared or items.has_stated_shape):  # Else an unwritten element is zeros.
        marks = marks._replace(required=_WRITTEN)
    return scope.take(array, 0, scope.view(op.inputs[1]), marks)
