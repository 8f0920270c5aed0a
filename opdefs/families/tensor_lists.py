"""Tensor lists. The fact about a list has the fact about its elements as its contents."""

from __future__ import annotations

import itertools

import numpy as np

from ...schemas.arrays import boxed
from ...schemas.dtypes import Array, DType, variant
from ...schemas.errors import InvalidArgumentError, ShapeError
from ...schemas.shapes import SCALAR, UNKNOWN, Shape, merge_dims
from ..facts import Fact
from ..kernels import kernel
from ..rules import shape_rule
from ..trie import Trie
from ..variants import (
    Rows,
    TensorList,
    check_unset,
    held,
    rows,
    settled_shape,
    stacked,
    stated_zeros,
    zeros,
)

_ELEMENT_SHAPES = "shapes for the elements"


def _list_fact(dtype: DType, element_shape: Shape) -> Fact:
    return Fact(variant, SCALAR, (Fact(dtype, element_shape),))


def _stated_shape(sizes: Fact) -> Shape:
    """An element shape as an input: -1 is an unknown size or, as a scalar, an unknown rank."""
    if sizes.shape.with_rank_at_most(1, "an element shape").rank == 1:
        return Shape(sizes.elements())
    if sizes.shape.rank == 0 and sizes.scalar() not in (None, -1):
        raise ShapeError(f"needs -1 or a vector as the element shape, but got {sizes.scalar()}")
    return UNKNOWN


def _shape_in(sizes: Array) -> Shape:
    return Shape(sizes.tolist()) if sizes.ndim else UNKNOWN


def _element(handle: Fact, dtype: DType) -> Fact:
    handle.shape.with_rank(0, "a list")
    if len(handle.contents) != 1:
        return Fact(dtype, UNKNOWN)
    if handle.contents[0].dtype is not dtype:
        raise InvalidArgumentError(f"the list holds {handle.contents[0].dtype}, not {dtype}")
    return handle.contents[0]


def _read_shape(handle: Fact, stated: Fact, dtype: DType) -> Shape:
    """The shape of an element, from what the list and the op that reads it each say."""
    return _element(handle, dtype).shape.merge_with(_stated_shape(stated), _ELEMENT_SHAPES)


def _list_in(handle: Array, dtype: DType) -> TensorList:
    items = held(handle, TensorList)
    if items.dtype is not dtype:
        raise InvalidArgumentError(f"the list holds {items.dtype}, not {dtype}")
    return items


def _check_fits(items: TensorList, shape: tuple[int, ...]) -> None:
    if shape != items.element_shape.dims and not items.element_shape.is_compatible_with(shape):
        raise ShapeError(f"cannot put shape {Shape(shape)} in a list of {items.element_shape}")


def _out_of_range(index: int, length: int) -> InvalidArgumentError:
    return InvalidArgumentError(f"index {index} is out of range for a list of {length} elements")


def _count(value: Array) -> int:
    if value < 0:
        raise InvalidArgumentError(f"cannot make a list of {value} elements")
    return int(value)


def _declared(items: TensorList, stated: Array) -> Shape:
    return items.element_shape.merge_with(_shape_in(stated), _ELEMENT_SHAPES)


@shape_rule("EmptyTensorList", "TensorListReserve")
def _new_list_shape(element_shape: Fact, count: Fact, *, element_dtype: DType) -> Fact:
    count.shape.with_rank(0, "a number of elements")
    return _list_fact(element_dtype, _stated_shape(element_shape))


@kernel("EmptyTensorList")
def _empty(element_shape: Array, capacity: Array, *, element_dtype: DType) -> Array:
    return boxed(TensorList(element_dtype, _shape_in(element_shape), Trie(), 0, int(capacity)))


@kernel("TensorListReserve")
def _reserve(element_shape: Array, count: Array, *, element_dtype: DType) -> Array:
    return boxed(TensorList(element_dtype, _shape_in(element_shape), Trie(), _count(count)))


@shape_rule("TensorListFromTensor")
def _from_tensor_shape(tensor: Fact, element_shape: Fact, *, element_dtype: DType) -> Fact:
    stated = _stated_shape(element_shape)
    stated.merge_with(tensor.shape.with_rank_at_least(1, "a tensor")[1:], _ELEMENT_SHAPES)
    return _list_fact(element_dtype, stated)


@kernel("TensorListFromTensor")
def _from_tensor(tensor: Array, element_shape: Array, *, element_dtype: DType) -> Array:
    return boxed(TensorList(element_dtype, _shape_in(element_shape), Rows(tensor), len(tensor)))


