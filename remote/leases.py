"""Leases, which keep a client's state alive on workers: opening, renewing and closing them."""

from __future__ import annotations

import atexit
import math
import numbers
import threading
import time
import uuid
import weakref
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from ..schemas import protos
from ..schemas.concurrency import Lock, after_fork, start_thread
from ..schemas.devices import DeviceAttributes
from ..schemas.errors import DeadlineExceededError, Error, InvalidArgumentError, UnavailableError
from ..session.access import FileAccess
from ..session.interrupts import check_interrupt
from . import ray_cluster
from .connection import WAIT_SECONDS, Connection, Peer
from .server_def import task_of
from .wire import VERSION

DEFAULT_TIMEOUT = 60.0
DEFAULT_KEEP_ALIVE = 600.0
_TICK_SECONDS = 0.1
_RENEWALS_PER_PERIOD = 5
_EXIT_TIMEOUT_SECONDS = 2.0


class ClientOptions(NamedTuple):
    """The options with which a worker runs one client's work."""

    config: bytes = b""
    backend: Any = "auto"
    optimize: bool = True
    precision: Any = "float32"
    is_soft: bool = False
    is_isolated: bool = False
    keep_alive: float = DEFAULT_KEEP_ALIVE
    files: FileAccess | None = None

    @staticmethod
    def of(
        config: protos.ConfigProto | None, backend: Any, optimize: bool, precision: Any
    ) -> ClientOptions:
        return ClientOptions(
            config.SerializeToString() if config else b"", backend, optimize, precision
        )


class Lease(Connection):
    """A client's connection. The worker keeps the client's state while it is renewed."""

    is_client = True

    def __init__(self, task: str, address: str, actor: Any, keep_alive: float) -> None:
        super().__init__(Peer(task, address, uuid.uuid4().hex), actor)
        self.devices: list[DeviceAttributes] = []
        self.interval = keep_alive / _RENEWALS_PER_PERIOD or math.inf

    def close(self) -> Any:
        """End the lease. Returns Ray's reference to the reply, or None if none will come."""
        return self.notify("close") if _open.pop(self.peer.client_id, None) else None

    def is_alive(self, timeout: float) -> bool | None:
        """Whether the worker is alive and has the client's state. None on a timeout."""
        try:
            self.result(self.send("control", "renew"), timeout)
        except TimeoutError:
            return None
        except Error:
            return False
        return True


_open: weakref.WeakValueDictionary[str, Lease] = weakref.WeakValueDictionary()
_renewer: threading.Thread | None = None
_renewer_lock = Lock()
after_fork(lambda: _open.clear())  # A child neither renews nor ends its parent's leases.


def _open_leases() -> list[Lease]:
    """A snapshot of the open leases, safe against changes by other threads."""
    return [lease for reference in _open.valuerefs() if (lease := reference())]


def as_seconds(value: Any, name: str) -> float:
    if not isinstance(value, numbers.Real) or not 0 <= float(value) < math.inf:
        raise InvalidArgumentError(f"{name} is a number of seconds, and cannot be {value!r:.60}")
    return float(value)


def open_leases(
    tasks: Mapping[str, str],
    client_options: ClientOptions,
    timeout: float,
    deadline: float | None = None,
) -> dict[str, Lease]:
    """Open a lease on every task, or on none. It waits for workers until the deadline."""
    if tasks:
        ray_cluster.require_connection()
    deadline = deadline or time.monotonic() + timeout
    leases: dict[str, Lease] = {}
    replies: dict[str, Any] = {}
    try:
        while missing := [x for x in tasks if x not in leases or x in replies]:
            for task in missing:
                if task not in leases and (actor := ray_cluster.find_actor(tasks[task])):
                    leases[task] = lease = Lease(
                        task, tasks[task], actor, client_options.keep_alive
                    )
                    _watch(lease)
                    replies[task] = lease.send("control", "open", VERSION, task, client_options)
            if not replies:
                time.sleep(WAIT_SECONDS)
            _collect_devices(leases, replies)
            check_interrupt()
            late = [x for x in missing if x not in leases or x in replies]
            if late and time.monotonic() > deadline:
                listed = ", ".join(f"{task} at {tasks[task]}" for task in late)
                raise DeadlineExceededError(
                    f"no worker answered within {timeout:g} s for {listed}",
                    hint="Start each with opweave.remote.start_worker, in this Ray cluster.",
                )
    except BaseException:
        close_leases(leases.values())
        raise
    return {task: leases[task] for task in tasks}


def lease_on(connection: Connection, client_options: ClientOptions) -> Lease:
    """Open a lease on the worker behind a connection, whatever its task is."""
    lease = Lease(
        connection.peer.task, connection.peer.address, connection.actor, client_options.keep_alive
    )
    _watch(lease)
    lease.devices = lease.ask("open", VERSION, "", client_options)
    lease.peer = lease.peer._replace(task=task_of(lease.devices[0].name))
    return lease


def close_leases(leases: Iterable[Lease]) -> list[Any]:
    return [reference for lease in list(leases) if (reference := lease.close())]


def _collect_devices(leases: dict[str, Lease], replies: dict[str, Any]) -> None:
    for position, task in enumerate(list(replies)):
        try:
            leases[task].devices = leases[task].result(replies[task], WAIT_SECONDS * (not position))
        except TimeoutError:
            continue
        except UnavailableError:  # It is starting, or has died and may yet be replaced.
            leases.pop(task).close()
        del replies[task]


def _watch(lease: Lease) -> None:
    _open[lease.peer.client_id] = lease
    _start_renewing()


def _start_renewing() -> None:
    global _renewer
    with _renewer_lock:
        if not (_renewer and _renewer.is_alive()):  # A forked child needs its own.
            _renewer = start_thread("leases", _renew_periodically)
            atexit.register(_close_at_exit)  # It comes after Ray's, and so runs before it.


def _renew_periodically() -> None:
    while True:
        time.sleep(_TICK_SECONDS)
        _renew_those_due()


def _renew_those_due() -> None:
    """Renew idle leases. Any request counts as a renewal, and carries the freed keys."""
    with ray_cluster.lock:
        for lease in _open_leases():
            period = min(_TICK_SECONDS, lease.interval) if lease.freed else lease.interval
            if time.monotonic() - lease.last_contact > period:
                lease.notify("renew")


def _close_at_exit() -> None:
    with ray_cluster.lock:
        if replies := close_leases(_open_leases()):
            ray_cluster.ray().wait(replies, num_returns=len(replies), timeout=_EXIT_TIMEOUT_SECONDS)
