"""Dispatches ops off the fast path: places each, copies its inputs, and runs or queues it."""

from __future__ import annotations

import contextlib
import functools
import sys
import weakref
from collections.abc import Callable, Sequence
from time import time_ns
from typing import Any, TypeAlias

from ..graph.operands import as_tensor, call_failure
from ..graph.tensor import EagerTensor, Immediate
from ..opdefs.facts import Fact
from ..opdefs.failures import Location, user_location
from ..opdefs.kernels import quiet_context
from ..opdefs.rules import infer
from ..schemas import activity, dtypes
from ..schemas.concurrency import Lock
from ..schemas.devices import LOCAL_CPU
from ..schemas.errors import CancelledError, Error, InternalError, InvalidArgumentError
from ..schemas.shapes import UNKNOWN
from ..session.interrupts import current_check
from .cancellation import Cancellation
from .cluster import CallPlanner, DistributedCall
from .device_set import DeviceSet
from .devices.host import HostDevice
from .devices.packed import PackedTensor
from .devices.protocol import Device, DeviceTensor, call_hook
from .executor import Executor, Failure
from .op import Op
from .pending import PendingTensor, current, finished, known_of
from .run_metadata import MetadataCollector
from .scope import Policy, current_scope
from .stepping import Stepper

_Place: TypeAlias = tuple[Device, str]
"""The device that produces a tensor, and the name of the device whose memory holds it."""
_COPYING_OPS = ("Identity", "IdentityN")


