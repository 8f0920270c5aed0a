"""`opweave.devices`: the device protocol, and the devices that come with opweave."""

from .eager.devices.logging_device import LoggingDevice
from .eager.devices.parallel import ParallelDevice
from .eager.devices.plugins import list_plugins, register_device_type
from .eager.devices.protocol import Device, DeviceTensor

__all__ = [
    "Device",
    "DeviceTensor",
    "LoggingDevice",
    "ParallelDevice",
    "list_plugins",
    "register_device_type",
]


def __dir__() -> list[str]:
    return __all__
