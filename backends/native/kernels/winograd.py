"""3x3 convolution by Winograd's minimal filtering, F(2x2, 3x3) or F(4x4, 3x3).

Each patch of the input is transformed, multiplied by transformed weights in one batched
product, and transformed back into a square of outputs. A patch for which that would be
inaccurate is then computed again directly.
"""

from __future__ import annotations

import contextlib
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ..emit import Pointer, Type, Value, Variable
from ..expressions import PRODUCED, Evaluator, Store
from ..launch import CHUNK, Kernel, Launch, Strip
from ..memory import Array, Dims, Recipe, View, allocate
from ..repetition import repeated
from ..sizes import ceil_div, estimate
from ..steps import Cut, FusingStep, Step
from ..target import Target
from .accuracy import Balance
from .dots import Dot, plain, rounded_operand
from .product import Product
from .tiling import choose_tile, constant_words, pack_constant

Line = Sequence[Value]

_CHUNK_ELEMENTS = 512 * 1024  # Transformed patches and their products stay in the last cache.
_MIN_CHUNK_PATCHES = 96  # Enough to repay reading the weights again.
_MAX_WEIGHTS = 1 << 22  # With more, the smaller scheme saves too much memory to pass over.
SKEW = 16  # Keeps the rows of a patch out of one cache set.
_CYCLES_PER_WEIGHT = 0.7  # To read it from main memory.
_CYCLES_PER_CHECK = 80  # Of a vector of changing 3x3 kernels.
_CYCLES_TO_PREPARE = 150_000  # It takes a dozen small kernels.
_MANY_CHANNELS = 32  # With fewer, gradients and ReLUs leave many patches to be computed again.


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


def choose_scheme(
    shape: Dims, channels: int, target: Target, group: int, is_constant: bool
) -> Scheme | None:
    """Pick the fastest scheme for an NHWC output, or none if a direct product is as good.

    `group` is that of the dot. bfloat16 has too few digits for the larger scheme.
    """
    shape, filters = tuple(map(estimate, shape)), shape[-1]
    if min(channels, filters) < target.lanes or channels % group:
        return None
    if not is_constant and (group > 1 or channels < _MANY_CHANNELS):
        return None

    def product_cycles(count: int, rows: int) -> float:
        depth = channels // group
        arithmetic = choose_tile(rows, filters, target).cycles(rows, filters) * (depth + 4)
        return count * math.hypot(arithmetic, depth * filters * _CYCLES_PER_WEIGHT)

    def cycles(scheme: Scheme) -> float:
        patches = math.prod(scheme.patches(shape))
        transforms = patches * scheme.patch**2 * (channels + filters) / target.lanes * 6
        if not is_constant:
            each = scheme.patch**2 * 6 + _CYCLES_PER_CHECK
            transforms += each * channels * filters / target.lanes + _CYCLES_TO_PREPARE
        return product_cycles(scheme.patch**2, patches) + transforms

    schemes = [x for x in _SCHEMES if x.patch**2 * channels * filters <= _MAX_WEIGHTS]
    best = min(schemes if schemes and group == 1 else _SCHEMES[:1], key=cycles)
    return best if cycles(best) < 0.9 * product_cycles(9, math.prod(shape[:-1])) else None


def along_both_axes(transform: Callable[[Line], Line], columns: Sequence[Line]) -> list[Line]:
    """Turn a square given as columns into its transform, as rows."""
    return [transform(row) for row in zip(*map(transform, columns), strict=True)]


class Prepared(NamedTuple):
    """What earlier steps make of weights that are not constant."""

    packed: View
    is_suitable: View  # If not, every patch is computed directly.


