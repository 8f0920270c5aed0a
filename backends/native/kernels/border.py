"""Fill the margin of a padded tensor. Its interior is written by whatever computes it."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from ..emit import Type
from ..launch import Kernel, Launch, Strip
from ..memory import Array, Buffer, View, coalesce, constant, offsets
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
        if self.padded.shape[0] != self.interior.shape[0]:
            return None
        return Border(cut(self.padded), cut(self.interior), self.number)

    def launches(self, target: Target) -> list[Launch]:
        gaps, whole = self._gaps(), self.padded
        lengths = gaps[:, 1] - gaps[:, 0]
        shortest = int(lengths.min())
        lanes = min(target.lanes, 1 << (shortest.bit_length() - 1))
        kernel, strip = Kernel(target), Strip(lanes, lanes)
        filler = kernel.literal(Type(whole.dtype, lanes), self.number)
        with kernel.grid(len(gaps)) as (number,):
            gap = kernel.pointer(constant(gaps)) + number * 2
            with kernel.loop(gap[0], gap[1], lanes) as start:
                strip.store(filler, kernel.pointer(whole), start.at_most(gap[1] - lanes))
        return [kernel.launch("border", float(lengths.sum()) / lanes * 3)]

    def _gaps(self) -> Array:
        """List the (start, stop) of each stretch between the interior's contiguous runs."""
        (box,) = coalesce([self.interior])
        contiguous = box.strides[-1:] == (1,)
        outer = range(box.rank - contiguous)
        starts = box.offset + offsets(*box.axes(outer)[2:]).astype(np.int64)
        stops = starts + (box.shape[-1] if contiguous else 1)
        gaps = np.stack([np.append(0, stops), np.append(starts, self.padded.size)], axis=1)
        return gaps[gaps[:, 1] > gaps[:, 0]]