class Dispatcher:
    def __init__(self, devices: DeviceSet, executor: Executor, policy: Policy, logs: bool) -> None:
        self.devices, self.executor, self.policy, self._logs = devices, executor, policy, logs
        self.stepper = Stepper(devices)
        self.calls: CallPlanner | None = None
        """Partitions calls among workers, if the context has any."""
        self.collector: MetadataCollector | None = None
        self.cancellation = Cancellation()
        """Cancels every op of the context."""
        self._executors: list[Executor] = []
        """The executors that may have unfinished ops of this context, or an error."""
        self._mirrors: dict[int, dict[Device, EagerTensor]] = {}
        self._lock = Lock()

    def executors(self) -> list[Executor]:
        return list(self._executors)

    def run(self, given: Op) -> list[EagerTensor]:
        """Place and run a bound op whose inputs are eager tensors."""
        check, distributed = self._interrupt_check(), None
        if self.calls and (remote := self._remote_fast_path(given)):
            return _in_own_context(check, functools.partial(remote.execute, given), None)
        op = given.on_tensors(list(map(current, given.inputs)))
        try:
            device = self.devices.place(op)
            may_split = device.is_physical and op.calls_functions
            distributed = self.calls.plan(op, device) if may_split and self.calls else None
            by_node = may_split and not distributed and self.stepper.is_needed(op, device)
            if device.is_physical and not (by_node or distributed):
                op = op.on_tensors(self._checked_inputs(op, device))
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
        return self._run_or_queue(
            functools.partial(self._execute, op, device, distributed, self.collector),
            check,
            lambda: (_expected(given), _places(op, device, distributed)),
        )

    def _remote_fast_path(self, op: Op) -> Device | None:
        """The worker's device that an op asks for, if there is nothing to copy, queue or record."""
        device = self.devices.find(op.device)
        if not (device and device.is_remote and all(map(device.holds, op.inputs))):
            return None
        is_watched = self._logs or self.collector or activity.recording
        is_queued = (current_scope.get().executor or self.executor).defers()
        return None if is_watched or is_queued or op.calls_functions else device

    def copy(self, tensor: EagerTensor, device: Device) -> EagerTensor:
        tensor = current(tensor)
        source = self.devices.custom_owner(tensor)
        if isinstance(tensor, PackedTensor):
            tensor = current(tensor.component_on(device.name))
        if isinstance(tensor, DeviceTensor) and tensor.owner is device:
            return device.wrap(tensor.payload, tensor.dtype)
        is_leaving = device.is_physical and self.devices.name_of(tensor) != device.name
        if tensor.dtype is dtypes.resource and is_leaving:
            raise InvalidArgumentError(f"a resource cannot leave its device, {tensor.device!r}")
        if source:
            tensor = EagerTensor(tensor.array, tensor.dtype)
        if not device.is_physical:
            with device.context.placing_on(None):
                return _copied_in(tensor, device)
        return self._run_or_queue(
            lambda: [_copied_in(finished(tensor), device)],
            self._interrupt_check(),
            lambda: ([known_of(tensor).without_value()], [(device, device.name)]),
        )[0]

    def _run_or_queue(
        self,
        work: Callable[[], list[EagerTensor]],
        check: Callable[[], None],
        predict: Callable[[], tuple[list[Fact], list[_Place]]],
    ) -> list[EagerTensor]:
        """Run work now or queue it. `predict` gives each pending output's fact and device."""
        executor = current_scope.get().executor or self.executor
        if not executor.defers():
            return _in_own_context(check, work, None)
        facts, places = predict()
        task = functools.partial(_in_own_context, check, work, user_location())
        future = _in_own_context(check, lambda: executor.submit(task), None, checks_first=False)
        with self._lock:
            if executor not in self._executors:
                self._executors = [*(x for x in self._executors if not x.is_settled), executor]
        outputs: list[EagerTensor] = []
        for index, (fact, (device, memory)) in enumerate(zip(facts, places, strict=True)):
            is_on_host = isinstance(device, HostDevice) or memory == LOCAL_CPU
            outputs.append(PendingTensor(future, index, fact, device.name, memory, is_on_host))
        return outputs

    def drain(self) -> list[Failure]:
        return [failure for executor in self.executors() if (failure := executor.drain())]

    def _interrupt_check(self) -> Callable[[], None]:
        tied = (self.cancellation, *current_scope.get().cancellations)

        def check() -> None:
            for cancellation in tied:
                if cancellation.is_cancelled:
                    raise CancelledError("the op was cancelled")

        return check

    def _checked_inputs(self, op: Op, device: Device) -> list[EagerTensor]:
        """Check the inputs against the placement policy, and unwrap packed and custom tensors."""
        policy = current_scope.get().placement_policy or self.policy
        may_copy = policy == "silent" or op.calls_functions or op.type in _COPYING_OPS
        inputs = []
        for tensor, place in zip(op.inputs, op.memory_of_inputs(device), strict=True):
            if isinstance(tensor, PackedTensor):
                tensor = current(tensor.component_on(device.name))
            if self.devices.custom_owner(tensor):
                tensor = EagerTensor(tensor.array, tensor.dtype)
            elif not isinstance(tensor, Immediate) and not self.devices.is_in(tensor, place):
                if tensor.dtype is dtypes.resource:
                    _check_shared_memory(tensor, device)
                elif not may_copy:
                    _apply_policy(policy, tensor, place, op)
            inputs.append(tensor)
        return inputs

    def _execute(
        self,
        op: Op,
        device: Device,
        distributed: DistributedCall | None,
        collector: MetadataCollector | None,
    ) -> list[EagerTensor]:
        inputs = list(map(finished, op.inputs))
        is_trusted = distributed is not None or isinstance(device, HostDevice)
        if not is_trusted:
            inputs = [
                self.mirror(x, device) if place == device.name else EagerTensor(x.array, x.dtype)
                for x, place in zip(inputs, op.memory_of_inputs(device), strict=True)
            ]
        op, start = op.on_tensors(inputs), time_ns()
        with _span(op, device) if activity.recording else contextlib.nullcontext():
            outputs = distributed.run(op) if distributed else call_hook(device, "execute", op)
        if collector:
            collector.add(op, device, start)
        return outputs if is_trusted else _checked(outputs, op, device)

    def mirror(self, tensor: EagerTensor, device: Device) -> EagerTensor:
        """Copy a tensor to a device. The copy is cached for as long as the original lives."""
        if device.holds(tensor):
            return tensor
        if isinstance(tensor, Immediate):
            return _copied_in(tensor, device, "mirror")
        if id(tensor) not in self._mirrors:
            self._mirrors[id(tensor)] = {}
            weakref.finalize(tensor, self._mirrors.pop, id(tensor), None)
        mirrors = self._mirrors.get(id(tensor), {})
        if device not in mirrors:
            mirrors[device] = _copied_in(tensor, device, "mirror")
        return mirrors[device]

    def clear_caches(self) -> None:
        self._mirrors.clear()
        if self.calls:
            self.calls.clear()


def _in_own_context(
    check: Callable[[], None],
    work: Callable[[], Any],
    location: Location | None,
    *,
    checks_first: bool = True,
) -> Any:
    """Run work outside the caller's scopes, interruptible by `check`.

    `location` is where it was queued.
    """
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


def _places(op: Op, device: Device, distributed: DistributedCall | None) -> list[_Place]:
    if distributed:
        return [(op.context.devices.find(name) or device, name) for name in distributed.places(op)]
    return [(device, memory) for memory in op.memory_of_outputs(device)]


def _copied_in(tensor: EagerTensor, device: Device, hook: str = "copy_in") -> EagerTensor:
    copy = call_hook(device, hook, tensor)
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
