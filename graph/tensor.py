"""What every tensor can do, whether it is a graph's or holds a value."""

from __future__ import annotations

import math
import numbers
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NoReturn, Self

import numpy as np

from ..opdefs.facts import Fact
from ..opdefs.failures import user_location
from ..schemas import dtypes
from ..schemas.arrays import as_array, read_only
from ..schemas.devices import LOCAL_CPU
from ..schemas.dtypes import Array, DType
from ..schemas.errors import InvalidArgumentError, ShapeError
from ..schemas.public import public
from ..schemas.shapes import Shape
from . import indexing
from .seam import apply, call
from .taping import check_not_recorded, is_recorded

_QUOTIENT_TYPES = dict.fromkeys(("int8", "uint8", "int16", "uint16"), dtypes.float32)
slice_assigners: dict[int, Callable[[Any], Any]] = {}
"""For each live tensor that was indexed from a Variable, by id, what assigns to that part."""


class _RefusedError(InvalidArgumentError, TypeError):
    """A TypeError too, which is what Python raises for an operation that a type lacks."""


def refusal(problem: str, hint: str) -> InvalidArgumentError:
    """The error for Python that cannot keep its meaning on tensors, with the user's line."""
    return _RefusedError(problem + _where(), hint=hint)


def _where() -> str:
    location = user_location()
    return f", at {location[0]}:{location[1]}" if location else ""


def _operators(op_type: str, **by_dtype: str) -> tuple[Callable[[Operand, Any], Tensor], ...]:
    """A binary operator and its reflection. Keywords give the ops for dtypes that need another."""
    special = {dtypes.as_dtype(name): other for name, other in by_dtype.items()}
    special |= {dtype.ref: other for dtype, other in special.items()}

    def forward(self: Operand, other: Any) -> Tensor:
        return apply(special.get(self.dtype, op_type), (self, other)).outputs[0]

    def reflected(self: Operand, other: Any) -> Tensor:
        return apply(special.get(self.dtype, op_type), (other, self)).outputs[0]

    return forward, reflected


