"""Places the nodes of a Session's graph, keeping each colocation group on one device."""

from __future__ import annotations

import sys
from collections.abc import Iterable

from ..graph.body import Body
from ..graph.edits import COLOCATION
from ..graph.graph import Graph
from ..graph.operation import Operation
from ..schemas import protos
from ..schemas.devices import DeviceAttributes, new_incarnation, parse_device
from ..schemas.errors import Error, InvalidArgumentError
from .device_types import HOST_MEMORY_BYTES, local_device_names
from .placer import DeviceRequest, Placer, PlacerPolicy, functions_of, resource_producers

_REMEDY = "With allow_soft_placement in the config, it runs where it can."


def local_devices(config: protos.ConfigProto | None) -> list[DeviceAttributes]:
    return [
        DeviceAttributes(name, parse_device(name).type or "", HOST_MEMORY_BYTES, new_incarnation())
        for name in local_device_names(config)
    ]


class GraphPlacement:
    """Checks and assigns devices. Local ones share memory, so there it only checks requests."""

    def __init__(
        self,
        graph: Graph,
        config: protos.ConfigProto | None,
        devices: list[DeviceAttributes] | None = None,
    ) -> None:
        self._graph = graph
        self.devices = devices or local_devices(config)
        policy = PlacerPolicy(bool(config and config.allow_soft_placement), _REMEDY, _no_kernel)
        self.placer = Placer([device.name for device in self.devices], policy)
        self._is_pruned = bool(config and config.graph_options.place_pruned_graph)
        self._logs = bool(config and config.log_device_placement)

    def check(self, body: Body) -> None:
        """Raise if the request of a node, or of one inside its functions, cannot be met."""
        operations = self._to_place(body)
        if self._logs or any(op.device and not _is_hint(op) for op in operations):
            placed = self.place(operations)
            for op in body.operations() if self._logs else ():
                print(f"{op.name!r} ({op.type!r}) is on {placed.get(op)}", file=sys.stderr)
        calls = [op for op in operations if op.binding.functions or op.binding.spec.is_function]
        # Functions from a file hold only hints, so they are not worth reading unless they run.
        needed = set(body.operations()) if any(op.source is not None for op in calls) else ()
        for op in (op for op in calls if op.source is None or op in needed):
            try:
                self.placer.requested_inside(functions_of(op), op.graph.library)
            except Error as error:
                raise op.failure(error) from None

    def place(
        self, operations: Iterable[Operation], *, as_hints: bool = False
    ) -> dict[Operation, str]:
        """The full name of each operation's device."""
        placed = {}
        for group in _colocated(list(operations)):
            placed.update(dict.fromkeys(group, self._device_of(group, as_hints)))
        return placed

    def constrained(self, body: Body) -> dict[str, str]:
        """The device of each node whose group has a request, by the node's name."""
        placed = {}
        for group in _colocated(self._to_place(body)):
            if any(op.device for op in group):
                placed.update(dict.fromkeys((op.name for op in group), self._device_of(group)))
        return placed

    def _to_place(self, body: Body) -> list[Operation]:
        return body.operations() if self._is_pruned else list(self._graph)

    def _device_of(self, group: list[Operation], as_hints: bool = False) -> str:
        """The best device that meets all requests. Hints and a resource's users are overruled."""
        devices: list[str] = []
        asking = [op for op in group if op.device]
        for op in sorted(asking, key=lambda op: (bool(resource_producers(op)), _is_hint(op))):
            request = DeviceRequest.of(op, is_hint=as_hints or _is_hint(op))
            try:
                own = self.placer.candidates(request)
            except Error as error:
                raise op.failure(error) from None
            shared = [x for x in devices if x in own] if devices else own
            gives_way = self.placer.policy.is_soft or request.is_hint or resource_producers(op)
            if not (shared or gives_way):
                others = ", ".join(f"{x.name!r} on {x.device!r}" for x in asking if x is not op)
                problem = f"asks for {op.device!r}, but must be with {others}"
                raise op.failure(InvalidArgumentError(problem, hint=_REMEDY))
            devices = shared or devices
        return (devices or self.placer.devices)[0]


def _no_kernel(op_type: str, device_type: str) -> Error:
    return InvalidArgumentError(
        f"{op_type} has no kernel for {device_type} that fits", hint=_REMEDY
    )


def _is_hint(op: Operation) -> bool:
    """Whether its request comes from a loaded file, and is unchanged."""
    is_loaded = op.graph.own_files is not None and op.source is not None
    return is_loaded and op.device == op.source.device  # type: ignore[union-attr]


def _colocated(operations: list[Operation]) -> list[list[Operation]]:
    """Groups that share a device: by `_class`, or because one takes the other's resource or ref."""
    groups = {op: [op] for op in operations}
    for op in operations:
        entries = op.attrs.get(COLOCATION)
        names = [str(x).removeprefix("loc:@") for x in entries] if type(entries) is tuple else []
        partners = [op.graph.nodes.by_name.get(name) for name in names]
        for partner in partners + resource_producers(op):
            if partner in groups and groups[partner] is not groups[op]:
                small, large = sorted((groups[op], groups[partner]), key=len)
                large += small
                groups.update(dict.fromkeys(small, large))
    return list({id(members): members for members in groups.values()}.values())
