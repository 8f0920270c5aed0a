"""Fill the margin of a padded tensor. Its interior is written by whatever computes it."""

from __future__ import annotations

from dataclasses import dataclass

from ..emit import Type, Value
from ..launch import Kernel, Launch
from ..memory import Buffer, View, coalesce
from ..sizes import any_open
from ..steps import Cut, Step
from ..target import Target


@dataclass(eq=False)
class Border(Step):
    """Set every element of `padded`, which is row-major, that is outside the box `interior`."""

    padded: View
    interior: View
    number: float

    def reads(self) -> set[Buffer]:
        return set()

    def writes(self) -> set[Buffer]:
        return {self.interior.buffer}

    def divided(self, cut: Cut) -> Step | None:
        leading = [(x.shape[:1], x.strides[:1]) for x in (self.padded, self.interior)]
        if not self.interior.rank or leading[0] != leading[1]:  # A slice may have dropped axes.
            return None
        return Border(cut(self.padded), cut(self.interior), self.number)

    def launches(self, target: Target) -> list[Launch]:
        # The gaps are the stretches before, between and after the interior's contiguous runs.
        (box,) = coalesce([self.interior])
        contiguous = box.strides[-1:] == (1,)
        runs, length = box.axes(range(box.rank - contiguous)), box.shape[-1] if contiguous else 1
        kernel, lanes = Kernel(target), target.lanes
        filler = kernel.literal(Type(box.dtype, lanes), self.number)
        # Many short runs, as in a column's gradient, count as one, whose own gaps come after.
        pitch, count, own = 0, 1, length
        if runs.rank and not any_open((length, runs.strides[-1])) and runs.strides[-1] <= lanes:
            pitch, count, runs = runs.strides[-1], runs.shape[-1], runs.axes(range(runs.rank - 1))
            length += (count - 1) * pitch

        def start_of(run: Value) -> Value:
            position = zip(kernel.unravel(run, runs.shape), runs.strides, strict=True)
            first = kernel.size(runs.offset - self.padded.offset)
            return sum((index * kernel.size(stride) for index, stride in position), first)

        with kernel.grid(runs.size + 1) as (gap,):
            whole = kernel.pointer(self.padded)
            start = (gap > 0).choose(start_of((gap - 1).at_least(0)) + kernel.size(length), 0)
            is_last = gap.equals(kernel.size(runs.size))
            stop = is_last.choose(kernel.size(self.padded.size), start_of(gap))
            with kernel.when(stop - start >= lanes), kernel.loop(start, stop, lanes) as at:
                (whole + at.at_most(stop - lanes)).store(filler)
            is_short = (start < stop) & (stop - start < lanes)
            with kernel.when(is_short), kernel.loop(start, stop) as at:
                (whole + at).store(filler.lane(0))
            if pitch > own:
                spacer = kernel.literal(Type(box.dtype, pitch - own), self.number)
                first, end = stop + own, stop + kernel.size(length)
                with kernel.when(~is_last & (first < end)), kernel.loop(first, end, pitch) as at:
                    (whole + at).store(spacer)
        return [kernel.launch("border", (self.padded.size - box.size) * 3 // lanes)]
