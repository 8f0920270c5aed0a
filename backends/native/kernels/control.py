"""Loops and branches, as jumps in the program."""

from __future__ import annotations

import dataclasses
from dataclasses import dataclass

from ..launch import Kernel, Launch
from ..memory import Buffer, View
from ..repetition import at_cursors
from ..steps import Step, launches_of, prune
from ..target import Target


def jump(target: Target, selector: View, unless: int, distance: int) -> Launch:
    """Skip so many launches, unless a scalar has this value."""
    kernel = Kernel(target)
    kernel.finish(kernel.index(kernel.pointer(selector).load()).differs(kernel.size(unless)))
    return dataclasses.replace(kernel.launch("jump", 10), jump=distance)


@dataclass(eq=False)
class Loop(Step):
    """Run `body` for as long as `proceed`, which it updates, is true."""

    proceed: View
    body: list[Step]
    state: set[Buffer]  # What one turn hands to the next.
    cursors: dict[Buffer, int] = dataclasses.field(default_factory=dict)  # See `row_cursors.py`.

    def reads(self) -> set[Buffer]:
        return self.state.union(*(step.reads() for step in self.body))

    def writes(self) -> set[Buffer]:
        return self.state.union(*(step.writes() for step in self.body))

    def keep_only(self, needed: set[Buffer]) -> bool:
        self.body = prune(self.body, needed | self.state)
        return True

    def launches(self, target: Target) -> list[Launch]:
        # What one turn read last is what the next is likeliest to find in the cache.
        turn = at_cursors(launches_of(self.body, target), self.cursors)
        turn = [dataclasses.replace(launch, alternates=True) for launch in turn]
        turn.append(jump(target, self.proceed, 0, -len(turn) - 1))
        return [jump(target, self.proceed, 1, len(turn)), *turn]


@dataclass(eq=False)
class Branch(Step):
    """Run the arm whose number is in `selector`."""

    selector: View
    arms: list[list[Step]]

    def reads(self) -> set[Buffer]:
        return {self.selector.buffer}.union(*(step.reads() for arm in self.arms for step in arm))

    def writes(self) -> set[Buffer]:
        return set[Buffer]().union(*(step.writes() for arm in self.arms for step in arm))

    def keep_only(self, needed: set[Buffer]) -> bool:
        self.arms = [prune(arm, set(needed)) for arm in self.arms]
        return any(self.arms)

    def launches(self, target: Target) -> list[Launch]:
        launches = []
        for number, arm in enumerate(self.arms):
            inside = launches_of(arm, target)
            launches += [jump(target, self.selector, number, len(inside)), *inside]
        return launches
