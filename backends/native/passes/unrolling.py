"""Find the runs of small steps in loops, and make each one kernel that works in registers."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence

from ..kernels.control import Branch, Loop
from ..kernels.unrolled import Unrolled, extent_of, instructions_of, live_after
from ..memory import Buffer
from ..steps import Step
from ..target import Target

MAX_VECTORS = 16
"""A step over more vectors than this keeps a kernel of its own."""
_MAX_INSTRUCTIONS = 4000  # Of one kernel. LLVM's time grows faster than a block's length.


def unrolled(
    steps: Sequence[Step], live: set[Buffer], target: Target, is_in_loop: bool = False
) -> list[Step]:
    """Rewrite steps of whose results `live` are needed. Outside loops, it would not pay."""
    runs: list[list[Step]] = []
    room = 0
    for step, results in zip(steps, live_after(steps, live), strict=True):
        length = _length(step, target) if is_in_loop else None
        if length is None:
            runs.append([_with_unrolled_parts(step, results, target, is_in_loop)])
            room = -1
        elif runs and length <= room:
            runs[-1].append(step)
            room -= length
        else:
            runs.append([step])
            room = _MAX_INSTRUCTIONS - length
    result: list[Step] = []
    needed = set(live)
    for run in reversed(runs):
        step = run[0]
        if is_in_loop and _length(step, target) is not None:
            step = Unrolled(run, set(needed))
            step.origin = run[0].origin
        needed |= step.reads()
        result.append(step)
    return result[::-1]


def _length(step: Step, target: Target) -> int | None:
    """The instructions that it takes to unroll a step, if that is worth doing."""
    if extent_of(step) > MAX_VECTORS * target.lanes:
        return None
    length = instructions_of(step, target)
    return length if length <= _MAX_INSTRUCTIONS else None


def _with_unrolled_parts(step: Step, live: set[Buffer], target: Target, is_in_loop: bool) -> Step:
    changed = step
    if isinstance(step, Branch):
        arms = [unrolled(arm, live, target, is_in_loop) for arm in step.arms]
        changed = dataclasses.replace(step, arms=arms)
    elif isinstance(step, Loop):
        body = unrolled(step.body, {*live, *step.state, *step.cursors}, target, is_in_loop=True)
        if len(body) == 1 and isinstance(body[0], Unrolled) and body[0].proceed is None:
            changed = dataclasses.replace(body[0], proceed=step.proceed)
        else:
            changed = dataclasses.replace(step, body=body)
    changed.origin = step.origin
    return changed
