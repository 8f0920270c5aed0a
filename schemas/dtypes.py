"""Element types: TensorFlow's enum values, tied to the numpy dtypes that hold them."""

from __future__ import annotations

import functools
from typing import TYPE_CHECKING, Any, TypeAlias, cast

import numpy as np
import numpy.typing as npt

from .concurrency import cached_property
from .errors import InvalidArgumentError
from .public import public

if TYPE_CHECKING:
    from .protos import DataType

Array: TypeAlias = npt.NDArray[Any]
DTypeLike: TypeAlias = "DType | str | int | type | np.dtype[Any]"

_REF_OFFSET = 100
_KNOWN: dict[Any, DType] = {}


@public(
    "name as_numpy_dtype as_datatype_enum base_dtype is_floating is_integer is_complex",
    "is_quantized is_ref",
)
class DType:
    """An element type. There is one object for each, so `is` compares them.

    `==` also accepts names and numpy dtypes, and numpy accepts a DType as a `dtype=`.
    """

    def __init__(self, name: str, enum: int, kind: str, storage: str, base: DType | None) -> None:
        self.name = name
        """TensorFlow's name for it, such as 'float32'."""
        self.enum = cast("DataType", enum)
        self.base = base or self
        self.is_ref = base is not None
        """Whether it is the type of a reference to an old-style variable."""
        self.is_floating = kind == "floating"
        """Whether it is a real floating-point type."""
        self.is_integer = kind == "integer"
        """Whether it is an integer type that is not quantized."""
        self.is_complex = kind == "complex"
        """Whether it is complex64 or complex128."""
        self.is_quantized = kind == "quantized"
        """Whether it is qint8 or the like."""
        self.is_handle = kind == "handle"
        self._storage = storage
        self.ref: DType = self if base else DType(f"{name}_ref", enum + _REF_OFFSET, kind, "", self)
        _KNOWN[name] = _KNOWN[enum] = self

    @cached_property
    def numpy(self) -> np.dtype[Any]:
        """What holds the elements. Strings, resources and variants are Python objects."""
        storage = self.base._storage
        if hasattr(np, storage):
            return np.dtype(getattr(np, storage))
        import ml_dtypes  # Few graphs use its types.

        if not hasattr(ml_dtypes, storage):
            raise InvalidArgumentError(f"no array can hold values of dtype {self.name}")
        return np.dtype(getattr(ml_dtypes, storage))

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.numpy  # numpy looks for this name.

    @property
    def as_numpy_dtype(self) -> type:
        """The numpy type that holds it, such as `np.float32`. Strings are objects."""
        return self.numpy.type

    @property
    def as_datatype_enum(self) -> int:
        """Its value in TensorFlow's DataType enum."""
        return self.enum

    @property
    def base_dtype(self) -> DType:
        """The type of the value that a ref holds; otherwise the type itself."""
        return self.base

    def __eq__(self, other: Any) -> bool:
        try:
            return self is other or (type(other) is not DType and self is as_dtype(other))
        except InvalidArgumentError:
            return False

    __hash__ = object.__hash__

    def __reduce__(self) -> tuple[Any, ...]:
        return as_dtype, (self.enum,)

    def __repr__(self) -> str:
        return self.name


def _define(name: str, enum: int, kind: str, storage: str = "") -> DType:
    return DType(name, enum, kind, storage or name, None)


invalid = _define("invalid", 0, "other")
"""Stands for the type of an output of a node that could not be understood."""
float32 = _define("float32", 1, "floating")
float64 = _define("float64", 2, "floating")
int32 = _define("int32", 3, "integer")
uint8 = _define("uint8", 4, "integer")
int16 = _define("int16", 5, "integer")
int8 = _define("int8", 6, "integer")
string = _define("string", 7, "other", "object_")
complex64 = _define("complex64", 8, "complex")
int64 = _define("int64", 9, "integer")
bool_ = _define("bool", 10, "other")
qint8 = _define("qint8", 11, "quantized", "int8")
quint8 = _define("quint8", 12, "quantized", "uint8")
qint32 = _define("qint32", 13, "quantized", "int32")
bfloat16 = _define("bfloat16", 14, "floating")
qint16 = _define("qint16", 15, "quantized", "int16")
quint16 = _define("quint16", 16, "quantized", "uint16")
uint16 = _define("uint16", 17, "integer")
complex128 = _define("complex128", 18, "complex")
float16 = _define("float16", 19, "floating")
resource = _define("resource", 20, "handle", "object_")
variant = _define("variant", 21, "handle", "object_")
uint32 = _define("uint32", 22, "integer")
uint64 = _define("uint64", 23, "integer")
float8_e5m2 = _define("float8_e5m2", 24, "floating")
float8_e4m3fn = _define("float8_e4m3fn", 25, "floating")
float8_e4m3fnuz = _define("float8_e4m3fnuz", 26, "floating")
float8_e4m3b11fnuz = _define("float8_e4m3b11fnuz", 27, "floating")
float8_e5m2fnuz = _define("float8_e5m2fnuz", 28, "floating")
int4 = _define("int4", 29, "integer")
uint4 = _define("uint4", 30, "integer")
int2 = _define("int2", 31, "integer")
uint2 = _define("uint2", 32, "integer")
float4_e2m1fn = _define("float4_e2m1fn", 33, "floating")

HALVES = (float16, bfloat16)
"""The floats that kernels compute in float32."""

# TensorFlow's spellings, and its choice of types for Python's own.
_KNOWN.update({"float": float32, "double": float64, "half": float16, "int": int32})
_KNOWN.update({float: float32, int: int32, complex: complex128, bool: bool_})
_KNOWN.update({str: string, bytes: string, object: string})


def as_dtype(value: Any) -> DType:
    """The DType for a name, an enum value, a Python or numpy type, or a TensorFlow dtype."""
    if type(value) is DType:
        return value
    value = getattr(value, "as_datatype_enum", value)
    if isinstance(value, np.dtype):
        return of_numpy(value)
    if isinstance(value, str | int | type) and not isinstance(value, bool):
        if value in _KNOWN:
            return _KNOWN[value]
        if isinstance(value, type) and issubclass(value, np.generic):
            return of_numpy(np.dtype(value))
    raise InvalidArgumentError(f"{value!r} is not a dtype")


@functools.lru_cache(maxsize=256)
def of_numpy(dtype: np.dtype[Any]) -> DType:
    """The DType of an array's elements. Arrays of objects are taken to hold strings."""
    if dtype.kind in "OSUT":
        return string
    if dtype.name not in _KNOWN:
        raise InvalidArgumentError(f"numpy's {dtype} has no counterpart among tensor dtypes")
    return _KNOWN[dtype.name]
