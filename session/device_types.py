"""The types of device in this process, and which kernels each has."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

from ..graph.branching import BRANCHES, CALLS, LOOPS
from ..graph.order import ENTERS, EXITS, MERGES, NEXT_ITERATIONS, PLACEHOLDERS, SWITCHES
from ..opdefs.binding import Binding
from ..opdefs.kernels import has_kernel_for, on_device, op_type_of, supplied_kernel
from ..schemas import protos
from ..schemas.devices import LOCAL_TASK, parse_device
from ..schemas.errors import Error, InvalidArgumentError
from ..schemas.providers import provider

HOST_MEMORY_BYTES = 256 << 20  # TensorFlow reports this for a CPU, and it limits nothing.
_MAX_DEVICES = 1024
# These only hold values or pass them on, so a type of device needs no kernels for them.
_ANYWHERE = frozenset(
    (
        *("Const", "Identity", "IdentityN", "NoOp", "StopGradient", "PlaceholderWithDefault"),
        *("VarHandleOp", "ReadVariableOp", "AssignVariableOp", "VarIsInitializedOp"),
        *("DestroyResourceOp", "LoopCond"),
    )
).union(PLACEHOLDERS, CALLS, BRANCHES, LOOPS, SWITCHES, MERGES, ENTERS, EXITS, NEXT_ITERATIONS)


class DeviceType(NamedTuple):
    size: int
    create: Callable[[str], Any] | None
    """Makes a context's Device from its full name. Without it, tensors stay in host memory."""
    backend: str = ""
    """The back end that alone can run plans on it, if there is one."""


device_types: dict[str, DeviceType] = {}


def local_device_names(config: protos.ConfigProto | None, cpus: int | None = None) -> list[str]:
    """Name the local devices. `device_count` sets the number of CPUs and limits the others."""
    wanted = config.device_count if config else {}
    cpus = max(wanted.get("CPU", 1), 1) if cpus is None else cpus
    check_count(cpus, "CPU", least=1)
    counts = {"CPU": cpus}
    provider("discover_devices")()
    for name, kind in list(device_types.items()):
        counts[name] = min(kind.size, wanted.get(name, kind.size))
    return [f"{LOCAL_TASK}/device:{x}:{n}" for x, count in counts.items() for n in range(count)]


def runs_on(binding: Binding, device_type: str) -> bool:
    """Whether a type of device in host memory has a kernel for this call, or needs none."""
    spec = binding.spec
    if spec.is_function or spec.name in _ANYWHERE or binding.functions:
        return True
    return has_kernel_for(binding, device_type)


def requested_type(device: str) -> str:
    """The type of device in a request, which is CPU if it names none."""
    try:
        return parse_device(device).type or "CPU"
    except Error:
        return "CPU"  # It is a hint from a file.


def as_placed(binding: Binding, device: str) -> Binding:
    """The binding for a node on this device: tied to a user's kernel, if one applies."""
    if binding.spec.name != op_type_of(binding.spec.name):
        return binding
    wanted = requested_type(device)
    for device_type in (wanted, "CPU") if wanted in device_types else ("CPU",):
        if supplied_kernel(binding, device_type):
            return on_device(binding, device_type)
    return binding


def check_count(count: int, device_type: str, least: int = 0) -> None:
    if not isinstance(count, int) or not least <= count <= _MAX_DEVICES:
        raise InvalidArgumentError(
            f"the device_count of {device_type} is {count!r}, not from {least} to {_MAX_DEVICES}"
        )
