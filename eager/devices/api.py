"""`opweave.devices`: the device protocol, and the devices that come with opweave."""

from .logging_device import LoggingDevice
from .parallel import ParallelDevice
from .plugins import list_plugins, register_device_type
from .protocol import Device, DeviceTensor

__all__ = [
    "Device",
    "DeviceTensor",
    "LoggingDevice",
    "ParallelDevice",
    "list_plugins",
    "register_device_type",
]
