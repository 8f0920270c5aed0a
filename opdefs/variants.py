"""What variant tensors hold. These values are immutable, like all others."""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any, TypeVar

import numpy as np

from ..schemas import dtypes
from ..schemas.dtypes import Array, DType
from ..schemas.errors import InvalidArgumentError, ShapeError
from ..schemas.limits import limits, over_limit
from ..schemas.shapes import Shape
from ..schemas.tensors import check_expansion
from .trie import Trie

T = TypeVar("T")
# The kinds of `Components`, by the names that TensorFlow serializes them under.
RAGGED = "RaggedTensorVariant"  # Nested row splits, and then the flat values.
COMPOSITE = "CompositeTensorVariant"
TENSOR = "tensorflow::Tensor"
_ARRAY_BYTES = 128  # What an array takes besides its elements.


class _Blank:
    """The variant that is zero, as an unset element of a list of lists is."""

    def zeros_like(self) -> _Blank:
        return self

    def added_to(self, other: T) -> T:
        return other

    def __reduce__(self) -> str:
        return "_BLANK"


_BLANK = _Blank()


class Rows(Trie[Array]):
    """The rows of one array. They are taken apart only when the sequence is changed."""

    __slots__ = ("_parts", "array")

    def __init__(self, array: Array) -> None:
        super().__init__()
        self.array = array
        self._parts: Trie[Array] | None = None

    def get(self, index: int) -> Array | None:
        return self.array[index, ...] if index < len(self.array) else None

    def with_item(self, index: int, value: Array | None) -> Trie[Array]:
        if self._parts is None:
            self._parts = Trie.of(rows(self.array))
        return self._parts.with_item(index, value)

    def items(self) -> list[tuple[int, Array]]:
        return list(enumerate(rows(self.array)))


class TensorList:
    """A sequence of tensors. An element that was never set stands for zeros."""

    __slots__ = ("capacity", "dtype", "element_shape", "elements", "length")

    def __init__(
        self,
        dtype: DType,
        element_shape: Shape,
        elements: Trie[Array],
        length: int,
        capacity: int = -1,
    ) -> None:
        self.dtype, self.element_shape = dtype, element_shape
        self.elements, self.length = elements, length
        self.capacity = capacity
        """How long pushing may make the list, or -1."""

    def holding(self, elements: Trie[Array], length: int) -> TensorList:
        return TensorList(self.dtype, self.element_shape, elements, length, self.capacity)

    def with_items(self, items: Iterable[tuple[int, Array]]) -> TensorList:
        """The list with these elements set, and grown to hold them."""
        elements, length = self.elements, self.length
        for index, item in items:
            elements, length = elements.with_item(index, item), max(length, index + 1)
        return self.holding(elements, length)

    def as_array(self, element_shape: Shape | None = None) -> Array:
        """Stack the elements, which must have one shape that fits this one or else the list's."""
        elements, shape = (
            self.elements,
            self.element_shape if element_shape is None else element_shape,
        )
        if isinstance(elements, Rows) and len(elements.array) == self.length > 0:
            settled_shape(shape, [elements.array.shape[1:]])
            return elements.array
        present = elements.items()
        sizes = settled_shape(shape, [item.shape for _, item in present])
        return stacked(present, (self.length, *sizes), self.dtype)

    def map(self, function: Callable[[Array], Array]) -> TensorList:
        return self.with_items((index, function(item)) for index, item in self.elements.items())

    def zeros_like(self) -> TensorList:
        return self.map(lambda item: _zeros_like(item, self.dtype))

    def added_to(self, other: object) -> TensorList:
        if other is _BLANK:
            return self
        if not isinstance(other, TensorList) or other.dtype is not self.dtype:
            raise InvalidArgumentError(f"cannot add {self} to {other}")
        if other.length != self.length:
            raise ShapeError(f"cannot add lists of {self.length} and {other.length} elements")
        shape = self.element_shape.merge_with(other.element_shape, "element shapes")
        return TensorList(self.dtype, shape, self.elements, self.length).with_items(
            (index, add(self.elements.get(index), item, self.dtype))
            for index, item in other.elements.items()
        )

    def __repr__(self) -> str:
        return f"<list of {self.length} {self.dtype}{self.element_shape}>"


