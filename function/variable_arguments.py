"""Variables as inputs of a trace, so that one trace serves all those of one dtype and shape.

That is only right while the Python treats them alike. Once it asks which Variable it has, the trace
is abandoned, and the function gets a trace for each Variable.
"""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

from ..graph.operation import GraphTensor
from ..schemas.dtypes import DType
from ..schemas.shapes import Shape
from .variable import Variable, VariableHandle


class VariableKey(NamedTuple):
    dtype: DType
    dims: tuple[int | None, ...] | None
    trainable: bool
    first: int
    """The position of the first argument that is this same Variable."""

    def __repr__(self) -> str:
        kind = "Variable" if self.trainable else "non-trainable Variable"
        return f"{kind} #{self.first} of {self.dtype}{Shape(self.dims)}"


class IdentityNeeded(BaseException):
    """Abandons the trace with this key. No `except Exception` of the user's stops it."""

    def __init__(self, key: object) -> None:
        self.key = key


class VariableParameter(Variable):
    """What a traced function sees in place of a Variable that it is passed."""

    __slots__ = ("argument", "key")

    def __init__(self, argument: Variable, handle: GraphTensor, key: object) -> None:
        self.argument, self.key = argument, key
        self.dtype, self._shape, self.trainable = argument.dtype, argument.shape, argument.trainable
        self.initializer = self._read = None
        self._own(handle)

    def release(self) -> None:
        """If the function has kept it, it is another name for the argument from now on."""
        self.handle, self.key = self.argument.handle, None

    def identified(self) -> Variable:
        """The Variable itself, which a trace that is to be shared cannot know."""
        if self.key is not None:
            raise IdentityNeeded(self.key)
        argument = self.argument
        return argument.identified() if isinstance(argument, VariableParameter) else argument

    @property
    def name(self) -> str:  # type: ignore[override]
        return self.identified().name

    def __hash__(self) -> int:
        return hash(self.identified())

    def __eq__(self, other: object) -> Any:
        return self.identified() == other if isinstance(other, Variable) else super().__eq__(other)

    def __ne__(self, other: object) -> Any:
        return self.identified() != other if isinstance(other, Variable) else super().__ne__(other)

    def __reduce__(self) -> Any:
        return self.identified().__reduce__()

    def __deepcopy__(self, memo: dict[int, Any]) -> Any:
        return self.identified().__deepcopy__(memo)

    def __copy__(self) -> Any:
        return self.identified().__copy__()


def is_shareable(leaf: Any) -> bool:
    """A subclass has attributes that the function may read, and a graph's is of no use outside."""
    kind = type(leaf)
    return kind is VariableParameter or (kind is Variable and type(leaf.handle) is VariableHandle)


def with_shared_keys(leaves: Sequence[Any], keys: Sequence[Hashable]) -> tuple[Hashable, ...]:
    """The keys of a call's leaves, with each Variable counting by its kind and its aliases."""
    shared, first = list(keys), dict[int, int]()
    for index, leaf in enumerate(leaves):
        if is_shareable(leaf):
            position = first.setdefault(id(leaf.handle), index)
            shared[index] = VariableKey(leaf.dtype, leaf.shape.dims, leaf.trainable, position)
    return tuple(shared)
