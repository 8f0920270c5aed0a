"""TensorProto in both directions, and constants that are decoded on demand."""

from __future__ import annotations

import functools
import math
import weakref
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from . import dtypes, protos
from .arrays import as_array, read_only
from .dtypes import Array, DType
from .errors import DataLossError, InvalidArgumentError, ResourceExhaustedError, UnimplementedError
from .limits import limits, over_limit
from .shapes import Shape
from .varints import read_varints

_FIELDS = {
    dtypes.float32: "float_val",
    dtypes.float64: "double_val",
    dtypes.float16: "half_val",
    dtypes.bfloat16: "half_val",
    dtypes.complex64: "scomplex_val",
    dtypes.complex128: "dcomplex_val",
    dtypes.int64: "int64_val",
    dtypes.uint32: "uint32_val",
    dtypes.uint64: "uint64_val",
    dtypes.bool_: "bool_val",
    dtypes.string: "string_val",
}
_SUB_BYTE_INTEGERS = (dtypes.int4, dtypes.uint4, dtypes.int2, dtypes.uint2)
_BULKY_ELEMENTS = 1 << 14
_ALWAYS_KEPT_BYTES = 4096
_MAX_NUMPY_RANK = 64
_PLAUSIBLE_GROWTH = 1000


class Literal:
    """An immutable constant: the value of a tensor attr.

    One that is given as a message or a function is decoded or computed when asked for, and a large
    one is kept only while someone holds the array. So weights that a plan folds or repacks do not
    stay in memory twice.
    """

    __slots__ = ("_array", "_compute", "_proto", "_recent", "dtype", "shape")

    def __init__(
        self, dtype: DType, shape: Shape, source: Array | protos.TensorProto | Callable[[], Array]
    ) -> None:
        self.dtype, self.shape = dtype, shape
        self._array: Array | None = None
        self._proto: protos.TensorProto | None = None
        self._compute: Callable[[], Array]
        if isinstance(source, np.ndarray):
            self._array = read_only(source)
        elif callable(source):
            self._compute = source
        else:
            self._proto = source
            self._compute = functools.partial(_decode, source, dtype, shape.sizes)
        self._recent: weakref.ref[Array] | None = None

    @staticmethod
    def of(value: Any, dtype: DType | None = None) -> Literal:
        """A copy of a Python or numpy value."""
        array, dtype = as_array(value, dtype)
        return Literal.adopt(array.copy(), dtype)

    @staticmethod
    def adopt(array: Array, dtype: DType) -> Literal:
        """Wrap an array that nobody will change."""
        return Literal(dtype, Shape(array.shape), array)

    @staticmethod
    def from_proto(proto: protos.TensorProto) -> Literal:
        dtype, shape = dtypes.as_dtype(proto.dtype), Shape.from_proto(proto.tensor_shape)
        if dtype is dtypes.invalid or dtype.is_ref:
            raise InvalidArgumentError(f"a tensor cannot have the dtype {dtype}")
        if not shape.is_fully_defined:
            raise InvalidArgumentError(f"a tensor needs a fully defined shape, not {shape}")
        return Literal(dtype, shape, proto)

    @property
    def array(self) -> Array:
        """The value, read-only."""
        if self._array is not None:
            return self._array
        array = self._recent() if self._recent else None
        if array is None:
            try:
                array = read_only(self._compute())
            except MemoryError:
                problem = f"there is not enough memory for a constant of {self.dtype}{self.shape}"
                raise ResourceExhaustedError(problem) from None
            if array.nbytes <= _ALWAYS_KEPT_BYTES:
                self._array = array
            self._recent = weakref.ref(array)
        return array

    @property
    def proto(self) -> protos.TensorProto | None:
        """The message that it was given as, if any."""
        return self._proto

    @property
    def is_bulky(self) -> bool:
        """Whether it is large, and would be written as the bytes of its array."""
        is_plain = self.dtype.is_floating or self.dtype.numpy.kind in "iuc"
        return is_plain and (self.shape.size or 0) >= _BULKY_ELEMENTS

    @property
    def stored_bytes(self) -> int:
        """About what it takes in a file, where one value may stand for them all."""
        if self._proto is not None:
            return self._proto.ByteSize()
        if self._array is not None:
            return content_bytes(self._array)
        return (self.shape.size or 0) * self.dtype.numpy.itemsize

    def check(self) -> None:
        """Raise unless the stored bytes fit the shape, without expanding repeated values."""
        if self._proto is not None and self._proto.tensor_content:
            _ = self.array

    def write_to(self, proto: protos.TensorProto) -> None:
        if self._proto is None:
            _encode(self.array, self.dtype, proto)
        else:
            proto.CopyFrom(self._proto)

    def __repr__(self) -> str:
        return f"Literal({self.dtype}{self.shape})"


