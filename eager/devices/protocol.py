"""The Device base class, and DeviceTensor for values in a device's own representation."""

from __future__ import annotations

import weakref
from collections.abc import Collection, Sequence
from typing import TYPE_CHECKING, Any, TypeGuard

import numpy as np

from ...graph.taping import check_not_recorded, is_recorded
from ...graph.tensor import EagerTensor
from ...opdefs.facts import Fact
from ...schemas.arrays import as_array
from ...schemas.devices import new_incarnation
from ...schemas.dtypes import Array, DType, DTypeLike, as_dtype
from ...schemas.errors import (
    Error,
    FailedPreconditionError,
    InvalidArgumentError,
    UnimplementedError,
    UnknownError,
)
from ...schemas.public import public
from ...schemas.shapes import UNKNOWN, Shape, ShapeLike, as_shape

if TYPE_CHECKING:
    from ..context import Context
    from ..op import Op


@public(
    "__init__ name context wrap holds execute copy_in copy_out pack shape_of summarize wait",
    "clear_caches close is_physical memory_limit_bytes can_run host_arguments dlpack_device",
    "from_dlpack",
)
class Device:
    """The base of every device. Override `copy_in`, `copy_out` and `execute`.

    A custom device gets the ops that are placed on it, and the unplaced ops that have an input on
    it. It gets them in the caller's thread, with their inputs as they are.

    A physical device works as a CPU does. It gets the ops that are placed on it or that use
    its resources, in their executor's thread. Their inputs are complete, and have been through
    `copy_in` as the placement policy allows.
    """

    is_physical = False
    """Whether it is a physical device, like a CPU, rather than a custom one."""
    is_remote = False
    memory_limit_bytes = 0
    """The memory limit that `list_devices` reports."""
    dlpack_device: tuple[int, int] | None = None
    """DLPack's type and id for its memory, if its payloads have `__dlpack__`."""
    name = ""
    """Its full name."""
    _context: weakref.ref[Context] | None = None

    def __init__(self, name: str) -> None:
        """`name` is a full one, such as '/job:localhost/replica:0/task:0/device:CUSTOM:0'."""
        self.name = name
        self.incarnation = new_incarnation()

    @property
    def context(self) -> Context:
        """The context that it was added to."""
        context = self._context() if self._context else None
        if context is None:
            raise FailedPreconditionError(
                f"the device {self.name!r} is not part of a context",
                hint="Pass it to Context.add_device.",
            )
        return context

    def attach(self, context: Context) -> None:
        if self._context is not None:
            raise InvalidArgumentError(f"the device {self.name!r} already belongs to a context")
        self._context = weakref.ref(context)

    def rename(self, name: str) -> None:
        self.name = name

    def wrap(self, payload: Any, dtype: DTypeLike) -> DeviceTensor:
        """Wrap a payload as a tensor on this device. It may be anything, even pending work."""
        return DeviceTensor(self, payload, as_dtype(dtype))

    def holds(self, value: object) -> TypeGuard[DeviceTensor]:
        """Whether this is a tensor that it wrapped."""
        return isinstance(value, DeviceTensor) and value.owner is self

    def copy_in(self, tensor: EagerTensor) -> EagerTensor:
        """Copy a tensor from a physical device to this one."""
        raise UnimplementedError(f"tensors cannot be copied to {self.name!r}")

    def mirror(self, tensor: EagerTensor) -> EagerTensor:
        """Copy an op's input to this device. The transfer may wait for `execute`, which follows."""
        return self.copy_in(tensor)

    def copy_out(self, tensor: DeviceTensor) -> Any:
        """Copy a tensor's value out, as an array or as a tensor of another device."""
        raise UnimplementedError(f"tensors cannot be copied from {self.name!r}")

    def execute(self, op: Op) -> Sequence[EagerTensor]:
        """Run an op or a function call, and return its flat outputs."""
        raise UnimplementedError(f"{self.name!r} runs no ops")

    def pack(self, tensors: Sequence[EagerTensor]) -> EagerTensor:
        """Pack several tensors into one."""
        raise UnimplementedError(f"{self.name!r} does not pack tensors")

    def shape_of(self, tensor: DeviceTensor) -> ShapeLike:
        """A tensor's shape. It is called at most once for each tensor, and only on demand."""
        if not hasattr(tensor.payload, "shape"):
            return tensor.array.shape
        return tensor.payload.shape

    def summarize(self, tensor: DeviceTensor) -> str:
        """The text that printing a tensor shows for its value."""
        return repr(tensor.payload)

    def can_run(self, op: Op) -> bool:
        """Whether a physical device can run an op.

        If not, that is NOT_FOUND unless placement is soft.
        """
        return True

    def host_arguments(self, op: Op) -> Collection[str]:
        """The names of the op's arguments that a physical device takes and gives on the CPU."""
        return ()

    def from_dlpack(self, source: Any) -> EagerTensor:
        """A tensor that shares the memory of an object on `dlpack_device`."""
        raise UnimplementedError(f"{self.name!r} does not import DLPack tensors")

    def wait(self) -> None:
        """Finish any work that `execute` only queued, and raise if some has failed."""

    def clear_caches(self) -> None:
        """Drop what it has cached for ops and functions, some of which may have been removed."""

    def close(self) -> None:
        """Free its resources.

        Called once, when it is removed or its context is closed or collected.
        """

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.name!r}>"


