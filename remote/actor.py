"""The Ray actor behind a worker: it keeps a ClientState for each client, and routes requests."""

from __future__ import annotations

import collections
import os
import time
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from ..eager.devices.plugins import load_plugin
from ..opdefs.failures import as_error
from ..schemas import protos
from ..schemas.concurrency import Lock, import_module, start_thread
from ..schemas.devices import DeviceAttributes, new_incarnation
from ..schemas.errors import (
    AbortedError,
    Error,
    FailedPreconditionError,
    InvalidArgumentError,
    UnavailableError,
)
from ..schemas.limits import limits
from ..schemas.machine import cpu_count
from ..schemas.public import public
from ..session.runtime import Resources
from .client_state import ClientState
from .connection import BUSY
from .leases import ClientOptions
from .ray_cluster import ray
from .server_def import own_task
from .wire import VERSION, Packet, opened, pack, unpack

_SWEEP_SECONDS = 0.2


@public("task node_address pid clients tensors tensor_bytes programs running requests")
class WorkerStatus(NamedTuple):
    """What a worker holds and has done, for all its clients."""

    task: str
    """The name of its task."""
    node_address: str
    """The address of the Ray node that it is on."""
    pid: int
    """The id of its process on that node."""
    clients: int
    """How many contexts, Sessions and maps it keeps state for."""
    tensors: int
    """How many tensors it holds for handles."""
    tensor_bytes: int
    """The total size of those tensors."""
    programs: int
    """How many models, and partitions of functions and graphs, are registered with it."""
    running: int
    """How many requests it is working on."""
    requests: dict[str, int]
    """Request counts by kind: 'op', 'share' (a partition's run), 'batch', 'fetch' and others."""


class WorkerActor:
    def __init__(self, server_def: bytes) -> None:
        self._server_def = protos.ServerDef.FromString(server_def)
        self._task = own_task(self._server_def)
        self._clients: dict[str, ClientState] = {}
        self._shared: dict[str, Resources] = collections.defaultdict(Resources)
        """The named variables and tables of each device, for clients that are not isolated."""
        self._incarnations: dict[str, int] = collections.defaultdict(new_incarnation)
        self._requests: collections.Counter[str] = collections.Counter()
        self._is_prepared = False
        self._lock, self._quick_lock = Lock(), Lock()
        start_thread("sweeper", self._expire_clients)

    def work(self, envelope: Packet, *stored: Any) -> Packet:
        try:
            return pack(self._handle(envelope, *stored))
        except Exception as exception:
            return pack(self._failure(exception))

    def control(self, envelope: Packet) -> Packet:
        return self.work(envelope)

    def quick(self, envelope: Packet) -> Packet:
        """Like `work`, but answers BUSY if occupied.

        Of its two threads, one is kept free for that.
        """
        if not self._quick_lock.acquire(blocking=False):
            return pack(BUSY)
        try:
            return self.work(envelope)
        finally:
            self._quick_lock.release()

    def stream(self, envelope: Packet) -> Iterator[Packet]:
        try:
            for item in self._handle(envelope):
                yield pack(item)
        except Exception as exception:
            yield pack(self._failure(exception))

    def _handle(self, envelope: Packet, *stored: Any) -> Any:
        (name, kind, is_client, freed, rendezvous_host), request = opened(envelope)
        with self._lock:
            self._requests[kind] += 1
        if own := getattr(self, f"_on_{kind}", None):
            return own(name, *unpack(request))
        if (client := self._clients.get(name)) is None:
            raise AbortedError(
                "the worker no longer has this client's state: it was replaced or cleared, or the "
                "keep-alive period passed with no contact",
                hint="Connect again, with Context.update_server_def or a new Session.",
            )
        if is_client:
            client.note_request(freed, rendezvous_host)
        return getattr(client, kind)(*unpack(request), *stored)

    def _failure(self, exception: Exception) -> Error:
        error = as_error(exception)
        if not isinstance(error, UnavailableError):  # That names the task that was lost.
            error = type(error)(f"{error.message}\n  on {self._task}", hint=error.hint)
        return error

    def _on_prepare(
        self, name: str, version: str, plugins: Sequence[str], bounds: Mapping[str, int]
    ) -> None:
        _check_version(version)
        for limit, value in bounds.items():
            setattr(limits, limit, value)
        for plugin in plugins:
            load_plugin(plugin)
        # Ray holds an actor's BLAS to as many threads as it reserved CPUs, and it reserves none.
        threads = self._server_def.default_session_config.intra_op_parallelism_threads
        import_module("threadpoolctl").threadpool_limits(max(threads, 0) or cpu_count())
        self._is_prepared = True

    def _on_open(
        self, name: str, version: str, task: str, client_options: ClientOptions
    ) -> list[DeviceAttributes]:
        _check_version(version)
        if task and task != self._task:
            raise InvalidArgumentError(f"{task} is given the address of another task's worker")
        if not self._is_prepared:
            raise UnavailableError(f"{self._task} is still starting")
        config = self._server_def.default_session_config
        is_isolated = client_options.is_isolated or config.isolate_session_state
        with self._lock:
            self._clients[name] = client = ClientState(
                self._task, config, client_options, None if is_isolated else self._shared
            )
            devices = client.context.list_devices()
            return [x._replace(incarnation=self._incarnations[x.name]) for x in devices]

    def _on_close(self, name: str) -> None:
        if client := self._clients.pop(name, None):
            client.close()

    def _on_close_others(self, name: str) -> None:
        for other in set(self._clients) - {name}:
            self._on_close(other)

    def _on_server_def(self, name: str) -> bytes:
        return self._server_def.SerializeToString()

    def _on_status(self, name: str) -> WorkerStatus:
        with self._lock:
            clients, requests = list(self._clients.values()), dict(self._requests)
        loads = [sum(column) for column in zip((0,) * 4, *(x.load() for x in clients), strict=True)]
        node = ray().util.get_node_ip_address()
        return WorkerStatus(self._task, node, os.getpid(), len(clients), *loads, requests)  # type: ignore[arg-type,call-arg]

    def _expire_clients(self) -> None:
        while True:
            time.sleep(_SWEEP_SECONDS)
            for name in [name for name, x in self._clients.copy().items() if x.has_expired]:
                self._on_close(name)


def _check_version(version: str) -> None:
    if version != VERSION:
        raise FailedPreconditionError(f"the worker has opweave {VERSION}, and its client {version}")