@public("dtype shape ndim")
class Operand:
    """Python's operators as ops, for tensors and for what converts to one."""

    __slots__ = ("__weakref__", "dtype")

    dtype: DType
    """The type of its elements."""
    __array_priority__ = 100  # Makes `array + tensor` come here, not to numpy.

    @property
    def shape(self) -> Shape:
        """What is known of its shape before anything runs."""
        raise NotImplementedError

    @property
    def ndim(self) -> int | None:
        """The number of axes, if it is known."""
        return self.shape.rank

    def as_tensor(self) -> Tensor:
        raise NotImplementedError

    __add__, __radd__ = _operators("AddV2", string="Add")
    __sub__, __rsub__ = _operators("Sub")
    __mul__, __rmul__ = _operators("Mul")
    __floordiv__, __rfloordiv__ = _operators("FloorDiv")
    __mod__, __rmod__ = _operators("FloorMod")
    __rpow__ = _operators("Pow")[1]
    __and__, __rand__ = _operators("BitwiseAnd", bool="LogicalAnd")
    __or__, __ror__ = _operators("BitwiseOr", bool="LogicalOr")
    __xor__, __rxor__ = _operators("BitwiseXor", bool="NotEqual")
    __lshift__, __rlshift__ = _operators("LeftShift")
    __rshift__, __rrshift__ = _operators("RightShift")
    __lt__ = _operators("Less")[0]
    __le__ = _operators("LessEqual")[0]
    __gt__ = _operators("Greater")[0]
    __ge__ = _operators("GreaterEqual")[0]

    def __truediv__(self, other: Any) -> Tensor:
        return _divide(self, other, self.dtype.base)

    def __rtruediv__(self, other: Any) -> Tensor:
        return _divide(other, self, self.dtype.base)

    def __divmod__(self, other: Any) -> tuple[Tensor, Tensor]:
        return self // other, self % other

    def __rdivmod__(self, other: Any) -> tuple[Tensor, Tensor]:
        return call("FloorDiv", other, self), call("FloorMod", other, self)

    def __pow__(self, other: Any, modulus: None = None) -> Tensor:
        if modulus is not None:
            raise refusal("pow of a tensor takes no modulus", "x ** y % m may overflow, but works.")
        return apply("Pow", (self, other)).outputs[0]

    def __round__(self, ndigits: int | None = None) -> Tensor:
        if ndigits:
            raise refusal("a tensor rounds only to whole numbers", "Scale it, or round float(x).")
        return self.as_tensor() if self.dtype.is_integer else call("Round", self)

    # Without these, `math` would round a long integer to a float first.
    def __floor__(self) -> int:
        return math.floor(self.as_tensor()._item())

    def __ceil__(self) -> int:
        return math.ceil(self.as_tensor()._item())

    def __trunc__(self) -> int:
        return math.trunc(self.as_tensor()._item())

    def __matmul__(self, other: Any) -> Tensor:
        return call(matmul_op_type(self, other), self, other)

    def __rmatmul__(self, other: Any) -> Tensor:
        return call(matmul_op_type(other, self), other, self)

    def __neg__(self) -> Tensor:
        return call("Neg", self)

    def __pos__(self) -> Tensor:
        return self.as_tensor()

    def __abs__(self) -> Tensor:
        if self.dtype.is_complex:
            return call("ComplexAbs", self, Tout=np.finfo(self.dtype.numpy).dtype)
        return call("Abs", self)

    def __invert__(self) -> Tensor:
        return call("LogicalNot" if self.dtype.base is dtypes.bool_ else "Invert", self)

    def __eq__(self, other: object) -> Any:
        return call("Equal", self, other) if self._compares_elements(other) else self._same(other)

    def __ne__(self, other: object) -> Any:
        if self._compares_elements(other):
            return call("NotEqual", self, other)
        same = self._same(other)
        return same if same is NotImplemented else not same

    def _same(self, other: object) -> Any:
        return self is other if isinstance(other, Operand) else NotImplemented

    def _compares_elements(self, other: object) -> bool:
        if isinstance(other, str | bytes | bytearray):
            return self.dtype.base is dtypes.string
        is_values = isinstance(other, Operand | numbers.Number | Sequence | Shape)
        return is_values or hasattr(type(other), "__array__")

    def __contains__(self, item: object) -> bool:
        if not self._compares_elements(item):
            return False
        return bool(call("Any", call("Reshape", call("Equal", self, item), [-1]), 0))

    __hash__ = object.__hash__

    def __getitem__(self, index: Any) -> Tensor:
        return indexing.index_tensor(self.as_tensor(), index)

    def __setitem__(self, index: Any, value: Any) -> NoReturn:
        raise refusal(
            "a tensor's elements cannot be assigned to",
            "Compute a new tensor, with ops.where for example. A Variable's can be.",
        )

    def __len__(self) -> int:
        length = self.shape[0] if self.shape.rank else None
        if length is None:
            raise _NoLengthError(f"a tensor of shape {self.shape} has no known length{_where()}")
        return length

    def __iter__(self) -> Iterator[Tensor]:
        return iter(apply("Unpack", (self,), {"num": len(self)}).outputs)


@public("numpy")
class Tensor(Operand):
    """A value with a dtype and a shape. In a graph it is symbolic; outside one it holds data.

    It has Python's operators, and is indexed as a numpy array is.
    """

    __slots__ = ()

    is_plain = False
    """Whether it is just an array on the first CPU, so that an op on it needs no placing."""

    @property
    def fact(self) -> Fact:
        """What shape rules see of this tensor."""
        raise NotImplementedError

    @property
    def shape(self) -> Shape:
        return self.fact.shape

    def numpy(self) -> Array:
        """A copy of the value, unless it is symbolic. `np.asarray` gives a read-only view."""
        raise NotImplementedError

    def as_tensor(self) -> Tensor:
        return self

    def describe(self) -> str:
        return f"{self.dtype}{self.shape}"

    @property
    def assign(self) -> Callable[[Any], Any]:
        """Only `variable[index]` has this, for assigning to that part of the Variable."""
        if id(self) not in slice_assigners:
            raise AttributeError("a tensor has no `assign`: only a Variable and its slices do")
        return slice_assigners[id(self)]

    # It is immutable, and another object would be unknown to its graph and to tapes.
    def __copy__(self) -> Self:
        return self

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        return self

    def __format__(self, spec: str) -> str:
        return format(self._item(), spec) if spec else repr(self)

    def _item(self) -> Any:
        return self.numpy().item()


