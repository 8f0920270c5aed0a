"""The dispatch point of every op call, which passes it to the current handler."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any, Protocol, TypeAlias

from ..opdefs.binding import Binding
from ..schemas.arguments import SYMPTOMS, refuse_wrong_argument
from ..schemas.attrs import Attrs
from ..schemas.concurrency import Lock
from ..schemas.errors import InvalidArgumentError
from ..schemas.providers import provider
from ..schemas.public import public

if TYPE_CHECKING:
    from .library import Definition
    from .tensor import Tensor

OpType: TypeAlias = "str | Definition"


@public("outputs")
class Applied(Protocol):
    """An op that was built or run."""

    @property
    def binding(self) -> Binding: ...

    @property
    def inputs(self) -> Sequence[Tensor]: ...

    @property
    def outputs(self) -> Sequence[Tensor]:
        """Its results, with the members of any list among the others."""


class Handler(Protocol):
    """A graph, a function being traced, an eager context, or a recorder in front of one."""

    @property
    def destination(self) -> Handler:
        """The graph or context in which ops end up: the handler itself, unless it is a recorder."""

    def apply(
        self, op_type: OpType, inputs: Sequence[Any], attrs: Attrs | None, name: str | None
    ) -> Applied: ...


_handler: ContextVar[Handler] = ContextVar("opweave handler")
_default_handler: Handler | None = None
_lock = Lock()


def apply(
    op_type: OpType, inputs: Sequence[Any], attrs: Attrs | None = None, name: str | None = None
) -> Applied:
    """Build or run an op, or a call to a function of the graph or context, given its name.

    `inputs` has an entry for each of the op's input arguments: a tensor or anything convertible
    to one, or a list of those for a list argument.
    """
    handler = _handler.get(_default_handler) or default_handler()
    try:
        return handler.apply(op_type, inputs, attrs, name)
    except SYMPTOMS as symptom:  # The decorator would add a call to every op.
        if not (isinstance(op_type, str) or hasattr(op_type, "spec")):
            raise InvalidArgumentError(f"apply needs an op's name, not {op_type!r:.60}") from None
        refuse_wrong_argument(symptom, apply, op_type, inputs, attrs, name)
        raise


def call(op_type: str, /, *inputs: Any, name: str | None = None, **attrs: Any) -> Tensor:
    """Apply an op and return its first output."""
    return apply(op_type, inputs, attrs, name).outputs[0]


def current_handler() -> Handler:
    return _handler.get(_default_handler) or default_handler()


def is_intercepted() -> bool:
    """Whether a trace, a tape or a transform sees the ops. Asking makes no default context."""
    handler = _handler.get(None)
    return handler is not None and (
        handler.destination is not handler or getattr(handler, "is_tracing", False)
    )


def default_handler() -> Handler:
    """The handler for ops outside any graph or trace. It is made on first use."""
    global _default_handler
    with _lock:
        _default_handler = _default_handler or provider("default_context")()
    return _default_handler


@contextlib.contextmanager
def handled_by(handler: Handler) -> Iterator[None]:
    token = _handler.set(handler)
    try:
        yield
    finally:
        _handler.reset(token)