class OptionalValue:
    """Some tensors, or nothing."""

    __slots__ = ("dtypes", "values")

    def __init__(self, values: list[Array] | None = None, types: tuple[DType, ...] = ()) -> None:
        self.values, self.dtypes = values, types

    def map(self, function: Callable[[Array], Array]) -> OptionalValue:
        return OptionalValue(self.values and list(map(function, self.values)), self.dtypes)

    def zeros_like(self) -> OptionalValue:
        values = self.values and list(map(_zeros_like, self.values, self.dtypes))
        return OptionalValue(values, self.dtypes)

    def added_to(self, other: object) -> OptionalValue:
        if other is _BLANK:
            return self
        if not isinstance(other, OptionalValue) or other.dtypes != self.dtypes:
            raise InvalidArgumentError(f"cannot add {self} to {other}")
        if self.values is None or other.values is None:
            return self
        return OptionalValue(list(map(add, self.values, other.values, self.dtypes)), self.dtypes)

    def __repr__(self) -> str:
        return f"<optional {'with no value' if self.values is None else list(self.dtypes)}>"


class Components:
    """The tensors that make up a composite one, such as a ragged tensor's splits and values.

    Sums and zeros concern the components that can have a gradient. The others give the structure.
    """

    __slots__ = ("dtypes", "kind", "metadata", "values")

    def __init__(
        self, kind: str, values: Sequence[Array], types: tuple[DType, ...], metadata: bytes = b""
    ) -> None:
        self.kind, self.values, self.dtypes, self.metadata = kind, values, types, metadata

    def map(self, function: Callable[[Array], Array]) -> Components:
        return Components(self.kind, list(map(function, self.values)), self.dtypes, self.metadata)

    def _is_data(self, index: int) -> bool:
        dtype = self.dtypes[index]
        is_ragged_values = self.kind == RAGGED and index == len(self.values) - 1
        return is_ragged_values or dtype.is_floating or dtype.is_complex or dtype is dtypes.variant

    def zeros_like(self) -> Components:
        values = [
            _zeros_like(x, self.dtypes[i]) if self._is_data(i) else x
            for i, x in enumerate(self.values)
        ]
        return Components(self.kind, values, self.dtypes, self.metadata)

    def added_to(self, other: object) -> Components:
        if other is _BLANK:
            return self
        if not isinstance(other, Components) or (other.kind, other.dtypes) != (
            self.kind,
            self.dtypes,
        ):
            raise InvalidArgumentError(f"cannot add {self} to {other}")
        values = []
        for i, (a, b) in enumerate(zip(self.values, other.values, strict=True)):
            if not (self._is_data(i) or np.array_equal(a, b)):
                raise InvalidArgumentError(f"cannot add two of {self} that differ in structure")
            values.append(add(a, b, self.dtypes[i]) if self._is_data(i) else a)
        return Components(self.kind, values, self.dtypes, self.metadata)

    def __repr__(self) -> str:
        return f"<{self.kind} of {list(self.dtypes)}>"


class TensorMap:
    """Tensors by key. As a gradient, it lacks the keys whose values are zero."""

    __slots__ = ("entries",)

    def __init__(self, entries: dict[Hashable, tuple[Array, Array, DType]]) -> None:
        self.entries = entries
        """The key, the value and the value's dtype, under a hashable form of the key."""

    def map(self, function: Callable[[Array], Array]) -> TensorMap:
        items = self.entries.items()
        return TensorMap({at: (function(key), function(x), dtype) for at, (key, x, dtype) in items})

    def zeros_like(self) -> TensorMap:
        return TensorMap({})

    def added_to(self, other: object) -> TensorMap:
        if other is _BLANK:
            return self
        if not isinstance(other, TensorMap):
            raise InvalidArgumentError(f"cannot add {self} to {other}")
        entries = dict(self.entries)
        for at, (key, value, dtype) in other.entries.items():
            _, own, own_dtype = entries.get(at, (key, None, dtype))
            if own_dtype is not dtype:
                raise InvalidArgumentError(f"cannot add values of {own_dtype} and {dtype}")
            entries[at] = key, add(own, value, dtype), dtype
        return TensorMap(entries)

    def __repr__(self) -> str:
        return f"<map of {len(self.entries)} tensors>"