@public("owner payload")
class DeviceTensor(EagerTensor):
    """A tensor whose value is a `payload` that only its `owner` understands."""

    __slots__ = ("_copy", "_shape", "owner", "payload")

    is_plain = False
    is_in_host_memory = False

    def __init__(self, owner: Device, payload: Any, dtype: DType) -> None:
        self.owner = owner
        """The device that wrapped it."""
        self.payload = payload
        """What was given to `Device.wrap`."""
        self.dtype = dtype
        self._shape: Shape | None = None
        self._copy: Array | None = None

    @property
    def device(self) -> str:
        return self.owner.name

    @property
    def array(self) -> Array:  # type: ignore[override]
        if self._copy is not None:
            return self._copy
        value = call_hook(self.owner, "copy_out", self)
        array = value.array if isinstance(value, EagerTensor) else np.asarray(value)
        array = as_array(array, self.dtype)[0]
        if self.owner.is_physical:
            self._copy = array
        return array

    @property
    def shape(self) -> Shape:
        if self._shape is None:
            self._shape = as_shape(call_hook(self.owner, "shape_of", self))
        return self._shape

    @property
    def fact(self) -> Fact:
        try:
            return Fact(self.dtype, self.shape)
        except UnimplementedError:
            return Fact(self.dtype, UNKNOWN)

    def describe(self) -> str:
        return f"{self.dtype}{self._shape or ''} on {self.device}"

    def compact_array(self) -> Array:
        raise InvalidArgumentError(f"a tensor on {self.device!r} has no buffer in host memory")

    def __dlpack__(self, **options: Any) -> Any:
        self.__dlpack_device__()
        check_not_recorded(self, "DLPack")
        return self.payload.__dlpack__(**options)

    def __dlpack_device__(self) -> tuple[int, int]:
        if self.owner.dlpack_device is None:
            raise InvalidArgumentError(f"DLPack cannot carry a tensor that is on {self.device!r}")
        return self.owner.dlpack_device

    def __copy__(self) -> DeviceTensor:
        return self if is_recorded(self) else DeviceTensor(self.owner, self.payload, self.dtype)

    def __reduce__(self) -> tuple[Any, ...]:
        return EagerTensor, (self.array, self.dtype)

    def __repr__(self) -> str:
        summary = call_hook(self.owner, "summarize", self)
        return f"Tensor({summary}, dtype={self.dtype}, device={self.device!r})"


def call_hook(device: Device, hook: str, *arguments: Any) -> Any:
    """Call a device's method. Any exception that is not an opweave Error becomes UNKNOWN."""
    try:
        return getattr(device, hook)(*arguments)
    except Error:
        raise
    except Exception as exception:
        raise UnknownError(f"{hook} of {device.name!r} raised {exception!r}") from exception
