"""Resource variables. A ref tensor is the same object, without the scalar around it."""

from __future__ import annotations

import threading
from collections.abc import Callable

import numpy as np

from ...opdefs.facts import Fact
from ...opdefs.kernels import Site, kernel
from ...opdefs.rules import shape_rule
from ...schemas.arrays import boxed, read_only
from ...schemas.dtypes import Array, DType, resource
from ...schemas.errors import FailedPreconditionError, InvalidArgumentError, ShapeError
from ...schemas.shapes import SCALAR, UNKNOWN, Shape
from ..runtime import held


class Variable:
    """A cell whose value is replaced and never changed, so that reading it needs no copy.

    Plans rely on that: while `value` is the same array, they may treat it as a constant.
    """

    __slots__ = ("__weakref__", "dtype", "lock", "name", "value")

    def __init__(self, name: str, dtype: DType) -> None:
        self.name, self.dtype = name, dtype
        self.value: Array | None = None
        self.lock = threading.RLock()

    def read(self) -> Array:
        value = self.value
        if value is None:
            raise FailedPreconditionError(
                f"the variable {self.name!r} is not initialized",
                hint="Run its initializer first, or restore it from a checkpoint.",
            )
        return value

    def adopt(self, value: Array) -> None:
        """Hold an array that nobody else will change."""
        self.value = read_only(np.asarray(value, self.dtype.numpy))

    def assign(self, value: Array) -> None:
        """Hold a copy: the array may be a caller's feed, or a buffer that a plan reuses."""
        with self.lock:
            self.adopt(value.copy())

    def update(self, change: Callable[[Array], Array]) -> None:
        """Replace the value by a new array computed from it, as one step."""
        with self.lock:
            self.adopt(change(self.read()))


def variable_of(handle: Array, dtype: DType) -> Variable:
    variable = held(handle, Variable)
    if variable.dtype is not dtype:
        raise InvalidArgumentError(f"the variable {variable.name!r} is {variable.dtype}, not {dtype}")
    return variable


def value_shape(handle: Fact, dtype: DType) -> Shape:
    """The static shape of the variable behind a handle."""
    if not handle.contents:
        return UNKNOWN
    if handle.contents[0].dtype is not dtype:
        raise InvalidArgumentError(f"the variable is {handle.contents[0].dtype}, not {dtype}")
    return handle.contents[0].shape


@shape_rule("VarHandleOp")
def _handle_shape(*, dtype: DType, shape: Shape) -> Fact:
    return Fact(resource, SCALAR, (Fact(dtype, shape),))


@kernel("VarHandleOp")
def _var_handle(*, site: Site, container: str, shared_name: str, dtype: DType) -> Array:
    label = site.binding.attrs["debug_name"] or shared_name or site.name
    create = lambda: Variable(label, dtype)  # noqa: E731
    return boxed(site.runtime.resource(Variable, container, shared_name, create))


@shape_rule("ReadVariableOp")
def _read_shape(handle: Fact, *, dtype: DType) -> Shape:
    return value_shape(handle, dtype)


@kernel("ReadVariableOp")
def _read(handle: Array, *, dtype: DType) -> Array:
    return variable_of(handle, dtype).read()


@shape_rule("AssignVariableOp")
def _assign_shape(handle: Fact, value: Fact, *, dtype: DType) -> None:
    value_shape(handle, dtype)


@kernel("AssignVariableOp")
def _assign(handle: Array, value: Array, *, dtype: DType, validate_shape: bool) -> None:
    variable = variable_of(handle, dtype)
    if validate_shape and variable.value is not None and variable.value.shape != value.shape:
        shapes = Shape(value.shape), Shape(variable.value.shape)
        raise ShapeError("cannot assign shape {} to a variable of shape {}".format(*shapes))
    variable.assign(value)
