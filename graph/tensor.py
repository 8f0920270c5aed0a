"""What every tensor can do, whether it is a graph's or holds a value."""

from __future__ import annotations

import math
import numbers
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from ..opdefs.facts import Fact
from ..opdefs.failures import user_location
from ..schemas import dtypes
from ..schemas.arrays import as_array, read_only
from ..schemas.devices import LOCAL_CPU
from ..schemas.dtypes import Array, DType
from ..schemas.errors import InvalidArgumentError, ShapeError
from ..schemas.providers import provider
from ..schemas.public import public
from ..schemas.shapes import Shape, ShapeLike
from . import indexing
from .promotion import promoted_dtype
from .seam import apply, call
from .taping import check_not_recorded, is_recorded

if TYPE_CHECKING:
    from .graph import Graph
    from .operation import Operation

_API_VERSIONS = (None, "2021.12", "2022.12", "2023.12", "2024.12", "2025.12")
_UNSIGNED = (dtypes.uint8, dtypes.uint16, dtypes.uint32, dtypes.uint64)
_REFLECTED = {
    np.add: "__radd__",
    np.subtract: "__rsub__",
    np.multiply: "__rmul__",
    np.divide: "__rtruediv__",
    np.floor_divide: "__rfloordiv__",
    np.remainder: "__rmod__",
    np.divmod: "__rdivmod__",
    np.power: "__rpow__",
    np.matmul: "__rmatmul__",
    np.bitwise_and: "__rand__",
    np.bitwise_or: "__ror__",
    np.bitwise_xor: "__rxor__",
    np.left_shift: "__rlshift__",
    np.right_shift: "__rrshift__",
    np.less: "__gt__",
    np.less_equal: "__ge__",
    np.greater: "__lt__",
    np.greater_equal: "__le__",
    np.equal: "__eq__",
    np.not_equal: "__ne__",
}
"""For the ufunc behind each operator of an array, the method of a tensor on its right."""
_QUOTIENT_TYPES = dict.fromkeys(("int8", "uint8", "int16", "uint16"), dtypes.float32)
slice_assigners: dict[int, Callable[[Any], Any]] = {}
"""For each live eager tensor that was indexed from a Variable, by id, what assigns to that part."""


class _RefusedError(InvalidArgumentError, TypeError):
    """A TypeError too, which is what Python raises for an operation that a type lacks."""


class _VersionError(InvalidArgumentError, ValueError):
    """A ValueError too, as the array API standard asks."""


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
        if other.dtype is not self.dtype if isinstance(other, Operand) else type(other) is complex:
            self, other = _promoted(self, other)
        return apply(special.get(self.dtype, op_type), (self, other)).outputs[0]

    def reflected(self: Operand, other: Any) -> Tensor:
        if type(other) is complex:
            self, other = _promoted(self, other)
        return apply(special.get(self.dtype, op_type), (other, self)).outputs[0]

    return forward, reflected


def _promoted(x: Operand, other: Any) -> tuple[Operand, Any]:
    """Both in the dtype that the array API standard gives them, if it gives one."""
    if isinstance(other, Operand):
        if other.dtype is not x.dtype and (dtype := promoted_dtype(x.dtype, other.dtype)):
            return _widened(x, dtype), _widened(other, dtype)
    elif type(other) is complex and (dtype := promoted_dtype(x.dtype, dtypes.complex64)):
        return _widened(x, dtype), other
    return x, other


def _widened(x: Operand, dtype: DType) -> Operand:
    return x if x.dtype.base is dtype else call("Cast", x, DstT=dtype)


def _standard(function: str, dtype: DType, *operands: Any) -> Tensor:
    """The array API's function, for an operator that no single op of TensorFlow's computes."""
    given = [x if operands_in(x) else EagerTensor.of(x, dtype.base) for x in operands]
    return getattr(provider("array_api"), function)(*given)


def _shifts(op_type: str, function: str) -> tuple[Callable[[Operand, Any], Tensor], ...]:
    """TensorFlow's ops never shift by more than one bit less than the dtype has."""

    def forward(self: Operand, other: Any) -> Tensor:
        if type(other) is int and other < 8 * self.dtype.numpy.itemsize:
            return call(op_type, self, other)
        return _standard(function, self.dtype, self, other)

    return forward, lambda self, other: _standard(function, self.dtype, other, self)


