"""A step that returns to Python, which runs one op's numpy kernel and resumes the program."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass, field

from ....graph.operation import Operation
from ....opdefs.kernels import is_pure
from ..launch import CALLING_OUT, DECLINED, Kernel, Launch
from ..memory import Array, Buffer, View, allocate
from ..steps import Step
from ..target import Target


@dataclass(eq=False)
class Foreign:
    """A value that only Python holds: a string, a handle, or a tensor of unknown shape, say."""

    dims: tuple[int | None, ...] | None
    constant: Array | None = None
    position: int | None = None  # Among the region's inputs, if it is one.
    buffer: Buffer = field(default_factory=lambda: Buffer("uint8", 1))
    """It has no memory, and only shows which steps depend on which."""


@dataclass(eq=False)
class CallOut(Step):
    op: Operation
    inputs: Sequence[View | Foreign]
    outputs: Sequence[View | Foreign]
    reason: str
    only_if: View | None = None  # With this bool, it replaces results that are already there.
    has_sure_shapes: bool = False  # Whether the kernel cannot give results of other shapes.

    def __post_init__(self) -> None:
        self.has_effects = not is_pure(self.op.binding)
        self.effects = allocate("uint8", ())
        """It stands for whatever the op's effects change."""

    def views(self) -> list[View]:
        """The launch passes these after `only_if`, each with its shape and strides."""
        return [x for x in (*self.inputs, *self.outputs) if isinstance(x, View)]

    def reads(self) -> set[Buffer]:
        replaced = [self.only_if, *self.outputs] if self.only_if else []
        return {x.buffer for x in (*self.inputs, *replaced)}

    def writes(self) -> set[Buffer]:
        return {x.buffer for x in (*self.outputs, *[self.effects] * self.has_effects)}

    def keep_only(self, needed: set[Buffer]) -> bool:
        return self.has_effects or super().keep_only(needed)

    def launches(self, target: Target) -> list[Launch]:
        kernel = Kernel(target)
        is_wanted = kernel.pointer(self.only_if).load() if self.only_if else kernel.index(0) < 1
        with kernel.when(is_wanted):
            (kernel.frame + DECLINED).store(kernel.index(CALLING_OUT))
        launch = kernel.launch("numpy", 10)
        described: list[int | View] = []
        for view in self.views():
            described += [view, *view.shape, *view.strides]
        return [
            dataclasses.replace(
                launch,
                arguments=[*launch.arguments, *described],
                call_out=self,
                may_decline=not (self.has_effects and self.has_sure_shapes),
            )
        ]
