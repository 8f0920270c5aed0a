"""Resource and ref variables. A ref tensor is the same object, without the scalar around it."""

from __future__ import annotations

import collections
import sys
from collections.abc import Callable, Iterable
from typing import Any, TypeAlias, TypeVar

import numpy as np

from ...opdefs.effects import Effect
from ...opdefs.facts import Fact
from ...opdefs.families.gather import gather, gather_nd, gather_nd_shape, gather_shape
from ...opdefs.kernels import Site, kernel
from ...opdefs.rules import shape_rule
from ...opdefs.variants import deep_copy, held
from ...schemas.arrays import boxed, read_only
from ...schemas.checkpoints.shards import is_immutable
from ...schemas.concurrency import Lock, no_fork
from ...schemas.dtypes import Array, DType, resource, variant
from ...schemas.errors import (
    Error,
    FailedPreconditionError,
    InvalidArgumentError,
    NotFoundError,
    ShapeError,
)
from ...schemas.shapes import SCALAR, UNKNOWN, Shape

R = TypeVar("R")

_LockType = type(Lock())
_UNSHARED = 2  # The references to a value that nobody else holds: its cell's, and the argument.


class VariableResource:
    """A cell whose array never changes while anything else holds it, so a read needs no copy.

    Plans rely on that: while they hold the array that is `stored`, they treat it as a constant.
    Views, buffers and DLPack capsules all count, since each keeps a reference to the array.
    """

    __slots__ = (
        "__weakref__",
        "_writer",
        "declared_shape",
        "dtype",
        "failure",
        "lacks_negative_zeros",
        "lock",
        "name",
        "stored",
        "version",
    )

    def __init__(self, name: str, dtype: DType, declared_shape: Shape = UNKNOWN) -> None:
        self.name, self.dtype, self.declared_shape = name, dtype, declared_shape
        self.stored: Array | None = None
        """The value, for its identity or shape only: it may be half overwritten."""
        self.version = 0
        """How often it has been written."""
        self.lacks_negative_zeros = False
        """Whether that is known of the value."""
        self._writer: Any = None  # A lock that is held while the value is being overwritten.
        self.failure: Error | None = None
        """Why it has no value, if a loaded model should have given it one."""
        self.lock = Lock()
        """Writers hold it."""

    @property
    def value(self) -> Array | None:
        # A writer sets its mark and then counts references. So it sees this one, or is seen here.
        value = self.stored
        if (writer := self._writer) is not None:
            with writer:
                pass
        return value

    @value.setter
    def value(self, value: Array | None) -> None:
        with self.lock:
            self.stored, self.lacks_negative_zeros = value, False
            self.version += 1

    def begin_overwriting(self, other_holders: int = 0, only_adds: bool = False) -> Array:
        """Return a contiguous value that nothing else holds, copying it if need be.

        The caller holds `lock` and `no_fork.lock` until it has called `end_overwriting`.
        `other_holders` counts the references that the caller knows to be harmless.
        """
        self._writer = no_fork.lock
        self.version += 1
        is_shared = sys.getrefcount(self.stored) > _UNSHARED + other_holders
        self.lacks_negative_zeros &= only_adds  # A sum is -0.0 only if both terms are.
        value = self.read() if self.stored is None else self.stored
        if is_shared or value.base is not None or not value.flags.c_contiguous:
            self.stored = value = read_only(value.copy())
        return value

    def end_overwriting(self) -> None:
        self._writer = None

    def overwrite(
        self, write: Callable[[Array], object], *, other_holders: int = 0, only_adds: bool = False
    ) -> None:
        """Have a function change the value in place. It must write all at once, or not at all."""
        with self.lock, no_fork.lock:
            try:
                value = self.begin_overwriting(other_holders, only_adds)
                try:
                    value.flags.writeable = True
                    write(value)
                finally:
                    value.flags.writeable = False
            finally:
                self.end_overwriting()

    def find_no_negative_zeros(self) -> bool:
        """Search a value of floats, unless the answer is known. The caller holds `lock`."""
        if not self.lacks_negative_zeros:
            bits = self.read().view(f"i{self.dtype.numpy.itemsize}")
            self.lacks_negative_zeros = bool(bits.min(initial=0) != np.iinfo(bits.dtype).min)
        return self.lacks_negative_zeros

    def read(self) -> Array:
        value = self.value
        if value is None:
            self._check_failure()
            raise FailedPreconditionError(
                f"the variable {self.name!r} is not initialized",
                hint="Run its initializer first, or restore it from a checkpoint.",
            )
        return value

    def require_existing(self) -> None:
        """Raise for a resource variable that has never been assigned, and so does not exist yet."""
        if self.value is None:
            self._check_failure()
            raise NotFoundError(f"the variable {self.name!r} is not initialized, or was destroyed")

    def _check_failure(self) -> None:
        if self.failure:
            raise self.failure.within(f"the variable {self.name!r} could not be restored")

    def adopt(self, value: Array) -> None:
        """Store an array without copying it. Nobody else may change it."""
        self.value = read_only(np.asarray(value, self.dtype.numpy))

    def assign(self, value: Array, *, validate_shape: bool = False) -> None:
        """Store a copy: the array may be a caller's feed, or a buffer that a plan reuses."""
        with self.lock:
            if validate_shape:
                shape = self.declared_shape if self.value is None else Shape(self.value.shape)
                _check_assignable(shape, Shape(value.shape))
            if not is_immutable(value):  # Restored weights need no second copy.
                value = deep_copy(value) if self.dtype is variant else value.copy()
            self.adopt(value)


