"""The GPUs that jax sees, as devices of the type GPU."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from typing import TYPE_CHECKING, Any

import jax
import numpy as np

from ...backends.registry import XLA
from ...backends.xla.gpus import gpus
from ...backends.xla.jax_config import running
from ...backends.xla.region import CompiledGroup
from ...backends.xla.tracer import has_lowering
from ...backends.xla.values import ELEMENT_TYPES
from ...function.bodies import body_of
from ...function.compiling import Options
from ...graph.builder import add_placeholder
from ...graph.graph import Graph
from ...graph.library import Definition, FunctionLibrary
from ...graph.operation import Operation
from ...graph.rewrites.draft import Options as Rewrites
from ...graph.tensor import EagerTensor
from ...opdefs.facts import Fact
from ...schemas import dtypes
from ...schemas.concurrency import lost_runtimes
from ...schemas.devices import parse_device
from ...schemas.errors import check_not_forked
from ...schemas.shapes import UNKNOWN
from ...session.device_types import DeviceType, device_types, runs_on
from ...session.plan.backend import Planning
from ...session.plan.partition import Group
from ...session.plan.passes import optimize
from ...session.plan.settings import Settings
from ...session.rendezvous import Rendezvous
from .host import HostDevice
from .protocol import Device, DeviceTensor

if TYPE_CHECKING:
    from ..context import Context
    from ..op import Op

_DLPACK_TYPES = {"cpu": 1, "gpu": 2}
_MAX_COMPILED = 1024


def offer(devices: Sequence[Any]) -> None:
    """Register these jax devices as the GPUs of later contexts and Sessions."""
    if devices:
        gpus[:] = devices
        device_types["GPU"] = DeviceType(len(gpus), Gpu, backend="xla")


class Gpu(HostDevice):
    """A GPU whose tensors are jax arrays. Ops that XLA cannot compile run on host kernels."""

    def __init__(self, name: str) -> None:
        Device.__init__(self, name)
        self._device = gpus[parse_device(name).number or 0]
        self._compiled: dict[Any, CompiledGroup | None] = {}
        self.dlpack_device = _DLPACK_TYPES[self._device.platform], self._device.local_hardware_id
        stats = None if "jax" in lost_runtimes else self._device.memory_stats()
        self.memory_limit_bytes = (stats or {}).get("bytes_limit", 0)

    def attach(self, context: Context) -> None:
        super().attach(context)
        settings = Settings(XLA, planning=Planning(threads=0, device=self.name))
        HostDevice.__init__(self, self.name, context.library, settings, Rendezvous())

    def copy_in(self, tensor: EagerTensor) -> EagerTensor:
        return self._holding(tensor.array, tensor.dtype, self.name)

    def copy_out(self, tensor: DeviceTensor) -> Any:
        check_not_forked("jax")
        with running():
            return np.asarray(tensor.payload)

    def from_dlpack(self, source: Any) -> EagerTensor:
        check_not_forked("jax")
        with running():
            array = jax.dlpack.from_dlpack(source)
        return self.wrap(array, dtypes.of_numpy(array.dtype))

    def can_run(self, op: Op) -> bool:
        return op.function is not None or runs_on(op.binding, "CPU")

    def host_arguments(self, op: Op) -> Collection[str]:
        return ()

    def execute(self, op: Op) -> Sequence[EagerTensor]:
        check_not_forked("jax")
        key = op.callee if isinstance(op.callee, Definition) else op.binding
        if key not in self._compiled:
            if len(self._compiled) >= _MAX_COMPILED:
                self._compiled.clear()
            group = _group_of(key)
            self._compiled[key] = group and CompiledGroup(
                group, Options(), self._device, on_host=False
            )
        compiled = self._compiled[key]
        arrays = [x.payload if self.holds(x) else x.array for x in op.inputs]
        if compiled is None or (results := compiled.run(*arrays)) is None:
            return super().execute(op)
        return [self._holding(*x, self.name) for x in zip(results, op.output_dtypes, strict=True)]

    def clear_caches(self) -> None:
        super().clear_caches()
        self._compiled.clear()

    def _holding(self, array: Any, dtype: dtypes.DType, memory: str) -> EagerTensor:
        if dtype not in ELEMENT_TYPES:
            return super()._holding(array, dtype, memory)
        check_not_forked("jax")
        with running():
            return self.wrap(jax.device_put(array, self._device), dtype)


def _group_of(callee: Any) -> Group | None:
    """The operations to compile for a function or a single op, or None if XLA cannot."""
    if isinstance(callee, Definition):
        body = body_of(callee.as_function_ref(), FunctionLibrary())
        body = optimize(body, [Fact(x.dtype, UNKNOWN) for x in body.inputs], Rewrites())
        return Group(tuple(body.operations()), body.inputs, body.outputs)
    if callee.functions or callee.spec.is_function:
        return None
    graph = Graph()
    inputs = tuple(add_placeholder(graph, Fact(x, UNKNOWN), "x") for x in callee.input_dtypes)
    op = Operation(graph, "op", callee, inputs, [Fact(x, UNKNOWN) for x in callee.output_dtypes])
    return Group((op,), inputs, op.outputs) if has_lowering(op) else None
