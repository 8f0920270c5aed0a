"""Variable: a tensor that can be assigned to."""

from __future__ import annotations

import operator
import weakref
from collections.abc import Callable
from typing import Any, NoReturn, Self

import numpy as np

from ..graph.graph import Graph
from ..graph.operands import as_tensor
from ..graph.operation import GraphTensor, Operation
from ..graph.seam import apply, call, current_handler
from ..graph.tensor import EagerTensor, Operand, Tensor, refusal
from ..opdefs.facts import Fact
from ..schemas import dtypes
from ..schemas.dtypes import Array, DTypeLike, as_dtype
from ..schemas.errors import InvalidArgumentError
from ..schemas.public import public
from ..schemas.shapes import SCALAR, Shape
from .tracing import FunctionGraph

ANONYMOUS = "cd2c89b7-88b7-44c8-ad83-06c2a9158347"
"""The shared name that asks for a fresh resource each time."""
_owners: weakref.WeakKeyDictionary[Operation, weakref.ref[Variable]] = weakref.WeakKeyDictionary()


def variable_of(handle: Tensor) -> Variable | None:
    """The Variable that a resource belongs to, if it has one that is still alive."""
    if isinstance(handle, GraphTensor):
        return _owners[handle.op]() if handle.op in _owners else None
    return handle.variable if isinstance(handle, VariableHandle) else None


class VariableHandle(EagerTensor):
    """An eager Variable's resource. It keeps the value alive, but not the Variable."""

    __slots__ = ("_contents", "_owner", "is_plain", "resource")

    def __init__(self, resource: EagerTensor, owner: Variable) -> None:
        self.resource, self.dtype, self.is_plain = resource, dtypes.resource, resource.is_plain
        self._owner = weakref.ref(owner)
        self._contents = (Fact(owner.dtype, owner.shape),)

    @property
    def array(self) -> Array:  # type: ignore[override]
        return self.resource.array

    @property
    def device(self) -> str:
        return self.resource.device

    @property
    def variable(self) -> Variable | None:
        return self._owner()

    @property
    def fact(self) -> Fact:
        return Fact(self.dtype, SCALAR, self._contents)


def _augmented(symbol: str, remedy: str = "") -> Callable[[Variable, Any], NoReturn]:
    """Python would bind the name to a tensor, and leave the Variable as it was."""

    def refuse(self: Variable, other: Any) -> NoReturn:
        raise refusal(
            f"`{symbol}=` would not update the Variable {self.name!r}",
            f"Write v.{remedy or f'assign(v {symbol} x)'} to update it, "
            f"or v = v {symbol} x for a new tensor.",
        )

    return refuse