@public("dtype shape ndim size device T mT to_device")
class Operand:
    """Python's operators as ops, for tensors and for what converts to one."""

    __slots__ = ("__weakref__", "dtype")

    dtype: DType
    """The type of its elements."""
    __array_priority__ = 100  # Masked arrays and matrices defer by this.

    @property
    def shape(self) -> Shape:
        """What is known of its shape before anything runs."""
        raise NotImplementedError

    @property
    def ndim(self) -> int | None:
        """The number of axes, if it is known."""
        return self.shape.rank

    @property
    def size(self) -> int | None:
        """The number of elements, if it is known."""
        return self.shape.size

    @property
    def device(self) -> str:
        """The device that produced it, or in a graph the one that its node asks for."""
        return self.as_tensor().device

    @property
    def T(self) -> Tensor:  # noqa: N802
        """With its axes in reverse order."""
        return provider("array_api").permute_dims(self, range(len(self.shape))[::-1])

    @property
    def mT(self) -> Tensor:  # noqa: N802
        """With its last two axes swapped."""
        return provider("array_api").matrix_transpose(self)

    def to_device(self, device: str, /, *, stream: None = None) -> Tensor:
        """The same value on a device."""
        return provider("array_api").astype(self, self.dtype.base, device=device)

    def as_tensor(self) -> Tensor:
        raise NotImplementedError

    def __array_namespace__(self, /, *, api_version: str | None = None) -> Any:
        if api_version not in _API_VERSIONS:
            raise _VersionError(
                f"{api_version!r:.60} is no known version of the array API standard"
            )
        return provider("array_api")

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        """`array + tensor` is an op. numpy does the rest on the values, `array += tensor` too."""
        is_operator = method == "__call__" and ufunc in _REFLECTED and not options
        if is_operator and isinstance(inputs[0], np.ndarray | np.generic):
            return getattr(self, _REFLECTED[ufunc])(inputs[0])
        if operands_in(inputs[0] if method == "at" else options.get("out")):
            raise refusal("numpy cannot write into a tensor", "Give it an array for the result.")
        if isinstance(options.get("where"), Operand):
            options["where"] = np.asarray(options["where"])
        values = [np.asarray(x) if isinstance(x, Operand) else x for x in inputs]
        return getattr(ufunc, method)(*values, **options)

    __add__, __radd__ = _operators("AddV2", string="Add")
    __sub__, __rsub__ = _operators("Sub")
    __mul__, __rmul__ = _operators("Mul")
    __floordiv__, __rfloordiv__ = _operators("FloorDiv")
    __mod__, __rmod__ = _operators("FloorMod")
    __and__, __rand__ = _operators("BitwiseAnd", bool="LogicalAnd")
    __or__, __ror__ = _operators("BitwiseOr", bool="LogicalOr")
    __xor__, __rxor__ = _operators("BitwiseXor", bool="NotEqual")
    __lshift__, __rlshift__ = _shifts("LeftShift", "bitwise_left_shift")
    __rshift__, __rrshift__ = _shifts("RightShift", "bitwise_right_shift")
    __lt__ = _operators("Less")[0]
    __le__ = _operators("LessEqual")[0]
    __gt__ = _operators("Greater")[0]
    __ge__ = _operators("GreaterEqual")[0]

    def __truediv__(self, other: Any) -> Tensor:
        x, y = _promoted(self, other)
        return _divide(x, y, x.dtype.base)

    def __rtruediv__(self, other: Any) -> Tensor:
        y, x = _promoted(self, other)
        return _divide(x, y, y.dtype.base)

    def __divmod__(self, other: Any) -> tuple[Tensor, Tensor]:
        return self // other, self % other

    def __rdivmod__(self, other: Any) -> tuple[Tensor, Tensor]:
        return call("FloorDiv", other, self), call("FloorMod", other, self)

    def __pow__(self, other: Any, modulus: None = None) -> Tensor:
        if modulus is not None:
            raise refusal("pow of a tensor takes no modulus", "x ** y % m may overflow, but works.")
        x, y = _promoted(self, other)
        return _power(x, y, x.dtype.base)

    def __rpow__(self, other: Any) -> Tensor:
        y, x = _promoted(self, other)
        return _power(x, y, y.dtype.base)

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
        return _matmul(*_promoted(self, other), self.dtype.base)

    def __rmatmul__(self, other: Any) -> Tensor:
        return _matmul(other, self, self.dtype.base)

    def __neg__(self) -> Tensor:
        if self.dtype.is_integer and self.dtype.base in _UNSIGNED:
            return _standard("negative", self.dtype, self)
        return call("Neg", self)

    def __pos__(self) -> Tensor:
        return self.as_tensor()

    def __abs__(self) -> Tensor:
        if self.dtype.is_complex:
            return call("ComplexAbs", self, Tout=np.finfo(self.dtype.numpy).dtype)
        is_unsigned = self.dtype.is_integer and self.dtype.base in _UNSIGNED
        return self.as_tensor() if is_unsigned else call("Abs", self)

    def __invert__(self) -> Tensor:
        return call("LogicalNot" if self.dtype.base is dtypes.bool_ else "Invert", self)

    def __eq__(self, other: object) -> Any:
        if self._compares_elements(other):
            return call("Equal", *_promoted(self, other))
        return self._same(other)

    def __ne__(self, other: object) -> Any:
        if self._compares_elements(other):
            return call("NotEqual", *_promoted(self, other))
        same = self._same(other)
        return same if same is NotImplemented else not same

    def _same(self, other: object) -> Any:
        return self is other if isinstance(other, Operand) else NotImplemented

    def _compares_elements(self, other: object) -> bool:
        if isinstance(other, str | bytes | bytearray):
            return self.dtype.base is dtypes.string
        is_values = isinstance(other, Operand | numbers.Number | Sequence)
        return is_values or hasattr(type(other), "__array__")

    def __contains__(self, item: object) -> bool:
        if not self._compares_elements(item):
            return False
        return bool(call("Any", call("Reshape", call("Equal", self, item), [-1]), 0))

    __hash__ = object.__hash__

    def __getitem__(self, index: Any) -> Tensor:
        return indexing.index_tensor(self.as_tensor(), index)

    def __setitem__(self, index: Any, value: Any) -> None:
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

    @property
    def device(self) -> str:
        return self.op.device

    if TYPE_CHECKING:
        # Whether an op gives a symbolic or an eager tensor depends on where it is called, which
        # no annotation can say. So a type checker sees the members of both.
        @property
        def op(self) -> Operation: ...
        @property
        def name(self) -> str: ...
        @property
        def graph(self) -> Graph: ...
        @property
        def value_index(self) -> int: ...
        @property
        def consumers(self) -> list[Operation]: ...
        def set_shape(self, shape: ShapeLike) -> None: ...
        @property
        def backing_device(self) -> str: ...
        @property
        def address(self) -> int: ...
        @property
        def nbytes(self) -> int: ...
        def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array: ...
        def __dlpack__(
            self,
            /,
            *,
            stream: Any = None,
            max_version: Any = None,
            dl_device: Any = None,
            copy: bool | None = None,
        ) -> Any: ...
        def __dlpack_device__(self) -> tuple[int, int]: ...
        def __int__(self) -> int: ...
        def __float__(self) -> float: ...
        def __complex__(self) -> complex: ...
        def __index__(self) -> int: ...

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
        assigners = getattr(getattr(self, "graph", None), "slice_assigners", slice_assigners)
        if id(self) not in assigners:
            raise AttributeError("a tensor has no `assign`: only a Variable and its slices do")
        return assigners[id(self)]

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


