"""What a context needs from the layer that reaches remote workers."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Protocol

from ..graph.tensor import EagerTensor
from .devices.protocol import Device
from .op import Op

if TYPE_CHECKING:
    from .context import Context


class ClusterMembership(Protocol):
    """Implements a context's `set_server_def`, `update_server_def` and `is_alive`."""

    def set(
        self, context: Context, value: Any, timeout: float, keep_alive: float, clears: bool
    ) -> None: ...

    def update(self, context: Context, value: Any, timeout: float) -> None: ...

    def is_alive(self, task: str, timeout: float) -> bool: ...


class DistributedCall(Protocol):
    """A function call that is partitioned among tasks."""

    def places(self, op: Op) -> list[str]:
        """The device of each result."""

    def run(self, op: Op) -> list[EagerTensor]: ...


class CallPlanner(Protocol):
    def plan(self, op: Op, placed: Device) -> DistributedCall | None:
        """Partition a call among tasks, or return None if it involves no worker."""

    def clear(self) -> None: ...
