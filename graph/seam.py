"""The one crossing that every op call makes, to whichever handler gives it meaning."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any, Protocol, TypeAlias

from ..opdefs.binding import Binding
from ..schemas.attrs import Attrs

if TYPE_CHECKING:
    from .library import Definition
    from .tensor import Tensor

OpType: TypeAlias = "str | Definition"


class Applied(Protocol):
    """An op that was built or run."""

    @property
    def binding(self) -> Binding: ...

    @property
    def outputs(self) -> Sequence[Tensor]: ...


class Handler(Protocol):
    """A graph, a function being traced, or an eager context."""

    def apply(
        self, op_type: OpType, inputs: Sequence[Any], attrs: Attrs | None, name: str | None
    ) -> Applied: ...


_handler: ContextVar[Handler] = ContextVar("opweave handler")
_default_handler: Handler


def apply(
    op_type: OpType, inputs: Sequence[Any], attrs: Attrs | None = None, name: str | None = None
) -> Applied:
    """Build or run an op, or a call to a function.

    `inputs` has an entry for each of the op's input arguments: a tensor or anything convertible
    to one, or a list of those for a list argument.
    """
    return _handler.get(_default_handler).apply(op_type, inputs, attrs, name)


def call(op_type: str, /, *inputs: Any, name: str | None = None, **attrs: Any) -> Tensor:
    """Apply an op and return its first output."""
    return apply(op_type, inputs, attrs, name).outputs[0]


def current_handler() -> Handler:
    return _handler.get(_default_handler)


def set_default_handler(handler: Handler) -> None:
    """Choose what handles ops outside any graph or trace."""
    global _default_handler
    _default_handler = handler


@contextlib.contextmanager
def handled_by(handler: Handler) -> Iterator[None]:
    token = _handler.set(handler)
    try:
        yield
    finally:
        _handler.reset(token)
