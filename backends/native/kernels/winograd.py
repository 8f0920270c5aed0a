"""3x3 convolution by Winograd's minimal filtering, F(2x2, 3x3) or F(4x4, 3x3).

Each patch of the input is transformed, multiplied by transformed weights in one batched
product, and transformed back into a square of outputs.
"""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ..emit import Type, Value, Variable
from ..expressions import PRODUCED, Evaluator, Store
from ..launch import Kernel, Launch, Strip
from ..memory import Array, Dims, Recipe, View, allocate, ceil_div
from ..steps import FusingStep
from ..target import Target
from .product import Product
from .tiling import choose_tile, pack_constant

Line = Sequence[Value]

_CHUNK_ELEMENTS = 512 * 1024  # Transformed patches and their products stay in the last cache.
_MIN_CHUNK_PATCHES = 96  # Enough to repay reading the weights again.
_SKEW = 16  # Keeps the rows of a patch out of one cache set.
_CYCLES_PER_WEIGHT = 0.7  # To read it from main memory.


def _inputs_for_2(d: Line) -> Line:
    return d[0] - d[2], d[1] + d[2], d[2] - d[1], d[1] - d[3]


def _outputs_for_2(m: Line) -> Line:
    return m[0] + m[1] + m[2], m[1] - m[2] - m[3]


def _inputs_for_4(d: Line) -> Line:
    even_at_1, odd_at_1 = d[2].times_plus(-4, d[4]), d[1].times_plus(-4, d[3])
    even_at_2, odd_at_2 = d[4] - d[2], d[3] - d[1]
    return (
        (d[0] - d[2]).times_plus(4, even_at_2),
        even_at_1 + odd_at_1,
        even_at_1 - odd_at_1,
        odd_at_2.times_plus(2, even_at_2),
        odd_at_2.times_plus(-2, even_at_2),
        odd_at_2.times_plus(-4, d[5] - d[3]),
    )


def _outputs_for_4(m: Line) -> Line:
    even_at_1, odd_at_1, even_at_2, odd_at_2 = m[1] + m[2], m[1] - m[2], m[3] + m[4], m[3] - m[4]
    return (
        m[0] + even_at_1 + even_at_2,
        odd_at_2.times_plus(2, odd_at_1),
        even_at_2.times_plus(4, even_at_1),
        odd_at_2.times_plus(8, odd_at_1) + m[5],
    )


class Scheme(NamedTuple):
    """Polynomial multiplication by evaluation at some points, and at infinity."""

    side: int  # Of the square of outputs.
    points: tuple[tuple[int, float], ...]  # Each with its scale.
    inputs: Callable[[Line], Line]
    outputs: Callable[[Line], Line]

    @property
    def patch(self) -> int:
        return self.side + 2

    def patches(self, shape: Dims) -> Dims:
        """Count the patches along each axis of an NHWC output."""
        return shape[0], ceil_div(shape[1], self.side), ceil_div(shape[2], self.side)

    def transform_weights(self, weights: Array) -> Array:
        rows = [[scale * point**power for power in range(3)] for point, scale in self.points]
        along_one_axis = np.array([*rows, [0, 0, 1]])
        both = np.kron(along_one_axis, along_one_axis).astype(np.float32)
        transformed: Array = both @ weights.reshape(9, -1)
        return transformed


_SCHEMES = (
    Scheme(2, ((0, 1), (1, 1 / 2), (-1, 1 / 2)), _inputs_for_2, _outputs_for_2),
    Scheme(
        4,
        ((0, 1 / 4), (1, -1 / 6), (-1, -1 / 6), (2, 1 / 24), (-2, 1 / 24)),
        _inputs_for_4,
        _outputs_for_4,
    ),
)


def choose_scheme(shape: Dims, channels: int, target: Target) -> Scheme | None:
    """Pick the fastest scheme for an NHWC output, or none if a direct product is as good."""
    filters = shape[-1]
    if min(channels, filters) < target.lanes:
        return None

    def product_cycles(count: int, rows: int) -> float:
        arithmetic = choose_tile(rows, filters, target).cycles(rows, filters) * (channels + 4)
        return count * math.hypot(arithmetic, channels * filters * _CYCLES_PER_WEIGHT)

    def cycles(scheme: Scheme) -> float:
        patches = math.prod(scheme.patches(shape))
        transforms = patches * scheme.patch**2 * (channels + filters) / target.lanes * 6
        return product_cycles(scheme.patch**2, patches) + transforms

    best = min(_SCHEMES, key=cycles)
    return best if cycles(best) < 0.9 * product_cycles(9, math.prod(shape[:-1])) else None


def _along_both_axes(transform: Callable[[Line], Line], columns: Sequence[Line]) -> list[Line]:
    """Turn a square given as columns into its transform, as rows."""
    return [transform(row) for row in zip(*map(transform, columns), strict=True)]