@shape_rule("TensorListLength")
def _length_shape(handle: Fact) -> Shape:
    return handle.shape.with_rank(0, "a list")


@kernel("TensorListLength")
def _length(handle: Array) -> Array:
    return np.array(held(handle, TensorList).length, np.int32)


@shape_rule("TensorListElementShape")
def _element_shape_shape(handle: Fact) -> Shape:
    handle.shape.with_rank(0, "a list")
    rank = handle.contents[0].shape.rank if handle.contents else None
    return UNKNOWN if rank is None else Shape([rank])


@kernel("TensorListElementShape")
def _element_shape(handle: Array, *, shape_type: DType) -> Array:
    dims = held(handle, TensorList).element_shape.dims
    return np.array(
        -1 if dims is None else [-1 if n is None else n for n in dims], shape_type.numpy
    )


@shape_rule("TensorListResize")
def _resize_shape(handle: Fact, size: Fact) -> Fact:
    size.shape.with_rank(0, "a size")
    return Fact(variant, handle.shape.with_rank(0, "a list"), handle.contents)


@kernel("TensorListResize")
def _resize(handle: Array, size: Array) -> Array:
    items, length = held(handle, TensorList), _count(size)
    if length >= items.length:
        return boxed(items.holding(items.elements, length))
    kept = (pair for pair in items.elements.items() if pair[0] < length)
    return boxed(items.holding(Trie(), length).with_items(kept))


@shape_rule("TensorListPushBack")
def _push_shape(handle: Fact, item: Fact, *, element_dtype: DType) -> Fact:
    element = _element(handle, element_dtype)
    element.shape.merge_with(item.shape, _ELEMENT_SHAPES)
    return Fact(variant, SCALAR, (element,))


@kernel("TensorListPushBack")
def _push(handle: Array, item: Array, *, element_dtype: DType) -> Array:
    items = _list_in(handle, element_dtype)
    _check_fits(items, item.shape)
    if items.capacity != -1 and items.length >= items.capacity:
        raise InvalidArgumentError(f"the list is full: it may hold {items.capacity} elements")
    return boxed(items.holding(items.elements.with_item(items.length, item), items.length + 1))


@shape_rule("TensorListPushBackBatch")
def _push_batch_shape(handles: Fact, tensor: Fact) -> Fact:
    batch = tensor.shape.with_rank_at_least(1, "a tensor")[0]
    count = merge_dims(handles.shape.with_rank(1, "lists")[0], batch, "numbers of lists and rows")
    return Fact(variant, Shape([count]), handles.contents)


@kernel("TensorListPushBackBatch")
def _push_batch(handles: Array, tensor: Array, *, element_dtype: DType) -> Array:
    pairs = zip(rows(handles), rows(tensor), strict=True)
    pushed = [_push(handle, item, element_dtype=element_dtype) for handle, item in pairs]
    return stacked(enumerate(pushed), handles.shape, variant)


@shape_rule("TensorListPopBack")
def _pop_shapes(handle: Fact, element_shape: Fact, *, element_dtype: DType) -> tuple[Fact, Fact]:
    element = _element(handle, element_dtype)
    _stated_shape(element_shape)
    return Fact(variant, SCALAR, (element,)), element


@kernel("TensorListPopBack")
def _pop(handle: Array, element_shape: Array, *, element_dtype: DType) -> tuple[Array, Array]:
    items = _list_in(handle, element_dtype)
    if (last := items.length - 1) < 0:
        raise InvalidArgumentError("cannot pop from an empty list")
    if (item := items.elements.get(last)) is None:
        item = stated_zeros(settled_shape(_declared(items, element_shape), ()), element_dtype)
    return boxed(items.holding(items.elements.with_item(last, None), last)), item


@shape_rule("TensorListGetItem")
def _item_shape(handle: Fact, index: Fact, element_shape: Fact, *, element_dtype: DType) -> Shape:
    if index.shape.size not in (None, 1):
        raise ShapeError(f"needs one index, but got shape {index.shape}")
    return _read_shape(handle, element_shape, element_dtype)


@kernel("TensorListGetItem")
def _get_item(handle: Array, index: Array, element_shape: Array, *, element_dtype: DType) -> Array:
    items, position = _list_in(handle, element_dtype), index.item()
    if not 0 <= position < items.length:
        raise _out_of_range(position, items.length)
    if (item := items.elements.get(position)) is not None:
        return item
    shape = _declared(items, element_shape)
    seen = () if shape.is_fully_defined else (other.shape for other in items.elements)
    return stated_zeros(settled_shape(shape, seen), element_dtype)


