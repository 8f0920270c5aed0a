"""Assertions, which leave the run to numpy when they fail."""

from __future__ import annotations

from dataclasses import dataclass

from ..launch import Kernel, Launch
from ..memory import Buffer, View
from ..steps import Step
from ..target import Target


@dataclass(eq=False)
class Check(Step):
    condition: View  # A bool scalar.

    def reads(self) -> set[Buffer]:
        return {self.condition.buffer}

    def writes(self) -> set[Buffer]:
        return set()

    def keep_only(self, needed: set[Buffer]) -> bool:
        return True

    def launches(self, target: Target) -> list[Launch]:
        kernel = Kernel(target)
        kernel.require(kernel.pointer(self.condition).load())
        return [kernel.launch("assert", 10)]