class _NoLengthError(ShapeError, TypeError):
    """A TypeError too, which is how Python code asks whether something has a length."""


@public("device backing_device address nbytes")
class EagerTensor(Tensor):
    """An immutable value. It may be pending or on another device, and reading it then waits."""

    __slots__ = ("array",)

    is_plain = True
    is_in_host_memory = True

    def __init__(self, array: Array, dtype: DType) -> None:
        self.array = array
        self.dtype = dtype

    @staticmethod
    def of(value: Any, dtype: DType | None = None) -> EagerTensor:
        array, dtype = as_array(value, dtype)
        return Immediate(array.copy(), dtype)

    @property
    def fact(self) -> Fact:
        return Fact.of_array(self.array, self.dtype)

    @property
    def device(self) -> str:
        """The device that produced it."""
        return LOCAL_CPU

    @property
    def backing_device(self) -> str:
        """The device whose memory holds it."""
        return self.device

    @property
    def address(self) -> int:
        """Where its `nbytes` bytes start, in row-major order. They are not to be changed."""
        return self.compact_array().ctypes.data

    @property
    def nbytes(self) -> int:
        """The size of its buffer."""
        return self.compact_array().nbytes

    def compact_array(self) -> Array:
        """Its buffer. A strided view gets one of its own, once."""
        if self.array.dtype.hasobject:
            raise InvalidArgumentError(f"a tensor of dtype {self.dtype} has no plain buffer")
        if not self.array.flags.c_contiguous:
            self.array = self.array.copy()
        return self.array

    def numpy(self) -> Array:
        return self.array.copy()

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        check_not_recorded(self, "numpy or a Session")
        return np.array(read_only(self.array.view()), dtype=dtype, copy=copy)

    def __deepcopy__(self, memo: dict[int, Any]) -> Any:
        is_kept = self.is_in_host_memory or is_recorded(self)
        return self if is_kept else EagerTensor(self.array, self.dtype)

    def __dlpack__(self, **options: Any) -> Any:
        from ..schemas.dlpack import export_array  # Few programs need it.

        check_not_recorded(self, "DLPack")
        return export_array(self.compact_array(), self.dtype, **options)

    def __dlpack_device__(self) -> tuple[int, int]:
        return self.array.__dlpack_device__()

    def _item(self) -> Any:
        if self.array.size != 1:
            raise ShapeError(f"a tensor of shape {self.shape} is not a single value{_where()}")
        return self.array.item()

    def __bool__(self) -> bool:
        return bool(self._item())

    def __int__(self) -> int:
        return int(self._item())

    def __float__(self) -> float:
        return float(self._item())

    def __complex__(self) -> complex:
        return complex(self._item())

    def __index__(self) -> int:
        return self.array.__index__()

    def __repr__(self) -> str:
        text = np.array2string(self.array, separator=", ", prefix="Tensor(")
        return f"Tensor({text}, dtype={self.dtype})"


class Immediate(EagerTensor):
    """A Python or numpy value on its way into an op. No user holds it, so no tape watches it."""

    __slots__ = ()


def operands_in(value: Any) -> list[Operand]:
    """The tensors and Variables in a value, which may be nested lists."""
    if not isinstance(value, list | tuple):
        return [value] if isinstance(value, Operand) else []
    may_hold = any(issubclass(kind, list | tuple | Operand) for kind in set(map(type, value)))
    return [x for item in value for x in operands_in(item)] if may_hold else []


def matmul_op_type(a: Any, b: Any) -> str:
    for operand in (a, b):
        rank = operand.shape.rank if isinstance(operand, Operand) else np.ndim(operand)
        if rank is None or rank > 2:
            return "BatchMatMulV2"
    return "MatMul"


def _divide(x: Any, y: Any, dtype: DType) -> Tensor:
    """Like Python's `/`, this gives floats for integers."""
    if dtype.is_integer:
        wide = _QUOTIENT_TYPES.get(dtype.name, dtypes.float64)
        x, y = (
            call("Cast", v, DstT=wide) if isinstance(v, Operand) and v.dtype.base is dtype else v
            for v in (x, y)
        )
    return call("RealDiv", x, y)
