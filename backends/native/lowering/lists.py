"""Tensor lists whose elements all have one shape."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable
from typing import cast

import numpy as np

from ....graph.operation import GraphTensor, Operation
from ....schemas import dtypes
from ....schemas.tensors import check_expansion
from ..expressions import Literal, Load, Node, apply
from ..memory import Dims, MisfitError, UnsupportedError, View, allocate, constant, counting
from ..sizes import any_open, is_open, minimum, same
from . import arithmetic  # noqa: F401 - Some of its rules are extended to lists.
from .counts import (
    as_count,
    as_view,
    combined,
    require_at_most,
    require_equal,
    require_within_limit,
    with_room,
)
from .handles import Capacity, Count, Handle, Items, Pattern
from .scope import RULES, Lowered, Rule, Scope, element_type, holding, rule


def reads_elements(op: Operation, tensor: GraphTensor) -> bool:
    """Of a list that may still change, a list of lists keeps only the length."""
    if op.type == "TensorListPushBack":
        return op.inputs[0] is tensor
    return op.type not in ("TensorListLength", "TensorListElementShape")


def handle_of(scope: Scope, tensor: GraphTensor) -> Handle:
    """A list whose elements may be used."""
    handle = _any_handle(scope, tensor)
    if handle.version != handle.items.version:
        raise UnsupportedError("it uses a tensor list that was since written")
    return handle


def _any_handle(scope: Scope, tensor: GraphTensor) -> Handle:
    if not isinstance(handle := scope.value(tensor), Handle):
        raise UnsupportedError("it takes a handle that is not a list's")
    return handle


def length_of(scope: Scope, handle: Handle) -> Count:
    return combined(scope, "Sub", handle.end, handle.start)


def _stated_shape(scope: Scope, tensor: GraphTensor) -> Pattern:
    sizes = scope.known(tensor)
    return None if sizes == -1 else tuple(None if size == -1 else size for size in sizes)


def _count(scope: Scope, tensor: GraphTensor) -> Count:
    return cast(int, scope.known(tensor)) if scope.is_known(tensor) else scope.view(tensor)


def merged(first: Pattern, second: Pattern) -> Pattern:
    if first is None or second is None:
        return second if first is None else first
    pairs = list(zip(first, second, strict=True))
    if not all(x is None or y is None or same(x, y) for x, y in pairs):
        raise MisfitError("the elements of its list differ in shape")
    return tuple(y if x is None else x for x, y in pairs)


def like(scope: Scope, items: Items, rows: int) -> Items:
    """Make a new list for the same kind of elements."""
    shapes = items.declared_shape, items.element_shape
    return Items(rows, items.dtype, *shapes, scope.builder, limit=items.limit)


def blank(scope: Scope, items: Items, length: Count) -> Handle:
    """Make a list whose elements are not set. Equal ops are merged, so it may have many users."""
    items = dataclasses.replace(like(scope, items, items.rows), is_shared=True, is_blank=True)
    return Handle(items, 0, length)


def zeros(scope: Scope, items: Items, dtype: str, shape: Dims) -> View:
    """Make an array that is zeroed where the list was made, and updated in place."""
    if not any_open((items.rows, *shape)):  # On numpy, unset ones cost nothing.
        check_expansion(np.dtype(dtype), (items.rows, *shape))
    array = allocate(dtype, (items.rows, *shape))
    scope.builder.declare_state(array)
    items.owner.declare_state(array)
    return items.owner.compute(Literal(dtype, 0), array)


def array_of(scope: Scope, items: Items, dtype: str, element_shape: Pattern = None) -> View:
    items.element_shape = shape = merged(items.element_shape, element_shape)
    if items.is_opaque or dtype == "variant":
        raise UnsupportedError("it needs a list of lists as a whole")
    if dtype != items.dtype or shape is None or None in shape:
        raise UnsupportedError("the type or shape of its list's elements is not settled")
    if items.is_blank:
        return constant(np.zeros((), dtype)).broadcast((items.rows, *cast(Dims, shape)))
    items.array = items.array or zeros(scope, items, dtype, cast(Dims, shape))
    return items.array


def leading_rows(scope: Scope, handle: Handle, element_shape: Pattern = None) -> View:
    """The array of a list that starts with its first row."""
    if handle.start != 0:
        raise UnsupportedError("it needs a list that an inner loop made as a whole")
    return array_of(scope, handle.items, handle.items.dtype, element_shape)


def share(scope: Scope, items: Items, tensor: View) -> None:
    """Use a tensor's rows as a list's elements, without a copy."""
    if items.array or tensor.dtype != items.dtype or not same(tensor.shape[0], items.rows):
        raise UnsupportedError("it does not fill a new list")
    items.element_shape = merged(items.element_shape, tensor.shape[1:])
    rows = scope.builder.reshape(tensor, [tensor.shape[0], tensor.size // tensor.shape[0]])
    items.array, items.is_shared = rows.reshaped(tensor.shape), True


def from_rows(scope: Scope, tensor: View, declared_shape: Pattern) -> Handle:
    items = Items(tensor.shape[0], tensor.dtype, declared_shape, declared_shape, scope.builder)
    share(scope, items, tensor)
    return Handle(items, 0, items.rows)


def copied(scope: Scope, handle: Handle, spare: int = 0, rows: int | None = None) -> Handle:
    """Copy a list's first `rows` rows, and add some that are not set."""
    rows = handle.items.rows if rows is None else rows
    items = like(scope, handle.items, rows + spare)
    if not handle.items.is_blank:
        original = leading_rows(scope, handle)
        items.array = array = allocate(original.dtype, (items.rows, *original.shape[1:]))
        scope.builder.declare_state(array)
        if rows != 0:
            scope.builder.copy(original.sliced(0, 0, rows), array.sliced(0, 0, rows))
        if spare != 0:
            scope.builder.compute(Literal(array.dtype, 0), array.sliced(0, rows, spare))
    return Handle(items, 0, handle.end)