@public("__init__ name trainable handle initializer read_value numpy assign assign_add assign_sub")
class Variable(Operand):
    """Mutable state of a fixed dtype and shape. Wherever a tensor is expected, it is read.

    Outside a graph it holds its value at once. Inside one, each Session has a value of its own,
    which it sets by running `initializer`.
    """

    __slots__ = ("_read", "_shape", "handle", "initializer", "name", "trainable")

    def __init__(
        self,
        initial_value: Any,
        trainable: bool = True,
        *,
        name: str | None = None,
        dtype: DTypeLike | None = None,
    ) -> None:
        graph = current_handler().destination
        if isinstance(graph, FunctionGraph):
            raise InvalidArgumentError(
                f"a Variable cannot be created while {graph.label!r} is traced",
                hint="The trace runs once and the function many times. Create it beforehand.",
            )
        value = as_tensor(initial_value, None if dtype is None else as_dtype(dtype))
        if dtype is not None and value.dtype.base != dtype:
            raise InvalidArgumentError(
                f"a {as_dtype(dtype)} Variable cannot hold {value.describe()}"
            )
        self.dtype, self._shape = value.dtype.base, value.shape
        self.trainable = trainable
        """Whether a tape follows it unasked."""
        self.name = name or "Variable"
        """In a graph, the name of its node."""
        self.handle: Tensor
        """Its resource, for the ops that take one."""
        self.initializer: Operation | None = None
        """In a graph, the operation that gives it its initial value."""
        self._read: Operation | None = None
        attrs: dict[str, Any] = {"dtype": self.dtype, "shape": self._shape}
        if isinstance(graph, Graph):
            with graph.transaction():
                self.name = graph.nodes.free_name(graph.scopes.prefix + self.name)
                handle = graph.create_op(
                    "VarHandleOp", (), {"shared_name": self.name, **attrs}, name=self.name
                )
                self.handle, _owners[handle] = handle.outputs[0], weakref.ref(self)
                self.initializer = graph.create_op(
                    "AssignVariableOp",
                    (self.handle, value),
                    name=graph.nodes.free_name(f"{self.name}/Assign"),
                )
        else:
            fresh = call("VarHandleOp", shared_name=ANONYMOUS, debug_name=self.name, **attrs)
            self.handle = VariableHandle(fresh, self)  # type: ignore[arg-type]
            graph.apply("AssignVariableOp", (self.handle, value), None, None)

    @property
    def shape(self) -> Shape:
        return self._shape

    def read_value(self) -> Tensor:
        """The value at this point of the program. Later assignments do not change it."""
        return call("ReadVariableOp", self.handle, dtype=self.dtype)

    as_tensor = read_value

    def as_graph_element(self) -> GraphTensor:
        """What fetching it means: a read, which is added to its graph once."""
        if not isinstance(self.handle, GraphTensor):
            raise InvalidArgumentError(f"the Variable {self.name!r} is not part of a graph")
        graph, read = self.handle.graph, self._read
        if read is None or graph.nodes.by_name.get(read.name) is not read:
            name, attrs = graph.nodes.free_name(f"{self.name}/read"), {"dtype": self.dtype}
            with graph.scopes.using(controls=()):
                self._read = read = graph.create_op(
                    "ReadVariableOp", (self.handle,), attrs, name=name
                )
        return read.outputs[0]

    def assign(self, value: Any) -> Any:
        """Replace the value. In a plain graph it returns the Operation to run, else itself."""
        return self._update("AssignVariableOp", value, validate_shape=True)

    def assign_add(self, delta: Any) -> Any:
        """Add to the value. It returns what `assign` does."""
        return self._update("AssignAddVariableOp", delta)

    def assign_sub(self, delta: Any) -> Any:
        """Subtract from the value. It returns what `assign` does."""
        return self._update("AssignSubVariableOp", delta)

    def _update(self, op_type: str, value: Any, **attrs: Any) -> Self | Operation:
        tensor = as_tensor(value, self.dtype)
        if not self._shape.is_compatible_with(tensor.shape):
            raise InvalidArgumentError(f"cannot update {self!r} with {tensor.describe()}")
        applied = apply(op_type, (self.handle, tensor), {"dtype": self.dtype, **attrs})
        # A trace runs its effects in order, so there a later read sees this one.
        is_pending = isinstance(applied, Operation) and not isinstance(applied.graph, FunctionGraph)
        return applied if is_pending else self  # type: ignore[return-value]

    def numpy(self) -> Array:
        """A copy of the value."""
        return self.read_value().numpy()

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.array(self.read_value(), dtype=dtype, copy=copy)

    def __bool__(self) -> bool:
        return bool(self.read_value())

    def __int__(self) -> int:
        return int(self._value())

    def __float__(self) -> float:
        return float(self._value())

    def __complex__(self) -> complex:
        return complex(self._value())

    def __index__(self) -> int:
        return operator.index(self._value())

    def __format__(self, spec: str) -> str:
        return format(self._value(), spec) if spec else repr(self)

    def _value(self) -> Any:
        return self.read_value()

    def __copy__(self) -> Self:
        """A Variable of its own, which starts with the present value."""
        copy = object.__new__(type(self))
        Variable.__init__(copy, self.read_value(), self.trainable, name=self.name)
        getattr(copy, "__dict__", {}).update(getattr(self, "__dict__", {}))
        return copy

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        return self.__copy__()

    __iadd__, __isub__ = _augmented("+", "assign_add(x)"), _augmented("-", "assign_sub(x)")
    __imul__, __itruediv__, __ifloordiv__, __imod__ = map(_augmented, ("*", "/", "//", "%"))
    __ipow__, __imatmul__, __ilshift__, __irshift__ = map(_augmented, ("**", "@", "<<", ">>"))
    __iand__, __ior__, __ixor__ = map(_augmented, "&|^")

    def _compares_elements(self, other: object) -> bool:
        # Like a graph's tensors, its Variables compare as objects outside a trace.
        if isinstance(other, Variable) and isinstance(self.handle, GraphTensor):
            return getattr(current_handler().destination, "is_tracing", False)
        return super()._compares_elements(other)

    def __repr__(self) -> str:
        return f"<Variable {self.name!r} {self.dtype}{self._shape}>"
