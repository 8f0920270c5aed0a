"""Variable: a tensor that can be assigned to."""

from __future__ import annotations

import copy
import functools
import operator
import weakref
from collections.abc import Callable
from typing import Any, NoReturn, Self

import numpy as np

from ..graph import indexing
from ..graph.graph import Graph
from ..graph.operands import as_tensor
from ..graph.operation import GraphTensor, Operation
from ..graph.seam import apply, call, current_handler
from ..graph.tensor import EagerTensor, Immediate, Operand, Tensor, refusal, slice_assigners
from ..opdefs.facts import Fact
from ..schemas import dtypes
from ..schemas.dtypes import Array, DTypeLike, as_dtype
from ..schemas.errors import InvalidArgumentError
from ..schemas.public import public
from ..schemas.shapes import SCALAR, Shape, ShapeLike, as_shape
from .lifting import creating
from .tracing import FunctionGraph
from .values import attributes_of

ANONYMOUS = "cd2c89b7-88b7-44c8-ad83-06c2a9158347"
"""The shared name that asks for a fresh resource each time."""
_LARGE_BYTES = 1 << 20  # An initial value above this, which is already a copy, is not copied again.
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


def _scatter(op_type: str, effect: str) -> Callable[[Variable, Any, Any], Any]:
    def scatter(self: Variable, indices: Any, updates: Any) -> Any:
        return self._write(op_type, as_tensor(indices), as_tensor(updates, self.dtype))

    part = "the slices that the last axis of `indices` picks" if "Nd" in op_type else "some rows"
    scatter.__doc__ = f"{effect.format(part)}. It returns what `assign` does."
    return scatter


