"""The placer: chooses the device for a request, in every mode of execution.

Eager ops, the nodes of functions, Sessions and remote calls differ only in their `PlacerPolicy`.
"""

from __future__ import annotations

import contextlib
import weakref
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from ..function.bodies import body_of
from ..graph.graph import Graph
from ..graph.library import FunctionLibrary
from ..graph.operation import Operation
from ..opdefs.binding import Binding
from ..opdefs.kernels import kernels_of
from ..schemas import dtypes
from ..schemas.attrs import FunctionRef
from ..schemas.devices import parse_device
from ..schemas.errors import Error, InvalidArgumentError, first_few
from .device_types import device_types, requested_type, runs_on


class DeviceRequest(NamedTuple):
    device: str
    """A full or partial name, or empty."""
    node: str = ""
    is_hint: bool = False
    """Whether to ignore it if it cannot be met."""
    binding: Binding | None = None
    """The op that needs a kernel on the device."""

    @staticmethod
    def of(node: Operation, *, is_hint: bool | None = None) -> DeviceRequest:
        """A node's request. By default, that of a node from a file is a hint."""
        is_hint = node.source is not None if is_hint is None else is_hint
        needs_kernel = not (node.defect or resource_producers(node))
        return DeviceRequest(
            node.device, node.name, is_hint, node.binding if needs_kernel else None
        )


class PlacerPolicy(NamedTuple):
    is_soft: bool
    """Whether a request that cannot be met is ignored."""
    remedy: str
    """Tells the user how to turn on soft placement."""
    missing_kernel: Callable[[str, str], Error]
    """The error for an op type that has no kernel for a device type."""


class Placer:
    """Places on a fixed list of devices, of which the first is the default.

    In each method, `outer` is the device of the call around the op, if there is one.
    """

    def __init__(
        self, devices: Sequence[str], policy: PlacerPolicy, custom: Iterable[str] = ()
    ) -> None:
        """`custom` are those of the devices that take only eager ops and whole calls."""
        self.devices, self.policy, self._custom = devices, policy, frozenset(custom)
        self._matches: dict[tuple[str, str], list[str]] = {}

    def matching(self, name: str, outer: str = "") -> list[str]:
        """The devices that match a name: physical ones first, and then those nearest to `outer`."""
        if (found := self._matches.get((name, outer))) is None:
            wanted, here = parse_device(name), parse_device(outer or self.devices[0])
            # As in nested device blocks, a placed call's task number carries over to other jobs.
            is_placed = outer not in ("", self.devices[0])

            def distance(device: str) -> tuple[bool, ...]:
                there = parse_device(device)
                is_near = (is_placed or there.job == here.job) and there[1:3] == here[1:3]
                differences = there.type != here.type, there.number != here.number
                return device in self._custom, there.job != here.job, not is_near, *differences

            found = sorted(
                (x for x in self.devices if wanted.matches(parse_device(x))), key=distance
            )
            if found:
                self._matches[name, outer] = found
        return found

    def candidates(self, request: DeviceRequest, outer: str = "") -> list[str]:
        """The devices that meet a request, best first. Empty if it is absent or is ignored."""
        if not request.device:
            return []
        try:
            named = self.matching(request.device, outer)
            if request.node and named and named[0] in self._custom:
                raise InvalidArgumentError(
                    f"asks for the custom device {named[0]!r}",
                    hint="Only a whole call can be placed on one.",
                )
            kind = parse_device(request.device).type
            has_kernel = not (kind and request.binding) or _has_kernel(request.binding, kind)
            if (named and has_kernel) or self.policy.is_soft:
                return named if has_kernel else []
            if named and request.binding and kind:
                raise self.policy.missing_kernel(request.binding.spec.name, kind)
            raise self.no_such_device(request.device, self.policy.remedy)
        except Error:
            if request.is_hint:
                return []
            raise

    def place(
        self,
        request: DeviceRequest,
        op_type: str,
        can_run: Callable[[str], bool],
        *,
        outer: str = "",
        resource: str = "",
    ) -> str:
        """An op's device: that of its `resource`, its request, its call, or else the default."""
        asked, default = self.candidates(request, outer), self.devices[0]
        device = resource or (asked[0] if asked else outer or default)
        if can_run(device):
            return device
        may_move = self.policy.is_soft or request.is_hint or not asked
        if may_move and not resource and can_run(default):
            return default
        raise self.policy.missing_kernel(op_type, parse_device(device).type or "")

    def requested_inside(
        self, functions: Iterable[FunctionRef], library: FunctionLibrary, outer: str = ""
    ) -> list[str]:
        """The devices that nodes in these functions ask for. Raises if one is refused."""
        devices = []
        for request in _requests_of(functions, library):
            try:
                devices += self.candidates(request, outer)[:1]
            except Error as error:
                raise error.within(f"node {request.node!r}") from None
        return devices

    def no_such_device(self, name: str, hint: str = "") -> Error:
        names = first_few(list(self.devices))
        return InvalidArgumentError(f"there is no device {name!r}, only {names}", hint=hint)


def functions_of(node: Operation) -> Sequence[FunctionRef]:
    """The functions that a node calls."""
    is_call = node.binding.spec.is_function
    return [FunctionRef(node.type, node.attrs)] if is_call else node.binding.functions


def resource_producers(node: Operation) -> list[Operation]:
    """The nodes that make the resources and refs it uses. A call only passes them on."""
    pairs = zip(node.inputs, node.binding.input_dtypes, strict=False)
    producers = [x.op for x, wanted in pairs if wanted.is_ref or wanted is dtypes.resource]
    return [] if producers and functions_of(node) else producers


def _has_kernel(binding: Binding, device_type: str) -> bool:
    """False if the registry rules it out. An op with no kernel at all fails only if it runs."""
    kind = device_types.get(device_type)
    uses_registry = device_type == "CPU" or (kind is not None and kind.create is None)
    return not uses_registry or runs_on(binding, device_type) or not kernels_of(binding.spec.name)


_requests: weakref.WeakKeyDictionary[Graph, list[DeviceRequest]] = weakref.WeakKeyDictionary()


def _requests_of(functions: Iterable[FunctionRef], library: FunctionLibrary) -> list[DeviceRequest]:
    """The distinct requests in these functions and in all that they call."""
    requests = []
    for graph in _graphs_of(functions, library):
        if graph not in _requests:
            _requests[graph] = _requests_in(graph)
        requests += _requests[graph]
    return requests


def _requests_in(outermost: Graph) -> list[DeviceRequest]:
    graphs, seen, requests = [outermost], {outermost}, {}
    for graph in graphs:  # It grows as callees are found.
        for node in graph:
            if node.device:
                request = DeviceRequest.of(node)
                # Each eager call checks this list, so ops are told apart only where it can matter.
                if request.is_hint or functions_of(node) or requested_type(node.device) == "CPU":
                    request = request._replace(binding=None)
                requests[request._replace(node="")] = request
            fresh = [x for x in _graphs_of(functions_of(node), graph.library) if x not in seen]
            seen.update(fresh)
            graphs += fresh
    return list(requests.values())


def _graphs_of(functions: Iterable[FunctionRef], library: FunctionLibrary) -> list[Graph]:
    graphs = []
    for function in functions:
        with contextlib.suppress(Error):  # It fails if it ever runs.
            graphs.append(body_of(function, library).graph)
    return graphs
