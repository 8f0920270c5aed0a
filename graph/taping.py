"""The tapes that are recording eagerly, for code through which a value could leave one."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Sequence
from contextvars import ContextVar
from typing import TYPE_CHECKING, Protocol

from ..schemas.errors import FailedPreconditionError

if TYPE_CHECKING:
    from .tensor import Tensor


class Tape(Protocol):
    """A GradientTape's record."""

    def follows(self, tensor: Tensor) -> bool:
        """Whether it would now record an op on this tensor."""

    def record_step(self, source: Tensor, result: Tensor, back: Callable[[Tensor], Tensor]) -> None:
        """Record a step that is no op, with the function that takes its gradient back."""

    def note_unrecorded(
        self, how: str, inputs: Sequence[Tensor], outputs: Sequence[Tensor]
    ) -> None:
        """Refuse any gradient that should pass from these outputs to these inputs."""


open_tapes: list[Tape] = []
"""Those of every thread."""
own_tapes: ContextVar[tuple[Tape, ...]] = ContextVar("opweave tapes", default=())
"""Those whose `with` blocks enclose the running code."""


@contextlib.contextmanager
def opaque() -> Iterator[None]:
    """A block that may read recorded values, because its gradient does not come from its steps."""
    token = own_tapes.set(())
    try:
        yield
    finally:
        own_tapes.reset(token)


def is_recorded(tensor: Tensor) -> bool:
    return any(tape.follows(tensor) for tape in own_tapes.get())


def check_not_recorded(tensor: Tensor, reader: str) -> None:
    """Refuse to hand a value to code that a tape cannot see into."""
    if open_tapes and is_recorded(tensor):
        raise FailedPreconditionError(
            f"a tape is recording this {tensor.describe()} tensor, and no gradient would pass "
            f"through {reader}",
            hint="Use opweave.ops on it. To take it as a constant, call its numpy() first.",
        )


def note_unrecorded(how: str, inputs: Sequence[Tensor], outputs: Sequence[Tensor]) -> None:
    """Tell every tape of a step that none has recorded."""
    for tape in tuple(open_tapes):
        tape.note_unrecorded(how, inputs, outputs)
