"""TensorArrays: write-once arrays of tensors, which live as long as their handles.

Their ops pass a dummy `flow` value along, whose edges put them in order.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from ...opdefs.effects import Effect
from ...opdefs.facts import Fact
from ...opdefs.families.tensor_lists import scattered_row_shape, split_rows
from ...opdefs.kernels import Site, kernel
from ...opdefs.rules import shape_rule
from ...opdefs.variants import add, check_unset, rows, settled_shape, stacked, stated_zeros, zeros
from ...schemas.arrays import read_only
from ...schemas.dtypes import Array, DType, resource
from ...schemas.errors import InvalidArgumentError, ShapeError
from ...schemas.shapes import SCALAR, UNKNOWN, Shape
from .handles import PAIR, Handle, behind, handle_of

_FLOW = read_only(np.zeros((), np.float32))
_MAX_SIZE = (1 << 31) - 1  # It is reported as an int32.
_ELEMENT_SHAPES = "shapes for the array's elements"


class TensorArray:
    def __init__(self, dtype: DType, size: int, element_shape: Shape) -> None:
        self.dtype, self.size, self.element_shape = dtype, size, element_shape
        self.may_grow = self.has_one_shape = self.is_gradient = self.is_closed = False
        self.clears_after_read = True
        self.filled_size: int | None = None
        """How many elements an unpack or split wrote, which its gradient must give back."""
        self._values: dict[int, Array] = {}
        self._shapes: dict[int, tuple[int, ...]] = {}
        self._was_read: set[int] = set()
        self._gradients: dict[str, TensorArray] = {}

    def write(self, index: int, value: Array) -> None:
        """Write an element. A gradient array accumulates the writes to one index."""
        if self.may_grow and index < _MAX_SIZE:
            self.size = max(self.size, index + 1)
        self._check_index(index)
        if value.shape != self.element_shape.dims:
            shape = self.element_shape.merge_with(value.shape, _ELEMENT_SHAPES)
            if self.has_one_shape:
                self.element_shape = shape
        if index in self._was_read:
            raise InvalidArgumentError(f"cannot write element {index}, which was already read")
        if index in self._shapes:
            if not self.is_gradient:
                raise InvalidArgumentError(f"cannot write element {index} twice")
            if value.shape != self._shapes[index]:
                Shape(self._shapes[index]).merge_with(
                    value.shape, "shapes for a value and its gradient"
                )
            value = add(self._values.get(index), value, self.dtype)
        self._values[index], self._shapes[index] = value, value.shape

    def read(self, index: int) -> Array:
        """Read an element, or zeros if it was never written."""
        self._check_index(index)
        if self.clears_after_read and index in self._was_read:
            raise InvalidArgumentError(
                f"cannot read element {index} twice",
                hint="Create the array with clear_after_read=False.",
            )
        value = (self._values.pop if self.clears_after_read else self._values.get)(index, None)
        if value is None:
            shape = Shape(self._shapes.get(index, self.element_shape))
            if not shape.is_fully_defined:
                raise InvalidArgumentError(
                    f"element {index} was not written, and has shape {shape}"
                )
            value = stated_zeros(shape.sizes, self.dtype)
        self._was_read.add(index)
        return value

    def read_each(self, indices: Sequence[int]) -> list[Array]:
        if (unset := len(indices) - len(self._values)) > 0 and self.element_shape.is_fully_defined:
            check_unset(unset, self.element_shape.sizes, self.dtype)
        return list(map(self.read, indices))

    def gradient(self, source: str, leading: tuple[int, ...]) -> TensorArray:
        """The array that collects this one's gradient, for one call of `gradients`."""
        self.may_grow = False
        if source not in self._gradients:
            gradient = TensorArray(self.dtype, self.size, Shape(leading) + self.element_shape)
            gradient.is_gradient, gradient.has_one_shape = True, self.has_one_shape
            gradient.filled_size = self.filled_size
            # A second derivative reads an element as often as the forward pass did.
            gradient.clears_after_read = self.clears_after_read
            gradient._shapes = {index: leading + shape for index, shape in self._shapes.items()}
            self._gradients[source] = gradient
        return self._gradients[source]

    def whole_range(self) -> range:
        return range(self.filled_size if self.is_gradient and self.filled_size else self.size)

    def close(self) -> None:
        self.is_closed = True
        self._values.clear()

    def _check_index(self, index: int) -> None:
        if not 0 <= index < self.size:
            raise InvalidArgumentError(f"index {index} is out of range for {self.size} elements")


