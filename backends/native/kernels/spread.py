"""The transposes of windows that keep channels apart: gradients of pooling, resizing and more.

Each pixel of the result gathers from the pixels that it went into, so threads share no sums.
"""

from __future__ import annotations

import contextlib
import functools
import math
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ..emit import Pointer, Type, Value, Variable
from ..expressions import PRODUCED, Evaluator, cost_of
from ..launch import Kernel, Launch, Strip
from ..memory import Array, Buffer, Recipe, View, allocate
from ..sizes import ceil_div, least_extent, scaled
from ..steps import Cut, FusingStep, Step
from ..target import Target
from .window import Slide

_MAX_WIDENED_EPILOGUE = 24


class Readers(NamedTuple):
    """For each position along an axis of an op's input, the positions of its result that read it.

    Those of position i are entries starts[i] to starts[i + 1]. All come from sizes, and so are in
    range.
    """

    starts: View
    positions: View
    labels: View  # An int32 label is a tap's offset in its window, and a float32 one is a weight.
    is_single: bool  # Whether no position has two readers.

    @staticmethod
    def of(
        taps: Callable[..., tuple[Array, Array]],
        arguments: tuple[Hashable, ...],
        extent: int,
        entries: int,
        dtype: str,
        is_single: bool = False,
    ) -> Readers:
        """`taps(*arguments)` gives what is read and its labels, as [taps, positions] each."""
        tables = zip(("int32", "int32", dtype), (extent + 1, entries, entries), strict=True)
        starts, positions, labels = (
            allocate(kind, [length], Recipe(_table, (number, kind, taps, arguments, extent)))
            for number, (kind, length) in enumerate(tables)
        )
        return Readers(starts, positions, labels, is_single)

    @staticmethod
    def of_window(slide: Slide, extent: int, positions: int, pitch: int) -> Readers:
        """`pitch` is the distance between neighbouring taps' offsets."""
        arguments, entries = (*slide, positions, pitch), slide.size * positions
        is_single = slide.span(1) <= slide.stride
        return Readers.of(_window_taps, arguments, extent, entries, "int32", is_single)

    @contextlib.contextmanager
    def each(self, kernel: Kernel, position: Value) -> Iterator[tuple[Value, Value]]:
        """Visit a position's readers, with their labels."""
        starts = kernel.pointer(self.starts) + position
        first, stop = kernel.index(starts[0]), kernel.index(starts[1])
        entries = contextlib.nullcontext(first) if self.is_single else kernel.loop(first, stop)
        with kernel.when(first < stop), entries as entry:
            reader = kernel.index(kernel.pointer(self.positions)[entry])
            yield reader, kernel.pointer(self.labels)[entry]


def _window_taps(
    size: int, stride: int, dilation: int, before: int, positions: int, pitch: int
) -> tuple[Array, Array]:
    taps, starts = np.indices((size, positions))
    return starts * stride + taps * dilation - before, taps * pitch


def _table(
    number: int,
    dtype: str,
    taps: Callable[..., tuple[Array, Array]],
    arguments: tuple[Hashable, ...],
    extent: int,
) -> Array:
    read, labels = (x.T.ravel() for x in taps(*arguments))
    order = np.argsort(read, kind="stable")
    starts = np.searchsorted(read[order], np.arange(extent + 1))
    positions = order // len(taps(*arguments)[0])
    table: Array = (starts, positions, labels[order])[number].astype(dtype)
    return table


def _strip(channels: int, target: Target, most: int) -> Strip:
    """Several vectors at a time share the work of finding their pixels."""
    whole = least_extent(channels)
    vectors = next((n for n in (4, 2) if n <= most and whole % (n * target.lanes) == 0), 1)
    return Strip.covering(channels, vectors * target.lanes)


@contextlib.contextmanager
def _each_vector(kernel: Kernel, shape: Sequence[int], strip: Strip) -> Iterator[list[Value]]:
    images, height, width, channels = shape
    with (
        kernel.grid(images, height) as (image, y),
        kernel.loop(0, kernel.size(width)) as x,
        kernel.block(kernel.index(0), channels, channels, strip.count) as channel,
    ):
        if channels % strip.count != 0:
            channel = channel.at_most(kernel.size(channels - strip.count))
        yield [image, y, x, channel]


