"""Functions whose nodes cannot all run in one plan, and so are dispatched one at a time."""

from __future__ import annotations

import contextlib
import weakref
from collections.abc import Sequence
from typing import Any

import numpy as np

from ...function.bodies import body_of
from ...function.branching import BRANCHES, LOOPS, check_signature, chosen_branch, is_true
from ...function.inlining import with_definitions
from ...graph.body import Body
from ...graph.graph import Graph
from ...graph.library import Definition, FunctionLibrary
from ...graph.operation import Operation
from ...graph.tensor import EagerTensor
from ...opdefs.binding import group
from ...schemas.attrs import FunctionRef
from ...schemas.errors import Error, InvalidArgumentError, NotFoundError
from ..devices.host import HostDevice
from ..devices.packed import PackedTensor
from ..devices.protocol import Device
from .device_set import DeviceSet
from .op import Op
from .scope import changed, merged


class Stepper:
    def __init__(self, devices: DeviceSet) -> None:
        self._devices = devices
        self._requests: weakref.WeakKeyDictionary[Graph, list[tuple[str, str, bool]]]
        self._requests = weakref.WeakKeyDictionary()

    def is_needed(self, op: Op, device: Device) -> bool:
        """Whether a call has packed inputs, or involves a device that plans know nothing of."""
        if op.function is None and not op.binding.functions:
            return False
        if any(isinstance(tensor, PackedTensor) for tensor in op.inputs):
            return True
        if not isinstance(device, HostDevice):
            return False  # It takes the call as a whole.
        library = op.context.library
        if isinstance(op.callee, Definition):
            functions: Sequence[FunctionRef] = [FunctionRef("", None, op.callee)]
        else:
            functions = with_definitions(op.binding, library).functions
        is_spread = [self.leaves_the_host(function, library) for function in functions]
        has_far_state = any(x.dtype.is_handle and not x.is_in_host_memory for x in op.inputs)
        return any(is_spread) or has_far_state or device.type != "CPU"

    def leaves_the_host(self, function: FunctionRef, library: FunctionLibrary) -> bool:
        """Raises if a node of the function asks for a device that it cannot have."""
        try:
            body = body_of(function, library)
        except Error:
            return False  # It fails if it ever runs.
        if body.graph not in self._requests:
            self._requests[body.graph] = _requests_in(body)
        devices = [self._granted(*request) for request in self._requests[body.graph]]
        return any(x is not None and not isinstance(x, HostDevice) for x in devices)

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
        asked = node.device and self._granted(*_request(node))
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


def _request(node: Operation) -> tuple[str, str, bool]:
    """What a node from a file asks for is only a hint."""
    return node.name, node.device, node.source is not None


def _requests_in(body: Body) -> list[tuple[str, str, bool]]:
    """A node for each device that a function asks for, or any that it calls does."""
    graphs, requests = [body.graph], {}
    for graph in graphs:  # It grows as callees are found.
        for node in graph:
            if node.device:
                requests[node.device, node.source is None] = _request(node)
            is_call = node.binding.spec.is_function
            for function in [
                FunctionRef(node.type, node.attrs)
            ] * is_call or node.binding.functions:
                with contextlib.suppress(Error):
                    if (inner := body_of(function, graph.library).graph) not in graphs:
                        graphs.append(inner)
    return list(requests.values())