def is_last_use(scope: Scope, op: Operation, tensor: GraphTensor) -> bool:
    """Whether nothing after this operation reads a list's elements."""
    others = (x for x in tensor.consumers if x is not op and reads_elements(x, tensor))
    is_read_later = any(x in scope.pending for x in others)
    return not (is_read_later or tensor in scope.outputs or op.inputs.count(tensor) > 1)


def writable(scope: Scope, op: Operation, tensor: GraphTensor) -> Handle:
    """A list that may be updated in place: a copy, if others may read the original."""
    handle = handle_of(scope, tensor)
    is_free = not handle.items.is_shared and is_last_use(scope, op, tensor)
    return handle if is_free else copied(scope, handle)


def growable(scope: Scope, op: Operation, tensor: GraphTensor) -> Handle:
    """A list that a loop may lengthen in place."""
    handle = handle_of(scope, tensor)
    if handle.items.capacity and not handle.items.is_shared and is_last_use(scope, op, tensor):
        return handle
    capacity = scope.new_capacity()
    handle = copied(scope, handle, capacity.rows)
    handle.items.capacity = capacity
    return handle


def _written(scope: Scope, handle: Handle, index: View, item: View, end: Count) -> Handle:
    items = handle.items
    scope.builder.put(array_of(scope, items, item.dtype, item.shape), index, item, None)
    items.version += 1
    return Handle(items, items.version, end)


def _extended(scope: Scope, op: Operation, index: Count, item: View) -> Handle:
    """Set an element that is in the list or just past its end."""
    handle = handle_of(scope, op.inputs[0])
    require_at_most(scope, index, handle.end)
    capacity: Capacity | None = handle.items.capacity
    if capacity and not handle.items.is_shared and is_last_use(scope, op, op.inputs[0]):
        index = with_room(scope, capacity, index, 1)
    else:
        handle = copied(scope, handle, 1)
    end = combined(scope, "Maximum", handle.end, combined(scope, "Add", index, 1))
    return _written(scope, handle, as_view(index), item, end)


def _resized(scope: Scope, handle: Handle, length: Count) -> Handle:
    require_at_most(scope, 0, length)
    if isinstance(length, View) or isinstance(handle.end, View) or length <= handle.end:
        require_at_most(scope, length, length_of(scope, handle))
        return handle._replace(end=combined(scope, "Add", length, handle.start))
    return copied(scope, handle, length - handle.end, handle.end)._replace(end=length)


def _checked_index(scope: Scope, handle: Handle, tensor: GraphTensor) -> View:
    """Find an element's row. A copy checks an index only against the array's own rows."""
    index = scope.view(tensor).reshaped(())
    if handle.end == handle.items.rows and handle.start == 0:
        return index
    require_at_most(scope, 0, index)
    require_at_most(scope, index, combined(scope, "Sub", length_of(scope, handle), 1))
    return as_view(combined(scope, "Add", index, handle.start))


