"""Types of device besides the CPU, and the plug-ins that bring them and their kernels."""

from __future__ import annotations

import importlib
import importlib.util
from collections.abc import Callable
from typing import NamedTuple

from ...graph.branching import BRANCHES, CALLS, LOOPS
from ...graph.order import ENTERS, EXITS, MERGES, NEXT_ITERATIONS, PLACEHOLDERS, SWITCHES
from ...opdefs import registry
from ...opdefs.binding import Binding
from ...opdefs.custom import check_device_type
from ...opdefs.kernels import has_kernel_for, on_device, op_type_of, supplied_kernel
from ...schemas import protos
from ...schemas.concurrency import Lock, import_module, lost_runtimes, once
from ...schemas.devices import LOCAL_TASK, parse_device
from ...schemas.errors import (
    AlreadyExistsError,
    Error,
    InvalidArgumentError,
    NotFoundError,
    did_you_mean,
)
from ...session.plan.loading import load, warn_of_failure
from .protocol import Device

ENTRY_POINTS = "opweave.plugins"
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
    create: Callable[[str], Device] | None
    is_xla: bool = False


device_types: dict[str, DeviceType] = {}
type_listeners: list[Callable[[], None]] = []
_added_ops: dict[str, list[str]] = {}
_lock = Lock()
_loading = Lock()  # Not `_lock`: a thread that imports a plug-in by itself needs that one.


def register_device_type(
    device_type: str, *, count: int = 1, create: Callable[[str], Device] | None = None
) -> None:
    """Give later contexts and Sessions `count` physical devices of a new type.

    They keep tensors in host memory and run the kernels registered for their type. For any other
    arrangement, `create` makes a context's `Device` from its full name.
    """
    check_device_type(device_type)
    _check_count(count, device_type)
    with _lock:
        if device_type in ("CPU", "COMPOSITE", *device_types):
            raise AlreadyExistsError(f"the device type {device_type} is taken")
        device_types[device_type] = DeviceType(count, create)
    for listener in type_listeners:
        listener()


def load_plugin(name: str) -> list[protos.OpDef]:
    """Import a module that registers ops, kernels or device types, and give the ops that it added.

    `name` is that of an entry point in the group 'opweave.plugins', or else of a module.
    """
    with _loading:
        module = _entry_points().get(name, name) if isinstance(name, str) else ""
        if not all(part.isidentifier() for part in module.split(".")):
            raise NotFoundError(f"there is no plug-in named {name!r}")
        if module not in _added_ops:
            count = len(registry.list_ops())
            _import(module, name)
            _added_ops[module] = registry.list_ops()[count:]
        return [registry.get_op_def(op_type) for op_type in _added_ops[module]]


def list_plugins() -> list[str]:
    """The names of the installed plug-ins. None is loaded until it is asked for."""
    return sorted(_entry_points())


def local_device_names(config: protos.ConfigProto | None, cpus: int | None = None) -> list[str]:
    """`device_count` says how many CPUs there are, and limits the other types."""
    wanted = config.device_count if config else {}
    cpus = max(wanted.get("CPU", 1), 1) if cpus is None else cpus
    _check_count(cpus, "CPU", least=1)
    counts = {"CPU": cpus}
    _look_for_gpus()
    for name, kind in list(device_types.items()):
        counts[name] = min(kind.size, wanted.get(name, kind.size))
    return [f"{LOCAL_TASK}/device:{x}:{n}" for x, count in counts.items() for n in range(count)]


def runs_on(binding: Binding, device_type: str) -> bool:
    """Whether a device in host memory has what this call needs."""
    spec = binding.spec
    if spec.is_function or spec.name in _ANYWHERE or binding.functions:
        return True
    return has_kernel_for(binding, device_type)


def as_placed(binding: Binding, device: str) -> Binding:
    """What a plan runs for a node that asks for this device."""
    if binding.spec.name != op_type_of(binding.spec.name):
        return binding
    try:
        wanted = parse_device(device).type or "CPU"
    except Error:
        wanted = "CPU"  # It is a hint from a file.
    for device_type in (wanted, "CPU") if wanted in device_types else ("CPU",):
        if supplied_kernel(binding, device_type):
            return on_device(binding, device_type)
    return binding


@once
def _look_for_gpus() -> None:
    """jax is slow to import, and sees a GPU only if one of its plug-ins is installed."""
    if "GPU" in device_types or "jax" in lost_runtimes:
        return
    if all(map(importlib.util.find_spec, ("jax_plugins", "jax"))):
        try:
            load("xla")
            devices = import_module("...backends.xla.devices", __package__)
            gpus = devices.visible_gpus()
        except Exception as error:
            warn_of_failure("xla", error)
        else:
            devices.offer(gpus)


def _check_count(count: int, device_type: str, least: int = 0) -> None:
    if not isinstance(count, int) or not least <= count <= _MAX_DEVICES:
        raise InvalidArgumentError(
            f"the device_count of {device_type} is {count!r}, not from {least} to {_MAX_DEVICES}"
        )


def _entry_points() -> dict[str, str]:
    from importlib import metadata  # It is slow to import.

    return {entry.name: entry.module for entry in metadata.entry_points(group=ENTRY_POINTS)}


def _import(module: str, name: str) -> None:
    try:
        import_module(module)
    except ModuleNotFoundError as error:
        if not f"{module}.".startswith(f"{error.name}."):
            raise NotFoundError(f"the plug-in {name!r} needs the module {error.name!r}") from error
        hint = did_you_mean(name, _entry_points())
        raise NotFoundError(f"there is no plug-in or module named {name!r}", hint=hint) from None
