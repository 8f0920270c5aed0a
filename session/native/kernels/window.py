"""Windows that keep channels apart: depthwise convolution, pooling and column reductions."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

from ..emit import Pointer, Type, Value, Variable
from ..expressions import PRODUCED, Evaluator, cost_of
from ..formulas import FORMULAS, identity_of
from ..launch import Kernel, Launch, Strip
from ..memory import View, ceil_div
from ..steps import FusingStep
from ..target import Target

_MAX_PIXELS = 8
_MAX_UNROLLED_TAPS = 7
_ITEM_CHANNELS = 256


@dataclass(eq=False)
class Window(FusingStep):
    """produced[..., pixel, channel] = the combination of source * weights over the window.

    The step's shape is (..., pixels, channels). Vectors run along the channels, and
    neighbouring pixels share their loads.
    """

    source: View  # (..., pixels, channels, window rows, window columns)
    weights: View | None  # (channels, window rows, window columns); only for sums
    combiner: str  # A key of FORMULAS.
    label: str

    def operands(self) -> Sequence[View]:
        return (self.source,) if self.weights is None else (self.source, self.weights)

    def launches(self, target: Target) -> list[Launch]:
        kernel = Kernel(target)
        *outer, pixels, channels = self.shape
        groups = ceil_div(pixels, _MAX_PIXELS)
        group = ceil_div(pixels, groups)
        # With few pixels, wider vectors supply the independent chains of additions.
        strip = Strip.covering(channels, target.lanes * (2 if group <= 4 else 1))
        with kernel.grid(*outer, groups, ceil_div(channels, _ITEM_CHANNELS)) as position:
            *plane, group_number, channel_block = position
            first = (group_number * group).at_most(kernel.size(pixels - group))
            source = kernel.locate(self.source, [*plane, first])
            starts = {view: kernel.locate(view, [*plane, first]) for view in self.views()}
            with kernel.block(channel_block, _ITEM_CHANNELS, channels, strip.count) as channel:
                if channels % strip.count:
                    channel = channel.at_most(channels - strip.count)
                totals = self._combine(kernel, strip, source, channel, group)
                for pixel, total in enumerate(totals):
                    row = {view: at + pixel * view.strides[-2] for view, at in starts.items()}
                    Evaluator(kernel, strip, row, channel, {PRODUCED: total}).store(self.stores)
        vectors = math.prod(outer) * pixels * ceil_div(channels, target.lanes)
        work = math.prod(self.source.shape[-2:]) + cost_of(self.nodes) / 2
        return [kernel.launch(self.label, vectors * work)]

    def _combine(
        self, kernel: Kernel, strip: Strip, source: Pointer, channel: Value, group: int
    ) -> list[Value]:
        dtype = self.source.dtype
        height, width = self.source.shape[-2:]
        pixel_stride, channel_stride, row_stride, tap_stride = self.source.strides[-4:]
        unrolled = width if width <= _MAX_UNROLLED_TAPS else 1
        identity = kernel.literal(Type(dtype, strip.lanes), identity_of(self.combiner, dtype))
        totals = [Variable(identity) for _ in range(group)]
        with kernel.loop(0, height) as row, kernel.loop(0, width, unrolled) as column:
            line = source + (row * row_stride + column * tap_stride)
            weights = self._load_weights(kernel, strip, channel, row, column, unrolled)
            readers: dict[int, list[tuple[int, int]]] = {}
            for pixel in range(group):
                for tap in range(unrolled):
                    offset = pixel * pixel_stride + tap * tap_stride
                    readers.setdefault(offset, []).append((pixel, tap))
            for offset in sorted(readers):
                value = strip.load(line + offset, channel, channel_stride)
                for pixel, tap in readers[offset]:
                    total = totals[pixel]
                    if weights:
                        total.set(value.times_plus(weights[tap], total.get()))
                    else:
                        total.set(FORMULAS[self.combiner].compute(total.get(), value))
        return [total.get() for total in totals]

    def _load_weights(
        self, kernel: Kernel, strip: Strip, channel: Value, row: Value, column: Value, count: int
    ) -> list[Value]:
        if self.weights is None:
            return []
        channel_stride, row_stride, tap_stride = self.weights.strides
        line = kernel.pointer(self.weights) + (row * row_stride + column * tap_stride)
        return [strip.load(line + tap * tap_stride, channel, channel_stride) for tap in range(count)]
