"""Collective ops across tasks. One worker hosts the rendezvous for all of a client's."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping
from typing import Any

from .connection import Connection


def set_rendezvous_host(connections: Mapping[str, Connection]) -> Callable[..., list[Any]] | None:
    """Make the first worker the rendezvous host, and return the client's function to join it."""
    if not connections:
        return None
    first = next(iter(connections.values()))
    for connection in connections.values():
        connection.rendezvous_host = first.peer
    return functools.partial(first.perform, "meet")
