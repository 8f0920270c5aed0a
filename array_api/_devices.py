"""Devices, which are named by strings, and the namespace's description of itself."""

from __future__ import annotations

from typing import Any

from ..eager.op import current_context
from ..eager.scope import device as device_block
from ..graph import ops
from ..graph.graph import Graph
from ..graph.seam import current_handler
from ..graph.tensor import Tensor
from ..schemas.dtypes import DType
from ._dtypes import DEFAULTS, STANDARD, isdtype

Device = str | None


def placed(x: Tensor, device: Device) -> Tensor:
    """The value on a device. An empty name, which is that of an unplaced node, asks for none."""
    if not device or x.device == device:
        return x
    if not isinstance(current_handler().destination, Graph):
        return current_context().copy_to(x, device)
    with device_block(device):
        return ops.identity(x)


class Info:
    """What the namespace supports."""

    def capabilities(self) -> dict[str, Any]:
        return {"boolean indexing": True, "data-dependent shapes": True, "max dimensions": 64}

    def default_device(self) -> str:
        return ops.constant(0).device

    def default_dtypes(self, *, device: Device = None) -> dict[str, DType]:
        return dict(DEFAULTS)

    def devices(self) -> tuple[str, ...]:
        if isinstance(current_handler().destination, Graph):
            return ("",)  # Its nodes are placed when it runs.
        return tuple(device.name for device in current_context().devices)

    def dtypes(self, *, device: Device = None, kind: Any = None) -> dict[str, DType]:
        return {x.name: x for x in STANDARD if kind is None or isdtype(x, kind)}


def __array_namespace_info__() -> Info:  # noqa: N807
    """An object that tells the namespace's capabilities, devices and dtypes."""
    return Info()
