"""Winograd's transform of weights that change from run to run."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from ..emit import Value
from ..launch import Kernel, Launch
from ..memory import Buffer, View
from ..sizes import ceil_div
from ..steps import Step
from ..target import Target
from .tiling import Tile
from .winograd import Scheme, along_both_axes

_ITEM_CHANNELS = 16


@dataclass(eq=False)
class WeightTransform(Step):
    """Evaluate each filter at the scheme's points, and pack the results for a product."""

    weights: View  # (3, 3, channels, filters), row-major
    packed: View  # (points squared, panels, channels, the tile's width)
    scheme: Scheme
    tile: Tile

    def reads(self) -> set[Buffer]:
        return {self.weights.buffer}

    def writes(self) -> set[Buffer]:
        return {self.packed.buffer}

    def launches(self, target: Target) -> list[Launch]:
        kernel, weights, packed, strip = Kernel(target), self.weights, self.packed, self.tile.strip
        _, panels, channels, width = packed.shape
        with (
            kernel.flushing_subnormals(),
            kernel.grid(panels, ceil_div(channels, _ITEM_CHANNELS)) as (panel, block),
            kernel.block(block, _ITEM_CHANNELS, channels) as channel,
            kernel.loop(0, width, strip.lanes) as lane,
        ):
            column = (panel * width + lane).at_most(kernel.size(weights.shape[3] - strip.count))
            source = kernel.locate(weights.axes([2]), [channel]) + column
            pitch = kernel.size(weights.strides[1])
            taps = [[strip.load(source, pitch * (3 * i + j)) for i in range(3)] for j in range(3)]
            result = kernel.locate(packed.axes([1, 2]), [panel, channel]) + lane
            step = kernel.size(packed.strides[0])
            for row in along_both_axes(self._evaluated, taps):
                for value in row:
                    result.store(value)
                    result += step
        return [kernel.launch("winograd weights", packed.size * 3 // strip.lanes)]

    def _evaluated(self, taps: Sequence[Value]) -> Sequence[Value]:
        low, middle, high = taps
        values = [
            high.times_plus(point**2, middle.times_plus(point, low)) * scale
            for point, scale in self.scheme.points
        ]
        return [*values, high]
