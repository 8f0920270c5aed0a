"""This process's connection to a Ray cluster, and the workers' names in it."""

from __future__ import annotations

import contextlib
import functools
import logging
import os
import socket
import sys
import threading
from collections.abc import Iterator
from typing import Any

from ..schemas.errors import FailedPreconditionError, UnavailableError, import_extra
from .server_def import as_address, host_of

NAMESPACE = "opweave"
_LOCAL_ONLY = {"RAY_USAGE_STATS_ENABLED": "0", "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}
_CONNECT_SECONDS = 10

lock = threading.RLock()
"""Is held while Ray starts or stops."""


@functools.cache
def ray() -> Any:
    return import_extra("ray", "ray")


def is_connected() -> bool:
    return "ray" in sys.modules and ray().is_initialized()


def connect(address: str | None = None) -> None:
    """Join the Ray cluster whose head is at 'host:port', or with 'auto' that of this machine.

    With no address, start one that listens only on loopback and reports no usage statistics.
    A program that calls `ray.init` itself needs neither.
    """
    with lock:
        if is_connected():
            raise FailedPreconditionError(
                "this process is already part of a Ray cluster",
                hint="Call opweave.remote.disconnect() first.",
            )
        if address is None:
            with _on_loopback_only():
                ray().init("local", include_dashboard=False, logging_level=logging.ERROR)
            return
        try:
            if address != "auto":  # Ray would try an address that does not answer for minutes.
                port = int(as_address(address).rpartition(":")[2])
                socket.create_connection((host_of(address), port), _CONNECT_SECONDS).close()
            ray().init(address, logging_level=logging.ERROR)
        except (OSError, OverflowError, ValueError, ray().exceptions.RayError) as error:
            raise UnavailableError(
                f"cannot join a Ray cluster at {address!r}: {str(error) or repr(error)}",
                hint="Check the address, and that RAY_AUTH_MODE and the token are the cluster's.",
            ) from None


def disconnect() -> None:
    """Leave the Ray cluster. One that `connect` started ends, and its workers with it."""
    with lock:
        if is_connected():
            ray().shutdown()


def require_connection() -> None:
    with lock:
        if is_connected():
            return
        ray()
        if not (address := os.environ.get("RAY_ADDRESS")):
            raise UnavailableError(
                "this process is not part of a Ray cluster, so it can reach no worker",
                hint="Call opweave.remote.connect(address), or set RAY_ADDRESS. "
                "opweave.remote.start_cluster(jobs) starts a cluster on this machine.",
            )
        connect(address)


def find_actor(address: str) -> Any:
    """The actor of the worker at an address, or None."""
    with contextlib.suppress(ValueError):
        return ray().get_actor(address, namespace=NAMESPACE) if is_connected() else None
    return None


def hosts() -> list[str]:
    """The address of each node, as it would stand before a port."""
    found = sorted(node["NodeManagerAddress"] for node in ray().nodes() if node["Alive"])
    return [f"[{host}]" if ":" in host else host for host in found]


def node_on(host: str) -> str | None:
    """The id of the Ray node on a host, if it has one."""
    nodes = [node for node in ray().nodes() if node["Alive"]]
    names = {host}
    with contextlib.suppress(OSError, UnicodeError):
        names |= {str(entry[4][0]) for entry in socket.getaddrinfo(host, None)}
    for field in ("NodeManagerAddress", "NodeManagerHostname"):
        for node in nodes:
            if node[field].lower() in names:
                return node["NodeID"]
    is_here = not names.isdisjoint({"127.0.0.1", "::1"})
    return ray().get_runtime_context().get_node_id() if is_here else None


@contextlib.contextmanager
def _on_loopback_only() -> Iterator[None]:
    """Ray's own processes read the environment. This one has read it if Ray is imported."""
    constants = ray()._private.ray_constants
    was_open, before = constants.ENABLE_RAY_CLUSTER, {x: os.environ.get(x) for x in _LOCAL_ONLY}
    constants.ENABLE_RAY_CLUSTER = False
    os.environ.update(_LOCAL_ONLY)
    try:
        yield
    finally:
        constants.ENABLE_RAY_CLUSTER = was_open
        for name, value in before.items():
            if value is None:
                del os.environ[name]
            else:
                os.environ[name] = value
