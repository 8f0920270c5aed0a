"""Handles of tables, queues and other resources, in each form that their op versions use.

The newest ops pass a resource. Older ones pass a container and a name as two strings, or a ref to
those. Here the name carries the object with it, so that no registry has to keep it alive.
"""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Callable, Iterator
from typing import Any, TypeAlias, TypeVar

import numpy as np

from ...opdefs.kernels import Site
from ...opdefs.variants import deep_copy, held
from ...schemas.arrays import boxed, read_only
from ...schemas.checkpoints.shards import is_immutable
from ...schemas.dtypes import Array, resource
from ...schemas.shapes import Shape
from ..interrupts import POLL_SECONDS

T = TypeVar("T")

PAIR = Shape([2])
"""The shape of a handle made of strings. All stack and TensorArray handles have it too."""


class _Name(bytes):
    item: object


class _Ref:
    def __init__(self, strings: Array) -> None:
        self.strings = strings

    def read(self) -> Array:
        return self.strings


Handle: TypeAlias = Array | _Ref


def handle_of(item: object, site: Site, *, is_pair: bool = True) -> Any:
    """Make a handle to the object, of the type that the op's first output has."""
    dtype = site.binding.output_dtypes[0]
    if dtype is resource:
        return boxed(item).repeat(2) if is_pair else boxed(item)
    name = _Name(site.name.encode(errors="replace"))
    name.item = item
    strings = np.empty(2, object)
    strings[0], strings[1] = b"localhost", name
    return _Ref(read_only(strings)) if dtype.is_ref else strings


def behind(handle: Handle, kind: type[T]) -> T:
    """Look up the object that a handle refers to, and check that it is of this kind."""
    array = handle if isinstance(handle, np.ndarray) else handle.read()
    if array.size and type(name := array.item(-1)) is _Name:
        array = boxed(name.item)
    return held(array, kind)


def shared(site: Site, kind: type[T], create: Callable[[], T]) -> T:
    """The resource that a node's `shared_name` names, or else the node's own."""
    attrs = site.binding.attrs
    if attrs["shared_name"]:
        return site.runtime.resource(kind, attrs["container"], attrs["shared_name"], create)
    return site.runtime.state_of(site, create) if site.name else create()


def kept(value: Array) -> Array:
    """A value that may outlast its run: a copy, since the caller may change what it fed."""
    return value if is_immutable(value) else read_only(deep_copy(value))


@contextlib.contextmanager
def locked(lock: threading.RLock, site: Site) -> Iterator[None]:
    """Hold a lock whose holder may be blocked, so that waiting for it must be interruptible."""
    while not lock.acquire(timeout=POLL_SECONDS):
        site.runtime.check_running()
    try:
        yield
    finally:
        lock.release()
