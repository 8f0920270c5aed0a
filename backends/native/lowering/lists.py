"""Tensor lists and TensorArrays of fixed length, whose elements all have one shape."""

from __future__ import annotations

from typing import cast

import numpy as np

from ....graph.operation import GraphTensor, Operation
from ....schemas.tensors import check_expansion
from ..expressions import Literal
from ..kernels.indexed import Marks
from ..memory import Dims, MisfitError, UnsupportedError, View, allocate, constant, counting
from ..sizes import any_open, is_open, same
from .scope import Handle, Items, Lowered, Pattern, Scope, element_type, holding, rule

_WRITTEN, _READ = 1, 2


def _items(scope: Scope, tensor: GraphTensor) -> Items:
    handle = scope.value(tensor)
    if not isinstance(handle, Handle) or handle.version != handle.items.version:
        raise UnsupportedError("it uses a tensor list that was since written")
    return handle.items


def _new_items(scope: Scope, length: int, dtype: str, element_shape: Pattern) -> Items:
    if length < 1:
        raise MisfitError("its list is empty")
    return Items(length, dtype, element_shape, scope.builder)


def _stated_shape(scope: Scope, tensor: GraphTensor) -> Pattern:
    sizes = scope.known(tensor)
    return None if sizes == -1 else tuple(None if size == -1 else size for size in sizes)


def _merged(first: Pattern, second: Pattern) -> Pattern:
    if first is None or second is None:
        return second if first is None else first
    pairs = list(zip(first, second, strict=True))
    if not all(x is None or y is None or same(x, y) for x, y in pairs):
        raise MisfitError("the elements of its list differ in shape")
    return tuple(y if x is None else x for x, y in pairs)


def _zeros(scope: Scope, items: Items, dtype: str, shape: Dims) -> View:
    """Make an array that is zeroed where the list was made, and updated in place."""
    if not any_open((items.length, *shape)):  # On numpy, unset ones cost nothing.
        check_expansion(np.dtype(dtype), (items.length, *shape))
    array = allocate(dtype, (items.length, *shape))
    scope.builder.declare_state(array)
    items.owner.declare_state(array)
    return items.owner.compute(Literal(dtype, 0), array)


def _array(scope: Scope, items: Items, dtype: str, element_shape: Pattern) -> View:
    items.element_shape = shape = _merged(items.element_shape, element_shape)
    if dtype != items.dtype or shape is None or None in shape:
        raise UnsupportedError("the type or shape of its list's elements is not settled")
    items.array = items.array or _zeros(scope, items, dtype, cast(Dims, shape))
    return items.array


def _share(scope: Scope, items: Items, tensor: View) -> None:
    """Use a tensor's rows as a list's elements, without a copy."""
    if items.array or tensor.dtype != items.dtype or not same(tensor.shape[0], items.length):
        raise UnsupportedError("it does not fill a new list")
    items.element_shape = _merged(items.element_shape, tensor.shape[1:])
    rows = scope.builder.reshape(tensor, [tensor.shape[0], tensor.size // tensor.shape[0]])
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
    scope.builder.put(_array(scope, items, item.dtype, item.shape), index, item, marks)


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
    if op.attrs["num_elements"] != -1 and not same(op.attrs["num_elements"], items.length):
        raise MisfitError("its list has another length")
    items.is_shared = True
    return _array(scope, items, element_type(op.outputs[0]), shape)


@rule("TensorListLength", "TensorArraySizeV3")
def _length(scope: Scope, op: Operation) -> View:
    return holding([_items(scope, op.inputs[0]).length], (), "int32")


def _flow() -> View:
    return constant(np.zeros((), np.float32))


def _marks(scope: Scope, items: Items, forbidden: int, added: int) -> Marks:
    """A TensorArray's element may be written only once, before any read, and perhaps read once."""
    items.marks = items.marks or _zeros(scope, items, "int32", ())
    return Marks(items.marks, forbidden, added)


def _require_every_index(scope: Scope, items: Items, indices: GraphTensor) -> None:
    view = scope.view(indices)
    if not same(view.size, items.length):
        is_in_order = False
    elif is_open(view.size):
        every = counting(view.size)
        is_in_order = (view.buffer.contents, *view[1:]) == (every.buffer.contents, *every[1:])
    else:
        is_in_order = scope.known(indices) == [*range(items.length)]
    if not is_in_order:
        raise UnsupportedError("it does not cover its array in order")


@rule("TensorArrayV3")
def _tensor_array(scope: Scope, op: Operation) -> list[Lowered]:
    if op.attrs["dynamic_size"]:
        raise UnsupportedError("its array may grow")
    dtype, shape = op.attrs["dtype"].name, op.attrs["element_shape"]
    items = _new_items(scope, scope.known(op.inputs[0]), dtype, shape.dims)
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
    shape = op.attrs["element_shape"].dims if "element_shape" in op.attrs else None
    array = _array(scope, items, element_type(op.outputs[0]), shape)
    marks = _marks(scope, items, _READ * items.is_read_once, _READ)
    if not (items.is_shared or items.has_stated_shape):  # Else an unwritten element is zeros.
        marks = marks._replace(required=_WRITTEN)
    return scope.take(array, 0, scope.view(op.inputs[1]), marks)
