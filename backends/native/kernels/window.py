"""Windows that keep channels apart: depthwise convolution, pooling and column reductions."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ..emit import Pointer, Type, Value, Variable
from ..expressions import PRODUCED, Evaluator, cost_of
from ..formulas import COMBINERS, FLOATS, identity_of
from ..launch import Kernel, Launch, Strip
from ..memory import Dims, MisfitError, Recipe, View, allocate
from ..sizes import (
    any_open,
    ceil_div,
    estimate,
    highest,
    least_extent,
    lowest,
    maximum,
    one_if_at_least,
    scaled,
)
from ..steps import Cut, FusingStep, Step
from ..target import Target
from .sums import Carry

_MAX_TILE = 2, 8
_MAX_UNROLLED_TAPS = 7
_MAX_UNROLLED_WINDOW = 25
_MAX_UNROLLED_EPILOGUE = 16  # A costlier one loops over the tile's rows, to keep the code small.
_ITEM_CHANNELS = 256
_MAX_PLAIN_SUM = 256
_TURNS_PER_CARRY = 64
_MAX_OVERHANG = 256


class Slide(NamedTuple):
    """How a window moves along one spatial axis. The result's shape gives the final margin."""

    size: int
    stride: int = 1
    dilation: int = 1
    before: int = 0

    def span(self, positions: int) -> int:
        """Count the padded elements that this many positions cover."""
        return (positions - 1) * self.stride + (self.size - 1) * self.dilation + 1


def check_slides(slides: Sequence[Slide], image: Dims) -> None:
    for slide, extent in zip(slides, image[1:-1], strict=True):
        if any(n < 1 for n in slide[:3]) or slide.span(1) > extent + _MAX_OVERHANG:
            raise MisfitError("its window is empty, or far larger than its image")


@dataclass(eq=False)
class Window(FusingStep):
    """produced[image, y, x, channel] = the combination of source * weights over the window.

    Vectors run along the channels, and a tile of neighbouring pixels shares its loads. What lies
    outside the source is read from a line that holds the combiner's identity.
    """

    source: View  # (images, height, width, channels), with no negative stride
    slides: Sequence[Slide]
    weights: View | None  # (window rows, window columns, channels); only for sums
    combiner: str  # A key of COMBINERS.
    label: str

    def operands(self) -> Sequence[View]:
        return (self.source,) if self.weights is None else (self.source, self.weights)

    def divided(self, cut: Cut) -> Step | None:
        weights = self.weights and cut(self.weights, whole=True)
        return self.with_views(cut, source=cut(self.source), weights=weights)

    def launches(self, target: Target) -> list[Launch]:
        kernel = Kernel(target)
        with kernel.flushing_subnormals() if self.weights else nullcontext():
            _WindowWriter(kernel, self).emit()
        vectors = math.prod(self.shape[:-1]) * ceil_div(self.shape[-1], target.lanes)
        taps = math.prod(slide.size for slide in self.slides)
        cycles = vectors * taps + scaled(vectors, cost_of(self.nodes) / 2 + 4)
        return [kernel.launch(self.label, cycles)]


class _Axis(NamedTuple):
    """One spatial axis of a tile."""

    slide: Slide
    extent: int  # Of the source.
    positions: int  # Of the result.
    tile: int
    unrolled: int  # How many taps.

    @property
    def may_overhang(self) -> bool:
        """Whether the tile may be longer than the result, which only an open axis allows."""
        return least_extent(self.positions) < self.tile

    @property
    def last_start(self) -> int:
        """The position of the last tile, which steps back to end with the result."""
        last = self.positions - self.tile
        return maximum(last, 0) if self.may_overhang else last

    def readers(self) -> dict[int, list[tuple[int, int]]]:
        """Map each source offset in a tile to the (position, tap) pairs that read it."""
        readers: dict[int, list[tuple[int, int]]] = {}
        for position, tap in itertools.product(range(self.tile), range(self.unrolled)):
            offset = position * self.slide.stride + tap * self.slide.dilation
            readers.setdefault(offset, []).append((position, tap))
        return dict(sorted(readers.items()))

    def inside(self, start: Value, offset: int) -> Value | None:
        """Test whether start + offset is in the source, unless it is for every tile."""
        slide = self.slide
        last = self.last_start * slide.stride
        last += (slide.size - self.unrolled) * slide.dilation
        first = offset - slide.before
        if lowest(first) >= 0 and highest(first + last - self.extent) < 0:
            return None
        return (start + offset).convert("uint64") < self.extent


