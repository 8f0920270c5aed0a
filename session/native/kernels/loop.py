"""A while loop, as jumps in the program."""

from __future__ import annotations

import dataclasses
from dataclasses import dataclass

from ..launch import Kernel, Launch
from ..memory import Buffer, View
from ..steps import Step, prune
from ..target import Target


@dataclass(eq=False)
class Loop(Step):
    """Run `test`, then `body` and `test` again for as long as `proceed` is true."""

    test: list[Step]
    proceed: View
    body: list[Step]
    state: set[Buffer]  # What one turn hands to the next.

    def reads(self) -> set[Buffer]:
        steps = (*self.test, *self.body)
        return self.state.union([self.proceed.buffer], *(step.reads() for step in steps))

    def writes(self) -> set[Buffer]:
        return self.state.union(*(step.writes() for step in (*self.test, *self.body)))

    def keep_only(self, needed: set[Buffer]) -> bool:
        inside = self.state | {self.proceed.buffer}
        self.body = prune(self.body, inside)
        self.test = prune(self.test, inside)
        return True

    def launches(self, target: Target) -> list[Launch]:
        test = [launch for step in self.test for launch in step.launches(target)]
        body = [launch for step in self.body for launch in step.launches(target)]
        turn = len(body) + len(test) + 1
        skip, again = self._jump(target, turn, when=False), self._jump(target, -turn, when=True)
        return [*test, skip, *body, *test, again]

    def _jump(self, target: Target, distance: int, when: bool) -> Launch:
        kernel = Kernel(target)
        proceed = kernel.pointer(self.proceed).load()
        kernel.finish(proceed if when else ~proceed)
        return dataclasses.replace(kernel.launch("loop", 10), jump=distance)