def _versions(stem: str) -> tuple[str, str, str]:
    return f"TensorArray{stem}", f"TensorArray{stem}V2", f"TensorArray{stem}V3"


def _array_in(handle: Handle, dtype: DType | None = None) -> TensorArray:
    array = behind(handle, TensorArray)
    if array.is_closed:
        raise InvalidArgumentError("the array is closed")
    if dtype is not None and dtype is not array.dtype:
        raise InvalidArgumentError(f"the array holds {array.dtype}, not {dtype}")
    return array


def _element_shape(handle: Fact) -> Shape:
    return handle.contents[0].shape if handle.contents else UNKNOWN


def _with_flow(array: TensorArray, site: Site) -> Any:
    handle = handle_of(array, site)
    return (handle, _FLOW) if len(site.binding.output_dtypes) == 2 else handle


@shape_rule("TensorArray", "TensorArrayV2")
def _legacy_array_shape(size: Fact) -> Shape:
    size.shape.with_rank(0, "a size")
    return PAIR


@shape_rule("TensorArrayV3")
def _array_shapes(size: Fact, *, dtype: DType, element_shape: Shape) -> tuple[Fact, Shape]:
    return Fact(resource, _legacy_array_shape(size), (Fact(dtype, element_shape),)), SCALAR


@kernel(*_versions(""), effects=Effect.CREATES_RESOURCE)
def _array(
    size: Array,
    *,
    site: Site,
    dtype: DType,
    element_shape: Shape,
    dynamic_size: bool,
    clear_after_read: bool,
) -> Any:
    if size < 0:
        raise InvalidArgumentError(f"cannot make an array of {size} elements")
    array = TensorArray(dtype, int(size), element_shape)
    array.may_grow, array.clears_after_read = dynamic_size, clear_after_read
    array.has_one_shape = site.binding.attrs.get("identical_element_shapes", False)
    return _with_flow(array, site)


@shape_rule("TensorArrayGrad", "TensorArrayGradV2")
def _legacy_gradient_shape(handle: Fact, flow: Fact) -> Shape:
    return PAIR


@shape_rule("TensorArrayGradV3", "TensorArrayGradWithShape")
def _gradient_shapes(handle: Fact, flow: Fact, leading: Fact | None = None) -> tuple[Fact, Shape]:
    before = SCALAR if leading is None else leading.as_shape()
    contents = tuple(Fact(x.dtype, before + x.shape) for x in handle.contents)
    return Fact(resource, PAIR, contents), SCALAR


@kernel(
    *_versions("Grad"),
    "TensorArrayGradWithShape",
    effects=Effect.CREATES_RESOURCE | Effect.WRITES_RESOURCE,
)
def _gradient(
    handle: Handle, flow: Array, leading: Array | None = None, *, site: Site, source: str
) -> Any:
    before = () if leading is None else tuple(leading.tolist())
    return _with_flow(_array_in(handle).gradient(source, before), site)


@shape_rule(*_versions("Size"), *_versions("Close"))
def _scalar(handle: Fact, flow: Fact | None = None) -> Shape:
    return SCALAR


@kernel(*_versions("Size"), effects=Effect.READS_RESOURCE)
def _size(handle: Handle, flow: Array) -> Array:
    return np.array(_array_in(handle).size, np.int32)


@kernel(*_versions("Close"), effects=Effect.WRITES_RESOURCE)
def _close(handle: Handle) -> None:
    behind(handle, TensorArray).close()


@shape_rule(*_versions("Read"))
def _read_shape(handle: Fact, index: Fact, flow: Fact) -> Shape:
    index.shape.with_rank(0, "an index")
    return _element_shape(handle)


# By default a read clears its element, so the ops that read elements count as writes.
@kernel(*_versions("Read"), effects=Effect.WRITES_RESOURCE)
def _read(handle: Handle, index: Array, flow: Array, *, dtype: DType) -> Array:
    return _array_in(handle, dtype).read(index.item())


@shape_rule(*_versions("Write"))
def _write_shape(handle: Fact, index: Fact, value: Fact, flow: Fact) -> Shape:
    _read_shape(handle, index, flow).merge_with(value.shape, _ELEMENT_SHAPES)
    return SCALAR


@kernel(*_versions("Write"), effects=Effect.WRITES_RESOURCE)
def _write(handle: Handle, index: Array, value: Array, flow: Array, *, T: DType) -> Array:
    _array_in(handle, T).write(index.item(), value)
    return _FLOW