def _choose_axes(step: Window, registers: int) -> tuple[_Axis, _Axis]:
    """Pick the tile that does the least work, among those that fit in the registers."""
    down, across = step.slides
    is_fixed = not any_open((down.size, across.size))
    taps_across = across.size if is_fixed and across.size <= _MAX_UNROLLED_TAPS else 1
    is_small = is_fixed and down.size * across.size <= _MAX_UNROLLED_WINDOW
    taps_down = down.size if taps_across == across.size and is_small else 1
    _, height, width, _ = step.shape
    typical = estimate(height), estimate(width)

    def axes(tile: tuple[int, int]) -> tuple[_Axis, _Axis]:
        return (
            _Axis(down, step.source.shape[1], height, tile[0], taps_down),
            _Axis(across, step.source.shape[2], width, tile[1], taps_across),
        )

    def cost(tile: tuple[int, int]) -> tuple[bool, float]:
        held = min(tile[0], taps_down) * taps_across if step.weights else 0
        loads = math.prod(len(axis.readers()) for axis in axes(tile)) + taps_down * taps_across
        work = math.prod(tile) * (taps_down * taps_across + 6) / 2 + 2 * loads + 8
        count = math.prod(map(ceil_div, typical, tile))
        return math.prod(tile) + held + 2 > registers, count * work

    sides = (range(1, min(n, most) + 1) for n, most in zip(typical, _MAX_TILE, strict=True))
    return axes(min(((rows, n) for rows, n in itertools.product(*sides)), key=cost))


