"""Partitions and runs eager function calls that involve workers."""

from __future__ import annotations

import copy
import weakref
from collections.abc import Callable, Hashable, Mapping
from typing import Any

from ..eager.devices.packed import PackedTensor
from ..eager.devices.protocol import Device
from ..eager.dispatch import Dispatcher
from ..eager.op import Op
from ..eager.pending import current, finished
from ..function.inlining import as_call, with_definitions
from ..graph.body import Body
from ..graph.builder import add_placeholder
from ..graph.graph import Graph
from ..graph.library import Definition
from ..graph.operation import Operation
from ..graph.tensor import EagerTensor
from ..opdefs.binding import Binding
from ..opdefs.facts import Fact
from ..schemas import activity, dtypes
from ..schemas.attrs import FunctionRef
from ..schemas.shapes import UNKNOWN
from .assignment import ANYWHERE, PACKED, DeviceAssignment
from .connection import Connection, RemoteHandle
from .coordinator import Coordinator
from .leases import Lease
from .partitioner import split
from .partitions import Port
from .remote_device import RemoteDevice, remote_handle_of

_MAX_PLANS = 256


class RemoteCallPlanner:
    """Plans each function once for each placement of the call and of its resources."""

    def __init__(self, dispatcher: Dispatcher, leases: Mapping[str, Lease]) -> None:
        self._dispatcher, self._leases = weakref.proxy(dispatcher), leases
        self._of_traces: weakref.WeakKeyDictionary[Definition, dict[Hashable, PartitionedCall]]
        self._of_traces = weakref.WeakKeyDictionary()
        self._of_names: dict[Hashable, PartitionedCall] = {}

    def plan(self, op: Op, placed: Device) -> PartitionedCall | None:
        """The partitioned call, or None if it involves no worker."""
        devices = self._dispatcher.devices
        # Unlike an op, a call stays where it is asked for when it uses resources from elsewhere.
        default = (op.device and devices.find(op.device)) or placed
        homes = tuple(map(self._home_of, op.inputs))
        key: Hashable = default.name, homes
        if isinstance(op.callee, Definition):
            table = self._of_traces.setdefault(op.callee, {})
        else:
            table, key = self._of_names, (op.binding.key, key)
        if key not in table:
            if not self._involves_workers(op, default):
                return None
            if len(table) >= _MAX_PLANS:
                table.clear()
            with activity.span("split", "compile"):
                table[key] = PartitionedCall(
                    op, default.name, homes, self._dispatcher, self._leases
                )
        return table[key]

    def clear(self) -> None:
        self._of_traces.clear()
        self._of_names.clear()

    def _home_of(self, tensor: EagerTensor) -> str:
        if isinstance(tensor, PackedTensor):
            return PACKED
        is_resource = tensor.dtype is dtypes.resource
        return self._dispatcher.devices.name_of(tensor) if is_resource else ANYWHERE

    def _involves_workers(self, op: Op, default: Device) -> bool:
        devices = self._dispatcher.devices
        tensors = [x for x in op.inputs if x.dtype is dtypes.resource and x.is_plain is False]
        tensors += [y for x in op.inputs if isinstance(x, PackedTensor) for y in x.components]
        involved = [default, *self._dispatcher.stepper.devices_asked_for(op, default)]
        involved += [devices.find(devices.name_of(x)) for x in tensors]
        return any(isinstance(device, RemoteDevice) for device in involved)


class PartitionedCall:
    def __init__(
        self,
        op: Op,
        default: str,
        homes: tuple[str, ...],
        dispatcher: Dispatcher,
        leases: Mapping[str, Lease],
    ) -> None:
        self._dispatcher, self._devices = dispatcher, dispatcher.devices
        assignment = DeviceAssignment(self._devices.placer, default)
        body = _as_body(op)
        body = assignment.place(body, homes, [tensor.fact for tensor in body.inputs])
        labels = [f"result {index}" for index in range(len(body.outputs))]
        partitions, self._passed_on = split(body, assignment, default, None, labels)
        self._coordinator = Coordinator(partitions, leases, self._devices)
        self._made_on = {
            x.index: x.device for partition in partitions.values() for x in partition.results
        }

    def places(self, op: Op) -> list[str]:
        """The device of each result."""
        passed_on = {x: op.inputs[y].backing_device for x, y in self._passed_on.items()}
        return [place for _, place in sorted((self._made_on | passed_on).items())]

    def run(self, op: Op) -> list[EagerTensor]:
        inputs = list(map(finished, op.inputs))
        results = {index: inputs[position] for index, position in self._passed_on.items()}
        for port, value in self._coordinator.run(self._reader_of(inputs)):
            device = self._devices.get(port.device)
            is_remote = isinstance(value, RemoteHandle)
            results[port.index] = (
                device.wrap(value, port.dtype)
                if is_remote
                else device.copy_in(EagerTensor(value, port.dtype))
            )
        return [results[index] for index in range(len(results))]

    def _reader_of(self, inputs: list[EagerTensor]) -> Callable[[Port, Connection | None], Any]:
        def value_of(port: Port, connection: Connection | None) -> Any:
            tensor = inputs[port.index]
            if isinstance(tensor, PackedTensor):
                tensor = finished(tensor.component_on(port.device))
                self._devices.custom_owner(current(tensor))  # It refuses one of a former worker.
            if connection is None:
                return tensor.array
            if (held := remote_handle_of(tensor)) and held.connection is connection:
                return held
            return remote_handle_of(
                self._dispatcher.mirror(tensor, self._devices.get(connection.peer.task))
            )

        return value_of


def _as_body(op: Op) -> Body:
    """A graph with the call as its one node."""
    graph = Graph()
    inputs = tuple(add_placeholder(graph, Fact(x.dtype, UNKNOWN), "argument") for x in op.inputs)
    binding: Binding
    if isinstance(op.callee, Definition):
        callee = copy.copy(op.callee)  # The plan lasts as long as the original, so cannot hold it.
        binding = as_call(FunctionRef(callee.name, None, callee), op.binding)
    else:
        binding = with_definitions(op.binding, op.context.library)
    facts = [Fact(dtype, UNKNOWN) for dtype in op.output_dtypes]
    name = op.name or getattr(op.callee, "label", op.type)
    call = Operation(graph, name, binding, inputs, facts)
    graph.nodes.add(call)
    return Body(graph, inputs, call.outputs, (call,))
