"""A context's devices, and its use of the placer."""

from __future__ import annotations

import collections
import contextlib
from collections.abc import Iterator, Sequence
from typing import cast

from ..graph.tensor import EagerTensor
from ..opdefs.kernels import missing_kernel
from ..schemas import dtypes
from ..schemas.concurrency import Lock
from ..schemas.devices import LOCAL_CPU, LOCAL_TASK, parse_device
from ..schemas.errors import AlreadyExistsError, InvalidArgumentError
from ..session.placer import DeviceRequest, Placer, PlacerPolicy
from ..session.plan.functions import Functions
from .devices.host import HostDevice
from .devices.packed import PackedTensor
from .devices.protocol import Device, DeviceTensor, call_hook
from .op import Op

_REMEDY = "With soft_placement, it runs where it can."


class DeviceSet:
    def __init__(self, *, is_soft: bool) -> None:
        self.is_soft = is_soft
        self.task = LOCAL_TASK
        """The name of this process's task, which a ServerDef may change."""
        self._by_name: dict[str, Device] = {}
        """Copied on write, so that readers need no lock."""
        self._policy = PlacerPolicy(is_soft, _REMEDY, missing_kernel)
        self.placer = Placer((), self._policy)
        self._composites: dict[tuple[str, ...], int] = {}
        self._lock = Lock()

    def __iter__(self) -> Iterator[Device]:
        return iter(self._by_name.values())

    def __contains__(self, name: str) -> bool:
        return name in self._by_name

    @contextlib.contextmanager
    def adding(self, device: Device) -> Iterator[None]:
        """Add a device, if its name is free and the `with` block succeeds."""
        parts = parse_device(device.name)
        if None in parts:
            raise InvalidArgumentError(
                f"a device needs a full name, not {device.name!r}",
                hint=f"One is '{LOCAL_TASK}/device:CUSTOM:0'.",
            )
        with self._lock:
            if str(parts) in self._by_name or parts.type == "COMPOSITE":
                raise AlreadyExistsError(f"the device name {device.name!r} is taken")
            yield
            device.name = str(parts)
            self._replace([*self, device])

    def remove(self, device: Device) -> None:
        with self._lock:
            was_present = self._by_name.get(device.name) is device
            self._replace([x for x in self if x is not device])
        if was_present:
            call_hook(device, "close")

    def rearrange(
        self, task: str, gone: Sequence[Device] = (), added: Sequence[Device] = ()
    ) -> None:
        """Rename this process's physical devices to `task`, and replace those of other tasks."""
        with self._lock:
            names = {x: x.name for x in (*self, *added) if x not in gone}
            for device in names.keys() - set(added):
                if device.is_physical and device.name.startswith(f"{self.task}/"):
                    names[device] = task + device.name.removeprefix(self.task)
            for name, count in collections.Counter(names.values()).items():
                if count > 1:
                    raise AlreadyExistsError(f"the device name {name!r} is taken")
            for device, name in names.items():
                device.rename(name)
            self.task = task
            self._replace(list(names))
        for device in gone:
            call_hook(device, "close")

    def _replace(self, devices: Sequence[Device]) -> None:
        self._by_name = {x.name: x for x in devices}
        custom = [x.name for x in devices if not x.is_physical]
        self.placer = Placer(list(self._by_name), self._policy, custom)

    def close(self) -> None:
        """Close all devices in reverse order, even if one fails."""
        with contextlib.ExitStack() as stack:
            for device in self:
                stack.callback(self.remove, device)

    def find(self, name: str) -> Device | None:
        """The device that best matches a full or partial name."""
        placer = self.placer
        found = placer.devices and placer.matching(name)
        return self._by_name.get(found[0]) if found else None

    def name_of(self, tensor: EagerTensor) -> str:
        """The current name of a tensor's device. The task may have been renamed since."""
        return self._renamed(tensor.device) if tensor.is_in_host_memory else tensor.device

    def is_in(self, tensor: EagerTensor, memory: str) -> bool:
        """Whether a tensor is in the memory of this device."""
        held = tensor.backing_device
        held = self._renamed(held) if tensor.is_in_host_memory else held
        return held == (self._renamed(memory) if memory == LOCAL_CPU else memory)

    def _renamed(self, name: str) -> str:
        is_current = isinstance(self._by_name.get(name), HostDevice)
        return name if is_current else f"{self.task}/{name.rpartition('/')[2]}"

    def functions_of(self, name: str) -> Functions:
        """The function cache of a device, or the first CPU's if it is not in host memory."""
        device = self._by_name.get(name)
        return (device if isinstance(device, HostDevice) else self.first_cpu).functions

    @property
    def first_cpu(self) -> HostDevice:
        return cast(HostDevice, next(iter(self)))

    def get(self, name: str) -> Device:
        if (device := self._by_name.get(name) or self.find(name)) is None:
            raise self.placer.no_such_device(name)
        return device

    def composite_name(self, tensors: Sequence[EagerTensor]) -> str:
        with self._lock:
            key = tuple(x.backing_device for x in tensors)
            number = self._composites.setdefault(key, len(self._composites))
            return f"{self.task}/device:COMPOSITE:{number}"

    def custom_owner(self, tensor: EagerTensor) -> Device | None:
        if not isinstance(tensor, DeviceTensor):
            return None
        if self._by_name.get(tensor.device) is not tensor.owner:
            raise InvalidArgumentError(
                f"a tensor is on {tensor.device!r}, which was removed or replaced, or is another "
                "context's"
            )
        return None if tensor.owner.is_physical else tensor.owner

    def place(self, op: Op) -> Device:
        """The custom device that an op names or has inputs on, or else a physical one."""
        owners = dict.fromkeys(filter(None, map(self.custom_owner, op.inputs)))
        if not op.device and len(owners) > 1:
            first, second, *_ = owners
            raise InvalidArgumentError(
                f"has inputs on both {first.name!r} and {second.name!r}, and is placed on neither"
            )
        if not op.device and owners:
            return next(iter(owners))
        if op.device and (wanted := self.find(op.device)) and not wanted.is_physical:
            return wanted
        return self.place_physically(op, DeviceRequest(op.device))

    def place_physically(self, op: Op, request: DeviceRequest, outer: str = "") -> Device:
        """The physical device for an op, or for a node inside a call on `outer`."""

        def can_run(name: str) -> bool:
            return call_hook(self.get(name), "can_run", op)

        resource = self._resource_device(op.inputs)
        label = op.callee if isinstance(op.callee, str) else "call"
        return self.get(self.placer.place(request, label, can_run, outer=outer, resource=resource))

    def _resource_device(self, inputs: Sequence[EagerTensor]) -> str:
        for tensor in inputs:
            if tensor.dtype is dtypes.resource and not isinstance(tensor, PackedTensor):
                home = self.get(self.name_of(tensor))
                if home.is_physical:
                    return home.name
        return ""
