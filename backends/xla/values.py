"""What stands for a tensor while jax traces a graph.

A value that is known is a numpy array, and any other plain tensor is a jax tracer. Integers that
follow from symbolic sizes are an array of objects. Variables and lists have the classes here.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from ...graph.operation import GraphTensor, Operation
from ...opdefs.facts import Fact
from ...schemas import dtypes
from ...schemas.dtypes import DType
from ...schemas.shapes import SCALAR, UNKNOWN, Shape
from ...session.kernels.variables import VariableResource
from .standin import unwrapped

_INTEGERS = [f"{kind}{bits}" for kind in ("int", "uint") for bits in (8, 16, 32, 64)]
_INEXACT = ["float16", "bfloat16", "float32", "float64", "complex64", "complex128"]
ELEMENT_TYPES = frozenset(map(dtypes.as_dtype, ["bool", *_INTEGERS, *_INEXACT]))


class UnsupportedError(Exception):
    """Says why an operation cannot be compiled."""

    def __init__(self, reason: str, *, needs_value: bool = False) -> None:
        super().__init__(reason)
        self.needs_value = needs_value
        self.path: list[Operation] = []
        """The operation, and then each one whose function holds the one before."""
        self.wanted: Sequence[GraphTensor] = ()
        """The inputs of the outermost of those whose values might make it possible."""
        self.is_invalid = False
        """Whether the op's kernel would refuse these inputs too."""


@dataclasses.dataclass
class Foreign:
    """A tensor that XLA cannot hold."""

    reason: str


class Cell(VariableResource):
    """A variable that holds a traced value. The kernels for variables take it as a ref."""

    __slots__ = ("is_written",)

    def __init__(self, variable: VariableResource, value: Any) -> None:
        super().__init__(variable.name, variable.dtype)
        self.value, self.is_written = value, False

    def adopt(self, value: Any) -> None:
        self.value, self.is_written = converted(unwrapped(value), self.dtype), True


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Items:
    """A tensor list whose elements all have one shape."""

    rows: Any
    """The elements, stacked. None while their shape is not settled."""
    count: Any
    """How many rows are in use, in a list that is pushed and popped. Otherwise None."""
    length: Any = dataclasses.field(metadata={"static": True})
    """The length of a list without a `count`, and else the most that it may hold, or -1."""
    dtype: DType = dataclasses.field(metadata={"static": True})
    element_shape: Shape = dataclasses.field(metadata={"static": True})
    """As it was declared."""


def is_known(value: Any) -> bool:
    return isinstance(value, np.ndarray)


def is_symbolic(value: Any, dtype: DType) -> bool:
    return dtype.is_integer and is_known(value) and value.dtype.hasobject


def sizes_array(sizes: Any, dtype: DType) -> Any:
    """Integers, of which some may be symbolic."""
    array = np.array(sizes, object)
    return array if any(map(jax.export.is_symbolic_dim, array.flat)) else array.astype(dtype.numpy)


def as_data(value: Any, dtype: DType) -> Any:
    """Convert symbolic sizes to jax arrays, and leave other values as they are."""
    if not is_symbolic(value, dtype):
        return value
    return jnp.stack([jnp.asarray(size, dtype.numpy) for size in value.flat]).reshape(value.shape)


def converted(value: Any, dtype: DType) -> Any:
    if isinstance(value, jax.Array):
        is_exact = value.dtype == dtype.numpy and not value.weak_type
        return value if is_exact else jax.lax.convert_element_type(value, dtype.numpy)
    return np.asarray(value, dtype.numpy)


def static_shape(sizes: Sequence[Any]) -> Shape:
    return Shape([None if jax.export.is_symbolic_dim(size) else size for size in sizes])


def fact_of(value: Any, dtype: DType) -> Fact:
    if isinstance(value, Cell):
        shape = UNKNOWN if value.value is None else static_shape(value.value.shape)
        return Fact(dtype, SCALAR, (Fact(value.dtype, shape),))
    if isinstance(value, Items):
        shape = value.element_shape if value.rows is None else static_shape(value.rows.shape[1:])
        return Fact(dtype, SCALAR, (Fact(value.dtype, shape),))
    if is_known(value) and not is_symbolic(value, dtype):
        return Fact.of_array(value, dtype)
    return Fact(dtype, static_shape(value.shape))
