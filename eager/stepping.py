"""Runs a function node by node, when it cannot run as one plan."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from ..function.bodies import body_of
from ..function.inlining import with_definitions
from ..graph.branching import BRANCHES, LOOPS, check_signature, chosen_branch, is_true
from ..graph.library import Definition, FunctionLibrary
from ..graph.operation import Operation
from ..graph.tensor import EagerTensor
from ..opdefs.binding import group
from ..schemas.attrs import FunctionRef
from ..schemas.errors import Error, NotFoundError
from ..session.placer import DeviceRequest
from .device_set import DeviceSet
from .devices.host import HostDevice
from .devices.packed import PackedTensor
from .devices.protocol import Device
from .op import Op
from .scope import changed


class Stepper:
    def __init__(self, devices: DeviceSet) -> None:
        self._devices = devices

    def is_needed(self, op: Op, device: Device) -> bool:
        """Whether a call has packed inputs, or involves a device that plans know nothing of."""
        if any(isinstance(tensor, PackedTensor) for tensor in op.inputs):
            return True
        if not isinstance(device, HostDevice):
            return False  # It takes the call as a whole.
        leaves_host = not all(isinstance(x, HostDevice) for x in self.devices_asked_for(op, device))
        has_device_state = any(x.dtype.is_handle and not x.is_in_host_memory for x in op.inputs)
        return leaves_host or has_device_state or device.type != "CPU"

    def devices_asked_for(self, op: Op, outer: Device) -> list[Device]:
        """The devices that nodes inside a call ask for. Raises if a request is refused."""
        library = op.context.library
        if isinstance(op.callee, Definition):
            return self._requested([FunctionRef("", None, op.callee)], library, outer.name)
        return self._requested(with_definitions(op.binding, library).functions, library, outer.name)

    def leaves_the_host(self, function: FunctionRef, library: FunctionLibrary) -> bool:
        return not all(isinstance(x, HostDevice) for x in self._requested([function], library))

    def _requested(
        self, functions: Sequence[FunctionRef], library: FunctionLibrary, outer: str = ""
    ) -> list[Device]:
        names = self._devices.placer.requested_inside(functions, library, outer)
        return list(map(self._devices.get, names))

    def run(self, op: Op, device: Device) -> list[EagerTensor]:
        """Run a call, branch or loop. Unplaced nodes run on the call's device if they can."""
        inputs, library = list(op.inputs), op.context.library
        if isinstance(op.callee, Definition):
            return self._call(op, FunctionRef("", None, op.callee), inputs, device)
        binding = with_definitions(op.binding, library)

        def call(function: FunctionRef, values: list[Any], is_condition: bool = False) -> list[Any]:
            results = None if is_condition else binding.output_dtypes
            check_signature(
                function, body_of(function, library), [x.dtype for x in values], results
            )
            return self._call(op, function, values, device)

        if binding.spec.name in BRANCHES:
            return call(chosen_branch(binding, np.asarray(inputs[0])), inputs[1:])
        if binding.spec.name not in LOOPS:
            if "f" not in binding.attrs:
                raise NotFoundError(f"there is no kernel for {op.type}")
            return call(binding.attrs["f"], inputs)
        while is_true(np.asarray(call(binding.attrs["cond"], inputs, True)[0])):
            inputs = call(binding.attrs["body"], inputs)
        return inputs

    def _call(self, op: Op, function: FunctionRef, inputs: list[Any], device: Device) -> list[Any]:
        body = body_of(function, op.context.library)
        values = dict(zip(body.inputs, inputs, strict=True))
        with changed(placement_policy="silent"):
            for node in body.operations():
                outputs = self._run_node(node, [values[x] for x in node.inputs], op, device)
                values.update(zip(node.outputs, outputs, strict=True))
        return [values[tensor] for tensor in body.outputs]

    def _run_node(self, node: Operation, inputs: list[Any], call: Op, outer: Device) -> list[Any]:
        if node.defect:
            raise node.failure(node.defect)
        if node.type == "Identity" and isinstance(inputs[0], PackedTensor):
            return inputs
        binding = node.binding
        if binding.functions or binding.spec.is_function:
            binding = with_definitions(binding, node.graph.library)
        attrs = {name: binding.attrs[name] for name in binding.spec.attrs}
        grouped = group(inputs, binding.input_layout)
        op = Op(binding.spec.name, grouped, attrs, name=node.name, context=call.context).bound()
        try:
            device = self._devices.place_physically(op, DeviceRequest.of(node), outer.name)
        except Error as error:
            raise node.failure(error) from None
        return op.replace(device=device).run()
