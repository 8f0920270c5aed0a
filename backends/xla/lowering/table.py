"""The table of lowerings.

A lowering is called as the op's kernel is, after the same shape rule, and with half and bfloat16
widened where the kernel's are. One that names the keyword `tracer` gets the Tracer. One for an op
with functions gets flat inputs, and the keywords `tracer` and `op`.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

from ....opdefs.calling import keywords_of

F = TypeVar("F", bound=Callable[..., Any])


class Lowering(NamedTuple):
    function: Callable[..., Any] | None
    """None where the op's kernel serves."""
    takes_any_type: bool = False
    """Variables, lists and constant strings too."""
    takes_sizes: bool = False
    """Whether every input may be symbolic sizes, and not just those that the shape rule reads."""

    @property
    def has_checks(self) -> bool:
        return self.function is not None and "tracer" in (keywords_of(self.function) or ())


LOWERINGS: dict[str, Lowering] = {}


def lowering(*op_types: str, any_type: bool = False, sizes: bool = False) -> Callable[[F], F]:
    def register(function: F) -> F:
        LOWERINGS.update(dict.fromkeys(op_types, Lowering(function, any_type, sizes)))
        return function

    return register


def by_kernel(*op_types: str, any_type: bool = False) -> None:
    """Lower these ops by running their kernels on stand-ins. A `lowering` takes precedence."""
    for op_type in op_types:
        LOWERINGS.setdefault(op_type, Lowering(None, any_type))
