"""The way of any op that is not plain: place it, bring its inputs there, and run or queue it."""

from __future__ import annotations

import functools
import sys
import threading
import weakref
from collections.abc import Callable, Sequence
from time import time_ns
from typing import Any

from ...graph.operands import as_tensor, call_failure
from ...graph.tensor import EagerTensor, Immediate
from ...opdefs.facts import Fact
from ...opdefs.failures import Location, user_location
from ...opdefs.kernels import quiet_context
from ...opdefs.rules import infer
from ...schemas import activity, dtypes
from ...schemas.devices import LOCAL_CPU
from ...schemas.errors import CancelledError, Error, InternalError, InvalidArgumentError
from ...schemas.shapes import UNKNOWN
from ..devices.host import HostDevice
from ..devices.packed import PackedTensor
from ..devices.protocol import Device, DeviceTensor, call_hook
from ..interrupts import current_check
from .cancellation import Cancellation
from .device_set import DeviceSet
from .executor import Executor, Failure
from .metadata import Collector
from .op import Op
from .pending import PendingTensor, current, finished, known_of
from .scope import Policy, current_scope
from .stepping import Stepper

_COPYING_OPS = ("Identity", "IdentityN")


class Dispatcher:
    def __init__(self, devices: DeviceSet, executor: Executor, policy: Policy, logs: bool) -> None:
        self.devices, self.executor, self.policy, self._logs = devices, executor, policy, logs
        self.stepper = Stepper(devices)
        self.collector: Collector | None = None
        self.abandonment = Cancellation()
        """Every op is tied to it."""
        self._executors: list[Executor] = []
        """Those that may have unfinished ops of this context's, or an error."""
        self._mirrors: dict[int, dict[Device, EagerTensor]] = {}
        self._lock = threading.Lock()

    def executors(self) -> list[Executor]:
        return list(self._executors)

    def run(self, given: Op) -> list[EagerTensor]:
        """The op is bound, and its inputs are eager tensors."""
        check = self._interrupt_check()
        op = given.on_tensors(list(map(current, given.inputs)))
        try:
            device = self.devices.place(op)
            by_node = device.is_physical and self.stepper.is_needed(op, device)
            if device.is_physical and not by_node:
                op = op.on_tensors(self._admitted(op, device))
        except Error as error:
            raise call_failure(error, op.binding.spec, op.name, op.inputs) from error.__cause__
        if self._logs:
            print(f"{op.type!r} is on {device.name}", file=sys.stderr)
        if by_node or not device.is_physical:
            check()
            with op.context.placing_on(None), _span(op, device):
                if by_node:
                    return self.stepper.run(op, device)
                return _checked(call_hook(device, "execute", op), op, device)
        return self._carry_out(
            functools.partial(self._execute, op, device, self.collector),
            check,
            device,
            lambda: (_expected(given), op.memory_of_outputs(device)),
        )

    def copy(self, tensor: EagerTensor, device: Device) -> EagerTensor:
        tensor = current(tensor)
        source = self.devices.custom_owner(tensor)
        if isinstance(tensor, PackedTensor):
            tensor = current(tensor.component_on(device.name))
        if isinstance(tensor, DeviceTensor) and tensor.owner is device:
            return device.wrap(tensor.payload, tensor.dtype)
        if tensor.dtype is dtypes.resource and device.is_physical and tensor.device != device.name:
            raise InvalidArgumentError(f"a resource cannot leave its device, {tensor.device!r}")
        if source:
            tensor = EagerTensor(tensor.array, tensor.dtype)
        if not device.is_physical:
            with device.context.placing_on(None):
                return _copied_in(tensor, device)
        return self._carry_out(
            lambda: [_copied_in(finished(tensor), device)],
            self._interrupt_check(),
            device,
            lambda: ([known_of(tensor).without_value()], [device.name]),
        )[0]

    def _carry_out(
        self,
        work: Callable[[], list[EagerTensor]],
        check: Callable[[], None],
        device: Device,
        foresee: Callable[[], tuple[list[Fact], list[str]]],
    ) -> list[EagerTensor]:
        """`foresee` tells what is known of each output, and which device will hold it."""
        executor = current_scope.get().executor or self.executor
        if not executor.defers():
            return _in_own_context(check, work, None)
        facts, places = foresee()
        task = functools.partial(_in_own_context, check, work, user_location())
        future = _in_own_context(check, lambda: executor.submit(task), None, checks_first=False)
        with self._lock:
            if executor not in self._executors:
                self._executors = [*(x for x in self._executors if not x.is_settled), executor]
        is_host = isinstance(device, HostDevice)
        return [
            PendingTensor(future, index, fact, device.name, place, is_host or place == LOCAL_CPU)
            for index, (fact, place) in enumerate(zip(facts, places, strict=True))
        ]

    def drain(self) -> list[Failure]:
        return [failure for executor in self.executors() if (failure := executor.drain())]

    def _interrupt_check(self) -> Callable[[], None]:
        tied = (self.abandonment, *current_scope.get().cancellations)

        def check() -> None:
            for cancellation in tied:
                if cancellation.is_cancelled:
                    raise CancelledError("the op was cancelled")

        return check

    def _admitted(self, op: Op, device: Device) -> list[EagerTensor]:
        """The inputs, if the policy lets them go to the device."""
        policy = current_scope.get().placement_policy or self.policy
        is_free = (
            policy == "silent" or op.function or op.type in _COPYING_OPS or op.binding.functions
        )
        inputs = []
        for tensor, place in zip(op.inputs, op.memory_of_inputs(device), strict=True):
            if isinstance(tensor, PackedTensor):
                tensor = current(tensor.component_on(device.name))
            if self.devices.custom_owner(tensor):
                tensor = EagerTensor(tensor.array, tensor.dtype)
            elif tensor.backing_device != place and not isinstance(tensor, Immediate):
                if tensor.dtype is dtypes.resource:
                    _check_shared_memory(tensor, device)
                elif not is_free:
                    _apply_policy(policy, tensor, place, op)
            inputs.append(tensor)
        return inputs

    def _execute(self, op: Op, device: Device, collector: Collector | None) -> list[EagerTensor]:
        inputs = list(map(finished, op.inputs))
        if not isinstance(device, HostDevice):
            inputs = [
                self._mirror(x, device) if place == device.name else EagerTensor(x.array, x.dtype)
                for x, place in zip(inputs, op.memory_of_inputs(device), strict=True)
            ]
        op, start = op.on_tensors(inputs), time_ns()
        if activity.recording:
            with _span(op, device):
                outputs = call_hook(device, "execute", op)
        else:
            outputs = call_hook(device, "execute", op)
        if collector:
            collector.add(op, device, start)
        return outputs if isinstance(device, HostDevice) else _checked(outputs, op, device)

    def _mirror(self, tensor: EagerTensor, device: Device) -> EagerTensor:
        """The tensor on the device. A copy is kept for as long as the original lives."""
        if tensor.backing_device == device.name:
            return tensor
        if isinstance(tensor, Immediate):
            return _copied_in(tensor, device)
        if id(tensor) not in self._mirrors:
            self._mirrors[id(tensor)] = {}
            weakref.finalize(tensor, self._mirrors.pop, id(tensor), None)
        mirrors = self._mirrors.get(id(tensor), {})
        if device not in mirrors:
            mirrors[device] = _copied_in(tensor, device)
        return mirrors[device]

    def forget_copies(self) -> None:
        self._mirrors.clear()


