"""The state that the kernels of one Session or eager context share.

A resource tensor is a scalar that holds the resource itself, so a handle works wherever it is
passed, and an unnamed resource lives as long as its handles. A ref tensor is an object with a
`read()` method, which is called wherever the ref feeds a plain input.
"""

from __future__ import annotations

import copy
from collections.abc import Callable, Hashable, Sequence
from typing import TYPE_CHECKING, Any, Protocol, TypeAlias, TypeVar

from ..function.variable import ANONYMOUS
from ..opdefs.binding import Binding
from ..opdefs.kernels import Site
from ..schemas.attrs import FunctionRef
from ..schemas.concurrency import Condition, Lock
from ..schemas.devices import LOCAL_CPU
from ..schemas.dtypes import Array
from ..schemas.errors import CancelledError
from .access import FileAccess
from .interrupts import POLL_SECONDS, check_interrupt

if TYPE_CHECKING:
    from .rendezvous import Rendezvous

T = TypeVar("T")
Function: TypeAlias = Callable[..., Sequence[Array]]


class Caller(Protocol):
    """The protocol through which kernels call functions."""

    def prepare(self, function: FunctionRef, *, may_be_dead: bool = False) -> Function:
        """A callable from flat inputs to flat outputs."""

    def compile_loop(
        self, loop: Binding, values: Sequence[Array], deliver: Callable[[Function | None], None]
    ) -> None:
        """Deliver, perhaps later, a faster function for the rest of a While, or else None."""


class Resources:
    """A resource manager: each resource is created on first use, and kept under its key."""

    def __init__(self) -> None:
        self._items: dict[Hashable, Any] = {}
        self._lock = Lock()

    def get(self, key: Any, create: Callable[[], T]) -> T:
        with self._lock:
            if key not in self._items:
                self._items[key] = create()
            return self._items[key]

    def values(self) -> list[Any]:
        return list(self._items.values())


class Runtime:
    def __init__(self, functions: Caller, files: FileAccess) -> None:
        self.functions = functions
        self.files = files
        self.device = LOCAL_CPU
        self.rendezvous: Rendezvous | None = None
        """Shared by the devices of a context."""
        self.resources = Resources()
        """The named resources. The clients of a worker may share them."""
        self._node_state = Resources()
        self.planned_bytes = 0
        """Roughly how many bytes the constants and buffers of its plans take."""
        self._is_closed = False

    @property
    def is_eager(self) -> bool:
        """Whether it is an eager context's, as opposed to a Session's."""
        return self.rendezvous is not None

    def with_functions(self, functions: Caller) -> Runtime:
        """The same state, for kernels whose calls are to be planned in another way."""
        other = copy.copy(self)
        other.functions, other.check_running = functions, self.check_running  # type: ignore[method-assign]
        return other

    def resource(self, kind: type[T], container: str, name: str, create: Callable[[], T]) -> T:
        """The resource of this kind and name, made on first use."""
        if name == ANONYMOUS:
            return create()
        return self.resources.get((kind, container, name), create)

    def state_of(self, site: Site, create: Callable[[], T]) -> T:
        """A node's private state, which lasts across runs and plans."""
        return self._node_state.get((site.lineage, site.binding.key), create)

    def held_bytes(self) -> int:
        """Roughly how many bytes its plans and its named variables take."""
        values = [getattr(resource, "value", None) for resource in self.resources.values()]
        return self.planned_bytes + sum(getattr(value, "nbytes", 0) for value in values)

    def check_running(self) -> None:
        """Raise if the run has timed out or been cancelled, or its Session has been closed."""
        check_interrupt()
        if self._is_closed:
            raise CancelledError(f"the {'Context' if self.is_eager else 'Session'} was closed")

    def wait_until(self, condition: Condition, is_ready: Callable[[], object]) -> None:
        """`Condition.wait_for`, for as long as `check_running` allows."""
        while not condition.wait_for(is_ready, POLL_SECONDS):
            self.check_running()

    def clear(self) -> None:
        """Free the state, and end the runs that wait for it."""
        self._is_closed, self.planned_bytes = True, 0
        self.resources, self._node_state = Resources(), Resources()
