"""Bilinear interpolation of an image, between the pixels that two tables name."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

from ..emit import Value
from ..launch import Kernel, Launch, Strip
from ..memory import Buffer, View
from ..sizes import ceil_div
from ..steps import Step
from ..target import Target


class Neighbours(NamedTuple):
    """For each new position along an axis, the old ones on either side, and how far it is along."""

    indices: View  # (2, count). They come from sizes, and so are in range.
    fractions: View  # (count,)

    def at(self, kernel: Kernel, position: Value, lanes: int) -> tuple[list[Value], Value]:
        sides = [kernel.locate(self.indices.item(0, side), [position]).load() for side in (0, 1)]
        fraction = kernel.locate(self.fractions, [position]).load()
        return list(map(kernel.index, sides)), fraction.splat(lanes)


def _blend(low: Value, high: Value, fraction: Value) -> Value:
    return (high - low) * fraction + low


@dataclass(eq=False)
class Interpolation(Step):
    """Blends along the width and then the height, and so rounds as TensorFlow does."""

    image: View
    rows: Neighbours
    columns: Neighbours
    result: View

    def reads(self) -> set[Buffer]:
        return {view.buffer for view in (self.image, *self.rows, *self.columns)}

    def writes(self) -> set[Buffer]:
        return {self.result.buffer}

    def launches(self, target: Target) -> list[Launch]:
        kernel, image, result = Kernel(target), self.image, self.result
        batch, height, width, channels = result.shape
        strip = Strip.covering(channels, target.lanes)
        with kernel.grid(batch, height) as (number, y):
            rows, down = self.rows.at(kernel, y, strip.lanes)
            with kernel.loop(0, kernel.size(width)) as x:
                columns, across = self.columns.at(kernel, x, strip.lanes)
                corners = [kernel.locate(image, [number, i, j]) for i in rows for j in columns]
                pixel = kernel.locate(result, [number, y, x])
                with kernel.loop(0, kernel.size(channels), strip.count) as start:
                    channel = start.at_most(kernel.size(channels - strip.count))
                    loaded = (strip.load(p, channel, image.strides[3]) for p in corners)
                    a, b, c, d = (x.convert("float32") for x in loaded)
                    value = _blend(_blend(a, b, across), _blend(c, d, across), down)
                    strip.store(value, pixel, channel, result.strides[3])
        cycles = batch * height * width * (6 + 5 * ceil_div(channels, target.lanes))
        return [kernel.launch("interpolation", cycles)]