def while_locked(
    variables: Iterable[VariableResource], function: Callable[..., R], *arguments: Any
) -> R:
    """Call a function while no other thread can write to these variables."""
    locks = sorted([variable.lock for variable in variables], key=id)
    try:
        # These loops run no bytecode, so Ctrl-C cannot leave a lock held.
        collections.deque(map(_LockType.acquire, locks), 0)
        return function(*arguments)
    finally:
        try:  # noqa: SIM105 - It fails at the lock that was being waited for, if any.
            collections.deque(map(_LockType.release, locks), 0)
        except RuntimeError:
            pass


Target: TypeAlias = Array | VariableResource
"""A resource handle or a ref."""


def variable_of(target: Target, dtype: DType) -> VariableResource:
    variable = target if isinstance(target, VariableResource) else held(target, VariableResource)
    if variable.dtype is not dtype:
        raise InvalidArgumentError(
            f"the variable {variable.name!r} is {variable.dtype}, not {dtype}"
        )
    return variable


def existing_variable(target: Target, dtype: DType) -> VariableResource:
    variable = variable_of(target, dtype)
    if variable is not target:
        variable.require_existing()
    return variable


def value_shape(target: Fact, dtype: DType) -> Shape:
    """The static shape of the variable behind a handle or ref."""
    if target.dtype is not resource:
        return target.shape
    if not target.contents:
        return UNKNOWN
    if target.contents[0].dtype is not dtype:
        raise InvalidArgumentError(f"the variable is {target.contents[0].dtype}, not {dtype}")
    return target.contents[0].shape


def _check_assignable(variable: Shape, value: Shape) -> None:
    if not variable.is_compatible_with(value):
        raise ShapeError(f"cannot assign shape {value} to a variable of shape {variable}")


@shape_rule("VarHandleOp")
def _handle_shape(*, dtype: DType, shape: Shape) -> Fact:
    return Fact(resource, SCALAR, (Fact(dtype, shape),))


@kernel("VarHandleOp", effects=Effect.CREATES_VARIABLE)
def _var_handle(
    *, site: Site, container: str, shared_name: str, debug_name: str, dtype: DType
) -> Array:
    label = debug_name or shared_name or site.name
    variable = site.runtime.resource(
        VariableResource, container, shared_name, lambda: VariableResource(label, dtype)
    )
    if variable.dtype is not dtype:
        with variable.lock:
            if variable.value is None:  # The name is free again.
                variable.dtype = dtype
    return boxed(variable)


@shape_rule("VariableV2")
def _declared_shape(*, shape: Shape) -> Shape:
    return shape


@shape_rule("Variable")
def _legacy_shape(*, shape: Shape) -> Shape:
    """The shape rule of the old Variable op, whose empty shape attr means an unknown shape."""
    return shape if shape.rank else UNKNOWN


@kernel("Variable", "VariableV2", effects=Effect.CREATES_VARIABLE)
def _ref_variable(
    *, site: Site, container: str, shared_name: str, dtype: DType, shape: Shape
) -> VariableResource:
    name = shared_name or site.name
    if site.binding.spec.name == "Variable":
        shape = _legacy_shape(shape=shape)
    variable = site.runtime.resource(
        VariableResource, container, name, lambda: VariableResource(name, dtype, shape)
    )
    return variable_of(variable, dtype)


@shape_rule("ReadVariableOp")
def _read_shape(handle: Fact, *, dtype: DType) -> Shape:
    return value_shape(handle, dtype)


@kernel("ReadVariableOp", effects=Effect.READS_VARIABLE)
def _read(handle: Array, *, dtype: DType) -> Array:
    return variable_of(handle, dtype).read()


