"""A context's cluster: which workers it has, and how that set changes."""

from __future__ import annotations

import time
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from ..eager.dispatch import Dispatcher
from ..schemas import protos
from ..schemas.concurrency import Lock
from ..schemas.devices import parse_device
from ..schemas.errors import DeadlineExceededError, FailedPreconditionError, InvalidArgumentError
from .call_planner import RemoteCallPlanner
from .collectives import set_rendezvous_host
from .leases import ClientOptions, Lease, as_seconds, close_leases, open_leases
from .remote_device import RemoteDevice
from .server_def import as_server_def, own_task, tasks_of

if TYPE_CHECKING:
    from ..eager.context import Context


class Membership:
    """Holds a context's leases. It does not hold the context, which must stay collectable."""

    def __init__(
        self,
        dispatcher: Dispatcher,
        config: protos.ConfigProto | None,
        backend: Any,
        optimize: bool,
        precision: Any,
    ) -> None:
        self._dispatcher = dispatcher
        self._client_options = ClientOptions.of(config, backend, optimize, precision)._replace(
            is_soft=dispatcher.devices.is_soft
        )
        self._leases: dict[str, Lease] = {}
        self._server_def: protos.ServerDef | None = None
        self._lock = Lock()

    def set(
        self, context: Context, value: Any, timeout: float, keep_alive: float, clears: bool
    ) -> None:
        server_def = as_server_def(value)
        client_options = self._client_options._replace(
            keep_alive=as_seconds(keep_alive, "keep_alive")
        )
        with self._lock:
            self._change(context, server_def, {}, client_options, as_seconds(timeout, "timeout"))
            for lease in self._leases.values() if clears else ():
                lease.ask("close_others")

    def update(self, context: Context, value: Any, timeout: float) -> None:
        self._require_cluster()
        server_def, timeout = as_server_def(value), as_seconds(timeout, "timeout")
        deadline = time.monotonic() + timeout
        with self._lock:
            kept = {
                task: lease
                for task, address in _others(server_def).items()
                if (lease := self._leases.get(task)) and lease.peer.address == address
                if _is_alive(lease, timeout)
            }
            if server_def != self._server_def or kept != self._leases:
                self._change(context, server_def, kept, self._client_options, timeout, deadline)

    def is_alive(self, task: str, timeout: float) -> bool:
        server_def = self._require_cluster()
        tasks = tasks_of(server_def.cluster, server_def.replica)
        wanted = parse_device(task)._replace(type=None, number=None)
        found = [name for name in tasks if wanted.matches(parse_device(name))]
        if len(found) != 1:
            raise InvalidArgumentError(
                f"{task!r} is not one task of the cluster", hint=f"It has {', '.join(tasks)}."
            )
        lease = self._leases.get(found[0])
        return lease is None or bool(lease.is_alive(as_seconds(timeout, "timeout")))

    def _require_cluster(self) -> protos.ServerDef:
        if self._server_def is None:
            raise FailedPreconditionError(
                "the context is not part of a cluster", hint="Call set_server_def first."
            )
        return self._server_def

    def _change(
        self,
        context: Context,
        server_def: protos.ServerDef,
        kept: Mapping[str, Lease],
        client_options: ClientOptions,
        timeout: float,
        deadline: float | None = None,
    ) -> None:
        client_options = client_options._replace(
            is_isolated=server_def.default_session_config.isolate_session_state
        )
        tasks = _others(server_def)
        wanted = {task: address for task, address in tasks.items() if task not in kept}
        fresh = open_leases(wanted, client_options, timeout, deadline)
        leases = {task: kept.get(task) or fresh[task] for task in tasks}
        try:
            self._dispatcher.drain()
            gone = [
                device
                for device in context.devices
                if isinstance(device, RemoteDevice) and device.connection not in kept.values()
            ]
            added = [RemoteDevice(x, lease) for lease in fresh.values() for x in lease.devices]
            context.devices.rearrange(own_task(server_def), gone, added)
        except BaseException:
            close_leases(fresh.values())
            raise
        for device in added:
            device.attach(context)
        self._server_def, self._leases, self._client_options = server_def, leases, client_options
        self._dispatcher.clear_caches()
        self._dispatcher.calls = RemoteCallPlanner(self._dispatcher, leases) if leases else None
        context.rendezvous.elsewhere = set_rendezvous_host(leases)


def _is_alive(lease: Lease, timeout: float) -> bool:
    """Whether a lease is alive. A timeout raises, since a slow worker still has the variables."""
    if (answer := lease.is_alive(timeout)) is None:
        raise DeadlineExceededError(
            f"{lease.peer.task} at {lease.peer.address} did not answer within {timeout:g} s",
            hint="Try again, leave it out of the ServerDef, or stop its worker and start another.",
        )
    return answer


def _others(server_def: protos.ServerDef) -> dict[str, str]:
    tasks = tasks_of(server_def.cluster, server_def.replica)
    del tasks[own_task(server_def)]
    return tasks