@dataclass(eq=False)
class Winograd(FusingStep):
    """produced = the convolution of `source` with constant `weights`, at stride 1."""

    source: View  # NHWC, padded to a whole number of patches.
    weights: View  # (3, 3, channels, filters)
    scheme: Scheme
    target: Target

    def as_product(self) -> Product:
        """Do the same by a direct product."""
        (*pixels, filters), strides = self.shape, self.source.strides
        window = self.weights.shape[:3]
        left = self.source.restrided([*pixels, *window], strides[:3] + strides[1:])
        matrix = allocate(
            "float32", [math.prod(window), filters], Recipe(View.read, (self.weights,))
        )
        tile = choose_tile(math.prod(pixels), filters, self.target)
        product = Product(self.stores, left, pack_constant(matrix, tile), tile, "convolution")
        product.origin = self.origin
        return product

    def operands(self) -> Sequence[View]:
        return (self.source,)

    def launches(self, target: Target) -> list[Launch]:
        scheme, weights = self.scheme, self.weights
        channels, filters = weights.shape[2:]
        count, patches = scheme.patch**2, math.prod(scheme.patches(self.shape))
        most = max(_MIN_CHUNK_PATCHES, _CHUNK_ELEMENTS // (count * (channels + filters)))
        chunk = ceil_div(patches, ceil_div(patches, most))
        inputs, products = (
            allocate("float32", [chunk, count, extent + _SKEW]).sliced(2, 0, extent)
            for extent in (channels, filters)
        )
        transformed = allocate(
            "float32", [count, channels, filters], lambda: scheme.transform_weights(weights.read())
        )
        tile = choose_tile(chunk, filters, target)
        multiply = Product(
            [Store(products.transposed([1, 0, 2]), PRODUCED)],
            inputs.transposed([1, 0, 2]),
            pack_constant(transformed, tile),
            tile,
            "winograd product",
        ).launches(target)
        before = self._transform_inputs(Kernel(target), inputs)
        after = self._transform_outputs(Kernel(target), products)
        launches = []
        for first in range(0, patches, chunk):
            items = range(first, min(first + chunk, patches))
            launches += [dataclasses.replace(before, items=items), *multiply]
            launches.append(dataclasses.replace(after, items=items))
        return launches

    def _transform_inputs(self, kernel: Kernel, inputs: View) -> Launch:
        scheme, (chunk, _, channels) = self.scheme, inputs.shape
        strip, patch = Strip.covering(channels, kernel.target.lanes), range(scheme.patch)
        _, row_stride, pixel_stride, _ = self.source.strides
        patches = scheme.patches(self.shape)
        with kernel.grid(math.prod(patches)) as (number,):
            image, y, x = kernel.unravel(number, patches)
            corner = kernel.locate(self.source, [image, y * scheme.side, x * scheme.side])
            result = kernel.locate(inputs, [number % kernel.size(chunk)])
            with kernel.loop(0, channels, strip.count) as start:
                channel = start.at_most(channels - strip.count)
                columns = [
                    [strip.load(corner + channel, i * row_stride + j * pixel_stride) for i in patch]
                    for j in patch
                ]
                rows = _along_both_axes(scheme.inputs, columns)
                for index, value in enumerate(value for row in rows for value in row):
                    strip.store(value, result + channel, index * inputs.strides[1])
        return kernel.launch("winograd inputs", inputs.size / strip.lanes * 6)

    def _transform_outputs(self, kernel: Kernel, products: View) -> Launch:
        scheme, (chunk, _, filters) = self.scheme, products.shape
        strip, patch = Strip.covering(filters, kernel.target.lanes), range(scheme.patch)
        patches, side, stride = scheme.patches(self.shape), scheme.side, products.strides[1]
        square = kernel.scratch("float32", side * side * strip.lanes)
        with kernel.grid(math.prod(patches)) as (number,):
            image, y, x = kernel.unravel(number, patches)
            top, left = y * side, x * side
            height = (kernel.size(self.shape[1]) - top).at_most(side)
            width = (kernel.size(self.shape[2]) - left).at_most(side)
            source = kernel.locate(products, [number % kernel.size(chunk)])
            corners = {view: kernel.locate(view, [image, top, left]) for view in self.views()}
            poison = Variable(kernel.literal(Type("float32", strip.lanes), 0))
            with kernel.loop(0, filters, strip.count) as start:
                channel = start.at_most(filters - strip.count)
                columns = [
                    [strip.load(source + channel, (i * scheme.patch + j) * stride) for i in patch]
                    for j in patch
                ]
                rows = _along_both_axes(scheme.outputs, columns)
                for index, value in enumerate(value for row in rows for value in row):
                    (square + index * strip.lanes).store(value)
                for row in rows:
                    poison.set(sum(row[1:], row[0]).times_plus(0, poison.get()))
                with kernel.loop(0, height) as i, kernel.loop(0, width) as j:
                    value = (square + (i * side + j) * strip.lanes).load(strip.lanes)
                    pixel = {
                        view: corner + (i * view.strides[1] + j * view.strides[2])
                        for view, corner in corners.items()
                    }
                    Evaluator(kernel, strip, pixel, channel, {PRODUCED: value}).store(self.stores)
            # The transforms spread a NaN or an infinity over its whole patch.
            kernel.require(poison.get().equals(0))
        return kernel.launch("winograd outputs", products.size / strip.lanes * 6)
