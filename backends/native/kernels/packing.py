"""Pack the right operand of a product whose number of columns is open."""

from __future__ import annotations

from dataclasses import dataclass

from ..launch import Kernel, Launch
from ..memory import Buffer, View
from ..steps import Cut, Step
from ..target import Target
from .tiling import Tile


@dataclass(eq=False)
class Packing(Step):
    """Lay a matrix out as `tiling.packing_copies` would."""

    matrix: View  # (*batch, depth, columns)
    packed: View  # (*batch, panels, depth, the tile's width)
    tile: Tile

    def reads(self) -> set[Buffer]:
        return {self.matrix.buffer}

    def writes(self) -> set[Buffer]:
        return {self.packed.buffer}

    def divided(self, cut: Cut) -> Step | None:
        has_batch = self.matrix.rank > 3  # The axis before the depth holds the terms of a sum.
        return Packing(cut(self.matrix), cut(self.packed), self.tile) if has_batch else None

    def launches(self, target: Target) -> list[Launch]:
        kernel, matrix, (_, vectors, strip) = Kernel(target), self.matrix, self.tile
        *outer, depth, width = self.packed.shape
        with kernel.grid(*outer, vectors) as (*batch, panel, vector):
            lane = vector * strip.lanes
            column = (panel * width + lane).at_most(matrix.shape[-1] - strip.count)
            with kernel.loop(0, kernel.size(depth)) as row:
                values = strip.load(
                    kernel.locate(matrix, [*batch, row]), column, matrix.strides[-1]
                )
                (kernel.locate(self.packed, [*batch, panel, row]) + lane).store(values)
        is_dense = matrix.strides[-1] == 1
        return [kernel.launch("packing", self.packed.size // (4 if is_dense else 1))]
