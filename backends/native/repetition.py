"""Launches that are repeated a number of times which may be an open size."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping, Sequence

from .launch import FIRST_CURSOR, Kernel, Launch
from .memory import Buffer, View, itemsize
from .target import Target


def repeated(
    launches: Sequence[Launch],
    count: int,
    counter: int,
    target: Target,
    shifts: Mapping[Buffer, int] | None = None,
) -> list[Launch]:
    """Run launches `count` times. In each turn, the views of some buffers move by their `shifts`.

    `counter` is the word of the frame that has the turn. Only the outermost repetition may shift.
    """
    if count == 1:
        return list(launches)
    moving = {buffer: shift for buffer, shift in (shifts or {}).items() if shift != 0}
    cursors = {buffer: cursor for cursor, buffer in enumerate(moving, FIRST_CURSOR)}

    def start_turn(is_later: bool) -> Launch:
        kernel = Kernel(target)
        turn = (kernel.frame[counter] + 1) * kernel.size(int(is_later))
        (kernel.frame + counter).store(turn)
        for buffer, shift in moving.items():
            start = kernel.address(View(buffer, 0, (), ()))
            step = kernel.size(shift * itemsize(buffer.dtype))
            (kernel.frame + cursors[buffer]).store(start + turn * step)
        kernel.finish(turn < kernel.size(count))
        jump = -len(launches) - 1 if is_later else 0
        return dataclasses.replace(kernel.launch("jump", 10), jump=jump)

    return [start_turn(False), *at_cursors(launches, cursors), start_turn(True)]


def at_cursors(launches: Sequence[Launch], cursors: Mapping[Buffer, int]) -> list[Launch]:
    """Address some buffers from these words of the frame."""

    def words(argument: int | View) -> Sequence[int | View]:
        if isinstance(argument, View) and argument.buffer in cursors:
            return cursors[argument.buffer], argument.offset * itemsize(argument.dtype)
        return (argument,)

    return [
        dataclasses.replace(launch, arguments=[y for x in launch.arguments for y in words(x)])
        for launch in launches
    ]
