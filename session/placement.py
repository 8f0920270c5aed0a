"""A Session's devices, and the check that its graph's requests can be met."""

from __future__ import annotations

import sys
from collections.abc import Iterable

from ..graph.body import Body
from ..graph.edits import COLOCATION
from ..graph.graph import Graph
from ..graph.operation import Operation
from ..opdefs.kernels import kernels_of
from ..schemas import dtypes, protos
from ..schemas.devices import DeviceAttributes, DeviceName, new_incarnation, parse_device
from ..schemas.errors import Error, InvalidArgumentError, first_few
from .device_requests import functions_of, requests_of
from .device_types import HOST_MEMORY_BYTES, device_types, local_device_names, runs_on

_SOFT = "With allow_soft_placement in the config, it runs where it can."


def local_devices(config: protos.ConfigProto | None) -> list[DeviceAttributes]:
    return [
        DeviceAttributes(name, parse_device(name).type or "", HOST_MEMORY_BYTES, new_incarnation())
        for name in local_device_names(config)
    ]


class Placer:
    """The devices of one process share its memory, so there placement only has to be possible.

    A request in a node that came from a file is a hint, which is followed if it can be.
    """

    def __init__(
        self,
        graph: Graph,
        config: protos.ConfigProto | None,
        devices: list[DeviceAttributes] | None = None,
    ) -> None:
        self._graph = graph
        self.devices = devices or local_devices(config)
        self._is_soft = bool(config and config.allow_soft_placement)
        self._is_pruned = bool(config and config.graph_options.place_pruned_graph)
        self._logs = bool(config and config.log_device_placement)

    def check(self, body: Body) -> None:
        operations = self._to_place(body)
        if self._logs or any(op.device and not _is_hint(op) for op in operations):
            placed = self.place(operations)
            for op in body.operations() if self._logs else ():
                print(f"{op.name!r} ({op.type!r}) is on {placed.get(op)}", file=sys.stderr)

    def check_functions(self, body: Body) -> None:
        """Raise if a node inside a function asks for a device that the Session lacks."""
        for op in () if self._is_soft else body.operations():
            for request in requests_of(functions_of(op), op.graph.library):
                if not (request.is_hint or _matching(self.devices, parse_device(request.device))):
                    problem = f"its node {request.node!r} {self._lacking(request.device)}"
                    raise op.failure(InvalidArgumentError(problem, hint=_SOFT))

    def place(self, operations: Iterable[Operation]) -> dict[Operation, str]:
        """The full name of each operation's device."""
        placed = {}
        for members in _colocated(list(operations)):
            placed.update(dict.fromkeys(members, self._candidates(members)[0].name))
        return placed

    def constrained(self, body: Body) -> dict[str, str]:
        """The device of each node that cannot have just any, by the node's name."""
        placed = {}
        for members in _colocated(self._to_place(body)):
            if any(op.device for op in members):
                candidates = self._candidates(members)
                placed.update({op.name: candidates[0].name for op in members})
        return placed

    def _to_place(self, body: Body) -> list[Operation]:
        return body.operations() if self._is_pruned else list(self._graph)

    def _candidates(self, members: list[Operation]) -> list[DeviceAttributes]:
        candidates = self.devices
        for op in sorted(members, key=lambda op: (bool(_state_of(op)), _is_hint(op))):
            candidates = self._narrowed(candidates, op, members) if op.device else candidates
        return candidates

    def _lacking(self, request: str) -> str:
        names = first_few([device.name for device in self.devices])
        return f"asks for the device {request!r}, but the Session has only {names}"

    def _narrowed(
        self, devices: list[DeviceAttributes], op: Operation, group: list[Operation]
    ) -> list[DeviceAttributes]:
        try:
            wanted = parse_device(op.device)
        except Error as error:
            if _is_hint(op):
                return devices
            raise op.failure(error) from None
        named = _matching(devices, wanted)
        remaining = [x for x in named if not (wanted.type and _lacks_kernel(x.device_type, op))]
        if remaining or self._is_soft or _is_hint(op):
            return remaining or devices
        if named:
            problem = f"asks for {op.device!r}, but has no kernel for {wanted.type} that fits"
        elif _matching(self.devices, wanted):
            if _state_of(op):
                return devices  # It goes to its resource, wherever it asks to be.
            others = ", ".join(
                f"{x.name!r} on {x.device!r}" for x in group if x.device and x is not op
            )
            problem = f"asks for {op.device!r}, but must be with {others}"
        else:
            problem = self._lacking(op.device)
        raise op.failure(InvalidArgumentError(problem, hint=_SOFT))


def _is_hint(op: Operation) -> bool:
    is_loaded = op.graph.own_files is not None and op.source is not None
    return is_loaded and op.device == op.source.device  # type: ignore[union-attr]


def _lacks_kernel(device_type: str, op: Operation) -> bool:
    """An op that has no kernel at all is reported only if it runs."""
    kind = device_types.get(device_type)
    if op.defect or (kind and kind.create) or runs_on(op.binding, device_type):
        return False
    return bool(kernels_of(op.type))


def _matching(devices: list[DeviceAttributes], wanted: DeviceName) -> list[DeviceAttributes]:
    return [device for device in devices if wanted.matches(parse_device(device.name))]


def _state_of(op: Operation) -> list[Operation]:
    """The makers of the resources and refs that it uses. A call only passes them on."""
    pairs = zip(op.inputs, op.binding.input_dtypes, strict=False)
    makers = [tensor.op for tensor, wanted in pairs if wanted.is_ref or wanted is dtypes.resource]
    return [] if makers and functions_of(op) else makers


def _colocated(operations: list[Operation]) -> list[list[Operation]]:
    """Groups that share a device: by `_class`, or because one takes the other's resource or ref."""
    groups = {op: [op] for op in operations}
    for op in operations:
        entries = op.attrs.get(COLOCATION)
        names = [str(x).removeprefix("loc:@") for x in entries] if type(entries) is tuple else []
        partners = [op.graph.nodes.by_name.get(name) for name in names]
        for partner in partners + _state_of(op):
            if partner in groups and groups[partner] is not groups[op]:
                small, large = sorted((groups[op], groups[partner]), key=len)
                large += small
                groups.update(dict.fromkeys(small, large))
    return list({id(members): members for members in groups.values()}.values())