@dataclass(eq=False)
class Winograd(FusingStep):
    """produced = the convolution of `source` with `weights`, at stride 1."""

    source: View  # NHWC, padded to a whole number of patches.
    weights: View  # (3, 3, channels, filters)
    scales: View  # (channels,), from `channel_scales`
    scheme: Scheme
    target: Target
    dot: Dot = plain("float32")  # noqa: RUF009 - It is frozen.
    prepared: Prepared | None = None

    def as_product(self) -> Product:
        """Do the same by a direct product."""
        (*pixels, filters), strides = self.shape, self.source.strides
        window = self.weights.shape[:3]
        left = self.source.restrided([*pixels, *window], strides[:3] + strides[1:])
        tile = choose_tile(math.prod(pixels), filters, self.target)
        right = pack_constant(self._matrix(), tile)
        product = Product(self.stores, left, right, tile, "convolution")
        product.origin = self.origin
        return product

    def _matrix(self) -> View:
        *window, filters = self.weights.shape
        if self.prepared:
            return self.weights.reshaped([math.prod(window), filters])
        recipe = Recipe(View.read, (self.weights,), is_rarely_read=True)
        return allocate("float32", [math.prod(window), filters], recipe)

    def operands(self) -> Sequence[View]:
        changing = (self.weights, self.scales, *self.prepared) if self.prepared else ()
        return self.source, *changing

    def divided(self, cut: Cut) -> Step | None:
        for view in self.operands()[2:]:
            cut(view, whole=True)
        return self.with_views(cut, source=cut(self.source), weights=cut(self.weights, whole=True))

    def launches(self, target: Target) -> list[Launch]:
        scheme, weights, dot = self.scheme, self.weights, self.dot
        channels, filters = weights.shape[2:]
        count, patches = scheme.patch**2, math.prod(scheme.patches(self.shape))
        most = max(_MIN_CHUNK_PATCHES, _CHUNK_ELEMENTS // (count * (channels + filters)))
        chunks = ceil_div(patches, most)
        chunk = ceil_div(patches, chunks)
        inputs, products = (
            allocate(dtype, [chunk, count, extent + SKEW * group]).sliced(2, 0, extent)
            for dtype, extent, group in [(dot.left, channels, dot.group), ("float32", filters, 1)]
        )
        transformed = allocate(
            "float32", [count, channels, filters], lambda: scheme.transform_weights(weights.read())
        )
        if dot.group > 1:
            transformed = constant_words(transformed, "bfloat16", dot.places)
        tile = choose_tile(chunk, filters, target)
        multiply = Product(
            [Store(products.transposed([1, 0, 2]), PRODUCED)],
            inputs.transposed([1, 0, 2]),
            self.prepared.packed if self.prepared else pack_constant(transformed, tile),
            tile,
            "winograd product",
            dot,
        ).launches(target)
        balanced = allocate("bool", [chunk])
        before = self._transform_inputs(Kernel(target), inputs, balanced)
        after = self._transform_outputs(Kernel(target), products, balanced)
        return repeated([before, *multiply, after], chunks, CHUNK, target)

    @contextlib.contextmanager
    def _each_patch(self, kernel: Kernel, chunk: int) -> Iterator[tuple[Value, Value]]:
        """Visit the patches of this turn's chunk. Yields each one's number, and its slot."""
        patches = math.prod(self.scheme.patches(self.shape))
        with kernel.grid(chunk) as (slot,):
            number = slot if chunk == patches else kernel.frame[CHUNK] * kernel.size(chunk) + slot
            with kernel.when(number < kernel.size(patches)):
                yield number, slot

    def _place(self, kernel: Kernel, number: Value) -> tuple[list[Value], Value, Value]:
        """Return a patch's first position, and the height and width of its outputs."""
        side = self.scheme.side
        image, y, x = kernel.unravel(number, self.scheme.patches(self.shape))
        top, left = y * side, x * side
        height = (kernel.size(self.shape[1]) - top).at_most(side)
        return [image, top, left], height, (kernel.size(self.shape[2]) - left).at_most(side)

    def _transform_inputs(self, kernel: Kernel, inputs: View, balanced: View) -> Launch:
        scheme, (chunk, _, channels) = self.scheme, inputs.shape
        strip, patch = Strip.covering(channels, kernel.target.lanes), range(scheme.patch)
        _, row_stride, pixel_stride, _ = self.source.strides
        with self._each_patch(kernel, chunk) as (number, slot):
            position, height, width = self._place(kernel, number)
            corner = kernel.locate(self.source, position)
            result = kernel.locate(inputs, [slot])
            balance = Balance(kernel, strip, self.scales)
            with kernel.loop(0, channels, strip.count) as start:
                channel = start.at_most(channels - strip.count)
                lines = [corner + channel + i * row_stride for i in patch]
                columns = [[strip.load(line, j * pixel_stride) for line in lines] for j in patch]
                balance.add_inputs(columns, channel)
                rows = along_both_axes(scheme.inputs, columns)
                for index, value in enumerate(value for row in rows for value in row):
                    value = rounded_operand(value) if inputs.dtype == "bfloat16" else value
                    strip.store(value, result + channel, index * inputs.strides[1])
            centres = [width.at_most(j + 1) * pixel_stride for j in range(scheme.side)]
            with kernel.loop(1, height + 1) as i:
                balance.add_centres([corner + (i * row_stride + centre) for centre in centres])
            holds = balance.holds(is_narrow=self.dot.group > 1)
            if self.prepared:
                holds &= kernel.pointer(self.prepared.is_suitable).load()
            kernel.locate(balanced, [slot]).store(holds)
        return kernel.launch("winograd inputs", inputs.size * 6 // strip.lanes)

    def _transform_outputs(self, kernel: Kernel, products: View, balanced: View) -> Launch:
        scheme, (chunk, _, filters) = self.scheme, products.shape
        strip, patch = Strip.covering(filters, kernel.target.lanes), range(scheme.patch)
        side, stride = scheme.side, products.strides[1]
        square = kernel.scratch("float32", side * side * strip.lanes)
        with self._each_patch(kernel, chunk) as (number, slot):
            position, height, width = self._place(kernel, number)
            source, is_balanced = kernel.locate(products, [slot]), kernel.locate(balanced, [slot])
            corners = {view: kernel.locate(view, position) for view in self.views()}
            with kernel.loop(0, filters, strip.count) as start:
                channel = start.at_most(filters - strip.count)
                columns = [
                    [strip.load(source + channel, (i * scheme.patch + j) * stride) for i in patch]
                    for j in patch
                ]
                rows = along_both_axes(scheme.outputs, columns)
                for index, value in enumerate(value for row in rows for value in row):
                    (square + index * strip.lanes).store(value)
                # The transforms spread a NaN or an infinity over its whole patch, and may overflow.
                first, *others = (sum(row[1:], row[0]) for row in rows)
                is_finite = (sum(others, first).call("fabs") < math.inf).in_all_lanes()
                with kernel.when(~(is_finite & is_balanced.load())), kernel.flushing_subnormals():
                    self._convolve_directly(kernel, strip, position, channel, square)
                with kernel.loop(0, height) as i, kernel.loop(0, width) as j:
                    value = (square + (i * side + j) * strip.lanes).load(strip.lanes)
                    pixel = {
                        view: corner + (i * view.strides[1] + j * view.strides[2])
                        for view, corner in corners.items()
                    }
                    Evaluator(kernel, strip, pixel, channel, {PRODUCED: value}).store(self.stores)
        return kernel.launch("winograd outputs", products.size * 6 // strip.lanes)

    def _convolve_directly(
        self, kernel: Kernel, strip: Strip, position: Line, first_filter: Value, square: Pointer
    ) -> None:
        """Overwrite a patch's outputs for one vector of filters, two rows at a time."""
        side, (_, row_stride, pixel_stride, _) = self.scheme.side, self.source.strides
        window, matrix = self.weights.shape[:3], self._matrix()
        offsets = kernel.offset_table(window, self.source.strides[1:])
        corner, weights = kernel.locate(self.source, position), kernel.pointer(matrix)
        pixels = [i * row_stride + j * pixel_stride for i in range(2) for j in range(side)]
        with kernel.loop(0, side, 2) as top:
            sums = [Variable(kernel.literal(Type("float32", strip.lanes), 0)) for _ in pixels]
            with kernel.loop(0, matrix.shape[0]) as tap:
                inputs = corner + top * row_stride + offsets[tap]
                weight = strip.load(weights + tap * matrix.shape[1], first_filter)
                for total, pixel in zip(sums, pixels, strict=True):
                    total.set(inputs[pixel].splat(strip.lanes).times_plus(weight, total.get()))
            for index, total in enumerate(sums):
                (square + (top * side + index) * strip.lanes).store(total.get())
