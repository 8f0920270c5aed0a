"""Seeded sliding windows, for the generators of convolutions, pooling and their relatives."""

from typing import NamedTuple

import numpy as np


class Window(NamedTuple):
    sizes: list
    taps: list
    counts: list
    attrs: dict
    """For a channels-last op."""


def draw_window(draw, rank=2, *, explicit=False, dilated=False, equal_strides=False, max_size=3):
    """A window that fits its input."""
    # With longer strides in a volume, TensorFlow's own kernels disagree on where SAME starts.
    taps, strides = ([draw.integer(1, most) for _ in range(rank)] for most in (3, 5 - rank))
    strides = strides[:1] * rank if equal_strides else strides
    dilations = [draw.integer(1, 2) if dilated else 1 for _ in range(rank)]
    padding = draw.choice(["SAME", "VALID", "EXPLICIT"][: 2 + explicit])
    extents = (np.array(taps) - 1) * dilations + 1
    sizes = [
        draw.integer(0, max_size) + int(n) for n in (dilations if padding == "SAME" else extents)
    ]
    attrs = {"strides": [1, *strides, 1], "padding": padding}
    pads = [[draw.integer(0, n - 1) * (padding == "EXPLICIT") for _ in range(2)] for n in taps]
    if padding == "EXPLICIT":
        attrs["explicit_paddings"] = [0, 0, *np.ravel(pads).tolist(), 0, 0]
    if dilated:
        attrs["dilations"] = [1, *dilations, 1]
    spans = np.sum(pads, axis=1) + sizes - (1 if padding == "SAME" else extents)
    return Window(sizes, taps, (spans // strides + 1).tolist(), attrs)


def maybe_wrong(draw, array, axis=1):
    """Now and then, one longer along an axis."""
    return np.concatenate([array, array.take([0], axis)], axis) if draw.chance(0.1) else array