@public("backing_device address nbytes")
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

    def __dlpack__(
        self,
        /,
        *,
        stream: Any = None,
        max_version: Any = None,
        dl_device: Any = None,
        copy: bool | None = None,
    ) -> Any:
        from ..schemas.dlpack import export_array  # Few programs need it.

        check_not_recorded(self, "DLPack")
        options = {"stream": stream, "max_version": max_version, "dl_device": dl_device}
        return export_array(self.compact_array(), self.dtype, copy=copy, **options)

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


def matmul_op_type(rank_a: int | None, rank_b: int | None) -> str:
    is_batch = rank_a is None or rank_b is None or rank_a > 2 or rank_b > 2
    return "BatchMatMulV2" if is_batch else "MatMul"


def _matmul(a: Any, b: Any, dtype: DType) -> Tensor:
    has_kernel = not dtype.is_integer or dtype is dtypes.int32 or dtype is dtypes.int64
    ranks = [x.shape.rank if isinstance(x, Operand) else np.ndim(x) for x in (a, b)]
    if 1 in ranks or not has_kernel:
        return _standard("matmul", dtype, a, b)
    return call(matmul_op_type(*ranks), a, b)


def _power(x: Any, y: Any, dtype: DType) -> Tensor:
    if dtype.is_integer and dtype in _UNSIGNED:
        return _standard("pow", dtype, x, y)
    return apply("Pow", (x, y)).outputs[0]


def _divide(x: Any, y: Any, dtype: DType) -> Tensor:
    """Like Python's `/`, this gives floats for integers."""
    if dtype.is_integer:
        wide = _QUOTIENT_TYPES.get(dtype.name, dtypes.float64)
        x, y = (
            call("Cast", v, DstT=wide) if isinstance(v, Operand) and v.dtype.base is dtype else v
            for v in (x, y)
        )
    return call("RealDiv", x, y)