def is_blank(item: object) -> bool:
    """Whether a variant was never set, and so stands for zeros."""
    return item is _BLANK


def held(handle: Array, kind: type[T]) -> T:
    """The resource or variant in a scalar tensor, which must be of this kind."""
    item = handle.item(0) if handle.size else None
    if not isinstance(item, kind):
        raise InvalidArgumentError(f"needs a {kind.__name__}, but got a {type(item).__name__}")
    return item


def zeros(shape: Iterable[int], dtype: DType | np.dtype[Any]) -> Array:
    """Zeros, empty strings, or variants that hold nothing. numpy's object dtype means strings."""
    storage = dtype.numpy if isinstance(dtype, DType) else dtype
    if not storage.hasobject:
        return np.zeros(tuple(shape), storage)
    is_handle = isinstance(dtype, DType) and dtype.is_handle
    return np.full(tuple(shape), _BLANK if is_handle else b"", object)


def stated_zeros(shape: Sequence[int], dtype: DType, source_bytes: int = 0) -> Array:
    """Zeros of a shape that no shape rule has seen."""
    check_expansion(dtype, shape, source_bytes)
    return zeros(shape, dtype)


def check_unset(count: int, shape: Sequence[int], dtype: DType) -> None:
    """Call this before making an array of zeros for each of many elements that were never set."""
    needed = count * (math.prod(shape) * dtype.numpy.itemsize + _ARRAY_BYTES)
    if needed > limits.tensor_bytes:
        raise over_limit("tensor_bytes", f"{count:,} unset elements would take {needed:,} bytes")


def settled_shape(shape: Shape, seen: Iterable[tuple[int, ...]]) -> tuple[int, ...]:
    """The one shape that fits what a list declared and the elements that are set."""
    for sizes in dict.fromkeys(seen):
        shape = shape.merge_with(sizes, "shapes for the elements")
    if not shape.is_fully_defined:
        raise ShapeError(f"has no element to complete the element shape {shape}")
    return shape.sizes


def rows(tensor: Array) -> list[Array]:
    """Views along the first axis, which are arrays even if they are scalars."""
    return [tensor[index, ...] for index in range(len(tensor))]


def stacked(items: Iterable[tuple[int, Array]], shape: Sequence[int], dtype: DType) -> Array:
    """A tensor with these rows, and zeros elsewhere."""
    present = list(items)
    result = stated_zeros(shape, dtype, len(present) and len(present) * present[0][1].nbytes)
    for index, item in present:
        result[index, ...] = item
    return result


def deep_copy(tensor: Array) -> Array:
    """A copy of a variant tensor, or of any other, that shares no memory with it."""
    if not tensor.dtype.hasobject:
        return tensor.copy()
    holders = TensorList | OptionalValue | Components | TensorMap
    return _each(lambda x: x.map(deep_copy) if isinstance(x, holders) else x, tensor)


def _each(function: Callable[..., Any], *tensors: Array) -> Array:
    return np.frompyfunc(function, len(tensors), 1)(
        *tensors, out=np.empty(tensors[0].shape, object)
    )


def _zeros_like(tensor: Array, dtype: DType) -> Array:
    if dtype is dtypes.variant:
        return _each(lambda item: item.zeros_like(), tensor)
    return zeros(tensor.shape, dtype)


def add(a: Array | None, b: Array, dtype: DType) -> Array:
    """The sum of two tensors of one shape, of which the first may be absent."""
    if a is None:
        return b
    if a.shape != b.shape:
        raise ShapeError(f"cannot add elements of shapes {Shape(a.shape)} and {Shape(b.shape)}")
    if dtype is dtypes.variant:
        return _each(lambda x, y: x.added_to(y), a, b)
    if dtype.numpy.kind in "Ob":
        raise InvalidArgumentError(f"cannot add elements of type {dtype}")
    return np.asarray(a + b)
