"""Every op that is known by name: TensorFlow's catalogue, and those that users register."""

from __future__ import annotations

import pkgutil
import weakref
from collections.abc import Callable
from typing import Any, TypeVar

from ..schemas import protos
from ..schemas.arguments import explains_arguments
from ..schemas.concurrency import Lock, once
from ..schemas.errors import AlreadyExistsError, NotFoundError, did_you_mean
from ..schemas.messages import as_message
from .spec import OpSpec

T = TypeVar("T")

_specs: dict[str, OpSpec] = {}
_waiting: dict[str, weakref.WeakKeyDictionary[Any, Callable[[Any], None]]] = {}
_lock = Lock()


@once
def _op_defs() -> dict[str, protos.OpDef]:
    data = pkgutil.get_data(__package__, "catalogue.binpb")
    return {op.name: op for op in as_message(protos.OpList, data).op}


def find_spec(op_type: str) -> OpSpec | None:
    spec = _specs.get(op_type)
    if spec is None and op_type in _op_defs():
        spec = _specs.setdefault(op_type, OpSpec(_op_defs()[op_type]))
    return spec


def get_spec(op_type: str) -> OpSpec:
    spec = _specs.get(op_type) or find_spec(op_type)
    if spec is None:
        raise unknown_op(op_type)
    return spec


def unknown_op(op_type: str) -> NotFoundError:
    advice = "A custom op is defined with opweave.register_op and register_kernel."
    return NotFoundError(
        f"there is no op or function named {op_type!r}",
        hint=lambda: f"{did_you_mean(op_type, _op_defs())} {advice}".strip(),
    )


def add_spec(spec: OpSpec) -> None:
    with _lock:
        if spec.name in _op_defs():
            raise AlreadyExistsError(f"an op named {spec.name!r} is already registered")
        _op_defs()[spec.name] = spec.op_def
        _specs[spec.name] = spec


def when_registered(op_type: str, owner: T, callback: Callable[[T], None]) -> None:
    """Call `callback(owner)` if this unknown op is registered while `owner` is still alive."""
    with _lock:
        _waiting.setdefault(op_type, weakref.WeakKeyDictionary())[owner] = callback


def announce(op_type: str) -> None:
    """Run the callbacks that wait for an op to be registered."""
    with _lock:
        waiting = list(_waiting.pop(op_type, weakref.WeakKeyDictionary()).items())
    for owner, callback in waiting:
        callback(owner)


def list_ops() -> list[str]:
    """The names of all registered ops."""
    return list(_op_defs())


@explains_arguments
def get_op_def(op_type: str) -> protos.OpDef:
    """A copy of a registered op's signature."""
    return as_message(protos.OpDef, get_spec(op_type).op_def)
