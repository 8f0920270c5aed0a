"""Types of device besides the CPU, and the plug-ins that bring them and their kernels."""

from __future__ import annotations

import importlib
import importlib.util
from collections.abc import Callable

from ...backends.registry import XLA
from ...opdefs import registry
from ...opdefs.custom import check_device_type
from ...schemas import protos
from ...schemas.concurrency import Lock, import_module, lost_runtimes, once
from ...schemas.errors import (
    AlreadyExistsError,
    NotFoundError,
    did_you_mean,
)
from ...session.device_types import DeviceType, check_count, device_types
from .protocol import Device

ENTRY_POINTS = "opweave.plugins"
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
    check_count(count, device_type)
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


@once
def discover_gpus() -> None:
    """Register jax's GPUs. jax is slow to import, and sees none without one of its plug-ins."""
    if "GPU" in device_types or "jax" in lost_runtimes:
        return
    if all(map(importlib.util.find_spec, ("jax_plugins", "jax"))):
        try:
            XLA.load()
            found = import_module("...backends.xla.gpus", __package__).visible_gpus()
        except Exception as error:
            XLA.warn_of_failure(error)
        else:
            import_module(".gpu", __package__).offer(found)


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
