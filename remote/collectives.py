"""Collective ops across tasks. All members of one client's meet on one of its workers."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping
from typing import Any

from .link import Link


def gather_collectives(links: Mapping[str, Link]) -> Callable[..., list[Any]] | None:
    """Make the first worker the meeting place, and give the client's own way there."""
    if not links:
        return None
    first = next(iter(links.values()))
    for link in links.values():
        link.meeting_place = first.peer
    return functools.partial(first.perform, "meet")