def _encode(array: Array, dtype: DType, proto: protos.TensorProto) -> None:
    proto.dtype = dtype.enum
    proto.tensor_shape.CopyFrom(Shape(array.shape).as_proto())
    if dtype.is_handle:
        raise UnimplementedError(f"a {dtype} value cannot be written to a file")
    if dtype is dtypes.string:
        proto.string_val.extend(array.flat)
    elif dtype in _SUB_BYTE_INTEGERS:
        proto.int_val.extend(array.astype(np.int32).ravel().tolist())
    elif array.size == 1 and dtype in (dtypes.float32, dtypes.int32, dtypes.int64, dtypes.bool_):
        # Readable in text files, and where other tools look for a scalar.
        getattr(proto, _FIELDS.get(dtype, "int_val")).append(array.item())
    else:
        proto.tensor_content = array.tobytes()


def write_typed_values(array: Array, dtype: DType, proto: protos.TensorProto) -> None:
    """Store the elements in the field for their type, for readers that look nowhere else."""
    field, flat = _FIELDS.get(dtype, "int_val"), array.ravel()
    if field == "half_val":
        flat = flat.view(np.uint16)
    elif dtype.is_complex:
        flat = flat.view(flat.real.dtype)
    getattr(proto, field).extend(flat.tolist())


def content_bytes(array: Array) -> int:
    """Its size with that of its strings, each as often as it appears."""
    if array.dtype.hasobject and array.size and type(array.flat[0]) is bytes:
        return array.nbytes + sum(map(len, array.flat))
    return array.nbytes


def check_array_shape(dtype: object, shape: tuple[int, ...]) -> None:
    if len(shape) > _MAX_NUMPY_RANK or math.prod(filter(None, shape)) >= 1 << 59:
        raise ResourceExhaustedError(f"{_described(dtype, shape)} is beyond what an array can be")


def check_expansion(
    dtype: DType | np.dtype[Any], shape: Iterable[Any], source_bytes: int = 0
) -> None:
    """Check the limits before making a tensor whose size comes from a number, and not from data.

    One that is in proportion to the `source_bytes` that it is made from may be of any size.
    """
    sizes = tuple(map(int, shape))
    needed = math.prod(sizes) * (dtype.numpy if isinstance(dtype, DType) else dtype).itemsize
    if needed > limits.tensor_bytes and needed > _PLAUSIBLE_GROWTH * source_bytes:
        raise over_limit("tensor_bytes", f"{_described(dtype, sizes)} would take {needed:,} bytes")
    check_array_shape(dtype, sizes)


def _described(dtype: object, shape: tuple[int, ...]) -> str:
    form = f"shape {list(shape)}" if len(shape) <= _MAX_NUMPY_RANK else f"rank {len(shape)}"
    return f"a tensor of {dtype} with {form}"


def _decode(proto: protos.TensorProto, dtype: DType, shape: tuple[int, ...]) -> Array:
    check_array_shape(dtype, shape)
    count = math.prod(shape)
    if dtype.is_handle and count:
        raise UnimplementedError(f"cannot decode a constant of dtype {dtype}")
    if not count:
        return np.empty(shape, dtype.numpy)
    content = proto.tensor_content
    if content and dtype is dtypes.string:
        return _split_strings(content, count, _described(dtype, shape)).reshape(shape)
    needed = count * dtype.numpy.itemsize
    if content:
        if len(content) != needed:
            raise InvalidArgumentError(
                f"{_described(dtype, shape)} needs {needed} bytes, but has {len(content)}"
            )
        if dtype is dtypes.bool_:
            return (np.frombuffer(content, np.uint8) != 0).reshape(shape)
        return np.frombuffer(content, dtype.numpy).reshape(shape)
    given = _typed_values(proto, dtype)[:count]
    if len(given) < count:
        check_expansion(dtype, shape)
    array = np.empty(count, dtype.numpy)
    array[: len(given)] = given
    if len(given) < count:
        array[len(given) :] = given[-1:] if len(given) else b"" if dtype is dtypes.string else 0
    return array.reshape(shape)


def _typed_values(proto: protos.TensorProto, dtype: DType) -> Array:
    if dtype.is_floating and dtype not in _FIELDS:
        return np.frombuffer(proto.float8_val, dtype.numpy)
    field = _FIELDS.get(dtype, "int_val")
    values = list(getattr(proto, field))
    if field == "int_val":
        return np.array(values, np.int32).astype(dtype.numpy)
    if field == "half_val":
        return np.array(values, np.int32).astype(np.uint16).view(dtype.numpy)
    if dtype.is_complex:
        parts = values[: len(values) // 2 * 2]
        return np.array(parts, np.finfo(dtype.numpy).dtype).view(dtype.numpy)
    return np.array(values, dtype.numpy)


def _split_strings(content: bytes, count: int, described: str) -> Array:
    """Decode packed strings: all the lengths as varints, and then all the bytes."""
    try:
        lengths, position = read_varints(content, count)
    except DataLossError:
        raise InvalidArgumentError(f"{described} has too few lengths") from None
    if position + sum(lengths) != len(content):
        raise InvalidArgumentError(f"{described} has lengths that do not match its bytes")
    return strings_at(content, position, lengths)


def strings_at(content: bytes, position: int, lengths: list[int]) -> Array:
    """The strings of these lengths that follow each other from `position` on."""
    strings = np.empty(len(lengths), object)
    for index, length in enumerate(lengths):
        strings[index] = content[position : position + length]
        position += length
    return strings