def _element(scope: Scope, op: Operation, handle: Handle, row: View) -> Lowered:
    items, stated = handle.items, _stated_shape(scope, op.inputs[-1])
    if items.dtype != op.attrs["element_dtype"].name:
        raise UnsupportedError("its list holds another type")
    if items.recall:
        merged(items.element_shape, stated)
        return cast(Lowered, items.recall(scope, row))
    array = array_of(scope, items, items.dtype, stated)
    if handle.end == items.rows:
        return scope.take(array, 0, row)
    return scope.builder.take(array, 0, row)  # No product may be hoisted over the spare rows.


def _is_only_added(scope: Scope, tensor: GraphTensor) -> bool:
    return tensor not in scope.outputs and all(op.type == "AddN" for op in tensor.consumers)


@rule("EmptyTensorList", "TensorListReserve")
def _new(scope: Scope, op: Operation) -> Handle:
    shape = _stated_shape(scope, op.inputs[0])
    items = Items(1, op.attrs["element_dtype"].name, shape, shape, scope.builder)
    if op.type == "EmptyTensorList":
        items.limit = as_count(scope.view(op.inputs[1]))
        return blank(scope, items, 0)
    require_at_most(scope, 0, length := _count(scope, op.inputs[1]))
    if isinstance(length, View):
        capacity = scope.new_capacity()
        items.rows, length = capacity.rows, with_room(scope, capacity, length, 0)
        require_at_most(scope, length, items.rows)
    elif length > 0:
        items.rows = length
    return blank(scope, items, length)


@rule("TensorListFromTensor")
def _from_tensor(scope: Scope, op: Operation) -> Handle:
    return from_rows(scope, scope.view(op.inputs[0]), _stated_shape(scope, op.inputs[1]))


@rule("TensorListScatterIntoExistingList")
def _scatter(scope: Scope, op: Operation) -> Handle:
    handle, rows = handle_of(scope, op.inputs[0]), scope.view(op.inputs[1])
    require_in_order(scope, rows.shape[0], op.inputs[2])
    require_at_most(scope, length_of(scope, handle), rows.shape[0])
    items = like(scope, handle.items, rows.shape[0])
    share(scope, items, rows)
    return Handle(items, 0, items.rows)


def require_in_order(scope: Scope, count: int, indices: GraphTensor) -> None:
    """Demand that indices are the numbers below `count`."""
    view = scope.view(indices)
    if view.rank != 1 or not same(view.size, count):
        is_in_order = False
    elif is_open(view.size):
        every = counting(view.size)
        is_in_order = (view.buffer.contents, *view[1:]) == (every.buffer.contents, *every[1:])
    else:
        is_in_order = scope.known(indices) == [*range(count)]
    if not is_in_order:
        raise UnsupportedError("it does not cover its array in order")


@rule("TensorListGetItem")
def _get_item(scope: Scope, op: Operation) -> Lowered:
    handle = handle_of(scope, op.inputs[0])
    return _element(scope, op, handle, _checked_index(scope, handle, op.inputs[1]))


@rule("TensorListSetItem")
def _set_item(scope: Scope, op: Operation) -> Handle:
    handle, item = handle_of(scope, op.inputs[0]), scope.view(op.inputs[2])
    if not handle.items.is_blank:  # A copy of it will need the shape.
        handle.items.element_shape = merged(handle.items.element_shape, item.shape)
    if op.attrs["resize_if_index_out_of_bounds"]:
        index = as_count(scope.view(op.inputs[1]))
        if isinstance(index, View) or isinstance(handle.end, View):
            return _extended(scope, op, index, item)
        if index >= handle.end:
            handle = _resized(scope, handle, index + 1)
            return _written(scope, handle, as_view(index), item, handle.end)
    row = _checked_index(scope, handle, op.inputs[1])
    if handle.items.is_blank and _is_only_added(scope, op.outputs[0]):  # The gradient of a read.
        array_of(scope, blank(scope, handle.items, 0).items, item.dtype, item.shape)  # It must fit.
        return handle._replace(addends=((row, item),))
    return _written(scope, writable(scope, op, op.inputs[0]), row, item, handle.end)


@rule("TensorListPushBack")
def _push(scope: Scope, op: Operation) -> Handle:
    end = handle_of(scope, op.inputs[0]).end
    handle = _extended(scope, op, end, scope.view(op.inputs[1]))
    require_within_limit(scope, handle.end, handle.items.limit)
    return handle


@rule("TensorListPopBack")
def _pop(scope: Scope, op: Operation) -> list[Lowered]:
    handle = handle_of(scope, op.inputs[0])
    require_at_most(scope, handle.start, last := combined(scope, "Sub", handle.end, 1))
    return [handle._replace(end=last), _element(scope, op, handle, as_view(last))]