@shape_rule("TensorListSetItem")
def _set_item_shape(handle: Fact, index: Fact, item: Fact, *, element_dtype: DType) -> Fact:
    index.shape.with_rank(0, "an index")
    return _push_shape(handle, item, element_dtype=element_dtype)


@kernel("TensorListSetItem")
def _set_item(
    handle: Array,
    index: Array,
    item: Array,
    *,
    element_dtype: DType,
    resize_if_index_out_of_bounds: bool,
) -> Array:
    items, position = _list_in(handle, element_dtype), index.item()
    _check_fits(items, item.shape)
    if position < 0 or (position >= items.length and not resize_if_index_out_of_bounds):
        raise _out_of_range(position, items.length)
    length = max(items.length, position + 1)
    return boxed(items.holding(items.elements.with_item(position, item), length))


@shape_rule("TensorListStack")
def _stack_shape(
    handle: Fact, element_shape: Fact, *, element_dtype: DType, num_elements: int
) -> Shape:
    return Shape([num_elements]) + _read_shape(handle, element_shape, element_dtype)


@kernel("TensorListStack")
def _stack(
    handle: Array, element_shape: Array, *, element_dtype: DType, num_elements: int
) -> Array:
    items = _list_in(handle, element_dtype)
    if num_elements not in (-1, items.length):
        raise ShapeError(f"expects {num_elements} elements, but the list has {items.length}")
    return items.as_array(_declared(items, element_shape))


@shape_rule("TensorListGather")
def _gather_shape(
    handle: Fact, indices: Fact, element_shape: Fact, *, element_dtype: DType
) -> Shape:
    count = -1 if indices.shape.size is None else indices.shape.size
    return _stack_shape(handle, element_shape, element_dtype=element_dtype, num_elements=count)


@kernel("TensorListGather")
def _gather(handle: Array, indices: Array, element_shape: Array, *, element_dtype: DType) -> Array:
    items = _list_in(handle, element_dtype)
    chosen = map(items.elements.get, _positions(indices, items.length))
    present = [(row, item) for row, item in enumerate(chosen) if item is not None]
    shape = settled_shape(_declared(items, element_shape), [item.shape for _, item in present])
    return stacked(present, (indices.size, *shape), element_dtype)


def _positions(indices: Array, length: int, *, may_grow: bool = False) -> list[int]:
    positions = indices.ravel().tolist()
    for position in positions:
        if position < 0 or (position >= length and not may_grow):
            raise _out_of_range(position, length)
    return positions


def scattered_row_shape(tensor: Fact, indices: Fact) -> Shape:
    shape = tensor.shape.with_rank_at_least(1, "a tensor")
    merge_dims(shape[0], indices.shape.with_rank(1, "indices")[0], "numbers of rows and indices")
    return shape[1:]


@shape_rule("TensorListScatter", "TensorListScatterV2")
def _scatter_shape(
    tensor: Fact, indices: Fact, element_shape: Fact, *count: Fact, element_dtype: DType
) -> Fact:
    scattered_row_shape(tensor, indices)
    if count:
        count[0].shape.with_rank(0, "a number of elements")
    return _from_tensor_shape(tensor, element_shape, element_dtype=element_dtype)


@kernel("TensorListScatter", "TensorListScatterV2")
def _scatter(
    tensor: Array, indices: Array, element_shape: Array, *count: Array, element_dtype: DType
) -> Array:
    is_sized = bool(count and count[0] != -1)
    length = _count(count[0]) if is_sized else 0
    positions = _positions(indices, length, may_grow=not is_sized)
    items = TensorList(element_dtype, _shape_in(element_shape), Trie(), length)
    return boxed(items.with_items(zip(positions, rows(tensor), strict=True)))


@shape_rule("TensorListScatterIntoExistingList")
def _scatter_into_shape(handle: Fact, tensor: Fact, indices: Fact, *, element_dtype: DType) -> Fact:
    row = Fact(element_dtype, scattered_row_shape(tensor, indices))
    return _push_shape(handle, row, element_dtype=element_dtype)


@kernel("TensorListScatterIntoExistingList")
def _scatter_into(handle: Array, tensor: Array, indices: Array, *, element_dtype: DType) -> Array:
    items = _list_in(handle, element_dtype)
    _check_fits(items, tensor.shape[1:])
    positions = _positions(indices, items.length, may_grow=True)
    return boxed(items.with_items(zip(positions, rows(tensor), strict=True)))


