"""Loops and branches, as jumps in the program."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass

from ..emit import Variable
from ..launch import Kernel, Launch
from ..memory import Buffer, View
from ..sizes import estimate, maximum
from ..steps import Step, launches_of, prune
from ..target import Target
from .dynamic import DynamicCopy
from .elementwise import Map
from .in_place import InPlaceMap
from .indexed import IndexedCopy
from .scatter import Scatter

_Inlined = Map | IndexedCopy | DynamicCopy | InPlaceMap | Scatter

_MAX_INLINED_CYCLES = 2000
_MAX_INLINED_STEPS = 16
_CYCLES_PER_BURST = 1_000_000  # Then the driver gets a turn, to see whether it should stop.


def _jump(target: Target, selector: View, unless: int, distance: int) -> Launch:
    kernel = Kernel(target)
    kernel.finish(kernel.index(kernel.pointer(selector).load()).differs(kernel.size(unless)))
    return dataclasses.replace(kernel.launch("jump", 10), jump=distance)


@dataclass(eq=False)
class Loop(Step):
    """Run `body` for as long as `proceed`, which it updates, is true."""

    proceed: View
    body: list[Step]
    state: set[Buffer]  # What one turn hands to the next.

    def reads(self) -> set[Buffer]:
        return self.state.union(*(step.reads() for step in self.body))

    def writes(self) -> set[Buffer]:
        return self.state.union(*(step.writes() for step in self.body))

    def keep_only(self, needed: set[Buffer]) -> bool:
        self.body = prune(self.body, set(self.state))
        return True

    def launches(self, target: Target) -> list[Launch]:
        small = [step for step in self.body if isinstance(step, _Inlined)]
        cycles = sum(step.cycles(target) for step in small)
        is_short = len(self.body) == len(small) <= _MAX_INLINED_STEPS
        if is_short and estimate(cycles) <= _MAX_INLINED_CYCLES:
            turn = [self._as_one_kernel(Kernel(target), small, cycles)]
        else:
            # What one turn read last is what the next is likeliest to find in the cache.
            turn = [dataclasses.replace(x, alternates=True) for x in launches_of(self.body, target)]
            turn.append(_jump(target, self.proceed, 0, -len(turn) - 1))
        return [_jump(target, self.proceed, 1, len(turn)), *turn]

    def _as_one_kernel(self, kernel: Kernel, steps: Sequence[_Inlined], cycles: int) -> Launch:
        """Compile a loop as one kernel, which runs a batch of iterations on each call."""
        kernel.runs_alone = True
        turns = Variable(kernel.size(maximum(_CYCLES_PER_BURST // (cycles + 1), 1)))
        with kernel.repeat() as leave_if:
            for step in steps:
                step.emit(kernel)
            proceed = kernel.pointer(self.proceed).load()
            turns.set(turns.get() - 1)
            leave_if(~proceed | turns.get().equals(0))
        kernel.finish(proceed)
        return dataclasses.replace(kernel.launch("loop", _CYCLES_PER_BURST), jump=-1)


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
            launches += [_jump(target, self.selector, number, len(inside)), *inside]
        return launches
