"""The problems that `check` reports, and their fixes."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple, TypeAlias

from ..schemas import protos

Fix: TypeAlias = Callable[[protos.NodeDef], None]


class Problem(NamedTuple):
    """One thing that `check` finds."""

    kind: str
    """A short fixed label, such as 'device-pin'."""
    node: str | None
    """None for a problem of the whole model."""
    message: str
    remedy: str
    is_fixable: bool = False
    """Whether `fix` repairs it."""
    function: str | None = None
    """The function that the node is in."""


class Finding(NamedTuple):
    """A problem of one node, with the change to its NodeDef that fixes it, if there is one."""

    kind: str
    message: str
    remedy: str
    fix: Fix | None = None