@shape_rule("TensorListSplit")
def _split_shape(tensor: Fact, element_shape: Fact, lengths: Fact, *, element_dtype: DType) -> Fact:
    lengths.shape.with_rank(1, "lengths")
    stated = _stated_shape(element_shape).with_rank_at_least(1, "elements")
    stated[1:].merge_with(tensor.shape.with_rank_at_least(1, "a tensor")[1:], _ELEMENT_SHAPES)
    return _list_fact(element_dtype, stated)


@kernel("TensorListSplit")
def _split(tensor: Array, element_shape: Array, lengths: Array, *, element_dtype: DType) -> Array:
    pieces = split_rows(tensor, lengths)
    return boxed(TensorList(element_dtype, _shape_in(element_shape), Trie.of(pieces), len(pieces)))


def split_rows(tensor: Array, lengths: Array) -> list[Array]:
    """Consecutive pieces that use up the first axis."""
    ends = list(itertools.accumulate(lengths.tolist(), initial=0))
    if ends[-1] != len(tensor) or (lengths < 0).any():
        raise ShapeError(f"cannot split {len(tensor)} rows into the lengths {lengths}")
    return [tensor[start:end] for start, end in itertools.pairwise(ends)]


@shape_rule("TensorListConcat")
def _concat_shapes(
    handle: Fact, *, element_dtype: DType, element_shape: Shape
) -> tuple[Shape, Shape]:
    shape = _element(handle, element_dtype).shape.merge_with(element_shape, _ELEMENT_SHAPES)
    return shape.with_rank_at_least(1, "elements").with_dim(0, None), Shape([None])


@shape_rule("TensorListConcatV2")
def _concat_v2_shapes(
    handle: Fact, element_shape: Fact, leading_dims: Fact, *, element_dtype: DType
) -> tuple[Shape, Shape]:
    stated = _stated_shape(element_shape)
    return _concat_shapes(handle, element_dtype=element_dtype, element_shape=stated)


@kernel("TensorListConcat")
def _concat(handle: Array, *, element_dtype: DType, element_shape: Shape) -> tuple[Array, Array]:
    items = _list_in(handle, element_dtype)
    return _joined(items, items.element_shape.merge_with(element_shape, _ELEMENT_SHAPES), [])


@kernel("TensorListConcatV2")
def _concat_v2(
    handle: Array, element_shape: Array, leading_dims: Array, *, element_dtype: DType
) -> tuple[Array, Array]:
    items = _list_in(handle, element_dtype)
    return _joined(items, _declared(items, element_shape), leading_dims.ravel().tolist())


def _joined(items: TensorList, shape: Shape, unset_lengths: list[int]) -> tuple[Array, Array]:
    """An unset element is as long as `unset_lengths` says, or else as all the others."""
    seen = dict.fromkeys(item.shape for item in items.elements)
    for sizes in [shape.dims, *seen]:
        shape.merge_with(sizes, _ELEMENT_SHAPES).with_rank_at_least(1, "elements")
    rest = settled_shape(shape[1:], [sizes[1:] for sizes in seen])
    known = {shape[0], *(sizes[0] for sizes in seen)} - {None}
    common = known.pop() if len(known) == 1 else None
    check_unset(items.length - len(items.elements.items()), (common or 0, *rest), items.dtype)
    pieces = []
    for index in range(items.length):
        if (piece := items.elements.get(index)) is None:
            length = unset_lengths[index] if index < len(unset_lengths) else common
            if length is None:
                raise ShapeError(f"cannot tell the length of element {index}, which is not set")
            piece = stated_zeros((length, *rest), items.dtype)
        pieces.append(piece)
    lengths = np.array([len(piece) for piece in pieces], np.int64)
    return np.concatenate(pieces or [zeros((0, *rest), items.dtype)]), lengths


@shape_rule("TensorListConcatLists")
def _concat_lists_shape(a: Fact, b: Fact) -> Fact:
    return Fact(variant, a.shape.merge_with(b.shape), a.contents or b.contents)


@kernel("TensorListConcatLists")
def _concat_lists(a: Array, b: Array, *, element_dtype: DType) -> Array:
    result = np.empty(a.shape, object)
    for index in np.ndindex(a.shape):
        first, second = (_list_in(x[*index, ...], element_dtype) for x in (a, b))
        if first.element_shape != second.element_shape:
            raise ShapeError(f"needs equal {_ELEMENT_SHAPES}, but got {first} and {second}")
        moved = ((first.length + position, item) for position, item in second.elements.items())
        longer = first.holding(first.elements, first.length + second.length)
        result[index] = longer.with_items(moved)
    return result