@rule("TensorListResize")
def _resize(scope: Scope, op: Operation) -> Handle:
    return _resized(scope, handle_of(scope, op.inputs[0]), _count(scope, op.inputs[1]))


@rule("TensorListStack", "TensorListGather")
def _stack(scope: Scope, op: Operation) -> View:
    handle = handle_of(scope, op.inputs[0])
    if isinstance(handle.end, View):
        raise UnsupportedError("the length of its list depends on the data")
    if not same(handle.end, handle.end if (n := op.attrs.get("num_elements", -1)) == -1 else n):
        raise MisfitError("its list has another length")
    if handle.items.dtype != element_type(op.outputs[0]):
        raise UnsupportedError("its list holds another type")
    rows = leading_rows(scope, handle, _stated_shape(scope, op.inputs[-1])).sliced(0, 0, handle.end)
    if op.type == "TensorListGather":
        indices = scope.view(op.inputs[1])
        return scope.take(rows, 0, scope.builder.reshape(indices, [indices.size]))
    handle.items.is_shared = True
    return rows


@rule("TensorListLength", "TensorArraySizeV3")
def _length(scope: Scope, op: Operation) -> View:
    return as_view(length_of(scope, _any_handle(scope, op.inputs[0])))


@rule("TensorListElementShape")
def _element_shape(scope: Scope, op: Operation) -> Lowered | list[Lowered]:
    shape = _any_handle(scope, op.inputs[0]).items.declared_shape
    if shape == ():
        scope.empty[op.outputs[0]] = np.empty(0, object)
        return []
    sizes = [-1 if size is None else size for size in shape or [None]]
    return holding(sizes, () if shape is None else [len(sizes)], op.outputs[0].dtype.name)


def _for_lists(op_type: str) -> Callable[[Rule], Rule]:
    """Register a rule for the lists that an op on tensors also takes."""
    for_tensors = RULES[op_type]

    def register(for_lists: Rule) -> Rule:
        def either(scope: Scope, op: Operation) -> Lowered | list[Lowered]:
            return (for_lists if op.outputs[0].dtype is dtypes.variant else for_tensors)(scope, op)

        return rule(op_type)(either)

    return register


@_for_lists("ZerosLike")
def _zeros_like(scope: Scope, op: Operation) -> Handle:
    handle = _any_handle(scope, op.inputs[0])
    return blank(scope, handle.items, length_of(scope, handle))


@_for_lists("AddN")
def _add(scope: Scope, op: Operation) -> Handle:
    handles = [handle_of(scope, tensor) for tensor in op.inputs]
    lengths = [length_of(scope, handle) for handle in handles]
    for handle, length in zip(handles, lengths, strict=True):
        if handle.items.dtype != handles[0].items.dtype or handle.items.dtype in (
            "variant",
            "bool",
        ):
            raise UnsupportedError("its lists do not hold numbers of one type")
        require_equal(scope, length, lengths[0])
    addends = tuple(addend for handle in handles for addend in handle.addends)
    dense = [x for x, handle in zip(op.inputs, handles, strict=True) if not handle.items.is_blank]
    if not dense and (not addends or _is_only_added(scope, op.outputs[0])):
        return handles[0]._replace(addends=addends)
    if len(dense) > 1:
        total = _sum(scope, [handle_of(scope, tensor) for tensor in dense])
    else:
        total = writable(scope, op, (dense or op.inputs)[0])
    for index, item in addends:
        old = scope.builder.take(array_of(scope, total.items, item.dtype, item.shape), 0, index)
        new = scope.builder.compute(
            apply("Add", Load(old), Load(item)), allocate(item.dtype, item.shape)
        )
        total = _written(scope, total, index, new, total.end)
    return total


def _sum(scope: Scope, handles: list[Handle]) -> Handle:
    shape = functools.reduce(merged, (handle.items.element_shape for handle in handles))
    arrays = [leading_rows(scope, handle, shape) for handle in handles]
    items = like(scope, handles[0].items, functools.reduce(minimum, (x.shape[0] for x in arrays)))
    terms: list[Node] = [Load(array.sliced(0, 0, items.rows)) for array in arrays]
    items.array = allocate(items.dtype, (items.rows, *arrays[0].shape[1:]))
    scope.builder.declare_state(items.array)
    scope.builder.compute(functools.reduce(functools.partial(apply, "Add"), terms), items.array)
    return Handle(items, 0, handles[0].end)
