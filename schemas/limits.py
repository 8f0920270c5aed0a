"""Adjustable limits that stop a small file from claiming unbounded memory or time."""

from __future__ import annotations

import numbers
from collections.abc import Callable

from .errors import InvalidArgumentError, ResourceExhaustedError, did_you_mean

change_listeners: list[Callable[[], None]] = []
"""They forget the plans and refusals that the old values led to."""


class Limits:
    """Assign to an attribute of `opweave.limits` to change it for the whole process."""

    __slots__ = (
        "call_depth",
        "called_nodes",
        "decompressed_bytes",
        "folded_bytes",
        "inlined_nodes",
        "node_outputs",
        "tensor_bytes",
        "text_nesting",
    )

    def __init__(self) -> None:
        self.tensor_bytes = 2 << 30
        """The size of one tensor that is expanded from far less: a constant, a Fill, an image."""
        self.decompressed_bytes = 256 << 20
        """How much larger than its file a checkpoint's index may become."""
        self.call_depth = 1000
        """How deeply function calls nest."""
        self.called_nodes = 100_000_000
        """How many nodes one call stands for, with those of every call that it is sure to make."""
        self.inlined_nodes = 1_000_000
        """How many nodes inlining adds to one plan. Further calls stay calls."""
        self.folded_bytes = 1 << 30
        """How many bytes of constants folding adds to one plan. Further nodes stay nodes."""
        self.node_outputs = 1 << 16
        """How many tensors one output argument holds, as Split's does."""
        self.text_nesting = 100
        """How deeply messages nest in a text file."""

    def __setattr__(self, name: str, value: int) -> None:
        if name not in self.__slots__:
            hint = did_you_mean(name, self.__slots__) or f"There are {', '.join(self.__slots__)}."
            raise InvalidArgumentError(f"there is no limit named {name!r}", hint=hint)
        if isinstance(value, bool) or not isinstance(value, numbers.Integral) or value < 0:
            raise InvalidArgumentError(
                f"the limit {name} must be an integer of 0 or more, not {value!r:.60}"
            )
        super().__setattr__(name, int(value))
        for listener in change_listeners:
            listener()

    def __delattr__(self, name: str) -> None:
        raise InvalidArgumentError(f"cannot remove the limit {name}: assign a larger number to it")

    def __repr__(self) -> str:
        return f"Limits({', '.join(f'{name}={getattr(self, name):_}' for name in self.__slots__)})"


limits = Limits()


def over_limit(name: str, problem: str) -> ResourceExhaustedError:
    """Make the error for exceeding a limit, which says how to raise it."""
    return ResourceExhaustedError(
        f"{problem}, above the limit of {getattr(limits, name):,}",
        hint=f"If that is intended, raise opweave.limits.{name}, "
        f"or start the command with: opweave --limit {name}=N",
    )
