"""The gradients of convolutions over channels-last views, in terms of the kernels.

The gradient of a dense convolution's input is `convolution.convolve_transposed`.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence

from ..builder import Builder
from ..expressions import PRODUCED, Load, Store, apply
from ..kernels.columns import MAX_TERMS, Columns
from ..kernels.filter_gradient import Blocking, FilterGradient, SparseFilterGradient
from ..kernels.spread import Readers, Spread
from ..kernels.tiling import choose_tile
from ..kernels.window import Slide
from ..memory import Dims, View, allocate
from ..sizes import any_open, estimate
from .convolution import convolve_depthwise, count_groups, finite, groups_first, windows

_MIN_SPARSE_PIXELS = 512  # With fewer, transposing the result costs what the zeros save.
_INDEPENDENT_SUMS = 8


def readers(slides: Sequence[Slide], image: Dims, result: Dims) -> tuple[Readers, Readers]:
    """Invert a two-dimensional window that turns `image` into `result`."""
    down, across = slides
    return (
        Readers.of_window(down, image[1], result[1], across.size),
        Readers.of_window(across, image[2], result[2], 1),
    )


def filter_gradient(
    builder: Builder,
    image: View,
    gradient: View,
    slides: Sequence[Slide],
    shape: Dims,
    is_sparse: bool,
) -> View:
    """The gradient of weights of `shape`. `is_sparse` says that most of `gradient` is zero."""
    groups = count_groups(image.shape[-1], shape)
    if groups > 1 and shape[-2] == 1 and len(slides) == 2:
        return builder.reshape(depthwise_filter_gradient(builder, image, gradient, slides), shape)
    gradient = builder.with_dense_rows(gradient)
    if is_sparse and groups == 1 and (block := _sparse_block(builder, gradient, shape)):
        return _skipping_zeros(builder, image, gradient, slides, shape, block)
    left = groups_first(windows(builder, image, slides, gradient.shape[1:-1]), groups)
    rows, filters = math.prod(shape[:-1]), shape[-1] // groups
    tile = choose_tile(rows, filters, builder.target.for_elements(gradient.dtype))
    blocking = Blocking.of(groups, math.prod(gradient.shape[:-1]), rows, filters, tile)
    partials = allocate(gradient.dtype, [blocking.slices.number, rows, groups, filters])
    stores = [Store(partials.transposed([0, 2, 1, 3]), PRODUCED)]
    builder.add(FilterGradient(stores, left, groups_first(gradient, groups), blocking))
    return builder.reduce(partials, [0], "Add").reshaped(shape)


def _sparse_block(builder: Builder, gradient: View, shape: Dims) -> int | None:
    """Choose how many channels of a window stay in registers, if skipping zeros pays."""
    *window, channels, filters = shape
    lanes, taps = builder.target.lanes, math.prod(window)
    pixels = estimate(math.prod(gradient.shape[:-1]))
    if (
        gradient.dtype != "float32"
        or any_open(shape)
        or filters < lanes
        or pixels < _MIN_SPARSE_PIXELS
    ):
        return None
    fitting = range((builder.target.registers - 2) // taps, 0, -1)
    vectors = next((n for n in fitting if channels % (n * lanes) == 0), 0)
    return vectors * lanes if vectors * taps >= _INDEPENDENT_SUMS else None


def _skipping_zeros(
    builder: Builder, image: View, gradient: View, slides: Sequence[Slide], shape: Dims, block: int
) -> View:
    *window, channels, filters = shape
    batch, *sizes, _ = image.shape
    blocks, pixels = channels // block, math.prod(gradient.shape[:-1])
    # Each block of channels is an image of its own, so that the part in use fits the first cache.
    separate = finite(builder, groups_first(image, blocks))
    separate = builder.reshape(separate, [blocks * batch, *sizes, block])
    left = windows(builder, separate, slides, gradient.shape[1:-1])
    left = left.reshaped([blocks, batch, *left.shape[1:]])
    slices = SparseFilterGradient.slices_for(pixels, blocks, filters, builder.target)
    partials = allocate(gradient.dtype, [slices.number, blocks, filters, math.prod(window) * block])
    builder.add(SparseFilterGradient(left, gradient, partials, slices))
    total = builder.reduce(partials, [0], "Add").reshaped(
        [blocks, filters, math.prod(window), block]
    )
    return builder.reshape(total.transposed([2, 0, 3, 1]), shape)


def depthwise_filter_gradient(
    builder: Builder, image: View, gradient: View, slides: Sequence[Slide]
) -> View:
    """Return a gradient of the shape (rows, columns, channels * copies)."""
    rows, columns = (int(slide.size) for slide in slides)
    *pixels, filters = gradient.shape
    if (copies := filters // image.shape[-1]) != 1:
        repeated = image.reshaped([*image.shape, 1]).broadcast([*image.shape, copies])
        image = builder.reshape(repeated, [*image.shape[:-1], filters])
    patches = windows(builder, image, slides, pixels[1:]).transposed([3, 4, 0, 1, 2, 5])
    # The taps of a small window share one pass. A larger one takes a pass for each row.
    passes = 1 if rows * columns <= MAX_TERMS else rows
    shape = (passes, *pixels, filters)
    taps = list(itertools.product(range(rows // passes), range(columns)))
    _, slices, _ = Columns.partial_shape(shape)
    partials = allocate(gradient.dtype, [passes, slices, len(taps), filters])
    factor = Load(builder.with_dense_rows(gradient).broadcast(shape))
    terms = [
        Store(
            partials.item(2, number),
            apply("Mul", Load(patches.sliced(0, i, passes).item(1, j)), factor),
        )
        for number, (i, j) in enumerate(taps)
    ]
    for start in range(0, len(terms), MAX_TERMS):
        some = terms[start : start + MAX_TERMS]
        builder.add(Columns(some, shape, "Add", "depthwise gradient", flushes_subnormals=True))
    return builder.reduce(partials, [1], "Add").reshaped([rows, columns, filters])


def depthwise_input_gradient(
    builder: Builder, gradient: View, weights: View, slides: Sequence[Slide], result: View
) -> None:
    """Apply the transpose of `convolve_depthwise`."""
    rows, columns, channels, copies = weights.shape
    sums = (
        result if copies == 1 else allocate(gradient.dtype, [*result.shape[:3], channels * copies])
    )
    taps = builder.reshape(weights, [rows, columns, channels * copies, 1])
    if all(slide.stride == 1 for slide in slides):
        flipped = (
            finite(builder, taps).sliced(0, rows - 1, rows, -1).sliced(1, columns - 1, columns, -1)
        )
        mirrored = [slide._replace(before=slide.span(1) - 1 - slide.before) for slide in slides]
        convolve_depthwise(builder, gradient, flipped, mirrored, sums)
    else:
        taps = builder.reshape(taps, [rows * columns, channels * copies])
        axes = readers(slides, sums.shape, gradient.shape)
        builder.add(Spread([Store(sums, PRODUCED)], gradient, *axes, "depthwise gradient", taps))
    if copies != 1:
        total = builder.reduce(sums.reshaped([*result.shape, copies]), [4], "Add")
        builder.copy(total.item(4, 0), result)