@dataclass(eq=False)
class Spread(FusingStep):
    """produced[image, y, x, channel] = the sum of `source` over the pixels that read (y, x)."""

    source: View  # NHWC
    rows: Readers
    columns: Readers
    label: str
    weights: View | None = None  # (taps, channels): a factor for each term.
    winners: View | None = None  # Like `source`: the one tap that each element goes to.

    def operands(self) -> Sequence[View]:
        optional = filter(None, (self.weights, self.winners))
        return self.source, *self.rows[:3], *self.columns[:3], *optional

    def divided(self, cut: Cut) -> Step | None:
        weights = self.weights and cut(self.weights, whole=True)
        winners = self.winners and cut(self.winners)
        return self.with_views(cut, source=cut(self.source), weights=weights, winners=winners)

    def launches(self, target: Target) -> list[Launch]:
        kernel, cost = Kernel(target), cost_of(self.nodes)
        strip = _strip(self.shape[-1], target, 4 if cost <= _MAX_WIDENED_EPILOGUE else 1)
        zero = kernel.literal(Type(self.source.dtype, strip.lanes), 0)
        with (
            kernel.flushing_subnormals() if self.weights else contextlib.nullcontext(),
            _each_vector(kernel, self.shape, strip) as (image, y, x, channel),
        ):
            total = Variable(zero)
            with self.rows.each(kernel, y) as (row, down):
                line = Variable(zero)
                with self.columns.each(kernel, x) as (column, across):
                    load = functools.partial(_load, kernel, strip, channel)
                    term = self._term(load, [image, row, column], down, across)
                    line.set(line.get() + term)
                is_weighted = down.type.kind == "f"
                total.set(
                    total.get()
                    + (line.get() * down.splat(strip.lanes) if is_weighted else line.get())
                )
            pixel = {view: kernel.locate(view, [image, y, x]) for view in self.views()}
            Evaluator(kernel, strip, pixel, channel, {PRODUCED: total.get()}).store(self.stores)
        vectors = math.prod(self.shape[:-1]) * ceil_div(self.shape[-1], target.lanes)
        return [kernel.launch(self.label, scaled(vectors, cost / 2 + 8))]

    def _term(
        self,
        load: Callable[[View, list[Value]], Value],
        pixel: list[Value],
        down: Value,
        across: Value,
    ) -> Value:
        value = load(self.source, pixel)
        if across.type.kind == "f":
            return value * across.splat(value.type.lanes)
        if self.weights:
            return value * load(self.weights, [value.code.index(down + across)])
        if self.winners:
            tap = (down + across).convert(self.winners.dtype).splat(value.type.lanes)
            return load(self.winners, pixel).equals(tap).choose(value, 0)
        return value


def _load(kernel: Kernel, strip: Strip, channel: Value, view: View, position: list[Value]) -> Value:
    row: Pointer = kernel.locate(view, position)
    return strip.load(row, channel, view.strides[-1])


@dataclass(eq=False)
class Winners(Step):
    """Find the tap of each window's first maximum. A NaN wins only as a window's first element."""

    source: View  # NHWC
    slides: Sequence[Slide]
    result: View

    def reads(self) -> set[Buffer]:
        return {self.source.buffer}

    def writes(self) -> set[Buffer]:
        return {self.result.buffer}

    def divided(self, cut: Cut) -> Step | None:
        return Winners(cut(self.source), self.slides, cut(self.result))

    def launches(self, target: Target) -> list[Launch]:
        kernel, source, result = Kernel(target), self.source, self.result
        strip = _strip(result.shape[-1], target, 4)
        with _each_vector(kernel, result.shape, strip) as (image, y, x, channel):
            (top, *rows), (left, *columns) = (self._taps(kernel, *at) for at in enumerate((y, x)))

            def candidate(i: Value, j: Value) -> tuple[Value, Value]:
                tap = (i * self.slides[1].size + j).convert(result.dtype).splat(strip.lanes)
                return _load(kernel, strip, channel, source, [image, top + i, left + j]), tap

            peak, winner = map(Variable, candidate(rows[0], columns[0]))
            with kernel.loop(*rows) as i, kernel.loop(*columns) as j:
                value, tap = candidate(i, j)
                wins = value > peak.get()
                peak.set(wins.choose(value, peak.get()))
                winner.set(wins.choose(tap, winner.get()))
            strip.store(winner.get(), kernel.locate(result, [image, y, x]), channel)
        vectors = math.prod(result.shape[:-1]) * ceil_div(result.shape[-1], target.lanes)
        taps = math.prod(slide.size for slide in self.slides)
        return [kernel.launch("pooling gradient", vectors * (2 * taps + 4))]

    def _taps(self, kernel: Kernel, axis: int, position: Value) -> tuple[Value, Value, Value]:
        """Return where a window starts, and the range of its taps that are inside the image."""
        slide = self.slides[axis]
        start = position * slide.stride - slide.before
        stop = (kernel.size(self.source.shape[axis + 1]) - start).at_most(slide.size)
        return start, (-start).at_least(0), stop
