"""Functions whose nodes cannot all run in one plan, and so are dispatched one at a time."""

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
from ..schemas.errors import Error, InvalidArgumentError, NotFoundError
from ..session.device_requests import Request, requests_of
from .device_set import DeviceSet
from .devices.host import HostDevice
from .devices.packed import PackedTensor
from .devices.protocol import Device
from .op import Op
from .scope import changed, merged


class Stepper:
    def __init__(self, devices: DeviceSet) -> None:
        self._devices = devices

    def is_needed(self, op: Op, device: Device) -> bool:
        """Whether a call has packed inputs, or involves a device that plans know nothing of."""
        if any(isinstance(tensor, PackedTensor) for tensor in op.inputs):
            return True
        if not isinstance(device, HostDevice):
            return False  # It takes the call as a whole.
        is_spread = not all(isinstance(x, HostDevice) for x in self.devices_asked_for(op))
        has_far_state = any(x.dtype.is_handle and not x.is_in_host_memory for x in op.inputs)
        return is_spread or has_far_state or device.type != "CPU"

    def devices_asked_for(self, op: Op) -> list[Device]:
        """Raises if a node inside the call asks for a device that it cannot have."""
        library = op.context.library
        if isinstance(op.callee, Definition):
            return self._all_granted([FunctionRef("", None, op.callee)], library)
        return self._all_granted(with_definitions(op.binding, library).functions, library)

    def leaves_the_host(self, function: FunctionRef, library: FunctionLibrary) -> bool:
        return not all(isinstance(x, HostDevice) for x in self._all_granted([function], library))

    def _all_granted(
        self, functions: Sequence[FunctionRef], library: FunctionLibrary
    ) -> list[Device]:
        granted = [self._granted(*request) for request in requests_of(functions, library)]
        return [device for device in granted if device is not None]

    def run(self, op: Op, device: Device) -> list[EagerTensor]:
        """Nodes that ask for no device run on that of the call, if they can."""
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
        asked = node.device and self._granted(*Request.of(node))
        device = (self._devices.find(merged(outer.name, node.device)) or asked) if asked else outer
        grouped = group(inputs, binding.input_layout)
        op = Op(binding.spec.name, grouped, attrs, name=node.name, context=call.context).bound()
        is_firm = asked and node.source is None
        return op.replace(device=device if is_firm or device.can_run(op) else "").run()

    def _granted(self, name: str, request: str, is_hint: bool) -> Device | None:
        try:
            device = self._devices.find(request)
            if device is None and not self._devices.is_soft:
                self._devices.get(request)
        except Error as error:
            if is_hint:
                return None
            raise error.within(f"node {name!r}") from None
        if device is not None and not device.is_physical:
            raise InvalidArgumentError(
                f"node {name!r} asks for the custom device {device.name!r}",
                hint="Only a whole call can be placed on one.",
            )
        return device
