"""This process's connection to a Ray cluster, and the workers' names in it."""

from __future__ import annotations

import atexit
import contextlib
import logging
import os
import secrets
import socket
import subprocess
import sys
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from ..schemas.concurrency import Lock, lost_runtimes, once
from ..schemas.errors import (
    FailedPreconditionError,
    UnavailableError,
    check_not_forked,
    import_extra,
)
from .server_def import as_address, host_of

NAMESPACE = "opweave"
_LOCAL_ONLY = {"RAY_USAGE_STATS_ENABLED": "0", "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}
_CONNECT_SECONDS = 10

lock = Lock()
"""Is held while Ray starts or stops."""
_started = contextlib.ExitStack()
"""Ends the cluster that `connect` started."""


@once
def ray() -> Any:
    return import_extra("ray", "ray")


def is_connected() -> bool:
    return "ray" in sys.modules and "ray" not in lost_runtimes and ray().is_initialized()


def connect(address: str | None = None) -> None:
    """Join the Ray cluster whose head is at 'host:port', or with 'auto' that of this machine.

    With no address, start one that uses only loopback, asks for a token, and ends with this
    process. A program that calls `ray.init` itself needs neither.
    """
    check_not_forked("ray")
    with lock:
        if is_connected():
            raise FailedPreconditionError(
                "this process is already part of a Ray cluster",
                hint="Call opweave.remote.disconnect() first.",
            )
        _started.close()  # The program may have left it with `ray.shutdown`.
        if address is None:
            _started.enter_context(_local_cluster())
            atexit.register(disconnect)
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
        _started.close()


def require_connection() -> None:
    check_not_forked("ray")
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
    """The host of each Ray node, spelled as in 'host:port'."""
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
def _local_cluster() -> Iterator[None]:
    """Start a cluster in a process of its own, which can clean up if this one is killed."""
    program = Path(__file__).with_name("ray_head.py")
    command, pipe = [sys.executable, "-P", str(program), str(os.getpid())], subprocess.PIPE
    with (
        _token_required(),
        subprocess.Popen(
            command,
            0,
            stdin=pipe,
            stdout=pipe,
            env=os.environ | _LOCAL_ONLY,
            start_new_session=True,
        ) as head,
    ):
        assert head.stdin and head.stdout
        try:
            if not (address := head.stdout.readline().decode().strip()):
                raise UnavailableError("Ray did not start; its own error is on standard error")
            with _on_loopback_only():
                ray().init(address, logging_level=logging.ERROR)
            yield
        finally:
            with contextlib.suppress(OSError):
                if "ray" not in lost_runtimes:  # A forked child must not end its parent's cluster.
                    head.stdin.write(b"\n")


@contextlib.contextmanager
def _token_required() -> Iterator[None]:
    """Use the token that Ray is configured with, or else a new one that is written to no file."""
    tokens = ray()._raylet.AuthenticationTokenLoader.instance()
    variables = {"RAY_AUTH_MODE": "token"}
    if not tokens.has_token(ignore_auth_mode=True):
        variables["RAY_AUTH_TOKEN"] = secrets.token_hex(32)

    def reread() -> None:
        ray()._raylet.Config.initialize("")
        tokens.reset_cache()

    try:
        with _environment(variables):
            reread()
            yield
    finally:
        if "ray" not in lost_runtimes:
            reread()


@contextlib.contextmanager
def _on_loopback_only() -> Iterator[None]:
    """Keep Ray on loopback. It reads this setting from the environment only on import."""
    constants = ray()._private.ray_constants
    was_open, constants.ENABLE_RAY_CLUSTER = constants.ENABLE_RAY_CLUSTER, False
    try:
        with _environment(_LOCAL_ONLY):
            yield
    finally:
        constants.ENABLE_RAY_CLUSTER = was_open


@contextlib.contextmanager
def _environment(variables: Mapping[str, str]) -> Iterator[None]:
    before = {name: os.environ.get(name) for name in variables}
    os.environ.update(variables)
    try:
        yield
    finally:
        for name, value in before.items():
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value