class _WindowWriter:
    def __init__(self, kernel: Kernel, step: Window) -> None:
        self._kernel, self._step = kernel, step
        self._down, self._across = _choose_axes(step, kernel.target.registers)
        # With few pixels, wider vectors supply the independent chains of additions.
        widening = max(1, 4 >> (self._down.tile * self._across.tile - 1).bit_length())
        self._strip = Strip.covering(step.shape[-1], kernel.target.lanes * widening)
        self._identity = identity_of(step.combiner, step.source.dtype)

    def emit(self) -> None:
        kernel, step, down, across = self._kernel, self._step, self._down, self._across
        images, height, width, channels = step.shape
        tiles = images, ceil_div(height, down.tile), ceil_div(width, across.tile)
        blocks = ceil_div(channels, _ITEM_CHANNELS)
        # Threads divide a small image by channels, as the products around it do.
        by_channels = estimate(images * height * width) * 8 < estimate(channels)
        with kernel.grid(*((blocks, *tiles) if by_channels else (*tiles, blocks))) as position:
            image, y, x, block = position[1:] + position[:1] if by_channels else position
            y = (y * down.tile).at_most(kernel.size(down.last_start))
            x = (x * across.tile).at_most(kernel.size(across.last_start))
            source = kernel.locate(step.source, [image])
            top = y * down.slide.stride - down.slide.before
            left = x * across.slide.stride - across.slide.before
            is_unrolled = all(axis.unrolled == axis.slide.size for axis in (down, across))
            lines = self._address(source, top, left) if is_unrolled else None
            corners = {view: kernel.locate(view, [image, y, x]) for view in step.views()}
            with kernel.block(block, _ITEM_CHANNELS, channels, self._strip.count) as channel:
                if channels % self._strip.count != 0:
                    channel = channel.at_most(channels - self._strip.count)
                start = kernel.literal(Type(step.source.dtype, self._strip.lanes), self._identity)
                totals = [[Variable(start) for _ in range(across.tile)] for _ in range(down.tile)]
                carry = self._carry_for(totals)
                with self._taps(down) as row, self._taps(across) as column:
                    moved = top + row * down.slide.dilation, left + column * across.slide.dilation
                    pixels = lines or self._address(source, *moved)
                    self._accumulate(totals, pixels, channel, row, column)
                    if carry:
                        carry.end_turn()
                if carry:
                    carry.finish()
                self._finish(totals, corners, channel)

    def _carry_for(self, totals: Sequence[Sequence[Variable]]) -> Carry | None:
        step = self._step
        is_long = one_if_at_least(math.prod(x.size for x in step.slides), _MAX_PLAIN_SUM + 1)
        if is_long != 0 and step.combiner == "Add" and step.source.dtype in FLOATS:
            return Carry(self._kernel, list(itertools.chain(*totals)), _TURNS_PER_CARRY, is_long)
        return None

    def _taps(self, axis: _Axis) -> AbstractContextManager[Value]:
        size = axis.slide.size
        return self._kernel.block(self._kernel.index(0), size, size, axis.unrolled)

    def _address(self, image: Pointer, top: Value, left: Value) -> list[list[tuple[Pointer, int]]]:
        """Address each source pixel of a tile, as a pointer and a constant offset from it."""
        kernel, source = self._kernel, self._step.source
        _, row_stride, pixel_stride, channel_stride = source.strides
        columns = {dx: self._across.inside(left, dx) for dx in self._across.readers()}
        length = max(columns) * pixel_stride + source.shape[-1] * channel_stride + 1
        contents = Recipe(np.full, (length, self._identity, source.dtype))

        def or_outside(pointer: Pointer, inside: Value | None) -> Pointer:
            if inside is None:
                return pointer
            return pointer.if_else(inside, outside())

        outside = functools.cache(
            lambda: kernel.pointer(allocate(source.dtype, [length], contents))
        )
        corner = image + (top * row_stride + left * pixel_stride)
        lines = []
        for dy in self._down.readers():
            line = or_outside(corner + dy * row_stride, self._down.inside(top, dy))
            lines.append(
                [
                    (or_outside(line + dx * pixel_stride, inside), 0)
                    if inside
                    else (line, dx * pixel_stride)
                    for dx, inside in columns.items()
                ]
            )
        return lines

    def _accumulate(
        self,
        totals: Sequence[Sequence[Variable]],
        pixels: Sequence[Sequence[tuple[Pointer, int]]],
        channel: Value,
        first_row: Value,
        first_column: Value,
    ) -> None:
        step, strip = self._step, self._strip
        combine = COMBINERS[step.combiner].compute
        sums = [[total.get() for total in row] for row in totals]
        if weights := step.weights:
            taps = self._kernel.locate(weights, [first_row, first_column])

            @functools.cache
            def weight(i: int, j: int) -> Value:
                offset = i * weights.strides[0] + j * weights.strides[1]
                return strip.load(taps + offset, channel, weights.strides[2])

        for line, row_readers in zip(pixels, self._down.readers().values(), strict=True):
            for (start, offset), readers in zip(line, self._across.readers().values(), strict=True):
                value = strip.load(start + offset, channel, step.source.strides[-1])
                for (y, i), (x, j) in itertools.product(row_readers, readers):
                    old = sums[y][x]
                    sums[y][x] = (
                        value.times_plus(weight(i, j), old) if weights else combine(old, value)
                    )
        for total, value in zip(itertools.chain(*totals), itertools.chain(*sums), strict=True):
            total.set(value)

    def _finish(
        self, totals: Sequence[Sequence[Variable]], corners: dict[View, Pointer], channel: Value
    ) -> None:
        kernel, step = self._kernel, self._step
        values = [[total.get() for total in row] for row in totals]
        unrolled = cost_of(step.nodes) <= _MAX_UNROLLED_EPILOGUE
        for y, row in kernel.each_row(values, None if unrolled else kernel.index(len(values))):
            for x, value in enumerate(row):
                pixel = {
                    view: corner + y * view.strides[1] + x * view.strides[2]
                    for view, corner in corners.items()
                }
                with self._within(self._down, y), self._within(self._across, x):
                    evaluator = Evaluator(kernel, self._strip, pixel, channel, {PRODUCED: value})
                    evaluator.store(step.stores)

    def _within(self, axis: _Axis, position: Value | int) -> AbstractContextManager[None]:
        if not axis.may_overhang:
            return nullcontext()
        return self._kernel.when(self._kernel.index(position) < axis.positions)
