"""Physical devices whose tensors are numpy arrays: CPUs, and types that only add kernels."""

from __future__ import annotations

import weakref
from collections.abc import Collection, Sequence
from typing import TYPE_CHECKING

from ...function.inlining import with_definitions
from ...graph.library import Definition, FunctionLibrary
from ...graph.memory import reclaim
from ...graph.operands import call_failure
from ...graph.tensor import EagerTensor
from ...opdefs.binding import Binding
from ...opdefs.kernels import Compute, instantiate, on_device, supplied_kernel, with_array_outputs
from ...opdefs.rules import validated
from ...schemas.attrs import FunctionRef
from ...schemas.devices import LOCAL_CPU, parse_device
from ...schemas.dtypes import Array, DType
from ...schemas.errors import InvalidArgumentError
from ...session.access import FileAccess
from ...session.device_types import HOST_MEMORY_BYTES, runs_on
from ...session.plan.functions import Functions
from ...session.plan.settings import Settings
from ...session.rendezvous import Rendezvous
from ...session.runtime import Function
from .protocol import Device

if TYPE_CHECKING:
    from ..op import Op

_MAX_KERNELS = 4096


class HostTensor(EagerTensor):
    """A host array that is placed on a device other than the first CPU."""

    __slots__ = ("backing_device", "device")

    is_plain = False
    device: str
    backing_device: str

    def __init__(self, array: Array, dtype: DType, device: str, backing_device: str) -> None:
        super().__init__(array, dtype)
        self.device, self.backing_device = device, backing_device

    def __repr__(self) -> str:
        return f"{super().__repr__()[:-1]}, device={self.device!r})"


class HostDevice(Device):
    """A device in host memory, with its own resources and plans. Buffers are shared, read-only."""

    is_physical = True
    memory_limit_bytes = HOST_MEMORY_BYTES

    def __init__(
        self, name: str, library: FunctionLibrary, settings: Settings, rendezvous: Rendezvous
    ) -> None:
        super().__init__(name)
        self.type = parse_device(name).type or ""
        self.functions = Functions(settings, FileAccess())
        self.functions.runtime.device, self.functions.runtime.rendezvous = name, rendezvous
        self.kernels: dict[Binding, Compute] = {}
        self._library = library
        self._prepared: weakref.WeakKeyDictionary[Definition, Function]
        self._prepared = weakref.WeakKeyDictionary()

    def rename(self, name: str) -> None:
        self.name = self.functions.runtime.device = name

    def copy_in(self, tensor: EagerTensor) -> EagerTensor:
        return self._holding(tensor.array, tensor.dtype, self.name)

    def can_run(self, op: Op) -> bool:
        return op.function is not None or runs_on(op.binding, self.type)

    def host_arguments(self, op: Op) -> Collection[str]:
        is_plain = self.type == "CPU" or op.function is not None
        kernel = None if is_plain else supplied_kernel(op.binding, self.type)
        return kernel.host_memory if kernel else ()

    def execute(self, op: Op) -> Sequence[EagerTensor]:
        arrays, types = [tensor.array for tensor in op.inputs], op.output_dtypes
        if isinstance(op.callee, Definition):
            results = self.prepared(op.callee)(*arrays)
        else:
            try:
                result = (self.kernels.get(op.binding) or self.kernel(op.binding))(*arrays)
            except Exception as exception:
                failure = call_failure(exception, op.binding.spec, op.name, op.inputs)
                raise failure from exception.__cause__
            results = (result,) if len(types) == 1 else result
        memory = [self.name] * len(types) if self.type == "CPU" else op.memory_of_outputs(self)
        return list(map(self._holding, results, types, memory))

    def kernel(self, binding: Binding) -> Compute:
        if any(dtype.is_ref for dtype in binding.input_dtypes + binding.output_dtypes):
            raise InvalidArgumentError("uses refs, which exist only in graphs")
        if binding.spec.name == "Switch":
            raise InvalidArgumentError("works only in a graph", hint="Use opweave.cond.")
        runtime, spec = self.functions.runtime, binding.spec
        if binding.functions or spec.is_function:
            resolved = with_definitions(binding, self._library)
            return with_array_outputs(instantiate(resolved, "", runtime), binding.output_dtypes)
        is_own = self.type != "CPU" and supplied_kernel(binding, self.type)
        compute = instantiate(on_device(binding, self.type) if is_own else binding, "", runtime)
        compute = validated(with_array_outputs(compute, binding.output_dtypes), binding)
        if not any(x.kind == "tensor" for x in spec.attrs.values()):
            if len(self.kernels) >= _MAX_KERNELS:
                self.kernels.clear()
            compute = self.kernels.setdefault(binding, compute)
        return compute

    def prepared(self, definition: Definition) -> Function:
        if definition not in self._prepared:
            self._prepared[definition] = self.functions.prepare(FunctionRef("", None, definition))
        return self._prepared[definition]

    def clear_caches(self) -> None:
        self.kernels.clear()
        self._prepared.clear()
        self.functions.clear()

    def close(self) -> None:
        size = self.functions.runtime.held_bytes()
        self.clear_caches()
        self.functions.runtime.clear()
        reclaim(size)

    def _holding(self, array: Array, dtype: DType, memory: str) -> EagerTensor:
        if self.name == LOCAL_CPU:
            return EagerTensor(array, dtype)
        return HostTensor(array, dtype, self.name, memory)