@shape_rule(*_versions("Gather"))
def _gather_shape(handle: Fact, indices: Fact, flow: Fact, *, element_shape: Shape) -> Shape:
    element_shape = element_shape.merge_with(_element_shape(handle), _ELEMENT_SHAPES)
    return indices.shape.with_rank(1, "indices") + element_shape


@kernel(*_versions("Gather"), effects=Effect.WRITES_RESOURCE)
def _gather(
    handle: Handle, indices: Array, flow: Array, *, dtype: DType, element_shape: Shape
) -> Array:
    return _stacked(_array_in(handle, dtype), indices.tolist(), element_shape)


@shape_rule("TensorArrayPack")
def _pack_shape(handle: Fact, flow: Fact, *, element_shape: Shape) -> Shape:
    return Shape([None]) + element_shape


@kernel("TensorArrayPack", effects=Effect.WRITES_RESOURCE)
def _pack(handle: Handle, flow: Array, *, dtype: DType, element_shape: Shape) -> Array:
    array = _array_in(handle, dtype)
    return _stacked(array, array.whole_range(), element_shape)


def _stacked(array: TensorArray, indices: Sequence[int], shape: Shape) -> Array:
    array.element_shape = shape = array.element_shape.merge_with(shape, _ELEMENT_SHAPES)
    values = array.read_each(indices)
    sizes = settled_shape(shape, [value.shape for value in values])
    return stacked(enumerate(values), (len(values), *sizes), array.dtype)


@shape_rule(*_versions("Concat"))
def _concat_shapes(
    handle: Fact, flow: Fact, *, element_shape_except0: Shape
) -> tuple[Shape, Shape]:
    return Shape([None]) + element_shape_except0, Shape([None])


@kernel(*_versions("Concat"), effects=Effect.WRITES_RESOURCE)
def _concat(
    handle: Handle, flow: Array, *, dtype: DType, element_shape_except0: Shape
) -> tuple[Array, Array]:
    array = _array_in(handle, dtype)
    values = array.read_each(array.whole_range())
    if not all(value.ndim for value in values):
        raise ShapeError("cannot concatenate scalars")
    rest = settled_shape(element_shape_except0, [value.shape[1:] for value in values])
    lengths = np.array([len(value) for value in values], np.int64)
    return np.concatenate(values or [zeros((0, *rest), dtype)]), lengths


@shape_rule(*_versions("Scatter"))
def _scatter_shape(handle: Fact, indices: Fact, value: Fact, flow: Fact) -> Shape:
    _element_shape(handle).merge_with(scattered_row_shape(value, indices), _ELEMENT_SHAPES)
    return SCALAR


@kernel(*_versions("Scatter"), effects=Effect.WRITES_RESOURCE)
def _scatter(handle: Handle, indices: Array, value: Array, flow: Array, *, T: DType) -> Array:
    return _write_each(_array_in(handle, T), zip(indices.tolist(), rows(value), strict=True))


def _write_each(array: TensorArray, items: Iterable[tuple[int, Array]]) -> Array:
    for index, value in items:
        array.write(index, value)
    return _FLOW


@shape_rule("TensorArrayUnpack")
def _unpack_shape(handle: Fact, value: Fact, flow: Fact) -> Shape:
    value.shape.with_rank_at_least(1, "a value")
    return SCALAR


@kernel("TensorArrayUnpack", effects=Effect.WRITES_RESOURCE)
def _unpack(handle: Handle, value: Array, flow: Array, *, T: DType) -> Array:
    return _fill(_array_in(handle, T), rows(value))


@shape_rule(*_versions("Split"))
def _split_shape(handle: Fact, value: Fact, lengths: Fact, flow: Fact) -> Shape:
    lengths.shape.with_rank(1, "lengths")
    return _unpack_shape(handle, value, flow)


@kernel(*_versions("Split"), effects=Effect.WRITES_RESOURCE)
def _split(handle: Handle, value: Array, lengths: Array, flow: Array, *, T: DType) -> Array:
    return _fill(_array_in(handle, T), split_rows(value, lengths))


def _fill(array: TensorArray, values: list[Array]) -> Array:
    if len(values) < array.size:
        raise ShapeError(f"cannot fill an array of {array.size} elements with {len(values)}")
    if not array.is_gradient:
        array.filled_size = len(values)
    return _write_each(array, enumerate(values))