def _in_own_context(
    check: Callable[[], None],
    work: Callable[[], Any],
    location: Location | None,
    *,
    checks_first: bool = True,
) -> Any:
    """Work under `check`, apart from the caller's scopes. `location` is where it was queued."""
    context = quiet_context()
    context.run(current_check.set, check)
    try:
        if checks_first:
            check()
        return context.run(work)
    except Error as error:
        if location:
            error.message += f"\n  queued at {location[0]}:{location[1]}"
        raise


def _span(op: Op, device: Device) -> Any:
    if isinstance(op.callee, str) and op.function is None:
        return activity.span(op.type, "op", activity.OPS, device.name)
    label = getattr(op.callee, "label", None) or op.type
    return activity.span(label, "call", activity.CALLS, device.name)


def _expected(op: Op) -> list[Fact]:
    try:
        if op.function is None:
            facts = infer(op.binding, list(map(known_of, op.inputs)))
            return [fact.without_value() for fact in facts]
        if op.function.output_facts:
            return list(op.function.output_facts)
    except Exception:
        pass  # The op fails in the same way when its turn comes.
    return [Fact(dtype, UNKNOWN) for dtype in op.output_dtypes]


def _copied_in(tensor: EagerTensor, device: Device) -> EagerTensor:
    copy = call_hook(device, "copy_in", tensor)
    if not isinstance(copy, EagerTensor) or copy.dtype is not tensor.dtype:
        raise InternalError(f"copy_in of {device.name!r} should return a {tensor.dtype} tensor")
    return copy


def _checked(outputs: Any, op: Op, device: Device) -> list[Any]:
    is_listed = isinstance(outputs, Sequence) and all(x is not None for x in outputs)
    tensors = [as_tensor(output) for output in outputs] if is_listed else None
    if tensors is None or [x.dtype for x in tensors] != list(op.output_dtypes):
        raise InternalError(
            f"{device.name!r} should return a list of {list(op.output_dtypes)} for {op.type}"
        )
    return tensors


def _check_shared_memory(resource: EagerTensor, device: Device) -> None:
    if not (isinstance(device, HostDevice) and resource.is_in_host_memory):
        raise InvalidArgumentError(
            f"uses resources on both {resource.device!r} and {device.name!r}"
        )


def _apply_policy(policy: Policy, tensor: EagerTensor, place: str, op: Op) -> None:
    problem = f"needs {tensor.describe()} on {place!r}, but it is on {tensor.backing_device!r}"
    if policy == "warn":
        import logging  # It is slow to import.

        logging.getLogger("opweave").warning("%s %s, so it is copied", op.type, problem)
    elif policy == "explicit" or tensor.dtype is not dtypes.int32:
        raise InvalidArgumentError(
            problem, hint=f"The placement policy is {policy!r}. Copy it with Context.copy_to."
        )
