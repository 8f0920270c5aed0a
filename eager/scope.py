"""Thread-local `device` and `options` blocks for eager ops."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Iterator
from contextvars import ContextVar, Token
from typing import Any, Literal, NamedTuple, TypeAlias, get_args

from ..graph.graph import Graph
from ..graph.seam import current_handler
from ..schemas.devices import parse_device
from ..schemas.errors import CancelledError, InvalidArgumentError
from .cancellation import Cancellation
from .devices.protocol import Device
from .executor import Executor

Policy: TypeAlias = Literal["explicit", "warn", "silent", "silent_for_int32"]
"""What happens to an input that is on another device than its op."""


class Scope(NamedTuple):
    device: str = ""
    executor: Executor | None = None
    placement_policy: Policy | None = None
    cancellations: tuple[Cancellation, ...] = ()


NO_SCOPE = Scope()
current_scope = ContextVar("opweave scope", default=NO_SCOPE)


@contextlib.contextmanager
def device(name: str | Device | None) -> Iterator[None]:
    """Place the ops inside on a device: eagerly, in a trace or in a graph.

    A partial name, such as 'CPU:1' or '/task:2', is completed by the enclosing blocks. None
    withdraws their request.
    """
    graph = current_handler().destination
    if isinstance(graph, Graph):
        with graph.device(None if name is None else merged("", device_name(name))):
            yield
        return
    outer = current_scope.get()
    token = _enter(Scope("" if name is None else merged(outer[0], device_name(name)), *outer[1:]))
    try:
        yield
    finally:
        current_scope.reset(token)


def options(
    *,
    executor: Executor | None = None,
    placement_policy: Policy | None = None,
    cancellation: Cancellation | None = None,
) -> contextlib.AbstractContextManager[None]:
    """Override the context's defaults for this thread's ops, inside a `with` block.

    Ops are tied to the cancellations of all the enclosing blocks.
    """
    for value, kind in ((executor, Executor), (cancellation, Cancellation)):
        if value is not None and not isinstance(value, kind):
            raise InvalidArgumentError(f"expected opweave.eager.{kind.__name__}, not {value!r:.60}")
    outer = current_scope.get()
    return changed(
        executor=executor or outer.executor,
        placement_policy=as_policy(placement_policy)
        if placement_policy
        else outer.placement_policy,
        cancellations=outer.cancellations + ((cancellation,) if cancellation else ()),
    )


@contextlib.contextmanager
def changed(**fields: Any) -> Iterator[None]:
    token = _enter(current_scope.get()._replace(**fields))
    try:
        yield
    finally:
        current_scope.reset(token)


def _enter(scope: Scope) -> Token[Scope]:
    return current_scope.set(NO_SCOPE if scope == NO_SCOPE else scope)


def check_cancellations() -> None:
    """Raise if an enclosing block is cancelled. It serves waits that belong to no op."""
    if any(x.is_cancelled for x in current_scope.get().cancellations):
        raise CancelledError("the wait was cancelled")


def as_policy(policy: Any) -> Policy:
    if policy not in get_args(Policy):
        choices = ", ".join(map(repr, get_args(Policy)))
        raise InvalidArgumentError(f"a placement policy is one of {choices}, not {policy!r:.60}")
    return policy


def device_name(device: str | Device) -> str:
    name = device.name if isinstance(device, Device) else device
    if not isinstance(name, str):
        raise InvalidArgumentError(f"expected a device or its name, not {name!r:.60}")
    parse_device(name)
    return name


@functools.lru_cache(maxsize=1024)
def merged(outer: str, inner: str) -> str:
    return str(parse_device(outer).overridden_by(parse_device(inner)))