@public(
    "__init__ name trainable handle initializer device read_value numpy assign assign_add",
    "assign_sub scatter_update scatter_add scatter_sub scatter_mul scatter_div scatter_min",
    "scatter_max scatter_nd_update scatter_nd_add scatter_nd_sub scatter_nd_min scatter_nd_max",
)
class Variable(Operand):
    """Mutable state of a fixed dtype and shape. Wherever a tensor is expected, it is read.

    Outside a graph it holds its value at once. Inside one, each Session has a value of its own,
    which it sets by running `initializer`. `initial_value` may be a function that gives it, and
    `shape` may leave sizes open, which assignments can then change.
    """

    __slots__ = ("_read", "_shape", "handle", "initializer", "name", "trainable")

    def __init__(
        self,
        initial_value: Any,
        trainable: bool = True,
        *,
        name: str | None = None,
        dtype: DTypeLike | None = None,
        shape: ShapeLike = None,
    ) -> None:
        if not isinstance(trainable, int | np.bool_ | None):
            problem = f"Variable needs True or False for 'trainable', not {trainable!r:.60}"
            raise InvalidArgumentError(problem, hint="Give a dtype or a name by keyword.")
        if callable(initial_value):
            initial_value = initial_value()
        value = as_tensor(initial_value, None if dtype is None else as_dtype(dtype))
        if dtype is not None and value.dtype.base != dtype:
            raise InvalidArgumentError(
                f"a {as_dtype(dtype)} Variable cannot hold {value.describe()}"
            )
        self.trainable = trainable
        """Whether a tape follows it unasked."""
        self.name = name or "Variable"
        """In a graph, the name of its node."""
        self.handle: Tensor
        """Its resource, for the ops that take one."""
        self.initializer: Operation | None = None
        """In a graph, the operation that gives it its initial value."""
        self._read: Operation | None = None
        with creating(f"the Variable {self.name!r}", value) as (value,):
            self.dtype = value.dtype.base
            self._shape = value.shape if shape is None else as_shape(shape)
            if not self._shape.is_compatible_with(value.shape):
                raise InvalidArgumentError(
                    f"a Variable of shape {self._shape} cannot hold {value.describe()}"
                )
            self._create(value)

    def _create(self, value: Tensor) -> None:
        graph = current_handler().destination
        attrs: dict[str, Any] = {"dtype": self.dtype, "shape": self._shape}
        if isinstance(graph, Graph):
            with graph.transaction():
                self.name = graph.nodes.free_name(graph.scopes.prefix + self.name)
                handle = graph.create_op(
                    "VarHandleOp", (), {"shared_name": self.name, **attrs}, name=self.name
                )
                self._own(handle.outputs[0])
                self.initializer = graph.create_op(
                    "AssignVariableOp",
                    (self.handle, value),
                    name=graph.nodes.free_name(f"{self.name}/Assign"),
                )
        else:
            fresh = call("VarHandleOp", shared_name=ANONYMOUS, debug_name=self.name, **attrs)
            self.handle = VariableHandle(fresh, self)  # type: ignore[arg-type]
            array = value.array if isinstance(value, Immediate) and fresh.is_plain else None
            if array is not None and array.base is None and array.nbytes > _LARGE_BYTES:
                fresh.array.item().adopt(array)  # type: ignore[attr-defined]
            else:
                graph.apply("AssignVariableOp", (self.handle, value), None, None)

    def _own(self, handle: GraphTensor) -> None:
        self.handle, _owners[handle.op] = handle, weakref.ref(self)

    @property
    def device(self) -> str:
        """The device that holds it, or in a graph the one that it asks for."""
        handle: Any = self.handle
        return str(handle.op.device if isinstance(handle, GraphTensor) else handle.device)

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
        return self._update("AssignVariableOp", value, validate_shape=self._shape.is_fully_defined)

    def assign_add(self, delta: Any) -> Any:
        """Add to the value. It returns what `assign` does."""
        return self._update("AssignAddVariableOp", delta)

    def assign_sub(self, delta: Any) -> Any:
        """Subtract from the value. It returns what `assign` does."""
        return self._update("AssignSubVariableOp", delta)

    scatter_update = _scatter("ResourceScatterUpdate", "Replace {}")
    scatter_add = _scatter("ResourceScatterAdd", "Add to {}")
    scatter_sub = _scatter("ResourceScatterSub", "Subtract from {}")
    scatter_mul = _scatter("ResourceScatterMul", "Multiply {}")
    scatter_div = _scatter("ResourceScatterDiv", "Divide {}")
    scatter_min = _scatter("ResourceScatterMin", "Lower {} to the updates")
    scatter_max = _scatter("ResourceScatterMax", "Raise {} to the updates")
    scatter_nd_update = _scatter("ResourceScatterNdUpdate", "Replace {}")
    scatter_nd_add = _scatter("ResourceScatterNdAdd", "Add to {}")
    scatter_nd_sub = _scatter("ResourceScatterNdSub", "Subtract from {}")
    scatter_nd_min = _scatter("ResourceScatterNdMin", "Lower {} to the updates")
    scatter_nd_max = _scatter("ResourceScatterNdMax", "Raise {} to the updates")

    def __getitem__(self, index: Any) -> Tensor:
        part = super().__getitem__(index)
        # The slice may outlive the Variable, as those in a trace do, and must not keep it.
        assigner = functools.partial(_assign_part_of, weakref.ref(self), index)
        if isinstance(part, GraphTensor):
            part.graph.slice_assigners[id(part)] = assigner
            assigner.__dict__["part"] = part  # Its id must not be used again.
        else:
            forget = functools.partial(
                slice_assigners.pop, id(part)
            )  # The reference is its default.
            assigner.__dict__["part"] = weakref.ref(part, forget)
            slice_assigners[id(part)] = assigner
        return part

    def __setitem__(self, index: Any, value: Any) -> None:
        graph = current_handler().destination
        is_in_graph = isinstance(graph, Graph) or isinstance(self.handle, GraphTensor)
        if is_in_graph and not isinstance(graph, FunctionGraph):
            raise refusal(
                "in a plain graph, `v[index] = x` would give no operation to run",
                "Write v[index].assign(x), and run what it returns.",
            )
        self._assign_part(index, value)

    def _assign_part(self, index: Any, value: Any) -> Any:
        items, tensor = (
            list(index) if isinstance(index, tuple) else [index],
            as_tensor(value, self.dtype),
        )
        if indexing.is_basic(items):
            columns, attrs = indexing.slice_arguments(items)
            return self._write("ResourceStridedSliceAssign", *columns, tensor, **attrs)
        return self.assign(indexing.updated(self.read_value(), index, tensor))

    def _update(self, op_type: str, value: Any, **attrs: Any) -> Self | Operation:
        tensor = as_tensor(value, self.dtype)
        if not self._shape.is_compatible_with(tensor.shape):
            raise InvalidArgumentError(f"cannot update {self._label()} with {tensor.describe()}")
        return self._write(op_type, tensor, dtype=self.dtype, **attrs)

    def _write(self, op_type: str, *inputs: Any, **attrs: Any) -> Self | Operation:
        applied = apply(op_type, (self.handle, *inputs), attrs)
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
        return _with(_rebuilt(type(self), self.read_value(), *self._options()), self._extras())

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        twin = memo[id(self)] = _rebuilt(type(self), self.read_value(), *self._options())
        return _with(twin, copy.deepcopy(self._extras(), memo))

    def __reduce__(self) -> Any:
        if isinstance(self.handle, GraphTensor):
            raise InvalidArgumentError(f"{self._label()} is part of a graph, and has no value")
        arguments = type(self), self.numpy(), *self._options()
        return _rebuilt, arguments, (None, self._extras())

    def _options(self) -> tuple[Any, ...]:
        return self.trainable, self.name, self.dtype.name, self._shape.dims

    def _extras(self) -> dict[str, Any]:
        """The attributes that a subclass has added."""
        own = (*Variable.__slots__, *Operand.__slots__)
        return {name: x for name, x in attributes_of(self).items() if name not in own}

    __iadd__, __isub__ = _augmented("+", "assign_add(x)"), _augmented("-", "assign_sub(x)")
    __imul__, __itruediv__, __ifloordiv__, __imod__ = map(_augmented, ("*", "/", "//", "%"))
    __ipow__, __imatmul__, __ilshift__, __irshift__ = map(_augmented, ("**", "@", "<<", ">>"))
    __iand__, __ior__, __ixor__ = map(_augmented, "&|^")

    def _compares_elements(self, other: object) -> bool:
        # Like a graph's tensors, its Variables compare as objects outside a trace.
        if isinstance(other, Variable) and isinstance(self.handle, GraphTensor):
            return getattr(current_handler().destination, "is_tracing", False)
        return super()._compares_elements(other)

    def _label(self) -> str:
        return f"the Variable {self.name!r} of {self.dtype}{self._shape}"

    def __repr__(self) -> str:
        text = f"<{type(self).__name__} {self.name!r} {self.dtype}{self._shape}"
        text += "" if self.trainable else " trainable=False"
        # Looking into the resource adds no op to a trace or a tape, and waits for no device.
        is_at_hand = isinstance(self.handle, VariableHandle) and self.handle.is_plain
        value = self.handle.array.item().value if is_at_hand else None  # type: ignore[attr-defined]
        if value is None:
            return f"{text}>"
        shown = np.array2string(value, separator=", ", threshold=100)
        return f"{text}:{chr(10) if chr(10) in shown else ' '}{shown}>"


def _assign_part_of(reference: weakref.ref[Variable], index: Any, value: Any) -> Any:
    if (variable := reference()) is None:
        raise InvalidArgumentError("the Variable of which this is a slice no longer exists")
    return variable._assign_part(index, value)


def _with(variable: Any, attributes: dict[str, Any]) -> Any:
    for name, value in attributes.items():
        object.__setattr__(variable, name, value)
    return variable


def _rebuilt(kind: Any, value: Any, trainable: bool, name: str, dtype: str, dims: Any) -> Any:
    """A subclass's constructor is not run, since its parameters are unknown."""
    variable = object.__new__(kind)
    Variable.__init__(variable, value, trainable, name=name, dtype=dtype, shape=Shape(dims))
    return variable
