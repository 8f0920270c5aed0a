"""Convolutions and pooling over channels-last views, in terms of the kernels."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence

import numpy as np

from ..builder import Builder
from ..expressions import PRODUCED, Apply, Literal, Load, Node, Store, apply
from ..formulas import REQUIRE_FINITE
from ..kernels.accuracy import channel_scales
from ..kernels.dots import plain
from ..kernels.window import Slide
from ..kernels.winograd import Winograd, choose_scheme
from ..memory import Dims, MisfitError, UnsupportedError, View, allocate, constant
from ..sizes import ceil_div, estimate, example_of, is_guess, is_open, maximum, same
from .changing_weights import prepare
from .narrowing import narrowed_image, winograd_dot

_MAX_STENCIL, _TAPS_PER_STEP = 128, 16


def _cover(
    builder: Builder, image: View, slides: Sequence[Slide], positions: Sequence[int]
) -> View:
    """Pad an image to what the windows cover. A negative margin crops."""
    margins = [(0, 0)]
    for axis, (slide, count) in enumerate(zip(slides, positions, strict=True), 1):
        before = maximum(slide.before, 0)
        cropped = before - slide.before
        image = image.sliced(axis, cropped, image.shape[axis] - cropped)
        margins.append((before, maximum(slide.span(count) - before - image.shape[axis], 0)))
    return builder.with_dense_rows(builder.pad(image, [*margins, (0, 0)], 0))


def windows(
    builder: Builder, image: View, slides: Sequence[Slide], positions: Sequence[int]
) -> View:
    """View an image as (batch, *positions, *window, channels)."""
    padded = _cover(builder, image, slides, positions)
    steps = list(zip(slides, padded.strides[1:-1], strict=True))
    return padded.restrided(
        [padded.shape[0], *positions, *(slide.size for slide in slides), padded.shape[-1]],
        [
            padded.strides[0],
            *(slide.stride * step for slide, step in steps),
            *(slide.dilation * step for slide, step in steps),
            padded.strides[-1],
        ],
    )


def count_groups(channels: int, weights: Dims) -> int:
    *_, group_channels, filters = weights
    groups = 1 if is_guess(channels) else example_of(channels) // example_of(group_channels)
    if not (same(channels, groups * group_channels) and same(filters % groups, 0)):
        raise MisfitError("its channels do not divide into groups")
    return groups


def convolve(
    builder: Builder,
    image: View,
    weights: View,
    slides: Sequence[Slide],
    result: View,
    keeps_ties: bool = False,
) -> None:
    """Convolve with weights of shape (*window, channels of a group, filters), in any rank.

    With `keeps_ties`, equal windows give equal results.
    """
    *window, group_channels, filters = weights.shape
    groups = count_groups(image.shape[-1], weights.shape)
    if not same(filters, result.shape[-1]):
        raise MisfitError
    if groups > 1 and group_channels == 1 and len(slides) == 2:
        multiplied = builder.reshape(weights, [*window, groups, filters // groups])
        convolve_depthwise(builder, image, multiplied, slides, result)
        return
    if _is_stencil(builder, image, weights, result):
        _apply_stencil(builder, image, weights, slides, result)
        return
    if groups == 1 and not keeps_ties and _try_winograd(builder, image, weights, slides, result):
        return
    image = narrowed_image(builder, image, weights)
    left = windows(builder, image, slides, result.shape[1:-1])
    right = builder.reshape(weights, [math.prod(window) * group_channels, filters])
    if groups > 1:
        left, right, result = (groups_first(view, groups) for view in (left, right, result))
    builder.multiply(left, right, result, "convolution")


def _is_stencil(builder: Builder, image: View, weights: View, result: View) -> bool:
    """Whether there is one channel, so that only neighbouring pixels can fill a vector."""
    is_small = not weights.is_open and weights.size <= _MAX_STENCIL
    is_single = image.shape[-1] == result.shape[-1] == 1 and weights.shape[-2:] == (1, 1)
    return is_small and is_single and estimate(result.shape[-2]) >= builder.target.lanes


def _apply_stencil(
    builder: Builder, image: View, weights: View, slides: Sequence[Slide], result: View
) -> None:
    """Convolve elementwise, as a weighted sum of shifted images."""
    patches = windows(builder, image, slides, result.shape[1:-1])
    total: Node = Literal(result.dtype, 0)
    for number, tap in enumerate(np.ndindex(weights.shape[:-2])):
        if number and number % _TAPS_PER_STEP == 0:
            total = Load(builder.compute(total, allocate(result.dtype, result.shape)))
        shifted, weight = patches, weights
        for index in tap:
            shifted, weight = shifted.item(result.rank - 1, index), weight.item(0, index)
        factors = Load(shifted), Load(weight.axes([]).broadcast(result.shape))
        total = apply("Add", total, apply("Mul", *factors))
    builder.compute(total, result)


def groups_first(view: View, groups: int) -> View:
    """Split the channels into groups, which become a new first axis."""
    split = view.reshaped([*view.shape[:-1], groups, view.shape[-1] // groups])
    return split.transposed([view.rank - 1, *range(view.rank - 1), view.rank])


def _try_winograd(
    builder: Builder, image: View, weights: View, slides: Sequence[Slide], result: View
) -> bool:
    if weights.is_open or [slide[:3] for slide in slides] != [(3, 1, 1)] * 2:
        return False
    if not image.dtype == weights.dtype == "float32":
        return False
    # Weights that change are transformed in float32, which is as fast as a direct bfloat16.
    if (dot := winograd_dot(builder) if weights.is_constant else plain("float32")) is None:
        return False
    # A graph in bfloat16 has exact products, which rounding the transformed operands would lose.
    originals = map(builder.widening.original, (image, weights))
    if dot.group > 1 and any(view.dtype == "bfloat16" for view in originals):
        return False
    channels = weights.shape[2]
    scheme = choose_scheme(result.shape, channels, builder.target, dot.group, weights.is_constant)
    if scheme is None or image.shape[0] != result.shape[0] or is_open(image.shape[-1]):
        return False
    prepared = None
    if not weights.is_constant:
        flat = builder.with_dense_rows(builder.reshape(weights, [weights.size]))
        weights = flat.reshaped(weights.shape)
        scales, prepared = builder.once((flat, scheme), lambda: prepare(builder, weights, scheme))
    elif (found := channel_scales(weights.read())) is not None:
        scales = constant(found)
    else:
        return False
    positions = [count * scheme.side for count in scheme.patches(result.shape)[1:]]
    source = _cover(builder, image, slides, positions)
    stores = [Store(result, PRODUCED)]
    builder.add(Winograd(stores, source, weights, scales, scheme, builder.target, dot, prepared))
    return True


def convolve_depthwise(
    builder: Builder, image: View, weights: View, slides: Sequence[Slide], result: View
) -> None:
    """Convolve each channel with its own weights, of shape (rows, columns, channels, copies)."""
    rows, columns, channels, copies = weights.shape
    if _is_stencil(builder, image, weights, result):
        _apply_stencil(builder, image, weights, slides, result)
        return
    if copies != 1:
        repeated = image.reshaped([*image.shape, 1]).broadcast([*image.shape, copies])
        image = builder.reshape(repeated, [*image.shape[:-1], channels * copies])
    taps = builder.with_dense_rows(builder.reshape(weights, [rows, columns, channels * copies]))
    builder.slide(image, slides, taps, "Add", result, "depthwise")


def finite(builder: Builder, weights: View) -> View:
    """Refuse values that would make NaNs of zeros that one way of computing adds or skips."""
    if not weights.is_constant:
        checked = Apply(REQUIRE_FINITE, [Load(weights)])
        return builder.compute(checked, allocate(weights.dtype, weights.shape))
    if not np.isfinite(weights.read()).all():
        raise UnsupportedError("its weights are not finite")
    return weights


def _swapped(builder: Builder, weights: View, groups: int) -> View:
    """Exchange the channels and the filters of each group, and check that all are finite."""
    *window, channels, filters = weights.shape
    rank = len(window)
    split = builder.reshape(weights, [*window, channels, groups, filters // groups])
    swapped = finite(builder, split.transposed([*range(rank), rank + 2, rank + 1, rank]))
    return builder.reshape(swapped, [*window, filters // groups, groups * channels])


def convolve_transposed(
    builder: Builder, image: View, weights: View, slides: Sequence[Slide], result: View
) -> None:
    """Apply the transpose of the convolution that would turn `result` into `image`.

    Positions that are equal modulo the strides meet the same taps, so each such phase of the
    result is an ordinary convolution, and no zeros are multiplied.
    """
    rank = len(slides)
    slides = [slide._replace(before=int(slide.before)) for slide in slides]  # It decides the taps.
    weights = _swapped(builder, weights, count_groups(result.shape[-1], weights.shape))
    phases = [
        range(min(slide.stride, n)) for slide, n in zip(slides, result.shape[1:], strict=False)
    ]
    for phase in itertools.product(*phases):
        part, taps, inner = result, weights, []
        for axis, (slide, start) in enumerate(zip(slides, phase, strict=True)):
            count = ceil_div(result.shape[axis + 1] - start, slide.stride)
            part = part.sliced(axis + 1, start, count, slide.stride)
            reach = [start + slide.before - tap * slide.dilation for tap in range(slide.size)]
            met = [tap for tap, distance in enumerate(reach) if distance % slide.stride == 0]
            if met:
                common = math.gcd(slide.stride, slide.dilation)
                taps = taps.sliced(axis, met[-1], len(met), -(slide.stride // common))
                before = -reach[met[-1]] // slide.stride
                inner.append(Slide(len(met), 1, slide.dilation // common, before))
        if len(inner) < rank:
            builder.compute(Literal(part.dtype, 0), part)
        else:
            convolve(builder, image, taps, inner, part)