@shape_rule("_ReadVariablesOp")
def _read_shapes(handles: list[Fact], *, dtypes: tuple[DType, ...]) -> list[Shape]:
    return list(map(value_shape, handles, dtypes))


@kernel("_ReadVariablesOp", effects=Effect.READS_VARIABLE)
def _read_each(handles: list[Array], *, dtypes: tuple[DType, ...]) -> list[Array]:
    return [_read(handle, dtype=dtype) for handle, dtype in zip(handles, dtypes, strict=True)]


@shape_rule("AssignVariableOp")
def _assign_shape(handle: Fact, value: Fact, *, dtype: DType) -> None:
    value_shape(handle, dtype)


@kernel("AssignVariableOp", effects=Effect.WRITES_VARIABLE)
def _assign(handle: Array, value: Array, *, dtype: DType, validate_shape: bool) -> None:
    variable_of(handle, dtype).assign(value, validate_shape=validate_shape)


@shape_rule("Assign")
def _assign_ref_shape(ref: Fact, value: Fact, *, validate_shape: bool) -> Shape:
    if not validate_shape:
        return value.shape
    _check_assignable(ref.shape, value.shape)
    return ref.shape.merge_with(value.shape)


@kernel("Assign", effects=Effect.WRITES_VARIABLE)
def _assign_ref(ref: Target, value: Array, *, T: DType, validate_shape: bool) -> VariableResource:
    variable = variable_of(ref, T)
    variable.assign(value, validate_shape=validate_shape)
    return variable


@shape_rule("VarIsInitializedOp", "IsVariableInitialized")
@shape_rule("DestroyResourceOp", "DisableCopyOnRead")
def _scalar(target: Fact) -> Shape:
    return SCALAR


@kernel("VarIsInitializedOp", "IsVariableInitialized", effects=Effect.READS_VARIABLE)
def _is_initialized(target: Target) -> Array:
    variable = target if isinstance(target, VariableResource) else target.item(0)
    return np.array(isinstance(variable, VariableResource) and variable.value is not None)


@kernel(
    "DestroyResourceOp",
    effects=Effect.WRITES_VARIABLE | Effect.WRITES_TABLE | Effect.WRITES_RESOURCE,
)
def _destroy(handle: Array, *, ignore_lookup_error: bool) -> None:
    item = held(handle, object)
    if isinstance(item, VariableResource):
        with item.lock:
            if not ignore_lookup_error:
                item.require_existing()
            item.value = None
    elif clear := getattr(item, "clear", None):
        clear()


@kernel("DisableCopyOnRead", effects=Effect.READS_VARIABLE)
def _disable_copy_on_read(handle: Array) -> None:
    """Do nothing, since reads never copy."""
    held(handle, VariableResource).read()


@shape_rule("VariableShape")
def _one_size_per_axis(handle: Fact) -> Shape:
    return Shape([handle.contents[0].shape.rank if handle.contents else None])


@kernel("VariableShape", effects=Effect.READS_VARIABLE)
def _variable_shape(handle: Array, *, out_type: DType) -> Array:
    variable = held(handle, VariableResource)
    variable.require_existing()
    return np.array(variable.read().shape, out_type.numpy)


@shape_rule("ResourceGather")
def _gather_shape(handle: Fact, indices: Fact, *, dtype: DType, batch_dims: int) -> Shape:
    return _gathered(value_shape(handle, dtype), indices.shape, batch_dims)


def _gathered(params: Shape, indices: Shape, batch_dims: int) -> Shape:
    if batch_dims < 0:
        raise InvalidArgumentError(f"needs batch_dims of 0 or more, but got {batch_dims}")
    return gather_shape(params, indices, batch_dims, batch_dims)


@kernel("ResourceGather", effects=Effect.READS_VARIABLE)
def _gather(handle: Array, indices: Array, *, dtype: DType, batch_dims: int) -> Array:
    params = existing_variable(handle, dtype).read()
    if batch_dims or not params.ndim:
        _gathered(Shape(params.shape), Shape(indices.shape), batch_dims)
    return gather(params, indices, batch_dims, batch_dims)


@shape_rule("ResourceGatherNd")
def _gather_nd_shape(handle: Fact, indices: Fact, *, dtype: DType) -> Shape:
    return gather_nd_shape(value_shape(handle, dtype), indices.shape)


@kernel("ResourceGatherNd", effects=Effect.READS_VARIABLE)
def _gather_nd(handle: Array, indices: Array, *, dtype: DType) -> Array:
    params = existing_variable(handle, dtype).read()
    gather_nd_shape(Shape(params.shape), Shape(indices.shape))
    return gather_nd(params, indices)
